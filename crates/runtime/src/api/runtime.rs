//! A topology with its models and limits, ready to run.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use handoff_graph::Problem;
use indexmap::IndexMap;
use serde_json::Value;

use super::dispatch::Dispatcher;
use super::renewal::{Relister, Renewal};
use super::request::{Fork, Request, Resume};
use super::run::Run;
use super::versions::{Rebuild, Versions};
use crate::base::TARGET;
use crate::base::error::SetupError;
use crate::budget::limits::Limits;
use crate::effects::warm_routers;
use crate::journal::backend::Backend;
use crate::journal::{Intent, OnChange};
use crate::model::embedder::{Embedder, Embeddings};
use crate::model::{Endpoint, ModelConfig, ModelError, ModelErrorKind, absent_model};
use crate::plan::forecast::Forecast;
use crate::plan::{DEFAULT_ALIAS, Plan, Settings};
use crate::team::context::Deps;
use crate::team::hook::Hook;
use crate::team::topology::Topology;

/// Runs requests through a topology. Build one and share it: cloning is cheap, and runs are independent.
#[derive(Clone)]
pub struct Runtime {
    pub(super) plan: Arc<Plan>,
    /// With one, workers drive its runs.
    pub(super) dispatcher: Option<Arc<dyn Dispatcher>>,
    pub(super) versions: Arc<Versions>,
}

/// The models, embedder, limits, store and dependencies of a [`Runtime`].
#[derive(Clone)]
pub struct RuntimeBuilder {
    settings: Settings,
    versions: Versions,
    relister: Option<Arc<dyn Relister>>,
}

impl Runtime {
    /// Starts on a runtime for this topology.
    pub fn builder(topology: Topology) -> RuntimeBuilder {
        let settings = Settings {
            topology,
            models: IndexMap::new(),
            embedder: None,
            vector_cache: None,
            limits: Limits::new(),
            deps: Deps::new(),
            hooks: Vec::new(),
            store: None,
            origin: None,
            on_change: OnChange::default(),
        };
        RuntimeBuilder {
            settings,
            versions: Versions::default(),
            relister: None,
        }
    }

    /// A runtime that drives its runs itself.
    fn of(plan: Plan, versions: Versions) -> Self {
        Self {
            plan: Arc::new(plan),
            dispatcher: None,
            versions: Arc::new(versions),
        }
    }

    /// A run of one request.
    pub fn run(&self, request: impl Into<Request>) -> Run {
        Run::new(self.clone(), request.into(), Intent::Run)
    }

    /// Goes on with a stored run, without repeating a finished call or tool. A completed run just gives its report.
    ///
    /// It waits up to ten seconds for another process to let go of the run. If what has already happened would no longer
    /// happen with this topology, [`RuntimeBuilder::on_change`] says what follows.
    pub fn resume(&self, run: impl Into<Resume>) -> Run {
        Run::new(self.clone(), run.into().0, Intent::Resume)
    }

    /// A new run that keeps a stored one's first visits, for free, and goes on under this runtime's topology and models.
    ///
    /// It joins no session, and no approval carries over. It pauses before a tool that the original has called, unless
    /// that is repeatable.
    pub fn fork(&self, fork: Fork) -> Run {
        Run::new(self.clone(), fork.0, Intent::Fork)
    }

    /// Its topology.
    pub fn topology(&self) -> &Topology {
        &self.plan.topology
    }

    /// Downloads and loads the local models that it uses, so that the first run's time is not spent on that.
    pub async fn warm_up(&self) -> Result<(), ModelError> {
        if self.dispatcher.is_some() {
            return Ok(());
        }
        if let Some(embedder) = &self.plan.embedder {
            embedder.warm_up().await?;
            warm_routers(&self.plan)
                .await
                .map_err(|stop| ModelError::new(ModelErrorKind::Rejected, stop.message()))?;
        }
        for model in self.plan.models.iter().filter(|model| model.is_used) {
            if let Endpoint::Chat(model) = &model.config.endpoint {
                model.warm_up().await?;
            }
        }
        Ok(())
    }

    /// Asks what its tools have started, such as MCP servers, to end, and waits for that.
    ///
    /// Without this they are killed when the last clone of the runtime is dropped.
    pub async fn shut_down(&self) {
        let earlier = self.versions.all().await;
        let tools = earlier.iter().chain([&self.plan]).flat_map(|plan| {
            let of_nodes = plan.graph().nodes().flat_map(|(_, node)| {
                let of_action = node.data.action().map(|action| &action.tool);
                node.data.tools.iter().chain(of_action)
            });
            of_nodes.chain(plan.topology.skills())
        });
        let tools: Vec<_> = tools.collect();
        futures::future::join_all(tools.iter().map(|tool| tool.tool.shut_down())).await;
    }
}

impl RuntimeBuilder {
    /// The model of every agent that names no alias.
    pub fn model(self, model: impl Into<ModelConfig>) -> Self {
        self.alias(DEFAULT_ALIAS, model)
    }

    /// A model that agents name. One called `summary` writes all summaries, in place of the agents' own models.
    pub fn alias(mut self, alias: impl Into<String>, model: impl Into<ModelConfig>) -> Self {
        self.settings.models.insert(alias.into(), model.into());
        self
    }

    /// The embedder of agents that route by embedding.
    pub fn embedder(mut self, embedder: impl Embedder) -> Self {
        self.settings.embedder = Some(Arc::new(embedder));
        self
    }

    /// Keeps the vectors of descriptions and examples in this folder, so that a later process embeds only new texts.
    pub fn vector_cache(mut self, folder: impl Into<std::path::PathBuf>) -> Self {
        self.settings.vector_cache = Some(folder.into());
        self
    }

    /// Gives every run a dependency, such as a database pool, for [`Context::dep`](crate::Context::dep).
    pub fn dep<T: Send + Sync + 'static>(mut self, dep: T) -> Self {
        self.settings.deps.insert(TypeId::of::<T>(), Arc::new(dep));
        self
    }

    /// Adds a hook around every agent's model calls, tool calls and handoffs.
    pub fn hook(mut self, hook: impl Hook) -> Self {
        self.settings.hooks.push(Arc::new(hook));
        self
    }

    /// The limits of every run, in place of any set before. A request can only tighten them.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// Journals every run in a `handoff::store::Store`, which then keeps sessions and pools too.
    pub fn store(mut self, store: impl Backend) -> Self {
        self.settings.store = Some(Arc::new(store));
        self
    }

    /// What a resume does when this topology no longer matches what its run has done. By default it is refused.
    ///
    /// With any other choice, a cluster's workers take the runs of every version of a topology of this name.
    pub fn on_change(mut self, on_change: OnChange) -> Self {
        self.settings.on_change = on_change;
        self
    }

    /// Keeps a runtime of an earlier version of the topology, under which the runs that are pinned to that finish.
    pub fn earlier_version(mut self, runtime: Runtime) -> Self {
        self.versions.given.push(runtime.plan);
        self
    }

    /// Runs a stored run again from its record alone: no model, key or tool is needed or used, and nothing is written.
    ///
    /// It ends as the run did, or as [`StopKind::Diverged`](crate::StopKind) at the first difference.
    pub fn replay(mut self, run_id: &str) -> Run {
        let Settings {
            topology, models, ..
        } = &mut self.settings;
        let named = topology
            .graph()
            .nodes()
            .filter_map(|(_, node)| node.data.model.as_deref());
        for alias in named.chain([DEFAULT_ALIAS]) {
            models.entry(alias.into()).or_insert_with(absent_model);
        }

        let runtime = Runtime::of(Plan::new(self.settings, &mut Vec::new()), self.versions);
        Run::new(runtime, Resume::new(run_id).0, Intent::Replay)
    }

    /// What a run could cost, before anything is spent. It needs no key, and fails where `build` would for other causes.
    ///
    /// `text_bytes` is the size assumed for a request and for any text that the topology does not bound.
    pub fn forecast(&self, text_bytes: u32) -> Result<Forecast, SetupError> {
        let mut problems = Vec::new();
        let plan = Plan::new(self.settings.clone(), &mut problems);
        SetupError::unless_sound(problems)?;
        Ok(Forecast::of(&plan, text_bytes.into()))
    }

    /// Fails, with every problem at once, on a missing model, key or price, or a model that cannot do its agent's work.
    ///
    /// It logs a warning for each setting that a provider is known to refuse.
    pub fn build(mut self) -> Result<Runtime, SetupError> {
        let renewal = self
            .relister
            .map(|relister| Renewal::new(relister, self.settings.clone()));
        self.versions.renewal = renewal.map(Arc::new);

        let mut problems = Vec::new();
        let mut plan = Plan::new(self.settings, &mut problems);
        plan.unready(&mut problems);
        let warnings = SetupError::unless_sound(problems)?;
        plan.share_gates();
        // A file's loader gives these with their lines.
        if plan.origin.is_none() {
            for warning in warnings {
                tracing::warn!(target: TARGET, "{warning}");
            }
        }
        Ok(Runtime::of(plan, self.versions))
    }
}

/// A runtime whose runs go to workers. It calls no model and no tool, so it needs no key.
pub fn dispatching(
    builder: RuntimeBuilder,
    dispatcher: impl Dispatcher,
) -> Result<Runtime, SetupError> {
    let mut problems = Vec::new();
    let plan = Plan::new(builder.settings, &mut problems);
    SetupError::unless_sound(problems)?;
    Ok(Runtime {
        plan: Arc::new(plan),
        dispatcher: Some(Arc::new(dispatcher)),
        versions: Arc::default(),
    })
}

/// The vectors of some texts from the builder's embedder, if it has one that runs in this process.
pub async fn embed_locally(
    builder: &RuntimeBuilder,
    texts: &[String],
) -> Option<Result<Embeddings, ModelError>> {
    let embedder = builder.settings.embedder.as_ref()?;
    if embedder.service().is_some() {
        return None;
    }
    Some(embedder.embed(texts).await)
}

/// The builder's topology.
pub fn topology_of(builder: &RuntimeBuilder) -> &Topology {
    &builder.settings.topology
}

/// What a worker must share with a run's submitter.
pub fn fingerprint(runtime: &Runtime) -> String {
    runtime.plan.queue_name()
}

/// What it remembers of the file that it was built from, with the flags that replaced any of its settings.
pub fn origin_of(runtime: &Runtime) -> Option<&Value> {
    runtime.plan.origin.as_deref()
}

/// Whether workers drive its runs.
pub fn is_dispatching(runtime: &Runtime) -> bool {
    runtime.dispatcher.is_some()
}

/// The store that it was built with, which is `Any`.
pub fn store_of(runtime: &Runtime) -> Option<&dyn std::any::Any> {
    Some(&*runtime.plan.storage.as_ref()?.backend)
}

/// Has each run remember what it takes to build this runtime again.
pub fn remember(mut builder: RuntimeBuilder, origin: Value) -> RuntimeBuilder {
    builder.settings.origin = Some(Arc::new(origin));
    builder
}

/// Lets the runtime build an earlier version from what a pinned run remembers.
pub fn rebuild_with(mut builder: RuntimeBuilder, rebuild: Rebuild) -> RuntimeBuilder {
    builder.versions.rebuild = Some(rebuild);
    builder
}

/// Whether it goes on with the runs of other versions of its topology.
pub fn outlives_changes(runtime: &Runtime) -> bool {
    runtime.plan.on_change != OnChange::Refuse
}

/// Adds what `build` would find, and with `keys` missing keys too, each with its place.
pub fn review(builder: &RuntimeBuilder, keys: bool, problems: &mut Vec<Problem>) {
    let plan = Plan::new(builder.settings.clone(), problems);
    if keys {
        plan.unready(problems);
    }
}

/// Has the runtime follow changes to its servers' lists of tools.
pub fn relist_with(mut builder: RuntimeBuilder, relister: impl Relister) -> RuntimeBuilder {
    builder.relister = Some(Arc::new(relister));
    builder
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("topology", &self.plan.topology.name())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for RuntimeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuntimeBuilder")
            .field("models", &self.settings.models)
            .field("limits", &self.settings.limits)
            .finish_non_exhaustive()
    }
}
