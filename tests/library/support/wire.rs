//! Replies as servers really send them, each in one piece and as a stream, and runs against them.

use axum::response::Response;
use handoff::providers::{HttpModel, HttpModelBuilder, Provider};
use handoff::testing::ScriptedModel;
use handoff::{Agent, Limits, ModelConfig, Price, Report, Request, RunError, Usd};
use serde_json::{Value, json};

use super::mock::{self, Mock, Received};
use super::{Mode, dialects, runtime};

#[derive(Clone)]
pub struct Wire {
    pub status: u16,
    pub whole: Value,
    pub events: Vec<Value>,
}

pub fn usage(input: u64, output: u64) -> Value {
    json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output})
}

pub fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta}]})
}

pub fn finish(reason: &str) -> Value {
    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
}

impl Wire {
    /// A Chat Completions reply, whose text is streamed three characters at a time.
    pub fn chat(text: &str, reason: &str, usage: Value) -> Self {
        let characters: Vec<char> = text.chars().collect();
        let pieces = characters
            .chunks(3)
            .map(|piece| delta(json!({"content": String::from_iter(piece)})));
        let end = [
            finish(reason),
            json!({"choices": [], "usage": usage}),
            json!("[DONE]"),
        ];
        Self {
            status: 200,
            whole: json!({"choices": [{"message": {"content": text}, "finish_reason": reason}], "usage": usage}),
            events: pieces.chain(end).collect(),
        }
    }

    pub fn says(text: &str) -> Self {
        Self::chat(text, "stop", usage(100, 10))
    }

    pub fn claude(content: Value, reason: &str, usage: Value) -> Self {
        let blocks = content.as_array().unwrap().iter().enumerate();
        let blocks =
            blocks.map(|(index, block)| json!({"type": "content_block_start", "index": index, "content_block": block}));
        let start = json!({"type": "message_start", "message": {}});
        let end = [
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
            json!({"type": "message_stop"}),
        ];
        Self {
            status: 200,
            whole: json!({"content": content, "stop_reason": reason, "usage": usage}),
            events: [start].into_iter().chain(blocks).chain(end).collect(),
        }
    }

    /// A reply of Gemini, or an error inside a 200, which is the same in both forms.
    pub fn event(body: Value) -> Self {
        Self {
            status: 200,
            whole: body.clone(),
            events: vec![body],
        }
    }

    pub fn gemini(parts: Value, reason: &str, usage: Value) -> Self {
        Self::event(
            json!({"candidates": [{"content": {"parts": parts}, "finishReason": reason}], "usageMetadata": usage}),
        )
    }

    pub fn responses(outcome: &str, response: Value) -> Self {
        let events = vec![
            json!({"type": "response.created"}),
            json!({"type": format!("response.{outcome}"), "response": response}),
        ];
        Self {
            status: 200,
            whole: response,
            events,
        }
    }

    /// A stream that is sent however the request asks.
    pub fn stream(events: impl IntoIterator<Item = Value>) -> Self {
        Self {
            status: 200,
            whole: Value::Null,
            events: events.into_iter().collect(),
        }
    }

    pub fn error(status: u16, body: Value) -> Self {
        Self {
            status,
            whole: body,
            events: Vec::new(),
        }
    }

    pub fn respond(&self, request: &Received) -> Response {
        let wants_stream = request.body["stream"] == true || request.uri.contains("alt=sse");
        if self.status == 200 && (wants_stream || self.whole.is_null()) {
            mock::events(&self.events)
        } else {
            mock::json(self.status, self.whole.clone())
        }
    }
}

/// A server that gives these replies in order, the last one for ever.
pub async fn serving(replies: impl IntoIterator<Item = Wire>) -> Mock {
    let replies: Vec<Wire> = replies.into_iter().collect();
    Mock::start(move |request, number| replies[number.min(replies.len() - 1)].respond(request))
        .await
}

/// A model at an address of some company's, whose requests all go to the mock, which stands as its proxy.
pub fn hosted_at(url: &str, provider: Provider, name: &str, mock: &Mock) -> HttpModelBuilder {
    assert!(url.starts_with("http://"));
    HttpModel::builder(provider, name)
        .base_url(url)
        .proxy(&mock.url)
        .api_key(dialects::KEY)
}

impl Mode {
    pub fn config(self, model: HttpModelBuilder) -> ModelConfig {
        model
            .stream(matches!(self, Self::Streamed))
            .build()
            .unwrap()
            .into()
    }

    /// A model behind the mock at $3 and $15 a million tokens.
    pub fn model(self, provider: Provider, mock: &Mock) -> ModelConfig {
        self.config(dialects::model(provider, mock))
            .price(Price::new(Usd::dollars(3), Usd::dollars(15)))
    }

    pub async fn call(
        self,
        agents: impl IntoIterator<Item = Agent>,
        model: ModelConfig,
        limits: Limits,
    ) -> Result<Report, RunError> {
        self.run(
            &runtime(agents, model, limits),
            &ScriptedModel::new(),
            Request::new("Two words"),
        )
        .await
    }
}
