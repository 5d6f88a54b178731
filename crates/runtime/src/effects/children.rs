//! The keys of branches under a branch. They come from a child's place in its composite, and not from when it starts.

use std::collections::HashSet;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Effects, StepKind};
use crate::base::key::{Key, OF_ANSWER, OF_QUESTION, OF_REQUEST, OF_RESTATEMENT};
use crate::base::stop::Stop;
use crate::journal::{Journal, Record, RecordKind};
use crate::team::context::Context;

/// Where the keys of a new branch begin.
pub(crate) struct BranchKey(pub(super) Key);

impl BranchKey {
    /// That of the delegate which the call with this context starts.
    pub(crate) fn of_delegate(call: &Context) -> Self {
        Self(call.key.only_branch())
    }

    /// That in which the answer that this branch has ended with is restated. Each generation may have another.
    ///
    /// A comparison has only one that is on record, which a guardrail may go on to read.
    pub(crate) fn of_restatement(effects: &Effects) -> Option<Self> {
        let key = match effects.journal() {
            Some(journal) if effects.is_comparing() => latest_under(journal, OF_RESTATEMENT)?,
            journal => {
                let generation = journal.map_or(0, Journal::generation);
                effects.latest_key.after(OF_RESTATEMENT).at_step(generation)
            }
        };
        Some(Self(key.only_branch()))
    }
}

/// The latest step of the past that hangs under this word on a step of the first branch.
fn latest_under(journal: &Journal, word: &str) -> Option<Key> {
    let past = journal.past_in(&Key::default());
    let mut rows = past.iter().rev().map(|(row, _)| row);
    rows.find_map(|row| Key::default().step_of(row)?.after(word).step_of(row))
}

/// Where the guardrails on one text run. Each is a branch, and none takes a step.
pub(crate) struct GuardrailKeys(Key);

impl GuardrailKeys {
    pub(crate) fn of_request() -> Self {
        Self(Key::default().after(OF_REQUEST))
    }

    /// Those of the answer with which this branch has ended.
    pub(crate) fn of_answer(effects: &Effects) -> Self {
        let own = effects.latest_key.after(OF_ANSWER);
        let Some(journal) = effects.journal().filter(|_| effects.has_past()) else {
            return Self(own);
        };
        if !effects.is_comparing() {
            // The answer may be another by now, so no verdict of the past stands.
            return Self(own.at_step(journal.generation()));
        }
        Self(latest_under(journal, OF_ANSWER).unwrap_or(own))
    }

    /// Those of the question that the call with this context asks.
    pub(crate) fn of_question(call: &Context) -> Self {
        Self(call.key.before(OF_QUESTION))
    }

    pub(crate) fn key_of(&self, position: usize) -> BranchKey {
        BranchKey(self.0.branch(position, 0))
    }
}

/// The step at which a sequence, or one pass of a loop, runs its children one after another.
pub(crate) struct Children(Key);

impl Children {
    pub(crate) fn begin(parent: &mut Effects) -> Self {
        Self(parent.take_key_for(|| StepKind::Children))
    }

    /// `pass` counts from 1 in a loop, and is 0 in a sequence.
    pub(crate) fn key_of(&self, position: usize, pass: u32) -> BranchKey {
        BranchKey(self.0.branch(position, pass))
    }
}

/// The step at which a parallel runs its children at once.
pub(crate) struct Siblings {
    key: Key,
    cancel: CancellationToken,
    /// The children of which it is on record that the parallel carries on past them.
    abandoned: HashSet<usize>,
}

impl Siblings {
    pub(crate) fn begin(parent: &mut Effects) -> Self {
        Self {
            key: parent.take_key_for(|| StepKind::Children),
            cancel: parent.cancel.child_token(),
            abandoned: HashSet::new(),
        }
    }

    pub(crate) fn key_of(&self, position: usize) -> BranchKey {
        BranchKey(self.key.branch(position, 0))
    }

    /// Whether an earlier drive started this child.
    pub(crate) fn was_entered(&self, parent: &Effects, position: usize) -> bool {
        let journal = parent.journal();
        journal.is_some_and(|journal| journal.rows().has_entered(&self.key_of(position).0))
    }

    /// Fails if the parallel only follows the record, and the child never began, as when a sibling failed first.
    pub(crate) fn check_may_start(
        &self,
        parent: &Effects,
        position: usize,
        child: &str,
    ) -> Result<(), Stop> {
        // Of a run that did not complete, a comparison cannot tell a new child from one whose time had not come.
        let comparison = parent.run.comparison.as_ref();
        let may_be_new = comparison.is_none_or(|comparison| comparison.original.has_completed);
        if (parent.mode.may_act() && may_be_new) || self.was_entered(parent, position) {
            return Ok(());
        }
        Err(Stop::unrecorded(&RecordKind::Visit.words(child)))
    }

    /// Lets [`Self::cancel`] interrupt a child. If an earlier drive abandoned it, gives the failure that it must end with.
    pub(crate) fn add(
        &mut self,
        parent: &Effects,
        position: usize,
        child: &mut Effects,
    ) -> Option<Stop> {
        child.cancel = self.cancel.clone();

        // A row that does not match has been noted as a difference, which ends the check.
        let recorded = parent.recall(|| self.failure_row(position), RecordKind::Failure);
        let Ok(Some(Record::Abandoned(failure))) = recorded else {
            return None;
        };
        child.follow_record_only();
        child.was_abandoned_in_past |= parent.is_past(|| self.failure_row(position));
        self.abandoned.insert(position);
        Some(failure.clone())
    }

    /// Interrupts the children that are still running.
    pub(crate) fn cancel(&self) {
        self.cancel.cancel();
    }

    /// Records that the parallel carries on past this child's failure, so that no resume tries the child again.
    pub(crate) fn abandon(&mut self, parent: &Effects, position: usize, failure: &Stop) {
        if parent.mode.may_act() && self.abandoned.insert(position) {
            parent.note(Duration::ZERO, || {
                let record = Record::Abandoned(failure.clone());
                (self.failure_row(position), record)
            });
        }
    }

    pub(crate) fn is_abandoned(&self, position: usize) -> bool {
        self.abandoned.contains(&position)
    }

    /// Step 0 of the child's branch, which no effect of the child takes.
    fn failure_row(&self, position: usize) -> String {
        self.key_of(position).0.to_string()
    }
}
