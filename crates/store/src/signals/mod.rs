//! Waking those who follow runs. A signal says only that a run is worth reading again, and may be lost, so a follower
//! also looks by itself now and then.

#[cfg(feature = "postgres")]
mod notify;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use handoff_runtime::internal::shared::digest;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::database::Database;

/// How often a follower looks where it hears of other processes' writes, and where it does not.
const POLL_WHILE_LISTENING: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Signals {
    /// The runs that are followed in this process, by their marks.
    runs: Mutex<HashMap<String, watch::Sender<()>>>,
    any_run: watch::Sender<()>,
    /// Other processes' signals arrive.
    is_listening: AtomicBool,
    #[cfg(feature = "postgres")]
    relay: notify::Relay,
}

impl Signals {
    fn wake(&self, mark: &str) {
        if let Some(followers) = self.runs.lock().get(mark) {
            followers.send_replace(());
        }
        self.any_run.send_replace(());
    }
}

/// What stands for a run in a signal. It is short, and says nothing to whoever else listens.
fn mark_of(run: &str) -> String {
    digest(&[run])[..16].into()
}

/// Tells the run's followers, in every process that can hear, of a committed change.
pub(crate) fn announce_change(database: &Arc<Database>, run: &str) {
    let mark = mark_of(run);
    database.signals.wake(&mark);
    #[cfg(feature = "postgres")]
    notify::send_soon(database, mark);
}

/// Sends the signals that are still waiting to go to other processes.
pub(crate) async fn flush(_database: &Database) {
    #[cfg(feature = "postgres")]
    notify::send_waiting(_database).await;
}

/// One follower's ear. Make it before the first read, so that no change falls between the two.
pub(crate) struct Alarm {
    signals: Arc<Signals>,
    /// Nothing if it is for any run.
    mark: Option<String>,
    changes: watch::Receiver<()>,
    last_ring: Instant,
}

impl Alarm {
    /// For one run, or with none for any.
    pub(crate) fn new(database: &Database, run: Option<&str>) -> Self {
        #[cfg(feature = "postgres")]
        notify::start_listening(database);

        let signals = database.signals.clone();
        let mark = run.map(mark_of);
        let changes = match &mark {
            Some(mark) => signals
                .runs
                .lock()
                .entry(mark.clone())
                .or_default()
                .subscribe(),
            None => signals.any_run.subscribe(),
        };
        Self {
            signals,
            mark,
            changes,
            last_ring: Instant::now(),
        }
    }

    /// Returns when it is time to read again. Cancelling it does not put that time off.
    pub(crate) async fn ring(&mut self) {
        let poll = match self.signals.is_listening.load(Ordering::Relaxed) {
            true => POLL_WHILE_LISTENING,
            false => POLL,
        };
        let _ = timeout_at(self.last_ring + poll, self.changes.changed()).await;
        self.last_ring = Instant::now();
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let mut runs = self.signals.runs.lock();
        // Its receiver goes under the lock, so that of two last followers one sees that it is the last.
        self.changes = self.signals.any_run.subscribe();
        if let Some(mark) = &self.mark
            && runs.get(mark).is_some_and(watch::Sender::is_closed)
        {
            runs.remove(mark);
        }
    }
}
