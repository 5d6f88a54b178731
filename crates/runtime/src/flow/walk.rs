//! The executor's loop: visit a node, take the edge that leaves it, and visit the next.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use handoff_graph::NodeId;
use serde_json::Value;
use tokio::time::Instant;
use tracing::Span;

use super::Branch;
use super::action::run_action;
use super::edges::Choice;
use super::fan_out::{run_map, run_parallel};
use super::guardrails::{self, Checked};
use super::history::{shorten_conversation, shorten_view};
use super::remote::ask_remote;
use super::restate::in_schema;
use super::restore::{take_up_branch, take_up_turn};
use super::sequence::Sequence;
use super::turn::take_turn;
use crate::base::Name;
use crate::base::content::Part;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::outputs::Output;
use crate::conversation::transcript::{Body, Entry};
use crate::effects::{GuardrailKeys, begin_visit, end_branch, restore_guardrails};
use crate::observe::{self, Measurement};
use crate::plan::asking_for_json;
use crate::report::event::DraftOutcome;
use crate::team::guardrail::Side;
use crate::team::topology::{Guard, Kind, fixed, offered};

/// Where a run begins.
#[derive(Clone, Copy)]
pub(crate) struct Beginning {
    pub node: NodeId,
    /// A handoff of an earlier turn led there.
    pub was_handed_to: bool,
    /// The payload of that handoff still holds.
    pub keeps_payload: bool,
}

/// Control arriving at a node.
pub(super) struct Arrival {
    pub node: NodeId,
    /// What the node is shown, if not the branch's whole transcript.
    pub shown: Option<Vec<Entry>>,
    pub payload: Option<Arc<Value>>,
    /// What the sender answered, if control is coming back to a node that had handed off.
    pub handed_back: Option<Output>,
}

impl Arrival {
    pub(super) fn at(node: NodeId) -> Self {
        Self {
            node,
            shown: None,
            payload: None,
            handed_back: None,
        }
    }
}

/// How a node gives up control.
pub(super) enum Next {
    Handoff(Box<Choice>),
    Answer(Output),
    /// It has added nothing, as when it calls `exit_loop` and says no more, so the output before it stands.
    Silence,
}

impl Branch<'_> {
    /// Walks a whole run, to its answer.
    pub(crate) async fn run(&mut self, beginning: Beginning) -> Result<Option<Output>, Stop> {
        if self.position.depth > self.effects.depth_cap().depth {
            let lead = "the request has come through too many services to start";
            return Err(self.depth_stop(lead, None));
        }

        let name = &self.plan.graph().node(beginning.node).name;
        let was_checked = self.effects.has_past() && restore_guardrails(self.evaluator())?;
        if !was_checked && guardrails::are_due(self, Side::Input) {
            Box::pin(self.check_request(name.clone())).await?;
        }
        if self.conversation.earlier_entries > 0 {
            Box::pin(shorten_conversation(self, beginning)).await?;
        }
        if guardrails::are_due(self, Side::Output) {
            return Box::pin(self.checked_answer(beginning)).await;
        }
        self.answer(beginning).await
    }

    async fn answer(&mut self, beginning: Beginning) -> Result<Option<Output>, Stop> {
        let name = &self.plan.graph().node(beginning.node).name;
        let mut arrival = Arrival::at(beginning.node);
        if beginning.was_handed_to {
            arrival.shown = Box::pin(self.shown_since_handoff(beginning.node)).await?;
            arrival.payload = self
                .conversation
                .payload_for(name)
                .filter(|_| beginning.keeps_payload);
        }

        let wanted = self.effects.answer_schema();
        self.effects.telemetry.hides_text |= wanted.is_some();

        match self.walk(arrival).await? {
            Some(output) if output.text.trim().is_empty() => {
                let message = format!(
                    "the `output` of `{}` came out empty, so there is no answer; check that what it names has run",
                    output.agent
                );
                Err(Stop::new(StopKind::Topology, message))
            }
            Some(output) => match &wanted {
                Some(schema) => Box::pin(in_schema(self, output, schema)).await.map(Some),
                None => Ok(Some(output)),
            },
            None => Ok(None),
        }
    }

    async fn check_request(&mut self, agent: Name) -> Result<(), Stop> {
        let Some(Body::User { parts }) = self.conversation.entries.last().map(Entry::body) else {
            return Ok(());
        };
        let mut parts = parts.clone();
        // A model reads the request's schema too.
        let schema = self.effects.facts().answer_schema.as_ref();
        parts.extend(schema.map(|schema| Part::text(asking_for_json(schema))));
        let request = Checked {
            side: Side::Input,
            keys: GuardrailKeys::of_request(),
            agent,
            parts,
        };
        let verdict = guardrails::check(self, request).await;
        // A caller may add even this turn to its history, where no guardrail would look at the request again.
        if verdict.is_err() {
            self.conversation.entries.pop();
        }
        verdict
    }

    /// Until an answer has passed, all that the agents have said is kept out of the report, however the run ends.
    async fn checked_answer(&mut self, beginning: Beginning) -> Result<Option<Output>, Stop> {
        self.effects.telemetry.hides_text = true;
        self.position.calls_owed = self.plan.guardrail_calls(Side::Output);

        let ending = match self.answer(beginning).await {
            Ok(Some(output)) => self.check_answer(output).await.map(Some),
            ending => ending,
        };
        if ending.is_err() {
            self.conversation.withhold_turn();
        }
        ending
    }

    async fn check_answer(&mut self, output: Output) -> Result<Output, Stop> {
        let answer = Checked {
            side: Side::Output,
            keys: GuardrailKeys::of_answer(&self.effects),
            agent: output.agent.clone(),
            parts: vec![Part::Text(output.text.clone())],
        };
        guardrails::check(self, answer).await?;
        Ok(output)
    }

    /// Follows edges from `arrival` until an answer has no fixed edge after it.
    ///
    /// Boxed, since a branch starts others that walk too.
    pub(super) fn walk(
        &mut self,
        mut arrival: Arrival,
    ) -> BoxFuture<'_, Result<Option<Output>, Stop>> {
        async move {
            if self.effects.writes_marks() {
                self.conversation.track_gains(self.first_state.clone());
            }
            if self.effects.has_past() {
                match take_up_branch(self, arrival)? {
                    Continue(under_way) => arrival = under_way,
                    Break(output) => return Ok(output),
                }
            }
            loop {
                let outer_limits = self.effects.enter_limits(arrival.node)?;
                let onward = self.visit_and_leave(arrival).await;
                if let Some(outer_limits) = outer_limits {
                    self.effects.leave_limits(outer_limits);
                }

                match onward? {
                    Continue(next) => arrival = next,
                    Break(output) => {
                        let exits_loop = self.position.exits_loop;
                        end_branch(self.evaluator(), output.as_ref(), exits_loop);
                        return Ok(output);
                    }
                }
            }
        }
        .boxed()
    }

    /// One visit, and the edge that leaves it.
    async fn visit_and_leave(
        &mut self,
        arrival: Arrival,
    ) -> Result<ControlFlow<Option<Output>, Arrival>, Stop> {
        let id = arrival.node;
        let choice = match self.visit(arrival).await? {
            Next::Handoff(choice) => choice,
            Next::Silence => return Ok(Break(None)),
            Next::Answer(output) => {
                if self.position.exits_loop || self.effects.is_probing() {
                    return Ok(Break(Some(output)));
                }
                let Some(mut choice) = self.fixed_choice(id).await? else {
                    return Ok(Break(Some(output)));
                };
                choice.answer = Some(output);
                choice
            }
        };
        self.hand_off(choice).await.map(Continue)
    }

    /// Gives a node control, inside its span and between its two events.
    async fn visit(&mut self, arrival: Arrival) -> Result<Next, Stop> {
        let id = arrival.node;
        let started = Instant::now();
        let outer_span = self.begin_visit(&arrival)?;

        let mut next = self.work(arrival).await;

        if let Ok(Next::Answer(output)) = &next {
            observe::record_output(self.effects.telemetry.span(), &output.text);
        }
        self.end_visit(id, outer_span, started, next.as_mut().err());
        next
    }

    /// Gives the span that the visit's own has replaced.
    fn begin_visit(&mut self, arrival: &Arrival) -> Result<Span, Stop> {
        let id = arrival.node;
        let node = self.plan.graph().node(id);
        let depth = self.position.depth;
        let iteration = self.position.iteration;

        self.tally.begin_visit(node.name.clone());
        self.position.progress.visited(id);
        let shown = arrival.shown.clone();
        self.conversation.arrive(shown, arrival.payload.clone());
        let number = begin_visit(self.evaluator(), node, arrival.shown.as_deref())?;

        let model = match self.plan.nodes[id.index()].model {
            Some(model) if node.data.is_agent() && node.data.consults_model() => {
                Some(&self.plan.models[model].config)
            }
            _ => None,
        };
        let telemetry = &mut self.effects.telemetry;
        let span = observe::agent_span(telemetry, node, model, depth, iteration);
        observe::record_input(&span, || {
            let shown = arrival.shown.as_ref().unwrap_or(&self.conversation.entries);
            observe::latest_words(shown)
        });
        telemetry.agent_started(number, node.name.clone(), depth);
        Ok(telemetry.replace_span(span))
    }

    fn end_visit(
        &mut self,
        id: NodeId,
        outer_span: Span,
        started: Instant,
        stop: Option<&mut Stop>,
    ) {
        let node = self.plan.graph().node(id);
        let error = stop.as_ref().map(|stop| stop.kind().as_str());

        self.effects.telemetry.end_draft(DraftOutcome::Discarded);
        let span = self.effects.telemetry.replace_span(outer_span);
        observe::record_usage(&span, &self.tally.visit_usage);
        if let Some(stop) = stop
            && stop.locate(&node.name)
        {
            observe::mark_stopped(&span, stop);
        }

        self.effects.measure(|take| {
            take(Measurement::Agent {
                operation: observe::operation(node),
                name: &node.name,
                time: started.elapsed(),
                error,
            });
        });
        self.effects.telemetry.agent_finished();
    }

    /// What a node does while it has control.
    async fn work(&mut self, mut arrival: Arrival) -> Result<Next, Stop> {
        let id = arrival.node;
        let plan = self.plan;
        let settings = &plan.graph().node(id).data;

        if self.effects.has_past() {
            take_up_turn(self, &mut arrival)?;
        }
        if !self.effects.is_mid_turn() {
            if plan.has_hooks
                && let Some(from) = self.tally.latest().map(|handoff| handoff.from.clone())
            {
                Box::pin(self.evaluator().tell_hooks_of_handoff(plan, &from)).await?;
            }
            if self.conversation.has_other_turns {
                Box::pin(shorten_view(self, id, arrival.shown.as_deref())).await?;
            }
            let input = self.conversation.input.clone();
            self.guard(&settings.input_guards, &input, "input guard")
                .await?;
        }

        if !settings.is_agent() {
            // Boxed, to keep the future of a plain agent small.
            return Box::pin(self.work_of_composite(id, arrival.shown)).await;
        }
        match take_turn(self, id, arrival.shown, arrival.handed_back).await? {
            Next::Answer(answer) => self.accept(id, answer).await.map(Next::Answer),
            next => Ok(next),
        }
    }

    /// The work of a composite, an action or a remote agent. If it has edges to choose among, a model then chooses.
    async fn work_of_composite(
        &mut self,
        id: NodeId,
        shown: Option<Vec<Entry>>,
    ) -> Result<Next, Stop> {
        let graph = self.plan.graph();
        let mut given = shown.unwrap_or_else(|| self.conversation.entries.clone());

        let answer = match &graph.node(id).data.kind {
            // An agent takes a turn instead, and never comes here.
            Kind::Agent => None,
            Kind::Sequence(_) => Sequence::new(self, id, &given).once().await?,
            Kind::Loop(rules) => Sequence::new(self, id, &given).repeat(rules).await?,
            Kind::Parallel(fan) => run_parallel(self, id, *fan, &given).await?,
            Kind::Map(rules) => Some(Box::pin(run_map(self, id, rules, &given)).await?),
            Kind::Action(action) => Some(Box::pin(run_action(self, id, action)).await?),
            Kind::Remote(tool) => Some(ask_remote(self, tool, &given).await?),
        };
        let Some(answer) = answer else {
            return Ok(Next::Silence);
        };
        let output = self.accept(id, answer).await?;

        if !self.position.exits_loop && offered(graph, id).next().is_some() {
            given.extend(self.conversation.entries.last().cloned());
            if let Next::Handoff(choice) = take_turn(self, id, Some(given), None).await? {
                return Ok(Next::Handoff(choice));
            }
        }
        Ok(Next::Answer(output))
    }

    /// Makes an answer the node's output, through its `output` and its guards, adds that to the conversation, and
    /// makes its changes to the state.
    async fn accept(&mut self, id: NodeId, answer: Output) -> Result<Output, Stop> {
        let graph = self.plan.graph();
        let node = graph.node(id);
        let name = &node.name;

        let output = match &node.data.output {
            Some(computed) => {
                let text = self
                    .evaluator()
                    .output(computed, name.clone(), answer)
                    .await?;
                Output::text(name.clone(), text)
            }
            None => answer,
        };
        self.guard(&node.data.output_guards, &output.text, "output guard")
            .await?;

        // An agent may pass on another's answer, which stays that one's.
        let is_unchanged = node.data.is_agent() && node.data.output.is_none();
        let author = if is_unchanged { &output.agent } else { name };
        let is_own_words = is_unchanged && author == name;

        if is_own_words {
            self.effects.telemetry.draft_unless_shown(&output.text);
        }
        let outcome = if is_own_words && self.position.is_last && fixed(graph, id).is_none() {
            DraftOutcome::Final
        } else {
            DraftOutcome::Kept
        };
        self.effects.telemetry.end_draft(outcome);

        self.position.progress.said(name, &output.text);
        let said = Entry::said(author.clone(), output.text.clone());
        self.conversation.entries.push(said);
        self.conversation.keep_output(name.clone(), output.clone());
        if !node.data.sets.is_empty() {
            self.evaluator().assign(&node.data.sets)?;
        }
        Ok(output)
    }

    async fn guard(&mut self, guards: &[Guard], text: &str, setting: &str) -> Result<(), Stop> {
        for guard in guards {
            self.evaluator().guard(guard, text, setting).await?;
        }
        Ok(())
    }
}
