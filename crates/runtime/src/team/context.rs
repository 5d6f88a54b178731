//! What tools, guards and closures can see of a run.

use std::any::{Any, TypeId, type_name};
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::base::Name;
use crate::base::amount::Totals;
use crate::base::content::Media;
use crate::base::error::BoxError;
use crate::base::key::Key;
use crate::base::schema::Schema;
use crate::budget::Account;
use crate::conversation::Item;
use crate::conversation::outputs::Outputs;
use crate::conversation::state::State;
use crate::team::answer::AnswerTerms;
use crate::team::scratch::Scratch;
use crate::team::tool::Answered;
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
    pub answer: AnswerTerms,
    /// That of `answer`, compiled.
    pub answer_schema: Option<Schema>,
    /// Whether it can pause, and go on later.
    pub is_stored: bool,
    /// It is a case of an evaluation, which neither audits a router nor counts for one.
    pub is_trial: bool,
    /// It was stored by release 93af803, and goes on as it went: a failed skill is true, and a delegate may answer nothing.
    pub is_of_first_release: bool,
    /// The whole run's books.
    pub account: Arc<Account>,
}

/// What a tool, a hook, a guard or a closure can see of its run. The model sees none of it. Cloning is cheap.
///
/// [`TestContext`](crate::testing::TestContext) builds one for a test.
#[derive(Clone)]
pub struct Context {
    pub(crate) run: Arc<RunFacts>,
    pub(crate) agent: Name,
    pub(crate) key: Key,
    pub(crate) input: Arc<str>,
    pub(crate) payload: Option<Arc<Value>>,
    pub(crate) outputs: Arc<Outputs>,
    pub(crate) item: Option<Arc<Item>>,
    /// When the node got control, in seconds since 1970, if any template reads that.
    pub(crate) now: i64,
    pub(crate) iteration: u32,
    pub(crate) depth: u32,
    /// The state when this step began.
    pub(crate) state: State,
    /// Only a tool or a hook has one.
    pub(crate) scratch: Option<Arc<Scratch>>,
    /// What a person has said to the questions of this call's earlier attempts.
    pub(crate) answered: Vec<Answered>,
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

    /// The text of the request, or the `input` of the orchestrator's step or the map's item that this is in.
    pub fn input(&self) -> &str {
        &self.input
    }

    /// A variable of the request, or else its declared default.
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

    /// The session that the run is a turn of.
    pub fn session(&self) -> Option<&str> {
        self.run.session.as_deref()
    }

    /// What the whole run has spent so far, without the calls that are in flight.
    pub fn spent(&self) -> Totals {
        Totals(self.run.account.spent())
    }

    /// The state of this name. One that has never been set is JSON's `null`, which an `Option` reads as `None`.
    ///
    /// It fails if the value is no `T`.
    pub fn state<T: DeserializeOwned>(&self, name: &str) -> Result<T, BoxError> {
        let state = self
            .scratch
            .as_ref()
            .map_or_else(|| self.state.clone(), |scratch| scratch.state());
        T::deserialize(state.get(name)).map_err(|error| {
            let fault = if state.shared(name).is_some() {
                error.to_string()
            } else {
                "it has not been set".into()
            };
            format!("the state `{name}` is no `{}`: {fault}", type_name::<T>()).into()
        })
    }

    /// Sets the state of this name. The change is journaled with the tool's result, even an error, or with what the hook did.
    ///
    /// It fails outside a tool or a hook, and if all the state would be over 1 MiB of JSON or 64 levels deep.
    pub fn set_state(&self, name: &str, value: impl Serialize) -> Result<(), BoxError> {
        let scratch = self
            .scratch
            .as_ref()
            .ok_or("only a tool or a hook can change the state")?;
        Ok(scratch.set(name, serde_json::to_value(value)?)?)
    }

    /// Reads the state of this name, which is `T::default()` while it is null, lets `update` change it, and sets it.
    pub fn update_state<T, R>(
        &self,
        name: &str,
        update: impl FnOnce(&mut T) -> R,
    ) -> Result<R, BoxError>
    where
        T: Serialize + DeserializeOwned + Default,
    {
        let mut value = self.state::<Option<T>>(name)?.unwrap_or_default();
        let returned = update(&mut value);
        self.set_state(name, value)?;
        Ok(returned)
    }

    /// From a tool or a hook, runs one of this agent's delegates on `input` alone, and gives its answer.
    ///
    /// Several run at once if they are asked for before any is awaited, and their answers come in that order. It fails if
    /// there is no such edge, or the edge is closed or rejected. Where the edge has a payload, `input` is that, in JSON.
    /// If the delegate stops, at a cap or for any other cause, the run stops, and the tool or hook is cut off there.
    pub fn delegate<I: Into<String>>(
        &self,
        agent: &str,
        input: I,
    ) -> impl Future<Output = Result<String, BoxError>> + Send + use<I> {
        let answer = self
            .scratch
            .as_ref()
            .map(|scratch| scratch.request(agent, input.into()));
        async {
            Ok(answer
                .ok_or("only a tool or a hook can run a delegate")?
                .await?)
        }
    }

    /// A label of the request.
    pub fn label(&self, name: &str) -> Option<&str> {
        self.run.labels.get(name).map(String::as_str)
    }

    /// A key for this one effect, made of the run's id and its place in the run. It is the same after a resume.
    pub fn idempotency_key(&self) -> String {
        format!("{}:{}", self.run.id, self.key)
    }

    /// The payload of the handoff that led to this agent, also in the later turns in which it stays active. Fails if there was none, or if it is no `T`.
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
