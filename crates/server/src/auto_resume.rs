//! Going on with a paused run once a person has decided or answered, in whatever process.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use handoff_runtime::Resume;
use handoff_runtime::internal::server::{
    DrivenBy, FRONT_LABEL, origin_of, outlives_changes, resumed_by,
};
use handoff_store::{Filter, StoredRun, timeline_of};
use tokio::time::sleep;

use crate::job::Job;
use crate::team::Team;
use crate::upkeep::{UPKEEP, is_worth_another_try};

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// A run as it was last looked at.
struct Seen {
    decisions: i64,
    /// Nothing if there was no cause to resume it.
    job: Option<Job>,
}

/// It lasts as long as the team.
pub(crate) async fn resume_decided(team: Weak<Team>) {
    let mut seen = HashMap::new();
    while let Some(team) = team.upgrade() {
        // If the store is away, the requests that need it say so.
        if let Ok(decided) =
            handoff_store::decided(&team.server.store, Filter::new().topology(team.name())).await
        {
            let mut before = std::mem::take(&mut seen);
            for (id, decisions) in decided {
                let is_current = |seen: &Seen| {
                    seen.decisions == decisions
                        && !seen.job.as_ref().is_some_and(is_worth_another_try)
                };
                let now = match before.remove(&id).filter(is_current) {
                    Some(unchanged) => Some(unchanged),
                    None => look_at(&team, &id, decisions).await,
                };
                seen.extend(now.map(|now| (id, now)));
            }
        }
        drop(team);
        sleep(LOOK_EVERY).await;
    }
}

/// Resumes the run if that is due. Nothing if it should be looked at again.
async fn look_at(team: &Arc<Team>, id: &str, decisions: i64) -> Option<Seen> {
    // A drive that is still ending would be taken for the new one.
    if team.job(id).is_some() {
        return None;
    }
    let run = team.server.store.run(id, None).await.ok()?;
    let mut job = None;
    if has_news(&run) && is_teams(&run, team) {
        let resume = resumed_by(Resume::new(id), DrivenBy::Service);
        job = Some(
            team.launch(team.server.runtime.resume(resume), UPKEEP)
                .ok()?,
        );
    }
    Some(Seen { decisions, job })
}

/// Whether something that it paused for has been decided since.
fn has_news(run: &StoredRun) -> bool {
    run.report()
        .is_some_and(|report| run.pending().count() < report.pending().len())
}

/// A run that began from another file, or with a cap of its own from a flag, would lose that here.
fn is_teams(run: &StoredRun, team: &Team) -> bool {
    let was_served = run.summary().label(FRONT_LABEL).is_some();
    let runtime = &team.server.runtime;
    was_served
        || match (&timeline_of(run).origin, origin_of(runtime)) {
            (Some(then), Some(now)) if outlives_changes(runtime) => {
                then["path"] == now["path"] && then["overrides"] == now["overrides"]
            }
            (then, now) => then.as_ref() == now,
        }
}
