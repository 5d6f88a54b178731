//! What a paused run asks of a person, and the answer.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::Name;
use crate::base::content::cut;

/// The most of a person's reason that a model is told.
const MAX_REASON_BYTES: usize = 4000;

/// What a pending item waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PendingKind {
    /// A call of a tool.
    Tool,
    /// A handoff or a delegation.
    Handoff,
    /// Calling a tool again, when nobody knows whether its last call took effect, or in a fork of a run that called it.
    Rerun,
    /// The user's answer to the `question` among its arguments.
    Question,
    /// The result of a tool that the run's caller runs.
    Call,
}

impl PendingKind {
    /// Whether it takes [`Decision::answer`] in place of an approval.
    pub fn wants_answer(self) -> bool {
        matches!(self, Self::Question | Self::Call)
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Tool => "tool",
            Self::Handoff => "handoff",
            Self::Rerun => "rerun",
            Self::Question => "question",
            Self::Call => "call",
        }
    }
}

/// Something that a paused run awaits a decision on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub(crate) id: String,
    pub(crate) kind: PendingKind,
    pub(crate) agent: Name,
    pub(crate) name: String,
    pub(crate) arguments: Value,
    /// In a fork, the run that has called the tool already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) called_in: Option<Name>,
}

impl Pending {
    /// Its id within the run.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// What it waits for.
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

    /// The call's arguments. They stay exactly these once it is approved, unless the approval gives others.
    pub fn arguments(&self) -> &Value {
        &self.arguments
    }

    /// What the user is asked, if it is a question.
    pub fn question(&self) -> Option<&str> {
        self.arguments["question"]
            .as_str()
            .filter(|_| self.kind == PendingKind::Question)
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
            PendingKind::Question => {
                write!(f, "`{agent}` asks: {}", self.question().unwrap_or_default())
            }
            PendingKind::Call => write!(f, "`{agent}` wants the result of `{name}`{with}"),
            PendingKind::Rerun => match &self.called_in {
                Some(run) => write!(
                    f,
                    "`{agent}` wants to call `{name}`{with}, which run `{run}` has called already; approving calls it again"
                ),
                None => write!(
                    f,
                    "`{agent}` called `{name}`{with}, and nobody knows whether that took effect; approving calls it again"
                ),
            },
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    answer: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    arguments: Option<Value>,
    /// Release 93af803 told a reason only to the agent that was refused, and its stored runs go on as they went.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    reason_travels: bool,
}

impl Decision {
    /// `by` lets it go ahead.
    pub fn approve(by: impl Into<String>) -> Self {
        Self {
            approved: true,
            by: by.into(),
            reason: None,
            at: Timestamp::now(),
            answer: None,
            arguments: None,
            reason_travels: false,
        }
    }

    /// `by` refuses it. The model is told so, with the reason and without the name.
    pub fn reject(by: impl Into<String>) -> Self {
        Self {
            approved: false,
            ..Self::approve(by)
        }
    }

    /// `by` answers a question, or gives the result of a tool that the caller runs.
    pub fn answer(by: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            answer: Some(text.into()),
            ..Self::approve(by)
        }
    }

    /// Makes an approval one of these arguments, in place of all those that were asked for. The model is told so.
    pub fn with_arguments(self, arguments: Value) -> Self {
        Self {
            arguments: Some(arguments),
            ..self
        }
    }

    /// Why. The agent that asked is told, and so are those after it.
    pub fn because(self, reason: impl Into<String>) -> Self {
        Self {
            reason: Some(reason.into()),
            reason_travels: true,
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

    /// The answer, if it is one.
    pub fn text(&self) -> Option<&str> {
        self.answer.as_deref()
    }

    /// The arguments that were approved in place of [`Pending::arguments`].
    pub fn arguments(&self) -> Option<&Value> {
        self.arguments.as_ref()
    }

    /// Whether it has a reason that later agents are told too.
    pub(crate) fn has_reason_for_all(&self) -> bool {
        self.reason_travels
    }

    /// What the model is told of a rejection that has this `effect`.
    pub(crate) fn refusal(&self, effect: &str) -> String {
        format!("{effect}: a person rejected it.{}", self.reason_in_words())
    }

    /// What models are told of an approval, if it is more than a yes.
    pub(crate) fn remark(&self) -> Option<String> {
        let edit = match &self.arguments {
            Some(arguments) => {
                format!(", with these arguments in place of those that were asked for: {arguments}")
            }
            None if self.reason_travels => String::new(),
            None => return None,
        };
        Some(format!(
            "A person approved this{edit}.{}",
            self.reason_in_words()
        ))
    }

    fn reason_in_words(&self) -> String {
        match &self.reason {
            Some(reason) => format!(" Their reason: {}", cut(reason, MAX_REASON_BYTES)),
            None => String::new(),
        }
    }
}

/// Whether the decision is the kind of reply that such an item waits for. Any can be rejected.
pub fn is_reply_to(decision: &Decision, kind: PendingKind) -> bool {
    !decision.approved || decision.answer.is_some() == kind.wants_answer()
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by = &self.by;
        match (&self.answer, &self.arguments) {
            _ if !self.approved => write!(f, "rejected by {by}")?,
            (Some(answer), _) => return write!(f, "answered by {by}: {answer}"),
            (None, Some(arguments)) => write!(f, "approved by {by}, changed to {arguments}")?,
            (None, None) => write!(f, "approved by {by}")?,
        }
        match &self.reason {
            Some(reason) => write!(f, ": {reason}"),
            None => Ok(()),
        }
    }
}
