//! Keeping a process's learned routers as the store has them.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use handoff_graph::NodeId;
use handoff_learn::{Classifier, Sample, Trained};
use tokio::time::Instant;

use super::vectors::{Embedding, off_thread};
use crate::base::TARGET;
use crate::base::stop::{Stop, cancelled};
use crate::journal::backend::RouterId;
use crate::plan::Plan;
use crate::report::Ruling;
use crate::routing::learned::{Judge, LearnedRouter};

/// How soon a process hears of a new version, or of other processes' audits.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// What a router can do now.
pub(super) enum Standing {
    Ready { judge: Arc<Judge>, has_fallen: bool },
    Idle { why: Ruling, version: u32 },
}

pub(crate) fn id_of_router(plan: &Plan, router: &LearnedRouter) -> RouterId {
    RouterId {
        topology: plan.topology.name().into(),
        agent: router.menu.agent.to_string(),
    }
}

pub(super) async fn standing_of(
    router: &LearnedRouter,
    embedding: &mut Embedding<'_>,
) -> Result<Standing, Stop> {
    if let Some(asking) = asking_store(router, embedding.plan, embedding.id) {
        embedding.wait_for(asking).await??;
    }

    let version = {
        let known = router.known.lock();
        if let Some(judge) = known.judge.clone() {
            let has_fallen = known.has_fallen(router.agreement);
            return Ok(Standing::Ready { judge, has_fallen });
        }
        known.version
    };
    if router.agreement == 0.0 {
        return Ok(Standing::Ready {
            judge: untaught(router, embedding).await?,
            has_fallen: false,
        });
    }
    let why = match version {
        0 => Ruling::Untrained,
        _ => Ruling::Outdated,
    };
    Ok(Standing::Idle { why, version })
}

/// The end of a task that asks the store, unless what is known is fresh.
fn asking_store(
    router: &LearnedRouter,
    plan: &Arc<Plan>,
    id: NodeId,
) -> Option<impl Future<Output = Result<(), Stop>> + use<>> {
    let mut known = router.known.lock();
    let is_fresh = |at: Instant| at.elapsed() < ASK_AGAIN_AFTER;
    if plan.storage.is_none() || known.answered_at.is_some_and(is_fresh) {
        return None;
    }
    // One that has ended and is still here was cut off.
    known.asking.take_if(|asking| asking.peek().is_some());
    let start = || {
        let task = tokio::spawn(refresh(plan.clone(), id));
        let ending = task.map(|joined| joined.unwrap_or_else(|_| Err(cancelled())));
        ending.boxed().shared()
    };
    Some(known.asking.get_or_insert_with(start).clone())
}

async fn refresh(plan: Arc<Plan>, id: NodeId) -> Result<(), Stop> {
    let Some(router) = plan.nodes[id.index()].learned.as_ref() else {
        return Ok(());
    };
    let outcome = ask_store(router, Embedding::in_process(&plan, id)).await;

    let mut known = router.known.lock();
    known.answered_at = Some(Instant::now());
    known.asking = None;
    outcome
}

/// If the store is away, what is known stands.
async fn ask_store(router: &Arc<LearnedRouter>, embedding: Embedding<'_>) -> Result<(), Stop> {
    let plan = embedding.plan;
    let Some(storage) = &plan.storage else {
        return Ok(());
    };
    let version = router.known.lock().version;
    let stored = match storage
        .backend
        .router(id_of_router(plan, router), version)
        .await
    {
        Ok(Some(stored)) => stored,
        Ok(None) => return Ok(()),
        Err(error) => {
            tracing::warn!(target: TARGET, "the learned router of `{}` could not be read: {error}", router.menu.agent);
            return Ok(());
        }
    };
    let judge = match stored.text {
        Some(text) => judge_of(router, text, stored.version, embedding).await?,
        None => router.known.lock().judge.clone(),
    };

    let mut known = router.known.lock();
    known.judge = judge;
    known.version = stored.version;
    known.audits = stored.audits.into();
    Ok(())
}

/// Nothing if the version is of no use here.
async fn judge_of(
    router: &Arc<LearnedRouter>,
    text: String,
    version: u32,
    mut embedding: Embedding<'_>,
) -> Result<Option<Arc<Judge>>, Stop> {
    let cause = match off_thread(move || Trained::unpack(&text)).await? {
        None => "cannot be read",
        Some(trained) if trained.menu != router.menu.digest => {
            "is for other instructions, tools, edges or descriptions"
        }
        Some(trained) if !embedding.has_made(&trained).await? => "is for another embedder",
        Some(trained) => {
            let router = router.clone();
            let judge = off_thread(move || Judge::new(trained.classifier, &router, version));
            return Ok(Some(Arc::new(judge.await?)));
        }
    };
    tracing::warn!(
        target: TARGET,
        "version {version} of the learned router of `{}` {cause}, and is not used; it must learn anew, with `handoff learn`",
        router.menu.agent
    );
    Ok(None)
}

/// A judge of the descriptions and examples alone. Whichever run needs it first pays for it.
async fn untaught(
    router: &LearnedRouter,
    embedding: &mut Embedding<'_>,
) -> Result<Arc<Judge>, Stop> {
    let plan = embedding.plan;
    let built = || router.known.lock().untaught.clone();
    if let Some(judge) = built() {
        return Ok(judge);
    }
    let node = &plan.nodes[embedding.id.index()];
    let _builder = embedding.wait_for(node.index_builder.lock()).await?;
    if let Some(judge) = built() {
        return Ok(judge);
    }

    let mut sample = Sample::default();
    sample.add(router.menu.declared_lessons(plan.graph(), embedding.id));
    let vectors = embedding.of_declared(sample.texts()).await?;
    let targets = router.menu.targets.clone();
    let fitting = off_thread(move || Classifier::fit(targets, sample.into_lessons(), &vectors));
    let classifier = fitting
        .await?
        .ok_or_else(|| embedding.differs_from_cache())?;

    let judge = Arc::new(Judge::new(classifier, router, 0));
    router.known.lock().untaught = Some(judge.clone());
    Ok(judge)
}
