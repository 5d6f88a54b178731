//! Chat Completions, as OpenAI, Mistral, Ollama and the many compatible servers speak it.

use std::collections::HashMap;

use handoff_runtime::{
    Draft, Finish, Message, ModelError, ModelErrorKind, ModelRequest, Part, Reply, Step, Tokens, ToolCall,
};
use serde_json::{Value, json};

use super::ids::Ids;
use super::{
    BRIDGE, Codec, Decoder, Gathered, Target, append, are_counts, argument_text, count, cut_off, data_url, items,
    object_schema, set, string,
};
use crate::failure;
use crate::provider::Provider;

pub(crate) struct Chat;

/// Only OpenAI's own models insist on the newer cap field, and several other servers silently ignore it.
fn is_openai(target: &Target) -> bool {
    let is_its_model =
        ["gpt-4", "gpt-5", "gpt-6", "o1", "o3", "o4"].iter().any(|family| target.model.starts_with(family));
    let is_azure = target.host.ends_with(".azure.com") && !target.model.to_lowercase().contains("stral");
    target.provider == Provider::OpenAiChat && (target.host == "api.openai.com" || is_azure || is_its_model)
}

impl Codec for Chat {
    fn path(&self, _: &Target) -> Vec<String> {
        vec!["chat".into(), "completions".into()]
    }

    fn encode(&self, target: &Target, request: &ModelRequest) -> Value {
        let (is_mistral, has_tools) = (target.provider == Provider::Mistral, !request.tools().is_empty());
        let mut body = json!({"model": target.model});
        body["messages"] = messages(target, request).into();
        body[if is_openai(target) { "max_completion_tokens" } else { "max_tokens" }] =
            request.max_output_tokens().into();
        body["stream"] = target.stream.into();
        set(&mut body, "stream_options", (target.stream && !is_mistral).then(|| json!({"include_usage": true})));
        let tools = request.tools().iter().map(|tool| {
            json!({"type": "function", "function": {"name": tool.name(), "description": tool.description(), "parameters": tool.parameters()}})
        });
        set(&mut body, "tools", has_tools.then(|| tools.collect::<Value>()));
        set(&mut body, "tool_choice", (request.tool_required() && !target.is_deepseek()).then_some("required"));
        // Elsewhere a response format is a grammar, which would rule out calling a tool.
        let format = object_schema(request).filter(|_| !has_tools || is_openai(target)).map(|schema| {
            match target.is_deepseek() {
                true => json!({"type": "json_object"}),
                false => {
                    json!({"type": "json_schema", "json_schema": {"name": "output", "schema": schema, "strict": false}})
                }
            }
        });
        set(&mut body, "response_format", format);
        set(&mut body, "temperature", request.temperature());
        set(&mut body, "top_p", request.top_p());
        set(&mut body, "reasoning_effort", request.effort());
        body
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::new(Reading { state: json!({}), ..Reading::default() })
    }
}

fn messages(target: &Target, request: &ModelRequest) -> Vec<Value> {
    let is_mistral = target.provider == Provider::Mistral;
    // Mistral's models bring their rules on ids and order to whoever hosts them.
    let is_strict = is_mistral || target.model.to_lowercase().contains("stral");
    let mut ids = if is_strict { Ids::mistral() } else { Ids::common() };
    let mut messages = vec![json!({"role": "system", "content": request.system()})];
    for message in request.messages() {
        match message {
            Message::User(parts) => {
                if is_strict && messages.last().is_some_and(|last| last["role"] == "tool") {
                    messages.push(json!({"role": "assistant", "content": BRIDGE}));
                }
                let mut user = json!({"role": "user"});
                user["content"] = content(parts, is_mistral);
                messages.push(user);
            }
            Message::Assistant(step) => {
                let ids: Vec<String> = step.tools().iter().map(|tool| ids.next(tool.id())).collect();
                let mut assistant = assistant(step, &ids, is_mistral);
                if target.is_deepseek() && !request.tools().is_empty() && assistant.get("reasoning_content").is_none() {
                    assistant["reasoning_content"] = "".into();
                }
                messages.push(assistant);
                messages.extend(
                    step.tools()
                        .iter()
                        .zip(ids)
                        .map(|(tool, id)| json!({"role": "tool", "tool_call_id": id, "content": tool.result()})),
                );
            }
        }
    }
    messages
}

/// Text alone goes as one string, which every server takes.
pub(super) fn content(parts: &[Part], is_mistral: bool) -> Value {
    if let Some(texts) = parts.iter().map(Part::as_text).collect::<Option<Vec<_>>>() {
        return texts.join("\n\n").into();
    }
    let encoded = parts.iter().map(|part| match part {
        Part::Image(media) => json!({"type": "image_url", "image_url": {"url": data_url(media)}}),
        Part::Document(media) if is_mistral => {
            json!({"type": "document_url", "document_url": data_url(media), "document_name": media.name()})
        }
        Part::Document(media) => {
            json!({"type": "file", "file": {"filename": media.name(), "file_data": data_url(media)}})
        }
        text => json!({"type": "text", "text": text.as_text()}),
    });
    encoded.collect()
}

fn assistant(step: &Step, ids: &[String], is_mistral: bool) -> Value {
    let state = step.reasoning().unwrap_or(&Value::Null);
    let mut message = json!({"role": "assistant"});
    let text = Some(step.text()).filter(|text| !text.is_empty());
    match state["thinking"].as_str().filter(|_| is_mistral) {
        Some(thinking) => {
            let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": thinking}]});
            message["content"] =
                [thinking].into_iter().chain(text.map(|text| json!({"type": "text", "text": text}))).collect();
        }
        None => set(&mut message, "content", text),
    }
    let calls = step.tools().iter().zip(ids).enumerate().map(|(position, (tool, id))| {
        let mut call =
            json!({"id": id, "type": "function", "function": {"name": tool.name(), "arguments": tool.arguments()}});
        set(&mut call, "extra_content", state.get(format!("call {position}")).cloned());
        call
    });
    set(&mut message, "tool_calls", (!ids.is_empty()).then(|| calls.collect::<Value>()));
    if !is_mistral {
        let plain = if state.get("reasoning_details").is_some() { "" } else { "reasoning" };
        for key in ["reasoning_content", "reasoning_details", "extra_content", plain] {
            set(&mut message, key, state.get(key).cloned());
        }
    }
    message
}

#[derive(Default)]
struct Reading {
    gathered: Gathered,
    /// Each call's id, name and arguments so far.
    calls: Vec<[String; 3]>,
    by_index: HashMap<u64, usize>,
    refusal: String,
    /// Reasoning, under whichever keys the server uses.
    state: Value,
    finish_reason: Option<String>,
    has_ended: bool,
}

impl Reading {
    fn message(&mut self, message: &Value, is_whole: bool, draft: &mut Draft<'_>) {
        self.gathered.say(&message["content"], draft);
        for chunk in items(&message["content"]) {
            match string(&chunk["type"]) {
                "text" => self.gathered.say(&chunk["text"], draft),
                "thinking" => {
                    let pieces =
                        items(&chunk["thinking"]).iter().map(|piece| &piece["text"]).chain([&chunk["thinking"]]);
                    pieces.for_each(|piece| append(&mut self.state, "thinking", string(piece)));
                }
                _ => {}
            }
        }
        self.refusal.push_str(string(&message["refusal"]));
        for key in ["reasoning_content", "reasoning"] {
            if let Some(more) = message[key].as_str().filter(|more| !more.is_empty()) {
                append(&mut self.state, key, more);
            }
        }
        set(&mut self.state, "extra_content", message.get("extra_content").cloned());
        items(&message["reasoning_details"]).iter().for_each(|detail| self.reasoning_detail(detail));
        items(&message["tool_calls"]).iter().for_each(|fragment| self.call(fragment, is_whole));
    }

    /// OpenRouter streams one block of reasoning text in pieces, and wants it back whole, with its signature.
    fn reasoning_detail(&mut self, detail: &Value) {
        let Some(Value::Array(details)) = self.state.get_mut("reasoning_details") else {
            return set(&mut self.state, "reasoning_details", Some(vec![detail.clone()]));
        };
        let continues = |last: &&mut Value| {
            detail["type"] == "reasoning.text" && last["type"] == detail["type"] && last["index"] == detail["index"]
        };
        match details.last_mut().filter(continues) {
            Some(last) => {
                append(last, "text", string(&detail["text"]));
                set(last, "signature", detail["signature"].as_str().filter(|signature| !signature.is_empty()));
            }
            None => details.push(detail.clone()),
        }
    }

    fn call(&mut self, fragment: &Value, is_whole: bool) {
        let (id, name) = (string(&fragment["id"]), string(&fragment["function"]["name"]));
        let index = fragment["index"].as_u64();
        let known = match index {
            Some(index) => self.by_index.get(&index).copied(),
            None => self.calls.len().checked_sub(1).filter(|_| name.is_empty()),
        };
        // Some servers send whole calls that all have the index 0, and only their ids tell them apart.
        let is_same = |&at: &usize| {
            !is_whole && (name.is_empty() || id.is_empty() || self.calls[at][0].is_empty() || self.calls[at][0] == id)
        };
        let at = known.filter(is_same).unwrap_or(self.calls.len());
        if at == self.calls.len() {
            self.calls.push(Default::default());
            self.by_index.extend(index.map(|index| (index, at)));
        }
        let [known_id, known_name, arguments] = &mut self.calls[at];
        if known_id.is_empty() {
            known_id.push_str(id);
        }
        if known_name != name {
            known_name.push_str(name);
        }
        arguments.push_str(&argument_text(&fragment["function"]["arguments"]));
        if let Some(extra) = fragment.get("extra_content") {
            set(&mut self.state, &format!("call {at}"), Some(extra.clone()));
        }
    }

    fn read(&mut self, body: &Value, is_whole: bool, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        self.gathered.origin(&body["id"], &body["model"]);
        let usage = &body["usage"];
        if are_counts(&usage["prompt_tokens"], &usage["completion_tokens"]) {
            let (input, cache) = (count(&usage["prompt_tokens"]), &usage["prompt_tokens_details"]);
            let read = count(&cache["cached_tokens"]).max(count(&usage["prompt_cache_hit_tokens"]));
            let tokens = Tokens::new(input, count(&usage["completion_tokens"]))
                .with_cache(read, count(&cache["cache_write_tokens"]));
            self.gathered.meter(tokens.with_reasoning(count(&usage["completion_tokens_details"]["reasoning_tokens"])));
        }
        let choice = &body["choices"][0];
        if let Some(failed) =
            [body, choice].into_iter().find(|part| !part["error"].is_null() || part["object"] == "error")
        {
            return Err(failure::in_reply(failed, self.gathered.usage.take()));
        }
        self.message(&choice[if is_whole { "message" } else { "delta" }], is_whole, draft);
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(reason.into());
        }
        Ok(())
    }
}

impl Decoder for Reading {
    fn event(&mut self, event: &Value, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        self.read(event, false, draft)
    }

    fn done(&mut self) {
        self.has_ended = true;
    }

    fn whole(&mut self, body: &Value, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        self.has_ended = body["choices"][0].is_object();
        self.read(body, true, draft)
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn finish(self: Box<Self>) -> Result<Reply, ModelError> {
        let finish = match self.finish_reason.as_deref() {
            _ if !self.has_ended => return Err(cut_off()),
            _ if !self.refusal.is_empty() => Finish::Refusal(self.refusal),
            Some("content_filter") => Finish::Refusal("the provider's content filter stopped the reply".into()),
            Some("length" | "model_length") => Finish::Length,
            Some(reason @ ("error" | "abort" | "insufficient_system_resource")) => {
                return Err(self
                    .gathered
                    .fault(ModelErrorKind::Server, format!("the reply ended with the finish reason `{reason}`")));
            }
            _ => Finish::Complete,
        };
        let calls = self.calls.into_iter().map(|[id, name, arguments]| ToolCall::new(id, name, arguments));
        Ok(self.gathered.reply(calls, finish, Some(self.state).filter(|state| *state != json!({}))))
    }
}
