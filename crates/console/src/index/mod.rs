//! A few figures of each stored run, in memory, so that a page can filter, sort and add up all of them at once.
//!
//! Sums in the store would cost every run more writes, and have all processes contend for the same rows. So the console
//! reads the runs once, and then only what has changed. It holds no text of a request or a reply.

mod entry;
mod loading;
mod selection;
mod sums;

use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use handoff_runtime::RunSummary;
use indexmap::IndexSet;

use self::entry::Entry;
pub(crate) use self::loading::LiveIndex;
pub(crate) use self::selection::{Order, Selection};
pub(crate) use self::sums::{EdgeSum, Grouping, Sum};

/// The position of a name in [`Names`].
type NameId = u32;

/// Those of topologies, owners, agents, models and labels, each once.
#[derive(Default)]
struct Names(IndexSet<Box<str>, RandomState>);

impl Names {
    fn add(&mut self, name: &str) -> NameId {
        let known = self.0.get_index_of(name);
        known.unwrap_or_else(|| self.0.insert_full(name.into()).0) as NameId
    }

    /// A name that no run has gets an id that none has.
    fn find(&self, name: &str) -> NameId {
        self.0
            .get_index_of(name)
            .map_or(NameId::MAX, |at| at as NameId)
    }

    fn text(&self, id: NameId) -> &str {
        &self.0[id as usize]
    }
}

#[derive(Default)]
pub(crate) struct Index {
    names: Names,
    runs: Vec<Entry>,
    positions: HashMap<Arc<str>, usize>,
    /// Each stands for some runs that have been pruned.
    pruned: Vec<Entry>,
    /// The store was too large, so runs that started before this millisecond may be missing.
    pub whole_since: Option<i64>,
}

impl Index {
    pub(crate) fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.pruned.is_empty()
    }

    fn put(&mut self, run: &RunSummary) {
        let entry = Entry::of_run(run, &mut self.names);
        match self.positions.get(&entry.id) {
            Some(&at) => self.runs[at] = entry,
            None => {
                self.positions.insert(entry.id.clone(), self.runs.len());
                self.runs.push(entry);
            }
        }
    }
}
