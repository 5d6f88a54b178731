//! The calls in one reply: each is judged, the allowed ones run together, and every one gets a result.

use std::ops::ControlFlow;
use std::sync::Arc;

use futures::future::join_all;
use handoff_graph::{EdgeId, EdgeKind};
use serde_json::Value;
use tracing::Span;

use super::Next;
use super::branch::{Branch, Finished, Start};
use super::fault::Fault;
use super::handoff::Choice;
use super::invoke::{INTERRUPTED, Invocation};
use super::progress::{DEFAULT_REPEATS, fingerprint};
use super::turn::Turn;
use crate::base::content::cut;
use crate::base::stop::Stop;
use crate::conversation::outputs::Output;
use crate::conversation::transcript::{Body, Entry};
use crate::model::{Reply, Round, ToolCall, ToolUse};
use crate::model::{ToolSpec, is_legal};
use crate::observe;
use crate::report::event::DraftOutcome;
use crate::team::context::Context;
use crate::team::tool::ToolOutput;
use crate::team::topology::transfer::REASON;
use crate::team::topology::{Graph, Node};

/// The most calls of one reply that run.
const MAX_CALLS: usize = 128;

/// What is done about one call.
enum Verdict<'a> {
    Tool {
        invocation: Invocation<'a>,
        print: u64,
    },
    Delegate {
        branch: Box<Branch>,
        choice: Box<Choice>,
        print: u64,
    },
    /// The runtime answers it, in these words.
    Settled(String),
    Refused(Fault, String),
    /// It awaits a decision, or the record ends here.
    Waiting(Stop),
}

/// What came of one call.
enum Outcome {
    Tool {
        result: Result<ToolOutput, Stop>,
        print: u64,
    },
    Delegate {
        finished: Box<Finished>,
        print: u64,
    },
    Settled(String),
    Refused(Fault, String),
}

/// The one way out of the turn that a reply may take.
enum Leaving {
    Handoff(Box<Choice>),
    Loop,
    /// A handoff that may yet be approved.
    Undecided,
}

impl Branch {
    /// Runs a reply's calls and records the round. Breaks if the turn is over, and otherwise tells of any fault.
    pub(super) async fn run_calls(
        &mut self,
        node: &Node,
        turn: &mut Turn,
        reply: Box<Reply>,
    ) -> Result<ControlFlow<Next, Option<Fault>>, Stop> {
        let Reply {
            text,
            mut calls,
            reasoning,
            ..
        } = *reply;
        self.end_draft(DraftOutcome::Kept);
        self.progress.said(&node.name, &text);
        let (mut leaving, mut verdicts) = (None, Vec::with_capacity(calls.len()));
        for (position, call) in calls.iter_mut().enumerate() {
            let spec = self.known_tool(node, turn, &call.name);
            let transfer = spec.as_ref().and_then(|(spec, edge)| {
                Some((
                    spec.target()?,
                    self.run.plan.graph().edge((*edge)?).kind == EdgeKind::Delegate,
                ))
            });
            let span = observe::tool_span(
                &self.span,
                &node.name,
                call,
                spec.as_ref().map(|(spec, _)| spec.name()),
                transfer,
            );
            // Each call has its key whatever is decided about those before it.
            let (arguments, context) = (parse_arguments(call), self.context());
            let verdict = match (
                spec.filter(|(spec, _)| turn.call.tools.iter().any(|offered| offered.is(spec))),
                arguments,
            ) {
                _ if position >= MAX_CALLS => Verdict::Refused(
                    Fault::BadArguments,
                    format!("Not run: a reply may hold {MAX_CALLS} calls."),
                ),
                (None, _) => Verdict::Refused(
                    Fault::NotOffered,
                    format!("That is not available. {}", self.what_is_offered(turn)),
                ),
                (_, Err(fault)) => bad_arguments(&fault),
                (Some((spec, Some(edge))), Ok(arguments)) => {
                    let call = (arguments, context);
                    match self
                        .judge_transfer(turn, (&spec, edge), call, (&text, &span), &mut leaving)
                        .await
                    {
                        Err(stop) if stop.waits() => {
                            if self.run.plan.graph().edge(edge).kind != EdgeKind::Delegate {
                                leaving = Some(Leaving::Undecided);
                            }
                            Verdict::Waiting(stop)
                        }
                        verdict => verdict?,
                    }
                }
                (Some((spec, None)), Ok(arguments)) => {
                    self.judge_tool(node, turn, &spec, (arguments, context), &mut leaving)
                }
            };
            verdicts.push((verdict, span));
        }
        let running = calls
            .iter()
            .zip(verdicts)
            .map(|(call, (verdict, span))| self.carry_out(call, verdict, span));
        let outcomes = join_all(running).await;
        self.progress.reply_ended();

        let (mut fault, mut stop, mut returned) = (None, None, Vec::new());
        let mut tools = Vec::with_capacity(calls.len());
        for (call, outcome) in calls.into_iter().zip(outcomes) {
            let (result, print) = match outcome {
                Outcome::Settled(words) => (Ok((words.into(), false)), None),
                Outcome::Refused(why, words) => {
                    fault.get_or_insert(why);
                    (Ok((words.into(), true)), None)
                }
                Outcome::Tool { result, print } => {
                    let result = result.map(
                        |ToolOutput {
                             text,
                             is_error,
                             files,
                         }| {
                            self.keep_files(files);
                            (
                                if text.trim().is_empty() {
                                    "(no output)".into()
                                } else {
                                    text
                                },
                                is_error,
                            )
                        },
                    );
                    (result, Some(print))
                }
                Outcome::Delegate { finished, print } => {
                    let output = self.join(*finished);
                    returned.extend(output.as_ref().ok().cloned().flatten());
                    (
                        output.map(|output| {
                            (output.map(|output| output.text).unwrap_or_default(), false)
                        }),
                        Some(print),
                    )
                }
            };
            let (result, is_error) = result.unwrap_or_else(|ended| {
                Stop::join(&mut stop, ended);
                (INTERRUPTED.into(), true)
            });
            if let Some(print) = print {
                self.progress.returned(print, &result);
                turn.owes_tool_call = false;
            }
            tools.push(ToolUse {
                call,
                result,
                is_error,
                control: print.is_none(),
            });
        }
        turn.returned = returned.pop().filter(|_| tools.len() == 1);
        let said = Some(Output {
            agent: node.name.clone(),
            text: text.clone(),
            data: None,
        })
        .filter(|_| !text.trim().is_empty() && node.data.is_agent() && !node.data.must_handoff);
        let entry = Entry::new(Body::Round {
            agent: node.name.clone(),
            round: Arc::new(Round::new(text, tools)),
        });
        self.entries.push(entry.clone());
        if let Some(stop) = stop {
            return Err(stop);
        }
        match leaving {
            Some(Leaving::Handoff(mut choice)) => {
                if let Some(said) = said.filter(|_| node.data.output_guards.is_empty()) {
                    choice.answer = Some(said.clone());
                    self.keep_output(node.name.clone(), said);
                }
                return Ok(ControlFlow::Break(Next::Handoff(choice)));
            }
            Some(Leaving::Loop) => {
                self.exits_loop = true;
                match said.filter(|_| node.data.output_schema.is_none()) {
                    // The words beside the call are the answer, and go on record as such.
                    Some(said) => {
                        self.entries.pop();
                        return Ok(ControlFlow::Break(Next::Answer(said)));
                    }
                    None if self.loop_exit.as_ref().is_some_and(|exit| exit.has_output) => {
                        return Ok(ControlFlow::Break(Next::Silence));
                    }
                    None => {}
                }
            }
            Some(Leaving::Undecided) | None => {}
        }
        turn.call.view.push_round(&entry, reasoning);
        Ok(ControlFlow::Continue(fault))
    }

    /// The tool of this name that the node has at all, on offer or not, with its edge if it is a transfer.
    fn known_tool(
        &self,
        node: &Node,
        turn: &Turn,
        name: &str,
    ) -> Option<(ToolSpec, Option<EdgeId>)> {
        let graph = self.run.plan.graph();
        let transfers = turn
            .offer
            .0
            .iter()
            .filter_map(|&(id, _)| Some((graph.edge(id).data.tool.as_ref()?, Some(id))));
        let others = node
            .data
            .own_tools()
            .iter()
            .map(|tool| &tool.spec)
            .chain(self.loop_exit.as_ref().map(|exit| &exit.tool));
        transfers
            .chain(others.map(|spec| (spec, None)))
            .find(|(spec, _)| spec.name() == name)
            .map(|(spec, edge)| (spec.clone(), edge))
    }

    fn refuse_repeat(&mut self, spec: &ToolSpec, print: u64) -> Option<Verdict<'static>> {
        let most = self.bounds.limits.repeats.unwrap_or(DEFAULT_REPEATS);
        (!self.progress.may_call(print, most)).then(|| {
            let words = format!(
                "Not run: this same call has given the same result {most} times. Use that result, or do something else."
            );
            Verdict::Refused(Fault::Repeat(spec.clone()), words)
        })
    }

    fn judge_tool<'a>(
        &mut self,
        node: &'a Node,
        turn: &mut Turn,
        spec: &ToolSpec,
        (arguments, context): (Value, Context),
        leaving: &mut Option<Leaving>,
    ) -> Verdict<'a> {
        let Some(tool) = node.data.own_tools().iter().find(|tool| tool.spec.is(spec)) else {
            if turn.owes_tool_call {
                return Verdict::Refused(
                    Fault::NoToolCall,
                    "Not yet: call one of your other tools first.".into(),
                );
            }
            return match leaving {
                Some(_) => Verdict::Settled(SUPERSEDED.into()),
                None => {
                    *leaving = Some(Leaving::Loop);
                    Verdict::Settled("This is the last pass. Give your final output.".into())
                }
            };
        };
        if let Err(fault) = tool.schema.check(&arguments) {
            return bad_arguments(&fault);
        }
        if self.run.is_probe {
            turn.owes_tool_call = false;
            return Verdict::Settled(
                "Not run: this is a test of routing alone. Hand off, or answer.".into(),
            );
        }
        let print = fingerprint((&node.name, spec.name(), &arguments));
        self.refuse_repeat(spec, print).unwrap_or_else(|| {
            turn.owes_tool_call = false;
            Verdict::Tool {
                invocation: Invocation {
                    tool,
                    arguments,
                    context,
                },
                print,
            }
        })
    }

    async fn judge_transfer(
        &mut self,
        turn: &Turn,
        (spec, id): (&ToolSpec, EdgeId),
        (arguments, context): (Value, Context),
        (text, span): (&Arc<str>, &Span),
        leaving: &mut Option<Leaving>,
    ) -> Result<Verdict<'static>, Stop> {
        let plan = self.run.plan.clone();
        let (graph, edge) = (plan.graph(), plan.graph().edge(id));
        let returns = edge.kind == EdgeKind::Delegate;
        if !returns && leaving.is_some() {
            return Ok(Verdict::Settled(SUPERSEDED.into()));
        }
        let print = fingerprint((id, &arguments));
        let mut choice = Choice::new(id, turn.ranking.chosen_by(), turn.offer.clone());
        choice.scores = turn.ranking.scores(graph);
        if let Err(fault) = read_transfer(graph, &arguments, &mut choice) {
            return Ok(bad_arguments(&fault));
        }
        if let Some(payload) = &choice.payload {
            self.progress.note(fingerprint((id, payload)));
        }
        if let Some(refusal) = self.refuse_repeat(spec, print) {
            return Ok(refusal);
        }
        if !(if returns {
            self.progress.may_delegate(id)
        } else {
            self.progress.may_take(id)
        }) {
            let words = "Not transferred: this request keeps coming back to you with nothing new. Answer it, or choose otherwise.";
            return Ok(Verdict::Refused(Fault::Circle(edge.to), words.into()));
        }
        if let Some(decision) = self.objection_to_edge(edge, &context, &arguments).await? {
            return Ok(Verdict::Refused(
                Fault::Rejected,
                decision.refusal("Not transferred"),
            ));
        }
        if !self.use_edge(&context.key, id, edge).await? {
            return Ok(Verdict::Refused(
                Fault::NotOffered,
                "That transfer is used up.".into(),
            ));
        }
        if !returns {
            *leaving = Some(Leaving::Handoff(choice));
            return Ok(Verdict::Settled(format!(
                "Transferred to {}.",
                graph.node(edge.to).name
            )));
        }
        // Its answer comes back, so a delegate is shown no more than its caller was.
        let mut entries = turn.call.view.shown().to_vec();
        entries.push(Entry::said(self.visit.agent.clone(), text.clone()));
        let mut branch = Box::new(self.fork(context.key.branch(0, 0), entries));
        (branch.span, branch.loop_exit, branch.calls_owed) = (
            span.clone(),
            None,
            self.calls_owed_after(turn.id).saturating_add(1),
        );
        branch.progress = self.progress.for_delegate(id);
        Ok(Verdict::Delegate {
            branch,
            choice,
            print,
        })
    }

    async fn carry_out(&self, call: &ToolCall, verdict: Verdict<'_>, span: Span) -> Outcome {
        match verdict {
            Verdict::Settled(words) => Outcome::Settled(words),
            Verdict::Waiting(stop) => Outcome::Tool {
                result: Err(stop),
                print: 0,
            },
            Verdict::Refused(fault, words) => {
                observe::mark_failed(&span, fault.as_str(), "the call was refused");
                Outcome::Refused(fault, words)
            }
            Verdict::Delegate {
                branch,
                choice,
                print,
            } => Outcome::Delegate {
                finished: Box::new(branch.spawn(Start::Along(choice)).await),
                print,
            },
            Verdict::Tool { invocation, print } => Outcome::Tool {
                result: Box::pin(self.invoke(invocation, call, span)).await,
                print,
            },
        }
    }
}

const SUPERSEDED: &str =
    "Not taken, because an earlier call in this reply already passes control on.";

fn bad_arguments(fault: &str) -> Verdict<'static> {
    Verdict::Refused(
        Fault::BadArguments,
        format!(
            "Not run, because the arguments are wrong: {fault}. Call it again with correct ones."
        ),
    )
}

/// The call's arguments. The call itself is left in a form that every provider accepts in a history.
fn parse_arguments(call: &mut ToolCall) -> Result<Value, String> {
    if call.name.is_empty() || call.name.len() > 64 || !call.name.chars().all(is_legal) {
        call.name = "_"
            .chars()
            .chain(call.name.chars().map(|c| if is_legal(c) { c } else { '_' }))
            .take(64)
            .collect();
    }
    let fault = match serde_json::from_str(&call.arguments) {
        Ok(object @ Value::Object(_)) => return Ok(object),
        _ if matches!(call.arguments.trim(), "" | "null") => None,
        Ok(_) => Some(format!(
            "`{}` is not a JSON object",
            cut(&call.arguments, 200)
        )),
        Err(error) => Some(format!(
            "`{}` is not JSON ({error})",
            cut(&call.arguments, 200)
        )),
    };
    call.arguments = "{}".into();
    fault.map_or_else(|| Ok(Value::Object(serde_json::Map::new())), Err)
}

/// Takes the reason and the payload from a transfer's arguments.
fn read_transfer(graph: &Graph, arguments: &Value, choice: &mut Choice) -> Result<(), String> {
    choice.reason = arguments
        .get(REASON)
        .and_then(Value::as_str)
        .filter(|reason| !reason.trim().is_empty())
        .map(Into::into);
    if let Some(schema) = &graph.edge(choice.edge).data.rules.payload {
        let mut arguments = arguments.clone();
        if let Some(keys) = arguments
            .as_object_mut()
            .filter(|_| schema.json["properties"].get(REASON).is_none())
        {
            keys.shift_remove(REASON);
        }
        schema.check(&arguments)?;
        choice.payload = Some(Arc::new(arguments));
    }
    Ok(())
}
