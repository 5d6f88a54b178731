//! Taking an edge: the depth check, the record, the span, and what the target is shown.

use std::sync::Arc;

use handoff_graph::{EdgeId, EdgeKind, NodeId};
use indexmap::IndexMap;

use super::Branch;
use super::edges::Choice;
use super::summary::summary_for_handoff;
use super::walk::Arrival;
use crate::base::stop::{Stop, StopKind};
use crate::base::usage::Usage;
use crate::conversation::policy::{ContextPolicy, narrowed};
use crate::conversation::transcript::{Body, Entry};
use crate::observe::{self, Headroom, Measurement};
use crate::report::Handoff;
use crate::report::event::Event;
use crate::team::topology::GraphEdge;

impl Branch<'_> {
    /// The only way that control moves between agents.
    pub(super) async fn hand_off(&mut self, mut choice: Box<Choice>) -> Result<Arrival, Stop> {
        let graph = self.plan.graph();
        let edge = graph.edge(choice.edge);
        let answer = choice.answer.take();
        let handed_back = answer.filter(|_| self.leads_back(edge));
        let remark = choice.remark.take();
        let record = self.record_of(*choice);

        let span = observe::handoff_span(&self.effects.telemetry, &record, || Headroom {
            depth_cap: self.effects.depth_cap().depth,
            context: edge.data.rules.context,
            spent: self.effects.spent(),
            left: self.effects.left(),
        });
        let outer_span = self.effects.telemetry.replace_span(span);
        let crossed = self.cross(edge, record, remark).await;
        let span = self.effects.telemetry.replace_span(outer_span);

        match crossed {
            Ok(arrival) => {
                let shown = arrival.shown.as_ref();
                observe::record_history(&span, shown.unwrap_or(&self.conversation.entries));
                Ok(Arrival {
                    handed_back,
                    ..arrival
                })
            }
            Err(mut stop) => {
                stop.locate(&graph.node(edge.from).name);
                observe::mark_stopped(&span, &stop);
                Err(stop)
            }
        }
    }

    /// Whether the edge gives control back to a node that has handed off since the user last spoke.
    fn leads_back(&mut self, edge: &GraphEdge) -> bool {
        let target = &self.plan.graph().node(edge.to).name;
        edge.kind != EdgeKind::Delegate && self.conversation.has_handed_off(target)
    }

    fn record_of(&self, choice: Choice) -> Handoff {
        let graph = self.plan.graph();
        let edge = graph.edge(choice.edge);
        let target_of = |id: EdgeId| graph.node(graph.edge(id).to).name.clone();

        let mut candidates = Vec::new();
        let mut withheld = IndexMap::new();
        for (id, closed) in choice.among.0 {
            match closed {
                Some(why) => _ = withheld.insert(target_of(id), why),
                None => candidates.push(target_of(id)),
            }
        }
        Handoff {
            from: graph.node(edge.from).name.clone(),
            to: target_of(choice.edge),
            depth: self.position.depth + 1,
            reason: choice.reason,
            candidates: candidates.into(),
            chosen_by: choice.chosen_by,
            returns: edge.kind == EdgeKind::Delegate,
            withheld: withheld.into(),
            scores: choice.scores.into(),
            payload: choice.payload,
            history_tokens: None,
            usage: Usage::default(),
        }
    }

    async fn cross(
        &mut self,
        edge: &GraphEdge,
        record: Handoff,
        remark: Option<Arc<str>>,
    ) -> Result<Arrival, Stop> {
        if self.is_at_depth_cap() {
            let lead = format!("`{}` cannot pass control to `{}`", record.from, record.to);
            return Err(self.depth_stop(&lead, Some(edge.to)));
        }
        if self.effects.is_probing() {
            self.tally.handed_off(record);
            let message = "only the first choice was asked for";
            return Err(Stop::new(StopKind::Cancelled, message));
        }

        self.position.depth += 1;
        if edge.kind == EdgeKind::Chosen {
            self.position.reached = Some(edge.to);
        }
        self.conversation
            .entries
            .push(entry_of(&record, remark.clone(), None));
        self.effects.measure(|take| {
            take(Measurement::Handoff {
                from: &record.from,
                to: &record.to,
                chosen_by: record.chosen_by.as_str(),
            });
        });
        let event = || Event::Handoff(Box::new(record.clone()));
        self.effects.telemetry.emit(event);

        let mut arrival = Arrival::at(edge.to);
        arrival.payload.clone_from(&record.payload);
        if edge.data.rules.is_plain() {
            self.tally.handed_off(record);
        } else {
            self.tally.handed_off(record.clone());
            arrival.shown = Some(Box::pin(self.narrow(edge, &record, remark)).await?);
        }
        Ok(arrival)
    }

    /// What an edge's filter and context policy let its target see.
    async fn narrow(
        &mut self,
        edge: &GraphEdge,
        record: &Handoff,
        remark: Option<Arc<str>>,
    ) -> Result<Vec<Entry>, Stop> {
        let rules = &edge.data.rules;
        if rules.context != ContextPolicy::Summary {
            let entries = match (&rules.filter, rules.context) {
                (None, ContextPolicy::Last | ContextPolicy::Input) => {
                    self.conversation.essentials_for(&record.from)
                }
                _ => self.conversation.entries.clone(),
            };
            let allowed = self.effects.filter(rules, entries).await?;
            return Ok(narrowed(rules.context, allowed, &record.from, None));
        }

        // A summary tells only what its sender was shown, or it would undo an earlier edge's narrowing.
        let seen = self.conversation.seen();
        let seen = self.effects.filter(rules, seen).await?;
        let allowed = match rules.filter {
            Some(_) => seen.clone(),
            None => self.conversation.entries.clone(),
        };

        let summary = summary_for_handoff(self, edge.from, &seen, &allowed).await?;
        if summary.is_some() {
            // The handoff's entry keeps it, for later turns.
            let entries = &mut self.conversation.entries;
            entries.pop();
            entries.push(entry_of(record, remark, summary.clone()));
        }
        Ok(narrowed(
            rules.context,
            allowed,
            &record.from,
            summary.as_deref(),
        ))
    }

    /// What an agent that stays active sees in a later turn: what its handoff kept from it is kept from it still.
    pub(super) async fn shown_since_handoff(
        &mut self,
        id: NodeId,
    ) -> Result<Option<Vec<Entry>>, Stop> {
        let graph = self.plan.graph();
        let entries = &self.conversation.entries;

        let mut latest_first = entries.iter().enumerate().rev();
        let handoff = latest_first.find_map(|(at, entry)| match entry.body() {
            Body::Handoff {
                from, to, summary, ..
            } if *to == graph.node(id).name => Some((at, from, summary)),
            _ => None,
        });
        let Some((at, from, summary)) = handoff else {
            return Ok(None);
        };

        let Some(sender) = graph.find(from) else {
            return Ok(None);
        };
        let narrows = |edge: &&GraphEdge| edge.to == id && !edge.data.rules.is_plain();
        let Some(edge) = graph.edges_from(sender).map(|(_, edge)| edge).find(narrows) else {
            return Ok(None);
        };

        let rules = &edge.data.rules;
        let (before, since) = entries.split_at(at + 1);
        let allowed = self.effects.filter(rules, before.to_vec()).await?;
        let mut shown = narrowed(rules.context, allowed, from, summary.as_deref());
        shown.extend_from_slice(since);
        Ok(Some(shown))
    }
}

fn entry_of(record: &Handoff, remark: Option<Arc<str>>, summary: Option<Arc<str>>) -> Entry {
    Entry::new(Body::Handoff {
        from: record.from.clone(),
        to: record.to.clone(),
        reason: record.reason.clone(),
        payload: record.payload.clone(),
        summary,
        remark,
    })
}
