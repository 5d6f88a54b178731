//! This process as the driver of runs. One heartbeat keeps all its leases alive, and brings it requests to cancel.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use handoff_runtime::StoreError;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::database::{Database, Patience, transact};
use crate::fault::Fault;
use crate::lease::Tenure;
use crate::sql::{Sql, statement};
use crate::takeover::Cancel;

const BEAT: Duration = Duration::from_secs(1);
/// How long after its last beat a driver's leases run out.
const LEASE_MS: i64 = 8000;

/// A condition on the run `r`: its lease has not run out.
pub(crate) const IS_DRIVEN: &str =
    "EXISTS (SELECT 1 FROM handoff_drivers d WHERE d.id = r.driver AND d.alive_until > {now})";

pub(crate) struct Driver {
    pub id: String,
    /// The leases that it has or is asking for, by their tokens.
    pub tenures: Mutex<HashMap<String, Arc<Tenure>>>,
    /// Whoever has this lock beats for all.
    last_beat: tokio::sync::Mutex<Option<Instant>>,
}

impl Driver {
    pub(crate) fn new() -> Self {
        Self {
            id: uuid::Uuid::now_v7().to_string(),
            tenures: Mutex::default(),
            last_beat: tokio::sync::Mutex::default(),
        }
    }

    /// Interrupts the run, if it is under this lease here.
    pub(crate) fn cancel(&self, token: &str, how: Cancel) {
        match (self.tenures.lock().get(token), how) {
            (Some(tenure), Cancel::AtOnce) => tenure.cancel.cancel(),
            (Some(tenure), Cancel::HangUp) => tenure.cancel.hang_up(),
            (None, _) => {}
        }
    }
}

/// Beats whenever this process has a lease, for as long as the store is open.
pub(crate) fn keep_alive(database: &Arc<Database>) {
    let closed = database.closed.clone();
    let database = Arc::downgrade(database);
    let beating = async move {
        loop {
            sleep(BEAT).await;
            let Some(database) = database.upgrade() else {
                return;
            };
            if !database.driver.tenures.lock().is_empty() {
                // If it fails, so do the runs' writes, which say why.
                let _ = beat_unless_within(&database, BEAT / 2).await;
            }
        }
    };
    tokio::spawn(closed.run_until_cancelled_owned(beating));
}

/// Makes sure that a lease taken now will not look dead.
pub(crate) async fn announce(database: &Database) -> Result<(), StoreError> {
    beat_unless_within(database, 2 * BEAT).await
}

async fn beat_unless_within(database: &Database, fresh: Duration) -> Result<(), StoreError> {
    let driver = &database.driver;
    let mut last_beat = driver.last_beat.lock().await;
    if last_beat.is_some_and(|last| last.elapsed() < fresh) {
        return Ok(());
    }

    let cancelled = transact!(database, Beat, Patience::Heartbeat, |sql| beat(
        sql, &driver.id
    ))?;
    *last_beat = Some(Instant::now());
    database.health.lock().note_beat();

    for (token, code) in cancelled {
        driver.cancel(&token, Cancel::of(code));
    }
    Ok(())
}

/// Gives the leases of this driver's runs that someone has cancelled, each with how.
async fn beat(sql: &mut Sql, driver: &str) -> Result<Vec<(String, i64)>, Fault> {
    let cancelled =
        statement("SELECT lease, cancel_requested FROM handoff_runs WHERE cancel_requested > 0 AND driver = $1")
            .text(driver)
            .all(sql)
            .await?;
    statement(
        "INSERT INTO handoff_drivers VALUES ($1, {now} + $2) \
         ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until",
    )
    .text(driver)
    .integer(LEASE_MS)
    .execute(sql)
    .await?;
    Ok(cancelled)
}
