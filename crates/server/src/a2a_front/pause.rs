//! A paused task: what its caller is asked, and what a reply comes to.

use a2a::{Message, Part, PartContent};
use handoff_runtime::{Decision, Pending, PendingKind};
use serde_json::{Value, json};

use crate::pause::{as_text, decided, described, in_words};

/// What the caller is asked of these items, which are those that it may reply to. Questions come before approvals.
pub(super) fn asked(pending: &[&Pending]) -> Vec<Part> {
    let words = match pending.iter().find(|item| item.kind().wants_answer()) {
        Some(item) => in_words(item),
        None if pending.is_empty() => {
            return vec![Part::text(
                "This awaits the operator's decision. Once that is made, reply anything to go on.",
            )];
        }
        None => format!(
            "This needs approval: {}. Reply `approve`, or `reject` and a reason.",
            Vec::from_iter(pending.iter().copied().map(described)).join("; ")
        ),
    };
    let listed = |item: &&Pending| json!({"item": item.id(), "kind": item.kind(), "name": item.name(), "arguments": item.arguments()});
    vec![
        Part::text(words),
        Part::data(json!({"pending": Vec::from_iter(pending.iter().map(listed))})),
    ]
}

/// What a reply decides, and of which item if not of all.
pub(super) fn decision(
    message: &Message,
    caller: &str,
    pending: &[&Pending],
) -> Option<(Decision, Option<String>)> {
    let question = pending.iter().find(|item| item.kind().wants_answer());
    let read = |part: &Part| match (&part.content, question) {
        (PartContent::Data(data), Some(call))
            if call.kind() == PendingKind::Call && !is_envelope(data) =>
        {
            Some((
                Decision::answer(caller, data.to_string()),
                Some(call.id().into()),
            ))
        }
        (PartContent::Data(data), _) => Some((
            in_data(data, caller)?,
            data["item"].as_str().map(Into::into),
        )),
        (PartContent::Text(text), Some(question)) => {
            Some((Decision::answer(caller, text), Some(question.id().into())))
        }
        (PartContent::Text(text), None) => Some((in_text(text.trim(), caller)?, None)),
        _ => None,
    };
    message.parts.iter().find_map(read)
}

/// Whether it has the keys of a reply, and so is not itself a tool's result.
fn is_envelope(data: &Value) -> bool {
    !data["answer"].is_null() || data["approve"].is_boolean()
}

fn in_data(data: &Value, caller: &str) -> Option<Decision> {
    if !data["answer"].is_null() {
        return Some(Decision::answer(caller, as_text(&data["answer"])));
    }
    let is_approved = data["approve"].as_bool()?;
    // Only an operator may edit a call, and a yes to other arguments is no yes to these.
    if is_approved && !data["arguments"].is_null() {
        return None;
    }
    let reason = data["reason"].as_str().unwrap_or_default();
    Some(decided(caller, is_approved, reason))
}

fn in_text(text: &str, caller: &str) -> Option<Decision> {
    let (word, reason) = text
        .split_once([':', ',', '.', '!', ' ', '\n'])
        .unwrap_or((text, ""));
    // "Yes, but only half" is no approval of what was asked.
    let is_plain = reason.trim().is_empty() || text[word.len()..].starts_with(':');
    let is_approved = match &*word.to_lowercase() {
        "yes" | "approve" | "approved" if is_plain => true,
        "no" | "reject" | "rejected" => false,
        _ => return None,
    };
    Some(decided(caller, is_approved, reason.trim()))
}
