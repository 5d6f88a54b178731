//! The worst case of one model call.

use std::time::Duration;

use super::amount::{Amount, Resource, narrow};
use crate::money::Usd;
use crate::price::Rates;

/// Allowed for whatever the provider wraps around a request.
pub(crate) const FRAMING_TOKENS: u64 = 1024;
/// An output cap is never shrunk below this, since less buys no useful reply.
const OUTPUT_FLOOR: u64 = 256;

/// Allowed for what one use of a hosted tool adds to the input.
const HOSTED_TOKENS: u64 = 10_000;

/// The allowance for a call whose provider may run its own tools: after each use, the model reads its input again.
pub(crate) fn with_hosted_uses(input: u64, uses: u64) -> u64 {
    input.saturating_add(input.saturating_add(HOSTED_TOKENS).saturating_mul(uses))
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Need {
    /// The most input tokens, without the parts that have no bound.
    pub input: u64,
    /// Whether the request holds an image or a document whose tokens cannot be bounded.
    pub unbounded: bool,
    pub output: u64,
    /// Nothing if the model has no price.
    pub rates: Option<Rates>,
    /// The fees of every hosted use that the call allows.
    pub fees: Usd,
    pub time: Duration,
    /// How many more calls the run's structure implies after this one.
    pub ahead: u64,
    /// Whether the run has yet to make a call.
    pub is_first: bool,
}

impl Need {
    fn with(&self, output: u64, time: Duration) -> Amount {
        let cost = self.rates.unwrap_or_default().cost(self.input, output) + self.fees;
        Amount::new(cost, u128::from(self.input) + u128::from(output), 1, time)
    }

    /// The least that the call can be made with.
    pub(crate) fn least(&self) -> Amount {
        self.with(self.output.min(OUTPUT_FLOOR), self.time.min(Duration::from_millis(1)))
    }

    /// The largest output cap that `room` pays for, and the resource that keeps it from being the full one.
    pub(crate) fn output_within(&self, room: Amount) -> (u64, Option<Resource>) {
        let by_tokens = narrow(room[Resource::Tokens].saturating_sub(self.input.into()));
        let by_cost = narrow(
            self.rates
                .unwrap_or_default()
                .affordable(Usd(room[Resource::Cost].saturating_sub(self.fees.0)), self.input),
        );
        match by_tokens.min(by_cost) {
            enough if enough >= self.output => (self.output, None),
            short if short == by_cost => (short, Some(Resource::Cost)),
            short => (short, Some(Resource::Tokens)),
        }
    }

    /// What to hold for a call with this output cap, where `room` is all that there is.
    pub(crate) fn hold(&self, output: u64, room: Amount) -> Amount {
        self.with(output, self.time.min(room.time()))
    }

    /// What to hold where there is room for everything.
    pub(crate) fn full(&self) -> Amount {
        self.with(self.output, self.time)
    }
}
