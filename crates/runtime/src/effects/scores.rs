//! Scoring a request against a node's edges: the embedder's calls, paid for where it is a service, and their index.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use handoff_graph::NodeId;

use super::model_call::{ModelCall, skip_recorded_calls};
use super::{BranchKey, Effects, StepKind};
use crate::base::stop::{Stop, StopKind, cancelled};
use crate::journal::RecordKind;
use crate::journal::code::ROUTER;
use crate::plan::{EMBEDDER_ALIAS, Plan};
use crate::report::Tally;
use crate::routing::cache::Cache;
use crate::routing::index::{self, BATCH_TEXTS, Index, Score};

type Vectors = HashMap<String, Vec<f32>>;

/// The request's score for each of the node's edges, in declared order. The scores are recorded, and not the vectors.
pub(crate) async fn score_edges(
    plan: &Plan,
    id: NodeId,
    request: Arc<str>,
    effects: &mut Effects,
    tally: &mut Tally,
) -> Result<Vec<Score>, Stop> {
    // How many calls it takes depends on what is cached, so they are on a branch of their own.
    let calls_key = BranchKey(effects.take_key().only_branch());
    let mut calls = effects.fork(calls_key);
    let key = match can_use_past_scores(effects) {
        true => effects.take_key_for(|| StepKind::Scores),
        false => effects.take_key(),
    };
    skip_recorded_calls(&mut calls, tally)?;

    let journal = effects.journal();
    let is_recorded =
        journal.is_some_and(|journal| journal.rows().record(&key.to_string()).is_some());
    let is_due = effects.mode.may_act() && !is_recorded;

    let mut scorer = Scorer::new(plan, id);
    if is_due && let Some(model) = plan.alias(EMBEDDER_ALIAS) {
        scorer.payer = Some(Payer {
            model,
            effects: &mut calls,
            tally,
        });
        // Outside `decide`, which would drop a call that is interrupted before it could settle.
        let scores = scorer.score(request).await?;
        return effects.decide(&key, ROUTER, async { Ok(scores) }).await;
    }
    if !is_recorded && plan.alias(EMBEDDER_ALIAS).is_some() {
        effects.check_may_act(RecordKind::Setting(ROUTER))?;
    }
    // The scores are on record, or else the embedder runs in this process.
    effects.decide(&key, ROUTER, scorer.score(request)).await
}

/// They go by the edges' order, which may be another by now.
fn can_use_past_scores(effects: &Effects) -> bool {
    match &effects.run.comparison {
        Some(comparison) => !comparison.original.is_of_other_version,
        // The visit that they led to is on record, so a wrong reading of them is found out.
        None => effects.must_come_to(&StepKind::Visit),
    }
}

/// Builds every index, if that costs nothing.
pub(crate) async fn warm_indexes(plan: &Plan) -> Result<(), Stop> {
    if plan.alias(EMBEDDER_ALIAS).is_some() {
        return Ok(());
    }
    let routers = plan.graph().nodes().filter(|(_, node)| node.data.embeds());
    let routers: Vec<NodeId> = routers.map(|(id, _)| id).collect();
    for id in routers {
        Scorer::new(plan, id).index().await?;
    }
    Ok(())
}

struct Scorer<'a> {
    plan: &'a Plan,
    id: NodeId,
    /// Nothing where the embedder runs in this process.
    payer: Option<Payer<'a>>,
}

/// The branch that is charged for the calls to a service.
struct Payer<'a> {
    model: usize,
    effects: &'a mut Effects,
    tally: &'a mut Tally,
}

impl<'a> Scorer<'a> {
    fn new(plan: &'a Plan, id: NodeId) -> Self {
        Self {
            plan,
            id,
            payer: None,
        }
    }

    async fn score(&mut self, request: Arc<str>) -> Result<Vec<Score>, Stop> {
        let index = self.index().await?;
        let text = match request.trim() {
            "" => "(an attachment)",
            _ => &request,
        };
        let vector = self.embed(&[text.into()]).await?.swap_remove(0);

        let scores = off_thread(move || index.scores(&request, &vector)).await?;
        scores.ok_or_else(|| {
            self.failed(
                "its vectors differ in length from those that were cached; delete the cache",
            )
        })
    }

    /// The node's index. Whichever run needs it first pays for it.
    async fn index(&mut self) -> Result<Arc<Index>, Stop> {
        let node = &self.plan.nodes[self.id.index()];
        if let Some(index) = node.index.get() {
            return Ok(index.clone());
        }

        let turn = async { Ok(node.index_builder.lock().await) };
        let _builder = match &self.payer {
            Some(payer) => payer.effects.interruptible(turn).await?,
            None => turn.await?,
        };
        if let Some(index) = node.index.get() {
            return Ok(index.clone());
        }
        let built = self.build_index().await?;
        Ok(node.index.get_or_init(|| built).clone())
    }

    async fn build_index(&mut self) -> Result<Arc<Index>, Stop> {
        let profiles = index::profiles(self.plan.graph(), self.id);
        let mut texts = index::texts(&profiles);
        let cache = self.cache();

        let mut vectors = Vectors::new();
        if let Some(cache) = cache.clone() {
            let wanted = texts.clone();
            vectors = off_thread(move || cache.read(&wanted).into_iter().collect()).await?;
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
            outcome?;
            Ok(Arc::new(Index::new(&profiles, &vectors)))
        })
        .await?
    }

    fn cache(&self) -> Option<Arc<Cache>> {
        let folder = self.plan.vector_cache.as_ref()?;
        let embedder = self.plan.embedder.as_ref()?.id()?;
        let team = self.plan.topology.name();
        Some(Arc::new(Cache::new(folder, &embedder, team, self.agent())))
    }

    async fn embed_all(&mut self, texts: &[String], vectors: &mut Vectors) -> Result<(), Stop> {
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

    fn failed(&self, fault: impl Display) -> Stop {
        let message = format!("the embedder failed for `{}`: {fault}", self.agent());
        Stop::new(StopKind::Provider, message)
    }
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Stop> {
    let joined = tokio::task::spawn_blocking(work).await;
    joined.map_err(|_| cancelled())
}
