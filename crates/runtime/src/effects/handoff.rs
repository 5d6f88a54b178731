//! Taking an edge: the depth check, the record, the span, and what the target is shown.

use std::sync::Arc;

use handoff_graph::{EdgeId, EdgeKind, NodeId};
use indexmap::IndexMap;
use serde_json::Value;

use super::Arrival;
use super::branch::Branch;
use super::offer::Offer;
use crate::base::Name;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::policy::ContextPolicy;
use crate::conversation::policy::narrowed;
use crate::conversation::transcript::{Body, Entry};
use crate::observe::{self, Headroom, Measurement};
use crate::report::event::Event;
use crate::report::{ChosenBy, Handoff};
use crate::team::topology::{GraphEdge, Rules, fixed};

/// An edge that is about to be taken, and how it came to be.
pub(super) struct Choice {
    pub edge: EdgeId,
    pub chosen_by: ChosenBy,
    pub among: Offer,
    pub reason: Option<Arc<str>>,
    pub payload: Option<Arc<Value>>,
    pub scores: IndexMap<Name, f32>,
    /// What the sender said as it passed control on.
    pub answer: Option<crate::conversation::outputs::Output>,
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
        })
    }
}

impl Branch {
    /// The node's fixed edge, if it has one that is open.
    pub(super) async fn fixed_choice(&mut self, id: NodeId) -> Result<Option<Box<Choice>>, Stop> {
        let plan = self.run.plan.clone();
        let Some((id, edge)) = fixed(plan.graph(), id) else {
            return Ok(None);
        };
        let is_open = self.closed(id, edge).await?.is_none() && self.claim_edge(id, edge).await?;
        Ok(is_open.then(|| Choice::new(id, ChosenBy::Fixed, Offer(vec![(id, None)]))))
    }

    /// The only way that control moves between agents.
    pub(super) async fn take(&mut self, choice: Box<Choice>) -> Result<Arrival, Stop> {
        let plan = self.run.plan.clone();
        let (graph, edge) = (plan.graph(), plan.graph().edge(choice.edge));
        let target = |id: EdgeId| graph.node(graph.edge(id).to).name.clone();
        let withheld = choice
            .among
            .0
            .iter()
            .filter_map(|&(id, closed)| closed.map(|why| (target(id), why)));
        let record = Handoff {
            from: graph.node(edge.from).name.clone(),
            to: target(choice.edge),
            depth: self.depth + 1,
            reason: choice.reason,
            candidates: choice.among.open(graph).map(|(id, _)| target(id)).collect(),
            chosen_by: choice.chosen_by,
            returns: edge.kind == EdgeKind::Delegate,
            withheld: IndexMap::from_iter(withheld).into(),
            scores: choice.scores.into(),
            payload: choice.payload,
            history_tokens: None,
            usage: Default::default(),
        };
        let span = observe::handoff_span(&self.span, &record, || Headroom {
            depth_cap: self.bounds.depth_cap.0,
            context: edge.data.rules.context,
            spent: self.run.account.spent(),
            left: self.bounds.budgets.left(),
        });
        let outer = std::mem::replace(&mut self.span, span);
        let mut this_turn = self
            .entries
            .iter()
            .rev()
            .take_while(|entry| !entry.is_user());
        let comes_back = edge.kind != EdgeKind::Delegate
            && this_turn.any(
                |entry| matches!(entry.body(), Body::Handoff { from, .. } if *from == record.to),
            );
        let mut arrival = self.cross(edge, record).await;
        if let (Ok(arrival), true) = (&mut arrival, comes_back) {
            arrival.answer = choice.answer;
        }
        let span = std::mem::replace(&mut self.span, outer);
        match &mut arrival {
            Ok(arrival) => {
                observe::record_history(&span, arrival.shown.as_ref().unwrap_or(&self.entries))
            }
            Err(stop) => {
                stop.locate(&graph.node(edge.from).name);
                observe::mark_stopped(&span, stop);
            }
        }
        arrival
    }

    async fn cross(&mut self, edge: &GraphEdge, record: Handoff) -> Result<Arrival, Stop> {
        if self.is_at_depth_cap() {
            return Err(self.depth_stop(
                &format!("`{}` cannot pass control to `{}`", record.from, record.to),
                Some(edge.to),
            ));
        }
        if self.run.is_probe {
            self.log.handed_off(record);
            return Err(Stop::new(
                StopKind::Cancelled,
                "only the first choice was asked for",
            ));
        }
        self.depth += 1;
        if edge.kind == EdgeKind::Chosen {
            self.reached = Some(edge.to);
        }
        let Handoff {
            from,
            to,
            reason,
            payload,
            ..
        } = &record;
        let entry = |summary| {
            Entry::new(Body::Handoff {
                from: from.clone(),
                to: to.clone(),
                reason: reason.clone(),
                payload: payload.clone(),
                summary,
            })
        };
        self.entries.push(entry(None));
        self.measure(|take| {
            take(Measurement::Handoff {
                from,
                to,
                chosen_by: record.chosen_by.as_str(),
            })
        });
        self.emit(|| Event::Handoff(Box::new(record.clone())));
        let rules = &edge.data.rules;
        let payload = payload.clone();
        if rules.is_plain() {
            self.log.handed_off(record);
            return Ok(Arrival {
                node: edge.to,
                answer: None,
                shown: None,
                payload,
            });
        }
        self.log.handed_off(record.clone());
        let seen = match &self.narrowed {
            Some((shown, since)) if rules.context == ContextPolicy::Summary => {
                [shown, &self.entries[*since..]].concat()
            }
            _ => self.entries.clone(),
        };
        let offered = if rules.filter.is_some() {
            seen.clone()
        } else {
            self.entries.clone()
        };
        let allowed = self.filtered(rules, offered).await?;
        let mut summary = None;
        let worth_telling = |entries: &[Entry]| -> Vec<Entry> {
            let is_told = |entry: &&Entry| {
                !entry.rendered().parts.is_empty() && Some(*entry) != self.entries.last()
            };
            entries.iter().filter(is_told).cloned().collect()
        };
        let whole = worth_telling(&allowed);
        let mut before = if rules.filter.is_some() {
            whole.clone()
        } else {
            worth_telling(&seen)
        };
        let mut is_needed = before.len() > 1;
        // Release 93af803 summarised the whole transcript, and its stored runs go on as they went.
        if let Some(journal) = self.journal() {
            let next = self.keys.clone().take();
            is_needed = !journal.attempts(&next).is_empty()
                || (is_needed && journal.peek(&next.to_string()).is_none());
            if let Some(call) = journal.answered(&next)
                && journal.list(&call.print.shown)?
                    == crate::conversation::summary::view_of(&whole).shown()
            {
                before = whole;
            }
        }
        if rules.context == ContextPolicy::Summary && is_needed {
            summary = Some(Box::pin(self.summarise(edge.from, &before)).await?);
            self.entries.pop();
            self.entries.push(entry(summary.clone()));
        }
        Ok(Arrival {
            node: edge.to,
            answer: None,
            shown: Some(narrowed(rules.context, allowed, from, summary.as_deref())),
            payload,
        })
    }

    pub(super) fn depth_stop(&self, lead: &str, next: Option<NodeId>) -> Stop {
        let (cap, scope) = &self.bounds.depth_cap;
        let cycle = next.and_then(|next| self.progress.cycle(self.run.plan.graph(), next));
        let advice = cycle.map_or("raise the cap".into(), |cycle| {
            format!("the run was going round {cycle}; sharpen those descriptions, or raise the cap")
        });
        Stop::new(
            StopKind::Depth,
            format!(
                "{lead}, since {} has reached its `depth` cap of {cap}; {advice}",
                scope.owner()
            ),
        )
        .of(scope.clone())
    }

    /// The entries, through the edge's filter.
    async fn filtered(&mut self, rules: &Rules, entries: Vec<Entry>) -> Result<Vec<Entry>, Stop> {
        let Some(filter) = &rules.filter else {
            return Ok(entries);
        };
        let (key, mut kept) = (self.keys.take(), None);
        let work = async {
            let kept = kept.insert(filter(entries));
            Ok(self
                .journal()
                .map(|journal| journal.keep_list(kept))
                .unwrap_or_default())
        };
        let list = self.decide(&key, "filter", work).await?;
        match (kept, self.journal()) {
            (None, Some(journal)) => journal.list(&list),
            (kept, _) => Ok(kept.unwrap_or_default()),
        }
    }

    /// What an agent that stays active sees in a later turn: what its handoff kept from it is kept from it still.
    pub(super) async fn shown_since_handoff(
        &mut self,
        id: NodeId,
    ) -> Result<Option<Vec<Entry>>, Stop> {
        let plan = self.run.plan.clone();
        let graph = plan.graph();
        let arrival = self
            .entries
            .iter()
            .enumerate()
            .rev()
            .find_map(|(at, entry)| match entry.body() {
                Body::Handoff {
                    from, to, summary, ..
                } if *to == graph.node(id).name => Some((at, from.clone(), summary.clone())),
                _ => None,
            });
        let Some((at, from, summary)) = arrival else {
            return Ok(None);
        };
        let mut edges = graph
            .find(&from)
            .into_iter()
            .flat_map(|from| graph.edges_from(from));
        let Some((_, edge)) = edges.find(|(_, edge)| edge.to == id && !edge.data.rules.is_plain())
        else {
            return Ok(None);
        };
        let allowed = self
            .filtered(&edge.data.rules, self.entries[..=at].to_vec())
            .await?;
        let mut shown = narrowed(edge.data.rules.context, allowed, &from, summary.as_deref());
        shown.extend_from_slice(&self.entries[at + 1..]);
        Ok(Some(shown))
    }
}
