//! Reserve, then settle: a call is held against all its budgets at once, or waits, or is refused.

use std::sync::Arc;

use parking_lot::MutexGuard;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::BudgetStack;
use super::account::{Account, Books, Claim, IDLE, Place, serial};
use super::hold::{Hold, InStore, Shrunk};
use super::need::{Need, Needs, Unknown};
use crate::base::amount::{Amount, Resource};
use crate::base::stop::{Scope, Stop, StopKind};

/// A run claims for no more calls than this ahead, so that one long run cannot keep a pool to itself.
const MAX_AHEAD: u64 = 16;

/// Other calls' holds keep most of the calls that could run from running.
pub(crate) struct Crowding {
    /// Whose cap it is, for a sentence.
    pub owner: String,
    pub resource: Resource,
    pub cap: u128,
    /// What the latest of those that wait would hold.
    pub hold: u128,
    pub running: u128,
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
        crowding: Option<Crowding>,
    },
}

/// A call as it fits what its budgets have not spent.
struct Fitted<'a> {
    need: &'a Need,
    amount: Amount,
    output: u64,
    shrunk_by: Option<Shrunk>,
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
    /// Holds the largest of `needs` that fits, once other holds allow. `caller` starts the sentence of a refusal.
    pub(crate) async fn reserve(
        &self,
        needs: &Needs,
        caller: impl Fn() -> String,
        mut on_wait: impl FnMut(&Scope, Option<Crowding>),
    ) -> Result<Hold, Stop> {
        let place = Place {
            run_age: self.run.age,
            arrival: serial(),
        };
        let mut waiting: Option<Waiting> = None;
        loop {
            let (at, wake, is_first, crowding) = match self.admit(needs, place, &caller)? {
                Admission::Admitted(hold) => return Ok(hold),
                Admission::Queued {
                    at,
                    wake,
                    is_first,
                    crowding,
                } => (at, wake, is_first, crowding),
            };

            // It stands in one line at a time, and leaves the last when that is dropped.
            let account = &self.accounts[at];
            waiting.take_if(|waiting| waiting.account.id != account.id);
            let waiting = waiting.get_or_insert_with(|| {
                on_wait(&account.scope, crowding);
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
            Some(at) => self.queue(&mut books, at, &call, place),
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
            let rooms = books.iter().map(|books| needs.share_of(books.room()));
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
                shrunk_by = Some(Shrunk::ToRoom(at, resource));
            }
            if needs.lost_before_fallback.is_some()
                && let (within, Some(resource)) = need.output_within_share(needs.share_of(room))
                && within < output
            {
                output = within;
                shrunk_by = Some(Shrunk::ForFallback(at, resource));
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
    fn queue(
        &self,
        books: &mut OpenBooks<'_>,
        blocker: usize,
        call: &Fitted<'_>,
        place: Place,
    ) -> Admission {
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
            crowding: crowding(&self.accounts[blocker], books, call.amount),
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
            ahead: call.ahead(),
            need: *call.need,
            output: call.output,
            shrunk_by: call.shrunk_by,
            hurried_by: call.hurried_by,
            sent: None,
            in_store: InStore::No,
        }
    }
}

/// Nothing unless at least half of the calls that could run are waiting, and for money or tokens.
fn crowding(account: &Account, books: &Books, hold: Amount) -> Option<Crowding> {
    let running = books.held[Resource::Calls];
    let waiting = books.line.len();
    if running == 0 || (waiting as u128) < running.max(2) {
        return None;
    }
    let resource = hold.cost_and_tokens().exceeds(books.free())?;
    Some(Crowding {
        owner: account.owner(),
        resource,
        cap: books.caps().amount()[resource],
        hold: hold[resource],
        running,
    })
}

/// A cap cannot hold over what cannot be measured ahead.
fn refuse_unmeasurable(
    account: &Account,
    books: &Books,
    need: &Need,
    caller: &impl Fn() -> String,
) -> Result<(), Stop> {
    let (fault, advice) = match need.unknown_under(books.caps()) {
        None => return Ok(()),
        Some(Unknown::Price) => ("has no price", "give the model a `price`"),
        Some(Unknown::Size) => (
            "holds an image or a document with no known bound on its tokens",
            "set `image_tokens` or `document_tokens` on the model",
        ),
    };
    let message = format!(
        "{} {fault}, so the cap of {} could not hold; {advice}",
        caller(),
        account.owner()
    );
    Err(Stop::new(StopKind::Invalid, message).of(account.scope.clone()))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use jiff::Timestamp;

    use super::*;
    use crate::base::amount::Caps;
    use crate::base::money::Usd;
    use crate::base::spend::Charge;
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
            calls: 1,
            ahead: 0,
            is_first: true,
        });
        let reserve = async || {
            BudgetStack::new([pool.clone()])
                .reserve(&need, String::new, |_, _| panic!("waited"))
                .await
        };
        let mut yesterdays = reserve().await.unwrap();

        drop(pool.open_at(|| Timestamp::now() + jiff::SignedDuration::from_hours(24)));
        let mut todays = reserve().await.unwrap();
        let metered = |tokens| Charge {
            used: Amount::new(Usd::ZERO, tokens, 1, Duration::ZERO),
            fault: None,
        };
        yesterdays.settle(&metered(800), None);
        assert_eq!(
            (
                pool.spent()[Resource::Tokens],
                pool.open().held[Resource::Tokens]
            ),
            (0, 800)
        );

        todays.settle(&metered(300), None);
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
