//! Group commit. The writes of a process that are waiting share one transaction, so that a pool's row is locked once for
//! all of them, and SQLite's file too.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use handoff_runtime::StoreError;
use handoff_runtime::internal::store::{Hold, Write, Written};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::batch;
use crate::content::Filing;
use crate::database::{Database, OwnedWrite, Patience, transact_owned};
use crate::fault::Fault;
use crate::lease::Tenure;
use crate::signals::announce_change;
use crate::sql::Sql;
use crate::takeover::reap;

/// The most writes in one transaction, and the size past which it takes no more.
const MAX_WRITES: usize = 128;
const MAX_BYTES: usize = 1024 * 1024;
const REAP_EVERY: Duration = Duration::from_secs(1);

/// One write of one run.
pub(crate) struct Change {
    pub tenure: Arc<Tenure>,
    pub filing: Arc<Filing>,
    /// Its place among all the writes of its run.
    pub number: i64,
    pub write: Write,
}

impl Change {
    fn bytes(&self) -> usize {
        let write = &self.write;
        let texts = write
            .rows
            .iter()
            .chain(&write.content.pieces)
            .chain(&write.content.blobs);
        texts.map(|(_, text)| text.len()).sum()
    }

    fn pool_ids(&self) -> Vec<String> {
        let pools = self.write.ledger.iter().flat_map(|ledger| ledger.pools());
        pools.map(|pool| pool.id.clone()).collect()
    }
}

struct Waiting {
    change: Arc<Change>,
    answer: oneshot::Sender<Result<Written, StoreError>>,
}

#[derive(Default)]
pub(crate) struct Queue {
    line: Mutex<Line>,
    last_reap: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<Waiting>,
    /// A task is committing, and will come to whatever is added.
    is_served: bool,
}

impl Line {
    /// The next transaction's writes. With none, the task that serves the line must end.
    fn next_batch(&mut self) -> Option<Vec<Waiting>> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        while batch.len() < MAX_WRITES
            && bytes < MAX_BYTES
            && let Some(waiting) = self.waiting.pop_front()
        {
            bytes += waiting.change.bytes();
            batch.push(waiting);
        }
        self.is_served = !batch.is_empty();
        self.is_served.then_some(batch)
    }
}

/// Returns once the write is committed, however long the database is busy or away.
pub(crate) async fn commit(
    database: &Arc<Database>,
    change: Change,
) -> Result<Written, StoreError> {
    let (answer, answered) = oneshot::channel();
    let was_served = {
        let mut line = database.queue.line.lock();
        line.waiting.push_back(Waiting {
            change: Arc::new(change),
            answer,
        });
        std::mem::replace(&mut line.is_served, true)
    };
    if !was_served {
        tokio::spawn(serve(database.clone()));
    }

    let written = answered
        .await
        .unwrap_or_else(|_| Err(database.waited_in_vain()))?;
    if written.hold == Hold::NoRoom {
        reap_now_and_then(database);
    }
    Ok(written)
}

async fn serve(database: Arc<Database>) {
    let next_batch = || database.queue.line.lock().next_batch();
    while let Some(batch) = next_batch() {
        match attempt(&database, &batch, Patience::Once).await {
            Ok(outcomes) => answer(&database, batch, outcomes),
            // Off the line, so that the writes behind need not wait for a lock that they do not need.
            Err(_) => _ = tokio::spawn(persist_by_pool(database.clone(), batch)),
        }
    }
}

async fn persist_by_pool(database: Arc<Database>, batch: Vec<Waiting>) {
    let mut groups: BTreeMap<Vec<String>, Vec<Waiting>> = BTreeMap::new();
    for waiting in batch {
        groups
            .entry(waiting.change.pool_ids())
            .or_default()
            .push(waiting);
    }
    join_all(groups.into_values().map(|group| persist(&database, group))).await;
}

fn persist(database: &Arc<Database>, batch: Vec<Waiting>) -> BoxFuture<'_, ()> {
    async move {
        match attempt(database, &batch, Patience::Endless).await {
            Ok(outcomes) => answer(database, batch, outcomes),
            Err(error) if batch.len() == 1 => answer(database, batch, vec![Err(error)]),
            // A fault that does not pass may be one write's alone.
            Err(_) => {
                for waiting in batch {
                    persist(database, vec![waiting]).await;
                }
            }
        }
    }
    .boxed()
}

struct Batch(Vec<Arc<Change>>);

impl OwnedWrite for Batch {
    type Outcome = Vec<Result<Written, StoreError>>;

    async fn write(&self, sql: &mut Sql, database: &Database) -> Result<Self::Outcome, Fault> {
        let changes: Vec<&Change> = self.0.iter().map(|change| &**change).collect();
        batch::apply(sql, database, &changes).await
    }
}

async fn attempt(
    database: &Arc<Database>,
    batch: &[Waiting],
    patience: Patience,
) -> Result<Vec<Result<Written, StoreError>>, StoreError> {
    let changes = batch.iter().map(|waiting| waiting.change.clone());
    transact_owned(database, patience, Batch(changes.collect())).await
}

fn answer(
    database: &Arc<Database>,
    batch: Vec<Waiting>,
    outcomes: Vec<Result<Written, StoreError>>,
) {
    for (waiting, outcome) in batch.into_iter().zip(outcomes) {
        announce_change(database, &waiting.change.tenure.run);
        let _ = waiting.answer.send(outcome);
    }
}

/// What keeps a call from a pool may be the holds of a dead process.
fn reap_now_and_then(database: &Arc<Database>) {
    let mut last_reap = database.queue.last_reap.lock();
    if last_reap.is_none_or(|last| last.elapsed() >= REAP_EVERY) {
        *last_reap = Some(Instant::now());
        let database = database.clone();
        tokio::spawn(async move { reap(&database).await });
    }
}
