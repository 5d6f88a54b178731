//! The transcript, and how it reads to each agent. Pure.

pub(crate) mod cut_short;
pub(crate) mod history;
mod landmarks;
pub(crate) mod meter;
pub(crate) mod outputs;
pub(crate) mod policy;
pub(crate) mod quote;
pub(crate) mod state;
pub(crate) mod summary;
pub(crate) mod transcript;
pub(crate) mod view;
pub(crate) mod window;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use self::landmarks::Landmarks;
use self::outputs::{Output, Outputs};
use self::state::{Changes, State};
use self::transcript::{Body, Entry};
use self::window::{AgentWindow, Shortening};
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
    /// On a run's first branch, how many of the entries are of earlier turns.
    pub earlier_entries: usize,
    /// What this turn has made of those.
    pub shortening: Option<Box<Shortening>>,
    narrowing: Option<Narrowing>,
    /// Nothing until a handoff needs them.
    landmarks: Option<Box<Landmarks>>,
    /// Nothing in a run with no store.
    unmarked: Option<Box<Unmarked>>,
}

/// What a branch has gained from one mark in its record to the next.
#[derive(Default)]
pub(crate) struct Gains {
    pub entries: Vec<Entry>,
    pub state: Changes,
    pub outputs: Outputs,
}

/// How the branch stood at its latest mark, and the outputs since.
struct Unmarked {
    entries: usize,
    state: State,
    outputs: Outputs,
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
        let earlier_entries = entries.len();
        entries.push(Entry::new(Body::User { parts: request }));
        Self {
            entries,
            input,
            payload: None,
            item: None,
            outputs: Arc::default(),
            state,
            has_other_turns,
            earlier_entries,
            shortening: None,
            narrowing: None,
            landmarks: None,
            unmarked: None,
        }
    }

    /// With the windows that earlier turns have left to agents.
    pub(crate) fn with_windows(mut self, windows: BTreeMap<Name, AgentWindow>) -> Self {
        if !windows.is_empty() {
            self.outputs = Outputs::over(Arc::new(Outputs {
                windows: windows.into_iter().collect(),
                ..Outputs::default()
            }));
        }
        self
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
            earlier_entries: self.earlier_entries,
            shortening: None,
            narrowing: None,
            landmarks: None,
            unmarked: None,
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

    fn landmarks(&mut self) -> &Landmarks {
        let landmarks = self.landmarks.get_or_insert_default();
        landmarks.catch_up(&self.entries);
        landmarks
    }

    /// Whether this node has handed off since the user last spoke.
    pub(crate) fn has_handed_off(&mut self, agent: &str) -> bool {
        self.landmarks().has_handed_off(agent)
    }

    /// The few entries of which `context: last` and `context: input` keep the same as of all.
    pub(crate) fn essentials_for(&mut self, sender: &str) -> Vec<Entry> {
        let positions = self.landmarks().kept_by_policies(sender);
        positions
            .into_iter()
            .map(|at| self.entries[at].clone())
            .collect()
    }

    /// Those of these entries that are within the agent's own `history`.
    pub(crate) fn within_window<'a>(&self, agent: &str, entries: &'a [Entry]) -> Cow<'a, [Entry]> {
        if !self.has_other_turns {
            return entries.into();
        }
        match self.outputs.window_of(agent) {
            Some(window) => window.view_of(entries),
            None => entries.into(),
        }
    }

    /// Puts `lead` in the place of the first entries, which are of earlier turns.
    pub(crate) fn shorten(&mut self, dropped: usize, lead: Vec<Entry>) {
        let kept = self.earlier_entries - dropped;
        self.earlier_entries = lead.len() + kept;
        self.entries.splice(..dropped, lead.iter().cloned());
        self.shortening = Some(Box::new(Shortening { lead, kept }));
    }

    fn change_outputs(&mut self, change: impl Fn(&mut Outputs)) {
        change(Arc::make_mut(&mut self.outputs));
        if let Some(unmarked) = &mut self.unmarked {
            change(&mut unmarked.outputs);
        }
    }

    pub(crate) fn keep_output(&mut self, name: Name, output: Output) {
        self.change_outputs(|outputs| _ = outputs.own.insert(name.clone(), output.clone()));
    }

    /// Keeps a delegate's answer beside any others that it gives.
    pub(crate) fn keep_delegated(&mut self, name: Name, output: Output) {
        self.change_outputs(|outputs| outputs.delegated.push((name.clone(), output.clone())));
    }

    /// Keeps artefacts by name. `None` marks one that was removed.
    pub(crate) fn keep_files(&mut self, files: Vec<(Name, Option<Media>)>) {
        if !files.is_empty() {
            self.change_outputs(|outputs| outputs.files.extend(files.iter().cloned()));
        }
    }

    pub(crate) fn keep_window(&mut self, agent: Name, window: AgentWindow) {
        self.change_outputs(|outputs| outputs.windows.push((agent.clone(), window.clone())));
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
        self.change_outputs(|outputs| outputs.absorb(made));
    }

    /// Keeps track of all that it gains from here on, and of how its state differs from this one.
    pub(crate) fn track_gains(&mut self, state: State) {
        self.unmarked = Some(Box::new(Unmarked {
            entries: self.entries.len(),
            state,
            outputs: Outputs::default(),
        }));
    }

    /// What it has gained since this was last asked.
    pub(crate) fn take_gains(&mut self) -> Gains {
        let Some(since) = self.unmarked.take() else {
            return Gains::default();
        };
        self.track_gains(self.state.clone());
        Gains {
            entries: self.entries.iter().skip(since.entries).cloned().collect(),
            state: self.state.changes_since(&since.state),
            outputs: since.outputs,
        }
    }

    /// Adds gains that are on record.
    pub(crate) fn regain(&mut self, gains: Gains) {
        self.entries.extend(gains.entries);
        self.state = self.state.with(&gains.state);
        self.absorb(&gains.outputs);
        self.track_gains(self.state.clone());
    }
}
