//! A topology bound to models and limits: everything that runs share, worked out and checked once.

mod check;
pub(crate) mod fingerprint;
pub(crate) mod forecast;
pub(crate) mod history;
mod own_models;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use handoff_graph::{NodeId, Problem};
use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use self::own_models::Visitors;
use crate::base::schema::Schema;
use crate::budget::limits::Limits;
use crate::conversation::policy::ContextPolicy;
use crate::conversation::window::HistoryLimit;
use crate::journal::backend::Backend;
use crate::journal::{OnChange, Storage};
use crate::model::ModelConfig;
use crate::model::breaker::Breaker;
use crate::model::embedder::DynEmbedder;
use crate::model::rate_limiter::RateLimiter;
use crate::routing::index::Index;
use crate::routing::learned::LearnedRouter;
use crate::routing::menu::Menu;
use crate::team::context::Deps;
use crate::team::guardrail::Side;
use crate::team::hook::{DynHook, Hooks};
use crate::team::structure::{Counting, calls_from};
use crate::team::topology::{
    Graph, GraphEdge, Instructions, Kind, Node, OnOverflow, Router, Topology, fixed, offered,
};

pub(crate) const DEFAULT_ALIAS: &str = "default";
/// Stands for an embedder that is a service.
pub(crate) const EMBEDDER_ALIAS: &str = "(embedder)";
const SUMMARY_ALIAS: &str = "summary";
/// How often in a row a model is told what was wrong with its reply.
pub(crate) const CORRECTIONS: u32 = 2;
/// The most calls of one reply that run.
pub(crate) const MAX_CALLS_A_REPLY: usize = 128;
const SPARE_DEPTH: u32 = 10;
const SPARE_CALLS: u64 = 100;
const SPARE_CALLS_AN_ITEM: u64 = 10;

const CHOOSE_NEXT: &str = "The work in this conversation is finished. If one of the transfers fits what should happen \
    next, call it. Otherwise reply with the one word: done.";

/// What a plan is made from.
#[derive(Clone)]
pub(crate) struct Settings {
    pub topology: Topology,
    pub models: IndexMap<String, ModelConfig>,
    pub embedder: Option<Arc<dyn DynEmbedder>>,
    pub vector_cache: Option<PathBuf>,
    pub limits: Limits,
    pub deps: Deps,
    pub hooks: Hooks,
    pub store: Option<Arc<dyn Backend>>,
    /// Whatever it takes to build the runtime again, such as a file.
    pub origin: Option<Arc<Value>>,
    pub on_change: OnChange,
}

pub(crate) struct Plan {
    pub topology: Topology,
    pub models: Vec<PlannedModel>,
    pub nodes: Arc<[PlannedNode]>,
    /// Only if some agent routes by it.
    pub embedder: Option<Arc<dyn DynEmbedder>>,
    pub vector_cache: Option<PathBuf>,
    /// The runtime's own, which may leave depth and calls open.
    pub limits: Limits,
    pub default_depth: u32,
    pub default_calls: u64,
    pub storage: Option<Storage>,
    pub origin: Option<Arc<Value>>,
    pub deps: Deps,
    /// Whether any node has one.
    pub has_hooks: bool,
    /// Within which a conversation is kept.
    pub history: Option<HistoryLimit>,
    pub on_change: OnChange,
    pub fingerprint: Arc<OnceLock<String>>,
    /// It has been said that holds keep calls from running together, which is said once.
    pub has_told_of_crowding: Arc<AtomicBool>,
    visitors: Visitors,
}

#[derive(Clone)]
pub(crate) struct PlannedModel {
    pub alias: String,
    pub config: ModelConfig,
    pub limiter: Arc<RateLimiter>,
    pub breaker: Arc<Breaker>,
    pub fallback: Option<usize>,
    pub is_used: bool,
    /// It has answered a forced tool choice with an error.
    pub refuses_force: Arc<AtomicBool>,
}

impl PlannedModel {
    /// One that has yet to be linked to its fallback, and to share its rate limiter and breaker.
    fn new(alias: String, config: ModelConfig) -> Self {
        Self {
            alias,
            config,
            limiter: Arc::default(),
            breaker: Arc::default(),
            fallback: None,
            is_used: false,
            refuses_force: Arc::default(),
        }
    }

    /// Joins the rate limiter of its key, which tightens that for the whole process, and the breaker of its endpoint.
    fn share_gates(&mut self) {
        self.limiter = RateLimiter::of(&self.config);
        self.breaker = Breaker::of(&self.config.info);
    }
}

pub(crate) struct PlannedNode {
    pub model: Option<usize>,
    /// The system message, unless it is worked out for each visit.
    pub system: Arc<str>,
    /// The calls that its structure implies from here on.
    pub implied_calls: u64,
    /// Those of them that no agent can avoid.
    pub forced_calls: u64,
    /// Within which it sees a conversation, if that is less than the team keeps.
    pub history: Option<HistoryLimit>,
    /// The runtime's, and then its own.
    hooks: Hooks,
    /// What its edges are scored against, once they have been.
    pub index: OnceLock<Arc<Index>>,
    /// The run that is building that index has this.
    pub index_builder: tokio::sync::Mutex<()>,
    pub learned: Option<Arc<LearnedRouter>>,
}

/// `instructions`, the shape that the answer must have, and what the makers of the agent's tools say of them.
pub(crate) fn system_message(node: &Node, instructions: &str) -> Arc<str> {
    let own = match &node.data.output_schema {
        Some(schema) => format!("{instructions}\n\n{}", asking_for_json(schema)),
        None => instructions.into(),
    };
    (own + &guidance_of_tools(node)).into()
}

fn planned_system(node: &Node) -> Arc<str> {
    match &node.data.instructions {
        _ if !node.data.is_agent() => CHOOSE_NEXT.into(),
        Some(Instructions::Plain(text)) => system_message(node, text),
        _ => system_message(
            node,
            format!("You are {}. {}", node.name, node.description).trim_end(),
        ),
    }
}

pub(crate) fn asking_for_json(schema: &Schema) -> String {
    format!(
        "Give your final answer as JSON alone, meeting this schema: {}",
        schema.json
    )
}

/// A paragraph for each text, however many tools share it.
pub(crate) fn guidance_of_tools(node: &Node) -> String {
    let tools = node.data.own_tools().iter();
    let texts = IndexSet::<&str>::from_iter(tools.filter_map(|tool| tool.guidance.as_deref()));
    texts.into_iter().flat_map(|text| ["\n\n", text]).collect()
}

impl Plan {
    pub(crate) fn new(settings: Settings, problems: &mut Vec<Problem>) -> Self {
        let Settings {
            topology,
            models: mut aliases,
            embedder,
            vector_cache,
            limits,
            deps,
            hooks,
            store,
            origin,
            on_change,
        } = settings;
        let graph = topology.graph();
        let embedder = embedder.filter(|_| graph.nodes().any(|(_, node)| node.data.embeds()));
        if let Some(service) = embedder.as_ref().and_then(ModelConfig::of_embedder) {
            aliases.insert(EMBEDDER_ALIAS.into(), service);
        }

        let models = aliases
            .iter()
            .map(|(alias, config)| PlannedModel::new(alias.clone(), config.clone()));

        let implied = calls_from(graph, Counting::IMPLIED);
        let forced = calls_from(graph, Counting::FORCED);
        let history = history::of_team(&topology);
        let nodes = graph.nodes().map(|(id, node)| {
            let system = planned_system(node);
            let hooks = [&hooks[..], &node.data.hooks].concat();
            let learned = (node.data.router == Router::Learned).then(|| LearnedRouter {
                menu: Menu::of(graph, id, &system, !hooks.is_empty()),
                agreement: node.data.agreement(),
                known: Default::default(),
                spare_vectors: Default::default(),
            });
            PlannedNode {
                history: history::of_agent(node, &topology, history),
                model: aliases.get_index_of(node.data.model.as_deref().unwrap_or(DEFAULT_ALIAS)),
                system,
                implied_calls: implied[id.index()],
                forced_calls: forced[id.index()],
                hooks,
                index: OnceLock::new(),
                index_builder: tokio::sync::Mutex::default(),
                learned: learned.map(Arc::new),
            }
        });
        let nodes: Arc<[PlannedNode]> = nodes.collect();
        let of_guardrails = topology
            .guardrails()
            .agents()
            .filter_map(|name| graph.find(name));
        let with_full_maps = Counting {
            map: |each, items| {
                each.saturating_add(SPARE_CALLS_AN_ITEM)
                    .saturating_mul(items)
            },
            ..Counting::IMPLIED
        };
        let allowed = calls_from(graph, with_full_maps);
        let spare_calls = of_guardrails
            .map(|id| allowed[id.index()])
            .fold(SPARE_CALLS, u64::saturating_add);
        let mut plan = Self {
            models: models.collect(),
            has_hooks: nodes.iter().any(|node| !node.hooks.is_empty()),
            nodes,
            embedder,
            vector_cache,
            default_depth: graph.natural_depth() + SPARE_DEPTH,
            default_calls: allowed
                .iter()
                .max()
                .map_or(0, |calls| calls.saturating_add(spare_calls)),
            storage: store.map(|store| Storage::new(store, &topology, &limits, origin.as_deref())),
            origin,
            deps,
            history,
            on_change,
            fingerprint: Arc::default(),
            has_told_of_crowding: Arc::default(),
            visitors: Visitors::default(),
            limits,
            topology,
        };
        plan.link_models();
        plan.check(problems);
        history::check(&plan.topology, problems);
        plan
    }

    /// Finds each model's fallback, and the models that a run can come to call.
    fn link_models(&mut self) {
        for index in 0..self.models.len() {
            let fallback = self.models[index].config.fallback.as_deref();
            self.models[index].fallback = fallback.and_then(|alias| self.alias(alias));
            self.models[index].is_used = false;
        }
        for used in self.models_of(self.graph().nodes().map(|(id, _)| id)) {
            self.models[used].is_used = true;
        }
    }

    /// Has its models share their rate limiters and breakers with every runtime in the process.
    pub(crate) fn share_gates(&mut self) {
        self.models.iter_mut().for_each(PlannedModel::share_gates);
    }

    pub(crate) fn graph(&self) -> &Graph {
        self.topology.graph()
    }

    pub(crate) fn alias(&self, alias: &str) -> Option<usize> {
        self.models.iter().position(|model| model.alias == alias)
    }

    /// The hooks around the calls of the node of this name.
    pub(crate) fn hooks_of(&self, agent: &str) -> &[Arc<dyn DynHook>] {
        if self.has_hooks
            && let Some(id) = self.graph().find(agent)
        {
            return &self.nodes[id.index()].hooks;
        }
        &[]
    }

    /// The agents of the guardrails on one side, in order.
    pub(crate) fn guardrail_agents(&self, side: Side) -> impl Iterator<Item = NodeId> {
        let guardrails = self.topology.guardrails().on(side).iter();
        guardrails.filter_map(|guardrail| self.graph().find(guardrail.agent_name()?))
    }

    /// The calls that they cannot avoid.
    pub(crate) fn guardrail_calls(&self, side: Side) -> u64 {
        let calls = self
            .guardrail_agents(side)
            .map(|id| self.nodes[id.index()].forced_calls);
        calls.fold(0, u64::saturating_add)
    }

    /// The limits of a run whose request sets these. Depth and calls are always capped.
    pub(crate) fn limits_with(&self, request: &Limits) -> Limits {
        let mut limits = Limits::new()
            .depth(self.limits.depth.unwrap_or(self.default_depth))
            .calls(self.limits.caps.calls.unwrap_or(self.default_calls))
            .tightened(&self.limits)
            .tightened(request);
        limits.caps = limits.caps.at_least(request.raised);
        limits
    }

    /// The calls that cannot be avoided along a node's fixed edge.
    pub(crate) fn forced_calls_after(&self, id: NodeId) -> u64 {
        match fixed(self.graph(), id) {
            Some((_, edge)) => self.nodes[edge.to.index()].forced_calls,
            None => 0,
        }
    }

    /// The model that summarises for a node.
    pub(crate) fn summarizer(&self, id: NodeId) -> Option<usize> {
        self.alias(SUMMARY_ALIAS).or(self.nodes[id.index()].model)
    }

    /// A model and then its fallbacks, each once.
    pub(crate) fn with_fallbacks(&self, first: Option<usize>) -> impl Iterator<Item = usize> {
        let mut seen = HashSet::new();
        std::iter::successors(first, |&model| self.models[model].fallback)
            .take_while(move |&model| seen.insert(model))
    }

    /// Whether a node calls its model in the ordinary course of things.
    fn speaks(&self, id: NodeId) -> bool {
        let settings = &self.graph().node(id).data;
        settings.consults_model()
            && (settings.is_agent() || offered(self.graph(), id).next().is_some())
    }

    fn summarises(&self, id: NodeId) -> bool {
        self.graph().node(id).data.on_overflow == OnOverflow::Summarize
            || self
                .graph()
                .edges_from(id)
                .any(|(_, edge)| edge.data.rules.context == ContextPolicy::Summary)
    }

    /// Whether anything but a model's or a router's choice decides where a run goes.
    pub(crate) fn has_conditions(&self) -> bool {
        let graph = self.graph();
        let is_conditional = |(_, edge): (_, &GraphEdge)| {
            let of_step = edge
                .data
                .member
                .as_ref()
                .and_then(|member| member.when.as_ref());
            edge.data.rules.when.is_some() || of_step.is_some()
        };
        graph.nodes().any(|(id, node)| {
            matches!(node.data.kind, Kind::Loop(_) | Kind::Map(_))
                || graph.edges_from(id).any(is_conditional)
        })
    }

    /// Every model that these nodes can come to call.
    pub(crate) fn models_of(&self, nodes: impl IntoIterator<Item = NodeId>) -> Vec<usize> {
        let landing = |limits: &Limits| self.alias(limits.soft_landing.as_ref()?.model.as_ref()?);
        let mut first: HashSet<Option<usize>> = HashSet::from([landing(&self.limits)]);
        first.insert(
            self.alias(SUMMARY_ALIAS)
                .filter(|_| history::summarises(self)),
        );
        for id in nodes {
            let settings = &self.graph().node(id).data;
            let answers = self.speaks(id) || (settings.is_agent() && !settings.must_handoff);
            first.insert(self.nodes[id.index()].model.filter(|_| answers));
            first.insert(self.summarizer(id).filter(|_| self.summarises(id)));
            first.insert(self.alias(EMBEDDER_ALIAS).filter(|_| settings.embeds()));
            first.insert(settings.limits.as_deref().and_then(landing));
        }
        let mut models: Vec<usize> = first
            .into_iter()
            .flat_map(|model| self.with_fallbacks(model))
            .collect();
        models.sort_unstable();
        models.dedup();
        models
    }
}
