//! From the messages of a chat completion, or the parts of an A2A message, to a request.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use handoff_runtime::{Entry, Part, Request};
use serde_json::Value;

use crate::failure::Failure;

/// An attachment as a part, if its type is one that models read.
pub(crate) fn attachment(name: Option<&str>, media_type: &str, bytes: Vec<u8>) -> Option<Part> {
    match media_type {
        "image/png" | "image/jpeg" | "image/gif" | "image/webp" => {
            Some(Part::image(media_type, bytes))
        }
        "application/pdf" => Some(Part::document(
            name.unwrap_or("document.pdf"),
            media_type,
            bytes,
        )),
        _ if media_type.starts_with("text/") || media_type == "application/json" => {
            String::from_utf8(bytes).ok().map(Part::text)
        }
        _ => None,
    }
}

fn inline(name: Option<&str>, url: &Value) -> Option<Part> {
    let (media_type, encoded) = url
        .as_str()?
        .strip_prefix("data:")?
        .split_once(";base64,")?;
    attachment(name, media_type, STANDARD.decode(encoded).ok()?)
}

fn parts(content: &Value, at: usize) -> Result<Vec<Part>, Failure> {
    let part = |part: &Value| match part["type"].as_str()? {
        "text" => part["text"].as_str().map(Part::text),
        "refusal" => part["refusal"].as_str().map(Part::text),
        "image_url" => inline(None, &part["image_url"]["url"]),
        "file" => inline(
            part["file"]["filename"].as_str(),
            &part["file"]["file_data"],
        ),
        _ => None,
    };
    let parts = match content {
        Value::Null => Some(Vec::new()),
        Value::String(text) => Some(vec![Part::text(text)]),
        Value::Array(items) => items.iter().map(part).collect(),
        _ => None,
    };
    let help = "send text, and images, PDFs or text files as base64 `data:` URLs";
    parts.ok_or_else(|| {
        Failure::invalid(format!(
            "the content of messages[{at}] cannot be read; {help}"
        ))
    })
}

/// The caller's system messages are its own words, and never replace an agent's instructions.
pub(crate) fn request(body: &Value, entry: &str) -> Result<Request, Failure> {
    if body["n"].as_u64().is_some_and(|choices| choices != 1) {
        return Err(Failure::invalid("`n` must be 1"));
    }
    let messages = body["messages"]
        .as_array()
        .filter(|messages| messages.last().is_some_and(|last| last["role"] == "user"));
    let messages = messages.ok_or_else(|| {
        Failure::invalid("`messages` must be a list that ends with a user's message")
    })?;
    let (mut history, mut asked) = (Vec::new(), Vec::new());
    for (at, message) in messages.iter().enumerate() {
        let parts = parts(&message["content"], at)?;
        match message["role"].as_str() {
            Some("user" | "system" | "developer" | "tool") => asked.extend(parts),
            Some("assistant") => {
                history.extend(
                    (!asked.is_empty()).then(|| Entry::user_parts(std::mem::take(&mut asked))),
                );
                history.push(Entry::agent(
                    entry,
                    parts.iter().filter_map(Part::as_text).collect::<String>(),
                ));
            }
            _ => {
                return Err(Failure::invalid(format!(
                    "messages[{at}] has no known `role`"
                )));
            }
        }
    }
    Ok(asked
        .into_iter()
        .fold(Request::default(), Request::part)
        .history(history.into_iter().collect()))
}
