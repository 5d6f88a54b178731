//! How much of a conversation goes with a handoff.

use super::cut_short::in_brief;
use super::transcript::{Body, Entry};
use super::view::summary_entry;

/// How much of the conversation an edge's target is shown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ContextPolicy {
    /// All of it, earlier agents' tool results included.
    #[default]
    Full,
    /// The request, and the sender's last message and handoff note.
    Last,
    /// The request alone, with the edge's payload if it has one.
    Input,
    /// The request and a summary of the rest, which costs one model call.
    Summary,
}

impl ContextPolicy {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Last => "last",
            Self::Input => "input",
            Self::Summary => "summary",
        }
    }
}

/// What a policy leaves of the entries up to and including a handoff from `sender`.
pub(crate) fn narrowed(
    policy: ContextPolicy,
    allowed: Vec<Entry>,
    sender: &str,
    summary: Option<&str>,
) -> Vec<Entry> {
    let request_at = allowed.iter().rposition(Entry::is_user);
    let (request, since) = (
        request_at.map(|at| allowed[at].clone()),
        &allowed[request_at.unwrap_or(0)..],
    );
    let handoff = since
        .last()
        .filter(|entry| matches!(entry.body(), Body::Handoff { .. }))
        .cloned();
    let kept = match policy {
        ContextPolicy::Full => return allowed,
        ContextPolicy::Last => {
            // A sender that passes on its delegate's answer has said that last.
            let passed_on = since
                .iter()
                .rev()
                .nth(1)
                .filter(|entry| entry.round().is_some_and(|round| round.tools.is_empty()));
            let spoke = |entry: &&Entry| {
                entry.author() == Some(sender)
                    && entry.round().is_some_and(|round| !round.text.is_empty())
            };
            [
                request,
                passed_on
                    .or_else(|| since.iter().rfind(spoke))
                    .map(Entry::without_tools),
                handoff,
            ]
        }
        ContextPolicy::Input => {
            let data = handoff.map(|entry| match entry.body().clone() {
                Body::Handoff {
                    from,
                    to,
                    payload,
                    remark,
                    ..
                } => Entry::new(Body::Handoff {
                    from,
                    to,
                    payload,
                    reason: None,
                    summary: None,
                    remark,
                }),
                _ => entry,
            });
            [request, data, None]
        }
        ContextPolicy::Summary => [summary.map(summary_entry), request, handoff],
    };
    // Whoever has the tools must know what the last turn did with them.
    let before_request = allowed[..request_at.unwrap_or(0)].last();
    let cut_short = before_request.and_then(in_brief);
    std::iter::once(cut_short).chain(kept).flatten().collect()
}
