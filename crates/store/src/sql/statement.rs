//! A statement that both databases take. Values are always bound, and never part of its text.
//!
//! Three words in braces stand for what the dialects spell differently:
//!
//! - `{now}` is the database's own clock in milliseconds, so that the clocks of its clients do not matter.
//! - `{for update}` locks the rows that are read. SQLite has locked the whole file by then.
//! - `{given}` is a table named `given`, which holds the rows of [`Statement::given`].

use rusqlite::Connection;
use rusqlite::types::Value as SqliteValue;
#[cfg(feature = "postgres")]
use sqlx::{Arguments, AssertSqlSafe};

use super::Sql;
use crate::fault::Fault;

/// On SQLite, so many given rows are bound as they are, which is quicker. Each count is another statement to prepare.
const MAX_BOUND_ROWS: usize = 8;

/// A tuple that a row of either database can be read into.
#[cfg(feature = "postgres")]
pub(crate) trait Row:
    SqliteTuple + Unpin + for<'r> sqlx::FromRow<'r, sqlx::postgres::PgRow>
{
}
#[cfg(feature = "postgres")]
impl<T: SqliteTuple + Unpin + for<'r> sqlx::FromRow<'r, sqlx::postgres::PgRow>> Row for T {}
#[cfg(not(feature = "postgres"))]
use SqliteTuple as Row;

pub(crate) trait SqliteTuple:
    for<'r> TryFrom<&'r rusqlite::Row<'r>, Error = rusqlite::Error> + Send + 'static
{
}
impl<T: for<'r> TryFrom<&'r rusqlite::Row<'r>, Error = rusqlite::Error> + Send + 'static>
    SqliteTuple for T
{
}

pub(crate) struct Statement<'a> {
    text: String,
    values: Vec<Value<'a>>,
    columns: Vec<Column<'a>>,
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Text(&'a str),
    Integer(i64),
}

struct Column<'a> {
    name: &'static str,
    cells: Vec<&'a str>,
}

pub(crate) fn statement<'a>(text: impl Into<String>) -> Statement<'a> {
    Statement {
        text: text.into(),
        values: Vec::new(),
        columns: Vec::new(),
    }
}

impl<'a> Statement<'a> {
    /// Binds the next of `$1`, `$2` and so on.
    pub(crate) fn text(mut self, text: &'a str) -> Self {
        self.values.push(Value::Text(text));
        self
    }

    pub(crate) fn integer(mut self, integer: i64) -> Self {
        self.values.push(Value::Integer(integer));
        self
    }

    /// Fills `{given}`, so that one statement does the work of many. With no rows, the statement is not even sent.
    pub(crate) fn given<const N: usize>(
        mut self,
        names: [&'static str; N],
        rows: impl IntoIterator<Item = [&'a str; N]>,
    ) -> Self {
        self.columns = names
            .map(|name| Column {
                name,
                cells: Vec::new(),
            })
            .into();
        for row in rows {
            for (column, cell) in self.columns.iter_mut().zip(row) {
                column.cells.push(cell);
            }
        }
        self
    }

    /// Gives the number of rows that it changed.
    pub(crate) async fn execute(self, sql: &mut Sql) -> Result<u64, Fault> {
        if self.is_given_nothing() {
            return Ok(0);
        }
        match sql {
            Sql::Sqlite(session) => {
                let statement = self.for_sqlite();
                let changing = move |connection: &Connection| {
                    statement.run(connection, |_| Ok(()))?;
                    Ok(connection.changes())
                };
                session.run(changing).await
            }
            #[cfg(feature = "postgres")]
            Sql::Postgres(transaction) => {
                let (text, values) = self.for_postgres()?;
                let query = sqlx::query_with(text, values).persistent(false);
                Ok(query
                    .execute(transaction.connection())
                    .await?
                    .rows_affected())
            }
        }
    }

    pub(crate) async fn all<T: Row>(self, sql: &mut Sql) -> Result<Vec<T>, Fault> {
        if self.is_given_nothing() {
            return Ok(Vec::new());
        }
        match sql {
            Sql::Sqlite(session) => {
                let statement = self.for_sqlite();
                session
                    .run(move |connection| statement.run(connection, |row| T::try_from(row)))
                    .await
            }
            #[cfg(feature = "postgres")]
            Sql::Postgres(transaction) => {
                let (text, values) = self.for_postgres()?;
                let query = sqlx::query_as_with(text, values).persistent(false);
                Ok(query.fetch_all(transaction.connection()).await?)
            }
        }
    }

    pub(crate) async fn optional<T: Row>(self, sql: &mut Sql) -> Result<Option<T>, Fault> {
        Ok(self.all(sql).await?.pop())
    }

    pub(crate) async fn one<T: Row>(self, sql: &mut Sql) -> Result<T, Fault> {
        let row = self.optional(sql).await?;
        row.ok_or_else(|| Fault::Damage("a row is missing".into()))
    }

    /// The one column of text that it gives.
    pub(crate) async fn texts(self, sql: &mut Sql) -> Result<Vec<String>, Fault> {
        let rows: Vec<(String,)> = self.all(sql).await?;
        Ok(rows.into_iter().map(|(text,)| text).collect())
    }

    fn is_given_nothing(&self) -> bool {
        self.columns
            .first()
            .is_some_and(|column| column.cells.is_empty())
    }

    fn for_sqlite(self) -> SqliteStatement {
        let mut text = self
            .text
            .replace("{now}", "CAST(unixepoch('subsec') * 1000 AS BIGINT)")
            .replace("{for update}", "")
            .replace('$', "?");
        let owned = |value: Value<'_>| match value {
            Value::Text(text) => SqliteValue::Text(text.into()),
            Value::Integer(integer) => SqliteValue::Integer(integer),
        };
        let mut values: Vec<SqliteValue> = self.values.into_iter().map(owned).collect();

        if let Some(first) = self.columns.first() {
            let row =
                |at: usize| Vec::from_iter(self.columns.iter().map(|column| column.cells[at]));
            let rows: Vec<_> = (0..first.cells.len()).map(row).collect();
            let names = self.columns.iter().map(|column| column.name);
            let table = if rows.len() <= MAX_BOUND_ROWS {
                bound_table(names, &rows, &mut values)
            } else {
                json_table(names, &rows, &mut values)
            };
            text = text.replace("{given}", &format!("({table}) AS given"));
        }
        SqliteStatement { text, values }
    }

    /// The given rows go as one array for each column.
    #[cfg(feature = "postgres")]
    fn for_postgres(self) -> sqlx::Result<(AssertSqlSafe<String>, sqlx::postgres::PgArguments)> {
        let mut values = sqlx::postgres::PgArguments::default();
        for value in self.values {
            let added = match value {
                Value::Text(text) => values.add(text),
                Value::Integer(integer) => values.add(integer),
            };
            added.map_err(sqlx::Error::Encode)?;
        }

        let mut arrays = Vec::new();
        let mut names = Vec::new();
        for column in self.columns {
            values.add(column.cells).map_err(sqlx::Error::Encode)?;
            arrays.push(format!("${}", values.len()));
            names.push(column.name);
        }
        let table = format!(
            "unnest({}) AS given({})",
            arrays.join(", "),
            names.join(", ")
        );

        let text = self
            .text
            .replace(
                "{now}",
                "CAST(extract(epoch FROM statement_timestamp()) * 1000 AS BIGINT)",
            )
            .replace("{for update}", "FOR UPDATE")
            .replace("{given}", &table);
        Ok((AssertSqlSafe(text), values))
    }
}

/// Each cell is a value of its own.
fn bound_table<'a>(
    names: impl Iterator<Item = &'a str>,
    rows: &[Vec<&str>],
    values: &mut Vec<SqliteValue>,
) -> String {
    let mut tuples = Vec::new();
    for row in rows {
        let first = values.len() + 1;
        values.extend(row.iter().map(|&cell| SqliteValue::Text(cell.into())));
        let places: Vec<_> = (first..=values.len())
            .map(|number| format!("?{number}"))
            .collect();
        tuples.push(format!("({})", places.join(", ")));
    }
    let columns: Vec<_> = (1..)
        .zip(names)
        .map(|(at, name)| format!("column{at} AS {name}"))
        .collect();
    format!(
        "SELECT {} FROM (VALUES {})",
        columns.join(", "),
        tuples.join(", ")
    )
}

/// All the cells are one value, a JSON list of lists.
fn json_table<'a>(
    names: impl Iterator<Item = &'a str>,
    rows: &[Vec<&str>],
    values: &mut Vec<SqliteValue>,
) -> String {
    values.push(SqliteValue::Text(crate::json(&rows)));
    let columns: Vec<_> = (0..)
        .zip(names)
        .map(|(at, name)| format!("value ->> {at} AS {name}"))
        .collect();
    format!(
        "SELECT {} FROM json_each(?{})",
        columns.join(", "),
        values.len()
    )
}

/// It borrows nothing, so it can go to another thread.
struct SqliteStatement {
    text: String,
    values: Vec<SqliteValue>,
}

impl SqliteStatement {
    fn run<T>(
        &self,
        connection: &Connection,
        read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Vec<T>> {
        let mut statement = connection.prepare_cached(&self.text)?;
        statement
            .query_map(rusqlite::params_from_iter(&self.values), read)?
            .collect()
    }
}
