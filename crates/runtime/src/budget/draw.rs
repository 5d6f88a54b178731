//! What passes between a pool's books in this process and its balance in a store, which has the last word.

use jiff::Timestamp;

use super::Window;
use super::account::{Account, Books};
use crate::base::Name;
use crate::base::amount::Caps;
use crate::base::spend::Spend;
use crate::base::stop::Scope;

/// How a store knows the balance of a pool, or of one of its keys.
pub fn balance_id(pool: &str, key: Option<&str>) -> String {
    serde_json::json!([pool, key]).to_string()
}

/// One balance of a pool in one window, as this process knows it.
#[derive(Clone)]
pub struct Draw {
    /// The balance's id.
    pub id: String,
    /// The pool's name.
    pub pool: Name,
    /// The owner or other key, if the balance is one's own.
    pub key: Option<Name>,
    pub(crate) declared: Caps,
    pub(crate) own_caps: bool,
    pub(crate) stored_caps: Caps,
    pub(crate) per: Option<Window>,
    pub(crate) timezone: Option<String>,
    pub(crate) ends: Option<Timestamp>,
}

/// The same balance as a store has it, over all processes.
pub struct Standing {
    pub(crate) id: String,
    pub(crate) ends: Option<Timestamp>,
    /// It grows with each write, so that an answer which comes late is known to be old.
    pub(crate) version: i64,
    pub(crate) spent: Spend,
    pub(crate) stored_caps: Caps,
}

impl Account {
    /// Its balance in the window that ends then. Nothing if it is no pool's.
    pub(super) fn draw(&self, books: &Books, ends: Option<Timestamp>) -> Option<Draw> {
        let Scope::Pool(name) = &self.scope else {
            return None;
        };
        let calendar = self.calendar.as_deref();
        Some(Draw {
            id: balance_id(name, self.key.as_deref()),
            pool: name.clone(),
            key: self.key.clone(),
            declared: books.declared,
            own_caps: books.own_caps,
            stored_caps: books.stored_caps,
            per: calendar.map(|calendar| calendar.window),
            timezone: calendar
                .and_then(|calendar| calendar.zone.iana_name())
                .map(Into::into),
            ends,
        })
    }

    /// Takes in the standing of its balance, if that is among these. Says whether its room has changed.
    pub(super) fn learn(&self, standings: &[Standing]) -> bool {
        let Scope::Pool(name) = &self.scope else {
            return false;
        };
        let id = balance_id(name, self.key.as_deref());
        let mut books = self.open();
        let is_own = |standing: &&Standing| standing.id == id && standing.ends == books.window_end;
        let Some(standing) = standings.iter().find(is_own) else {
            return false;
        };
        if standing.version < books.version {
            return false;
        }

        let before = (books.room(), books.stored_caps);
        books.version = standing.version;
        books.spent = standing.spent.plus(&books.unstored);
        books.stored_caps = standing.stored_caps;
        books.wake();
        (books.room(), books.stored_caps) != before
    }
}
