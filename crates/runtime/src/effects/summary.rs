//! Summaries for `context: summary`, and making room when a conversation outgrows its model.

use std::sync::Arc;

use handoff_graph::NodeId;

use super::branch::Branch;
use super::call::Call;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::summary::{SUMMARISE, view_of};
use crate::conversation::transcript::{Body, Entry};
use crate::conversation::view::View;
use crate::plan::CORRECTIONS;
use crate::team::topology::OnOverflow;

impl Branch {
    /// A summary of `entries`, paid for by the agent that has control.
    pub(super) async fn summarise(
        &mut self,
        id: NodeId,
        entries: &[Entry],
    ) -> Result<Arc<str>, Stop> {
        let model = self
            .run
            .plan
            .summarizer(id)
            .ok_or_else(|| self.modelless())?;
        let mut call = Call::new(model, SUMMARISE.into(), view_of(entries));
        call.is_aside = true;
        for _ in 0..=CORRECTIONS {
            let reply = self.ask(&mut call).await?;
            if !reply.text.trim().is_empty() {
                return Ok(reply.text);
            }
        }
        Err(Stop::new(
            StopKind::NoProgress,
            format!(
                "the summary for `{}` came back empty three times; use another model or context policy",
                self.visit.agent
            ),
        ))
    }

    /// Takes the older half out of the agent's view, for this turn and later ones. Gives `overflow` back if it cannot.
    pub(super) async fn make_room(
        &mut self,
        id: NodeId,
        policy: OnOverflow,
        call: &mut Call,
        overflow: Stop,
    ) -> Result<(), Stop> {
        let shown = call.view.shown().to_vec();
        let size = |entries: &[Entry]| {
            entries
                .iter()
                .map(|entry| entry.rendered().weight)
                .sum::<u64>()
        };
        let (half, mut behind) = (size(&shown) / 2, 0);
        let newer = shown.iter().rev().take_while(|entry| {
            behind += entry.rendered().weight;
            behind <= half
        });
        let keep = newer.count();
        let mut older = &shown[..shown.len() - keep];
        let request = shown.iter().rfind(|entry| entry.is_user());
        let can_go =
            |entry: &Entry| Some(entry) != request && !matches!(entry.body(), Body::Note { .. });
        if policy == OnOverflow::Fail || !older.iter().any(can_go) {
            return Err(overflow);
        }
        let mut summary = None;
        while policy == OnOverflow::Summarize && summary.is_none() && !older.is_empty() {
            match self.summarise(id, older).await {
                Err(stop) if stop.kind() == StopKind::ContextOverflow => {
                    older = &older[older.len().div_ceil(2)..]
                }
                written => summary = Some(written?),
            }
        }
        let trim = Entry::new(Body::Trim {
            agent: self.visit.agent.clone(),
            keep,
            summary,
        });
        self.entries.push(trim.clone());
        call.replace_view(View::of(&self.visit.agent, &[shown, vec![trim]].concat()));
        self.log.degrade(StopKind::ContextOverflow);
        Ok(())
    }
}
