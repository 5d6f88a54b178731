//! From a request to the first branch, and from that branch's ending to the report.

use std::sync::Arc;

use handoff_graph::{NodeId, Problem, suggest};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::Arrival;
use super::branch::{Bounds, Branch, Deadline, RunState, Visit};
use crate::Name;
use crate::budget::{Account, Caps, Purse, Totals};
use crate::content::joined;
use crate::context::RunFacts;
use crate::error::RunError;
use crate::event::Event;
use crate::journal::Journal;
use crate::limits::Limits;
use crate::outputs::Output;
use crate::plan::Plan;
use crate::report::{Fields, Path, Report, Status};
use crate::request::Request;
use crate::stop::{Scope, Stop, StopKind};
use crate::topology::NextTurn;
use crate::trace::{self, Measurement};
use crate::transcript::{Body, Entry, History};
use crate::usage::Usage;

/// Everything that a run starts from.
pub(crate) struct Launch {
    pub plan: Arc<Plan>,
    pub request: Request,
    pub id: Name,
    pub cancel: CancellationToken,
    pub events: Option<UnboundedSender<Event>>,
    pub journal: Arc<Journal>,
    /// The span in which the run was made, for when it is polled in none.
    pub caller: Span,
}

/// Stops the run's other tasks and frees its claims, also when its future is dropped.
struct Closing(Purse, CancellationToken);

impl Drop for Closing {
    fn drop(&mut self) {
        self.1.cancel();
        self.0.close();
    }
}

pub(crate) async fn drive(launch: Launch) -> Result<Report, RunError> {
    let Launch { plan, request, id, cancel, events, journal, caller } = launch;
    let Request { parts, history, start_at, vars, deps, owner, labels, limits, .. } = request;
    let (started, graph) = (Instant::now(), plan.graph());
    let facts = Arc::new(RunFacts { id, topology: plan.topology.clone(), vars, deps, owner, labels });
    let span = trace::run_span(&Some(Span::current()).filter(|span| !span.is_none()).unwrap_or(caller), &facts);
    let trace_id = trace::trace_id(&span);

    // An active agent that the topology no longer has sends the conversation back to the entry.
    let continues = plan.topology.next_turn() == NextTurn::Active;
    let active = history.active_agent.as_deref().filter(|_| continues).and_then(|name| graph.find(name));
    let start = start_at.as_deref().and_then(|name| graph.find(name)).or(active).unwrap_or(graph.entry());
    let request = Entry::new(Body::User { parts: parts.clone() });
    let refusal = refuse(&plan, &request, start_at.as_deref(), &limits);

    let defaults = Limits::new()
        .depth(plan.limits.depth.unwrap_or(plan.default_depth))
        .calls(plan.limits.caps.calls.unwrap_or(plan.default_calls));
    let limits = defaults.tightened(&plan.limits).tightened(&limits);
    let account = Account::new(Scope::Run, Caps { time: None, ..limits.caps });
    let pools: Result<Vec<_>, Stop> = limits.pools.iter().map(|pool| pool.account(facts.owner.as_ref())).collect();
    let refusal = refusal.or_else(|| pools.as_ref().err().cloned());
    let purse = Purse::new(pools.unwrap_or_default().into_iter().chain([account.clone()]));
    let _closing = Closing(purse.clone(), cancel.clone());
    let bounds = Bounds {
        depth_cap: (limits.depth.unwrap_or(plan.default_depth), Scope::Run),
        deadline: limits.caps.time.and_then(|cap| Deadline::after(started, cap, std::time::Duration::ZERO, Scope::Run)),
        agents: Vec::new(),
        purse,
        limits,
    };
    let run = RunState {
        implied_calls: plan.nodes[start.index()].implied_calls,
        plan: plan.clone(),
        facts,
        journal,
        events,
        account,
        calls: Default::default(),
        visits: Default::default(),
        edge_uses: Default::default(),
        agents: Default::default(),
    };
    let mut entries = history.entries;
    let earlier = entries.len();
    entries.push(request);
    let mut branch = Branch {
        run: Arc::new(run),
        bounds: Arc::new(bounds),
        cancel,
        span,
        keys: Default::default(),
        entries,
        input: joined(&parts),
        outputs: Default::default(),
        depth: 0,
        iteration: 0,
        is_last: true,
        calls_owed: 0,
        loop_exit: None,
        exits_loop: false,
        reached: None,
        visit: Visit::default(),
        progress: Default::default(),
        log: Default::default(),
    };
    branch.emit(|| Event::Started { run_id: branch.run.facts.id.clone(), trace_id: trace_id.clone() });
    let result = match refusal {
        Some(stop) => Err(stop),
        None => branch.begin(start, active == Some(start)).await,
    };
    let next = Some(branch.reached.unwrap_or(start)).filter(|&next| continues && next != graph.entry());
    let turn = History::of(branch.entries.split_off(earlier), next.map(|next| graph.node(next).name.clone()));
    branch.report(result, turn, trace_id, started)
}

/// What is wrong with the request itself.
fn refuse(plan: &Plan, request: &Entry, start_at: Option<&str>, limits: &Limits) -> Option<Stop> {
    let (graph, mut problems, here) = (plan.graph(), Vec::new(), handoff_graph::Place::default());
    if request.rendered().parts.is_empty() {
        problems.push(here.error("the request is empty", "give it some text or an attachment"));
    }
    if let Some(name) = start_at.filter(|name| graph.find(name).is_none()) {
        problems.push(
            here.error(format!("the request starts at `{name}`, which is not an agent"), suggest(name, graph.names())),
        );
    }
    limits.problems(&here, &mut problems);
    plan.check_landing(limits, &here, &mut problems);
    if limits.caps_cost() || plan.limits.caps_cost() {
        plan.unpriced((0..plan.models.len()).filter(|&model| plan.models[model].is_used), &mut problems);
    }
    (!problems.is_empty())
        .then(|| Stop::new(StopKind::Invalid, problems.iter().map(Problem::to_string).collect::<Vec<_>>().join(". ")))
}

impl Branch {
    async fn begin(&mut self, start: NodeId, was_handed_to: bool) -> Result<Option<Output>, Stop> {
        let shown = if was_handed_to { self.shown_since_handoff(start).await? } else { None };
        match self.walk(Arrival { node: start, shown, payload: None }).await? {
            Some(output) if output.text.trim().is_empty() => {
                let fault = format!("the `output` of `{}` came out empty, so there is no answer", output.agent);
                Err(Stop::new(StopKind::Topology, format!("{fault}; check that what it names has run")))
            }
            output => Ok(output),
        }
    }

    fn report(
        self,
        result: Result<Option<Output>, Stop>,
        turn: History,
        trace_id: Option<String>,
        started: Instant,
    ) -> Result<Report, RunError> {
        let (output, stop) = match result {
            Ok(output) => (output, None),
            Err(stop) => (None, Some(stop)),
        };
        let agent =
            output.as_ref().map(|output| output.agent.clone()).or_else(|| stop.as_ref()?.agent().map(Name::from));
        let report = Report(Arc::new(Fields {
            run_id: self.run.facts.id.clone(),
            trace_id,
            status: Status::of(stop.as_ref()),
            output: stop.is_none().then(|| output.map(|output| output.text).unwrap_or_default()),
            agent,
            path: Path(self.log.path),
            handoffs: self.log.handoffs,
            outputs: self.outputs.own.iter().map(|(name, output)| (name.clone(), output.text.clone())).collect(),
            usage: self.log.by_agent.values().fold(Usage::default(), |mut total, usage| {
                total += *usage;
                total
            }),
            usage_by_agent: self.log.by_agent,
            degraded: self.log.degraded,
            errors: self.log.errors,
            citations: self.log.citations,
            artefacts: self.outputs.artefacts(),
            pending: [],
            stop: stop.clone(),
            turn,
            priced: Totals(self.run.account.spent()).cost(),
        }));
        trace::end_run(&self.span, &report);
        trace::measure(|take| {
            let error = stop.as_ref().map(|stop| stop.kind().as_str());
            take(Measurement::Agent {
                operation: "invoke_workflow",
                name: self.run.plan.topology.name(),
                time: started.elapsed(),
                error,
            });
            stop.iter().for_each(|stop| take(Measurement::Stop(stop)));
        });
        match stop {
            Some(stop) => Err(RunError { stop, report }),
            None => Ok(report),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;
    use crate::testing::{ScriptedModel, call, say, transfer};
    use crate::{Agent, Edge, Parallel, Runtime, Topology, tool};

    #[tokio::test]
    async fn a_run_over_a_full_journal_repeats_no_effect_and_gives_the_same_report() {
        static EFFECTS: AtomicU32 = AtomicU32::new(0);
        let count = tool("count", "Counts.", |_, (): ()| async { Ok(EFFECTS.fetch_add(1, Ordering::SeqCst)) });
        let open = Edge::to("panel").returns().max(1).when(|_| EFFECTS.fetch_add(1, Ordering::SeqCst) < 100);
        let panel = Agent::new("panel", "Asks two.").runs(Parallel::new([Agent::new("x", ""), Agent::new("y", "")]));
        let topology =
            Topology::builder().agent(Agent::new("a", "").tool(count).handoff(open)).agent(panel).build().unwrap();
        let model = ScriptedModel::new()
            .on("a", [call("count", serde_json::json!({})), transfer("panel"), say("done")])
            .on("x", [say("X")])
            .on("y", [say("Y")]);
        let runtime = Runtime::builder(topology).model(model.clone()).build().unwrap();
        let journal = Arc::<Journal>::default();
        let run = async || {
            let (plan, cancel, journal) = (runtime.0.clone(), CancellationToken::new(), journal.clone());
            let launch = Launch {
                plan,
                request: "go".into(),
                id: "run".into(),
                cancel,
                events: None,
                journal,
                caller: Span::none(),
            };
            serde_json::to_value(drive(launch).await.unwrap()).unwrap()
        };

        let first = run().await;
        let (effects, calls) = (EFFECTS.load(Ordering::SeqCst), model.requests().len());
        assert_eq!((&first["output"], calls), (&"done".into(), 5));
        assert_eq!(run().await, first);
        assert_eq!((EFFECTS.load(Ordering::SeqCst), model.requests().len()), (effects, calls));
    }
}
