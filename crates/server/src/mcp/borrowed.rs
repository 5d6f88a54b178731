//! The calling client's model, which answers by sampling.

use handoff_runtime::internal::shared::{BORROWED, cut};
use handoff_runtime::{
    Draft, Finish, Message, Model, ModelError, ModelErrorKind, ModelInfo, ModelRequest, Part, Reply,
};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

/// A token is taken to be at most this long, so that a reply which ignores its cap cannot swell a run.
const MAX_BYTES_A_TOKEN: u64 = 16;
/// The client's own words on a failure are quoted up to this length.
const MAX_ERROR_BYTES: usize = 500;

/// A request for the client, and where its result goes.
pub(super) struct Sample {
    pub request: Value,
    pub result: oneshot::Sender<Result<Value, String>>,
}

pub(super) struct Borrowed {
    pub hint: String,
    pub samples: mpsc::UnboundedSender<Sample>,
}

impl Model for Borrowed {
    fn info(&self) -> ModelInfo {
        ModelInfo::new(BORROWED, &self.hint)
    }

    /// Sampling reports no usage, so the call is charged at its hold.
    async fn call(
        &self,
        request: &ModelRequest,
        draft: &mut Draft<'_>,
    ) -> Result<Reply, ModelError> {
        let (result, awaited) = oneshot::channel();
        let sample = Sample {
            request: json!({"method": "sampling/createMessage", "params": self.params(request)}),
            result,
        };
        // If nobody takes it, nobody answers.
        let _ = self.samples.send(sample);

        let result = awaited.await.unwrap_or_else(|_| Err("it has gone".into()));
        let result = result.map_err(|why| {
            let message = format!(
                "the MCP client did not lend its model: {}",
                cut(&why, MAX_ERROR_BYTES)
            );
            ModelError::new(ModelErrorKind::Rejected, message)
        })?;
        let reply = reply_in(&result, request.max_output_tokens())?;
        draft.push(reply.text());
        Ok(reply)
    }
}

impl Borrowed {
    fn params(&self, request: &ModelRequest) -> Value {
        let mut params = json!({
            "messages": Vec::from_iter(request.messages().iter().map(message)),
            "maxTokens": request.max_output_tokens().min(u32::MAX.into()),
        });
        if !request.system().is_empty() {
            params["systemPrompt"] = request.system().into();
        }
        if let Some(temperature) = request.temperature() {
            params["temperature"] = temperature.into();
        }
        if self.hint != "any" {
            params["modelPreferences"] = json!({"hints": [{"name": self.hint}]});
        }
        params
    }
}

/// A borrowed model is shown text alone.
fn message(message: &Message) -> Value {
    let (role, text) = match message {
        Message::User(parts) => (
            "user",
            Vec::from_iter(parts.iter().filter_map(Part::as_text)).join("\n\n"),
        ),
        Message::Assistant(round) => ("assistant", round.text().into()),
    };
    json!({"role": role, "content": {"type": "text", "text": text}})
}

fn reply_in(result: &Value, max_tokens: u64) -> Result<Reply, ModelError> {
    let blocks = match &result["content"] {
        Value::Array(blocks) => blocks,
        block => std::slice::from_ref(block),
    };
    let texts = Vec::from_iter(blocks.iter().filter_map(|block| block["text"].as_str()));
    if texts.is_empty() {
        return Err(ModelError::new(
            ModelErrorKind::Other,
            "the MCP client's model gave no text",
        ));
    }

    let text = texts.concat();
    let room = usize::try_from(max_tokens.saturating_mul(MAX_BYTES_A_TOKEN)).unwrap_or(usize::MAX);
    let is_cut = text.len() > room || result["stopReason"] == "maxTokens";
    let reply =
        Reply::new(cut(&text, room)).with_origin(None, result["model"].as_str().map(String::from));
    Ok(if is_cut {
        reply.with_finish(Finish::Length)
    } else {
        reply
    })
}
