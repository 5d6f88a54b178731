//! A request's `instructions` and `input` as a conversation.

use axum::http::StatusCode;
use handoff_runtime::Part;
use handoff_store::StoredRun;
use serde_json::Value;

use super::previous::ResponseId;
use crate::conversation::{Call, Conversation, Item, text};
use crate::failure::Failure;
use crate::http::MAX_BODY_BYTES;
use crate::openai::content;
use crate::pause::{Ask, Ticket};
use crate::team::{Caller, Team};

/// Each is a read of the store.
const MAX_REFERENCES: usize = 1000;

pub(super) async fn conversation(
    body: &Value,
    team: &Team,
    caller: &Caller,
) -> Result<Conversation, Failure> {
    let mut items = Vec::new();
    if let Some(instructions) = body["instructions"]
        .as_str()
        .filter(|text| !text.is_empty())
    {
        items.push(Item::Instructions(vec![Part::text(instructions)]));
    }
    match &body["input"] {
        Value::String(text) => items.push(Item::User(vec![Part::text(text)])),
        Value::Array(input) => items.extend(read(input, team, caller).await?),
        _ => {}
    }

    let conversation = Conversation { items };
    if !conversation.awaits_team() {
        let message =
            "`input` must be text, or a list that ends with a user's message or a call's output";
        return Err(Failure::invalid(message));
    }
    Ok(conversation)
}

fn is_reference(item: &Value) -> bool {
    item["type"] == "item_reference"
        || (item["type"].is_null() && item["role"].is_null() && item["id"].is_string())
}

async fn read(input: &[Value], team: &Team, caller: &Caller) -> Result<Vec<Item>, Failure> {
    if input.iter().filter(|item| is_reference(item)).count() > MAX_REFERENCES {
        return Err(Failure::invalid(
            "`input` has over 1,000 references; send `previous_response_id`, or the items in full",
        ));
    }

    let mut items = Vec::new();
    let mut last_resolved = None;
    let mut bytes = 0;
    for (at, item) in input.iter().enumerate() {
        let place = format!("input[{at}]");
        if !is_reference(item) {
            items.extend(in_full(item, &place)?);
            continue;
        }

        let id = item["id"].as_str().unwrap_or_default();
        let response = ResponseId::read(id).filter(|_| id.starts_with("msg_"));
        // With live text a response has several messages. The store has its last, which stands for them all.
        if response.is_some() && response == last_resolved {
            continue;
        }
        let ticket = Ticket::read(id);
        let run_id = response.as_ref().map(|response| &response.run);
        let run = match run_id.or(ticket.as_ref().map(|ticket| &ticket.run)) {
            Some(run_id) => team.find(caller, run_id).await?,
            None => None,
        };
        let run = run.ok_or_else(|| unknown_reference(&place))?;
        let resolved = match &response {
            Some(response) => {
                said_in(response, &run, team).map(|said| Item::Assistant(said.into()))
            }
            None => ticket
                .and_then(|ticket| called_in(&ticket, &run))
                .map(Item::Call),
        };

        bytes += match &resolved {
            Some(
                Item::Assistant(text)
                | Item::Call(Call {
                    arguments: text, ..
                }),
            ) => text.len(),
            _ => 0,
        };
        if bytes > MAX_BODY_BYTES {
            return Err(Failure::invalid(
                "the items that `input` refers to are over 8 MiB; send fewer",
            ));
        }
        items.extend(resolved);
        last_resolved = response;
    }
    Ok(items)
}

fn unknown_reference(place: &str) -> Failure {
    let message = format!(
        "{place} refers to an item that is not here, or has been pruned; send it in full, as clients do with `store: false`"
    );
    Failure::new(StatusCode::BAD_REQUEST, "item_not_found", message)
}

/// Nothing for another model's reasoning.
fn in_full(item: &Value, place: &str) -> Result<Option<Item>, Failure> {
    let item = match item["type"].as_str() {
        None | Some("message") => content::message(item, place)?,
        Some("function_call") => Item::Call(Call {
            id: text(&item["call_id"]),
            name: text(&item["name"]),
            arguments: text(&item["arguments"]),
        }),
        Some("function_call_output") => Item::Result {
            call: text(&item["call_id"]),
            parts: content::parts(&item["output"], place)?,
        },
        Some("reasoning") => return Ok(None),
        Some(_) => {
            let help = "send messages, function calls and their outputs";
            return Err(Failure::invalid(format!(
                "the `type` of {place} is not taken; {help}"
            )));
        }
    };
    Ok(Some(item))
}

fn said_in<'a>(response: &ResponseId, run: &'a StoredRun, team: &Team) -> Option<&'a str> {
    if let Some(item) = response.answered_in(run) {
        return item.question();
    }
    match team.server.next_ask(run.pending()) {
        Ask::Question(item) => item.question(),
        _ => run
            .report()
            .filter(|report| report.stop().is_none())
            .map(|report| report.output()),
    }
}

fn called_in(ticket: &Ticket, run: &StoredRun) -> Option<Call> {
    let item = ticket.item_in(run)?;
    Some(Call::of(run.summary().run_id(), item))
}
