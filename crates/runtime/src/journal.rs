//! The journal: what each effect of a run came to, by its place in the run and not by when it happened.
//!
//! A run that is given a journal with an effect's outcome takes that outcome instead of doing the work again.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;

use parking_lot::Mutex;

use crate::Name;

/// An effect's place: the branch, named by the nodes and passes that lead to it, and the step within it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    branch: Name,
    step: u32,
}

impl Key {
    /// This key, moving on to the next.
    pub(crate) fn take(&mut self) -> Self {
        self.step += 1;
        self.clone()
    }

    /// The keys of a branch that starts here, for the child at `position` in the given pass.
    pub(crate) fn branch(&self, position: usize, pass: u32) -> Self {
        Self { branch: format!("{self}.{position}.{pass}/").into(), step: 0 }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.branch, self.step)
    }
}

enum Record {
    Started,
    Finished(Box<dyn Any + Send>),
}

#[derive(Default)]
pub(crate) struct Journal(Mutex<HashMap<Key, Record>>);

impl Journal {
    /// The effect's outcome if it has one. Otherwise notes that it has started.
    pub(crate) fn start<T: Clone + 'static>(&self, key: &Key) -> Option<T> {
        match self.0.lock().entry(key.clone()).or_insert(Record::Started) {
            Record::Finished(outcome) => outcome.downcast_ref().cloned(),
            Record::Started => None,
        }
    }

    pub(crate) fn finish<T: Send + 'static>(&self, key: Key, outcome: T) {
        self.0.lock().insert(key, Record::Finished(Box::new(outcome)));
    }
}
