//! What providers have metered of a conversation, so that a later request which repeats it is not held by its bytes.

use std::fmt;
use std::sync::Arc;

use super::transcript::Entry;
use crate::base::Name;

/// The most that are kept. The oldest goes first.
const MAX_METERS: usize = 16;
const RECENT_METERS: usize = 3;

/// One request's input tokens, as its provider reported them. They bound those of any part of that request.
pub(crate) struct Meter {
    pub model: String,
    pub agent: Name,
    /// A digest of its instructions, tools and output schema.
    pub setup: String,
    pub shown: Vec<Entry>,
    pub tokens: u64,
}

impl Meter {
    /// How many of these entries, from the first on, the request had too.
    pub(crate) fn shares(&self, entries: &[Entry]) -> usize {
        let pairs = self.shown.iter().zip(entries);
        pairs.take_while(|(then, now)| then == now).count()
    }
}

/// The latest meter of each agent on each model.
#[derive(Clone, Default)]
pub(crate) struct Meters(Vec<Arc<Meter>>);

impl Meters {
    pub(crate) fn keep(&mut self, meter: Meter) {
        self.0
            .retain(|known| known.agent != meter.agent || known.model != meter.model);
        if self.0.len() == MAX_METERS {
            self.0.remove(0);
        }
        self.0.push(Arc::new(meter));
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Meter> {
        self.0.iter().map(Arc::as_ref)
    }

    /// Of those on this model, the agent's own and the latest few. Each takes a pass over the conversation to apply.
    pub(crate) fn likeliest_for(&self, agent: &str, model: &str) -> impl Iterator<Item = &Meter> {
        let latest_first = self
            .0
            .iter()
            .rev()
            .filter(move |meter| meter.model == model);
        latest_first
            .enumerate()
            .filter(move |(age, meter)| *age < RECENT_METERS || *meter.agent == *agent)
            .map(|(_, meter)| &**meter)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// They are no part of what was said, so two histories never differ by them.
impl PartialEq for Meters {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Meters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.iter().map(|meter| meter.tokens))
            .finish()
    }
}
