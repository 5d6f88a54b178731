//! Why a run ended without an answer.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};

use crate::base::Name;
use crate::base::amount::Resource;
use crate::base::approval::Pending;
use crate::base::error::{BoxError, Cause};
use crate::base::shortfall::{Figures, Shortfall};

/// What ended a run, or changed its course.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StopKind {
    /// The depth cap.
    Depth,
    /// A cap on money.
    Cost,
    /// A cap on tokens.
    Tokens,
    /// A cap on model calls.
    Calls,
    /// A cap on time.
    Time,
    /// The agents went round in circles, or a model could not be corrected.
    NoProgress,
    /// A loop or a phase used up its passes, or a map's list was longer than it allows.
    Iterations,
    /// The run was cancelled.
    Cancelled,
    /// An agent's guard, or one of the team's guardrails, rejected an input or an output.
    Guard,
    /// A provider failed.
    Provider,
    /// The conversation is too long for the model.
    ContextOverflow,
    /// The model refused to answer.
    Refusal,
    /// The reply was cut at the model's output cap.
    Length,
    /// The request cannot run as it is.
    Invalid,
    /// A template or a closure of the topology failed.
    Topology,
    /// The run awaits a decision or an answer. Among what degraded a run, an edge that was rejected.
    Approval,
    /// The store failed, or another process has the run.
    Store,
    /// A resume or a replay does not match the run's record.
    Diverged,
    /// The tool of an action failed, or a person rejected its call.
    Tool,
}

impl StopKind {
    /// Its name in reports and spans.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Depth => "depth",
            Self::Cost => "cost",
            Self::Tokens => "tokens",
            Self::Calls => "calls",
            Self::Time => "time",
            Self::NoProgress => "no_progress",
            Self::Iterations => "iterations",
            Self::Cancelled => "cancelled",
            Self::Guard => "guard",
            Self::Provider => "provider",
            Self::ContextOverflow => "context_overflow",
            Self::Refusal => "refusal",
            Self::Length => "length",
            Self::Invalid => "invalid",
            Self::Topology => "topology",
            Self::Approval => "approval",
            Self::Store => "store",
            Self::Diverged => "diverged",
            Self::Tool => "tool",
        }
    }

    /// Whether a limit did its job, as against something going wrong.
    pub fn is_limit(self) -> bool {
        matches!(
            self,
            Self::Depth
                | Self::Cost
                | Self::Tokens
                | Self::Calls
                | Self::Time
                | Self::NoProgress
                | Self::Iterations
        )
    }
}

/// What a [`StopKind`] leaves open, and a caller may have to act on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StopDetail {
    /// The provider did not accept the key.
    Auth,
    /// The provider's account is out of credit.
    Quota,
    /// The provider throttles the key.
    RateLimit,
    /// The provider is down, timed out or broke off.
    Unavailable,
    /// The provider turned the request away, or gave a reply that could not be read.
    Rejected,
    /// The session has a turn that is under way or paused. The request itself may be sound.
    SessionBusy,
    /// The run needs a model from its request, and was given none.
    ModelMissing,
    /// A guardrail blocked the request. The stop's message is meant for whoever sent it.
    InputBlocked,
    /// A guardrail blocked the answer. The stop's message is meant for whoever awaits it.
    OutputBlocked,
    /// A person rejected the call of an action. No resume asks again.
    Declined,
}

/// Whose limit it was.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// The run's.
    Run,
    /// That of the agent so named.
    Agent(Name),
    /// That of the pool so named.
    Pool(Name),
}

impl Scope {
    /// The owner of a cap, for a sentence.
    pub(crate) fn owner(&self) -> String {
        match self {
            Self::Run => "the run".into(),
            Self::Agent(name) => format!("agent `{name}`"),
            Self::Pool(name) => format!("pool `{name}`"),
        }
    }
}

/// Why a run ended without an answer.
#[derive(Debug, Clone, Serialize)]
#[serde(transparent)]
pub struct Stop(Box<StopFields>);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct StopFields {
    kind: StopKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    detail: Option<StopDetail>,
    message: String,
    #[serde(deserialize_with = "stored_scope")]
    scope: Scope,
    /// The agent whose limit it was, where the scope is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    limit_of: Option<Name>,
    retryable: bool,
    agent: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    item: Option<usize>,
    #[serde(flatten)]
    figures: Option<Figures>,
    /// What it awaits. The report lists that.
    #[serde(skip)]
    pending: Vec<Pending>,
    /// A branch that may only follow the record has come to its end.
    #[serde(skip)]
    is_unrecorded: bool,
    /// The error behind it, which no store keeps.
    #[serde(skip)]
    cause: Option<Cause>,
}

/// The stop of a run that was cancelled.
pub fn cancelled() -> Stop {
    Stop::new(StopKind::Cancelled, "the run was cancelled")
}

/// The stop of a run whose caller went away.
pub fn dropped() -> Stop {
    Stop::new(StopKind::Cancelled, "the run was dropped before it ended")
}

impl Stop {
    pub(crate) fn new(kind: StopKind, message: impl Into<String>) -> Self {
        Self(Box::new(StopFields {
            kind,
            detail: None,
            message: message.into(),
            scope: Scope::Run,
            limit_of: None,
            retryable: false,
            agent: None,
            item: None,
            figures: None,
            pending: Vec::new(),
            is_unrecorded: false,
            cause: None,
        }))
    }

    pub(crate) fn awaiting(pending: Pending) -> Self {
        // Spans carry the message, so the arguments stay out of it.
        let (agent, name) = (pending.agent(), pending.name());
        let message = if pending.kind().wants_answer() {
            format!("`{agent}` awaits an answer to `{name}`; give it, then resume")
        } else {
            format!("`{agent}` awaits a decision on `{name}`; approve or reject it, then resume")
        };
        let mut stop = Self::new(StopKind::Approval, message);
        stop.0.pending.push(pending);
        stop
    }

    pub(crate) fn unrecorded(effect: &str) -> Self {
        let mut stop = Self::new(
            StopKind::Diverged,
            format!("the run now goes on to {effect}, which is not on record"),
        );
        stop.0.is_unrecorded = true;
        stop
    }

    pub(crate) fn is_unrecorded(&self) -> bool {
        self.0.is_unrecorded
    }

    /// Whether it is no failure, so that concurrent work goes on.
    pub(crate) fn waits(&self) -> bool {
        self.0.is_unrecorded || self.0.kind == StopKind::Approval
    }

    /// Whether something was said that a provider or a guard would not take, and that would only stop a later turn too.
    pub(crate) fn has_turned_away(&self) -> bool {
        matches!(self.kind(), StopKind::Refusal | StopKind::Guard)
            || self.detail() == Some(StopDetail::Rejected)
    }

    pub(crate) fn pending(&self) -> &[Pending] {
        &self.0.pending
    }

    pub(crate) fn with_pending(mut self, pending: &[Pending]) -> Self {
        self.0.pending = pending.to_vec();
        self
    }

    /// Makes `first` the stop of two pieces of concurrent work: a failure before a wait, with all that either awaits.
    pub(crate) fn join(first: &mut Option<Self>, mut next: Self) {
        let Some(first) = first else {
            return *first = Some(next);
        };
        first.0.pending.append(&mut next.0.pending);
        if first.waits() && !next.waits() {
            next.0.pending = std::mem::take(&mut first.0.pending);
            *first = next;
        }
    }

    pub(crate) fn of(mut self, scope: Scope) -> Self {
        self.0.limit_of = if let Scope::Agent(name) = &scope {
            Some(name.clone())
        } else {
            None
        };
        self.0.scope = scope;
        self
    }

    pub(crate) fn with_retryable(mut self, retryable: bool) -> Self {
        self.0.retryable = retryable;
        self
    }

    pub(crate) fn caused_by(mut self, error: impl Into<BoxError>) -> Self {
        self.0.cause = Some(Cause::new(error));
        self
    }

    pub(crate) fn cause(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.as_ref().map(Cause::as_error)
    }

    pub(crate) fn with_figures(mut self, figures: Figures) -> Self {
        self.0.figures = Some(figures);
        self
    }

    pub(crate) fn with_detail(mut self, detail: impl Into<Option<StopDetail>>) -> Self {
        self.0.detail = detail.into();
        self
    }

    /// Names the agent where it happened, and says whether none was named before.
    pub(crate) fn locate(&mut self, agent: &Name) -> bool {
        let is_first = self.0.agent.is_none();
        self.0.agent.get_or_insert_with(|| agent.clone());
        is_first
    }

    /// Says which item of this map it happened in.
    pub(crate) fn locate_in_map(&mut self, map: &str, index: usize) {
        self.0.item.get_or_insert(index);
        self.0.message = format!("item {index} of `{map}`: {}", self.0.message);
    }

    /// What ended the run.
    pub fn kind(&self) -> StopKind {
        self.0.kind
    }

    /// Which fault of a provider it was, or what else [`Stop::kind`] leaves open.
    pub fn detail(&self) -> Option<StopDetail> {
        self.0.detail
    }

    /// The figures of a cap on money, tokens, calls or time.
    pub fn shortfall(&self) -> Option<Shortfall> {
        let mut resources = Resource::ALL.into_iter();
        let resource = resources.find(|resource| resource.kind() == self.0.kind)?;
        self.0.figures.as_ref()?.typed(resource)
    }

    /// What happened, where, and what to try.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Whose limit it was. A failure's scope is the run.
    pub fn scope(&self) -> &Scope {
        &self.0.scope
    }

    /// Whether trying again soon may succeed, as after an outage. A spent budget is not, even if its window will renew.
    pub fn retryable(&self) -> bool {
        self.0.retryable
    }

    /// The agent that was at work.
    pub fn agent(&self) -> Option<&str> {
        self.0.agent.as_deref()
    }

    /// The index, from 0, of the item that failed, in the list of the nearest map.
    pub fn item(&self) -> Option<usize> {
        self.0.item
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl fmt::Display for StopKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run => f.write_str("run"),
            Self::Agent(_) => f.write_str("agent"),
            Self::Pool(name) => write!(f, "pool:{name}"),
        }
    }
}

impl Serialize for Scope {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

fn stored_scope<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Scope, D::Error> {
    Ok(String::deserialize(deserializer)?
        .strip_prefix("pool:")
        .map_or(Scope::Run, |name| Scope::Pool(name.into())))
}

impl<'de> Deserialize<'de> for Stop {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut fields = Box::<StopFields>::deserialize(deserializer)?;
        fields.scope = fields.limit_of.clone().map_or(fields.scope, Scope::Agent);
        Ok(Self(fields))
    }
}
