//! Summaries for `context: summary`, and making room when a conversation outgrows its model.

use std::sync::Arc;

use handoff_graph::NodeId;

use super::Branch;
use super::hosted::keep_findings;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::summary::{SUMMARISE, view_of};
use crate::conversation::transcript::{Body, Entry};
use crate::conversation::view::View;
use crate::effects::{Prompt, RecordedSummary};
use crate::plan::CORRECTIONS;
use crate::team::topology::OnOverflow;

/// A summary of what the sender has `seen`, for the handoff that ends the transcript. A lone request needs none.
///
/// Release 93af803 summarised the `whole` transcript instead, and its stored runs go on as they went.
pub(super) async fn summary_for_handoff(
    branch: &mut Branch<'_>,
    sender: NodeId,
    seen: &[Entry],
    whole: &[Entry],
) -> Result<Option<Arc<str>>, Stop> {
    let handoff = branch.conversation.entries.last();
    let worth_telling = |entries: &[Entry]| -> Vec<Entry> {
        let is_told =
            |entry: &&Entry| !entry.rendered().parts.is_empty() && Some(*entry) != handoff;
        entries.iter().filter(is_told).cloned().collect()
    };
    let seen = worth_telling(seen);
    let whole = worth_telling(whole);

    let recorded = match branch.effects.lookahead() {
        Some(lookahead) => lookahead.summary()?,
        None => RecordedSummary::Unknown,
    };
    let entries = match recorded {
        RecordedSummary::Skipped => return Ok(None),
        RecordedSummary::Unknown if seen.len() <= 1 => return Ok(None),
        RecordedSummary::Written(shown) if shown == view_of(&whole).shown() => whole,
        RecordedSummary::Unknown | RecordedSummary::Begun | RecordedSummary::Written(_) => seen,
    };
    summarise(branch, sender, &entries).await.map(Some)
}

/// Takes the older half out of the agent's view, for this turn and later ones. Gives `overflow` back if it cannot.
pub(super) async fn make_room(
    branch: &mut Branch<'_>,
    id: NodeId,
    prompt: &mut Prompt,
    overflow: Stop,
) -> Result<(), Stop> {
    let node = branch.plan.graph().node(id);
    let mut shown = prompt.view.shown().to_vec();
    let keep = newer_half(&shown);
    let older = &shown[..shown.len() - keep];

    let request = shown.iter().rfind(|entry| entry.is_user());
    let can_go =
        |entry: &Entry| Some(entry) != request && !matches!(entry.body(), Body::Note { .. });
    if node.data.on_overflow == OnOverflow::Fail || !older.iter().any(can_go) {
        return Err(overflow);
    }

    let summary = match node.data.on_overflow {
        OnOverflow::Summarize => summarise_what_fits(branch, id, older).await?,
        _ => None,
    };
    let trim = Entry::new(Body::Trim {
        agent: node.name.clone(),
        keep,
        summary,
    });
    branch.conversation.entries.push(trim.clone());
    shown.push(trim);
    prompt.replace_view(View::of(&node.name, &shown));
    branch.tally.degrade(StopKind::ContextOverflow);
    Ok(())
}

/// How many of the latest entries are within half the size of them all.
fn newer_half(entries: &[Entry]) -> usize {
    let weights = entries.iter().map(|entry| entry.rendered().weight);
    let half = weights.clone().sum::<u64>() / 2;
    let mut kept = 0;
    let fitting = weights.rev().take_while(|weight| {
        kept += weight;
        kept <= half
    });
    fitting.count()
}

/// A summary of the entries, or of their later half where the summariser's window is too short as well, and so on.
async fn summarise_what_fits(
    branch: &mut Branch<'_>,
    id: NodeId,
    mut entries: &[Entry],
) -> Result<Option<Arc<str>>, Stop> {
    while !entries.is_empty() {
        match summarise(branch, id, entries).await {
            Err(stop) if stop.kind() == StopKind::ContextOverflow => {
                entries = &entries[entries.len().div_ceil(2)..];
            }
            written => return written.map(Some),
        }
    }
    Ok(None)
}

/// The agent that has control pays for it.
async fn summarise(
    branch: &mut Branch<'_>,
    id: NodeId,
    entries: &[Entry],
) -> Result<Arc<str>, Stop> {
    let Some(model) = branch.plan.summarizer(id) else {
        return Err(branch.no_model_stop());
    };
    let mut prompt = Prompt::new(model, SUMMARISE.into(), view_of(entries));
    prompt.is_aside = true;

    for _ in 0..=CORRECTIONS {
        let plan = branch.plan;
        let mut reply = branch.evaluator().ask_model(plan, &mut prompt).await?;
        keep_findings(branch, &prompt, &mut reply);
        if !reply.text.trim().is_empty() {
            return Ok(reply.text);
        }
    }
    let message = format!(
        "the summary for `{}` came back empty three times; use another model or context policy",
        branch.agent()
    );
    Err(Stop::new(StopKind::NoProgress, message))
}
