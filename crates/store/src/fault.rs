//! What can go wrong in a transaction, whether it may pass, and a database's errors in a user's words.

use handoff_runtime::internal::store::{store_error, with_cause};
use handoff_runtime::{BoxError, StoreError, StoreErrorKind};

pub(crate) enum Fault {
    Sqlite(rusqlite::Error),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::Error),
    /// What is stored is not what this release would have stored.
    Damage(BoxError),
    /// No connection came free in time.
    Crowded,
    Closed,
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

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{SqlInputError, SqliteFailure};
        match error {
            SqliteFailure(..) => Self::Sqlite(error),
            // Without the statement's text, which would say nothing to a user.
            SqlInputError { error, msg, .. } => Self::Sqlite(SqliteFailure(error, Some(msg))),
            _ => Self::Damage(error.into()),
        }
    }
}

#[cfg(feature = "postgres")]
impl From<sqlx::Error> for Fault {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::{ColumnDecode, Decode, PoolClosed, PoolTimedOut};
        match error {
            Decode(_) | ColumnDecode { .. } => Self::Damage(error.into()),
            PoolTimedOut => Self::Crowded,
            PoolClosed => Self::Closed,
            _ => Self::Postgres(error),
        }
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

/// What kind of thing has gone wrong, whichever database says so.
#[derive(Clone, Copy)]
enum Trouble {
    Locked,
    Full,
    ReadOnly,
    NoStore,
    /// Any other that may pass.
    #[cfg(feature = "postgres")]
    Passing(Outage),
    /// The server only reads for now, as during a failover.
    #[cfg(feature = "postgres")]
    Standby,
    Other,
}

fn sqlite_trouble(error: &rusqlite::Error) -> Trouble {
    // The primary code is the low byte of the extended one.
    match error
        .sqlite_error()
        .map_or(0, |error| error.extended_code & 0xff)
    {
        5 | 6 => Trouble::Locked,
        13 => Trouble::Full,
        3 | 8 | 10 | 14 => Trouble::ReadOnly,
        1 | 11 | 26 => Trouble::NoStore,
        _ => Trouble::Other,
    }
}

#[cfg(feature = "postgres")]
fn postgres_trouble(error: &sqlx::Error) -> Trouble {
    use sqlx::Error::{BeginFailed, Io, Protocol, Tls};
    if matches!(error, Io(_) | Tls(_) | Protocol(_) | BeginFailed) {
        return Trouble::Passing(Outage::Away);
    }
    let code = error.as_database_error().and_then(|error| error.code());
    match code.as_deref().unwrap_or_default() {
        "55P03" => Trouble::Locked,
        "53100" => Trouble::Full,
        "42501" => Trouble::ReadOnly,
        "25006" => Trouble::Standby,
        "42P01" | "42703" | "XX001" | "XX002" => Trouble::NoStore,
        // A statement's time is over, there is a deadlock, or there are too many clients.
        "57014" | "40P01" | "40001" | "53300" => Trouble::Passing(Outage::Busy),
        // This client was too slow inside a transaction.
        "25P03" => Trouble::Passing(Outage::Away),
        code if code.starts_with("08") || code.starts_with("57P") => Trouble::Passing(Outage::Away),
        _ => Trouble::Other,
    }
}

const RESTORE: &str = "restore a backup, or name another store";

impl Trouble {
    fn outage(self) -> Option<Outage> {
        match self {
            Self::Locked => Some(Outage::Busy),
            Self::Full => Some(Outage::Full),
            #[cfg(feature = "postgres")]
            Self::Passing(outage) => Some(outage),
            #[cfg(feature = "postgres")]
            Self::Standby => Some(Outage::Away),
            Self::ReadOnly | Self::NoStore | Self::Other => None,
        }
    }

    fn explain(self, name: &str, cause: &str) -> StoreError {
        use StoreErrorKind::{Unavailable, Unreadable};
        let (kind, fault, help) = match self {
            Self::Locked => (
                Unavailable,
                "is locked",
                "close the program that holds it, and try again",
            ),
            Self::Full => (Unavailable, "is full", "free some space, or prune old runs"),
            Self::ReadOnly => (
                Unavailable,
                "cannot be written",
                "check its permissions and its free space, or name another store",
            ),
            #[cfg(feature = "postgres")]
            Self::Standby => return Self::ReadOnly.explain(name, cause),
            Self::NoStore => (Unreadable, "is damaged, or is no store", RESTORE),
            _ => (
                Unavailable,
                "cannot be used",
                "check that it is up, and that its address and password are right",
            ),
        };
        store_error(kind, format!("the store {name} {fault} ({cause}); {help}"))
    }
}

impl Fault {
    pub(crate) fn outage(&self) -> Option<Outage> {
        match self {
            Self::Sqlite(error) => sqlite_trouble(error).outage(),
            #[cfg(feature = "postgres")]
            Self::Postgres(error) => postgres_trouble(error).outage(),
            Self::Crowded => Some(Outage::Busy),
            Self::Silence => Some(Outage::Away),
            Self::Damage(_) | Self::Closed | Self::Refusal(_) => None,
        }
    }

    /// `name` says where the store is, and holds no password.
    pub(crate) fn explain(self, name: &str) -> StoreError {
        let unavailable = |fault: &str| {
            store_error(
                StoreErrorKind::Unavailable,
                format!("the store {name} {fault}"),
            )
        };
        match self {
            Self::Sqlite(error) => with_cause(
                sqlite_trouble(&error).explain(name, &error.to_string()),
                error,
            ),
            #[cfg(feature = "postgres")]
            Self::Postgres(error) => {
                let cause = match error.as_database_error() {
                    Some(error) => error.message().into(),
                    None => error.to_string(),
                };
                with_cause(postgres_trouble(&error).explain(name, &cause), error)
            }
            Self::Damage(error) => {
                let message = format!("the store {name} is damaged ({error}); {RESTORE}");
                with_cause(store_error(StoreErrorKind::Unreadable, message), error)
            }
            Self::Crowded => unavailable(
                "cannot be used, since no connection came free; check that it is up, and not overloaded",
            ),
            Self::Closed => unavailable("cannot be used, since it has been closed; open it again"),
            Self::Silence => unavailable("does not answer; check that it is up"),
            Self::Refusal(error) => error,
        }
    }
}
