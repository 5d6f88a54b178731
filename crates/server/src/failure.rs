//! Why a caller gets no answer, in words that name nothing inside the team. The log and the store have the rest.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use handoff_runtime::internal::shared::TARGET;
use handoff_runtime::{Report, StopDetail, StopKind, StoreError};
use serde_json::{Value, json};

#[derive(Clone)]
pub(crate) struct Failure {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
    pub retryable: bool,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            code,
            message: message.into(),
            retryable: false,
        }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    pub(crate) fn not_json(error: serde_json::Error) -> Self {
        Self::invalid(format!("the body is not JSON: {error}"))
    }

    /// Of a reply that a run does not await.
    pub(crate) fn not_awaited(run_id: &str) -> Self {
        let message = format!(
            "that reply is not awaited: the run has had another, or has been stopped (run {run_id})"
        );
        Self::new(StatusCode::CONFLICT, "not_awaited", message)
    }

    pub(crate) fn busy() -> Self {
        let busy = Self::new(
            StatusCode::TOO_MANY_REQUESTS,
            "too_many_requests",
            "the server is at its limit of requests; try again shortly",
        );
        Self {
            retryable: true,
            ..busy
        }
    }

    /// Of a request that has not begun.
    pub(crate) fn shutting_down() -> Self {
        let going = Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "shutting_down",
            "the server is shutting down; try again shortly",
        );
        Self {
            retryable: true,
            ..going
        }
    }

    /// Of a run that a shutdown has ended part of the way. It may have been paid for, so no retry is invited.
    pub(crate) fn cut_off(run_id: &str) -> Self {
        let message = format!(
            "the server shut down before the answer was ready; sending the request again would start it afresh (run {run_id})"
        );
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "shutting_down", message)
    }

    /// Of a run that has no answer.
    pub(crate) fn of(report: &Report) -> Self {
        use StopKind as Kind;
        let Some(stop) = report.stop() else {
            return Self::cut_off(report.run_id());
        };
        let is_session_busy = stop.detail() == Some(StopDetail::SessionBusy);
        let is_blocked = matches!(
            stop.detail(),
            Some(StopDetail::InputBlocked | StopDetail::OutputBlocked)
        );
        let (status, words) = match stop.kind() {
            Kind::Cost | Kind::Tokens | Kind::Calls => (
                402,
                "the budget for this request is spent; trying again will not help until it is raised or renewed",
            ),
            Kind::Time => (422, "the request took longer than it may"),
            Kind::Depth | Kind::NoProgress | Kind::Iterations => (
                422,
                "no answer was reached within the limits; put the request another way",
            ),
            Kind::Approval
                if report
                    .pending()
                    .iter()
                    .all(|item| item.kind().wants_answer()) =>
            {
                (409, "the request awaits an answer")
            }
            Kind::Approval => (409, "the request awaits a person's approval"),
            Kind::Guard if is_blocked => (400, stop.message()),
            Kind::Guard | Kind::Refusal => (400, "the request was refused"),
            Kind::ContextOverflow => (400, "the conversation is too long; send less of it"),
            Kind::Invalid if is_session_busy => {
                (400, "the conversation has a turn that is not finished")
            }
            Kind::Invalid if stop.detail() == Some(StopDetail::ModelMissing) => (
                400,
                "the team uses its caller's model; call it over MCP, with a client that allows sampling",
            ),
            Kind::Invalid => (
                400,
                "the request cannot be taken, as when it is empty or has an attachment that cannot be read",
            ),
            Kind::Cancelled => (409, "the request was cancelled"),
            Kind::Store if is_session_busy => (503, "the conversation has a turn under way"),
            Kind::Store => (503, "the request could not be recorded"),
            Kind::Length => (502, "a model's reply was longer than it may be"),
            Kind::Provider | Kind::Tool => (502, "a service behind this one failed"),
            _ => (500, "the request failed"),
        };
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        // A retry starts afresh, so it is invited only where nothing has been paid for.
        let retryable = stop.retryable() && report.usage().output_tokens() == 0;
        Self {
            status,
            code: stop.kind().as_str(),
            message: format!("{words} ({}, run {})", stop.kind(), report.run_id()),
            retryable,
        }
    }

    /// Whether the operator should hear of it.
    pub(crate) fn is_ours(&self) -> bool {
        self.status.is_server_error() || self.code == "invalid"
    }

    pub(crate) fn as_openai(&self) -> Value {
        let kind = match self.status.as_u16() {
            401 => "authentication_error",
            402 => "insufficient_quota",
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        let code = if self.code == "context_overflow" {
            "context_length_exceeded"
        } else {
            self.code
        };
        json!({"error": {"message": self.message, "type": kind, "param": null, "code": code}})
    }

    /// For a request that was refused before it was read, and so has no id.
    pub(crate) fn as_json_rpc(&self) -> Value {
        json!({"jsonrpc": "2.0", "id": null, "error": {"code": if self.retryable { -32603 } else { -32600 }, "message": self.message}})
    }

    pub(crate) fn response(&self, body: Value) -> Response {
        let mut response = (self.status, Json(body)).into_response();
        let mut set = |name, value| {
            drop(
                response
                    .headers_mut()
                    .insert(name, HeaderValue::from_static(value)),
            )
        };
        set(
            header::HeaderName::from_static("x-should-retry"),
            if self.retryable { "true" } else { "false" },
        );
        if self.retryable {
            set(header::RETRY_AFTER, "1");
        } else if self.status == StatusCode::UNAUTHORIZED {
            set(header::WWW_AUTHENTICATE, "Bearer");
        }
        response
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        tracing::warn!(target: TARGET, "{error}");
        let away = Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "store",
            "the run's record is out of reach; try again shortly",
        );
        Self {
            retryable: true,
            ..away
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        self.response(self.as_openai())
    }
}
