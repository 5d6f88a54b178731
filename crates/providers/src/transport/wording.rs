//! An error as people see it: without secrets, and with what to try.

use std::borrow::Cow;

use handoff_runtime::internal::providers::{Adviser, reworded};
use handoff_runtime::internal::shared::cut;
use handoff_runtime::{ModelError, ModelErrorKind};

use super::{Connection, Trail};
use crate::failure::names_output_cap;

const MAX_MESSAGE_BYTES: usize = 700;
/// Anything shorter would be found in ordinary words.
const MIN_SECRET_BYTES: usize = 4;

/// Whether the provider knows the caller, and will not let them use this model.
fn denies_the_model(words: &str) -> bool {
    let words = words.to_lowercase();
    let denials = [
        "access to the model",
        "access to model",
        "model access",
        "not authorized to perform: bedrock:invokemodel",
    ];
    denials.iter().any(|denial| words.contains(denial))
}

impl Connection {
    /// Secrets go before the text is cut, and long ones first, so that none is left in part.
    pub(super) fn redacted(&self, text: &str, trail: &Trail) -> String {
        let mut secrets: Vec<&String> = self
            .secrets
            .iter()
            .chain(&trail.secrets)
            .filter(|secret| secret.len() >= MIN_SECRET_BYTES)
            .collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let text = secrets.into_iter().fold(text.to_owned(), |text, secret| {
            text.replace(secret, "[redacted]")
        });
        cut(&text, MAX_MESSAGE_BYTES).into_owned()
    }

    pub(super) fn advised(&self, error: ModelError, trail: &Trail) -> ModelError {
        let words = self.redacted(&error.to_string(), trail);
        let message = match self.advice(error.kind(), &words, trail) {
            Some(advice) => format!("{}; {advice}", words.trim_end_matches('.')),
            None => words.trim_end_matches('.').into(),
        };
        reworded(error, &message)
    }

    /// Nothing where the runtime has advice of its own.
    fn advice(&self, kind: ModelErrorKind, words: &str, trail: &Trail) -> Option<Cow<'_, str>> {
        let advice = match kind {
            ModelErrorKind::ContextOverflow | ModelErrorKind::Refusal => return None,
            ModelErrorKind::Auth if denies_the_model(words) => {
                "the account or its role lacks access to this model, so have it granted or name another"
            }
            ModelErrorKind::Auth => &self.key_help,
            ModelErrorKind::Unreachable if trail.lacks_credentials => &self.key_help,
            ModelErrorKind::Unreachable if self.proxy.is_some() => "check `proxy`, and the network",
            ModelErrorKind::Unreachable if self.is_url_given => {
                "check `base_url`, and that the server is running"
            }
            ModelErrorKind::Unreachable if self.url.scheme() == "http" => {
                "check that the server is running"
            }
            ModelErrorKind::Unreachable if self.target.provider.is_cloud() => {
                "check `region`, and the network"
            }
            ModelErrorKind::Unreachable => "check the network",
            ModelErrorKind::Timeout => "try again, or raise `idle_timeout`",
            ModelErrorKind::RateLimit => "try later, or set `requests_per_minute`",
            ModelErrorKind::Quota => "add credit or raise the account's limit, or set a `fallback`",
            ModelErrorKind::Rejected => return Some(self.advice_on_rejection(words, trail)),
            ModelErrorKind::ForcedChoice | ModelErrorKind::StaleReasoning => {
                "check the model's settings"
            }
            _ => "try again, or set a `fallback`",
        };
        Some(advice.into())
    }

    fn advice_on_rejection(&self, words: &str, trail: &Trail) -> Cow<'_, str> {
        let status = trail.status.map_or(0, |status| status.as_u16());
        let lower_case = words.to_lowercase();
        let says = |wanted: &[&str]| wanted.iter().any(|wanted| lower_case.contains(wanted));
        let is_unknown_model = says(&["model", "deployment"])
            && (status == 404
                || says(&[
                    "not found",
                    "not exist",
                    "invalid model",
                    "unknown model",
                    "identifier",
                ]));

        if is_unknown_model {
            return match self.target.like_name() {
                Some(name) => format!("did you mean `{name}`?").into(),
                None if self.target.provider.is_cloud() => {
                    "check the model's name, and that it is served there".into()
                }
                None => "check the model's name".into(),
            };
        }
        let advice = match status {
            300..400 | 404 | 405 | 415 if self.is_url_given && self.target.provider.is_cloud() => {
                "check `base_url`, and the model's name"
            }
            300..400 | 404 | 405 | 415 if self.is_url_given => {
                "check `base_url`, which usually ends in /v1"
            }
            404 => "check the model's name",
            _ if names_output_cap(words) => "check `max_output_tokens`",
            _ => "check the model's settings",
        };
        advice.into()
    }
}
