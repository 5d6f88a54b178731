//! What stands for `mcp.rs` without the feature `mcp`: a server is refused, so its types have no values.

use std::path::Path;

use handoff_graph::{Problem, place};
use handoff_runtime::{SetupError, ToolConfig};
use serde_json::Value;

use crate::format;

pub(crate) fn server(
    name: &str,
    entry: format::McpServer,
    _folder: &Path,
    problems: &mut Vec<Problem>,
) -> Option<McpServer> {
    if entry.disabled != Some(true) {
        problems.push(place(["mcp_servers", name]).error(
            format!("the MCP server `{name}` needs the feature `mcp`, which this build lacks"),
            "turn on that feature of handoff-rs, or remove the server",
        ));
    }
    None
}

pub(crate) enum McpServer {}

#[derive(Clone)]
pub(crate) enum McpTools {}

impl McpServer {
    pub(crate) async fn connect(self) -> Result<McpTools, SetupError> {
        match self {}
    }
}

impl McpTools {
    pub(crate) async fn changed(&self) -> Option<Self> {
        match *self {}
    }

    pub(crate) fn all(&self) -> Vec<ToolConfig> {
        match *self {}
    }

    pub(crate) fn get(&self, _name: &str) -> Option<ToolConfig> {
        match *self {}
    }

    pub(crate) fn names(&self) -> std::iter::Empty<&str> {
        match *self {}
    }
}

pub(crate) fn as_listed(server: McpServer, _listing: Value) -> Result<McpTools, SetupError> {
    match server {}
}

pub(crate) fn as_earlier(tools: &McpTools, _listing: &Value) -> Option<McpTools> {
    match *tools {}
}

pub(crate) fn listing_of(tools: &McpTools) -> &Value {
    match *tools {}
}
