//! From a file's tree to builder calls, with every problem found on the way.

use std::path::Path;
use std::sync::LazyLock;

use handoff_graph::{Place, Problem, place, problem_place};
use handoff_runtime::internal::config::{absent_model, draft_topology, review};
use handoff_runtime::{Limits, Runtime, RuntimeBuilder, SetupError, Topology, TopologyBuilder};
use serde_json::Value;

use super::{Loaded, TopologyFile};
use crate::agents::{agent, with_guardrails};
use crate::conform::Conformer;
use crate::diagnostic::{Diagnostic, FileError, Finding, locate};
use crate::expand::{ModelsFor, expand_models, expand_tools};
use crate::format::{self, ModelEntry};
use crate::import::Foreign;
use crate::limits::{Maybe, Pools, limits, pools};
use crate::models::{Models, endpoint};
use crate::origin::copy_of;
use crate::tools::{Catalogue, Listed};

static SCHEMA: LazyLock<Value> = LazyLock::new(format::json_schema);

impl TopologyFile {
    pub(super) fn located(&self, findings: Vec<Finding>) -> Vec<Diagnostic> {
        locate(
            findings,
            &self.path.to_string_lossy(),
            &self.text,
            Some(&self.tree),
        )
    }

    pub(super) fn load<T>(
        &self,
        purpose: ModelsFor,
        listed: &Listed,
        finish: impl FnOnce(Topology, RuntimeBuilder) -> Result<T, SetupError>,
    ) -> Result<Loaded<T>, FileError> {
        let (mut findings, mut problems) = (Vec::new(), Vec::new());
        let lowered = self
            .conformed(purpose, &mut findings)
            .and_then(|file| self.lower(file, purpose, listed, &mut problems));
        findings.extend(problems.into_iter().map(Finding::from));
        let value = lowered
            .filter(|_| !findings.iter().any(Finding::is_error))
            .and_then(|(topology, builder, pools)| {
                let finished = finish(topology, builder).map_err(|error| {
                    findings.extend(error.problems().iter().cloned().map(Finding::from))
                });
                Some((finished.ok()?, pools))
            });
        let warnings = self.located(findings);
        match value {
            Some((value, pools)) => Ok(Loaded {
                value,
                warnings,
                pools,
            }),
            None => Err(FileError(warnings)),
        }
    }

    pub(super) fn conformed(
        &self,
        purpose: ModelsFor,
        findings: &mut Vec<Finding>,
    ) -> Option<format::File> {
        if let Some(format) = Foreign::of(&self.tree) {
            let help = format!(
                "convert it with `handoff import {} > handoff.yaml`",
                self.path.display()
            );
            findings.push(
                Place::default()
                    .error(
                        format!("this is {}, and no topology file", format.words()),
                        help,
                    )
                    .into(),
            );
            return None;
        }
        let mut tree = self.tree.clone();
        crate::mcp_block::drop_foreign_keys(&mut tree, &SCHEMA, findings);
        expand_tools(&mut tree, purpose, findings);
        let is_replaced =
            |alias: &str| self.overrides.model.is_some() || self.models.contains_key(alias);
        expand_models(&mut tree, purpose, is_replaced, findings);
        let is_broken = findings.iter().any(Finding::is_error);
        let mut conformer = Conformer {
            schema: &SCHEMA,
            text: &self.text,
            findings,
            is_broken,
        };
        let value = Some(conformer.root(&tree)).filter(|_| !conformer.is_broken)?;
        let unreadable = |error| {
            findings.push(
                Place::default()
                    .error(
                        format!("the file cannot be read: {error}"),
                        "compare it with `handoff schema`",
                    )
                    .into(),
            )
        };
        serde_json::from_value(value).map_err(unreadable).ok()
    }

    fn lower(
        &self,
        mut file: format::File,
        purpose: ModelsFor,
        listed: &Listed,
        problems: &mut Vec<Problem>,
    ) -> Option<(Topology, RuntimeBuilder, Pools)> {
        let copy = if file.skills.is_empty() && file.mcp_servers.is_empty() {
            Value::Null
        } else {
            copy_of(&self.tree)
        };
        let catalogue = Catalogue::new(
            &mut file,
            self.folder(),
            &self.tools,
            (listed, copy),
            problems,
        );
        let pools = self
            .pools
            .clone()
            .unwrap_or_else(|| pools(file.pools, problems));
        let agents: Vec<_> = file
            .agents
            .into_iter()
            .map(|(name, node)| agent(&name, node, &catalogue, &self.prompts, &pools, problems))
            .collect();
        let declared = catalogue
            .skills()
            .fold(Topology::builder(), |builder, skill| builder.skill(skill))
            .agents(agents)
            .maybe(file.name.as_deref(), |builder, name| builder.name(name))
            .maybe(file.entry, |builder, entry| builder.entry(entry))
            .maybe(file.history.map(Into::into), TopologyBuilder::history)
            .maybe(file.next_turn, |builder, next| {
                builder.next_turn(next.into())
            });
        let declared = file
            .state
            .into_iter()
            .fold(declared, |builder, (name, first)| {
                builder.state(&name, first)
            });
        let declared = file
            .vars
            .into_iter()
            .fold(declared, |builder, (name, var)| {
                let default = var.default.unwrap_or_default();
                match var.from_caller {
                    Some(true) => builder.var_from_caller(&name, default),
                    _ => builder.var(&name, default),
                }
            });
        let declared = with_guardrails(declared, file.guardrails.unwrap_or_default());
        let limits = limits(
            file.limits.unwrap_or_default(),
            &pools,
            &place(["limits"]),
            problems,
        )
        .maybe(self.overrides.depth, Limits::depth)
        .maybe(self.overrides.cost, Limits::cost)
        .maybe(self.overrides.tokens, Limits::tokens)
        .maybe(self.overrides.calls, Limits::calls)
        .maybe(self.overrides.time, Limits::time);
        let topology = draft_topology(declared, problems)?;
        let mut builder = Runtime::builder(topology.clone())
            .limits(limits)
            .maybe(file.on_change.map(Into::into), RuntimeBuilder::on_change)
            .maybe(self.store.clone(), RuntimeBuilder::store);
        if purpose == ModelsFor::Nothing {
            return Some((topology, builder, pools));
        }
        let mut models = Models::new(self.folder());
        let service = file.embedder.as_ref().and_then(|name| {
            let spec = || {
                (name.contains(':') && !self.folder().join(name).is_dir())
                    .then(|| ModelEntry::Spec(name.clone()))
            };
            let alias = file
                .models
                .shift_remove(name)
                .map(|entry| (entry, place(["models", name])));
            alias.or_else(|| Some((spec()?, place(["embedder"]))))
        });
        builder = match service {
            Some((entry, here)) => {
                builder.maybe(endpoint(entry, &here, problems), RuntimeBuilder::embedder)
            }
            None => models.with_embedder(builder, file.embedder.as_deref(), problems),
        };
        builder = builder.maybe(dirs::cache_dir(), |builder, folder| {
            builder.vector_cache(folder.join("handoff").join("vectors"))
        });
        // A model that could not be built has been reported. A stand-in, which never runs, keeps the other checks going.
        let or_stand_in = |model: Option<_>| model.unwrap_or_else(absent_model);
        let replacement = self.overrides.model.clone().map(|spec| {
            or_stand_in(Models::new(Path::new("")).model(
                ModelEntry::Spec(spec),
                &Place::default(),
                problems,
            ))
        });
        for (alias, entry) in file
            .models
            .into_iter()
            .filter(|(alias, _)| !self.models.contains_key(alias))
        {
            let model = replacement.clone().unwrap_or_else(|| {
                or_stand_in(models.model(entry, &place(["models", &alias]), problems))
            });
            builder = builder.alias(alias, model);
        }
        builder = builder.maybe(replacement, RuntimeBuilder::model);
        builder = self.models.iter().fold(builder, |builder, (alias, model)| {
            builder.alias(alias, model.clone())
        });
        let mut found = Vec::new();
        review(&builder, purpose == ModelsFor::Running, &mut found);
        // A model from outside the file has no line in it.
        let is_outside = |problem: &Problem| {
            self.overrides.model.is_some()
                && problem_place(problem)
                    .keys()
                    .first()
                    .is_some_and(|key| key == "models")
        };
        problems.extend(found.into_iter().map(|problem| {
            if is_outside(&problem) {
                Place::default().problem(problem.severity(), problem.message(), problem.help())
            } else {
                problem
            }
        }));
        Some((topology, builder, pools))
    }
}
