//! The body of a `generateContent` request.

use handoff_runtime::{Message, ModelRequest, Part, Round};
use serde_json::{Value, json};

use super::{CONTINUATION, SIGNATURE};
use crate::codec::{BRIDGE, CODE, Target, argument_object, items, set, set_list};

/// What the API takes in place of a signature, on a call that it did not make or whose state was dropped.
const UNSIGNED: &str = "skip_thought_signature_validator";

pub(super) fn body(target: &Target, request: &ModelRequest) -> Value {
    let has_hosted = request.hosted_tools().next().is_some();
    let mut config = json!({"maxOutputTokens": request.max_output_tokens()});
    set(&mut config, "temperature", request.temperature());
    set(&mut config, "topP", request.top_p());
    set(
        &mut config,
        "thinkingConfig",
        request
            .effort()
            .map(|effort| json!({"thinkingLevel": effort})),
    );
    let can_mix = (request.tools().is_empty() && !has_hosted) || !target.model.contains("gemini-2");
    if let Some(schema) = request
        .output_schema()
        .filter(|_| can_mix && !request.tool_required())
    {
        config["responseMimeType"] = "application/json".into();
        config["responseJsonSchema"] = schema.clone();
    }

    let mut body = json!({"generationConfig": config});
    if !request.system().trim().is_empty() {
        body["systemInstruction"] = json!({"parts": [{"text": request.system()}]});
    }
    body["contents"] = contents(request).into();
    if let Some(Message::Assistant(round)) = request.messages().last() {
        set(&mut body, CONTINUATION, continuation(round));
    }

    let declarations = request.tools().iter().map(|tool| {
        json!({"name": tool.name(), "description": tool.description(), "parametersJsonSchema": tool.parameters()})
    });
    let functions = (!request.tools().is_empty())
        .then(|| json!({"functionDeclarations": declarations.collect::<Value>()}));
    if functions.is_some() && has_hosted {
        body["toolConfig"] = json!({"includeServerSideToolInvocations": true});
    } else if request.tool_required() {
        body["toolConfig"] = json!({"functionCallingConfig": {"mode": "ANY"}});
    }
    let hosted = request.hosted_tools().map(|(tool, _)| match tool {
        CODE => json!({"codeExecution": {}}),
        _ => json!({"googleSearch": {}}),
    });
    set_list(&mut body, "tools", functions.into_iter().chain(hosted));
    set(&mut body, "serviceTier", target.service_tier.as_deref());
    body
}

/// The token that goes on with this round, if it is the start of an unfinished reply.
fn continuation(round: &Round) -> Option<&str> {
    items(round.reasoning()?).last()?[CONTINUATION].as_str()
}

fn contents(request: &ModelRequest) -> Vec<Value> {
    let turn = |role: &str, parts: Vec<Value>| {
        Value::from_iter([("role", Value::from(role)), ("parts", parts.into())])
    };
    let mut contents = Vec::new();
    let mut after_results = false;
    // An unfinished reply is no turn. Its parts start the turn that finished it.
    let mut unfinished: Vec<&Value> = Vec::new();
    for message in request.messages() {
        match message {
            Message::User(parts) => {
                if std::mem::take(&mut after_results) {
                    contents.push(turn("model", vec![json!({"text": BRIDGE})]));
                }
                unfinished.clear();
                contents.push(turn("user", parts.iter().map(part).collect()));
            }
            Message::Assistant(round) if continuation(round).is_some() => {
                let parts = round.reasoning().into_iter().flat_map(items);
                unfinished.extend(parts.filter(|part| part.get(CONTINUATION).is_none()));
            }
            Message::Assistant(round) => {
                contents.push(turn(
                    "model",
                    own_parts(round, std::mem::take(&mut unfinished)),
                ));
                after_results = !round.tools().is_empty();
                if after_results {
                    contents.push(turn("user", results(round)));
                }
            }
        }
    }
    contents
}

fn results(round: &Round) -> Vec<Value> {
    let results = round.tools().iter().map(|tool| {
        let key = if tool.is_error() { "error" } else { "output" };
        let mut result = json!({"name": tool.name(), "response": {key: tool.result()}});
        set(
            &mut result,
            "id",
            Some(tool.id()).filter(|id| !id.is_empty()),
        );
        json!({"functionResponse": result})
    });
    results.collect()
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
fn own_parts<'a>(round: &'a Round, start: Vec<&'a Value>) -> Vec<Value> {
    let mut calls = round.tools().iter().map(|tool| {
        let mut call = json!({"name": tool.name(), "args": argument_object(tool)});
        set(&mut call, "id", Some(tool.id()).filter(|id| !id.is_empty()));
        json!({"functionCall": call})
    });
    let plain = json!({"text": round.text()});
    // The round's text is that of the whole reply.
    let sent: Vec<&Value> = match round.reasoning() {
        Some(rest) => start.into_iter().chain(items(rest)).collect(),
        None => vec![&plain],
    };
    let kept = sent.into_iter().filter_map(|part| {
        if part.get("functionCall").is_none() {
            return (part.get(SIGNATURE).is_some()
                || (part["text"] != "" && part["thought"] != true))
                .then(|| part.clone());
        }
        let mut call = calls.next()?;
        set(&mut call, SIGNATURE, part.get(SIGNATURE).cloned());
        Some(call)
    });
    let mut parts: Vec<Value> = kept.collect();
    parts.extend(calls);
    if let Some(first) = parts
        .iter_mut()
        .find(|part| part.get("functionCall").is_some())
        .filter(|first| first.get(SIGNATURE).is_none())
    {
        first[SIGNATURE] = UNSIGNED.into();
    }
    parts
}
