//! Anthropic's Messages API.

mod request;

use std::collections::HashMap;

use handoff_runtime::{Finish, ModelError, ModelRequest, Reply, Tokens, ToolCall};
use serde_json::{Value, json};

use super::ending::{StatedEnd, is_stated};
use super::repeats::distinct_calls;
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
        Box::<AnthropicDecoder>::default()
    }
}

struct Block {
    content: Value,
    /// The JSON of its input so far.
    streamed_input: String,
}

impl Block {
    fn as_call(&self) -> Option<ToolCall> {
        let content = &self.content;
        if content["type"] != "tool_use" {
            return None;
        }
        let arguments = if self.streamed_input.is_empty() {
            argument_text(&content["input"])
        } else {
            self.streamed_input.clone()
        };
        Some(ToolCall::new(
            string(&content["id"]),
            string(&content["name"]),
            arguments,
        ))
    }

    /// The block as it is in a reply that was not streamed.
    fn into_whole(mut self) -> Value {
        let input = serde_json::from_str::<Value>(&self.streamed_input).ok();
        set(&mut self.content, "input", input);
        self.content
    }
}

#[derive(Default)]
struct AnthropicDecoder {
    blocks: Vec<Block>,
    /// Where the latest block with each index is. Some gateways give every block the same one.
    places: HashMap<u64, usize>,
    /// Running totals, each replacing the last.
    usage: serde_json::Map<String, Value>,
    stop_reason: String,
    explanation: String,
    container: Option<String>,
    has_marker: bool,
}

impl AnthropicDecoder {
    fn start_block(&mut self, index: u64, block: &Seen<'_>, gathered: &mut Gathered<'_, '_>) {
        self.wrote(gathered);
        if string(block.get("type")) == "text" {
            gathered.say(block.get("text"));
        }
        let content = Value::from(block);
        let is_started_twice = self.places.get(&index).is_some_and(|&place| {
            let known = &self.blocks[place];
            known.streamed_input.is_empty() && known.content == content
        });
        if !is_started_twice || string(&content["id"]).is_empty() {
            self.add_block(index, content);
        }
    }

    /// Gives the new block's place.
    fn add_block(&mut self, index: u64, content: Value) -> usize {
        let place = self.blocks.len();
        self.places.insert(index, place);
        self.blocks.push(Block {
            content,
            streamed_input: String::new(),
        });
        place
    }

    fn contents(&self) -> impl Iterator<Item = &Value> {
        self.blocks.iter().map(|block| &block.content)
    }

    /// A count of output that came earlier is a placeholder or a running total, and must not stand if none follows.
    fn wrote(&mut self, gathered: &mut Gathered<'_, '_>) {
        gathered.wrote();
        self.usage.remove("output_tokens");
        // Nor was the reply complete, if it said so.
        if !self.stop_reason.is_empty() && self.ending().is_sound() {
            self.stop_reason.clear();
        }
    }

    fn delta(&mut self, index: u64, delta: &Seen<'_>, gathered: &mut Gathered<'_, '_>) {
        self.wrote(gathered);
        let place = match self.places.get(&index) {
            Some(&place) => place,
            None => self.add_block(index, json!({"type": "text"})),
        };
        let Block {
            content: block,
            streamed_input: input,
        } = &mut self.blocks[place];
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

    fn ending(&self) -> StatedEnd {
        match self.stop_reason.as_str() {
            "pause_turn" => StatedEnd::Finished(Finish::Paused),
            "refusal" if !self.explanation.is_empty() => StatedEnd::refused(&self.explanation),
            reason => StatedEnd::of(reason),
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
            .contents()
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
}

impl Decoder for AnthropicDecoder {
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
            .contents()
            .flat_map(|block| items(&block["content"]["content"]));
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
        for citation in self.contents().flat_map(|block| items(&block["citations"])) {
            gathered.cite(&citation["url"], &citation["title"]);
        }
        let ending = self.ending();
        let calls = distinct_calls(&mut self.blocks, Block::as_call);

        let blocks = self.blocks.into_iter().map(Block::into_whole);
        let blocks: Vec<Value> = blocks
            .chain(
                self.container
                    .map(|id| json!({"type": CONTAINER, "id": id})),
            )
            .collect();
        let is_plain = blocks
            .iter()
            .all(|block| matches!(string(&block["type"]), "text" | "tool_use"));
        let has_state = !is_plain || ending == StatedEnd::Finished(Finish::Paused);
        gathered.reply(ending, calls, has_state.then(|| blocks.into()))
    }
}
