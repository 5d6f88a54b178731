//! The stored form of a run's two ends: what it was asked, and how it ended.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::limits::StoredLimits;
use super::row::is_zero;
use super::sparse;
use crate::base::Name;
use crate::base::content::Media;
use crate::base::money::Usd;
use crate::conversation::history::History;
use crate::conversation::meter::{Meter, Meters};
use crate::conversation::state::State;
use crate::conversation::transcript::Entry;
use crate::conversation::window::{AgentWindow, Shortening};
use crate::journal::backend::StoreError;
use crate::journal::content_store::{ContentStore, damaged, parse};
use crate::report::{Report, ReportFields};
use crate::team::answer::AnswerTerms;

/// What a resume does when the topology no longer matches what the run has done so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnChange {
    /// It ends as [`StopKind::Diverged`](crate::StopKind), and changes nothing.
    #[default]
    Refuse,
    /// What has happened stands, and the run goes on under the new topology. It is refused if it has no place there.
    Continue,
    /// The run finishes under the topology that it has had so far: the stored copy of its file, or a runtime from
    /// [`RuntimeBuilder::earlier_version`](crate::RuntimeBuilder::earlier_version).
    Pinned,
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
    #[serde(default, skip_serializing_if = "AnswerTerms::are_open")]
    pub answer: AnswerTerms,
    /// What its caller knows it by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message_id: Option<String>,
    /// It is a case of an evaluation, which teaches no router.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub is_trial: bool,
    /// The aliases for which the request brought models of its own. Neither they nor their keys are stored.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub own_models: BTreeSet<String>,
    /// Those that resumes have set since, which go before the request's.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub later_vars: Map<String, Value>,
    /// A run of release 93af803 lacks it, and goes on by the rules of that release.
    #[serde(default)]
    pub is_of_later_release: bool,
    /// How many changes of topology the run has crossed. A fork counts as one.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub generation: u32,
    /// What a resume has asked for, until a worker has done it. A pin holds for good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_change: Option<OnChange>,
    /// In a fork: each tool that a run which it comes from has called, with that run's id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub called_before: BTreeMap<String, Name>,
    /// In a fork: its original's session, which templates and tools still see.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original_session: Option<Name>,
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
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    windows: BTreeMap<Name, AgentWindow>,
    /// The id of the list that leads, and how many entries are kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shortening: Option<(String, usize)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cut_short: Option<Entry>,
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
            windows: history.windows.clone(),
            shortening: (history.shortening.as_ref())
                .map(|shortening| (contents.keep_list(&shortening.lead), shortening.kept)),
            cut_short: history.cut_short.clone(),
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
        let mut history = History::of(entries, self.active_agent)
            .with_meters(meters)
            .with_state(self.state);
        history.windows = self.windows;
        history.cut_short = self.cut_short;
        if let Some((lead, kept)) = self.shortening {
            let lead = contents.list(&lead)?;
            history.shortening = Some(Shortening { lead, kept });
        }
        Ok(history)
    }

    /// A new session has an empty text.
    pub(crate) fn unpack(text: &str, contents: &ContentStore) -> Result<History, StoreError> {
        if text.is_empty() {
            return Ok(History::new());
        }
        contents.unpack::<Self>(text)?.restored(contents)
    }

    /// Whether the stored history has any entry. It takes none of the run's content.
    pub(crate) fn has_turns(text: &str) -> Result<bool, StoreError> {
        Ok(!text.is_empty() && parse(text)?["entries"] != "")
    }

    pub(crate) fn pack(history: &History, contents: &mut ContentStore) -> String {
        let stored = Self::of(history, contents);
        contents.pack(&stored)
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
            report: sparse::report(report),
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
