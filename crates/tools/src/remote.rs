//! An agent of another service as a node, over A2A 1.0.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use a2a::{
    Artifact, CancelTaskRequest, GetTaskRequest, Message, PartContent, Role, SendMessageRequest,
    SendMessageResponse, StreamResponse, TaskState, TaskStatus,
};
use a2a_client::jsonrpc::JsonRpcTransport;
use a2a_client::transport::{ServiceParams, Transport};
use futures::StreamExt;
use handoff_http::{LazyClient, root_cause};
use handoff_runtime::internal::shared::{cut, digest, trace_headers};
use handoff_runtime::internal::tools::remote;
use handoff_runtime::{
    BoxError, Composite, Context, Part, SetupError, Tool, ToolConfig, ToolOutput, ToolSpec,
};
use indexmap::IndexMap;
use reqwest::Url;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::http::{self, for_tools};
use crate::secrets::Secrets;

/// Says how many handoffs have led to a request.
pub const DEPTH_HEADER: &str = "handoff-depth";
const CARD: &str = "/.well-known/agent-card.json";
const MAX_CARD_BYTES: usize = 1024 * 1024;
const MAX_BYTES: usize = 32 * 1024 * 1024;
const POLL: Duration = Duration::from_millis(500);

/// An agent that another service runs, reached over A2A 1.0. Give it to `Agent::runs`.
///
/// It is sent what the node is shown, the trace and the depth. What it spends is outside the run's budgets.
#[derive(Clone)]
pub struct RemoteAgent {
    card: Url,
    token: Option<String>,
    timeout: Duration,
}

impl RemoteAgent {
    /// The service's address, or its card's. Fails if that is no http or https address, or holds a password.
    pub fn new(url: &str) -> Result<Self, SetupError> {
        let mut card = http::address(url, "the address of a remote agent")?;
        if !card.username().is_empty() || card.password().is_some() || card.query().is_some() {
            return Err(SetupError::new(
                "the address of a remote agent has a login or a query",
                "give it a token instead",
            ));
        }
        if !card.path().ends_with(".json") {
            card.set_path(&format!("{}{CARD}", card.path().trim_end_matches('/')));
        }
        Ok(Self {
            card,
            token: None,
            timeout: Duration::from_secs(600),
        })
    }

    /// A bearer token. It goes to this address's host alone, whatever the card says.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self {
            token: Some(token.into()),
            ..self
        }
    }

    /// When its task is cancelled and the run fails: after ten minutes by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

impl From<RemoteAgent> for Composite {
    fn from(agent: RemoteAgent) -> Self {
        let (timeout, secrets) = (
            agent.timeout,
            Secrets::new(agent.token.clone().map(|token| ("token".into(), token))),
        );
        let caller = Caller {
            agent,
            secrets,
            client: LazyClient::default(),
            link: OnceCell::new(),
        };
        remote(
            ToolConfig::new(caller)
                .timeout(timeout)
                .max_result_bytes(MAX_BYTES),
        )
    }
}

impl fmt::Debug for RemoteAgent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RemoteAgent({})", self.card)
    }
}

struct Caller {
    agent: RemoteAgent,
    secrets: Secrets,
    client: LazyClient,
    /// The way to it, and whether it streams.
    link: OnceCell<(Arc<JsonRpcTransport>, bool)>,
}

/// What has been heard of one task. Dropped before the task has ended, it cancels that.
struct Exchange {
    transport: Arc<JsonRpcTransport>,
    headers: ServiceParams,
    task: Option<String>,
    status: Option<TaskStatus>,
    artifacts: IndexMap<String, Vec<a2a::Part>>,
    bytes: usize,
}

impl Caller {
    async fn link(&self) -> Result<(Arc<JsonRpcTransport>, bool), BoxError> {
        let client = self.client.get(|builder| Ok(for_tools(builder)))?;
        let card = &self.agent.card;
        let asked = self
            .agent
            .token
            .iter()
            .fold(client.get(card.clone()), |request, token| {
                request.bearer_auth(token)
            });
        let unread = |fault: String| {
            format!("its card at {card} cannot be read: {fault}; check the address")
        };
        let response = asked
            .send()
            .await
            .and_then(|response| response.error_for_status())
            .map_err(|error| unread(root_cause(error)))?;
        let said: Value = serde_json::from_slice(&http::body(response, MAX_CARD_BYTES).await?.0)
            .map_err(|error| unread(error.to_string()))?;
        let speaks = |interface: &&Value| {
            interface["protocolBinding"] == "JSONRPC"
                && interface["protocolVersion"]
                    .as_str()
                    .is_some_and(|version| version.starts_with('1'))
        };
        let interface = said["supportedInterfaces"]
            .as_array()
            .into_iter()
            .flatten()
            .find(speaks);
        let given = interface.and_then(|interface| card.join(interface["url"].as_str()?).ok());
        let mut endpoint = card.clone();
        endpoint.set_path(
            given
                .ok_or("its card offers no A2A 1.0 over JSON-RPC; upgrade that service")?
                .path(),
        );
        Ok((
            Arc::new(JsonRpcTransport::new(client.clone(), endpoint.into())),
            said["capabilities"]["streaming"] == true,
        ))
    }

    async fn ask(&self, context: &Context, parts: Vec<Part>) -> Result<ToolOutput, BoxError> {
        let (transport, streams) = self.link.get_or_try_init(|| self.link()).await?.clone();
        let mut headers = HashMap::from([("a2a-version".into(), vec!["1.0".into()])]);
        headers.insert(
            DEPTH_HEADER.into(),
            vec![context.depth().saturating_add(1).to_string()],
        );
        headers.extend(
            self.agent
                .token
                .iter()
                .map(|token| ("authorization".into(), vec![format!("Bearer {token}")])),
        );
        trace_headers(|name, value| drop(headers.insert(name.into(), vec![value])));
        let part = |part: Part| match part {
            Part::Image(file) | Part::Document(file) => a2a::Part::raw(file.bytes())
                .with_media_type(file.media_type())
                .with_filename(file.name()),
            other => a2a::Part::text(other.as_text().unwrap_or_default()),
        };
        let message = Message {
            message_id: digest(&[&context.idempotency_key()]),
            ..Message::new(Role::User, parts.into_iter().map(part).collect())
        };
        let request = SendMessageRequest {
            message,
            configuration: None,
            metadata: None,
            tenant: None,
        };
        let mut exchange = Exchange {
            transport,
            headers,
            task: None,
            status: None,
            artifacts: IndexMap::new(),
            bytes: 0,
        };
        if streams {
            let mut events = exchange
                .transport
                .send_streaming_message(&exchange.headers, &request)
                .await?;
            // A stream that breaks once there is a task is made up for by asking after the task.
            while exchange.is_working()
                && let Some(event) = events
                    .next()
                    .await
                    .filter(|event| event.is_ok() || exchange.task.is_none())
            {
                exchange.hear(event?)?;
            }
        } else {
            exchange.hear(
                match exchange
                    .transport
                    .send_message(&exchange.headers, &request)
                    .await?
                {
                    SendMessageResponse::Task(task) => StreamResponse::Task(task),
                    SendMessageResponse::Message(message) => StreamResponse::Message(message),
                },
            )?;
        }
        while let Some(id) = exchange.task.clone().filter(|_| exchange.is_working()) {
            tokio::time::sleep(POLL).await;
            let asked = GetTaskRequest {
                id,
                history_length: Some(0),
                tenant: None,
            };
            (exchange.artifacts, exchange.bytes) = Default::default();
            exchange.hear(StreamResponse::Task(
                exchange
                    .transport
                    .get_task(&exchange.headers, &asked)
                    .await?,
            ))?;
        }
        exchange.output(&self.secrets)
    }
}

fn words(part: &a2a::Part) -> String {
    match &part.content {
        PartContent::Text(text) | PartContent::Url(text) => text.clone(),
        PartContent::Data(data) => data.to_string(),
        PartContent::Raw(_) => String::new(),
    }
}

impl Exchange {
    fn is_working(&self) -> bool {
        self.status.as_ref().is_none_or(|status| {
            matches!(
                status.state,
                TaskState::Submitted | TaskState::Working | TaskState::Unspecified
            )
        })
    }

    fn add(&mut self, artifact: Artifact, appends: bool) {
        let size = |part: &a2a::Part| {
            if let PartContent::Raw(bytes) = &part.content {
                bytes.len()
            } else {
                words(part).len()
            }
        };
        self.bytes += artifact
            .parts
            .iter()
            .map(|part| size(part) + 64)
            .sum::<usize>();
        let parts = self.artifacts.entry(artifact.artifact_id).or_default();
        parts.retain(|_| appends);
        parts.extend(artifact.parts);
    }

    fn hear(&mut self, event: StreamResponse) -> Result<(), BoxError> {
        match event {
            StreamResponse::Message(message) => {
                self.status = Some(TaskStatus {
                    state: TaskState::Completed,
                    message: Some(message),
                    timestamp: None,
                })
            }
            StreamResponse::Task(task) => {
                (self.task, self.status) = (Some(task.id), Some(task.status));
                task.artifacts
                    .into_iter()
                    .flatten()
                    .for_each(|artifact| self.add(artifact, false));
            }
            StreamResponse::StatusUpdate(update) => {
                (self.task, self.status) = (Some(update.task_id), Some(update.status))
            }
            StreamResponse::ArtifactUpdate(update) => {
                self.add(update.artifact, update.append == Some(true))
            }
        }
        if self.bytes > MAX_BYTES {
            Err("its answer is over 32 MiB".into())
        } else {
            Ok(())
        }
    }

    fn output(&self, secrets: &Secrets) -> Result<ToolOutput, BoxError> {
        let status = self
            .status
            .as_ref()
            .ok_or("its stream ended before it had said anything")?;
        let said: String = status
            .message
            .iter()
            .flat_map(|message| &message.parts)
            .map(words)
            .collect();
        let ending = match status.state {
            TaskState::Completed => None,
            TaskState::InputRequired | TaskState::AuthRequired => {
                Some("asked for input, which a node cannot give")
            }
            TaskState::Canceled => Some("had its task cancelled"),
            _ => Some("ended its task without an answer"),
        };
        if let Some(ending) = ending {
            return Err(format!("it {ending}: {}", cut(&said, 500))
                .trim_end_matches([':', ' '])
                .into());
        }
        let texts = self
            .artifacts
            .values()
            .map(|parts| parts.iter().map(words).collect::<String>());
        let text = texts
            .filter(|text| !text.trim().is_empty())
            .reduce(|all, next| all + "\n\n" + &next)
            .unwrap_or(said);
        let mut output = ToolOutput::text(secrets.hide(&text));
        let mut is_empty = text.trim().is_empty();
        for (at, part) in self.artifacts.values().flatten().enumerate() {
            if let PartContent::Raw(bytes) = &part.content {
                (output, is_empty) = (
                    output.with_artefact(
                        &part.filename.clone().unwrap_or(format!("file-{at}")),
                        bytes,
                    ),
                    false,
                );
            }
        }
        if is_empty {
            Err("its answer is empty".into())
        } else {
            Ok(output)
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let is_open = self
            .status
            .as_ref()
            .is_some_and(|status| !status.state.is_terminal());
        if let (Some(id), true, Ok(tokio)) = (
            self.task.take(),
            is_open,
            tokio::runtime::Handle::try_current(),
        ) {
            let (transport, headers) = (self.transport.clone(), std::mem::take(&mut self.headers));
            let asked = CancelTaskRequest {
                id,
                metadata: None,
                tenant: None,
            };
            tokio.spawn(async move {
                tokio::time::timeout(20 * POLL, transport.cancel_task(&headers, &asked)).await
            });
        }
    }
}

impl Tool for Caller {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new("a2a", "", json!({}))
    }

    async fn call(&self, context: Context, mut arguments: Value) -> Result<ToolOutput, BoxError> {
        let asked = self
            .ask(&context, serde_json::from_value(arguments["parts"].take())?)
            .await;
        asked.map_err(|error| self.secrets.hide(&cut(&error.to_string(), 1000)).into())
    }
}
