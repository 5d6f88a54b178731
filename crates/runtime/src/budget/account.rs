//! One budget's books: an agent's, a run's, or one key's of a pool.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::window::Calendar;
use crate::base::Name;
use crate::base::amount::{Amount, Caps, Resource};
use crate::base::shortfall::Figures;
use crate::base::spend::Spend;
use crate::base::stop::{Scope, Stop};

/// How long a run keeps its claim without calling a model, once others are waiting.
pub(super) const IDLE: Duration = Duration::from_secs(2);

static SERIAL: AtomicU64 = AtomicU64::new(0);

/// The next number in one sequence for the whole process, which orders locks, runs and waiting calls.
pub(super) fn serial() -> u64 {
    SERIAL.fetch_add(1, Ordering::Relaxed)
}

#[derive(Debug)]
pub(crate) struct Account {
    /// Accounts are always locked in this order.
    pub(super) id: u64,
    pub scope: Scope,
    pub(super) key: Option<Name>,
    pub(super) calendar: Option<Arc<Calendar>>,
    books: Mutex<Books>,
}

#[derive(Debug, Default)]
pub(super) struct Books {
    /// The caps that this process has set.
    pub declared: Caps,
    /// A pool's key was given caps of its own.
    pub own_caps: bool,
    /// Those that a store has in their place.
    pub stored_caps: Caps,
    pub spent: Spend,
    /// The part of a pool's spend that no store has heard of.
    pub unstored: Spend,
    /// That of the latest word from a store.
    pub version: i64,
    pub held: Amount,
    pub claimed: Amount,
    /// Holds and claims are void once this has changed.
    pub window_end: Option<Timestamp>,
    pub claims: HashMap<u64, Claim>,
    /// The calls that wait for other holds to be settled.
    pub line: BTreeMap<Place, Arc<Notify>>,
}

/// Where a call stands in every line.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub run_age: u64,
    pub arrival: u64,
}

/// What a run under way keeps for its next calls.
#[derive(Debug)]
pub(super) struct Claim {
    pub amount: Amount,
    pub in_flight: u32,
    pub last_call: Instant,
}

impl Account {
    pub(crate) fn new(scope: Scope, caps: Caps) -> Arc<Self> {
        Self::keyed(scope, None, caps, None)
    }

    pub(super) fn keyed(
        scope: Scope,
        key: Option<Name>,
        caps: Caps,
        calendar: Option<Arc<Calendar>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            id: serial(),
            scope,
            key,
            calendar,
            books: Mutex::new(Books {
                declared: caps,
                ..Books::default()
            }),
        })
    }

    pub(super) fn is_pool(&self) -> bool {
        matches!(self.scope, Scope::Pool(_))
    }

    /// The books of the current window.
    pub(super) fn open(&self) -> MutexGuard<'_, Books> {
        self.open_at(Timestamp::now)
    }

    pub(super) fn open_at(&self, now: impl FnOnce() -> Timestamp) -> MutexGuard<'_, Books> {
        let mut books = self.books.lock();
        if let Some(calendar) = &self.calendar {
            let now = now();
            if books.window_end.is_none_or(|end| now >= end) {
                books.window_end = Some(calendar.end(now));
                books.spent = Spend::default();
                books.unstored = Spend::default();
                books.held = Amount::default();
                books.claimed = Amount::default();
                books.claims.clear();
                books.wake();
            }
        }
        books
    }

    /// What has been settled.
    pub(crate) fn spent(&self) -> Amount {
        self.open().spent.total
    }

    /// Gives up what a run had claimed.
    pub(super) fn release(&self, run: u64) {
        let mut books = self.open();
        if let Some(claim) = books.claims.remove(&run) {
            books.claimed = books.claimed.minus(claim.amount);
            books.wake();
        }
    }

    /// The account, for a sentence.
    pub(super) fn owner(&self) -> String {
        match &self.key {
            Some(key) => format!("{} for `{key}`", self.scope.owner()),
            None => self.scope.owner(),
        }
    }

    /// The stop for a call that needed more of `resource` than this account has left.
    pub(super) fn refusal(
        &self,
        books: &Books,
        resource: Resource,
        needed: u128,
        lead: &str,
    ) -> Stop {
        let cap = books.caps().amount()[resource];
        let spent = books.spent.total[resource];
        let estimated = books.spent.estimated[resource];
        let fault = books.spent.fault_in(resource);

        let mut message = format!(
            "{lead} needs {}, but {} has used {} of its `{}` cap of {}",
            resource.words(needed),
            self.owner(),
            resource.words(spent),
            resource.kind(),
            resource.words(cap),
        );
        if let Some(fault) = fault {
            let estimated = resource.words(estimated);
            message += &format!(
                ", and {estimated} of that is estimated, for calls of unknown cost (last {fault})"
            );
        }

        let would_fit_without_estimates =
            estimated > 0 && needed <= cap.saturating_sub(spent - estimated);
        message += match self.scope {
            Scope::Pool(_) if would_fit_without_estimates => {
                "; if the provider did not bill them, give them back with `handoff pools credit --estimated`, or else raise the cap"
            }
            _ if would_fit_without_estimates => {
                "; set `bills_failures: false` if the provider does not bill its gateway's errors, or else raise the cap"
            }
            _ => "; raise the cap",
        };
        if books.stored_caps.amount()[resource] != Amount::UNLIMITED {
            message += ", which is stored, with `handoff pools set`";
        }
        if let Some(end) = books.window_end.filter(|_| needed <= cap) {
            message += &format!(", or wait until {end}");
        }

        let figures = Figures {
            cap: resource.figure(cap),
            spent: resource.figure(spent),
            needed: resource.figure(needed),
            estimated: fault.map(|_| resource.figure(estimated)),
        };
        Stop::new(resource.kind(), message)
            .of(self.scope.clone())
            .with_figures(figures)
    }
}

impl Books {
    /// The caps in force.
    pub(super) fn caps(&self) -> Caps {
        self.declared.replaced(self.stored_caps)
    }

    /// The cap, less what is spent.
    pub(super) fn room(&self) -> Amount {
        self.caps().amount().minus(self.spent.total)
    }

    /// The share of its cap on one resource that `amount` is, if it has such a cap.
    pub(super) fn share_of(&self, amount: Amount, resource: Resource) -> Option<f64> {
        let cap = self.caps().amount()[resource];
        (cap != Amount::UNLIMITED && cap > 0).then(|| amount[resource] as f64 / cap as f64)
    }

    /// What is neither settled, held nor claimed.
    pub(super) fn free(&self) -> Amount {
        self.room().minus(self.held).minus(self.claimed)
    }

    /// Sets a run's claim, if it has one, to as much of `wanted` as is free, and gives back the old amount.
    pub(super) fn reclaim(&mut self, run: u64, wanted: Amount) -> Amount {
        let Some(old) = self.claims.get(&run).map(|claim| claim.amount) else {
            return Amount::default();
        };
        self.claimed = self.claimed.minus(old);
        let amount = wanted.without_time().min(self.free());
        self.claimed = self.claimed.plus(amount);
        self.claims
            .entry(run)
            .and_modify(|claim| claim.amount = amount);
        old
    }

    pub(super) fn drop_idle_claims(&mut self, now: Instant) {
        let idle = self
            .claims
            .extract_if(|_, claim| claim.in_flight == 0 && now - claim.last_call >= IDLE);
        self.claimed = idle.fold(self.claimed, |claimed, (_, claim)| {
            claimed.minus(claim.amount)
        });
    }

    /// The place of the call that has waited longest.
    pub(super) fn first_in_line(&self) -> Option<Place> {
        self.line.first_key_value().map(|(place, _)| *place)
    }

    /// Has the first waiting call look again. It wakes the next when it leaves, so one change costs one wake.
    pub(super) fn wake(&self) {
        if let Some((_, first)) = self.line.first_key_value() {
            first.notify_one();
        }
    }
}
