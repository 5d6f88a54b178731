//! Which of a node's edges are open now.

use handoff_graph::{EdgeId, NodeId};

use super::branch::Branch;
use crate::base::key::Key;
use crate::base::stop::Stop;
use crate::budget::limits::OnDepth;
use crate::report::Withheld;
use crate::team::topology::{Graph, GraphEdge, offered};

/// A node's edges in declared order, each with the reason why it is closed, if it is.
#[derive(Clone, Default)]
pub(super) struct Offer(pub Vec<(EdgeId, Option<Withheld>)>);

impl Offer {
    pub(super) fn open<'g>(
        &self,
        graph: &'g Graph,
    ) -> impl Iterator<Item = (EdgeId, &'g GraphEdge)> + Clone {
        self.0
            .iter()
            .filter(|(_, closed)| closed.is_none())
            .map(|&(id, _)| (id, graph.edge(id)))
    }

    pub(super) fn withholds(&self, why: Withheld) -> bool {
        self.0.iter().any(|(_, closed)| *closed == Some(why))
    }

    pub(super) fn close_all(&mut self, why: Withheld) {
        self.0
            .iter_mut()
            .for_each(|(_, closed)| *closed = closed.or(Some(why)));
    }
}

impl Branch {
    pub(super) async fn offer(&mut self, id: NodeId) -> Result<Offer, Stop> {
        let plan = self.run.plan.clone();
        let mut offer = Offer::default();
        for (edge, _) in offered(plan.graph(), id) {
            offer
                .0
                .push((edge, self.closed(edge, plan.graph().edge(edge)).await?));
        }
        if self.is_at_depth_cap() && self.bounds.limits.on_depth != Some(OnDepth::Fail) {
            offer.close_all(Withheld::Depth);
        }
        Ok(offer)
    }

    pub(super) fn is_at_depth_cap(&self) -> bool {
        self.depth >= self.bounds.depth_cap.0
    }

    /// Why an edge's own rules close it.
    pub(super) async fn closed(
        &mut self,
        id: EdgeId,
        edge: &GraphEdge,
    ) -> Result<Option<Withheld>, Stop> {
        let rules = &edge.data.rules;
        if let Some(max) = rules.max {
            let key = self.keys.take();
            let is_used_up =
                async { Ok(self.run.edge_uses.lock().get(&id).copied().unwrap_or(0) >= max) };
            if self.decide(&key, "max", is_used_up).await? {
                return Ok(Some(Withheld::Max));
            }
        }
        let Some(when) = &rules.when else {
            return Ok(None);
        };
        let context = self.context();
        Ok((!self.holds(when, context, "when").await?).then_some(Withheld::When))
    }

    /// Takes one of an edge's uses, unless another call or branch has had the last.
    pub(super) async fn use_edge(
        &self,
        key: &Key,
        id: EdgeId,
        edge: &GraphEdge,
    ) -> Result<bool, Stop> {
        let Some(max) = edge.data.rules.max else {
            return Ok(true);
        };
        let mut counted = false;
        let count = |only_if_left: bool| {
            let mut uses = self.run.edge_uses.lock();
            let uses = uses.entry(id).or_default();
            let is_left = !only_if_left || *uses < max;
            *uses += u32::from(is_left);
            is_left
        };
        let decision = async {
            counted = true;
            Ok(count(true))
        };
        let granted = self.decide(key, "max", decision).await?;
        if granted && !counted && self.is_recharging() {
            count(false);
        }
        Ok(granted)
    }
}
