//! The stored form of what happens in a run. Later releases must read every one of these types.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::mark::Mark;
use crate::base::approval::Pending;
use crate::base::stop::{Stop, StopKind};
use crate::base::usage::Usage;
use crate::conversation::state::Changes;
use crate::model::Reply;
use crate::report::Handoff;
use crate::team::tool::ToolOutput;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Row {
    /// The agent that had control.
    pub agent: Arc<str>,
    /// The milliseconds for which the run had been driven when this began, and those that it took.
    pub at: u64,
    pub took: u64,
    /// How many changes of topology the run had crossed by then. The rows from before its latest are its past.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub generation: u32,
    pub event: Record,
}

pub(super) fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    /// A node got control. The run's first visit keeps the trace that later drives continue.
    Visit {
        handoff: Option<Box<Handoff>>,
        #[serde(default, skip_serializing_if = "is_zero")]
        iteration: u32,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        traceparent: Option<String>,
        /// In seconds since 1970, if any template reads it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        now: Option<i64>,
        /// Release 93af803 made none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        mark: Option<Box<Mark>>,
    },
    /// A round is over, and its turn goes on.
    RoundOver(Box<Mark>),
    BranchOver(Box<Mark>),
    /// The run goes on under another topology. This is the one that it had.
    Changed {
        version: Option<String>,
        /// The id of its `Descriptions`.
        descriptions: String,
    },
    /// A closure, a hook, a router or a count gave its outcome for this setting.
    Decided {
        setting: String,
        outcome: Value,
        #[serde(default, skip_serializing_if = "Changes::is_empty")]
        state: Changes,
    },
    Call(Box<CallRow>),
    Tool(Box<ToolRow>),
    Asked(Box<AskedRow>),
    /// A parallel carried on past the failure of this branch, so the branch is never tried again.
    Abandoned(Stop),
}

impl Record {
    pub(crate) fn decided(setting: &str, outcome: &impl Serialize) -> Self {
        Self::Decided {
            setting: setting.into(),
            outcome: serde_json::json!(outcome),
            state: Changes::new(),
        }
    }
}

/// One attempt at a tool call.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ToolRow {
    pub name: String,
    pub arguments: String,
    /// Without one, nobody knows what came of it.
    pub output: Option<ToolOutput>,
    #[serde(default, skip_serializing_if = "Changes::is_empty")]
    pub state: Changes,
    /// Its `cost`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// Something that was put to a person.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct AskedRow {
    #[serde(flatten)]
    pub pending: Pending,
    /// What other arguments must meet, for an approval to give them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Arc<Value>>,
}

/// One attempt at a model call. With neither a reply nor an error it was in flight, and `usage` is its hold.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CallRow {
    pub model: String,
    #[serde(rename = "print")]
    pub digest: RequestDigest,
    pub layout: Layout,
    /// The size of its request, from which that of a changed one is estimated.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub bytes: u64,
    pub usage: Usage,
    pub reply: Option<Reply>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub overflowed: bool,
    /// It only asked whether the endpoint was back, so its reply answers nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_probe: bool,
    /// The provider's count of the request's tokens, if one was asked for to make the hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counted: Option<u64>,
    /// Why its usage is an estimate, in brief.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<Arc<str>>,
}

impl CallRow {
    /// The reply that the run went on with.
    pub(crate) fn answer(&self) -> Option<&Reply> {
        self.reply.as_ref().filter(|_| !self.is_probe)
    }
}

/// What a call asked, as the ids of three pieces.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RequestDigest {
    pub instructions: String,
    pub tools: String,
    pub shown: String,
}

/// What shaped a call's tools besides the topology. A resume may find the budget or the model otherwise.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Layout {
    pub has_no_tools: bool,
    /// The cap for which tools were withheld.
    pub landing: Option<StopKind>,
    pub is_cheaper: bool,
    pub was_at_depth_cap: bool,
}

impl Layout {
    /// Whether the agent's own model had all its usual choices.
    pub(crate) fn is_ordinary(self) -> bool {
        self.landing.is_none() && !self.is_cheaper
    }
}

/// What an effect is, for telling whether a row is the record of it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RecordKind<'a> {
    Visit,
    Setting(&'a str),
    Call,
    Tool(&'a str),
    Approval(&'a str),
    Failure,
    /// No effect: it only says where the run stood.
    Mark,
}

impl RecordKind<'_> {
    pub(crate) fn words(self, agent: &str) -> String {
        match self {
            Self::Visit => format!("a visit to `{agent}`"),
            Self::Setting(setting) => format!("the `{setting}` of `{agent}`"),
            Self::Call => format!("a model call of `{agent}`"),
            Self::Tool(name) => format!("a call of the tool `{name}` by `{agent}`"),
            Self::Approval(name) => format!("an approval of `{name}` for `{agent}`"),
            Self::Failure => format!("a failure inside `{agent}`"),
            Self::Mark => format!("a mark of `{agent}`"),
        }
    }
}

impl Row {
    pub(crate) fn kind(&self) -> RecordKind<'_> {
        match &self.event {
            Record::Visit { .. } => RecordKind::Visit,
            Record::Decided { setting, .. } => RecordKind::Setting(setting),
            Record::Call(_) => RecordKind::Call,
            Record::Tool(tool) => RecordKind::Tool(&tool.name),
            Record::Asked(asked) => RecordKind::Approval(asked.pending.name()),
            Record::Abandoned(_) => RecordKind::Failure,
            Record::RoundOver(_) | Record::BranchOver(_) | Record::Changed { .. } => {
                RecordKind::Mark
            }
        }
    }
}
