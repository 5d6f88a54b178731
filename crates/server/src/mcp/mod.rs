//! The MCP servers: the team as one tool, and `setup`.

mod borrowed;
mod client;
mod exchange;
mod older_http;
mod person;
mod progress;
mod setup;
mod team_tool;
mod traced;

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use handoff_runtime::SetupError;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ServerCapabilities, ServerConfig, Tool,
};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ServerHandler, ServiceExt};
use serde_json::{Value, json};

pub(crate) use self::older_http::SESSION_HEADER;
pub use self::setup::serve_setup;
pub(crate) use self::team_tool::TeamTool;
use crate::http::MAX_BODY_BYTES;
use crate::team::Team;

/// It keeps no sessions. Hosts and origins are the guard's to check.
pub(crate) fn routes(team: &Arc<Team>) -> Router {
    let settings = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_max_request_body_bytes(MAX_BODY_BYTES)
        .disable_allowed_hosts();
    let tool = TeamTool::of(team.clone());
    let sessions = Arc::<NeverSessionManager>::default();
    let service = StreamableHttpService::new(move || Ok(tool.clone()), sessions, settings);
    Router::new()
        .route_service("/mcp", service)
        .route_layer(from_fn_with_state(
            older_http::Calls::of(team.clone()),
            older_http::watch,
        ))
}

fn introduction(name: &str) -> ServerConfig {
    ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
        .with_server_info(Implementation::new(name, env!("CARGO_PKG_VERSION")))
}

fn tool(name: &str, description: &str, properties: Value, required: &[&str]) -> Tool {
    let schema = json!({"type": "object", "properties": properties, "required": required});
    Tool::new(
        name.to_owned(),
        description.to_owned(),
        schema.as_object().cloned().unwrap_or_default(),
    )
}

fn result(outcome: Result<String, String>) -> CallToolResponse {
    match outcome {
        Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]).into(),
        Err(text) => CallToolResult::error(vec![ContentBlock::text(text)]).into(),
    }
}

fn argument<'a>(call: &'a CallToolRequestParams, name: &str) -> Option<&'a str> {
    call.arguments
        .as_ref()?
        .get(name)?
        .as_str()
        .filter(|text| !text.trim().is_empty())
}

pub(crate) async fn over_stdio(handler: impl ServerHandler) -> Result<(), SetupError> {
    let failed = |error: &dyn std::fmt::Display| {
        SetupError::new(
            format!("no MCP client came: {error}"),
            "have an MCP client start this command",
        )
    };
    let running = handler
        .serve(rmcp::transport::stdio())
        .await
        .map_err(|error| failed(&error))?;
    running
        .waiting()
        .await
        .map(drop)
        .map_err(|error| failed(&error))
}
