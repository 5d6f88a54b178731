//! What later turns are told of one that did not come to its answer, so that they do not repeat what its tools did.

use std::fmt::Write;
use std::sync::Arc;

use super::quote::quote;
use super::transcript::{Body, Entry};
use crate::base::Name;
use crate::base::content::cut;

const LEAD: &str = "The last turn was cut short before it had an answer. These calls of tools were made in it, and \
    what they did stands: do not make them again unless that is what the user wants.";

/// Every later turn carries the note, so it must stay small whatever the tools gave.
const MAX_DEEDS: usize = 40;
const MAX_TEXT_BYTES: usize = 1000;

/// One call of a tool.
pub(crate) struct Deed {
    pub agent: Name,
    pub tool: String,
    /// As a model wrote them. They are empty where none did.
    pub arguments: String,
    /// As a model was shown it, or would have been. It is empty where none would.
    pub result: Arc<str>,
    pub end: DeedEnd,
}

#[derive(Clone, Copy)]
pub(crate) enum DeedEnd {
    Succeeded,
    Failed,
    Unknown,
}

/// How much is told of each deed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Telling {
    Whole,
    /// A result may be what a provider or a guard turned away.
    WithoutResults,
    /// The note goes to a caller with no guardrail having seen it, or along an edge that narrows.
    NamesOnly,
}

impl Deed {
    /// Those of a round.
    pub(crate) fn all_in(entry: &Entry) -> Vec<Self> {
        let Body::Round { agent, round } = entry.body() else {
            return Vec::new();
        };
        let tools = round.tools.iter().filter(|tool| !tool.control);
        let deeds = tools.map(|tool| Self {
            agent: agent.clone(),
            tool: tool.name().into(),
            arguments: tool.arguments().into(),
            result: tool.result.clone(),
            end: DeedEnd::of(tool.is_error, &tool.result),
        });
        deeds.collect()
    }

    /// As one of a delegate or a child, whose results stay in its own branch.
    pub(crate) fn without_result(self) -> Self {
        Self {
            result: Arc::default(),
            ..self
        }
    }

    fn in_words(&self, telling: Telling) -> String {
        let mut words = self.tool.clone();
        if telling != Telling::NamesOnly && !self.arguments.is_empty() {
            let _ = write!(words, "({})", cut(&self.arguments, MAX_TEXT_BYTES));
        }
        words += match self.end {
            DeedEnd::Succeeded => " succeeded",
            DeedEnd::Failed => " failed",
            DeedEnd::Unknown => {
                return words + " did not finish, and may or may not have taken effect";
            }
        };
        if telling == Telling::Whole && !self.result.is_empty() {
            let _ = write!(words, ": {}", cut(&self.result, MAX_TEXT_BYTES));
        }
        words
    }
}

/// The result of a call that a stop has interrupted.
pub(crate) const INTERRUPTED: &str =
    "The run ended before this finished. It may or may not have taken effect.";

impl DeedEnd {
    pub(crate) fn of(is_error: bool, result: &str) -> Self {
        if !is_error {
            Self::Succeeded
        } else if result == INTERRUPTED {
            Self::Unknown
        } else {
            Self::Failed
        }
    }
}

/// Nothing if no tool was called.
pub(crate) fn note_of(deeds: &[Deed], telling: Telling) -> Option<Entry> {
    (!deeds.is_empty()).then(|| {
        Entry::new(Body::CutShort {
            text: in_words(deeds, telling),
            brief: in_words(deeds, Telling::NamesOnly),
        })
    })
}

/// If the entry is such a note, what any agent may be told of it.
pub(crate) fn in_brief(entry: &Entry) -> Option<Entry> {
    let Body::CutShort { brief, .. } = entry.body() else {
        return None;
    };
    Some(Entry::new(Body::CutShort {
        text: brief.clone(),
        brief: brief.clone(),
    }))
}

fn in_words(deeds: &[Deed], telling: Telling) -> Arc<str> {
    let (earlier, latest) = deeds.split_at(deeds.len().saturating_sub(MAX_DEEDS));

    let mut note = LEAD.to_owned();
    if !earlier.is_empty() {
        let mut tools: Vec<&str> = earlier.iter().map(|deed| &*deed.tool).collect();
        tools.sort_unstable();
        tools.dedup();
        let _ = write!(
            note,
            "\nFirst came {} calls of {}.",
            earlier.len(),
            tools.join(", ")
        );
    }
    for deed in latest {
        let quoted = quote(&deed.agent, &deed.in_words(telling));
        let _ = write!(note, "\n{}", quoted.unwrap_or_default());
    }
    note.into()
}
