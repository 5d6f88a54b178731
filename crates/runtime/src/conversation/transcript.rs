//! The record of a conversation. A tool call and its result are one entry, so nothing can part them.

use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::base::Name;
use crate::base::content::{Part, joined};
use crate::conversation::quote::Rendered;
use crate::model::Round;

/// One thing that happened in a conversation: a user's message, an agent's round, or a handoff. Cloning shares it.
#[derive(Clone)]
pub struct Entry(Arc<Shared>);

struct Shared {
    body: Body,
    /// How others see it: worked out once, however many agents do.
    rendered: OnceLock<Rendered>,
    digest: OnceLock<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Body {
    User {
        parts: Vec<Part>,
    },
    Round {
        agent: Name,
        #[serde(flatten)]
        round: Arc<Round>,
    },
    Handoff {
        from: Name,
        to: Name,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<Arc<str>>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        payload: Option<Arc<Value>>,
        /// What the target sees in place of the history, under `context: summary`. No other agent sees it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        summary: Option<Arc<str>>,
        /// What the person who approved it had to say.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        remark: Option<Arc<str>>,
    },
    /// From here on, `agent` sees only the last `keep` of the entries before, after the summary if there is one.
    Trim {
        agent: Name,
        keep: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        summary: Option<Arc<str>>,
    },
    /// From here on, `agent` sees at most this many bytes of each result before.
    Cut {
        agent: Name,
        bytes: usize,
    },
    /// The runtime's own words, which every agent that is shown them reads as they are.
    Note {
        text: Arc<str>,
    },
    /// A note of what the tools of a turn with no answer did.
    CutShort {
        text: Arc<str>,
        /// With no argument and no result, so that it can pass an edge which keeps those from its target.
        brief: Arc<str>,
    },
}

impl Entry {
    pub(crate) fn new(body: Body) -> Self {
        Self(Arc::new(Shared {
            body,
            rendered: OnceLock::new(),
            digest: OnceLock::new(),
        }))
    }

    /// A user's message.
    pub fn user(text: impl AsRef<str>) -> Self {
        Self::new(Body::User {
            parts: vec![Part::text(text)],
        })
    }

    /// A user's message with attachments.
    pub fn user_parts(parts: impl IntoIterator<Item = Part>) -> Self {
        Self::new(Body::User {
            parts: parts.into_iter().collect(),
        })
    }

    /// An agent's message.
    pub fn agent(name: &str, text: impl AsRef<str>) -> Self {
        Self::said(name.into(), text.as_ref().into())
    }

    pub(crate) fn said(agent: Name, text: Arc<str>) -> Self {
        Self::new(Body::Round {
            agent,
            round: Arc::new(Round::new(text, Vec::new())),
        })
    }

    pub(crate) fn note(text: impl Into<Arc<str>>) -> Self {
        Self::new(Body::Note { text: text.into() })
    }

    /// Whether it is this very entry, or a clone of it.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn body(&self) -> &Body {
        &self.0.body
    }

    pub(crate) fn rendered(&self) -> &Rendered {
        self.0.rendered.get_or_init(|| Rendered::of(self.body()))
    }

    /// Its id in a journal.
    pub(crate) fn digest(&self) -> &str {
        let of_json =
            || crate::base::digest::digest(&[&serde_json::to_string(self).unwrap_or_default()]);
        self.0.digest.get_or_init(of_json)
    }

    /// All that it holds, for a person.
    pub(crate) fn in_words(&self) -> String {
        let lines: Vec<String> = match self.body() {
            Body::User { parts } => {
                let words = |part: &Part| match part {
                    Part::Text(text) => text.to_string(),
                    Part::Image(file) | Part::Document(file) => {
                        format!(
                            "[{}, {}, {} bytes]",
                            file.name(),
                            file.media_type(),
                            file.size()
                        )
                    }
                };
                parts.iter().map(words).collect()
            }
            Body::Round { round, .. } => {
                let tools = round.tools.iter().map(|tool| {
                    format!(
                        "{} {} gave: {}",
                        tool.name(),
                        tool.arguments(),
                        tool.result()
                    )
                });
                std::iter::once(round.text.to_string())
                    .chain(tools)
                    .collect()
            }
            Body::Handoff {
                to,
                reason,
                payload,
                remark,
                ..
            } => {
                let notes = reason
                    .iter()
                    .map(ToString::to_string)
                    .chain(payload.iter().map(ToString::to_string))
                    .chain(remark.iter().map(ToString::to_string));
                std::iter::once(format!("Handed off to {to}."))
                    .chain(notes)
                    .collect()
            }
            Body::Trim { .. } | Body::Cut { .. } => Vec::new(),
            Body::Note { text } | Body::CutShort { text, .. } => vec![text.to_string()],
        };
        lines.join("\n").trim().into()
    }

    /// Whether the user wrote it.
    pub fn is_user(&self) -> bool {
        matches!(self.body(), Body::User { .. })
    }

    /// The agent that wrote it, or that handed off.
    pub fn author(&self) -> Option<&str> {
        match self.body() {
            Body::Round { agent, .. } | Body::Handoff { from: agent, .. } => Some(agent),
            _ => None,
        }
    }

    /// What the user or the agent said. For a handoff, the reason given.
    pub fn text(&self) -> Arc<str> {
        match self.body() {
            Body::User { parts } => joined(parts),
            Body::Round { round, .. } => round.text.clone(),
            Body::Handoff { reason, .. } => reason.clone().unwrap_or_default(),
            Body::Trim { .. } | Body::Cut { .. } | Body::Note { .. } | Body::CutShort { .. } => {
                Arc::default()
            }
        }
    }

    /// The agent's text and tool calls, if this is an agent's round.
    pub fn round(&self) -> Option<&Round> {
        match self.body() {
            Body::Round { round, .. } => Some(round),
            _ => None,
        }
    }

    /// The same entry with no tool call and no tool result.
    pub fn without_tools(&self) -> Self {
        match self.body() {
            Body::Round { agent, round } if !round.tools.is_empty() => {
                Self::said(agent.clone(), round.text.clone())
            }
            _ => self.clone(),
        }
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.body().fmt(f)
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.is(other) || self.body() == other.body()
    }
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.body().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Body::deserialize(deserializer).map(Self::new)
    }
}
