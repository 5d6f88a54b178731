//! The connection to one server, and the life of its process.

use std::sync::Arc;
use std::time::Duration;

use handoff_http::LazyClient;
use handoff_runtime::{BoxError, SetupError};
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientConfig, Implementation, ProtocolVersion,
};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RoleClient, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::{McpServer, Place};
use crate::http::{address, for_tools};
use crate::process::{Capture, Group, command, program_in};
use crate::secrets::Secrets;

const INHERITED: [&str; 8] = [
    "HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "TMPDIR", "APPDATA",
];
const STARTING: Duration = Duration::from_secs(60);
/// How long a server has to end, once after its input closes and once after it is signalled.
const ENDING: Duration = Duration::from_secs(1);
const MAX_PAGES: usize = 1000;

type Service = RunningService<RoleClient, ClientConfig>;

pub(super) struct Link {
    pub server: McpServer,
    pub secrets: Secrets,
    live: Mutex<Option<Live>>,
}

struct Live {
    service: Arc<Service>,
    process: Option<Group>,
}

impl Link {
    pub(super) fn new(server: McpServer) -> Self {
        let url = if let Place::Url(url) = &server.place {
            reqwest::Url::parse(url).ok()
        } else {
            None
        };
        let in_url = url
            .iter()
            .flat_map(|url| url.query().into_iter().chain(url.password()))
            .map(|value| ("key".into(), value.into()));
        let secrets = Secrets::new(
            server
                .env
                .iter()
                .chain(&server.headers)
                .cloned()
                .chain(in_url),
        );
        Self {
            server,
            secrets,
            live: Mutex::new(None),
        }
    }

    pub(super) async fn list(&self) -> Result<Value, SetupError> {
        let service = self.service().await?;
        let listed = timeout(STARTING, service.list_all_tools_with_max_pages(MAX_PAGES)).await;
        let listed = listed
            .map_err(|_| "it took over a minute".into())
            .and_then(|listed| listed.map_err(|error| error.to_string()));
        let tools = listed
            .map_err(|fault| self.failure("list its tools", &fault))?
            .items;
        Ok(tools
            .iter()
            .map(|tool| json!({"name": tool.name, "description": tool.description, "inputSchema": tool.input_schema}))
            .collect())
    }

    /// Dropping the future cancels the call. One that breaks is not sent again, since it may have taken effect.
    pub(super) async fn call(
        &self,
        request: CallToolRequestParams,
    ) -> Result<CallToolResult, BoxError> {
        let result = self.service().await?.call_tool(request).await;
        Ok(result.map_err(|error| {
            format!(
                "the MCP server `{}` failed: {}",
                self.server.name,
                self.secrets.hide(&error.to_string())
            )
        })?)
    }

    pub(super) async fn close(&self) {
        let Some(Live { service, process }) = self.live.lock().await.take() else {
            return;
        };
        service.cancellation_token().cancel();
        if let Some(mut service) = Arc::into_inner(service) {
            let _ = service.close_with_timeout(ENDING).await;
        }
        if let Some(mut process) = process
            && timeout(ENDING, process.child.wait()).await.is_err()
        {
            process.terminate();
            let _ = timeout(ENDING, process.child.wait()).await;
        }
    }

    async fn service(&self) -> Result<Arc<Service>, SetupError> {
        let mut live = self.live.lock().await;
        live.take_if(|live| live.service.is_closed() || live.service.is_transport_closed());
        if let Some(live) = &*live {
            return Ok(live.service.clone());
        }
        let errors = Arc::<Capture>::default();
        let started = timeout(STARTING, self.start(&errors))
            .await
            .unwrap_or_else(|_| Err("it did not answer within a minute".into()));
        let started = started.map_err(|fault| {
            let printed = self.secrets.hide(&errors.text());
            let last = &printed[printed.ceil_char_boundary(printed.len().saturating_sub(600))..];
            self.failure(
                "start",
                &if last.is_empty() {
                    fault.to_string()
                } else {
                    format!("{fault}. It printed: {last}")
                },
            )
        })?;
        Ok(live.insert(started).service.clone())
    }

    async fn start(&self, errors: &Arc<Capture>) -> Result<Live, BoxError> {
        let mut client = ClientConfig::default();
        client.client_info = Implementation::new("handoff", env!("CARGO_PKG_VERSION"));
        let lifecycle = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::LATEST],
            legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
        };
        let McpServer {
            place,
            env,
            headers,
            folder,
            ..
        } = &self.server;
        match place {
            Place::Url(url) => {
                let header = |(name, value): &(String, String)| {
                    let mut value = HeaderValue::try_from(value.trim())?;
                    value.set_sensitive(true);
                    Ok((HeaderName::try_from(name)?, value))
                };
                let headers = headers
                    .iter()
                    .map(header)
                    .collect::<Result<_, BoxError>>()?;
                let http = LazyClient::default()
                    .get(|builder| Ok(for_tools(builder).default_headers(headers)))?
                    .clone();
                let settings = StreamableHttpClientTransportConfig::with_uri(
                    address(url, "its `url`")?.as_str(),
                );
                let service = client
                    .serve_with_lifecycle(
                        StreamableHttpClientTransport::with_client(http, settings),
                        lifecycle,
                    )
                    .await?;
                Ok(Live {
                    service: Arc::new(service),
                    process: None,
                })
            }
            Place::Command(words) => {
                let (program, arguments) = words.split_first().ok_or("its command is empty")?;
                let mut command = command(program_in(folder, program), &INHERITED);
                command
                    .args(arguments)
                    .envs(env.clone())
                    .current_dir(folder);
                let mut process =
                    Group::start(&mut command).map_err(|error| format!("`{program}`: {error}"))?;
                let (errors, stderr) = (errors.clone(), process.child.stderr.take());
                let draining = tokio::spawn(async move { errors.read(stderr).await });
                let pipes = process
                    .child
                    .stdout
                    .take()
                    .zip(process.child.stdin.take())
                    .ok_or("it has no pipes")?;
                match client.serve_with_lifecycle(pipes, lifecycle).await {
                    Ok(service) => Ok(Live {
                        service: Arc::new(service),
                        process: Some(process),
                    }),
                    Err(error) => {
                        let _ = timeout(ENDING, draining).await;
                        Err(error.into())
                    }
                }
            }
        }
    }

    fn failure(&self, verb: &str, fault: &str) -> SetupError {
        let help = match self.server.place {
            Place::Command(_) => {
                "try its `command` by itself; it gets no variable but PATH, HOME and their like, and those under `env`"
            }
            Place::Url(_) => "check its `url` and `headers`, and that it speaks streamable HTTP",
        };
        SetupError::new(
            format!(
                "the MCP server `{}` did not {verb}: {}",
                self.server.name,
                self.secrets.hide(fault)
            ),
            help,
        )
    }
}
