//! Messages in either dialect, as the items of a conversation.

use handoff_runtime::Part;
use serde_json::Value;

use crate::conversation::{Item, inline_attachment};
use crate::failure::Failure;

/// `place` names the message in an error, as in `messages[2]`.
pub(super) fn parts(content: &Value, place: &str) -> Result<Vec<Part>, Failure> {
    let parts = match content {
        Value::Null => Some(Vec::new()),
        Value::String(text) => Some(vec![Part::text(text)]),
        Value::Array(items) => items.iter().map(part).collect(),
        _ => None,
    };
    let help = "send text, and images, PDFs or text files as base64 `data:` URLs";
    parts.ok_or_else(|| Failure::invalid(format!("the content of {place} cannot be read; {help}")))
}

fn part(part: &Value) -> Option<Part> {
    let file =
        |file: &Value| inline_attachment(file["filename"].as_str(), file["file_data"].as_str()?);
    match part["type"].as_str()? {
        "text" | "input_text" | "output_text" => part["text"].as_str().map(Part::text),
        "refusal" => part["refusal"].as_str().map(Part::text),
        "image_url" => inline_attachment(None, part["image_url"]["url"].as_str()?),
        "input_image" => inline_attachment(None, part["image_url"].as_str()?),
        "file" => file(&part["file"]),
        "input_file" => file(part),
        _ => None,
    }
}

/// A message of the user, the system or the assistant.
pub(super) fn message(message: &Value, place: &str) -> Result<Item, Failure> {
    let parts = parts(&message["content"], place)?;
    match message["role"].as_str() {
        Some("user") => Ok(Item::User(parts)),
        Some("system" | "developer") => Ok(Item::Instructions(parts)),
        Some("assistant") => Ok(Item::Assistant(
            parts.iter().filter_map(Part::as_text).collect(),
        )),
        _ => Err(Failure::invalid(format!("{place} has no known `role`"))),
    }
}
