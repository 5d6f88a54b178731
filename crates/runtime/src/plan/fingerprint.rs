//! What makes two runtimes the same team, so that a worker takes only runs that were meant for it.

use serde_json::{Value, json};

use crate::base::digest::digest;
use crate::budget::limits::Limits;
use crate::journal::StoredLimits;
use crate::plan::Plan;
use crate::team::guardrail::{Check, Side};
use crate::team::state::Assignments;
use crate::team::template::{Computed, Template};
use crate::team::tool::Binding;
use crate::team::topology::{GraphEdge, Instructions, Kind, Node, Topology};

/// A closure can only be seen to be there.
fn computed<T>(computed: Option<&Computed<T>>) -> Value {
    json!(computed.map(|computed| computed.template().map_or("closure", Template::source)))
}

fn limits(limits: &Limits) -> Value {
    let pools: Vec<&str> = limits.pools.iter().map(|pool| pool.name()).collect();
    // A pool's caps may be changed while it runs.
    json!([
        StoredLimits::of(&Limits {
            pools: Vec::new(),
            ..limits.clone()
        }),
        pools
    ])
}

fn node(node: &Node) -> Value {
    let settings = &node.data;
    let instructions = settings
        .instructions
        .as_ref()
        .map(|instructions| match instructions {
            Instructions::Plain(text) => text,
            Instructions::Template(template) => template.source(),
            Instructions::Closure(_) => "closure",
        });
    let kind = match &settings.kind {
        Kind::Parallel(fan) => json!([fan.concurrency, fan.on_error as u8]),
        Kind::Loop(passes) => json!([
            computed(passes.until.as_ref()),
            passes.max,
            passes.on_max as u8
        ]),
        Kind::Map(map) => json!([
            map.over.source(),
            map.max_items,
            map.fan.concurrency,
            map.fan.on_error as u8
        ]),
        Kind::Action(action) => action.arguments.source(),
        Kind::Agent | Kind::Sequence(_) | Kind::Remote(_) => Value::Null,
    };
    let of_action = settings.action().map(|action| &action.tool);
    let tools = settings.tools.iter().chain(of_action).map(|tool| {
        json!([
            tool.spec.name(),
            tool.spec.digest(),
            tool.approval.is_some()
        ])
    });
    json!([
        [
            json!(instructions),
            kind,
            Value::from_iter(tools),
            computed(settings.output.as_ref())
        ],
        (
            &settings.model,
            settings.router as u8,
            settings.on_overflow as u8,
            settings.must_handoff,
            settings.require_tool_call
        ),
        (
            settings.input_guards.len(),
            settings.output_guards.len(),
            settings.limits.as_deref().map(limits)
        ),
        (
            &settings.examples,
            settings.shortlist,
            settings.unsure_below,
            format!("{:?}", settings.when_unsure)
        ),
        settings.output_schema.as_ref().map(|schema| &schema.json),
    ])
}

fn edge(edge: &GraphEdge) -> Value {
    let rules = &edge.data.rules;
    let member = edge.data.member.as_ref().map(|member| {
        (
            &member.label,
            &member.needs,
            member.input.as_ref().map(Template::source),
            computed(member.when.as_ref()),
        )
    });
    let rules = (
        rules.context.as_str(),
        rules.max,
        rules.filter.is_some(),
        rules.approval.is_some(),
        computed(rules.when.as_ref()),
    );
    json!([
        edge.data.tool.as_ref().map(|tool| tool.digest()),
        rules,
        member
    ])
}

/// It is empty for a team that has none of these, so that team's workers of release 93af803 and of this one agree.
fn later_settings(topology: &Topology) -> Vec<Value> {
    let sets = |sets: &Assignments| {
        let names = Vec::from_iter(sets.0.iter().map(|(name, _)| name));
        json!([
            names,
            Vec::from_iter(sets.templates().map(Template::source))
        ])
    };
    let mut seen = Vec::from_iter(
        topology
            .state()
            .first
            .values()
            .into_iter()
            .map(|pair| json!(pair)),
    );
    for (_, node) in topology.graph().nodes() {
        if !node.data.sets.is_empty() {
            seen.push(json!([node.name, sets(&node.data.sets)]));
        }
        let of_action = node.data.action().map(|action| &action.tool);
        for tool in node.data.tools.iter().chain(of_action) {
            if tool.cost.is_some() || !tool.sets.is_empty() || tool.binding.is_some() {
                let bound = tool.binding.as_deref().map(Binding::source);
                seen.push(json!([
                    node.name,
                    tool.spec.name(),
                    tool.cost,
                    sets(&tool.sets),
                    bound
                ]));
            }
        }
    }
    seen.extend(topology.vars().iter().map(|var| json!(var)));
    for side in Side::BOTH {
        for guardrail in topology.guardrails().on(side) {
            seen.push(match &guardrail.check {
                Check::Closure(_) => json!([side.as_str(), "closure"]),
                Check::Agent { name, block } => json!([side.as_str(), name, computed(Some(block))]),
            });
        }
    }
    seen
}

impl Plan {
    /// Of a file, all but its models. Of a topology built in Rust, all that can be seen of it, and its limits.
    pub(crate) fn fingerprint(&self) -> String {
        let described = || -> Value {
            match self
                .origin
                .as_ref()
                .and_then(|origin| origin["copy"].as_object())
            {
                Some(file) => file
                    .iter()
                    .filter(|(key, _)| *key != "models")
                    .map(|section| json!(section))
                    .collect(),
                None => {
                    let graph = self.graph();
                    let nodes = graph.nodes().map(|(id, own)| {
                        json!([
                            node(own),
                            Vec::from_iter(graph.edges_from(id).map(|(_, own)| edge(own)))
                        ])
                    });
                    let team = [
                        json!(self.topology.name()),
                        json!(self.topology.outline()),
                        limits(&self.limits),
                        nodes.collect(),
                    ];
                    team.into_iter()
                        .chain(later_settings(&self.topology))
                        .collect()
                }
            }
        };
        self.fingerprint
            .get_or_init(|| digest(&[&described().to_string()])[..12].into())
            .clone()
    }
}
