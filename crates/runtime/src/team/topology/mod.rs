//! A topology: agents and the edges between them, valid by construction.

mod action;
mod agent;
mod check;
mod check_calls;
mod check_templates;
mod composite;
mod edge;
mod inherit;
mod lower;
mod map;
mod order;
mod patterns;
pub(crate) mod transfer;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use handoff_graph::{Analysis, EdgeId, EdgeKind, NodeId, Place, Problem, place, suggest};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use action::{Action, MAX_ACTION_BYTES, is_action};
pub use agent::{Agent, Inherit, OnOverflow, Router, WhenUnsure};
pub(crate) use agent::{Guard, Instructions, Settings};
pub use composite::{Child, Composite, Loop, OnError, OnMax, Parallel, Sequential, remote};
pub(crate) use composite::{Fan, FanShape, Kind, LoopRules, Member, Sees};
pub use edge::Edge;
pub(crate) use edge::Rules;
pub use map::Map;
pub(crate) use map::MapRules;
pub use patterns::{ChatChain, Expert, Experts, Orchestrator, Phase, Step};

use self::check::{Checker, inside_maps};
use crate::base::Name;
use crate::base::approval::PendingKind;
use crate::base::error::SetupError;
use crate::conversation::state::Changes;
use crate::conversation::window::HistoryLimit;
use crate::model::ToolSpec;
use crate::team::guardrail::{Guardrail, Guardrails};
use crate::team::state::StateRules;
use crate::team::tool::ToolConfig;
use crate::team::vars::{Var, Vars};

pub(crate) type Graph = handoff_graph::Graph<Settings, Link>;
pub(crate) type Node = handoff_graph::Node<Settings>;
pub(crate) type GraphEdge = handoff_graph::Edge<Link>;

/// What an edge of the graph carries.
#[derive(Default)]
pub(crate) struct Link {
    pub rules: Rules,
    /// The transfer tool, on an edge that is offered.
    pub tool: Option<ToolSpec>,
    /// How the child stands, on an edge that contains.
    pub member: Option<Box<Member>>,
    /// Its position in the list that declares it.
    pub position: Option<usize>,
}

/// Where the next turn of a conversation starts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum NextTurn {
    /// At the last agent that a chosen handoff reached outside any composite.
    #[default]
    Active,
    /// Always at the entry.
    Entry,
}

/// A team of agents and the handoffs allowed between them. It is valid, immutable and cheap to clone.
#[derive(Clone)]
pub struct Topology(Arc<Inner>);

struct Inner {
    name: Name,
    graph: Graph,
    next_turn: NextTurn,
    history: Option<HistoryLimit>,
    /// The names of steps and artefacts.
    labels: HashSet<Name>,
    skills: Vec<ToolConfig>,
    state: StateRules,
    vars: Vars,
    guardrails: Guardrails,
    reads_now: bool,
    calls_skills: bool,
    analysis: Analysis,
    warnings: Vec<Problem>,
}

/// Collects agents for a [`Topology`] of any shape, cycles included.
#[derive(Debug, Clone, Default)]
pub struct TopologyBuilder {
    name: Option<Name>,
    entry: Option<String>,
    next_turn: NextTurn,
    history: Option<HistoryLimit>,
    agents: Vec<Agent>,
    edges: Vec<(String, Edge)>,
    skills: Vec<ToolConfig>,
    state: StateRules,
    /// Why a first value of the state could not be taken, with its name.
    state_faults: Vec<(String, String)>,
    vars: Vars,
    guardrails: Guardrails,
}

impl TopologyBuilder {
    /// Its name in traces. By default, the entry's.
    pub fn name(self, name: &str) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// Where a run starts. By default, at the first agent that is no guardrail.
    pub fn entry(self, agent: impl Into<String>) -> Self {
        Self {
            entry: Some(agent.into()),
            ..self
        }
    }

    /// Where the next turn of a conversation starts.
    pub fn next_turn(self, next_turn: NextTurn) -> Self {
        Self { next_turn, ..self }
    }

    /// Keeps a conversation within this size, for every agent that has no limit of its own.
    pub fn history(self, limit: HistoryLimit) -> Self {
        Self {
            history: Some(limit),
            ..self
        }
    }

    /// Adds an agent with its edges.
    pub fn agent(self, agent: Agent) -> Self {
        self.agents([agent])
    }

    /// Adds several agents.
    pub fn agents(mut self, agents: impl IntoIterator<Item = Agent>) -> Self {
        self.agents.extend(agents);
        self
    }

    /// Adds an edge that the agent `from`, added to this builder, may choose.
    pub fn handoff(mut self, from: impl Into<String>, edge: impl Into<Edge>) -> Self {
        self.edges.push((from.into(), edge.into()));
        self
    }

    /// Lets templates call this tool by its name, as in `skill("tests_pass").ok`. No model is offered it.
    pub fn skill(mut self, skill: impl Into<ToolConfig>) -> Self {
        self.skills.push(skill.into());
        self
    }

    /// Declares a name of the state, with the value that it has until something sets it.
    pub fn state(mut self, name: &str, first: impl Serialize) -> Self {
        let value = serde_json::to_value(first)
            .map_err(|error| format!("the state `{name}` is no JSON: {error}"));
        match value.and_then(|value| {
            self.state
                .first
                .try_with(&Changes::from_iter([(name.into(), value)]))
        }) {
            Ok(state) => self.state.first = state,
            Err(fault) => self.state_faults.push((name.into(), fault)),
        }
        self
    }

    /// How to merge changes to this name from branches or calls that ran at once. Without it, the last declared wins.
    ///
    /// `merge` is given the value that a branch began with, the value that those before it have left, and the branch's
    /// own. Null is `T::default()`. A resume calls it again, so it must depend on nothing else.
    pub fn merge_state<T>(
        mut self,
        name: &str,
        merge: impl Fn(T, T, T) -> T + Send + Sync + 'static,
    ) -> Self
    where
        T: Serialize + DeserializeOwned + Default,
    {
        self.state.set_merge(name, merge);
        self
    }

    /// Declares a variable, with the value that it has unless a request sets it. With null it has none.
    pub fn var(self, name: &str, default: impl Into<Value>) -> Self {
        self.with_var(
            name,
            Var {
                default: default.into(),
                from_caller: false,
            },
        )
    }

    /// As [`Self::var`], for one that a server's caller may set too, in its request's `metadata`.
    pub fn var_from_caller(self, name: &str, default: impl Into<Value>) -> Self {
        self.with_var(
            name,
            Var {
                default: default.into(),
                from_caller: true,
            },
        )
    }

    fn with_var(mut self, name: &str, var: Var) -> Self {
        self.vars.insert(name.into(), var);
        self
    }

    /// Checks each request before any agent has it, whichever is active. Several run in order, until one blocks.
    pub fn input_guardrail(mut self, guardrail: Guardrail) -> Self {
        self.guardrails.input.push(guardrail);
        self
    }

    /// Checks the run's answer, and each question to the user, before the caller has it. No text is streamed then.
    pub fn output_guardrail(mut self, guardrail: Guardrail) -> Self {
        self.guardrails.output.push(guardrail);
        self
    }

    /// Fails with every problem at once.
    pub fn build(self) -> Result<Topology, SetupError> {
        let mut problems = Vec::new();
        let inner = self.assemble(&mut problems);
        let warnings = SetupError::unless_sound(problems)?;
        let inner = inner
            .ok_or_else(|| SetupError::new("the topology has no agents", "add at least one"))?;
        Ok(Topology(Arc::new(Inner { warnings, ..inner })))
    }

    fn assemble(self, problems: &mut Vec<Problem>) -> Option<Inner> {
        let Self {
            name,
            entry,
            next_turn,
            history,
            mut agents,
            edges,
            skills,
            state,
            state_faults,
            vars,
            guardrails,
        } = self;
        for (name, fault) in state_faults {
            problems.push(place(["state", &name]).error(fault, "give it another first value"));
        }
        if !edges.is_empty() {
            let positions: std::collections::HashMap<Name, usize> = agents
                .iter()
                .map(|agent| agent.name.clone())
                .zip(0..)
                .collect();
            for (from, edge) in edges {
                match positions.get(from.as_str()) {
                    Some(&at) => agents[at].handoffs.push(edge),
                    None => problems.push(Place::agent(&from).error(
                        format!("an edge leaves `{from}`, which was not added to the builder"),
                        suggest(&from, agents.iter().map(|agent| &*agent.name)),
                    )),
                }
            }
        }
        let drafts = lower::lower(agents, problems);
        let mut graph = handoff_graph::build(
            drafts,
            entry.as_deref(),
            &Vec::from_iter(guardrails.agents()),
            problems,
        )?;
        inherit::resolve(&mut graph, problems);
        order::order_steps(&mut graph, problems);
        transfer::name_tools(&mut graph, problems);
        let members = graph.nodes().flat_map(|(id, _)| members(&graph, id));
        let labels = members
            .filter_map(|(_, member)| member.label.clone())
            .collect();
        let mut checker = Checker {
            graph: &graph,
            labels: &labels,
            skills: &skills,
            state: &state,
            vars: &vars,
            inside_maps: inside_maps(&graph),
            reads_now: false,
            calls_skills: false,
            problems,
        };
        checker.check_all(&guardrails);
        let Checker {
            reads_now,
            calls_skills,
            ..
        } = checker;
        let analysis = graph.analysis();
        problems.extend(graph.cost_note(&analysis));
        let name = name.unwrap_or_else(|| graph.node(graph.entry()).name.clone());
        Some(Inner {
            name,
            graph,
            next_turn,
            history,
            labels,
            skills,
            state,
            vars,
            guardrails,
            reads_now,
            calls_skills,
            analysis,
            warnings: Vec::new(),
        })
    }
}

/// As much of a topology as can be built, so that the checks of a runtime can add their problems. It must not run.
pub fn draft_topology(builder: TopologyBuilder, problems: &mut Vec<Problem>) -> Option<Topology> {
    builder
        .assemble(problems)
        .map(|inner| Topology(Arc::new(inner)))
}

/// Each node that chooses, with the name and the description of every edge that it chooses among.
pub fn choices_of(topology: &Topology) -> Vec<(&str, Vec<(&str, &str)>)> {
    let graph = topology.graph();
    let edges = |id| {
        offered(graph, id)
            .filter(|(_, edge)| !edge.data.rules.is_for_code)
            .map(|(_, edge)| (&*graph.node(edge.to).name, &*edge.description))
            .collect::<Vec<_>>()
    };
    graph
        .nodes()
        .map(|(id, node)| (&*node.name, edges(id)))
        .filter(|(_, edges)| !edges.is_empty())
        .collect()
}

/// A topology's names and edges, for drawing.
pub fn outline_of(topology: &Topology) -> handoff_graph::Outline {
    topology.outline()
}

/// The names of the tools that a topology leaves to its caller.
pub fn caller_tools(topology: &Topology) -> HashSet<String> {
    let tools = topology.tools();
    let of_caller = tools.filter(|tool| tool.awaits == Some(PendingKind::Call));
    of_caller.map(|tool| tool.spec().name().into()).collect()
}

/// Whether any of a topology's tools or edges can need approval.
pub fn has_approvals(topology: &Topology) -> bool {
    let graph = topology.graph();
    let mut edges = graph.nodes().flat_map(|(id, _)| graph.edges_from(id));
    edges.any(|(_, edge)| edge.data.rules.approval.is_some())
        || topology.tools().any(|tool| tool.approval.is_some())
}

impl Topology {
    /// A builder for any shape.
    pub fn builder() -> TopologyBuilder {
        TopologyBuilder::default()
    }

    /// A chain in which each agent's answer goes to the next, along a fixed edge. One agent alone is a chain too.
    pub fn linear(agents: impl IntoIterator<Item = Agent>) -> Result<Self, SetupError> {
        let mut agents: Vec<Agent> = agents.into_iter().collect();
        for next in 1..agents.len() {
            let edge = Edge::to(&*agents[next].name);
            agents[next - 1].then.get_or_insert(edge);
        }
        Self::builder().agents(agents).build()
    }

    /// A hub that may hand off to any of the spokes.
    pub fn star(
        mut hub: Agent,
        spokes: impl IntoIterator<Item = Agent>,
    ) -> Result<Self, SetupError> {
        let spokes: Vec<Agent> = spokes.into_iter().collect();
        let declared: HashSet<String> = hub.handoffs.iter().map(|edge| edge.to.clone()).collect();
        hub.handoffs.extend(
            spokes
                .iter()
                .filter(|spoke| !declared.contains(&*spoke.name))
                .map(|spoke| Edge::to(&*spoke.name)),
        );
        Self::builder().agent(hub).agents(spokes).build()
    }

    /// Its name in traces.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its shape, its cycles and its longest path.
    pub fn analysis(&self) -> &Analysis {
        &self.0.analysis
    }

    /// What is odd about it, such as an agent that nothing leads to.
    pub fn warnings(&self) -> &[Problem] {
        &self.0.warnings
    }

    /// A Mermaid flowchart of it.
    pub fn to_mermaid(&self) -> String {
        self.0.graph.mermaid(|settings| settings.kind.word())
    }

    /// A Graphviz drawing of it.
    pub fn to_dot(&self) -> String {
        self.0.graph.dot(|settings| settings.kind.word())
    }

    pub(crate) fn outline(&self) -> handoff_graph::Outline {
        self.0.graph.outline(|settings| settings.kind.word())
    }

    /// The first agent with an edge or a tool that can pause the run, and what it would wait for.
    pub(crate) fn first_pause(&self) -> Option<(&str, &'static str)> {
        let graph = &self.0.graph;
        let of_tools = |tools: &[ToolConfig]| tools.iter().find_map(ToolConfig::pauses_for);
        let of_agents = graph.nodes().find_map(|(id, node)| {
            let mut edges = graph.edges_from(id);
            let needs_approval = edges.any(|(_, edge)| edge.data.rules.approval.is_some());
            let awaited =
                of_tools(node.data.called_tools()).or(needs_approval.then_some("approval"))?;
            Some((&*node.name, awaited))
        });
        of_agents.or_else(|| Some((self.name(), of_tools(&self.0.skills)?)))
    }

    fn tools(&self) -> impl Iterator<Item = &ToolConfig> {
        let nodes = self.0.graph.nodes();
        let of_nodes = nodes.flat_map(|(_, node)| node.data.called_tools());
        of_nodes.chain(&self.0.skills)
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.0.graph
    }

    pub(crate) fn next_turn(&self) -> NextTurn {
        self.0.next_turn
    }

    pub(crate) fn history(&self) -> Option<HistoryLimit> {
        self.0.history
    }

    pub(crate) fn state(&self) -> &StateRules {
        &self.0.state
    }

    pub(crate) fn vars(&self) -> &Vars {
        &self.0.vars
    }

    /// Whether any template reads the time.
    pub(crate) fn reads_now(&self) -> bool {
        self.0.reads_now
    }

    /// Whether any template calls a skill.
    pub(crate) fn calls_skills(&self) -> bool {
        self.0.calls_skills
    }

    pub(crate) fn guardrails(&self) -> &Guardrails {
        &self.0.guardrails
    }

    pub(crate) fn skills(&self) -> &[ToolConfig] {
        &self.0.skills
    }

    pub(crate) fn skill(&self, name: &str) -> Option<&ToolConfig> {
        self.0.skills.iter().find(|skill| skill.spec.name() == name)
    }

    /// Whether an output can have this name.
    pub(crate) fn knows(&self, name: &str) -> bool {
        self.0.graph.find(name).is_some() || self.0.labels.contains(name)
    }
}

impl fmt::Debug for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Topology")
            .field("name", &self.0.name)
            .field("analysis", &self.0.analysis)
            .finish_non_exhaustive()
    }
}

/// A composite's children in order, each with the edge that contains it.
pub(crate) fn members(
    graph: &Graph,
    id: NodeId,
) -> impl Iterator<Item = (&GraphEdge, &Member)> + Clone {
    graph
        .edges_from(id)
        .filter_map(|(_, edge)| Some((edge, edge.data.member.as_deref()?)))
}

/// The edges that a node chooses among.
pub(crate) fn offered(
    graph: &Graph,
    id: NodeId,
) -> impl Iterator<Item = (EdgeId, &GraphEdge)> + Clone {
    graph
        .edges_from(id)
        .filter(|(_, edge)| edge.kind.is_offered())
}

/// Whether a router can take this edge: it is a handoff, and has no payload for a model to fill.
pub(crate) fn needs_no_model(edge: &GraphEdge) -> bool {
    let rules = &edge.data.rules;
    edge.kind == EdgeKind::Chosen && rules.payload.is_none() && !rules.is_for_code
}

/// A node's fixed edge, which is always its last.
pub(crate) fn fixed(graph: &Graph, id: NodeId) -> Option<(EdgeId, &GraphEdge)> {
    graph
        .node(id)
        .edges
        .last()
        .map(|&edge| (edge, graph.edge(edge)))
        .filter(|(_, edge)| edge.kind == EdgeKind::Fixed)
}
