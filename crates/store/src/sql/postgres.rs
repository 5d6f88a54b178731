//! PostgreSQL's connections. They work through a pooler in transaction mode, where one client's transactions go to
//! different servers: nothing is set or prepared for a session, and every statement is inside a transaction.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, Executor, PgConnection, PgPool, Postgres};
use tokio::time::Instant;

use super::{ACQUIRE_TIME, Access};

const WORK_CONNECTIONS: u32 = 8;
/// One is used. The other is for when that one has frozen on its way back to the pool.
const BEAT_CONNECTIONS: u32 = 2;

/// A frozen client must not keep rows locked for longer than its lease, and one that waits for a lock tries again.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; \
    SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL lock_timeout = '2s'";

pub(crate) struct Pools {
    pub options: PgConnectOptions,
    work: PgPool,
    beat: PgPool,
    /// Connections that were made before this are closed when they are next taken.
    trusted_since: Arc<Mutex<Instant>>,
}

/// The settings of every connection.
pub(crate) fn options_of(url: &str) -> sqlx::Result<PgConnectOptions> {
    let options = url.parse::<PgConnectOptions>()?;
    Ok(options
        .extra_float_digits(None)
        .statement_cache_capacity(0)
        .disable_statement_logging())
}

impl Pools {
    pub(crate) fn new(options: PgConnectOptions) -> Self {
        let trusted_since = Arc::new(Mutex::new(Instant::now()));
        let pool_of = |connections| {
            let trusted_since = trusted_since.clone();
            PgPoolOptions::new()
                .max_connections(connections)
                .acquire_timeout(ACQUIRE_TIME)
                // The store says in its own words what it waits for.
                .acquire_slow_threshold(Duration::MAX)
                .idle_timeout(None)
                .max_lifetime(None)
                .test_before_acquire(false)
                .before_acquire(move |_, connection| {
                    let is_trusted = connection.age <= trusted_since.lock().elapsed();
                    Box::pin(async move { Ok(is_trusted) })
                })
                .connect_lazy_with(options.clone())
        };
        Self {
            work: pool_of(WORK_CONNECTIONS),
            beat: pool_of(BEAT_CONNECTIONS),
            trusted_since,
            options,
        }
    }

    pub(super) async fn begin(&self, access: Access) -> sqlx::Result<Transaction> {
        let pool = match access {
            Access::Read | Access::Write => &self.work,
            Access::Beat => &self.beat,
        };
        let mut transaction = Transaction(Some(pool.acquire().await?));
        transaction.connection().execute(BEGIN).await?;
        Ok(transaction)
    }

    pub(super) fn distrust_idle(&self) {
        *self.trusted_since.lock() = Instant::now();
    }

    pub(super) async fn close(&self) {
        tokio::join!(self.work.close(), self.beat.close());
    }
}

/// One that is dropped before its end takes its connection with it, since a silent server would never finish a rollback.
pub(crate) struct Transaction(Option<PoolConnection<Postgres>>);

impl Transaction {
    pub(super) fn connection(&mut self) -> &mut PgConnection {
        self.0.as_mut().expect("only its end takes the connection")
    }

    pub(super) async fn run_script(&mut self, script: &'static str) -> sqlx::Result<()> {
        self.connection()
            .execute(sqlx::raw_sql(script))
            .await
            .map(drop)
    }

    pub(super) async fn end(mut self, command: &'static str) -> sqlx::Result<()> {
        self.connection().execute(command).await?;
        self.0 = None;
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if let Some(connection) = self.0.take() {
            drop(connection.detach());
        }
    }
}
