//! An agent as a user declares it.

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde_json::Value;

use super::action::Action;
use super::composite::{Composite, Kind};
use super::edge::Edge;
use crate::base::Name;
use crate::base::error::BoxError;
use crate::base::schema::{Schema, schema_of};
use crate::budget::limits::Limits;
use crate::conversation::window::HistoryLimit;
use crate::team::context::Context;
use crate::team::hook::{Hook, Hooks};
use crate::team::state::Assignments;
use crate::team::template::{Computed, Template};
use crate::team::tool::ToolConfig;

/// What chooses among an agent's edges.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Router {
    /// The agent's model, by calling a transfer tool.
    #[default]
    Model,
    /// The runtime's embedder: the edge whose description and examples are nearest to the request wins, with no model call.
    Embedding,
    /// The agent's model, among the few edges that the embedder finds nearest.
    Shortlist,
    /// What has been learned from the model's stored decisions, where that meets [`Agent::agreement`], and else the model.
    Learned,
}

/// What [`Router::Embedding`] does instead of guessing.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenUnsure {
    /// The agent's model chooses.
    Model,
    /// The edge to the agent of this name is taken.
    To(String),
}

const SHORTLIST: usize = 10;
const UNSURE_BELOW: f32 = 0.25;
const AGREEMENT: f64 = 0.98;

/// What an agent does when the conversation outgrows its model, or its next call does not fit a cap.
///
/// Unless it fails, it first cuts any one result that is more than half of what it is shown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnOverflow {
    /// The run fails with [`StopKind::ContextOverflow`](crate::StopKind).
    #[default]
    Fail,
    /// The older half is left out of this agent's view, as often as needed.
    DropOldest,
    /// The older half is replaced by a summary, as often as needed.
    Summarize,
}

/// A setting that a child can take from a composite around it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Inherit {
    /// The model alias.
    Model,
    /// The tools.
    Tools,
    /// The skills.
    Skills,
}

pub(crate) type Guard =
    Arc<dyn Fn(Context, String) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;
type Writer = Arc<dyn Fn(Context) -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync>;

#[derive(Clone)]
pub(crate) enum Instructions {
    Plain(Arc<str>),
    Template(Template),
    Closure(Writer),
}

/// What a node of the graph carries.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub kind: Kind,
    pub instructions: Option<Instructions>,
    pub model: Option<String>,
    pub tools: Vec<ToolConfig>,
    pub inherits: Vec<Inherit>,
    /// A composite made this agent, which takes whatever there is to inherit.
    pub generated: bool,
    pub router: Router,
    pub when_unsure: Option<WhenUnsure>,
    pub unsure_below: Option<f32>,
    pub shortlist: Option<usize>,
    pub agreement: Option<f64>,
    pub examples: Vec<String>,
    pub must_handoff: bool,
    pub require_tool_call: bool,
    pub on_overflow: OnOverflow,
    pub history: Option<HistoryLimit>,
    pub output_schema: Option<Schema>,
    pub output: Option<Computed<String>>,
    pub input_guards: Vec<Guard>,
    pub output_guards: Vec<Guard>,
    pub limits: Option<Box<Limits>>,
    pub hooks: Hooks,
    pub sets: Assignments,
}

impl Settings {
    pub(crate) fn is_agent(&self) -> bool {
        matches!(self.kind, Kind::Agent)
    }

    /// Whether its edges are scored.
    pub(crate) fn embeds(&self) -> bool {
        self.router != Router::Model
    }

    /// Whether a run may have to embed its descriptions and examples. Those of a learned router are embedded as it learns.
    pub(crate) fn indexes(&self) -> bool {
        self.embeds() && !(self.router == Router::Learned && self.consults_model())
    }

    /// Whether its model has a say in which edge is taken.
    pub(crate) fn consults_model(&self) -> bool {
        match self.router {
            Router::Model | Router::Shortlist => true,
            Router::Embedding => self.when_unsure == Some(WhenUnsure::Model),
            Router::Learned => self.agreement() > 0.0,
        }
    }

    pub(crate) fn agreement(&self) -> f64 {
        self.agreement.unwrap_or(AGREEMENT)
    }

    /// The most edges that its model is offered.
    pub(crate) fn shortlist(&self) -> Option<usize> {
        self.shortlist
            .or((self.router == Router::Shortlist).then_some(SHORTLIST))
    }

    pub(crate) fn unsure_below(&self) -> f32 {
        self.unsure_below.unwrap_or(UNSURE_BELOW)
    }

    /// The tools that it is offered. A composite only holds tools for its children.
    pub(crate) fn own_tools(&self) -> &[ToolConfig] {
        if self.is_agent() { &self.tools } else { &[] }
    }

    pub(crate) fn action(&self) -> Option<&Action> {
        match &self.kind {
            Kind::Action(action) => Some(action),
            _ => None,
        }
    }

    /// The tools that it is offered, or that of its action.
    pub(crate) fn called_tools(&self) -> &[ToolConfig] {
        self.action().map_or(self.own_tools(), |action| {
            std::slice::from_ref(&action.tool)
        })
    }
}

/// A node of a topology: a model with instructions and tools, or, after [`Agent::runs`], a composite of other agents.
#[derive(Clone)]
pub struct Agent {
    pub(crate) name: Name,
    pub(crate) description: Arc<str>,
    pub(crate) settings: Settings,
    pub(crate) handoffs: Vec<Edge>,
    pub(crate) then: Option<Edge>,
    pub(crate) composite: Option<Box<Composite>>,
}

impl Agent {
    /// An agent with a unique name. Other agents choose it by its description alone.
    pub fn new(name: impl AsRef<str>, description: impl AsRef<str>) -> Self {
        Self {
            name: name.as_ref().into(),
            description: description.as_ref().into(),
            settings: Settings::default(),
            handoffs: Vec::new(),
            then: None,
            composite: None,
        }
    }

    /// Its system message, as plain text. Without one, it is told its name and description.
    pub fn instructions(mut self, text: impl AsRef<str>) -> Self {
        self.settings.instructions = Some(Instructions::Plain(text.as_ref().into()));
        self
    }

    /// Its system message, from a template that is rendered each time it gets control.
    pub fn instructions_template(mut self, template: &str) -> Self {
        self.settings.instructions = Some(Instructions::Template(Template::new(template)));
        self
    }

    /// Its system message, from a closure that runs each time it gets control. An error fails the run.
    pub fn instructions_with<Fut>(
        mut self,
        write: impl Fn(Context) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        self.settings.instructions = Some(Instructions::Closure(Arc::new(move |context| {
            write(context).boxed()
        })));
        self
    }

    /// The model alias that it uses in place of `default`.
    pub fn model(mut self, alias: impl Into<String>) -> Self {
        self.settings.model = Some(alias.into());
        self
    }

    /// Adds a tool.
    pub fn tool(self, tool: impl Into<ToolConfig>) -> Self {
        self.tools([tool.into()])
    }

    /// Adds several tools, such as those of an MCP server.
    pub fn tools(mut self, tools: impl IntoIterator<Item = ToolConfig>) -> Self {
        self.settings.tools.extend(tools);
        self
    }

    /// Adds a tool that children inherit with [`Inherit::Skills`], apart from the others.
    pub fn skill(self, skill: impl Into<ToolConfig>) -> Self {
        self.tool(ToolConfig {
            is_skill: true,
            ..skill.into()
        })
    }

    /// Takes a setting that it does not have itself from the nearest composite around it that does.
    pub fn inherits(mut self, setting: Inherit) -> Self {
        self.settings.inherits.push(setting);
        self
    }

    /// Adds an edge that it may choose.
    pub fn handoff(mut self, edge: impl Into<Edge>) -> Self {
        self.handoffs.push(edge.into());
        self
    }

    /// Sets the fixed edge, which is taken when it has answered and costs no extra call.
    pub fn then(self, edge: impl Into<Edge>) -> Self {
        Self {
            then: Some(edge.into()),
            ..self
        }
    }

    /// What chooses among its edges.
    pub fn router(mut self, router: Router) -> Self {
        self.settings.router = router;
        self
    }

    /// Adds requests that belong to it. Routers that score edges learn from them, and no model is shown them.
    pub fn examples(mut self, requests: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.examples.extend(
            requests
                .into_iter()
                .map(Into::into)
                .filter(|request: &String| !request.trim().is_empty()),
        );
        self
    }

    /// What its embedding router does when the best score is low, or the second is as good. By default the best wins.
    pub fn when_unsure(mut self, when_unsure: WhenUnsure) -> Self {
        self.settings.when_unsure = Some(when_unsure);
        self
    }

    /// The score, from 0 to 1, under which its router is unsure: 0.25 by default, which suits the built-in embedder.
    pub fn unsure_below(mut self, score: f32) -> Self {
        self.settings.unsure_below = Some(score);
        self
    }

    /// How many of the best edges its model is offered: 10 by default with [`Router::Shortlist`], and all when unsure.
    pub fn shortlist(mut self, edges: usize) -> Self {
        self.settings.shortlist = Some(edges);
        self
    }

    /// How often [`Router::Learned`] must agree with the model where it decides alone: 0.98 by default, and under 1.
    ///
    /// With 0 it decides every request, from the start.
    pub fn agreement(mut self, share: f64) -> Self {
        self.settings.agreement = Some(share);
        self
    }

    /// It only routes: its own prose is never the answer.
    pub fn must_handoff(mut self) -> Self {
        self.settings.must_handoff = true;
        self
    }

    /// It may answer only after calling a tool or a delegate.
    pub fn require_tool_call(mut self) -> Self {
        self.settings.require_tool_call = true;
        self
    }

    /// Keeps what it is shown of a conversation within this size, in place of the team's.
    pub fn history(mut self, limit: HistoryLimit) -> Self {
        self.settings.history = Some(limit);
        self
    }

    /// What it does when the conversation outgrows its model, or its next call does not fit a cap.
    pub fn on_overflow(mut self, on_overflow: OnOverflow) -> Self {
        self.settings.on_overflow = on_overflow;
        self
    }

    /// Its answer must be a `T` in JSON, which [`Report::output_as`](crate::Report::output_as) gives back.
    pub fn output_type<T: JsonSchema>(self) -> Self {
        self.output_schema(schema_of::<T>())
    }

    /// Its answer must be JSON that meets this schema.
    pub fn output_schema(mut self, schema: Value) -> Self {
        self.settings.output_schema = Some(Schema::new(schema));
        self
    }

    /// Replaces its answer by what the closure makes of it and of its children's.
    pub fn output(mut self, write: impl Fn(&Context) -> String + Send + Sync + 'static) -> Self {
        self.settings.output = Some(Computed::Closure(Arc::new(write)));
        self
    }

    /// As [`Agent::output`], with a template.
    pub fn output_template(mut self, template: &str) -> Self {
        self.settings.output = Some(Computed::Template(Template::new(template)));
        self
    }

    /// Checks the request's text before it does anything, however it was reached. An error fails the run.
    pub fn input_guard<Fut>(
        mut self,
        guard: impl Fn(Context, String) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.settings
            .input_guards
            .push(Arc::new(move |context, text| guard(context, text).boxed()));
        self
    }

    /// Checks its answer before anything uses it. An error fails the run, and the answer is not kept.
    pub fn output_guard<Fut>(
        mut self,
        guard: impl Fn(Context, String) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.settings
            .output_guards
            .push(Arc::new(move |context, text| guard(context, text).boxed()));
        self
    }

    /// Sets the state of this name each time that it has answered. The topology must declare the name.
    ///
    /// Each string in `value` is a template that sees its `output`. One that is a single expression, as in
    /// `{{ state.count + 1 }}`, gives that value with its type.
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.settings.sets.add(name, value.into());
        self
    }

    /// Adds a hook around its own model calls, tool calls and handoffs, and not those of its children or delegates.
    pub fn hook(mut self, hook: impl Hook) -> Self {
        self.settings.hooks.push(Arc::new(hook));
        self
    }

    /// Limits on it, its delegates and its children, over all its visits in one run. They only tighten the run's.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = Some(Box::new(limits));
        self
    }

    /// Makes it a composite, which runs other agents in a pattern, or an [`Action`]. It calls its model only to choose among handoffs.
    pub fn runs(self, composite: impl Into<Composite>) -> Self {
        Self {
            composite: Some(Box::new(composite.into())),
            ..self
        }
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent")
            .field("name", &self.name)
            .field("handoffs", &self.handoffs)
            .finish_non_exhaustive()
    }
}
