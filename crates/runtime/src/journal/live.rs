//! The visits of a run that another process drives, from its rows as they are written.

use serde::Deserialize;

use super::backend::StoreError;
use super::content_store::{damaged, parse};
use crate::base::Name;
use crate::base::key::{branch_of, in_order};
use crate::report::Handoff;
use crate::report::event::Event;

/// The rows of one piece of news in the order of their keys, in which a visit comes before all that is inside it.
pub(crate) fn in_step_order(rows: &[(String, String)]) -> Vec<&(String, String)> {
    let mut rows: Vec<_> = rows.iter().collect();
    rows.sort_by_cached_key(|(key, _)| in_order(key));
    rows
}

/// Turns new rows into events. Visits are numbered as they come, so each is told of once however branches interleave.
#[derive(Default)]
pub(crate) struct LiveVisits {
    count: u32,
    open: Vec<OpenVisit>,
}

struct OpenVisit {
    branch: String,
    number: u32,
    agent: Name,
    depth: u32,
}

impl LiveVisits {
    /// Reads only what needs none of the run's content.
    pub(crate) fn read(&mut self, key: &str, row: &str) -> Result<Vec<Event>, StoreError> {
        let row = parse(row)?;
        let branch = branch_of(key);

        if let Some(visit) = row["event"].get("visit") {
            let agent = Name::deserialize(&row["agent"]).map_err(damaged)?;
            let handoff =
                Option::<Box<Handoff>>::deserialize(&visit["handoff"]).map_err(damaged)?;
            return Ok(self.begin(branch, agent, handoff));
        }

        // No row says that a visit is over. But a whole reply that calls nothing is, as a rule, its answer.
        let reply = &row["event"]["call"]["reply"];
        let calls_nothing = reply["calls"].as_array().is_none_or(Vec::is_empty);
        let has_text = !matches!(reply["text"].as_str(), None | Some(""));
        let is_whole = reply
            .get("finish")
            .is_none_or(|finish| finish == "complete");
        if calls_nothing && has_text && is_whole {
            return Ok(self.finish_under(branch));
        }
        Ok(Vec::new())
    }

    fn begin(&mut self, branch: &str, agent: Name, handoff: Option<Box<Handoff>>) -> Vec<Event> {
        let mut events = self.finish_under(branch);

        // A composite's child is as deep as the composite.
        let outer = self
            .open
            .iter()
            .rfind(|open| branch.starts_with(&open.branch));
        let depth = match &handoff {
            Some(handoff) => handoff.depth,
            None => outer.map_or(0, |outer| outer.depth),
        };
        self.count += 1;

        events.extend(handoff.map(Event::Handoff));
        events.push(Event::AgentStarted {
            visit: self.count,
            agent: agent.clone(),
            depth,
        });
        self.open.push(OpenVisit {
            branch: branch.into(),
            number: self.count,
            agent,
            depth,
        });
        events
    }

    /// Ends the visits of this branch and of those under it, innermost first. The empty name is the whole run's.
    pub(crate) fn finish_under(&mut self, branch: &str) -> Vec<Event> {
        let finished = self
            .open
            .extract_if(.., |open| open.branch.starts_with(branch));
        let finished: Vec<OpenVisit> = finished.collect();
        let event = |visit: OpenVisit| Event::AgentFinished {
            visit: visit.number,
            agent: visit.agent,
        };
        finished.into_iter().rev().map(event).collect()
    }
}
