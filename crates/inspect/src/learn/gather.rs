//! The lessons that one router is fitted to.

use handoff_learn::{Lesson, Sample, Teacher};
use handoff_runtime::internal::inspect::{Learner, choices_of};
use handoff_runtime::internal::shared::{TARGET, digest};
use handoff_runtime::{Runtime, SetupError, StoreError};
use handoff_store::Store;
use handoff_store::teaching::{corrections_of, record_of_run, teaching_runs, whole_run};

use crate::cases::Cases;

/// So that there is always room for traffic.
const MAX_DECLARED: usize = 3000;

/// Spells each `expect` as the topology does. It fails on one that no learned router could choose.
pub(super) fn resolve(
    cases: &mut Cases,
    runtime: &Runtime,
    learners: &[Learner<'_>],
) -> Result<(), SetupError> {
    let choices = choices_of(runtime.topology());
    let mut targets: Vec<&str> = (choices.iter())
        .flat_map(|(_, targets)| targets.iter().map(|(name, _)| *name))
        .filter(|target| learners.iter().any(|learner| learner.leads_to(target)))
        .collect();
    targets.sort_unstable();
    targets.dedup();
    cases.resolve(&targets, "a handoff of any learned router")
}

/// The cases that expect one of the router's targets, or no agent.
pub(super) fn cases_for(learner: &Learner<'_>, cases: &Cases) -> Vec<Lesson> {
    let mut lessons = Vec::new();
    for case in &cases.list {
        let expect = case.expect.as_deref();
        if expect.is_none_or(|expect| learner.leads_to(expect)) {
            lessons.push(Lesson::new(
                &case.input,
                learner.class_of(expect),
                Teacher::Case,
            ));
        }
    }
    // A file is often sorted by agent, and may not fit whole.
    lessons.sort_by_cached_key(|lesson| digest(&[&lesson.text]));
    lessons
}

/// Corrections come first, and then what the topology declares. Cases and decisions share the room that is left.
pub(super) async fn gather(
    store: &Store,
    learner: &Learner<'_>,
    cases: Vec<Lesson>,
    since: i64,
) -> Result<Sample, StoreError> {
    let id = learner.id();
    let mut corrections = Vec::new();
    for (run, correction) in corrections_of(store, &id).await? {
        if let Some(data) = whole_run(store, &run).await? {
            corrections.extend(unless_damaged(
                &run,
                learner.correction_of(data, correction.to()),
            ));
        }
    }

    let mut sample = Sample::default();
    sample.add(that_it_can_follow(learner, corrections, "corrections"));
    sample.add(learner.declared_lessons().into_iter().take(MAX_DECLARED));

    let mut cases = that_it_can_follow(learner, cases, "cases").into_iter();
    sample.add(cases.by_ref().take(sample.room() / 2));
    for run in teaching_runs(store, &id, since, |source| learner.learns_from(source)).await? {
        if sample.room() == 0 {
            break;
        }
        if let Some(data) = record_of_run(store, &run).await? {
            sample.add(unless_damaged(&run, learner.decisions_in(data)));
        }
    }
    sample.add(cases);
    Ok(sample)
}

/// A router that never asks its model must choose an edge, whatever people say.
fn that_it_can_follow(learner: &Learner<'_>, mut lessons: Vec<Lesson>, kind: &str) -> Vec<Lesson> {
    let given = lessons.len();
    if learner.agreement() == 0.0 {
        lessons.retain(|lesson| lesson.to.is_some());
    }
    if lessons.len() < given {
        tracing::warn!(
            target: TARGET,
            "`{}` has `agreement: 0` and never answers, so the {kind} that name no other agent ({}) are left out",
            learner.id().agent,
            given - lessons.len()
        );
    }
    lessons
}

/// One damaged run must not keep a router from ever learning again.
fn unless_damaged<T: Default>(run: &str, lessons: Result<T, StoreError>) -> T {
    lessons.unwrap_or_else(|error| {
        tracing::warn!(target: TARGET, "nothing is learned from run `{run}`: {error}");
        T::default()
    })
}
