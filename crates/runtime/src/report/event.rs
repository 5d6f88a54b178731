//! What a streamed run tells as it goes.

use std::sync::Arc;
use std::time::Duration;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use crate::base::stop::{Scope, StopKind};
use crate::report::RunError;
use crate::report::{Handoff, Report};

/// What became of streamed text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DraftOutcome {
    /// It is the run's answer, and nothing follows. A run can also end with no such draft: the report has the answer.
    Final,
    /// It stays in the conversation, and more work follows.
    Kept,
    /// It is void, as before a retry. Take it off the screen.
    Discarded,
}

/// One thing that happened in a run. Every start has its end, and [`Event::Finished`] comes last.
///
/// `visit` numbers each time that an agent gets control, which tells apart the events of concurrent agents.
///
/// It serialises to an object with its fields, and its name as `type`, as in `agent_started`. A wait is `wait_s`, in
/// seconds, and an ending is its `report`.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants' docs cover their fields")]
pub enum Event {
    /// The run began.
    #[non_exhaustive]
    Started {
        run_id: Arc<str>,
        trace_id: Option<String>,
    },
    /// An agent or a composite got control.
    #[non_exhaustive]
    AgentStarted {
        visit: u32,
        agent: Arc<str>,
        depth: u32,
    },
    /// More of a draft. An agent with an output guard sends none until the guard has passed it.
    ///
    /// With `is_answer` no tool, edge or template can follow, so only a failed call keeps it from being the answer.
    /// With `may_be_answer` it is new, and is the answer unless the agent goes on to call a tool or hand off.
    #[non_exhaustive]
    Text {
        visit: u32,
        agent: Arc<str>,
        text: String,
        is_answer: bool,
        may_be_answer: bool,
    },
    /// The draft of this visit ended. Any later text starts a new one.
    #[non_exhaustive]
    DraftEnded {
        visit: u32,
        agent: Arc<str>,
        outcome: DraftOutcome,
    },
    /// A tool began. `call` pairs it with its end.
    #[non_exhaustive]
    ToolStarted {
        visit: u32,
        agent: Arc<str>,
        call: String,
        tool: String,
        arguments: String,
    },
    /// A tool ended, with what the model is told.
    #[non_exhaustive]
    ToolFinished {
        visit: u32,
        agent: Arc<str>,
        call: String,
        tool: String,
        result: Arc<str>,
        is_error: bool,
    },
    /// An edge was taken. Its usage is known only in the report.
    Handoff(Box<Handoff>),
    /// A model call failed and is made again after `wait`, on `model`, which may be a fallback.
    #[non_exhaustive]
    Retry {
        visit: u32,
        agent: Arc<str>,
        model: String,
        error: String,
        #[serde(rename = "wait_s", serialize_with = "in_seconds")]
        wait: Duration,
    },
    /// Spend passed the share of a cap set with [`Limits::warn_at`](crate::Limits::warn_at).
    #[non_exhaustive]
    BudgetWarning {
        scope: Scope,
        kind: StopKind,
        share: f64,
    },
    /// An agent or a composite gave up control.
    #[non_exhaustive]
    AgentFinished { visit: u32, agent: Arc<str> },
    /// The run ended, with what awaiting it would have given.
    #[serde(serialize_with = "as_report")]
    Finished(Result<Report, RunError>),
}

fn in_seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64())
}

fn as_report<S: Serializer>(
    ending: &Result<Report, RunError>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut fields = serializer.serialize_struct("Finished", 1)?;
    fields.serialize_field("report", ending.as_ref().unwrap_or_else(RunError::report))?;
    fields.end()
}
