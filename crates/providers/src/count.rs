//! Asking a provider how many input tokens a request is. Each takes a part of the body that the call itself would send.

use handoff_runtime::{Message, ModelError, ModelErrorKind, ModelRequest};
use reqwest::Url;
use serde_json::{Value, json};

use crate::catalogue::Host;
use crate::codec::Dialect;
use crate::model::HttpModel;
use crate::provider::Provider;
use crate::target::Target;
use crate::transport::Outgoing;

const RESPONSES_KEYS: [&str; 7] = [
    "model",
    "instructions",
    "input",
    "tools",
    "tool_choice",
    "text",
    "reasoning",
];
const ANTHROPIC_KEYS: [&str; 6] = [
    "model",
    "system",
    "messages",
    "tools",
    "tool_choice",
    "output_config",
];
const VERTEX_GEMINI_KEYS: [&str; 4] =
    ["contents", "systemInstruction", "tools", "generationConfig"];
const CHAT_KEYS: [&str; 4] = ["model", "messages", "tools", "tool_choice"];

/// Whether the model is on its maker's own host, where a count is known to be there and to be free.
pub(crate) fn is_counted_by_default(target: &Target) -> bool {
    matches!(
        (target.host, target.provider),
        (Some(Host::OpenAi), Provider::OpenAi | Provider::OpenAiChat)
            | (Some(Host::Anthropic), Provider::Anthropic)
            | (Some(Host::Gemini), Provider::Gemini)
    )
}

impl HttpModel {
    pub(crate) async fn count(&self, request: &ModelRequest) -> Result<u64, ModelError> {
        match self.target.dialect {
            Dialect::Responses => self.count_responses(request).await,
            // OpenAI counts only for Responses, which reads the same text with the same tokenizer.
            Dialect::Chat if self.target.host == Some(Host::OpenAi) => {
                self.count_responses(request).await
            }
            Dialect::Chat => self.tokenize(request).await,
            Dialect::Anthropic => self.count_anthropic(request).await,
            Dialect::Gemini => self.count_gemini(request).await,
        }
    }

    async fn count_responses(&self, request: &ModelRequest) -> Result<u64, ModelError> {
        let body = only(&RESPONSES_KEYS, self.body_in(Dialect::Responses, request));
        let reply = self
            .ask(self.url(&["responses", "input_tokens"]), request, body)
            .await?;
        number(&reply["input_tokens"])
    }

    async fn count_anthropic(&self, request: &ModelRequest) -> Result<u64, ModelError> {
        let mut body = only(&ANTHROPIC_KEYS, self.body_in(Dialect::Anthropic, request));
        let url = if self.target.provider == Provider::Vertex {
            body["model"] = self.target.model.as_str().into();
            self.url(&["models", "count-tokens:rawPredict"])
        } else {
            self.url(&["messages", "count_tokens"])
        };
        number(&self.ask(url, request, body).await?["input_tokens"])
    }

    async fn count_gemini(&self, request: &ModelRequest) -> Result<u64, ModelError> {
        let model = self.target.model.trim_start_matches("models/");
        let mut whole = self.body_in(Dialect::Gemini, request);
        let body = if self.target.provider == Provider::Vertex {
            only(&VERTEX_GEMINI_KEYS, whole)
        } else {
            whole["model"] = format!("models/{model}").into();
            json!({"generateContentRequest": whole})
        };
        let url = self.url(&["models", &format!("{model}:countTokens")]);
        number(&self.ask(url, request, body).await?["totalTokens"])
    }

    /// vLLM tokenizes messages. llama.cpp has the same path for text alone, and another that makes the text.
    async fn tokenize(&self, request: &ModelRequest) -> Result<u64, ModelError> {
        if has_media(request) {
            return Err(unusable("a tokenizer cannot count an image or a document"));
        }
        let chat = only(&CHAT_KEYS, self.body_in(Dialect::Chat, request));
        let tokenize = self.transport.beside_version("tokenize");

        match self.ask(tokenize.clone(), request, chat.clone()).await {
            Ok(reply) if reply["count"].as_u64().is_some_and(|count| count > 0) => {
                return number(&reply["count"]);
            }
            Err(error) if error.kind() != ModelErrorKind::Rejected => return Err(error),
            _ => {}
        }

        let rendered = self
            .ask(
                self.transport.beside_version("apply-template"),
                request,
                chat,
            )
            .await?;
        let text =
            json!({"model": self.target.model, "content": rendered["prompt"], "add_special": true});
        let reply = self.ask(tokenize, request, text).await?;
        number(&reply["tokens"].as_array().map(Vec::len).into())
    }

    fn body_in(&self, dialect: Dialect, request: &ModelRequest) -> Value {
        serde_json::from_str(&dialect.codec().encode(&self.target, request)).unwrap_or_default()
    }

    fn url(&self, path: &[&str]) -> Url {
        self.transport
            .at(&Vec::from_iter(path.iter().map(ToString::to_string)))
    }

    async fn ask(
        &self,
        url: Url,
        request: &ModelRequest,
        body: Value,
    ) -> Result<Value, ModelError> {
        let outgoing = Outgoing {
            url,
            header: self.target.dialect.codec().request_header(request),
            body: body.to_string(),
        };
        let reply = self.transport.post(outgoing).await?;
        // The parser's own words could quote the body.
        serde_json::from_slice(&reply).map_err(|_| unusable("its reply is not JSON"))
    }
}

/// A count endpoint refuses the keys that only a call has.
fn only(keys: &[&str], mut body: Value) -> Value {
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|key, _| keys.contains(&key.as_str()));
    }
    body
}

fn has_media(request: &ModelRequest) -> bool {
    request.messages().iter().any(|message| match message {
        Message::User(parts) => parts.iter().any(|part| part.as_text().is_none()),
        Message::Assistant(_) => false,
    })
}

fn number(value: &Value) -> Result<u64, ModelError> {
    value
        .as_u64()
        .ok_or_else(|| unusable("its reply has no count"))
}

fn unusable(fault: &str) -> ModelError {
    ModelError::new(ModelErrorKind::Rejected, fault)
}
