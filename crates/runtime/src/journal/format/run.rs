//! The stored form of a run's two ends: what it was asked and of which topology, and how it ended.

use std::sync::Arc;

use handoff_graph::Outline;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::limits::StoredLimits;
use crate::base::Name;
use crate::base::content::Media;
use crate::base::money::Usd;
use crate::conversation::transcript::{Entry, History};
use crate::journal::backend::StoreError;
use crate::journal::content_store::{ContentStore, damaged};
use crate::report::{Report, ReportFields};

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredSource {
    pub outline: Outline,
    /// Whatever it takes to build the runtime again, such as a file.
    pub origin: Option<Value>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredRequest {
    /// The id of a list that holds the user's one entry.
    pub input: String,
    pub start_at: Option<String>,
    pub vars: Map<String, Value>,
    pub limits: StoredLimits,
    #[serde(default)]
    pub depth: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct StoredHistory {
    /// The id of a list.
    entries: String,
    active_agent: Option<Name>,
}

impl StoredHistory {
    pub(crate) fn of(
        entries: &[Entry],
        active_agent: Option<Name>,
        contents: &mut ContentStore,
    ) -> Self {
        Self {
            entries: contents.keep_list(entries),
            active_agent,
        }
    }

    pub(crate) fn restored(self, contents: &ContentStore) -> Result<History, StoreError> {
        let entries = contents.list(&self.entries)?;
        Ok(History::of(entries, self.active_agent))
    }
}

/// A report, and the parts of it that its JSON leaves out.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredEnding {
    report: Value,
    turn: StoredHistory,
    artefacts: Vec<Media>,
    #[serde(deserialize_with = "Usd::stored")]
    priced: Usd,
}

impl StoredEnding {
    pub(crate) fn pack(report: &Report, contents: &mut ContentStore) -> String {
        let turn = report.turn();
        let ending = Self {
            report: json!(report),
            turn: StoredHistory::of(&turn.entries, turn.active_agent.clone(), contents),
            artefacts: report.artefacts().to_vec(),
            priced: report.cost(),
        };
        contents.pack(&ending)
    }

    pub(crate) fn unpack(text: &str, contents: &ContentStore) -> Result<Report, StoreError> {
        let ending: Self = contents.unpack(text)?;
        let fields = ReportFields::deserialize(ending.report).map_err(damaged)?;
        Ok(Report(Arc::new(ReportFields {
            turn: ending.turn.restored(contents)?,
            artefacts: ending.artefacts,
            priced: ending.priced,
            ..fields
        })))
    }
}
