//! Each provider's wire format as a mock speaks it: the requests that the real API refuses, and replies in its shape.

use std::collections::HashSet;

use axum::response::Response;
use handoff::providers::{HttpModel, HttpModelBuilder, Provider};
use serde_json::{Value, json};

use super::mock::{self, Mock, Received};

pub const PROVIDERS: [Provider; 6] = [
    Provider::OpenAi,
    Provider::OpenAiChat,
    Provider::Anthropic,
    Provider::Gemini,
    Provider::Mistral,
    Provider::Ollama,
];
pub const KEY: &str = "sk-test-0123456789abcdef";
/// In the reasoning state of every reply that has calls.
pub const SIGNATURE: &str = "SIGNED-REASONING";

/// What the mock's model says, and the names and arguments of what it calls.
#[derive(Clone, Default)]
pub struct Says(pub &'static str, pub Vec<(&'static str, Value)>);

pub fn model(provider: Provider, mock: &Mock) -> HttpModelBuilder {
    let suffix = if matches!(provider, Provider::OpenAi | Provider::OpenAiChat) {
        "/v1"
    } else {
        ""
    };
    HttpModel::builder(provider, "test-model")
        .base_url(format!("{}{suffix}", mock.url))
        .api_key(KEY)
}

/// A mock that refuses what the real API refuses, and otherwise gives these replies in order, the last one for ever.
pub async fn strict(provider: Provider, replies: Vec<Says>) -> Mock {
    Mock::start(move |request, number| match check(provider, request) {
        Ok(()) => reply(
            provider,
            request,
            &replies[number.min(replies.len() - 1)],
            number,
        ),
        Err(rule) => mock::json(
            400,
            json!({"error": {"message": format!("strict mock: {rule} in {}", request.body)}}),
        ),
    })
    .await
}

pub fn reply(provider: Provider, request: &Received, says: &Says, number: usize) -> Response {
    let (whole, events) = bodies(provider, says, number);
    if request.body["stream"] == true || request.uri.contains("alt=sse") {
        mock::events(&events)
    } else {
        mock::json(200, whole)
    }
}

/// A reply in one piece and as a stream. It used 1,000 tokens of input, 800 of them cached, and 20 of output.
pub fn bodies(provider: Provider, Says(text, calls): &Says, number: usize) -> (Value, Vec<Value>) {
    let id = |at: usize| format!("call_abc123456_{number}{at}");
    let (has_calls, calls) = (!calls.is_empty(), calls.iter().enumerate());
    match provider {
        Provider::OpenAi => {
            let mut output = Vec::from_iter(
                has_calls
                    .then(|| json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE})),
            );
            output.extend((!text.is_empty()).then(|| json!({"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": text}]})));
            output.extend(calls.map(|(at, (name, arguments))| json!({"type": "function_call", "id": "fc_1", "call_id": id(at), "name": name, "arguments": arguments.to_string()})));
            let whole = json!({"status": "completed", "output": output, "usage": {"input_tokens": 1000, "output_tokens": 20, "input_tokens_details": {"cached_tokens": 800}}});
            let items = output
                .iter()
                .map(|item| json!({"type": "response.output_item.done", "item": item}));
            let events = [json!({"type": "response.output_text.delta", "delta": text})]
                .into_iter()
                .chain(items)
                .chain([json!({"type": "response.completed", "response": whole})]);
            (whole.clone(), events.collect())
        }
        Provider::Anthropic => {
            let mut content = Vec::from_iter(
                has_calls
                    .then(|| json!({"type": "thinking", "thinking": "", "signature": SIGNATURE})),
            );
            content.extend((!text.is_empty()).then(|| json!({"type": "text", "text": text})));
            content.extend(calls.map(
                |(at, (name, arguments))| json!({"type": "tool_use", "id": id(at), "name": name, "input": arguments}),
            ));
            let (usage, reason) = (
                json!({"input_tokens": 200, "cache_read_input_tokens": 800, "output_tokens": 20}),
                if has_calls { "tool_use" } else { "end_turn" },
            );
            let blocks = content
                .iter()
                .enumerate()
                .map(|(index, block)| json!({"type": "content_block_start", "index": index, "content_block": block}));
            let end = [
                json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
                json!({"type": "message_stop"}),
            ];
            (
                json!({"content": content, "stop_reason": reason, "usage": usage}),
                [json!({"type": "message_start", "message": {}})]
                    .into_iter()
                    .chain(blocks)
                    .chain(end)
                    .collect(),
            )
        }
        Provider::Gemini => {
            let mut parts = vec![json!({"text": text})];
            parts.extend(calls.map(|(at, (name, arguments))| match at {
                0 => json!({"functionCall": {"name": name, "args": arguments}, "thoughtSignature": SIGNATURE}),
                _ => json!({"functionCall": {"name": name, "args": arguments}}),
            }));
            let usage = json!({"promptTokenCount": 1000, "cachedContentTokenCount": 800, "candidatesTokenCount": 15, "thoughtsTokenCount": 5});
            let end = |parts: &[Value]| json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}], "usageMetadata": usage});
            (
                end(&parts),
                vec![
                    json!({"candidates": [{"content": {"parts": parts}}]}),
                    end(&[]),
                ],
            )
        }
        _ => {
            let calls: Vec<Value> = calls.map(|(at, (name, arguments))| json!({"index": at, "id": id(at), "function": {"name": name, "arguments": arguments.to_string()}})).collect();
            let mut message = json!({"content": text, "tool_calls": calls});
            match provider {
                Provider::Mistral if has_calls => {
                    message["content"] = json!([{"type": "thinking", "thinking": [{"type": "text", "text": SIGNATURE}]}, {"type": "text", "text": text}])
                }
                Provider::Ollama if has_calls => message["reasoning"] = SIGNATURE.into(),
                _ if has_calls => message["reasoning_content"] = SIGNATURE.into(),
                _ => {}
            }
            let usage = json!({"prompt_tokens": 1000, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 800}});
            let reason = if has_calls { "tool_calls" } else { "stop" };
            let events = vec![
                json!({"choices": [{"delta": message}]}),
                json!({"choices": [{"delta": {}, "finish_reason": reason}]}),
                json!({"choices": [], "usage": usage}),
                json!("[DONE]"),
            ];
            (
                json!({"choices": [{"message": message, "finish_reason": reason}], "usage": usage}),
                events,
            )
        }
    }
}

macro_rules! require {
    ($holds:expr, $rule:literal) => {
        if !$holds {
            return Err($rule);
        }
    };
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn only_keys(value: &Value, allowed: &str) -> bool {
    value.as_object().is_some_and(|keys| {
        keys.iter()
            .all(|(key, value)| !value.is_null() && allowed.split(' ').any(|known| known == key))
    })
}

fn is_word(value: &Value, most: usize) -> bool {
    value.as_str().is_some_and(|word| {
        (1..=most).contains(&word.len())
            && word
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    })
}

fn check(provider: Provider, request: &Received) -> Result<(), &'static str> {
    let header = |name: &str| {
        request
            .headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    };
    let (body, is_bearer) = (
        &request.body,
        header("authorization") == format!("Bearer {KEY}"),
    );
    match provider {
        Provider::OpenAi => {
            require!(
                request.uri == "/v1/responses" && is_bearer,
                "the path or the key is wrong"
            );
            responses(body)
        }
        Provider::Anthropic => {
            require!(
                request.uri == "/v1/messages"
                    && header("x-api-key") == KEY
                    && !header("anthropic-version").is_empty(),
                "the path or a header is wrong"
            );
            require!(
                header("anthropic-version") != "2026-10-21"
                    || body.get("temperature").or(body.get("top_p")).is_none(),
                "this version takes no sampling"
            );
            anthropic(body)
        }
        Provider::Gemini => {
            let method = request.uri.strip_prefix("/v1beta/models/test-model:");
            require!(
                matches!(
                    method,
                    Some("generateContent" | "streamGenerateContent?alt=sse")
                ) && header("x-goog-api-key") == KEY,
                "the path or the key is wrong"
            );
            gemini(body)
        }
        _ => {
            require!(
                request.uri == "/v1/chat/completions" && is_bearer,
                "the path or the key is wrong"
            );
            chat(body, provider == Provider::Mistral)
        }
    }
}

fn chat(body: &Value, is_mistral: bool) -> Result<(), &'static str> {
    let keys = "model messages max_tokens stream tools tool_choice response_format temperature top_p reasoning_effort";
    require!(
        only_keys(
            body,
            &format!("{keys}{}", if is_mistral { "" } else { " stream_options" })
        ),
        "a field is unknown or null"
    );
    require!(body["max_tokens"].is_u64(), "there is no output cap");
    require!(
        body.get("tools")
            .map_or(body.get("tool_choice").is_none(), |tools| !list(tools)
                .is_empty()),
        "the tools are empty"
    );
    let (mut unanswered, mut ids, mut last) = (Vec::new(), HashSet::new(), "");
    for message in list(&body["messages"]) {
        let role = message["role"].as_str().unwrap_or_default();
        require!(
            !is_mistral || only_keys(message, "role content tool_calls tool_call_id"),
            "a message has an unknown field"
        );
        require!(
            !(is_mistral && last == "tool" && role == "user"),
            "a user's turn follows a tool's"
        );
        if role == "tool" {
            require!(
                !unanswered.is_empty() && unanswered.remove(0) == &message["tool_call_id"],
                "a result has no call"
            );
        } else {
            require!(unanswered.is_empty(), "a call has no result");
            require!(
                !list(&message["tool_calls"]).is_empty()
                    || (message["content"] != "" && !message["content"].is_null()),
                "a message is empty"
            );
        }
        for call in list(&message["tool_calls"]) {
            let is_nine = call["id"]
                .as_str()
                .is_some_and(|id| id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric()));
            require!(
                is_word(&call["id"], 40) && (is_nine || !is_mistral) && ids.insert(&call["id"]),
                "a call id is illegal or repeated"
            );
            require!(
                is_word(&call["function"]["name"], 64) && call["function"]["arguments"].is_string(),
                "a call is malformed"
            );
            unanswered.push(&call["id"]);
        }
        last = role;
    }
    require!(
        unanswered.is_empty() && matches!(last, "user" | "tool"),
        "the history ends on the assistant"
    );
    Ok(())
}

fn responses(body: &Value) -> Result<(), &'static str> {
    require!(
        only_keys(
            body,
            "model instructions input store stream max_output_tokens tools tool_choice text temperature top_p reasoning"
        ),
        "a field is unknown or null"
    );
    require!(
        body["store"] == false && body["max_output_tokens"].as_u64() >= Some(16),
        "it would be stored, or has no output cap"
    );
    require!(
        list(&body["tools"])
            .iter()
            .all(|tool| is_word(&tool["name"], 64) && tool["strict"].is_boolean()),
        "a tool is malformed"
    );
    let (input, mut unanswered, mut has_reasoning) = (list(&body["input"]), HashSet::new(), false);
    for (at, item) in input.iter().enumerate() {
        match item["type"].as_str() {
            Some("reasoning") => {
                require!(
                    item["encrypted_content"] == SIGNATURE
                        && input.get(at + 1).is_some_and(|next| next["id"].is_string()),
                    "reasoning lacks its following item"
                );
                has_reasoning = true;
            }
            Some("function_call") => {
                require!(
                    is_word(&item["call_id"], 64) && unanswered.insert(&item["call_id"]),
                    "a call id is illegal or repeated"
                );
                require!(
                    has_reasoning || item.get("id").is_none(),
                    "a call has an item id without its reasoning"
                );
            }
            Some("function_call_output") => {
                require!(unanswered.remove(&item["call_id"]), "a result has no call");
                has_reasoning = false;
            }
            _ => {}
        }
    }
    require!(unanswered.is_empty(), "a call has no result");
    Ok(())
}

fn anthropic(body: &Value) -> Result<(), &'static str> {
    require!(
        only_keys(
            body,
            "model max_tokens stream system messages tools tool_choice output_config temperature top_p"
        ) && body["max_tokens"].is_u64(),
        "a field is unknown or missing"
    );
    require!(
        list(&body["tools"])
            .iter()
            .all(|tool| is_word(&tool["name"], 128) && tool["input_schema"]["type"] == "object"),
        "a tool is malformed"
    );
    require!(
        body.to_string().matches("cache_control").count() <= 4,
        "there are too many cache marks"
    );
    let (messages, mut unanswered, mut ids) = (list(&body["messages"]), Vec::new(), HashSet::new());
    require!(messages.len() % 2 == 1, "the history ends on the assistant");
    for (at, message) in messages.iter().enumerate() {
        let blocks = list(&message["content"]);
        require!(
            message["role"] == ["user", "assistant"][at % 2] && !blocks.is_empty(),
            "the turns do not alternate"
        );
        let results = blocks
            .iter()
            .take_while(|block| block["type"] == "tool_result")
            .map(|block| &block["tool_use_id"]);
        require!(
            results.eq(unanswered.drain(..)),
            "the results do not open the next turn"
        );
        for block in blocks {
            require!(
                block["type"] != "text"
                    || block["text"]
                        .as_str()
                        .is_some_and(|text| !text.trim().is_empty()),
                "a text block is empty"
            );
            require!(
                block["type"] != "thinking"
                    || *block
                        == json!({"type": "thinking", "thinking": "", "signature": SIGNATURE}),
                "thinking was changed"
            );
            if block["type"] == "tool_use" {
                require!(
                    is_word(&block["id"], 128)
                        && ids.insert(&block["id"])
                        && block["input"].is_object(),
                    "a call is malformed"
                );
                unanswered.push(&block["id"]);
            }
        }
    }
    Ok(())
}

fn gemini(body: &Value) -> Result<(), &'static str> {
    require!(
        only_keys(
            body,
            "generationConfig systemInstruction contents tools toolConfig"
        ) && body["generationConfig"]["maxOutputTokens"].is_u64(),
        "a field is unknown or missing"
    );
    let (contents, mut unanswered) = (list(&body["contents"]), Vec::new());
    require!(contents.len() % 2 == 1, "the history ends on the model");
    for (at, turn) in contents.iter().enumerate() {
        let parts = list(&turn["parts"]);
        require!(
            turn["role"] == ["user", "model"][at % 2]
                && !parts.is_empty()
                && parts.iter().all(|part| part["text"] != ""),
            "a turn is empty or out of order"
        );
        let results: Vec<_> = parts
            .iter()
            .filter_map(|part| part.get("functionResponse"))
            .collect();
        require!(
            results
                .iter()
                .map(|result| &result["name"])
                .eq(unanswered.drain(..)),
            "the results do not match the calls"
        );
        require!(
            results.is_empty()
                || (results.len() == parts.len()
                    && results.iter().all(|result| result["response"].is_object())),
            "text follows the results"
        );
        let calls: Vec<_> = parts
            .iter()
            .filter(|part| part.get("functionCall").is_some())
            .collect();
        require!(
            calls
                .first()
                .is_none_or(|first| [SIGNATURE, "skip_thought_signature_validator"]
                    .iter()
                    .any(|good| first["thoughtSignature"] == *good)),
            "a call is unsigned"
        );
        unanswered.extend(calls.iter().map(|part| &part["functionCall"]["name"]));
    }
    Ok(())
}
