//! Where the few entries lie that a handoff asks about, so that a long run does not search its transcript at each.

use foldhash::{HashMap, HashSet};

use super::transcript::{Body, Entry};
use crate::base::Name;

/// It follows a transcript as that grows, and starts again if it has changed otherwise.
#[derive(Default)]
pub(super) struct Landmarks {
    /// How many entries it has read, and the last of those.
    read: usize,
    last: Option<Entry>,
    /// The user's latest message. All that follows here is of the entries after it.
    request: Option<usize>,
    /// Each agent's latest round that has any text.
    last_words: HashMap<Name, usize>,
    senders: HashSet<Name>,
}

impl Landmarks {
    pub(super) fn catch_up(&mut self, entries: &[Entry]) {
        if let Some(last) = &self.last
            && !entries
                .get(self.read - 1)
                .is_some_and(|entry| entry.is(last))
        {
            *self = Self::default();
        }
        for (at, entry) in entries.iter().enumerate().skip(self.read) {
            match entry.body() {
                Body::User { .. } => {
                    self.request = Some(at);
                    self.last_words.clear();
                    self.senders.clear();
                }
                Body::Round { agent, round } if !round.text.is_empty() => {
                    self.last_words.insert(agent.clone(), at);
                }
                Body::Handoff { from, .. } => _ = self.senders.insert(from.clone()),
                _ => {}
            }
        }
        self.read = entries.len();
        self.last = entries.last().cloned();
    }

    pub(super) fn has_handed_off(&self, agent: &str) -> bool {
        self.senders.contains(agent)
    }

    /// In order, the positions of all that `policy::narrowed` may keep of a handoff from `sender`.
    pub(super) fn kept_by_policies(&self, sender: &str) -> Vec<usize> {
        let positions = [
            self.request.and_then(|request| request.checked_sub(1)),
            self.request,
            self.last_words.get(sender).copied(),
            self.read.checked_sub(2),
            self.read.checked_sub(1),
        ];
        let mut positions: Vec<usize> = positions.into_iter().flatten().collect();
        positions.sort_unstable();
        positions.dedup();
        positions
    }
}
