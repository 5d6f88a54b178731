//! The file's keys. The JSON Schema is derived from these types, and the doc comments are what editors show.

mod agents;
mod tools;

use std::borrow::Cow;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::Value;

#[cfg(feature = "a2a")]
pub(crate) use self::agents::Remote;
pub(crate) use self::agents::{EdgeEntry, Expert, Node, Phase, RemoteEntry, Step};
pub(crate) use self::tools::{BuiltIn, Hosting, Http, McpServer, Skill, ToolEntry};

/// The JSON Schema of a topology file.
pub fn json_schema() -> Value {
    schemars::schema_for!(File).to_value()
}

/// A number, or text such as `$0.50` or `5m`, exactly as it was written.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Quantity(pub String);

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({"type": ["string", "number"]})
    }
}

/// `true`, or a template that sees the call's `arguments`.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Approval(String);

impl JsonSchema for Approval {
    fn schema_name() -> Cow<'static, str> {
        "Approval".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({"type": ["string", "boolean"]})
    }
}

impl Approval {
    /// Sets it on an edge or a tool.
    pub(crate) fn on<T>(
        rule: Option<&Self>,
        subject: T,
        always: fn(T) -> T,
        template: fn(T, &str) -> T,
    ) -> T {
        let Some(Self(text)) = rule else {
            return subject;
        };
        match crate::conform::folded(text).as_str() {
            "true" | "yes" | "on" => always(subject),
            "false" | "no" | "off" => subject,
            _ => template(subject, &as_condition(text)),
        }
    }
}

/// Plain words could be taken for a condition that never changes, so they are read as an expression.
pub(crate) fn as_condition(text: &str) -> String {
    if text.contains("{{") || text.contains("{%") {
        text.into()
    } else {
        format!("{{{{ {text} }}}}")
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl OneOrMore {
    pub(crate) fn names(list: Option<Self>) -> Vec<String> {
        match list {
            Some(Self::One(name)) => vec![name],
            Some(Self::More(names)) => names,
            None => Vec::new(),
        }
    }
}

/// A team of agents and the handoffs allowed between them.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Handoff topology")]
pub(crate) struct File {
    /// For editors. It is ignored.
    #[serde(rename = "$schema")]
    pub _schema: Option<String>,
    /// The topology's name in traces.
    pub name: Option<String>,
    /// Where a run starts. The default is the first agent.
    pub entry: Option<String>,
    /// Where the next turn of a conversation starts.
    pub next_turn: Option<NextTurn>,
    /// Models by alias. An agent that names none uses `default`.
    #[serde(default)]
    pub models: IndexMap<String, ModelEntry>,
    /// What scores edges: a name on the Hugging Face hub, a folder, or the alias of an OpenAI-compatible endpoint.
    pub embedder: Option<String>,
    /// The limits of every run.
    pub limits: Option<Limits>,
    /// Budgets that runs share, by name.
    #[serde(default)]
    pub pools: IndexMap<String, Pool>,
    /// The names of the state, with their first values.
    #[serde(default)]
    pub state: IndexMap<String, Value>,
    /// Variables for templates, by name.
    #[serde(default)]
    pub vars: IndexMap<String, Var>,
    /// Agents that check each request, and each answer.
    pub guardrails: Option<Guardrails>,
    /// The size within which a conversation is kept.
    pub history: Option<History>,
    /// What a resume does when this file no longer matches what its run has done. The default is `refuse`.
    pub on_change: Option<OnChange>,
    /// MCP servers, by name.
    #[serde(default)]
    pub mcp_servers: IndexMap<String, McpServer>,
    /// Commands, folders, HTTP APIs and web sites that agents and templates can use, by name.
    #[serde(default)]
    pub skills: IndexMap<String, Skill>,
    /// The settings of `web_search` and `code_interpreter`.
    pub tools: Option<BuiltIn>,
    /// Agents and composites, by name.
    pub agents: IndexMap<String, Node>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Var {
    /// Its value unless a request sets it.
    pub default: Option<Value>,
    /// Whether a server's caller may set it, in its request's `metadata`.
    pub from_caller: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct History {
    /// A turn that would begin with more than this, at four bytes a token, keeps only the latest third.
    pub max_tokens: u32,
    /// What becomes of the rest. The default is `summarize`.
    pub older: Option<Older>,
}

impl From<History> for handoff_runtime::HistoryLimit {
    fn from(history: History) -> Self {
        Self::new(history.max_tokens).older(history.older.map(Into::into).unwrap_or_default())
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Guardrails {
    /// They check each request, before any agent has it.
    #[serde(default)]
    pub input: Vec<Guardrail>,
    /// They check the answer, and each question to the user, before the caller has it.
    #[serde(default)]
    pub output: Vec<Guardrail>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Guardrail {
    /// The agent that is shown the text.
    pub agent: String,
    /// A template that sees that agent's `output`. The text is blocked if it holds.
    pub block: String,
    /// What the caller is told then.
    pub message: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum ModelEntry {
    /// `provider:model`.
    Spec(String),
    Full(Box<Model>),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    /// One of openai, openai-chat, anthropic, gemini, mistral, azure, bedrock, vertex, ollama, local and borrowed.
    pub provider: Option<String>,
    /// The provider's name for the model, or with no `provider`, `provider:model`.
    pub model: String,
    /// Another server that speaks the provider's API, or the address of an Azure resource.
    pub base_url: Option<String>,
    /// The region on Bedrock or Vertex, or the data zone of a deployment on Azure.
    pub region: Option<String>,
    /// The id of the project on Vertex.
    pub project: Option<String>,
    /// The service tier, in the provider's own word, such as `flex` or `priority`.
    pub service_tier: Option<String>,
    /// The most tokens in one call, input and output together.
    pub context_window: Option<u64>,
    /// The environment variable that holds the key.
    pub api_key_env: Option<String>,
    /// Extra headers for every request.
    #[serde(default)]
    pub headers: IndexMap<String, String>,
    /// An HTTP proxy.
    pub proxy: Option<String>,
    /// The longest reply. The default is 8192, or the model's limit if that is less.
    pub max_output_tokens: Option<u32>,
    /// USD for a million tokens. It replaces the built-in price.
    pub price: Option<Price>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    /// The reasoning effort, in the provider's own word.
    pub effort: Option<String>,
    /// The alias to turn to when this model fails.
    pub fallback: Option<String>,
    /// What sends a call to the fallback. The default is `unavailable` and `quota`.
    pub fallback_on: Option<Vec<FallbackOn>>,
    /// How often a passing fault is retried. The default is 2.
    pub retries: Option<u32>,
    /// With false, the provider bills nothing for a 504, or a connection that is lost before any response.
    pub bills_failures: Option<bool>,
    /// Whether to ask the server to count a request that does not fit a budget by its bytes. The default is true only
    /// at OpenAI, Anthropic and Gemini themselves.
    pub count_tokens: Option<bool>,
    /// The longest that one attempt may take. The default is 10m.
    pub timeout: Option<Quantity>,
    /// The longest wait for a connection. The default is 10s.
    pub connect_timeout: Option<Quantity>,
    /// The longest silence in a reply. The default is 5m.
    pub idle_timeout: Option<Quantity>,
    /// The most calls in flight on this key.
    pub concurrency: Option<u32>,
    /// The most calls a minute on this key.
    pub requests_per_minute: Option<u32>,
    /// Whether to ask for a streamed reply. The default is true.
    pub stream: Option<bool>,
    /// Whether to ask for prompt caching where the provider must be asked. The default is true.
    pub prompt_cache: Option<bool>,
    /// The model reads no images or documents.
    pub text_only: Option<bool>,
    /// The most tokens that one image can cost.
    pub image_tokens: Option<u64>,
    /// The most tokens that one document can cost.
    pub document_tokens: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Price {
    pub input: Quantity,
    pub output: Quantity,
    pub cache_read: Option<Quantity>,
    pub cache_write: Option<Quantity>,
    /// The prices of the whole of a call with a long input.
    pub long_context: Option<LongContext>,
    /// USD for each use of a tool that the provider runs.
    #[serde(default)]
    pub fees: IndexMap<String, Quantity>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct LongContext {
    /// The input tokens above which these prices apply.
    pub above: u64,
    pub input: Quantity,
    pub output: Quantity,
    pub cache_read: Option<Quantity>,
    pub cache_write: Option<Quantity>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limits {
    /// The most handoffs and open delegations on one path.
    pub depth: Option<u32>,
    pub on_depth: Option<OnDepth>,
    /// The most USD.
    pub cost: Option<Quantity>,
    /// The most tokens, input and output together.
    pub tokens: Option<u64>,
    /// The most model calls.
    pub calls: Option<u64>,
    /// The most time, as in `90s` or `5m`.
    pub time: Option<Quantity>,
    /// How often one call may give the same result. The default is 3.
    pub repeats: Option<u32>,
    /// The pools to draw on as well.
    pub pool: Option<OneOrMore>,
    /// The share of a cap, from 0 to 1, at which to warn.
    pub warn_at: Option<f64>,
    /// Near a cap, get an answer from what is left instead of stopping.
    pub soft_landing: Option<SoftLanding>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum SoftLanding {
    Switch(bool),
    Full(Landing),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Landing {
    /// The share of a cap that counts as near it. The default is 0.8.
    pub at: Option<f64>,
    /// A cheaper alias to move to first.
    pub model: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pool {
    /// The most USD.
    pub cost: Option<Quantity>,
    pub tokens: Option<u64>,
    pub calls: Option<u64>,
    /// The most time in model calls.
    pub time: Option<Quantity>,
    /// When the pool starts afresh. The default is never.
    pub per: Option<Per>,
    /// The calendar's IANA time zone. The default is UTC.
    pub timezone: Option<String>,
    /// One balance for each owner.
    pub by: Option<By>,
}

/// Declares words of the file, and where a runtime type has variants of the same names, the conversion to it.
macro_rules! words {
    ($($name:ident $(as $runtime:ident)?: $variants:tt)+) => {$(
        words!(@enum $name $variants);
        $(words!(@from $name $runtime $variants);)?
    )+};
    (@enum $name:ident { $($variant:ident),+ }) => {
        #[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub(crate) enum $name { $($variant),+ }
    };
    (@from $name:ident $runtime:ident { $($variant:ident),+ }) => {
        impl From<$name> for handoff_runtime::$runtime {
            fn from(word: $name) -> Self {
                match word { $($name::$variant => Self::$variant),+ }
            }
        }
    };
}

words! {
    Kind: { Autonomous, Sequential, Parallel, Loop, Orchestrator, Experts, ChatChain, Map, Action }
    Guard: { RequireToolCall }
    By: { Owner }
    NextTurn as NextTurn: { Active, Entry }
    FallbackOn as FallbackOn: { Unavailable, Quota, RateLimit, ContextOverflow, Refusal }
    OnDepth as OnDepth: { Answer, Fail }
    Per as Window: { Hour, Day, Month }
    Inherit as Inherit: { Model, Tools, Skills }
    OnOverflow as OnOverflow: { Fail, DropOldest, Summarize }
    Older as Older: { Summarize, Drop }
    OnChange as OnChange: { Refuse, Continue, Pinned }
    Router as Router: { Model, Embedding, Shortlist, Learned }
    OnError as OnError: { Fail, Continue }
    OnMax as OnMax: { Stop, Continue }
    ContextPolicy as ContextPolicy: { Full, Last, Input, Summary }
}
