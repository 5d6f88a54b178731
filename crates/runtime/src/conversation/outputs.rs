//! The answers, artefacts and agents' summaries made so far, by name. A branch adds its own over those of the branch
//! that started it.

use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::window::AgentWindow;
use crate::base::Name;
use crate::base::content::Media;

/// What an agent or a composite answered.
#[derive(Debug, Clone)]
pub(crate) struct Output {
    /// The agent that is credited with it.
    pub agent: Name,
    pub text: Arc<str>,
    /// The same as JSON, for typed output and for that of a parallel, a map or an action.
    pub data: Option<Arc<Value>>,
}

impl Output {
    /// Its data, or else its text.
    pub(crate) fn into_json(self) -> Value {
        self.data
            .map_or_else(|| Value::from(&*self.text), Arc::unwrap_or_clone)
    }

    /// An answer that is made of JSON.
    pub(crate) fn json(agent: Name, data: Value) -> Self {
        Self {
            agent,
            text: format!("{data:#}").into(),
            data: Some(Arc::new(data)),
        }
    }

    /// An answer in plain text.
    pub(crate) fn text(agent: Name, text: impl Into<Arc<str>>) -> Self {
        Self {
            agent,
            text: text.into(),
            data: None,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Outputs {
    pub own: IndexMap<Name, Output, RandomState>,
    /// Every answer that a delegate has given, in the order of the calls.
    pub delegated: Vec<(Name, Output)>,
    /// `None` marks an artefact that was removed.
    pub files: IndexMap<Name, Option<Media>>,
    /// Of each agent's, the latest holds.
    pub windows: Vec<(Name, AgentWindow)>,
    pub outer: Option<Arc<Outputs>>,
}

impl Outputs {
    fn layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |layer| layer.outer.as_deref())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Output> {
        self.layers().find_map(|layer| layer.own.get(name))
    }

    /// Every answer of a delegate, and of any other name its latest.
    pub(crate) fn all_of(&self, name: &str) -> Vec<&Output> {
        let layers: Vec<_> = self.layers().collect();
        let delegated = layers.into_iter().rev().flat_map(|layer| &layer.delegated);
        let answers: Vec<&Output> = delegated
            .filter(|(delegate, _)| **delegate == *name)
            .map(|(_, output)| output)
            .collect();
        if answers.is_empty() {
            return Vec::from_iter(self.get(name));
        }
        answers
    }

    /// The answers of each delegate that has given several.
    pub(crate) fn repeated(&self) -> IndexMap<Name, Vec<Arc<str>>> {
        let mut answers: IndexMap<Name, Vec<Arc<str>>> = IndexMap::new();
        for (name, output) in &self.delegated {
            answers
                .entry(name.clone())
                .or_default()
                .push(output.text.clone());
        }
        answers.retain(|_, texts| texts.len() > 1);
        answers
    }

    /// The artefacts as they stand, earliest first.
    pub(crate) fn artefacts(&self) -> Vec<Media> {
        let layers: Vec<_> = self.layers().collect();
        let latest: IndexMap<_, _> = layers.iter().rev().flat_map(|layer| &layer.files).collect();
        latest.into_values().flatten().cloned().collect()
    }

    pub(crate) fn window_of(&self, agent: &str) -> Option<&AgentWindow> {
        let mut latest_first = self.layers().flat_map(|layer| layer.windows.iter().rev());
        let (_, window) = latest_first.find(|(name, _)| **name == *agent)?;
        Some(window)
    }

    /// Adds what another branch has made.
    pub(crate) fn absorb(&mut self, other: &Self) {
        self.own.extend(
            other
                .own
                .iter()
                .map(|(name, output)| (name.clone(), output.clone())),
        );
        self.delegated.extend_from_slice(&other.delegated);
        self.windows.extend_from_slice(&other.windows);
        self.files.extend(
            other
                .files
                .iter()
                .map(|(name, file)| (name.clone(), file.clone())),
        );
    }

    /// An empty layer over `outer`.
    pub(crate) fn over(outer: Arc<Self>) -> Arc<Self> {
        Arc::new(Self {
            outer: Some(outer),
            ..Self::default()
        })
    }

    /// Every name, earliest first.
    pub(crate) fn names(&self) -> IndexSet<Name> {
        let layers: Vec<_> = self.layers().collect();
        layers
            .iter()
            .rev()
            .flat_map(|layer| layer.own.keys().cloned())
            .collect()
    }
}
