//! `/v1/chat/completions`.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::content;
use super::drive::{Asked, Asker, Session};
use super::terms::Terms;
use super::turn::{Ending, Piece, Tokens, Turn};
use crate::conversation::{Call, Conversation, Item, text};
use crate::failure::Failure;
use crate::http::{data_event, event_stream};
use crate::team::{Front, Team};

pub(crate) async fn complete(
    State(team): State<Arc<Team>>,
    headers: HeaderMap,
    bytes: Bytes,
) -> Result<Response, Failure> {
    let body: Value = serde_json::from_slice(&bytes).map_err(Failure::not_json)?;
    let asked = Asked {
        terms: Terms::of(&body, &team, team.server.strictness)?,
        conversation: conversation(&body["messages"])?,
        asker: Asker::of(&body),
        caller: team.server.caller_of(Front::Chat, &headers),
        team,
    };
    let streams = body["stream"] == true;
    let streams_usage = body["stream_options"]["include_usage"] == true;
    drop((bytes, body));

    let drive = match asked.give_results().await? {
        Some(drive) => drive,
        None => asked.take_whole(Session::None).await?,
    };
    let completion = Completion {
        id: format!("chatcmpl-{}", drive.follower.job.id),
        created: super::now(),
        model: asked.team.name().into(),
        streams_usage,
    };
    let turn = Turn::new(asked, drive);
    if !streams {
        let (text, ending) = turn.whole().await?;
        return Ok(Json(completion.whole(&text, &ending)).into_response());
    }

    let opening = completion.chunk(json!({"role": "assistant", "content": ""}), None);
    let chunks = turn
        .streamed()
        .await?
        .flat_map(move |piece| stream::iter(completion.chunks(piece)));
    Ok(event_stream(
        stream::iter([opening]).chain(chunks).map(data_event),
    ))
}

fn conversation(messages: &Value) -> Result<Conversation, Failure> {
    let mut items = Vec::new();
    for (at, message) in messages.as_array().into_iter().flatten().enumerate() {
        let place = format!("messages[{at}]");
        if message["role"] == "tool" {
            items.push(Item::Result {
                call: text(&message["tool_call_id"]),
                parts: content::parts(&message["content"], &place)?,
            });
            continue;
        }

        let calls = message["tool_calls"]
            .as_array()
            .map_or(&[][..], |calls| calls);
        match content::message(message, &place)? {
            Item::Assistant(said) if said.is_empty() && !calls.is_empty() => {}
            item => items.push(item),
        }
        items.extend(calls.iter().map(Call::read).map(Item::Call));
    }

    let conversation = Conversation { items };
    if !conversation.awaits_team() {
        let message =
            "`messages` must be a list that ends with a user's message or a tool's result";
        return Err(Failure::invalid(message));
    }
    Ok(conversation)
}

/// What every object of one completion has.
struct Completion {
    id: String,
    created: u64,
    model: String,
    streams_usage: bool,
}

impl Completion {
    fn object(&self, kind: &str, choices: Value, usage: Value) -> Value {
        json!({
            "id": self.id,
            "object": kind,
            "created": self.created,
            "model": self.model,
            "choices": choices,
            "usage": usage,
        })
    }

    fn whole(&self, text: &str, ending: &Ending) -> Value {
        let mut message = json!({"role": "assistant", "content": text, "refusal": null});
        if !ending.calls.is_empty() {
            message["content"] = Value::Null;
            message["tool_calls"] = tool_calls(&ending.calls);
        }
        let choice =
            json!({"index": 0, "message": message, "finish_reason": finish_reason(ending)});
        self.object("chat.completion", json!([choice]), usage(&ending.tokens))
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> String {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
        self.object("chat.completion.chunk", json!([choice]), Value::Null)
            .to_string()
    }

    fn chunks(&self, piece: Piece) -> Vec<String> {
        match piece {
            Piece::Text(text) => vec![self.chunk(json!({"content": text}), None)],
            Piece::Break => vec![self.chunk(json!({"content": "\n\n"}), None)],
            Piece::End(Ok(ending)) => self.last_chunks(&ending),
            Piece::End(Err(failure)) => vec![failure.as_openai().to_string()],
        }
    }

    fn last_chunks(&self, ending: &Ending) -> Vec<String> {
        let mut chunks = Vec::new();
        if !ending.calls.is_empty() {
            chunks.push(self.chunk(json!({"tool_calls": tool_calls(&ending.calls)}), None));
        }
        chunks.push(self.chunk(json!({}), Some(finish_reason(ending))));
        if self.streams_usage {
            let counted = self.object("chat.completion.chunk", json!([]), usage(&ending.tokens));
            chunks.push(counted.to_string());
        }
        chunks.push("[DONE]".into());
        chunks
    }
}

fn tool_calls(calls: &[Call]) -> Value {
    let written = calls.iter().enumerate().map(|(index, call)| {
        let function = json!({"name": call.name, "arguments": call.arguments});
        json!({"index": index, "id": call.id, "type": "function", "function": function})
    });
    written.collect()
}

fn finish_reason(ending: &Ending) -> &'static str {
    if !ending.calls.is_empty() {
        "tool_calls"
    } else if ending.is_cut {
        "length"
    } else {
        "stop"
    }
}

fn usage(tokens: &Tokens) -> Value {
    json!({
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.total(),
        "prompt_tokens_details": {"cached_tokens": tokens.cached},
        "completion_tokens_details": {"reasoning_tokens": tokens.reasoning},
    })
}
