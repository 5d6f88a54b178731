//! Asking a person. The question goes into the journal and the run pauses; a later drive finds the answer there.

use std::time::Duration;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::branch::Branch;
use crate::base::approval::{Decision, Pending, PendingKind};
use crate::base::stop::{Stop, StopKind};
use crate::journal::{Record, RecordKind};
use crate::team::approval::Approval;
use crate::team::context::Context;
use crate::team::topology::GraphEdge;

/// What a person would be asked to allow.
pub(super) struct Question<'a> {
    pub kind: PendingKind,
    pub name: &'a str,
    pub arguments: &'a Value,
    /// What the tool does, where a file says so.
    pub definition: Option<&'a str>,
}

impl Branch {
    /// Nothing if the effect at `row` may go ahead, and else the decision against it. Pauses until there is one.
    ///
    /// Once a question is on record it stands, whatever `is_needed` would say now.
    pub(super) fn objection(
        &self,
        row: impl Fn() -> String,
        Question {
            kind,
            name,
            arguments,
            definition,
        }: Question<'_>,
        is_needed: impl FnOnce() -> bool,
    ) -> Result<Option<Decision>, Stop> {
        let (key, what) = (|| row() + "?", RecordKind::Approval(name));
        let recorded = self.recall(key, what)?;
        if recorded.is_none() && !is_needed() {
            return Ok(None);
        }
        let id = Sha256::digest(key())[..5]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let pending = Pending {
            id,
            kind,
            agent: self.visit.agent.clone(),
            name: name.into(),
            arguments: arguments.clone(),
        };
        match (recorded, self.journal()) {
            (Some(Record::Asked(then)), Some(journal)) if *then != pending => {
                return Err(journal.diverge(
                    &key(),
                    &format!(
                        "`{name}` now has other arguments than those that were put to a person"
                    ),
                ));
            }
            (None, Some(journal)) => {
                self.may_do(what)?;
                journal.note(
                    key(),
                    &self.visit.agent,
                    Duration::ZERO,
                    Record::Asked(pending.clone()),
                );
            }
            _ => {}
        }
        if let (Some(journal), Some(definition)) = (self.journal(), definition) {
            let key = row() + "??";
            match journal.recall(&key, &self.visit.agent, RecordKind::Setting("definition"))? {
                Some(Record::Decided { outcome, .. }) if outcome != definition => {
                    return Err(journal.diverge(
                        &key,
                        &format!(
                            "the definition of `{name}` has changed since it was put to a person"
                        ),
                    ));
                }
                None if !self.is_dry => journal.note_outcome(
                    key,
                    &self.visit.agent,
                    Duration::ZERO,
                    "definition",
                    &definition,
                ),
                _ => {}
            }
        }
        match self
            .journal()
            .and_then(|journal| journal.decision(pending.id()))
        {
            Some(decision) => Ok(Some(decision.clone()).filter(|decision| !decision.is_approved())),
            None => Err(Stop::awaiting(pending)),
        }
    }

    /// The decision against taking an edge with these arguments, if it needs approval and has been refused it.
    pub(super) async fn objection_to_edge(
        &mut self,
        edge: &GraphEdge,
        context: &Context,
        arguments: &Value,
    ) -> Result<Option<Decision>, Stop> {
        let is_needed = match &edge.data.rules.approval {
            _ if self.run.is_probe => false,
            Some(rule @ Approval::Closure(_)) => {
                self.decide(&context.key.branch(0, 1), "approval", async {
                    Ok(rule.is_needed(context, arguments))
                })
                .await?
            }
            rule => rule
                .as_ref()
                .is_some_and(|rule| rule.is_needed(context, arguments)),
        };
        let name = &self.run.plan.graph().node(edge.to).name;
        let question = Question {
            kind: PendingKind::Handoff,
            name,
            arguments,
            definition: None,
        };
        let objection = self.objection(|| context.key.to_string(), question, || is_needed)?;
        if objection.is_some() {
            self.log.degrade(StopKind::Approval);
        }
        Ok(objection)
    }

    /// Takes one use of an edge that no model chose, unless it is used up or refused.
    pub(super) async fn claim_edge(
        &mut self,
        id: handoff_graph::EdgeId,
        edge: &GraphEdge,
    ) -> Result<bool, Stop> {
        let context = self.context();
        let is_allowed = self
            .objection_to_edge(edge, &context, &Value::Object(Default::default()))
            .await?
            .is_none();
        Ok(is_allowed && self.use_edge(&context.key, id, edge).await?)
    }
}
