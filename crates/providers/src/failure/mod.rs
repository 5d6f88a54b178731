//! What a provider's error means. Codes decide where there are any, since providers word different faults alike.

mod size;

use std::time::Duration;

use handoff_runtime::internal::shared::without_half_characters;
use handoff_runtime::{ModelError, ModelErrorKind as Kind};
use reqwest::header::HeaderMap;
use serde_json::Value;

pub(crate) use self::size::{names_output_cap, output_room};

const QUOTA_CODES: [&str; 7] = [
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "enforced_spend_limit_reached",
    "billing_error",
    "servicequotaexceededexception",
];
const RATE_CODES: [&str; 6] = [
    "rate_limit_error",
    "rate_limit_exceeded",
    "resource_exhausted",
    "too_many_requests",
    "ratelimitreached",
    "throttlingexception",
];
const POLICY_CODES: [&str; 7] = [
    "content_filter",
    "_policy",
    "policy_violation",
    "policyviolation",
    "moderation_blocked",
    "data_inspection_failed",
    "content_blocked",
];
const POLICY_WORDS: [&str; 9] = [
    "content management policy",
    "content filtering policy",
    "violating our usage policy",
    "violates usage guidelines",
    "requires moderation",
    "content exists risk",
    "considered high risk",
    "unsafe or sensitive content",
    "limited access to this content for safety",
];
/// Codes with which a provider turns a request away, where a passing fault has no status to say so.
const BUSY_CODES: [&str; 5] = [
    "overloaded_error",
    "overloaded",
    "api_error",
    "unavailable",
    "slow_down",
];
const STALE_WORDS: [&str; 3] = [
    "bound to a different conversation",
    "invalid_encrypted_content",
    "invalid `signature` in `thinking`",
];

/// How far a provider had come with a reply.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) enum Progress {
    #[default]
    NotBegun,
    /// It had taken the request, and may have been working in silence.
    Accepted,
    /// The model had read the request or written something.
    Working,
}

/// The error of a response whose status is not a success.
pub(crate) fn of_status(status: u16, headers: &HeaderMap, body: &[u8]) -> ModelError {
    let text = String::from_utf8_lossy(body);
    let body = serde_json::from_str(&without_half_characters(&text))
        .unwrap_or_else(|_| Value::from(text.trim()));
    let header = |name: &str| {
        headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .map(str::trim)
    };

    let mut report = Report::of(&body);
    report.status = Some(status);
    report.codes.extend(
        header("x-amzn-errortype")
            .and_then(|name| name.split(':').next())
            .map(str::to_lowercase),
    );
    let kind = match (report.kind(), header("x-should-retry")) {
        (Kind::Server, Some("false")) => Kind::Rejected,
        (Kind::Rejected, Some("true")) => Kind::Server,
        (kind, _) => kind,
    };

    let wait = header("retry-after-ms")
        .and_then(seconds)
        .map(|wait| wait / 1000)
        .or_else(|| header("retry-after").and_then(|value| seconds(value).or_else(|| until(value))))
        .or_else(|| report.retry_delay());
    let error =
        ModelError::new(kind, format!("HTTP {status}: {}", report.message)).retry_after(wait);
    if report.may_follow_work() {
        error.billed(None)
    } else {
        error
    }
}

/// An error inside a successful response. It is free only if it turns away a request on which no work was done.
pub(crate) fn in_reply(body: &Value, progress: Progress) -> ModelError {
    let report = Report::of(body);
    let kind = report.kind();
    let is_free = match progress {
        _ if report.may_follow_work() => false,
        Progress::NotBegun => {
            kind != Kind::Server || report.status.is_some() || report.has_code(&BUSY_CODES)
        }
        Progress::Accepted => kind != Kind::Server,
        Progress::Working => false,
    };
    let error = ModelError::new(
        kind,
        format!("the reply ended in an error: {}", report.message),
    )
    .retry_after(report.retry_delay());
    if is_free { error } else { error.billed(None) }
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse().ok()?).ok()
}

fn until(date: &str) -> Option<Duration> {
    let then = jiff::fmt::rfc2822::DateTimeParser::new()
        .parse_timestamp(date)
        .ok()?;
    Some(Duration::try_from(then.duration_since(jiff::Timestamp::now())).unwrap_or_default())
}

/// An error's body, in any provider's shape.
struct Report<'a> {
    error: &'a Value,
    message: String,
    lower_case: String,
    codes: Vec<String>,
    status: Option<u16>,
}

impl<'a> Report<'a> {
    fn of(body: &'a Value) -> Self {
        let body = body.get(0).unwrap_or(body);
        let error = body
            .get("error")
            .filter(|error| !error.is_null())
            .unwrap_or(body);
        let words = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);

        let said = ["message", "Message", "detail"]
            .iter()
            .map(|key| &error[key])
            .find(|value| !value.is_null());
        let mut message = words(said.unwrap_or(error));
        if let Some(upstream) = error["metadata"]["raw"].as_str() {
            message = format!("{message} ({upstream})");
        }

        let codes = [
            &error["type"],
            &error["code"],
            &error["status"],
            &error["details"]["error_code"],
            &error["innererror"]["code"],
        ];
        let codes = codes
            .into_iter()
            .filter(|code| !code.is_null())
            .map(|code| words(code).to_lowercase())
            .collect();
        let status = ["code", "status_code", "status"].iter().find_map(|key| {
            let number: u16 = words(&error[key]).parse().ok()?;
            (400..600).contains(&number).then_some(number)
        });
        Self {
            error,
            lower_case: message.to_lowercase(),
            message,
            codes,
            status,
        }
    }

    fn details(&self) -> impl Iterator<Item = &'a Value> {
        self.error["details"].as_array().into_iter().flatten()
    }

    fn retry_delay(&self) -> Option<Duration> {
        self.details()
            .find_map(|detail| seconds(detail["retryDelay"].as_str()?.strip_suffix('s')?))
    }

    fn has_code(&self, wanted: &[&str]) -> bool {
        self.codes
            .iter()
            .any(|code| wanted.iter().any(|wanted| code.ends_with(wanted)))
    }

    fn says(&self, wanted: &[&str]) -> bool {
        wanted.iter().any(|wanted| self.lower_case.contains(wanted))
    }

    /// Whether the model may have run and been paid for: a gateway gave up on it, or its output was thrown away.
    fn may_follow_work(&self) -> bool {
        matches!(self.status, Some(504 | 524))
            || self.has_code(&[
                "modeltimeoutexception",
                "tool_use_failed",
                "json_validate_failed",
            ])
            || self.says(&["output blocked", "output data may contain"])
    }

    fn is_daily_quota(&self) -> bool {
        let violations = self
            .details()
            .filter_map(|detail| detail["violations"].as_array())
            .flatten();
        violations
            .filter_map(|violation| violation["quotaId"].as_str())
            .any(|quota| quota.contains("PerDay"))
    }

    fn is_bad_key(&self) -> bool {
        self.details()
            .any(|detail| detail["reason"] == "API_KEY_INVALID")
            || self.says(&["api key not valid"])
            || self.has_code(&[
                "authentication_error",
                "invalid_api_key",
                "expiredtokenexception",
            ])
    }

    fn kind(&self) -> Kind {
        match self.status {
            Some(402) => Kind::Quota,
            _ if self.has_code(&QUOTA_CODES) || self.is_daily_quota() => Kind::Quota,
            _ if self.has_code(&POLICY_CODES) || self.says(&POLICY_WORDS) => Kind::Refusal,
            Some(401 | 403) => Kind::Auth,
            _ if size::is_over_the_whole_rate(&self.lower_case) => Kind::ContextOverflow,
            Some(429) => Kind::RateLimit,
            _ if self.is_bad_key() => Kind::Auth,
            _ if self.has_code(&RATE_CODES) => Kind::RateLimit,
            Some(413) => Kind::ContextOverflow,
            _ if self.has_code(&size::OVERFLOW_CODES) || self.says(&size::OVERFLOW_WORDS) => {
                Kind::ContextOverflow
            }
            Some(408 | 409 | 424 | 500..) => Kind::Server,
            _ if self.says(&["credit balance", "usage limits"]) => Kind::Quota,
            _ if self.says(&STALE_WORDS) || self.has_code(&STALE_WORDS) => Kind::StaleReasoning,
            _ if self.says(&[
                "tool_choice",
                "tool choice",
                "forced tool",
                "forced function",
            ]) =>
            {
                Kind::ForcedChoice
            }
            // The model wrote a call that the provider could not read. Another try may not.
            _ if self.has_code(&["tool_use_failed"]) => Kind::Server,
            None if !self.has_code(&["invalid_request_error", "invalid_prompt"]) => Kind::Server,
            _ => Kind::Rejected,
        }
    }
}
