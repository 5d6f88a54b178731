//! The stored outcomes of hooks, and the beginnings of sub-calls. Each is that of a `Decided` row.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::row::{Layout, RequestDigest};
use crate::conversation::state::Changes;
use crate::model::Reply;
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

/// All that it takes to follow a sub-call's record without the code that made it.
#[derive(Serialize, Deserialize)]
pub(crate) struct SubCall {
    pub agent: String,
    pub input: String,
    /// What that code had changed so far.
    #[serde(default, skip_serializing_if = "Changes::is_empty")]
    pub state: Changes,
}
