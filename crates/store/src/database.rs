//! An open store, and transactions that are tried again while its database is busy or away.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use handoff_runtime::StoreError;
use handoff_runtime::internal::shared::TARGET;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::commit::Queue;
use crate::driver::Driver;
use crate::fault::{Fault, Outage};
use crate::health::Health;
use crate::signals::Signals;
use crate::sql::sqlite::{Session, blocking};
use crate::sql::{Access, Connections, Sql};

/// The longest that a caller waits for a database that is busy or away.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(30);

const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Database {
    pub connections: Connections,
    /// Where it is, without a password.
    pub name: String,
    pub health: Mutex<Health>,
    pub driver: Driver,
    pub queue: Queue,
    pub signals: Arc<Signals>,
    /// The sources that are known to be stored. None is ever deleted.
    pub sources: Mutex<HashSet<String>>,
    /// Ends its tasks, once it is closed or dropped.
    pub closed: CancellationToken,
}

impl Database {
    pub(crate) fn new(name: String, connections: Connections) -> Arc<Self> {
        Arc::new(Self {
            connections,
            name,
            health: Mutex::default(),
            driver: Driver::new(),
            queue: Queue::default(),
            signals: Arc::default(),
            sources: Mutex::default(),
            closed: CancellationToken::new(),
        })
    }

    /// The error for a caller that has waited [`MAX_WAIT`].
    pub(crate) fn waited_in_vain(&self) -> StoreError {
        let latest = self.health.lock().recent_trouble();
        latest.unwrap_or_else(|| Fault::Silence.explain(&self.name))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}

/// For how long a transaction is tried.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Patience {
    Once,
    /// For [`MAX_WAIT`].
    Bounded,
    /// The same, with attempts so short that a second one comes well within a lease.
    Heartbeat,
    /// The same, but an attempt may take minutes.
    Migration,
    /// Until the store is closed. This is for what has been paid for.
    Endless,
}

/// Runs `$work` in a transaction. A commit may have gone through unseen before it is made again, so all work must be
/// idempotent.
///
/// It is a macro because the compiler cannot prove that the future of an async closure is `Send`.
macro_rules! transact {
    ($database:expr, $access:ident, |$sql:ident| $work:expr) => {
        transact!(
            $database,
            $access,
            $crate::database::Patience::Bounded,
            |$sql| $work
        )
    };
    ($database:expr, $access:ident, $patience:expr, |$sql:ident| $work:expr) => {{
        let database: &$crate::database::Database = &$database;
        let mut attempts = $crate::database::Attempts::new(database, $patience);
        loop {
            let attempt = async {
                let mut transaction = database
                    .connections
                    .begin($crate::sql::Access::$access)
                    .await?;
                let $sql = &mut transaction;
                let outcome = $work.await;
                transaction.end_with(outcome).await
            };
            if let Some(outcome) = attempts.make(attempt).await {
                break outcome;
            }
        }
    }};
}
pub(crate) use transact;

/// The work of a transaction that every run needs. It borrows nothing, so on SQLite it all goes to one blocking thread.
pub(crate) trait OwnedWrite: Send + Sync + 'static {
    type Outcome: Send + 'static;

    /// It may wait for nothing but `sql`.
    fn write(
        &self,
        sql: &mut Sql,
        database: &Database,
    ) -> impl Future<Output = Result<Self::Outcome, Fault>> + Send;
}

/// As [`transact!`].
pub(crate) async fn transact_owned<W: OwnedWrite>(
    database: &Arc<Database>,
    patience: Patience,
    work: W,
) -> Result<W::Outcome, StoreError> {
    let Some(writer) = database.connections.sqlite_writer() else {
        return transact!(database, Write, patience, |sql| work.write(sql, database));
    };

    let work = Arc::new(work);
    let mut attempts = Attempts::new(database, patience);
    loop {
        let attempt = async {
            let session = Session::OnBlockingThread(writer.take().await?);
            let work = work.clone();
            let database = database.clone();
            let whole = async move {
                let mut sql = Sql::begin_on(session, Access::Write).await?;
                let outcome = work.write(&mut sql, &database).await;
                sql.end_with(outcome).await
            };
            blocking(|| whole.now_or_never().expect("its statements end at once")).await
        };
        if let Some(outcome) = attempts.make(attempt).await {
            return outcome;
        }
    }
}

pub(crate) struct Attempts<'a> {
    database: &'a Database,
    patience: Patience,
    started: Instant,
    /// How many have met silence. Each gives the next more time, in case the work is only slow.
    silences: u32,
}

impl<'a> Attempts<'a> {
    pub(crate) fn new(database: &'a Database, patience: Patience) -> Self {
        Self {
            database,
            patience,
            started: Instant::now(),
            silences: 0,
        }
    }

    /// The outcome, or nothing if another attempt is due now.
    pub(crate) async fn make<T>(
        &mut self,
        attempt: impl Future<Output = Result<T, Fault>>,
    ) -> Option<Result<T, StoreError>> {
        let database = self.database;
        let fault = match timeout(self.time_for_attempt(), attempt).await {
            Ok(Ok(outcome)) => return Some(Ok(outcome)),
            Ok(Err(fault)) => fault,
            Err(_) if self.silences == 0 && self.has_run_out() => {
                // It was cut short, and so says less than the attempts before it.
                return Some(Err(database.waited_in_vain()));
            }
            Err(_) => {
                self.silences += 1;
                Fault::Silence
            }
        };

        let outage = fault.outage();
        let error = fault.explain(&database.name);
        let Some(outage) = outage else {
            return Some(Err(error));
        };
        if outage == Outage::Away {
            database.connections.distrust_idle();
        }
        database.health.lock().note_trouble(error.clone());
        if outage == Outage::Full && self.patience != Patience::Endless {
            return Some(Err(error));
        }

        let pause = self.started.elapsed().clamp(MIN_PAUSE, MAX_PAUSE);
        if self.time_left() <= pause || database.closed.is_cancelled() {
            return Some(Err(error));
        }
        if self.patience == Patience::Endless && database.health.lock().is_time_to_warn() {
            tracing::warn!(target: TARGET, "runs are waiting, since {error}");
        }
        sleep(pause).await;
        None
    }

    fn has_run_out(&self) -> bool {
        self.patience != Patience::Once && self.time_left().is_zero()
    }

    fn time_left(&self) -> Duration {
        match self.patience {
            Patience::Once => Duration::ZERO,
            Patience::Endless => Duration::MAX,
            _ => MAX_WAIT.saturating_sub(self.started.elapsed()),
        }
    }

    fn time_for_attempt(&self) -> Duration {
        let seconds = match self.patience {
            Patience::Migration => return Duration::from_secs(1800),
            // A file is never silent, and its lock has a timeout of its own.
            _ if !self.database.connections.is_postgres() => 300,
            Patience::Heartbeat => 2 + self.silences.min(3),
            Patience::Once | Patience::Bounded | Patience::Endless => 5 << self.silences.min(4),
        };
        let time = Duration::from_secs(seconds.into());
        match self.patience {
            Patience::Once => time,
            _ => time.min(self.time_left()),
        }
    }
}
