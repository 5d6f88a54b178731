//! A question or an approval as a form for the person at the client, and what they fill in as a reply.

use handoff_runtime::{Decision, Pending};
use serde_json::{Value, json};

use crate::pause::{approval_form, as_text, decision_in, in_words};
use crate::turns::Reply;

/// A question that a tool's own server has asked comes with its form.
fn own_form(item: &Pending) -> Option<&Value> {
    item.question()?;
    item.arguments()
        .get("schema")
        .filter(|form| form["properties"].is_object())
}

pub(super) fn elicitation(item: &Pending) -> Value {
    let form = match (item.question(), own_form(item)) {
        (None, _) => approval_form(),
        (Some(_), Some(form)) => form.clone(),
        (Some(_), None) => {
            let fields = json!({"answer": {"type": "string", "title": "Answer"}});
            json!({"type": "object", "properties": fields, "required": ["answer"]})
        }
    };
    json!({"method": "elicitation/create", "params": {"message": in_words(item), "requestedSchema": form}})
}

/// Nothing if the person has put the form away, or it lacks what was asked for.
pub(super) fn reply_in(result: &Value, item: &Pending, caller: &str) -> Option<Reply> {
    let content = &result["content"];
    let decision = match result["action"].as_str()? {
        "decline" => Decision::reject(caller),
        "accept" if item.question().is_none() => decision_in(content, caller)?,
        "accept" if own_form(item).is_none() => {
            Decision::answer(caller, as_text(content.get("answer")?))
        }
        "accept" if content.is_object() => Decision::answer(caller, content.to_string()),
        "accept" => Decision::answer(caller, "{}"),
        _ => return None,
    };
    Some(Reply {
        item: item.id().into(),
        decision,
    })
}
