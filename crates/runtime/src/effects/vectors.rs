//! A router's calls to the embedder, which are paid for where that is a service.

use std::fmt::Display;
use std::sync::Arc;

use handoff_graph::NodeId;
use handoff_learn::{Trained, Vectors};

use super::Effects;
use super::model_call::ModelCall;
use crate::base::digest::digest;
use crate::base::stop::{Stop, StopKind, cancelled};
use crate::plan::{EMBEDDER_ALIAS, Plan};
use crate::report::Tally;
use crate::routing::cache::Cache;
use crate::routing::index::{BATCH_TEXTS, cosine};

/// One embedder gives one text the same vector on any machine, but for rounding.
const SAME_VECTOR: f32 = 0.999;

/// The embedder, at work for one node.
pub(crate) struct Embedding<'a> {
    pub plan: &'a Arc<Plan>,
    pub id: NodeId,
    /// Nothing where the embedder runs in this process.
    payer: Option<Payer<'a>>,
}

/// The branch that is charged for the calls to a service.
struct Payer<'a> {
    model: usize,
    effects: &'a mut Effects,
    tally: &'a mut Tally,
}

impl<'a> Embedding<'a> {
    /// For work that calls no service.
    pub(crate) fn in_process(plan: &'a Arc<Plan>, id: NodeId) -> Self {
        Self {
            plan,
            id,
            payer: None,
        }
    }

    /// For any embedder.
    pub(crate) fn paid_by(
        plan: &'a Arc<Plan>,
        id: NodeId,
        effects: &'a mut Effects,
        tally: &'a mut Tally,
    ) -> Self {
        let payer = plan.alias(EMBEDDER_ALIAS).map(|model| Payer {
            model,
            effects,
            tally,
        });
        Self { plan, id, payer }
    }

    /// Waits for another run's work, unless the paying branch is interrupted.
    pub(super) async fn wait_for<T>(&self, turn: impl Future<Output = T>) -> Result<T, Stop> {
        match &self.payer {
            Some(payer) => payer.effects.interruptible(async { Ok(turn.await) }).await,
            None => Ok(turn.await),
        }
    }

    pub(super) async fn of_request(&mut self, request: &str) -> Result<Vec<f32>, Stop> {
        let text = match request.trim() {
            "" => "(an attachment)",
            _ => request,
        };
        Ok(self.embed(&[text.into()]).await?.swap_remove(0))
    }

    /// The vectors of descriptions and examples, which are cached on disk.
    pub(super) async fn of_declared(&mut self, mut texts: Vec<String>) -> Result<Vectors, Stop> {
        let cache = self.cache();
        let mut vectors = Vectors::new();
        if let Some(cache) = cache.clone() {
            let wanted = texts.clone();
            vectors = off_thread(move || cache.read(&wanted)).await?;
            texts.retain(|text| !vectors.contains_key(text));
        }

        let cached = vectors.len();
        let outcome = self.embed_all(&texts, &mut vectors).await;

        off_thread(move || {
            // What was paid for is kept, also when a budget has cut the rest short.
            if let Some(cache) = cache
                && vectors.len() > cached
            {
                cache.write(&vectors);
            }
            outcome.map(|()| vectors)
        })
        .await?
    }

    /// What a stored router knows its embedder by, if that is a service.
    pub(crate) fn name_of_service(&self) -> Option<String> {
        let info = self.plan.embedder.as_ref()?.service()?;
        Some(digest(&[&info.name]))
    }

    /// Whether a router's vectors are this embedder's. One in the process is told by a vector, since its folder may move.
    pub(crate) async fn has_made(&mut self, trained: &Trained) -> Result<bool, Stop> {
        let service = self.name_of_service();
        if service.is_some() || trained.embedder.is_some() {
            return Ok(service == trained.embedder);
        }
        let (text, then) = trained.classifier.first_example();
        let now = self.of_request(text).await?;
        Ok(now == then || (now.len() == then.len() && cosine(&now, &then) >= SAME_VECTOR))
    }

    pub(super) fn differs_from_cache(&self) -> Stop {
        self.failed("its vectors differ in length from those that were cached; delete the cache")
    }

    fn cache(&self) -> Option<Arc<Cache>> {
        let folder = self.plan.vector_cache.as_ref()?;
        let embedder = self.plan.embedder.as_ref()?.id()?;
        let team = self.plan.topology.name();
        Some(Arc::new(Cache::new(folder, &embedder, team, self.agent())))
    }

    pub(crate) async fn embed_all(
        &mut self,
        texts: &[String],
        vectors: &mut Vectors,
    ) -> Result<(), Stop> {
        for batch in texts.chunks(BATCH_TEXTS) {
            let embedded = self.embed(batch).await?;
            vectors.extend(batch.iter().cloned().zip(embedded));
        }
        Ok(())
    }

    async fn embed(&mut self, texts: &[String]) -> Result<Vec<Vec<f32>>, Stop> {
        let Some(embedder) = self.plan.embedder.as_deref() else {
            return Err(self.failed("there is none"));
        };
        let embeddings = match &mut self.payer {
            Some(payer) => {
                let call = ModelCall::begin(self.plan, payer.effects, payer.tally);
                call.embed(payer.model, embedder, texts).await?
            }
            None => embedder.embed(texts).await.map_err(|error| {
                self.failed(&error)
                    .with_retryable(error.kind().is_retryable())
                    .caused_by(error)
            })?,
        };

        let vectors = embeddings.vectors;
        let is_sound = |vector: &Vec<f32>| {
            !vector.is_empty() && vector.iter().all(|number| number.is_finite())
        };
        if vectors.len() != texts.len() || !vectors.iter().all(is_sound) {
            return Err(self.failed("it did not give one vector of finite numbers for each text"));
        }
        Ok(vectors)
    }

    fn agent(&self) -> &str {
        &self.plan.graph().node(self.id).name
    }

    pub(crate) fn failed(&self, fault: impl Display) -> Stop {
        let message = format!("the embedder failed for `{}`: {fault}", self.agent());
        Stop::new(StopKind::Provider, message)
    }
}

pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Stop> {
    let joined = tokio::task::spawn_blocking(work).await;
    joined.map_err(|_| cancelled())
}
