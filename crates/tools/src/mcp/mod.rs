//! Tools from MCP servers, over stdio or streamable HTTP.

mod link;
mod result;

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use handoff_runtime::internal::shared::{legal_name, trace_headers};
use handoff_runtime::{BoxError, Context, SetupError, Tool, ToolConfig, ToolOutput, ToolSpec};
use rmcp::model::{CallToolRequestParams, RequestMetaObject};
use serde_json::Value;

use self::link::Link;
use crate::Extent;

/// How to reach an MCP server.
#[derive(Clone)]
pub struct McpServer {
    name: String,
    place: Place,
    env: Vec<(String, String)>,
    headers: Vec<(String, String)>,
    folder: PathBuf,
    allowed: Option<Vec<String>>,
    timeout: Duration,
}

#[derive(Clone)]
enum Place {
    Command(Vec<String>),
    Url(String),
}

/// The tools of a server. Clones and runs share one connection, which is made again if it breaks.
#[derive(Debug, Clone)]
pub struct McpTools {
    tools: Vec<(String, ToolConfig)>,
    listing: Value,
}

impl McpServer {
    /// A program and its arguments. Of this process's variables it gets `PATH`, `HOME`, `USER` and their like, and no key.
    pub fn command(
        name: impl Into<String>,
        command: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self::new(
            name.into(),
            Place::Command(command.into_iter().map(Into::into).collect()),
        )
    }

    /// A server that speaks streamable HTTP.
    pub fn url(name: impl Into<String>, url: impl Into<String>) -> Self {
        Self::new(name.into(), Place::Url(url.into()))
    }

    fn new(name: String, place: Place) -> Self {
        let timeout = Duration::from_secs(300);
        Self {
            name,
            place,
            env: Vec::new(),
            headers: Vec::new(),
            folder: ".".into(),
            allowed: None,
            timeout,
        }
    }

    /// Adds a variable to the program's environment.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// The folder that the program runs in.
    pub fn cwd(self, folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            ..self
        }
    }

    /// Adds a header to every HTTP request.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Keeps only these tools, by the server's names for them.
    pub fn tools(self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            allowed: Some(tools.into_iter().map(Into::into).collect()),
            ..self
        }
    }

    /// When a call is cancelled: after five minutes by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Starts or reaches the server and lists its tools. Fails if that takes a minute, or an allowed tool is missing.
    pub async fn connect(self) -> Result<McpTools, SetupError> {
        let link = Link::new(self);
        let listing = link.list().await?;
        McpTools::of(link, listing)
    }
}

/// The tools of an earlier [`listing_of`]. The server is not reached until one is called.
pub fn as_listed(server: McpServer, listing: Value) -> Result<McpTools, SetupError> {
    McpTools::of(Link::new(server), listing)
}

/// What the server listed.
pub fn listing_of(tools: &McpTools) -> &Value {
    &tools.listing
}

impl McpTools {
    fn of(link: Link, listing: Value) -> Result<Self, SetupError> {
        let link = Arc::new(link);
        let McpServer {
            name: server,
            allowed,
            timeout,
            ..
        } = &link.server;
        let listed: indexmap::IndexMap<&str, &Value> = listing
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|tool| Some((tool["name"].as_str()?, tool)))
            .collect();
        if let Some(missing) = allowed
            .iter()
            .flatten()
            .find(|name| !listed.contains_key(name.as_str()))
        {
            let help = handoff_graph::suggest(missing, listed.keys().copied());
            return Err(SetupError::new(
                format!("the MCP server `{server}` has no tool `{missing}`"),
                help,
            ));
        }
        let (prefix, mut uses) = (format!("{server}_"), HashMap::<String, u32>::new());
        listed
            .keys()
            .for_each(|name| *uses.entry(legal_name(&prefix, name, false)).or_default() += 1);
        let kept = listed.into_iter().filter(|(name, _)| {
            allowed
                .as_ref()
                .is_none_or(|allowed| allowed.iter().any(|kept| kept == name))
        });
        let tools = kept.map(|(name, tool)| {
            let plain = legal_name(&prefix, name, false);
            let legal = legal_name(&prefix, name, uses[&plain] > 1 && !plain.ends_with(name));
            let spec = ToolSpec::new(
                legal,
                tool["description"].as_str().unwrap_or_default(),
                tool["inputSchema"].clone(),
            );
            (
                name.to_owned(),
                ToolConfig::new(McpTool {
                    link: link.clone(),
                    name: name.into(),
                    spec,
                })
                .timeout(*timeout),
            )
        });
        Ok(Self {
            tools: tools.collect(),
            listing: listing.clone(),
        })
    }

    /// Every allowed tool. Each is offered as `<server>_<tool>`, made legal.
    pub fn all(&self) -> Vec<ToolConfig> {
        self.tools.iter().map(|(_, tool)| tool.clone()).collect()
    }

    /// One tool, by the server's name for it.
    pub fn get(&self, name: &str) -> Option<ToolConfig> {
        self.tools
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, tool)| tool.clone())
    }

    /// The server's names for the allowed tools.
    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.tools.iter().map(|(name, _)| name.as_str())
    }
}

struct McpTool {
    link: Arc<Link>,
    name: String,
    spec: ToolSpec,
}

impl Tool for McpTool {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, context: Context, arguments: Value) -> Result<ToolOutput, BoxError> {
        tracing::Span::current().record("mcp.method.name", "tools/call");
        let (mut request, mut meta) = (
            CallToolRequestParams::new(self.name.clone()),
            RequestMetaObject::default(),
        );
        trace_headers(|name, value| drop(meta.0.0.insert(name.into(), value.into())));
        (request.arguments, request.meta) = (arguments.as_object().cloned(), Some(meta));
        let result = serde_json::to_value(self.link.call(request).await?)?;
        Ok(result::output(
            &result,
            &format!(
                "{}-{}",
                self.spec.name(),
                context
                    .idempotency_key()
                    .rsplit(':')
                    .next()
                    .unwrap_or_default()
            ),
            &self.link.secrets,
            Extent::of(&context),
        ))
    }

    async fn shut_down(&self) {
        self.link.close().await;
    }
}

impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "McpServer({})", self.name)
    }
}
