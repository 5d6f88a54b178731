//! Chat Completions, as OpenAI, Mistral, Ollama and the many compatible servers speak it.

mod request;

use std::collections::HashMap;

use handoff_runtime::{Draft, Finish, ModelError, ModelErrorKind, ModelRequest, Reply, Tokens, ToolCall};
use serde_json::{Value, json};

pub(super) use self::request::content;
use super::{
    Codec, Decoder, Gathered, Seen, Target, append, are_counts, argument_text, count, cut_off, items, json_text, kept,
    set, string,
};
use crate::failure;

pub(crate) struct Chat;

impl Codec for Chat {
    fn path(&self, _: &Target) -> Vec<String> {
        vec!["chat".into(), "completions".into()]
    }

    fn encode(&self, target: &Target, request: &ModelRequest) -> String {
        json_text(&request::body(target, request))
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::new(Reading { state: json!({}), ..Reading::default() })
    }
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
    fn message(&mut self, message: &Seen<'_>, is_whole: bool, draft: &mut Draft<'_>) {
        self.gathered.say(message.get("content"), draft);
        for chunk in items(message.get("content")) {
            match string(chunk.get("type")) {
                "text" => self.gathered.say(chunk.get("text"), draft),
                "thinking" => {
                    let pieces = items(chunk.get("thinking"))
                        .iter()
                        .map(|piece| piece.get("text"))
                        .chain([chunk.get("thinking")]);
                    pieces.for_each(|piece| append(&mut self.state, "thinking", string(piece)));
                }
                _ => {}
            }
        }
        self.refusal.push_str(string(message.get("refusal")));
        for key in ["reasoning_content", "reasoning"] {
            if let Some(more) = message.get(key).as_str().filter(|more| !more.is_empty()) {
                append(&mut self.state, key, more);
            }
        }
        set(&mut self.state, "extra_content", kept(message.get("extra_content")));
        items(message.get("reasoning_details")).iter().for_each(|detail| self.reasoning_detail(detail.into()));
        items(message.get("tool_calls")).iter().for_each(|fragment| self.call(fragment, is_whole));
    }

    /// OpenRouter streams one block of reasoning text in pieces, and wants it back whole, with its signature.
    fn reasoning_detail(&mut self, detail: Value) {
        let Some(Value::Array(details)) = self.state.get_mut("reasoning_details") else {
            return set(&mut self.state, "reasoning_details", Some(vec![detail]));
        };
        let continues = |last: &&mut Value| {
            detail["type"] == "reasoning.text" && last["type"] == detail["type"] && last["index"] == detail["index"]
        };
        match details.last_mut().filter(continues) {
            Some(last) => {
                append(last, "text", string(&detail["text"]));
                set(last, "signature", detail["signature"].as_str().filter(|signature| !signature.is_empty()));
            }
            None => details.push(detail),
        }
    }

    fn call(&mut self, fragment: &Seen<'_>, is_whole: bool) {
        let (id, name) = (string(fragment.get("id")), string(fragment.get("function").get("name")));
        let index = fragment.get("index").as_u64();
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
        arguments.push_str(&argument_text(fragment.get("function").get("arguments")));
        if let Some(extra) = kept(fragment.get("extra_content")) {
            set(&mut self.state, &format!("call {at}"), Some(extra));
        }
    }

    fn read(&mut self, body: &Seen<'_>, is_whole: bool, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        self.gathered.origin(body.get("id"), body.get("model"));
        let usage = body.get("usage");
        if are_counts(usage.get("prompt_tokens"), usage.get("completion_tokens")) {
            let (input, cache) = (count(usage.get("prompt_tokens")), usage.get("prompt_tokens_details"));
            let read = count(cache.get("cached_tokens")).max(count(usage.get("prompt_cache_hit_tokens")));
            let tokens = Tokens::new(input, count(usage.get("completion_tokens")))
                .with_cache(read, count(cache.get("cache_write_tokens")));
            self.gathered
                .meter(tokens.with_reasoning(count(usage.get("completion_tokens_details").get("reasoning_tokens"))));
        }
        let choice = body.get("choices").get(0);
        if let Some(failed) = [body, choice]
            .into_iter()
            .find(|part| !part.get("error").is_null() || string(part.get("object")) == "error")
        {
            return Err(failure::in_reply(&failed.into(), self.gathered.usage.take()));
        }
        self.message(choice.get(if is_whole { "message" } else { "delta" }), is_whole, draft);
        if let Some(reason) = choice.get("finish_reason").as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(reason.into());
        }
        Ok(())
    }
}

impl Decoder for Reading {
    fn event(&mut self, event: &Seen<'_>, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        self.read(event, false, draft)
    }

    fn done(&mut self) {
        self.has_ended = true;
    }

    fn whole(&mut self, body: &Seen<'_>, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        self.has_ended = body.get("choices").get(0).is_object();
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
        Ok(self.gathered.reply(
            calls,
            finish,
            Some(self.state).filter(|state| state.as_object().is_some_and(|keys| !keys.is_empty())),
        ))
    }
}
