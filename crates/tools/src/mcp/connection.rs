//! One connection to a server, from its greeting to the end of its process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use handoff_http::LazyClient;
use handoff_runtime::BoxError;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{
    ClientConfig, ClientRequest, ElicitRequestParams, ElicitResult, Implementation,
    ProtocolVersion, SubscriptionFilter,
};
use rmcp::service::{
    ClientLifecycleMode, ClientServiceExt, NotificationContext, Peer, RequestContext, RoleClient,
    RunningService,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, ErrorData, ServiceError};
use serde_json::json;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::form::{self, Form};
use super::http::HttpClient;
use super::listing::ListChanged;
use super::switchboard::Switchboard;
use super::wire::mended_lines;
use super::{McpServer, Place};
use crate::http::{address, for_tools};
use crate::process::{Capture, Group, command, program_in};

const INHERITED: [&str; 8] = [
    "HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "TMPDIR", "APPDATA",
];
/// How long a server has to end, once after its input closes and once after it is signalled.
const ENDING: Duration = Duration::from_secs(1);
/// How long a server that may be hung has to show that it is not.
const PING_TIME: Duration = Duration::from_secs(5);
/// How a stream that has broken is taken up again, before its call fails.
const STREAM_RETRIES: usize = 3;
const FIRST_STREAM_PAUSE: Duration = Duration::from_millis(250);

type Service = RunningService<RoleClient, Handler>;

/// How a connection begins.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Greeting {
    /// With `server/discover`, and then `initialize` if the server says that it is older.
    Discover,
    /// With `initialize`, for a server that any other first message breaks.
    Initialize,
}

/// Its process lasts as long as it does, so a call under way keeps both.
pub(super) struct Connection {
    service: Service,
    process: Option<Group>,
    pub switchboard: Arc<Switchboard>,
    /// A call has ended with no answer.
    is_in_doubt: AtomicBool,
    _listening: Option<AbortOnDropHandle<()>>,
}

/// What a server may ask of its client.
struct Handler {
    switchboard: Arc<Switchboard>,
    list_changed: ListChanged,
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let mut client = ClientConfig::default();
        client.client_info = Implementation::new("handoff", env!("CARGO_PKG_VERSION"));
        client.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        client.capabilities =
            serde_json::from_value(json!({"elicitation": {"form": {}}})).unwrap_or_default();
        client
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let asking = self.switchboard.put_through(Form::of(&json!(request)));
        let response = context.ct.run_until_cancelled(asking).await.flatten();
        serde_json::from_value(response.unwrap_or_else(form::cancelled))
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.list_changed.note();
    }
}

impl Connection {
    /// `errors` gets what its process prints.
    pub(super) async fn open(
        server: &McpServer,
        greeting: Greeting,
        list_changed: &ListChanged,
        errors: &Arc<Capture>,
    ) -> Result<Self, BoxError> {
        let switchboard = Arc::<Switchboard>::default();
        let handler = Handler {
            switchboard: switchboard.clone(),
            list_changed: list_changed.clone(),
        };
        let lifecycle = match greeting {
            Greeting::Initialize => ClientLifecycleMode::Initialize,
            Greeting::Discover => ClientLifecycleMode::Auto {
                preferred_versions: vec![ProtocolVersion::LATEST],
                legacy_version: None,
            },
        };
        let (service, process) = match &server.place {
            Place::Url(url) => (over_http(server, url, handler, lifecycle).await?, None),
            Place::Command(words) => {
                let (service, process) =
                    over_stdio(server, words, handler, lifecycle, errors).await?;
                (service, Some(process))
            }
        };
        Ok(Self {
            _listening: listen_for_changes(service.peer(), list_changed),
            service,
            process,
            switchboard,
            is_in_doubt: AtomicBool::new(false),
        })
    }

    pub(super) fn peer(&self) -> &Peer<RoleClient> {
        self.service.peer()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.service.is_closed() || self.service.is_transport_closed()
    }

    /// Has the next call first make sure that the server is there.
    pub(super) fn doubt(&self) {
        self.is_in_doubt.store(true, Ordering::Relaxed);
    }

    pub(super) async fn is_alive(&self) -> bool {
        if self.is_closed() {
            return false;
        }
        if !self.is_in_doubt.swap(false, Ordering::Relaxed) {
            return true;
        }
        let ping = self
            .peer()
            .send_request(ClientRequest::PingRequest(Default::default()));
        // A server that knows no ping says so.
        matches!(
            timeout(PING_TIME, ping).await,
            Ok(Ok(_) | Err(ServiceError::McpError(_)))
        )
    }

    pub(super) async fn close(self: Arc<Self>) {
        self.service.cancellation_token().cancel();
        let Some(mut connection) = Arc::into_inner(self) else {
            return;
        };
        let _ = connection.service.close_with_timeout(ENDING).await;
        if let Some(process) = &mut connection.process
            && timeout(ENDING, process.child.wait()).await.is_err()
        {
            process.terminate();
            let _ = timeout(ENDING, process.child.wait()).await;
        }
    }
}

async fn over_http(
    server: &McpServer,
    url: &str,
    handler: Handler,
    lifecycle: ClientLifecycleMode,
) -> Result<Service, BoxError> {
    let header = |(name, value): &(String, String)| {
        let mut value = HeaderValue::try_from(value.trim())?;
        value.set_sensitive(true);
        Ok((HeaderName::try_from(name)?, value))
    };
    let headers = server
        .headers
        .iter()
        .map(header)
        .collect::<Result<_, BoxError>>()?;
    let client = HttpClient {
        client: LazyClient::default()
            .get(|builder| Ok(for_tools(builder).default_headers(headers)))?
            .clone(),
        list_changed: handler.list_changed.clone(),
    };

    let mut retries = ExponentialBackoff::default();
    retries.max_times = Some(STREAM_RETRIES);
    retries.base_duration = FIRST_STREAM_PAUSE;
    let mut settings =
        StreamableHttpClientTransportConfig::with_uri(address(url, "its `url`")?.as_str());
    settings.retry_config = Arc::new(retries);

    let transport = StreamableHttpClientTransport::with_client(client, settings);
    Ok(handler.serve_with_lifecycle(transport, lifecycle).await?)
}

async fn over_stdio(
    server: &McpServer,
    words: &[String],
    handler: Handler,
    lifecycle: ClientLifecycleMode,
    errors: &Arc<Capture>,
) -> Result<(Service, Group), BoxError> {
    let (program, arguments) = words.split_first().ok_or("its command is empty")?;
    let mut command = command(program_in(&server.folder, program), &INHERITED);
    command
        .args(arguments)
        .envs(server.env.clone())
        .current_dir(&server.folder);
    let mut process =
        Group::start(&mut command).map_err(|error| format!("`{program}`: {error}"))?;

    let errors = errors.clone();
    let stderr = process.child.stderr.take();
    let draining = tokio::spawn(async move { errors.read(stderr).await });
    let output = process.child.stdout.take().map(mended_lines);
    let pipes = output
        .zip(process.child.stdin.take())
        .ok_or("it has no pipes")?;

    match handler.serve_with_lifecycle(pipes, lifecycle).await {
        Ok(service) => Ok((service, process)),
        Err(error) => {
            let _ = timeout(ENDING, draining).await;
            Err(error.into())
        }
    }
}

/// From 2026 on, a server tells of changes only if it is asked to.
fn listen_for_changes(
    peer: &Peer<RoleClient>,
    list_changed: &ListChanged,
) -> Option<AbortOnDropHandle<()>> {
    let server = peer.peer_info()?;
    let tells = server.capabilities.tools.as_ref()?.list_changed == Some(true);
    if !tells || server.protocol_version <= ProtocolVersion::LATEST_WITH_INITIALIZE {
        return None;
    }
    let peer = peer.clone();
    let list_changed = list_changed.clone();
    let listening = async move {
        let mut filter = SubscriptionFilter::default();
        filter.tools_list_changed = Some(true);
        loop {
            match peer.listen(filter.clone()).await {
                Ok(mut changes) => {
                    while let Ok(Some(_)) = changes.next().await {
                        list_changed.note();
                    }
                }
                Err(ServiceError::McpError(_) | ServiceError::TransportClosed) => return,
                Err(_) => {}
            }
            // The server may be restarting.
            tokio::time::sleep(PING_TIME).await;
            list_changed.note();
        }
    };
    Some(AbortOnDropHandle::new(tokio::spawn(listening)))
}
