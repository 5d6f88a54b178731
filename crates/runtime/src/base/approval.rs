//! What a paused run asks of a person, and the answer.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::Name;
use crate::base::content::cut;

/// What a pending item would allow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PendingKind {
    /// A call of a tool.
    Tool,
    /// A handoff or a delegation.
    Handoff,
    /// Calling a tool again, when nobody knows whether its last call took effect.
    Rerun,
}

/// Something that a paused run awaits a decision on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub(crate) id: String,
    pub(crate) kind: PendingKind,
    pub(crate) agent: Name,
    pub(crate) name: String,
    pub(crate) arguments: Value,
}

impl Pending {
    /// Its id within the run.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// What it would allow.
    pub fn kind(&self) -> PendingKind {
        self.kind
    }

    /// The agent that asks.
    pub fn agent(&self) -> &str {
        &self.agent
    }

    /// The tool, or the target of the handoff.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The call's arguments. They stay exactly these once it is approved.
    pub fn arguments(&self) -> &Value {
        &self.arguments
    }
}

impl fmt::Display for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            agent,
            name,
            arguments,
            ..
        } = self;
        let with = if arguments.as_object().is_some_and(|keys| keys.is_empty()) {
            String::new()
        } else {
            format!(" with {arguments}")
        };
        match self.kind {
            PendingKind::Tool => write!(f, "`{agent}` wants to call `{name}`{with}"),
            PendingKind::Handoff => write!(f, "`{agent}` wants to hand off to `{name}`{with}"),
            PendingKind::Rerun => write!(
                f,
                "`{agent}` called `{name}`{with}, and nobody knows whether that took effect; approving calls it again"
            ),
        }
    }
}

/// A person's answer to a [`Pending`] item. It prints as `approved by ana: the reason`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    approved: bool,
    by: String,
    reason: Option<String>,
    at: Timestamp,
}

impl Decision {
    /// `by` lets it go ahead.
    pub fn approve(by: impl Into<String>) -> Self {
        Self {
            approved: true,
            by: by.into(),
            reason: None,
            at: Timestamp::now(),
        }
    }

    /// `by` refuses it. The model is told so, with the reason and without the name.
    pub fn reject(by: impl Into<String>) -> Self {
        Self {
            approved: false,
            ..Self::approve(by)
        }
    }

    /// Why.
    pub fn because(self, reason: impl Into<String>) -> Self {
        Self {
            reason: Some(reason.into()),
            ..self
        }
    }

    /// Whether it lets the item go ahead.
    pub fn is_approved(&self) -> bool {
        self.approved
    }

    /// Who decided.
    pub fn by(&self) -> &str {
        &self.by
    }

    /// Why, if they said.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// What the model is told of a rejection that has this `effect`.
    pub(crate) fn refusal(&self, effect: &str) -> String {
        let why = self
            .reason
            .as_deref()
            .map(|reason| format!(" Their reason: {}", cut(reason, 4000)));
        format!("{effect}: a person rejected it.{}", why.unwrap_or_default())
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} by {}",
            if self.approved {
                "approved"
            } else {
                "rejected"
            },
            self.by
        )?;
        self.reason
            .iter()
            .try_for_each(|reason| write!(f, ": {reason}"))
    }
}
