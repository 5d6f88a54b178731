//! What a server does unasked: it takes up A2A tasks whose process has died, goes on with runs that have been
//! decided, prunes old runs, and teaches its routers.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use handoff_inspect::Learn;
use handoff_runtime::Resume;
use handoff_runtime::internal::server::{DrivenBy, FRONT_LABEL, is_dispatching, resumed_by};
use handoff_runtime::internal::shared::TARGET;
use handoff_store::{Filter, LearnedRouter};
use tokio::time::sleep;

use crate::auto_resume::resume_decided;
use crate::job::{Job, JobEnd};
use crate::team::{Front, Team};

const RECOVER_EVERY: Duration = Duration::from_secs(3);
const PRUNE_EVERY: Duration = Duration::from_secs(60);
/// The runs that it takes up share the slots of one caller, of a name that none has.
pub(crate) const UPKEEP: &str = "";

/// It lasts until the team drains or is dropped.
pub(crate) fn start(team: &Arc<Team>) {
    let draining = &team.draining;
    // A cluster moves its runs by itself.
    if !is_dispatching(&team.server.runtime) {
        let recovering = recover(Arc::downgrade(team));
        tokio::spawn(draining.clone().run_until_cancelled_owned(recovering));
    }
    if team.server.resumes_when_decided {
        let resuming = resume_decided(Arc::downgrade(team));
        tokio::spawn(draining.clone().run_until_cancelled_owned(resuming));
    }
    if let Some(age) = team.server.keep {
        let pruning = prune(Arc::downgrade(team), age);
        tokio::spawn(draining.clone().run_until_cancelled_owned(pruning));
    }
    if let Some(every) = team.server.learn_every {
        let learning = learn(Arc::downgrade(team), every);
        tokio::spawn(draining.clone().run_until_cancelled_owned(learning));
    }
}

async fn recover(team: Weak<Team>) {
    let mut tried: HashMap<String, Job> = HashMap::new();
    while let Some(team) = team.upgrade() {
        let tasks = Filter::new()
            .topology(team.name())
            .label(FRONT_LABEL, Front::A2a.label());
        // If the store is away, the requests that need it say so.
        if let Ok(interrupted) = handoff_store::interrupted(&team.server.store, tasks).await {
            tried.retain(|id, job| interrupted.contains(id) && !is_worth_another_try(job));
            for id in interrupted {
                if tried.contains_key(&id) {
                    continue;
                }
                let resume = resumed_by(Resume::new(&id), DrivenBy::Recovery);
                match team.launch(team.server.runtime.resume(resume), UPKEEP) {
                    Ok(job) => tried.insert(id, job),
                    Err(_no_slot) => break,
                };
            }
        }
        drop(team);
        sleep(RECOVER_EVERY).await;
    }
}

/// A task that cannot be resumed, as after a change of topology, is tried once.
pub(crate) fn is_worth_another_try(job: &Job) -> bool {
    match job.ended() {
        Some(JobEnd::Reported(report) | JobEnd::Elsewhere(report)) => {
            report.stop().is_some_and(|stop| stop.retryable())
        }
        Some(JobEnd::CutOff) | None => false,
    }
}

async fn prune(team: Weak<Team>, age: Duration) {
    while let Some(team) = team.upgrade() {
        if let Some(limit) = SystemTime::now().checked_sub(age) {
            let old = Filter::new().topology(team.name()).before(limit);
            if let Err(error) = team.server.store.prune(&old).await {
                tracing::warn!(target: TARGET, "{error}");
            }
        }
        drop(team);
        sleep(PRUNE_EVERY).await;
    }
}

async fn learn(team: Weak<Team>, every: Duration) {
    // This server may bring a changed team, so its first turn is never skipped.
    let mut is_first = true;
    while let Some(team) = team.upgrade() {
        let runtime = team.server.runtime.clone();
        // Half, so that this server's own last version never counts as new.
        let is_due = is_first || !has_learned_within(&team, every / 2).await;
        drop(team);
        if is_due {
            match Learn::new(&runtime).run().await {
                Ok(learning) => learning.routers().iter().for_each(log_router),
                Err(error) => {
                    tracing::warn!(target: TARGET, "the routers have not learned: {error}")
                }
            }
        }
        is_first = false;
        sleep(every).await;
    }
}

async fn has_learned_within(team: &Team, time: Duration) -> bool {
    let routers = team.server.store.routers().await.unwrap_or_default();
    let mut own = routers
        .iter()
        .filter(|router| router.topology() == team.name());
    own.any(|router| router.learned_at().elapsed().unwrap_or_default() < time)
}

fn log_router(router: &LearnedRouter) {
    tracing::info!(
        target: TARGET,
        agent = router.agent(),
        version = router.version(),
        coverage = router.coverage(),
        agreement = router.agreement(),
        "a router has learned"
    );
}
