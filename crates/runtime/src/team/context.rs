//! What tools, guards and closures can see of a run.

use std::any::{Any, TypeId, type_name};
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::base::Name;
use crate::base::content::Media;
use crate::base::error::BoxError;
use crate::base::key::Key;
use crate::conversation::outputs::Outputs;
use crate::team::topology::Topology;

pub(crate) type Deps = HashMap<TypeId, Arc<dyn Any + Send + Sync>>;

/// The name of a type that was asked for as a dependency.
#[derive(Debug)]
pub(crate) struct MissingDep(&'static str);

impl fmt::Display for MissingDep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "there is no dependency of type `{}`; add it with `dep` on the runtime, request or resume",
            self.0
        )
    }
}

impl std::error::Error for MissingDep {}

/// What stays the same throughout a run.
pub(crate) struct RunFacts {
    pub id: Name,
    pub topology: Topology,
    pub vars: Map<String, Value>,
    pub deps: Deps,
    pub owner: Option<Name>,
    pub session: Option<Name>,
    pub labels: BTreeMap<String, String>,
}

/// What a tool, a guard or a closure can see of its run. The model sees none of it. Cloning is cheap.
#[derive(Clone)]
pub struct Context {
    pub(crate) run: Arc<RunFacts>,
    pub(crate) agent: Name,
    pub(crate) key: Key,
    pub(crate) input: Arc<str>,
    pub(crate) payload: Option<Arc<Value>>,
    pub(crate) outputs: Arc<Outputs>,
    pub(crate) iteration: u32,
    pub(crate) depth: u32,
}

impl Context {
    /// The run's id.
    pub fn run_id(&self) -> &str {
        &self.run.id
    }

    /// The agent or composite at work.
    pub fn agent(&self) -> &str {
        &self.agent
    }

    /// The text of the request, or of the step's `input` inside an orchestrator.
    pub fn input(&self) -> &str {
        &self.input
    }

    /// A variable of the request.
    pub fn var(&self, name: &str) -> Option<&Value> {
        self.run.vars.get(name)
    }

    /// The dependency of type `T`: the request's, or else the runtime's.
    ///
    /// It fails if there is none. No model can mend that, so when a tool passes this error on, its agent fails.
    pub fn dep<T: Send + Sync + 'static>(&self) -> Result<&T, BoxError> {
        let found = self
            .run
            .deps
            .get(&TypeId::of::<T>())
            .and_then(|dep| dep.downcast_ref());
        found.ok_or_else(|| MissingDep(type_name::<T>()).into())
    }

    /// Who the run is for.
    pub fn owner(&self) -> Option<&str> {
        self.run.owner.as_deref()
    }

    /// A label of the request.
    pub fn label(&self, name: &str) -> Option<&str> {
        self.run.labels.get(name).map(String::as_str)
    }

    /// A key for this one effect, made of the run's id and its place in the run. It is the same after a resume.
    pub fn idempotency_key(&self) -> String {
        format!("{}:{}", self.run.id, self.key)
    }

    /// The payload of the handoff that led to this agent. Fails if there was none, or if it is no `T`.
    pub fn payload<T: DeserializeOwned>(&self) -> Result<T, BoxError> {
        Ok(T::deserialize(
            self.payload
                .as_deref()
                .ok_or("no payload came with this handoff")?,
        )?)
    }

    /// The latest answer of an agent, a composite or a step, if it has given one.
    pub fn output(&self, name: &str) -> Option<&str> {
        self.outputs.get(name).map(|output| &*output.text)
    }

    /// [`Context::output`] of an agent with typed output. Fails if it has given none, or if that is no `T` in JSON.
    pub fn output_as<T: DeserializeOwned>(&self, name: &str) -> Result<T, BoxError> {
        Ok(serde_json::from_str(
            self.output(name)
                .ok_or_else(|| format!("`{name}` has given no output"))?,
        )?)
    }

    /// The files that tools have made so far, but for those of branches that run beside this one.
    pub fn artefacts(&self) -> Vec<Media> {
        self.outputs.artefacts()
    }

    /// The handoffs and open delegations that have led here, those of calling services included.
    pub fn depth(&self) -> u32 {
        self.depth
    }

    /// The pass of the nearest loop, from 1. It is 0 outside any loop.
    pub fn iteration(&self) -> u32 {
        self.iteration
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("run_id", &self.run.id)
            .field("agent", &self.agent)
            .finish_non_exhaustive()
    }
}
