//! Judging the calls in one reply, in order: which run, which the runtime answers itself, and which are refused.

use std::sync::Arc;

use handoff_graph::{EdgeId, EdgeKind};
use serde_json::{Map, Value};
use tracing::Span;

use super::Turn;
use super::fault::Fault;
use crate::base::approval::Decision;
use crate::base::content::cut;
use crate::base::stop::Stop;
use crate::conversation::transcript::Entry;
use crate::effects::{BranchKey, EdgePermit, Invocation};
use crate::flow::Branch;
use crate::flow::edges::{Choice, payload_in};
use crate::flow::progress::{DEFAULT_REPEATS, fingerprint};
use crate::model::{ToolCall, ToolSpec, is_legal};
use crate::observe;
use crate::plan::MAX_CALLS_A_REPLY;
use crate::team::context::Context;
use crate::team::tool::ToolConfig;
use crate::team::topology::transfer::REASON;

/// The longest name of a tool that every provider takes.
const MAX_NAME_CHARACTERS: usize = 64;

const SUPERSEDED: &str =
    "Not taken, because an earlier call in this reply already passes control on.";

/// What is done about one call. A `fingerprint` tells a repeat of the same call.
pub(super) enum Verdict<'p> {
    Run {
        invocation: Box<Invocation<'p>>,
        fingerprint: u64,
    },
    Delegate {
        branch: Box<Branch<'p>>,
        choice: Box<Choice>,
        fingerprint: u64,
    },
    /// The runtime answers it, in these words.
    Settled(String),
    Refused(Fault, String),
    /// A person has rejected a transfer.
    Rejected(Box<Decision>),
    /// It awaits a decision, or the record ends here.
    Waiting(Stop),
}

/// The one way out of the turn that a reply may take.
pub(super) enum Exit {
    Handoff(Box<Choice>),
    Loop,
    /// A handoff that may yet be approved.
    Undecided,
}

/// What has been made of a reply's calls so far.
pub(super) struct Judgement<'p> {
    /// The words beside the calls.
    text: Arc<str>,
    pub verdicts: Vec<(Verdict<'p>, Span)>,
    pub exit: Option<Exit>,
}

/// What a call's name stands for.
#[derive(Clone, Copy)]
enum Callee<'p> {
    Tool(&'p ToolConfig),
    Transfer(EdgeId),
    LoopExit,
}

/// A call of something that is on offer, with arguments that are a JSON object.
struct WellFormed<'a> {
    spec: ToolSpec,
    arguments: Value,
    context: Context,
    span: &'a Span,
}

impl<'p> Turn<'_, 'p> {
    /// The calls themselves are left in a form that every provider accepts in a history.
    pub(super) async fn judge_calls(
        &mut self,
        text: &Arc<str>,
        calls: &mut [ToolCall],
    ) -> Result<Judgement<'p>, Stop> {
        let mut judgement = Judgement {
            text: text.clone(),
            verdicts: Vec::with_capacity(calls.len()),
            exit: None,
        };
        for call in calls {
            let known = self.look_up(&call.name);
            let span = self.span_of(call, known.as_ref());
            let verdict = self.judge(call, known, &span, &mut judgement).await?;
            judgement.verdicts.push((verdict, span));
        }
        Ok(judgement)
    }

    async fn judge(
        &mut self,
        call: &mut ToolCall,
        known: Option<(ToolSpec, Callee<'p>)>,
        span: &Span,
        judgement: &mut Judgement<'p>,
    ) -> Result<Verdict<'p>, Stop> {
        // Each call takes a step, whatever is decided about it and about those before it.
        let context = self.branch.evaluator().step_in_reply();
        make_name_legal(call);
        let arguments = parse_arguments(call);

        if judgement.verdicts.len() >= MAX_CALLS_A_REPLY {
            let words = format!("Not run: a reply may hold {MAX_CALLS_A_REPLY} calls.");
            return Ok(Verdict::Refused(Fault::BadArguments, words));
        }
        let Some((spec, callee)) = known.filter(|(spec, _)| self.prompt.offers(spec)) else {
            let offered = self.what_is_offered();
            let words = match self.branch.effects.was_asked_in_past(&context) {
                true => format!(
                    "Not run: `{}` has been withdrawn since you called it. {offered}",
                    call.name
                ),
                false => format!("That is not available. {offered}"),
            };
            return Ok(Verdict::Refused(Fault::NotOffered, words));
        };
        let arguments = match arguments {
            Ok(arguments) => arguments,
            Err(why) => return Ok(bad_arguments(&why)),
        };

        let call = WellFormed {
            spec,
            arguments,
            context,
            span,
        };
        match callee {
            Callee::Tool(tool) => Ok(self.judge_tool(tool, call)),
            Callee::Transfer(edge) => self.judge_transfer(edge, call, judgement).await,
            Callee::LoopExit => Ok(self.judge_loop_exit(judgement)),
        }
    }

    /// What the node has of this name, on offer or not.
    fn look_up(&self, name: &str) -> Option<(ToolSpec, Callee<'p>)> {
        let graph = self.branch.plan.graph();
        let transfers = self.offer.0.iter().filter_map(|&(id, _)| {
            let spec = graph.edge(id).data.tool.as_ref()?;
            Some((spec, Callee::Transfer(id)))
        });
        let tools = self.node.data.own_tools().iter();
        let tools = tools.map(|tool| (&tool.spec, Callee::Tool(tool)));
        let exit = self.branch.position.loop_exit.iter();
        let exit = exit.map(|exit| (&exit.tool, Callee::LoopExit));

        let mut all = transfers.chain(tools).chain(exit);
        let (spec, callee) = all.find(|(spec, _)| spec.name() == name)?;
        Some((spec.clone(), callee))
    }

    fn span_of(&self, call: &ToolCall, known: Option<&(ToolSpec, Callee<'_>)>) -> Span {
        let transfer = match known {
            Some((spec, Callee::Transfer(id))) => {
                let returns = self.branch.plan.graph().edge(*id).kind == EdgeKind::Delegate;
                spec.target().map(|target| (target, returns))
            }
            _ => None,
        };
        let within = &self.branch.effects.telemetry;
        let tool = known.map(|(spec, _)| spec.name());
        observe::tool_span(within, &self.node.name, call, tool, transfer)
    }

    fn judge_tool(&mut self, tool: &'p ToolConfig, call: WellFormed<'_>) -> Verdict<'p> {
        // Hooks may yet mend the arguments, which are checked after them.
        if self.branch.plan.hooks_of(&self.node.name).is_empty()
            && let Err(why) = tool.check(&call.arguments)
        {
            return bad_arguments(&why);
        }
        if self.branch.effects.is_probing() {
            self.owes_tool_call = false;
            let words = "Not run: this is a test of routing alone. Hand off, or answer.";
            return Verdict::Settled(words.into());
        }
        let fingerprint = fingerprint((&self.node.name, call.spec.name(), &call.arguments));
        if let Some(refusal) = self.refuse_repeat(&call.spec, fingerprint) {
            return refusal;
        }

        self.owes_tool_call = false;
        let invocation = Box::new(Invocation::new(tool, call.arguments, call.context));
        Verdict::Run {
            invocation,
            fingerprint,
        }
    }

    fn judge_loop_exit(&self, judgement: &mut Judgement<'p>) -> Verdict<'p> {
        if self.owes_tool_call {
            let words = "Not yet: call one of your other tools first.";
            return Verdict::Refused(Fault::NoToolCall, words.into());
        }
        if judgement.exit.is_some() {
            return Verdict::Settled(SUPERSEDED.into());
        }
        judgement.exit = Some(Exit::Loop);
        Verdict::Settled("This is the last pass. Give your final output.".into())
    }

    async fn judge_transfer(
        &mut self,
        id: EdgeId,
        call: WellFormed<'_>,
        judgement: &mut Judgement<'p>,
    ) -> Result<Verdict<'p>, Stop> {
        let graph = self.branch.plan.graph();
        let edge = graph.edge(id);
        let is_delegation = edge.kind == EdgeKind::Delegate;
        if !is_delegation && judgement.exit.is_some() {
            return Ok(Verdict::Settled(SUPERSEDED.into()));
        }

        let choice = match self.read_choice(id, &call.arguments) {
            Ok(choice) => choice,
            Err(why) => return Ok(bad_arguments(&why)),
        };
        let fingerprint = fingerprint((id, &call.arguments));
        if let Some(refusal) = self.refuse_repeat(&call.spec, fingerprint) {
            return Ok(refusal);
        }
        // What was new at the time is not restored with the past.
        if let Some(refusal) = self.refuse_circle(id)
            && !self.branch.effects.was_delegated_in_past(&call.context)
            && !self.branch.effects.was_asked_in_past(&call.context)
        {
            return Ok(refusal);
        }

        let approval = match self
            .branch
            .use_edge(id, &call.context, &call.arguments)
            .await
        {
            Ok(EdgePermit::Granted(approval)) => approval,
            Ok(EdgePermit::Rejected(decision)) => return Ok(Verdict::Rejected(decision)),
            Ok(EdgePermit::UsedUp) => {
                return Ok(Verdict::Refused(
                    Fault::NotOffered,
                    "That transfer is used up.".into(),
                ));
            }
            Err(stop) if stop.waits() => {
                if !is_delegation {
                    judgement.exit = Some(Exit::Undecided);
                }
                return Ok(Verdict::Waiting(stop));
            }
            Err(stop) => return Err(stop),
        };

        let edited = approval.as_ref().and_then(|approval| approval.arguments());
        let choice = match edited.map_or(Ok(choice), |arguments| self.read_choice(id, arguments)) {
            Ok(choice) => choice.after(approval.as_deref()),
            Err(why) => return Ok(bad_arguments(&why)),
        };
        if is_delegation {
            let branch = self.fork_delegate(id, &call, &judgement.text);
            return Ok(Verdict::Delegate {
                branch,
                choice,
                fingerprint,
            });
        }
        judgement.exit = Some(Exit::Handoff(choice));
        Ok(Verdict::Settled(format!(
            "Transferred to {}.",
            graph.node(edge.to).name
        )))
    }

    /// The choice that a transfer's arguments make, with its reason and its payload.
    fn read_choice(&mut self, id: EdgeId, arguments: &Value) -> Result<Box<Choice>, String> {
        let graph = self.branch.plan.graph();
        let mut choice = Choice::new(id, self.ranking.chosen_by(), self.offer.clone());
        choice.scores = self.ranking.scores(graph);

        if let Some(reason) = arguments[REASON].as_str()
            && !reason.trim().is_empty()
        {
            choice.reason = Some(reason.into());
        }
        if let Some(schema) = &graph.edge(id).data.rules.payload {
            let payload = payload_in(arguments, schema)?;
            let progress = &mut self.branch.position.progress;
            progress.note(fingerprint((id, &payload)));
            choice.payload = Some(Arc::new(payload));
        }
        Ok(choice)
    }

    fn refuse_repeat(&mut self, spec: &ToolSpec, fingerprint: u64) -> Option<Verdict<'p>> {
        let most = self
            .branch
            .effects
            .limits()
            .repeats
            .unwrap_or(DEFAULT_REPEATS);
        if self.branch.position.progress.try_call(fingerprint, most) {
            return None;
        }
        let words = format!(
            "Not run: this same call has given the same result {most} times. Use that result, or do something else."
        );
        Some(Verdict::Refused(Fault::Repeat(spec.clone()), words))
    }

    fn refuse_circle(&mut self, id: EdgeId) -> Option<Verdict<'p>> {
        let edge = self.branch.plan.graph().edge(id);
        let progress = &mut self.branch.position.progress;
        let is_progress = match edge.kind {
            EdgeKind::Delegate => progress.may_delegate(id),
            _ => progress.try_take(id),
        };
        if is_progress {
            return None;
        }
        let words = "Not transferred: this request keeps coming back to you with nothing new. \
            Answer it, or choose otherwise.";
        Some(Verdict::Refused(Fault::Circle(edge.to), words.into()))
    }

    fn fork_delegate(&self, id: EdgeId, call: &WellFormed<'_>, text: &Arc<str>) -> Box<Branch<'p>> {
        // Its answer comes back, so a delegate is shown no more than its caller was.
        let mut entries = self.prompt.view.shown().to_vec();
        entries.push(Entry::said(self.node.name.clone(), text.clone()));

        let key = BranchKey::of_delegate(&call.context);
        let mut delegate = Box::new(self.branch.fork(key, entries));
        delegate.effects.telemetry.replace_span(call.span.clone());
        delegate.position.loop_exit = None;
        // Its caller is asked once more, with the answer.
        delegate.position.calls_owed = self.branch.calls_owed_after(self.id).saturating_add(1);
        delegate.position.progress = self.branch.position.progress.for_delegate(id);
        delegate
    }
}

fn bad_arguments<'p>(why: &str) -> Verdict<'p> {
    Verdict::Refused(Fault::BadArguments, words_for_bad_arguments(why))
}

pub(super) fn words_for_bad_arguments(why: &str) -> String {
    format!("Not run, because the arguments are wrong: {why}. Call it again with correct ones.")
}

fn make_name_legal(call: &mut ToolCall) {
    let name = &call.name;
    if (1..=MAX_NAME_CHARACTERS).contains(&name.len()) && name.chars().all(is_legal) {
        return;
    }
    let legal = name.chars().map(|c| if is_legal(c) { c } else { '_' });
    call.name = "_".chars().chain(legal).take(MAX_NAME_CHARACTERS).collect();
}

/// The call's arguments. Any that are not a JSON object are replaced in the call by an empty one.
fn parse_arguments(call: &mut ToolCall) -> Result<Value, String> {
    let written = || cut(&call.arguments, 200);
    let parsed = match serde_json::from_str(&call.arguments) {
        Ok(object @ Value::Object(_)) => return Ok(object),
        _ if matches!(call.arguments.trim(), "" | "null") => Ok(Value::Object(Map::new())),
        Ok(_) => Err(format!("`{}` is not a JSON object", written())),
        Err(error) => Err(format!("`{}` is not JSON ({error})", written())),
    };
    call.arguments = "{}".into();
    parsed
}
