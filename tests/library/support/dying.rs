//! A store whose process dies at a chosen write.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures::FutureExt;
use handoff_runtime::internal::store::{
    Backend, Detail, DrivenBy, Follower, Lease, Opening, RouterId, RunData, StoreFuture,
    StoredRouter, Write, Written,
};
use handoff_store::Store;
use tokio::sync::Notify;

/// A store for a process that dies at its `fatal`th write, just before or just after that is committed.
#[derive(Clone)]
pub struct Dying {
    store: Store,
    fatal: u32,
    commits: bool,
    writes: Arc<AtomicU32>,
    dead: Arc<Notify>,
}

impl Dying {
    pub fn new(store: &Store, fatal: u32, commits: bool) -> Self {
        Self {
            store: store.clone(),
            fatal,
            commits,
            writes: Arc::default(),
            dead: Arc::default(),
        }
    }

    pub fn writes(&self) -> u32 {
        self.writes.load(Ordering::SeqCst)
    }

    pub async fn death(&self) {
        self.dead.notified().await;
    }
}

struct DyingLease(Dying, Box<dyn Lease>);

impl Backend for Dying {
    fn open(&self, mut opening: Opening) -> StoreFuture<(Box<dyn Lease>, RunData)> {
        // So that dropping the run leaves it as a death does, and does not cancel it.
        opening.driven_by = DrivenBy::Service;
        let dying = self.clone();
        let opened = Backend::open(&self.store, opening);
        async move {
            opened
                .await
                .map(|(lease, kept)| (Box::new(DyingLease(dying, lease)) as Box<dyn Lease>, kept))
        }
        .boxed()
    }

    fn state(&self, run: String) -> StoreFuture<handoff_runtime::RunStatus> {
        self.store.state(run)
    }

    fn read(&self, run: String, owner: Option<String>) -> StoreFuture<RunData> {
        self.store.read(run, owner)
    }

    fn follow(&self, run: String, detail: Detail) -> Box<dyn Follower> {
        self.store.follow(run, detail)
    }

    fn request_cancel(&self, run: String) -> StoreFuture<()> {
        self.store.request_cancel(run)
    }

    fn router(&self, id: RouterId, known: u32) -> StoreFuture<Option<StoredRouter>> {
        self.store.router(id, known)
    }
}

impl Lease for DyingLease {
    fn write(&self, write: Write) -> StoreFuture<Written> {
        let number = self.0.writes.fetch_add(1, Ordering::SeqCst) + 1;
        if number < self.0.fatal {
            return self.1.write(write);
        }
        if number == self.0.fatal {
            drop(self.0.commits.then(|| self.1.write(write)));
            self.0.dead.notify_one();
        }
        std::future::pending().boxed()
    }

    fn release(&self) -> StoreFuture<()> {
        self.1.release()
    }
}
