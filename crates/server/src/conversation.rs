//! A conversation as a client that keeps it sends it, and the request or the replies that it comes to.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use handoff_runtime::{Entry, History, Part, Pending, Request};
use handoff_store::StoredRun;
use serde_json::Value;

use crate::failure::Failure;
use crate::pause::{Ticket, answer_to};
use crate::team::{Caller, Team};
use crate::turns::Reply;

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

/// The same for one in base64.
pub(crate) fn encoded_attachment(
    name: Option<&str>,
    media_type: &str,
    encoded: &str,
) -> Option<Part> {
    attachment(name, media_type, STANDARD.decode(encoded).ok()?)
}

/// The same for one in a `data:` URL.
pub(crate) fn inline_attachment(name: Option<&str>, url: &str) -> Option<Part> {
    let (media_type, encoded) = url.strip_prefix("data:")?.split_once(";base64,")?;
    encoded_attachment(name, media_type, encoded)
}

/// Nothing if there is an attachment among them.
pub(crate) fn text_of<'a>(parts: impl IntoIterator<Item = &'a Part>) -> Option<String> {
    let texts: Option<Vec<&str>> = parts.into_iter().map(Part::as_text).collect();
    Some(texts?.join("\n"))
}

/// Empty where it is missing.
pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// A call of a tool that the caller runs.
pub(crate) struct Call {
    pub id: String,
    pub name: String,
    pub arguments: String,
}

impl Call {
    pub(crate) fn of(run_id: &str, item: &Pending) -> Self {
        Self {
            id: Ticket::write("call", run_id, item.id()),
            name: item.name().into(),
            arguments: item.arguments().to_string(),
        }
    }

    /// From the form that chat completions and AG-UI share.
    pub(crate) fn read(call: &Value) -> Self {
        Self {
            id: text(&call["id"]),
            name: text(&call["function"]["name"]),
            arguments: text(&call["function"]["arguments"]),
        }
    }
}

pub(crate) enum Item {
    /// The caller's system message. It counts as the user's text, and never replaces an agent's instructions.
    Instructions(Vec<Part>),
    User(Vec<Part>),
    Assistant(String),
    Call(Call),
    Result {
        call: String,
        parts: Vec<Part>,
    },
}

impl Item {
    pub(crate) fn is_teams(&self) -> bool {
        matches!(self, Self::Assistant(_) | Self::Call(_))
    }

    /// What it adds to the user's side. A result that no run awaits is the user's word for what a tool gave.
    fn parts(&self, calls: &mut HashMap<&str, &Call>) -> Vec<Part> {
        match self {
            Self::Instructions(parts) | Self::User(parts) => parts.clone(),
            Self::Assistant(_) | Self::Call(_) => Vec::new(),
            Self::Result { call, parts } => {
                // A call is quoted once, however many results name it.
                let lead = calls.remove(&**call).map(|call| {
                    Part::text(format!("The result of {} {}:\n", call.name, call.arguments))
                });
                lead.into_iter().chain(parts.clone()).collect()
            }
        }
    }
}

pub(crate) struct Conversation {
    pub items: Vec<Item>,
}

impl Conversation {
    /// What has come since the team last spoke.
    pub(crate) fn latest(&self) -> &[Item] {
        let last_of_team = self.items.iter().rposition(Item::is_teams);
        &self.items[last_of_team.map_or(0, |at| at + 1)..]
    }

    /// All that comes before that.
    pub(crate) fn earlier(&self) -> &[Item] {
        &self.items[..self.items.len() - self.latest().len()]
    }

    /// Whether it ends with something for the team to answer.
    pub(crate) fn awaits_team(&self) -> bool {
        let is_instructions = |item: &Item| matches!(item, Item::Instructions(_));
        !self.latest().iter().all(is_instructions)
    }

    /// What the user has said since the team last spoke. Nothing if that has an attachment.
    pub(crate) fn latest_words(&self) -> Option<String> {
        let said = self.latest().iter().flat_map(|item| match item {
            Item::User(parts) => &**parts,
            _ => &[],
        });
        text_of(said)
    }

    /// The run whose calls the latest items give the results of, and those as replies to it.
    pub(crate) async fn results(
        &self,
        team: &Team,
        caller: &Caller,
    ) -> Result<Option<(StoredRun, Vec<Reply>)>, Failure> {
        let Some(results) = self.latest_results() else {
            return Ok(None);
        };
        let Some(run) = team.find(caller, &results[0].0.run).await? else {
            return Ok(None);
        };
        let reply = |(ticket, text): &(Ticket, String)| {
            Some(answer_to(ticket.item_in(&run)?, &caller.name, text))
        };
        let replies: Option<Vec<Reply>> = results.iter().map(reply).collect();
        Ok(replies.map(|replies| (run, replies)))
    }

    /// At least one. What the user has said beside them goes with the last.
    fn latest_results(&self) -> Option<Vec<(Ticket, String)>> {
        let mut results = Vec::new();
        for item in self.latest() {
            if let Item::Result { call, parts } = item {
                results.push((Ticket::read(call)?, text_of(parts)?));
            }
        }
        let (_, last) = results.last_mut()?;
        let words = self.latest_words()?;
        if !words.is_empty() {
            *last += &format!("\n\nThe user adds: {words}");
        }
        Some(results)
    }

    /// The latest items as a request.
    pub(crate) fn request(&self) -> Request {
        let mut calls = self.calls();
        let parts = self.latest().iter().flat_map(|item| item.parts(&mut calls));
        parts.fold(Request::default(), Request::part)
    }

    /// The items before those, with the team's words as those of `agent`.
    pub(crate) fn history(&self, agent: &str) -> History {
        let mut calls = self.calls();
        let mut entries = Vec::new();
        let mut asked = Vec::new();
        for item in self.earlier() {
            asked.extend(item.parts(&mut calls));
            if item.is_teams() && !asked.is_empty() {
                entries.push(Entry::user_parts(std::mem::take(&mut asked)));
            }
            if let Item::Assistant(text) = item {
                entries.push(Entry::agent(agent, text));
            }
        }
        entries.into_iter().collect()
    }

    fn calls(&self) -> HashMap<&str, &Call> {
        let calls = self.items.iter().filter_map(|item| match item {
            Item::Call(call) => Some((&*call.id, call)),
            _ => None,
        });
        calls.collect()
    }
}
