//! From a request to the first branch, and through the record of earlier drives to what is new.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use handoff_graph::{NodeId, Problem, suggest};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::Arrival;
use super::branch::{Bounds, Branch, Deadline, RunState, Visit, cancelled};
use super::dispatch::dispatch;
use super::ending::Ending;
use crate::api::request::Request;
use crate::base::Name;
use crate::base::amount::Caps;
use crate::base::content::joined;
use crate::base::key::Key;
use crate::base::stop::{Scope, Stop, StopKind};
use crate::budget::limits::Limits;
use crate::budget::{Account, BudgetStack};
use crate::conversation::outputs::Output;
use crate::conversation::transcript::{Body, Entry};
use crate::journal::backend::Ledger;
use crate::journal::{self, Intent, Journal, Opened, Stage};
use crate::observe;
use crate::plan::Plan;
use crate::report::RunError;
use crate::report::event::Event;
use crate::report::{Report, Status};
use crate::team::context::RunFacts;
use crate::team::topology::NextTurn;

/// The longest id, owner, session or label of a stored run.
const MAX_NAME_BYTES: usize = 512;

/// Everything that a run starts from.
pub(crate) struct Launch {
    pub plan: Arc<Plan>,
    pub request: Request,
    pub intent: Intent,
    pub id: Name,
    pub cancel: CancellationToken,
    pub events: Option<UnboundedSender<Event>>,
    /// The span in which the run was made, for when it is polled in none.
    pub caller: Span,
}

impl Launch {
    pub(super) fn parent_span(&self) -> Span {
        Some(Span::current())
            .filter(|span| !span.is_none())
            .unwrap_or_else(|| self.caller.clone())
    }

    pub(super) fn emit(&self, event: Event) {
        self.events
            .as_ref()
            .inspect(|events| drop(events.send(event)));
    }
}

/// Stops the run's other tasks and frees its claims, also when its future is dropped.
struct Closing(BudgetStack, CancellationToken);

impl Drop for Closing {
    fn drop(&mut self) {
        self.1.cancel();
        self.0.close();
    }
}

/// Where a run begins, and whether a handoff of an earlier turn led there.
#[derive(Clone, Copy)]
struct Beginning(NodeId, bool);

/// Whatever is large and not needed during a model call is boxed, since every waiting run holds this future.
pub(crate) async fn drive(mut launch: Box<Launch>) -> Result<Report, RunError> {
    if let (Some(dispatcher), Some((store, _))) =
        (launch.plan.dispatcher.clone(), launch.plan.store.clone())
    {
        return Box::pin(dispatch(*launch, &*dispatcher, &*store)).await;
    }
    let (started, intent) = (Instant::now(), launch.intent);
    let mut refusal = if intent == Intent::Run {
        refuse(&launch).err()
    } else {
        None
    };
    let mut opened = None;
    if refusal.is_none() && (launch.plan.store.is_some() || intent != Intent::Run) {
        match Box::pin(open(&mut launch)).await {
            Ok(found) => opened = Some(found),
            Err(stop) => refusal = Some(stop),
        }
    }
    let (journal, recorded) =
        opened.map_or((None, None), |opened| (Some(opened.journal), opened.ending));
    let answered = recorded
        .as_ref()
        .filter(|report| report.status() == Status::Completed && intent != Intent::Replay);
    if let (Some(journal), Some(report)) = (&journal, answered) {
        journal.release().await;
        return Ok(report.clone());
    }
    if intent == Intent::Resume {
        refusal = refusal.or_else(|| refuse(&launch).err());
    }
    let (mut branch, beginning, unfunded) = first_branch(launch, journal.clone());
    let _closing = Closing(branch.bounds.budgets.clone(), branch.cancel.clone());
    let (earlier, trace_id) = (branch.entries.len() - 1, observe::trace_id(&branch.span));
    branch.emit(|| Event::Started {
        run_id: branch.run.facts.id.clone(),
        trace_id: trace_id.clone(),
    });

    let ready = match (refusal.or(unfunded), &journal) {
        (Some(stop), _) => Err(stop),
        (None, Some(journal)) if intent != Intent::Replay => {
            Box::pin(branch.check(journal, beginning)).await
        }
        (None, _) => Ok(()),
    };
    let is_driven = ready.is_ok() && intent != Intent::Replay;
    let result = match (ready, &journal) {
        (Err(stop), _) => Err(stop),
        (Ok(()), Some(journal)) if !is_driven => {
            Box::pin(branch.replay(journal, beginning, recorded.as_ref())).await
        }
        (Ok(()), _) => branch.begin(beginning).await,
    };
    Box::pin(branch.end(
        result,
        Ending {
            start: beginning.0,
            earlier,
            trace_id,
            started,
            is_driven,
        },
    ))
    .await
}

pub(super) async fn open(
    Launch {
        plan,
        request,
        intent,
        id,
        cancel,
        ..
    }: &mut Launch,
) -> Result<Opened, Stop> {
    let no_store = || {
        Stop::new(
            StopKind::Invalid,
            "the runtime has no store to find the run in; give it one",
        )
    };
    tokio::select! {
        opened = journal::open(plan.store.as_ref().ok_or_else(no_store)?, plan, id, request, *intent) => opened,
        () = cancel.cancelled() => Err(cancelled()),
    }
}

/// The stop is that of a pool which will not take the request.
fn first_branch(
    launch: Box<Launch>,
    journal: Option<Arc<Journal>>,
) -> (Branch, Beginning, Option<Stop>) {
    let parent = launch.parent_span();
    let Launch {
        plan,
        request,
        intent,
        id,
        cancel,
        events,
        ..
    } = *launch;
    let Request {
        parts,
        history,
        start_at,
        vars,
        mut deps,
        owner,
        session,
        labels,
        limits,
        traceparent,
        depth,
        is_probe,
        ..
    } = request;
    let graph = plan.graph();
    plan.deps
        .iter()
        .for_each(|(kind, dep)| _ = deps.entry(*kind).or_insert_with(|| dep.clone()));
    let facts = Arc::new(RunFacts {
        id,
        topology: plan.topology.clone(),
        vars,
        deps,
        owner,
        session,
        labels,
    });
    let span = observe::run_span(&parent, &facts);
    let first_drive = journal
        .as_deref()
        .filter(|_| intent != Intent::Replay)
        .and_then(Journal::traceparent);
    traceparent
        .as_deref()
        .or(first_drive)
        .inspect(|traceparent| observe::continue_trace(&span, traceparent));

    // An active agent that the topology no longer has sends the conversation back to the entry.
    let continues = plan.topology.next_turn() == NextTurn::Active;
    let active = history
        .active_agent
        .as_deref()
        .filter(|_| continues)
        .and_then(|name| graph.find(name));
    let start = start_at
        .as_deref()
        .and_then(|name| graph.find(name))
        .or(active)
        .unwrap_or(graph.entry());

    let defaults = Limits::new()
        .depth(plan.limits.depth.unwrap_or(plan.default_depth))
        .calls(plan.limits.caps.calls.unwrap_or(plan.default_calls));
    let limits = defaults.tightened(&plan.limits).tightened(&limits);
    let account = Account::new(
        Scope::Run,
        Caps {
            time: None,
            ..limits.caps
        },
    );
    let pools: Result<Vec<_>, Stop> = limits
        .pools
        .iter()
        .map(|pool| pool.account(facts.owner.as_ref()))
        .collect();
    let unfunded = pools.as_ref().err().cloned();
    let time_used = journal.as_deref().map_or(Duration::ZERO, Journal::elapsed);
    let bounds = Bounds {
        depth_cap: (limits.depth.unwrap_or(plan.default_depth), Scope::Run),
        deadline: limits
            .caps
            .time
            .and_then(|cap| Deadline::after(Instant::now(), cap, time_used, Scope::Run)),
        agents: Vec::new(),
        budgets: BudgetStack::new(
            pools
                .unwrap_or_default()
                .into_iter()
                .chain([account.clone()]),
        ),
        limits,
    };
    let run = RunState {
        implied_calls: plan.nodes[start.index()].implied_calls,
        plan: plan.clone(),
        is_conversation: facts.session.is_some() || !history.entries.is_empty(),
        facts,
        journal,
        events,
        account,
        is_probe,
        calls: Default::default(),
        visits: Default::default(),
        edge_uses: Default::default(),
        agents: Default::default(),
    };
    let (input, mut entries) = (joined(&parts), history.entries);
    entries.push(Entry::new(Body::User { parts }));
    let branch = Branch {
        run: Arc::new(run),
        bounds: Arc::new(bounds),
        cancel,
        span,
        keys: Default::default(),
        entries,
        narrowed: None,
        input,
        outputs: Default::default(),
        depth,
        iteration: 0,
        is_dry: false,
        is_last: true,
        calls_owed: 0,
        loop_exit: None,
        exits_loop: false,
        reached: None,
        visit: Visit::default(),
        progress: Default::default(),
        log: Default::default(),
    };
    (branch, Beginning(start, active == Some(start)), unfunded)
}

/// Fails on what is wrong with the request itself.
pub(super) fn refuse(
    Launch {
        plan,
        request,
        id,
        intent,
        ..
    }: &Launch,
) -> Result<(), Stop> {
    let (graph, mut problems, here) = (plan.graph(), Vec::new(), handoff_graph::Place::default());
    if request
        .parts
        .iter()
        .all(|part| part.as_text().is_some_and(|text| text.trim().is_empty()))
    {
        problems.push(here.error("the request is empty", "give it some text or an attachment"));
    }
    if let Some(name) = request
        .start_at
        .as_deref()
        .filter(|name| graph.find(name).is_none())
    {
        problems.push(here.error(
            format!("the request starts at `{name}`, which is not an agent"),
            suggest(name, graph.names()),
        ));
    }
    if request.session.is_some() && plan.store.is_none() {
        problems.push(here.error(
            "the request names a session, and there is no store to keep it in",
            "add a store",
        ));
    } else if request.session.is_some()
        && !request.history.entries.is_empty()
        && *intent == Intent::Run
    {
        problems.push(here.error(
            "the request has both a session and a history",
            "give one of them",
        ));
    }
    let labels = request
        .labels
        .iter()
        .flat_map(|(name, value)| [name.as_str(), value])
        .filter(|text| !text.is_empty());
    let mut names = [Some(id), request.owner.as_ref(), request.session.as_ref()]
        .into_iter()
        .flatten()
        .map(|name| &**name)
        .chain(labels);
    if plan.store.is_some()
        && names.any(|name| {
            !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control)
        })
    {
        let help = format!("give each 1 to {MAX_NAME_BYTES} bytes with no control character");
        problems.push(here.error(
            "the run's id, owner, session or a label cannot be stored",
            help,
        ));
    }
    request.limits.problems(&here, &mut problems);
    plan.check_landing(&request.limits, &here, &mut problems);
    if request.limits.caps_cost() || plan.limits.caps_cost() {
        plan.unpriced(
            (0..plan.models.len()).filter(|&model| plan.models[model].is_used),
            &mut problems,
        );
    }
    if problems.is_empty() {
        return Ok(());
    }
    Err(Stop::new(
        StopKind::Invalid,
        problems
            .iter()
            .map(Problem::to_string)
            .collect::<Vec<_>>()
            .join(". "),
    ))
}

impl Branch {
    async fn begin(
        &mut self,
        Beginning(start, was_handed_to): Beginning,
    ) -> Result<Option<Output>, Stop> {
        if self.depth > self.bounds.depth_cap.0 {
            return Err(self.depth_stop(
                "the request has come through too many services to start",
                None,
            ));
        }
        let shown = if was_handed_to {
            Box::pin(self.shown_since_handoff(start)).await?
        } else {
            None
        };
        match self
            .walk(Arrival {
                node: start,
                answer: None,
                shown,
                payload: None,
            })
            .await?
        {
            Some(output) if output.text.trim().is_empty() => {
                let fault = format!(
                    "the `output` of `{}` came out empty, so there is no answer",
                    output.agent
                );
                Err(Stop::new(
                    StopKind::Topology,
                    format!("{fault}; check that what it names has run"),
                ))
            }
            output => Ok(output),
        }
    }

    /// Runs over the record alone. That finds a change, and puts all spend back on the books, before anything new is spent.
    async fn check(&self, journal: &Journal, beginning: Beginning) -> Result<(), Stop> {
        if journal.has_record() {
            journal.enter(Stage::Checking);
            let mut dry = self.fork(Key::default(), self.entries.clone());
            (dry.is_dry, dry.span) = (true, Span::none());
            drop(dry.begin(beginning).await);
            journal.enter(Stage::Recalling);
            self.run.calls.store(0, Ordering::Relaxed);
            self.run.visits.store(0, Ordering::Relaxed);
            journal.divergence().map_or(Ok(()), Err)?;
        }
        // A soft landing is judged before the first hold, which would bring the pools' balances.
        let pools = self.bounds.budgets.draws();
        if self.bounds.limits.soft_landing.is_some() && !pools.is_empty() {
            self.bounds
                .budgets
                .learn(&journal.write(Some(Ledger::Look(pools))).await?.spent);
        }
        Ok(())
    }

    /// The recorded ending if the run comes to it again, and else the first difference.
    async fn replay(
        &mut self,
        journal: &Journal,
        beginning: Beginning,
        recorded: Option<&Report>,
    ) -> Result<Option<Output>, Stop> {
        journal.enter(Stage::Replaying);
        self.is_dry = true;
        let result = self.begin(beginning).await;
        journal.divergence().map_or(Ok(()), Err)?;
        let differs = |difference: &str| Err(journal.diverge("", difference));
        match (
            result,
            recorded.map(|report| (report.output(), report.stop())),
        ) {
            (Err(stop), None) if stop.is_unrecorded() => Err(Stop::new(
                StopKind::Cancelled,
                "the record ends here, where the run was cut off; resume it",
            )),
            (Err(stop), Some((_, Some(then)))) if stop.kind() == then.kind() => Err(stop),
            (Err(stop), Some((_, Some(then)))) if stop.waits() => Err(then.clone()),
            (Err(stop), Some(_)) if stop.is_unrecorded() => differs(stop.message()),
            (Err(stop), Some(_)) => differs(&format!(
                "the run now ends as `{}` ({})",
                stop.kind(),
                stop.message()
            )),
            (Ok(_), Some((_, Some(then)))) => differs(&format!(
                "the run now completes, where it ended as `{}`",
                then.kind()
            )),
            (Ok(Some(output)), Some((then, None))) if *output.text != *then => {
                let [now, then] =
                    [&*output.text, then].map(|text| crate::base::content::cut(text, 120));
                differs(&format!("the answer is now `{now}`, where it was `{then}`"))
            }
            (result, _) => result,
        }
    }
}
