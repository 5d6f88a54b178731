//! A person's word on where a stored run should have gone.

use std::fmt;
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The right route for a stored run. A learned router takes it over the model's decisions when it next learns.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Correction {
    from: Option<String>,
    to: String,
    by: String,
    reason: Option<String>,
    at: Timestamp,
}

impl Correction {
    /// The request belongs to the agent `to`, says `by`. To name the agent that chose says that it should have answered.
    pub fn new(to: impl Into<String>, by: impl Into<String>) -> Self {
        Self {
            from: None,
            to: to.into(),
            by: by.into(),
            reason: None,
            at: Timestamp::now(),
        }
    }

    /// The agent whose choice is corrected. By default it is the run's first that has a handoff to `to`.
    pub fn with_from(self, agent: impl Into<String>) -> Self {
        Self {
            from: Some(agent.into()),
            ..self
        }
    }

    /// Adds why.
    pub fn because(self, reason: impl Into<String>) -> Self {
        Self {
            reason: Some(reason.into()),
            ..self
        }
    }

    /// The agent whose choice is corrected. One that has been stored always has it.
    pub fn from(&self) -> Option<&str> {
        self.from.as_deref()
    }

    /// Where the request belongs.
    pub fn to(&self) -> &str {
        &self.to
    }

    /// Who says so.
    pub fn by(&self) -> &str {
        &self.by
    }

    /// Why.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// When.
    pub fn at(&self) -> SystemTime {
        self.at.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
    }
}

impl fmt::Display for Correction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { to, by, .. } = self;
        match self.from() {
            Some(from) if from == to => write!(f, "{from} should have answered, says {by}")?,
            Some(from) => write!(f, "{from} should have chosen {to}, says {by}")?,
            None => write!(f, "it belongs to {to}, says {by}")?,
        }
        match &self.reason {
            Some(reason) => write!(f, ": {reason}"),
            None => Ok(()),
        }
    }
}
