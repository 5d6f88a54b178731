//! Which of a node's edges are open now, and the stops for a run that can take none.

use std::sync::Arc;

use handoff_graph::{EdgeId, NodeId};
use indexmap::IndexMap;
use serde_json::Value;

use super::Branch;
use crate::base::Name;
use crate::base::approval::Decision;
use crate::base::schema::Schema;
use crate::base::stop::{Stop, StopKind};
use crate::budget::limits::OnDepth;
use crate::conversation::outputs::Output;
use crate::conversation::quote::{APPROVER, quote};
use crate::conversation::transcript::Entry;
use crate::effects::EdgePermit;
use crate::report::{ChosenBy, Withheld};
use crate::team::context::Context;
use crate::team::topology::transfer::REASON;
use crate::team::topology::{Graph, GraphEdge, fixed, offered};

/// A node's edges in declared order, each with the reason why it is closed, if it is.
#[derive(Clone, Default)]
pub(super) struct Offer(pub Vec<(EdgeId, Option<Withheld>)>);

impl Offer {
    pub(super) fn open<'g>(
        &self,
        graph: &'g Graph,
    ) -> impl Iterator<Item = (EdgeId, &'g GraphEdge)> {
        self.0
            .iter()
            .filter(|(_, closed)| closed.is_none())
            .map(|&(id, _)| (id, graph.edge(id)))
    }

    pub(super) fn has_open_edge(&self) -> bool {
        self.0.iter().any(|(_, closed)| closed.is_none())
    }

    pub(super) fn withholds(&self, why: Withheld) -> bool {
        self.0.iter().any(|(_, closed)| *closed == Some(why))
    }

    pub(super) fn close_all(&mut self, why: Withheld) {
        for (_, closed) in &mut self.0 {
            closed.get_or_insert(why);
        }
    }
}

/// An edge that is about to be taken, and how it came to be.
pub(super) struct Choice {
    pub edge: EdgeId,
    pub chosen_by: ChosenBy,
    pub among: Offer,
    pub reason: Option<Arc<str>>,
    pub payload: Option<Arc<Value>>,
    pub scores: IndexMap<Name, f32>,
    /// What the sender said as it passed control on.
    pub answer: Option<Output>,
    /// What the person who approved it had to say.
    pub remark: Option<Arc<str>>,
}

impl Choice {
    pub(super) fn new(edge: EdgeId, chosen_by: ChosenBy, among: Offer) -> Box<Self> {
        Box::new(Self {
            edge,
            chosen_by,
            among,
            reason: None,
            payload: None,
            scores: IndexMap::new(),
            answer: None,
            remark: None,
        })
    }

    pub(super) fn after(mut self: Box<Self>, approval: Option<&Decision>) -> Box<Self> {
        self.remark = approval.and_then(Decision::remark).map(Into::into);
        self
    }
}

impl Branch<'_> {
    /// The edges that a node's model or router may choose among.
    pub(super) async fn offer(&mut self, id: NodeId) -> Result<Offer, Stop> {
        let mut offer = Offer::default();
        for (edge_id, edge) in offered(self.plan.graph(), id) {
            let closed = if edge.data.rules.is_for_code {
                Some(Withheld::ForCode)
            } else {
                self.why_closed(edge_id).await?
            };
            offer.0.push((edge_id, closed));
        }
        if self.is_at_depth_cap() && self.effects.limits().on_depth != Some(OnDepth::Fail) {
            offer.close_all(Withheld::Depth);
        }
        Ok(offer)
    }

    /// The node's fixed edge, if it has one that is open.
    pub(super) async fn fixed_choice(&mut self, id: NodeId) -> Result<Option<Box<Choice>>, Stop> {
        let Some((edge, _)) = fixed(self.plan.graph(), id) else {
            return Ok(None);
        };
        if self.why_closed(edge).await?.is_some() {
            return Ok(None);
        }
        let among = Offer(vec![(edge, None)]);
        self.use_edge_without_model(Choice::new(edge, ChosenBy::Fixed, among))
            .await
    }

    /// Which of an edge's own rules closes it, if any does.
    pub(super) async fn why_closed(&mut self, edge: EdgeId) -> Result<Option<Withheld>, Stop> {
        let rules = &self.plan.graph().edge(edge).data.rules;
        if let Some(max) = rules.max
            && self.effects.is_used_up(edge, max).await?
        {
            return Ok(Some(Withheld::Max));
        }
        if let Some(when) = &rules.when
            && !self.evaluator().holds(when, "when").await?
        {
            return Ok(Some(Withheld::When));
        }
        Ok(None)
    }

    /// Takes one use of an edge, for the call with this context.
    pub(super) async fn use_edge(
        &mut self,
        edge: EdgeId,
        context: &Context,
        arguments: &Value,
    ) -> Result<EdgePermit, Stop> {
        let permit = self.effects.use_edge(edge, context, arguments).await?;
        if let EdgePermit::Rejected(_) = permit {
            self.tally.degrade(StopKind::Approval);
        }
        Ok(permit)
    }

    /// Takes one use of a fixed edge or of a router's choice, and gives the choice back if that was granted.
    pub(super) async fn use_edge_without_model(
        &mut self,
        choice: Box<Choice>,
    ) -> Result<Option<Box<Choice>>, Stop> {
        let graph = self.plan.graph();
        let target = &graph.node(graph.edge(choice.edge).to).name;
        let context = self.evaluator().step_for_call(target);
        let no_arguments = Value::Object(serde_json::Map::new());
        match self.use_edge(choice.edge, &context, &no_arguments).await? {
            EdgePermit::Granted(approval) => return Ok(Some(choice.after(approval.as_deref()))),
            // No model asked for it, so there is no call whose result could say this.
            EdgePermit::Rejected(decision) if decision.has_reason_for_all() => {
                let effect = format!("Not transferred to {target}");
                let words = quote(APPROVER, &decision.refusal(&effect));
                self.conversation.entries.extend(words.map(Entry::note));
            }
            EdgePermit::Rejected(_) | EdgePermit::UsedUp => {}
        }
        Ok(None)
    }

    /// The same for a router's choice, with the scores that it went by. It fails if the run is going round in circles.
    pub(super) async fn use_edge_by_router(
        &mut self,
        mut choice: Box<Choice>,
        scores: IndexMap<Name, f32>,
    ) -> Result<Option<Box<Choice>>, Stop> {
        if !self.position.progress.try_take(choice.edge) {
            return Err(self.circling_stop(self.plan.graph().edge(choice.edge).to));
        }
        choice.scores = scores;
        self.use_edge_without_model(choice).await
    }

    pub(super) fn is_at_depth_cap(&self) -> bool {
        self.position.depth >= self.effects.depth_cap().depth
    }

    /// The stop at the depth cap. `lead` says what cannot happen, and `next` where control would have gone.
    pub(super) fn depth_stop(&self, lead: &str, next: Option<NodeId>) -> Stop {
        let cap = self.effects.depth_cap();
        let advice = match next.and_then(|next| self.cycle_to(next)) {
            Some(cycle) => format!(
                "the run was going round {cycle}; sharpen those descriptions, or raise the cap"
            ),
            None => "raise the cap".into(),
        };
        let message = format!(
            "{lead}, since {} has reached its `depth` cap of {}; {advice}",
            cap.scope.owner(),
            cap.depth
        );
        Stop::new(StopKind::Depth, message).of(cap.scope.clone())
    }

    /// The stop for a run that would go round to `next` once more with nothing new.
    pub(super) fn circling_stop(&self, next: NodeId) -> Stop {
        let cycle = self.cycle_to(next).unwrap_or_default();
        let message = format!(
            "the agents kept going round {cycle} with nothing new; make their descriptions say who owns such a request"
        );
        Stop::new(StopKind::NoProgress, message)
    }

    /// The stop for a node that routes by embedding alone, and has no edge left.
    pub(super) fn no_model_stop(&self) -> Stop {
        let agent = self.agent();
        if self.is_at_depth_cap() {
            let lead = format!("`{agent}` has no model to answer with and cannot hand off");
            return self.depth_stop(&lead, None);
        }
        let message = format!(
            "`{agent}` has no open edge and no model to answer with; leave an edge open, or give it a model"
        );
        Stop::new(StopKind::NoProgress, message)
    }

    fn cycle_to(&self, next: NodeId) -> Option<String> {
        self.position.progress.cycle(self.plan.graph(), next)
    }
}

/// A transfer's arguments without the reason, unless the payload has a field of that name.
pub(super) fn payload_in(arguments: &Value, schema: &Schema) -> Result<Value, String> {
    let mut payload = arguments.clone();
    if let Value::Object(fields) = &mut payload
        && schema.json["properties"].get(REASON).is_none()
    {
        fields.shift_remove(REASON);
    }
    schema.check(&payload)?;
    Ok(payload)
}
