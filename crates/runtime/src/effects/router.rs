//! Choosing an edge by its score, or narrowing many edges to a few for the model.

use handoff_graph::{EdgeId, NodeId};
use indexmap::IndexMap;

use super::branch::Branch;
use super::handoff::Choice;
use super::offer::Offer;
use crate::base::Name;
use crate::base::stop::Stop;
use crate::report::ChosenBy;
use crate::routing::index::Score;
use crate::team::topology::{Graph, Router, WhenUnsure};

/// A router is also unsure when its second edge scores within this of the first.
const MARGIN: f32 = 0.01;
/// A handoff's record has this many of the best scores.
const MAX_RECORDED: usize = 20;

/// The edges that were open when a request was scored, best first.
#[derive(Default)]
pub(super) struct Ranking {
    edges: Vec<(EdgeId, Score)>,
    /// The only edges that the model is offered.
    shortlist: Option<Vec<EdgeId>>,
}

pub(super) enum Routed {
    Chosen(Box<Choice>),
    ToModel(Ranking),
}

impl Ranking {
    pub(super) fn scores(&self, graph: &Graph) -> IndexMap<Name, f32> {
        let named = self
            .edges
            .iter()
            .map(|(edge, score)| (graph.node(graph.edge(*edge).to).name.clone(), score.best));
        named.take(MAX_RECORDED).collect()
    }

    /// An edge that was closed when the list was made stays, in case it opens.
    pub(super) fn narrow(&self, mut offer: Offer) -> Offer {
        if let Some(shortlist) = &self.shortlist {
            offer.0.retain(|(edge, closed)| {
                shortlist.contains(edge)
                    || (closed.is_some() && self.edges.iter().all(|(ranked, _)| ranked != edge))
            });
        }
        offer
    }

    pub(super) fn chosen_by(&self) -> ChosenBy {
        if self.shortlist.is_some() {
            ChosenBy::Shortlist
        } else {
            ChosenBy::Model
        }
    }

    fn shortened(self, length: Option<usize>) -> Self {
        let mut broadly = self.edges.clone();
        broadly.sort_by(|a, b| b.1.broad.total_cmp(&a.1.broad));
        Self {
            shortlist: length
                .map(|length| broadly.iter().take(length).map(|(edge, _)| *edge).collect()),
            ..self
        }
    }

    fn is_unsure(&self, least: f32) -> bool {
        let best = |at: usize| self.edges.get(at).map_or(f32::MIN, |(_, score)| score.best);
        best(0) < least || best(0) - best(1) < MARGIN
    }
}

impl Branch {
    pub(super) async fn route(&mut self, id: NodeId) -> Result<Routed, Stop> {
        let plan = self.run.plan.clone();
        let (graph, offer) = (plan.graph(), self.offer(id).await?);
        let settings = &graph.node(id).data;
        if offer.open(graph).next().is_none() {
            return Ok(Routed::ToModel(Ranking::default()));
        }
        let open = offer
            .0
            .iter()
            .zip(self.scores(id).await?)
            .filter(|((_, closed), _)| closed.is_none());
        let mut ranking = Ranking {
            edges: open.map(|(&(edge, _), score)| (edge, score)).collect(),
            shortlist: None,
        };
        ranking.edges.sort_by(|a, b| b.1.best.total_cmp(&a.1.best));
        let unsure = settings
            .when_unsure
            .as_ref()
            .filter(|_| ranking.is_unsure(settings.unsure_below()));
        if settings.router == Router::Shortlist || unsure == Some(&WhenUnsure::Model) {
            return Ok(Routed::ToModel(ranking.shortened(settings.shortlist())));
        }
        let is_default = |edge: EdgeId| matches!(unsure, Some(WhenUnsure::To(name)) if **name == *graph.node(graph.edge(edge).to).name);
        let mut order: Vec<EdgeId> = ranking.edges.iter().map(|(edge, _)| *edge).collect();
        order.sort_by_key(|&edge| !is_default(edge));
        for best in order {
            let edge = graph.edge(best);
            if !self.progress.may_take(best) {
                return Err(self.circling(edge.to));
            }
            if self.claim_edge(best, edge).await? {
                let mut choice = Choice::new(
                    best,
                    if is_default(best) {
                        ChosenBy::Unsure
                    } else {
                        ChosenBy::Embedding
                    },
                    offer,
                );
                choice.scores = ranking.scores(graph);
                return Ok(Routed::Chosen(choice));
            }
        }
        Ok(Routed::ToModel(ranking.shortened(settings.shortlist())))
    }
}
