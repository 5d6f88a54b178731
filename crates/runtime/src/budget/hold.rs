//! A call's worst case while it is set aside, and its settlement.

use jiff::Timestamp;
use tokio::time::Instant;

use super::account::{Account, Books};
use super::{BudgetStack, Draw, Need};
use crate::base::amount::{Amount, Resource};
use crate::base::spend::Charge;
use crate::base::stop::{Scope, Stop};

/// A call's worst case, set aside. Dropping it frees it if the call was never sent, and charges it in full if it was.
#[derive(Debug)]
pub(crate) struct Hold {
    pub(super) budgets: BudgetStack,
    /// The window of each account in which the hold was taken. Empty once settled.
    pub(super) windows: Vec<Option<Timestamp>>,
    pub amount: Amount,
    /// What the run claims for its next calls.
    pub ahead: Amount,
    /// The call that it is for.
    pub need: Need,
    /// The output cap that it pays for.
    pub output: u64,
    pub(super) shrunk_by: Option<Shrunk>,
    /// The account that shortened the call's time.
    pub(super) hurried_by: Option<usize>,
    pub sent: Option<Instant>,
    pub in_store: InStore,
}

/// Why an output cap was shrunk, with the position of the account and the resource that did it.
#[derive(Debug, Clone, Copy)]
pub(super) enum Shrunk {
    ToRoom(usize, Resource),
    ForFallback(usize, Resource),
}

/// What a store knows of a hold.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum InStore {
    No,
    Held,
    /// The pools' books here have learnt of that too.
    Settled,
}

/// Spend went past the share of a cap at which the user asked to be told.
#[derive(Debug)]
pub(crate) struct Crossing {
    pub scope: Scope,
    pub resource: Resource,
    pub share: f64,
}

impl Hold {
    /// Its pools as a store knows them, each in the window in which the hold was taken.
    pub(crate) fn draws(&self) -> Vec<Draw> {
        let held = self.budgets.accounts.iter().zip(&self.windows);
        held.filter_map(|(account, window)| account.draw(&account.open(), *window))
            .collect()
    }

    /// Replaces the hold by what the call is charged, and says which caps that took past `warn_at`.
    pub(crate) fn settle(&mut self, charge: &Charge, warn_at: Option<f64>) -> Vec<Crossing> {
        let windows = std::mem::take(&mut self.windows);
        let mut crossings = Vec::new();
        for (account, window) in self.budgets.accounts.iter().zip(windows) {
            let mut books = account.open();
            if books.window_end != window {
                continue;
            }
            self.settle_in(account, &mut books, charge);
            if let Some(warn_at) = warn_at {
                crossings.extend(crossed(account, &books, charge.used, warn_at));
            }
        }
        crossings
    }

    fn settle_in(&self, account: &Account, books: &mut Books, charge: &Charge) {
        books.held = books.held.minus(self.amount);
        match self.in_store {
            InStore::Settled if account.is_pool() => {}
            InStore::No if account.is_pool() => {
                books.spent.add(charge);
                books.unstored.add(charge);
            }
            _ => books.spent.add(charge),
        }

        let run = self.budgets.run.age;
        if let Some(claim) = books.claims.get_mut(&run) {
            claim.in_flight = claim.in_flight.saturating_sub(1);
            claim.last_call = Instant::now();
            let wanted = claim.amount.zip(self.amount, u128::max);
            books.reclaim(run, wanted);
        }
        books.wake();
    }

    /// Whether a budget keeps its output below what was asked for.
    pub(crate) fn is_shrunk(&self) -> bool {
        self.shrunk_by.is_some()
    }

    /// Whether the window, and no budget, keeps its output below `cap`.
    pub(crate) fn is_all_that_fits(&self, cap: u64) -> bool {
        !self.is_shrunk() && self.output < cap
    }

    /// The budget stop for a reply that was cut because the budget had shrunk its output cap.
    pub(crate) fn cut_short(&self, caller: &str) -> Option<Stop> {
        let cut = format!(
            "{caller} was cut at the {} output tokens that were left to pay for",
            self.output
        );
        let full = self.need.full();
        Some(match self.shrunk_by? {
            Shrunk::ToRoom(at, resource) => {
                self.refusal(at, resource, full, &format!("{cut}. In full it"))
            }
            Shrunk::ForFallback(at, resource) => {
                let lead = format!(
                    "{cut}, since half of the room is kept for its fallback. In full, with as much again for the fallback, it"
                );
                self.refusal(at, resource, full.times(2), &lead)
            }
        })
    }

    /// The budget stop for a call that timed out because a pool had little time left.
    pub(crate) fn out_of_time(&self, caller: &str) -> Option<Stop> {
        let lead = format!("{caller} ran out of time. At worst it");
        Some(self.refusal(self.hurried_by?, Resource::Time, self.need.full(), &lead))
    }

    /// Whether a pool gives the call less time than its model's settings do.
    pub(crate) fn is_hurried(&self) -> bool {
        self.hurried_by.is_some()
    }

    fn refusal(&self, at: usize, resource: Resource, needed: Amount, lead: &str) -> Stop {
        let account = &self.budgets.accounts[at];
        account.refusal(&account.open(), resource, needed[resource], lead)
    }

    /// What to charge when nothing is known of the outcome.
    fn worst_case(&self) -> Charge {
        let Some(sent) = self.sent else {
            return Charge::default();
        };
        let mut used = self.amount;
        used[Resource::Time] = used[Resource::Time].min(sent.elapsed().as_nanos());
        Charge::cut_off(used)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if !self.windows.is_empty() {
            self.settle(&self.worst_case(), None);
        }
    }
}

/// The caps that were below `warn_at` until `used` was added to these books.
fn crossed(
    account: &Account,
    books: &Books,
    used: Amount,
    warn_at: f64,
) -> impl Iterator<Item = Crossing> {
    let after = books.spent.total;
    let before = after.minus(used);
    Resource::ALL.into_iter().filter_map(move |resource| {
        let was = books.share_of(before, resource)?;
        let share = books.share_of(after, resource)?;
        (was < warn_at && share >= warn_at).then(|| Crossing {
            scope: account.scope.clone(),
            resource,
            share,
        })
    })
}
