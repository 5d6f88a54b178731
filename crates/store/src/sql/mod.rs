//! One way to talk to both databases: pools of connections, transactions and statements.

#[cfg(feature = "postgres")]
pub(crate) mod postgres;
pub(crate) mod sqlite;
mod statement;

use std::sync::Arc;
use std::time::Duration;

use self::sqlite::{Pool, Session};
pub(crate) use self::statement::{Statement, statement};
use crate::fault::Fault;

/// The longest wait for a connection, after which the whole attempt is made again.
pub(crate) const ACQUIRE_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
    /// A heartbeat, which must not queue behind writes that wait for a row.
    Beat,
}

#[cfg_attr(
    feature = "postgres",
    expect(clippy::large_enum_variant, reason = "a store has one")
)]
pub(crate) enum Connections {
    Sqlite {
        /// One connection, so that writers queue here in order and not on the file's lock. Heartbeats need that same
        /// lock, and would starve on a connection of their own.
        writer: Arc<Pool>,
        /// Nothing for a store in memory, which is its one connection.
        readers: Option<Arc<Pool>>,
    },
    #[cfg(feature = "postgres")]
    Postgres(postgres::Pools),
}

/// An open transaction. Dropping it rolls it back.
pub(crate) enum Sql {
    Sqlite(Session),
    #[cfg(feature = "postgres")]
    Postgres(postgres::Transaction),
}

impl Connections {
    pub(crate) fn is_postgres(&self) -> bool {
        self.sqlite_writer().is_none()
    }

    pub(crate) fn sqlite_writer(&self) -> Option<&Arc<Pool>> {
        match self {
            Self::Sqlite { writer, .. } => Some(writer),
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => None,
        }
    }

    pub(crate) async fn begin(&self, access: Access) -> Result<Sql, Fault> {
        match self {
            Self::Sqlite { writer, readers } => {
                let pool = match access {
                    Access::Read => readers.as_ref().unwrap_or(writer),
                    Access::Write | Access::Beat => writer,
                };
                Sql::begin_on(Session::OfTask(Some(pool.take().await?)), access).await
            }
            #[cfg(feature = "postgres")]
            Self::Postgres(pools) => Ok(Sql::Postgres(pools.begin(access).await?)),
        }
    }

    /// One connection has broken or gone silent, so those that are idle are not to be trusted either.
    pub(crate) fn distrust_idle(&self) {
        #[cfg(feature = "postgres")]
        if let Self::Postgres(pools) = self {
            pools.distrust_idle();
        }
    }

    /// The connections that can move a SQLite file's log into it, if there is such a log.
    pub(crate) fn of_file(&self) -> Option<&Arc<Pool>> {
        match self {
            Self::Sqlite { readers, .. } => readers.as_ref(),
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => None,
        }
    }

    pub(crate) async fn close(&self) {
        match self {
            Self::Sqlite { writer, readers } => {
                if let Some(readers) = readers {
                    readers.close().await;
                }
                writer.close().await;
            }
            #[cfg(feature = "postgres")]
            Self::Postgres(pools) => pools.close().await,
        }
    }
}

impl Sql {
    pub(crate) async fn begin_on(mut session: Session, access: Access) -> Result<Self, Fault> {
        match access {
            Access::Read => session.command("BEGIN").await?,
            Access::Write | Access::Beat => session.command("BEGIN IMMEDIATE").await?,
        }
        Ok(Self::Sqlite(session))
    }

    pub(crate) fn is_postgres(&self) -> bool {
        !matches!(self, Self::Sqlite(_))
    }

    /// Runs any number of statements that take no values.
    pub(crate) async fn run_script(&mut self, script: &'static str) -> Result<(), Fault> {
        match self {
            Self::Sqlite(session) => {
                session
                    .run(|connection| connection.execute_batch(script))
                    .await
            }
            #[cfg(feature = "postgres")]
            Self::Postgres(transaction) => Ok(transaction.run_script(script).await?),
        }
    }

    /// Commits if the work has gone well, and otherwise rolls back.
    pub(crate) async fn end_with<T>(
        self,
        outcome: Result<T, impl Into<Fault>>,
    ) -> Result<T, Fault> {
        match outcome.map_err(Into::into) {
            Ok(outcome) => self.end("COMMIT").await.map(|()| outcome),
            Err(fault) => {
                // As dropping it, but this keeps a connection that still works.
                let _ = self.end("ROLLBACK").await;
                Err(fault)
            }
        }
    }

    async fn end(self, command: &'static str) -> Result<(), Fault> {
        match self {
            Self::Sqlite(mut session) => session.command(command).await,
            #[cfg(feature = "postgres")]
            Self::Postgres(transaction) => Ok(transaction.end(command).await?),
        }
    }
}
