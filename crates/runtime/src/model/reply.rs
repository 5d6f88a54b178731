//! What a model sends back, in no provider's format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::content::Media;
use crate::base::json::with_strings_edited;
use crate::base::tokens::Tokens;

const MAX_CITATIONS: usize = 200;

/// A model's request to run a tool.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) arguments: String,
}

impl ToolCall {
    /// A call as the model wrote it. `id` may be empty, and `arguments` need not be valid JSON.
    pub fn new(
        id: impl Into<String>,
        name: impl Into<String>,
        arguments: impl Into<String>,
    ) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
            arguments: arguments.into(),
        }
    }

    /// The provider's id for the call, or nothing.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The arguments, unparsed.
    pub fn arguments(&self) -> &str {
        &self.arguments
    }
}

/// Why a model stopped writing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finish {
    /// It was done.
    #[default]
    Complete,
    /// It reached the output cap. Nothing in the reply is used.
    Length,
    /// It, or the provider's filter, refused, in these words. Nothing in the reply is used.
    Refusal(String),
    /// The provider broke off its work, and goes on when it is sent the reply's reasoning state.
    Paused,
}

/// A page that a provider's search gave as a source.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Citation {
    url: String,
    title: String,
}

impl Citation {
    /// The page's address.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Its title, which may be empty.
    pub fn title(&self) -> &str {
        &self.title
    }
}

/// One whole reply.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub(crate) text: Arc<str>,
    pub(crate) calls: Vec<ToolCall>,
    pub(crate) finish: Finish,
    pub(crate) usage: Option<Tokens>,
    pub(crate) reasoning: Option<Arc<Value>>,
    pub(crate) citations: Vec<Citation>,
    pub(crate) files: Vec<Media>,
    pub(crate) id: Option<String>,
    pub(crate) model: Option<String>,
}

impl Reply {
    /// A complete reply of this text, which may be empty.
    pub fn new(text: impl AsRef<str>) -> Self {
        Self {
            text: text.as_ref().into(),
            ..Self::default()
        }
    }

    /// Adds tool calls.
    pub fn with_calls(mut self, calls: impl IntoIterator<Item = ToolCall>) -> Self {
        self.calls.extend(calls);
        self
    }

    /// Says why the model stopped.
    pub fn with_finish(self, finish: Finish) -> Self {
        Self { finish, ..self }
    }

    /// What the provider metered. A reply without it is charged at its hold.
    pub fn with_usage(self, usage: impl Into<Option<Tokens>>) -> Self {
        Self {
            usage: usage.into(),
            ..self
        }
    }

    /// State that this model wants back on its next call in the same tool loop. No other model ever sees it.
    pub fn with_reasoning(self, state: impl Into<Option<Value>>) -> Self {
        Self {
            reasoning: state.into().map(Arc::new),
            ..self
        }
    }

    /// Adds a source that the provider's search gave, unless it has that address already.
    pub fn with_citation(mut self, url: &str, title: &str) -> Self {
        if !url.is_empty()
            && self.citations.len() < MAX_CITATIONS
            && self.citations.iter().all(|known| known.url != url)
        {
            self.citations.push(Citation {
                url: url.into(),
                title: title.into(),
            });
        }
        self
    }

    /// Adds a file that the provider's code tool made.
    pub fn with_artefact(mut self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        self.files.push(Media::file(name, bytes.as_ref()));
        self
    }

    /// Replaces its text, and each string in its calls' arguments.
    pub fn edit_text(&mut self, mut edit: impl FnMut(&str) -> String) {
        self.text = edit(&self.text).into();
        for call in &mut self.calls {
            call.arguments = with_strings_edited(&call.arguments, &mut edit);
        }
    }

    /// The sources that it cites.
    pub fn citations(&self) -> &[Citation] {
        &self.citations
    }

    pub(crate) fn used_hosted_tool(&self) -> bool {
        !self.citations.is_empty()
            || self
                .usage
                .as_ref()
                .is_some_and(|usage| !usage.uses.is_empty())
    }

    /// This reply as the end of one that was paused.
    pub(crate) fn after(mut self, mut start: Self) -> Self {
        self.text = format!("{}{}", start.text, self.text).into();
        self.calls.splice(..0, start.calls);
        self.files.splice(..0, start.files);
        std::mem::swap(&mut self.citations, &mut start.citations);
        if let (Some(usage), Some(before)) = (&mut self.usage, start.usage) {
            usage.uses.extend(before.uses);
        }
        start.citations.iter().fold(self, |reply, later| {
            reply.with_citation(&later.url, &later.title)
        })
    }

    /// The provider's id for the reply and the model that really wrote it, for spans.
    pub fn with_origin(self, id: Option<String>, model: Option<String>) -> Self {
        Self { id, model, ..self }
    }

    /// The visible text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The tool calls, in order.
    pub fn calls(&self) -> &[ToolCall] {
        &self.calls
    }

    /// Why the model stopped.
    pub fn finish(&self) -> &Finish {
        &self.finish
    }

    /// What the provider metered.
    pub fn usage(&self) -> Option<&Tokens> {
        self.usage.as_ref()
    }

    /// The state for the next call.
    pub fn reasoning(&self) -> Option<&Value> {
        self.reasoning.as_deref()
    }
}
