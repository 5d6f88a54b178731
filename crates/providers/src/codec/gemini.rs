//! Google's `generateContent` API.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use handoff_runtime::{
    Draft, Finish, Message, ModelError, ModelErrorKind, ModelRequest, Part, Reply, Round, Tokens, ToolCall,
};
use serde_json::{Value, json};

use super::{
    BRIDGE, CODE, Codec, Decoder, Gathered, SEARCH, Seen, Target, argument_object, argument_text, count, cut_off,
    items, json_text, set, set_list, string,
};
use crate::failure;

const SIGNATURE: &str = "thoughtSignature";
/// What the API takes in place of a signature, on a call that it did not make or whose state was dropped.
const UNSIGNED: &str = "skip_thought_signature_validator";
const BLOCKED: [&str; 8] =
    ["SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "LANGUAGE", "IMAGE_SAFETY", "MODEL_ARMOR"];

pub(crate) struct Gemini;

impl Codec for Gemini {
    fn path(&self, target: &Target) -> Vec<String> {
        let method = if target.stream { "streamGenerateContent" } else { "generateContent" };
        vec!["models".into(), format!("{}:{method}", target.model.trim_start_matches("models/"))]
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        key.map(|key| ("x-goog-api-key", key.to_owned())).into_iter().collect()
    }

    fn encode(&self, target: &Target, request: &ModelRequest) -> String {
        let mut config = json!({"maxOutputTokens": request.max_output_tokens()});
        set(&mut config, "temperature", request.temperature());
        set(&mut config, "topP", request.top_p());
        set(&mut config, "thinkingConfig", request.effort().map(|effort| json!({"thinkingLevel": effort})));
        let has_hosted = request.hosted_tools().next().is_some();
        let can_mix = (request.tools().is_empty() && !has_hosted) || !target.model.contains("gemini-2");
        if let Some(schema) = request.output_schema().filter(|_| can_mix && !request.tool_required()) {
            (config["responseMimeType"], config["responseJsonSchema"]) = ("application/json".into(), schema.clone());
        }
        let mut body = json!({"generationConfig": config});
        set(
            &mut body,
            "systemInstruction",
            (!request.system().trim().is_empty()).then(|| json!({"parts": [{"text": request.system()}]})),
        );
        body["contents"] = contents(request).into();
        let tools = request.tools().iter().map(|tool| json!({"name": tool.name(), "description": tool.description(), "parametersJsonSchema": tool.parameters()}));
        let functions =
            (!request.tools().is_empty()).then(|| json!({"functionDeclarations": tools.collect::<Value>()}));
        if functions.is_some() && has_hosted {
            body["toolConfig"] = json!({"includeServerSideToolInvocations": true});
        } else if request.tool_required() {
            body["toolConfig"] = json!({"functionCallingConfig": {"mode": "ANY"}});
        }
        let hosted = request
            .hosted_tools()
            .map(|(tool, _)| json!({(if tool == CODE { "codeExecution" } else { "googleSearch" }): {}}));
        set_list(&mut body, "tools", functions.into_iter().chain(hosted));
        json_text(&body)
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<Reading>::default()
    }
}

fn contents(request: &ModelRequest) -> Vec<Value> {
    let turn = |role: &str, parts: Vec<Value>| Value::from_iter([("role", Value::from(role)), ("parts", parts.into())]);
    let (mut contents, mut after_results) = (Vec::new(), false);
    for message in request.messages() {
        match message {
            Message::User(parts) => {
                contents
                    .extend(std::mem::take(&mut after_results).then(|| turn("model", vec![json!({"text": BRIDGE})])));
                contents.push(turn("user", parts.iter().map(part).collect()));
            }
            Message::Assistant(round) => {
                contents.push(turn("model", own_parts(round)));
                let results = round.tools().iter().map(|tool| {
                    let mut result = json!({"name": tool.name(), "response": {(if tool.is_error() { "error" } else { "output" }): tool.result()}});
                    set(&mut result, "id", Some(tool.id()).filter(|id| !id.is_empty()));
                    json!({"functionResponse": result})
                });
                after_results = !round.tools().is_empty();
                contents.extend(after_results.then(|| turn("user", results.collect())));
            }
        }
    }
    contents
}

fn part(part: &Part) -> Value {
    match part {
        Part::Image(media) | Part::Document(media) => {
            json!({"inlineData": {"mimeType": media.media_type(), "data": media.base64()}})
        }
        text => json!({"text": text.as_text()}),
    }
}

/// Each signature goes back on the part that carried it.
fn own_parts(round: &Round) -> Vec<Value> {
    let mut calls = round.tools().iter().map(|tool| {
        let mut call = json!({"name": tool.name(), "args": argument_object(tool)});
        set(&mut call, "id", Some(tool.id()).filter(|id| !id.is_empty()));
        json!({"functionCall": call})
    });
    let plain = json!([{"text": round.text()}]);
    let kept = items(round.reasoning().unwrap_or(&plain)).iter().filter_map(|part| {
        if part.get("functionCall").is_none() {
            return (part.get(SIGNATURE).is_some() || (part["text"] != "" && part["thought"] != true))
                .then(|| part.clone());
        }
        let mut call = calls.next()?;
        set(&mut call, SIGNATURE, part.get(SIGNATURE).cloned());
        Some(call)
    });
    let mut parts: Vec<Value> = kept.collect();
    parts.extend(calls);
    if let Some(first) =
        parts.iter_mut().find(|part| part.get("functionCall").is_some()).filter(|first| first.get(SIGNATURE).is_none())
    {
        first[SIGNATURE] = UNSIGNED.into();
    }
    parts
}

#[derive(Default)]
struct Reading {
    gathered: Gathered,
    parts: Vec<Value>,
    searches: u64,
    ran_code: bool,
    finish_reason: Option<String>,
    blocked: Option<String>,
}

impl Decoder for Reading {
    fn event(&mut self, event: &Seen<'_>, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        if !event.get("error").is_null() {
            return Err(failure::in_reply(&event.into(), None));
        }
        self.gathered.origin(event.get("responseId"), event.get("modelVersion"));
        let candidate = event.get("candidates").get(0);
        for part in items(candidate.get("content").get("parts")) {
            if part.get("thought").as_bool() != Some(true) {
                self.gathered.say(part.get("text"), draft);
            }
            // A finish reason can come early, and more content takes it back.
            if part.get("text").as_str() != Some("") {
                self.finish_reason = None;
            }
            self.ran_code |= !part.get("executableCode").is_null();
            self.parts.push(part.into());
        }
        self.finish_reason = candidate.get("finishReason").as_str().map(Into::into).or(self.finish_reason.take());
        self.blocked = event.get("promptFeedback").get("blockReason").as_str().map(Into::into).or(self.blocked.take());
        self.searches =
            self.searches.max(items(candidate.get("groundingMetadata").get("webSearchQueries")).len() as u64);
        for source in items(candidate.get("groundingMetadata").get("groundingChunks")) {
            self.gathered.cite(source.get("web").get("uri"), source.get("web").get("title"));
        }
        // Thinking is counted beside the output, and a hosted tool's prompt beside the input.
        let usage = |key: &str| count(event.get("usageMetadata").get(key));
        let (input, thoughts) =
            (usage("promptTokenCount").saturating_add(usage("toolUsePromptTokenCount")), usage("thoughtsTokenCount"));
        let tokens = Tokens::new(input, usage("candidatesTokenCount").saturating_add(thoughts))
            .with_cache(usage("cachedContentTokenCount"), 0);
        self.gathered.meter(
            tokens.with_reasoning(thoughts).with_uses(SEARCH, self.searches).with_uses(CODE, self.ran_code.into()),
        );
        Ok(())
    }

    fn whole(&mut self, body: &Seen<'_>, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        self.event(body, draft)
    }

    /// Only the end of the body says so.
    fn has_ended(&self) -> bool {
        false
    }

    fn finish(self: Box<Self>) -> Result<Reply, ModelError> {
        let Self { mut gathered, parts, finish_reason, blocked, .. } = *self;
        // The API leaves out counts of zero, so only the reply itself shows that one is missing.
        let has_written = !gathered.text.is_empty() || parts.iter().any(|part| part.get("functionCall").is_some());
        gathered.usage.take_if(|usage| has_written && usage.output() == usage.reasoning());
        let refusal = |reason: &str| Finish::Refusal(format!("the provider blocked it as `{reason}`"));
        let finish = match (blocked, finish_reason.as_deref()) {
            (Some(reason), _) => refusal(&reason),
            (None, None) => return Err(cut_off()),
            (None, Some("STOP")) => Finish::Complete,
            (None, Some("MAX_TOKENS")) => Finish::Length,
            (None, Some(reason)) if BLOCKED.contains(&reason) => refusal(reason),
            (None, Some(reason)) => {
                let kind = match reason {
                    "MALFORMED_FUNCTION_CALL" | "MALFORMED_RESPONSE" | "UNEXPECTED_TOOL_CALL" => ModelErrorKind::Server,
                    "MISSING_THOUGHT_SIGNATURE" => ModelErrorKind::StaleReasoning,
                    _ => ModelErrorKind::Other,
                };
                return Err(gathered.fault(kind, format!("the reply ended unfinished, as `{reason}`")));
            }
        };
        let calls = parts.iter().filter_map(|part| part.get("functionCall"));
        let calls: Vec<ToolCall> = calls
            .map(|call| ToolCall::new(string(&call["id"]), string(&call["name"]), argument_text(&call["args"])))
            .collect();
        let is_signed = parts.iter().any(|part| part.get(SIGNATURE).is_some());
        let files: Vec<_> = parts
            .iter()
            .filter(|part| part["thought"] != true)
            .filter_map(|part| inline_file(&part["inlineData"]))
            .collect();
        let reply = gathered.reply(calls, finish, is_signed.then(|| parts.into()));
        Ok(files.into_iter().fold(reply, |reply, (name, bytes)| reply.with_artefact(&name, bytes)))
    }
}

/// A file that code made. It comes with no name, so it is named for its content.
fn inline_file(data: &Value) -> Option<(String, Vec<u8>)> {
    let encoded = data["data"].as_str()?;
    let ending = string(&data["mimeType"]).rsplit('/').next()?.split('+').next()?;
    let bytes = STANDARD.decode(encoded.replace('-', "+").replace('_', "/")).ok()?;
    Some((format!("figure-{:06x}.{ending}", BuildHasherDefault::<DefaultHasher>::new().hash_one(&bytes) >> 40), bytes))
}
