//! A branch's steps from before the run's latest change of topology.
//!
//! The new topology may take other steps between them, so they cannot be found by counting. Instead each effect claims
//! the next past step of its own kind, and so keeps its key. Every other step gets a key beyond them all. What is
//! claimed depends on nothing but the past, so each later drive comes to the same keys.

use std::collections::VecDeque;

use serde::Deserialize;

use crate::base::key::{Key, is_in_restatement};
use crate::journal::code::{BeforeModel, HOOKS, MAX, ROOM, ROUTER};
use crate::journal::{Journal, Record, Row};

/// What a step is for.
#[derive(Clone, PartialEq)]
pub(super) enum StepKind {
    Visit,
    /// An agent's call, which has had its reply or has made the agent make room.
    Reply,
    /// A summary, or another call aside from the conversation.
    Summary,
    /// A call that no model made: of the tool, or along the edge to the agent, of this name.
    Named(String),
    Children,
    Scores,
    /// Whether an edge was used up.
    Max,
}

struct PastStep {
    key: Key,
    kind: StepKind,
    /// Those of a reply, which take the steps right after it.
    calls: u32,
}

pub(super) struct PastSteps {
    unclaimed: VecDeque<PastStep>,
    /// The latest reply that was claimed, or the latest of its calls, and how many of those are left.
    reply: Option<(Key, u32)>,
    highest: Key,
    /// The rows of all that was put to a person in this branch.
    pub questions: Vec<String>,
    /// The visit under way has had rounds restored.
    pub is_mid_turn: bool,
}

impl PastSteps {
    /// Nothing if the branch that begins at this key has no past.
    pub(super) fn of(journal: &Journal, start: &Key) -> Option<Box<Self>> {
        // Effects that are forked in the middle of a branch take no step.
        if journal.generation() == 0 || start.step() > 0 {
            return None;
        }
        let rows = journal.past_in(start);
        let mut past = Box::new(Self {
            unclaimed: VecDeque::new(),
            reply: None,
            highest: start.clone(),
            questions: Vec::new(),
            is_mid_turn: false,
        });

        let is_same_step = |(a, _): &(&String, &Row), (b, _): &(&String, &Row)| {
            start.step_of(a) == start.step_of(b)
        };
        for rows in rows.chunk_by(is_same_step) {
            let key = start.step_of(rows[0].0)?;
            let own = rows.iter().filter(|(row, _)| Key::of_row(row) == key);
            let questions = own.filter(|(_, row)| matches!(row.event, Record::Asked(_)));
            past.questions
                .extend(questions.map(|&(row, _)| row.clone()));

            // Step 0 is no effect's, and a reply's calls are claimed with it.
            if key.step() <= past.highest.step() {
                continue;
            }
            past.highest = key.clone();
            if let Some(step) = PastStep::of(key, rows, journal) {
                past.highest = start.at_step(step.key.step().saturating_add(step.calls));
                past.unclaimed.push_back(step);
            }
        }
        (past.highest != *start).then_some(past)
    }

    /// A key that no step of the past has.
    pub(super) fn new_key(&mut self) -> Key {
        self.highest = self.highest.following();
        self.highest.clone()
    }

    /// The key that the next step of this kind will get.
    pub(super) fn next_key(&self, kind: &StepKind) -> Key {
        match self.position_of(kind) {
            Some(at) => self.unclaimed[at].key.clone(),
            None => self.highest.following(),
        }
    }

    /// Whether the visit under way has another step of this kind, or with [`StepKind::Visit`], another visit follows.
    pub(super) fn has(&self, kind: &StepKind) -> bool {
        self.position_of(kind).is_some()
    }

    fn position_of(&self, kind: &StepKind) -> Option<usize> {
        let ends_search = |step: &PastStep| step.kind == *kind || step.kind == StepKind::Visit;
        let at = self.unclaimed.iter().position(ends_search)?;
        (self.unclaimed[at].kind == *kind).then_some(at)
    }

    pub(super) fn claim(&mut self, kind: &StepKind) -> Option<Key> {
        self.leave_reply();
        if *kind == StepKind::Visit {
            // What the last visit has left unclaimed is no other's.
            let left = self.position_of(kind).unwrap_or(self.unclaimed.len());
            self.unclaimed.drain(..left);
        }
        let step = self.unclaimed.remove(self.position_of(kind)?)?;
        self.reply = Some((step.key.clone(), step.calls));
        Some(step.key)
    }

    /// The key of the next call of the reply that was claimed last.
    pub(super) fn claim_call(&mut self) -> Option<Key> {
        let (key, left) = self.reply.as_mut()?;
        *left = left.checked_sub(1)?;
        *key = key.following();
        Some(key.clone())
    }

    /// The calls that come next are not those of the reply that was claimed.
    pub(super) fn leave_reply(&mut self) {
        self.reply = None;
    }

    /// Forgets the steps whose work has been restored.
    pub(super) fn forget(&mut self, is_restored: impl Fn(u32) -> bool) {
        self.unclaimed.retain(|step| !is_restored(step.key.step()));
    }
}

impl PastStep {
    /// `rows` are all that is at or under the step. Nothing if it is to be done anew, as a condition or a failed call is.
    fn of(key: Key, rows: &[(&String, &Row)], journal: &Journal) -> Option<Self> {
        let step = |kind, calls| {
            Some(Self {
                key: key.clone(),
                kind,
                calls,
            })
        };

        if let Some(reply) = journal.rows().reply(&key, journal.generation()) {
            let calls = u32::try_from(reply.calls.len()).unwrap_or(u32::MAX);
            return match is_summary(&key, journal) || is_in_restatement(&key.to_string()) {
                true => step(StepKind::Summary, 0),
                false => step(StepKind::Reply, calls),
            };
        }
        if journal.is_past(&key.after(ROOM).to_string()) {
            return step(StepKind::Reply, 0);
        }

        for (_, row) in rows.iter().filter(|(row, _)| Key::of_row(row) == key) {
            match &row.event {
                Record::Visit { .. } => return step(StepKind::Visit, 0),
                Record::Tool(tool) => return step(StepKind::Named(tool.name.clone()), 0),
                Record::Asked(asked) => {
                    return step(StepKind::Named(asked.pending.name().into()), 0);
                }
                Record::Decided { setting, .. } if setting == ROUTER => {
                    return step(StepKind::Scores, 0);
                }
                _ => {}
            }
        }

        let of_children = format!("{key}.");
        let is_childs_work = |(key, row): &(&String, &Row)| {
            let is_work = matches!(
                row.event,
                Record::Visit { .. } | Record::Tool(_) | Record::Abandoned(_)
            );
            is_work && key.starts_with(&of_children)
        };
        if rows.iter().any(is_childs_work) {
            return step(StepKind::Children, 0);
        }
        match journal.rows().record(&key.to_string())? {
            Record::Decided { setting, .. } if setting == MAX => step(StepKind::Max, 0),
            _ => None,
        }
    }
}

fn is_summary(key: &Key, journal: &Journal) -> bool {
    let rows = journal.rows();
    let before_hooks = rows.outcome(&key.before(HOOKS));
    match before_hooks.and_then(|outcome| BeforeModel::deserialize(outcome).ok()) {
        Some(hooks) => hooks.asked.asks_for_summary(),
        None => rows
            .answered(key)
            .is_some_and(|call| call.digest.asks_for_summary()),
    }
}
