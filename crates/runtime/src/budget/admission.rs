//! Reserve, then settle: a call is held against all its budgets at once, or waits, or is refused.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::Draw;
use super::account::{Account, Books, Claim, IDLE, Place, serial};
use super::need::{Need, Needs};
use crate::base::amount::{Amount, Resource};
use crate::base::stop::{Scope, Stop, StopKind};

/// A run claims for no more calls than this ahead, so that one long run cannot keep a pool to itself.
const MAX_AHEAD: u64 = 16;

/// The budgets that enclose one place in a run.
#[derive(Debug, Clone)]
pub(crate) struct BudgetStack {
    accounts: Arc<[Arc<Account>]>,
    run: Arc<RunInLine>,
}

#[derive(Debug)]
struct RunInLine {
    /// Older runs go first.
    age: u64,
    pools: Mutex<Vec<Arc<Account>>>,
}

/// A call's worst case, set aside. Dropping it frees it if the call was never sent, and charges it in full if it was.
#[derive(Debug)]
pub(crate) struct Hold {
    budgets: BudgetStack,
    /// The window of each account in which the hold was taken. Empty once settled.
    windows: Vec<Option<Timestamp>>,
    pub amount: Amount,
    /// The call that it is for.
    pub need: Need,
    /// The output cap that it pays for.
    pub output: u64,
    /// The account and resource that shrank the output cap.
    shrunk_by: Option<(usize, Resource)>,
    /// The account that shortened the call's time.
    hurried_by: Option<usize>,
    pub sent: Option<Instant>,
    /// The store has settled it, and the pools' books here have learnt of that.
    pub is_in_pools: bool,
}

/// Spend went past the share of a cap at which the user asked to be told.
#[derive(Debug)]
pub(crate) struct Crossing {
    pub scope: Scope,
    pub resource: Resource,
    pub share: f64,
}

/// A call's place in one account's line. It leaves when dropped, however the wait ends.
struct Waiting {
    account: Arc<Account>,
    place: Place,
    wake: Arc<Notify>,
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let mut books = self.account.open();
        books.line.remove(&self.place);
        books.wake();
    }
}

#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
enum Admission {
    Admitted(Hold),
    /// Only other calls are in the way. It is in the line of the account at this position.
    Queued {
        at: usize,
        wake: Arc<Notify>,
        is_first: bool,
    },
}

/// A call as it fits what its budgets have not spent.
struct Fitted<'a> {
    need: &'a Need,
    amount: Amount,
    output: u64,
    shrunk_by: Option<(usize, Resource)>,
    hurried_by: Option<usize>,
}

impl Fitted<'_> {
    /// What the run's next calls would hold, if they are like this one.
    fn ahead(&self) -> Amount {
        let calls = self.need.ahead.min(MAX_AHEAD);
        self.amount.without_time().times(calls)
    }
}

/// The books of all the accounts of a stack, in its order.
type OpenBooks<'a> = [MutexGuard<'a, Books>];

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

    /// Holds the largest of `needs` that fits, once other holds allow. `caller` starts the sentence of a refusal.
    pub(crate) async fn reserve(
        &self,
        needs: &Needs,
        caller: impl Fn() -> String,
        mut on_wait: impl FnMut(&Scope),
    ) -> Result<Hold, Stop> {
        let place = Place {
            run_age: self.run.age,
            arrival: serial(),
        };
        let mut waiting: Option<Waiting> = None;
        loop {
            let (at, wake, is_first) = match self.admit(needs, place, &caller)? {
                Admission::Admitted(hold) => return Ok(hold),
                Admission::Queued { at, wake, is_first } => (at, wake, is_first),
            };

            // It stands in one line at a time, and leaves the last when that is dropped.
            let account = &self.accounts[at];
            waiting.take_if(|waiting| waiting.account.id != account.id);
            let waiting = waiting.get_or_insert_with(|| {
                on_wait(&account.scope);
                Waiting {
                    account: account.clone(),
                    place,
                    wake,
                }
            });

            if !is_first {
                waiting.wake.notified().await;
            } else if timeout(IDLE / 2, waiting.wake.notified()).await.is_err() {
                account.open().drop_idle_claims(Instant::now());
            }
        }
    }

    /// One try, with every account locked.
    fn admit(
        &self,
        needs: &Needs,
        place: Place,
        caller: &impl Fn() -> String,
    ) -> Result<Admission, Stop> {
        let mut books: Vec<_> = self.accounts.iter().map(|account| account.open()).collect();
        let call = self.shrink_to_fit(&books, needs, caller)?;
        Ok(match self.first_blocker(&books, &call, place) {
            Some(at) => self.queue(&mut books, at, place),
            None => Admission::Admitted(self.take_hold(&mut books, &call)),
        })
    }

    /// Lowers the call's hosted uses, output and time to what is not spent. Other holds may yet come back, and are
    /// waited for. It fails if not even the least of the call fits.
    fn shrink_to_fit<'n>(
        &self,
        books: &OpenBooks<'_>,
        needs: &'n Needs,
        caller: &impl Fn() -> String,
    ) -> Result<Fitted<'n>, Stop> {
        let mut need = &needs.whole;
        if !needs.reduced.is_empty() {
            let rooms = books.iter().map(|books| books.room());
            need = needs.within(rooms.reduce(Amount::min).unwrap_or_default());
        }

        let least = need.least();
        let mut tightest = need.full();
        let mut output = need.output;
        let mut shrunk_by = None;
        let mut hurried_by = None;
        for (at, (account, books)) in self.accounts.iter().zip(books).enumerate() {
            refuse_unmeasurable(account, books, need, caller)?;
            let room = books.room();
            if let Some(resource) = least.exceeds(room) {
                return Err(account.refusal(books, resource, least[resource], &caller()));
            }
            if let (within, Some(resource)) = need.output_within(room)
                && within < output
            {
                output = within;
                shrunk_by = Some((at, resource));
            }
            if room[Resource::Time] < tightest[Resource::Time] {
                hurried_by = Some(at);
            }
            tightest = tightest.min(room);
        }
        Ok(Fitted {
            need,
            amount: need.hold(output, tightest),
            output,
            shrunk_by,
            hurried_by,
        })
    }

    /// The first account at which other calls' holds or claims, or their places in its line, are in the way.
    fn first_blocker(
        &self,
        books: &OpenBooks<'_>,
        call: &Fitted<'_>,
        place: Place,
    ) -> Option<usize> {
        self.accounts
            .iter()
            .zip(books)
            .position(|(account, books)| {
                let claim = books.claims.get(&self.run.age);
                let claimed = claim.map(|claim| claim.amount).unwrap_or_default();

                // A pool lets a new run in only with room to finish, or a crowd would all start and none end.
                let is_new = call.need.is_first && account.is_pool() && claim.is_none();
                let wanted = if is_new {
                    call.amount.plus(call.ahead()).min(books.room())
                } else {
                    call.amount
                };
                let claimed_by_others = books.claimed.minus(claimed);
                let free = books.room().minus(books.held).minus(claimed_by_others);

                // Only a call within its run's own claim may pass those that wait.
                let overtakes = books.first_in_line().is_some_and(|first| first < place);
                let is_claimed = call.amount.without_time().fits(claimed);
                !wanted.fits(free) || (overtakes && !is_claimed)
            })
    }

    /// Puts the call in the line at `blocker`.
    fn queue(&self, books: &mut OpenBooks<'_>, blocker: usize, place: Place) -> Admission {
        // Two waiting runs must not keep from each other what each needs. So this one gives its claims up, and its age
        // keeps its place.
        for (at, books) in books.iter_mut().enumerate() {
            let given_up = books.reclaim(self.run.age, Amount::default());
            let may_help_another = if at == blocker {
                books.first_in_line().is_some_and(|first| first < place)
            } else {
                given_up != Amount::default()
            };
            if may_help_another {
                books.wake();
            }
        }

        let books = &mut books[blocker];
        Admission::Queued {
            at: blocker,
            wake: books.line.entry(place).or_default().clone(),
            is_first: books.first_in_line() == Some(place),
        }
    }

    /// Holds the call in every account, and claims room in each pool for the run's next calls.
    fn take_hold(&self, books: &mut OpenBooks<'_>, call: &Fitted<'_>) -> Hold {
        for (account, books) in self.accounts.iter().zip(&mut *books) {
            books.held = books.held.plus(call.amount);
            if account.is_pool() {
                let claim = books.claims.entry(self.run.age).or_insert_with(|| Claim {
                    amount: Amount::default(),
                    in_flight: 0,
                    last_call: Instant::now(),
                });
                claim.in_flight += 1;
                books.reclaim(self.run.age, call.ahead());
                books.wake();
            }
        }
        Hold {
            budgets: self.clone(),
            windows: books.iter().map(|books| books.window_end).collect(),
            amount: call.amount,
            need: *call.need,
            output: call.output,
            shrunk_by: call.shrunk_by,
            hurried_by: call.hurried_by,
            sent: None,
            is_in_pools: false,
        }
    }

    /// The first resource that has passed `share` of a cap, or cannot pay for `calls` more calls like this one.
    pub(crate) fn short_of(&self, need: &Need, calls: u64, share: f64) -> Option<Resource> {
        self.accounts.iter().find_map(|account| {
            let books = account.open();
            let past = || {
                Resource::ALL.into_iter().find(|&resource| {
                    share_of(books.spent, &books, resource).is_some_and(|spent| spent >= share)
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
                Some((&**name, books.spent, books.room()))
            })
    }

    /// Its pools as a store knows them now.
    pub(crate) fn draws(&self) -> Vec<Draw> {
        let draw = |account: &Arc<Account>| {
            let books = account.open();
            account.draw(books.caps, books.window_end)
        };
        self.accounts.iter().filter_map(draw).collect()
    }

    /// Takes in what a store says that pools have spent, over all processes. Says whether any of it was news.
    pub(crate) fn learn(&self, spent: &[(String, Amount)]) -> bool {
        let mut is_news = false;
        for account in self.accounts.iter().filter(|account| account.is_pool()) {
            let mut books = account.open();
            let id = account
                .draw(books.caps, books.window_end)
                .map(|draw| draw.id);
            if let Some((_, stored)) = spent.iter().find(|(known, _)| Some(known) == id.as_ref()) {
                is_news |= !stored.fits(books.spent);
                books.spent = books.spent.zip(*stored, u128::max);
                books.wake();
            }
        }
        is_news
    }

    /// Books a call that the journal already holds. Pools were charged when it was made.
    pub(crate) fn recall(&self, used: Amount) {
        for account in self.accounts.iter().filter(|account| !account.is_pool()) {
            let mut books = account.open();
            books.spent = books.spent.plus(used);
        }
    }
}

/// A cap cannot hold over what cannot be measured ahead.
fn refuse_unmeasurable(
    account: &Account,
    books: &Books,
    need: &Need,
    caller: &impl Fn() -> String,
) -> Result<(), Stop> {
    let (fault, advice) = if books.caps.cost.is_some() && need.rates.is_none() {
        ("has no price", "give the model a `price`")
    } else if need.unbounded && (books.caps.cost.is_some() || books.caps.tokens.is_some()) {
        (
            "holds an image or a document with no known bound on its tokens",
            "set `image_tokens` or `document_tokens` on the model",
        )
    } else {
        return Ok(());
    };
    let message = format!(
        "{} {fault}, so the cap of {} could not hold; {advice}",
        caller(),
        account.owner()
    );
    Err(Stop::new(StopKind::Invalid, message).of(account.scope.clone()))
}

fn share_of(spent: Amount, books: &Books, resource: Resource) -> Option<f64> {
    let cap = books.caps.amount()[resource];
    (cap != Amount::UNLIMITED && cap > 0).then(|| spent[resource] as f64 / cap as f64)
}

impl Hold {
    /// Its pools as a store knows them, each in the window in which the hold was taken.
    pub(crate) fn draws(&self) -> Vec<Draw> {
        let held = self.budgets.accounts.iter().zip(&self.windows);
        held.filter_map(|(account, window)| account.draw(account.open().caps, *window))
            .collect()
    }

    /// Replaces the hold by what the call used, and says which caps that took past `warn_at`.
    pub(crate) fn settle(&mut self, used: Amount, warn_at: Option<f64>) -> Vec<Crossing> {
        let (run, mut crossings) = (self.budgets.run.age, Vec::new());
        for (account, window) in self.budgets.accounts.iter().zip(self.windows.drain(..)) {
            let mut books = account.open();
            if books.window_end != window {
                continue;
            }
            let before = if self.is_in_pools && account.is_pool() {
                books.spent.minus(used)
            } else {
                books.spent
            };
            books.held = books.held.minus(self.amount);
            books.spent = before.plus(used).zip(books.spent, u128::max);
            if let Some(claim) = books.claims.get_mut(&run) {
                claim.in_flight = claim.in_flight.saturating_sub(1);
                claim.last_call = Instant::now();
                let wanted = claim.amount.zip(self.amount, u128::max);
                books.reclaim(run, wanted);
            }
            books.wake();
            let Some(warn_at) = warn_at else { continue };
            crossings.extend(Resource::ALL.into_iter().filter_map(|resource| {
                let (was, share) = share_of(before, &books, resource).zip(share_of(
                    books.spent,
                    &books,
                    resource,
                ))?;
                (was < warn_at && share >= warn_at).then(|| Crossing {
                    scope: account.scope.clone(),
                    resource,
                    share,
                })
            }));
        }
        crossings
    }

    /// Whether the window, and no budget, keeps its output below `cap`.
    pub(crate) fn is_all_that_fits(&self, cap: u64) -> bool {
        self.shrunk_by.is_none() && self.output < cap
    }

    /// The budget stop for a reply that was cut because the budget had shrunk its output cap.
    pub(crate) fn cut_short(&self, caller: &str) -> Option<Stop> {
        let (at, resource) = self.shrunk_by?;
        let lead = format!(
            "{caller} was cut at the {} output tokens that were left to pay for. In full it",
            self.output
        );
        Some(self.refusal(at, resource, &lead))
    }

    /// The budget stop for a call that timed out because a pool had little time left.
    pub(crate) fn out_of_time(&self, caller: &str) -> Option<Stop> {
        Some(self.refusal(
            self.hurried_by?,
            Resource::Time,
            &format!("{caller} ran out of time. At worst it"),
        ))
    }

    fn refusal(&self, at: usize, resource: Resource, lead: &str) -> Stop {
        let account = &self.budgets.accounts[at];
        account.refusal(&account.open(), resource, self.need.full()[resource], lead)
    }

    /// What to charge when nothing is known of the outcome.
    pub(crate) fn worst_case(&self) -> Amount {
        self.sent.map_or_else(Amount::default, |sent| {
            let mut used = self.amount;
            used[Resource::Time] = used[Resource::Time].min(sent.elapsed().as_nanos());
            used
        })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if !self.windows.is_empty() {
            self.settle(self.worst_case(), None);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::base::amount::Caps;
    use crate::base::money::Usd;
    use crate::budget::window::{Calendar, Window};

    #[tokio::test]
    async fn a_hold_belongs_to_the_window_that_it_was_taken_in() {
        let calendar = Calendar {
            window: Window::Day,
            zone: jiff::tz::TimeZone::UTC,
        };
        let pool = Account::keyed(
            Scope::Pool("team".into()),
            None,
            Caps::new().tokens(1000),
            Some(Arc::new(calendar)),
        );
        let need = Needs::from(Need {
            input: 700,
            unbounded: false,
            output: 100,
            rates: None,
            max_uses: 0,
            passes: crate::budget::Passes::ONE,
            fees: Usd::ZERO,
            time: Duration::from_secs(1),
            ahead: 0,
            is_first: true,
        });
        let reserve = async || {
            BudgetStack::new([pool.clone()])
                .reserve(&need, String::new, |_| panic!("waited"))
                .await
        };
        let mut yesterdays = reserve().await.unwrap();

        drop(pool.open_at(|| Timestamp::now() + jiff::SignedDuration::from_hours(24)));
        let mut todays = reserve().await.unwrap();
        yesterdays.settle(Amount::new(Usd::ZERO, 800, 1, Duration::ZERO), None);
        assert_eq!(
            (
                pool.spent()[Resource::Tokens],
                pool.open().held[Resource::Tokens]
            ),
            (0, 800)
        );

        todays.settle(Amount::new(Usd::ZERO, 300, 1, Duration::ZERO), None);
        assert_eq!(
            (
                pool.spent()[Resource::Tokens],
                pool.open().held[Resource::Tokens]
            ),
            (300, 0)
        );
        assert!(
            reserve()
                .await
                .unwrap_err()
                .message()
                .contains("or wait until")
        );
    }
}
