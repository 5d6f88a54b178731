//! Marks: what a branch has gained since its last one.
//!
//! There is one with each visit, after each round that does not end its turn, and at the end of each branch but the
//! first. They are all that it takes to restore a run's past, so that needs nothing of the topology that made it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::Name;
use crate::base::content::Media;
use crate::conversation::Gains;
use crate::conversation::outputs::{Output, Outputs};
use crate::conversation::state::Changes;
use crate::conversation::transcript::Entry;
use crate::conversation::window::AgentWindow;
use crate::journal::backend::StoreError;
use crate::journal::content_store::ContentStore;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Mark {
    /// The id of each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    entries: Vec<String>,
    #[serde(skip_serializing_if = "Changes::is_empty")]
    state: Changes,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    outputs: Vec<(Name, StoredOutput)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    delegated: Vec<(Name, StoredOutput)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    files: Vec<(Name, Option<Media>)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    windows: Vec<(Name, AgentWindow)>,
    /// An agent has taken the exit of the nearest loop.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub exits_loop: bool,
    /// With a visit: the id of the list that it is shown, if that is not the branch's transcript.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shown: Option<String>,
    /// With a branch's first visit: the name of the step, or a digest of the item, that the branch is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// At a branch's end: its answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<StoredOutput>,
}

/// The id of an entry that has its agent and its text, which as a rule is stored already, and whether it is JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct StoredOutput(String, bool);

impl StoredOutput {
    pub(in crate::journal) fn of(output: &Output, contents: &mut ContentStore) -> Self {
        let entry = Entry::said(output.agent.clone(), output.text.clone());
        Self(contents.keep_entry(&entry), output.data.is_some())
    }

    pub(in crate::journal) fn restored(
        &self,
        contents: &ContentStore,
    ) -> Result<Output, StoreError> {
        let Self(id, is_json) = self;
        let entry: Entry = contents.get(id)?;
        let mut output = Output::text(entry.author().unwrap_or_default().into(), entry.text());
        if *is_json {
            output.data = serde_json::from_str(&output.text).ok().map(Arc::new);
        }
        Ok(output)
    }
}

impl Mark {
    pub(in crate::journal) fn of(gains: Gains, contents: &mut ContentStore) -> Self {
        let made = gains.outputs;
        let mut stored =
            |(name, output): (Name, Output)| (name, StoredOutput::of(&output, contents));
        let outputs = made.own.into_iter().map(&mut stored).collect();
        let delegated = made.delegated.into_iter().map(&mut stored).collect();
        let entries = gains.entries.iter().map(|entry| contents.keep_entry(entry));
        Self {
            entries: entries.collect(),
            state: gains.state,
            outputs,
            delegated,
            files: made.files.into_iter().collect(),
            windows: made.windows,
            ..Self::default()
        }
    }

    pub(in crate::journal) fn gains(&self, contents: &ContentStore) -> Result<Gains, StoreError> {
        let restored = |(name, output): &(Name, StoredOutput)| {
            Ok::<_, StoreError>((name.clone(), output.restored(contents)?))
        };
        let entries = self.entries.iter().map(|id| contents.get(id));
        Ok(Gains {
            entries: entries.collect::<Result<_, _>>()?,
            state: self.state.clone(),
            outputs: Outputs {
                own: self
                    .outputs
                    .iter()
                    .map(restored)
                    .collect::<Result<_, _>>()?,
                delegated: self
                    .delegated
                    .iter()
                    .map(restored)
                    .collect::<Result<_, _>>()?,
                files: self.files.iter().cloned().collect(),
                windows: self.windows.clone(),
                outer: None,
            },
        })
    }
}
