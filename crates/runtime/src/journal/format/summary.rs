//! The few facts of a stored run that a list shows. They outlive the erasure of its content.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::stop::StopKind;
use crate::base::usage::Usage;
use crate::report::{Handoff, Path, Status};

/// Where a stored run stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunStatus {
    /// It waits for a worker of a cluster.
    Queued,
    /// A live process drives it.
    #[default]
    Running,
    /// Its process died, or was shut down.
    Interrupted,
    /// It awaits a decision.
    Paused,
    /// It met a limit, or was cancelled or dropped.
    Stopped,
    /// Something went wrong.
    Failed,
    /// It has its answer.
    Completed,
}

impl RunStatus {
    /// Whether it has a report: it is paused, stopped, failed or completed.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::Interrupted)
    }

    /// Its name in lists.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Interrupted => "interrupted",
            Self::Paused => "paused",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
            Self::Completed => "completed",
        }
    }
}

impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl From<Status> for RunStatus {
    fn from(status: Status) -> Self {
        match status {
            Status::Completed => Self::Completed,
            Status::Stopped => Self::Stopped,
            Status::Failed => Self::Failed,
            Status::Paused => Self::Paused,
        }
    }
}

/// A stored run in brief. It serialises to an item of `handoff runs --json`.
#[derive(Debug, Clone, Serialize)]
#[serde(transparent)]
pub struct RunSummary(pub(in crate::journal) SummaryFields);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[allow(missing_docs, reason = "`RunSummary` documents them")]
pub struct SummaryFields {
    pub run_id: String,
    pub status: RunStatus,
    pub topology: String,
    /// Version 1 of the store left it out.
    #[serde(default)]
    pub topology_version: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forked_from: Option<ForkPoint>,
    pub owner: Option<String>,
    pub session: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub started: Timestamp,
    pub time_ms: u64,
    pub input_preview: String,
    pub path: Path,
    pub stop_kind: Option<StopKind>,
    pub usage: Usage,
    pub usage_by_agent: IndexMap<String, Usage>,
    /// Version 1 of the store left it out. The run's rows have it.
    #[serde(default)]
    pub usage_by_model: BTreeMap<String, Usage>,
    pub edges: Vec<EdgeUse>,
    pub erased: bool,
}

/// A visit of a stored run, from 1.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ForkPoint {
    pub run_id: String,
    pub at: usize,
}

/// How often an edge was taken, and what was used from there up to the next.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EdgeUse {
    from: String,
    to: String,
    uses: u64,
    usage: Usage,
}

impl EdgeUse {
    /// The source.
    pub fn from(&self) -> &str {
        &self.from
    }

    /// The target.
    pub fn to(&self) -> &str {
        &self.to
    }

    /// How often it was taken.
    pub fn uses(&self) -> u64 {
        self.uses
    }

    /// What was used from there up to the next handoff.
    pub fn usage(&self) -> Usage {
        self.usage
    }
}

/// Adds to `edges`, which stay in the order of their names.
pub fn add_edge_use(edges: &mut Vec<EdgeUse>, more: &EdgeUse) {
    match edges.binary_search_by_key(&(&more.from, &more.to), |edge| (&edge.from, &edge.to)) {
        Ok(at) => {
            edges[at].uses += more.uses;
            edges[at].usage += more.usage;
        }
        Err(at) => edges.insert(at, more.clone()),
    }
}

impl SummaryFields {
    pub(in crate::journal) fn count_edges<'a>(
        &mut self,
        handoffs: impl Iterator<Item = &'a Handoff>,
    ) {
        self.edges.clear();
        for Handoff {
            from, to, usage, ..
        } in handoffs
        {
            let once = EdgeUse {
                from: from.to_string(),
                to: to.to_string(),
                uses: 1,
                usage: *usage,
            };
            add_edge_use(&mut self.edges, &once);
        }
    }
}

/// The summary of these fields.
pub fn summary_of(fields: SummaryFields) -> RunSummary {
    RunSummary(fields)
}

/// The fields of a summary.
pub fn summary_fields(summary: &RunSummary) -> &SummaryFields {
    &summary.0
}

impl RunSummary {
    /// The run's id.
    pub fn run_id(&self) -> &str {
        &self.0.run_id
    }

    /// Where it stands.
    pub fn status(&self) -> RunStatus {
        self.0.status
    }

    /// Its topology's name.
    pub fn topology(&self) -> &str {
        &self.0.topology
    }

    /// A digest of the topology under which it was last driven, its models aside. A run of release 93af803 has none.
    pub fn topology_version(&self) -> Option<&str> {
        self.0.topology_version.as_deref()
    }

    /// The run that it is a fork of, and the visit at which it leaves that, from 1.
    pub fn forked_from(&self) -> Option<(&str, usize)> {
        let point = self.0.forked_from.as_ref()?;
        Some((&point.run_id, point.at))
    }

    /// Who it is for.
    pub fn owner(&self) -> Option<&str> {
        self.0.owner.as_deref()
    }

    /// The session that it is a turn of.
    pub fn session(&self) -> Option<&str> {
        self.0.session.as_deref()
    }

    /// A label of its request.
    pub fn label(&self, name: &str) -> Option<&str> {
        self.0.labels.get(name).map(String::as_str)
    }

    /// When it first started.
    pub fn started(&self) -> SystemTime {
        self.0.started.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// For how long it has been driven. Time between a stop and a resume does not count.
    pub fn time(&self) -> Duration {
        Duration::from_millis(self.0.time_ms)
    }

    /// The start of its request's text.
    pub fn input_preview(&self) -> &str {
        &self.0.input_preview
    }

    /// The agents that got control.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// What ended it without an answer.
    pub fn stop_kind(&self) -> Option<StopKind> {
        self.0.stop_kind
    }

    /// Everything that it used.
    pub fn usage(&self) -> Usage {
        self.0.usage
    }

    /// Whether its content has been erased.
    pub fn is_erased(&self) -> bool {
        self.0.erased
    }
}
