//! Transactions, what is tried again, and a database's errors in a user's words.

use std::collections::HashSet;
use std::time::Duration;

use handoff_runtime::internal::store::{store_error, with_cause};
use handoff_runtime::{StoreError, StoreErrorKind};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use sqlx::{Any, AnyConnection, AnyPool, AssertSqlSafe, Transaction};
use tokio::time::{Instant, sleep};

use crate::commit::Queue;
use crate::driver::Driver;

/// How long a database may be away, as in a restart, before a write fails.
const PATIENCE: Duration = Duration::from_secs(30);
/// The most rows in one statement.
const MAX_ROWS: usize = 64;

pub(crate) struct Database {
    /// For SQLite, one connection, so that writers queue here and not on the file's lock.
    pub writer: AnyPool,
    pub reader: AnyPool,
    pub is_postgres: bool,
    /// Where it is, without a password.
    pub name: String,
    pub driver: Driver,
    pub queue: Queue,
    /// The sources that are known to be stored. None is ever deleted.
    pub sources: Mutex<HashSet<String>>,
}

pub(crate) enum Fault {
    Sql(sqlx::Error),
    Store(StoreError),
}

impl From<sqlx::Error> for Fault {
    fn from(error: sqlx::Error) -> Self {
        Self::Sql(error)
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

pub(crate) fn refuse<T>(kind: StoreErrorKind, message: String) -> Result<T, Fault> {
    Err(store_error(kind, message).into())
}

pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Fault> {
    serde_json::from_str(text).map_err(|error| sqlx::Error::Decode(error.into()).into())
}

pub(crate) fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// Runs `work` in a transaction, again if the connection breaks. A commit may have gone through unseen, so all work is idempotent.
macro_rules! transact {
    ($database:expr, |$sql:ident| $work:expr) => {{
        let (database, since) = (&$database, tokio::time::Instant::now());
        loop {
            let attempt = async {
                let mut transaction = database.begin().await?;
                let $sql = &mut *transaction;
                let outcome = $work.await?;
                transaction.commit().await?;
                Ok::<_, $crate::database::Fault>(outcome)
            };
            match attempt.await {
                Err(fault) if database.waits_out(&fault, since).await => {}
                outcome => break outcome.map_err(|fault| database.explain(fault)),
            }
        }
    }};
}
pub(crate) use transact;

impl Database {
    pub(crate) async fn begin(&self) -> Result<Transaction<'static, Any>, sqlx::Error> {
        self.writer
            .begin_with(if self.is_postgres {
                "BEGIN"
            } else {
                "BEGIN IMMEDIATE"
            })
            .await
    }

    /// The database's own clock in milliseconds, so that the clocks of its clients do not matter.
    pub(crate) fn now(&self) -> &'static str {
        match self.is_postgres {
            true => "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)",
            false => "CAST(unixepoch('subsec') * 1000 AS BIGINT)",
        }
    }

    /// Pauses and says yes if the fault is one that passes.
    pub(crate) async fn waits_out(&self, fault: &Fault, since: Instant) -> bool {
        let passes = match fault {
            Fault::Sql(
                sqlx::Error::Io(_)
                | sqlx::Error::PoolTimedOut
                | sqlx::Error::Protocol(_)
                | sqlx::Error::BeginFailed,
            ) => true,
            // A lost connection, a deadlock, too many clients, or a server that is going down or coming up.
            Fault::Sql(sqlx::Error::Database(error)) => error.code().is_some_and(|code| {
                ["08", "40", "53300", "57P"]
                    .iter()
                    .any(|class| code.starts_with(class))
            }),
            _ => false,
        };
        let waits = self.is_postgres && passes && since.elapsed() < PATIENCE;
        if waits {
            sleep(
                since
                    .elapsed()
                    .clamp(Duration::from_millis(20), Duration::from_millis(500)),
            )
            .await;
        }
        waits
    }

    pub(crate) fn explain(&self, fault: Fault) -> StoreError {
        match fault {
            Fault::Store(error) => error,
            Fault::Sql(error) => explain(&self.name, self.is_postgres, error),
        }
    }
}

pub(crate) fn explain(name: &str, is_postgres: bool, error: sqlx::Error) -> StoreError {
    use StoreErrorKind::{Unavailable, Unreadable};
    let said = error.as_database_error();
    let code = said.and_then(|error| error.code()).unwrap_or_default();
    // SQLite's primary code is the low byte of its extended one.
    let primary = code
        .parse::<u32>()
        .ok()
        .filter(|_| !is_postgres)
        .map(|code| code & 0xff);
    let is_garbled = matches!(
        error,
        sqlx::Error::Decode(_) | sqlx::Error::ColumnDecode { .. } | sqlx::Error::RowNotFound
    );
    let (kind, fault, help) = match (primary, &*code) {
        (Some(5 | 6), _) | (None, "55P03") => (
            Unavailable,
            "is locked",
            "close the program that holds it, and try again",
        ),
        (Some(13), _) | (None, "53100") => {
            (Unavailable, "is full", "free some space, or prune old runs")
        }
        (Some(3 | 8 | 10 | 14), _) | (None, "42501" | "25006") => (
            Unavailable,
            "cannot be written",
            "check its permissions and its free space, or name another store",
        ),
        (Some(1 | 11 | 26), _) | (None, "42P01" | "42703" | "XX001" | "XX002") => (
            Unreadable,
            "is damaged, or is no store",
            "restore a backup, or name another store",
        ),
        _ if is_garbled => (
            Unreadable,
            "is damaged",
            "restore a backup, or name another store",
        ),
        _ => (
            Unavailable,
            "cannot be used",
            "check that it is up, and that its address and password are right",
        ),
    };
    let cause = said.map_or_else(|| error.to_string(), |error| error.message().into());
    let message = format!("the store {name} {fault} ({cause}); {help}");
    with_cause(store_error(kind, message), error)
}

/// Inserts rows that all begin with `shared`. The statement is `lead`, the values, and `tail`.
pub(crate) async fn insert_pairs(
    sql: &mut AnyConnection,
    (lead, tail): (&'static str, &'static str),
    shared: &str,
    pairs: &[(&str, &str)],
) -> Result<(), Fault> {
    for chunk in pairs.chunks(MAX_ROWS) {
        let values: Vec<String> = (1..=chunk.len())
            .map(|row| format!("($1, ${}, ${})", 2 * row, 2 * row + 1))
            .collect();
        let query = sqlx::query(AssertSqlSafe(format!(
            "{lead} VALUES {} {tail}",
            values.join(", ")
        )))
        .bind(shared);
        chunk
            .iter()
            .fold(query, |query, (key, text)| query.bind(*key).bind(*text))
            .execute(&mut *sql)
            .await?;
    }
    Ok(())
}
