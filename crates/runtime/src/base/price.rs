//! What a model charges, and what a call's tokens come to.

use jiff::Timestamp;

use crate::base::money::Usd;
use crate::base::tokens::Tokens;

const MILLION: u128 = 1_000_000;

/// A model's prices, each for a million tokens.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Price {
    input: Usd,
    output: Usd,
    cache_read: Usd,
    cache_write: Option<Usd>,
    long_context: Option<(u64, Box<Price>)>,
    fees: Vec<(String, Usd)>,
    change: Option<(Timestamp, Box<Price>)>,
}

/// The dearest rates that could apply to a call, each for a million tokens.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Rates {
    pub input: Usd,
    /// For input that is not written to a prompt cache.
    pub plain_input: Usd,
    pub output: Usd,
}

impl Price {
    /// Input and output prices. Cached tokens cost the same as other input until set.
    pub fn new(input: Usd, output: Usd) -> Self {
        Self {
            input,
            output,
            cache_read: input,
            cache_write: None,
            long_context: None,
            fees: Vec::new(),
            change: None,
        }
    }

    /// A model that costs nothing.
    pub fn free() -> Self {
        Self::new(Usd::ZERO, Usd::ZERO)
    }

    /// The price of input that is read from the provider's prompt cache.
    pub fn cache_read(self, cache_read: Usd) -> Self {
        Self { cache_read, ..self }
    }

    /// The price of input that is written to the provider's prompt cache.
    pub fn cache_write(self, cache_write: Usd) -> Self {
        Self {
            cache_write: Some(cache_write),
            ..self
        }
    }

    pub(crate) fn with_dear_writes(mut self) -> Self {
        self.cache_write
            .get_or_insert(self.input + Usd(self.input.0.div_ceil(4)));
        self.long_context = self
            .long_context
            .map(|(above, tier)| (above, Box::new(tier.with_dear_writes())));
        self
    }

    /// The prices of the whole of a call whose input is over `input_tokens`.
    pub fn above(self, input_tokens: u64, price: Price) -> Self {
        Self {
            long_context: Some((input_tokens, Box::new(price))),
            ..self
        }
    }

    /// The fee for each use of a tool that the provider runs, such as `web_search`.
    pub fn fee(mut self, tool: impl Into<String>, each_use: Usd) -> Self {
        let tool = tool.into();
        self.fees.retain(|(name, _)| *name != tool);
        self.fees.push((tool, each_use));
        self
    }

    /// What these tokens and tool uses cost now, rounded up to twelve decimal places.
    pub fn cost(&self, tokens: &Tokens) -> Usd {
        let today = self.today();
        let tier = today.tier(tokens.input());
        let read = tokens.cache_read().min(tokens.input());
        let written = tokens.cache_write().min(tokens.input() - read);
        let millionths = tier.input.times(tokens.input() - read - written)
            + tier.cache_read.times(read)
            + tier.cache_write.unwrap_or(tier.input).times(written)
            + tier.output.times(tokens.output());
        let fees = today
            .fees
            .iter()
            .map(|(tool, fee)| fee.times(tokens.uses(tool)));
        Usd(millionths.0.div_ceil(MILLION)) + fees.sum()
    }

    pub(crate) fn fee_of(&self, tool: &str) -> Option<Usd> {
        self.today()
            .fees
            .iter()
            .find(|(name, _)| name == tool)
            .map(|(_, fee)| *fee)
    }

    fn today(&self) -> &Self {
        self.on(Timestamp::now)
    }

    fn on(&self, now: impl FnOnce() -> Timestamp) -> &Self {
        self.change
            .as_ref()
            .filter(|(from, _)| now() >= *from)
            .map_or(self, |(_, next)| next)
    }

    fn tier(&self, input: u64) -> &Self {
        self.long_context
            .as_ref()
            .filter(|(above, _)| input > *above)
            .map_or(self, |(_, tier)| tier)
    }

    /// The dearest rates for a call of at most `input` tokens that starts now.
    pub(crate) fn dearest(&self, input: u64) -> Rates {
        // A call can be settled after a price has changed, so a change within a day counts already.
        let soon = self.on(|| Timestamp::now() + jiff::SignedDuration::from_hours(24));
        let tiers = [self.today(), soon]
            .into_iter()
            .flat_map(|price| [price, price.tier(input)]);
        let rates = tiers.map(|tier| {
            let plain_input = tier.input.max(tier.cache_read);
            Rates {
                input: plain_input.max(tier.cache_write.unwrap_or_default()),
                plain_input,
                output: tier.output,
            }
        });
        rates.fold(Rates::default(), Rates::max)
    }

    /// The most tokens of any kind that this much money can pay for.
    pub(crate) fn most_tokens_for(&self, money: Usd) -> u128 {
        let today = self.today();
        let rates = [today, today.tier(u64::MAX)].into_iter().flat_map(|tier| {
            let cache_write = tier.cache_write.unwrap_or(tier.input);
            [tier.input, tier.output, tier.cache_read, cache_write]
        });
        let cheapest = Rates {
            output: rates.min().unwrap_or_default(),
            ..Rates::default()
        };
        cheapest.affordable(money, 0)
    }
}

/// `price`, until `next` takes its place at a known time.
pub fn price_changing(price: Price, from: Timestamp, next: Price) -> Price {
    Price {
        change: Some((from, Box::new(next))),
        ..price
    }
}

/// `price` with every rate at this percentage of itself, rounded up. Fees stay as they are.
pub fn price_in_percent(price: &Price, percent: u64) -> Price {
    let scaled = |rate: Usd| Usd(rate.times(percent).0.div_ceil(100));
    Price {
        input: scaled(price.input),
        output: scaled(price.output),
        cache_read: scaled(price.cache_read),
        cache_write: price.cache_write.map(scaled),
        long_context: price
            .long_context
            .as_ref()
            .map(|(above, long)| (*above, price_in_percent(long, percent).into())),
        change: price
            .change
            .as_ref()
            .map(|(from, next)| (*from, price_in_percent(next, percent).into())),
        fees: price.fees.clone(),
    }
}

/// The one of two tiers of a model's price that costs more.
pub fn dearer_price(one: Price, other: Price) -> Price {
    std::cmp::max_by_key(one, other, |price| (price.output, price.input))
}

impl Rates {
    /// The dearer of each.
    pub(crate) fn max(self, other: Self) -> Self {
        Self {
            input: self.input.max(other.input),
            plain_input: self.plain_input.max(other.plain_input),
            output: self.output.max(other.output),
        }
    }

    /// The rates for `input` tokens, of which at most `cacheable` can be written to a prompt cache.
    pub(crate) fn caching_only(self, cacheable: u64, input: u64) -> Self {
        if cacheable >= input {
            return self;
        }
        let surcharge = Usd(self.input.0 - self.plain_input.0).times(cacheable);
        Self {
            input: self.plain_input + Usd(surcharge.0.div_ceil(input.into())),
            ..self
        }
    }

    pub(crate) fn cost(self, input: u64, output: u64) -> Usd {
        Usd((self.input.times(input) + self.output.times(output))
            .0
            .div_ceil(MILLION))
    }

    /// The most output tokens that `room` pays for beside `input`.
    pub(crate) fn affordable(self, room: Usd, input: u64) -> u128 {
        let left = room
            .0
            .saturating_mul(MILLION)
            .saturating_sub(self.input.times(input).0);
        left.checked_div(self.output.0).unwrap_or(u128::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_price_changes_at_its_time_and_is_held_at_the_dearer_rate_just_before() {
        let (old, new) = (
            Price::new(Usd::dollars(1), Usd::dollars(2)),
            Price::new(Usd::dollars(2), Usd::dollars(4)),
        );
        let in_hours = |hours| {
            price_changing(
                old.clone(),
                Timestamp::now() + jiff::SignedDuration::from_hours(hours),
                new.clone(),
            )
        };
        let million = Tokens::new(1_000_000, 0);
        assert_eq!(
            (in_hours(100).cost(&million), in_hours(100).dearest(1).input),
            (Usd::dollars(1), Usd::dollars(1))
        );
        assert_eq!(
            (in_hours(1).cost(&million), in_hours(1).dearest(1).input),
            (Usd::dollars(1), Usd::dollars(2))
        );
        assert_eq!(in_hours(-1).cost(&million), Usd::dollars(2));
    }
}
