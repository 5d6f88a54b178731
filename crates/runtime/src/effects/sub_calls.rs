//! The delegates that one tool or hook runs.
//!
//! Each has a slot, whose first row says what was asked. Code that runs again after it was cut off gets the first
//! recorded slot with the same agent and input, and so pays for no finished sub-call twice.

use std::collections::VecDeque;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use tokio::sync::oneshot;
use tracing::Span;

use super::{BranchKey, Effects, recorded_as};
use crate::base::key::Key;
use crate::base::stop::Stop;
use crate::conversation::outputs::Outputs;
use crate::conversation::state::Revision;
use crate::journal::code::{SUB_CALL, SubCall};
use crate::journal::{Record, RecordKind};
use crate::report::Tally;
use crate::team::context::Context;
use crate::team::scratch::{Scratch, SubCallAnswer, SubCallRequest};

const MAX_SLOTS: usize = 10_000;

/// How `flow` runs a delegate, with these effects, for the code that has this context.
pub(crate) type RunSubCall = fn(Effects, Context, SubCall) -> BoxFuture<'static, SubCallEnd>;

pub(crate) struct SubCallEnd {
    pub answer: Result<SubCallAnswer, Stop>,
    /// It is empty once the code has been given it.
    pub revision: Revision,
    pub outputs: Outputs,
    pub tally: Tally,
}

type Ended = (usize, SubCallEnd, oneshot::Sender<SubCallAnswer>);

pub(super) struct SubCalls<'a> {
    effects: &'a Effects,
    context: &'a Context,
    key: Key,
    span: &'a Span,
    /// The recorded slots that the code has not asked for again.
    unclaimed: VecDeque<(usize, SubCall)>,
    slots: usize,
    /// Answers come in the order of asking, so that the code does the same however long each takes.
    running: FuturesOrdered<BoxFuture<'static, Ended>>,
    ended: Vec<(usize, SubCallEnd)>,
}

impl<'a> SubCalls<'a> {
    /// With those that earlier drives made under this key.
    pub(super) fn on_record(
        effects: &'a Effects,
        context: &'a Context,
        key: Key,
        span: &'a Span,
    ) -> Result<Self, Stop> {
        let mut unclaimed = VecDeque::new();
        loop {
            let slot = unclaimed.len();
            let recorded = effects.recall(
                || key.branch(slot, 0).to_string(),
                RecordKind::Setting(SUB_CALL),
            )?;
            let Some(Record::Decided { outcome, .. }) = recorded else {
                break;
            };
            unclaimed.push_back((slot, recorded_as(outcome)?));
        }
        Ok(Self {
            effects,
            context,
            key,
            span,
            slots: unclaimed.len(),
            unclaimed,
            running: FuturesOrdered::new(),
            ended: Vec::new(),
        })
    }

    /// Runs those that the code asks for, until it ends or one of them stops.
    pub(super) async fn serve<T>(
        &mut self,
        mut code: impl Future<Output = Result<T, Stop>> + Unpin,
        scratch: &Scratch,
    ) -> Result<T, Stop> {
        loop {
            self.start(scratch.take_requests());
            tokio::select! {
                biased;
                outcome = &mut code => return outcome,
                () = scratch.requested.notified() => {}
                stop = self.answer_until_stop(scratch) => return Err(stop),
            }
        }
    }

    fn start(&mut self, requests: Vec<SubCallRequest>) {
        for request in requests {
            let is_same = |(_, call): &(usize, SubCall)| {
                call.agent == request.agent && call.input == request.input
            };
            let recorded = self
                .unclaimed
                .iter()
                .position(is_same)
                .and_then(|at| self.unclaimed.remove(at));
            let Some((slot, call)) = recorded.or_else(|| self.new_slot(&request)) else {
                let _ = request.reply_to.send(Err(format!(
                    "one tool or hook may make {MAX_SLOTS} sub-calls"
                )));
                continue;
            };
            let running = self.run(self.effects_of(slot), call);
            self.running.push_back(
                running
                    .map(move |end| (slot, end, request.reply_to))
                    .boxed(),
            );
        }
    }

    /// Gives the code each answer, and the changes to the state that come with it. It ends only if a sub-call stops.
    ///
    /// It is safe to cancel.
    async fn answer_until_stop(&mut self, scratch: &Scratch) -> Stop {
        let rules = self.context.run.topology.state();
        while let Some((slot, mut end, reply_to)) = self.running.next().await {
            let answer = end.answer.clone();
            let revision = std::mem::take(&mut end.revision);
            let merged = scratch.change(|state| rules.merged(state, &revision));
            self.ended.push((slot, end));
            match answer {
                Ok(answer) => _ = reply_to.send(merged.and(answer)),
                Err(stop) => return stop,
            }
        }
        std::future::pending().await
    }

    /// Waits for those that run, follows the record of those that were not asked for, and gives them all in order.
    pub(super) async fn finish(mut self) -> Vec<SubCallEnd> {
        while let Some((slot, end, _)) = self.running.next().await {
            self.ended.push((slot, end));
        }
        for (slot, call) in std::mem::take(&mut self.unclaimed) {
            let mut effects = self.effects_of(slot);
            effects.follow_record_only();
            let end = self.run(effects, call).await;
            self.ended.push((slot, end));
        }
        self.ended.sort_by_key(|(slot, _)| *slot);
        self.ended.into_iter().map(|(_, end)| end).collect()
    }

    fn new_slot(&mut self, request: &SubCallRequest) -> Option<(usize, SubCall)> {
        let slot = Some(self.slots).filter(|&slot| slot < MAX_SLOTS)?;
        self.slots += 1;
        let call = SubCall {
            agent: request.agent.clone(),
            input: request.input.clone(),
            state: request.state.changes_since(&self.context.state),
        };
        self.effects.note(Duration::ZERO, || {
            (
                self.key.branch(slot, 0).to_string(),
                Record::decided(SUB_CALL, &call),
            )
        });
        Some((slot, call))
    }

    fn effects_of(&self, slot: usize) -> Effects {
        let mut effects = self.effects.fork(BranchKey(self.key.branch(slot, 0)));
        effects.telemetry.replace_span(self.span.clone());
        effects
    }

    fn run(&self, effects: Effects, call: SubCall) -> BoxFuture<'static, SubCallEnd> {
        let context = Context {
            state: self.context.state.with(&call.state),
            ..self.context.clone()
        };
        (self.effects.run.run_sub_call)(effects, context, call)
    }
}
