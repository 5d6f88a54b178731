//! Stored routes as cases for an evaluation.

use handoff_runtime::timeline::Timeline;
use handoff_runtime::{ChosenBy, RunStatus, StoreError, StoreErrorKind};
use handoff_store::{Filter, Pages, Store, timeline_of};

use crate::cases::{Case, Cases};

impl Cases {
    /// The requests of the latest runs that match, at most `limit`, each with the agent that its entry chose, or
    /// should have chosen by a correction.
    ///
    /// It leaves out forks, later turns of a conversation, and runs that ended before their entry had chosen.
    pub async fn of_runs(store: &Store, filter: &Filter, limit: u32) -> Result<Self, StoreError> {
        let limit = limit as usize;
        let mut list = Vec::new();
        let mut pages = Pages::of(store, filter);
        while list.len() < limit
            && let Some(page) = pages.next().await?
        {
            for summary in page {
                if list.len() == limit || summary.is_erased() || summary.forked_from().is_some() {
                    continue;
                }
                match store.run(summary.run_id(), None).await {
                    Ok(run) => list.extend(case_of(timeline_of(&run), list.len() as u64 + 1)),
                    // It has been pruned since.
                    Err(error) if error.kind() == StoreErrorKind::NotFound => {}
                    Err(error) => return Err(error),
                }
            }
        }
        let source = "the stored runs".into();
        Ok(Self { source, list })
    }

    /// As [`Cases::parse`] reads them.
    pub fn to_json_lines(&self) -> String {
        let line = |case: &Case| {
            serde_json::json!({"input": case.input, "expect": case.expect}).to_string() + "\n"
        };
        self.list.iter().map(line).collect()
    }
}

fn case_of(run: &Timeline, line: u64) -> Option<Case> {
    if run.has_context || run.input.trim().is_empty() {
        return None;
    }
    let mut visits = run.visits.iter().filter(|visit| !visit.is_in_guardrail);
    let entry = visits.next()?;
    let mut handoffs = visits.filter_map(|visit| visit.handoff.as_ref());
    let chosen = handoffs.find(|handoff| {
        *handoff.from() == *entry.agent
            && !matches!(handoff.chosen_by(), ChosenBy::Fixed | ChosenBy::Code)
    });

    let mut corrections = run.corrections.iter();
    let correction = corrections.find(|correction| correction.from() == Some(&entry.agent));

    let expect = match chosen {
        _ if let Some(correction) = correction => {
            Some(correction.to().to_owned()).filter(|to| **to != *entry.agent)
        }
        // Its edge for when it is unsure is a router's way of choosing no agent.
        Some(handoff) if handoff.chosen_by() == ChosenBy::Unsure => None,
        Some(handoff) => Some(handoff.to().into()),
        None if run.summary.status() == RunStatus::Completed && has_choice(run) => None,
        None => return None,
    };
    let input = run.input.clone();
    Some(Case {
        line,
        input,
        expect,
    })
}

fn has_choice(run: &Timeline) -> bool {
    let mut edges = run.outline.edges.iter();
    edges.any(|&(from, _, kind)| from == run.outline.entry && kind.is_offered())
}
