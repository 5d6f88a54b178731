//! A scripted model, for testing a topology with no key, no network and no cost, and a context for testing a tool.

mod context;

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

pub use self::context::TestContext;
use crate::base::price::Price;
use crate::base::tokens::Tokens;
use crate::model::{
    Draft, Model, ModelError, ModelErrorKind, ModelInfo, ModelRequest, Reply, ToolCall,
};
use crate::team::topology::transfer::PREFIX;

/// A reply in words.
pub fn say(text: impl AsRef<str>) -> Reply {
    Reply::new(text)
}

/// A reply that calls one tool.
pub fn call(tool: &str, arguments: Value) -> Reply {
    Reply::default().with_calls([ToolCall::new("", tool, arguments.to_string())])
}

/// A reply that hands off or delegates to an agent, whatever that transfer's tool is named.
pub fn transfer(agent: &str) -> Reply {
    transfer_with(agent, json!({}))
}

/// As [`transfer`], with a `reason` or a payload among the arguments.
pub fn transfer_with(agent: &str, arguments: Value) -> Reply {
    call(&format!("{PREFIX}{agent}"), arguments)
}

type Outcome = Result<Reply, ModelError>;
type Responder = Arc<dyn Fn(&ModelRequest) -> Outcome + Send + Sync>;

/// A model that gives each agent the replies it was scripted, and keeps the requests. Clones share both.
///
/// A call that the script does not cover fails the run. The model is free unless priced, and reports a token for every
/// four bytes of a reply that has no usage of its own, beside ten tokens of input.
#[derive(Clone, Default)]
pub struct ScriptedModel {
    script: Arc<Mutex<HashMap<String, VecDeque<Outcome>>>>,
    requests: Arc<Mutex<Vec<ModelRequest>>>,
    otherwise: Option<Responder>,
    latency: Duration,
}

impl ScriptedModel {
    /// A model with an empty script.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds replies for an agent, to be given in order.
    pub fn on(self, agent: &str, replies: impl IntoIterator<Item = Reply>) -> Self {
        self.script
            .lock()
            .entry(agent.into())
            .or_default()
            .extend(replies.into_iter().map(Ok));
        self
    }

    /// Adds a failed call for an agent.
    pub fn fail(self, agent: &str, error: ModelError) -> Self {
        self.script
            .lock()
            .entry(agent.into())
            .or_default()
            .push_back(Err(error));
        self
    }

    /// Answers every call that the script does not cover.
    pub fn otherwise(
        self,
        respond: impl Fn(&ModelRequest) -> Result<Reply, ModelError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            otherwise: Some(Arc::new(respond)),
            ..self
        }
    }

    /// Makes each call take this long on tokio's clock.
    pub fn latency(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<ModelRequest> {
        self.requests.lock().clone()
    }

    /// The requests of one agent.
    pub fn requests_of(&self, agent: &str) -> Vec<ModelRequest> {
        self.requests
            .lock()
            .iter()
            .filter(|request| request.agent() == agent)
            .cloned()
            .collect()
    }

    /// How many scripted replies were never asked for.
    pub fn unused(&self) -> usize {
        self.script.lock().values().map(VecDeque::len).sum()
    }
}

impl Model for ScriptedModel {
    fn info(&self) -> ModelInfo {
        ModelInfo::new("scripted", "scripted")
            .price(Some(Price::free()))
            .images(Some(0))
            .documents(Some(0))
    }

    async fn call(&self, request: &ModelRequest, draft: &mut Draft<'_>) -> Outcome {
        self.requests.lock().push(request.clone());
        let scripted = self
            .script
            .lock()
            .get_mut(request.agent())
            .and_then(VecDeque::pop_front);
        let outcome = scripted.or_else(|| self.otherwise.as_ref().map(|respond| respond(request)));
        if !self.latency.is_zero() {
            tokio::time::sleep(self.latency).await;
        }
        let unscripted = || {
            ModelError::new(
                ModelErrorKind::Rejected,
                format!("the script has no further reply for `{}`", request.agent()),
            )
        };
        let mut reply = outcome.ok_or_else(unscripted)??;
        for call in &mut reply.calls {
            let target = call.name.strip_prefix(PREFIX);
            if let Some(spec) = request
                .tools()
                .iter()
                .find(|spec| target.is_some() && spec.target() == target)
            {
                spec.name().clone_into(&mut call.name);
            }
        }
        reply
            .text
            .split_inclusive(' ')
            .for_each(|word| draft.push(word));
        let output = (reply.text.len() as u64)
            .div_ceil(4)
            .clamp(1, request.max_output_tokens());
        reply.usage.get_or_insert_with(|| Tokens::new(10, output));
        Ok(reply)
    }
}

impl fmt::Debug for ScriptedModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScriptedModel")
            .field("unused", &self.unused())
            .finish_non_exhaustive()
    }
}
