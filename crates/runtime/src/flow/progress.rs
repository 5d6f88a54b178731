//! Tells work from going round in circles.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use handoff_graph::{EdgeId, NodeId, arrows};

use crate::team::topology::Graph;

pub(super) const DEFAULT_REPEATS: u32 = 3;
/// How often an edge may be taken with nothing new in between.
const IDLE_LAPS: u32 = 2;

pub(super) fn fingerprint(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

#[derive(Default)]
pub(super) struct Progress {
    trail: Vec<NodeId>,
    seen: HashSet<u64>,
    /// The uses of each edge since anything new was said or found. A handoff's reason is never news.
    laps: HashMap<EdgeId, u32>,
    calls: HashMap<u64, Repeats>,
    /// How many calls have given a result that they had not given before.
    finds: u32,
    /// The calls of the current reply, which have no result yet.
    under_way: HashMap<u64, u32>,
    /// The delegations that are open around this branch since anything new was said or found.
    open: Vec<EdgeId>,
}

/// How many `times` in a row a call has given one `result`, and the count of finds when it last did.
struct Repeats {
    result: u64,
    times: u32,
    finds: u32,
}

impl Progress {
    pub(super) fn visited(&mut self, id: NodeId) {
        self.trail.push(id);
    }

    pub(super) fn said(&mut self, agent: &str, text: &str) {
        if !text.trim().is_empty() {
            self.note(fingerprint((agent, text.trim())));
        }
    }

    /// Says whether this is news.
    pub(super) fn note(&mut self, fingerprint: u64) -> bool {
        let is_new = self.seen.insert(fingerprint);
        if is_new {
            self.laps.clear();
            self.open.clear();
        }
        is_new
    }

    /// Counts a use of the edge, unless that would be one idle lap too many.
    pub(super) fn try_take(&mut self, edge: EdgeId) -> bool {
        let laps = self.laps.entry(edge).or_default();
        *laps += 1;
        *laps <= IDLE_LAPS
    }

    pub(super) fn may_delegate(&self, edge: EdgeId) -> bool {
        self.open.iter().filter(|&&open| open == edge).count() < IDLE_LAPS as usize
    }

    /// What a delegate starts from, so that agents who only delegate to each other are noticed too.
    pub(super) fn for_delegate(&self, edge: EdgeId) -> Self {
        Self {
            trail: self.trail.clone(),
            seen: self.seen.clone(),
            open: [&self.open[..], &[edge]].concat(),
            ..Self::default()
        }
    }

    /// Whether the call has given one result fewer than `most` times in a row, counting those in the same reply.
    ///
    /// Another call's find, such as an edit before a test, resets the count.
    pub(super) fn try_call(&mut self, call: u64, most: u32) -> bool {
        let before = match self.calls.get(&call) {
            Some(repeats) if repeats.finds == self.finds => repeats.times,
            _ => 0,
        };
        let under_way = self.under_way.entry(call).or_default();
        *under_way += 1;
        before + *under_way <= most
    }

    pub(super) fn reply_ended(&mut self) {
        self.under_way.clear();
    }

    pub(super) fn returned(&mut self, call: u64, result: &str) {
        let result = fingerprint(result);
        let times = match self.calls.get(&call) {
            Some(before) if before.result == result && before.finds == self.finds => {
                before.times + 1
            }
            _ => 1,
        };
        if self.note(fingerprint((call, result))) {
            self.finds += 1;
        }
        let finds = self.finds;
        self.calls.insert(
            call,
            Repeats {
                result,
                times,
                finds,
            },
        );
    }

    /// The cycle that going on to `next` would close, as `a -> b -> a`.
    pub(super) fn cycle(&self, graph: &Graph, next: NodeId) -> Option<String> {
        let start = self.trail.iter().rposition(|&id| id == next)?;
        let names: Vec<String> = self.trail[start..]
            .iter()
            .chain([&next])
            .map(|&id| graph.node(id).name.to_string())
            .collect();
        Some(arrows(&names))
    }
}
