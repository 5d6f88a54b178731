//! Prompts, answers, reasons and tool data on spans. They are recorded only on request, and cut to a size.

use std::sync::Arc;

use serde_json::{Value, json};
use tracing::Span;

use super::content_bytes;
use crate::base::content::{Part, cut};
use crate::conversation::transcript::Entry;
use crate::model::{Message, ModelRequest, Reply, ToolCall};

pub(crate) fn record_text(span: &Span, field: &str, text: &str) {
    if let Some(bytes) = content_bytes(span) {
        span.record(field, &*cut(text, bytes));
    }
}

/// Span attributes hold no maps, so this is JSON text. Each piece gets a share of the size, to keep the JSON whole.
fn record_json(span: &Span, field: &str, pieces: usize, write: impl FnOnce(usize) -> Value) {
    if let Some(bytes) = content_bytes(span) {
        record_text(
            span,
            field,
            &write((bytes * 3 / 4 / pieces.max(1)).max(64)).to_string(),
        );
    }
}

fn text_part(text: &str, bytes: usize) -> Value {
    json!({"type": "text", "content": cut(text, bytes)})
}

fn said<'a>(text: &str, calls: impl Iterator<Item = &'a ToolCall>, bytes: usize) -> Vec<Value> {
    let calls = calls.map(
        |call| json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": cut(&call.arguments, bytes)}),
    );
    (!text.is_empty())
        .then(|| text_part(text, bytes))
        .into_iter()
        .chain(calls)
        .collect()
}

pub(crate) fn record_request(span: &Span, request: &ModelRequest) {
    if content_bytes(span).is_none() {
        return;
    }
    record_json(span, "gen_ai.system_instructions", 1, |bytes| {
        json!([text_part(&request.system, bytes)])
    });
    let pieces = request.messages.iter().map(|message| match message {
        Message::User(parts) => parts.len(),
        Message::Assistant(step) => 1 + 2 * step.tools.len(),
    });
    record_json(span, "gen_ai.input.messages", pieces.sum(), |bytes| {
        let mut messages = Vec::new();
        for message in &request.messages {
            match message {
                Message::User(parts) => {
                    let parts = parts.iter().map(|part| match part {
                        Part::Text(text) => text_part(text, bytes),
                        Part::Image(media) | Part::Document(media) => {
                            json!({"type": "blob", "mime_type": media.media_type()})
                        }
                    });
                    messages.push(json!({"role": "user", "parts": parts.collect::<Value>()}));
                }
                Message::Assistant(step) => {
                    messages.push(json!({"role": "assistant", "parts": said(&step.text, step.tools.iter().map(|tool| &tool.call), bytes)}));
                    messages.extend(step.tools.iter().map(|tool| {
                        json!({"role": "tool", "parts": [{"type": "tool_call_response", "id": tool.id(), "response": cut(&tool.result, bytes)}]})
                    }));
                }
            }
        }
        messages.into()
    });
}

pub(crate) fn record_reply(span: &Span, reply: &Reply) {
    record_json(
        span,
        "gen_ai.output.messages",
        1 + reply.calls.len(),
        |bytes| json!([{"role": "assistant", "parts": said(&reply.text, reply.calls.iter(), bytes), "finish_reason": super::finish_reason(reply)}]),
    );
}

/// What a run or an agent is asked. `text` is called only if content is recorded.
///
/// It is given as plain text too, which is all that Phoenix lists of a trace.
pub(crate) fn record_input(span: &Span, text: impl FnOnce() -> Arc<str>) {
    if content_bytes(span).is_none() {
        return;
    }
    let text = text();
    record_json(
        span,
        "gen_ai.input.messages",
        1,
        |bytes| json!([{"role": "user", "parts": [text_part(&text, bytes)]}]),
    );
    record_text(span, "input.value", &text);
}

/// What it answers.
pub(crate) fn record_output(span: &Span, text: &str) {
    record_json(
        span,
        "gen_ai.output.messages",
        1,
        |bytes| json!([{"role": "assistant", "parts": [text_part(text, bytes)], "finish_reason": "stop"}]),
    );
    record_text(span, "output.value", text);
}

/// The latest request among what an agent is shown, and all that it reads after that.
pub(crate) fn latest_words(shown: &[Entry]) -> Arc<str> {
    let latest = &shown[shown.iter().rposition(Entry::is_user).unwrap_or(0)..];
    let parts = latest.iter().flat_map(|entry| &entry.rendered().parts);
    Vec::from_iter(parts.filter_map(Part::as_text))
        .join("\n")
        .into()
}
