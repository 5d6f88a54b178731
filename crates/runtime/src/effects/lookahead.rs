//! What earlier drives did at a branch's next step.
//!
//! A few choices rest on things that are not recorded, such as a pool's balance or the release that made them. A stored
//! run must go on as it went, so `flow` asks here before it makes one of those.

use serde::Deserialize;

use crate::base::key::Key;
use crate::base::stop::Stop;
use crate::conversation::transcript::Entry;
use crate::journal::code::{BeforeModel, HOOKS};
use crate::journal::{Journal, Layout, Record};

pub(crate) struct Lookahead<'a> {
    journal: &'a Journal,
    latest_key: &'a Key,
    next: Key,
}

/// What an earlier drive did where a handoff's summary is due.
pub(crate) enum RecordedSummary {
    /// No drive has come this far.
    Unknown,
    /// It went on without one.
    Skipped,
    /// It asked for one, and got none.
    Begun,
    /// It got one, from a model that was shown these entries.
    Written(Vec<Entry>),
}

impl<'a> Lookahead<'a> {
    pub(super) fn new(journal: &'a Journal, latest_key: &'a Key, next: Key) -> Self {
        Self {
            journal,
            latest_key,
            next,
        }
    }

    /// How the next call was laid out, if its reply is on record, or what its hooks made of it.
    pub(crate) fn layout(&self) -> Option<Layout> {
        let next = &self.next;
        if let Some(call) = self.journal.rows().answered(next) {
            return Some(call.layout);
        }
        match self
            .journal
            .rows()
            .record(&next.before(HOOKS).to_string())?
        {
            Record::Decided { outcome, .. } => Some(BeforeModel::deserialize(outcome).ok()?.layout),
            _ => None,
        }
    }

    /// Whether this visit went on to make another call under these instructions.
    pub(crate) fn asks_again(&self, instructions: &str) -> bool {
        self.journal.has_later_call(self.latest_key, instructions)
    }

    pub(crate) fn summary(&self) -> Result<RecordedSummary, Stop> {
        let next = &self.next;
        let summary = if let Some(call) = self.journal.rows().answered(next) {
            RecordedSummary::Written(self.journal.list(&call.digest.shown)?)
        } else if !self.journal.rows().attempts(next).is_empty() {
            RecordedSummary::Begun
        } else if self.journal.rows().record(&next.to_string()).is_some() {
            RecordedSummary::Skipped
        } else {
            RecordedSummary::Unknown
        };
        Ok(summary)
    }
}
