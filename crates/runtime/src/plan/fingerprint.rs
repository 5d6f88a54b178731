//! What makes two runtimes the same version of a team, so that a worker takes only runs that were meant for it.

use serde_json::{Value, json};

use crate::base::digest::digest;
use crate::budget::limits::Limits;
use crate::conversation::window::HistoryLimit;
use crate::journal::{OnChange, StoredLimits};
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
    let history = |limit: HistoryLimit| json!([limit.max_tokens, limit.older as u8]);
    seen.extend(topology.history().map(history));
    for (_, node) in topology.graph().nodes() {
        seen.extend(
            node.data
                .history
                .map(|limit| json!([node.name, history(limit)])),
        );
        let agreement = node.data.agreement;
        seen.extend(agreement.map(|agreement| json!([node.name, agreement])));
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

/// Of a file, all but its models. Nothing unless `origin` has a copy of one.
pub(crate) fn of_origin(origin: &Value) -> Option<String> {
    let sections = origin["copy"].as_object()?.iter();
    let sections = sections.filter(|(key, _)| *key != "models");
    Some(short_digest(
        &sections.map(|section| json!(section)).collect(),
    ))
}

/// Of a topology built in Rust, all that can be seen of it, and its limits.
fn of_built(plan: &Plan) -> String {
    let graph = plan.graph();
    let nodes = graph.nodes().map(|(id, own)| {
        json!([
            node(own),
            Vec::from_iter(graph.edges_from(id).map(|(_, own)| edge(own)))
        ])
    });
    let team = [
        json!(plan.topology.name()),
        json!(plan.topology.outline()),
        limits(&plan.limits),
        nodes.collect(),
    ];
    short_digest(
        &team
            .into_iter()
            .chain(later_settings(&plan.topology))
            .collect(),
    )
}

fn short_digest(described: &Value) -> String {
    digest(&[&described.to_string()])[..12].into()
}

impl Plan {
    /// The version of its topology.
    pub(crate) fn fingerprint(&self) -> &str {
        self.fingerprint.get_or_init(|| {
            let of_file = self.origin.as_deref().and_then(of_origin);
            of_file.unwrap_or_else(|| of_built(self))
        })
    }

    /// What a worker must share with a run's submitter. If runs outlive changes, any version of the team will do.
    pub(crate) fn queue_name(&self) -> String {
        match self.on_change {
            OnChange::Refuse => self.fingerprint().into(),
            OnChange::Continue | OnChange::Pinned => short_digest(&json!(self.topology.name())),
        }
    }
}
