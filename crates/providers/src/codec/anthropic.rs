//! Anthropic's Messages API.

use std::collections::BTreeMap;

use handoff_runtime::{
    Draft, Finish, Message, ModelError, ModelErrorKind, ModelRequest, Part, Reply, Round, Tokens, ToolCall,
};
use serde_json::{Value, json};

use super::ids::Ids;
use super::{
    CODE, Codec, Decoder, Gathered, RemoteFile, SEARCH, Seen, Target, append, are_counts, argument_object,
    argument_text, count, cut_off, items, json_text, object_schema, set, set_list, string,
};
use crate::failure;

/// These answer a forced tool choice with an error. The runtime finds out about others at the cost of one refused call.
const NEVER_FORCED: [&str; 6] = [
    "claude-sonnet-5-5",
    "claude-sonnet-5-6",
    "claude-opus-5-5",
    "claude-opus-5-6",
    "claude-fable-5",
    "claude-mythos-5",
];

pub(crate) struct Anthropic;

impl Codec for Anthropic {
    fn path(&self, _: &Target) -> Vec<String> {
        vec!["messages".into()]
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        key.map(|key| ("x-api-key", key.to_owned())).into_iter().collect()
    }

    /// The current version refuses sampling settings on every model, and the first takes them where the model does.
    fn request_header(&self, request: &ModelRequest) -> Option<(&'static str, &'static str)> {
        Some((
            "anthropic-version",
            if request.temperature().or(request.top_p()).is_some() { "2023-06-01" } else { "2026-10-21" },
        ))
    }

    fn encode(&self, target: &Target, request: &ModelRequest) -> String {
        let mut turns = turns(request);
        let mut system = json!({"type": "text", "text": request.system()});
        // One mark keeps the tools and instructions for other runs, and one the conversation for this agent's next call.
        for block in turns.last_mut().and_then(|(_, blocks)| blocks.last_mut()).into_iter().chain([&mut system]) {
            set(block, "cache_control", target.prompt_cache.then(|| json!({"type": "ephemeral"})));
        }
        let mut body =
            json!({"model": target.model, "max_tokens": request.max_output_tokens(), "stream": target.stream});
        set(&mut body, "system", (!request.system().trim().is_empty()).then(|| vec![system]));
        body["messages"] = turns
            .into_iter()
            .map(|(role, blocks)| Value::from_iter([("role", Value::from(role)), ("content", blocks.into())]))
            .collect();
        let tools = request.tools().iter().map(
            |tool| json!({"name": tool.name(), "description": tool.description(), "input_schema": tool.parameters()}),
        );
        let hosted = request.hosted_tools().map(|(tool, uses)| match tool {
            CODE => json!({"type": "code_execution_20260120", "name": "code_execution"}),
            _ => json!({"type": "web_search_20260318", "name": tool, "max_uses": uses}),
        });
        set_list(&mut body, "tools", tools.chain(hosted));
        let is_forced = request.tool_required() && !NEVER_FORCED.iter().any(|family| target.model.starts_with(family));
        set(&mut body, "tool_choice", is_forced.then(|| json!({"type": "any"})));
        let mut output = json!({});
        set(
            &mut output,
            "format",
            object_schema(request).and_then(closed).map(|schema| json!({"type": "json_schema", "schema": schema})),
        );
        set(&mut output, "effort", request.effort());
        set(&mut body, "output_config", Some(output).filter(|output| *output != json!({})));
        set(&mut body, "temperature", request.temperature());
        set(&mut body, "top_p", request.top_p());
        json_text(&body)
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<Reading>::default()
    }
}

/// Turns that alternate: results open the user's next turn, ahead of any text.
fn turns(request: &ModelRequest) -> Vec<(&'static str, Vec<Value>)> {
    let (mut turns, mut ids) = (Vec::<(&str, Vec<Value>)>::new(), Ids::common());
    let mut add = |role: &'static str, blocks: Vec<Value>| match turns.last_mut() {
        Some((last, known)) if *last == role => known.extend(blocks),
        _ if blocks.is_empty() => {}
        _ => turns.push((role, blocks)),
    };
    for message in request.messages() {
        match message {
            Message::User(parts) => add("user", parts.iter().map(block).collect()),
            Message::Assistant(round) => {
                let ids: Vec<String> = round.tools().iter().map(|tool| ids.next(tool.id())).collect();
                add("assistant", own_blocks(round, &ids));
                let results = round.tools().iter().zip(&ids).map(|(tool, id)| {
                    json!({"type": "tool_result", "tool_use_id": id, "content": tool.result(), "is_error": tool.is_error()})
                });
                add("user", results.collect());
            }
        }
    }
    turns
}

fn block(part: &Part) -> Value {
    let source = |media: &handoff_runtime::Media| json!({"type": "base64", "media_type": media.media_type(), "data": media.base64()});
    match part {
        Part::Image(media) => json!({"type": "image", "source": source(media)}),
        Part::Document(media) => json!({"type": "document", "source": source(media), "title": media.name()}),
        text => json!({"type": "text", "text": text.as_text()}),
    }
}

/// With thinking or hosted tools, the reply's blocks go back unchanged and in order.
fn own_blocks(round: &Round, ids: &[String]) -> Vec<Value> {
    let mut calls =
        round.tools().iter().zip(ids).map(
            |(tool, id)| json!({"type": "tool_use", "id": id, "name": tool.name(), "input": argument_object(tool)}),
        );
    let plain = json!([{"type": "text", "text": round.text()}]);
    let kept = items(round.reasoning().unwrap_or(&plain)).iter().filter_map(|block| match string(&block["type"]) {
        "tool_use" => calls.next(),
        "text" if string(&block["text"]).trim().is_empty() => None,
        _ => Some(block.clone()),
    });
    let kept: Vec<Value> = kept.collect();
    kept.into_iter().chain(calls).collect()
}

/// The schema in the subset that this API enforces, if it can be put so. The runtime checks the rest.
fn closed(schema: &Value) -> Option<Value> {
    let mut kept = serde_json::Map::new();
    for (key, value) in schema.as_object()? {
        let value = match key.as_str() {
            "type" | "enum" | "const" | "required" | "description" => value.clone(),
            "items" => closed(value)?,
            "anyOf" | "oneOf" => items(value).iter().map(closed).collect::<Option<_>>()?,
            "properties" => Value::Object(
                value
                    .as_object()?
                    .iter()
                    .map(|(name, inner)| Some((name.clone(), closed(inner)?)))
                    .collect::<Option<_>>()?,
            ),
            "$ref" | "allOf" | "patternProperties" | "prefixItems" => return None,
            _ => continue,
        };
        kept.insert(if key == "oneOf" { "anyOf".into() } else { key.clone() }, value);
    }
    if schema["type"] == "object" || items(&schema["type"]).contains(&"object".into()) {
        kept.get("properties")?;
        kept.insert("additionalProperties".into(), false.into());
    }
    ["type", "enum", "const", "anyOf"].iter().any(|key| kept.contains_key(*key)).then(|| kept.into())
}

#[derive(Default)]
struct Reading {
    gathered: Gathered,
    /// Each block, and the JSON of its input so far.
    blocks: BTreeMap<u64, (Value, String)>,
    /// Running totals, each replacing the last.
    usage: serde_json::Map<String, Value>,
    stop_reason: String,
    explanation: String,
    has_ended: bool,
}

impl Reading {
    fn start_block(&mut self, index: u64, block: &Seen<'_>, draft: &mut Draft<'_>) {
        if string(block.get("type")) == "text" {
            self.gathered.say(block.get("text"), draft);
        }
        self.blocks.insert(index, (block.into(), String::new()));
    }

    fn delta(&mut self, index: u64, delta: &Seen<'_>, draft: &mut Draft<'_>) {
        let (block, input) = self.blocks.entry(index).or_insert_with(|| (json!({"type": "text"}), String::new()));
        match string(delta.get("type")) {
            "text_delta" => {
                append(block, "text", string(delta.get("text")));
                self.gathered.say(delta.get("text"), draft);
            }
            "thinking_delta" => append(block, "thinking", string(delta.get("thinking"))),
            "signature_delta" => append(block, "signature", string(delta.get("signature"))),
            "citations_delta" => match block.get_mut("citations").and_then(Value::as_array_mut) {
                Some(known) => known.push(delta.get("citation").into()),
                None => set(block, "citations", Some(vec![Value::from(delta.get("citation"))])),
            },
            "input_json_delta" => input.push_str(string(delta.get("partial_json"))),
            _ => {}
        }
    }

    fn ending(&mut self, ending: &Seen<'_>, usage: &Seen<'_>) {
        let known = usage.iter_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        self.usage.extend(known.map(|(key, value)| (key.into(), value.into())));
        if let Some(reason) = ending.get("stop_reason").as_str() {
            (self.stop_reason, self.explanation) =
                (reason.into(), string(ending.get("stop_details").get("explanation")).into());
        }
    }
}

impl Decoder for Reading {
    fn event(&mut self, event: &Seen<'_>, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        match string(event.get("type")) {
            "message_start" => {
                self.gathered.origin(event.get("message").get("id"), event.get("message").get("model"));
                self.ending(event.get("message"), event.get("message").get("usage"));
                // This early figure is a placeholder, and must not stand if no total follows.
                self.usage.remove("output_tokens");
            }
            "content_block_start" => self.start_block(count(event.get("index")), event.get("content_block"), draft),
            "content_block_delta" => self.delta(count(event.get("index")), event.get("delta"), draft),
            "message_delta" => self.ending(event.get("delta"), event.get("usage")),
            "message_stop" => self.has_ended = true,
            kind if kind == "error" || !event.get("error").is_null() => {
                return Err(failure::in_reply(&event.into(), None));
            }
            _ => {}
        }
        Ok(())
    }

    fn whole(&mut self, message: &Seen<'_>, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        if !message.get("error").is_null() {
            return Err(failure::in_reply(&message.into(), None));
        }
        self.gathered.origin(message.get("id"), message.get("model"));
        (0..).zip(items(message.get("content"))).for_each(|(index, block)| self.start_block(index, block, draft));
        self.ending(message, message.get("usage"));
        self.has_ended = message.get("content").is_array();
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn files(&self) -> Vec<RemoteFile> {
        let outputs = self.blocks.values().flat_map(|(block, _)| items(&block["content"]["content"]));
        let file = |output: &Value| {
            Some(RemoteFile { name: None, path: vec!["files".into(), output["file_id"].as_str()?.into()] })
        };
        outputs.filter_map(file).collect()
    }

    fn finish(self: Box<Self>) -> Result<Reply, ModelError> {
        let Self { mut gathered, mut blocks, usage, stop_reason, explanation, has_ended } = *self;
        if !has_ended {
            return Err(cut_off());
        }
        let usage = Value::Object(usage);
        let hosted = || blocks.values().map(|(block, _)| block).filter(|block| block["type"] == "server_tool_use");
        let ran_code = hosted().any(|block| string(&block["name"]).ends_with("code_execution"));
        let cited = blocks.values().flat_map(|(block, _)| items(&block["citations"]));
        cited.for_each(|citation| gathered.cite(&citation["url"], &citation["title"]));
        if are_counts(&usage["input_tokens"], &usage["output_tokens"]) {
            // This API counts cached tokens beside the input, and not in it.
            let (read, written) =
                (count(&usage["cache_read_input_tokens"]), count(&usage["cache_creation_input_tokens"]));
            let tokens = Tokens::new(
                count(&usage["input_tokens"]).saturating_add(read).saturating_add(written),
                count(&usage["output_tokens"]),
            )
            .with_cache(read, written)
            .with_reasoning(count(&usage["output_tokens_details"]["thinking_tokens"]))
            .with_uses(CODE, ran_code.into())
            .with_uses(SEARCH, count(&usage["server_tool_use"]["web_search_requests"]));
            gathered.meter(tokens);
        }
        let unusable = |kind| (kind, format!("the reply ended with the stop reason `{stop_reason}`"));
        let finish = match stop_reason.as_str() {
            "max_tokens" => Ok(Finish::Length),
            "refusal" => Ok(Finish::Refusal(if explanation.is_empty() {
                "the model declined the request".into()
            } else {
                explanation
            })),
            "model_context_window_exceeded" => Err(unusable(ModelErrorKind::ContextOverflow)),
            "schema_enforcement_failed" => Err(unusable(ModelErrorKind::Server)),
            "pause_turn" => Ok(Finish::Paused),
            _ => Ok(Finish::Complete),
        };
        let finish = match finish {
            Ok(finish) => finish,
            Err((kind, message)) => return Err(gathered.fault(kind, message)),
        };
        let mut calls = Vec::new();
        for (block, streamed) in
            blocks.values_mut().filter(|(block, _)| !block["input"].is_null() || block["type"] == "tool_use")
        {
            let arguments = if streamed.is_empty() { argument_text(&block["input"]) } else { std::mem::take(streamed) };
            set(block, "input", serde_json::from_str::<Value>(&arguments).ok());
            calls.extend(
                (block["type"] == "tool_use")
                    .then(|| ToolCall::new(string(&block["id"]), string(&block["name"]), arguments)),
            );
        }
        let is_plain = blocks.values().all(|(block, _)| matches!(string(&block["type"]), "text" | "tool_use"));
        let has_state = !is_plain || finish == Finish::Paused;
        Ok(gathered.reply(calls, finish, has_state.then(|| blocks.into_values().map(|(block, _)| block).collect())))
    }
}
