//! A response's object, and the events that build it up.

use serde_json::{Value, json};

use super::previous::ResponseId;
use crate::conversation::Call;
use crate::failure::Failure;
use crate::openai::turn::{Ending, Piece, Tokens};

pub(super) struct Writer {
    id: ResponseId,
    /// With no output.
    response: Value,
    output: Vec<Value>,
    /// The text of the message that is being written.
    open: Option<String>,
    events: Vec<Value>,
    sequence: u64,
}

impl Writer {
    pub(super) fn new(id: ResponseId, model: &str, asked: &Value) -> Self {
        let given = |key: &str, default: Value| {
            asked
                .get(key)
                .filter(|value| !value.is_null())
                .cloned()
                .unwrap_or(default)
        };
        let response = json!({
            "id": id.write("resp"),
            "object": "response",
            "created_at": crate::openai::now(),
            "model": model,
            "status": "in_progress",
            "error": null,
            "incomplete_details": null,
            "output": [],
            "usage": null,
            "instructions": asked["instructions"],
            "max_output_tokens": asked["max_output_tokens"],
            "previous_response_id": asked["previous_response_id"],
            "metadata": given("metadata", json!({})),
            "parallel_tool_calls": given("parallel_tool_calls", json!(true)),
            "store": given("store", json!(true)),
            "text": given("text", json!({"format": {"type": "text"}})),
            "tool_choice": given("tool_choice", json!("auto")),
            "tools": given("tools", json!([])),
        });
        Self {
            id,
            response,
            output: Vec::new(),
            open: None,
            events: Vec::new(),
            sequence: 0,
        }
    }

    pub(super) fn whole(mut self, text: String, ending: Ending) -> Value {
        if !text.is_empty() {
            self.write(&text);
        }
        self.complete(&ending);
        self.response
    }

    pub(super) fn opening(&mut self) -> Vec<Value> {
        self.send_response("response.created");
        self.send_response("response.in_progress");
        std::mem::take(&mut self.events)
    }

    pub(super) fn events(&mut self, piece: Piece) -> Vec<Value> {
        match piece {
            Piece::Text(text) => self.write(&text),
            Piece::Break => self.close_message("completed"),
            Piece::End(Ok(ending)) => {
                let status = self.complete(&ending);
                self.send_response(&format!("response.{status}"));
            }
            Piece::End(Err(failure)) => self.fail(&failure),
        }
        std::mem::take(&mut self.events)
    }

    fn send(&mut self, kind: &str, mut event: Value) {
        event["type"] = kind.into();
        event["sequence_number"] = self.sequence.into();
        self.sequence += 1;
        self.events.push(event);
    }

    fn send_response(&mut self, kind: &str) {
        self.send(kind, json!({"response": self.response}));
    }

    fn send_item(&mut self, kind: &str, item: &Value) {
        self.send(
            kind,
            json!({"output_index": self.output.len(), "item": item}),
        );
    }

    fn send_of_text(&mut self, kind: &str, mut event: Value) {
        event["item_id"] = self.message_id().into();
        event["output_index"] = self.output.len().into();
        event["content_index"] = 0.into();
        self.send(kind, event);
    }

    fn finish_item(&mut self, item: Value) {
        self.send_item("response.output_item.done", &item);
        self.output.push(item);
    }

    fn message_id(&self) -> String {
        format!("{}_{}", self.id.write("msg"), self.output.len())
    }

    fn message(&self, status: &str, content: Value) -> Value {
        json!({"id": self.message_id(), "type": "message", "role": "assistant", "status": status, "content": content})
    }

    fn write(&mut self, text: &str) {
        if self.open.is_none() {
            self.send_item(
                "response.output_item.added",
                &self.message("in_progress", json!([])),
            );
            self.send_of_text(
                "response.content_part.added",
                json!({"part": text_part("")}),
            );
        }
        self.open.get_or_insert_default().push_str(text);
        self.send_of_text(
            "response.output_text.delta",
            json!({"delta": text, "logprobs": []}),
        );
    }

    fn close_message(&mut self, status: &str) {
        let Some(text) = self.open.take() else {
            return;
        };
        self.send_of_text(
            "response.output_text.done",
            json!({"text": text, "logprobs": []}),
        );
        self.send_of_text(
            "response.content_part.done",
            json!({"part": text_part(&text)}),
        );
        self.finish_item(self.message(status, json!([text_part(&text)])));
    }

    fn call(&mut self, call: &Call) {
        let id = call.id.replacen("call", "fc", 1);
        let item = |status: &str, arguments: &str| json!({"id": id, "type": "function_call", "status": status, "call_id": call.id, "name": call.name, "arguments": arguments});
        let at = self.output.len();

        self.send_item("response.output_item.added", &item("in_progress", ""));
        self.send(
            "response.function_call_arguments.delta",
            json!({"item_id": id, "output_index": at, "delta": call.arguments}),
        );
        self.send(
            "response.function_call_arguments.done",
            json!({"item_id": id, "output_index": at, "name": call.name, "arguments": call.arguments}),
        );
        self.finish_item(item("completed", &call.arguments));
    }

    /// Gives the response's last status.
    fn complete(&mut self, ending: &Ending) -> &'static str {
        let status = if ending.is_cut {
            "incomplete"
        } else {
            "completed"
        };
        // Clients wait for a message or a call, so an empty answer is an empty message.
        if self.open.is_none() && ending.calls.is_empty() {
            self.write("");
        }
        self.close_message(status);
        for call in &ending.calls {
            self.call(call);
        }

        self.response["status"] = status.into();
        self.response["output"] = std::mem::take(&mut self.output).into();
        self.response["usage"] = usage(&ending.tokens);
        if ending.is_cut {
            self.response["incomplete_details"] = json!({"reason": "max_output_tokens"});
        }
        status
    }

    /// Some clients read the error's fields from the event, and some from its `error`.
    fn fail(&mut self, failure: &Failure) {
        let mut event = failure.as_openai();
        for key in ["code", "message", "param"] {
            event[key] = event["error"][key].clone();
        }
        self.response["status"] = "failed".into();
        self.response["error"] = json!({"code": event["code"], "message": event["message"]});

        self.send("error", event);
        self.send_response("response.failed");
    }
}

fn text_part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})
}

fn usage(tokens: &Tokens) -> Value {
    json!({
        "input_tokens": tokens.input,
        "output_tokens": tokens.output,
        "total_tokens": tokens.total(),
        "input_tokens_details": {"cached_tokens": tokens.cached},
        "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
    })
}
