//! The budgets that enclose one place in a run, and what can be asked of them together.

use std::sync::Arc;

use parking_lot::Mutex;

use super::account::{Account, serial};
use super::need::{Need, Needs};
use super::{Draw, Standing};
use crate::base::amount::{Amount, Resource};
use crate::base::spend::Charge;
use crate::base::stop::Scope;

#[derive(Debug, Clone)]
pub(crate) struct BudgetStack {
    pub(super) accounts: Arc<[Arc<Account>]>,
    pub(super) run: Arc<RunInLine>,
}

#[derive(Debug)]
pub(super) struct RunInLine {
    /// Older runs go first.
    pub age: u64,
    pools: Mutex<Vec<Arc<Account>>>,
}

/// Whose cap on money or tokens would suffer if a call were charged at its hold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stake {
    Nobody,
    /// Only the run's or an agent's.
    Run,
    Pool,
}

impl BudgetStack {
    /// The budgets of a run that starts now.
    pub(crate) fn new(accounts: impl IntoIterator<Item = Arc<Account>>) -> Self {
        Self {
            accounts: Arc::default(),
            run: Arc::new(RunInLine {
                age: serial(),
                pools: Mutex::default(),
            }),
        }
        .and(accounts)
    }

    /// This stack with more budgets around it. One that is in it already counts once.
    pub(crate) fn and(&self, more: impl IntoIterator<Item = Arc<Account>>) -> Self {
        let mut accounts: Vec<_> = self.accounts.iter().cloned().chain(more).collect();
        accounts.sort_by_key(|account| account.id);
        accounts.dedup_by_key(|account| account.id);
        let mut pools = self.run.pools.lock();
        for account in accounts.iter().filter(|account| account.is_pool()) {
            if !pools.iter().any(|known| known.id == account.id) {
                pools.push(account.clone());
            }
        }
        Self {
            accounts: accounts.into(),
            run: self.run.clone(),
        }
    }

    /// Gives up the run's claims on every pool that it has drawn on.
    pub(crate) fn close(&self) {
        self.run
            .pools
            .lock()
            .iter()
            .for_each(|pool| pool.release(self.run.age));
    }

    /// The first resource that has passed `share` of a cap, or cannot pay for `calls` more calls like this one.
    pub(crate) fn short_of(&self, need: &Need, calls: u64, share: f64) -> Option<Resource> {
        self.accounts.iter().find_map(|account| {
            let books = account.open();
            let past = || {
                Resource::ALL.into_iter().find(|&resource| {
                    books
                        .share_of(books.spent.total, resource)
                        .is_some_and(|spent| spent >= share)
                })
            };
            need.least()
                .times(calls)
                .exceeds(books.room())
                .or_else(past)
        })
    }

    /// The least that any of the budgets has not yet settled.
    pub(crate) fn left(&self) -> Amount {
        self.accounts
            .iter()
            .map(|account| account.open().room())
            .reduce(Amount::min)
            .unwrap_or_default()
    }

    /// The name, spend and room of each pool that has one balance.
    pub(crate) fn pools(&self) -> impl Iterator<Item = (&str, Amount, Amount)> {
        self.accounts
            .iter()
            .filter(|account| account.key.is_none())
            .filter_map(|account| {
                let Scope::Pool(name) = &account.scope else {
                    return None;
                };
                let books = account.open();
                Some((&**name, books.spent.total, books.room()))
            })
    }

    pub(crate) fn stake_in(&self, hold: Amount) -> Stake {
        let stake_of = |account: &Arc<Account>| {
            let caps = account.open().caps().amount();
            let is_capped = |resource| hold[resource] > 0 && caps[resource] != Amount::UNLIMITED;
            if !Resource::METERED.into_iter().any(is_capped) {
                Stake::Nobody
            } else if account.is_pool() {
                Stake::Pool
            } else {
                Stake::Run
            }
        };
        self.accounts
            .iter()
            .map(stake_of)
            .max()
            .unwrap_or(Stake::Nobody)
    }

    /// The largest share of any pool's cap on money or tokens that this amount is.
    pub(crate) fn share_of_pools(&self, amount: Amount) -> f64 {
        let shares = self.pool_accounts().flat_map(|pool| {
            let books = pool.open();
            Resource::METERED.map(|resource| books.share_of(amount, resource))
        });
        shares.flatten().fold(0.0, f64::max)
    }

    /// Whether the call may risk the money and the tokens that it asks for, with nothing shrunk.
    pub(crate) fn can_afford(&self, needs: &Needs) -> bool {
        let wanted = needs.whole.full().cost_and_tokens();
        wanted.fits(needs.share_of(self.left()))
    }

    /// Whether a pool, as it is known here, would shrink or refuse the call.
    pub(crate) fn has_short_pool(&self, needs: &Needs) -> bool {
        let is_short = |pool: &Arc<Account>| {
            let books = pool.open();
            let fits = needs.whole.full().fits(needs.share_of(books.room()));
            !fits || needs.whole.unknown_under(books.caps()).is_some()
        };
        self.pool_accounts().any(is_short)
    }

    fn pool_accounts(&self) -> impl Iterator<Item = &Arc<Account>> {
        self.accounts.iter().filter(|account| account.is_pool())
    }

    /// Its pools as a store knows them now.
    pub(crate) fn draws(&self) -> Vec<Draw> {
        let draw = |pool: &Arc<Account>| {
            let books = pool.open();
            pool.draw(&books, books.window_end)
        };
        self.pool_accounts().filter_map(draw).collect()
    }

    /// Takes in how a store says that pools stand. Says whether any of it was news.
    pub(crate) fn learn(&self, standings: &[Standing]) -> bool {
        let mut is_news = false;
        for pool in self.pool_accounts() {
            is_news |= pool.learn(standings);
        }
        is_news
    }

    /// Books a call that the journal already holds. Pools were charged when it was made.
    pub(crate) fn recall(&self, charge: &Charge) {
        for account in self.accounts.iter().filter(|account| !account.is_pool()) {
            account.open().spent.add(charge);
        }
    }
}
