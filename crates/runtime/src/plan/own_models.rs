//! The plan of a request that brings models of its own. It shares all else with its runtime's.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use handoff_graph::{Problem, place, suggest};
use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{EMBEDDER_ALIAS, Plan, PlannedModel};
use crate::model::ModelConfig;

/// How long after a request's start the rate limiters and breakers of its models are kept.
const KEPT_FOR: Duration = Duration::from_secs(600);
const FIRST_SWEEP: usize = 64;

/// Those limiters and breakers. They would otherwise end with each run, and forget a pause or an outage.
#[derive(Default)]
pub(super) struct Visitors(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    by_address: HashMap<usize, (Arc<dyn Any + Send + Sync>, Instant)>,
    next_sweep: usize,
}

impl Visitors {
    fn keep(&self, gate: Arc<dyn Any + Send + Sync>) {
        let mut kept = self.0.lock();
        kept.by_address
            .insert(Arc::as_ptr(&gate).addr(), (gate, Instant::now()));
        if kept.by_address.len() >= kept.next_sweep {
            kept.by_address
                .retain(|_, (_, used)| used.elapsed() < KEPT_FOR);
            kept.next_sweep = FIRST_SWEEP.max(2 * kept.by_address.len());
        }
    }
}

impl Plan {
    /// This plan with these models under their aliases. An alias that it lacks must be another's fallback.
    pub(crate) fn with_models(
        &self,
        own: &IndexMap<String, ModelConfig>,
        problems: &mut Vec<Problem>,
    ) -> Self {
        let mut models = self.models.clone();
        for (alias, config) in own {
            let here = place(["models", alias]);
            for problem in config
                .endpoint
                .ready()
                .err()
                .iter()
                .flat_map(|error| error.problems())
            {
                problems.push(here.error(problem.message(), problem.help()));
            }

            let mut model = PlannedModel::new(alias.clone(), config.clone());
            model.share_gates();
            self.visitors.keep(model.limiter.clone());
            self.visitors.keep(model.breaker.clone());

            let is_fallback = own
                .values()
                .any(|other| other.fallback.as_ref() == Some(alias));
            match self.alias(alias).filter(|_| alias != EMBEDDER_ALIAS) {
                Some(index) => models[index] = model,
                None if is_fallback => models.push(model),
                None => {
                    let message = format!(
                        "the request brings a model for the alias `{alias}`, which the runtime lacks"
                    );
                    let aliases = self.models.iter().map(|model| model.alias.as_str());
                    problems.push(here.error(message, suggest(alias, aliases)));
                }
            }
        }

        let mut plan = Self {
            models,
            topology: self.topology.clone(),
            nodes: self.nodes.clone(),
            embedder: self.embedder.clone(),
            vector_cache: self.vector_cache.clone(),
            limits: self.limits.clone(),
            default_depth: self.default_depth,
            default_calls: self.default_calls,
            storage: self.storage.clone(),
            origin: self.origin.clone(),
            deps: self.deps.clone(),
            has_hooks: self.has_hooks,
            history: self.history,
            on_change: self.on_change,
            fingerprint: self.fingerprint.clone(),
            has_told_of_crowding: self.has_told_of_crowding.clone(),
            visitors: Visitors::default(),
        };
        plan.link_models();
        plan.check(problems);
        plan
    }
}
