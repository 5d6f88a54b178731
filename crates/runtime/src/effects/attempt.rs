//! One attempt at a model call: hold its worst case, pass the limiter, send it, and settle.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tracing::{Instrument, Span};

use super::branch::Branch;
use super::call::Call;
use crate::base::TARGET;
use crate::base::amount::{Amount, Resource, Totals};
use crate::base::key::Key;
use crate::base::money::Usd;
use crate::base::stop::{Scope, Stop};
use crate::base::tokens::Tokens;
use crate::base::usage::Usage;
use crate::budget::{Hold, Needs};
use crate::journal::backend::Ledger;
use crate::journal::{CallRow, Record};
use crate::model::ToolSpec;
use crate::model::mend::{Shown, mend};
use crate::model::rate_limiter::Throttled;
use crate::model::thought::ThoughtFilter;
use crate::model::{Draft, Finish, ModelError, ModelErrorKind, ModelRequest, Reply};
use crate::observe::{self, Measurement};
use crate::plan::PlannedModel;
use crate::report::event::{DraftOutcome, Event};

/// A call that other processes keep from a pool asks again after up to this many steps of this length.
const POLL_STEP: Duration = Duration::from_millis(20);
const MAX_POLL_STEPS: u32 = 12;

/// A reply is boxed, since each future that it passes through keeps room for it.
type Answer = Result<Box<Reply>, ModelError>;

/// An attempt that ran its course.
struct Attempt {
    result: Answer,
    usage: Usage,
    /// How long a rate limit has shut the limiter for.
    pause: Option<Duration>,
}

/// What outlives an attempt that is cut short, so that it can still be charged.
struct Flight {
    hold: Option<Hold>,
    span: Span,
    first_text: Option<Duration>,
    shown: Shown,
    /// The output cap that the settings allow. A smaller one is all that the window has room for.
    output_cap: u64,
    /// Its row and that row's key, where the run has a journal.
    row: Option<(String, Box<CallRow>)>,
    /// The row may have been written.
    has_begun: bool,
}

impl Branch {
    /// The model's result, and the pause if it drew a rate limit. Whatever happens, what it cost is on the books.
    pub(super) async fn attempt(
        &mut self,
        call: &mut Call,
        model: &PlannedModel,
        key: &Key,
        number: u32,
    ) -> Result<(Answer, Option<Duration>), Stop> {
        let (needs, streams, patience) = (
            self.needs(call),
            call.streams,
            (call.asked_at, self.patience(call, model)),
        );
        let hosted = call.hosted(&model.config.info, u32::MAX);
        let is_hosted = |tool: &ToolSpec| hosted.iter().any(|(spec, _)| spec.is(tool));
        let mut request = ModelRequest {
            agent: self.visit.agent.clone(),
            system: call.system.clone(),
            messages: std::mem::take(&mut call.view.messages),
            tools: call
                .tools
                .iter()
                .filter(|tool| !is_hosted(tool))
                .cloned()
                .collect(),
            // A forced choice is among functions, and would keep the model from a hosted tool.
            tool_required: call.tool_required && hosted.is_empty(),
            hosted,
            output_schema: call
                .output_schema
                .as_ref()
                .map(|schema| schema.json.clone()),
            max_output_tokens: needs.whole.output,
            reuse: call.reuse,
            sampling: model.config.sampling.clone(),
        };
        let row = self.journal().map(|journal| {
            let row = CallRow {
                model: model.config.info.label(),
                print: journal.print(&call.system, &call.tools, call.view.shown()),
                layout: call.layout,
                usage: Usage::default(),
                reply: None,
                error: None,
                overflowed: false,
            };
            (key.attempt(number), Box::new(row))
        });
        let mut flight = Flight {
            hold: None,
            span: Span::none(),
            first_text: None,
            shown: Shown::Stands,
            output_cap: call.output_cap(&model.config),
            row,
            has_begun: false,
        };
        // Pinned here, or each future that it passes through would keep room for a copy.
        let attempt = self
            .interruptible(std::pin::pin!(self.send(
                &mut request,
                model,
                &needs,
                &mut flight,
                (number, streams, patience)
            )))
            .await;
        call.view.messages = request.messages;

        let usage = match (&attempt, &flight.hold) {
            (Ok(attempt), _) => attempt.usage,
            (Err(_), Some(hold)) if hold.sent.is_some() => at_the_hold(hold),
            (Err(_), _) => Usage::default(),
        };
        let result = attempt.as_ref().map(|attempt| &attempt.result);
        let time = flight
            .hold
            .as_ref()
            .and_then(|hold| hold.sent)
            .map_or(Duration::ZERO, |sent| sent.elapsed());
        let recorded = if flight.has_begun {
            Box::pin(self.record_end(&mut flight, usage, time, result)).await
        } else {
            Ok(())
        };
        self.book(model, &mut flight, (usage, time), result);
        self.visit.has_draft |= streams && flight.first_text.is_some();
        recorded?;
        let Attempt { result, pause, .. } = attempt?;
        let budget_stop = flight.hold.as_ref().and_then(|hold| match &result {
            Ok(reply) if reply.finish == Finish::Length => hold.cut_short(&self.caller(model)),
            Err(error)
                if error.kind() == ModelErrorKind::Timeout
                    && hold.sent?.elapsed() >= hold.amount.time() =>
            {
                hold.out_of_time(&self.caller(model))
            }
            _ => None,
        });
        if let Some(stop) = budget_stop {
            return Err(stop);
        }
        if flight.shown == Shown::IsWrong {
            self.end_draft(DraftOutcome::Discarded);
        }
        if let Some(reply) = result
            .as_ref()
            .ok()
            .filter(|reply| streams && !self.visit.has_draft && !reply.text.is_empty())
        {
            self.draft(&reply.text);
        }
        Ok((result, pause))
    }

    async fn send(
        &self,
        request: &mut ModelRequest,
        model: &PlannedModel,
        needs: &Needs,
        flight: &mut Flight,
        (number, streams, patience): (u32, bool, (Instant, Duration)),
    ) -> Result<Attempt, Stop> {
        let (mut waiting, mut refusals) = (Span::none(), 0);
        let mut on_wait = |scope: &Scope| waiting = tracing::info_span!(target: TARGET, parent: &self.span, "wait for budget", handoff.scope = %scope);
        let (hold, pass) = loop {
            flight.hold = None;
            let hold = flight.hold.insert(
                self.bounds
                    .budgets
                    .reserve(needs, || self.caller(model), &mut on_wait)
                    .await?,
            );
            let pass = match model.limiter.enter(patience).await {
                Ok(permit) => permit,
                Err(Throttled(pause)) => {
                    let message = format!(
                        "the key is rate-limited for {} more seconds; try later, or set `requests_per_minute`",
                        pause.as_secs().max(1)
                    );
                    let result = Err(ModelError::new(ModelErrorKind::RateLimit, message));
                    return Ok(Attempt {
                        result,
                        usage: Usage::default(),
                        pause: None,
                    });
                }
            };
            let (Some(journal), Some((key, row))) = (self.journal(), &mut flight.row) else {
                break (hold, pass);
            };
            (row.usage, flight.has_begun) = (at_the_hold(hold), true);
            let row = journal.row(
                key.clone(),
                &self.visit.agent,
                Duration::ZERO,
                Record::Call(row.clone()),
            );
            let written = journal
                .write(Some(Ledger::Hold {
                    row,
                    amount: hold.amount,
                    pools: hold.draws(),
                }))
                .await?;
            let has_news = self.bounds.budgets.learn(&written.spent);
            if !written.is_refused {
                break (hold, pass);
            }
            // Other processes have spent or hold the pool. The hold here is kept meanwhile, so that only a few calls poll.
            drop(pass);
            if !has_news {
                refusals = MAX_POLL_STEPS.min(refusals + 1);
                sleep(POLL_STEP * fastrand::u32(1..=refusals)).await;
            }
        };
        drop(waiting);
        request.max_output_tokens = hold.output;
        for (tool, uses) in &mut request.hosted {
            if !model
                .config
                .info
                .details
                .unlimited_tools
                .contains(&tool.name())
            {
                *uses = hold.need.max_uses.min(*uses);
            }
        }
        flight.span = observe::chat_span(&self.span, &model.config, hold.output, number);
        observe::record_request(&flight.span, request);
        let (sent, time, first_text) = (
            *hold.sent.insert(Instant::now()),
            hold.amount.time(),
            &mut flight.first_text,
        );
        let mut filter = ThoughtFilter::new(&model.config.info.name);
        let mut has_written = false;
        let mut listener = |piece: &str| {
            has_written = true;
            filter.push(piece, |text| {
                first_text.get_or_insert_with(|| sent.elapsed());
                if streams {
                    self.emit_text(text);
                }
            });
        };
        let mut draft = Draft::new(&mut listener);
        let result = timeout(
            time,
            model
                .config
                .model
                .call(request, &mut draft)
                .instrument(flight.span.clone()),
        )
        .await
        .unwrap_or_else(|_| {
            Err(ModelError::new(
                ModelErrorKind::Timeout,
                format!(
                    "no whole reply within {}; raise the model's `timeout`",
                    humantime::format_duration(time)
                ),
            ))
        })
        .map(Box::new);
        let result = match result {
            Ok(reply)
                if reply.finish == Finish::Length && hold.is_all_that_fits(flight.output_cap) =>
            {
                let message = format!(
                    "its reply filled the {} tokens that were left of the model's `context_window`",
                    hold.output
                );
                Err(ModelError::new(ModelErrorKind::ContextOverflow, message).billed(reply.usage))
            }
            Ok(mut reply) => {
                flight.shown = mend(&mut reply, &model.config.info.name, request);
                Ok(reply)
            }
            Err(error) if has_written && !error.billed => Err(error.billed(None)),
            Err(error) => Err(error),
        };
        let pause = match &result {
            Err(error) if error.kind() == ModelErrorKind::RateLimit => {
                Some(pass.throttled(error.retry_after))
            }
            _ => {
                pass.accepted();
                None
            }
        };
        let metered = |tokens: &Tokens| {
            Usage::of_call(tokens, model.config.info.cost(tokens), false).against(hold.amount)
        };
        let usage = match &result {
            Ok(reply) => reply
                .usage
                .as_ref()
                .map_or_else(|| at_the_hold(hold), metered),
            Err(error) if error.billed => error.usage().map_or_else(|| at_the_hold(hold), metered),
            Err(_) if pause.is_some() => Usage::default(),
            Err(_) => Usage::of_call(&Tokens::default(), Some(Usd::ZERO), false),
        };
        Ok(Attempt {
            result,
            usage,
            pause,
        })
    }

    /// Writes what came of the attempt, and settles its hold in the store.
    async fn record_end(
        &self,
        flight: &mut Flight,
        usage: Usage,
        time: Duration,
        result: Result<&Answer, &Stop>,
    ) -> Result<(), Stop> {
        let (Some(journal), Some((key, mut row))) = (self.journal(), flight.row.take()) else {
            return Ok(());
        };
        match result {
            Ok(Ok(reply)) => match &reply.finish {
                Finish::Complete | Finish::Paused => row.reply = Some(Reply::clone(reply)),
                Finish::Length => row.error = Some("The reply was cut at its output cap.".into()),
                Finish::Refusal(words) => row.error = Some(format!("Refused: {words}")),
            },
            Ok(Err(error)) => {
                (row.error, row.overflowed) = (
                    Some(error.to_string()),
                    error.kind() == ModelErrorKind::ContextOverflow,
                )
            }
            Err(stop) => row.error = Some(stop.message().into()),
        }
        row.usage = usage;
        journal.note(key.clone(), &self.visit.agent, time, Record::Call(row));
        let used = flight
            .hold
            .as_ref()
            .map(|hold| usage.amount(time.min(hold.amount.time())))
            .unwrap_or_default();
        let pools = flight.hold.as_ref().map(Hold::draws).unwrap_or_default();
        self.bounds.budgets.learn(
            &journal
                .write(Some(Ledger::Settle {
                    row: key,
                    used,
                    pools,
                }))
                .await?
                .spent,
        );
        flight
            .hold
            .iter_mut()
            .for_each(|hold| hold.is_in_pools = true);
        Ok(())
    }

    /// Settles the hold, and tells the report, the span and the metrics.
    fn book(
        &mut self,
        model: &PlannedModel,
        flight: &mut Flight,
        (usage, time): (Usage, Duration),
        result: Result<&Answer, &Stop>,
    ) {
        let sent = flight.hold.as_ref().and_then(|hold| hold.sent);
        if let Some(hold) = &mut flight.hold {
            for crossing in hold.settle(
                usage.amount(time.min(hold.amount.time())),
                self.bounds.limits.warn_at,
            ) {
                let (kind, share) = (crossing.resource.kind(), crossing.share);
                tracing::info!(target: TARGET, parent: &self.span, { handoff.scope = %crossing.scope, handoff.resource = kind.as_str(), share }, "budget warning");
                self.emit(|| Event::BudgetWarning {
                    scope: crossing.scope,
                    kind,
                    share,
                });
            }
        }
        self.charge(usage);
        if sent.is_none() {
            return;
        }
        let span = std::mem::replace(&mut flight.span, Span::none());
        observe::end_chat(
            &span,
            result.ok().and_then(|result| result.as_deref().ok()),
            &usage,
            flight.first_text,
        );
        let error = match result {
            Ok(Ok(_)) => None,
            Ok(Err(error)) => Some((error.kind().as_str(), error.to_string())),
            Err(stop) => Some((stop.kind().as_str(), stop.message().into())),
        };
        error
            .as_ref()
            .inspect(|(kind, words)| observe::mark_failed(&span, kind, words));
        observe::measure(|take| {
            let (info, error) = (&model.config.info, error.map(|(kind, _)| kind));
            let provider = observe::provider_name(&info.provider);
            take(Measurement::Call {
                agent: &self.visit.agent,
                provider,
                model: &info.name,
                time,
                first_text: flight.first_text,
                usage: &usage,
                error,
            });
            for (name, spent, left) in self.bounds.budgets.pools() {
                let capped = Resource::ALL.map(|resource| left[resource] != Amount::UNLIMITED);
                take(Measurement::Pool {
                    name,
                    spent: Totals(spent),
                    left: Totals(left),
                    capped,
                });
            }
        });
    }
}

/// The charge for a call whose usage nobody knows.
fn at_the_hold(hold: &Hold) -> Usage {
    let need = &hold.need;
    Usage::of_call(
        &need.passes.billed(need.input, hold.output),
        need.rates.map(|_| Totals(hold.amount).cost()),
        true,
    )
}
