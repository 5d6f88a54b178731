//! Claims: the room that a run under way keeps in a short pool for its next calls, against the runs of all processes.
//!
//! They only decide who goes first. A new run yields to every claim, and a run under way to those of older runs, so the
//! oldest never waits for another's. No cap rests on them.

use std::collections::{BTreeMap, BTreeSet};

use handoff_runtime::internal::store::{Amount, NewHold};

use crate::fault::Fault;
use crate::sql::{Sql, statement};
use crate::{json, parse};

/// How long a claim outlasts its run's latest call.
const IDLE_MS: i64 = 5000;
/// A pool with room for this many runs like one is not short. Its claims are neither read nor written.
const AMPLE_RUNS: u64 = 1000;

/// Whether claims matter to this hold, in a balance with so much that is neither spent nor held.
pub(super) fn is_short(free: Amount, hold: &NewHold) -> bool {
    !hold.amount.plus(hold.ahead).times(AMPLE_RUNS).fits(free)
}

/// A run, with when it started first, so that the older sorts lower.
pub(super) type Claimant<'a> = (i64, &'a str);

struct Claim {
    amount: Amount,
    started: i64,
    is_changed: bool,
}

/// The claims on some balances, by balance and then by run.
pub(super) struct Claims(BTreeMap<String, BTreeMap<String, Claim>>);

impl Claims {
    /// The balances must be locked.
    pub(super) async fn read(sql: &mut Sql, pools: BTreeSet<&str>) -> Result<Self, Fault> {
        let rows: Vec<(String, String, String, i64)> = statement(
            "SELECT pool, run, amount, started FROM handoff_claims c WHERE pool IN (SELECT id FROM {given}) \
             AND (idle_at > {now} OR EXISTS (SELECT 1 FROM handoff_holds h WHERE h.run = c.run))",
        )
        .given(["id"], pools.iter().map(|id| [*id]))
        .all(sql)
        .await?;

        let mut claims: BTreeMap<_, BTreeMap<_, _>> = pools
            .iter()
            .map(|&id| (id.to_owned(), BTreeMap::new()))
            .collect();
        for (pool, run, amount, started) in rows {
            let claim = Claim {
                amount: parse(&amount)?,
                started,
                is_changed: false,
            };
            claims.entry(pool).or_default().insert(run, claim);
        }
        Ok(Self(claims))
    }

    /// Whether the hold leaves others their claims, in a balance with this `room`, of which this much is `free`.
    pub(super) fn allow(
        &self,
        pool: &str,
        claimant: Claimant<'_>,
        hold: &NewHold,
        room: Amount,
        free: Amount,
    ) -> bool {
        let Some(claims) = self.0.get(pool) else {
            return true;
        };
        let (_, own_run) = claimant;
        let is_new = hold.is_first && !claims.contains_key(own_run);

        let mut free = free;
        for (run, claim) in claims {
            if is_new || (claim.started, &**run) < claimant {
                free = free.minus(claim.amount);
            }
        }
        // A new run comes in only with room to finish, or a crowd would all start and none end.
        let wanted = if is_new {
            hold.amount.plus(hold.ahead).min(room)
        } else {
            hold.amount
        };
        wanted.fits(free)
    }

    /// Sets a run's claim, if claims on that balance have been read.
    pub(super) fn set(&mut self, pool: &str, (started, run): Claimant<'_>, amount: Amount) {
        if let Some(claims) = self.0.get_mut(pool)
            && (amount != Amount::default() || claims.contains_key(run))
        {
            let claim = Claim {
                amount,
                started,
                is_changed: true,
            };
            claims.insert(run.into(), claim);
        }
    }

    pub(super) async fn save(&self, sql: &mut Sql) -> Result<(), Fault> {
        let mut changed = Vec::new();
        for (pool, claims) in &self.0 {
            for (run, claim) in claims.iter().filter(|(_, claim)| claim.is_changed) {
                changed.push((run, pool, json(&claim.amount), claim.started.to_string()));
            }
        }
        let rows = changed
            .iter()
            .map(|(run, pool, amount, started)| [&***run, pool, amount, started]);
        statement(
            "INSERT INTO handoff_claims SELECT run, pool, amount, CAST(started AS BIGINT), {now} + $1 FROM {given} \
             WHERE true ON CONFLICT (run, pool) DO UPDATE SET amount = excluded.amount, idle_at = excluded.idle_at",
        )
        .integer(IDLE_MS)
        .given(["run", "pool", "amount", "started"], rows)
        .execute(sql)
        .await?;
        Ok(())
    }
}

/// These runs have just ended a call.
pub(super) async fn renew(sql: &mut Sql, runs: &[&str]) -> Result<(), Fault> {
    statement(
        "UPDATE handoff_claims SET idle_at = {now} + $1 WHERE run IN (SELECT run FROM {given})",
    )
    .integer(IDLE_MS)
    .given(["run"], runs.iter().map(|run| [*run]))
    .execute(sql)
    .await?;
    Ok(())
}

pub(super) async fn give_up(sql: &mut Sql, runs: &[&str]) -> Result<(), Fault> {
    statement("DELETE FROM handoff_claims WHERE run IN (SELECT run FROM {given})")
        .given(["run"], runs.iter().map(|run| [*run]))
        .execute(sql)
        .await?;
    Ok(())
}
