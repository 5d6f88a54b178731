//! A topology with its models and limits, ready to run.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use handoff_graph::Problem;
use indexmap::IndexMap;
use serde_json::Value;

use crate::api::request::{Request, Resume};
use crate::api::run::Run;
use crate::api::testing::ScriptedModel;
use crate::base::error::SetupError;
use crate::budget::limits::Limits;
use crate::effects::{Dispatcher, warm_indexes};
use crate::journal::Intent;
use crate::journal::backend::Backend;
use crate::model::embedder::{DynEmbedder, Embedder, Embeddings};
use crate::model::{ModelConfig, ModelError, ModelErrorKind};
use crate::plan::forecast::Forecast;
use crate::plan::{DEFAULT_ALIAS, Plan};
use crate::team::context::Deps;
use crate::team::topology::Topology;

/// Runs requests through a topology. Build one and share it: cloning is cheap, and runs are independent.
#[derive(Clone)]
pub struct Runtime(pub(crate) Arc<Plan>);

/// The models, embedder, limits, store and dependencies of a [`Runtime`].
#[derive(Clone)]
pub struct RuntimeBuilder {
    pub(crate) topology: Topology,
    pub(crate) models: IndexMap<String, ModelConfig>,
    pub(crate) embedder: Option<Arc<dyn DynEmbedder>>,
    pub(crate) vector_cache: Option<std::path::PathBuf>,
    pub(crate) limits: Limits,
    pub(crate) deps: Deps,
    pub(crate) store: Option<Arc<dyn Backend>>,
    pub(crate) origin: Option<Arc<Value>>,
}

impl Runtime {
    /// Starts on a runtime for this topology.
    pub fn builder(topology: Topology) -> RuntimeBuilder {
        RuntimeBuilder {
            topology,
            models: IndexMap::new(),
            embedder: None,
            vector_cache: None,
            limits: Limits::new(),
            deps: Deps::new(),
            store: None,
            origin: None,
        }
    }

    /// A run of one request.
    pub fn run(&self, request: impl Into<Request>) -> Run {
        Run::new(self.0.clone(), request.into(), Intent::Run)
    }

    /// Goes on with a stored run, without repeating a finished call or tool. A completed run just gives its report.
    ///
    /// It waits up to ten seconds for another process to let go of the run. If what has already happened would no longer
    /// happen with this topology, it ends as [`StopKind::Diverged`](crate::StopKind) and changes nothing.
    pub fn resume(&self, run: impl Into<Resume>) -> Run {
        Run::new(self.0.clone(), run.into().0, Intent::Resume)
    }

    /// Its topology.
    pub fn topology(&self) -> &Topology {
        &self.0.topology
    }

    /// Downloads and loads the local models that it uses, so that the first run's time is not spent on that.
    pub async fn warm_up(&self) -> Result<(), ModelError> {
        if self.0.dispatcher.is_some() {
            return Ok(());
        }
        if let Some(embedder) = &self.0.embedder {
            embedder.warm_up().await?;
            warm_indexes(&self.0)
                .await
                .map_err(|stop| ModelError::new(ModelErrorKind::Rejected, stop.message()))?;
        }
        for model in self.0.models.iter().filter(|model| model.is_used) {
            model.config.model.warm_up().await?;
        }
        Ok(())
    }

    /// Asks what its tools have started, such as MCP servers, to end, and waits for that.
    ///
    /// Without this they are killed when the last clone of the runtime is dropped.
    pub async fn shut_down(&self) {
        let tools = self
            .0
            .graph()
            .nodes()
            .flat_map(|(_, node)| &node.data.tools)
            .chain(self.0.topology.skills());
        futures::future::join_all(tools.map(|tool| tool.tool.shut_down())).await;
    }
}

impl RuntimeBuilder {
    /// The model of every agent that names no alias.
    pub fn model(self, model: impl Into<ModelConfig>) -> Self {
        self.alias(DEFAULT_ALIAS, model)
    }

    /// A model that agents name. One called `summary` writes all summaries, in place of the agents' own models.
    pub fn alias(mut self, alias: impl Into<String>, model: impl Into<ModelConfig>) -> Self {
        self.models.insert(alias.into(), model.into());
        self
    }

    /// The embedder of agents that route by embedding.
    pub fn embedder(self, embedder: impl Embedder) -> Self {
        Self {
            embedder: Some(Arc::new(embedder)),
            ..self
        }
    }

    /// Keeps the vectors of descriptions and examples in this folder, so that a later process embeds only new texts.
    pub fn vector_cache(self, folder: impl Into<std::path::PathBuf>) -> Self {
        Self {
            vector_cache: Some(folder.into()),
            ..self
        }
    }

    /// Gives every run a dependency, such as a database pool, for [`Context::dep`](crate::Context::dep).
    pub fn dep<T: Send + Sync + 'static>(mut self, dep: T) -> Self {
        self.deps.insert(TypeId::of::<T>(), Arc::new(dep));
        self
    }

    /// The limits of every run, in place of any set before. A request can only tighten them.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Journals every run in a `handoff::store::Store`, which then keeps sessions and pools too.
    pub fn store(self, store: impl Backend) -> Self {
        Self {
            store: Some(Arc::new(store)),
            ..self
        }
    }

    /// Runs a stored run again from its record alone: no model, key or tool is needed or used, and nothing is written.
    ///
    /// It ends as the run did, or as [`StopKind::Diverged`](crate::StopKind) at the first difference.
    pub fn replay(mut self, run_id: &str) -> Run {
        let graph = self.topology.graph();
        for alias in graph
            .nodes()
            .filter_map(|(_, node)| node.data.model.as_deref())
            .chain([DEFAULT_ALIAS])
        {
            self.models
                .entry(alias.into())
                .or_insert_with(|| ScriptedModel::new().into());
        }
        Run::new(
            Arc::new(Plan::new(self, &mut Vec::new())),
            Resume::new(run_id).0,
            Intent::Replay,
        )
    }

    /// What a run could cost, before anything is spent. It needs no key, and fails where `build` would for other causes.
    ///
    /// `text_bytes` is the size assumed for a request and for any text that the topology does not bound.
    pub fn forecast(&self, text_bytes: u32) -> Result<Forecast, SetupError> {
        let mut problems = Vec::new();
        let plan = Plan::new(self.clone(), &mut problems);
        SetupError::unless_sound(problems)?;
        Ok(Forecast::of(&plan, text_bytes.into()))
    }

    /// Fails, with every problem at once, on a missing model, key or price, or a model that cannot do its agent's work.
    ///
    /// It logs a warning for each setting that a provider is known to refuse.
    pub fn build(self) -> Result<Runtime, SetupError> {
        let mut problems = Vec::new();
        let mut plan = Plan::new(self, &mut problems);
        plan.unready(&mut problems);
        let warnings = SetupError::unless_sound(problems)?;
        plan.share_rate_limiters();
        // A file's loader gives these with their lines.
        if plan.origin.is_none() {
            for warning in warnings {
                tracing::warn!(target: crate::base::TARGET, "{warning}");
            }
        }
        Ok(Runtime(Arc::new(plan)))
    }
}

/// A runtime whose runs go to workers. It calls no model and no tool, so it needs no key.
pub fn dispatching(
    builder: RuntimeBuilder,
    dispatcher: impl Dispatcher,
) -> Result<Runtime, SetupError> {
    let mut problems = Vec::new();
    let plan = Plan::new(builder, &mut problems);
    SetupError::unless_sound(problems)?;
    Ok(Runtime(Arc::new(Plan {
        dispatcher: Some(Arc::new(dispatcher)),
        ..plan
    })))
}

/// The vectors of some texts from the builder's embedder, if it has one that runs in this process.
pub async fn embed_locally(
    builder: &RuntimeBuilder,
    texts: &[String],
) -> Option<Result<Embeddings, ModelError>> {
    Some(
        builder
            .embedder
            .as_ref()
            .filter(|embedder| embedder.service().is_none())?
            .embed(texts)
            .await,
    )
}

/// The builder's topology.
pub fn topology_of(builder: &RuntimeBuilder) -> &Topology {
    &builder.topology
}

/// What a worker must share with a run's submitter.
pub fn fingerprint(runtime: &Runtime) -> String {
    runtime.0.fingerprint()
}

/// Whether workers drive its runs.
pub fn is_dispatching(runtime: &Runtime) -> bool {
    runtime.0.dispatcher.is_some()
}

/// The store that it was built with, which is `Any`.
pub fn store_of(runtime: &Runtime) -> Option<&dyn std::any::Any> {
    runtime
        .0
        .store
        .as_ref()
        .map(|(store, _)| &**store as &dyn std::any::Any)
}

/// Has each run remember what it takes to build this runtime again.
pub fn remember(builder: RuntimeBuilder, origin: Value) -> RuntimeBuilder {
    RuntimeBuilder {
        origin: Some(Arc::new(origin)),
        ..builder
    }
}

/// Adds what `build` would find, and with `keys` missing keys too, each with its place.
pub fn review(builder: &RuntimeBuilder, keys: bool, problems: &mut Vec<Problem>) {
    let plan = Plan::new(builder.clone(), problems);
    if keys {
        plan.unready(problems);
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("topology", &self.0.topology.name())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for RuntimeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuntimeBuilder")
            .field("models", &self.models)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
