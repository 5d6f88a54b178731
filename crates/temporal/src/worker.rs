//! A process that takes runs from its topology's task queue.

use std::fmt;
use std::time::Duration;

use handoff_runtime::internal::temporal::fingerprint;
use handoff_runtime::{BoxError, Runtime, SetupError};
use handoff_store::Store;
use temporalio_sdk::WorkerOptions;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};

use crate::Cluster;
use crate::activity::Driver;
use crate::workflow::{HEARTBEAT_TIMEOUT, HandoffRun};

/// Drives the runs that are submitted for one topology.
pub struct Worker {
    cluster: Cluster,
    driver: Driver,
    concurrency: u16,
    drain: Duration,
}

impl Worker {
    pub(crate) fn new(cluster: Cluster, store: Store, runtime: Runtime) -> Self {
        Self {
            cluster,
            driver: Driver { runtime, store },
            concurrency: 100,
            drain: Duration::from_secs(25),
        }
    }

    /// The most runs at a time: 100 by default. A paused run takes none.
    pub fn concurrency(self, runs: u16) -> Self {
        Self {
            concurrency: runs.max(1),
            ..self
        }
    }

    /// How long runs under way get at shutdown: 25 seconds by default. The rest go on at another worker.
    pub fn drain(self, time: Duration) -> Self {
        Self {
            drain: time,
            ..self
        }
    }

    /// The task queue that it polls.
    pub fn task_queue(&self) -> String {
        self.cluster.queue_of(&fingerprint(&self.driver.runtime))
    }

    /// Works until `shutdown` comes, and then drains. The future is not `Send`, so await it in `main`.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), SetupError> {
        let address = self.cluster.address.clone();
        self.work(shutdown).await.map_err(|error| {
            SetupError::new(
                format!("the worker cannot use Temporal at {address}: {error}"),
                "check that it is up and has the namespace",
            )
        })
    }

    async fn work(self, shutdown: impl Future<Output = ()>) -> Result<(), BoxError> {
        let slots = FixedSizeSlotSupplier::new;
        let tuner = TunerHolder::builder()
            .activity_task_slot_supplier(slots(self.concurrency.into()))
            .workflow_task_slot_supplier(slots(50))
            .local_activity_task_slot_supplier(slots(1))
            .nexus_task_slot_supplier(slots(1));
        let settings = WorkerOptions::new(self.task_queue())
            .register_workflow::<HandoffRun>()?
            .register_activities(self.driver)
            .tuner(tuner.build())
            // A history is a few events, so keeping it at one worker saves nothing, and is waited for if that worker dies.
            .max_cached_workflows(0)
            // By default it beats at four fifths of the timeout, and a short stall would have a live worker given up.
            .max_heartbeat_throttle_interval(HEARTBEAT_TIMEOUT / 2)
            .graceful_shutdown_period(self.drain);
        let core = temporalio_sdk::Runtime::from_current_tokio(Default::default())?;
        let mut worker = temporalio_sdk::Worker::new(&core, self.cluster.client, settings.build())?;
        let stop = worker.shutdown_handle();
        let stopping = async {
            shutdown.await;
            stop();
            std::future::pending().await
        };
        tokio::select! {
            worked = worker.run() => Ok(worked?),
            never = stopping => never,
        }
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Worker({})", self.task_queue())
    }
}
