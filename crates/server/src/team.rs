//! A served team, its callers, and the runs that this process drives for them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use handoff_runtime::internal::server::{TraceHeaders, caller_tools, has_approvals, outline_of};
use handoff_runtime::{ModelConfig, Run};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::failure::Failure;
use crate::job::{Job, JobEnd};
use crate::slots::Slots;
use crate::{Server, upkeep};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Front {
    Chat,
    Responses,
    AgUi,
    A2a,
    Mcp,
}

impl Front {
    /// What its runs are labelled with.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Responses => "responses",
            Self::AgUi => "ag-ui",
            Self::A2a => "a2a",
            Self::Mcp => "mcp",
        }
    }
}

/// Who is calling, and where the call stands in a chain of services.
#[derive(Clone)]
pub(crate) struct Caller {
    pub name: String,
    pub front: Front,
    pub trace: TraceHeaders,
    pub depth: u32,
    /// The models that it lends, by alias.
    pub models: Vec<(String, ModelConfig)>,
}

pub(crate) struct Team {
    pub server: Server,
    /// The entry agent's name, and what the team is for.
    pub entry: String,
    pub description: String,
    /// The names of the tools that it leaves to its callers.
    pub caller_tools: HashSet<String>,
    pub has_approvals: bool,
    pub requests: Arc<Slots>,
    runs: Arc<Slots>,
    pub draining: CancellationToken,
    halted: CancellationToken,
    jobs: Mutex<HashMap<String, Job>>,
    tasks: TaskTracker,
}

impl Team {
    pub(crate) fn new(server: Server) -> Arc<Self> {
        let topology = server.runtime.topology();
        let mut outline = outline_of(topology);
        let entry = outline.nodes.swap_remove(outline.entry);
        let unsaid = || format!("Answers requests to {}.", topology.name());
        let is_shared = server.tokens.windows(2).any(|pair| pair[0].0 != pair[1].0);
        Arc::new(Self {
            description: Some(entry.description)
                .filter(|description| !description.is_empty())
                .unwrap_or_else(unsaid),
            entry: entry.name,
            caller_tools: caller_tools(topology),
            has_approvals: has_approvals(topology),
            requests: Slots::new(server.concurrency, is_shared),
            runs: Slots::new(server.concurrency, is_shared),
            draining: CancellationToken::new(),
            halted: CancellationToken::new(),
            jobs: Mutex::default(),
            tasks: TaskTracker::new(),
            server,
        })
    }

    /// With its upkeep, which lasts as long as it does.
    pub(crate) fn start(server: Server) -> Arc<Self> {
        let team = Self::new(server);
        upkeep::start(&team);
        team
    }

    pub(crate) fn name(&self) -> &str {
        self.server.runtime.topology().name()
    }

    pub(crate) fn job(&self, id: &str) -> Option<Job> {
        self.jobs.lock().get(id).cloned()
    }

    /// Drives a run on a task of its own, in one of this caller's slots, unless this process drives it already.
    pub(crate) fn launch(self: &Arc<Self>, run: Run, caller: &str) -> Result<Job, Failure> {
        let mut jobs = self.jobs.lock();
        if let Some(job) = jobs.get(run.id()) {
            return Ok(job.clone());
        }
        if self.draining.is_cancelled() {
            return Err(Failure::shutting_down());
        }
        let slot = self.runs.take(caller).ok_or_else(Failure::busy)?;

        let (job, mut relay) = Job::of(&run, self.server.shown);
        jobs.insert(job.id.clone(), job.clone());

        let team = self.clone();
        let id = job.id.clone();
        self.tasks.spawn(async move {
            let end = team.halted.run_until_cancelled(relay.drive(run)).await;
            team.jobs.lock().remove(&id);
            drop(slot);
            relay.finish(end.unwrap_or(JobEnd::CutOff));
        });
        Ok(job)
    }

    /// Takes no more runs, gives those under way this long, and drops the rest.
    pub(crate) async fn wind_down(&self, time: Duration) {
        self.draining.cancel();
        self.tasks.close();
        let _ = timeout(time, self.tasks.wait()).await;
        self.halted.cancel();
        self.tasks.wait().await;
    }
}
