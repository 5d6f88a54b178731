//! What comes before a child of a parallel or a map: whether it runs, and on which request.

use std::sync::Arc;

use serde_json::Value;

use crate::base::content::Part;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::Item;
use crate::conversation::transcript::{Body, Entry};
use crate::flow::Branch;
use crate::team::topology::Member;

pub(super) enum Prepared {
    Runs,
    IsSkipped,
}

/// Works out a child's `when`, and makes its `input`, or else its item, the request on its branch.
pub(super) async fn prepare(
    child: &mut Branch<'_>,
    member: &Member,
    item: Option<&Arc<Item>>,
) -> Result<Prepared, Stop> {
    if let Some(item) = item {
        child.conversation.item = Some(item.clone());
    }
    if let Some(when) = &member.when
        && !child.evaluator().holds(when, "when").await?
    {
        return Ok(Prepared::IsSkipped);
    }

    let input: Arc<str> = match (&member.input, item.map(|item| &*item.value)) {
        (Some(template), _) => child.evaluator().render(template, "input").await?.into(),
        (None, Some(Value::String(text))) => text.as_str().into(),
        (None, Some(value)) => value.to_string().into(),
        (None, None) => return Ok(Prepared::Runs),
    };
    let mut parts = attachments_in(&child.conversation.entries);
    if input.trim().is_empty() && parts.is_empty() {
        let message = match &member.label {
            Some(step) => format!(
                "the `input` of step `{step}` in `{}` came out empty; skip the step with `when`, or add a default",
                child.agent()
            ),
            None => "its input is empty; leave such items out, as with `| select`".into(),
        };
        return Err(Stop::new(StopKind::Topology, message));
    }

    parts.insert(0, Part::Text(input.clone()));
    child.conversation.entries = vec![Entry::new(Body::User { parts })];
    child.conversation.input = input;
    Ok(Prepared::Runs)
}

/// The images and documents of the latest request.
fn attachments_in(entries: &[Entry]) -> Vec<Part> {
    let request = entries.iter().rfind(|entry| entry.is_user());
    let Some(Body::User { parts }) = request.map(Entry::body) else {
        return Vec::new();
    };
    let attachments = parts.iter().filter(|part| part.as_text().is_none());
    attachments.cloned().collect()
}
