//! One attempt at a model call: hold its worst case, pass the rate limiter, send it, and settle.
//!
//! However it ends, what it cost is on the books, in the journal and in the report.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tracing::{Instrument, Span};

use super::retry::{Failure, RetryPolicy};
use super::{caller, charge};
use crate::base::amount::{Amount, Resource, Totals};
use crate::base::key::Key;
use crate::base::money::Usd;
use crate::base::stop::{Scope, Stop, cancelled};
use crate::base::tokens::Tokens;
use crate::base::usage::Usage;
use crate::budget::{Draw, Hold, Needs};
use crate::effects::Effects;
use crate::journal::backend::{self, Ledger};
use crate::journal::{Asked, CallRow, Layout, Record};
use crate::model::rate_limiter::{Permit, Throttled};
use crate::model::{Finish, ModelError, ModelErrorKind, Reply};
use crate::observe::{self, Measurement};
use crate::plan::PlannedModel;
use crate::report::Tally;

/// A call that other processes keep from a pool asks again after up to this many steps of this length.
const POLL_STEP: Duration = Duration::from_millis(20);
const MAX_POLL_STEPS: u32 = 12;

/// What an attempt sends and gets back: a chat, or texts to embed.
pub(super) trait Exchange {
    type Answer: Answer;

    /// Sends the request, asking for no more than `hold` pays for.
    async fn send(&mut self, hold: &Hold, span: &Span) -> Result<Self::Answer, ModelError>;

    /// How long after it was sent the first text came.
    fn first_text(&self) -> Option<Duration> {
        None
    }
}

pub(super) trait Answer {
    /// What the provider metered.
    fn tokens(&self) -> Option<Tokens>;

    /// The reply, if a chat model gave this answer.
    fn as_reply(&self) -> Option<&Reply>;
}

/// An attempt that ran its course.
pub(super) enum Attempted<A> {
    Answered(A),
    Failed(Failure),
}

/// It outlives a request that is cut short, so that the request can still be charged.
pub(super) struct Attempt<'a> {
    effects: &'a Effects,
    model: &'a PlannedModel,
    number: u32,
    /// Nothing in a run with no store.
    row: Option<AttemptRow>,
    /// Nothing until the request is about to be sent.
    hold: Option<Hold>,
    span: Span,
}

struct AttemptRow {
    key: String,
    call: Box<CallRow>,
    /// The pools that the store has been asked to hold, along with this row.
    pools: Option<Vec<Draw>>,
}

impl AttemptRow {
    /// If so, it must be ended, whatever the store has answered.
    fn may_be_written(&self) -> bool {
        self.pools.is_some()
    }
}

#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
enum Clearance<'a> {
    Granted(Hold, Permit<'a>),
    /// The key is paused for this long, which is more than the call will wait.
    Throttled(Duration),
}

/// What the store says to a hold that this process has granted.
enum StoreVerdict {
    Held,
    /// A pool has less than was known here, and the books have learnt of that.
    Overtaken,
    /// Other processes hold the pool.
    Busy,
}

impl<'a> Attempt<'a> {
    pub(super) fn new(
        effects: &'a Effects,
        model: &'a PlannedModel,
        key: &Key,
        number: u32,
        asked: Asked<'_>,
        layout: Layout,
    ) -> Self {
        let row = effects.journal().map(|journal| AttemptRow {
            key: key.attempt(number),
            call: Box::new(CallRow {
                model: model.config.info.label(),
                digest: journal.digest(asked),
                layout,
                usage: Usage::default(),
                reply: None,
                error: None,
                overflowed: false,
            }),
            pools: None,
        });
        Self {
            effects,
            model,
            number,
            row,
            hold: None,
            span: Span::none(),
        }
    }

    pub(super) async fn make<E: Exchange>(
        &mut self,
        exchange: &mut E,
        needs: &Needs,
        policy: &RetryPolicy<'_>,
        tally: &mut Tally,
    ) -> Result<Attempted<E::Answer>, Stop> {
        let effects = self.effects;
        let outcome = {
            // Pinned here, or each future that it passes through would keep room for a copy.
            let sending = pin!(self.send(exchange, needs, policy));
            effects.interruptible(sending).await
        };

        let usage = self.usage_of(&outcome);
        let time = self.sent().map_or(Duration::ZERO, |sent| sent.elapsed());
        let recorded = match self.row.take() {
            Some(mut row) if row.may_be_written() => {
                describe(&mut row.call, &outcome, usage);
                Box::pin(self.settle_in_store(row, time)).await
            }
            _ => Ok(()),
        };
        self.settle(usage, time);
        charge(effects, tally, usage);
        self.observe(&outcome, &usage, time, exchange.first_text());
        recorded?;

        let attempted = outcome?;
        match self.budget_stop(&attempted) {
            Some(stop) => Err(stop),
            None => Ok(attempted),
        }
    }

    async fn send<E: Exchange>(
        &mut self,
        exchange: &mut E,
        needs: &Needs,
        policy: &RetryPolicy<'_>,
    ) -> Result<Attempted<E::Answer>, Stop> {
        let (hold, permit) = match self.admit(needs, policy).await? {
            Clearance::Granted(hold, permit) => (self.hold.insert(hold), permit),
            Clearance::Throttled(pause) => return Ok(Attempted::Failed(throttled(pause).into())),
        };

        // The store may have taken long, and nothing is sent for a caller who has gone meanwhile.
        self.effects.check_not_interrupted()?;

        let parent = self.effects.telemetry.span();
        self.span = observe::call_span(parent, &self.model.config, hold.output, self.number);
        hold.sent = Some(Instant::now());

        let time = hold.amount.time();
        let sending = exchange
            .send(hold, &self.span)
            .instrument(self.span.clone());
        let result = timeout(time, sending).await;

        Ok(match result.unwrap_or_else(|_| Err(timed_out(time))) {
            Err(error) if error.kind() == ModelErrorKind::RateLimit => {
                let pause = Some(permit.throttled(error.retry_after));
                Attempted::Failed(Failure { error, pause })
            }
            Err(error) => {
                permit.accepted();
                Attempted::Failed(error.into())
            }
            Ok(answer) => {
                permit.accepted();
                Attempted::Answered(answer)
            }
        })
    }

    /// Waits for a hold in this process, a place at the rate limiter, and then the same hold in the store.
    async fn admit(
        &mut self,
        needs: &Needs,
        policy: &RetryPolicy<'_>,
    ) -> Result<Clearance<'a>, Stop> {
        let effects = self.effects;
        let model = self.model;
        let mut wait_span = None;
        let mut polls = 0;
        loop {
            let on_wait = |scope: &Scope| {
                wait_span.replace(observe::wait_span(effects.telemetry.span(), scope));
            };
            let budgets = &effects.limits.budgets;
            let reserving = budgets.reserve(needs, || caller(effects, model), on_wait);
            let hold = reserving.await?;

            let entering = model.limiter.enter(policy.first_asked, policy.patience());
            let permit = match entering.await {
                Ok(permit) => permit,
                Err(Throttled(pause)) => return Ok(Clearance::Throttled(pause)),
            };

            match self.hold_in_store(&hold).await? {
                StoreVerdict::Held => return Ok(Clearance::Granted(hold, permit)),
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

    /// Writes the attempt's row, with the hold as its usage, in one transaction with the pools' holds.
    async fn hold_in_store(&mut self, hold: &Hold) -> Result<StoreVerdict, Stop> {
        let effects = self.effects;
        let (Some(journal), Some(row)) = (effects.journal(), &mut self.row) else {
            return Ok(StoreVerdict::Held);
        };
        row.call.usage = at_the_hold(hold);
        row.pools = Some(hold.draws());

        let record = Record::Call(row.call.clone());
        let ledger = Ledger::Hold {
            row: journal.row(row.key.clone(), &effects.agent, Duration::ZERO, record),
            amount: hold.amount,
            pools: hold.draws(),
        };
        let written = journal.write(Some(ledger)).await?;
        let has_news = effects.limits.budgets.learn(&written.spent);

        match written.hold {
            backend::Hold::Granted => Ok(StoreVerdict::Held),
            backend::Hold::NoRoom if has_news => Ok(StoreVerdict::Overtaken),
            backend::Hold::NoRoom => Ok(StoreVerdict::Busy),
            backend::Hold::Cancelled => {
                row.pools = None;
                Err(cancelled())
            }
        }
    }

    fn sent(&self) -> Option<Instant> {
        self.hold.as_ref()?.sent
    }

    /// What the attempt is charged: what was metered, or else its hold if the provider may bill it.
    fn usage_of(&self, outcome: &Result<Attempted<impl Answer>, Stop>) -> Usage {
        let Some(hold) = self.hold.as_ref().filter(|hold| hold.sent.is_some()) else {
            return Usage::default();
        };
        let metered = match outcome {
            Ok(Attempted::Answered(answer)) => answer.tokens(),
            Ok(Attempted::Failed(failure)) if failure.error.billed => {
                failure.error.usage().cloned()
            }
            // A throttled request does not even count as a call.
            Ok(Attempted::Failed(Failure { pause: Some(_), .. })) => return Usage::default(),
            Ok(Attempted::Failed(_)) => {
                return Usage::of_call(&Tokens::default(), Some(Usd::ZERO), false);
            }
            Err(_interrupted) => None,
        };
        match metered {
            Some(tokens) => {
                let cost = self.model.config.info.cost(&tokens);
                Usage::of_call(&tokens, cost, false).against(hold.amount)
            }
            None => at_the_hold(hold),
        }
    }

    /// Writes the row as it ended, in one transaction with the pools' settlement.
    async fn settle_in_store(&mut self, row: AttemptRow, time: Duration) -> Result<(), Stop> {
        let Some(journal) = self.effects.journal() else {
            return Ok(());
        };
        let used = match &self.hold {
            Some(hold) => used_of(hold, row.call.usage, time),
            None => Amount::default(),
        };
        let record = Record::Call(row.call);
        journal.note(row.key.clone(), &self.effects.agent, time, record);

        let ledger = Ledger::Settle {
            row: row.key,
            used,
            pools: row.pools.unwrap_or_default(),
        };
        let written = journal.write(Some(ledger)).await?;
        self.effects.limits.budgets.learn(&written.spent);
        if let Some(hold) = &mut self.hold {
            hold.is_in_pools = true;
        }
        Ok(())
    }

    fn settle(&mut self, usage: Usage, time: Duration) {
        let Some(hold) = &mut self.hold else {
            return;
        };
        let used = used_of(hold, usage, time);
        for crossing in hold.settle(used, self.effects.limits().warn_at) {
            self.effects.telemetry.budget_warning(crossing);
        }
    }

    /// Ends the span, and measures the call and the pools, if the request was sent.
    fn observe(
        &mut self,
        outcome: &Result<Attempted<impl Answer>, Stop>,
        usage: &Usage,
        time: Duration,
        first_text: Option<Duration>,
    ) {
        if self.sent().is_none() {
            return;
        }
        let span = std::mem::replace(&mut self.span, Span::none());
        let (reply, error) = match outcome {
            Ok(Attempted::Answered(answer)) => (answer.as_reply(), None),
            Ok(Attempted::Failed(Failure { error, .. })) => {
                (None, Some((error.kind().as_str(), error.to_string())))
            }
            Err(stop) => (None, Some((stop.kind().as_str(), stop.to_string()))),
        };
        observe::end_call(&span, reply, usage, first_text);
        if let Some((kind, words)) = &error {
            observe::mark_failed(&span, kind, words);
        }

        let info = &self.model.config.info;
        observe::measure(|take| {
            take(Measurement::Call {
                agent: &self.effects.agent,
                provider: observe::provider_name(&info.provider),
                model: &info.name,
                time,
                first_text,
                usage,
                error: error.map(|(kind, _)| kind),
            });
            for (name, spent, left) in self.effects.limits.budgets.pools() {
                take(Measurement::Pool {
                    name,
                    spent: Totals(spent),
                    left: Totals(left),
                    capped: Resource::ALL.map(|resource| left[resource] != Amount::UNLIMITED),
                });
            }
        });
    }

    /// The stop for a reply that was cut, or timed out, because a budget allowed it no more.
    fn budget_stop(&self, attempted: &Attempted<impl Answer>) -> Option<Stop> {
        let hold = self.hold.as_ref()?;
        match attempted {
            Attempted::Answered(answer) if answer.as_reply()?.finish == Finish::Length => {
                hold.cut_short(&caller(self.effects, self.model))
            }
            Attempted::Failed(Failure { error, .. })
                if error.kind() == ModelErrorKind::Timeout
                    && hold.sent?.elapsed() >= hold.amount.time() =>
            {
                hold.out_of_time(&caller(self.effects, self.model))
            }
            _ => None,
        }
    }
}

/// Puts what came of an attempt in its row.
fn describe(row: &mut CallRow, outcome: &Result<Attempted<impl Answer>, Stop>, usage: Usage) {
    row.usage = usage;
    match outcome {
        Ok(Attempted::Answered(answer)) => match answer.as_reply() {
            Some(reply) => match &reply.finish {
                Finish::Complete | Finish::Paused => row.reply = Some(reply.clone()),
                Finish::Length => row.error = Some("The reply was cut at its output cap.".into()),
                Finish::Refusal(words) => row.error = Some(format!("Refused: {words}")),
            },
            // Vectors are not kept, but a row with no reply would read as still in flight.
            None => row.reply = Some(Reply::default().with_usage(answer.tokens())),
        },
        Ok(Attempted::Failed(Failure { error, .. })) => {
            row.error = Some(error.to_string());
            row.overflowed = error.kind() == ModelErrorKind::ContextOverflow;
        }
        Err(stop) => row.error = Some(stop.to_string()),
    }
}

/// What replaces a hold. Time is never charged past it.
fn used_of(hold: &Hold, usage: Usage, time: Duration) -> Amount {
    usage.amount(time.min(hold.amount.time()))
}

/// The charge for a call whose usage nobody knows.
fn at_the_hold(hold: &Hold) -> Usage {
    let tokens = hold.need.passes.billed(hold.need.input, hold.output);
    let cost = hold.need.rates.map(|_| Totals(hold.amount).cost());
    Usage::of_call(&tokens, cost, true)
}

fn throttled(pause: Duration) -> ModelError {
    let message = format!(
        "the key is rate-limited for {} more seconds; try later, or set `requests_per_minute`",
        pause.as_secs().max(1)
    );
    ModelError::new(ModelErrorKind::RateLimit, message)
}

fn timed_out(time: Duration) -> ModelError {
    let time = humantime::format_duration(time);
    let message = format!("no whole reply within {time}; raise the model's `timeout`");
    ModelError::new(ModelErrorKind::Timeout, message)
}
