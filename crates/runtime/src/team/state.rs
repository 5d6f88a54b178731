//! What a team declares of its state: first values, how concurrent changes are merged, and the templates that set it.

use std::collections::HashMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::context::Context;
use super::template::{Locals, Template, ValueTemplate};
use crate::base::stop::{Stop, StopKind};
use crate::conversation::state::{Changes, Revision, State};

type Merge = Arc<dyn Fn(&Value, &Value, &Value) -> serde_json::Result<Value> + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct StateRules {
    pub first: State,
    merges: HashMap<String, Merge>,
}

impl fmt::Debug for StateRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.first.values().fmt(f)
    }
}

impl StateRules {
    pub(crate) fn set_merge<T>(
        &mut self,
        name: &str,
        merge: impl Fn(T, T, T) -> T + Send + Sync + 'static,
    ) where
        T: Serialize + DeserializeOwned + Default,
    {
        let typed = |value: &Value| Option::<T>::deserialize(value).map(Option::unwrap_or_default);
        let untyped = move |before: &Value, so_far: &Value, new: &Value| {
            serde_json::to_value(merge(typed(before)?, typed(so_far)?, typed(new)?))
        };
        self.merges.insert(name.into(), Arc::new(untyped));
    }

    pub(crate) fn declares(&self, name: &str) -> bool {
        self.first.shared(name).is_some()
    }

    pub(crate) fn has_merge(&self, name: &str) -> bool {
        self.merges.contains_key(name)
    }

    /// The state that a turn begins with, after earlier ones have left this.
    pub(crate) fn at_start(&self, earlier: &State) -> State {
        self.first.with(&earlier.values())
    }

    /// `state` with the changes of one piece of work, or else why they cannot be merged into it.
    pub(crate) fn merged(&self, state: &State, revision: &Revision) -> Result<State, String> {
        if state.is_copy_of(&revision.before) {
            return Ok(revision.after.clone());
        }
        let mut changes = revision.after.changes_since(&revision.before);
        for (name, new) in &mut changes {
            let before = revision.before.get(name);
            let so_far = state.get(name);
            if let Some(merge) = self.merges.get(name).filter(|_| so_far != before) {
                let merged = catch_unwind(AssertUnwindSafe(|| merge(before, so_far, new)));
                *new = merged
                    .map_err(|_| format!("the merge function of the state `{name}` panicked"))?
                    .map_err(|error| {
                        format!("the state `{name}` is not of its merge function's type: {error}")
                    })?;
            }
        }
        state.try_with(&changes)
    }

    pub(crate) fn merge_into(&self, state: &mut State, revision: &Revision) -> Result<(), Stop> {
        if !revision.is_unchanged() {
            *state = self
                .merged(state, revision)
                .map_err(|fault| Stop::new(StopKind::Topology, fault))?;
        }
        Ok(())
    }
}

/// Names of the state, each with the template of its new value.
#[derive(Clone, Default)]
pub(crate) struct Assignments(pub Vec<(String, ValueTemplate)>);

impl Assignments {
    pub(crate) fn add(&mut self, name: &str, value: Value) {
        self.0.retain(|(known, _)| known != name);
        self.0.push((name.into(), ValueTemplate::new(value)));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        self.0.iter().flat_map(|(_, value)| value.templates())
    }

    /// The context's state with them made. Each sees the state as it was before any.
    pub(crate) fn applied(&self, context: &Context, locals: Locals<'_>) -> Result<State, Stop> {
        let mut changes = Changes::new();
        for (name, value) in &self.0 {
            changes.insert(
                name.clone(),
                value.value(context, &format!("set.{name}"), locals)?,
            );
        }
        context.state.try_with(&changes).map_err(|fault| {
            let message = format!("the `set` of `{}` failed, since {fault}", context.agent());
            Stop::new(StopKind::Topology, message)
        })
    }
}
