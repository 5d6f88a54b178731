//! Why a model call failed, whether to try again, and whether it cost anything.

use std::fmt;
use std::time::Duration;

use crate::base::error::{BoxError, Cause};
use crate::base::stop::StopDetail;
use crate::base::tokens::Tokens;

/// What went wrong with a model call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelErrorKind {
    /// The request never left. Retried, and free.
    Unreachable,
    /// The provider reported a passing fault of its own. Retried, and free.
    Server,
    /// The key is throttled. Waited out, and free.
    RateLimit,
    /// The account is out of credit. Free.
    Quota,
    /// The key is wrong, or may not do this. Free.
    Auth,
    /// The request is too long for the model. Free.
    ContextOverflow,
    /// The model takes no forced tool choice. Free; the call is made again without, as are all later ones.
    ForcedChoice,
    /// The model no longer accepts its own reasoning state. Free; the call is made again without.
    StaleReasoning,
    /// The provider refused the request for another reason. Free.
    Rejected,
    /// No reply came in time. Retried, and charged at the hold.
    Timeout,
    /// The reply broke off. Retried, and charged at the hold.
    Cut,
    /// Anything else. Charged at the hold.
    Other,
    /// The provider's policy or filter stopped the request. Never retried, and free.
    Refusal,
}

impl ModelErrorKind {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::Server => "server",
            Self::RateLimit => "rate_limit",
            Self::Quota => "quota",
            Self::Auth => "auth",
            Self::ContextOverflow => "context_overflow",
            Self::ForcedChoice => "forced_choice",
            Self::StaleReasoning => "stale_reasoning",
            Self::Rejected => "rejected",
            Self::Timeout => "timeout",
            Self::Cut => "cut",
            Self::Other => "other",
            Self::Refusal => "refusal",
        }
    }

    /// What a stop says of it.
    pub(crate) fn detail(self) -> StopDetail {
        match self {
            Self::Auth => StopDetail::Auth,
            Self::Quota => StopDetail::Quota,
            Self::RateLimit => StopDetail::RateLimit,
            Self::Unreachable | Self::Server | Self::Timeout | Self::Cut => StopDetail::Unavailable,
            Self::ContextOverflow
            | Self::ForcedChoice
            | Self::StaleReasoning
            | Self::Rejected
            | Self::Other
            | Self::Refusal => StopDetail::Rejected,
        }
    }

    pub(crate) fn is_retryable(self) -> bool {
        matches!(
            self,
            Self::Unreachable | Self::Server | Self::RateLimit | Self::Timeout | Self::Cut
        )
    }
}

/// A failed model call. Its message is shown to people, so it must hold no key.
#[derive(Debug, Clone)]
pub struct ModelError {
    kind: ModelErrorKind,
    message: String,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) billed: bool,
    /// The model is known to have begun, so the fault is no gateway's.
    follows_work: bool,
    pub(crate) usage: Option<Box<Tokens>>,
    /// The output cap with which the provider says that it would take the request.
    pub(crate) output_room: Option<u64>,
    cause: Option<Cause>,
}

impl ModelError {
    /// An error whose message says what happened and what to try.
    pub fn new(kind: ModelErrorKind, message: impl Into<String>) -> Self {
        let billed = matches!(
            kind,
            ModelErrorKind::Timeout | ModelErrorKind::Cut | ModelErrorKind::Other
        );
        Self {
            kind,
            message: message.into(),
            retry_after: None,
            billed,
            follows_work: false,
            usage: None,
            output_room: None,
            cause: None,
        }
    }

    /// How long the provider asked to be left alone.
    pub fn retry_after(self, wait: Option<Duration>) -> Self {
        Self {
            retry_after: wait,
            ..self
        }
    }

    /// The provider had begun work, so the call is charged: for `usage` if known, else at the hold.
    pub fn billed(self, usage: Option<Tokens>) -> Self {
        Self {
            billed: true,
            usage: usage.map(Box::new),
            ..self
        }
    }

    /// Keeps the error behind this one as its `source()`. That must hold no key either.
    pub fn caused_by(self, error: impl Into<BoxError>) -> Self {
        Self {
            cause: Some(Cause::new(error)),
            ..self
        }
    }

    /// What went wrong.
    pub fn kind(&self) -> ModelErrorKind {
        self.kind
    }

    /// The tokens that the provider reported in spite of the error.
    pub fn usage(&self) -> Option<&Tokens> {
        self.usage.as_deref()
    }

    /// Whether the provider may bill the call, and has not said for how much.
    pub(crate) fn is_of_unknown_cost(&self) -> bool {
        self.billed && self.usage.is_none()
    }

    /// The same error from a provider whose gateway's failures are free.
    pub(crate) fn free_if_gateways(mut self) -> Self {
        let may_be_gateways = matches!(self.kind, ModelErrorKind::Server | ModelErrorKind::Cut);
        if may_be_gateways && self.usage.is_none() && !self.follows_work {
            self.billed = false;
        }
        self
    }

    /// A few words for it that quote nothing of the provider's, so that other owners' runs may be told.
    pub(crate) fn in_brief(&self) -> String {
        let is_status =
            |word: &&str| word.len() == 3 && word.bytes().all(|byte| byte.is_ascii_digit());
        let after_http = self.message.split("HTTP ").skip(1);
        let status = after_http.filter_map(|rest| rest.get(..3)).find(is_status);
        match (status, self.kind) {
            (Some(status), _) => format!("HTTP {status}"),
            (None, ModelErrorKind::Timeout) => "a timeout".into(),
            (None, ModelErrorKind::Cut | ModelErrorKind::Unreachable) => "a lost connection".into(),
            (None, _) => "a failed reply".into(),
        }
    }
}

impl fmt::Display for ModelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ModelError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_ref().map(Cause::as_error)
    }
}

pub(super) fn cannot_count() -> ModelError {
    ModelError::new(ModelErrorKind::Rejected, "this model counts no tokens")
}

/// The same error, from a model that is known to have begun on the request.
pub fn after_work(error: ModelError) -> ModelError {
    ModelError {
        follows_work: true,
        ..error
    }
}

/// The same error in other words.
pub fn reworded(error: ModelError, message: &str) -> ModelError {
    ModelError {
        message: message.into(),
        ..error
    }
}

/// The same error, from a provider that would take the request with an output cap of `tokens`.
pub fn with_output_room(error: ModelError, tokens: Option<u64>) -> ModelError {
    ModelError {
        output_room: tokens,
        ..error
    }
}
