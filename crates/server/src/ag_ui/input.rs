//! What a front end sends.

use handoff_runtime::Part;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::conversation::{Call, Conversation, Item, encoded_attachment, inline_attachment, text};
use crate::failure::Failure;

/// The protocol's `RunAgentInput`. Its `tools` and `state` are not read.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Input {
    pub thread_id: String,
    pub run_id: String,
    #[serde(default)]
    pub messages: Vec<Value>,
    context: Option<Vec<Context>>,
    #[serde(default)]
    forwarded_props: Value,
    pub resume: Option<Vec<Resumption>>,
}

/// Something that the page tells of itself.
#[derive(Deserialize)]
struct Context {
    description: String,
    value: String,
}

/// The reply to one interrupt.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Resumption {
    pub interrupt_id: String,
    status: Status,
    #[serde(default)]
    pub payload: Value,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Status {
    Resolved,
    Cancelled,
}

impl Resumption {
    pub(super) fn is_cancelled(&self) -> bool {
        self.status == Status::Cancelled
    }
}

impl Input {
    pub(super) fn read(body: &[u8]) -> Result<Self, Failure> {
        serde_json::from_slice(body).map_err(|error| {
            Failure::invalid(format!("the body is not an AG-UI `RunAgentInput`: {error}"))
        })
    }

    pub(super) fn metadata(&self) -> Map<String, Value> {
        self.forwarded_props
            .as_object()
            .cloned()
            .unwrap_or_default()
    }

    /// Whether the team's last message ends in this text.
    pub(super) fn has_been_asked(&self, question: &str) -> bool {
        let last = self
            .messages
            .iter()
            .rfind(|message| message["role"] == "assistant");
        last.and_then(|last| last["content"].as_str())
            .is_some_and(|said| said.ends_with(question))
    }

    pub(super) fn has_call(&self, id: &str) -> bool {
        let calls = self
            .messages
            .iter()
            .filter_map(|message| message["toolCalls"].as_array());
        calls.flatten().any(|call| call["id"] == id)
    }

    /// The page's context stands before the last message.
    pub(super) fn conversation(&self) -> Result<Conversation, Failure> {
        let mut items = Vec::new();
        for (at, message) in self.messages.iter().enumerate() {
            if at + 1 == self.messages.len() {
                items.extend(self.context.iter().flatten().map(Context::item));
            }
            items.extend(items_of(message).ok_or_else(|| {
                let help = "send text, and images, PDFs or text files as data";
                Failure::invalid(format!(
                    "the content of messages[{at}] cannot be read; {help}"
                ))
            })?);
        }
        Ok(Conversation { items })
    }
}

impl Context {
    fn item(&self) -> Item {
        Item::Instructions(vec![Part::text(format!(
            "{}: {}\n",
            self.description, self.value
        ))])
    }
}

fn items_of(message: &Value) -> Option<Vec<Item>> {
    let content = &message["content"];
    let item = match message["role"].as_str()? {
        "user" => Item::User(parts(content)?),
        "system" | "developer" => Item::Instructions(parts(content)?),
        "tool" => {
            let mut parts = parts(content)?;
            let error = message["error"].as_str();
            parts.extend(error.map(|error| Part::text(format!("It failed: {error}"))));
            Item::Result {
                call: text(&message["toolCallId"]),
                parts,
            }
        }
        "assistant" => {
            let said = content.as_str().filter(|said| !said.is_empty());
            let said = said.map(|said| Item::Assistant(said.into()));
            let calls = message["toolCalls"].as_array().into_iter().flatten();
            let calls = calls.map(Call::read).map(Item::Call);
            return Some(said.into_iter().chain(calls).collect());
        }
        // Reasoning and activity are the page's own.
        _ => return Some(Vec::new()),
    };
    Some(vec![item])
}

fn parts(content: &Value) -> Option<Vec<Part>> {
    match content {
        Value::String(text) => Some(vec![Part::text(text)]),
        _ => content.as_array()?.iter().map(part).collect(),
    }
}

fn part(part: &Value) -> Option<Part> {
    if part["type"] == "text" {
        return part["text"].as_str().map(Part::text);
    }
    let source = &part["source"];
    let name = part["metadata"]["filename"].as_str();
    let value = source["value"].as_str()?;
    match source["type"].as_str()? {
        "data" => encoded_attachment(name, source["mimeType"].as_str()?, value),
        _ => inline_attachment(name, value),
    }
}
