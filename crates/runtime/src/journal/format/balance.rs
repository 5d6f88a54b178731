//! The stored form of one balance of a pool, and the arithmetic that a store does on it.
//!
//! A balance has a window for each calendar that it is drawn on under, and a charge goes into all that are open. So
//! spend survives an edit of `per` or `timezone`, also while some processes still have the old setting.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::base::amount::{Amount, Caps, Resource, Totals};
use crate::base::money::Usd;
use crate::base::spend::{Charge, Spend};
use crate::budget::{Balance, Calendar, Draw, Standing, Window};

/// What a pool, or one key of it, has spent and holds over all processes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StoredBalance {
    /// The caps of the process that last drew on it.
    declared: Caps,
    own_caps: bool,
    held: Amount,
    /// That which was last drawn on comes last.
    windows: Vec<StoredWindow>,
    version: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct StoredWindow {
    per: Option<Window>,
    timezone: Option<String>,
    ends: Option<Timestamp>,
    spent: Spend,
}

/// The caps that an operator has stored for a balance's whole pool, and for its key.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs, reason = "the type's doc covers its fields")]
pub struct StoredCaps {
    pub of_pool: Caps,
    pub of_key: Caps,
}

impl StoredCaps {
    /// `caps`, with `newer`'s in place of them where it has any.
    pub fn merged(caps: Caps, newer: Caps) -> Caps {
        caps.replaced(newer)
    }

    /// A pool's cap on a resource is for those keys that have none of their own.
    fn in_force(self, declared: Caps, are_keys_own: bool) -> Caps {
        let of_pool = if are_keys_own {
            self.of_pool.without(declared)
        } else {
            self.of_pool
        };
        of_pool.replaced(self.of_key)
    }
}

impl StoredWindow {
    fn is_open(&self, now: Timestamp) -> bool {
        self.ends.is_none_or(|end| now < end)
    }

    fn is_drawn_by(&self, draw: &Draw) -> bool {
        self.per == draw.per && self.ends == draw.ends
    }

    fn has_calendar_of(&self, draw: &Draw) -> bool {
        // Version 1 kept no time zone.
        let is_old = self.timezone.is_none() && !self.is_open(Timestamp::now());
        self.per == draw.per && (self.timezone == draw.timezone || is_old)
    }

    /// When the window of its calendar that is open now ends.
    fn renews(&self, now: Timestamp) -> Option<Timestamp> {
        if self.is_open(now) {
            return self.ends;
        }
        let zone = TimeZone::get(self.timezone.as_deref()?).ok()?;
        Some(
            Calendar {
                window: self.per?,
                zone,
            }
            .end(now),
        )
    }
}

impl StoredBalance {
    /// Makes the draw's window the current one, and notes its caps.
    pub fn turn_to(&mut self, draw: &Draw) {
        self.declared = draw.declared;
        self.own_caps = draw.own_caps;

        let spent = match self
            .windows
            .iter()
            .position(|window| window.is_drawn_by(draw))
        {
            Some(at) => self.windows.remove(at).spent,
            None => self.open_window(draw),
        };
        self.windows.push(StoredWindow {
            per: draw.per,
            timezone: draw.timezone.clone(),
            ends: draw.ends,
            spent,
        });
    }

    /// What a new window starts with: nothing if its calendar has moved on, and else what was spent under the last one.
    fn open_window(&mut self, draw: &Draw) -> Spend {
        let of_its_calendar = self
            .windows
            .iter()
            .filter(|window| window.has_calendar_of(draw));
        if let Some(previous_end) = of_its_calendar.map(|window| window.ends).max() {
            // The previous one stays, for calls that began in it and for processes whose clock is behind.
            self.windows
                .retain(|window| !window.has_calendar_of(draw) || window.ends == previous_end);
            return Spend::default();
        }
        let now = Timestamp::now();
        let current = self.windows.iter().rfind(|window| window.is_open(now));
        current
            .map(|window| window.spent.clone())
            .unwrap_or_default()
    }

    fn spent_in(&self, draw: &Draw) -> Spend {
        let window = self.windows.iter().find(|window| window.is_drawn_by(draw));
        window
            .map(|window| window.spent.clone())
            .unwrap_or_default()
    }

    /// The caps less what is spent. It is nothing if the draw was made under other stored caps than these.
    pub fn room(&self, draw: &Draw, stored: StoredCaps) -> Option<Amount> {
        let stored = stored.in_force(draw.declared, draw.own_caps);
        let room = draw
            .declared
            .replaced(stored)
            .amount()
            .minus(self.spent_in(draw).total);
        (stored == draw.stored_caps).then_some(room)
    }

    /// The worst case of the calls in flight.
    pub fn held(&self) -> Amount {
        self.held
    }

    /// Sets an amount aside.
    pub fn hold(&mut self, amount: Amount) {
        self.held = self.held.plus(amount);
    }

    /// Replaces a hold by a charge. That goes to the windows that it was taken in, and to the open ones of other calendars.
    pub fn settle(&mut self, held: Amount, charge: &Charge, draws: &[&Draw]) {
        self.held = self.held.minus(held);
        let now = Timestamp::now();
        for window in &mut self.windows {
            let is_drawn_on = draws.iter().any(|draw| window.is_drawn_by(draw));
            let is_of_another_calendar = !draws.iter().any(|draw| window.has_calendar_of(draw));
            if is_drawn_on || (is_of_another_calendar && window.is_open(now)) {
                window.spent.add(charge);
            }
        }
    }

    /// Gives back this much money, or with none all that was estimated. Says what that came to.
    pub fn credit(&mut self, money: Option<Usd>) -> Usd {
        let now = Timestamp::now();
        let mut given = Amount::default();
        for window in self.windows.iter_mut().filter(|window| window.is_open(now)) {
            let wanted = match money {
                Some(money) => Amount::only(Resource::Cost, money.0),
                None => window.spent.estimated,
            };
            given = wanted.min(window.spent.total);
            window.spent.credit(given);
        }
        Totals(given).cost()
    }

    /// Marks it as newer than any standing that has been given, also of a balance that was deleted or is elsewhere.
    pub fn touch(&mut self) {
        self.version = Timestamp::now().as_microsecond().max(self.version + 1);
    }

    /// What the process of this draw is told.
    pub fn standing(&self, draw: &Draw, stored: StoredCaps) -> Standing {
        Standing {
            id: draw.id.clone(),
            ends: draw.ends,
            version: self.version,
            spent: self.spent_in(draw),
            stored_caps: stored.in_force(draw.declared, draw.own_caps),
        }
    }

    /// How it stands now, under the caps and the calendar that it was last drawn on with.
    pub fn balance(&self, stored: StoredCaps) -> Balance {
        let now = Timestamp::now();
        let caps = self
            .declared
            .replaced(stored.in_force(self.declared, self.own_caps));
        let latest = self.windows.last();
        let current = match latest {
            Some(window) if window.is_open(now) => latest,
            _ => self.windows.iter().rfind(|window| window.is_open(now)),
        };
        let spent = current
            .map(|window| window.spent.clone())
            .unwrap_or_default();
        let renews = current.or(latest).and_then(|window| window.renews(now));
        Balance::new(caps, &spent, self.held, renews)
    }

    /// Whether any of these caps is in force for it.
    pub fn is_under(&self, stored: StoredCaps) -> bool {
        stored.in_force(self.declared, self.own_caps) != Caps::new()
    }

    /// When its last window ends, in milliseconds since 1970. After that it has nothing to remember.
    pub fn last_end(&self) -> i64 {
        let end_of =
            |window: &StoredWindow| window.ends.map_or(i64::MAX, Timestamp::as_millisecond);
        self.windows.iter().map(end_of).max().unwrap_or(0)
    }

    /// Adds a window that version 1 of the store kept in a row of its own, with no caps and no time zone. The oldest
    /// comes first. No process can settle its holds any more, so they are charged.
    pub fn add_window_of_version_1(
        &mut self,
        per: Option<Window>,
        ends: Option<i64>,
        spent: Amount,
        held: Amount,
    ) {
        let mut spent = Spend {
            total: spent,
            ..Spend::default()
        };
        if held != Amount::default() {
            spent.add(&Charge::cut_off(held));
        }
        let now = Timestamp::now();
        self.windows
            .retain(|window| window.per != per || window.is_open(now));
        self.windows.push(StoredWindow {
            per,
            timezone: None,
            ends: ends.and_then(|ends| Timestamp::from_millisecond(ends).ok()),
            spent,
        });
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    fn draw(per: Window, ends_in_hours: i64, now: Timestamp) -> Draw {
        Draw {
            id: String::new(),
            pool: "team".into(),
            key: None,
            declared: Caps::new(),
            own_caps: false,
            stored_caps: Caps::new(),
            per: Some(per),
            timezone: Some("UTC".into()),
            ends: Some(now + SignedDuration::from_hours(ends_in_hours)),
        }
    }

    fn call(balance: &mut StoredBalance, draw: &Draw) {
        let charge = Charge {
            used: Amount::only(Resource::Calls, 1),
            fault: None,
        };
        balance.settle(Amount::default(), &charge, &[draw]);
    }

    #[test]
    fn a_day_starts_afresh_beside_a_month_that_does_not_and_old_days_are_dropped() {
        let now = Timestamp::now();
        let month = draw(Window::Month, 500, now);
        let mut balance = StoredBalance::default();
        balance.turn_to(&month);
        for days_ago in (1..=9).rev() {
            let day = draw(Window::Day, 1 - 24 * days_ago, now);
            balance.turn_to(&day);
            call(&mut balance, &day);
        }

        let today = draw(Window::Day, 1, now);
        balance.turn_to(&today);
        call(&mut balance, &today);
        // A call that began yesterday ends now.
        call(&mut balance, &draw(Window::Day, -23, now));

        let calls = [&today, &month].map(|draw| balance.spent_in(draw).total[Resource::Calls]);
        assert_eq!((calls, balance.windows.len()), ([1, 11], 3));
    }
}
