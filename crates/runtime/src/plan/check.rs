//! What can be wrong between a topology and the models and limits that it is given.

use std::collections::HashSet;

use handoff_graph::{EdgeKind, NodeId, Place, Problem, Severity, place, suggest};

use super::{Plan, PlannedModel};
use crate::base::error::SetupError;
use crate::budget::limits::Limits;
use crate::model::{IntendedUse, ModelConfig, ModelWarning};
use crate::team::topology::{Kind, Node, members, offered};

impl Plan {
    /// Adds an error for each of these models that has no price.
    pub(crate) fn unpriced(
        &self,
        models: impl IntoIterator<Item = usize>,
        problems: &mut Vec<Problem>,
    ) {
        let unpriced = models
            .into_iter()
            .map(|model| &self.models[model])
            .filter(|model| model.config.info.price.is_none());
        problems.extend(unpriced.map(|model| {
            let info = &model.config.info;
            let message = format!("a cost cap covers `{}` (alias `{}`), which has no price", info.label(), model.alias);
            let help = "give it one in USD for a million tokens, as in `price: {input: 0.10, output: 0.40}` or with \
                 `ModelConfig::price`; zero is allowed";
            let help = match info.details.adviser.as_ref().and_then(|adviser| adviser.like_name()) {
                Some(name) => format!("did you mean `{name}`? If not, {help}"),
                None => help.into(),
            };
            place(["models", &model.alias]).error(message, help)
        }));
    }

    /// Adds what the models and tools in use are missing, such as keys or a sandbox.
    pub(crate) fn unready(&self, problems: &mut Vec<Problem>) {
        let mut add = |readiness: Result<(), SetupError>, here: &dyn Fn() -> Place| {
            for problem in readiness.err().iter().flat_map(|error| error.problems()) {
                if !problems
                    .iter()
                    .any(|known| known.message() == problem.message())
                {
                    problems.push(here().error(problem.message(), problem.help()));
                }
            }
        };
        for model in self.models.iter().filter(|model| model.is_used) {
            add(model.config.endpoint.ready(), &|| {
                place(["models", &model.alias])
            });
        }
        for (id, node) in self.graph().nodes() {
            if let Some(action) = node.data.action() {
                add(action.tool.tool.ready(), &|| {
                    Place::agent(&node.name).at("tool")
                });
            }
            for tool in node.data.own_tools() {
                let hosts = |model: usize| {
                    self.models[model]
                        .config
                        .info
                        .hosted_fee(tool.spec.name())
                        .is_some()
                };
                if tool.hostable().is_none()
                    || !self.with_fallbacks(self.nodes[id.index()].model).all(hosts)
                {
                    add(tool.tool.ready(), &|| {
                        Place::agent(&node.name).at(if tool.is_skill { "skills" } else { "tools" })
                    });
                }
            }
        }
        for skill in self.topology.skills() {
            add(skill.tool.ready(), &|| place(["skills", skill.spec.name()]));
        }
        if let (Some((agent, awaited)), None) = (self.topology.first_pause(), &self.storage) {
            let message = format!(
                "`{agent}` can pause for {awaited}, and there is no store to keep a paused run in"
            );
            problems.push(Place::agent(agent).error(
                message,
                "add a store; `Store::in_memory` will do for one process",
            ));
        }
    }

    pub(super) fn check(&self, problems: &mut Vec<Problem>) {
        let graph = self.graph();
        self.limits.problems(&place(["limits"]), problems);
        self.check_landing(&self.limits, &place(["limits"]), problems);
        problems.extend(self.limits.depth.and_then(|cap| graph.depth_problem(cap)));
        (0..self.models.len()).for_each(|model| self.check_model(model, problems));
        let mut default_missing = false;
        for (id, node) in graph.nodes() {
            self.check_node(id, node, &mut default_missing, problems);
        }
        let capped = if self.limits.caps_cost() {
            graph.nodes().map(|(id, _)| id).collect()
        } else {
            self.under_agent_cost_caps()
        };
        if !capped.is_empty() {
            self.unpriced(self.models_of(capped), problems);
        }
        self.warn_of_models(problems);
    }

    /// Adds what each model's provider knows against the way in which the team uses it.
    fn warn_of_models(&self, problems: &mut Vec<Problem>) {
        let graph = self.graph();
        let has_tools = |id: NodeId| {
            !graph.node(id).data.own_tools().is_empty() || offered(graph, id).next().is_some()
        };
        let first_models: HashSet<_> = graph
            .nodes()
            .filter(|(id, _)| self.speaks(*id) && has_tools(*id))
            .map(|(id, _)| self.nodes[id.index()].model)
            .collect();
        let with_tools: HashSet<usize> = first_models
            .into_iter()
            .flat_map(|first| self.with_fallbacks(first))
            .collect();

        for (index, model) in self
            .models
            .iter()
            .enumerate()
            .filter(|(_, model)| model.is_used)
        {
            let ModelConfig {
                info,
                sampling,
                max_output_tokens,
                ..
            } = &model.config;
            let Some(adviser) = &info.details.adviser else {
                continue;
            };
            let intended = IntendedUse {
                has_tools: with_tools.contains(&index),
                sampling_key: sampling
                    .temperature
                    .map(|_| "temperature")
                    .or(sampling.top_p.map(|_| "top_p")),
                effort: sampling.effort.as_deref(),
                max_output_tokens: *max_output_tokens,
                has_own_price: info.has_own_price,
            };
            for ModelWarning { key, fault, help } in adviser.warnings(&intended) {
                let message = format!("`{}` {fault}", info.label());
                if problems.iter().all(|known| known.message() != message) {
                    problems.push(place(["models", &model.alias, key]).problem(
                        Severity::Warning,
                        message,
                        help,
                    ));
                }
            }
        }
    }

    /// The nodes with a cost cap of their own, and all that run inside them.
    fn under_agent_cost_caps(&self) -> HashSet<NodeId> {
        let graph = self.graph();
        let capped = graph
            .nodes()
            .filter(|(_, node)| {
                node.data
                    .limits
                    .as_ref()
                    .is_some_and(|limits| limits.caps_cost())
            })
            .map(|(id, _)| id);
        let inner = capped.clone().flat_map(|id| graph.edges_from(id));
        let mut pending: Vec<NodeId> = inner
            .filter(|(_, edge)| matches!(edge.kind, EdgeKind::Delegate | EdgeKind::Contains))
            .map(|(_, edge)| edge.to)
            .collect();
        let mut inside = HashSet::new();
        while let Some(id) = pending.pop() {
            if inside.insert(id) {
                pending.extend(graph.edges_from(id).map(|(_, edge)| edge.to));
            }
        }
        inside.extend(capped);
        inside
    }

    fn unknown_alias(&self, here: Place, user: &str, alias: &str) -> Problem {
        let help = match alias.split_once(':') {
            Some(_) => {
                format!("define an alias for it, as in `models: {{main: {alias}}}`, and name that")
            }
            None => suggest(alias, self.models.iter().map(|model| model.alias.as_str())),
        };
        here.error(
            format!("{user} names the model alias `{alias}`, which is not defined"),
            help,
        )
    }

    pub(crate) fn check_landing(&self, limits: &Limits, here: &Place, problems: &mut Vec<Problem>) {
        let alias = limits
            .soft_landing
            .as_ref()
            .and_then(|landing| landing.model.as_deref());
        let unknown = alias.filter(|alias| self.alias(alias).is_none());
        problems.extend(unknown.map(|alias| {
            self.unknown_alias(here.at("soft_landing").at("model"), "`soft_landing`", alias)
        }));
    }

    fn check_model(&self, index: usize, problems: &mut Vec<Problem>) {
        let PlannedModel {
            alias,
            config,
            fallback,
            ..
        } = &self.models[index];
        let here = place(["models", alias]);
        if let (Some(name), None) = (&config.fallback, fallback) {
            problems.push(self.unknown_alias(
                here.at("fallback"),
                &format!("the fallback of `{alias}`"),
                name,
            ));
        }
        let zeros = [
            ("max_output_tokens", config.max_output_tokens == 0),
            (
                "context_window",
                config.info.details.context_window == Some(0),
            ),
            ("concurrency", config.concurrency == Some(0)),
            ("requests_per_minute", config.requests_per_minute == Some(0)),
            ("timeout", config.timeout.is_zero()),
        ];
        for (key, _) in zeros.into_iter().filter(|(_, is_zero)| *is_zero) {
            problems.push(here.at(key).error(
                format!("`{key}` of model `{alias}` is 0, so no call could succeed"),
                "give more, or leave it out",
            ));
        }
        for (key, value) in [
            ("temperature", config.sampling.temperature),
            ("top_p", config.sampling.top_p),
        ] {
            if let Some(value) = value.filter(|value| !value.is_finite() || *value < 0.0) {
                problems.push(here.at(key).error(
                    format!("`{key}` of model `{alias}` is {value}"),
                    "give a number from 0 up",
                ));
            }
        }
    }

    fn check_node(
        &self,
        id: NodeId,
        node: &Node,
        default_missing: &mut bool,
        problems: &mut Vec<Problem>,
    ) {
        let (name, settings, graph) = (&node.name, &node.data, self.graph());
        let here = || Place::agent(name);
        if let Some(limits) = &settings.limits {
            self.check_landing(limits, &here().at("limits"), problems);
        }
        if settings.embeds() && self.embedder.is_none() {
            let help = "give the runtime one with `RuntimeBuilder::embedder`; the built-in one needs the cargo feature `local`";
            problems.push(here().at("router").error(
                format!("`{name}` routes by embedding, and there is no embedder"),
                help,
            ));
        }
        let model = self.nodes[id.index()].model;
        match (&settings.model, model) {
            (_, Some(_)) => {}
            (Some(alias), None) => {
                problems.push(self.unknown_alias(here().at("model"), &format!("`{name}`"), alias))
            }
            (None, None) => {
                let needs_one =
                    self.speaks(id) || (self.summarises(id) && self.summarizer(id).is_none());
                if needs_one && !std::mem::replace(default_missing, true) {
                    let help = "set `models: {default: provider:model}`, pass `--model`, or call `RuntimeBuilder::model`";
                    problems.push(here().error(
                        format!("`{name}` names no model, and there is no `default`"),
                        help,
                    ));
                }
            }
        }
        if self.speaks(id)
            && (!settings.own_tools().is_empty() || offered(graph, id).next().is_some())
        {
            self.require_tools(
                id,
                "for its tools or handoffs",
                "use a model that calls tools, or for handoffs alone `router: embedding`",
                problems,
            );
        }
        let edges = offered(graph, id)
            .count()
            .min(settings.shortlist().unwrap_or(usize::MAX));
        let count = edges + settings.own_tools().len();
        let mut models = self
            .with_fallbacks(model.filter(|_| self.speaks(id)))
            .map(|model| &self.models[model].config.info);
        if let Some((info, most)) =
            models.find_map(|info| Some((info, info.max_tools.filter(|&most| count > most)?)))
        {
            let message = format!(
                "`{name}` would be offered {count} tools and handoffs, and `{}` takes {most}",
                info.label()
            );
            let help = if edges > most / 2 {
                "set `router: shortlist`, which offers only the best few edges"
            } else {
                "give it fewer tools"
            };
            problems.push(here().at("handoffs").error(message, help));
        }
        if let Kind::Loop(passes) = &settings.kind
            && passes.is_phase
            && passes.until.is_none()
            && let Some((instructor, _)) = members(graph, id).next()
        {
            self.require_tools(
                instructor.to,
                "to sign off",
                "use a model that calls tools, or give the phase a `done` template",
                problems,
            );
        }
    }

    fn require_tools(&self, id: NodeId, purpose: &str, help: &str, problems: &mut Vec<Problem>) {
        let name = &self.graph().node(id).name;
        let mut models = self
            .with_fallbacks(self.nodes[id.index()].model)
            .map(|model| &self.models[model].config.info);
        if let Some(info) = models.find(|info| !info.tools) {
            let message = format!(
                "`{name}` needs tool calls {purpose}, and `{}` cannot call tools",
                info.label()
            );
            problems.push(Place::agent(name).at("model").error(message, help));
        }
    }
}
