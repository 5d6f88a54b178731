//! How much upkeep does in one transaction, and how long it rests after.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::log;
use crate::database::Database;

const MAX_RUNS: usize = 500;

pub(super) struct Pace<'a> {
    database: &'a Database,
    /// How many runs the next transaction should take.
    pub runs: usize,
}

impl<'a> Pace<'a> {
    pub(super) fn new(database: &'a Database) -> Self {
        Self { database, runs: 8 }
    }

    /// Rests after a transaction that began at `started`, and sizes the next by how long it took.
    pub(super) async fn rest(&mut self, started: Instant) {
        // A writer that finds SQLite's file locked looks again after 1, 3 and 8 ms, and then ever more rarely. So it gets
        // in soon only if the lock is brief and the rest is longer. PostgreSQL's writers share just the machine.
        let (aim, rests) = match self.database.connections.is_postgres() {
            true => (Duration::from_millis(25), 1),
            false => (Duration::from_millis(5), 3),
        };
        let took = started.elapsed();
        self.runs = if took > aim {
            (self.runs * 3 / 4).max(1)
        } else {
            (self.runs + self.runs.div_ceil(4)).min(MAX_RUNS)
        };

        let rested = Instant::now() + took.min(4 * aim) * rests;
        log::move_into_file(self.database).await;
        sleep_until(rested).await;
    }
}
