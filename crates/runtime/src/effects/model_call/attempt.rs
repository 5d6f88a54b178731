//! One attempt at a model call: get clearance for it, send it, and settle.
//!
//! However it ends, what it cost is on the books, in the journal and in the report.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tracing::{Instrument, Span};

use super::clearance::{Clearance, Obstacle, Terms};
use super::finding::tell_breaker;
use super::retry::{Failure, Setback};
use super::{caller, charge};
use crate::base::Name;
use crate::base::amount::{Amount, Resource, Totals};
use crate::base::key::Key;
use crate::base::money::Usd;
use crate::base::spend::Charge;
use crate::base::stop::Stop;
use crate::base::tokens::Tokens;
use crate::base::usage::Usage;
use crate::budget::{Draw, Hold, InStore, Stake};
use crate::effects::Effects;
use crate::journal::backend::{Finding, Ledger, Settlement};
use crate::journal::{Asked, CallRow, Layout, Record};
use crate::model::breaker::Era;
use crate::model::rate_limiter::Permit;
use crate::model::{Finish, ModelError, ModelErrorKind, Reply};
use crate::observe::{self, Measurement};
use crate::plan::PlannedModel;
use crate::report::Tally;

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

/// An attempt that no stop has ended.
pub(super) enum Attempted<A> {
    Answered(A),
    Failed(Failure),
    /// It has left no row and cost nothing.
    Unsent(Obstacle),
}

/// Why an attempt is made.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// For its answer. If the provider has counted the request, this is its count.
    Answer { counted: Option<u64> },
    /// To find out whether the endpoint is back.
    Probe,
}

/// What an attempt's row says that it asked.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub asked: Asked<'a>,
    pub layout: Layout,
    pub purpose: Purpose,
}

/// It outlives a request that is cut short, so that the request can still be charged.
pub(super) struct Attempt<'a> {
    pub effects: &'a Effects,
    pub model: &'a PlannedModel,
    pub purpose: Purpose,
    number: u32,
    /// Nothing in a run with no store.
    pub row: Option<AttemptRow>,
    /// Nothing until the request is about to be sent.
    pub hold: Option<Box<Hold>>,
    span: Span,
    /// What it has been charged without knowing what it used.
    pub lost: Amount,
}

pub(super) struct AttemptRow {
    pub key: String,
    pub call: Box<CallRow>,
    /// The pools that the store may hold, along with this row. If there are any, the row must be ended.
    pub pools: Option<Vec<Draw>>,
}

/// What an attempt is charged.
struct Bill {
    usage: Usage,
    time: Duration,
    charge: Charge,
}

impl<'a> Attempt<'a> {
    pub(super) fn new(
        effects: &'a Effects,
        model: &'a PlannedModel,
        key: &Key,
        number: u32,
        subject: Subject<'_>,
    ) -> Self {
        let row = effects.journal_to_write().map(|journal| AttemptRow {
            key: key.attempt(number),
            call: Box::new(CallRow {
                model: model.config.info.label(),
                digest: journal.digest(subject.asked),
                layout: subject.layout,
                bytes: subject.asked.bytes,
                usage: Usage::default(),
                reply: None,
                error: None,
                overflowed: false,
                is_probe: subject.purpose == Purpose::Probe,
                counted: match subject.purpose {
                    Purpose::Answer { counted } => counted,
                    Purpose::Probe => None,
                },
                fault: None,
            }),
            pools: None,
        });
        Self {
            effects,
            model,
            purpose: subject.purpose,
            number,
            row,
            hold: None,
            span: Span::none(),
            lost: Amount::default(),
        }
    }

    pub(super) async fn make<E: Exchange>(
        &mut self,
        exchange: &mut E,
        terms: &Terms<'_>,
        tally: &mut Tally,
    ) -> Result<Attempted<E::Answer>, Stop> {
        let (outcome, era) = self.clear_and_send(exchange, terms).await;

        let bill = self.bill_for(&outcome);
        // Before the hold is settled, since that lets the next call in.
        let finding = tell_breaker(self, &outcome, &bill.charge, era, terms);
        let recorded = match self.row.take() {
            Some(mut row) if row.pools.is_some() => {
                describe(&mut row.call, &outcome, &bill);
                Box::pin(self.settle_in_store(row, &bill, finding)).await
            }
            _ => Ok(()),
        };
        self.settle(&bill.charge);
        charge(self.effects, tally, bill.usage);
        self.observe(&outcome, &bill.usage, bill.time, exchange.first_text());
        recorded?;

        let attempted = outcome?;
        match self.budget_stop(&attempted) {
            Some(stop) => Err(stop),
            None => Ok(attempted),
        }
    }

    /// Also gives the era of the breaker in which the request was sent.
    async fn clear_and_send<E: Exchange>(
        &mut self,
        exchange: &mut E,
        terms: &Terms<'_>,
    ) -> (Result<Attempted<E::Answer>, Stop>, Era) {
        let effects = self.effects;
        let clearance = {
            // Pinned here, or each future that it passes through would keep room for a copy.
            let clearing = pin!(self.get_clearance(terms));
            effects.interruptible(clearing).await
        };
        let era = self.model.breaker.era();

        let outcome = match clearance {
            Ok(Clearance::Granted(hold, permit)) => {
                let amount = hold.amount;
                let is_pooled = || effects.limits.budgets.stake_in(amount) == Stake::Pool;
                let sending = pin!(self.send(exchange, hold, permit));
                effects.interruptible_once_sent(sending, is_pooled).await
            }
            Ok(Clearance::Throttled(pause)) => Ok(Attempted::Failed(throttled(pause).into())),
            Ok(Clearance::Blocked(obstacle)) => Ok(Attempted::Unsent(obstacle)),
            Err(stop) => Err(stop),
        };
        (outcome, era)
    }

    async fn send<E: Exchange>(
        &mut self,
        exchange: &mut E,
        hold: Box<Hold>,
        permit: Permit<'_>,
    ) -> Result<Attempted<E::Answer>, Stop> {
        let hold = self.hold.insert(hold);

        // The store may have taken long, and nothing is sent for a caller who has gone meanwhile.
        self.effects.check_not_interrupted()?;

        let within = &self.effects.telemetry;
        self.span = observe::call_span(within, &self.model.config, hold.output, self.number);
        if self.purpose == Purpose::Probe {
            observe::mark_probe(&self.span);
        }
        hold.sent = Some(Instant::now());
        self.model.breaker.note_sent(hold.amount);

        let time = hold.amount.time();
        let sending = exchange
            .send(hold, &self.span)
            .instrument(self.span.clone());
        let result = timeout(time, sending).await;

        let mut error = match result.unwrap_or_else(|_| Err(timed_out(time))) {
            Ok(answer) => {
                permit.accepted();
                return Ok(Attempted::Answered(answer));
            }
            Err(error) => error,
        };
        if !self.model.config.bills_failures {
            error = error.free_if_gateways();
        }
        let setback = if error.kind() == ModelErrorKind::RateLimit {
            Setback::Throttle(permit.throttled(error.retry_after))
        } else {
            permit.accepted();
            Setback::Fault
        };
        Ok(Attempted::Failed(Failure { error, setback }))
    }

    fn sent(&self) -> Option<Instant> {
        self.hold.as_ref()?.sent
    }

    /// What was metered, or else the hold if the provider may bill the attempt. Time is never charged past the hold.
    fn bill_for(&self, outcome: &Result<Attempted<impl Answer>, Stop>) -> Bill {
        let (Some(hold), Some(sent)) = (&self.hold, self.sent()) else {
            return Bill {
                usage: Usage::default(),
                time: Duration::ZERO,
                charge: Charge::default(),
            };
        };
        let info = &self.model.config.info;
        let metered =
            |tokens: &Tokens| Usage::of_call(tokens, info.cost(tokens), false).against(hold.amount);

        let known: Result<Usage, String> = match outcome {
            Ok(Attempted::Answered(answer)) => match answer.tokens() {
                Some(tokens) => Ok(metered(&tokens)),
                None => Err("a reply with no usage".into()),
            },
            Ok(Attempted::Failed(Failure { error, .. })) if error.billed => {
                error.usage().map(metered).ok_or_else(|| error.in_brief())
            }
            // A throttled request does not even count as a call.
            Ok(
                Attempted::Failed(Failure {
                    setback: Setback::Throttle(_),
                    ..
                })
                | Attempted::Unsent(_),
            ) => Ok(Usage::default()),
            Ok(Attempted::Failed(_)) => {
                Ok(Usage::of_call(&Tokens::default(), Some(Usd::ZERO), false))
            }
            Err(_interrupted) => Err("a reply that was not awaited".into()),
        };
        let (usage, fault) = match known {
            Ok(usage) => (usage, None),
            Err(fault) => (
                at_the_hold(hold),
                Some(format!("{fault} from `{}`", info.label()).into()),
            ),
        };

        let time = sent.elapsed();
        let used = usage.amount(time.min(hold.amount.time()));
        Bill {
            usage,
            time,
            charge: Charge { used, fault },
        }
    }

    /// Writes the row as it ended, in one transaction with the pools' settlement.
    async fn settle_in_store(
        &mut self,
        row: AttemptRow,
        bill: &Bill,
        finding: Option<(Name, Finding)>,
    ) -> Result<(), Stop> {
        let Some(journal) = self.effects.journal() else {
            return Ok(());
        };
        let record = Record::Call(row.call);
        journal.note(row.key.clone(), &self.effects.agent, bill.time, record);

        let settlement = Settlement {
            row: row.key,
            charge: bill.charge.clone(),
            pools: row.pools.unwrap_or_default(),
            finding,
        };
        let written = journal.write(Some(Ledger::Settle(settlement))).await?;
        self.effects.limits.budgets.learn(&written.standings);
        if let Some(hold) = &mut self.hold {
            hold.in_store = InStore::Settled;
        }
        Ok(())
    }

    fn settle(&mut self, charge: &Charge) {
        let Some(hold) = &mut self.hold else {
            return;
        };
        if charge.fault.is_some() {
            self.lost = charge.used;
        }
        for crossing in hold.settle(charge, self.effects.limits().warn_at) {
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
            Ok(Attempted::Unsent(_)) => (None, None),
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
            Attempted::Failed(failure) if self.was_out_of_time(hold, failure) => {
                hold.out_of_time(&caller(self.effects, self.model))
            }
            _ => None,
        }
    }

    /// Whether the call timed out because a pool had little time left.
    pub(super) fn was_out_of_time(&self, hold: &Hold, failure: &Failure) -> bool {
        hold.is_hurried()
            && failure.error.kind() == ModelErrorKind::Timeout
            && self
                .sent()
                .is_some_and(|sent| sent.elapsed() >= hold.amount.time())
    }
}

/// Puts what came of an attempt in its row.
fn describe(row: &mut CallRow, outcome: &Result<Attempted<impl Answer>, Stop>, bill: &Bill) {
    row.usage = bill.usage;
    row.fault.clone_from(&bill.charge.fault);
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
        Ok(Attempted::Unsent(_)) => {}
        Err(stop) => row.error = Some(stop.to_string()),
    }
}

/// The charge for a call whose usage nobody knows.
pub(super) fn at_the_hold(hold: &Hold) -> Usage {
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
