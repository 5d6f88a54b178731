//! The body of a request to the Messages API.

use handoff_runtime::internal::providers::{Reuse, reuse_of};
use handoff_runtime::{Message, ModelRequest, Part, Round};
use serde_json::{Value, json};

use super::{CONTAINER, version};
use crate::codec::ids::Ids;
use crate::codec::{CODE, Target, argument_object, items, schema, set, set_list, string};
use crate::provider::Provider;

pub(super) fn body(target: &Target, request: &ModelRequest) -> Value {
    let mut turns = turns(request);
    let mut system = json!({"type": "text", "text": request.system()});
    // Writing to the cache costs a quarter more, which pays only for what will be read.
    let reuse = if target.prompt_cache {
        reuse_of(request)
    } else {
        Reuse::Nothing
    };
    if reuse >= Reuse::Instructions {
        mark_for_cache(&mut system);
    }
    if reuse == Reuse::Conversation
        && let Some(last) = turns.last_mut().and_then(|(_, blocks)| blocks.last_mut())
    {
        mark_for_cache(last);
    }

    let mut body = match target.provider {
        // The model is in the address.
        Provider::Vertex => json!({"anthropic_version": version(request)}),
        _ => json!({"model": target.model}),
    };
    body["max_tokens"] = request.max_output_tokens().into();
    body["stream"] = target.stream.into();
    set(
        &mut body,
        "system",
        (!request.system().trim().is_empty()).then(|| vec![system]),
    );
    body["messages"] = turns
        .into_iter()
        .map(|(role, blocks)| {
            Value::from_iter([("role", Value::from(role)), ("content", blocks.into())])
        })
        .collect();

    set_list(&mut body, "tools", tools(request));
    set(&mut body, "container", container(request));
    // The runtime finds out about a model that is not listed at the cost of one refused call.
    let can_be_forced = target
        .listing
        .as_ref()
        .is_none_or(|listing| !listing.entry.refuses_forced_tool);
    set(
        &mut body,
        "tool_choice",
        (request.tool_required() && can_be_forced).then(|| json!({"type": "any"})),
    );

    let mut output = json!({});
    let enforced = schema::output(request).and_then(|schema| schema::closed(&schema));
    set(
        &mut output,
        "format",
        enforced.map(|schema| json!({"type": "json_schema", "schema": schema})),
    );
    set(&mut output, "effort", request.effort());
    set(
        &mut body,
        "output_config",
        Some(output).filter(|output| *output != json!({})),
    );
    set(&mut body, "temperature", request.temperature());
    set(&mut body, "top_p", request.top_p());
    set(&mut body, "service_tier", target.service_tier.as_deref());
    body
}

fn mark_for_cache(block: &mut Value) {
    set(block, "cache_control", Some(json!({"type": "ephemeral"})));
}

fn tools(request: &ModelRequest) -> impl Iterator<Item = Value> {
    let functions = request.tools().iter().map(|tool| {
        json!({"name": tool.name(), "description": tool.description(), "input_schema": schema::parameters(tool.parameters())})
    });
    let hosted = request.hosted_tools().map(|(tool, uses)| match tool {
        CODE => json!({"type": "code_execution_20260120", "name": "code_execution"}),
        // Left to itself it searches from code, which not every model can do and which adds passes.
        _ => json!({"type": "web_search_20260318", "name": tool, "max_uses": uses, "allowed_callers": ["direct"]}),
    });
    functions.chain(hosted)
}

/// The sandbox in which this agent's code last ran, which holds its files and any code that waits.
fn container(request: &ModelRequest) -> Option<&str> {
    if request.hosted_tools().all(|(tool, _)| tool != CODE) {
        return None;
    }
    request.messages().iter().rev().find_map(|message| {
        let Message::Assistant(round) = message else {
            return None;
        };
        items(round.reasoning()?)
            .iter()
            .find(|block| block["type"] == CONTAINER)?["id"]
            .as_str()
    })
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
                let ids: Vec<String> = round
                    .tools()
                    .iter()
                    .map(|tool| ids.next(tool.id()))
                    .collect();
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
        Part::Document(media) => {
            json!({"type": "document", "source": source(media), "title": media.name()})
        }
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
    let kept = items(round.reasoning().unwrap_or(&plain))
        .iter()
        .filter_map(|block| match string(&block["type"]) {
            "tool_use" => calls.next(),
            CONTAINER => None,
            "text" if string(&block["text"]).trim().is_empty() => None,
            _ => Some(block.clone()),
        });
    let kept: Vec<Value> = kept.collect();
    kept.into_iter().chain(calls).collect()
}
