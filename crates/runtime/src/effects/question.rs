//! Asking a person. The question goes into the journal and the run pauses; a later drive finds the decision there.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Effects, change};
use crate::base::Name;
use crate::base::approval::{Decision, Pending, PendingKind};
use crate::base::key::{Key, definition_of};
use crate::base::stop::Stop;
use crate::journal::{AskedRow, Journal, Record, RecordKind};
use crate::observe;

/// A question's id is this many bytes of the digest of its row.
const ID_BYTES: usize = 5;
/// The setting of the row that says what a tool did when it was put to a person.
const DEFINITION: &str = "definition";

/// What a person would be asked to allow, or to answer.
pub(super) struct Question<'a> {
    pub key: &'a Key,
    /// The attempt that was cut off, if the question is whether to make another.
    pub attempt: Option<u32>,
    pub kind: PendingKind,
    /// The tool's, or the target's.
    pub name: &'a str,
    pub arguments: &'a Value,
    /// What the tool does, where a file says so.
    pub definition: Option<&'a str>,
    /// In a fork, the run that has called the tool already.
    pub called_in: Option<&'a Name>,
    /// What other arguments must meet, if an approval may give any.
    pub schema: Option<Arc<Value>>,
}

pub(super) enum Consent {
    NotNeeded,
    /// A person has approved, or answered.
    Given(Decision),
    Refused(Decision),
}

impl Question<'_> {
    /// Pauses until there is a decision. A question that is on record stands, whatever `is_needed` would say now.
    pub(super) fn ask(
        &self,
        effects: &Effects,
        is_needed: impl FnOnce() -> bool,
    ) -> Result<Consent, Stop> {
        let Some((journal, row, then)) = self.in_past(effects) else {
            return self.ask_at(|| self.key.question(self.attempt), effects, is_needed);
        };
        journal.mark_read(&row);
        if self.still_stands(&row, then, effects, journal) {
            return consent_to(then.clone(), effects, journal);
        }
        change::void(effects, then);
        let anew = || self.key.question_anew(self.attempt, journal.generation());
        // Even where the rule is gone: the person may have meant to reject it, or have given other arguments.
        self.ask_at(anew, effects, || true)
    }

    /// As it was last put under an earlier topology, with its row.
    fn in_past<'j>(&self, effects: &'j Effects) -> Option<(&'j Journal, String, &'j Pending)> {
        let journal = effects
            .journal()
            .filter(|journal| journal.generation() > 0)?;
        let later = (1..journal.generation()).rev();
        let row = later
            .map(|generation| self.key.question_anew(self.attempt, generation))
            .chain([self.key.question(self.attempt)])
            .find(|row| journal.is_past(row))?;
        match journal.rows().record(&row)? {
            Record::Asked(asked) => Some((journal, row, &asked.pending)),
            _ => None,
        }
    }

    /// Only an approval that has yet to be used, or a question with no reply, can become void.
    fn still_stands(
        &self,
        row: &str,
        then: &Pending,
        effects: &Effects,
        journal: &Journal,
    ) -> bool {
        let decision = journal.decision(then.id());
        let is_closed =
            decision.is_some_and(|decision| !decision.is_approved() || then.kind().wants_answer());
        let next_attempt = self.key.attempt(self.attempt.unwrap_or(0) + 1);
        let is_used =
            journal.is_past(&next_attempt) || effects.has_past_in(&self.key.only_branch());

        let has_same_definition =
            match (journal.rows().record(&definition_of(row)), self.definition) {
                (Some(Record::Decided { outcome, .. }), now) => outcome.as_str() == now,
                _ => true,
            };
        is_closed || is_used || (has_same_definition && *then == self.pending(row, effects))
    }

    fn ask_at(
        &self,
        row: impl Fn() -> String,
        effects: &Effects,
        is_needed: impl FnOnce() -> bool,
    ) -> Result<Consent, Stop> {
        let kind = RecordKind::Approval(self.name);
        let recorded = effects.recall(&row, kind)?;
        if recorded.is_none() && !is_needed() {
            return Ok(Consent::NotNeeded);
        }

        let row = row();
        let pending = self.pending(&row, effects);
        let Some(journal) = effects.journal() else {
            observe::note_question(&effects.telemetry, &pending, None);
            return Err(Stop::awaiting(pending));
        };
        match recorded {
            Some(Record::Asked(then)) if then.pending != pending => {
                let difference = format!(
                    "`{}` now has other arguments than those that were put to a person",
                    self.name
                );
                return Err(journal.diverge(&row, &difference));
            }
            Some(_) => {}
            None => {
                effects.check_may_act(kind)?;
                effects.note(Duration::ZERO, || {
                    let asked = AskedRow {
                        pending: pending.clone(),
                        schema: self.schema.clone(),
                    };
                    (row.clone(), Record::Asked(Box::new(asked)))
                });
            }
        }
        self.pin_definition(&row, effects, journal)?;
        consent_to(pending, effects, journal)
    }

    fn pending(&self, row: &str, effects: &Effects) -> Pending {
        let digest = Sha256::digest(row);
        let id = digest[..ID_BYTES].iter().map(|byte| format!("{byte:02x}"));
        Pending {
            id: id.collect(),
            kind: self.kind,
            agent: effects.agent.clone(),
            name: self.name.into(),
            arguments: self.arguments.clone(),
            called_in: self.called_in.cloned(),
        }
    }

    /// An approval is for the tool as it was then, so its definition is recorded, and a change is a difference.
    fn pin_definition(
        &self,
        question: &str,
        effects: &Effects,
        journal: &Journal,
    ) -> Result<(), Stop> {
        let Some(definition) = self.definition else {
            return Ok(());
        };
        let row = definition_of(question);
        match journal.recall(&row, &effects.agent, RecordKind::Setting(DEFINITION))? {
            Some(Record::Decided { outcome, .. }) if outcome != definition => {
                let difference = format!(
                    "the definition of `{}` has changed since it was put to a person",
                    self.name
                );
                return Err(journal.diverge(&row, &difference));
            }
            Some(_) => {}
            None => effects.note(Duration::ZERO, || {
                (row, Record::decided(DEFINITION, &definition))
            }),
        }
        Ok(())
    }
}

fn consent_to(pending: Pending, effects: &Effects, journal: &Journal) -> Result<Consent, Stop> {
    let decision = journal.decision(pending.id());
    observe::note_question(&effects.telemetry, &pending, decision);
    match decision {
        Some(decision) if decision.is_approved() => Ok(Consent::Given(decision.clone())),
        Some(decision) => Ok(Consent::Refused(decision.clone())),
        None => Err(Stop::awaiting(pending)),
    }
}
