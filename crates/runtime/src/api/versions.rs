//! The earlier versions of a team, under which pinned runs finish.

use std::sync::Arc;

use futures::future::BoxFuture;
use indexmap::IndexMap;
use serde_json::Value;
use tokio::sync::Mutex;

use super::renewal::Renewal;
use super::runtime::Runtime;
use crate::base::digest::digest;
use crate::plan::Plan;

/// How many that were built again are kept. Each may have servers of its own running.
const MAX_REBUILT: usize = 8;

/// Builds a runtime from what a run remembers of its file, or else says what is wrong with that.
pub type Rebuild = Arc<dyn Fn(Value) -> BoxFuture<'static, Result<Runtime, String>> + Send + Sync>;

#[derive(Clone, Default)]
pub(super) struct Versions {
    pub given: Vec<Arc<Plan>>,
    pub rebuild: Option<Rebuild>,
    pub renewal: Option<Arc<Renewal>>,
    /// By the digest of what each was built from, which has its models and flags too. Oldest first.
    rebuilt: Arc<Mutex<IndexMap<String, Arc<Plan>>>>,
}

impl Versions {
    /// The plan of this version, if it was given.
    pub(super) fn find(&self, version: &str) -> Option<Arc<Plan>> {
        let mut given = self.given.iter();
        given.find(|plan| plan.fingerprint() == version).cloned()
    }

    /// Builds one from a run's copy of its file. It fails with the end of a sentence on why it cannot.
    pub(super) async fn build(&self, origin: Option<Value>) -> Result<Arc<Plan>, String> {
        let (Some(rebuild), Some(origin)) = (&self.rebuild, origin) else {
            return Err("which this program does not have; give it that with `RuntimeBuilder::earlier_version`".into());
        };
        let id = digest(&[&origin.to_string()]);
        // Held while it builds, so that many runs of one version start its servers once.
        let mut rebuilt = self.rebuilt.lock().await;
        if let Some(plan) = rebuilt.get(&id) {
            return Ok(plan.clone());
        }
        let runtime = rebuild(origin).await;
        let runtime = runtime
            .map_err(|fault| format!("whose stored copy cannot be built ({fault}); mend that"))?;

        if rebuilt.len() == MAX_REBUILT {
            rebuilt.shift_remove_index(0);
        }
        rebuilt.insert(id, runtime.plan.clone());
        Ok(runtime.plan)
    }

    /// All that are at hand.
    pub(super) async fn all(&self) -> Vec<Arc<Plan>> {
        let rebuilt = self.rebuilt.lock().await;
        self.given.iter().chain(rebuilt.values()).cloned().collect()
    }
}
