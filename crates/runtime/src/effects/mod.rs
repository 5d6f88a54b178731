//! The executor. One loop, [`Branch::walk`], serves plain and streamed runs, delegates and composites' children.
//!
//! Every ending, a cancel too, travels up as a [`Stop`], so that each branch hands back its finished work.

mod attempt;
mod branch;
mod call;
mod compose;
mod compute;
mod consent;
mod dispatch;
mod embedding;
mod ending;
mod fan_out;
mod fault;
mod handoff;
mod hosted;
mod invoke;
mod log;
mod offer;
mod progress;
mod recall;
mod remote;
mod router;
mod seam;
mod start;
mod summary;
mod tools;
mod turn;
mod worst_case;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use handoff_graph::NodeId;
use serde_json::Value;
use tokio::time::Instant;

use self::branch::Branch;
pub use self::branch::cancelled;
pub use self::dispatch::Dispatcher;
pub(crate) use self::embedding::warm_indexes;
use self::handoff::Choice;
pub(crate) use self::start::{Launch, drive};
use crate::base::stop::{Stop, StopKind};
use crate::conversation::outputs::Output;
use crate::conversation::transcript::Entry;
use crate::observe::{self, Measurement};
use crate::report::event::{DraftOutcome, Event};
use crate::team::topology::{Guard, Kind, Node, fixed, offered};

/// Control arriving at a node.
struct Arrival {
    node: NodeId,
    /// What the node is shown, if not the branch's whole transcript.
    shown: Option<Vec<Entry>>,
    payload: Option<Arc<Value>>,
    /// What the sender answered, if control is coming back to a node that had handed off.
    answer: Option<Output>,
}

/// How a node gives up control.
enum Next {
    Handoff(Box<Choice>),
    Answer(Output),
    /// It called `exit_loop` or `sign_off` and said nothing, so the output before it stands.
    Silence,
}

impl Branch {
    /// Follows edges from `arrival` until an answer has no fixed edge after it.
    ///
    /// Boxed, since a branch starts others that walk too.
    fn walk(&mut self, mut arrival: Arrival) -> BoxFuture<'_, Result<Option<Output>, Stop>> {
        async move {
            loop {
                let id = arrival.node;
                let outer = self.tighten(id)?;
                let step = self.step(arrival).await;
                self.loosen(id, outer);
                match step? {
                    std::ops::ControlFlow::Continue(next) => arrival = next,
                    std::ops::ControlFlow::Break(output) => return Ok(output),
                }
            }
        }
        .boxed()
    }

    /// One visit, and the edge that leaves it.
    async fn step(
        &mut self,
        arrival: Arrival,
    ) -> Result<std::ops::ControlFlow<Option<Output>, Arrival>, Stop> {
        use std::ops::ControlFlow::{Break, Continue};
        let id = arrival.node;
        let choice = match self.visit(arrival).await? {
            Next::Handoff(choice) => choice,
            Next::Silence => return Ok(Break(None)),
            Next::Answer(output) if self.exits_loop || self.run.is_probe => {
                return Ok(Break(Some(output)));
            }
            Next::Answer(output) => match self.fixed_choice(id).await? {
                Some(mut choice) => {
                    choice.answer = Some(output);
                    choice
                }
                None => return Ok(Break(Some(output))),
            },
        };
        self.take(choice).await.map(Continue)
    }

    /// Gives a node control, inside its span and between its two events.
    async fn visit(&mut self, arrival: Arrival) -> Result<Next, Stop> {
        let plan = self.run.plan.clone();
        let (id, node, started) = (
            arrival.node,
            plan.graph().node(arrival.node),
            Instant::now(),
        );
        self.begin_visit(id, &node.name, arrival.payload.clone());
        self.note_visit()?;
        let model = plan.nodes[id.index()]
            .model
            .filter(|_| node.data.is_agent() && node.data.consults_model());
        let span = observe::agent_span(
            &self.span,
            node,
            model.map(|model| &plan.models[model].config),
            self.depth,
            self.iteration,
        );
        let outer = std::mem::replace(&mut self.span, span);
        self.emit(|| Event::AgentStarted {
            visit: self.visit.number,
            agent: node.name.clone(),
            depth: self.depth,
        });

        let mut next = self.work(node, arrival).await;

        self.end_draft(DraftOutcome::Discarded);
        let span = std::mem::replace(&mut self.span, outer);
        observe::record_usage(&span, &self.visit.usage);
        if let Err(stop) = &mut next
            && stop.locate(&node.name)
        {
            observe::mark_stopped(&span, stop);
        }
        let error = next.as_ref().err().map(|stop| stop.kind().as_str());
        self.measure(|take| {
            take(Measurement::Agent {
                operation: observe::operation(node),
                name: &node.name,
                time: started.elapsed(),
                error,
            })
        });
        self.emit(|| Event::AgentFinished {
            visit: self.visit.number,
            agent: node.name.clone(),
        });
        next
    }

    async fn work(
        &mut self,
        node: &Node,
        Arrival {
            node: id,
            shown,
            answer,
            ..
        }: Arrival,
    ) -> Result<Next, Stop> {
        self.narrowed = shown.clone().map(|shown| (shown, self.entries.len()));
        let settings = &node.data;
        self.guard(&settings.input_guards, self.input.clone(), "input guard")
            .await?;
        if settings.is_agent() {
            return match self.choose(id, shown, answer).await? {
                Next::Answer(output) => self.accept(id, output).await.map(Next::Answer),
                other => Ok(other),
            };
        }
        let mut given = shown.unwrap_or_else(|| self.entries.clone());
        // Boxed, to keep the future of a plain agent small.
        let output = match &settings.kind {
            Kind::Parallel(fan) => Box::pin(self.fan_out(id, *fan, &given)).await?,
            Kind::Loop(passes) => Box::pin(self.repeat(id, passes, &given)).await?,
            Kind::Remote(tool) => Some(Box::pin(self.ask_remote(tool, &given)).await?),
            Kind::Sequence(_) | Kind::Agent => Box::pin(self.sequence(id, &given)).await?,
        };
        let Some(output) = output else {
            return Ok(Next::Silence);
        };
        let output = self.accept(id, output).await?;
        if !self.exits_loop && offered(self.run.plan.clone().graph(), id).next().is_some() {
            given.extend(self.entries.last().cloned());
            if let handoff @ Next::Handoff(_) = Box::pin(self.choose(id, Some(given), None)).await?
            {
                return Ok(handoff);
            }
        }
        Ok(Next::Answer(output))
    }

    /// Makes an answer the node's output, through its template and its guards, and puts it on record.
    async fn accept(&mut self, id: NodeId, mut output: Output) -> Result<Output, Stop> {
        let plan = self.run.plan.clone();
        let node = plan.graph().node(id);
        let is_own_words =
            node.data.is_agent() && output.agent == node.name && node.data.output.is_none();
        let author = if node.data.is_agent() && node.data.output.is_none() {
            output.agent.clone()
        } else {
            node.name.clone()
        };
        if let Some(template) = &node.data.output {
            let mut context = self.context();
            Arc::make_mut(&mut context.outputs)
                .own
                .insert(node.name.clone(), output);
            let text = self.write(template, context, "output").await?;
            output = Output {
                agent: node.name.clone(),
                text: text.into(),
                data: None,
            };
        }
        self.guard(
            &node.data.output_guards,
            output.text.clone(),
            "output guard",
        )
        .await?;
        if is_own_words && !self.visit.has_draft {
            self.draft(&output.text);
        }
        let is_final = is_own_words && self.is_last && fixed(plan.graph(), id).is_none();
        self.end_draft(if is_final {
            DraftOutcome::Final
        } else {
            DraftOutcome::Kept
        });
        self.progress.said(&node.name, &output.text);
        self.entries.push(Entry::said(author, output.text.clone()));
        self.keep_output(node.name.clone(), output.clone());
        Ok(output)
    }

    async fn guard(&mut self, guards: &[Guard], text: Arc<str>, side: &str) -> Result<(), Stop> {
        for guard in guards {
            let context = self.context();
            let refused = |why| {
                Stop::new(
                    StopKind::Guard,
                    format!("the {side} of `{}` refused: {why}", context.agent()),
                )
            };
            let verdict = async {
                guard(context.clone(), text.to_string())
                    .await
                    .map_err(refused)
            };
            self.decide(&context.key, side, verdict).await?;
        }
        Ok(())
    }
}
