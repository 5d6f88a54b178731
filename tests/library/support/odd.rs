//! A reply and its bill as one of the many compatible servers might send them, read back by the real decoder.

use fastrand::Rng;
use handoff::model::{ModelError, Reply, Tokens};
use handoff::providers::Provider;
use serde_json::{Value, json};

use super::mock::event_text;
use super::wire::{delta, finish};

fn decoded(events: &[Value]) -> Result<Reply, ModelError> {
    handoff_providers::decode(Provider::OpenAiChat, true, [event_text(events).as_bytes()])
}

/// An error as the first event of a stream, for which nothing is billed.
pub fn refusal_to_start(random: &mut Rng) -> Result<Reply, ModelError> {
    let errors = [
        json!({"type": "overloaded_error"}),
        json!({"code": 429}),
        json!({"code": "content_filter"}),
        json!({"code": 400, "message": "max_tokens: 8192 > 300, which is the maximum"}),
    ];
    decoded(&[json!({"error": random.choice(errors)})])
}

/// The whole bill, in a form that may hide part of it.
fn usage(random: &mut Rng, billed: &Tokens) -> Value {
    let (input, output) = (billed.input(), billed.output());
    let cache =
        json!({"cached_tokens": billed.cache_read(), "cache_write_tokens": billed.cache_write()});
    let mut usage = json!({"prompt_tokens": input, "completion_tokens": output, "prompt_tokens_details": cache});
    let visible = output / 3;
    match random.u8(..5) {
        0 => {
            usage["completion_tokens"] = visible.into();
            usage["total_tokens"] = (input + output).into();
            usage["completion_tokens_details"] = json!({"reasoning_tokens": output - visible});
        }
        1 => {
            usage["completion_tokens"] = visible.into();
            usage["completion_tokens_details"] = json!({"reasoning_tokens": output - visible});
        }
        2 => {
            usage["completion_tokens"] = Value::Null;
            usage["total_tokens"] = (input + output).into();
        }
        3 => usage["completion_tokens"] = 0.into(),
        _ => {}
    }
    json!({"choices": [], "usage": usage})
}

pub fn over_the_wire(
    random: &mut Rng,
    reply: &Reply,
    billed: &Tokens,
) -> Result<Reply, ModelError> {
    let mut events = Vec::new();
    if random.bool() {
        events.push(json!({"choices": [], "usage": {"prompt_tokens": billed.input(), "completion_tokens": 1}}));
    }
    events.push(delta(json!({"reasoning": "Hm.", "content": reply.text()})));
    events.extend(reply.calls().iter().map(|call| {
        delta(json!({"tool_calls": [{"index": 0, "function": {"name": call.name(), "arguments": call.arguments()}}]}))
    }));

    if random.u8(..4) == 0 {
        events.push(json!({"error": {"code": random.choice([json!(429), json!(500), json!("cyber_policy")])}}));
        return decoded(&events);
    }
    let endings = [
        "stop",
        "stop",
        "EOS",
        "tool_calls",
        "",
        "MAX_TOKENS",
        "network_error",
        "sensitive",
    ];
    events.push(finish(random.choice(endings).unwrap()));
    if random.u8(..4) > 0 {
        events.push(usage(random, billed));
    }
    if random.bool() {
        events.push(json!("[DONE]"));
    }
    decoded(&events)
}
