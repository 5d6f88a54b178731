//! The A2A agent card.

use std::sync::Arc;

use axum::Json;
use axum::extract::{OriginalUri, State};
use axum::http::HeaderMap;
use serde_json::{Value, json};

use crate::team::Team;

/// It describes the team by its entry alone, and needs no token, since it says which kind is needed.
pub(crate) async fn card(
    State(team): State<Arc<Team>>,
    OriginalUri(uri): OriginalUri,
    headers: HeaderMap,
) -> Json<Value> {
    let asked_at = || {
        let host = headers
            .get("host")
            .and_then(|host| host.to_str().ok())
            .unwrap_or("localhost");
        let scheme = if headers
            .get("x-forwarded-proto")
            .is_some_and(|scheme| scheme == "https")
        {
            "https"
        } else {
            "http"
        };
        let nest = uri
            .path()
            .trim_end_matches(a2a_server::WELL_KNOWN_AGENT_CARD_PATH);
        format!(
            "{scheme}://{host}{}",
            if nest.is_empty() { "/" } else { nest }
        )
    };
    let mut card = json!({
        "name": team.name(),
        "description": team.description,
        "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces": [{"url": team.server.public_url.clone().unwrap_or_else(asked_at), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": true, "pushNotifications": false},
        "defaultInputModes": ["text/plain", "application/json", "application/pdf", "image/png", "image/jpeg", "image/gif", "image/webp"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": team.name(), "name": team.name(), "description": team.description, "tags": [team.name()]}],
    });
    if !team.server.tokens.is_empty() {
        card["securitySchemes"] =
            json!({"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}});
        card["securityRequirements"] = json!([{"schemes": {"bearer": {"list": []}}}]);
    }
    Json(card)
}
