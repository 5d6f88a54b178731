//! Codecs turn a request into JSON, and a reply's JSON into text and calls. They do no I/O and never retry.

mod anthropic;
mod chat;
pub(crate) mod conversations;
mod ending;
mod gathered;
mod gemini;
mod ids;
mod json;
mod repeats;
mod responses;
mod schema;
mod usage;

use handoff_runtime::{Media, ModelError, ModelErrorKind, ModelRequest, Reply, ToolUse};
use serde_json::Value;

pub(crate) use self::gathered::{Asked, Gathered};
pub(crate) use self::json::Seen;
use self::json::{
    append, are_counts, argument_text, count, items, json_text, kept, set, set_list, string,
};
use crate::target::Target;

/// Some APIs refuse a user's turn straight after a tool's result, so the outgoing copy gets this between them.
const BRIDGE: &str = "Noted.";

pub(crate) const SEARCH: &str = "web_search";
pub(crate) const CODE: &str = "code_interpreter";

/// A wire format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Responses,
    Chat,
    Anthropic,
    Gemini,
}

impl Dialect {
    pub(crate) fn codec(self) -> &'static dyn Codec {
        match self {
            Self::Responses => &responses::Responses,
            Self::Chat => &chat::Chat,
            Self::Anthropic => &anthropic::Anthropic,
            Self::Gemini => &gemini::Gemini,
        }
    }
}

/// A file that a hosted tool left with the provider.
pub(crate) struct RemoteFile {
    /// Nothing if only the provider's record of the file has it.
    pub name: Option<String>,
    /// That record's path segments under the base URL. The bytes are under its `content`.
    pub path: Vec<String>,
}

pub(crate) trait Codec: Sync {
    /// The endpoint's path segments under the base URL.
    fn path(&self, target: &Target) -> Vec<String>;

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
    fn event(
        &mut self,
        event: &Seen<'_>,
        gathered: &mut Gathered<'_, '_>,
    ) -> Result<(), ModelError>;

    /// The stream's `[DONE]`.
    fn done(&mut self) {}

    /// A reply that was not streamed.
    fn whole(&mut self, body: &Seen<'_>, gathered: &mut Gathered<'_, '_>)
    -> Result<(), ModelError>;

    /// Whether nothing more is to come.
    fn has_ended(&self) -> bool;

    /// Whether the reply has said why it ends and what it used, so that nothing is lost if the connection now is.
    fn lacks_only_its_marker(&self, _: &Gathered<'_, '_>) -> bool {
        false
    }

    /// The files that the reply points to.
    fn files(&self) -> Vec<RemoteFile> {
        Vec::new()
    }

    /// Fails if the reply never ended, or ended in a fault.
    fn finish(self: Box<Self>, gathered: Gathered<'_, '_>) -> Result<Reply, ModelError>;
}

/// Usage seen before a cut may be a running total, so none is trusted.
fn cut_off() -> ModelError {
    ModelError::new(
        ModelErrorKind::Cut,
        "the reply stopped before its end marker",
    )
}

fn argument_object(tool: &ToolUse) -> Value {
    serde_json::from_str(tool.arguments()).unwrap_or_else(|_| serde_json::json!({}))
}

fn data_url(media: &Media) -> String {
    format!("data:{};base64,{}", media.media_type(), media.base64())
}
