//! Telling when a model changed its ways, so that what it decided before no longer teaches.

use std::collections::HashSet;

use handoff_learn::{Fall, Trained};
use handoff_runtime::StoreError;
use handoff_runtime::internal::inspect::Learner;
use handoff_runtime::internal::store::summary_fields;
use handoff_store::Store;
use handoff_store::teaching::audited_runs;

/// The time from which decisions teach. It moves on only if the audits leave no doubt, since nothing moves it back.
pub(super) async fn teaching_since(
    store: &Store,
    learner: &Learner<'_>,
    earlier: &Trained,
) -> Result<i64, StoreError> {
    let mut audits = audited_runs(store, &learner.id()).await?;
    // A request that is sent again and again shows no more than it did the first time.
    let mut seen = HashSet::new();
    audits.retain(|(run, _)| seen.insert(summary_fields(run).input_preview.clone()));

    // They may have been made under either figure.
    let agreement = learner.agreement().min(earlier.agreement);
    let fall = Fall::among(audits.iter().map(|(_, has_agreed)| *has_agreed), agreement);
    let Some(fall) = fall.filter(|fall| fall.is_beyond_doubt()) else {
        return Ok(earlier.since);
    };
    let stretch = &audits[..fall.audits];

    // One owner's requests must not cost the others what they have taught.
    let misses = stretch.iter().filter(|(_, has_agreed)| !has_agreed);
    let affected: HashSet<Option<&str>> = misses.map(|(run, _)| run.owner()).collect();
    let lessons = earlier.classifier.lessons().iter();
    let mut of_runs = lessons.filter(|lesson| lesson.run.is_some());
    let spares_nobody = of_runs.all(|lesson| affected.contains(&lesson.owner.as_deref()));
    Ok(match stretch.last() {
        Some((first, _)) if affected.len() > 1 || spares_nobody => {
            summary_fields(first).started.as_millisecond()
        }
        _ => earlier.since,
    })
}
