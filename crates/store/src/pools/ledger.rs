//! Holds and settlements. A hold and the row that says that its call has begun are one transaction.

use std::collections::{BTreeSet, HashSet};

use handoff_runtime::internal::store::{Amount, Charge, Draw, Hold, Ledger, NewHold, Settlement};

use super::books::Books;
use super::claims::{self, Claimant, Claims};
use crate::batch::Entry;
use crate::fault::Fault;
use crate::sql::{Sql, statement};
use crate::{json, parse};

/// A hold that has been taken out of the table.
struct Released {
    run: String,
    pool: String,
    amount: Amount,
}

/// Settles, and then holds, for all these writes. Each learns how its pools stand.
///
/// Holds and their rows are inserted before the pools are locked, to keep that lock short. Those that then find no room
/// are deleted again.
pub(crate) async fn apply(sql: &mut Sql, entries: &mut [Entry<'_>]) -> Result<(), Fault> {
    let released = release_settled(sql, entries).await?;
    let newly_held = insert_holds(sql, entries).await?;

    let draws: Vec<&Draw> = entries.iter().flat_map(Entry::pools).collect();
    let ids = released
        .iter()
        .map(|hold| &*hold.pool)
        .chain(draws.iter().map(|draw| &*draw.id));
    let mut books = Books::lock(sql, ids.collect()).await?;

    for hold in &released {
        let entry = entries.iter().find(|entry| entry.run() == hold.run);
        settle(&mut books, hold, entry.and_then(Entry::settlement));
    }

    // A settlement may be of a window that is over, so only the other writes turn to theirs.
    let mut short_pools = BTreeSet::new();
    for entry in entries.iter().filter(|entry| entry.settlement().is_none()) {
        for draw in entry.pools() {
            let book = books.of(&draw.id);
            book.balance.turn_to(draw);
            let free = book
                .balance
                .room(draw, book.caps)
                .map(|room| room.minus(book.balance.held()));
            if entry
                .new_hold()
                .zip(free)
                .is_some_and(|(hold, free)| claims::is_short(free, hold))
            {
                short_pools.insert(&*draw.id);
            }
        }
    }
    let mut claims = Claims::read(sql, short_pools).await?;

    let mut refused = Vec::new();
    for entry in entries {
        let claimant = (entry.change.filing.started, entry.run());
        if let Some(hold) = entry.new_hold()
            && newly_held.contains(entry.run())
            && !try_hold(&mut books, &mut claims, claimant, hold)
        {
            entry.written.hold = Hold::NoRoom;
            refused.push([entry.run(), &hold.row.0]);
        }
        for draw in entry.pools() {
            let book = books.of(&draw.id);
            entry
                .written
                .standings
                .push(book.balance.standing(draw, book.caps));
        }
    }

    books.save(sql).await?;
    claims.save(sql).await?;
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

/// Nobody knows what a call cost that has no settlement, since it was still in flight when its run ended.
fn settle(books: &mut Books, hold: &Released, settlement: Option<&Settlement>) {
    let balance = &mut books.of(&hold.pool).balance;
    match settlement {
        Some(Settlement { charge, pools, .. }) => {
            let draws = Vec::from_iter(pools.iter().filter(|draw| draw.id == hold.pool));
            balance.settle(hold.amount, charge, &draws);
        }
        None => balance.settle(hold.amount, &Charge::cut_off(hold.amount), &[]),
    }
}

/// Holds the amount in all its pools, if all have room for it.
fn try_hold(
    books: &mut Books,
    claims: &mut Claims,
    claimant: Claimant<'_>,
    hold: &NewHold,
) -> bool {
    let fits = hold.pools.iter().all(|draw| {
        let book = books.of(&draw.id);
        book.balance.room(draw, book.caps).is_some_and(|room| {
            let free = room.minus(book.balance.held());
            hold.amount.fits(free) && claims.allow(&draw.id, claimant, hold, room, free)
        })
    });

    // Two pools of one name are one balance.
    let ids: BTreeSet<&str> = hold.pools.iter().map(|draw| &*draw.id).collect();
    for id in ids {
        if fits {
            books.of(id).balance.hold(hold.amount);
            claims.set(id, claimant, hold.ahead);
        } else if !hold.is_first {
            // A run under way keeps its place while it waits.
            claims.set(id, claimant, hold.amount.plus(hold.ahead));
        }
    }
    fits
}

/// Takes out the holds that are settled, and any holds and claims that an ended run has left.
async fn release_settled(sql: &mut Sql, entries: &[Entry<'_>]) -> Result<Vec<Released>, Fault> {
    let mut settled = Vec::new();
    let mut ended = Vec::new();
    for entry in entries {
        let write = &entry.change.write;
        match &write.ledger {
            Some(Ledger::Settle(Settlement { row, pools, .. })) if !pools.is_empty() => {
                settled.push([entry.run(), row]);
            }
            _ if write.ending.is_some() => ended.push(entry.run()),
            _ => {}
        }
    }
    claims::renew(sql, &Vec::from_iter(settled.iter().map(|[run, _]| *run))).await?;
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
    claims::give_up(sql, runs).await?;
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
        if let Some(NewHold {
            row, amount, pools, ..
        }) = entry.new_hold()
        {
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
    let mut books = Books::lock(sql, released.iter().map(|hold| &*hold.pool).collect()).await?;
    for hold in &released {
        settle(&mut books, hold, None);
    }
    books.save(sql).await
}
