//! Reading the index from the store, and keeping it up to date.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use handoff_runtime::StoreError;
use handoff_store::console::{changed_by_now, for_each_total};
use handoff_store::{Filter, Pages, RunUpdates, Store, count_of};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use super::{Entry, Index};

/// It reads so many of the latest runs, and as many totals of pruned ones.
const MAX_ENTRIES: usize = 500_000;
/// Once it has grown to this, it is read anew.
const MAX_GROWN_ENTRIES: usize = MAX_ENTRIES + MAX_ENTRIES / 4;
/// It catches up this often, so that a page never has much to catch up on.
const UPKEEP_EVERY: Duration = Duration::from_secs(2);
/// After reading it anew, it rests so many times as long. A store that is pruned all day then costs 5% of a core.
const REST_FACTOR: u32 = 20;

pub(crate) struct LiveIndex {
    store: Store,
    followed: Mutex<Option<Followed>>,
}

struct Followed {
    index: Index,
    changes: RunUpdates,
}

impl LiveIndex {
    pub(crate) fn start(store: Store) -> Arc<Self> {
        let index = Arc::new(Self {
            store,
            followed: Mutex::default(),
        });
        tokio::spawn(keep_up(Arc::downgrade(&index)));
        index
    }

    /// With every run that has begun or ended by now. Others wait while it is held.
    pub(crate) async fn current(&self) -> Result<MappedMutexGuard<'_, Index>, StoreError> {
        let mut slot = self.followed.lock().await;
        if let Some(followed) = &mut *slot {
            followed.catch_up().await?;
        }
        let followed = match slot.take() {
            Some(followed) => followed,
            None => Followed::read(&self.store, MAX_ENTRIES).await?,
        };
        Ok(MutexGuard::map(slot, |slot| {
            &mut slot.insert(followed).index
        }))
    }

    /// No change tells of a prune, so it shows only in the number of runs.
    async fn is_outdated(&self) -> Result<bool, StoreError> {
        let (known, filter) = {
            let index = self.current().await?;
            if index.runs.len() > MAX_GROWN_ENTRIES {
                return Ok(true);
            }
            let since = index.whole_since.unwrap_or(i64::MIN);
            let known = index.runs.iter().filter(|run| run.started >= since).count();
            (known, from(index.whole_since))
        };
        Ok(count_of(&self.store, &filter).await? < known as u64)
    }

    /// Pages use the old one meanwhile.
    async fn read_anew(&self) -> Result<(), StoreError> {
        let anew = Followed::read(&self.store, MAX_ENTRIES).await?;
        *self.followed.lock().await = Some(anew);
        Ok(())
    }
}

/// It lasts as long as the index. If the store is away, the pages that need it say so.
async fn keep_up(index: Weak<LiveIndex>) {
    let mut rested_at = Instant::now();
    while let Some(index) = index.upgrade() {
        if Instant::now() < rested_at {
            let _ = index.current().await;
        } else if index.is_outdated().await.unwrap_or(false) {
            let started = Instant::now();
            let _ = index.read_anew().await;
            rested_at = Instant::now() + REST_FACTOR * started.elapsed();
        }
        drop(index);
        sleep(UPKEEP_EVERY).await;
    }
}

fn from(millisecond: Option<i64>) -> Filter {
    match millisecond {
        Some(since) => Filter::new()
            .since(SystemTime::UNIX_EPOCH + Duration::from_millis(since.unsigned_abs())),
        None => Filter::new(),
    }
}

impl Followed {
    async fn read(store: &Store, most: usize) -> Result<Self, StoreError> {
        // First, so that nothing which changes meanwhile is missed.
        let changes = store.updates(&Filter::new()).await?;
        let mut index = Index::default();

        // Totals before runs: one that is pruned meanwhile is then never counted twice.
        let mut totals = VecDeque::new();
        for_each_total(store, &Filter::new(), |total| {
            totals.push_back(Entry::of_total(&total, &mut index.names));
            if totals.len() > most {
                index.whole_since = totals.pop_front().map(|dropped| dropped.started + 1);
            }
        })
        .await?;
        index.pruned = totals.into();

        let mut pages = Pages::of(store, &Filter::new());
        while let Some(page) = pages.next().await? {
            if index.runs.len() >= most {
                let oldest = index.runs.last().map(|run| run.started + 1);
                index.whole_since = index.whole_since.max(oldest);
                break;
            }
            page.iter().for_each(|run| index.put(run));
        }

        let mut followed = Self { index, changes };
        followed.catch_up().await?;
        Ok(followed)
    }

    async fn catch_up(&mut self) -> Result<(), StoreError> {
        for run in changed_by_now(&mut self.changes).await? {
            self.index.put(&run);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use handoff_runtime::testing::{ScriptedModel, say};
    use handoff_runtime::{Agent, Runtime, Topology};

    use super::*;

    #[tokio::test]
    async fn of_a_store_that_is_too_large_it_reads_the_latest_runs_and_says_from_when_it_is_whole()
    {
        let store = Store::in_memory().await.unwrap();
        let model = ScriptedModel::new().on("a", (0..520).map(|_| say("Done.")));
        let topology = Topology::linear([Agent::new("a", "Answers.")]).unwrap();
        let runtime = Runtime::builder(topology)
            .model(model)
            .store(store.clone())
            .build()
            .unwrap();
        for _ in 0..520 {
            runtime.run("Hello.").await.unwrap();
        }

        let part = Followed::read(&store, 500).await.unwrap().index;
        assert_eq!(part.runs.len(), 500);
        let since = part.whole_since.unwrap();
        let known = part.runs.iter().filter(|run| run.started >= since).count();
        assert_eq!(
            count_of(&store, &from(Some(since))).await.unwrap(),
            known as u64
        );

        let whole = Followed::read(&store, 1000).await.unwrap().index;
        assert_eq!((whole.runs.len(), whole.whole_since), (520, None));
    }
}
