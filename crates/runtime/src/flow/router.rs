//! Choosing an edge by its score, or narrowing many edges to a few for the model.

use handoff_graph::{EdgeId, NodeId};
use indexmap::IndexMap;

use super::Branch;
use super::edges::{Choice, Offer};
use crate::base::Name;
use crate::base::stop::Stop;
use crate::effects::score_edges;
use crate::report::ChosenBy;
use crate::routing::index::Score;
use crate::team::topology::{Graph, Router, WhenUnsure};

/// A router is also unsure when its second edge scores within this of the first.
const MARGIN: f32 = 0.01;
/// A handoff's record has this many of the best scores.
const MAX_RECORDED: usize = 20;

pub(super) enum Routed {
    Chosen(Box<Choice>),
    ToModel(Ranking),
}

/// Scores the request against the edges of a node that routes by embedding, and takes the best one if it may.
pub(super) async fn route(branch: &mut Branch<'_>, id: NodeId) -> Result<Routed, Stop> {
    let graph = branch.plan.graph();
    let settings = &graph.node(id).data;

    let offer = branch.offer(id).await?;
    if !offer.has_open_edge() {
        return Ok(Routed::ToModel(Ranking::default()));
    }
    let plan = branch.plan;
    let input = branch.conversation.input.clone();
    let request = branch.evaluator().text_for_embedder(plan, input).await?;
    let scores = score_edges(id, request, &mut branch.effects, &mut branch.tally).await?;
    let ranking = Ranking::of(&offer, scores);

    let mut when_unsure = None;
    if ranking.is_unsure(settings.unsure_below()) {
        when_unsure = settings.when_unsure.as_ref();
    }
    if settings.router == Router::Shortlist || when_unsure == Some(&WhenUnsure::Model) {
        return Ok(Routed::ToModel(ranking.shortened(settings.shortlist())));
    }

    let is_default = |edge: EdgeId| match when_unsure {
        Some(WhenUnsure::To(name)) => **name == *graph.node(graph.edge(edge).to).name,
        _ => false,
    };
    let mut best_first: Vec<EdgeId> = ranking.edges.iter().map(|(edge, _)| *edge).collect();
    best_first.sort_by_key(|&edge| !is_default(edge));

    for edge in best_first {
        let chosen_by = if is_default(edge) {
            ChosenBy::Unsure
        } else {
            ChosenBy::Embedding
        };
        let choice = Choice::new(edge, chosen_by, offer.clone());
        let scores = ranking.scores(graph);
        if let Some(choice) = branch.use_edge_by_router(choice, scores).await? {
            return Ok(Routed::Chosen(choice));
        }
    }
    Ok(Routed::ToModel(ranking.shortened(settings.shortlist())))
}

/// The edges that were open when a request was scored, best first. It is empty for a node that has no such router.
#[derive(Default)]
pub(super) struct Ranking {
    edges: Vec<(EdgeId, Score)>,
    /// The only edges that the model is offered.
    shortlist: Option<Vec<EdgeId>>,
}

impl Ranking {
    /// `scores` has one for each edge of the offer, open or not.
    fn of(offer: &Offer, scores: Vec<Score>) -> Self {
        let mut edges = Vec::new();
        for (&(edge, closed), score) in offer.0.iter().zip(scores) {
            if closed.is_none() {
                edges.push((edge, score));
            }
        }
        edges.sort_by(|(_, a), (_, b)| b.best.total_cmp(&a.best));
        Self {
            edges,
            shortlist: None,
        }
    }

    pub(super) fn scores(&self, graph: &Graph) -> IndexMap<Name, f32> {
        let target_of = |edge: EdgeId| graph.node(graph.edge(edge).to).name.clone();
        let best = self.edges.iter().take(MAX_RECORDED);
        best.map(|(edge, score)| (target_of(*edge), score.best))
            .collect()
    }

    /// The offer without the edges that missed the shortlist. One that was closed at the time stays, in case it opens.
    pub(super) fn narrow(&self, mut offer: Offer) -> Offer {
        if let Some(shortlist) = &self.shortlist {
            let was_ranked = |edge: &EdgeId| self.edges.iter().any(|(ranked, _)| ranked == edge);
            offer.0.retain(|(edge, closed)| {
                shortlist.contains(edge) || (closed.is_some() && !was_ranked(edge))
            });
        }
        offer
    }

    pub(super) fn chosen_by(&self) -> ChosenBy {
        match self.shortlist {
            Some(_) => ChosenBy::Shortlist,
            None => ChosenBy::Model,
        }
    }

    fn shortened(mut self, length: Option<usize>) -> Self {
        if let Some(length) = length {
            let mut broadly = self.edges.clone();
            broadly.sort_by(|(_, a), (_, b)| b.broad.total_cmp(&a.broad));
            self.shortlist = Some(broadly.iter().take(length).map(|(edge, _)| *edge).collect());
        }
        self
    }

    fn is_unsure(&self, least: f32) -> bool {
        let best = |at: usize| self.edges.get(at).map_or(f32::MIN, |(_, score)| score.best);
        best(0) < least || best(0) - best(1) < MARGIN
    }
}
