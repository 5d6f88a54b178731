//! The beginning of an attempt at a tool, and its `cost`, which is held and settled as a model call's is.

use std::time::Duration;

use futures::FutureExt;
use handoff_graph::EdgeKind;
use tokio::time::{Instant, sleep};

use crate::base::money::Usd;
use crate::base::spend::Charge;
use crate::base::stop::{Stop, cancelled};
use crate::base::usage::Usage;
use crate::budget::{Hold, InStore, Need, Needs};
use crate::effects::Effects;
use crate::journal::backend::{self, Ledger, NewHold, Settlement};
use crate::journal::{Journal, Record, ToolRow};
use crate::observe;
use crate::team::tool::ToolConfig;

/// A call that other processes keep from a pool asks again after this long.
const POLL: Duration = Duration::from_millis(100);

pub(super) struct Fee {
    /// Nothing for a tool that is free.
    cost: Option<Usd>,
    /// Nothing once it is settled.
    hold: Option<Box<Hold>>,
    /// The attempt's row, in a run with a store.
    row: String,
    /// It is charged as the tool begins, since a sub-call could wait for its hold to come back while the tool waits
    /// for the sub-call.
    is_due_at_once: bool,
}

impl Fee {
    /// Holds the tool's cost, in one transaction with the row that says that the attempt has begun.
    pub(super) async fn begin(
        effects: &Effects,
        tool: &ToolConfig,
        row: Option<(String, ToolRow)>,
    ) -> Result<Self, Stop> {
        effects.check_not_interrupted()?;
        let mut fee = Self {
            cost: tool.cost,
            hold: None,
            row: String::new(),
            is_due_at_once: tool.cost.is_some() && can_delegate(effects),
        };

        match effects.journal().zip(row) {
            None if tool.cost.is_none() => {}
            None => Box::pin(fee.reserve(effects, tool)).await?,
            Some((journal, (key, row))) => {
                fee.row = key;
                Box::pin(fee.hold_in_store(effects, tool, journal, row)).await?;
                // The store may have taken long, and nothing is done for a caller who has gone meanwhile.
                if let Err(stop) = effects.check_not_interrupted() {
                    if fee.hold.is_some() {
                        fee.settle(effects, None).await?;
                    }
                    journal.withdraw(fee.row).await?;
                    return Err(stop);
                }
            }
        }

        if let Some(hold) = &mut fee.hold {
            hold.sent = Some(Instant::now());
        }
        if fee.is_due_at_once {
            fee.settle(effects, fee.usage(false)).await?;
        }
        Ok(fee)
    }

    /// What the attempt is charged. That is an estimate if it is cut off while it is held.
    pub(super) fn usage(&self, has_ended: bool) -> Option<Usage> {
        Some(Usage::of_fee(
            self.cost?,
            !has_ended && !self.is_due_at_once,
        ))
    }

    /// Replaces any hold by this usage, and writes what has been noted with it.
    pub(super) async fn settle(
        &mut self,
        effects: &Effects,
        usage: Option<Usage>,
    ) -> Result<(), Stop> {
        let charge = usage.map(charge_of_fee).unwrap_or_default();
        let mut hold = self.hold.take();

        if let Some(journal) = effects.journal() {
            let settlement = hold.as_ref().map(|hold| Settlement {
                row: self.row.clone(),
                charge: charge.clone(),
                pools: hold.draws(),
                finding: None,
            });
            let written = journal.write(settlement.map(Ledger::Settle)).await?;
            if let Some(hold) = &mut hold {
                effects.limits.budgets.learn(&written.standings);
                hold.in_store = InStore::Settled;
            }
        }
        if let Some(hold) = &mut hold {
            for crossing in hold.settle(&charge, effects.limits().warn_at) {
                effects.telemetry.budget_warning(crossing);
            }
        }
        Ok(())
    }

    async fn reserve(&mut self, effects: &Effects, tool: &ToolConfig) -> Result<(), Stop> {
        self.hold = None;
        let Some(cost) = self.cost else {
            return Ok(());
        };
        let needs = Needs::from(Need::of_fee(cost));
        let budgets = &effects.limits.budgets;
        // Since this process last heard, a cap may have been raised or a credit given.
        if budgets.has_short_pool(&needs) {
            Box::pin(effects.look_at_pools()).await?;
        }

        let mut wait_span = None;
        let reserving = budgets.reserve(
            &needs,
            || {
                format!(
                    "the call of `{}` to the tool `{}`",
                    effects.agent,
                    tool.spec.name()
                )
            },
            |scope, _| _ = wait_span.replace(observe::wait_span(&effects.telemetry, scope)),
        );
        self.hold = Some(Box::new(Box::pin(effects.interruptible(reserving)).await?));
        Ok(())
    }

    async fn hold_in_store(
        &mut self,
        effects: &Effects,
        tool: &ToolConfig,
        journal: &Journal,
        mut row: ToolRow,
    ) -> Result<(), Stop> {
        row.usage = self.usage(false);
        loop {
            self.reserve(effects, tool).await?;
            let record = Record::Tool(Box::new(row.clone()));
            let mut new_hold = NewHold {
                row: journal.row(self.row.clone(), &effects.agent, Duration::ZERO, record),
                ..NewHold::default()
            };
            if let Some(hold) = &self.hold {
                new_hold.amount = hold.amount;
                new_hold.pools = hold.draws();
            }

            let written = journal.write(Some(Ledger::Hold(new_hold))).await?;
            let has_news = effects.limits.budgets.learn(&written.standings);
            match written.hold {
                backend::Hold::Granted => break,
                backend::Hold::Cancelled => return Err(cancelled()),
                _ if has_news => {}
                _ => effects.interruptible(sleep(POLL).map(Ok)).await?,
            }
        }
        if let Some(hold) = &mut self.hold {
            hold.in_store = InStore::Held;
        }
        Ok(())
    }
}

pub(in crate::effects) fn charge_of_fee(usage: Usage) -> Charge {
    let used = usage.amount(Duration::ZERO);
    if usage.estimated() {
        Charge::cut_off(used)
    } else {
        Charge { used, fault: None }
    }
}

fn can_delegate(effects: &Effects) -> bool {
    let graph = effects.plan().graph();
    let mut edges = graph
        .find(&effects.agent)
        .into_iter()
        .flat_map(|id| graph.edges_from(id));
    edges.any(|(_, edge)| edge.kind == EdgeKind::Delegate)
}
