//! Asking a model for a summary, and the one for `context: summary`.

use std::sync::Arc;

use handoff_graph::NodeId;

use super::Branch;
use super::hosted::keep_findings;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::summary::{SUMMARISE, view_of};
use crate::conversation::transcript::Entry;
use crate::effects::{Prompt, RecordedSummary};
use crate::plan::CORRECTIONS;

/// Twice what a word takes as a rule, so that a summary which runs over is still not cut.
const BYTES_A_WORD: usize = 12;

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

    let entries = match branch.effects.recorded_summary()? {
        RecordedSummary::Skipped => return Ok(None),
        RecordedSummary::Unknown if seen.len() <= 1 => return Ok(None),
        RecordedSummary::Written(shown) if shown == view_of(&whole).shown() => whole,
        RecordedSummary::Unknown | RecordedSummary::Begun | RecordedSummary::Written(_) => seen,
    };
    let Some(model) = branch.plan.summarizer(sender) else {
        return Err(branch.no_model_stop());
    };
    summarise(branch, prompt_for_summary(model, &entries))
        .await
        .map(Some)
}

/// A summary of the entries, or of their later half where the summariser's window is too short as well, and so on.
///
/// With `max_bytes`, the model is asked to keep well within that.
pub(super) async fn summarise_what_fits(
    branch: &mut Branch<'_>,
    model: usize,
    mut entries: &[Entry],
    max_bytes: Option<usize>,
) -> Result<Option<Arc<str>>, Stop> {
    while !entries.is_empty() {
        let mut prompt = prompt_for_summary(model, entries);
        if let Some(bytes) = max_bytes {
            let words = (bytes / BYTES_A_WORD).max(1);
            prompt.view.tell(format!("Use at most {words} words."));
        }
        match summarise(branch, prompt).await {
            Err(stop) if stop.kind() == StopKind::ContextOverflow => {
                entries = &entries[entries.len().div_ceil(2)..];
            }
            written => return written.map(Some),
        }
    }
    Ok(None)
}

pub(super) fn prompt_for_summary(model: usize, entries: &[Entry]) -> Prompt {
    let mut prompt = Prompt::new(model, SUMMARISE.into(), view_of(entries));
    prompt.is_aside = true;
    prompt
}

/// The agent that has control pays for it.
async fn summarise(branch: &mut Branch<'_>, mut prompt: Prompt) -> Result<Arc<str>, Stop> {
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
