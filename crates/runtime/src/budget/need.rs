//! The worst case of one model call.

use std::time::Duration;

use crate::base::amount::{Amount, Caps, Resource, narrow};
use crate::base::money::Usd;
use crate::base::price::Rates;
use crate::base::tokens::Tokens;
use crate::model::HostedBilling;

/// Allowed for whatever the provider wraps around a request.
pub(crate) const FRAMING_TOKENS: u64 = 1024;
/// An output cap is never shrunk below this, since less buys no useful reply.
pub(crate) const OUTPUT_FLOOR: u64 = 256;
/// Nor is it shrunk below this for the sake of a fallback, which a healthy day never needs.
pub(crate) const OUTPUT_FLOOR_BESIDE_FALLBACK: u64 = 1024;
/// Allowed for the result of one use of a hosted tool.
pub(crate) const HOSTED_TOKENS: u64 = 10_000;

/// How often each part of a call can be billed, where the provider may run its own tools in between.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Passes {
    pub request_reads: u64,
    pub result_reads: u64,
    pub output_writes: u64,
    pub output_reads: u64,
}

impl Passes {
    /// A call with no hosted tool.
    pub(crate) const ONE: Self = Self {
        request_reads: 1,
        result_reads: 0,
        output_writes: 1,
        output_reads: 0,
    };

    pub(crate) fn of(billing: HostedBilling, uses: u64) -> Self {
        let passes = uses.saturating_add(1);
        // The second pass reads what the first led to, the third reads that and the second's, and so on.
        let rereads = uses.saturating_mul(passes) / 2;
        let once = Self {
            request_reads: passes,
            result_reads: uses,
            ..Self::ONE
        };
        match billing {
            HostedBilling::ResultsOnce => once,
            HostedBilling::ResultsEachPass => Self {
                result_reads: rereads,
                ..once
            },
            HostedBilling::OutputEachPass => Self {
                result_reads: rereads,
                output_writes: passes,
                output_reads: rereads,
                ..once
            },
        }
    }

    /// Passes that cover both.
    pub(crate) fn max(self, other: Self) -> Self {
        Self {
            request_reads: self.request_reads.max(other.request_reads),
            result_reads: self.result_reads.max(other.result_reads),
            output_writes: self.output_writes.max(other.output_writes),
            output_reads: self.output_reads.max(other.output_reads),
        }
    }

    /// The most tokens that are billed for a request of `input` tokens with this output cap.
    pub(crate) fn billed(self, input: u64, output_cap: u64) -> Tokens {
        let read = input
            .saturating_mul(self.request_reads)
            .saturating_add(HOSTED_TOKENS.saturating_mul(self.result_reads))
            .saturating_add(output_cap.saturating_mul(self.output_reads));
        Tokens::new(read, output_cap.saturating_mul(self.output_writes))
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Need {
    /// The most tokens in the request, without the parts that have no bound.
    pub input: u64,
    /// Whether the request holds an image or a document whose tokens cannot be bounded.
    pub unbounded: bool,
    /// The output cap.
    pub output: u64,
    /// Nothing if the model has no price.
    pub rates: Option<Rates>,
    /// The most uses of any hosted tool that can be limited.
    pub max_uses: u32,
    pub passes: Passes,
    /// The fees of every hosted use that the call allows.
    pub fees: Usd,
    pub time: Duration,
    /// One for a model call, and none for a tool with a `cost`.
    pub calls: u64,
    /// How many more calls the run's structure implies after this one.
    pub ahead: u64,
    /// Whether the run has yet to make a call.
    pub is_first: bool,
}

/// What cannot be known of a call ahead.
pub(super) enum Unknown {
    Price,
    Size,
}

/// The worst case of a call as it was asked for, and with fewer and fewer uses of its hosted tools.
#[derive(Debug)]
pub(crate) struct Needs {
    pub whole: Need,
    pub reduced: Vec<Need>,
    /// What the call's earlier attempts on this model have lost. Nothing unless it has a fallback to keep room for.
    pub lost_before_fallback: Option<Amount>,
}

impl Needs {
    /// The part of `room` that the call may risk. With a fallback, its attempts together may lose half of what was left.
    pub(super) fn share_of(&self, room: Amount) -> Amount {
        let Some(lost) = self.lost_before_fallback else {
            return room;
        };
        let mut share = room;
        for resource in Resource::METERED {
            if room[resource] != Amount::UNLIMITED {
                share[resource] = room[resource].saturating_sub(lost[resource]) / 2;
            }
        }
        share
    }

    /// The one with the fewest uses.
    pub(crate) fn smallest(&self) -> &Need {
        self.reduced.last().unwrap_or(&self.whole)
    }

    /// The one with the most uses that `room` pays for at the full output cap, or else the smallest.
    pub(super) fn within(&self, room: Amount) -> &Need {
        let mut needs = std::iter::once(&self.whole).chain(&self.reduced);
        needs
            .find(|need| need.output_within(room).1.is_none() && need.least().fits(room))
            .unwrap_or(self.smallest())
    }
}

impl From<Need> for Needs {
    fn from(whole: Need) -> Self {
        Self {
            whole,
            reduced: Vec::new(),
            lost_before_fallback: None,
        }
    }
}

impl Need {
    /// That of one call of a tool with this `cost`.
    pub(crate) fn of_fee(cost: Usd) -> Self {
        Self {
            input: 0,
            unbounded: false,
            output: 0,
            rates: Some(Rates::default()),
            max_uses: 0,
            passes: Passes::ONE,
            fees: cost,
            time: Duration::ZERO,
            calls: 0,
            ahead: 0,
            is_first: false,
        }
    }

    fn with(&self, output: u64, time: Duration) -> Amount {
        let tokens = self.passes.billed(self.input, output);
        let cost = self
            .rates
            .unwrap_or_default()
            .cost(tokens.input(), tokens.output())
            + self.fees;
        Amount::new(
            cost,
            u128::from(tokens.input()) + u128::from(tokens.output()),
            self.calls,
            time,
        )
    }

    /// What keeps these caps from holding over the call, if anything does.
    pub(super) fn unknown_under(&self, caps: Caps) -> Option<Unknown> {
        if caps.cost.is_some() && self.rates.is_none() {
            Some(Unknown::Price)
        } else if self.unbounded && (caps.cost.is_some() || caps.tokens.is_some()) {
            Some(Unknown::Size)
        } else {
            None
        }
    }

    /// The least that the call can be made with.
    pub(crate) fn least(&self) -> Amount {
        self.with(
            self.output.min(OUTPUT_FLOOR),
            self.time.min(Duration::from_millis(1)),
        )
    }

    /// The largest output cap that `room` pays for, and the resource that keeps it from being the full one.
    pub(crate) fn output_within(&self, room: Amount) -> (u64, Option<Resource>) {
        let fixed_input = self.passes.billed(self.input, 0).input();
        let Passes {
            output_reads,
            output_writes,
            ..
        } = self.passes;

        let tokens_left = room[Resource::Tokens].saturating_sub(fixed_input.into());
        let by_tokens =
            narrow(tokens_left / (u128::from(output_reads) + u128::from(output_writes)));

        let rates = self.rates.unwrap_or_default();
        let for_the_cap = Rates {
            output: rates.input.times(output_reads) + rates.output.times(output_writes),
            ..rates
        };
        let money_left = Usd(room[Resource::Cost].saturating_sub(self.fees.0));
        let by_cost = narrow(for_the_cap.affordable(money_left, fixed_input));

        match by_tokens.min(by_cost) {
            enough if enough >= self.output => (self.output, None),
            short if short == by_cost => (short, Some(Resource::Cost)),
            short => (short, Some(Resource::Tokens)),
        }
    }

    /// The same for the `share` of that room which may be risked.
    pub(super) fn output_within_share(&self, share: Amount) -> (u64, Option<Resource>) {
        let (output, resource) = self.output_within(share);
        (output.max(OUTPUT_FLOOR_BESIDE_FALLBACK), resource)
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
