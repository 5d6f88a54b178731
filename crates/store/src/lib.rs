//! Runs, sessions and pools in SQLite or PostgreSQL, through one set of statements.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.

mod commit;
mod connect;
mod content;
mod costs;
mod database;
mod driver;
mod lease;
mod ledger;
mod listing;
mod opening;
mod schema;
mod upkeep;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use handoff_runtime::internal::store::{
    Backend, Lease, NewRun, RunData, StoreFuture, cancelled, close_out, store_error, stored_balance,
};
use handoff_runtime::timeline::Timeline;
use handoff_runtime::{
    Balance, Decision, Pending, Pool, Report, RunStatus, RunSummary, StoreError, StoreErrorKind,
};
use serde::Serialize;

pub use self::costs::Costs;
use self::database::{Database, transact};
pub use self::listing::Filter;

/// Keeps runs, sessions and pools. Give it to `RuntimeBuilder::store`. Clones share its connections.
#[derive(Clone)]
pub struct Store(Arc<Database>);

/// One run with everything that is on record of it. It serialises to what `handoff show --json` prints.
#[derive(Debug, Clone, Serialize)]
#[serde(transparent)]
pub struct StoredRun(Timeline);

impl StoredRun {
    /// The run in brief.
    pub fn summary(&self) -> &RunSummary {
        &self.0.summary
    }

    /// The report with which it last ended. A run that is running or interrupted has none.
    pub fn report(&self) -> Option<&Report> {
        self.0.report.as_ref()
    }

    /// What still awaits a decision.
    pub fn pending(&self) -> impl Iterator<Item = &Pending> {
        let undecided = self
            .0
            .approvals
            .iter()
            .filter(|asked| asked.decision.is_none())
            .map(|asked| &asked.item);
        undecided.filter(|item| {
            self.report()
                .is_none_or(|report| report.pending().iter().any(|open| open.id() == item.id()))
        })
    }

    /// What has been decided, by whom and why.
    pub fn decisions(&self) -> impl Iterator<Item = (&Pending, &Decision)> {
        self.0
            .approvals
            .iter()
            .filter_map(|asked| Some((&asked.item, asked.decision.as_ref()?)))
    }
}

/// All that is on record of a run.
#[doc(hidden)]
pub fn timeline_of(run: &StoredRun) -> &Timeline {
    &run.0
}

impl Store {
    /// Opens a `postgres://` URL, or else a SQLite file, which is created for its owner alone if it is not there.
    ///
    /// It fails on a store that is out of reach, damaged, or from a later release.
    pub async fn open(path_or_url: impl AsRef<std::ffi::OsStr>) -> Result<Self, StoreError> {
        connect::open(path_or_url.as_ref()).await.map(Self)
    }

    /// A store that lasts as long as this value and its clones, for tests and for approvals within one process.
    pub async fn in_memory() -> Result<Self, StoreError> {
        connect::in_memory().await.map(Self)
    }

    /// One run. With an `owner`, it is found only if it is theirs.
    pub async fn run(&self, run_id: &str, owner: Option<&str>) -> Result<StoredRun, StoreError> {
        Timeline::of(content::read(&self.0, run_id, owner).await?).map(StoredRun)
    }

    /// Records a decision on one pending item, or with no `item` on all, and gives those items. A resume acts on it.
    ///
    /// It fails if nothing is pending, or if someone else has decided first.
    pub async fn decide(
        &self,
        run_id: &str,
        item: Option<&str>,
        decision: Decision,
    ) -> Result<Vec<Pending>, StoreError> {
        let (run, is_meant) = (self.run(run_id, None).await?, |pending: &Pending| {
            item.is_none_or(|id| id == pending.id())
        });
        let items: Vec<Pending> = run
            .pending()
            .filter(|pending| is_meant(pending))
            .cloned()
            .collect();
        if items.is_empty() {
            let open: Vec<&str> = run.pending().map(Pending::id).collect();
            let message = match run
                .decisions()
                .filter(|(pending, _)| is_meant(pending))
                .last()
            {
                Some((pending, decision)) => format!(
                    "item {} of run `{run_id}` was already {decision}",
                    pending.id()
                ),
                None if open.is_empty() => {
                    format!(
                        "run `{run_id}` is {}, with nothing pending",
                        run.summary().status()
                    )
                }
                None => format!(
                    "run `{run_id}` has no such item; those pending are {}",
                    open.join(", ")
                ),
            };
            return Err(store_error(StoreErrorKind::Refused, message));
        }
        transact!(self.0, |sql| content::decide(
            sql, run_id, &items, &decision
        ))?;
        Ok(items)
    }

    /// Ends a run that is paused, queued or interrupted as cancelled, which frees its session. It can still be resumed.
    ///
    /// It waits up to ten seconds for a process that drives the run to let go of it.
    pub async fn cancel(&self, run_id: &str) -> Result<Report, StoreError> {
        close_out(self, run_id, cancelled()).await
    }

    /// A pool's balance in the current window, over all processes.
    pub async fn balance(&self, pool: &Pool) -> Result<Balance, StoreError> {
        self.0.reap().await?;
        let (id, balance) = stored_balance(pool);
        let (spent, held) = transact!(self.0, |sql| ledger::read(sql, &id))?;
        Ok(balance(spent, held))
    }

    /// Waits for writes under way, and closes the connections. A SQLite store is then whole in its one file.
    pub async fn close(&self) {
        // Runs that were just dropped are still giving up their leases.
        let since = tokio::time::Instant::now();
        while self.0.driver.leases.load(Ordering::SeqCst) > 0
            && since.elapsed() < Duration::from_secs(2)
        {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        self.0.reader.close().await;
        self.0.writer.close().await;
    }
}

impl Backend for Store {
    fn open(
        &self,
        run: String,
        owner: Option<String>,
        new: Option<Box<NewRun>>,
    ) -> StoreFuture<(Box<dyn Lease>, RunData)> {
        lease::take(self.0.clone(), run, owner, new).boxed()
    }

    fn state(&self, run: String) -> StoreFuture<RunStatus> {
        let database = self.0.clone();
        async move { content::state_of(&database, &run).await }.boxed()
    }

    fn read(&self, run: String, owner: Option<String>) -> StoreFuture<RunData> {
        let database = self.0.clone();
        async move { content::unless_erased(content::read(&database, &run, owner.as_deref()).await?) }.boxed()
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Store({})", self.0.name)
    }
}

/// The store that a runtime was built with.
#[doc(hidden)]
pub fn store_of(runtime: &handoff_runtime::Runtime) -> Option<Store> {
    handoff_runtime::internal::store::store_of(runtime)?
        .downcast_ref()
        .cloned()
}

/// Whether processes on other machines can share the store.
#[doc(hidden)]
pub fn is_shared(store: &Store) -> bool {
    store.0.is_postgres
}
