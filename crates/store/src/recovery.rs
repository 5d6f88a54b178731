//! Going on with the runs of processes that have died.

use std::error::Error;

use futures::StreamExt;
use handoff_runtime::internal::store::{DrivenBy, resumed_by};
use handoff_runtime::{Report, Resume, RunError, RunStatus, Runtime, StoreError, StoreErrorKind};

use crate::database::transact;
use crate::{Filter, Store};

/// How many runs are recovered at a time.
const CONCURRENCY: usize = 16;

pub(crate) async fn recover(
    store: &Store,
    runtime: &Runtime,
    filter: &Filter,
) -> Result<Vec<Result<Report, RunError>>, StoreError> {
    let own = filter.clone().topology(runtime.topology().name());
    let runs = interrupted(store, own).await?;

    let resume = |run: String| runtime.resume(resumed_by(Resume::new(&run), DrivenBy::Recovery));
    let endings = futures::stream::iter(runs)
        .map(resume)
        .buffer_unordered(CONCURRENCY);
    let mut endings: Vec<_> = endings.collect().await;
    endings.retain(|ending| !ending.as_ref().is_err_and(is_anothers));
    Ok(endings)
}

/// Whether a run was left alone, since it turned out to be driven or ended by someone else.
pub fn is_anothers(error: &RunError) -> bool {
    let cause = error
        .source()
        .and_then(|cause| cause.downcast_ref::<StoreError>());
    cause.is_some_and(|cause| cause.kind() == StoreErrorKind::Busy)
}

/// The ids of the interrupted runs that match, oldest first. It costs the same however many runs have ended.
pub async fn interrupted(store: &Store, filter: Filter) -> Result<Vec<String>, StoreError> {
    let filter = filter.status(RunStatus::Interrupted);
    let mut runs = transact!(store.0, Read, |sql| filter
        .select("r.id", u32::MAX)
        .texts(sql))?;
    runs.reverse();
    Ok(runs)
}
