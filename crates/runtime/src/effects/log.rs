//! What one branch has done. Branches are joined in declared order, so a report does not depend on timing.

use indexmap::IndexMap;

use crate::base::Name;
use crate::base::stop::{Stop, StopKind};
use crate::base::usage::Usage;
use crate::model::Citation;
use crate::report::Handoff;

#[derive(Default)]
pub(super) struct Log {
    pub path: Vec<Name>,
    pub handoffs: Vec<Handoff>,
    pub by_agent: IndexMap<Name, Usage>,
    pub degraded: Vec<StopKind>,
    pub errors: Vec<Stop>,
    pub citations: Vec<Citation>,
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

impl Log {
    pub(super) fn handed_off(&mut self, handoff: Handoff) {
        self.leg = Some(self.handoffs.len());
        self.handoffs
            .reserve_exact(growth(self.handoffs.len(), self.handoffs.capacity()));
        self.handoffs.push(handoff);
    }

    /// The handoff that led to where this branch is.
    pub(super) fn latest(&self) -> Option<&Handoff> {
        self.leg.map(|leg| &self.handoffs[leg])
    }

    pub(super) fn charge(&mut self, agent: &Name, usage: Usage) {
        self.by_agent
            .reserve_exact(growth(self.by_agent.len(), self.by_agent.capacity()));
        *self.by_agent.entry(agent.clone()).or_default() += usage;
        self.charge_leg(usage);
    }

    fn charge_leg(&mut self, usage: Usage) {
        *self.leg.map_or(&mut self.before_first_leg, |leg| {
            &mut self.handoffs[leg].usage
        }) += usage;
    }

    /// Notes the size of the history that the latest handoff gave its target.
    pub(super) fn was_handed(&mut self, tokens: u64) {
        if let Some(leg) = self.leg {
            self.handoffs[leg].history_tokens.get_or_insert(tokens);
        }
    }

    pub(super) fn degrade(&mut self, kind: StopKind) {
        if !self.degraded.contains(&kind) {
            self.degraded.push(kind);
        }
    }

    pub(super) fn cite(&mut self, citation: &Citation) {
        if self
            .citations
            .iter()
            .all(|known| known.url() != citation.url())
        {
            self.citations.push(citation.clone());
        }
    }

    pub(super) fn absorb(&mut self, inner: Log) {
        self.charge_leg(inner.before_first_leg);
        self.path.extend(inner.path);
        self.handoffs.extend(inner.handoffs);
        self.errors.extend(inner.errors);
        inner
            .citations
            .iter()
            .for_each(|citation| self.cite(citation));
        inner
            .degraded
            .into_iter()
            .for_each(|kind| self.degrade(kind));
        for (agent, usage) in inner.by_agent {
            *self.by_agent.entry(agent).or_default() += usage;
        }
    }
}
