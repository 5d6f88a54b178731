//! The answers given so far, by name. A branch adds its own over those of the branch that started it.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use crate::Name;

/// What an agent or a composite answered.
#[derive(Debug, Clone)]
pub(crate) struct Output {
    /// The agent that is credited with it.
    pub agent: Name,
    pub text: Arc<str>,
    /// The same as JSON, for typed output and for a parallel's map.
    pub data: Option<Arc<Value>>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Outputs {
    pub own: IndexMap<Name, Output>,
    pub outer: Option<Arc<Outputs>>,
}

impl Outputs {
    fn layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |layer| layer.outer.as_deref())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Output> {
        self.layers().find_map(|layer| layer.own.get(name))
    }

    /// Every name, earliest first.
    pub(crate) fn names(&self) -> IndexSet<Name> {
        let layers: Vec<_> = self.layers().collect();
        layers.iter().rev().flat_map(|layer| layer.own.keys().cloned()).collect()
    }
}
