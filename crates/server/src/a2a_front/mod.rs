//! The A2A front, over JSON-RPC, in versions 1.0 and 0.3. A task is a run, and a context is a session.

mod card;
mod follow;
mod handler;
mod history;
mod listing;
mod pause;
mod service;
mod tasks;
mod unstored;
mod v03;

use std::sync::Arc;

use a2a::A2AError;
use axum::Router;
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;
use serde_json::Value;

use self::handler::Handler;
use self::service::Service;
use crate::failure::Failure;
use crate::team::Team;

pub(crate) const CARD_PATHS: [&str; 2] = [
    a2a_server::WELL_KNOWN_AGENT_CARD_PATH,
    handoff_tools::a2a_v03::OLDER_CARD_PATH,
];

type Answer<T> = Result<T, A2AError>;

pub(crate) fn routes(team: &Arc<Team>) -> Router {
    let service = Service::of(team.clone());
    let calls = a2a_server::jsonrpc::jsonrpc_router(Arc::new(Handler(service.clone())))
        .route_layer(from_fn_with_state(service, v03::take_own))
        .route_layer(from_fn(check_content_type));
    Router::new()
        .route(CARD_PATHS[0], get(card::card))
        .route(CARD_PATHS[1], get(card::card))
        .with_state(team.clone())
        .merge(calls)
}

async fn check_content_type(request: Request, next: Next) -> Response {
    let given = request.headers().get(CONTENT_TYPE);
    let given = given.map(|given| given.to_str().unwrap_or_default().to_lowercase());
    let is_wrong = given.is_some_and(|given| {
        let kind = given.split(';').next().unwrap_or_default().trim();
        // The last is what `curl -d` sends where nobody has named a type.
        !matches!(
            kind,
            "application/json" | "application/a2a+json" | "application/x-www-form-urlencoded"
        )
    });
    if !is_wrong {
        return next.run(request).await;
    }
    let mut error = A2AError::content_type_not_supported();
    error.message = "the request's `Content-Type` must be application/json".into();
    v03::response(&Value::Null, Err(error))
}

impl From<Failure> for A2AError {
    fn from(failure: Failure) -> Self {
        match failure.code {
            "invalid_request" => Self::invalid_params(failure.message),
            _ => Self::internal(failure.message),
        }
    }
}
