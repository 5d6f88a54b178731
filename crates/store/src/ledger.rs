//! Pools across processes. A hold and the row that says that its call has begun are one transaction.
//!
//! Pools are locked in the order of their ids.

use handoff_runtime::internal::store::{Amount, Draw, Ledger, Written};
use sqlx::AnyConnection;

use crate::database::{Fault, json, parse};

/// What a pool has spent and holds, with no lock.
pub(crate) async fn read(sql: &mut AnyConnection, pool: &str) -> Result<(Amount, Amount), Fault> {
    let read = sqlx::query_as("SELECT spent, held FROM handoff_pools WHERE id = $1").bind(pool);
    let found: Option<(String, String)> = read.fetch_optional(sql).await?;
    found.map_or(Ok(Default::default()), |(spent, held)| {
        Ok((parse(&spent)?, parse(&held)?))
    })
}

async fn lock(
    sql: &mut AnyConnection,
    pool: &str,
    ends: Option<i64>,
) -> Result<(Amount, Amount), Fault> {
    let lock = sqlx::query_as(
        "INSERT INTO handoff_pools VALUES ($1, $2, $2, $3) \
         ON CONFLICT (id) DO UPDATE SET ends = handoff_pools.ends RETURNING spent, held",
    );
    let lock = lock
        .bind(pool)
        .bind(json(&Amount::default()))
        .bind(ends.unwrap_or(i64::MAX));
    let (spent, held): (String, String) = lock.fetch_one(sql).await?;
    Ok((parse(&spent)?, parse(&held)?))
}

async fn set(
    sql: &mut AnyConnection,
    pool: &str,
    spent: Amount,
    held: Amount,
) -> Result<(), Fault> {
    let set = sqlx::query("UPDATE handoff_pools SET spent = $2, held = $3 WHERE id = $1");
    Ok(set
        .bind(pool)
        .bind(json(&spent))
        .bind(json(&held))
        .execute(sql)
        .await
        .map(drop)?)
}

/// Gives the row that is to be written too, if a hold was granted.
pub(crate) async fn apply<'a>(
    sql: &mut AnyConnection,
    run: &str,
    ledger: Option<&'a Ledger>,
) -> Result<(Written, Option<&'a (String, String)>), Fault> {
    let mut written = Written::default();
    match ledger {
        None => {}
        Some(Ledger::Look(pools)) => {
            for pool in pools {
                written
                    .spent
                    .push((pool.id.clone(), read(sql, &pool.id).await?.0));
            }
        }
        Some(Ledger::Hold { row, amount, pools }) => {
            let written = hold(sql, (run, &row.0), *amount, pools).await?;
            let begun = (!written.is_refused).then_some(row);
            return Ok((written, begun));
        }
        Some(Ledger::Settle { row, used, pools }) => {
            let release = sqlx::query_as(
                "DELETE FROM handoff_holds WHERE run = $1 AND step = $2 RETURNING pool, amount",
            );
            let holds = if pools.is_empty() {
                Vec::new()
            } else {
                release.bind(run).bind(row).fetch_all(&mut *sql).await?
            };
            written.spent = settle(sql, holds, Some(*used)).await?;
        }
    }
    Ok((written, None))
}

async fn hold(
    sql: &mut AnyConnection,
    (run, row): (&str, &str),
    amount: Amount,
    pools: &[Draw],
) -> Result<Written, Fault> {
    let mut pools: Vec<&Draw> = pools.iter().collect();
    pools.sort_by_key(|pool| &pool.id);
    let (mut written, mut books) = (Written::default(), Vec::new());
    for pool in &pools {
        let (spent, held) = lock(sql, &pool.id, pool.ends).await?;
        written.is_refused |= !amount.fits(pool.caps.minus(spent).minus(held));
        written.spent.push((pool.id.clone(), spent));
        books.push((spent, held));
    }
    if written.is_refused {
        // What is in the way may be this very hold, from a commit that went through unseen.
        let own = sqlx::query("SELECT 1 FROM handoff_holds WHERE run = $1 AND step = $2")
            .bind(run)
            .bind(row);
        written.is_refused = own.fetch_optional(sql).await?.is_none();
        return Ok(written);
    }
    for (pool, (spent, held)) in pools.into_iter().zip(books) {
        let insert =
            sqlx::query("INSERT INTO handoff_holds VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING");
        if insert
            .bind(run)
            .bind(row)
            .bind(&pool.id)
            .bind(json(&amount))
            .execute(&mut *sql)
            .await?
            .rows_affected()
            > 0
        {
            set(sql, &pool.id, spent, held.plus(amount)).await?;
        }
    }
    Ok(written)
}

/// Replaces each pool's hold by `used`, or with none by the hold itself.
async fn settle(
    sql: &mut AnyConnection,
    mut holds: Vec<(String, String)>,
    used: Option<Amount>,
) -> Result<Vec<(String, Amount)>, Fault> {
    holds.sort();
    let mut balances = Vec::new();
    for (pool, amount) in holds {
        let (amount, (spent, held)) = (parse(&amount)?, lock(sql, &pool, None).await?);
        let spent = spent.plus(used.unwrap_or(amount));
        set(sql, &pool, spent, held.minus(amount)).await?;
        balances.push((pool, spent));
    }
    Ok(balances)
}

/// Nobody knows what a dead run's calls cost, so each is charged at its hold.
pub(crate) async fn charge_holds(sql: &mut AnyConnection, run: &str) -> Result<(), Fault> {
    let release =
        sqlx::query_as("DELETE FROM handoff_holds WHERE run = $1 RETURNING pool, amount").bind(run);
    let holds = release.fetch_all(&mut *sql).await?;
    settle(sql, holds, None).await.map(drop)
}
