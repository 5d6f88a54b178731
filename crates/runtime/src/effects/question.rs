//! Asking a person. The question goes into the journal and the run pauses; a later drive finds the decision there.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Effects;
use crate::base::approval::{Decision, Pending, PendingKind};
use crate::base::key::Key;
use crate::base::stop::Stop;
use crate::journal::{AskedRow, Journal, Record, RecordKind};

/// A question's id is this many bytes of the digest of its row.
const ID_BYTES: usize = 5;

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
        let kind = RecordKind::Approval(self.name);
        let recorded = effects.recall(|| self.row(), kind)?;
        if recorded.is_none() && !is_needed() {
            return Ok(Consent::NotNeeded);
        }

        let pending = self.pending(effects);
        let Some(journal) = effects.journal() else {
            return Err(Stop::awaiting(pending));
        };
        match recorded {
            Some(Record::Asked(then)) if then.pending != pending => {
                let difference = format!(
                    "`{}` now has other arguments than those that were put to a person",
                    self.name
                );
                return Err(journal.diverge(&self.row(), &difference));
            }
            Some(_) => {}
            None => {
                effects.check_may_act(kind)?;
                effects.note(Duration::ZERO, || {
                    let asked = AskedRow {
                        pending: pending.clone(),
                        schema: self.schema.clone(),
                    };
                    (self.row(), Record::Asked(Box::new(asked)))
                });
            }
        }
        self.pin_definition(effects, journal)?;

        match journal.decision(pending.id()) {
            Some(decision) if decision.is_approved() => Ok(Consent::Given(decision.clone())),
            Some(decision) => Ok(Consent::Refused(decision.clone())),
            None => Err(Stop::awaiting(pending)),
        }
    }

    fn row(&self) -> String {
        self.key.question(self.attempt)
    }

    fn pending(&self, effects: &Effects) -> Pending {
        let digest = Sha256::digest(self.row());
        let id = digest[..ID_BYTES].iter().map(|byte| format!("{byte:02x}"));
        Pending {
            id: id.collect(),
            kind: self.kind,
            agent: effects.agent.clone(),
            name: self.name.into(),
            arguments: self.arguments.clone(),
        }
    }

    /// An approval is for the tool as it was then, so its definition is recorded, and a change is a difference.
    fn pin_definition(&self, effects: &Effects, journal: &Journal) -> Result<(), Stop> {
        const SETTING: &str = "definition";

        let Some(definition) = self.definition else {
            return Ok(());
        };
        let row = self.key.definition(self.attempt);
        match journal.recall(&row, &effects.agent, RecordKind::Setting(SETTING))? {
            Some(Record::Decided { outcome, .. }) if outcome != definition => {
                let difference = format!(
                    "the definition of `{}` has changed since it was put to a person",
                    self.name
                );
                return Err(journal.diverge(&row, &difference));
            }
            Some(_) => {}
            None => effects.note(Duration::ZERO, || {
                (row, Record::decided(SETTING, &definition))
            }),
        }
        Ok(())
    }
}
