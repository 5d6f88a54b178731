//! Scoring a request against the descriptions and examples of a node's edges.

use std::sync::Arc;

use handoff_graph::NodeId;

use super::model_call::skip_recorded_calls;
use super::vectors::{Embedding, off_thread};
use super::{BranchKey, Effects, StepKind, learned};
use crate::base::stop::Stop;
use crate::journal::RecordKind;
use crate::journal::code::ROUTER;
use crate::plan::{EMBEDDER_ALIAS, Plan};
use crate::report::Tally;
use crate::routing::index::{self, Index, Score};

/// The request's score for each of the node's edges, in declared order. The scores are recorded, and not the vectors.
pub(crate) async fn score_edges(
    id: NodeId,
    request: Arc<str>,
    effects: &mut Effects,
    tally: &mut Tally,
) -> Result<Vec<Score>, Stop> {
    let plan = &effects.plan().clone();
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

    if is_due && plan.alias(EMBEDDER_ALIAS).is_some() {
        let embedding = Embedding::paid_by(plan, id, &mut calls, tally);
        // Outside `decide`, which would drop a call that is interrupted before it could settle.
        let scores = score(embedding, request).await?;
        return effects.decide(&key, ROUTER, async { Ok(scores) }).await;
    }
    if !is_recorded && plan.alias(EMBEDDER_ALIAS).is_some() {
        effects.check_may_act(RecordKind::Setting(ROUTER))?;
    }
    // The scores are on record, or else the embedder runs in this process.
    let scores = score(Embedding::in_process(plan, id), request);
    effects.decide(&key, ROUTER, scores).await
}

/// They go by the edges' order, which may be another by now.
fn can_use_past_scores(effects: &Effects) -> bool {
    match &effects.run.comparison {
        Some(comparison) => !comparison.original.is_of_other_version,
        // The visit that they led to is on record, so a wrong reading of them is found out.
        None => effects.must_come_to(&StepKind::Visit),
    }
}

/// Builds every index and loads every learned router, if that costs nothing.
pub(crate) async fn warm_routers(plan: &Arc<Plan>) -> Result<(), Stop> {
    if plan.alias(EMBEDDER_ALIAS).is_some() {
        return Ok(());
    }
    let routers = plan.graph().nodes().filter(|(_, node)| node.data.embeds());
    let routers: Vec<NodeId> = routers.map(|(id, _)| id).collect();
    for id in routers {
        let mut embedding = Embedding::in_process(plan, id);
        match &plan.nodes[id.index()].learned {
            Some(router) => _ = learned::standing_of(router, &mut embedding).await?,
            None => _ = index_of(&mut embedding).await?,
        }
    }
    Ok(())
}

async fn score(mut embedding: Embedding<'_>, request: Arc<str>) -> Result<Vec<Score>, Stop> {
    let index = index_of(&mut embedding).await?;
    let vector = embedding.of_request(&request).await?;
    let scores = off_thread(move || index.scores(&request, &vector)).await?;
    scores.ok_or_else(|| embedding.differs_from_cache())
}

/// The node's index. Whichever run needs it first pays for it.
async fn index_of(embedding: &mut Embedding<'_>) -> Result<Arc<Index>, Stop> {
    let plan = embedding.plan;
    let node = &plan.nodes[embedding.id.index()];
    if let Some(index) = node.index.get() {
        return Ok(index.clone());
    }

    let _builder = embedding.wait_for(node.index_builder.lock()).await?;
    if let Some(index) = node.index.get() {
        return Ok(index.clone());
    }
    let profiles = index::profiles(plan.graph(), embedding.id);
    let vectors = embedding.of_declared(index::texts(&profiles)).await?;
    let built = off_thread(move || Arc::new(Index::new(&profiles, &vectors))).await?;
    Ok(node.index.get_or_init(|| built).clone())
}
