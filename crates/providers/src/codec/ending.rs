//! Why a reply ended. Gateways pass on one another's words for it, so every dialect reads all of them.

use handoff_runtime::{Finish, ModelErrorKind};

#[derive(Debug, PartialEq)]
pub(super) enum StatedEnd {
    /// The server did not say.
    Unstated,
    Finished(Finish),
    /// It stopped to call tools, so it is whole only with a call in it.
    Calls,
    Failed(ModelErrorKind, String),
}

/// Whether `reason` says anything. Some servers fill the field on every chunk.
pub(super) fn is_stated(reason: &str) -> bool {
    let reason = reason.trim();
    !["", "null", "none", "finish_reason_unspecified"]
        .iter()
        .any(|nothing| reason.eq_ignore_ascii_case(nothing))
}

impl StatedEnd {
    /// Only a word that is known to mean so makes a reply complete.
    pub(super) fn of(reason: &str) -> Self {
        Self::known(reason).unwrap_or_else(|| Self::failed(ModelErrorKind::Server, reason))
    }

    /// Nothing for a word that is not known here.
    pub(super) fn known(reason: &str) -> Option<Self> {
        if !is_stated(reason) {
            return Some(Self::Unstated);
        }
        // Gemini's compatible endpoint adds its own word after a colon.
        let word = reason
            .split(':')
            .next()
            .unwrap_or(reason)
            .trim()
            .to_lowercase();
        Some(match word.as_str() {
            "stop" | "eos" | "eos_token" | "end" | "end_turn" | "endoftext" | "stop_sequence"
            | "complete" | "completed" | "finished" | "normal" => Self::Finished(Finish::Complete),
            "tool_calls" | "tool_call" | "tool_use" | "function_call" => Self::Calls,
            "length"
            | "model_length"
            | "max_length"
            | "max_tokens"
            | "max_output_tokens"
            | "max_completion_tokens"
            | "token_limit" => Self::Finished(Finish::Length),
            "refusal" => Self::refused("the model declined the request"),
            "content_filter" | "content_filtered" => {
                Self::refused("the provider's content filter stopped the reply")
            }
            "safety"
            | "recitation"
            | "blocklist"
            | "prohibited_content"
            | "spii"
            | "language"
            | "image_safety"
            | "image_prohibited_content"
            | "image_recitation"
            | "model_armor"
            | "escalation"
            | "pup_limited_disabled"
            | "sensitive"
            | "guardrail_intervened"
            | "error_toxic" => Self::refused(&format!("the provider blocked it as `{reason}`")),
            "model_context_window_exceeded" | "context_length_exceeded" => {
                Self::failed(ModelErrorKind::ContextOverflow, reason)
            }
            "missing_thought_signature" => Self::failed(ModelErrorKind::StaleReasoning, reason),
            "error"
            | "network_error"
            | "abort"
            | "timeout"
            | "insufficient_system_resource"
            | "other"
            | "malformed_function_call"
            | "malformed_response" => Self::failed(ModelErrorKind::Server, reason),
            _ => return None,
        })
    }

    pub(super) fn refused(words: &str) -> Self {
        Self::Finished(Finish::Refusal(words.into()))
    }

    fn failed(kind: ModelErrorKind, reason: &str) -> Self {
        Self::Failed(kind, format!("the reply ended unfinished, as `{reason}`"))
    }

    pub(super) fn is_sound(&self) -> bool {
        matches!(
            self,
            Self::Unstated | Self::Calls | Self::Finished(Finish::Complete)
        )
    }
}
