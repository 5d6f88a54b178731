//! Visits, and the other marks from which a run's past can be restored under another topology.

use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;

use super::past::StepKind;
use super::{Evaluator, Mode, change};
use crate::base::key::Key;
use crate::base::stop::Stop;
use crate::conversation::outputs::Output;
use crate::conversation::transcript::Entry;
use crate::journal::{Mark, Record, RecordKind};
use crate::observe;
use crate::team::topology::Node;

/// What the keys of marks are named.
pub(super) const ROUND_OVER: &str = "round";
pub(super) const BRANCH_OVER: &str = "end";

/// Gives a node control, and notes that for the next write, with the handoff that led there. Gives the visit's number.
///
/// `shown` is what the node sees, if that is not the branch's transcript.
pub(crate) fn begin_visit(
    at: Evaluator<'_>,
    node: &Node,
    shown: Option<&[Entry]>,
) -> Result<u32, Stop> {
    let Evaluator {
        effects,
        conversation,
        tally,
        iteration,
        ..
    } = at;
    effects.agent = node.name.clone();
    let number = effects.run.visits.fetch_add(1, Ordering::Relaxed) + 1;
    let key = effects.take_key_for(|| StepKind::Visit);
    change::meet_visit(effects, &key)?;
    effects.visit_key = key.clone();

    if let Some(Record::Visit { now, mark, .. }) =
        effects.recall(|| key.to_string(), RecordKind::Visit)?
    {
        let (now, is_marked) = (*now, mark.is_some());
        effects.now = now.unwrap_or(effects.now);
        effects.is_visit_marked = is_marked;
        if is_marked {
            conversation.take_gains();
        }
        return Ok(number);
    }

    let reads_now = effects.run.plan.topology.reads_now();
    let now = reads_now.then(|| Timestamp::now().as_second());
    effects.now = now.unwrap_or(effects.now);
    effects.is_visit_marked = true;
    if let Some(journal) = effects.journal_to_write() {
        let mut mark = journal.keep_mark(conversation.take_gains(), None);
        mark.shown = shown.map(|shown| journal.keep_list(shown));
        mark.task = effects
            .task
            .as_deref()
            .filter(|_| tally.latest().is_none())
            .map(Into::into);

        let span = Some(effects.telemetry.span()).filter(|_| key.is_first());
        let visit = Record::Visit {
            handoff: tally.latest().cloned().map(Box::new),
            iteration,
            traceparent: span.and_then(observe::traceparent),
            now,
            mark: Some(mark),
        };
        journal.note(key.to_string(), &effects.agent, Duration::ZERO, visit);
    }

    // An agent meets a cancel or a deadline at its first call. Composites could go on starting one another.
    if !node.data.is_agent() && effects.mode.may_act() {
        effects.check_not_interrupted()?;
    }
    Ok(number)
}

/// An agent's round is over, and its turn goes on.
pub(crate) fn end_round(mut at: Evaluator<'_>, exits_loop: bool) {
    let key = key_of_mark(&mut at);
    // It would make no sense without the mark of its visit, which release 93af803 did not make.
    if at.effects.is_visit_marked {
        mark(
            at,
            || key.after(ROUND_OVER),
            None,
            exits_loop,
            Record::RoundOver,
        );
    }
}

/// A branch has come to its answer.
pub(crate) fn end_branch(mut at: Evaluator<'_>, answer: Option<&Output>, exits_loop: bool) {
    if at.effects.latest_key.branch.is_empty() {
        return change::void_what_is_left(at.effects);
    }
    let key = key_of_mark(&mut at);
    mark(
        at,
        || key.after(BRANCH_OVER),
        answer,
        exits_loop,
        Record::BranchOver,
    );
}

/// A mark must come after all that it stands for, and a claimed step may not be the branch's highest.
fn key_of_mark(at: &mut Evaluator<'_>) -> Key {
    if at.effects.past.is_none() || at.effects.run.mode == Mode::Comparing {
        return at.effects.latest_key.clone();
    }
    change::void_what_is_left(at.effects);
    at.effects.take_key()
}

fn mark(
    at: Evaluator<'_>,
    key: impl FnOnce() -> Key,
    answer: Option<&Output>,
    exits_loop: bool,
    as_record: fn(Box<Mark>) -> Record,
) {
    let Some(journal) = at.effects.journal_to_write() else {
        return;
    };
    let gains = at.conversation.take_gains();
    let row = key().to_string();
    if journal.rows().get(&row).is_none() {
        let mut mark = journal.keep_mark(gains, answer);
        mark.exits_loop = exits_loop;
        journal.note(row, &at.effects.agent, Duration::ZERO, as_record(mark));
    }
}
