//! The rules of an edge that could come out differently another time: its `max`, its approval and its filter.

use std::sync::Arc;

use handoff_graph::EdgeId;
use serde_json::Value;

use super::change::count_use_once;
use super::question::{Consent, Question};
use super::{Effects, StepKind};
use crate::base::approval::{Decision, PendingKind};
use crate::base::key::Key;
use crate::base::stop::Stop;
use crate::conversation::transcript::Entry;
use crate::journal::code::MAX;
use crate::team::approval::Approval;
use crate::team::context::Context;
use crate::team::topology::{GraphEdge, Rules};

/// What came of asking for one use of an edge.
pub(crate) enum EdgePermit {
    /// With the approval, if it needed one.
    Granted(Option<Box<Decision>>),
    Rejected(Box<Decision>),
    /// Another call or branch has had its last use.
    UsedUp,
}

impl Effects {
    /// Whether an edge has had `max` uses. Concurrent branches share the count, so the answer is recorded.
    pub(crate) async fn is_used_up(&mut self, id: EdgeId, max: u32) -> Result<bool, Stop> {
        // They may have raced for it, so a comparison counts anew only where the `max` can have changed.
        let key = match &self.run.comparison {
            Some(comparison) if !comparison.original.is_of_other_version => {
                self.take_key_for(|| StepKind::Max)
            }
            _ => self.take_key(),
        };
        let count = async {
            let uses = self.run.edge_uses.lock().get(&id).copied();
            Ok(uses.unwrap_or(0) >= max)
        };
        self.decide(&key, MAX, count).await
    }

    /// Takes one use of an edge, at the step of `context`. It pauses while an approval is missing.
    pub(crate) async fn use_edge(
        &self,
        id: EdgeId,
        context: &Context,
        arguments: &Value,
    ) -> Result<EdgePermit, Stop> {
        let graph = self.run.plan.graph();
        let edge = graph.edge(id);

        let needs_approval = self.needs_approval(edge, context, arguments).await?;
        // A payload is all that an approval can change.
        let transfer = edge
            .data
            .tool
            .as_ref()
            .filter(|_| needs_approval && edge.data.rules.payload.is_some());
        let question = Question {
            key: &context.key,
            attempt: None,
            kind: PendingKind::Handoff,
            name: &graph.node(edge.to).name,
            arguments,
            definition: None,
            called_in: None,
            schema: transfer.map(|spec| Arc::new(spec.parameters().clone())),
        };
        let approval = match question.ask(self, || needs_approval)? {
            Consent::NotNeeded => None,
            Consent::Given(decision) => Some(Box::new(decision)),
            Consent::Refused(decision) => return Ok(EdgePermit::Rejected(Box::new(decision))),
        };

        match edge.data.rules.max {
            Some(max) if !self.take_use(&context.key, id, max).await? => Ok(EdgePermit::UsedUp),
            _ => Ok(EdgePermit::Granted(approval)),
        }
    }

    async fn needs_approval(
        &self,
        edge: &GraphEdge,
        context: &Context,
        arguments: &Value,
    ) -> Result<bool, Stop> {
        match &edge.data.rules.approval {
            None => Ok(false),
            Some(_) if self.is_probing() || self.is_comparing() => Ok(false),
            // A delegate that has begun goes on, whatever rule its edge has got since.
            Some(_) if self.was_delegated_in_past(context) => Ok(false),
            Some(rule @ Approval::Closure(_)) => {
                let key = context.key.approval_test();
                let test = async { Ok(rule.is_needed(context, arguments)) };
                self.decide(&key, "approval", test).await
            }
            Some(rule) => Ok(rule.is_needed(context, arguments)),
        }
    }

    /// Whether the call with this context was put to a person under an earlier topology.
    pub(crate) fn was_asked_in_past(&self, call: &Context) -> bool {
        self.is_past(|| call.key.question(None))
    }

    /// Whether the delegate of that call had begun then.
    pub(crate) fn was_delegated_in_past(&self, call: &Context) -> bool {
        self.has_past_in(&call.key.only_branch())
    }

    /// Whether the branch of these keys had begun before the run's latest change of topology.
    pub(super) fn has_past_in(&self, keys: &Key) -> bool {
        self.journal()
            .is_some_and(|journal| !journal.past_in(keys).is_empty())
    }

    /// Counts a use of the edge, and says whether one was left.
    async fn take_use(&self, key: &Key, id: EdgeId, max: u32) -> Result<bool, Stop> {
        let take = async {
            let mut edge_uses = self.run.edge_uses.lock();
            let uses = edge_uses.entry(id).or_default();
            let is_left = *uses < max;
            *uses += u32::from(is_left);
            Ok(is_left)
        };
        let was_left = self.decide(key, MAX, take).await?;

        // Where the outcome was recalled, nothing has been counted yet.
        if was_left && self.is_past(|| key.to_string()) {
            count_use_once(self, &key.to_string(), id);
        } else if was_left && self.mode.restores_books() {
            *self.run.edge_uses.lock().entry(id).or_default() += 1;
        }
        Ok(was_left)
    }

    /// The entries that pass the edge's filter, if it has one.
    pub(crate) async fn filter(
        &mut self,
        rules: &Rules,
        entries: Vec<Entry>,
    ) -> Result<Vec<Entry>, Stop> {
        let Some(filter) = &rules.filter else {
            return Ok(entries);
        };
        let key = self.take_key();
        let Some(journal) = self.journal() else {
            return self.interruptible(async { Ok(filter(entries)) }).await;
        };

        // The record holds the id of the list, so that no entry is stored twice.
        let mut passed = None;
        let work = async { Ok(journal.keep_list(passed.insert(filter(entries)))) };
        let list = self.decide(&key, "filter", work).await?;
        match passed {
            Some(passed) => Ok(passed),
            None => journal.list(&list),
        }
    }
}
