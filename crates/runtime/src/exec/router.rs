//! Choosing an edge by embedding: the open edge whose description is nearest to the request.

use handoff_graph::{EdgeId, NodeId};

use super::branch::Branch;
use super::handoff::Choice;
use crate::plan::Plan;
use crate::report::ChosenBy;
use crate::stop::{Stop, StopKind};
use crate::topology::offered;

impl Branch {
    /// Nothing if no edge is open.
    pub(super) async fn route(&mut self, id: NodeId) -> Result<Option<Box<Choice>>, Stop> {
        let plan = self.run.plan.clone();
        let (graph, offer) = (plan.graph(), self.offer(id).await?);
        if offer.open(graph).next().is_none() {
            return Ok(None);
        }
        let key = self.keys.take();
        let scores = self.decide(&key, "router", score(&plan, id, &self.input)).await?;
        let mut ranked: Vec<(EdgeId, f32)> = offer
            .0
            .iter()
            .zip(scores)
            .filter(|((_, closed), _)| closed.is_none())
            .map(|(&(edge, _), score)| (edge, score))
            .collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        for &(best, _) in &ranked {
            let edge = graph.edge(best);
            if !self.progress.may_take(best) {
                return Err(self.circling(edge.to));
            }
            if self.claim_edge(best, edge).await? {
                let mut choice = Choice::new(best, ChosenBy::Embedding, offer);
                choice.scores =
                    ranked.iter().map(|&(edge, score)| (graph.node(graph.edge(edge).to).name.clone(), score)).collect();
                return Ok(Some(choice));
            }
        }
        Ok(None)
    }
}

/// The cosine between the request and each edge's `name: description`, in declared order.
async fn score(plan: &Plan, id: NodeId, request: &str) -> Result<Vec<f32>, Stop> {
    let graph = plan.graph();
    let failed = |fault: &dyn std::fmt::Display| {
        Stop::new(StopKind::Provider, format!("the embedder failed for `{}`: {fault}", graph.node(id).name))
    };
    let embedder = plan.embedder.as_deref().ok_or_else(|| failed(&"there is none"))?;
    let embed = async |texts: Vec<String>| {
        let vectors =
            embedder.embed(&texts).await.map_err(|error| failed(&error).passing(error.kind().is_passing()))?.0;
        if vectors.len() != texts.len() || vectors.iter().flatten().any(|number| !number.is_finite()) {
            return Err(failed(&"it did not give one vector of finite numbers for each text"));
        }
        Ok(vectors)
    };
    let descriptions = || {
        let texts = offered(graph, id)
            .map(|(_, edge)| format!("{}: {}", graph.node(edge.to).name.replace(['_', '-'], " "), edge.description));
        embed(texts.collect())
    };
    let targets = plan.nodes[id.index()].vectors.get_or_try_init(descriptions).await?;
    let request = embed(vec![request.into()]).await?.swap_remove(0);
    if targets.iter().any(|target| target.len() != request.len()) {
        return Err(failed(&"its vectors differ in length"));
    }
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let cosine = |target: &Vec<f32>| {
        dot(&request, target) / (dot(&request, &request) * dot(target, target)).sqrt().max(f32::MIN_POSITIVE)
    };
    Ok(targets.iter().map(cosine).collect())
}
