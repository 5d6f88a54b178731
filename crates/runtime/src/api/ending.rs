//! From the end of the first branch to the report, in the store too.

use std::sync::Arc;

use handoff_graph::NodeId;
use tokio::time::Instant;

use crate::base::Name;
use crate::base::amount::Totals;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::cut_short::{Deed, Telling, note_of};
use crate::conversation::history::History;
use crate::conversation::outputs::Output;
use crate::effects::{Mode, StoredRun, account_for_past};
use crate::flow::{Beginning, Branch};
use crate::observe::{self, Measurement};
use crate::report::{Path, Report, ReportFields, RunError, Status};
use crate::team::guardrail::Side;
use crate::team::topology::NextTurn;

/// What the report needs to know of how the run began.
pub(super) struct RunStart {
    node: NodeId,
    pub trace_id: Option<String>,
    time: Instant,
}

impl RunStart {
    pub(super) fn of(branch: &Branch<'_>, beginning: Beginning, time: Instant) -> Self {
        Self {
            node: beginning.node,
            trace_id: observe::trace_id(branch.effects.telemetry.span()),
            time,
        }
    }
}

/// How a drive ended. Only that of a run which was driven changes what the store has.
pub(super) enum Ending {
    Driven(Result<Option<Output>, Stop>),
    Replayed(Result<Option<Output>, Stop>),
    Refused(Stop),
}

impl Ending {
    pub(super) async fn report(
        self,
        mut branch: Branch<'_>,
        start: RunStart,
        stored: Option<&StoredRun>,
    ) -> Result<Report, RunError> {
        let was_driven = matches!(self, Self::Driven(_));
        if !matches!(self, Self::Refused(_)) {
            account_for_past(&branch.effects, &mut branch.tally);
        }
        let result = match self {
            Self::Driven(result) | Self::Replayed(result) => result,
            Self::Refused(stop) => Err(stop),
        };

        let mut report = report_of(&mut branch, result, &start);
        match stored {
            Some(stored) if was_driven => report = store(report, stored).await,
            Some(stored) => stored.release().await,
            None => {}
        }

        observe::end_run(branch.effects.telemetry.span(), &report);
        if branch.effects.mode() != Mode::Replaying {
            measure(&report, branch.plan.topology.name(), start.time);
        }
        report.into_ending()
    }
}

/// Takes this turn out of the branch.
fn report_of(
    branch: &mut Branch<'_>,
    result: Result<Option<Output>, Stop>,
    start: &RunStart,
) -> Report {
    let (agent, output, stop) = match result {
        Ok(Some(output)) => (Some(output.agent), Some(output.text), None),
        Ok(None) => (None, Some(Arc::default()), None),
        Err(stop) => (stop.agent().map(Name::from), None, Some(stop)),
    };
    let turn = turn_of(branch, stop.as_ref(), start);
    let tally = std::mem::take(&mut branch.tally);
    let outputs = &branch.conversation.outputs;
    let texts = outputs
        .own
        .iter()
        .map(|(name, output)| (name.clone(), output.text.clone()));

    Report(Arc::new(ReportFields {
        run_id: branch.effects.facts().id.clone(),
        trace_id: start.trace_id.clone(),
        status: Status::of(stop.as_ref()),
        agent,
        output,
        path: Path(tally.path),
        handoffs: tally.handoffs,
        outputs: texts.collect(),
        all_outputs: outputs.repeated(),
        state: branch.conversation.state.clone(),
        usage: tally.by_agent.values().copied().sum(),
        usage_by_agent: tally.by_agent,
        degraded: tally.degraded,
        errors: tally.errors,
        guesses: tally.guesses,
        citations: tally.citations,
        artefacts: outputs.artefacts(),
        pending: stop
            .as_ref()
            .map_or(Vec::new(), |stop| stop.pending().to_vec()),
        stop,
        turn,
        priced: Totals(branch.effects.spent()).cost(),
    }))
}

/// What the turn adds to its conversation.
fn turn_of(branch: &mut Branch<'_>, stop: Option<&Stop>, start: &RunStart) -> History {
    let active_agent = active_agent(branch, start);
    let conversation = &mut branch.conversation;
    let entries = conversation.entries.split_off(conversation.earlier_entries);

    let mut turn = History::of(entries, active_agent)
        .with_meters(branch.effects.meters())
        .with_state(conversation.state.clone());
    turn.shortening = conversation.shortening.take().map(|shortening| *shortening);
    turn.windows
        .extend(conversation.outputs.windows.iter().cloned());

    if stop.is_some_and(|stop| stop.kind() != StopKind::Approval) {
        let telling = match branch.plan.topology.guardrails().on(Side::Output) {
            [] => Telling::Whole,
            _ => Telling::NamesOnly,
        };
        let mut deeds = Vec::new();
        for round in &branch.tally.rounds_with_tools {
            let of_round = Deed::all_in(round).into_iter();
            match turn.entries.contains(round) {
                true => deeds.extend(of_round),
                false => deeds.extend(of_round.map(Deed::without_result)),
            }
        }
        turn.cut_short = note_of(&deeds, telling);
    }
    turn
}

/// The agent that the next turn starts at, unless that is the entry.
fn active_agent(branch: &Branch<'_>, start: &RunStart) -> Option<Name> {
    let graph = branch.plan.graph();
    let active = branch.position.reached.unwrap_or(start.node);
    if branch.plan.topology.next_turn() != NextTurn::Active || active == graph.entry() {
        return None;
    }
    Some(graph.node(active).name.clone())
}

/// Stores the report, and gives the one that the caller gets.
async fn store(report: Report, stored: &StoredRun) -> Report {
    match (stored.end(&report).await, report.status()) {
        // An answer or a question that the store does not have cannot be built on. A resume gives it for free.
        (Err(stop), Status::Completed | Status::Paused) => Report(Arc::new(ReportFields {
            status: Status::Failed,
            output: None,
            pending: Vec::new(),
            stop: Some(stop),
            ..ReportFields::clone(&report.0)
        })),
        _ => report,
    }
}

fn measure(report: &Report, topology: &str, started: Instant) {
    observe::measure(|take| {
        take(Measurement::Agent {
            operation: "invoke_workflow",
            name: topology,
            time: started.elapsed(),
            error: report.stop().map(|stop| stop.kind().as_str()),
        });
        if let Some(stop) = report.stop() {
            take(Measurement::Stop(stop));
        }
    });
}
