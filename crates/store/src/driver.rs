//! This process as the driver of runs. One heartbeat keeps all its leases alive.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use handoff_runtime::StoreError;
use sqlx::{AnyConnection, AssertSqlSafe};
use tokio::time::{Instant, sleep};

use crate::database::{Database, Fault, transact};
use crate::lease::give_up;

const BEAT: Duration = Duration::from_secs(2);
/// How long after its last beat a driver counts as dead.
const LEASE_MS: u32 = 8000;

pub(crate) struct Driver {
    pub id: String,
    pub leases: AtomicUsize,
    last_beat: tokio::sync::Mutex<Option<Instant>>,
}

impl Driver {
    pub(crate) fn new() -> Self {
        Self {
            id: uuid::Uuid::now_v7().to_string(),
            leases: AtomicUsize::new(0),
            last_beat: Default::default(),
        }
    }

    pub(crate) fn keep_alive(database: &Arc<Database>) {
        let database = Arc::downgrade(database);
        tokio::spawn(async move {
            while let Some(database) = database.upgrade() {
                if database.driver.leases.load(Ordering::SeqCst) > 0 {
                    // If it fails, the leases lapse, and their next writes say why.
                    let _ = database.beat(BEAT / 2).await;
                }
                drop(database);
                sleep(BEAT / 2).await;
            }
        });
    }
}

impl Database {
    /// Says that this process is alive, unless it has within `fresh`.
    async fn beat(&self, fresh: Duration) -> Result<(), StoreError> {
        let (mut last_beat, now) = (self.driver.last_beat.lock().await, Instant::now());
        if last_beat.is_none_or(|last| now - last >= fresh) {
            let beat = format!(
                "INSERT INTO handoff_drivers VALUES ($1, {} + {LEASE_MS}) \
                 ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until",
                self.now()
            );
            transact!(self, |sql| sqlx::query(AssertSqlSafe(&*beat))
                .bind(&self.driver.id)
                .execute(sql))?;
            *last_beat = Some(now);
        }
        Ok(())
    }

    /// Makes sure that a lease taken now will not look dead.
    pub(crate) async fn announce(&self) -> Result<(), StoreError> {
        self.beat(BEAT).await
    }

    /// A condition on the run `r`: a live process drives it.
    pub(crate) fn is_driven(&self) -> String {
        format!(
            "EXISTS (SELECT 1 FROM handoff_drivers d WHERE d.id = r.driver AND d.alive_until > {})",
            self.now()
        )
    }

    /// Fences out dead processes that still have holds, and charges those holds.
    pub(crate) async fn reap(&self) -> Result<(), StoreError> {
        let dead = format!(
            "SELECT r.id, r.lease FROM handoff_runs r WHERE r.id IN (SELECT run FROM handoff_holds) AND NOT {}",
            self.is_driven()
        );
        let runs: Vec<(String, String)> = sqlx::query_as(AssertSqlSafe(dead))
            .fetch_all(&self.reader)
            .await
            .map_err(|error| self.explain(error.into()))?;
        for (run, lease) in &runs {
            transact!(self, |sql| give_up(sql, run, lease))?;
        }
        Ok(())
    }

    pub(crate) async fn forget_dead_drivers(&self, sql: &mut AnyConnection) -> Result<(), Fault> {
        let dead = format!(
            "DELETE FROM handoff_drivers WHERE alive_until < {}",
            self.now()
        );
        Ok(sqlx::query(AssertSqlSafe(dead))
            .execute(sql)
            .await
            .map(drop)?)
    }
}
