//! A2A 0.3, which has the objects of 1.0 in other JSON. The client and the server both translate with this.

use a2a::{Message, StreamResponse};
use serde_json::{Map, Value, json};

/// Where a card was before version 0.3.
pub const OLDER_CARD_PATH: &str = "/.well-known/agent.json";

/// The method that sends a message.
pub const SEND: &str = "message/send";
/// The same, with a stream for an answer.
pub const STREAM: &str = "message/stream";
/// The method that reads a task.
pub const GET: &str = "tasks/get";
/// The method that cancels one.
pub const CANCEL: &str = "tasks/cancel";

/// Each `kind` of event, and its key in version 1.0.
const KINDS: [(&str, &str); 4] = [
    ("task", "task"),
    ("message", "message"),
    ("status-update", "statusUpdate"),
    ("artifact-update", "artifactUpdate"),
];
/// Each key of a `file`, and that of its part in version 1.0.
const FILE_KEYS: [(&str, &str); 4] = [
    ("bytes", "raw"),
    ("uri", "url"),
    ("mimeType", "mediaType"),
    ("name", "filename"),
];

type Keys = Map<String, Value>;

/// A message as version 0.3 writes it.
pub fn message_json(message: &Message) -> Value {
    let mut message = json!(message);
    each_object(&mut message, write_object);
    message
}

/// A task, a message or an update as version 0.3 writes it.
pub fn event_json(event: &StreamResponse) -> Value {
    let mut wrapped = json!(event);
    let known = KINDS
        .into_iter()
        .find(|(_, key)| wrapped.get(key).is_some());
    let (kind, key) = known.unwrap_or(KINDS[0]);

    let mut event = wrapped[key].take();
    each_object(&mut event, write_object);
    event["kind"] = kind.into();
    if key == "statusUpdate" {
        let state = &event["status"]["state"];
        event["final"] = (state != "working" && state != "submitted").into();
    }
    event
}

/// A message from its JSON in version 0.3.
pub fn read_message(mut message: Value) -> Result<Message, serde_json::Error> {
    each_object(&mut message, read_object);
    serde_json::from_value(message)
}

/// A task, a message or an update from its JSON in version 0.3.
pub fn read_event(mut event: Value) -> Result<StreamResponse, serde_json::Error> {
    let known = KINDS.into_iter().find(|(kind, _)| event["kind"] == *kind);
    let (_, key) = known.unwrap_or(KINDS[usize::from(event.get("parts").is_some())]);
    each_object(&mut event, read_object);
    serde_json::from_value(json!({key: event}))
}

/// Visits the protocol's own objects, and nothing inside `data` or `metadata`.
fn each_object(value: &mut Value, visit: fn(&mut Keys)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each_object(item, visit)),
        Value::Object(keys) => {
            keys.retain(|_, value| !value.is_null());
            visit(keys);
            for key in [
                "status",
                "message",
                "history",
                "artifacts",
                "artifact",
                "parts",
            ] {
                if let Some(inner) = keys.get_mut(key) {
                    each_object(inner, visit);
                }
            }
        }
        _ => {}
    }
}

fn write_object(keys: &mut Keys) {
    let kind = if let Some(Value::String(state)) = keys.get_mut("state") {
        let word = state.trim_start_matches("TASK_STATE_").to_lowercase();
        *state = word.replace('_', "-").replace("unspecified", "unknown");
        return;
    } else if let Some(Value::String(role)) = keys.get_mut("role") {
        *role = role.trim_start_matches("ROLE_").to_lowercase();
        "message"
    } else if keys.contains_key("raw") || keys.contains_key("url") {
        let file = FILE_KEYS
            .iter()
            .filter_map(|&(old, new)| Some((old.to_owned(), keys.shift_remove(new)?)));
        let file = Keys::from_iter(file);
        keys.insert("file".into(), file.into());
        "file"
    } else if keys.contains_key("data") {
        "data"
    } else if keys.contains_key("text") {
        "text"
    } else {
        return;
    };
    keys.insert("kind".into(), kind.into());
}

fn read_object(keys: &mut Keys) {
    keys.shift_remove("kind");
    keys.shift_remove("final");
    if let Some(Value::String(state)) = keys.get_mut("state") {
        let word = state.replace("unknown", "unspecified").replace('-', "_");
        *state = format!("TASK_STATE_{}", word.to_uppercase());
    }
    if let Some(Value::String(role)) = keys.get_mut("role") {
        *role = format!("ROLE_{}", role.to_uppercase());
        // Some clients and servers leave it out.
        keys.entry("messageId").or_insert_with(|| "".into());
    }
    if let Some(file) = keys.shift_remove("file") {
        for (old, new) in FILE_KEYS
            .into_iter()
            .filter(|(old, _)| !file[old].is_null())
        {
            keys.insert(new.into(), file[old].clone());
        }
    }
}
