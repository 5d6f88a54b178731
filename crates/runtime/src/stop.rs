//! Why a run ended without an answer.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::Name;

/// What ended a run, or changed its course.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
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
    /// A loop or a phase used up its passes.
    Iterations,
    /// The run was cancelled.
    Cancelled,
    /// An agent's guard rejected its input or its output.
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
        }
    }

    /// Whether a limit did its job, as against something going wrong.
    pub fn is_limit(self) -> bool {
        matches!(
            self,
            Self::Depth | Self::Cost | Self::Tokens | Self::Calls | Self::Time | Self::NoProgress | Self::Iterations
        )
    }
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
pub struct Stop(Box<Fields>);

#[derive(Debug, Clone, Serialize)]
struct Fields {
    kind: StopKind,
    message: String,
    scope: Scope,
    retryable: bool,
    agent: Option<Name>,
    #[serde(flatten)]
    shortfall: Option<Shortfall>,
}

/// The figures of a budget stop, exact and without units.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Shortfall {
    pub cap: String,
    pub spent: String,
    pub needed: String,
}

impl Stop {
    pub(crate) fn new(kind: StopKind, message: impl Into<String>) -> Self {
        Self(Box::new(Fields {
            kind,
            message: message.into(),
            scope: Scope::Run,
            retryable: false,
            agent: None,
            shortfall: None,
        }))
    }

    pub(crate) fn of(mut self, scope: Scope) -> Self {
        self.0.scope = scope;
        self
    }

    pub(crate) fn passing(mut self, retryable: bool) -> Self {
        self.0.retryable = retryable;
        self
    }

    pub(crate) fn short(mut self, shortfall: Shortfall) -> Self {
        self.0.shortfall = Some(shortfall);
        self
    }

    /// Names the agent where it happened, and says whether none was named before.
    pub(crate) fn locate(&mut self, agent: &Name) -> bool {
        let is_first = self.0.agent.is_none();
        self.0.agent.get_or_insert_with(|| agent.clone());
        is_first
    }

    /// What ended the run.
    pub fn kind(&self) -> StopKind {
        self.0.kind
    }

    /// What happened, where, and what to try.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Whose limit it was. A failure's scope is the run.
    pub fn scope(&self) -> &Scope {
        &self.0.scope
    }

    /// Whether the same request may succeed later with nothing changed.
    pub fn retryable(&self) -> bool {
        self.0.retryable
    }

    /// The agent that was at work.
    pub fn agent(&self) -> Option<&str> {
        self.0.agent.as_deref()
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

impl Serialize for StopKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for Scope {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
