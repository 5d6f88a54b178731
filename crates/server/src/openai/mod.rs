//! The OpenAI-compatible front. `chat` and `responses` are its two dialects, and the rest is common to them.
//!
//! The server has one model, so it answers under any name that is asked for.

mod chat;
mod content;
mod drive;
mod recognise;
mod responses;
mod terms;
mod turn;

use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde_json::{Value, json};

pub(crate) use self::chat::complete;
pub(crate) use self::responses::respond;
pub(crate) use self::terms::Strictness;
use crate::failure::Failure;
use crate::team::Team;

fn listed(team: &Team) -> Value {
    json!({"id": team.name(), "object": "model", "created": 0, "owned_by": "handoff"})
}

pub(crate) async fn models(State(team): State<Arc<Team>>) -> Json<Value> {
    Json(json!({"object": "list", "data": [listed(&team)]}))
}

pub(crate) async fn model(
    State(team): State<Arc<Team>>,
    Path(name): Path<String>,
) -> Result<Json<Value>, Failure> {
    if name != team.name() {
        let message = format!("the only model is `{}`", team.name());
        return Err(Failure::new(
            StatusCode::NOT_FOUND,
            "model_not_found",
            message,
        ));
    }
    Ok(Json(listed(&team)))
}

/// In seconds since 1970.
fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
}
