//! The journal of a run that has a store: what each effect came to, by its place in the run.
//!
//! A run that finds an effect's outcome here takes it instead of doing the work again. Before a resumed run does
//! anything new, it is checked: it runs once over the record alone, and must come to every row.

pub(crate) mod backend;
mod content_store;
mod ending;
mod format;
pub(crate) mod live;
mod opening;
mod request_digest;
pub mod timeline;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use self::backend::{Lease, Ledger, Write, Written};
use self::content_store::ContentStore;
pub use self::format::balance::{StoredBalance, StoredCaps};
pub(crate) use self::format::code;
pub(crate) use self::format::limits::StoredLimits;
pub(crate) use self::format::row::{
    AskedRow, CallRow, Layout, Record, RecordKind, RequestDigest, Row, ToolRow,
};
pub use self::format::summary::{
    EdgeUse, RunStatus, RunSummary, SummaryFields, add_edge_use, summary_fields, summary_of,
};
pub(crate) use self::opening::{Intent, Storage, Submission};
pub(crate) use self::request_digest::Asked;
use crate::base::Name;
use crate::base::approval::Decision;
use crate::base::key::{self, Key};
use crate::base::stop::{Stop, StopKind};
use crate::base::usage::Usage;
use crate::conversation::transcript::Entry;

pub(crate) struct Journal {
    /// What earlier drives wrote.
    recorded: BTreeMap<String, Row>,
    decisions: HashMap<String, Decision>,
    /// Nothing in a replay.
    lease: Option<Box<dyn Lease>>,
    summary: RunSummary,
    /// For how long earlier drives ran.
    earlier_time: Duration,
    opened_at: Instant,
    state: Mutex<State>,
}

struct State {
    has_written: bool,
    contents: ContentStore,
    /// What has no effect outside the run waits here for the next write that has.
    unsent: Write,
    /// Those that have had control in this drive.
    agents: HashSet<Name>,
    /// The recorded rows that the run has not come to yet.
    unread: BTreeSet<String>,
    divergences: Vec<(String, Stop)>,
    /// Of the calls that have ended, in all drives.
    usage_by_model: BTreeMap<String, Usage>,
}

/// Adds what a row's call used to its model's total. A tool with a `cost` counts as the model `tool:NAME`.
fn add_by_model(totals: &mut BTreeMap<String, Usage>, record: &Record) {
    match record {
        Record::Call(call) if call.usage.calls() > 0 => {
            *totals.entry(call.model.clone()).or_default() += call.usage
        }
        Record::Tool(tool) => {
            if let Some(fee) = tool.usage {
                *totals.entry(format!("tool:{}", tool.name)).or_default() += fee;
            }
        }
        _ => {}
    }
}

fn milliseconds(time: Duration) -> u64 {
    crate::base::amount::narrow(time.as_millis())
}

impl Journal {
    pub(crate) fn summary(&self) -> &RunSummary {
        &self.summary
    }

    pub(crate) fn has_record(&self) -> bool {
        !self.recorded.is_empty()
    }

    /// Whether the run is past what earlier drives did.
    pub(crate) fn has_caught_up(&self) -> bool {
        !self.has_record() || self.state.lock().has_written
    }

    /// The rows of this key's branch, and of the branches under it.
    fn rows_in_branch<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = (&'a String, &'a Row)> {
        self.recorded
            .range(key.branch.to_string()..)
            .take_while(|(row, _)| row.starts_with(&*key.branch))
    }

    /// For how long the run has been driven, over all its drives.
    pub(crate) fn elapsed(&self) -> Duration {
        self.earlier_time + self.opened_at.elapsed()
    }

    /// The row at `key`, without counting it as reached.
    pub(crate) fn peek(&self, key: &str) -> Option<&Record> {
        self.recorded.get(key).map(|row| &row.event)
    }

    /// The numbers of the recorded attempts at a model call, in order. One that the rate limiter turned away has no row.
    pub(crate) fn attempts(&self, key: &Key) -> Vec<u32> {
        let prefix = format!("{key}#");
        let rows = self.recorded.range(prefix.clone()..);
        let suffixes = rows.map_while(|(row, _)| row.strip_prefix(&prefix));
        let mut numbers: Vec<u32> = suffixes.filter_map(|number| number.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// The recorded attempt at a model call that first drew a reply.
    pub(crate) fn answered(&self, key: &Key) -> Option<&CallRow> {
        self.attempts(key)
            .into_iter()
            .find_map(|number| match self.peek(&key.attempt(number))? {
                Record::Call(call) if call.answer().is_some() => Some(&**call),
                _ => None,
            })
    }

    /// Whether the visit that is at `key` went on to make another call under these instructions.
    pub(crate) fn has_later_call(&self, key: &Key, instructions: &str) -> bool {
        let branch = self.rows_in_branch(key);
        let mut later: Vec<_> = branch.filter(|(row, _)| key.is_before(row)).collect();
        later.sort_by_cached_key(|(row, _)| key::in_order(row));

        let state = self.state.lock();
        let events = later.into_iter().map(|(_, row)| &row.event);
        events
            .take_while(|event| !matches!(event, Record::Visit { .. }))
            .any(|event| match event {
                Record::Call(call) => state
                    .contents
                    .get::<String>(&call.digest.instructions)
                    .is_ok_and(|then| then == instructions),
                _ => false,
            })
    }

    /// The row at `key`, which must be the record of this same effect.
    pub(crate) fn recall(
        &self,
        key: &str,
        agent: &str,
        what: RecordKind<'_>,
    ) -> Result<Option<&Record>, Stop> {
        let Some(row) = self.recorded.get(key) else {
            return Ok(None);
        };
        if (&*row.agent, row.kind()) != (agent, what) {
            let (now, then) = (what.words(agent), row.kind().words(&row.agent));
            return Err(self.diverge(
                key,
                &format!("the run now comes to {now}, where it came to {then}"),
            ));
        }
        self.state.lock().unread.remove(key);
        Ok(Some(&row.event))
    }

    /// Whether earlier drives got into the branch of these keys.
    pub(crate) fn has_entered(&self, keys: &Key) -> bool {
        self.rows_in_branch(keys).next().is_some()
    }

    /// Whether earlier drives did anything at a later step of this key's branch.
    pub(crate) fn has_gone_past(&self, key: &Key) -> bool {
        self.rows_in_branch(key)
            .any(|(row, _)| key.is_passed_by(row))
    }

    /// For how long earlier drives worked on the steps after `first`, up to `last`.
    pub(crate) fn time_between(&self, first: &Key, last: &Key) -> Duration {
        let rows = self
            .rows_in_branch(first)
            .filter(|(key, _)| first.leads_to(last, key))
            .map(|(_, row)| (row.at, row.at.saturating_add(row.took)));
        let span = rows.reduce(|(from, to), (start, end)| (from.min(start), to.max(end)));
        Duration::from_millis(span.map_or(0, |(from, to)| to - from))
    }

    pub(crate) fn decision(&self, id: &str) -> Option<&Decision> {
        self.decisions.get(id)
    }

    /// The trace that the run's first drive began.
    pub(crate) fn traceparent(&self) -> Option<&str> {
        match self.peek("1")? {
            Record::Visit { traceparent, .. } => traceparent.as_deref(),
            _ => None,
        }
    }

    pub(crate) fn diverge(&self, key: &str, difference: &str) -> Stop {
        let message = format!(
            "run `{}` does not match its record: {difference}; undo that change, or start a new run",
            self.summary.run_id()
        );
        let stop = Stop::new(StopKind::Diverged, message);
        self.state
            .lock()
            .divergences
            .push((key.into(), stop.clone()));
        stop
    }

    /// Fails with the first difference that a run over the record met, or else the first row that it never came to.
    pub(crate) fn check_matches(&self) -> Result<(), Stop> {
        let state = self.state.lock();
        let divergences = state.divergences.iter();
        if let Some((_, stop)) = divergences.min_by_key(|(key, _)| key::in_order(key)) {
            return Err(stop.clone());
        }
        let first_unread = state.unread.iter().min_by_key(|key| key::in_order(key));
        let Some(key) = first_unread.cloned() else {
            return Ok(());
        };
        drop(state);

        let row = &self.recorded[&key];
        let missed = row.kind().words(&row.agent);
        Err(self.diverge(&key, &format!("the run no longer comes to {missed}")))
    }

    pub(crate) fn keep_list(&self, entries: &[Entry]) -> String {
        self.state.lock().contents.keep_list(entries)
    }

    pub(crate) fn list(&self, last: &str) -> Result<Vec<Entry>, Stop> {
        Ok(self.state.lock().contents.list(last)?)
    }

    /// A row for something that began `took` ago.
    pub(crate) fn row(
        &self,
        key: String,
        agent: &Name,
        took: Duration,
        event: Record,
    ) -> (String, String) {
        let at = milliseconds(self.elapsed().saturating_sub(took));
        let mut state = self.state.lock();
        if matches!(event, Record::Visit { .. }) && state.agents.insert(agent.clone()) {
            state.unsent.agents.push(agent.to_string());
        }
        let row = Row {
            agent: agent.clone(),
            at,
            took: milliseconds(took),
            event,
        };
        (key, state.contents.pack(&row))
    }

    /// Adds a row to the next write.
    pub(crate) fn note(&self, key: String, agent: &Name, took: Duration, event: Record) {
        add_by_model(&mut self.state.lock().usage_by_model, &event);
        let row = self.row(key, agent, took, event);
        self.state.lock().unsent.rows.push(row);
    }

    /// Writes all that has been noted, and `ledger` with it.
    pub(crate) async fn write(&self, ledger: Option<Ledger>) -> Result<Written, Stop> {
        self.send(|write| write.ledger = ledger).await
    }

    /// Takes back the row that began a tool.
    pub(crate) async fn withdraw(&self, key: String) -> Result<Written, Stop> {
        self.send(|write| write.withdrawn = Some(key)).await
    }

    async fn send(&self, complete: impl FnOnce(&mut Write)) -> Result<Written, Stop> {
        let Some(lease) = &self.lease else {
            return Ok(Written::default());
        };
        // Sent under the lock, so that no write overtakes one that holds a piece which it names.
        let written = {
            let mut state = self.state.lock();
            let mut write = std::mem::take(&mut state.unsent);
            write.content = std::mem::take(&mut state.contents.unsent);
            state.has_written = true;
            complete(&mut write);
            lease.write(write)
        };
        Ok(written.await?)
    }

    /// Leaves the run as it was found.
    pub(crate) async fn release(&self) {
        if let Some(lease) = &self.lease {
            // If this fails, the store goes on trying by itself.
            let _ = lease.release().await;
        }
    }
}
