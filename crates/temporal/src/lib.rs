//! Runs on a fleet. Temporal queues, retries and fails over, and PostgreSQL holds the journal and the pools.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.

mod activity;
mod naming;
mod submit;
mod worker;
mod workflow;

use std::fmt;
use std::time::Duration;

use handoff_runtime::internal::temporal::dispatching;
use handoff_runtime::{BoxError, Runtime, RuntimeBuilder, SetupError};
use handoff_store::Store;
use temporalio_client::envconfig::LoadClientConfigProfileOptions;
use temporalio_client::{Client, ClientOptions, Connection, WorkflowHandle};
use tokio::time::timeout;

pub use self::worker::Worker;
use self::workflow::HandoffRun;

/// The longest wait for Temporal to answer.
const PATIENCE: Duration = Duration::from_secs(10);

/// A connection to Temporal. Clones share it.
#[derive(Clone)]
pub struct Cluster {
    client: Client,
    address: String,
    task_queue: String,
}

impl Cluster {
    /// Connects as Temporal's own tools do, by `TEMPORAL_ADDRESS`, `TEMPORAL_NAMESPACE`, `TEMPORAL_API_KEY`,
    /// `TEMPORAL_TLS_*` or `temporal.toml`. It fails if Temporal does not answer within ten seconds.
    pub async fn connect() -> Result<Self, SetupError> {
        let (connection, settings) = ClientOptions::load_from_config(
            LoadClientConfigProfileOptions::default(),
        )
        .map_err(|error| {
            SetupError::new(
                format!("Temporal's settings cannot be read: {error}"),
                "check the TEMPORAL_* variables",
            )
        })?;
        let address = format!(
            "{}:{}",
            connection.target.host_str().unwrap_or_default(),
            connection.target.port_or_known_default().unwrap_or(7233)
        );
        let connecting = async {
            Ok::<_, BoxError>(Client::new(
                Connection::connect(connection).await?,
                settings,
            )?)
        };
        let client = timeout(PATIENCE, connecting)
            .await
            .unwrap_or_else(|_| Err("no answer".into()))
            .map_err(|error| {
                let cause = submit::innermost(&*error);
                SetupError::new(
                    format!("cannot reach Temporal at {address}: {cause}"),
                    "start it, or set TEMPORAL_ADDRESS",
                )
            })?;
        let task_queue = std::env::var("TEMPORAL_TASK_QUEUE")
            .ok()
            .filter(|name| !name.is_empty());
        Ok(Self {
            client,
            address,
            task_queue: task_queue.unwrap_or("handoff".into()),
        })
    }

    /// How the names of its task queues begin: by default `TEMPORAL_TASK_QUEUE`, or else `handoff`.
    ///
    /// Each ends in a fingerprint of its topology, so a worker never sees another topology's runs.
    pub fn task_queue(self, name: impl Into<String>) -> Self {
        Self {
            task_queue: name.into(),
            ..self
        }
    }

    /// A runtime whose runs are driven by workers that were built alike. It needs a PostgreSQL store, and no key.
    ///
    /// Cancelling one of its runs reaches the worker, and dropping one leaves it to go on. A request's dependencies do not
    /// travel, so give the worker's runtime its own.
    pub fn submitter(&self, builder: RuntimeBuilder) -> Result<Runtime, SetupError> {
        let runtime = dispatching(builder, submit::Submitter(self.clone()))?;
        shared_store(&runtime).map(|_| runtime)
    }

    /// A worker for this runtime's topology. It fails unless the runtime has a PostgreSQL store.
    pub fn worker(&self, runtime: Runtime) -> Result<Worker, SetupError> {
        Ok(Worker::new(self.clone(), shared_store(&runtime)?, runtime))
    }

    /// Has a paused run go on after a decision, without waiting for it. It fails if the run has no open workflow.
    pub async fn wake(&self, run_id: &str) -> Result<(), SetupError> {
        let waking = async {
            for id in naming::open_workflows(self, run_id).await? {
                let workflow = self.workflow(&id);
                self.ask(workflow.signal(HandoffRun::wake, (), Default::default()))
                    .await?;
            }
            Ok(())
        };
        waking
            .await
            .map_err(|fault: String| SetupError::new(fault, "resume the run instead"))
    }

    fn workflow(&self, id: &str) -> WorkflowHandle<Client, HandoffRun> {
        self.client.get_workflow_handle(id)
    }

    async fn ask<T>(
        &self,
        question: impl Future<Output = Result<T, impl fmt::Display>>,
    ) -> Result<T, String> {
        let fault = match timeout(PATIENCE, question).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer".into(),
        };
        Err(format!(
            "Temporal at {} did not take the run ({fault})",
            self.address
        ))
    }

    /// Whether a task queue is this deployment's, for whichever topology.
    fn has_queue(&self, queue: &str) -> bool {
        queue
            .rsplit_once('-')
            .is_some_and(|(name, _)| name == self.task_queue)
    }

    fn queue_of(&self, fingerprint: &str) -> String {
        format!("{}-{fingerprint}", self.task_queue)
    }
}

fn shared_store(runtime: &Runtime) -> Result<Store, SetupError> {
    handoff_store::store_of(runtime)
        .filter(handoff_store::is_shared)
        .ok_or_else(|| {
            SetupError::new(
                "a cluster needs PostgreSQL as its store, since machines cannot share SQLite",
                "give the store a postgres:// URL",
            )
        })
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cluster({})", self.address)
    }
}
