//! Asking a person. The question goes into the journal and the run pauses; a later drive finds the answer there.

use std::time::Duration;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::branch::Branch;
use crate::approval::{Approval, Decision, Pending, PendingKind};
use crate::context::Context;
use crate::journal::{Happened, What};
use crate::stop::{Stop, StopKind};
use crate::topology::GraphEdge;

impl Branch {
    /// Nothing if the effect at `row` may go ahead, and else the decision against it. Pauses until there is one.
    ///
    /// Once a question is on record it stands, whatever `is_needed` would say now.
    pub(super) fn objection(
        &self,
        row: impl Fn() -> String,
        (kind, name, arguments): (PendingKind, &str, &Value),
        is_needed: impl FnOnce() -> bool,
    ) -> Result<Option<Decision>, Stop> {
        let (key, what) = (|| row() + "?", What::Approval(name));
        let pending = match self.recall(key, what)? {
            Some(Happened::Asked(pending)) => pending.clone(),
            _ if !is_needed() => return Ok(None),
            _ => {
                self.may_do(what)?;
                let id = Sha256::digest(key())[..5].iter().map(|byte| format!("{byte:02x}")).collect();
                let pending = Pending {
                    id,
                    kind,
                    agent: self.visit.agent.clone(),
                    name: name.into(),
                    arguments: arguments.clone(),
                };
                if let Some(journal) = self.journal() {
                    journal.note(key(), &self.visit.agent, Duration::ZERO, Happened::Asked(pending.clone()));
                }
                pending
            }
        };
        match self.journal().and_then(|journal| journal.decision(pending.id())) {
            Some(decision) => Ok(Some(decision.clone()).filter(|decision| !decision.is_approved())),
            None => Err(Stop::awaiting(pending)),
        }
    }

    /// The decision against taking an edge with these arguments, if it needs approval and has been refused it.
    pub(super) fn objection_to_edge(
        &mut self,
        edge: &GraphEdge,
        context: &Context,
        arguments: &Value,
    ) -> Result<Option<Decision>, Stop> {
        let asked = (PendingKind::Handoff, &*self.run.plan.graph().node(edge.to).name, arguments);
        let is_needed = |approval: &Approval| approval.is_needed(context, arguments);
        let objection = self.objection(
            || context.key.to_string(),
            asked,
            || edge.data.rules.approval.as_ref().is_some_and(is_needed),
        )?;
        if objection.is_some() {
            self.log.degrade(StopKind::Approval);
        }
        Ok(objection)
    }

    /// Takes one use of an edge that no model chose, unless it is used up or refused.
    pub(super) async fn claim_edge(&mut self, id: handoff_graph::EdgeId, edge: &GraphEdge) -> Result<bool, Stop> {
        let context = self.context();
        let is_allowed = self.objection_to_edge(edge, &context, &Value::Object(Default::default()))?.is_none();
        Ok(is_allowed && self.use_edge(&context.key, id, edge).await?)
    }
}
