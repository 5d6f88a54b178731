//! Tools from MCP servers, over stdio or streamable HTTP.

mod call;
mod connection;
mod form;
mod http;
mod link;
mod listing;
mod result;
mod schema;
mod switchboard;
mod tool;
mod wire;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use handoff_runtime::internal::shared::TARGET;
use handoff_runtime::internal::tools::with_guidance;
use handoff_runtime::{SetupError, ToolConfig};
use serde_json::Value;
use tokio::time::timeout;

use self::connection::Connection;
use self::link::{Link, STARTING};
use self::listing::Listing;
use self::tool::McpTool;

/// How long a new run waits for a list that has changed.
const RELISTING: Duration = Duration::from_secs(5);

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
#[derive(Clone)]
pub struct McpTools {
    link: Arc<Link>,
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
        let link = Arc::new(Link::new(self));
        let connection = link.connection().await?;
        let tools = McpTools::listed_on(link, &connection, STARTING).await?;
        tools.warn();
        Ok(tools)
    }

    fn allows(&self, tool: &str) -> bool {
        self.allowed
            .as_ref()
            .is_none_or(|allowed| allowed.iter().any(|name| name == tool))
    }
}

/// The tools of an earlier [`listing_of`]. The server is not reached until one is called.
pub fn as_listed(server: McpServer, listing: Value) -> Result<McpTools, SetupError> {
    McpTools::of(Arc::new(Link::new(server)), listing)
}

/// The tools of an earlier listing of the same server, on the same connection, if it still has them all as they were.
pub fn as_earlier(tools: &McpTools, listing: &Value) -> Option<McpTools> {
    let server = &tools.link.server.name;
    if !Listing::of(server, listing).is_within(&Listing::of(server, &tools.listing)) {
        return None;
    }
    McpTools::of(tools.link.clone(), listing.clone()).ok()
}

/// What the server listed.
pub fn listing_of(tools: &McpTools) -> &Value {
    &tools.listing
}

impl McpTools {
    async fn listed_on(
        link: Arc<Link>,
        connection: &Connection,
        time: Duration,
    ) -> Result<Self, SetupError> {
        let fault = match timeout(time, listing::read(connection, &link.secrets)).await {
            Ok(Ok(listing)) => return Self::of(link, listing),
            Ok(Err(error)) => error.to_string(),
            Err(_elapsed) => format!("it took over {}", humantime::format_duration(time)),
        };
        Err(link.failure("list its tools", &fault))
    }

    fn of(link: Arc<Link>, listed: Value) -> Result<Self, SetupError> {
        let server = &link.server;
        let listing = Listing::of(&server.name, &listed);
        let mut wanted = server.allowed.iter().flatten();
        if let Some(missing) = wanted.find(|name| !listing.tools.contains_key(name.as_str())) {
            return Err(SetupError::new(
                format!("the MCP server `{}` has no tool `{missing}`", server.name),
                handoff_graph::suggest(missing, listing.tools.keys().copied()),
            ));
        }

        let guidance = listing.guidance();
        let mut tools = Vec::new();
        for (name, spec) in listing.specs() {
            if let Ok(spec) = spec
                && server.allows(name)
            {
                let tool = McpTool {
                    link: link.clone(),
                    name: name.into(),
                    spec,
                };
                let tool = ToolConfig::new(tool).timeout(server.timeout);
                tools.push((name.to_owned(), with_guidance(tool, guidance.clone())));
            }
        }
        Ok(Self {
            link,
            tools,
            listing: listed,
        })
    }

    fn warn(&self) {
        let server = &self.link.server;
        for (name, tool) in Listing::of(&server.name, &self.listing).tools {
            if server.allows(name)
                && let Some(warning) = Listing::warning_about(tool)
            {
                let warning = self.link.secrets.hide(&warning);
                tracing::warn!(target: TARGET, "the tool `{name}` of the MCP server `{}` {warning}", server.name);
            }
        }
    }

    /// The tools as they are now, if the server has said that they have changed, or has been restarted with others.
    ///
    /// A topology keeps the tools that it was built with, so build another with these. A file's runtime does that itself.
    pub async fn changed(&self) -> Option<Self> {
        let connection = self.link.open_connection()?;
        if !self.link.list_changed.take() {
            return None;
        }
        match Self::listed_on(self.link.clone(), &connection, RELISTING).await {
            Ok(tools) if tools.listing == self.listing => None,
            Ok(tools) => {
                tools.warn();
                Some(tools)
            }
            Err(error) => {
                tracing::warn!(target: TARGET, "the earlier list of tools stands: {error}");
                None
            }
        }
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

impl fmt::Debug for McpTools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpTools")
            .field("tools", &self.tools)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "McpServer({})", self.name)
    }
}
