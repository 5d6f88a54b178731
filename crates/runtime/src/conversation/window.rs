//! Keeping a long conversation within a size, by letting its older turns go.
//!
//! Many go at once, so that requests begin alike for many turns after, and prompt caches hit.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::transcript::Entry;
use crate::base::content::Part;

/// A size must be the same for every model and in every drive, so it is estimated from bytes.
pub(crate) const BYTES_A_TOKEN: u64 = 4;
const TOKENS_A_FILE: u64 = 1500;
const SUMMARY_AUTHOR: &str = "(summary of earlier turns)";

/// The size within which a conversation is kept, and what becomes of the turns that do not fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HistoryLimit {
    pub(crate) max_tokens: u32,
    pub(crate) older: Older,
}

/// What becomes of the turns that a [`HistoryLimit`] lets go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Older {
    /// One model call folds them into the summary so far.
    #[default]
    Summarize,
    /// They are left out.
    Drop,
}

impl HistoryLimit {
    /// A turn that would begin with more than this, at four bytes a token, keeps only the latest third.
    pub fn new(max_tokens: u32) -> Self {
        Self {
            max_tokens,
            older: Older::default(),
        }
    }

    /// What becomes of the rest. By default it is summarised.
    pub fn older(self, older: Older) -> Self {
        Self { older, ..self }
    }

    /// How many of the first entries must go, if any. They are whole turns, and never the one under way.
    pub(crate) fn excess_in(self, entries: &[Entry]) -> Option<usize> {
        let max = u64::from(self.max_tokens);
        if tokens_of(entries) <= max {
            return None;
        }

        let mut starts = (0..entries.len()).rev().filter(|&at| entries[at].is_user());
        let mut kept_from = starts.next()?;
        let mut kept_tokens = tokens_of(&entries[kept_from..]);
        // The turn before this one is what a request most often refers to, so it may take more room.
        let mut room = max * 2 / 3;
        for start in starts {
            kept_tokens += tokens_of(&entries[start..kept_from]);
            if kept_tokens > room {
                return Some(kept_from);
            }
            kept_from = start;
            room = max / 3;
        }
        None
    }

    /// The most of a summary that is kept.
    pub(crate) fn summary_bytes(self) -> usize {
        (u64::from(self.max_tokens) * BYTES_A_TOKEN / 3) as usize
    }
}

pub(crate) fn tokens_of(entries: &[Entry]) -> u64 {
    let of_entry = |entry: &Entry| {
        let rendered = entry.rendered();
        let tools = entry.round().into_iter().flat_map(|round| &round.tools);
        let parts = rendered
            .parts
            .iter()
            .chain(tools.flat_map(|tool| &tool.parts));
        let files = parts.filter(|part| !matches!(part, Part::Text(_))).count();
        rendered.weight.div_ceil(BYTES_A_TOKEN) + files as u64 * TOKENS_A_FILE
    };
    entries.iter().map(of_entry).sum()
}

/// It reads as an agent's words, so that it is quoted, and an edge's filter sees its text.
pub(crate) fn summary_as_entry(summary: Arc<str>) -> Entry {
    Entry::said(SUMMARY_AUTHOR.into(), summary)
}

pub(crate) fn is_summary(entry: &Entry) -> bool {
    entry.author() == Some(SUMMARY_AUTHOR)
}

/// As many of the entries as have room in so many tokens: the summary so far, and then the latest.
pub(crate) fn latest_within(entries: &[Entry], mut tokens: u64) -> Vec<Entry> {
    let mut by_worth: Vec<usize> = (0..entries.len()).rev().collect();
    by_worth.sort_by_key(|&at| !is_summary(&entries[at]));

    let mut kept = Vec::new();
    for at in by_worth {
        if let Some(left) = tokens.checked_sub(tokens_of(&entries[at..=at])) {
            tokens = left;
            kept.push(at);
        }
    }
    kept.sort_unstable();
    kept.into_iter().map(|at| entries[at].clone()).collect()
}

/// What a turn has made of the conversation before it: `lead`, and then the last `kept` entries.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shortening {
    pub lead: Vec<Entry>,
    pub kept: usize,
}

impl Shortening {
    pub(crate) fn apply(&self, entries: &mut Vec<Entry>) {
        let dropped = entries.len().saturating_sub(self.kept);
        entries.splice(..dropped, self.lead.iter().cloned());
    }
}

/// How much of the conversation one agent sees, where that is less than the team keeps.
///
/// It counts back from the request, so it means the same on every branch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct AgentWindow {
    pub earlier_turns: usize,
    /// Of the turns before those.
    pub summary: Option<Arc<str>>,
}

impl AgentWindow {
    pub(crate) fn view_of<'a>(&self, entries: &'a [Entry]) -> Cow<'a, [Entry]> {
        let mut starts = (0..entries.len()).rev().filter(|&at| entries[at].is_user());
        match (starts.nth(self.earlier_turns), starts.next()) {
            (Some(first_kept), Some(_older)) => {
                let summary = self.summary.clone().map(summary_as_entry);
                let kept = entries[first_kept..].iter().cloned();
                summary.into_iter().chain(kept).collect()
            }
            // Nor is the summary shown, since an edge may have kept those turns from the agent.
            _ => entries.into(),
        }
    }
}
