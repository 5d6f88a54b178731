//! How a pool stands, for its users.

use std::time::SystemTime;

use jiff::Timestamp;

use crate::base::amount::{Amount, Caps, Totals};
use crate::base::spend::Spend;

/// A pool's state at one moment.
#[derive(Debug, Clone, Copy)]
pub struct Balance {
    caps: Caps,
    spent: Totals,
    estimated: Totals,
    held: Totals,
    resets_at: Option<SystemTime>,
}

impl Balance {
    pub(crate) fn new(
        caps: Caps,
        spent: &Spend,
        held: Amount,
        window_end: Option<Timestamp>,
    ) -> Self {
        Self {
            caps,
            spent: Totals(spent.total),
            estimated: Totals(spent.estimated),
            held: Totals(held),
            resets_at: window_end.and_then(|end| end.try_into().ok()),
        }
    }

    /// The caps in force.
    pub fn caps(&self) -> Caps {
        self.caps
    }

    /// What has been settled in this window, estimates included.
    pub fn spent(&self) -> Totals {
        self.spent
    }

    /// The money and the tokens in that which were charged at a hold, since no provider reported them.
    pub fn estimated(&self) -> Totals {
        self.estimated
    }

    /// The worst case of the calls in flight.
    pub fn held(&self) -> Totals {
        self.held
    }

    /// What is not yet settled. Where there is no cap, the largest value of the type.
    pub fn left(&self) -> Totals {
        Totals(self.caps.amount().minus(self.spent.0))
    }

    /// When the window ends.
    pub fn resets_at(&self) -> Option<SystemTime> {
        self.resets_at
    }
}
