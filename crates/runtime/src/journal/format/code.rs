//! The stored outcomes of hooks and learned routers, the beginnings of sub-calls, and how a conversation was shortened. Each is that of a `Decided` row.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::row::{Layout, RequestDigest};
use crate::base::stop::StopKind;
use crate::conversation::state::Changes;
use crate::model::Reply;
use crate::report::Guess;
use crate::team::tool::ToolOutput;

/// The settings that those rows are named by.
pub(crate) const BEFORE_MODEL: &str = "before_model";
pub(crate) const AFTER_MODEL: &str = "after_model";
pub(crate) const BEFORE_EMBEDDER: &str = "before_embedder";
pub(crate) const BEFORE_TOOL: &str = "before_tool";
pub(crate) const AFTER_TOOL: &str = "after_tool";
pub(crate) const ON_HANDOFF: &str = "on_handoff";
pub(crate) const SUB_CALL: &str = "sub-call";
pub(crate) const SET: &str = "set";
pub(crate) const ROUTER: &str = "router";
pub(crate) const MAX: &str = "max";
/// These three also name the keys of their rows.
pub(crate) const LEARNED: &str = "learned";
pub(crate) const HISTORY: &str = "history";
pub(crate) const ROOM: &str = "room";

/// What the keys of a step's hooks are named.
pub(crate) const HOOKS: &str = "hooks";

/// What a hook gave in place of a model or a tool.
#[derive(Serialize, Deserialize)]
pub(crate) struct HookAnswer<T> {
    /// Its position among the agent's hooks. Only those before it see the answer.
    pub hook: usize,
    pub answer: T,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct BeforeModel {
    /// The request that the hooks were given.
    pub asked: RequestDigest,
    pub layout: Layout,
    pub changed: Option<RequestDigest>,
    pub answered: Option<HookAnswer<Reply>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct BeforeTool {
    /// Other arguments.
    pub changed: Option<Value>,
    pub answered: Option<HookAnswer<ToolOutput>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Guessed {
    #[serde(flatten)]
    pub guess: Guess,
    /// A digest of all that the agent's model chose by then.
    pub menu: String,
    /// The label of the agent's model.
    pub model: Option<String>,
    /// What was decided on, where no model was shown it. A correction teaches with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
}

/// All that it takes to follow a sub-call's record without the code that made it.
#[derive(Serialize, Deserialize)]
pub(crate) struct SubCall {
    pub agent: String,
    pub input: String,
    /// What that code had changed so far.
    #[serde(default, skip_serializing_if = "Changes::is_empty")]
    pub state: Changes,
}

/// How older turns were let go, to keep within a `history` limit.
#[derive(Serialize, Deserialize)]
pub(crate) struct HistoryCut {
    /// How many of the first entries went.
    pub dropped: usize,
    /// How much of the latest of those a summary was to be made from, if one was.
    pub summarised_tokens: Option<u64>,
    pub summary_bytes: usize,
}

/// How an agent made room for a call that did not fit.
#[derive(Serialize, Deserialize)]
pub(crate) struct Room {
    pub cause: StopKind,
    pub means: Means,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Means {
    /// Each result was cut to this many bytes.
    Cut(usize),
    /// The last `keep` entries stayed, after a summary of the `summarised` before them.
    Trim { keep: usize, summarised: usize },
}
