//! Taking stored runs through a changed topology.

use futures::StreamExt;
use handoff_runtime::internal::inspect::compare_run;
use handoff_runtime::internal::store::store_error;
use handoff_runtime::{Caps, Pool, RunStatus, RunSummary, Runtime, StoreError, StoreErrorKind};
use handoff_store::{Filter, Pages, count_of, store_of};

use crate::comparison::Comparison;

const DEFAULT_CALLS: u64 = 1000;

/// A test of which stored runs would go another way under a runtime's topology and models.
///
/// The record answers each request that has not changed. A changed one is asked anew if the route may turn on it. No
/// tool runs and nothing is written, so a run is followed only until it leaves its record.
#[derive(Debug, Clone)]
pub struct Compare {
    runtime: Runtime,
    filter: Filter,
    limit: u64,
    caps: Caps,
    concurrency: usize,
}

impl Compare {
    /// Every run in the runtime's store that is of its topology's name, eight at a time, with 1,000 calls for them all.
    pub fn new(runtime: &Runtime) -> Self {
        Self {
            filter: Filter::new().topology(runtime.topology().name()),
            runtime: runtime.clone(),
            limit: u64::MAX,
            caps: Caps::new().calls(DEFAULT_CALLS),
            concurrency: 8,
        }
    }

    /// The runs that match this instead, of whichever topology.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Only the latest so many that can be compared.
    pub fn limit(self, runs: u32) -> Self {
        Self {
            limit: runs.into(),
            ..self
        }
    }

    /// The caps on all that is asked anew. The runtime's own caps and pools do not apply.
    pub fn caps(self, caps: Caps) -> Self {
        Self { caps, ..self }
    }

    /// The most runs at a time.
    pub fn concurrency(self, runs: usize) -> Self {
        Self {
            concurrency: runs.max(1),
            ..self
        }
    }

    /// Tells `on_progress` how many runs are done, and of how many. It fails if the runtime has no store, or that does.
    pub async fn run(
        self,
        mut on_progress: impl FnMut(u64, u64),
    ) -> Result<Comparison, StoreError> {
        let Some(store) = store_of(&self.runtime) else {
            let message = "the runtime has no store whose runs could be compared; give it one";
            return Err(store_error(StoreErrorKind::Refused, message));
        };
        let total = count_of(&store, &self.filter).await?.min(self.limit);
        let pool = Pool::new("compare", self.caps);
        let mut comparison = Comparison::default();
        let mut done = 0;

        let mut pages = Pages::of(&store, &self.filter);
        let mut room = self.limit;
        while room > 0
            && let Some(mut page) = pages.next().await?
        {
            page.retain(|run| {
                let has_room = room > 0;
                room -= u64::from(has_room && is_comparable(run));
                has_room
            });
            let (runtime, pool) = (&self.runtime, &pool);
            let compare = |run: RunSummary| async move {
                let found = match is_comparable(&run) {
                    true => Some(compare_run(runtime, run.run_id(), pool).await),
                    false => None,
                };
                (run, found)
            };
            let mut runs = futures::stream::iter(page)
                .map(compare)
                .buffered(self.concurrency);
            while let Some((run, found)) = runs.next().await {
                match found {
                    Some(found) => comparison.add(&run, found),
                    None => comparison.skip(),
                }
                done += 1;
                on_progress(done, total.max(done));
            }
        }
        Ok(comparison)
    }
}

/// A fork is somebody's experiment, and no traffic.
fn is_comparable(run: &RunSummary) -> bool {
    let is_under_way = matches!(run.status(), RunStatus::Queued | RunStatus::Running);
    !run.is_erased() && !is_under_way && run.forked_from().is_none()
}
