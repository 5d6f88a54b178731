//! Pools: budgets that many runs share, with one balance or one for each key.

use std::fmt;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use dashmap::DashMap;
use jiff::tz::TimeZone;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;
use uuid::Uuid;

use super::account::Account;
use super::window::{Calendar, Window};
use super::{Balance, Draw};
use crate::base::Name;
use crate::base::amount::{Amount, Caps};
use crate::base::error::SetupError;
use crate::base::stop::{Scope, Stop, StopKind};

const FIRST_SWEEP: usize = 1024;

/// The pools of this process by their handles, so that a resumed run finds the very pool that its request named.
static LIVE: LazyLock<DashMap<Uuid, Weak<Shared>>> = LazyLock::new(DashMap::new);

/// A budget that many runs share. Cloning gives another handle on the same money.
///
/// In a runtime with a store, its spend is kept there under its name and shared with other processes; otherwise it
/// lives in this process's memory. [`Pool::key`] gives a balance of its own under the same name, such as a tenant's.
#[derive(Clone)]
pub struct Pool {
    shared: Arc<Shared>,
    pub(crate) key: Option<Name>,
}

struct Shared {
    handle: Uuid,
    name: Name,
    caps: RwLock<Caps>,
    calendar: Option<Arc<Calendar>>,
    by_owner: bool,
    max_keys: usize,
    unkeyed: Arc<Account>,
    keyed: DashMap<Name, Arc<Account>>,
    /// The number of keys at which the next sweep is due, and when one last left the pool full.
    sweep: Mutex<(usize, Option<Instant>)>,
}

/// The settings of a [`Pool`] beyond its caps.
#[derive(Debug, Clone)]
pub struct PoolBuilder {
    name: Name,
    caps: Caps,
    pub(crate) window: Option<Window>,
    pub(crate) timezone: Option<String>,
    pub(crate) by_owner: bool,
    max_keys: usize,
}

impl PoolBuilder {
    /// Starts afresh every calendar hour, day or month.
    pub fn per(self, window: Window) -> Self {
        Self {
            window: Some(window),
            ..self
        }
    }

    /// The IANA time zone of that calendar, such as `Europe/Paris`. UTC by default.
    pub fn timezone(self, name: impl Into<String>) -> Self {
        Self {
            timezone: Some(name.into()),
            ..self
        }
    }

    /// Keys the pool by each request's owner. A request with no owner is refused.
    pub fn by_owner(self) -> Self {
        Self {
            by_owner: true,
            ..self
        }
    }

    /// The most keys that have spend or caps to remember: a million by default. A further key is refused.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys, ..self }
    }

    /// Fails if the time zone is unknown.
    pub fn build(self) -> Result<Pool, SetupError> {
        let zone = self.timezone.as_deref().map_or(Ok(TimeZone::UTC), |name| {
            let unknown = |_| {
                SetupError::new(
                    format!("`{name}` is no known time zone"),
                    "use an IANA name such as Europe/Paris",
                )
            };
            TimeZone::get(name).map_err(unknown)
        })?;
        Ok(self.finish(zone))
    }

    fn finish(self, zone: TimeZone) -> Pool {
        let Self {
            name,
            caps,
            window,
            by_owner,
            max_keys,
            ..
        } = self;
        let calendar = window.map(|window| Arc::new(Calendar { window, zone }));
        let unkeyed = Account::keyed(Scope::Pool(name.clone()), None, caps, calendar.clone());
        let sweep = Mutex::new((FIRST_SWEEP, None));
        let shared = Arc::new(Shared {
            handle: Uuid::now_v7(),
            name,
            caps: RwLock::new(caps),
            calendar,
            by_owner,
            max_keys,
            unkeyed,
            keyed: DashMap::new(),
            sweep,
        });
        LIVE.insert(shared.handle, Arc::downgrade(&shared));
        Pool { shared, key: None }
    }
}

impl Pool {
    /// A pool whose caps hold in total.
    pub fn new(name: &str, caps: Caps) -> Self {
        Self::builder(name, caps).finish(TimeZone::UTC)
    }

    /// A pool with a calendar window or a balance for each owner.
    pub fn builder(name: &str, caps: Caps) -> PoolBuilder {
        PoolBuilder {
            name: name.into(),
            caps,
            window: None,
            timezone: None,
            by_owner: false,
            max_keys: 1_000_000,
        }
    }

    /// Its name in reports and metrics.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// The separate balance of one key. It has the pool's caps until it is given its own.
    pub fn key(&self, key: &str) -> Self {
        Self {
            shared: self.shared.clone(),
            key: Some(key.into()),
        }
    }

    /// What has been spent and is held in the current window, as this process last knew it.
    ///
    /// With a store, that is as of this process's latest call on the pool, and `Store::balance` is the true one.
    pub fn balance(&self) -> Balance {
        let account = self.known_or_unused();
        let books = account.open();
        Balance::new(books.caps(), &books.spent, books.held, books.window_end)
    }

    /// Replaces the caps at once, for runs under way too: one key's, or those of the pool and all keys without their own.
    ///
    /// It reaches this process alone. `Store::change_pool` stores a cap for all processes, and that wins over these.
    pub fn set_caps(&self, caps: Caps) {
        let apply = |account: &Account, own: bool| {
            let mut books = account.open();
            if own || !books.own_caps {
                books.declared = caps;
                books.own_caps = own;
                books.wake();
            }
        };
        if let Some(key) = &self.key {
            return apply(&self.shared.insert(key), true);
        }
        let mut default = self.shared.caps.write();
        *default = caps;
        apply(&self.shared.unkeyed, false);
        self.shared
            .keyed
            .iter()
            .for_each(|account| apply(&account, false));
    }

    /// Forgets a key's spend and its own caps, but not what a store has of it. Runs under way finish on the old balance.
    pub fn forget(&self, key: &str) {
        self.shared.keyed.remove(key);
    }

    fn known(&self) -> Option<Arc<Account>> {
        match &self.key {
            Some(key) => self.shared.keyed.get(key).map(|account| account.clone()),
            None => Some(self.shared.unkeyed.clone()),
        }
    }

    fn known_or_unused(&self) -> Arc<Account> {
        let unused = || {
            self.shared
                .account_for(self.key.clone(), *self.shared.caps.read())
        };
        self.known().unwrap_or_else(unused)
    }

    /// What tells it from other pools of its name, for as long as this process has it.
    pub(crate) fn handle(&self) -> Uuid {
        self.shared.handle
    }

    pub(crate) fn of_handle(handle: Uuid) -> Option<Self> {
        let shared = LIVE.get(&handle)?.upgrade()?;
        Some(Self { shared, key: None })
    }

    pub(crate) fn has_own_caps(&self) -> bool {
        self.known().is_some_and(|account| account.open().own_caps)
    }

    /// The caps that this process has set for it.
    pub(crate) fn caps(&self) -> Caps {
        self.known().map_or_else(
            || *self.shared.caps.read(),
            |account| account.open().declared,
        )
    }

    /// A builder of another pool like this one, without its spend.
    pub(crate) fn to_builder(&self) -> PoolBuilder {
        let calendar = self.shared.calendar.as_deref();
        let timezone = calendar.and_then(|calendar| calendar.zone.iana_name());
        PoolBuilder {
            window: calendar.map(|calendar| calendar.window),
            timezone: timezone.map(Into::into),
            by_owner: self.shared.by_owner,
            ..Self::builder(&self.shared.name, self.caps())
        }
    }

    pub(crate) fn caps_cost(&self) -> bool {
        self.caps().cost.is_some()
    }

    /// The books that a request of this owner draws on.
    pub(crate) fn account(&self, owner: Option<&Name>) -> Result<Arc<Account>, Stop> {
        let refuse = |fault: &str| {
            Stop::new(StopKind::Invalid, format!("pool `{}` {fault}", self.name()))
                .of(Scope::Pool(self.shared.name.clone()))
        };
        let key = match (&self.key, self.shared.by_owner) {
            (Some(key), _) => key,
            (None, false) => return Ok(self.shared.unkeyed.clone()),
            (None, true) => owner.ok_or_else(|| {
                refuse("has a balance for each owner, and the request names none; give it an owner")
            })?,
        };
        if let Some(account) = self.shared.keyed.get(key) {
            return Ok(account.clone());
        }
        if !self.shared.make_room() {
            return Err(refuse(
                "has no room for another key; raise `max_keys`, give it a window, or forget old keys",
            ));
        }
        Ok(self.shared.insert(key))
    }
}

/// How a store knows a pool's balance now.
pub fn draw_of(pool: &Pool) -> Option<Draw> {
    let account = pool.known_or_unused();
    let books = account.open();
    account.draw(&books, books.window_end)
}

impl Drop for Shared {
    fn drop(&mut self) {
        LIVE.remove(&self.handle);
    }
}

impl Shared {
    fn account_for(&self, key: Option<Name>, caps: Caps) -> Arc<Account> {
        Account::keyed(
            Scope::Pool(self.name.clone()),
            key,
            caps,
            self.calendar.clone(),
        )
    }

    fn insert(&self, key: &Name) -> Arc<Account> {
        // Held throughout, so that a change of caps cannot miss the new key.
        let caps = self.caps.read();
        self.keyed
            .entry(key.clone())
            .or_insert_with(|| self.account_for(Some(key.clone()), *caps))
            .clone()
    }

    /// Drops keys with nothing to remember, each time that their number has doubled. Says whether one more fits.
    fn make_room(&self) -> bool {
        let mut sweep = self.sweep.lock();
        let rested = sweep
            .1
            .is_none_or(|last| last.elapsed() >= Duration::from_secs(1));
        if self.keyed.len() >= sweep.0.min(self.max_keys) && rested {
            self.keyed.retain(|_, account| {
                let books = account.open();
                Arc::strong_count(account) > 1
                    || books.own_caps
                    || books.spent.total != Amount::default()
            });
            *sweep = (
                FIRST_SWEEP.max(self.keyed.len() * 2),
                (self.keyed.len() >= self.max_keys).then(Instant::now),
            );
        }
        self.keyed.len() < self.max_keys
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("name", &self.shared.name)
            .field("key", &self.key)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::money::Usd;

    #[test]
    fn keys_of_past_windows_are_dropped_and_those_with_spend_or_caps_are_kept() {
        let pool = Pool::builder("tenants", Caps::new().calls(5))
            .per(Window::Hour)
            .build()
            .unwrap();
        let spend = |key: &str| {
            let account = pool.key(key).account(None).unwrap();
            account.open().spent.total = Amount::new(Usd::ZERO, 0, 1, Duration::ZERO);
            account
        };
        spend("recent");
        pool.key("special").set_caps(Caps::new().calls(9));
        for tenant in 0..20_000 {
            drop(
                spend(&tenant.to_string())
                    .open_at(|| jiff::Timestamp::now() + jiff::SignedDuration::from_hours(2)),
            );
        }
        assert!(pool.shared.keyed.len() <= FIRST_SWEEP);
        assert_eq!(pool.key("recent").balance().spent().calls(), 1);
        assert_eq!(pool.key("special").balance().caps(), Caps::new().calls(9));
    }
}
