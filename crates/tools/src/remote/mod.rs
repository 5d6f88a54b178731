//! An agent of another service as a node, over A2A.

mod exchange;
mod parts;
mod service;
pub mod v03;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use a2a::{Message, Role};
use a2a_client::transport::ServiceParams;
use handoff_http::LazyClient;
use handoff_runtime::internal::shared::{Recipient, cut, digest, trace_headers};
use handoff_runtime::internal::tools::{
    ToolQuestion, answered_in, asking, may_ask, remote, remote_context_name,
};
use handoff_runtime::{
    BoxError, Composite, Context, Part, SetupError, Tool, ToolConfig, ToolOutput, ToolSpec,
};
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use self::exchange::{Exchange, Outcome, PausedTask};
use self::service::Service;
use crate::http::{self, for_tools};
use crate::secrets::Secrets;

/// Says how many handoffs have led to a request.
pub const DEPTH_HEADER: &str = "handoff-depth";
const CARD: &str = "/.well-known/agent-card.json";
const MAX_BYTES: usize = 32 * 1024 * 1024;
const MAX_QUESTION_BYTES: usize = 8 * 1024;

/// An agent that another service runs, reached over A2A 1.0 or 0.3. Give it to `Agent::runs`.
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
            service: OnceCell::new(),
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
    service: OnceCell<Arc<Service>>,
}

impl Caller {
    async fn ask(&self, context: &Context, parts: Vec<Part>) -> Result<ToolOutput, BoxError> {
        let finding = async || {
            let client = self.client.get(|builder| Ok(for_tools(builder)))?;
            Service::find(client, &self.agent).await.map(Arc::new)
        };
        let service = self.service.get_or_try_init(finding).await?;
        let mut exchange = Exchange::new(service.clone(), self.headers(context));

        let message = match answered_in(context).last() {
            None => first_message(context, parts),
            Some(answered) => {
                let task = PausedTask::deserialize(&answered.state)?;
                let Some(answer) = &answered.answer else {
                    exchange.cancel(task.id).await;
                    return Err("its question was rejected".into());
                };
                let message = reply_to(&task, answer, context);
                exchange.go_on_from(task);
                message
            }
        };
        let outcome = exchange.send(message).await?;

        if let Some((name, id)) = remote_context_name(context).zip(exchange.context_id()) {
            context.set_state(&name, id)?;
        }
        match outcome {
            Outcome::Answer(parts) => parts::output(&parts, &self.secrets),
            Outcome::Question(words, task) if may_ask(context) => {
                exchange.leave_open();
                Ok(asking(ToolQuestion {
                    words: self.secrets.hide(&cut(&words, MAX_QUESTION_BYTES)),
                    schema: None,
                    state: json!(task),
                }))
            }
            Outcome::Question(words, _) => {
                let words = cut(&words, 500);
                Err(format!("it asked for input, which only a run with a store can give, up to 20 times: {words}").into())
            }
        }
    }

    fn headers(&self, context: &Context) -> ServiceParams {
        let depth = context.depth().saturating_add(1);
        let mut headers = HashMap::from([(DEPTH_HEADER.into(), vec![depth.to_string()])]);
        if let Some(token) = &self.agent.token {
            headers.insert("authorization".into(), vec![format!("Bearer {token}")]);
        }
        trace_headers(Recipient::Peer, |name, value| {
            _ = headers.insert(name.into(), vec![value])
        });
        headers
    }
}

fn first_message(context: &Context, parts: Vec<Part>) -> Message {
    Message {
        message_id: digest(&[&context.idempotency_key()]),
        context_id: remote_context_name(context).and_then(|name| context.state(&name).ok()),
        ..Message::new(Role::User, parts.into_iter().map(parts::sent).collect())
    }
}

fn reply_to(task: &PausedTask, answer: &str, context: &Context) -> Message {
    let number = answered_in(context).len().to_string();
    Message {
        message_id: digest(&[&context.idempotency_key(), &number]),
        task_id: Some(task.id.clone()),
        context_id: task.context_id.clone(),
        ..Message::new(Role::User, vec![a2a::Part::text(answer)])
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
