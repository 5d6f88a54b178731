//! What a budget has been charged, with what is only estimated kept apart.

use serde::{Deserialize, Serialize};

use crate::base::Name;
use crate::base::amount::{Amount, Resource};

/// What one call is charged.
#[derive(Debug, Clone, Default)]
pub struct Charge {
    pub(crate) used: Amount,
    /// Why nobody knows what it really used, so that `used` is its hold. It quotes nothing that anyone wrote.
    pub(crate) fault: Option<Name>,
}

impl Charge {
    /// For a call whose run ended, or whose process died, while it was in flight.
    pub fn cut_off(hold: Amount) -> Self {
        Self {
            used: hold,
            fault: Some("a run that was cut off".into()),
        }
    }
}

/// A sum of charges.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Spend {
    pub total: Amount,
    /// The money and the tokens in `total` that no provider has reported.
    pub estimated: Amount,
    /// That of the latest estimate.
    pub fault: Option<Name>,
}

impl Spend {
    pub(crate) fn add(&mut self, charge: &Charge) {
        self.total = self.total.plus(charge.used);
        if charge.fault.is_some() {
            self.estimated = self.estimated.plus(charge.used.cost_and_tokens());
            self.fault.clone_from(&charge.fault);
        }
    }

    pub(crate) fn plus(&self, other: &Self) -> Self {
        Self {
            total: self.total.plus(other.total),
            estimated: self.estimated.plus(other.estimated),
            fault: self.fault.clone().or_else(|| other.fault.clone()),
        }
    }

    /// Gives back as much of `amount` as was spent. Estimates go first, so that they cannot be given back twice.
    pub(crate) fn credit(&mut self, amount: Amount) {
        self.total = self.total.minus(amount);
        self.estimated = self.estimated.minus(amount);
    }

    /// The fault behind the estimates of this resource, if there are any.
    pub(crate) fn fault_in(&self, resource: Resource) -> Option<&str> {
        match self.estimated[resource] {
            0 => None,
            _ => self.fault.as_deref(),
        }
    }
}
