//! The calls of a reply that run at once: all of them, or those between two that are `ordered`.
//!
//! Nothing runs behind a call that awaits a person. What an earlier drive did there is recalled all the same.

use futures::future::join_all;
use tracing::Span;

use super::calls::{Verdict, words_for_bad_arguments};
use super::fault::Fault;
use crate::base::approval::{Decision, PendingKind};
use crate::base::content::Part;
use crate::base::stop::Stop;
use crate::effects::{Effects, GuardrailKeys, Invocation, Place, Standing};
use crate::flow::Branch;
use crate::flow::branch::{Finished, Start};
use crate::flow::edges::Choice;
use crate::flow::guardrails::{self, Checked};
use crate::model::ToolCall;
use crate::observe;
use crate::team::guardrail::Side;
use crate::team::tool::ToolOutput;

/// What came of one call. A `fingerprint` tells a repeat of the same call.
pub(super) enum CallOutcome<'p> {
    Ran {
        invocation: Box<Invocation<'p>>,
        result: Result<ToolOutput, Stop>,
        fingerprint: u64,
    },
    /// Its hooks have run, and its arguments are wrong for this reason.
    Malformed(Box<Invocation<'p>>, String),
    Delegated {
        finished: Box<Finished>,
        fingerprint: u64,
    },
    Settled(String),
    Refused(Fault, String),
    Rejected(Box<Decision>),
    Waiting(Stop),
}

/// A call with all that comes before its running done.
enum Ready<'p> {
    Tool {
        invocation: Box<Invocation<'p>>,
        standing: Standing,
        fingerprint: u64,
    },
    Delegate {
        branch: Box<Branch<'p>>,
        choice: Box<Choice>,
        fingerprint: u64,
    },
    Over(CallOutcome<'p>),
}

#[derive(Default)]
pub(super) struct Batch<'p> {
    calls: Vec<(ToolCall, Ready<'p>, Span)>,
    /// One of them awaits a person, or has stopped otherwise.
    has_stop: bool,
}

impl<'p> Batch<'p> {
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// `is_behind_stop` says that a call of an earlier batch has stopped.
    pub(super) async fn add(
        &mut self,
        branch: &mut Branch<'p>,
        call: ToolCall,
        verdict: Verdict<'p>,
        span: Span,
        is_behind_stop: bool,
    ) {
        let place = if is_behind_stop {
            Place::BehindOrdered
        } else if self.has_stop {
            Place::Behind
        } else {
            Place::Clear
        };
        let ready = match verdict {
            Verdict::Run {
                invocation,
                fingerprint,
            } => ready_tool(branch, invocation, fingerprint, place, &span).await,
            Verdict::Delegate {
                branch: delegate,
                choice,
                fingerprint,
            } => ready_delegate(branch, delegate, choice, fingerprint, place),
            Verdict::Settled(words) => Ready::Over(CallOutcome::Settled(words)),
            Verdict::Refused(fault, words) => Ready::Over(CallOutcome::Refused(fault, words)),
            Verdict::Rejected(decision) => Ready::Over(CallOutcome::Rejected(decision)),
            Verdict::Waiting(stop) => Ready::Over(CallOutcome::Waiting(stop)),
        };
        self.has_stop |= matches!(
            ready,
            Ready::Over(CallOutcome::Waiting(_) | CallOutcome::Ran { result: Err(_), .. })
        );
        self.calls.push((call, ready, span));
    }

    /// Runs the calls, and gives them back in order. The batch is then empty.
    pub(super) async fn run(&mut self, effects: &Effects) -> Vec<(ToolCall, CallOutcome<'p>)> {
        let calls = std::mem::take(self).calls.into_iter();
        join_all(calls.map(|(call, ready, span)| carry_out(effects, call, ready, span))).await
    }
}

async fn ready_tool<'p>(
    branch: &mut Branch<'p>,
    mut invocation: Box<Invocation<'p>>,
    fingerprint: u64,
    place: Place,
    span: &Span,
) -> Ready<'p> {
    match standing_of(branch, &mut invocation, place, span).await {
        Ok(Standing::Malformed(why)) => Ready::Over(CallOutcome::Malformed(
            invocation,
            words_for_bad_arguments(&why),
        )),
        Ok(standing) => Ready::Tool {
            invocation,
            standing,
            fingerprint,
        },
        Err(stop) => Ready::Over(CallOutcome::Ran {
            invocation,
            result: Err(stop),
            fingerprint,
        }),
    }
}

/// Does all that comes before a tool runs.
pub(in crate::flow) async fn standing_of(
    branch: &mut Branch<'_>,
    call: &mut Invocation<'_>,
    place: Place,
    span: &Span,
) -> Result<Standing, Stop> {
    call.step.catch_up(&branch.conversation);
    if let Some(standing) = call.pass_hooks(&branch.effects, place).await? {
        return Ok(standing);
    }
    check_question(branch, call, place).await?;
    call.prepare(&branch.effects, place, span).await
}

/// A question goes to the caller as an answer does, and so through the same guardrails.
async fn check_question(
    branch: &mut Branch<'_>,
    call: &Invocation<'_>,
    place: Place,
) -> Result<(), Stop> {
    if call.tool.awaits != Some(PendingKind::Question) || !guardrails::are_due(branch, Side::Output)
    {
        return Ok(());
    }
    // A guardrail may read the state, which the call before has yet to change.
    if place == Place::BehindOrdered {
        return Err(Stop::unrecorded("a question"));
    }
    let question = Checked {
        side: Side::Output,
        keys: GuardrailKeys::of_question(&call.step.context),
        agent: branch.agent().clone(),
        parts: vec![Part::text(
            call.arguments["question"]
                .as_str()
                .unwrap_or("(no question)"),
        )],
    };
    Box::pin(guardrails::check(branch, question)).await
}

fn ready_delegate<'p>(
    parent: &Branch<'p>,
    mut branch: Box<Branch<'p>>,
    choice: Box<Choice>,
    fingerprint: u64,
    place: Place,
) -> Ready<'p> {
    if place != Place::Clear {
        if !branch.effects.was_entered() {
            return Ready::Over(CallOutcome::Waiting(Stop::unrecorded("a delegate")));
        }
        branch.effects.follow_record_only();
    }
    branch.begin_with(parent.conversation.state.clone());
    Ready::Delegate {
        branch,
        choice,
        fingerprint,
    }
}

async fn carry_out<'p>(
    effects: &Effects,
    call: ToolCall,
    ready: Ready<'p>,
    span: Span,
) -> (ToolCall, CallOutcome<'p>) {
    let outcome = match ready {
        Ready::Tool {
            mut invocation,
            standing,
            fingerprint,
        } => CallOutcome::Ran {
            result: Box::pin(invocation.finish(effects, standing, &call, &span)).await,
            invocation,
            fingerprint,
        },
        Ready::Delegate {
            branch,
            choice,
            fingerprint,
        } => CallOutcome::Delegated {
            finished: Box::new(branch.spawn(Start::Along(choice)).await),
            fingerprint,
        },
        Ready::Over(outcome) => outcome,
    };
    let fault = match &outcome {
        CallOutcome::Refused(fault, _) => Some(fault),
        CallOutcome::Malformed(..) => Some(&Fault::BadArguments),
        CallOutcome::Rejected(_) => Some(&Fault::Rejected),
        _ => None,
    };
    if let Some(fault) = fault {
        observe::mark_failed(&span, fault.as_str(), "the call was refused");
    }
    (call, outcome)
}
