//! The figures of a budget stop.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::amount::{Amount, Resource, Totals};
use crate::base::money::Usd;

/// How a cap stood when it stopped a run. Each figure has only the resource that the stop's kind names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shortfall {
    cap: Totals,
    spent: Totals,
    estimated: Totals,
    needed: Totals,
}

impl Shortfall {
    /// The cap.
    pub fn cap(&self) -> Totals {
        self.cap
    }

    /// What had been spent of it, estimates included.
    pub fn spent(&self) -> Totals {
        self.spent
    }

    /// The part of that which was charged at a hold, since no provider had reported it.
    pub fn estimated(&self) -> Totals {
        self.estimated
    }

    /// What the next call needed.
    pub fn needed(&self) -> Totals {
        self.needed
    }
}

/// The same as a report has it: exact, and without units.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Figures {
    pub cap: String,
    pub spent: String,
    pub needed: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimated: Option<String>,
}

impl Figures {
    pub(crate) fn typed(&self, resource: Resource) -> Option<Shortfall> {
        let totals = |figure: &str| {
            let quantity = match resource {
                Resource::Cost => Usd::from_decimal(figure).ok()?.0,
                Resource::Tokens | Resource::Calls => figure.parse().ok()?,
                Resource::Time => Duration::try_from_secs_f64(figure.parse().ok()?)
                    .ok()?
                    .as_nanos(),
            };
            Some(Totals(Amount::only(resource, quantity)))
        };
        Some(Shortfall {
            cap: totals(&self.cap)?,
            spent: totals(&self.spent)?,
            estimated: totals(self.estimated.as_deref().unwrap_or("0"))?,
            needed: totals(&self.needed)?,
        })
    }
}
