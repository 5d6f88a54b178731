//! Settings that contradict each other, and schemas that cannot work.

use std::collections::HashSet;

use handoff_graph::{EdgeKind, NodeId, Place, Problem, place, suggest};

use super::check_templates::Sets;
use super::map::MAX_ITEMS;
use super::{
    FanShape, Graph, GraphEdge, Instructions, Kind, MapRules, Node, Router, WhenUnsure, members,
    needs_no_model, offered,
};
use crate::base::Name;
use crate::team::guardrail::{Check, Guardrails, Side};
use crate::team::state::StateRules;
use crate::team::template::{ComputedValue, IN_A_MAP, ValueTemplate};
use crate::team::tool::ToolConfig;
use crate::team::vars::Vars;

pub(super) struct Checker<'a> {
    pub graph: &'a Graph,
    pub labels: &'a HashSet<Name>,
    pub skills: &'a [ToolConfig],
    pub state: &'a StateRules,
    pub vars: &'a Vars,
    pub inside_maps: HashSet<NodeId>,
    /// Some template that has been checked reads the time.
    pub reads_now: bool,
    /// Or calls a skill.
    pub calls_skills: bool,
    pub problems: &'a mut Vec<Problem>,
}

/// The nodes that can get control for an item of a map.
pub(super) fn inside_maps(graph: &Graph) -> HashSet<NodeId> {
    let maps = graph
        .nodes()
        .filter(|(_, node)| matches!(node.data.kind, Kind::Map(_)));
    let children = maps.flat_map(|(id, _)| members(graph, id));
    let mut pending: Vec<NodeId> = children.map(|(edge, _)| edge.to).collect();
    let mut inside = HashSet::new();
    while let Some(id) = pending.pop() {
        if inside.insert(id) {
            pending.extend(graph.edges_from(id).map(|(_, edge)| edge.to));
        }
    }
    inside
}

/// Where an edge is declared.
fn edge_place(source: &Node, edge: &GraphEdge) -> Place {
    let here = Place::agent(&source.name);
    edge.data.position.map_or_else(
        || here.at("then"),
        |position| here.at("handoffs").at(position),
    )
}

impl Checker<'_> {
    pub(super) fn check_all(&mut self, guardrails: &Guardrails) {
        self.guardrails(guardrails);
        for skill in self.skills {
            self.skill(skill);
        }
        for (id, node) in self.graph.nodes() {
            self.shared(id, node);
            self.routing(id, node);
            match &node.data.kind {
                Kind::Agent => self.agent(id, node),
                _ => self.composite(id, node),
            }
        }
    }

    pub(super) fn refuse(&mut self, node: &Node, key: &str, fault: &str, help: &str) {
        self.problems.push(
            Place::agent(&node.name)
                .at(key)
                .error(format!("`{}` {fault}", node.name), help),
        );
    }

    fn guardrails(&mut self, guardrails: &Guardrails) {
        for side in Side::BOTH {
            for (position, guardrail) in guardrails.on(side).iter().enumerate() {
                let Check::Agent { name, block } = &guardrail.check else {
                    continue;
                };
                let here = place(["guardrails", side.as_str()]).at(position);
                match self.graph.find(name) {
                    Some(id) => self.computed(Some(block), self.graph.node(id), "block", || {
                        here.at("block")
                    }),
                    None => {
                        let message =
                            format!("the {} guardrail `{name}` is not an agent", side.as_str());
                        self.problems.push(
                            here.at("agent")
                                .error(message, suggest(name, self.graph.names())),
                        );
                    }
                }
            }
        }
    }

    fn shared(&mut self, id: NodeId, node: &Node) {
        let here = || Place::agent(&node.name);
        if let Some(limits) = &node.data.limits {
            limits.problems(&here().at("limits"), self.problems);
        }
        if !node.data.sets.is_empty() {
            self.assignments(
                &node.data.sets,
                &node.name,
                Sets::AfterAnswer,
                &here().at("set"),
            );
        }
        self.assignments_in_map(&node.data.sets, node, &here().at("set"));
        self.computed(node.data.output.as_ref(), node, "output", || {
            here().at("output")
        });
        for (_, edge) in self
            .graph
            .edges_from(id)
            .filter(|(_, edge)| edge.kind != EdgeKind::Contains)
        {
            self.computed(edge.data.rules.when.as_ref(), node, "when", || {
                edge_place(node, edge).at("when")
            });
            self.approval(edge.data.rules.approval.as_ref(), node, || {
                edge_place(node, edge).at("approval")
            });
            let target = self.graph.node(edge.to);
            if let Some(fault) = edge
                .data
                .rules
                .payload
                .as_ref()
                .and_then(|payload| payload.fault_as_arguments())
            {
                let message = format!(
                    "the payload from `{}` to `{}` is no usable schema: {fault}",
                    node.name, target.name
                );
                self.problems.push(
                    edge_place(node, edge)
                        .at("payload")
                        .error(message, "give a JSON Schema with `type: object`"),
                );
            }
            if target.data.kind.is_phase() {
                let message = format!(
                    "`{}` has an edge into the phase `{}`, which would skip ahead",
                    node.name, target.name
                );
                self.problems.push(
                    edge_place(node, edge)
                        .error(message, "point the edge at the chat chain itself"),
                );
            }
        }
    }

    fn agent(&mut self, id: NodeId, node: &Node) {
        let settings = &node.data;
        let here = Place::agent(&node.name);
        match &settings.instructions {
            Some(Instructions::Template(template)) => {
                self.template(
                    template,
                    &node.name,
                    "instructions_template",
                    here.at("instructions_template"),
                );
            }
            Some(Instructions::Plain(text)) => self.plain_instructions(text, node),
            Some(Instructions::Closure(_)) | None => {}
        }
        if let Some(fault) = settings
            .output_schema
            .as_ref()
            .and_then(|schema| schema.fault())
        {
            self.refuse(
                node,
                "output_schema",
                &format!("has an output schema that is not valid: {fault}"),
                "give a JSON Schema",
            );
        }
        for tool in &settings.tools {
            self.tool(
                tool,
                node,
                &here.at(if tool.is_skill { "skills" } else { "tools" }),
            );
        }
        if settings.require_tool_call
            && settings.tools.is_empty()
            && offered(self.graph, id).next().is_none()
        {
            self.refuse(
                node,
                "guards",
                "must call a tool, and has none",
                "give it a tool, or remove the guard",
            );
        }
    }

    fn routing(&mut self, id: NodeId, node: &Node) {
        let (settings, mut edges) = (&node.data, offered(self.graph, id).map(|(_, edge)| edge));
        let can_hand_off = edges.clone().any(|edge| edge.kind == EdgeKind::Chosen);
        if settings.must_handoff && !can_hand_off {
            self.refuse(
                node,
                "must_handoff",
                "must hand off, and has no handoff to choose",
                "add `handoffs`; a `then` or a delegation does not count",
            );
        }
        self.scoring(id, node);
        if settings.router == Router::Learned {
            self.learning(id, node);
        }
        if settings.router == Router::Embedding {
            if !can_hand_off {
                self.refuse(
                    node,
                    "router",
                    "routes by embedding, and has no handoff to choose",
                    "add `handoffs`, or remove `router`",
                );
            }
            if !settings.own_tools().is_empty()
                || edges.any(|edge| {
                    edge.kind == EdgeKind::Delegate || edge.data.rules.payload.is_some()
                })
            {
                self.refuse(
                    node,
                    "router",
                    "routes by embedding, which cannot call a tool, delegate or fill a payload",
                    "use `router: model`",
                );
            }
        }
    }

    fn learning(&mut self, id: NodeId, node: &Node) {
        let settings = &node.data;
        let edges = offered(self.graph, id).filter(|(_, edge)| !edge.data.rules.is_for_code);
        let (plain, for_model): (Vec<_>, Vec<_>) =
            edges.partition(|(_, edge)| needs_no_model(edge));
        let needs_model = !for_model.is_empty() || !settings.own_tools().is_empty();

        if !(0.0..1.0).contains(&settings.agreement()) {
            self.refuse(
                node,
                "agreement",
                "has an `agreement` that is out of range",
                "give a share from 0 to under 1, as in 0.98",
            );
        } else if plain.is_empty() {
            self.refuse(
                node,
                "router",
                "has a learned router, and no handoff that it could take",
                "add `handoffs` that neither return nor have a payload, or remove `router`",
            );
        } else if needs_model && !settings.consults_model() {
            self.refuse(
                node,
                "agreement",
                "never asks its model, and so cannot call a tool, delegate or fill a payload",
                "give an `agreement` above 0",
            );
        }
    }

    fn scoring(&mut self, id: NodeId, node: &Node) {
        let (settings, graph) = (&node.data, self.graph);
        let idle = [
            (
                "when_unsure",
                settings.when_unsure.is_some() && settings.router != Router::Embedding,
                "set `router: embedding`",
            ),
            (
                "unsure_below",
                settings.unsure_below.is_some() && settings.when_unsure.is_none(),
                "set `when_unsure`",
            ),
            (
                "shortlist",
                settings.shortlist.is_some() && !(settings.indexes() && settings.consults_model()),
                "set `router: shortlist`",
            ),
            (
                "agreement",
                settings.agreement.is_some() && settings.router != Router::Learned,
                "set `router: learned`",
            ),
        ];
        for (key, _, help) in idle.into_iter().filter(|(_, is_idle, _)| *is_idle) {
            self.refuse(
                node,
                key,
                &format!("has `{key}`, which would do nothing"),
                help,
            );
        }
        if settings.shortlist == Some(0) {
            self.refuse(node, "shortlist", "has a shortlist of 0", "give 1 or more");
        }
        if !(0.0..=1.0).contains(&settings.unsure_below()) {
            self.refuse(
                node,
                "unsure_below",
                "has an `unsure_below` that is no score",
                "give 0 to 1, as in 0.25",
            );
        }
        let targets = offered(graph, id).map(|(_, edge)| &*graph.node(edge.to).name);
        if let Some(WhenUnsure::To(name)) = &settings.when_unsure
            && !targets.clone().any(|target| target == name)
        {
            let fault = format!("goes to `{name}` when unsure, which is not among its handoffs");
            self.refuse(
                node,
                "when_unsure",
                &fault,
                &suggest(name, targets.chain(["model"])),
            );
        }
    }

    fn composite(&mut self, id: NodeId, node: &Node) {
        let settings = &node.data;
        let for_agents = [
            ("instructions", settings.instructions.is_some()),
            ("guards", settings.require_tool_call),
            ("output_schema", settings.output_schema.is_some()),
        ];
        for (key, _) in for_agents.into_iter().filter(|(_, is_set)| *is_set) {
            self.refuse(
                node,
                key,
                &format!("is a composite, an action or a remote agent, and writes nothing itself, so `{key}` would do nothing"),
                "set it on a child",
            );
        }
        if offered(self.graph, id).any(|(_, edge)| edge.kind == EdgeKind::Delegate) {
            self.refuse(
                node,
                "handoffs",
                "is a composite, which cannot take a delegate's result",
                "delegate from a child, or add the target as a child",
            );
        }
        match &settings.kind {
            Kind::Parallel(fan) if fan.concurrency == Some(0) => self.refuse(
                node,
                "concurrency",
                "has a concurrency of 0",
                "give 1 or more",
            ),
            Kind::Parallel(fan) if fan.shape == FanShape::Orchestrator => self.steps(id, node),
            Kind::Parallel(_) => {
                let mut seen = HashSet::new();
                if let Some((twice, _)) =
                    members(self.graph, id).find(|(edge, _)| !seen.insert(edge.to))
                {
                    let fault = format!(
                        "lists `{}` twice, and its output has one place for each name",
                        self.graph.node(twice.to).name
                    );
                    self.refuse(
                        node,
                        "children",
                        &fault,
                        "use an orchestrator, whose steps can share an agent",
                    );
                }
            }
            Kind::Loop(passes) if passes.is_phase => {
                let chain = self
                    .graph
                    .edges_to(id)
                    .find(|edge| edge.kind == EdgeKind::Contains);
                let here = chain.map(|edge| {
                    Place::agent(&self.graph.node(edge.from).name)
                        .at("phases")
                        .at(edge.data.position.unwrap_or(0))
                });
                self.computed(passes.until.as_ref(), node, "done", || {
                    here.unwrap_or_default().at("done")
                });
                self.phase(id, node);
            }
            Kind::Loop(passes) => {
                self.computed(passes.until.as_ref(), node, "until", || {
                    Place::agent(&node.name).at("until")
                });
                if passes.max == 0 {
                    self.refuse(
                        node,
                        "max_iterations",
                        "allows no pass",
                        "give `max_iterations` 1 or more",
                    );
                }
            }
            Kind::Map(map) => self.map(id, node, map),
            Kind::Action(action) => self.action(node, action),
            Kind::Agent | Kind::Sequence(_) | Kind::Remote(_) => {}
        }
    }

    fn map(&mut self, id: NodeId, node: &Node, map: &MapRules) {
        let here = Place::agent(&node.name);
        if map.fan.concurrency == Some(0) {
            self.refuse(
                node,
                "concurrency",
                "has a concurrency of 0",
                "give 1 or more",
            );
        }
        if !(1..=MAX_ITEMS).contains(&map.max_items) {
            let fault = format!("has a `max_items` of {}", map.max_items);
            self.refuse(node, "max_items", &fault, &format!("give 1 to {MAX_ITEMS}"));
        }

        let can_be_list = match &map.over {
            ComputedValue::Template(ValueTemplate::Text(template)) => !template.is_constant(),
            ComputedValue::Template(ValueTemplate::Plain(_) | ValueTemplate::Map(_)) => false,
            ComputedValue::Template(ValueTemplate::List(_)) | ComputedValue::Closure(_) => true,
        };
        if !can_be_list {
            self.refuse(
                node,
                "over",
                "has an `over` that is no list",
                "give a list, or an expression between `{{` and `}}`",
            );
        }
        for template in map.over.templates() {
            self.template(template, &node.name, "over", here.at("over"));
        }
        for input in members(self.graph, id).filter_map(|(_, member)| member.input.as_ref()) {
            self.template_with(input, &node.name, "input", &IN_A_MAP, here.at("input"));
        }
    }

    fn steps(&mut self, id: NodeId, node: &Node) {
        for (edge, member) in members(self.graph, id) {
            let here = Place::agent(&node.name)
                .at("steps")
                .at(edge.data.position.unwrap_or(0));
            self.computed(member.when.as_ref(), node, "when", || here.at("when"));
            if let Some(template) = &member.input {
                self.template(template, &node.name, "input", here.at("input"));
            }
        }
    }

    fn phase(&mut self, id: NodeId, phase: &Node) {
        let pair: Vec<NodeId> = members(self.graph, id).map(|(edge, _)| edge.to).collect();
        for &member in &pair {
            let node = self.graph.node(member);
            if node.data.kind.word().is_some() {
                self.refuse(
                    node,
                    "kind",
                    &format!("is a composite, and cannot talk in phase `{}`", phase.name),
                    "name a plain agent",
                );
                continue;
            }
            for (_, edge) in self.graph.edges_from(member) {
                let (fault, help) = match pair.contains(&edge.to) {
                    true if edge.kind == EdgeKind::Delegate => continue,
                    true => (
                        "would take its turn in",
                        "remove the edge: the two talk in turns anyway",
                    ),
                    false => (
                        "is outside its",
                        "remove the edge: only artefacts leave a phase",
                    ),
                };
                let target = &self.graph.node(edge.to).name;
                let message = format!(
                    "`{}` has an edge to `{target}`, who {fault} phase `{}`",
                    node.name, phase.name
                );
                self.problems
                    .push(edge_place(node, edge).error(message, help));
            }
        }
    }
}
