//! The keys of agents, composites and edges.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Approval, ContextPolicy, Guard, History, Inherit, Kind, Limits, OnError, OnMax, OnOverflow,
    OneOrMore, Quantity, Router, ToolEntry,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Node {
    pub kind: Option<Kind>,
    /// What other agents choose it by.
    pub description: Option<String>,
    /// A model alias.
    pub model: Option<String>,
    /// Built-in tools, MCP servers, and single tools of one as `server.tool`.
    pub tools: Option<Vec<ToolEntry>>,
    /// Skills by name.
    pub skills: Option<Vec<ToolEntry>>,
    /// What to take from the nearest composite around it that declares it.
    pub inherits: Option<Vec<Inherit>>,
    /// A template that replaces its answer.
    pub output: Option<String>,
    /// Names of the state, with templates that are worked out when it has answered.
    #[serde(default)]
    pub set: IndexMap<String, Value>,
    /// Limits on it and on all that runs inside it.
    pub limits: Option<Limits>,
    /// The edges that it may choose.
    pub handoffs: Option<Vec<EdgeEntry>>,
    /// The fixed edge, taken when it has answered.
    pub then: Option<EdgeEntry>,
    /// Its system message, as plain text.
    pub instructions: Option<String>,
    /// Its system message, as a template.
    pub instructions_template: Option<String>,
    /// A file with its system message, as plain text.
    pub instructions_file: Option<String>,
    /// A file with its system message, as a template.
    pub instructions_template_file: Option<String>,
    /// The size within which it is shown a conversation, in place of the team's.
    pub history: Option<History>,
    /// What it does when the conversation outgrows its model, or its next call does not fit a cap.
    pub on_overflow: Option<OnOverflow>,
    /// It only routes, and never answers.
    pub must_handoff: Option<bool>,
    pub guards: Option<Vec<Guard>>,
    /// The same as `guards: [require_tool_call]`.
    #[serde(rename = "requireToolCall")]
    pub require_tool_call: Option<bool>,
    /// A JSON Schema that its answer must meet.
    pub output_schema: Option<Value>,
    /// What chooses among its edges.
    pub router: Option<Router>,
    /// What `router: embedding` does instead of guessing: `model`, or one of its handoffs.
    pub when_unsure: Option<String>,
    /// The score under which the router is unsure. The default is 0.25.
    pub unsure_below: Option<f32>,
    /// How many of the best edges the model is offered. The default is 10.
    pub shortlist: Option<u32>,
    /// How often `router: learned` must agree with the model. The default is 0.98, and 0 never calls the model.
    pub agreement: Option<f64>,
    /// Requests that belong to this agent, which routers that score edges learn from.
    pub examples: Option<Vec<String>>,
    /// The children of a sequential, a parallel or a loop.
    pub children: Option<Vec<String>>,
    /// The most children, steps or items at a time.
    pub concurrency: Option<u32>,
    /// What a parallel, an orchestrator or a map does when a child fails.
    pub on_error: Option<OnError>,
    /// A template. The loop ends when it holds after a pass.
    pub until: Option<String>,
    /// The most passes of a loop. The default is 10.
    pub max_iterations: Option<u32>,
    /// The same as `max_iterations`.
    #[serde(rename = "maxIterations")]
    pub max_iterations_camel: Option<u32>,
    /// What a loop does when its passes are used up and `until` does not hold.
    pub on_max: Option<OnMax>,
    pub steps: Option<Vec<Step>>,
    pub experts: Option<Vec<Expert>>,
    /// The agent that integrates the experts' contributions.
    pub synthesizer: Option<String>,
    pub phases: Option<Vec<Phase>>,
    /// A map's list, or an expression that gives it.
    pub over: Option<Value>,
    /// The agent or composite that a map runs for each item.
    pub agent: Option<String>,
    /// A template for that agent's request, which sees `item` and `index`. The default is the item.
    pub input: Option<String>,
    /// The longest list. The default is 100, and a longer one stops the run.
    pub max_items: Option<u32>,
    /// What an action calls: a skill, a built-in tool, or `server.tool`.
    pub tool: Option<ToolEntry>,
    /// An action's arguments, as templates.
    pub args: Option<IndexMap<String, Value>>,
    /// Another service answers for this node, over A2A.
    pub a2a: Option<RemoteEntry>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[cfg_attr(not(feature = "a2a"), expect(dead_code))]
pub(crate) enum RemoteEntry {
    /// The service's address.
    Url(String),
    Full(Remote),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(not(feature = "a2a"), expect(dead_code))]
pub(crate) struct Remote {
    pub url: String,
    /// The environment variable that holds a bearer token.
    pub token_env: Option<String>,
    /// The longest that its task may take. The default is 10m.
    pub timeout: Option<Quantity>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum EdgeEntry {
    /// The target's name.
    Name(String),
    Full(Edge),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Edge {
    /// The target's name.
    pub to: String,
    /// Replaces the target's description.
    pub description: Option<String>,
    /// How much of the conversation the target is shown.
    pub context: Option<ContextPolicy>,
    /// A JSON Schema that the transfer's arguments must meet.
    pub payload: Option<Value>,
    /// A template. The edge is open only while it holds.
    pub when: Option<String>,
    /// The most uses in one run.
    pub max: Option<u32>,
    /// The run pauses for a person's decision before the edge is taken.
    pub approval: Option<Approval>,
    /// The target's answer comes back to the source.
    pub returns: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Step {
    pub name: String,
    /// The agent or composite that it runs.
    pub agent: Option<String>,
    /// What it calls in place of that, with no model: a skill, a built-in tool, or `server.tool`.
    pub tool: Option<ToolEntry>,
    /// That tool's arguments, as templates. The step waits for the steps that they name.
    pub args: Option<IndexMap<String, Value>>,
    /// A template that replaces the request. The step waits for the steps that it names.
    pub input: Option<String>,
    /// A template. The step is skipped unless it holds.
    pub when: Option<String>,
    /// Further steps to wait for.
    pub after: Option<OneOrMore>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Expert {
    pub name: String,
    pub specialty: String,
    pub system_prompt: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Phase {
    pub name: String,
    pub instructor: String,
    pub assistant: String,
    /// The artefacts that it reads. The default is the previous phase's.
    pub input: Option<OneOrMore>,
    /// Its artefact's name. The default is the phase's.
    pub output: Option<String>,
    /// A template that ends the phase, in place of the instructor's `sign_off`.
    pub done: Option<String>,
    /// The most exchanges. The default is 10.
    pub max_turns: Option<u32>,
}
