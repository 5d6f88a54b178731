//! What a model is sent, in no provider's format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ToolCall;
use crate::base::Name;
use crate::base::content::Part;
use crate::base::json::with_strings_edited;
use crate::model::ToolSpec;

/// One call to a model.
///
/// The messages start with the user's, and end with the user's or with a round that is paused or whose tools have answered.
#[derive(Debug, Clone)]
pub struct ModelRequest {
    pub(crate) agent: Name,
    pub(crate) system: Arc<str>,
    pub(crate) messages: Vec<Message>,
    pub(crate) tools: Vec<ToolSpec>,
    pub(crate) hosted: Vec<(ToolSpec, u32)>,
    pub(crate) tool_required: bool,
    pub(crate) output_schema: Option<Arc<Value>>,
    pub(crate) max_output_tokens: u64,
    pub(crate) sampling: Sampling,
    pub(crate) reuse: Reuse,
}

/// How much of a request a later one is likely to repeat, and so is worth the price of writing to a prompt cache.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reuse {
    /// None of it.
    #[default]
    Nothing,
    /// The tools and instructions, which are the same in other runs.
    Instructions,
    /// All of it, since this agent is likely to be called again in this conversation.
    Conversation,
}

/// How much of this request a later one is likely to repeat.
pub fn reuse_of(request: &ModelRequest) -> Reuse {
    request.reuse
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Sampling {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub effort: Option<Arc<str>>,
}

impl ModelRequest {
    /// A request for up to 1,024 tokens, from an agent named `agent`, to test a model or a hook with.
    pub fn new(system: impl AsRef<str>, messages: impl IntoIterator<Item = Message>) -> Self {
        Self {
            agent: "agent".into(),
            system: system.as_ref().into(),
            messages: messages.into_iter().collect(),
            tools: Vec::new(),
            hosted: Vec::new(),
            tool_required: false,
            output_schema: None,
            max_output_tokens: 1024,
            sampling: Sampling::default(),
            reuse: Reuse::Nothing,
        }
    }

    /// The same with these tools on offer. A hook can only take tools away: the runtime ignores any that it adds.
    pub fn with_tools(self, tools: impl IntoIterator<Item = ToolSpec>) -> Self {
        Self {
            tools: tools.into_iter().collect(),
            ..self
        }
    }

    /// Replaces the system message.
    pub fn set_system(&mut self, system: impl AsRef<str>) {
        self.system = system.as_ref().into();
    }

    /// The messages, to add to or take from.
    pub fn messages_mut(&mut self) -> &mut Vec<Message> {
        &mut self.messages
    }

    /// Keeps on offer only the tools and transfers that pass.
    pub fn retain_tools(&mut self, is_kept: impl FnMut(&ToolSpec) -> bool) {
        self.tools.retain(is_kept);
    }

    /// Replaces each text: the system message, what was said, each string in a call's arguments, and each result.
    pub fn edit_text(&mut self, mut edit: impl FnMut(&str) -> String) {
        self.system = edit(&self.system).into();
        for message in &mut self.messages {
            match message {
                Message::User(parts) => {
                    for part in parts {
                        if let Part::Text(text) = part {
                            *text = edit(text).into();
                        }
                    }
                }
                Message::Assistant(round) => {
                    let round = Arc::make_mut(round);
                    round.text = edit(&round.text).into();
                    for tool in &mut round.tools {
                        tool.call.arguments = with_strings_edited(&tool.call.arguments, &mut edit);
                        tool.result = edit(&tool.result).into();
                    }
                }
            }
        }
    }

    /// The agent that is speaking.
    pub fn agent(&self) -> &str {
        &self.agent
    }

    /// The system message.
    pub fn system(&self) -> &str {
        &self.system
    }

    /// The conversation as this agent sees it.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The tools on offer, transfers included.
    pub fn tools(&self) -> &[ToolSpec] {
        &self.tools
    }

    /// The tools that the provider is to run itself, each with the most uses that have been paid for.
    pub fn hosted_tools(&self) -> impl Iterator<Item = (&str, u32)> {
        self.hosted.iter().map(|(spec, uses)| (spec.name(), *uses))
    }

    /// Whether the reply should call a tool. A model may ignore this, since the runtime checks.
    pub fn tool_required(&self) -> bool {
        self.tool_required
    }

    /// The JSON Schema that an answer should meet. A model may ignore this, since the runtime checks.
    pub fn output_schema(&self) -> Option<&Value> {
        self.output_schema.as_deref()
    }

    /// The most tokens that the reply may take, reasoning included. This much has been paid for.
    pub fn max_output_tokens(&self) -> u64 {
        self.max_output_tokens
    }

    /// The sampling temperature, if set.
    pub fn temperature(&self) -> Option<f64> {
        self.sampling.temperature
    }

    /// The share of probability to sample from, if set.
    pub fn top_p(&self) -> Option<f64> {
        self.sampling.top_p
    }

    /// The reasoning effort, if set.
    pub fn effort(&self) -> Option<&str> {
        self.sampling.effort.as_deref()
    }

    /// All the text of the messages, tool calls and results included, for assertions in tests.
    pub fn text(&self) -> String {
        let mut lines: Vec<&str> = Vec::new();
        for message in &self.messages {
            match message {
                Message::User(parts) => lines.extend(parts.iter().filter_map(Part::as_text)),
                Message::Assistant(round) => {
                    lines.extend(Some(round.text()).filter(|text| !text.is_empty()));
                    lines.extend(
                        round
                            .tools
                            .iter()
                            .flat_map(|tool| [tool.name(), tool.arguments(), tool.result()]),
                    );
                }
            }
        }
        lines.join("\n")
    }
}

/// One message of a request. No kind will be added, so a model that handles these two drops nothing.
#[derive(Debug, Clone, PartialEq)]
pub enum Message {
    /// The user's words, other agents' quoted turns, and the runtime's notes.
    User(Vec<Part>),
    /// One of this agent's own rounds.
    Assistant(Arc<Round>),
}

impl Message {
    /// The user's words.
    pub fn user(text: impl AsRef<str>) -> Self {
        Self::User(vec![Part::text(text)])
    }

    /// A reply of the agent, with each call that it made and what that gave.
    pub fn assistant(
        text: impl AsRef<str>,
        calls: impl IntoIterator<Item = (ToolCall, String)>,
    ) -> Self {
        let used = |(call, result): (ToolCall, String)| ToolUse {
            call,
            result: result.into(),
            is_error: false,
            control: false,
            parts: Box::default(),
        };
        let tools = calls.into_iter().map(used).collect();
        Self::Assistant(Arc::new(Round::new(text.as_ref().into(), tools)))
    }
}

/// One reply of an agent, with the result of every tool that it called.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Round {
    pub(crate) text: Arc<str>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) tools: Vec<ToolUse>,
    #[serde(skip)]
    pub(crate) reasoning: Option<Arc<Value>>,
}

impl Round {
    pub(crate) fn new(text: Arc<str>, tools: Vec<ToolUse>) -> Self {
        let text = if text.trim().is_empty() {
            Arc::default()
        } else {
            text
        };
        Self {
            text,
            tools,
            reasoning: None,
        }
    }

    /// What the agent said. Empty only if it called a tool.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its calls in order, each with its result.
    pub fn tools(&self) -> &[ToolUse] {
        &self.tools
    }

    /// The state that this same model attached to the reply.
    pub fn reasoning(&self) -> Option<&Value> {
        self.reasoning.as_deref()
    }
}

/// A tool call with its result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolUse {
    #[serde(flatten)]
    pub(crate) call: ToolCall,
    pub(crate) result: Arc<str>,
    #[serde(default)]
    pub(crate) is_error: bool,
    /// The runtime answered it, as it does a transfer or a refused call. Other agents are not shown these.
    #[serde(default)]
    pub(crate) control: bool,
    /// The images and documents of its result. A request has them in a user's message after the round.
    #[serde(default, skip_serializing_if = "<[Part]>::is_empty")]
    pub(crate) parts: Box<[Part]>,
}

impl ToolUse {
    /// The id that the model gave. It may be empty or repeated, so a provider maps it to one that it accepts.
    pub fn id(&self) -> &str {
        &self.call.id
    }

    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.call.name
    }

    /// The arguments, as the text of a JSON object.
    pub fn arguments(&self) -> &str {
        &self.call.arguments
    }

    /// What the model is told came of the call.
    pub fn result(&self) -> &str {
        &self.result
    }

    /// Whether the call failed or was refused.
    pub fn is_error(&self) -> bool {
        self.is_error
    }
}
