//! The limits of a run or an agent, as a user sets them.

use std::sync::Arc;
use std::time::Duration;

use handoff_graph::{Place, Problem};

use crate::base::Name;
use crate::base::amount::Caps;
use crate::base::amount::lower;
use crate::base::money::Usd;
use crate::base::stop::Stop;
use crate::budget::{Account, Pool};

/// What happens at the depth cap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnDepth {
    /// The transfer tools are withheld, the agent answers, and the report is marked degraded.
    #[default]
    Answer,
    /// The transfer tools stay on offer, and taking one stops the run.
    Fail,
}

/// How to get an answer from what is left of a budget, instead of stopping.
#[derive(Debug, Clone)]
pub struct SoftLanding {
    pub(crate) at: f64,
    pub(crate) model: Option<String>,
}

impl SoftLanding {
    /// Near a cap, handoffs and tools are withheld, so that the agent answers.
    pub fn answer() -> Self {
        Self {
            at: 0.8,
            model: None,
        }
    }

    /// Near a cost cap, calls go to this cheaper alias. When even that runs short, the agent answers.
    pub fn model(alias: impl Into<String>) -> Self {
        Self {
            model: Some(alias.into()),
            ..Self::answer()
        }
    }

    /// The share of a cap that counts as near it: 0.8 by default. Having room for only one more call does too.
    pub fn at(self, share: f64) -> Self {
        Self { at: share, ..self }
    }
}

/// Limits for every run of a runtime, for one request or for one agent. Where several apply, all hold.
#[derive(Debug, Clone, Default)]
pub struct Limits {
    pub(crate) depth: Option<u32>,
    pub(crate) on_depth: Option<OnDepth>,
    pub(crate) caps: Caps,
    pub(crate) repeats: Option<u32>,
    pub(crate) pools: Vec<Pool>,
    pub(crate) warn_at: Option<f64>,
    pub(crate) soft_landing: Option<SoftLanding>,
    /// Of a stored run's request: what an operator has raised its caps to.
    pub(crate) raised: Caps,
}

impl Limits {
    /// The defaults: depth and calls are capped by the topology's size, and nothing else is.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most handoffs and open delegations on one path. The default is 10 more than the longest path.
    pub fn depth(self, handoffs: u32) -> Self {
        Self {
            depth: Some(handoffs),
            ..self
        }
    }

    /// What happens at the depth cap.
    pub fn on_depth(self, on_depth: OnDepth) -> Self {
        Self {
            on_depth: Some(on_depth),
            ..self
        }
    }

    /// The most money. Every model that it covers must have a price.
    pub fn cost(self, cost: Usd) -> Self {
        Self {
            caps: self.caps.cost(cost),
            ..self
        }
    }

    /// The most tokens, input and output together.
    pub fn tokens(self, tokens: u64) -> Self {
        Self {
            caps: self.caps.tokens(tokens),
            ..self
        }
    }

    /// The most model calls. A run's default is 100 more than the topology implies.
    pub fn calls(self, calls: u64) -> Self {
        Self {
            caps: self.caps.calls(calls),
            ..self
        }
    }

    /// The most time by the clock, waits and tools included.
    pub fn time(self, time: Duration) -> Self {
        Self {
            caps: self.caps.time(time),
            ..self
        }
    }

    /// How often one call may give the same result before it is refused: 3 by default. Raise it for polling.
    pub fn repeats(self, repeats: u32) -> Self {
        Self {
            repeats: Some(repeats),
            ..self
        }
    }

    /// Draws on a pool as well. There may be several.
    pub fn pool(mut self, pool: &Pool) -> Self {
        self.pools.push(pool.clone());
        self
    }

    /// Sends [`Event::BudgetWarning`](crate::Event) when spend passes this share of a cap, between 0 and 1.
    pub fn warn_at(self, share: f64) -> Self {
        Self {
            warn_at: Some(share),
            ..self
        }
    }

    /// Prefers a plainer answer to a stop when a budget runs short.
    pub fn soft_landing(self, landing: SoftLanding) -> Self {
        Self {
            soft_landing: Some(landing),
            ..self
        }
    }

    /// These limits under `inner` too: the lower of each cap, the pools of both, and `inner`'s choices.
    pub(crate) fn tightened(&self, inner: &Self) -> Self {
        Self {
            depth: lower(self.depth, inner.depth),
            on_depth: inner.on_depth.or(self.on_depth),
            caps: self.caps.tightened(inner.caps),
            repeats: lower(self.repeats, inner.repeats),
            pools: self.pools.iter().chain(&inner.pools).cloned().collect(),
            warn_at: inner.warn_at.or(self.warn_at),
            soft_landing: inner
                .soft_landing
                .as_ref()
                .or(self.soft_landing.as_ref())
                .cloned(),
            raised: self.raised.higher(inner.raised),
        }
    }

    /// The account in each pool that a run for this owner draws on.
    pub(crate) fn pool_accounts(&self, owner: Option<&Name>) -> Result<Vec<Arc<Account>>, Stop> {
        self.pools.iter().map(|pool| pool.account(owner)).collect()
    }

    pub(crate) fn caps_cost(&self) -> bool {
        self.caps.cost.is_some() || self.pools.iter().any(Pool::caps_cost)
    }

    pub(crate) fn problems(&self, here: &Place, problems: &mut Vec<Problem>) {
        let shares = [
            ("warn_at", self.warn_at),
            (
                "soft_landing",
                self.soft_landing.as_ref().map(|landing| landing.at),
            ),
        ];
        for (key, share) in shares {
            if let Some(share) = share.filter(|share| !(0.0..=1.0).contains(share)) {
                problems.push(here.at(key).error(
                    format!("`{key}` is {share}, which is no share of a cap"),
                    "give 0 to 1, as in 0.8",
                ));
            }
        }
        if self.repeats == Some(0) {
            problems.push(here.at("repeats").error(
                "`repeats` is 0, so no tool could ever run",
                "give 1 or more",
            ));
        }
    }
}
