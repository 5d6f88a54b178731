//! What an operator does to a pool, and the record of it.

use std::collections::BTreeSet;
use std::fmt;
use std::time::SystemTime;

use handoff_runtime::internal::store::{StoredCaps, balance_id};
use handoff_runtime::{Caps, StoreErrorKind, Usd};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::books::{Books, parse_caps};
use crate::fault::{Fault, refuse};
use crate::sql::{Sql, statement};
use crate::{json, parse};

/// The longest name of a pool, an owner or a person, and the longest reason.
const MAX_NAME_BYTES: usize = 512;
const MAX_REASON_BYTES: usize = 4000;

/// A change to a pool, for [`Store::change_pool`](crate::Store::change_pool). Each says by whom it is made.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PoolChange {
    owner: Option<String>,
    #[serde(flatten)]
    action: Action,
    by: String,
    reason: Option<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
enum Action {
    Set { caps: Caps },
    Unset,
    Credit { cost_usd: Usd },
    CreditEstimates,
}

impl PoolChange {
    /// Stores each cap that `caps` has, in place of the one that a file or `Pool::set_caps` gives.
    ///
    /// With no owner, it also holds for each owner who has no cap of their own.
    pub fn set_caps(caps: Caps, by: impl Into<String>) -> Self {
        Self::of(Action::Set { caps }, by)
    }

    /// Removes the stored caps, so that each process's own hold again.
    pub fn unset_caps(by: impl Into<String>) -> Self {
        Self::of(Action::Unset, by)
    }

    /// Gives back money that was spent in the current window, estimates first, and no more than was spent.
    pub fn credit(cost: Usd, by: impl Into<String>) -> Self {
        Self::of(Action::Credit { cost_usd: cost }, by)
    }

    /// Gives back all the money and tokens that were only estimated. With no owner, it does so for every owner.
    pub fn credit_estimates(by: impl Into<String>) -> Self {
        Self::of(Action::CreditEstimates, by)
    }

    fn of(action: Action, by: impl Into<String>) -> Self {
        Self {
            owner: None,
            action,
            by: by.into(),
            reason: None,
        }
    }

    /// Makes it a change to the balance of this owner, or of this key of `Pool::key`.
    pub fn owner(self, owner: &str) -> Self {
        Self {
            owner: Some(owner.into()),
            ..self
        }
    }

    /// Why.
    pub fn because(self, reason: impl Into<String>) -> Self {
        Self {
            reason: Some(reason.into()),
            ..self
        }
    }

    /// The balance that it is for, in a sentence.
    fn subject(&self, pool: &str) -> String {
        match &self.owner {
            Some(owner) => format!("pool `{pool}` for `{owner}`"),
            None => format!("pool `{pool}`"),
        }
    }
}

/// A change that has been made. It prints as a sentence, and serialises to an item of `handoff pools log --json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RecordedPoolChange {
    name: String,
    #[serde(flatten)]
    change: PoolChange,
    credited_usd: Usd,
    at: Timestamp,
}

impl RecordedPoolChange {
    /// The pool's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whose balance it was made to.
    pub fn owner(&self) -> Option<&str> {
        self.change.owner.as_deref()
    }

    /// Who made it.
    pub fn by(&self) -> &str {
        &self.change.by
    }

    /// Why, if they said.
    pub fn reason(&self) -> Option<&str> {
        self.change.reason.as_deref()
    }

    /// The money that it gave back.
    pub fn credited(&self) -> Usd {
        self.credited_usd
    }

    /// When it was made.
    pub fn at(&self) -> SystemTime {
        self.at.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
    }
}

impl fmt::Display for RecordedPoolChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = self.change.subject(&self.name);
        let credited = self.credited_usd;
        write!(f, "{} ", self.by())?;
        match self.change.action {
            Action::Set { caps } => write!(f, "set the cap of {subject} to {caps}")?,
            Action::Unset => write!(f, "removed the stored cap of {subject}")?,
            Action::Credit { cost_usd } if credited < cost_usd => {
                write!(f, "gave {credited}, all that was spent, back to {subject}")?;
            }
            Action::Credit { .. } => write!(f, "gave {credited} back to {subject}")?,
            Action::CreditEstimates => write!(f, "gave {credited} of estimates back to {subject}")?,
        }
        match self.reason() {
            Some(reason) => write!(f, ": {reason}"),
            None => Ok(()),
        }
    }
}

pub(super) async fn read_changes(sql: &mut Sql) -> Result<Vec<RecordedPoolChange>, Fault> {
    let bodies = statement("SELECT body FROM handoff_pool_changes ORDER BY id")
        .texts(sql)
        .await?;
    bodies.iter().map(|body| parse(body)).collect()
}

pub(super) async fn make(
    sql: &mut Sql,
    change_id: &str,
    name: &str,
    change: &PoolChange,
) -> Result<RecordedPoolChange, Fault> {
    check(name, change)?;

    // An earlier attempt at this transaction may have gone through unseen.
    let earlier = statement("SELECT body FROM handoff_pool_changes WHERE id = $1").text(change_id);
    if let Some(body) = earlier.texts(sql).await?.pop() {
        return parse(&body);
    }

    let id = balance_id(name, change.owner.as_deref());
    let mut credited_usd = Usd::ZERO;
    match change.action {
        Action::Set { caps } => set_caps(sql, &id, caps).await?,
        Action::Unset => unset_caps(sql, &id, &change.subject(name)).await?,
        Action::Credit { cost_usd } => {
            credited_usd = credit(sql, name, change, Some(cost_usd)).await?
        }
        Action::CreditEstimates => credited_usd = credit(sql, name, change, None).await?,
    }

    let recorded = RecordedPoolChange {
        name: name.into(),
        change: change.clone(),
        credited_usd,
        at: Timestamp::now(),
    };
    statement("INSERT INTO handoff_pool_changes VALUES ($1, $2)")
        .text(change_id)
        .text(&json(&recorded))
        .execute(sql)
        .await?;
    Ok(recorded)
}

fn check(name: &str, change: &PoolChange) -> Result<(), Fault> {
    let is_name = |name: &str| !name.trim().is_empty() && name.len() <= MAX_NAME_BYTES;
    let message = if ![name, &change.by]
        .into_iter()
        .chain(change.owner.as_deref())
        .all(is_name)
    {
        format!(
            "the name of the pool, its owner or whoever changes it is empty or too long; give each 1 to {MAX_NAME_BYTES} bytes"
        )
    } else if change
        .reason
        .as_ref()
        .is_some_and(|reason| reason.len() > MAX_REASON_BYTES)
    {
        format!("the reason is too long; give at most {MAX_REASON_BYTES} bytes")
    } else if matches!(change.action, Action::Set { caps } if caps == Caps::new()) {
        "there is no cap to store; give one on cost, tokens, calls or time".into()
    } else {
        return Ok(());
    };
    refuse(StoreErrorKind::Refused, message)
}

async fn set_caps(sql: &mut Sql, id: &str, caps: Caps) -> Result<(), Fault> {
    // That gives it a row to be listed by, and has two changes at once take turns.
    Books::lock(sql, BTreeSet::from([id])).await?;

    let earlier = statement("SELECT caps FROM handoff_caps WHERE id = $1").text(id);
    let caps = StoredCaps::merged(parse_caps(earlier.texts(sql).await?.pop())?, caps);
    statement("INSERT INTO handoff_caps VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET caps = excluded.caps")
        .text(id)
        .text(&json(&caps))
        .execute(sql)
        .await?;
    Ok(())
}

async fn unset_caps(sql: &mut Sql, id: &str, subject: &str) -> Result<(), Fault> {
    let deleted = statement("DELETE FROM handoff_caps WHERE id = $1").text(id);
    if deleted.execute(sql).await? == 0 {
        let message = format!(
            "{subject} has no stored cap of its own; `handoff pools` lists those that have"
        );
        return refuse(StoreErrorKind::NotFound, message);
    }
    // A row that was made only for the cap.
    statement("DELETE FROM handoff_pools WHERE id = $1 AND ends = 0")
        .text(id)
        .execute(sql)
        .await?;
    Ok(())
}

/// With no `money`, gives back the estimates.
async fn credit(
    sql: &mut Sql,
    name: &str,
    change: &PoolChange,
    money: Option<Usd>,
) -> Result<Usd, Fault> {
    let id = balance_id(name, change.owner.as_deref());
    let column = if change.owner.is_some() { "id" } else { "pool" };
    let drawn_on = format!("SELECT id FROM handoff_pools WHERE {column} = $1 AND ends > 0");
    let found = statement(drawn_on).text(&id).texts(sql).await?;

    let mut ids: BTreeSet<&str> = found.iter().map(String::as_str).collect();
    if ids.is_empty() {
        let message = format!(
            "nothing has drawn on {}; `handoff pools` lists every balance",
            change.subject(name)
        );
        return refuse(StoreErrorKind::NotFound, message);
    }
    if money.is_some() {
        ids.retain(|found| **found == id);
    }
    if ids.is_empty() {
        let message = format!("pool `{name}` has a balance for each owner; say whose is credited");
        return refuse(StoreErrorKind::Refused, message);
    }

    let mut books = Books::lock(sql, ids.clone()).await?;
    let credited = ids
        .into_iter()
        .map(|id| books.of(id).balance.credit(money))
        .sum();
    books.save(sql).await?;
    Ok(credited)
}
