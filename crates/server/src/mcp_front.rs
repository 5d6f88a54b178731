//! The MCP front: the team as one tool.

use std::sync::Arc;

use axum::http::StatusCode;
use handoff_runtime::internal::shared::legal_name;
use handoff_runtime::{Request, SetupError};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};

use crate::body::MAX_BODY_BYTES;
use crate::failure::Failure;
use crate::mcp_cancel::Call;
use crate::team::{Attended, Team};

pub(crate) fn introduction(name: &str) -> ServerConfig {
    ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
        .with_server_info(Implementation::new(name, env!("CARGO_PKG_VERSION")))
}

pub(crate) fn tool(name: &str, description: &str, properties: Value, required: &[&str]) -> Tool {
    let schema = json!({"type": "object", "properties": properties, "required": required});
    Tool::new(
        name.to_owned(),
        description.to_owned(),
        schema.as_object().cloned().unwrap_or_default(),
    )
}

pub(crate) fn result(outcome: Result<String, String>) -> CallToolResponse {
    match outcome {
        Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]).into(),
        Err(text) => CallToolResult::error(vec![ContentBlock::text(text)]).into(),
    }
}

pub(crate) fn argument<'a>(call: &'a CallToolRequestParams, name: &str) -> Option<&'a str> {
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

/// It keeps no state between requests. Hosts and origins have been checked by then.
pub(crate) fn over_http(team: Arc<Team>) -> StreamableHttpService<TeamTool, NeverSessionManager> {
    let settings = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .disable_allowed_hosts();
    StreamableHttpService::new(
        move || Ok(TeamTool(team.clone())),
        Arc::default(),
        settings.with_max_request_body_bytes(MAX_BODY_BYTES),
    )
}

pub(crate) struct TeamTool(pub Arc<Team>);

impl TeamTool {
    fn name(&self) -> String {
        legal_name("", self.0.name(), false)
    }

    async fn ask(
        &self,
        call: &CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<String, Failure> {
        let head = context.extensions.get::<axum::http::request::Parts>();
        let mut caller = head.map_or_else(
            || self.0.server.caller(|_| None),
            |head| self.0.server.caller_of(&head.headers),
        );
        if let Some(traceparent) = context.meta.0.0.get("traceparent").and_then(Value::as_str) {
            caller.traceparent = Some(traceparent.into());
        }

        let text =
            argument(call, "request").ok_or_else(|| Failure::invalid("give `request`, as text"))?;
        let request = self
            .0
            .server
            .with_metadata(Request::new(text), &context.meta.0.0)?;
        let mut request = caller.own(request, "mcp");
        if let Some(session) = argument(call, "session") {
            request = request.session(session);
        }

        let watched = head.and_then(|head| head.extensions.get::<Arc<Call>>());
        let cancelled_apart = watched.map(|call| call.cancel.clone()).unwrap_or_default();
        let mut run = Attended(
            self.0
                .launch(self.0.server.runtime.run(request), &caller.name)?,
        );
        tokio::select! {
            end = run.0.end() => return Ok(run.0.answer_in(end)?.output().into()),
            () = context.ct.cancelled() => {}
            () = cancelled_apart.cancelled() => {}
        }
        Err(Failure::new(
            StatusCode::CONFLICT,
            "cancelled",
            "the request was cancelled",
        ))
    }
}

impl ServerHandler for TeamTool {
    fn get_info(&self) -> ServerConfig {
        introduction(self.0.name())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let properties = json!({
            "request": {"type": "string", "description": "What you need, in full."},
            "session": {"type": "string", "description": "A name of your choice. Calls with the same one are one conversation."},
        });
        Ok(ListToolsResult::with_all_items(vec![tool(
            &self.name(),
            &self.0.description,
            properties,
            &["request"],
        )]))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if call.name != self.name() {
            return Err(ErrorData::invalid_params(
                format!("the only tool is `{}`", self.name()),
                None,
            ));
        }
        Ok(result(
            self.ask(&call, &context)
                .await
                .map_err(|failure| failure.message),
        ))
    }
}
