//! What calls used and cost, added up.

use std::iter::Sum;
use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::amount::Amount;
use crate::base::money::Usd;
use crate::base::tokens::Tokens;

/// The calls, tokens and money of a run, an agent or a handoff. Sums saturate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    calls: u64,
    input_tokens: u64,
    output_tokens: u64,
    #[serde(deserialize_with = "Usd::stored_if_any")]
    cost_usd: Option<Usd>,
    estimated: bool,
    cache_read_tokens: u64,
    cache_write_tokens: u64,
    reasoning_tokens: u64,
    overrun_tokens: u64,
    #[serde(deserialize_with = "Usd::stored")]
    overrun_cost_usd: Usd,
}

impl Default for Usage {
    fn default() -> Self {
        let free_call = Self::of_call(&Tokens::default(), Some(Usd::ZERO), false);
        Self {
            calls: 0,
            ..free_call
        }
    }
}

impl Usage {
    pub(crate) fn of_call(tokens: &Tokens, cost_usd: Option<Usd>, estimated: bool) -> Self {
        Self {
            calls: 1,
            input_tokens: tokens.input(),
            output_tokens: tokens.output(),
            cost_usd,
            estimated,
            cache_read_tokens: tokens.cache_read(),
            cache_write_tokens: tokens.cache_write(),
            reasoning_tokens: tokens.reasoning(),
            overrun_tokens: 0,
            overrun_cost_usd: Usd::ZERO,
        }
    }

    /// That of a tool with a `cost`, which is no model call.
    pub(crate) fn of_fee(cost: Usd, estimated: bool) -> Self {
        Self {
            cost_usd: Some(cost),
            estimated,
            ..Self::default()
        }
    }

    pub(crate) fn is_nothing(&self) -> bool {
        *self == Self::default()
    }

    /// Notes by how much this one call passed its hold.
    pub(crate) fn against(self, hold: Amount) -> Self {
        let over =
            super::amount::Totals(self.amount(Duration::ZERO).zip(hold, u128::saturating_sub));
        Self {
            overrun_tokens: over.tokens(),
            overrun_cost_usd: over.cost(),
            ..self
        }
    }

    pub(crate) fn amount(&self, time: Duration) -> Amount {
        Amount::new(
            self.cost_usd.unwrap_or_default(),
            u128::from(self.input_tokens) + u128::from(self.output_tokens),
            self.calls,
            time,
        )
    }

    /// Model calls, failed ones too. A call that drew a rate limit is not counted.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// Input tokens, cached ones included.
    pub fn input_tokens(&self) -> u64 {
        self.input_tokens
    }

    /// Output tokens, reasoning included.
    pub fn output_tokens(&self) -> u64 {
        self.output_tokens
    }

    /// The money, or nothing if a model that was used has no price.
    pub fn cost(&self) -> Option<Usd> {
        self.cost_usd
    }

    /// Whether a call's usage was unknown, and was charged at its hold.
    pub fn estimated(&self) -> bool {
        self.estimated
    }

    /// Input tokens read from a prompt cache.
    pub fn cache_read_tokens(&self) -> u64 {
        self.cache_read_tokens
    }

    /// Input tokens written to a prompt cache.
    pub fn cache_write_tokens(&self) -> u64 {
        self.cache_write_tokens
    }

    /// Output tokens spent on reasoning.
    pub fn reasoning_tokens(&self) -> u64 {
        self.reasoning_tokens
    }

    /// The tokens that providers reported beyond what was held. A cap can be passed by this much and no more.
    pub fn overrun_tokens(&self) -> u64 {
        self.overrun_tokens
    }

    /// The money that providers reported beyond what was held. A cap can be passed by this much and no more.
    pub fn overrun_cost(&self) -> Usd {
        self.overrun_cost_usd
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = Self {
            calls: self.calls.saturating_add(other.calls),
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            cost_usd: self.cost_usd.zip(other.cost_usd).map(|(a, b)| a + b),
            estimated: self.estimated || other.estimated,
            cache_read_tokens: self
                .cache_read_tokens
                .saturating_add(other.cache_read_tokens),
            cache_write_tokens: self
                .cache_write_tokens
                .saturating_add(other.cache_write_tokens),
            reasoning_tokens: self.reasoning_tokens.saturating_add(other.reasoning_tokens),
            overrun_tokens: self.overrun_tokens.saturating_add(other.overrun_tokens),
            overrun_cost_usd: self.overrun_cost_usd + other.overrun_cost_usd,
        };
    }
}
