//! The keys that define tools.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Approval, Quantity};

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum ToolEntry {
    Name(String),
    Full(GivenTool),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct GivenTool {
    pub name: String,
    /// The run pauses for a person's decision before each call of it by this agent.
    pub approval: Option<Approval>,
    /// USD for each call, held and charged like a model call.
    pub cost: Option<Quantity>,
    /// A call starts after those before it in a reply, and ends before those after it.
    pub ordered: Option<bool>,
    /// Arguments that come from the run, as templates. The model neither sees nor sets them.
    #[serde(default)]
    pub bind: IndexMap<String, Value>,
}

impl ToolEntry {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Name(name) => name,
            Self::Full(tool) => &tool.name,
        }
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(not(feature = "mcp"), expect(dead_code))]
pub(crate) struct McpServer {
    /// The program of a server that speaks over stdio.
    pub command: Option<String>,
    #[serde(default)]
    pub args: Vec<String>,
    /// Variables for the program, which gets no others but PATH, HOME and their like.
    #[serde(default)]
    pub env: IndexMap<String, String>,
    /// The folder that the program runs in. The default is the file's.
    pub cwd: Option<String>,
    /// The address of a server that speaks streamable HTTP.
    pub url: Option<String>,
    #[serde(default)]
    pub headers: IndexMap<String, String>,
    /// It is inferred from `command` or `url`.
    pub r#type: Option<String>,
    /// The only tools that agents may have, by the server's names.
    pub tools: Option<Vec<String>>,
    /// The longest that a call may take. The default is 5m.
    pub timeout: Option<Quantity>,
    /// Whether its calls are safe to make again after a crash.
    pub repeatable: Option<bool>,
    /// The run pauses for a person's decision before each call.
    pub approval: Option<Approval>,
    /// USD for each call, held and charged like a model call.
    pub cost: Option<Quantity>,
    /// A call starts after those before it in a reply, and ends before those after it.
    pub ordered: Option<bool>,
    /// Arguments that come from the run, as templates. The model neither sees nor sets them.
    #[serde(default)]
    pub bind: IndexMap<String, Value>,
    /// No agent may name it.
    pub disabled: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Skill {
    /// A program and its words. A word `{name}` or `--option={name}` stands for one of `args`.
    pub shell: Option<Vec<String>>,
    /// A folder whose files can be read and listed.
    pub file: Option<String>,
    /// The hosts whose pages can be fetched, such as `example.com` or `*.example.com`.
    pub web: Option<Vec<String>>,
    /// A request to an HTTP API.
    pub http: Option<Http>,
    /// The run pauses at each call, and its caller supplies the result.
    pub caller: Option<bool>,
    /// What the model is told that it is for.
    pub description: Option<String>,
    /// Its arguments, each a type or a JSON Schema. One with a `default` is optional.
    pub args: Option<IndexMap<String, Value>>,
    /// Variables for a command, which gets no other but PATH.
    pub env: Option<IndexMap<String, String>>,
    /// The folder that a command runs in. The default is the file's.
    pub cwd: Option<String>,
    /// The longest that a call may take.
    pub timeout: Option<Quantity>,
    /// Whether the folder's files can be written and edited.
    pub write: Option<bool>,
    /// Whether the hosts may have private addresses. The default is false for `web`, and true for `http`.
    pub allow_private: Option<bool>,
    /// Whether its calls are safe to make again after a crash.
    pub repeatable: Option<bool>,
    /// The run pauses for a person's decision before each call.
    pub approval: Option<Approval>,
    /// USD for each call, held and charged like a model call.
    pub cost: Option<Quantity>,
    /// A call starts after those before it in a reply, and ends before those after it. The default is true only for
    /// a folder's writes and edits, and where `set` reads the state.
    pub ordered: Option<bool>,
    /// Arguments that come from the run, as templates. The model neither sees nor sets them.
    #[serde(default)]
    pub bind: IndexMap<String, Value>,
    /// Names of the state, with templates that see the `result` of a call that has succeeded.
    #[serde(default)]
    pub set: IndexMap<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Http {
    /// GET, POST, PUT, PATCH, DELETE or HEAD. The default is GET.
    pub method: Option<String>,
    /// The address. In its path and query, `{name}` stands for one of `args`.
    pub url: String,
    /// More parameters, each fixed or with a `{name}`.
    #[serde(default)]
    pub query: IndexMap<String, String>,
    #[serde(default)]
    pub headers: IndexMap<String, String>,
    /// JSON, in which `"{name}"` becomes that argument with its type.
    pub body: Option<Value>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct BuiltIn {
    pub web_search: Option<Search>,
    pub code_interpreter: Option<Code>,
}

#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct Hosting {
    /// Whether to use the provider's own tool where it has one. The default is true.
    pub hosted: Option<bool>,
    /// The most uses of that tool in one model call. The default is 5.
    pub max_uses: Option<u32>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct Search {
    /// The address of a SearXNG server. The default is the variable SEARXNG_URL.
    pub searxng: Option<String>,
    #[serde(flatten)]
    pub hosting: Hosting,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct Code {
    /// The sandbox's Python. The default is `python3`.
    pub python: Option<String>,
    /// The longest that a call may take in the sandbox. The default is 60s.
    pub timeout: Option<Quantity>,
    /// The most memory for each process in the sandbox. The default is 1024.
    pub memory_mib: Option<u32>,
    #[serde(flatten)]
    pub hosting: Hosting,
}
