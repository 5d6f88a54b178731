//! A team whose servers change their lists of tools while the runtime lives.
//!
//! A topology never changes, so each list makes a plan of its own. A run keeps one plan from its start to its end.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::Value;
use tokio::sync::Mutex;

use super::launch::Launch;
use crate::base::TARGET;
use crate::base::error::SetupError;
use crate::journal::{Intent, StoredSource};
use crate::plan::{Plan, Settings};
use crate::team::topology::Topology;

/// A topology, and whatever it takes to build that again.
pub type Relisted = (Topology, Value);

/// What builds a team anew from its servers' lists.
pub trait Relister: Send + Sync + 'static {
    /// The team as its servers list their tools now, if that has changed since this was last asked.
    fn changed(&self) -> BoxFuture<'_, Option<Relisted>>;

    /// The team with the lists that a run of this origin had, if those are not the latest and their tools are all there still.
    fn as_it_was(&self, origin: &Value) -> Option<Relisted>;
}

pub(super) struct Renewal {
    relister: Arc<dyn Relister>,
    settings: Settings,
    /// Nothing while the runtime's first plan is.
    latest: Mutex<Option<Arc<Plan>>>,
}

impl Renewal {
    pub(super) fn new(relister: Arc<dyn Relister>, settings: Settings) -> Self {
        Self {
            relister,
            settings,
            latest: Mutex::default(),
        }
    }

    /// Gives a new run the latest tools, and a stored one those that it began with.
    pub(super) async fn choose_plan(&self, launch: &mut Launch) {
        if let Some(plan) = self.latest().await {
            launch.plan = plan;
        }
        if launch.intent == Intent::Resume
            && let Some(origin) = stored_origin(launch).await
            && let Some(relisted) = self.relister.as_it_was(&origin)
            && let Some(plan) = self.plan_of(relisted)
        {
            launch.plan = plan;
        }
    }

    async fn latest(&self) -> Option<Arc<Plan>> {
        let mut latest = self.latest.lock().await;
        if let Some(relisted) = self.relister.changed().await
            && let Some(plan) = self.plan_of(relisted)
        {
            *latest = Some(plan);
        }
        latest.clone()
    }

    fn plan_of(&self, (topology, origin): Relisted) -> Option<Arc<Plan>> {
        let settings = Settings {
            topology,
            origin: Some(Arc::new(origin)),
            ..self.settings.clone()
        };
        let mut problems = Vec::new();
        let mut plan = Plan::new(settings, &mut problems);
        if let Err(error) = SetupError::unless_sound(problems) {
            tracing::warn!(target: TARGET, "the team keeps its earlier list of tools: {error}");
            return None;
        }
        plan.share_gates();
        Some(Arc::new(plan))
    }
}

/// Nothing if the run cannot be read, which opening it will tell.
async fn stored_origin(launch: &Launch) -> Option<Value> {
    let store = &launch.plan.storage.as_ref()?.backend;
    let data = store.read(launch.id.to_string(), None).await.ok()?;
    StoredSource::parse(&data.source).ok()?.origin
}
