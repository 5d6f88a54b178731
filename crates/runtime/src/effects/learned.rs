//! Keeping a process's learned routers as the store has them.

use std::sync::Arc;
use std::time::Duration;

use handoff_learn::{Classifier, Sample, Trained};
use tokio::time::Instant;

use super::vectors::{Embedding, off_thread};
use crate::base::TARGET;
use crate::base::stop::Stop;
use crate::journal::backend::RouterId;
use crate::plan::Plan;
use crate::report::Ruling;
use crate::routing::learned::{Judge, Known, LearnedRouter};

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
    let mut known = embedding.wait_for(router.known.lock()).await?;
    let is_fresh = |at: Instant| at.elapsed() < ASK_AGAIN_AFTER;
    if !known.asked_at.is_some_and(is_fresh) {
        ask_store(router, &mut known, embedding).await?;
        known.asked_at = Some(Instant::now());
    }

    if let Some(judge) = known.judge.clone() {
        let has_fallen = known.has_fallen(router.agreement);
        return Ok(Standing::Ready { judge, has_fallen });
    }
    if router.agreement > 0.0 {
        let why = match known.version {
            0 => Ruling::Untrained,
            _ => Ruling::Outdated,
        };
        let version = known.version;
        return Ok(Standing::Idle { why, version });
    }

    let judge = match known.untaught.clone() {
        Some(judge) => judge,
        None => Arc::new(untaught(router, embedding).await?),
    };
    known.untaught = Some(judge.clone());
    Ok(Standing::Ready {
        judge,
        has_fallen: false,
    })
}

/// If the store is away, what is known stands.
async fn ask_store(
    router: &LearnedRouter,
    known: &mut Known,
    embedding: &mut Embedding<'_>,
) -> Result<(), Stop> {
    let plan = embedding.plan;
    let Some(storage) = &plan.storage else {
        return Ok(());
    };
    let asking = storage
        .backend
        .router(id_of_router(plan, router), known.version);
    let stored = match embedding.wait_for(asking).await? {
        Ok(Some(stored)) => stored,
        Ok(None) => return Ok(()),
        Err(error) => {
            tracing::warn!(target: TARGET, "the learned router of `{}` could not be read: {error}", router.menu.agent);
            return Ok(());
        }
    };

    if let Some(text) = stored.text {
        known.judge = judge_of(router, text, stored.version, embedding).await?;
        known.version = stored.version;
    }
    known.audits = stored.audits.iter().map(|audit| audit.has_agreed).collect();
    Ok(())
}

/// Nothing if the version is of no use here.
async fn judge_of(
    router: &LearnedRouter,
    text: String,
    version: u32,
    embedding: &mut Embedding<'_>,
) -> Result<Option<Arc<Judge>>, Stop> {
    let cause = match off_thread(move || Trained::unpack(&text)).await? {
        None => "cannot be read",
        Some(trained) if trained.menu != router.menu.digest => {
            "is for other instructions, tools, edges or descriptions"
        }
        Some(trained) if !embedding.has_made(&trained).await? => "is for another embedder",
        Some(trained) => {
            let agreement = router.agreement;
            let judge = off_thread(move || Judge::new(trained.classifier, agreement, version));
            return Ok(Some(Arc::new(judge.await?)));
        }
    };
    tracing::warn!(
        target: TARGET,
        "version {version} of the learned router of `{}` {cause}, and is not used; run `handoff learn`",
        router.menu.agent
    );
    Ok(None)
}

async fn untaught(router: &LearnedRouter, embedding: &mut Embedding<'_>) -> Result<Judge, Stop> {
    let mut sample = Sample::default();
    sample.add((router.menu).declared_lessons(embedding.plan.graph(), embedding.id));
    let vectors = embedding.of_declared(sample.texts()).await?;

    let targets = router.menu.targets.clone();
    let fitting = off_thread(move || Classifier::fit(targets, sample.into_lessons(), &vectors));
    match fitting.await? {
        Some(classifier) => Ok(Judge::new(classifier, 0.0, 0)),
        None => Err(embedding.differs_from_cache()),
    }
}
