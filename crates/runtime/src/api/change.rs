//! What a drive does about a topology that is not the one which its run has had so far.

use super::launch::Launch;
use super::start::{Pass, Start};
use crate::base::canceller::Canceller;
use crate::base::content::shell_word;
use crate::base::stop::{Stop, StopKind};
use crate::effects::{Mode, StoredRun};
use crate::journal::{OnChange, Storage};
use crate::observe::Telemetry;
use crate::plan::fingerprint;

/// Pins the run, or makes its record its past, as `on_change` says. Any difference that is left, the check will find.
pub(super) async fn meet_change(launch: &mut Launch, stored: &StoredRun) -> Result<(), Stop> {
    let Some(storage) = launch.plan.storage.clone() else {
        return Ok(());
    };
    match launch.on_change() {
        OnChange::Refuse => {}
        OnChange::Pinned => pin(launch, stored, &storage).await?,
        OnChange::Continue if !stored.has_record() => {}
        OnChange::Continue => {
            if has_changed(launch, stored, &storage).await? {
                stored.change_topology(&stored.source(&storage).await?);
            }
        }
    }
    if stored.is_unplaced() {
        pass_over_record(launch, stored, Mode::Placing).await;
        stored.check_placed()?;
    }
    stored.rewind();
    Ok(())
}

/// A version does not cover code, such as a closure's, so a run of the same version is checked against its record.
async fn has_changed(launch: &Launch, stored: &StoredRun, storage: &Storage) -> Result<bool, Stop> {
    let version = version_of(stored, storage).await?;
    if version.is_some_and(|version| version != launch.plan.fingerprint()) {
        return Ok(true);
    }
    pass_over_record(launch, stored, Mode::Checking).await;
    Ok(stored.check_matches().is_err())
}

/// A silent pass with books of its own. What it finds is in the journal.
async fn pass_over_record(launch: &Launch, stored: &StoredRun, mode: Mode) {
    stored.rewind();
    let mut limits = launch.plan.limits_with(&launch.request.submission.limits);
    // A run that is out of time still has its place.
    limits.caps.time = None;
    let pass = Pass {
        id: launch.id.clone(),
        request: launch.request.clone(),
        mode,
        limits,
        stored: Some(stored),
        canceller: Canceller::default(),
        comparison: None,
    };
    let mut start = Start::of(&launch.plan, pass, |_| Telemetry::silent());
    let _ = start.branch.run(start.beginning).await;
}

/// That of the topology under which the run was last driven. Of release 93af803, only a file's can be told.
pub(super) async fn version_of(
    stored: &StoredRun,
    storage: &Storage,
) -> Result<Option<String>, Stop> {
    if let Some(version) = stored.summary().topology_version() {
        return Ok(Some(version.into()));
    }
    let origin = stored.source(storage).await?.origin;
    Ok(origin.as_ref().and_then(fingerprint::of_origin))
}

async fn pin(launch: &mut Launch, stored: &StoredRun, storage: &Storage) -> Result<(), Stop> {
    // With no version to go by, the check says whether this topology will do.
    let Some(version) = version_of(stored, storage).await? else {
        return Ok(());
    };
    if version == launch.plan.fingerprint() {
        return Ok(());
    }

    let earlier = match launch.versions.find(&version) {
        Some(plan) => Ok(plan),
        None => {
            launch
                .versions
                .build(stored.source(storage).await?.origin)
                .await
        }
    };
    let earlier = earlier.map_err(|why| {
        let run = &launch.id;
        let message = format!(
            "run `{run}` is pinned to version {version} of its topology, {why}; \
             or type `handoff resume {} --on-change continue` to go on under the new one",
            shell_word(run)
        );
        Stop::new(StopKind::Diverged, message)
    })?;
    stored.pin(earlier.storage.as_ref());
    launch.plan = earlier;
    launch.bind_models()
}
