//! Letting older turns go: from a conversation when its next turn begins, and from the view of an agent that is to
//! see less than that.

use std::sync::Arc;

use handoff_graph::NodeId;

use super::summary::{prompt_for_summary, summarise_what_fits};
use super::{Beginning, Branch};
use crate::base::content::cut;
use crate::base::stop::{Stop, StopDetail, StopKind};
use crate::conversation::transcript::{Body, Entry};
use crate::conversation::window::{
    AgentWindow, HistoryLimit, Older, is_summary, latest_within, summary_as_entry, tokens_of,
};
use crate::effects::{Aside, HistoryCut};
use crate::observe;
use crate::plan::history::summarizer;

/// Brings the conversation within the team's limit.
pub(super) async fn shorten_conversation(
    branch: &mut Branch<'_>,
    beginning: Beginning,
) -> Result<(), Stop> {
    if branch.plan.history.is_none()
        && !Aside::of_history(&branch.effects).is_recorded(&branch.effects)
    {
        return Ok(());
    }
    let entries = branch.conversation.entries.clone();
    let name = &branch.plan.graph().node(beginning.node).name;
    // The handoff to the active agent stays, since it has that one's payload and says what was kept from it.
    let is_to_active =
        |entry: &Entry| matches!(entry.body(), Body::Handoff { to, .. } if to == name);
    let handoff = entries
        .iter()
        .rposition(is_to_active)
        .filter(|_| beginning.was_handed_to);

    let turns = OlderTurns {
        reader: beginning.node,
        limit: branch.plan.history,
        entries: &entries,
        handoff,
    };
    if let Some(Gone {
        entries: dropped,
        summary,
    }) = turns.let_go(branch).await?
    {
        let handoff = handoff
            .filter(|&at| at < dropped)
            .map(|at| entries[at].clone());
        let lead = handoff.into_iter().chain(summary.map(summary_as_entry));
        branch.conversation.shorten(dropped, lead.collect());
    }
    Ok(())
}

/// Brings what an agent is `shown`, or else the transcript, within its own limit.
pub(super) async fn shorten_view(
    branch: &mut Branch<'_>,
    id: NodeId,
    shown: Option<&[Entry]>,
) -> Result<(), Stop> {
    let limit = branch.plan.nodes[id.index()].history;
    if limit.is_none() && !Aside::of_history(&branch.effects).is_recorded(&branch.effects) {
        return Ok(());
    }
    let name = &branch.plan.graph().node(id).name;
    let conversation = &branch.conversation;
    let entries = conversation
        .within_window(name, shown.unwrap_or(&conversation.entries))
        .into_owned();

    let turns = OlderTurns {
        reader: id,
        limit,
        entries: &entries,
        handoff: None,
    };
    if let Some(Gone {
        entries: dropped,
        summary,
    }) = turns.let_go(branch).await?
    {
        let turns = entries[dropped..].iter().filter(|entry| entry.is_user());
        let earlier_turns = turns.count().saturating_sub(1);
        branch.conversation.keep_window(
            name.clone(),
            AgentWindow {
                earlier_turns,
                summary,
            },
        );
    }
    Ok(())
}

struct OlderTurns<'a> {
    reader: NodeId,
    limit: Option<HistoryLimit>,
    entries: &'a [Entry],
    /// The position of the handoff that made the reader the active agent.
    handoff: Option<usize>,
}

struct Gone {
    /// How many of the first.
    entries: usize,
    summary: Option<Arc<str>>,
}

impl OlderTurns<'_> {
    async fn let_go(&self, branch: &mut Branch<'_>) -> Result<Option<Gone>, Stop> {
        let aside = Aside::of_history(&branch.effects);
        let recorded: Option<HistoryCut> = aside.recall(&branch.effects)?;
        let dropped = match (&recorded, self.limit) {
            (Some(cut), _) => cut.dropped.min(self.entries.len().saturating_sub(1)),
            (None, Some(limit)) => match limit.excess_in(self.entries) {
                Some(dropped)
                    if aside.is_open(&branch.effects) && self.can_go_on(branch, dropped) =>
                {
                    dropped
                }
                _ => return Ok(None),
            },
            (None, None) => return Ok(None),
        };

        let name = &branch.plan.graph().node(self.reader).name;
        let mut child = branch.fork(aside.branch_key(), self.entries[..dropped].to_vec());
        // The entry may be another by now.
        child.effects.act_for(
            aside
                .recorded_agent(&branch.effects)
                .as_ref()
                .unwrap_or(name),
        );
        let span = observe::history_span(&branch.effects.telemetry, name, dropped);
        child.effects.telemetry.replace_span(span);

        let summary = self.summary(&mut child, &aside, recorded, dropped).await;
        branch.join(child.finish(Ok(None)))?;
        Ok(Some(Gone {
            entries: dropped,
            summary: summary?,
        }))
    }

    /// Whether a call with the rest has room. If not, the turn will stop, and nothing should be lost for its sake.
    fn can_go_on(&self, branch: &Branch<'_>, dropped: usize) -> bool {
        let model = summarizer(branch.plan, self.reader);
        model.is_none_or(|model| has_room_for(branch, model, &self.entries[dropped..], 1))
    }

    /// Of the entries that `child` has. Where none can be made, the one among them stands.
    async fn summary(
        &self,
        child: &mut Branch<'_>,
        aside: &Aside,
        recorded: Option<HistoryCut>,
        dropped: usize,
    ) -> Result<Option<Arc<str>>, Stop> {
        let abandoned = aside.was_abandoned(&mut child.effects)?;
        let mut older = child.conversation.entries.clone();
        if self.handoff.is_some_and(|at| at < dropped) {
            // What an edge has kept from the reader must not reach it through a summary.
            older = child
                .shown_since_handoff(self.reader)
                .await?
                .unwrap_or(older);
        }
        let so_far = older
            .iter()
            .find(|entry| is_summary(entry))
            .map(Entry::text);

        let model = summarizer(child.plan, self.reader);
        let cut_made = recorded.unwrap_or_else(|| {
            let cut = self.cut_to_make(child, model, &older, dropped);
            aside.record(&child.effects, &cut);
            cut
        });
        let (Some(model), Some(tokens)) = (model, cut_made.summarised_tokens) else {
            return Ok(so_far);
        };
        if tokens < tokens_of(&older) {
            child.tally.degrade(StopKind::Cost);
        }

        let mut read = latest_within(&older, tokens);
        read.retain(|entry| !entry.rendered().parts.is_empty());
        let bytes = cut_made.summary_bytes;
        let failure = match (
            summarise_what_fits(child, model, &read, Some(bytes)).await,
            abandoned,
        ) {
            (_, Some(failure)) => failure,
            (Ok(summary), None) => {
                return Ok(summary
                    .map(|summary| cut(&summary, bytes).into())
                    .or(so_far));
            }
            (Err(stop), None) if would_recur(&stop) => stop,
            (Err(stop), None) => return Err(stop),
        };
        aside.abandon(&child.effects, &failure);
        child.tally.degrade(failure.kind());
        child.tally.errors.push(failure);
        Ok(so_far)
    }

    /// The summary reads as much as leaves the turn as much again to spend.
    fn cut_to_make(
        &self,
        child: &Branch<'_>,
        model: Option<usize>,
        older: &[Entry],
        dropped: usize,
    ) -> HistoryCut {
        let limit = self.limit.filter(|limit| limit.older == Older::Summarize);
        let summarised_tokens = limit.and(model).map(|model| {
            let mut tokens = tokens_of(older);
            while tokens > 0 && !has_room_for(child, model, &latest_within(older, tokens), 2) {
                tokens = tokens * 3 / 4;
            }
            tokens
        });
        HistoryCut {
            dropped,
            summarised_tokens,
            summary_bytes: limit.map_or(0, HistoryLimit::summary_bytes),
        }
    }
}

fn has_room_for(branch: &Branch<'_>, model: usize, entries: &[Entry], calls: u64) -> bool {
    branch
        .effects
        .has_room_for(&mut prompt_for_summary(model, entries), calls)
}

/// Whether every later turn would fail at the same summary, and so end the conversation.
fn would_recur(stop: &Stop) -> bool {
    matches!(
        stop.kind(),
        StopKind::Refusal | StopKind::Length | StopKind::NoProgress
    ) || stop.detail() == Some(StopDetail::Rejected)
}
