//! Putting right what models and their servers get wrong in any dialect, before a reply is used or journaled.

use std::borrow::Cow;

use super::text_calls::calls_in;
use super::thought::{ThoughtFilter, after_unopened_thought};
use super::{Finish, Message, ModelRequest, Reply};

/// What mending a reply means for the text that was shown while it was written.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Shown {
    Stands,
    IsWrong,
}

/// Takes reasoning out of the text, makes calls of a text that is nothing else, and mends the calls' arguments.
pub(crate) fn mend(reply: &mut Reply, model: &str, request: &ModelRequest) -> Shown {
    let mut shown = Shown::Stands;
    let mut answer = ThoughtFilter::answer_in(model, &reply.text);
    let is_reasoning_apart = answer.len() != reply.text.len() || reply.reasoning().is_some();
    if !is_reasoning_apart && let Some(after) = after_unopened_thought(model, answer) {
        answer = after;
        shown = Shown::IsWrong;
    }

    if reply.calls.is_empty()
        && reply.finish == Finish::Complete
        && !request.tools.is_empty()
        && !continues_text(request)
        && !is_the_wanted_output(answer, request)
        && let Some(calls) = calls_in(answer, &request.tools)
    {
        reply.calls = calls;
        answer = "";
        shown = Shown::IsWrong;
    }
    if answer.len() != reply.text.len() {
        reply.text = answer.into();
    }

    for call in &mut reply.calls {
        if let Cow::Owned(whole) = without_half_characters(&call.arguments) {
            call.arguments = whole;
        }
    }
    shown
}

/// The rest of a paused reply is not the whole of its text, whatever it looks like.
fn continues_text(request: &ModelRequest) -> bool {
    match request.messages.last() {
        Some(Message::Assistant(round)) => round.tools.is_empty() && !round.text.trim().is_empty(),
        Some(Message::User(_)) | None => false,
    }
}

/// An agent may have been asked for JSON that looks like a call, such as a plan's next step.
fn is_the_wanted_output(text: &str, request: &ModelRequest) -> bool {
    let Some(named) = request
        .output_schema()
        .and_then(|schema| schema["properties"].as_object())
    else {
        return false;
    };
    let keys = text.find('{').and_then(|start| {
        let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter();
        values.next()?.ok()
    });
    keys.is_some_and(|keys: serde_json::Map<_, _>| keys.keys().all(|key| named.contains_key(key)))
}

/// The length of an escape such as `\ud83d`.
const ESCAPE_BYTES: usize = 6;

/// One half of a character that JSON escapes as two, as it does an emoji.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Half {
    /// The first.
    High,
    /// The second.
    Low,
}

fn half_at(json: &str, at: usize) -> Option<Half> {
    let digits = json.get(at..at + ESCAPE_BYTES)?.strip_prefix("\\u")?;
    match u16::from_str_radix(digits, 16).ok()? {
        0xD800..=0xDBFF => Some(Half::High),
        0xDC00..=0xDFFF => Some(Half::Low),
        _ => None,
    }
}

/// The escapes in JSON text that lack their other half, which a server leaves when it cuts text by UTF-16 units.
pub fn half_characters(json: &str) -> impl Iterator<Item = (std::ops::Range<usize>, Half)> {
    let mut from = 0;
    std::iter::from_fn(move || {
        loop {
            let at = from
                + json
                    .as_bytes()
                    .get(from..)?
                    .iter()
                    .position(|byte| *byte == b'\\')?;
            let end = at + ESCAPE_BYTES;
            match half_at(json, at) {
                None => from = at + 2,
                Some(Half::High) if half_at(json, end) == Some(Half::Low) => {
                    from = end + ESCAPE_BYTES
                }
                Some(half) => {
                    from = end;
                    return Some((at..end, half));
                }
            }
        }
    })
}

/// JSON text with each half of a character replaced by U+FFFD, since a parser refuses the whole text for one.
pub fn without_half_characters(json: &str) -> Cow<'_, str> {
    let mut mended = Cow::Borrowed(json);
    for (escape, _) in half_characters(json) {
        mended.to_mut().replace_range(escape, "\\ufffd");
    }
    mended
}
