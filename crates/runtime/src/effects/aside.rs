//! Choices of how much of a conversation to keep. They rest on a budget or on settings that may change, so they are
//! recorded, but only where something is let go. Each hangs on the latest step.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{BranchKey, Effects, recorded_as};
use crate::base::Name;
use crate::base::key::Key;
use crate::base::stop::Stop;
use crate::journal::code::{HISTORY, ROOM};
use crate::journal::{Record, RecordKind};

pub(crate) struct Aside {
    step: Key,
    setting: &'static str,
}

impl Aside {
    /// At the start of a run or of a visit.
    pub(crate) fn of_history(effects: &Effects) -> Self {
        Self {
            step: effects.latest_key.clone(),
            setting: HISTORY,
        }
    }

    /// After a call that did not fit.
    pub(crate) fn of_room(effects: &Effects) -> Self {
        Self {
            step: effects.latest_key.clone(),
            setting: ROOM,
        }
    }

    fn key(&self) -> Key {
        self.step.after(self.setting)
    }

    pub(crate) fn is_recorded(&self, effects: &Effects) -> bool {
        effects.is_recorded(|| self.key().to_string())
    }

    pub(crate) fn recall<T: DeserializeOwned>(&self, effects: &Effects) -> Result<Option<T>, Stop> {
        let Some(journal) = effects.record() else {
            return Ok(None);
        };
        journal.mark_read(&self.key().to_string());
        journal
            .rows()
            .outcome(&self.key())
            .map(recorded_as)
            .transpose()
    }

    /// Whether the choice is yet to be made. It is not if an earlier drive went on without it.
    pub(crate) fn is_open(&self, effects: &Effects) -> bool {
        if let Some(comparison) = &effects.run.comparison {
            // Room is made for want of a budget or a window, and a comparison has neither of the run's.
            return self.setting == HISTORY && comparison.original.is_of_other_version;
        }
        let has_gone_on = effects
            .record()
            .is_some_and(|journal| journal.rows().has_gone_past(&self.step));
        effects.mode.may_act() && !has_gone_on
    }

    pub(crate) fn record(&self, effects: &Effects, choice: &impl Serialize) {
        effects.note(Duration::ZERO, || {
            (
                self.key().to_string(),
                Record::decided(self.setting, choice),
            )
        });
    }

    /// The agent for whom an earlier drive made it.
    pub(crate) fn recorded_agent(&self, effects: &Effects) -> Option<Name> {
        Some(
            effects
                .record()?
                .rows()
                .get(&self.key().to_string())?
                .agent
                .clone(),
        )
    }

    /// That of the branch which makes its summary.
    pub(crate) fn branch_key(&self) -> BranchKey {
        BranchKey(self.key().only_branch())
    }

    /// The failure past which an earlier drive went on without that summary. Its branch then only follows the record.
    pub(crate) fn was_abandoned(&self, branch: &mut Effects) -> Result<Option<Stop>, Stop> {
        let row = || self.branch_key().0.to_string();
        let Some(Record::Abandoned(failure)) = branch.recall(row, RecordKind::Failure)? else {
            return Ok(None);
        };
        let failure = failure.clone();
        branch.follow_record_only();
        Ok(Some(failure))
    }

    pub(crate) fn abandon(&self, branch: &Effects, failure: &Stop) {
        branch.note(Duration::ZERO, || {
            (
                self.branch_key().0.to_string(),
                Record::Abandoned(failure.clone()),
            )
        });
    }
}
