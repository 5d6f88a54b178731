//! Why a request was not carried out.

use axum::Extension;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use handoff_runtime::{StoreError, StoreErrorKind};

/// Its message says what to try.
#[derive(Clone)]
pub(crate) struct Rejection {
    pub status: StatusCode,
    pub message: String,
}

impl Rejection {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
        }
    }

    pub(crate) fn bad_input(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub(crate) fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// The request is sound, and things do not stand so that it can be done.
    pub(crate) fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub(crate) fn internal(cause: impl std::fmt::Display) -> Self {
        let message = format!("the console has a fault, which is worth reporting: {cause}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl From<StoreError> for Rejection {
    fn from(error: StoreError) -> Self {
        let message = error.to_string();
        match error.kind() {
            StoreErrorKind::NotFound => Self::not_found(message),
            StoreErrorKind::Refused | StoreErrorKind::Busy => Self::conflict(message),
            _ => Self::unavailable(message),
        }
    }
}

/// The guard gives it its body, since that knows whether a page or JSON is wanted.
impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        (self.status, Extension(self)).into_response()
    }
}
