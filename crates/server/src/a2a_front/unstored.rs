//! Tasks that a caller knows of and the store does not: one that waits for its context, or was refused before it began.

use std::collections::VecDeque;

use a2a::Task;
use parking_lot::Mutex;

use super::tasks;
use crate::job::Job;

/// Past this many, the oldest is forgotten.
const MAX_KEPT: usize = 2000;

#[derive(Default)]
pub(super) struct Unstored(Mutex<VecDeque<Entry>>);

struct Entry {
    owner: String,
    context: String,
    job: Job,
}

impl Unstored {
    /// It also forgets those that the store has by now.
    pub(super) fn add(&self, owner: &str, context: &str, job: Job) {
        let mut entries = self.0.lock();
        entries.retain(|entry| entry.job.id != job.id && !entry.job.has_worked());
        if entries.len() == MAX_KEPT {
            entries.pop_front();
        }
        entries.push_back(Entry {
            owner: owner.into(),
            context: context.into(),
            job,
        });
    }

    /// The task as it began, and its job.
    pub(super) fn get(&self, owner: &str, id: &str) -> Option<(Task, Job)> {
        let entries = self.0.lock();
        let entry = entries
            .iter()
            .find(|entry| entry.job.id == id && entry.owner == owner)?;
        // One that has worked and is not in the store has been pruned.
        (!entry.job.has_worked()).then(|| (tasks::working(id, &entry.context), entry.job.clone()))
    }
}
