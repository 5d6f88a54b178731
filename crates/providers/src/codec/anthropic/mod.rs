//! Anthropic's Messages API.

mod request;

use std::collections::BTreeMap;

use handoff_runtime::{Finish, ModelError, ModelRequest, Reply, Tokens, ToolCall};
use serde_json::{Value, json};

use super::ending::{Ending, is_stated};
use super::{
    CODE, Codec, Decoder, Gathered, RemoteFile, SEARCH, Seen, Target, append, are_counts,
    argument_text, count, cut_off, items, json_text, set, string,
};
use crate::provider::Provider;

/// The type of a block of our own in a reply's state, which keeps the id of its code's sandbox.
const CONTAINER: &str = "container";

pub(crate) struct Anthropic;

/// The current version refuses sampling settings on every model, and the first takes them where the model does.
fn version(request: &ModelRequest) -> &'static str {
    if request.temperature().or(request.top_p()).is_some() {
        "2023-06-01"
    } else {
        "2026-10-21"
    }
}

impl Codec for Anthropic {
    fn path(&self, target: &Target) -> Vec<String> {
        if target.provider == Provider::Vertex {
            target.raw_predict_path()
        } else {
            vec!["messages".into()]
        }
    }

    fn request_header(&self, request: &ModelRequest) -> Option<(&'static str, &'static str)> {
        Some(("anthropic-version", version(request)))
    }

    fn encode(&self, target: &Target, request: &ModelRequest) -> String {
        json_text(&request::body(target, request))
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<Reading>::default()
    }
}

#[derive(Default)]
struct Reading {
    /// Each block, and the JSON of its input so far.
    blocks: BTreeMap<u64, (Value, String)>,
    /// Running totals, each replacing the last.
    usage: serde_json::Map<String, Value>,
    stop_reason: String,
    explanation: String,
    container: Option<String>,
    has_marker: bool,
}

impl Reading {
    fn start_block(&mut self, index: u64, block: &Seen<'_>, gathered: &mut Gathered<'_, '_>) {
        self.wrote(gathered);
        if string(block.get("type")) == "text" {
            gathered.say(block.get("text"));
        }
        self.blocks.insert(index, (block.into(), String::new()));
    }

    /// A count of output that came earlier is a placeholder or a running total, and must not stand if none follows.
    fn wrote(&mut self, gathered: &mut Gathered<'_, '_>) {
        gathered.wrote();
        self.usage.remove("output_tokens");
    }

    fn delta(&mut self, index: u64, delta: &Seen<'_>, gathered: &mut Gathered<'_, '_>) {
        self.wrote(gathered);
        let (block, input) = self
            .blocks
            .entry(index)
            .or_insert_with(|| (json!({"type": "text"}), String::new()));
        match string(delta.get("type")) {
            "text_delta" => {
                append(block, "text", string(delta.get("text")));
                gathered.say(delta.get("text"));
            }
            "thinking_delta" => append(block, "thinking", string(delta.get("thinking"))),
            "signature_delta" => append(block, "signature", string(delta.get("signature"))),
            "citations_delta" => match block.get_mut("citations").and_then(Value::as_array_mut) {
                Some(known) => known.push(delta.get("citation").into()),
                None => set(
                    block,
                    "citations",
                    Some(vec![Value::from(delta.get("citation"))]),
                ),
            },
            "input_json_delta" => input.push_str(string(delta.get("partial_json"))),
            _ => {}
        }
    }

    /// What a message, or the end of a streamed one, says of itself.
    fn note(&mut self, message: &Seen<'_>, usage: &Seen<'_>) {
        let known = usage
            .iter_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null());
        self.usage
            .extend(known.map(|(key, value)| (key.into(), value.into())));
        if let Some(id) = message.get("container").get("id").as_str() {
            self.container = Some(id.into());
        }
        let reason = string(message.get("stop_reason"));
        if is_stated(reason) {
            self.stop_reason = reason.into();
            self.explanation = string(message.get("stop_details").get("explanation")).into();
        }
    }

    fn ending(&self) -> Ending {
        match self.stop_reason.as_str() {
            "pause_turn" => Ending::Finished(Finish::Paused),
            "refusal" if !self.explanation.is_empty() => Ending::refused(&self.explanation),
            reason => Ending::of(reason),
        }
    }

    fn meter(&mut self, gathered: &mut Gathered<'_, '_>) {
        let usage = Value::Object(std::mem::take(&mut self.usage));
        if !are_counts(&usage["input_tokens"], &usage["output_tokens"]) {
            return;
        }
        gathered.served_at(&usage["service_tier"]);
        gathered.served.is_regional = !matches!(
            string(&usage["inference_geo"]),
            "" | "global" | "not_available"
        );

        // This API counts cached tokens beside the input, and not in it.
        let read = count(&usage["cache_read_input_tokens"]);
        let written = count(&usage["cache_creation_input_tokens"]);
        let input = count(&usage["input_tokens"])
            .saturating_add(read)
            .saturating_add(written);

        let mut hosted = self
            .blocks
            .values()
            .map(|(block, _)| block)
            .filter(|block| block["type"] == "server_tool_use");
        let ran_code = hosted.any(|block| string(&block["name"]).ends_with("code_execution"));
        let tokens = Tokens::new(input, count(&usage["output_tokens"]))
            .with_cache(read, written)
            .with_reasoning(count(&usage["output_tokens_details"]["thinking_tokens"]))
            .with_uses(CODE, ran_code.into())
            .with_uses(
                SEARCH,
                count(&usage["server_tool_use"]["web_search_requests"]),
            );
        gathered.meter(tokens);
    }

    /// Puts each streamed input into its block, and gives the calls that are ours to run.
    fn calls(&mut self) -> Vec<ToolCall> {
        let mut calls = Vec::new();
        for (block, streamed) in self.blocks.values_mut() {
            let is_call = block["type"] == "tool_use";
            if !is_call && block["input"].is_null() {
                continue;
            }
            let arguments = if streamed.is_empty() {
                argument_text(&block["input"])
            } else {
                std::mem::take(streamed)
            };
            set(
                block,
                "input",
                serde_json::from_str::<Value>(&arguments).ok(),
            );
            if is_call {
                calls.push(ToolCall::new(
                    string(&block["id"]),
                    string(&block["name"]),
                    arguments,
                ));
            }
        }
        calls
    }
}

impl Decoder for Reading {
    fn event(
        &mut self,
        event: &Seen<'_>,
        gathered: &mut Gathered<'_, '_>,
    ) -> Result<(), ModelError> {
        match string(event.get("type")) {
            "message_start" => {
                let message = event.get("message");
                gathered.began();
                gathered.origin(message.get("id"), message.get("model"));
                self.note(message, message.get("usage"));
                self.usage.remove("output_tokens");
            }
            "content_block_start" => self.start_block(
                count(event.get("index")),
                event.get("content_block"),
                gathered,
            ),
            "content_block_delta" => {
                self.delta(count(event.get("index")), event.get("delta"), gathered)
            }
            "message_delta" => self.note(event.get("delta"), event.get("usage")),
            "message_stop" => self.has_marker = true,
            kind if kind == "error" || !event.get("error").is_null() => {
                return Err(gathered.failure(event));
            }
            _ => {}
        }
        Ok(())
    }

    fn whole(
        &mut self,
        message: &Seen<'_>,
        gathered: &mut Gathered<'_, '_>,
    ) -> Result<(), ModelError> {
        gathered.origin(message.get("id"), message.get("model"));
        for (index, block) in (0..).zip(items(message.get("content"))) {
            self.start_block(index, block, gathered);
        }
        if !message.get("error").is_null() {
            return Err(gathered.failure(message));
        }
        self.note(message, message.get("usage"));
        self.has_marker = message.get("content").is_array();
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.has_marker
    }

    fn lacks_only_its_marker(&self, _: &Gathered<'_, '_>) -> bool {
        !self.stop_reason.is_empty() && self.usage.contains_key("output_tokens")
    }

    fn files(&self) -> Vec<RemoteFile> {
        let outputs = self
            .blocks
            .values()
            .flat_map(|(block, _)| items(&block["content"]["content"]));
        let file = |output: &Value| {
            Some(RemoteFile {
                name: None,
                path: vec!["files".into(), output["file_id"].as_str()?.into()],
            })
        };
        outputs.filter_map(file).collect()
    }

    fn finish(mut self: Box<Self>, mut gathered: Gathered<'_, '_>) -> Result<Reply, ModelError> {
        if !self.has_marker && self.stop_reason.is_empty() {
            return Err(cut_off());
        }
        self.meter(&mut gathered);
        for citation in self
            .blocks
            .values()
            .flat_map(|(block, _)| items(&block["citations"]))
        {
            gathered.cite(&citation["url"], &citation["title"]);
        }
        let ending = self.ending();
        let calls = self.calls();

        let blocks = self.blocks.into_values().map(|(block, _)| block);
        let blocks: Vec<Value> = blocks
            .chain(
                self.container
                    .map(|id| json!({"type": CONTAINER, "id": id})),
            )
            .collect();
        let is_plain = blocks
            .iter()
            .all(|block| matches!(string(&block["type"]), "text" | "tool_use"));
        let has_state = !is_plain || ending == Ending::Finished(Finish::Paused);
        gathered.reply(ending, calls, has_state.then(|| blocks.into()))
    }
}
