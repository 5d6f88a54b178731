//! How an entry reads to agents that did not write it: attributed text that cannot close its own quoting.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use crate::base::content::{Part, weight};
use crate::conversation::transcript::Body;

const TAG: &str = "agent_turn";
/// The author of what a person has said about a decision.
pub(crate) const APPROVER: &str = "(approver)";

/// An entry as parts of a user message.
#[derive(Debug, Default)]
pub(crate) struct Rendered {
    pub parts: Box<[Part]>,
    pub weight: u64,
}

impl Rendered {
    pub(crate) fn of(body: &Body) -> Self {
        let parts: Vec<Part> = match body {
            Body::User { parts } => parts.iter().filter_map(users_part).collect(),
            Body::Note { text } | Body::CutShort { text, .. } => vec![Part::Text(text.clone())],
            Body::Trim { .. } | Body::Cut { .. } => Vec::new(),
            Body::Round { agent, round } => {
                let mut said = round.text.trim().to_owned();
                for tool in round.tools.iter().filter(|tool| !tool.control) {
                    let outcome = if tool.is_error { "failed" } else { "returned" };
                    let _ = write!(
                        said,
                        "\n{}({}) {outcome}: {}",
                        tool.name(),
                        tool.arguments(),
                        tool.result
                    );
                }
                quote(agent, &said).map(Part::Text).into_iter().collect()
            }
            Body::Handoff {
                from,
                reason,
                payload,
                remark,
                ..
            } => {
                let reason = reason
                    .as_ref()
                    .map(|reason| ["Handoff note: ", reason, "\n"].concat());
                let payload = payload
                    .as_ref()
                    .map(|payload| format!("Handoff data: {payload}"));
                let said = reason.unwrap_or_default() + &payload.unwrap_or_default();
                let remark = remark.as_ref().and_then(|remark| quote(APPROVER, remark));
                let mut parts = Vec::from_iter(quote(from, &said).map(Part::Text));
                parts.extend(remark.map(Part::Text));
                parts
            }
        };
        Self {
            weight: parts.iter().filter_map(Part::as_text).map(weight).sum(),
            parts: parts.into(),
        }
    }
}

/// Providers refuse blank text, and a user must not pass for an agent.
fn users_part(part: &Part) -> Option<Part> {
    match part.as_text().map(defused) {
        Some(text) if text.trim().is_empty() => None,
        Some(Cow::Owned(changed)) => Some(Part::text(changed)),
        _ => Some(part.clone()),
    }
}

/// `text` as the words of `author`, or nothing if it is blank.
pub(crate) fn quote(author: &str, text: &str) -> Option<Arc<str>> {
    let text = defused(Some(text.trim()).filter(|text| !text.is_empty())?);
    let author: Cow<'_, str> = match author.contains(['"', '<', '>']) {
        true => author
            .replace('"', "&quot;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
            .into(),
        false => author.into(),
    };
    Some(
        [
            "<", TAG, " from=\"", &author, "\">\n", &text, "\n</", TAG, ">",
        ]
        .concat()
        .into(),
    )
}

/// `text` with anything that looks like the quoting tag made harmless. All else, such as HTML, stays as it is.
fn defused(text: &str) -> Cow<'_, str> {
    let opens_tag = |at: &usize| {
        let rest = text[at + 1..].trim_start_matches(|c: char| c == '/' || c.is_whitespace());
        rest.as_bytes()
            .get(..TAG.len())
            .is_some_and(|name| name.eq_ignore_ascii_case(TAG.as_bytes()))
    };
    let (mut out, mut done) = (String::new(), 0);
    for at in text.match_indices('<').map(|(at, _)| at).filter(opens_tag) {
        out.push_str(&text[done..at]);
        out.push_str("&lt;");
        done = at + 1;
    }
    if done == 0 {
        text.into()
    } else {
        (out + &text[done..]).into()
    }
}
