//! One attempt at a model call: hold its worst case, pass the gate, send it, and settle.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tracing::{Instrument, Span};

use super::branch::Branch;
use super::call::Call;
use crate::budget::{Amount, Hold, Need, Resource, Totals};
use crate::event::Event;
use crate::model::gate::Shut;
use crate::model::{Draft, Finish, ModelError, ModelErrorKind, ModelRequest, Reply, Tokens};
use crate::money::Usd;
use crate::plan::PlannedModel;
use crate::stop::Stop;
use crate::tool::ToolSpec;
use crate::trace::{self, Measurement, TARGET};
use crate::usage::Usage;

/// What the journal keeps of an attempt.
#[derive(Clone)]
struct Attempt {
    result: Result<Reply, ModelError>,
    usage: Usage,
    /// How long a rate limit has shut the gate for.
    pause: Option<Duration>,
}

/// What outlives an attempt that is cut short, so that it can still be charged.
struct Flight {
    hold: Option<Hold>,
    span: Span,
    first_text: Option<Duration>,
}

impl Branch {
    /// The model's result, and the pause if it drew a rate limit. Whatever happens, what it cost is on the books.
    pub(super) async fn attempt(
        &mut self,
        call: &mut Call,
        model: &PlannedModel,
        number: u32,
    ) -> Result<(Result<Reply, ModelError>, Option<Duration>), Stop> {
        let (need, key, streams, patience) =
            (self.need(call), self.keys.take(), call.streams, (call.asked_at, self.patience(call, model)));
        let hosted = call.hosted(&model.config.info);
        let is_hosted = |tool: &ToolSpec| hosted.iter().any(|(spec, _)| spec.is(tool));
        let mut request = ModelRequest {
            agent: self.visit.agent.clone(),
            system: call.system.clone(),
            messages: std::mem::take(&mut call.view.messages),
            tools: call.tools.iter().filter(|tool| !is_hosted(tool)).cloned().collect(),
            // A forced choice is among functions, and would keep the model from a hosted tool.
            tool_required: call.tool_required && hosted.is_empty(),
            hosted,
            output_schema: call.output_schema.as_ref().map(|schema| schema.json.clone()),
            max_output_tokens: need.output,
            sampling: model.config.sampling.clone(),
        };
        let mut flight = Flight { hold: None, span: Span::none(), first_text: None };
        let attempt =
            self.effect(key, self.send(&mut request, model, &need, &mut flight, (number, streams, patience))).await;
        call.view.messages = request.messages;

        let usage = match (&attempt, &flight.hold) {
            (Ok(attempt), _) => attempt.usage,
            (Err(_), Some(hold)) if hold.sent.is_some() => at_the_hold(hold, &need),
            (Err(_), _) => Usage::default(),
        };
        self.book(model, &mut flight, usage, attempt.as_ref().map(|attempt| &attempt.result));
        self.visit.has_draft |= streams && flight.first_text.is_some();
        let Attempt { result, pause, .. } = attempt?;
        let budget_stop = flight.hold.as_ref().and_then(|hold| match &result {
            Ok(reply) if reply.finish == Finish::Length => hold.cut_short(&need, &self.caller(model)),
            Err(error) if error.kind() == ModelErrorKind::Timeout && hold.sent?.elapsed() >= hold.amount.time() => {
                hold.out_of_time(&need, &self.caller(model))
            }
            _ => None,
        });
        if let Some(stop) = budget_stop {
            return Err(stop);
        }
        if let Some(reply) =
            result.as_ref().ok().filter(|reply| streams && !self.visit.has_draft && !reply.text.is_empty())
        {
            self.draft(&reply.text);
        }
        Ok((result, pause))
    }

    async fn send(
        &self,
        request: &mut ModelRequest,
        model: &PlannedModel,
        need: &Need,
        flight: &mut Flight,
        (number, streams, patience): (u32, bool, (Instant, Duration)),
    ) -> Result<Attempt, Stop> {
        let mut waiting = Span::none();
        let on_wait = |scope: &_| {
            waiting = tracing::info_span!(target: TARGET, parent: &self.span, "wait for budget", handoff.scope = %scope)
        };
        let hold = flight.hold.insert(self.bounds.purse.reserve(need, || self.caller(model), on_wait).await?);
        drop(waiting);
        let pass = match model.gate.enter(patience).await {
            Ok(pass) => pass,
            Err(Shut(pause)) => {
                let message = format!(
                    "the key is rate-limited for {} more seconds; try later, or set `requests_per_minute`",
                    pause.as_secs().max(1)
                );
                return Ok(Attempt {
                    result: Err(ModelError::new(ModelErrorKind::RateLimit, message)),
                    usage: Usage::default(),
                    pause: None,
                });
            }
        };
        request.max_output_tokens = hold.output;
        flight.span = trace::chat_span(&self.span, &model.config, hold.output, number);
        trace::record_request(&flight.span, request);
        let (sent, time, first_text) = (*hold.sent.insert(Instant::now()), hold.amount.time(), &mut flight.first_text);
        let mut listener = |text: &str| {
            first_text.get_or_insert_with(|| sent.elapsed());
            if streams {
                self.emit_text(text);
            }
        };
        let mut draft = Draft::new(&mut listener);
        let result = timeout(time, model.config.model.call(request, &mut draft).instrument(flight.span.clone()))
            .await
            .unwrap_or_else(|_| {
                Err(ModelError::new(
                    ModelErrorKind::Timeout,
                    format!("no whole reply within {}; raise the model's `timeout`", humantime::format_duration(time)),
                ))
            });
        let pause = match &result {
            Err(error) if error.kind() == ModelErrorKind::RateLimit => Some(pass.throttled(error.retry_after)),
            _ => {
                pass.accepted();
                None
            }
        };
        let metered =
            |tokens: &Tokens| Usage::of_call(tokens, model.config.info.cost(tokens), false).against(hold.amount);
        let usage = match &result {
            Ok(reply) => reply.usage.as_ref().map_or_else(|| at_the_hold(hold, need), metered),
            // Some gateways put a rate limit inside a successful response, before any work is done.
            Err(error) if pause.is_some() && error.usage().is_none() && flight.first_text.is_none() => Usage::default(),
            Err(error) if error.billed => error.usage().map_or_else(|| at_the_hold(hold, need), metered),
            Err(_) => Usage::of_call(&Tokens::default(), Some(Usd::ZERO), false),
        };
        Ok(Attempt { result, usage, pause })
    }

    /// Settles the hold, and tells the report, the span and the metrics.
    fn book(
        &mut self,
        model: &PlannedModel,
        flight: &mut Flight,
        usage: Usage,
        result: Result<&Result<Reply, ModelError>, &Stop>,
    ) {
        let sent = flight.hold.as_ref().and_then(|hold| hold.sent);
        let time = sent.map_or(Duration::ZERO, |sent| sent.elapsed());
        match &mut flight.hold {
            Some(hold) => {
                for crossing in hold.settle(usage.amount(time.min(hold.amount.time())), self.bounds.limits.warn_at) {
                    let (kind, share) = (crossing.resource.kind(), crossing.share);
                    tracing::info!(target: TARGET, parent: &self.span, scope = %crossing.scope, kind = kind.as_str(), share, "budget warning");
                    self.emit(|| Event::BudgetWarning { scope: crossing.scope, kind, share });
                }
            }
            None => self.bounds.purse.recall(usage.amount(Duration::ZERO)),
        }
        if usage.calls() > 0 {
            self.run.calls.fetch_add(1, Ordering::Relaxed);
            self.visit.usage += usage;
            self.log.charge(&self.visit.agent, usage);
        }
        if sent.is_none() {
            return;
        }
        let span = std::mem::replace(&mut flight.span, Span::none());
        trace::end_chat(&span, result.ok().and_then(|result| result.as_ref().ok()), &usage, flight.first_text);
        let error = match result {
            Ok(Ok(_)) => None,
            Ok(Err(error)) => Some((error.kind().as_str(), error.to_string())),
            Err(stop) => Some((stop.kind().as_str(), stop.message().into())),
        };
        error.as_ref().inspect(|(kind, words)| trace::mark_failed(&span, kind, words));
        trace::measure(|take| {
            let (info, error) = (&model.config.info, error.map(|(kind, _)| kind));
            let provider = trace::provider_name(&info.provider);
            take(Measurement::Call {
                agent: &self.visit.agent,
                provider,
                model: &info.name,
                time,
                first_text: flight.first_text,
                usage: &usage,
                error,
            });
            for (name, spent, left) in self.bounds.purse.pools() {
                let capped = Resource::ALL.map(|resource| left[resource] != Amount::UNLIMITED);
                take(Measurement::Pool { name, spent: Totals(spent), left: Totals(left), capped });
            }
        });
    }
}

/// The charge for a call whose usage nobody knows.
fn at_the_hold(hold: &Hold, need: &Need) -> Usage {
    Usage::of_call(&Tokens::new(need.input, hold.output), need.rates.map(|_| Totals(hold.amount).cost()), true)
}
