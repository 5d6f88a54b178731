//! What a provider's error means. Codes decide where there are any, since providers word different faults alike.

use std::time::Duration;

use handoff_runtime::{ModelError, ModelErrorKind as Kind, Tokens};
use reqwest::header::HeaderMap;
use serde_json::Value;

const QUOTA_CODES: [&str; 6] = [
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "enforced_spend_limit_reached",
    "billing_error",
];
const OVERFLOW_CODES: [&str; 4] = ["context_length_exceeded", "exceed_context_size_error", "3059", "request_too_large"];
const OVERFLOW_WORDS: [&str; 6] = [
    "prompt is too long",
    "maximum context length",
    "context window",
    "exceeds the maximum number of tokens",
    "context size",
    "exceed context limit",
];
const STALE_WORDS: [&str; 3] =
    ["bound to a different conversation", "invalid_encrypted_content", "invalid `signature` in `thinking`"];

/// The error of a response whose status is not a success.
pub(crate) fn of_status(status: u16, headers: &HeaderMap, body: &[u8]) -> ModelError {
    let body = serde_json::from_slice(body).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(body).trim()));
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
    let report = Report::of(&body);
    let kind = match (report.kind(Some(status)), header("x-should-retry")) {
        (Kind::Server, Some("false")) => Kind::Rejected,
        (Kind::Rejected, Some("true")) => Kind::Server,
        (kind, _) => kind,
    };
    let wait = header("retry-after-ms")
        .and_then(seconds)
        .map(|wait| wait / 1000)
        .or_else(|| header("retry-after").and_then(|value| seconds(value).or_else(|| until(value))))
        .or_else(|| report.details().find_map(|detail| seconds(detail["retryDelay"].as_str()?.strip_suffix('s')?)));
    let error = ModelError::new(kind, format!("HTTP {status}: {}", report.message)).retry_after(wait);
    // A gateway that gave up says nothing of whether the model went on and was paid for.
    if matches!(status, 504 | 524) { error.billed(None) } else { error }
}

/// An error inside a successful response, by when the provider had begun work.
pub(crate) fn in_reply(body: &Value, usage: Option<Tokens>) -> ModelError {
    let report = Report::of(body);
    let status = report.error["code"]
        .as_u64()
        .or(report.error["status_code"].as_u64())
        .and_then(|code| u16::try_from(code).ok());
    ModelError::new(report.kind(status), format!("the reply ended in an error: {}", report.message)).billed(usage)
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse().ok()?).ok()
}

fn until(date: &str) -> Option<Duration> {
    let then = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok()?;
    Some(Duration::try_from(then.duration_since(jiff::Timestamp::now())).unwrap_or_default())
}

struct Report<'a> {
    error: &'a Value,
    message: String,
    codes: Vec<String>,
}

impl<'a> Report<'a> {
    fn of(body: &'a Value) -> Self {
        let body = body.get(0).unwrap_or(body);
        let error = body.get("error").filter(|error| !error.is_null()).unwrap_or(body);
        let words = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let said = [&error["message"], &error["detail"]].into_iter().find(|value| !value.is_null()).unwrap_or(error);
        let upstream = error["metadata"]["raw"].as_str().map(|raw| format!(" ({raw})")).unwrap_or_default();
        let codes = [&error["type"], &error["code"], &error["status"], &error["details"]["error_code"]];
        let codes = codes.into_iter().filter(|code| !code.is_null()).map(|code| words(code).to_lowercase()).collect();
        Self { error, message: words(said) + &upstream, codes }
    }

    fn details(&self) -> impl Iterator<Item = &'a Value> {
        self.error["details"].as_array().into_iter().flatten()
    }

    fn kind(&self, status: Option<u16>) -> Kind {
        let message = self.message.to_lowercase();
        let has_code =
            |wanted: &[&str]| self.codes.iter().any(|code| wanted.iter().any(|wanted| code.ends_with(wanted)));
        let says = |wanted: &[&str]| wanted.iter().any(|wanted| message.contains(wanted));
        let mut quotas = self
            .details()
            .filter_map(|detail| detail["violations"].as_array())
            .flatten()
            .filter_map(|violation| violation["quotaId"].as_str());
        let is_bad_key =
            self.details().any(|detail| detail["reason"] == "API_KEY_INVALID") || says(&["api key not valid"]);
        match status {
            Some(402) => Kind::Quota,
            _ if has_code(&QUOTA_CODES) || quotas.any(|quota| quota.contains("PerDay")) => Kind::Quota,
            Some(401 | 403) => Kind::Auth,
            Some(429) => Kind::RateLimit,
            _ if is_bad_key || has_code(&["authentication_error", "invalid_api_key"]) => Kind::Auth,
            _ if has_code(&["rate_limit_error", "rate_limit_exceeded", "resource_exhausted"]) => Kind::RateLimit,
            Some(413) => Kind::ContextOverflow,
            _ if has_code(&OVERFLOW_CODES) || says(&OVERFLOW_WORDS) => Kind::ContextOverflow,
            Some(408 | 409 | 500..) => Kind::Server,
            _ if says(&["credit balance", "usage limits"]) => Kind::Quota,
            _ if says(&STALE_WORDS) || has_code(&STALE_WORDS) => Kind::StaleReasoning,
            _ if says(&["tool_choice", "tool choice", "forced tool", "forced function"]) => Kind::ForcedChoice,
            // The model wrote a call that the provider could not read. Another try may not.
            _ if has_code(&["tool_use_failed"]) => Kind::Server,
            None if !has_code(&["invalid_request_error", "invalid_prompt"]) => Kind::Server,
            _ => Kind::Rejected,
        }
    }
}
