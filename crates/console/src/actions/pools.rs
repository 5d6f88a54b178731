//! Storing a pool's caps, and giving spend back.

use std::sync::Arc;

use axum::extract::State;
use handoff_runtime::{Caps, Usd};
use handoff_store::console::Operation;
use handoff_store::{PoolBalance, PoolChange};
use serde::Deserialize;
use serde_json::json;

use super::{Done, carry_out};
use crate::http::{Answer, Fields, Rejection, Shared, Visitor, query_of};
use crate::service::Service;
use crate::typed::{self, TypedCaps};

/// Which balance is changed, and why.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Subject {
    pool: String,
    owner: Option<String>,
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewCaps {
    pool: String,
    owner: Option<String>,
    reason: Option<String>,
    cost: Option<String>,
    tokens: Option<String>,
    calls: Option<String>,
    time: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Credit {
    pool: String,
    owner: Option<String>,
    reason: Option<String>,
    cost: String,
}

pub(crate) async fn set_caps(
    State(service): Shared,
    visitor: Visitor,
    Fields(form): Fields<NewCaps>,
) -> Answer {
    let typed = TypedCaps {
        cost: form.cost,
        tokens: form.tokens,
        calls: form.calls,
        time: form.time,
    };
    let caps = typed.read()?;
    if caps == Caps::new() {
        return Err(Rejection::bad_input(
            "there is no cap to store; give one on cost, tokens, calls or time",
        ));
    }
    let subject = Subject {
        pool: form.pool,
        owner: form.owner,
        reason: form.reason,
    };
    subject.check_is_drawn_on(&service.store.pools().await?)?;
    let change = PoolChange::set_caps(caps, visitor.name());
    subject
        .change(service, visitor, "set", &format!(", to {caps}"), change)
        .await
}

pub(crate) async fn unset_caps(
    State(service): Shared,
    visitor: Visitor,
    Fields(subject): Fields<Subject>,
) -> Answer {
    let change = PoolChange::unset_caps(visitor.name());
    subject.change(service, visitor, "unset", "", change).await
}

pub(crate) async fn credit(
    State(service): Shared,
    visitor: Visitor,
    Fields(form): Fields<Credit>,
) -> Answer {
    let cost: Usd = typed::given("cost", &form.cost, str::parse)?;
    let subject = Subject {
        pool: form.pool,
        owner: form.owner,
        reason: form.reason,
    };
    let change = PoolChange::credit(cost, visitor.name());
    subject
        .change(
            service,
            visitor,
            "credit",
            &format!(", up to {cost}"),
            change,
        )
        .await
}

pub(crate) async fn credit_estimates(
    State(service): Shared,
    visitor: Visitor,
    Fields(subject): Fields<Subject>,
) -> Answer {
    let change = PoolChange::credit_estimates(visitor.name());
    subject
        .change(service, visitor, "credit", ", its estimates", change)
        .await
}

impl Subject {
    /// The store takes a cap for any name, so a slip would be stored and hold nothing back.
    fn check_is_drawn_on(&self, balances: &[PoolBalance]) -> Result<(), Rejection> {
        let pool = &self.pool;
        let own: Vec<&PoolBalance> = balances
            .iter()
            .filter(|balance| balance.name() == pool)
            .collect();
        let message = match &*own {
            [] => format!(
                "nothing has drawn on a pool `{pool}`; check the name, or store its first cap with `handoff pools set`"
            ),
            [only]
                if self.owner.is_some()
                    && only.owner().is_none()
                    && only.balance().spent().calls() > 0 =>
            {
                format!("pool `{pool}` has one balance for everybody; leave the owner out")
            }
            _ => return Ok(()),
        };
        Err(Rejection::conflict(message))
    }

    async fn change(
        self,
        service: Arc<Service>,
        visitor: Visitor,
        action: &str,
        amount: &str,
        mut change: PoolChange,
    ) -> Answer {
        let mut name = format!("pool {}", self.pool);
        if let Some(owner) = &self.owner {
            change = change.owner(owner);
            name += &format!(" for {owner}");
        }
        if let Some(reason) = self.reason {
            change = change.because(reason);
        }

        let detail = name + amount;
        let operation = Operation::new(visitor.name(), action, None, &detail);
        carry_out(service, &visitor, operation, async move |service| {
            let recorded = service.store.change_pool(&self.pool, change).await?;
            let shown = [
                ("pool", Some(&*self.pool)),
                ("owner", self.owner.as_deref()),
                ("done", Some("changed")),
            ];
            Ok(Done {
                page: format!("/budgets{}", query_of(shown)),
                data: json!(recorded),
            })
        })
        .await
    }
}
