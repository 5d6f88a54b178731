//! Pools across processes. A hold and the row that says that its call has begun are one transaction.

use std::collections::{BTreeMap, HashSet};

use handoff_runtime::internal::store::{Amount, Draw, Hold, Ledger};

use crate::batch::Entry;
use crate::fault::Fault;
use crate::sql::{Sql, statement};
use crate::{json, parse};

/// What a pool has spent and holds.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Totals {
    pub spent: Amount,
    pub held: Amount,
}

impl Totals {
    fn parse(spent: &str, held: &str) -> Result<Self, Fault> {
        Ok(Self {
            spent: parse(spent)?,
            held: parse(held)?,
        })
    }

    fn settle(&mut self, held: Amount, used: Amount) {
        self.held = self.held.minus(held);
        self.spent = self.spent.plus(used);
    }
}

/// With no lock.
pub(crate) async fn read(sql: &mut Sql, pool: &str) -> Result<Totals, Fault> {
    let read = statement("SELECT spent, held FROM handoff_pools WHERE id = $1").text(pool);
    match read.optional::<(String, String)>(sql).await? {
        Some((spent, held)) => Totals::parse(&spent, &held),
        None => Ok(Totals::default()),
    }
}

/// The pools that this transaction has locked.
struct Books(BTreeMap<String, Totals>);

impl Books {
    /// Every process locks pools in the order of their ids. One that is not there yet is made, to end at the given time.
    async fn lock(sql: &mut Sql, pools: BTreeMap<&str, Option<i64>>) -> Result<Self, Fault> {
        let nothing = json(&Amount::default());
        let ends: Vec<String> = pools
            .values()
            .map(|ends| ends.unwrap_or(i64::MAX).to_string())
            .collect();
        let rows: Vec<(String, String, String)> = statement(
            "INSERT INTO handoff_pools SELECT id, $1, $1, CAST(ends AS BIGINT) FROM {given} WHERE true \
             ON CONFLICT (id) DO UPDATE SET ends = handoff_pools.ends RETURNING id, spent, held",
        )
        .text(&nothing)
        .given(["id", "ends"], pools.keys().zip(&ends).map(|(id, ends)| [*id, ends]))
        .all(sql)
        .await?;

        let mut books = BTreeMap::new();
        for (id, spent, held) in rows {
            books.insert(id, Totals::parse(&spent, &held)?);
        }
        Ok(Self(books))
    }

    fn of(&mut self, pool: &str) -> &mut Totals {
        self.0.entry(pool.into()).or_default()
    }

    /// Holds the amount in all these pools, if all have room for it.
    fn try_hold(&mut self, amount: Amount, pools: &[Draw]) -> bool {
        let fits = pools.iter().all(|pool| {
            let totals = self.of(&pool.id);
            amount.fits(pool.caps.minus(totals.spent).minus(totals.held))
        });
        if fits {
            for pool in pools {
                let totals = self.of(&pool.id);
                totals.held = totals.held.plus(amount);
            }
        }
        fits
    }

    async fn save(&self, sql: &mut Sql) -> Result<(), Fault> {
        let amounts: Vec<_> = self
            .0
            .values()
            .map(|totals| [json(&totals.spent), json(&totals.held)])
            .collect();
        let rows = self
            .0
            .keys()
            .zip(&amounts)
            .map(|(id, [spent, held])| [&**id, spent, held]);
        statement(
            "UPDATE handoff_pools SET spent = given.spent, held = given.held FROM {given} \
             WHERE handoff_pools.id = given.id",
        )
        .given(["id", "spent", "held"], rows)
        .execute(sql)
        .await?;
        Ok(())
    }
}

/// A hold that has been taken out of the table.
struct Released {
    run: String,
    pool: String,
    amount: Amount,
}

/// Settles, and then holds, for all these writes. Each learns what its pools have spent.
///
/// Holds and their rows are inserted before the pools are locked, to keep that lock short. Those that then find no room
/// are deleted again.
pub(crate) async fn apply(sql: &mut Sql, entries: &mut [Entry<'_>]) -> Result<(), Fault> {
    let released = release_settled(sql, entries).await?;
    let newly_held = insert_holds(sql, entries).await?;

    let mut pools: BTreeMap<&str, _> = released.iter().map(|hold| (&*hold.pool, None)).collect();
    for ledger in entries
        .iter()
        .filter_map(|entry| entry.change.write.ledger.as_ref())
    {
        pools.extend(ledger.pools().iter().map(|pool| (&*pool.id, pool.ends)));
    }
    let mut books = Books::lock(sql, pools).await?;

    for hold in &released {
        // Nobody knows what a call cost that was still in flight when its run ended.
        let used = entries
            .iter()
            .find_map(|entry| match &entry.change.write.ledger {
                Some(Ledger::Settle { used, .. }) if entry.run() == hold.run => Some(*used),
                _ => None,
            });
        books
            .of(&hold.pool)
            .settle(hold.amount, used.unwrap_or(hold.amount));
    }

    let mut refused = Vec::new();
    for entry in entries {
        let Some(ledger) = &entry.change.write.ledger else {
            continue;
        };
        if let Ledger::Hold { row, amount, pools } = ledger
            && newly_held.contains(entry.run())
            && !books.try_hold(*amount, pools)
        {
            entry.written.hold = Hold::NoRoom;
            refused.push([entry.run(), &row.0]);
        }
        let spent = |pool: &Draw| (pool.id.clone(), books.of(&pool.id).spent);
        entry.written.spent = ledger.pools().iter().map(spent).collect();
    }

    books.save(sql).await?;
    for table in ["handoff_holds", "handoff_steps"] {
        let delete =
            format!("DELETE FROM {table} WHERE (run, step) IN (SELECT run, step FROM {{given}})");
        let rows = refused.iter().copied();
        statement(delete)
            .given(["run", "step"], rows)
            .execute(sql)
            .await?;
    }
    Ok(())
}

/// Takes out the holds that are settled, and any that an abandoned run has left.
async fn release_settled(sql: &mut Sql, entries: &[Entry<'_>]) -> Result<Vec<Released>, Fault> {
    let mut settled = Vec::new();
    let mut ended = Vec::new();
    for entry in entries {
        let write = &entry.change.write;
        match &write.ledger {
            Some(Ledger::Settle { row, pools, .. }) if !pools.is_empty() => {
                settled.push([entry.run(), row])
            }
            _ if write.ending.is_some() => ended.push(entry.run()),
            _ => {}
        }
    }
    let rows = statement(
        "DELETE FROM handoff_holds WHERE (run, step) IN (SELECT run, step FROM {given}) RETURNING run, pool, amount",
    )
    .given(["run", "step"], settled)
    .all(sql)
    .await?;

    let mut released = parse_holds(rows)?;
    released.extend(release_all(sql, &ended).await?);
    Ok(released)
}

async fn release_all(sql: &mut Sql, runs: &[&str]) -> Result<Vec<Released>, Fault> {
    let rows = statement("DELETE FROM handoff_holds WHERE run IN (SELECT run FROM {given}) RETURNING run, pool, amount")
        .given(["run"], runs.iter().map(|run| [*run]))
        .all(sql)
        .await?;
    parse_holds(rows)
}

fn parse_holds(rows: Vec<(String, String, String)>) -> Result<Vec<Released>, Fault> {
    let parse_hold = |(run, pool, amount): (String, String, String)| {
        let amount = parse(&amount)?;
        Ok(Released { run, pool, amount })
    };
    rows.into_iter().map(parse_hold).collect()
}

/// Gives the runs whose hold is new. One that is there already is from a commit that went through unseen.
async fn insert_holds(sql: &mut Sql, entries: &[Entry<'_>]) -> Result<HashSet<String>, Fault> {
    let mut holds = Vec::new();
    for entry in entries
        .iter()
        .filter(|entry| entry.written.hold == Hold::Granted)
    {
        if let Some(Ledger::Hold { row, amount, pools }) = &entry.change.write.ledger {
            holds.extend(
                pools
                    .iter()
                    .map(|pool| (entry.run(), &row.0, &pool.id, json(amount))),
            );
        }
    }
    let rows = holds
        .iter()
        .map(|(run, step, pool, amount)| [*run, step, pool, amount]);
    let runs = statement(
        "INSERT INTO handoff_holds SELECT run, step, pool, amount FROM {given} WHERE true \
         ON CONFLICT DO NOTHING RETURNING run",
    )
    .given(["run", "step", "pool", "amount"], rows)
    .texts(sql)
    .await?;
    Ok(runs.into_iter().collect())
}

/// Nobody knows what a dead run's calls cost, so each is charged at its hold.
pub(crate) async fn charge_holds(sql: &mut Sql, runs: &[&str]) -> Result<(), Fault> {
    let released = release_all(sql, runs).await?;
    let pools = released.iter().map(|hold| (&*hold.pool, None)).collect();
    let mut books = Books::lock(sql, pools).await?;
    for hold in &released {
        books.of(&hold.pool).settle(hold.amount, hold.amount);
    }
    books.save(sql).await
}
