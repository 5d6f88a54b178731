//! What a whole run keeps track of once its topology has changed: its past's spend, uses and approvals.

use std::collections::HashSet;

use handoff_graph::EdgeId;
use parking_lot::Mutex;

use super::invocation::charge_of_fee;
use super::model_call::charge_of_call;
use super::past::StepKind;
use super::{Effects, Mode};
use crate::base::Name;
use crate::base::approval::Pending;
use crate::base::key::{Key, branch_of};
use crate::base::stop::{Stop, StopKind};
use crate::base::usage::Usage;
use crate::journal::{Record, RecordKind, Row};
use crate::report::{Handoff, Tally};

#[derive(Default)]
pub(super) struct PastBooks {
    /// The rows whose use of an edge has been counted, by whichever pass came to them first.
    counted: Mutex<HashSet<String>>,
    void: Mutex<Vec<Pending>>,
}

pub(super) fn usage_of(row: &Row) -> Option<Usage> {
    match &row.event {
        Record::Call(call) if call.usage.calls() > 0 => Some(call.usage),
        Record::Tool(tool) => tool.usage,
        _ => None,
    }
}

/// Puts all that the past has spent on the books at once, since no pass need come to all of it.
pub(super) fn book_past(effects: &Effects) {
    let Some(journal) = effects
        .journal()
        .filter(|_| effects.mode != Mode::Comparing)
    else {
        return;
    };
    // The agent that has control in each branch around the row.
    let mut open: Vec<(&str, &Name)> = Vec::new();
    for (key, row) in journal.past_in(&Key::default()) {
        let branch = branch_of(key);
        open.retain(|(outer, _)| branch.starts_with(outer));
        let charge = match &row.event {
            Record::Visit { .. } => {
                open.pop_if(|(outer, _)| *outer == branch);
                open.push((branch, &row.agent));
                continue;
            }
            Record::Call(call) => charge_of_call(call),
            Record::Tool(tool) => tool.usage.map(charge_of_fee).unwrap_or_default(),
            _ => continue,
        };
        let agents = open
            .iter()
            .filter_map(|(_, agent)| effects.run.plan.graph().find(agent));
        let accounts = agents.filter_map(|id| effects.account_of_agent(id));
        effects.limits.budgets.and(accounts).recall(&charge);
    }
}

/// Counts a past handoff against the `max` of its edge, if that is still there.
pub(super) fn count_use(effects: &Effects, row: &str, handoff: &Handoff) {
    let graph = effects.run.plan.graph();
    let mut edges = graph
        .find(&handoff.from)
        .into_iter()
        .flat_map(|from| graph.edges_from(from));
    let edge = edges
        .find(|(_, edge)| edge.data.rules.max.is_some() && graph.node(edge.to).name == handoff.to);
    if let Some((id, _)) = edge {
        count_use_once(effects, row, id);
    }
}

pub(super) fn count_use_once(effects: &Effects, row: &str, edge: EdgeId) {
    if effects.run.past.counted.lock().insert(row.into()) {
        *effects.run.edge_uses.lock().entry(edge).or_default() += 1;
    }
}

/// The branch comes to the visit of this key. A comparison ends there, unless its record has the same.
pub(super) fn meet_visit(effects: &mut Effects, key: &Key) -> Result<(), Stop> {
    if effects.past.is_none() && effects.run.comparison.is_none() {
        return Ok(());
    }
    if let Some(past) = &mut effects.past {
        past.is_mid_turn = false;
    }
    let journal = effects.journal();
    let row = key.to_string();
    let then = journal
        .filter(|journal| journal.is_past(&row))
        .and_then(|journal| journal.rows().get(&row));

    match &effects.run.comparison {
        Some(_) if then.is_some_and(|then| then.agent == effects.agent) => Ok(()),
        Some(_) if effects.is_in_guardrail => Ok(()),
        Some(comparison) => {
            comparison.note_other_visit();
            Err(Stop::unrecorded(&RecordKind::Visit.words(&effects.agent)))
        }
        None => {
            if then.is_none() {
                void_what_is_left(effects);
            }
            Ok(())
        }
    }
}

pub(super) fn void(effects: &Effects, item: &Pending) {
    let mut void = effects.run.past.void.lock();
    if !void.contains(item) {
        void.push(item.clone());
    }
}

/// The branch has left its past behind. What it had put to a person, and has not come to again, is void.
pub(super) fn void_what_is_left(effects: &mut Effects) {
    let is_behind = |past: &&mut Box<super::PastSteps>| {
        !past.has(&StepKind::Reply) && !past.has(&StepKind::Visit)
    };
    let Some(past) = effects.past.as_mut().filter(is_behind) else {
        return;
    };
    let questions = std::mem::take(&mut past.questions);
    let Some(journal) = effects.journal() else {
        return;
    };
    for row in questions.iter().filter(|row| journal.is_unread(row)) {
        if let Some(Record::Asked(asked)) = journal.rows().record(row) {
            void(effects, &asked.pending);
        }
    }
}

/// Adds to a run's report what has become void, and what the past has spent on calls that the run had no use for.
pub(crate) fn account_for_past(effects: &Effects, tally: &mut Tally) {
    let Some(journal) = effects.journal() else {
        return;
    };
    for (key, row) in journal.past_in(&Key::default()) {
        if let Some(usage) = usage_of(row).filter(|_| journal.is_unread(key)) {
            tally.charge(&row.agent, usage);
        }
    }

    let mut void = effects.run.past.void.lock().clone();
    void.sort_by(|a, b| a.id().cmp(b.id()));
    for item in void {
        let message = format!(
            "item {}, the request of `{}` for `{}`, is void with any approval or answer: the topology has changed, and that is gone or is no longer the same",
            item.id(),
            item.agent(),
            item.name()
        );
        let mut stop = Stop::new(StopKind::Diverged, message);
        stop.locate(&item.agent);
        tally.degrade(StopKind::Diverged);
        tally.errors.push(stop);
    }
}
