//! Making room for a call that does not fit its model's window, or a cap.

use handoff_graph::NodeId;

use super::Branch;
use super::summary::{prompt_for_summary, summarise_what_fits};
use crate::base::stop::{Stop, StopKind};
use crate::conversation::transcript::{Body, Entry};
use crate::conversation::view::View;
use crate::effects::{Aside, Means, Prompt, Room};
use crate::team::topology::{Node, OnOverflow};

/// A result is never cut to less than this.
const MIN_RESULT_BYTES: usize = 256;

/// Whether a smaller request might have been spared this stop.
pub(super) fn is_for_want_of_room(stop: &Stop) -> bool {
    matches!(
        stop.kind(),
        StopKind::ContextOverflow | StopKind::Cost | StopKind::Tokens
    )
}

/// Takes something out of the agent's view, for this turn and later ones. Gives the stop back if that would not help.
pub(super) async fn make_room(
    branch: &mut Branch<'_>,
    id: NodeId,
    prompt: &mut Prompt,
    stop: Stop,
) -> Result<(), Stop> {
    let node = branch.plan.graph().node(id);
    let mut shown = prompt.view.shown().to_vec();

    let aside = Aside::of_room(&branch.effects);
    let room = match aside.recall(&branch.effects)? {
        Some(recorded) => recorded,
        None => {
            let cause = stop.kind();
            let is_open = aside.is_open(&branch.effects);
            let means = match cause {
                _ if node.data.on_overflow == OnOverflow::Fail => None,
                // Release 93af803 knew no other means, and its stored runs go on as they went.
                StopKind::ContextOverflow if !is_open => older_half(node, &shown),
                StopKind::ContextOverflow => {
                    largest_result(&shown).or_else(|| older_half(node, &shown))
                }
                _ if is_open => within_budget(branch, id, prompt),
                _ => None,
            };
            let room = Room {
                cause,
                means: means.ok_or(stop)?,
            };
            if is_open {
                aside.record(&branch.effects, &room);
            }
            room
        }
    };

    let agent = node.name.clone();
    let entry = Entry::new(match room.means {
        Means::Cut(bytes) => Body::Cut { agent, bytes },
        Means::Trim { keep, summarised } => {
            let older = &shown[..shown.len().saturating_sub(keep)];
            let read = &older[older.len().saturating_sub(summarised)..];
            let summary = match branch.plan.summarizer(id) {
                Some(model) => summarise_what_fits(branch, model, read, None).await?,
                None => None,
            };
            Body::Trim {
                agent,
                keep,
                summary,
            }
        }
    });
    branch.conversation.entries.push(entry.clone());
    shown.push(entry);
    prompt.replace_view(View::of(&node.name, &shown));
    branch.tally.degrade(room.cause);
    Ok(())
}

/// Halves the results of a round of this turn that is more than half of the view. Without them it would be run again.
fn largest_result(shown: &[Entry]) -> Option<Means> {
    let weight = |entry: &Entry| entry.rendered().weight;
    let half = shown.iter().map(weight).sum::<u64>() / 2;
    let mut this_turn = shown.iter().rev().take_while(|entry| !entry.is_user());
    let round = this_turn.find(|entry| weight(entry) > half)?.round()?;
    let bytes = round.tools.iter().map(|tool| tool.result.len()).max()? / 2;
    (bytes >= MIN_RESULT_BYTES).then_some(Means::Cut(bytes))
}

fn older_half(node: &Node, shown: &[Entry]) -> Option<Means> {
    let keep = newer_half(shown);
    let older = &shown[..shown.len() - keep];

    let request = shown.iter().rfind(|entry| entry.is_user());
    let can_go =
        |entry: &Entry| Some(entry) != request && !matches!(entry.body(), Body::Note { .. });
    let summarised = match node.data.on_overflow {
        OnOverflow::Summarize => older.len(),
        _ => 0,
    };
    older
        .iter()
        .any(can_go)
        .then_some(Means::Trim { keep, summarised })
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

/// What brings the call, and any summary, within half of what is left each. Nothing if the request alone has no room.
fn within_budget(branch: &Branch<'_>, id: NodeId, prompt: &Prompt) -> Option<Means> {
    let node = branch.plan.graph().node(id);
    let shown = prompt.view.shown();
    let has_room = |keep: usize, calls: u64| {
        let agent = node.name.clone();
        let mut trimmed = shown.to_vec();
        trimmed.push(Entry::new(Body::Trim {
            agent,
            keep,
            summary: None,
        }));
        let mut smaller = prompt.with_view(View::of(&node.name, &trimmed));
        branch.effects.has_room_for(&mut smaller, calls)
    };
    if !has_room(0, 1) {
        return None;
    }
    if let Some(cut) = largest_result(shown) {
        return Some(cut);
    }

    let Means::Trim {
        mut keep,
        mut summarised,
    } = older_half(node, shown)?
    else {
        return None;
    };
    while keep > 0 && !has_room(keep, 2) {
        keep = newer_half(&shown[shown.len() - keep..]).min(keep - 1);
    }
    let older = &shown[..shown.len() - keep];
    if summarised > 0
        && let Some(model) = branch.plan.summarizer(id)
    {
        summarised = older.len();
        let summary = |count: usize| prompt_for_summary(model, &older[older.len() - count..]);
        while summarised > 0 && !branch.effects.has_room_for(&mut summary(summarised), 2) {
            summarised /= 2;
        }
    }
    Some(Means::Trim { keep, summarised })
}
