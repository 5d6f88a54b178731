//! The four things that a budget counts, and amounts of them.

use std::fmt;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::money::Usd;
use crate::base::stop::StopKind;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resource {
    Cost,
    Tokens,
    Calls,
    Time,
}

impl Resource {
    pub(crate) const ALL: [Self; 4] = [Self::Cost, Self::Tokens, Self::Calls, Self::Time];
    /// Those of which a hold may be far more than its call uses.
    pub(crate) const METERED: [Self; 2] = [Self::Cost, Self::Tokens];

    pub(crate) fn kind(self) -> StopKind {
        match self {
            Self::Cost => StopKind::Cost,
            Self::Tokens => StopKind::Tokens,
            Self::Calls => StopKind::Calls,
            Self::Time => StopKind::Time,
        }
    }

    /// A quantity with its unit, for a sentence.
    pub(crate) fn words(self, quantity: u128) -> String {
        match self {
            Self::Cost => Usd(quantity).to_string(),
            Self::Tokens => format!("{quantity} tokens"),
            Self::Calls if quantity == 1 => "1 call".into(),
            Self::Calls => format!("{quantity} calls"),
            Self::Time => {
                humantime::format_duration(duration(quantity - quantity % 1_000_000)).to_string()
            }
        }
    }

    /// A quantity as an exact number: dollars, a count, or seconds.
    pub(crate) fn figure(self, quantity: u128) -> String {
        match self {
            Self::Cost => Usd(quantity).decimal(0),
            Self::Tokens | Self::Calls => quantity.to_string(),
            Self::Time => duration(quantity).as_secs_f64().to_string(),
        }
    }
}

fn duration(nanos: u128) -> Duration {
    Duration::from_nanos(narrow(nanos))
}

pub(crate) fn narrow(quantity: u128) -> u64 {
    quantity.try_into().unwrap_or(u64::MAX)
}

/// Picodollars, tokens, calls and nanoseconds. All arithmetic saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount([u128; 4]);

impl Amount {
    /// As a cap or as room: there is no limit.
    pub(crate) const UNLIMITED: u128 = u128::MAX;

    pub(crate) fn new(cost: Usd, tokens: u128, calls: u64, time: Duration) -> Self {
        Self([cost.0, tokens, calls.into(), time.as_nanos()])
    }

    /// So much of one resource, and nothing of the others.
    pub(crate) fn only(resource: Resource, quantity: u128) -> Self {
        let mut amount = Self::default();
        amount[resource] = quantity;
        amount
    }

    pub(crate) fn zip(self, other: Self, combine: impl Fn(u128, u128) -> u128) -> Self {
        Self(std::array::from_fn(|at| combine(self.0[at], other.0[at])))
    }

    /// The sum.
    pub fn plus(self, other: Self) -> Self {
        self.zip(other, u128::saturating_add)
    }

    /// What is unlimited stays so.
    pub fn minus(self, other: Self) -> Self {
        self.zip(other, |have, take| {
            if have == Self::UNLIMITED {
                have
            } else {
                have.saturating_sub(take)
            }
        })
    }

    /// The lesser of each.
    pub fn min(self, other: Self) -> Self {
        self.zip(other, u128::min)
    }

    /// The product.
    pub fn times(self, count: u64) -> Self {
        Self(self.0.map(|quantity| quantity.saturating_mul(count.into())))
    }

    /// The first resource of which `room` has too little.
    pub(crate) fn exceeds(self, room: Self) -> Option<Resource> {
        Resource::ALL
            .into_iter()
            .find(|&resource| self[resource] > room[resource])
    }

    /// Whether `room` has enough of everything.
    pub fn fits(self, room: Self) -> bool {
        self.exceeds(room).is_none()
    }

    pub(crate) fn time(self) -> Duration {
        duration(self[Resource::Time])
    }

    /// The part of it that a provider meters.
    pub(crate) fn cost_and_tokens(mut self) -> Self {
        self[Resource::Calls] = 0;
        self.without_time()
    }

    pub(crate) fn without_time(mut self) -> Self {
        self[Resource::Time] = 0;
        self
    }
}

impl Index<Resource> for Amount {
    type Output = u128;

    fn index(&self, resource: Resource) -> &u128 {
        &self.0[resource as usize]
    }
}

impl IndexMut<Resource> for Amount {
    fn index_mut(&mut self, resource: Resource) -> &mut u128 {
        &mut self.0[resource as usize]
    }
}

/// The caps of a [`Pool`](crate::Pool). What is not set is not capped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caps {
    #[serde(deserialize_with = "Usd::stored_if_any")]
    pub(crate) cost: Option<Usd>,
    pub(crate) tokens: Option<u64>,
    pub(crate) calls: Option<u64>,
    pub(crate) time: Option<Duration>,
}

impl Caps {
    /// No caps.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most money.
    pub fn cost(self, cost: Usd) -> Self {
        Self {
            cost: Some(cost),
            ..self
        }
    }

    /// The most tokens, input and output together.
    pub fn tokens(self, tokens: u64) -> Self {
        Self {
            tokens: Some(tokens),
            ..self
        }
    }

    /// The most model calls.
    pub fn calls(self, calls: u64) -> Self {
        Self {
            calls: Some(calls),
            ..self
        }
    }

    /// The most time spent in model calls, added up over all runs.
    pub fn time(self, time: Duration) -> Self {
        Self {
            time: Some(time),
            ..self
        }
    }

    /// The cap on money, if there is one.
    pub fn cost_cap(&self) -> Option<Usd> {
        self.cost
    }

    /// The cap on tokens, if there is one.
    pub fn token_cap(&self) -> Option<u64> {
        self.tokens
    }

    /// The cap on calls, if there is one.
    pub fn call_cap(&self) -> Option<u64> {
        self.calls
    }

    /// The cap on time, if there is one.
    pub fn time_cap(&self) -> Option<Duration> {
        self.time
    }

    pub(crate) fn tightened(self, other: Self) -> Self {
        Self {
            cost: lower(self.cost, other.cost),
            tokens: lower(self.tokens, other.tokens),
            calls: lower(self.calls, other.calls),
            time: lower(self.time, other.time),
        }
    }

    /// For each resource the higher cap, or the only one.
    pub(crate) fn higher(self, other: Self) -> Self {
        Self {
            cost: self.cost.max(other.cost),
            tokens: self.tokens.max(other.tokens),
            calls: self.calls.max(other.calls),
            time: self.time.max(other.time),
        }
    }

    /// These caps, but none below `least`'s. What has no cap gets none.
    pub(crate) fn at_least(self, least: Self) -> Self {
        let of_uncapped = least.without(self);
        self.higher(least.without(of_uncapped))
    }

    /// These caps, with `newer`'s in place of them where it has any.
    pub(crate) fn replaced(self, newer: Self) -> Self {
        Self {
            cost: newer.cost.or(self.cost),
            tokens: newer.tokens.or(self.tokens),
            calls: newer.calls.or(self.calls),
            time: newer.time.or(self.time),
        }
    }

    /// These caps, but for those on a resource that `other` caps.
    pub(crate) fn without(self, other: Self) -> Self {
        Self {
            cost: self.cost.filter(|_| other.cost.is_none()),
            tokens: self.tokens.filter(|_| other.tokens.is_none()),
            calls: self.calls.filter(|_| other.calls.is_none()),
            time: self.time.filter(|_| other.time.is_none()),
        }
    }

    pub(crate) fn amount(self) -> Amount {
        let caps = [
            self.cost.map(|cost| cost.0),
            self.tokens.map(u128::from),
            self.calls.map(u128::from),
            self.time.map(|time| time.as_nanos()),
        ];
        Amount(caps.map(|cap| cap.unwrap_or(Amount::UNLIMITED)))
    }
}

/// It prints as `$5.00, 100 calls`, or as `none`.
impl fmt::Display for Caps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let caps = self.amount();
        let capped = Resource::ALL
            .into_iter()
            .filter(|&resource| caps[resource] != Amount::UNLIMITED);
        let words: Vec<String> = capped
            .map(|resource| resource.words(caps[resource]))
            .collect();
        if words.is_empty() {
            return f.pad("none");
        }
        f.pad(&words.join(", "))
    }
}

/// So much money, tokens, calls and time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals(pub(crate) Amount);

impl Totals {
    /// The money.
    pub fn cost(&self) -> Usd {
        Usd(self.0[Resource::Cost])
    }

    /// The tokens, input and output together.
    pub fn tokens(&self) -> u64 {
        narrow(self.0[Resource::Tokens])
    }

    /// The model calls.
    pub fn calls(&self) -> u64 {
        narrow(self.0[Resource::Calls])
    }

    /// The time in model calls.
    pub fn time(&self) -> Duration {
        self.0.time()
    }
}

/// The lower of two caps, where nothing means no cap.
pub(crate) fn lower<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}
