//! One way to talk to both databases: pools of connections, transactions and statements.

#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod statement;

use std::time::Duration;

use sqlx::{AssertSqlSafe, Executor, Sqlite, SqlitePool, Transaction};

pub(crate) use self::statement::{Statement, statement};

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
        writer: SqlitePool,
        /// Nothing for a store in memory, which is its one connection.
        readers: Option<SqlitePool>,
    },
    #[cfg(feature = "postgres")]
    Postgres(postgres::Pools),
}

/// An open transaction. Dropping it rolls it back.
pub(crate) enum Sql {
    Sqlite(Transaction<'static, Sqlite>),
    #[cfg(feature = "postgres")]
    Postgres(postgres::Transaction),
}

impl Connections {
    pub(crate) fn is_postgres(&self) -> bool {
        !matches!(self, Self::Sqlite { .. })
    }

    pub(crate) async fn begin(&self, access: Access) -> sqlx::Result<Sql> {
        match self {
            Self::Sqlite { writer, readers } => {
                let transaction = match access {
                    Access::Read => readers.as_ref().unwrap_or(writer).begin().await,
                    Access::Write | Access::Beat => writer.begin_with("BEGIN IMMEDIATE").await,
                };
                transaction.map(Sql::Sqlite)
            }
            #[cfg(feature = "postgres")]
            Self::Postgres(pools) => pools.begin(access).await.map(Sql::Postgres),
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
    pub(crate) fn of_file(&self) -> Option<&SqlitePool> {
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
    pub(crate) fn is_postgres(&self) -> bool {
        !matches!(self, Self::Sqlite(_))
    }

    /// Runs any number of statements that take no values.
    pub(crate) async fn run_script(&mut self, script: &'static str) -> sqlx::Result<()> {
        let script = sqlx::raw_sql(AssertSqlSafe(script));
        match self {
            Self::Sqlite(transaction) => transaction.execute(script).await.map(drop),
            #[cfg(feature = "postgres")]
            Self::Postgres(transaction) => transaction.connection().execute(script).await.map(drop),
        }
    }

    pub(crate) async fn commit(self) -> sqlx::Result<()> {
        match self {
            Self::Sqlite(transaction) => transaction.commit().await,
            #[cfg(feature = "postgres")]
            Self::Postgres(transaction) => transaction.end("COMMIT").await,
        }
    }

    /// As dropping it, but keeps a connection that still works.
    pub(crate) async fn roll_back(self) {
        let _ = match self {
            Self::Sqlite(transaction) => transaction.rollback().await,
            #[cfg(feature = "postgres")]
            Self::Postgres(transaction) => transaction.end("ROLLBACK").await,
        };
    }
}
