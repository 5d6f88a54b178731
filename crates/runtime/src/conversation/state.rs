//! A conversation's state: JSON by name. A copy shares each value until that is set again.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::base::Name;
use crate::base::json::{MAX_LEVELS, is_within};

const MAX_BYTES: usize = 1024 * 1024;

/// Some names, each with its new value.
pub(crate) type Changes = Map<String, Value>;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "Changes")]
pub(crate) struct State(Option<Arc<IndexMap<Name, Kept>>>);

#[derive(Debug, Clone)]
struct Kept {
    value: Arc<Value>,
    /// What it takes in the state's JSON, with its name.
    bytes: usize,
}

impl State {
    fn entries(&self) -> impl Iterator<Item = (&Name, &Kept)> {
        self.0.iter().flat_map(|values| values.iter())
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.entries().map(|(name, _)| &**name)
    }

    /// A copy of it all.
    pub(crate) fn values(&self) -> Changes {
        self.changes_since(&Self::default())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Nothing if the name has not been set.
    pub(crate) fn shared(&self, name: &str) -> Option<&Arc<Value>> {
        Some(&self.0.as_ref()?.get(name)?.value)
    }

    /// A name that has not been set is null.
    pub(crate) fn get(&self, name: &str) -> &Value {
        self.shared(name).map_or(&Value::Null, |value| value)
    }

    /// The state with changes that have been checked before, such as those on record.
    pub(crate) fn with(&self, changes: &Changes) -> Self {
        if changes.is_empty() {
            return self.clone();
        }
        let mut values = self.0.as_deref().cloned().unwrap_or_default();
        for (name, value) in changes {
            let bytes = name.len() + r#""":,"#.len() + value.to_string().len();
            let value = Arc::new(value.clone());
            values.insert(name.as_str().into(), Kept { value, bytes });
        }
        Self(Some(Arc::new(values)))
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
        let bytes = 1 + changed.entries().map(|(_, kept)| kept.bytes).sum::<usize>();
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
        let is_same = |name: &str, value: &Arc<Value>| {
            earlier
                .shared(name)
                .is_some_and(|then| Arc::ptr_eq(then, value) || then == value)
        };
        let changed = self
            .entries()
            .filter(|(name, kept)| !is_same(name, &kept.value));
        changed
            .map(|(name, kept)| (name.to_string(), Value::clone(&kept.value)))
            .collect()
    }
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        self.changes_since(other).is_empty() && other.changes_since(self).is_empty()
    }
}

impl From<Changes> for State {
    fn from(values: Changes) -> Self {
        Self::default().with(&values)
    }
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.entries().map(|(name, kept)| (name, &kept.value)))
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
