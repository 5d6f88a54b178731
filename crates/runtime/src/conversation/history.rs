//! What passes from one turn of a conversation to the next.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::meter::Meters;
use super::state::State;
use super::transcript::Entry;
use super::window::{AgentWindow, Shortening};
use crate::base::Name;

const FORMAT_VERSION: u32 = 2;

/// Entries of a conversation, its state, and the agent that speaks next. An application stores it between turns.
///
/// Its serde form carries a version, and every later release reads it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    version: Version,
    #[serde(default)]
    pub(crate) active_agent: Option<Name>,
    pub(crate) entries: Vec<Entry>,
    #[serde(default, skip_serializing_if = "State::is_empty")]
    pub(crate) state: State,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) windows: BTreeMap<Name, AgentWindow>,
    /// Of one turn: what it has made of the turns before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) shortening: Option<Shortening>,
    /// Of one turn that has no answer: what later turns are told of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cut_short: Option<Entry>,
    /// Not in its serde form, which an end user may be able to edit: a false count would let a call pass its hold.
    #[serde(skip)]
    pub(crate) meters: Meters,
}

impl History {
    /// A conversation that has not begun.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn of(entries: Vec<Entry>, active_agent: Option<Name>) -> Self {
        Self {
            active_agent,
            entries,
            ..Self::default()
        }
    }

    pub(crate) fn with_meters(self, meters: Meters) -> Self {
        Self { meters, ..self }
    }

    pub(crate) fn with_state(self, state: State) -> Self {
        Self { state, ..self }
    }

    /// Adds a later turn, as [`Report::turn`](crate::Report::turn) gives it, and takes its state.
    ///
    /// Where a [`HistoryLimit`](crate::HistoryLimit) has let older turns go, their summary takes their place here too.
    pub fn append(&mut self, turn: &History) {
        if let Some(shortening) = &turn.shortening {
            shortening.apply(&mut self.entries);
        }
        self.entries.extend_from_slice(&turn.entries);
        self.entries.extend(turn.cut_short.clone());

        let new_turns = turn.entries.iter().filter(|entry| entry.is_user()).count();
        self.windows.extend(turn.windows.clone());
        for window in self.windows.values_mut() {
            window.earlier_turns = window.earlier_turns.saturating_add(new_turns);
        }

        self.active_agent.clone_from(&turn.active_agent);
        self.meters.clone_from(&turn.meters);
        if !turn.state.is_empty() {
            self.state.clone_from(&turn.state);
        }
    }

    /// The entries, oldest first.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The agent that the next turn starts at, if not the entry.
    pub fn active_agent(&self) -> Option<&str> {
        self.active_agent.as_deref()
    }
}

impl FromIterator<Entry> for History {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        Self::of(entries.into_iter().collect(), None)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
struct Version;

impl From<Version> for u32 {
    fn from(_: Version) -> Self {
        FORMAT_VERSION
    }
}

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        (1..=FORMAT_VERSION).contains(&version).then_some(Self).ok_or_else(|| {
            format!(
                "this history has format version {version}, and this release reads up to {FORMAT_VERSION}; upgrade Handoff"
            )
        })
    }
}
