//! Who has a run, and taking it from one who is dead.

use std::time::Duration;

use handoff_runtime::StoreError;

use crate::database::{Database, transact};
use crate::driver::IS_DRIVEN;
use crate::fault::Fault;
use crate::pools;
use crate::sql::{Sql, statement};

/// How a run is asked to end, with the value of `cancel_requested` that stands for it.
#[derive(Clone, Copy)]
pub(crate) enum Cancel {
    AtOnce = 1,
    HangUp = 2,
}

impl Cancel {
    pub(crate) fn of(code: i64) -> Self {
        if code == Self::HangUp as i64 {
            Self::HangUp
        } else {
            Self::AtOnce
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Holder {
    /// Its last driver has let go, or is dead.
    Nobody,
    Live,
    /// The lease has run out, but its owner has not had the time to beat since the database was last in trouble.
    Doubtful,
}

/// A run whose row this transaction has locked.
pub(crate) struct LockedRun {
    pub lease: String,
    pub status: String,
    pub is_cancel_requested: bool,
    pub holder: Holder,
}

pub(crate) async fn lock_run(
    sql: &mut Sql,
    database: &Database,
    run: &str,
) -> Result<Option<LockedRun>, Fault> {
    let lock = "SELECT driver, lease, status, cancel_requested FROM handoff_runs WHERE id = $1 {for update}";
    let found: Option<(String, String, String, i64)> =
        statement(lock).text(run).optional(sql).await?;
    let Some((driver, lease, status, cancel_requested)) = found else {
        return Ok(None);
    };
    Ok(Some(LockedRun {
        holder: holder_of(sql, database, &driver, &lease).await?,
        lease,
        status,
        is_cancel_requested: cancel_requested > 0,
    }))
}

/// It never waits. If nobody else has the run's row, this transaction has it afterwards.
pub(crate) async fn is_locked_by_another(sql: &mut Sql, run: &str) -> Result<bool, Fault> {
    if !sql.is_postgres() {
        return Ok(false);
    }
    let skipped = "SELECT id FROM handoff_runs WHERE id = $1 \
        AND NOT EXISTS (SELECT 1 FROM handoff_runs WHERE id = $1 FOR UPDATE SKIP LOCKED)";
    Ok(!statement(skipped).text(run).texts(sql).await?.is_empty())
}

async fn holder_of(
    sql: &mut Sql,
    database: &Database,
    driver: &str,
    lease: &str,
) -> Result<Holder, Fault> {
    if driver.is_empty() {
        return Ok(Holder::Nobody);
    }
    if driver == database.driver.id {
        let is_held = database.driver.tenures.lock().contains_key(lease);
        return Ok(if is_held {
            Holder::Live
        } else {
            Holder::Nobody
        });
    }

    // One who seems dead is looked at again under a lock, since a lock on that row may be what keeps it from beating.
    let read = "SELECT {now} - alive_until FROM handoff_drivers WHERE id = $1";
    for read in [read.to_owned(), format!("{read} {{for update}}")] {
        let Some((lapse_ms,)) = statement(read).text(driver).optional::<(i64,)>(sql).await? else {
            break;
        };
        let Ok(lapse) = u64::try_from(lapse_ms).map(Duration::from_millis) else {
            return Ok(Holder::Live);
        };
        if lapse < database.health.lock().lapse_needed() {
            return Ok(Holder::Doubtful);
        }
    }
    Ok(Holder::Nobody)
}

/// Ends the lease of this token if it still stands, and charges the calls that were in flight under it.
pub(crate) async fn give_up(sql: &mut Sql, run: &str, token: &str) -> Result<(), Fault> {
    let released =
        statement("UPDATE handoff_runs SET driver = '', lease = '' WHERE id = $1 AND lease = $2")
            .text(run)
            .text(token)
            .execute(sql)
            .await?;
    if released > 0 {
        pools::charge_holds(sql, &[run]).await?;
    }
    Ok(())
}

/// Fences out dead processes that still have holds, and charges those holds.
pub(crate) async fn reap(database: &Database) -> Result<(), StoreError> {
    let lapsed = format!(
        "SELECT r.id FROM handoff_runs r WHERE r.id IN (SELECT run FROM handoff_holds) AND NOT {IS_DRIVEN}"
    );
    for run in transact!(database, Read, |sql| statement(&lapsed).texts(sql))? {
        transact!(database, Write, |sql| reap_one(sql, database, &run))?;
    }
    Ok(())
}

async fn reap_one(sql: &mut Sql, database: &Database, run: &str) -> Result<(), Fault> {
    match lock_run(sql, database, run).await? {
        Some(locked) if locked.holder == Holder::Nobody => give_up(sql, run, &locked.lease).await,
        _ => Ok(()),
    }
}

/// Marks a run that has not completed as cancelled. From then on it can begin no call, and its driver interrupts it.
pub(crate) async fn request_cancel(
    database: &Database,
    run: &str,
    how: Cancel,
) -> Result<(), StoreError> {
    // A hang-up does not soften a cancel.
    let mark = "UPDATE handoff_runs SET cancel_requested = CASE cancel_requested WHEN 1 THEN 1 ELSE $2 END \
        WHERE id = $1 AND status <> 'completed' RETURNING lease";
    let marking = || statement(mark).text(run).integer(how as i64);
    for lease in transact!(database, Write, |sql| marking().texts(sql))? {
        database.driver.cancel(&lease, how);
    }
    Ok(())
}
