//! The stored form of a run's two ends: what it was asked and of which topology, and how it ended.

use std::collections::BTreeSet;
use std::sync::Arc;

use handoff_graph::Outline;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::limits::StoredLimits;
use crate::base::Name;
use crate::base::content::Media;
use crate::base::money::Usd;
use crate::conversation::meter::{Meter, Meters};
use crate::conversation::state::State;
use crate::conversation::transcript::History;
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
    /// The aliases for which the request brought models of its own. Neither they nor their keys are stored.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub own_models: BTreeSet<String>,
    /// Those that resumes have set since, which go before the request's.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub later_vars: Map<String, Value>,
    /// A run of release 93af803 lacks it, and goes on by the rules of that release.
    #[serde(default)]
    pub is_of_later_release: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct StoredHistory {
    /// The id of a list.
    entries: String,
    active_agent: Option<Name>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    meters: Vec<StoredMeter>,
    #[serde(default, skip_serializing_if = "State::is_empty")]
    state: State,
}

#[derive(Serialize, Deserialize)]
struct StoredMeter {
    model: String,
    agent: Name,
    setup: String,
    /// How many of the history's entries, from the first on, its request had.
    entries: usize,
    tokens: u64,
}

impl StoredHistory {
    pub(crate) fn of(history: &History, contents: &mut ContentStore) -> Self {
        let stored = |meter: &Meter| StoredMeter {
            model: meter.model.clone(),
            agent: meter.agent.clone(),
            setup: meter.setup.clone(),
            entries: meter.shares(&history.entries),
            tokens: meter.tokens,
        };
        Self {
            entries: contents.keep_list(&history.entries),
            active_agent: history.active_agent.clone(),
            meters: history.meters.iter().map(stored).collect(),
            state: history.state.clone(),
        }
    }

    pub(crate) fn restored(self, contents: &ContentStore) -> Result<History, StoreError> {
        let entries = contents.list(&self.entries)?;
        let mut meters = Meters::default();
        for meter in self.meters {
            meters.keep(Meter {
                model: meter.model,
                agent: meter.agent,
                setup: meter.setup,
                shown: entries.iter().take(meter.entries).cloned().collect(),
                tokens: meter.tokens,
            });
        }
        Ok(History::of(entries, self.active_agent)
            .with_meters(meters)
            .with_state(self.state))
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
        let ending = Self {
            report: json!(report),
            turn: StoredHistory::of(report.turn(), contents),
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
