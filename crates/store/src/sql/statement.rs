//! A statement that both databases take. Values are always bound, and never part of its text.
//!
//! Three words in braces stand for what the dialects spell differently:
//!
//! - `{now}` is the database's own clock in milliseconds, so that the clocks of its clients do not matter.
//! - `{for update}` locks the rows that are read. SQLite has locked the whole file by then.
//! - `{given}` is a table named `given`, which holds the rows of [`Statement::given`].

use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{Arguments, AssertSqlSafe, FromRow};

use super::Sql;

/// A tuple that a row of either database can be read into.
#[cfg(feature = "postgres")]
pub(crate) trait Row: SqliteTuple + for<'r> FromRow<'r, sqlx::postgres::PgRow> {}
#[cfg(feature = "postgres")]
impl<T: SqliteTuple + for<'r> FromRow<'r, sqlx::postgres::PgRow>> Row for T {}
#[cfg(not(feature = "postgres"))]
use SqliteTuple as Row;

pub(crate) trait SqliteTuple: for<'r> FromRow<'r, SqliteRow> + Send + Unpin {}
impl<T: for<'r> FromRow<'r, SqliteRow> + Send + Unpin> SqliteTuple for T {}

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
    pub(crate) async fn execute(self, sql: &mut Sql) -> sqlx::Result<u64> {
        if self.is_given_nothing() {
            return Ok(0);
        }
        match sql {
            Sql::Sqlite(transaction) => {
                let (text, values) = self.for_sqlite()?;
                let query = sqlx::query_with(text, values);
                Ok(query.execute(&mut **transaction).await?.rows_affected())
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

    pub(crate) async fn all<T: Row>(self, sql: &mut Sql) -> sqlx::Result<Vec<T>> {
        if self.is_given_nothing() {
            return Ok(Vec::new());
        }
        match sql {
            Sql::Sqlite(transaction) => {
                let (text, values) = self.for_sqlite()?;
                let query = sqlx::query_as_with(text, values);
                query.fetch_all(&mut **transaction).await
            }
            #[cfg(feature = "postgres")]
            Sql::Postgres(transaction) => {
                let (text, values) = self.for_postgres()?;
                let query = sqlx::query_as_with(text, values).persistent(false);
                query.fetch_all(transaction.connection()).await
            }
        }
    }

    pub(crate) async fn optional<T: Row>(self, sql: &mut Sql) -> sqlx::Result<Option<T>> {
        Ok(self.all(sql).await?.pop())
    }

    pub(crate) async fn one<T: Row>(self, sql: &mut Sql) -> sqlx::Result<T> {
        self.optional(sql).await?.ok_or(sqlx::Error::RowNotFound)
    }

    /// The one column of text that it gives.
    pub(crate) async fn texts(self, sql: &mut Sql) -> sqlx::Result<Vec<String>> {
        let rows: Vec<(String,)> = self.all(sql).await?;
        Ok(rows.into_iter().map(|(text,)| text).collect())
    }

    fn is_given_nothing(&self) -> bool {
        self.columns
            .first()
            .is_some_and(|column| column.cells.is_empty())
    }

    /// The given rows go as one JSON list of lists.
    fn for_sqlite(self) -> sqlx::Result<(AssertSqlSafe<String>, SqliteArguments)> {
        let mut text = self
            .text
            .replace("{now}", "CAST(unixepoch('subsec') * 1000 AS BIGINT)")
            .replace("{for update}", "");
        let mut values = SqliteArguments::default();
        for value in self.values {
            let added = match value {
                Value::Text(text) => values.add(text),
                Value::Integer(integer) => values.add(integer),
            };
            added.map_err(sqlx::Error::Encode)?;
        }

        if let Some(first) = self.columns.first() {
            let row =
                |at: usize| Vec::from_iter(self.columns.iter().map(|column| column.cells[at]));
            let rows: Vec<_> = (0..first.cells.len()).map(row).collect();
            values
                .add(crate::json(&rows))
                .map_err(sqlx::Error::Encode)?;

            let columns = self.columns.iter().enumerate();
            let columns: Vec<_> = columns
                .map(|(at, column)| format!("value ->> {at} AS {}", column.name))
                .collect();
            let table = format!(
                "(SELECT {} FROM json_each(${})) AS given",
                columns.join(", "),
                values.len()
            );
            text = text.replace("{given}", &table);
        }
        Ok((AssertSqlSafe(text), values))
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
