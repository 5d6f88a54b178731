//! The conversations that a learned router can go by: one short text, and no more than other agents' work on it.

use handoff_learn::MAX_TEXT_BYTES;

use crate::base::content::joined;
use crate::conversation::transcript::{Body, Entry};

/// The most agents that may have worked on a request before.
const MAX_EARLIER: usize = 8;

pub(crate) struct ShortRequest {
    pub text: String,
    /// The agents that have said or done something since.
    pub after: Vec<String>,
}

impl ShortRequest {
    /// Nothing for a later turn, an attachment, a long text, or a request that has been with this agent before.
    pub(crate) fn shown_to(agent: &str, entries: &[Entry]) -> Option<Self> {
        let (request, since) = entries.split_first()?;
        let Body::User { parts } = request.body() else {
            return None;
        };
        let text = joined(parts);
        let is_text = parts.iter().all(|part| part.as_text().is_some());
        if !is_text || text.len() > MAX_TEXT_BYTES || text.trim().is_empty() {
            return None;
        }

        let mut after = Vec::new();
        for entry in since {
            let (author, has_content) = match entry.body() {
                Body::Round { agent, round } => {
                    let has_worked = round.tools.iter().any(|tool| !tool.control);
                    let has_answered = round.tools.is_empty() && !round.text.is_empty();
                    (agent, has_worked || has_answered)
                }
                Body::Handoff {
                    from,
                    payload,
                    remark,
                    ..
                } => (from, payload.is_some() || remark.is_some()),
                _ => return None,
            };
            if **author == *agent {
                return None;
            }
            if has_content {
                after.push(author.to_string());
            }
        }
        after.dedup();
        (after.len() <= MAX_EARLIER).then(|| Self {
            text: text.to_string(),
            after,
        })
    }
}
