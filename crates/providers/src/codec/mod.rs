//! Codecs turn a request into JSON, and a reply's JSON into text and calls. They do no I/O and never retry.

pub(crate) mod anthropic;
pub(crate) mod chat;
pub(crate) mod conversations;
pub(crate) mod gemini;
mod ids;
mod json;
pub(crate) mod responses;

use handoff_runtime::{
    Draft, Finish, Media, ModelError, ModelErrorKind, ModelRequest, Reply, Tokens, ToolCall, ToolUse,
};
use serde_json::Value;

pub(crate) use self::json::Seen;
use self::json::{Json, append, are_counts, argument_text, count, items, json_text, kept, set, set_list, string};
use crate::provider::Provider;

/// Some APIs refuse a user's turn straight after a tool's result, so the outgoing copy gets this between them.
const BRIDGE: &str = "Noted.";

pub(crate) const SEARCH: &str = "web_search";
pub(crate) const CODE: &str = "code_interpreter";

/// A file that a hosted tool left with the provider.
pub(crate) struct RemoteFile {
    /// Nothing if only the provider's record of the file has it.
    pub name: Option<String>,
    /// That record's path segments under the base URL. The bytes are under its `content`.
    pub path: Vec<String>,
}

/// The model that a request is for.
#[derive(Debug)]
pub(crate) struct Target {
    pub provider: Provider,
    pub model: String,
    pub host: String,
    pub stream: bool,
    pub prompt_cache: bool,
}

impl Target {
    pub(crate) fn is_loopback(&self) -> bool {
        self.host == "localhost"
            || self.host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
    }

    /// DeepSeek's own API, whose model names have no publisher or tag in them.
    pub(crate) fn is_deepseek(&self) -> bool {
        self.host == "api.deepseek.com"
            || (self.provider == Provider::OpenAiChat
                && self.model.starts_with("deepseek-")
                && !self.model.contains(['/', ':']))
    }
}

pub(crate) trait Codec: Sync {
    /// The endpoint's path segments under the base URL.
    fn path(&self, target: &Target) -> Vec<String>;

    /// The headers of every request.
    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        key.map(|key| ("authorization", format!("Bearer {key}"))).into_iter().collect()
    }

    /// A header that depends on the request, unless the user has set it.
    fn request_header(&self, _: &ModelRequest) -> Option<(&'static str, &'static str)> {
        None
    }

    fn encode(&self, target: &Target, request: &ModelRequest) -> String;

    fn decoder(&self) -> Box<dyn Decoder>;
}

/// Reads one reply. Fields, events and values that it does not know are passed over.
pub(crate) trait Decoder: Send {
    /// One event of a stream.
    fn event(&mut self, event: &Seen<'_>, draft: &mut Draft<'_>) -> Result<(), ModelError>;

    /// The stream's `[DONE]`.
    fn done(&mut self) {}

    /// A reply that was not streamed.
    fn whole(&mut self, body: &Seen<'_>, draft: &mut Draft<'_>) -> Result<(), ModelError>;

    /// Whether nothing more is to come.
    fn has_ended(&self) -> bool;

    /// The files that the reply points to.
    fn files(&self) -> Vec<RemoteFile> {
        Vec::new()
    }

    /// Fails if the reply never ended, or ended in a fault.
    fn finish(self: Box<Self>) -> Result<Reply, ModelError>;
}

/// What every decoder gathers.
#[derive(Default)]
struct Gathered {
    text: String,
    usage: Option<Tokens>,
    /// Addresses with their titles.
    citations: Vec<(String, String)>,
    id: Option<String>,
    model: Option<String>,
}

impl Gathered {
    fn say(&mut self, text: &Seen<'_>, draft: &mut Draft<'_>) {
        self.text.push_str(string(text));
        draft.push(string(text));
    }

    fn origin(&mut self, id: &Seen<'_>, model: &Seen<'_>) {
        for (known, given) in [(&mut self.id, id), (&mut self.model, model)] {
            if known.is_none() {
                *known = given.as_str().filter(|given| (1..=256).contains(&given.len())).map(Into::into);
            }
        }
    }

    fn cite(&mut self, url: &impl Json, title: &impl Json) {
        self.citations.extend(url.text().map(|url| (url.into(), string(title).into())));
    }

    /// A report of no input is a server's way of reporting nothing, and must not pass for a free call.
    fn meter(&mut self, tokens: Tokens) {
        if tokens.input() > 0 {
            self.usage = Some(tokens);
        }
    }

    /// A reply that was paid for and cannot be used.
    fn fault(self, kind: ModelErrorKind, message: String) -> ModelError {
        ModelError::new(kind, message).billed(self.usage)
    }

    fn reply(self, calls: impl IntoIterator<Item = ToolCall>, finish: Finish, reasoning: Option<Value>) -> Reply {
        self.citations
            .iter()
            .fold(Reply::new(self.text), |reply, (url, title)| reply.with_citation(url, title))
            .with_calls(calls)
            .with_finish(finish)
            .with_usage(self.usage)
            .with_reasoning(reasoning)
            .with_origin(self.id, self.model)
    }
}

/// Usage seen before a cut may be a running total, so none is trusted.
fn cut_off() -> ModelError {
    ModelError::new(ModelErrorKind::Cut, "the reply stopped before its end marker")
}

fn argument_object(tool: &ToolUse) -> Value {
    serde_json::from_str(tool.arguments()).unwrap_or_else(|_| serde_json::json!({}))
}

fn data_url(media: &Media) -> String {
    format!("data:{};base64,{}", media.media_type(), media.base64())
}

/// The output schema, if it has the object at its root that providers insist on. The system message has it anyway.
fn object_schema(request: &ModelRequest) -> Option<&Value> {
    request.output_schema().filter(|schema| schema["type"] == "object")
}
