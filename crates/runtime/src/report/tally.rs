//! What one branch has done. Branches are joined in declared order, so a report does not depend on timing.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::base::Name;
use crate::base::stop::{Stop, StopKind};
use crate::base::usage::Usage;
use crate::conversation::transcript::Entry;
use crate::model::Citation;
use crate::report::{Guess, Handoff};

#[derive(Default)]
pub(crate) struct Tally {
    pub path: Vec<Name>,
    pub handoffs: Vec<Handoff>,
    pub guesses: Vec<Guess>,
    pub by_agent: IndexMap<Name, Usage, RandomState>,
    pub degraded: Vec<StopKind>,
    pub errors: Vec<Stop>,
    pub citations: Vec<Citation>,
    /// The rounds in which tools were called, for a turn that is cut short.
    pub rounds_with_tools: Vec<Entry>,
    /// The calls of the visit that is under way, without those of branches under it.
    pub visit_usage: Usage,
    /// This branch's latest handoff, which its calls are put down to.
    leg: Option<usize>,
    /// Calls before its first handoff belong to whichever led to the branch.
    before_first_leg: Usage,
}

/// The room to add to a list. Its items are large and every open run has one, so it grows by a quarter and not twofold.
fn growth(length: usize, capacity: usize) -> usize {
    if length < capacity {
        0
    } else {
        (length / 4).max(4)
    }
}

impl Tally {
    pub(crate) fn begin_visit(&mut self, agent: Name) {
        self.path.push(agent);
        self.visit_usage = Usage::default();
    }

    pub(crate) fn handed_off(&mut self, handoff: Handoff) {
        self.leg = Some(self.handoffs.len());
        self.handoffs
            .reserve_exact(growth(self.handoffs.len(), self.handoffs.capacity()));
        self.handoffs.push(handoff);
    }

    /// The handoff that led to where this branch is.
    pub(crate) fn latest(&self) -> Option<&Handoff> {
        self.leg.map(|leg| &self.handoffs[leg])
    }

    pub(crate) fn charge(&mut self, agent: &Name, usage: Usage) {
        self.by_agent
            .reserve_exact(growth(self.by_agent.len(), self.by_agent.capacity()));
        *self.by_agent.entry(agent.clone()).or_default() += usage;
        self.visit_usage += usage;
        self.charge_leg(usage);
    }

    fn charge_leg(&mut self, usage: Usage) {
        match self.leg {
            Some(leg) => self.handoffs[leg].usage += usage,
            None => self.before_first_leg += usage,
        }
    }

    /// Notes the size of the history that the latest handoff gave its target.
    pub(crate) fn was_handed(&mut self, tokens: u64) {
        if let Some(leg) = self.leg {
            self.handoffs[leg].history_tokens.get_or_insert(tokens);
        }
    }

    pub(crate) fn degrade(&mut self, kind: StopKind) {
        if !self.degraded.contains(&kind) {
            self.degraded.push(kind);
        }
    }

    pub(crate) fn cite(&mut self, citation: &Citation) {
        if self
            .citations
            .iter()
            .all(|known| known.url() != citation.url())
        {
            self.citations.push(citation.clone());
        }
    }

    pub(crate) fn absorb(&mut self, inner: Self) {
        self.charge_leg(inner.before_first_leg);
        self.path.extend(inner.path);
        self.handoffs.extend(inner.handoffs);
        self.guesses.extend(inner.guesses);
        self.errors.extend(inner.errors);
        self.rounds_with_tools.extend(inner.rounds_with_tools);
        for citation in &inner.citations {
            self.cite(citation);
        }
        for kind in inner.degraded {
            self.degrade(kind);
        }
        for (agent, usage) in inner.by_agent {
            *self.by_agent.entry(agent).or_default() += usage;
        }
    }
}
