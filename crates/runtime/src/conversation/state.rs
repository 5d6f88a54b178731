//! A conversation's state: JSON by name. A copy shares it until one of the two changes.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::base::json::{MAX_LEVELS, is_within};

const MAX_BYTES: usize = 1024 * 1024;

/// Some names, each with its new value.
pub(crate) type Changes = Map<String, Value>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "Changes", into = "Changes")]
pub(crate) struct State(Option<Arc<Map<String, Value>>>);

impl State {
    pub(crate) fn values(&self) -> &Map<String, Value> {
        static NONE: LazyLock<Map<String, Value>> = LazyLock::new(Map::new);
        self.0.as_deref().unwrap_or(&NONE)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// A name that has not been set is null.
    pub(crate) fn get(&self, name: &str) -> &Value {
        self.values().get(name).unwrap_or(&Value::Null)
    }

    /// The state with changes that have been checked before, such as those on record.
    pub(crate) fn with(&self, changes: &Changes) -> Self {
        if changes.is_empty() {
            return self.clone();
        }
        let mut values = self.values().clone();
        values.extend(changes.clone());
        values.into()
    }

    /// The state with new changes, or else why it may not have them.
    pub(crate) fn try_with(&self, changes: &Changes) -> Result<Self, String> {
        if let Some((name, _)) = changes
            .iter()
            .find(|(_, value)| !is_within(value, MAX_LEVELS))
        {
            return Err(format!(
                "the state `{name}` would be nested over {MAX_LEVELS} levels deep; flatten it"
            ));
        }
        let changed = self.with(changes);
        let bytes = serde_json::to_vec(changed.values()).map_or(0, |json| json.len());
        if bytes > MAX_BYTES {
            return Err(format!(
                "the state would be {bytes} bytes of JSON, and the limit is 1 MiB; keep large data elsewhere, and its id in the state"
            ));
        }
        Ok(changed)
    }

    /// Whether it is a copy of `other` that nothing has been set in.
    pub(crate) fn is_copy_of(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    pub(crate) fn changes_since(&self, earlier: &Self) -> Changes {
        if self.is_copy_of(earlier) {
            return Changes::new();
        }
        let values = self.values().iter();
        let changed = values.filter(|(name, value)| earlier.values().get(*name) != Some(value));
        changed
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        self.values() == other.values()
    }
}

impl From<Map<String, Value>> for State {
    fn from(values: Map<String, Value>) -> Self {
        Self((!values.is_empty()).then(|| Arc::new(values)))
    }
}

impl From<State> for Map<String, Value> {
    fn from(state: State) -> Self {
        state.0.map(Arc::unwrap_or_clone).unwrap_or_default()
    }
}

/// A copy of the state that some piece of work was given, and what it has made of that.
#[derive(Clone, Default)]
pub(crate) struct Revision {
    pub before: State,
    pub after: State,
}

impl Revision {
    pub(crate) fn is_unchanged(&self) -> bool {
        self.after.is_copy_of(&self.before)
    }
}
