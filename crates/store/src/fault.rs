//! What can go wrong in a transaction, whether it may pass, and a database's errors in a user's words.

use handoff_runtime::internal::store::{store_error, with_cause};
use handoff_runtime::{StoreError, StoreErrorKind};

pub(crate) enum Fault {
    Sql(sqlx::Error),
    /// The database did not answer in time.
    Silence,
    /// The database works, and what was asked cannot be done.
    Refusal(StoreError),
}

/// Why a database may take later what it did not take now.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outage {
    /// Someone else has a lock, or every connection.
    Busy,
    /// It is silent, going down or coming up, or the connection broke.
    Away,
    /// It has no room. Only a write that has been paid for waits for that to change.
    Full,
}

impl From<sqlx::Error> for Fault {
    fn from(error: sqlx::Error) -> Self {
        Self::Sql(error)
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::Refusal(error)
    }
}

pub(crate) fn refuse<T>(kind: StoreErrorKind, message: String) -> Result<T, Fault> {
    Err(store_error(kind, message).into())
}

/// A database's own code for an error.
enum Code {
    /// The primary code, which is the low byte of the extended one.
    Sqlite(u32),
    Postgres(String),
    None,
}

fn code_of(error: &sqlx::Error) -> Code {
    let Some(error) = error.as_database_error() else {
        return Code::None;
    };
    let code = error.code().unwrap_or_default();
    match error.try_downcast_ref::<sqlx::sqlite::SqliteError>() {
        Some(_) => Code::Sqlite(code.parse::<u32>().unwrap_or(0) & 0xff),
        None => Code::Postgres(code.into_owned()),
    }
}

impl Fault {
    pub(crate) fn outage(&self) -> Option<Outage> {
        use sqlx::Error::{BeginFailed, Io, PoolTimedOut, Protocol, Tls};

        let error = match self {
            Self::Silence | Self::Sql(Io(_) | Tls(_) | Protocol(_) | BeginFailed) => {
                return Some(Outage::Away);
            }
            Self::Sql(PoolTimedOut) => return Some(Outage::Busy),
            Self::Sql(error) => error,
            Self::Refusal(_) => return None,
        };
        match code_of(error) {
            Code::Sqlite(5 | 6) => Some(Outage::Busy),
            Code::Sqlite(13) => Some(Outage::Full),
            Code::Postgres(code) => match &*code {
                "53100" => Some(Outage::Full),
                // A lock's wait or a statement's time is over, there is a deadlock, or there are too many clients.
                "55P03" | "57014" | "40P01" | "40001" | "53300" => Some(Outage::Busy),
                // This client was too slow inside a transaction, or the server is a standby, as during a failover.
                "25P03" | "25006" => Some(Outage::Away),
                _ if code.starts_with("08") || code.starts_with("57P") => Some(Outage::Away),
                _ => None,
            },
            Code::Sqlite(_) | Code::None => None,
        }
    }

    /// `name` says where the store is, and holds no password.
    pub(crate) fn explain(self, name: &str) -> StoreError {
        match self {
            Self::Refusal(error) => error,
            Self::Silence => {
                let message = format!("the store {name} does not answer; check that it is up");
                store_error(StoreErrorKind::Unavailable, message)
            }
            Self::Sql(error) => {
                let (kind, fault, help) = diagnosis(&error);
                let cause = match error.as_database_error() {
                    Some(error) => error.message().into(),
                    None => error.to_string(),
                };
                let message = format!("the store {name} {fault} ({cause}); {help}");
                with_cause(store_error(kind, message), error)
            }
        }
    }
}

/// The kind of error, what is wrong with the store, and what to try.
fn diagnosis(error: &sqlx::Error) -> (StoreErrorKind, &'static str, &'static str) {
    use StoreErrorKind::{Unavailable, Unreadable};
    use sqlx::Error::{ColumnDecode, Decode, RowNotFound};

    const RESTORE: &str = "restore a backup, or name another store";

    let code = code_of(error);
    let (sqlite, postgres) = match &code {
        Code::Sqlite(code) => (*code, ""),
        Code::Postgres(code) => (0, &**code),
        Code::None => (0, ""),
    };
    match (sqlite, postgres) {
        (5 | 6, _) | (_, "55P03") => (
            Unavailable,
            "is locked",
            "close the program that holds it, and try again",
        ),
        (13, _) | (_, "53100") => (Unavailable, "is full", "free some space, or prune old runs"),
        (3 | 8 | 10 | 14, _) | (_, "42501" | "25006") => (
            Unavailable,
            "cannot be written",
            "check its permissions and its free space, or name another store",
        ),
        (1 | 11 | 26, _) | (_, "42P01" | "42703" | "XX001" | "XX002") => {
            (Unreadable, "is damaged, or is no store", RESTORE)
        }
        _ if matches!(error, Decode(_) | ColumnDecode { .. } | RowNotFound) => {
            (Unreadable, "is damaged", RESTORE)
        }
        _ => (
            Unavailable,
            "cannot be used",
            "check that it is up, and that its address and password are right",
        ),
    }
}
