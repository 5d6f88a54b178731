//! Runs, sessions and pools in SQLite or PostgreSQL, through one set of statements.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.

mod batch;
mod commit;
mod connect;
mod content;
mod costs;
mod database;
mod decisions;
mod driver;
mod fault;
mod follow;
mod health;
mod lease;
mod listing;
mod opening;
mod operations;
mod outages;
mod pools;
mod recovery;
mod routers;
mod schema;
mod served;
mod signals;
mod sql;
mod takeover;
mod totals;
mod upkeep;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use handoff_runtime::internal::store::{
    Backend, Detail, Follower, Lease, Opening, RouterId, RunData, StoreFuture, StoredRouter,
    cancelled, close_out, store_error,
};
use handoff_runtime::timeline::Timeline;
use handoff_runtime::{
    Correction, Decision, Pending, Report, RunError, RunStatus, RunSummary, Runtime, StoreError,
    StoreErrorKind,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

pub use self::costs::{Costs, GroupBy};
use self::database::{Database, transact};
#[doc(hidden)]
pub use self::decisions::decided;
use self::fault::Fault;
use self::follow::RunFollower;
pub use self::follow::RunUpdates;
pub use self::listing::Filter;
#[doc(hidden)]
pub use self::listing::{Pages, count_of};
pub use self::pools::{PoolBalance, PoolChange, RecordedPoolChange};
#[doc(hidden)]
pub use self::recovery::{interrupted, is_anothers};
pub use self::routers::LearnedRouter;
use self::routers::{corrections, versions};
use self::schema::IfOlder;
#[doc(hidden)]
pub use self::served::{by_last_change, is_cancelled, last_change, latest_turn, paused_ending_in};
use self::takeover::Cancel;

/// What it takes to teach a router, and to try one.
#[doc(hidden)]
pub mod teaching {
    pub use crate::routers::corrections::corrections_of;
    pub use crate::routers::lessons::{record_of_run, teaching_runs, whole_run};
    pub use crate::routers::routings::audited_runs;
    pub use crate::routers::versions::{
        Change, Draft, Published, Succession, copy_routers, erasures, latest_version, off_thread,
        publish,
    };
}

/// What a console reads and writes beyond the methods of [`Store`].
#[doc(hidden)]
pub mod console {
    pub use crate::costs::Spent;
    pub use crate::follow::changed_by_now;
    pub use crate::listing::summaries_of;
    pub use crate::operations::{Operation, OperationOutcome, operations, record_operation};
    pub use crate::routers::corrections::{choices_in, latest_corrections};
    pub use crate::totals::{Total, Traits, for_each_total};
}

/// How long closing waits for runs that were just dropped to let go, and then for the connections.
const CLOSE_TIME: Duration = Duration::from_secs(2);

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Fault> {
    serde_json::from_str(text).map_err(|error| Fault::Damage(error.into()))
}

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

    /// The ids of the runs that were forked from it, oldest first.
    pub fn forks(&self) -> &[String] {
        &self.0.forks
    }

    /// Where people say that it should have gone.
    pub fn corrections(&self) -> &[Correction] {
        &self.0.corrections
    }

    /// What still awaits a decision or an answer.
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
        connect::open(path_or_url.as_ref(), IfOlder::Migrate)
            .await
            .map(Self)
    }

    /// A store that lasts as long as this value and its clones, for tests and for approvals within one process.
    pub async fn in_memory() -> Result<Self, StoreError> {
        connect::in_memory().await.map(Self)
    }

    /// One run. With an `owner`, it is found only if it is theirs.
    pub async fn run(&self, run_id: &str, owner: Option<&str>) -> Result<StoredRun, StoreError> {
        let mut timeline = Timeline::of(self.data_of(run_id, owner).await?)?;
        (timeline.forks, timeline.corrections) = transact!(self.0, Read, |sql| async {
            let forks = content::forks_of(sql, run_id).await?;
            Ok::<_, Fault>((forks, corrections::of_run(sql, run_id).await?))
        })?;
        Ok(StoredRun(timeline))
    }

    async fn data_of(&self, run_id: &str, owner: Option<&str>) -> Result<RunData, StoreError> {
        let (_, data) = transact!(self.0, Read, |sql| content::read(
            sql, &self.0, run_id, owner
        ))?;
        Ok(data)
    }

    /// Follows the runs that match, in any process, from now on.
    pub async fn updates(&self, filter: &Filter) -> Result<RunUpdates, StoreError> {
        RunUpdates::start(self.clone(), filter.clone()).await
    }

    /// Resumes the runs of this runtime's topology that match and whose process has died, and gives their endings.
    ///
    /// It leaves alone a run that was cancelled or dropped, and one that another process has or takes first. One that
    /// fails does not keep the others from going on. `runtime` must have this store.
    pub async fn recover(
        &self,
        runtime: &Runtime,
        filter: &Filter,
    ) -> Result<Vec<Result<Report, RunError>>, StoreError> {
        recovery::recover(self, runtime, filter).await
    }

    /// Records a decision on one pending item, or with no `item` on all that it fits, and gives those items. A resume
    /// acts on it. An approval never answers a question, and an answer or other arguments are for one item alone.
    ///
    /// It fails if no such thing is pending, if other arguments do not meet the schema, or if someone has decided first.
    pub async fn decide(
        &self,
        run_id: &str,
        item: Option<&str>,
        decision: Decision,
    ) -> Result<Vec<Pending>, StoreError> {
        let run = self.run(run_id, None).await?;
        let items = decisions::items_for(&run, item, &decision)
            .map_err(|message| store_error(StoreErrorKind::Refused, message))?;
        transact!(self.0, Write, |sql| decisions::record(
            sql, run_id, &items, &decision
        ))?;
        Ok(items)
    }

    /// All that the paused runs which match await, each with its run. The oldest run comes first.
    pub async fn pending(&self, filter: &Filter) -> Result<Vec<(RunSummary, Pending)>, StoreError> {
        decisions::pending(self, filter).await
    }

    /// Records the right route for a run, in place of any earlier word on the same choice, and gives it as it is stored.
    ///
    /// It fails unless an agent of the run had a handoff to that target. It goes with the run, in a prune or an erasure.
    pub async fn correct(
        &self,
        run_id: &str,
        correction: Correction,
    ) -> Result<Correction, StoreError> {
        corrections::correct(self, run_id, correction).await
    }

    /// Every router that has learned anything, by topology and agent.
    pub async fn routers(&self) -> Result<Vec<LearnedRouter>, StoreError> {
        transact!(self.0, Read, |sql| routers::listing::list(sql))
    }

    /// Ends a run as cancelled, whichever process drives it, and frees its session. Only a resume takes it up again.
    ///
    /// From the moment of asking, the run begins no call and no tool. It then waits up to ten seconds for the run's
    /// process to let go. A run that has completed stays so, and its report is given as it is.
    pub async fn cancel(&self, run_id: &str) -> Result<Report, StoreError> {
        self.request_cancel(run_id.into()).await?;
        close_out(self, run_id, cancelled()).await
    }

    async fn mark(self, run: String, how: Cancel) -> Result<(), StoreError> {
        takeover::request_cancel(&self.0, &content::findable(&run), how).await
    }

    /// Waits for writes under way, and closes the connections. A SQLite store is then whole in its one file.
    pub async fn close(&self) {
        let database = &self.0;
        let dropped_runs_gone = Instant::now() + CLOSE_TIME;
        let is_worth_waiting = || {
            let tenures = database.driver.tenures.lock();
            let mut deadlines = tenures
                .values()
                .map(|tenure| tenure.deadline().unwrap_or(dropped_runs_gone));
            deadlines.any(|deadline| Instant::now() < deadline)
        };
        // A run that is still driven writes again and again.
        let give_up_at = Instant::now() + database::MAX_WAIT;
        while is_worth_waiting() && Instant::now() < give_up_at {
            sleep(Duration::from_millis(1)).await;
        }

        let closing = async {
            signals::flush(database).await;
            database.connections.close().await;
        };
        let _ = timeout(CLOSE_TIME, closing).await;
        database.closed.cancel();
    }
}

impl Backend for Store {
    fn open(&self, opening: Opening) -> StoreFuture<(Box<dyn Lease>, RunData)> {
        lease::take(self.0.clone(), opening).boxed()
    }

    fn state(&self, run: String) -> StoreFuture<RunStatus> {
        let database = self.0.clone();
        async move {
            transact!(database, Read, |sql| content::status_of(
                sql, &database, &run
            ))
        }
        .boxed()
    }

    fn read(&self, run: String, owner: Option<String>) -> StoreFuture<RunData> {
        let store = self.clone();
        async move { content::unless_erased(store.data_of(&run, owner.as_deref()).await?) }.boxed()
    }

    fn follow(&self, run: String, detail: Detail) -> Box<dyn Follower> {
        Box::new(RunFollower::new(self.0.clone(), run, detail))
    }

    fn request_cancel(&self, run: String) -> StoreFuture<()> {
        self.clone().mark(run, Cancel::AtOnce).boxed()
    }

    fn request_hang_up(&self, run: String) -> StoreFuture<()> {
        self.clone().mark(run, Cancel::HangUp).boxed()
    }

    fn router(&self, id: RouterId, known: u32) -> StoreFuture<Option<StoredRouter>> {
        let store = self.clone();
        async move { versions::latest_version(&store, &id, known).await }.boxed()
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Store({})", self.0.name)
    }
}

/// As [`Store::open`], but it fails on a store that would need a migration.
#[doc(hidden)]
pub async fn open_unmigrated(place: &std::ffi::OsStr) -> Result<Store, StoreError> {
    connect::open(place, IfOlder::Refuse).await.map(Store)
}

/// The store that a runtime was built with.
#[doc(hidden)]
pub fn store_of(runtime: &handoff_runtime::Runtime) -> Option<Store> {
    handoff_runtime::internal::store::store_of(runtime)?
        .downcast_ref()
        .cloned()
}

/// Fails as `NotFound` unless the store has a run of this id that started at this time.
#[doc(hidden)]
pub async fn check_has_run(
    store: &Store,
    run: &str,
    started: SystemTime,
) -> Result<(), StoreError> {
    transact!(store.0, Read, |sql| content::check_started(
        sql, &store.0, run, started
    ))
}

/// Whether processes on other machines can share the store.
#[doc(hidden)]
pub fn is_shared(store: &Store) -> bool {
    store.0.connections.is_postgres()
}
