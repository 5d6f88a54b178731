//! From a request to the branch that its run starts on.

use std::sync::Arc;

use super::launch::Launch;
use super::request::Request;
use crate::base::Name;
use crate::base::canceller::Canceller;
use crate::base::content::joined;
use crate::base::schema::Schema;
use crate::base::stop::{Scope, Stop};
use crate::budget::limits::Limits;
use crate::conversation::Conversation;
use crate::effects::{Comparison, Effects, Mode, RunSetup, StoredRun, account_of};
use crate::flow::{Beginning, Branch, run_sub_call};
use crate::journal::{Intent, Submission};
use crate::observe::{self, Telemetry};
use crate::plan::Plan;
use crate::team::context::RunFacts;
use crate::team::topology::NextTurn;
use crate::team::vars::with_defaults;

pub(super) struct Start<'p> {
    pub branch: Branch<'p>,
    pub beginning: Beginning,
    /// The stop of a pool that will not take the request.
    pub pool_refusal: Option<Stop>,
}

/// What one pass through a run starts from.
pub(super) struct Pass<'a> {
    pub id: Name,
    pub request: Request,
    pub mode: Mode,
    pub limits: Limits,
    pub stored: Option<&'a StoredRun>,
    pub canceller: Canceller,
    pub comparison: Option<Arc<Comparison>>,
}

impl<'p> Start<'p> {
    pub(super) fn of_drive(
        plan: &'p Arc<Plan>,
        mut launch: Launch,
        stored: Option<&StoredRun>,
    ) -> Self {
        let parent_span = launch.parent_span();
        let mode = match launch.intent {
            Intent::Replay => Mode::Replaying,
            _ if launch.request.is_probe => Mode::Probing,
            _ => Mode::Live,
        };
        // A resume goes on in the trace of the first drive, unless its request names another.
        let first_trace = stored
            .and_then(StoredRun::traceparent)
            .filter(|_| mode != Mode::Replaying);
        let mut trace = std::mem::take(&mut launch.request.trace);
        trace.parent = trace.parent.or(first_trace.map(String::from));

        let pass = Pass {
            id: launch.id,
            limits: plan.limits_with(&launch.request.submission.limits),
            request: launch.request,
            mode,
            stored,
            canceller: launch.cancel,
            comparison: None,
        };
        Self::of(plan, pass, |facts| {
            let span = observe::run_span(&parent_span, facts);
            trace.continue_in(&span);
            Telemetry::new(span, launch.events).of_run(facts)
        })
    }

    pub(super) fn of(
        plan: &'p Arc<Plan>,
        pass: Pass<'_>,
        telemetry: impl FnOnce(&RunFacts) -> Telemetry,
    ) -> Self {
        let request = pass.request.submission;
        let beginning = beginning_of(plan, &request);

        let mut deps = plan.deps.clone();
        deps.extend(pass.request.deps);
        let facts = RunFacts {
            id: pass.id,
            topology: plan.topology.clone(),
            vars: with_defaults(plan.topology.vars(), request.vars),
            deps,
            owner: request.owner,
            session: request.session.or(request.original_session),
            labels: request.labels,
            answer_schema: request.answer.schema.clone().map(Schema::new),
            answer: request.answer,
            is_stored: pass.stored.is_some(),
            is_trial: request.is_trial,
            is_of_first_release: request.is_of_first_release,
            account: account_of(Scope::Run, &pass.limits),
        };
        let (pools, pool_refusal) = match pass.limits.pool_accounts(facts.owner.as_ref()) {
            Ok(pools) => (pools, None),
            Err(stop) => (Vec::new(), Some(stop)),
        };

        let telemetry = telemetry(&facts);
        observe::record_input(telemetry.span(), || joined(&request.parts));

        let history = request.history;
        let state = plan.topology.state().at_start(&history.state);
        let conversation = Conversation::new(
            history.entries,
            request.parts,
            state,
            facts.session.is_some(),
        );
        let effects = Effects::of_run(RunSetup {
            plan: plan.clone(),
            telemetry,
            facts,
            start: beginning.node,
            mode: pass.mode,
            limits: pass.limits,
            pools,
            stored: pass.stored,
            canceller: pass.canceller,
            meters: history.meters,
            run_sub_call,
            called_before: request.called_before,
            comparison: pass.comparison,
        });
        Self {
            branch: Branch::first(
                plan,
                effects,
                conversation.with_windows(history.windows),
                request.depth,
            ),
            beginning,
            pool_refusal,
        }
    }
}

/// The agent that the request names, or else the one that was active in the last turn, or else the entry.
fn beginning_of(plan: &Plan, request: &Submission) -> Beginning {
    let graph = plan.graph();
    let find = |name: Option<&str>| graph.find(name?);

    let active = match plan.topology.next_turn() {
        NextTurn::Active => find(request.history.active_agent.as_deref()),
        NextTurn::Entry => None,
    };
    let named = find(request.start_at.as_deref());
    let node = named.or(active).unwrap_or(graph.entry());
    Beginning {
        node,
        was_handed_to: active == Some(node),
        keeps_payload: !request.is_of_first_release,
    }
}
