//! The A2A agent card.

use std::sync::Arc;

use axum::Json;
use axum::extract::{OriginalUri, State};
use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::CARD_PATHS;
use crate::team::Team;

/// It describes the team by its entry alone, and needs no token, since it says which kind is needed.
///
/// It has the keys of both versions, each of which ignores the other's.
pub(super) async fn card(
    State(team): State<Arc<Team>>,
    OriginalUri(uri): OriginalUri,
    headers: HeaderMap,
) -> Json<Value> {
    let url = match &team.server.public_url {
        Some(url) => url.clone(),
        None => asked_at(uri.path(), &headers),
    };
    let interface =
        |version| json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version});
    let mut card = json!({
        "name": team.name(),
        "description": team.description,
        "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces": [interface("1.0"), interface("0.3")],
        "url": url,
        "preferredTransport": "JSONRPC",
        "protocolVersion": "0.3.0",
        "capabilities": {"streaming": true, "pushNotifications": false},
        "defaultInputModes": ["text/plain", "application/json", "application/pdf", "image/png", "image/jpeg", "image/gif", "image/webp"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": team.name(), "name": team.name(), "description": team.description, "tags": [team.name()]}],
    });
    if !team.server.tokens.is_empty() {
        let scheme = json!({"httpAuthSecurityScheme": {"scheme": "Bearer"}, "type": "http", "scheme": "Bearer"});
        card["securitySchemes"] = json!({"bearer": scheme});
        card["securityRequirements"] = json!([{"schemes": {"bearer": {"list": []}}}]);
        card["security"] = json!([{"bearer": []}]);
    }
    Json(card)
}

/// The server's address, as the request for its card has it.
fn asked_at(path: &str, headers: &HeaderMap) -> String {
    let header = |name| headers.get(name)?.to_str().ok();
    let host = header("host").unwrap_or("localhost");
    let scheme = match header("x-forwarded-proto") {
        Some("https") => "https",
        _ => "http",
    };
    let nest = CARD_PATHS.iter().find_map(|own| path.strip_suffix(own));
    let nest = nest.filter(|nest| !nest.is_empty()).unwrap_or("/");
    format!("{scheme}://{host}{nest}")
}
