//! `handoff pools`: balances, stored caps and credits.

use handoff::store::{PoolBalance, PoolChange, RecordedPoolChange, Store};
use handoff::{Balance, Caps};
use handoff_inspect::login;
use serde_json::{Value, json};

use crate::Refusal;
use crate::arguments::{CapFlags, ChangeFlags, Global, PoolsAction};
use crate::terminal::{inert, labelled, local_time, note, out, table};

/// What a command prints, as JSON and in words.
type Printed = (Value, String);

pub async fn pools(action: Option<PoolsAction>, global: &Global) -> Result<(), Refusal> {
    let store = global.lasting_store().await?;
    let printed = match action.unwrap_or(PoolsAction::List) {
        PoolsAction::List => list(&store).await,
        PoolsAction::Log => log(&store).await,
        PoolsAction::Set {
            change: flags,
            caps,
        } => {
            let change = if caps.unset {
                PoolChange::unset_caps(flags.author())
            } else {
                PoolChange::set_caps(caps.caps(), flags.author())
            };
            make(&store, change, flags).await
        }
        PoolsAction::Credit {
            change: flags,
            amount,
        } => {
            let change = match amount.cost {
                Some(cost) => PoolChange::credit(cost, flags.author()),
                None => PoolChange::credit_estimates(flags.author()),
            };
            make(&store, change, flags).await
        }
    };
    store.close().await;

    let (json, words) = printed?;
    out(&if global.json { json.to_string() } else { words });
    Ok(())
}

impl ChangeFlags {
    fn author(&self) -> String {
        self.by.clone().unwrap_or_else(login)
    }
}

impl CapFlags {
    fn caps(&self) -> Caps {
        let mut caps = Caps::new();
        if let Some(cost) = self.cost {
            caps = caps.cost(cost);
        }
        if let Some(tokens) = self.tokens {
            caps = caps.tokens(tokens);
        }
        if let Some(calls) = self.calls {
            caps = caps.calls(calls);
        }
        if let Some(time) = self.time {
            caps = caps.time(time);
        }
        caps
    }
}

async fn list(store: &Store) -> Result<Printed, Refusal> {
    let balances = store.pools().await?;
    if balances.is_empty() {
        return Ok((json!({"pools": []}), "no pool has been drawn on".into()));
    }
    if balances
        .iter()
        .any(|listed| listed.balance().estimated() != Default::default())
    {
        note(
            "`spent` includes estimates. If the provider did not bill them: handoff pools credit NAME --estimated",
        );
    }
    Ok((json!({"pools": balances}), as_table(&balances)))
}

async fn log(store: &Store) -> Result<Printed, Refusal> {
    let changes = store.pool_changes().await?;
    let line = |change: &RecordedPoolChange| vec![local_time(change.at()), change.to_string()];
    let words = if changes.is_empty() {
        "no pool has been changed".into()
    } else {
        table(&Vec::from_iter(changes.iter().map(line)), &[])
    };
    Ok((json!({"changes": changes}), words))
}

/// Makes the change, and shows the balances that it bears on.
async fn make(
    store: &Store,
    mut change: PoolChange,
    flags: ChangeFlags,
) -> Result<Printed, Refusal> {
    if let Some(owner) = &flags.owner {
        change = change.owner(owner);
    }
    if let Some(reason) = &flags.reason {
        change = change.because(reason);
    }
    let recorded = store.change_pool(&flags.name, change).await?;

    let mut balances = store.pools().await?;
    balances.retain(|listed| listed.name() == flags.name);
    if let Some(doubt) = doubt(&balances, &flags) {
        labelled("warning", &doubt);
    }
    balances.retain(|listed| flags.owner.is_none() || listed.owner() == flags.owner.as_deref());

    let mut words = inert(&recorded.to_string());
    if let [_] = &*balances {
        words += &format!("\n\n{}", as_table(&balances));
    }
    Ok((json!({"change": recorded, "pools": balances}), words))
}

/// A cap may be stored ahead of its first use, so a wrong name can only be suspected.
fn doubt(of_pool: &[PoolBalance], flags: &ChangeFlags) -> Option<String> {
    let name = &flags.name;
    let mut used = of_pool
        .iter()
        .filter(|listed| is_used(listed.balance()))
        .peekable();
    if of_pool.is_empty() {
        None
    } else if used.peek().is_none() {
        Some(format!(
            "nothing has drawn on pool `{name}` in this window; check the name, and --store"
        ))
    } else {
        let owner = flags.owner.as_deref()?;
        let owners: Vec<&str> = used.filter_map(PoolBalance::owner).collect();
        match &*owners {
            [] => Some(format!(
                "pool `{name}` has one balance for everyone, so an owner's cap does nothing until it has `by: owner`"
            )),
            _ if owners.contains(&owner) => None,
            _ => Some(format!(
                "`{owner}` has not drawn on pool `{name}` in this window; check the name"
            )),
        }
    }
}

fn is_used(balance: Balance) -> bool {
    balance.spent().calls() > 0 || balance.held().calls() > 0
}

fn as_table(balances: &[PoolBalance]) -> String {
    let head = [
        "pool",
        "owner",
        "cap",
        "spent",
        "estimated",
        "held",
        "left",
        "renews",
    ];
    let rows = std::iter::once(head.map(Into::into).into()).chain(balances.iter().map(row));
    table(&Vec::from_iter(rows), &[3, 4, 5, 6])
}

fn row(listed: &PoolBalance) -> Vec<String> {
    let balance = listed.balance();
    let mark = if listed.has_stored_caps() {
        " (stored)"
    } else {
        ""
    };
    vec![
        listed.name().into(),
        listed.owner().unwrap_or("-").into(),
        format!("{}{mark}", balance.caps()),
        balance.spent().cost().to_string(),
        balance.estimated().cost().to_string(),
        balance.held().cost().to_string(),
        left(balance),
        balance.resets_at().map_or("-".into(), local_time),
    ]
}

/// What is left under each cap.
fn left(balance: Balance) -> String {
    let caps = balance.caps();
    let left = balance.left();
    let mut left_of_caps = Caps::new();
    if caps.cost_cap().is_some() {
        left_of_caps = left_of_caps.cost(left.cost());
    }
    if caps.token_cap().is_some() {
        left_of_caps = left_of_caps.tokens(left.tokens());
    }
    if caps.call_cap().is_some() {
        left_of_caps = left_of_caps.calls(left.calls());
    }
    if caps.time_cap().is_some() {
        left_of_caps = left_of_caps.time(left.time());
    }
    if caps == Caps::new() {
        "-".into()
    } else {
        left_of_caps.to_string()
    }
}
