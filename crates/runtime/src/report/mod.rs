//! What a run did: where it went, why, and at what cost.

mod error;
pub(crate) mod event;
mod guess;
mod handoff;
mod tally;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

pub use self::error::RunError;
pub use self::guess::{Guess, Ruling};
pub use self::handoff::{ChosenBy, Handoff, Withheld};
pub(crate) use self::tally::Tally;
use crate::base::Name;
use crate::base::approval::Pending;
use crate::base::content::Media;
use crate::base::money::Usd;
use crate::base::stop::{Stop, StopKind};
use crate::base::usage::Usage;
use crate::conversation::history::History;
use crate::conversation::state::State;
use crate::model::Citation;

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// With a complete answer.
    Completed,
    /// At a limit, or on being cancelled.
    Stopped,
    /// Something went wrong.
    Failed,
    /// It awaits a decision or an answer on what is [`Report::pending`].
    Paused,
}

impl Status {
    pub(crate) fn of(stop: Option<&Stop>) -> Self {
        match stop.map(Stop::kind) {
            None => Self::Completed,
            Some(StopKind::Approval) => Self::Paused,
            Some(kind) if kind.is_limit() || kind == StopKind::Cancelled => Self::Stopped,
            Some(_) => Self::Failed,
        }
    }

    /// Its name in reports and spans.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
            Self::Paused => "paused",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The agents that got control, in order. Concurrent ones stand in declared order. It prints as `a -> b`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Path(pub(crate) Vec<Name>);

impl Deref for Path {
    type Target = [Arc<str>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<const N: usize> PartialEq<[&str; N]> for &Path {
    fn eq(&self, names: &[&str; N]) -> bool {
        self.iter().map(|name| &**name).eq(names.iter().copied())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.join(" -> "))
    }
}

/// What a run did. It serialises to what `handoff run --json` prints. Cloning is cheap.
///
/// That can be read back, but for [`Report::artefacts`] and [`Report::turn`], whose content it lacks.
#[derive(Debug, Clone, Serialize)]
#[serde(transparent)]
pub struct Report(pub(crate) Arc<ReportFields>);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ReportFields {
    pub run_id: Name,
    pub trace_id: Option<String>,
    pub status: Status,
    pub output: Option<Arc<str>>,
    pub agent: Option<Name>,
    pub path: Path,
    pub handoffs: Vec<Handoff>,
    pub outputs: IndexMap<Name, Arc<str>>,
    /// Of each delegate that has answered more than once.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub all_outputs: IndexMap<Name, Vec<Arc<str>>>,
    #[serde(default)]
    pub state: State,
    pub usage: Usage,
    pub usage_by_agent: IndexMap<Name, Usage, RandomState>,
    pub degraded: Vec<StopKind>,
    pub errors: Vec<Stop>,
    pub citations: Vec<Citation>,
    #[serde(serialize_with = "without_bytes", skip_deserializing)]
    pub artefacts: Vec<Media>,
    pub pending: Vec<Pending>,
    pub stop: Option<Stop>,
    #[serde(skip)]
    pub turn: History,
    #[serde(skip)]
    pub priced: Usd,
    #[serde(skip)]
    pub guesses: Vec<Guess>,
}

/// What each learned router made of its request, in a report that has not been stored.
pub fn guesses_in(report: &Report) -> &[Guess] {
    &report.0.guesses
}

impl ReportFields {
    /// Of a run that has done nothing.
    pub(crate) fn of(run_id: &str) -> Self {
        Self {
            run_id: run_id.into(),
            trace_id: None,
            status: Status::Failed,
            output: None,
            agent: None,
            path: Path::default(),
            handoffs: Vec::new(),
            outputs: IndexMap::new(),
            all_outputs: IndexMap::new(),
            state: State::default(),
            usage: Usage::default(),
            usage_by_agent: IndexMap::default(),
            degraded: Vec::new(),
            errors: Vec::new(),
            guesses: Vec::new(),
            citations: Vec::new(),
            artefacts: Vec::new(),
            pending: Vec::new(),
            stop: None,
            turn: History::new(),
            priced: Usd::ZERO,
        }
    }
}

impl<'de> Deserialize<'de> for Report {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut fields = ReportFields::deserialize(deserializer)?;
        let of_agents = || fields.usage_by_agent.values().filter_map(Usage::cost).sum();
        fields.priced = fields.usage.cost().unwrap_or_else(of_agents);
        Ok(Self(Arc::new(fields)))
    }
}

fn without_bytes<S: serde::Serializer>(files: &[Media], serializer: S) -> Result<S::Ok, S::Error> {
    let listed = |file: &Media| serde_json::json!({"name": file.name(), "media_type": file.media_type(), "size": file.size()});
    serializer.collect_seq(files.iter().map(listed))
}

impl Report {
    /// The report of a run of which nothing is known but how it ended.
    pub(crate) fn of_stop(run_id: &str, stop: Stop) -> Self {
        Self(Arc::new(ReportFields {
            status: Status::of(Some(&stop)),
            stop: Some(stop),
            ..ReportFields::of(run_id)
        }))
    }

    pub(crate) fn into_ending(self) -> Result<Self, RunError> {
        match self.0.stop.clone() {
            Some(stop) => Err(RunError { stop, report: self }),
            None => Ok(self),
        }
    }

    /// The run's id.
    pub fn run_id(&self) -> &str {
        &self.0.run_id
    }

    /// The id of its trace, if spans are exported.
    pub fn trace_id(&self) -> Option<&str> {
        self.0.trace_id.as_deref()
    }

    /// How it ended.
    pub fn status(&self) -> Status {
        self.0.status
    }

    /// The answer. It is empty unless the run completed.
    pub fn output(&self) -> &str {
        self.0.output.as_deref().unwrap_or_default()
    }

    /// The answer of an agent with typed output. Fails if it is not a `T` in JSON.
    pub fn output_as<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        serde_json::from_str(self.output())
    }

    /// The agent that gave the answer, or that was at work when the run ended.
    pub fn agent(&self) -> Option<&str> {
        self.0.agent.as_deref()
    }

    /// The agents that got control.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// A record for each edge taken.
    pub fn handoffs(&self) -> &[Handoff] {
        &self.0.handoffs
    }

    /// The latest finished output of each agent, composite, step and phase, however the run ended.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.outputs.iter().map(|(name, text)| (&**name, &**text))
    }

    /// One of [`Report::outputs`].
    pub fn output_of(&self, name: &str) -> Option<&str> {
        self.0.outputs.get(name).map(|text| &**text)
    }

    /// Every answer of a delegate, in the order of the calls, also of calls that were made at once. For any other name it
    /// is [`Report::output_of`].
    pub fn all_outputs_of(&self, name: &str) -> Vec<&str> {
        match self.0.all_outputs.get(name) {
            Some(texts) => texts.iter().map(|text| &**text).collect(),
            None => Vec::from_iter(self.output_of(name)),
        }
    }

    /// The state of this name as the run left it, however that ended. One that has never been set is JSON's `null`.
    ///
    /// It fails if the value is no `T`.
    pub fn state<T: DeserializeOwned>(&self, name: &str) -> Result<T, serde_json::Error> {
        T::deserialize(self.0.state.get(name))
    }

    /// The files that tools made, however the run ended.
    pub fn artefacts(&self) -> &[Media] {
        &self.0.artefacts
    }

    /// The sources that providers' searches gave.
    pub fn citations(&self) -> &[Citation] {
        &self.0.citations
    }

    /// Everything that the run used.
    pub fn usage(&self) -> Usage {
        self.0.usage
    }

    /// What each agent's own calls used.
    pub fn usage_by_agent(&self) -> impl Iterator<Item = (&str, Usage)> {
        self.0
            .usage_by_agent
            .iter()
            .map(|(name, usage)| (&**name, *usage))
    }

    /// The money spent on tools, and on models that have a price. [`Usage::cost`] tells whether that is all of it.
    pub fn cost(&self) -> Usd {
        self.0.priced
    }

    /// The limits and failures that changed the run's course without ending it.
    pub fn degraded(&self) -> &[StopKind] {
        &self.0.degraded
    }

    /// The failures that a parallel, an orchestrator or a map carried on past, and the approvals that a change of
    /// topology has made void.
    pub fn errors(&self) -> &[Stop] {
        &self.0.errors
    }

    /// What awaits a decision or an answer.
    pub fn pending(&self) -> &[Pending] {
        &self.0.pending
    }

    /// Why it ended without an answer.
    pub fn stop(&self) -> Option<&Stop> {
        self.0.stop.as_ref()
    }

    /// This turn's new entries, the state and the agent that speaks next, for [`History::append`].
    pub fn turn(&self) -> &History {
        &self.0.turn
    }
}
