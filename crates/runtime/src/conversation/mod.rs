//! The transcript, and how it reads to each agent. Pure.

pub(crate) mod meter;
pub(crate) mod outputs;
pub(crate) mod policy;
pub(crate) mod quote;
pub(crate) mod state;
pub(crate) mod summary;
pub(crate) mod transcript;
pub(crate) mod view;

use std::sync::Arc;

use serde_json::Value;

use self::outputs::{Output, Outputs};
use self::state::State;
use self::transcript::{Body, Entry};
use crate::base::Name;
use crate::base::content::{Media, Part, joined};

/// What has been said and made on one branch of a run.
pub(crate) struct Conversation {
    pub entries: Vec<Entry>,
    /// The text of the request, or of the orchestrator's step or the map's item that the branch is in.
    pub input: Arc<str>,
    /// What came with the handoff to the node in control.
    pub payload: Option<Arc<Value>>,
    /// That of the nearest map.
    pub item: Option<Arc<Item>>,
    pub outputs: Arc<Outputs>,
    pub state: State,
    /// The run is a turn of a session, or follows earlier turns.
    pub has_other_turns: bool,
    narrowing: Option<Narrowing>,
}

/// One item of a map's list.
pub(crate) struct Item {
    pub value: Arc<Value>,
    /// From 0.
    pub index: usize,
}

/// What the node in control was shown in place of the first entries.
struct Narrowing {
    shown: Vec<Entry>,
    replaces: usize,
}

impl Conversation {
    /// The entries of earlier turns, and then the user's request.
    pub(crate) fn new(
        mut entries: Vec<Entry>,
        request: Vec<Part>,
        state: State,
        is_session: bool,
    ) -> Self {
        let has_other_turns = is_session || !entries.is_empty();
        let input = joined(&request);
        entries.push(Entry::new(Body::User { parts: request }));
        Self {
            entries,
            input,
            payload: None,
            item: None,
            outputs: Arc::default(),
            state,
            has_other_turns,
            narrowing: None,
        }
    }

    /// The conversation of a branch under this one. It has these entries, and can read this one's outputs.
    pub(crate) fn fork(&self, entries: Vec<Entry>) -> Self {
        Self {
            entries,
            input: self.input.clone(),
            payload: self.payload.clone(),
            item: self.item.clone(),
            outputs: Outputs::over(self.outputs.clone()),
            state: self.state.clone(),
            has_other_turns: self.has_other_turns,
            narrowing: None,
        }
    }

    /// A node gets control. It is `shown` less than all the entries if its edge says so.
    pub(crate) fn arrive(&mut self, shown: Option<Vec<Entry>>, payload: Option<Arc<Value>>) {
        let replaces = self.entries.len();
        self.narrowing = shown.map(|shown| Narrowing { shown, replaces });
        self.payload = payload;
    }

    /// What the node in control was shown, and all that has been added since.
    pub(crate) fn seen(&self) -> Vec<Entry> {
        match &self.narrowing {
            Some(Narrowing { shown, replaces }) => [shown, &self.entries[*replaces..]].concat(),
            None => self.entries.clone(),
        }
    }

    pub(crate) fn keep_output(&mut self, name: Name, output: Output) {
        Arc::make_mut(&mut self.outputs).own.insert(name, output);
    }

    /// Keeps a delegate's answer beside any others that it gives.
    pub(crate) fn keep_delegated(&mut self, name: Name, output: Output) {
        Arc::make_mut(&mut self.outputs)
            .delegated
            .push((name, output));
    }

    /// Keeps artefacts by name. `None` marks one that was removed.
    pub(crate) fn keep_files(&mut self, files: Vec<(Name, Option<Media>)>) {
        if !files.is_empty() {
            Arc::make_mut(&mut self.outputs).files.extend(files);
        }
    }

    /// The payload of the latest handoff to this agent.
    pub(crate) fn payload_for(&self, agent: &str) -> Option<Arc<Value>> {
        self.entries
            .iter()
            .rev()
            .find_map(|entry| match entry.body() {
                Body::Handoff { to, payload, .. } if **to == *agent => Some(payload.clone()),
                _ => None,
            })?
    }

    /// Forgets all that has been said and made since the user last spoke.
    pub(crate) fn withhold_turn(&mut self) {
        let request = self.entries.iter().rposition(Entry::is_user);
        self.entries.truncate(request.map_or(0, |at| at + 1));
        self.outputs = Arc::default();
    }

    /// Takes over what a branch under this one has made.
    pub(crate) fn absorb(&mut self, made: &Outputs) {
        Arc::make_mut(&mut self.outputs).absorb(made);
    }
}
