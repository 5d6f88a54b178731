//! What an attempt needs before it is sent: a hold in this process, a place at the rate limiter, a closed breaker, and
//! the same hold in the store.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tracing::Span;

use super::attempt::{Attempt, Purpose, at_the_hold};
use super::caller;
use super::retry::RetryPolicy;
use crate::base::amount::{Amount, Resource};
use crate::base::stop::{Stop, StopKind, cancelled};
use crate::budget::{BudgetStack, Hold, InStore, Needs, Stake};
use crate::journal::Record;
use crate::journal::backend::{self, Errand, Ledger, NewHold};
use crate::model::rate_limiter::{Permit, Throttled};
use crate::observe;

/// A call that other processes keep from a pool asks again after up to this many steps of this length.
const POLL_STEP: Duration = Duration::from_millis(20);
const MAX_POLL_STEPS: u32 = 25;
/// Everyone waits for a probe, so one whose own budget or key keeps it longer than this leaves its turn to another.
const PROBE_PATIENCE: Duration = Duration::from_secs(1);
/// How much of a pool's cap may be held by calls to an endpoint that is oddly silent, before it is probed.
const MAX_SHARE_IN_SILENCE: f64 = 0.02;

const KEPT_AWAY: Clearance<'static> = Clearance::Blocked(Obstacle::Outage { failed_probes: 0 });

/// What an attempt asks clearance for.
pub(super) struct Terms<'a> {
    pub needs: &'a Needs,
    pub policy: &'a RetryPolicy<'a>,
    /// The provider could count the request, and has not been asked to.
    pub is_countable: bool,
}

impl Terms<'_> {
    /// Whether the call keeps away from an endpoint that is down: to spare a pool, or to leave its fallback a cap's room.
    pub(super) fn heeds_breaker(&self, budgets: &BudgetStack) -> bool {
        match budgets.stake_in(self.needs.whole.full()) {
            Stake::Pool => true,
            Stake::Run => self.policy.has_fallback_for_outage(),
            Stake::Nobody => false,
        }
    }
}

pub(super) enum Clearance<'a> {
    Granted(Box<Hold>, Permit<'a>),
    /// The key is paused for this long, which is more than the call will wait.
    Throttled(Duration),
    Blocked(Obstacle),
}

/// What must be seen to before an attempt is made anew.
#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    /// It does not fit by its bytes, and might by a count.
    Uncounted,
    /// The endpoint is down. So many probes of it are known to have failed.
    Outage { failed_probes: u32 },
}

/// What the store says to a hold that this process has granted.
enum StoreVerdict {
    Held,
    /// A pool stands otherwise than was known here, and the books have learnt of that.
    Overtaken,
    /// Other processes hold or claim the pool.
    Busy,
    Blocked(Obstacle),
}

impl<'a> Attempt<'a> {
    pub(super) async fn get_clearance(&mut self, terms: &Terms<'_>) -> Result<Clearance<'a>, Stop> {
        let effects = self.effects;
        let budgets = &effects.limits.budgets;

        // Since this process last heard, a cap may have been raised or a credit given.
        if self.row.is_some() && budgets.has_short_pool(terms.needs) {
            Box::pin(effects.look_at_pools()).await?;
        }

        let give_up_at = (self.purpose == Purpose::Probe).then(|| Instant::now() + PROBE_PATIENCE);
        let mut wait_span = None;
        let mut polls = 0;
        loop {
            let clearance = match give_up_at {
                None => self.clear_in_process(terms, &mut wait_span).await?,
                Some(time) if time <= Instant::now() => KEPT_AWAY,
                Some(time) => {
                    let clearing = Box::pin(self.clear_in_process(terms, &mut wait_span));
                    timeout_at(time, clearing).await.unwrap_or(Ok(KEPT_AWAY))?
                }
            };
            let Clearance::Granted(mut hold, permit) = clearance else {
                return Ok(clearance);
            };

            match self.hold_in_store(&mut hold, terms).await? {
                StoreVerdict::Held => return Ok(Clearance::Granted(hold, permit)),
                StoreVerdict::Blocked(obstacle) => return Ok(Clearance::Blocked(obstacle)),
                StoreVerdict::Overtaken => {}
                StoreVerdict::Busy => {
                    // The hold here is kept meanwhile, so that only a few calls poll.
                    drop(permit);
                    polls = MAX_POLL_STEPS.min(polls + 1);
                    sleep(POLL_STEP * fastrand::u32(1..=polls)).await;
                }
            }
        }
    }

    async fn clear_in_process(
        &self,
        terms: &Terms<'_>,
        wait_span: &mut Option<Span>,
    ) -> Result<Clearance<'a>, Stop> {
        if self.is_kept_away(terms) {
            return Ok(KEPT_AWAY);
        }
        let Some(hold) = self.reserve(terms, wait_span).await? else {
            return Ok(Clearance::Blocked(Obstacle::Uncounted));
        };

        let limiter = &self.model.limiter;
        let permit = match limiter
            .enter(terms.policy.first_asked, terms.policy.patience())
            .await
        {
            Ok(permit) => permit,
            Err(Throttled(pause)) => return Ok(Clearance::Throttled(pause)),
        };

        // The breaker may have opened while the call waited.
        if self.is_kept_away(terms) {
            return Ok(KEPT_AWAY);
        }
        Ok(Clearance::Granted(hold, permit))
    }

    fn is_kept_away(&self, terms: &Terms<'_>) -> bool {
        if self.purpose == Purpose::Probe {
            return false;
        }
        let budgets = &self.effects.limits.budgets;
        let breaker = &self.model.breaker;

        // Money alone counts, since a model that is free may well be one that answers a single call at a time.
        let is_much = |held: Amount| {
            let money = Amount::only(Resource::Cost, held[Resource::Cost]);
            budgets.share_of_pools(money) > MAX_SHARE_IN_SILENCE
        };
        if breaker.open_if_silent(is_much) {
            self.effects.telemetry.fell_silent(&self.model.config.info);
        }
        breaker.is_open() && terms.heeds_breaker(budgets)
    }

    /// A hold in this process. Nothing if the request should be counted first.
    async fn reserve(
        &self,
        terms: &Terms<'_>,
        wait_span: &mut Option<Span>,
    ) -> Result<Option<Box<Hold>>, Stop> {
        let effects = self.effects;
        let budgets = &effects.limits.budgets;
        if terms.is_countable && !budgets.can_afford(terms.needs) {
            return Ok(None);
        }

        let reserving = budgets.reserve(
            terms.needs,
            || caller(effects, self.model),
            |scope, crowding| {
                wait_span.replace(observe::wait_span(&effects.telemetry, scope));
                if let Some(crowding) = crowding
                    && !effects
                        .run
                        .plan
                        .has_told_of_crowding
                        .swap(true, Ordering::Relaxed)
                {
                    effects.telemetry.crowded(&crowding, self.model);
                }
            },
        );
        // Others may have spent the room while it waited.
        match reserving.await {
            Ok(hold) if terms.is_countable && hold.is_shrunk() => Ok(None),
            Err(stop)
                if terms.is_countable
                    && matches!(stop.kind(), StopKind::Cost | StopKind::Tokens) =>
            {
                Ok(None)
            }
            reserved => Ok(Some(Box::new(reserved?))),
        }
    }

    /// Writes the attempt's row, with the hold as its usage, in one transaction with the pools' holds.
    async fn hold_in_store(
        &mut self,
        hold: &mut Hold,
        terms: &Terms<'_>,
    ) -> Result<StoreVerdict, Stop> {
        let effects = self.effects;
        let Some(journal) = effects.journal() else {
            return Ok(StoreVerdict::Held);
        };
        let errand = self.errand(hold, terms);
        let Some(row) = &mut self.row else {
            return Ok(StoreVerdict::Held);
        };
        row.call.usage = at_the_hold(hold);
        row.pools = Some(hold.draws());

        let record = Record::Call(row.call.clone());
        let new_hold = NewHold {
            row: journal.row(row.key.clone(), &effects.agent, Duration::ZERO, record),
            amount: hold.amount,
            pools: hold.draws(),
            ahead: hold.ahead,
            is_first: hold.need.is_first,
            errand,
        };
        let breaker = &self.model.breaker;
        let era = breaker.era();
        let written = journal.write(Some(Ledger::Hold(new_hold))).await?;
        let has_news = effects.limits.budgets.learn(&written.standings);

        if written.hold == backend::Hold::Granted {
            hold.in_store = InStore::Held;
        } else {
            row.pools = None;
        }
        match written.hold {
            backend::Hold::Granted => Ok(StoreVerdict::Held),
            backend::Hold::NoRoom if has_news => Ok(StoreVerdict::Overtaken),
            backend::Hold::NoRoom => Ok(StoreVerdict::Busy),
            backend::Hold::Outage { failed_probes } => {
                breaker.open(era, "another process's call of unknown cost".into());
                Ok(StoreVerdict::Blocked(Obstacle::Outage { failed_probes }))
            }
            backend::Hold::Cancelled => Err(cancelled()),
        }
    }

    fn errand(&self, hold: &Hold, terms: &Terms<'_>) -> Option<Errand> {
        let endpoint = self.model.breaker.endpoint.clone()?;
        if self.purpose == Purpose::Probe {
            let time = hold.amount.time();
            return Some(Errand::Probe { endpoint, time });
        }
        let heeds_breaker = terms.heeds_breaker(&self.effects.limits.budgets);
        heeds_breaker.then_some(Errand::Call { endpoint })
    }
}
