//! The journal of a run that has a store: what each effect came to, by its place in the run.
//!
//! A run that finds an effect's outcome here takes it instead of doing the work again. Before a resumed run does
//! anything new, it is checked: it runs once over the record alone, and must come to every row.
//!
//! A run that goes on under another topology begins a new generation. Older rows are then its past, which is restored
//! and no longer compared.

pub(crate) mod backend;
pub(crate) mod choices;
mod content_store;
mod cut_turn;
mod ending;
mod fork;
mod format;
pub(crate) mod live;
mod opening;
mod request_digest;
mod rows;
pub mod timeline;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use self::backend::{Lease, Ledger, Routing, Write, Written};
use self::content_store::ContentStore;
pub use self::cut_turn::history_after_cut_turn;
pub use self::fork::FRONT_LABEL;
pub use self::format::balance::{StoredBalance, StoredCaps};
pub(crate) use self::format::code;
pub use self::format::correction::Correction;
pub(crate) use self::format::limits::StoredLimits;
pub(crate) use self::format::mark::Mark;
use self::format::mark::StoredOutput;
pub(crate) use self::format::row::{
    AskedRow, CallRow, Layout, Record, RecordKind, RequestDigest, Row, ToolRow,
};
pub use self::format::run::OnChange;
pub(crate) use self::format::source::StoredSource;
use self::format::sparse;
pub use self::format::sparse::stored_summary;
pub use self::format::summary::{
    EdgeUse, ForkPoint, RunStatus, RunSummary, SummaryFields, add_edge_use, summary_fields,
    summary_of,
};
use self::opening::Amendment;
pub(crate) use self::opening::{Intent, Storage, Submission};
pub(crate) use self::request_digest::Asked;
pub(crate) use self::rows::Rows;
use crate::base::Name;
use crate::base::approval::Decision;
use crate::base::content::shell_word;
use crate::base::key::{self, Key};
use crate::base::stop::{Stop, StopKind};
use crate::base::usage::Usage;
use crate::conversation::Gains;
use crate::conversation::outputs::Output;
use crate::conversation::transcript::Entry;

pub(crate) struct Journal {
    /// What earlier drives wrote.
    recorded: Rows,
    generation: AtomicU32,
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
    /// Each with the key of its row.
    differences: Vec<(String, String)>,
    /// What the first write of a resume changes.
    amendment: Option<Box<Amendment>>,
    /// That of the topology under which this drive is.
    version: Option<String>,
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

    /// What earlier drives wrote. To read a row here is not to come to it.
    pub(crate) fn rows(&self) -> &Rows {
        &self.recorded
    }

    /// How many changes of topology the run has crossed.
    pub(crate) fn generation(&self) -> u32 {
        self.generation.load(Ordering::Relaxed)
    }

    /// Whether this row was written before the run's latest change of topology.
    pub(crate) fn is_past(&self, key: &str) -> bool {
        let generation = self.generation();
        generation > 0
            && self
                .recorded
                .get(key)
                .is_some_and(|row| row.generation < generation)
    }

    /// Those rows, of this key's branch and of the branches under it, in order.
    pub(crate) fn past_in(&self, key: &Key) -> Vec<(&String, &Row)> {
        let generation = self.generation();
        if generation == 0 {
            return Vec::new();
        }
        let mut rows = self.recorded.in_order(key);
        rows.retain(|(_, row)| row.generation < generation);
        rows
    }

    /// For how long the run has been driven, over all its drives.
    pub(crate) fn elapsed(&self) -> Duration {
        self.earlier_time + self.opened_at.elapsed()
    }

    /// Whether the visit that is at `key` went on to make another call under these instructions.
    pub(crate) fn has_later_call(&self, key: &Key, instructions: &str) -> bool {
        let branch = self.recorded.in_branch(key);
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
        self.mark_read(key);
        Ok(Some(&row.event))
    }

    /// Counts a row as reached.
    pub(crate) fn mark_read(&self, key: &str) {
        self.state.lock().unread.remove(key);
    }

    pub(crate) fn is_unread(&self, key: &str) -> bool {
        self.state.lock().unread.contains(key)
    }

    /// Forgets what a pass over the record has come to, for another.
    pub(crate) fn rewind(&self) {
        let effects = self.recorded.iter();
        let effects = effects.filter(|(_, row)| row.kind() != RecordKind::Mark);
        let mut state = self.state.lock();
        state.unread = effects.map(|(key, _)| key.clone()).collect();
        state.differences.clear();
    }

    /// For how long earlier drives worked on the steps after `first`, up to `last`.
    pub(crate) fn time_between(&self, first: &Key, last: &Key) -> Duration {
        let rows = self
            .recorded
            .in_branch(first)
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
        match self.recorded.record("1")? {
            Record::Visit { traceparent, .. } => traceparent.as_deref(),
            _ => None,
        }
    }

    /// Notes a difference between the run and its record, and gives the stop for it.
    pub(crate) fn diverge(&self, key: &str, difference: &str) -> Stop {
        let noted = (key.into(), difference.into());
        self.state.lock().differences.push(noted);
        self.mismatch(difference)
    }

    fn mismatch(&self, difference: &str) -> Stop {
        let run = self.summary.run_id();
        let advice = if self.lease.is_some() {
            format!(
                "undo that change, or type `handoff resume {} --on-change continue` to go on under the new topology, \
                 or `--on-change pinned` to finish under the old one (in Rust, `Resume::on_change`)",
                shell_word(run)
            )
        } else {
            "undo that change, or start a new run".into()
        };
        let message = format!("run `{run}` does not match its record: {difference}; {advice}");
        Stop::new(StopKind::Diverged, message)
    }

    /// The first difference that a pass over the record met, or else the first row that `matters` and that it never came to.
    fn first_difference(&self, matters: impl Fn(&str, &Row) -> bool) -> Option<String> {
        let state = self.state.lock();
        let differences = state.differences.iter();
        if let Some((_, difference)) = differences.min_by_key(|(key, _)| key::in_order(key)) {
            return Some(difference.clone());
        }
        let unread = state.unread.iter();
        let (_, row) = unread
            .filter_map(|key| Some((key, self.recorded.get(key)?)))
            .filter(|(key, row)| matters(key, row))
            .min_by_key(|(key, _)| key::in_order(key))?;
        let missed = row.kind().words(&row.agent);
        Some(format!("the run no longer comes to {missed}"))
    }

    /// After a pass over the record, fails unless all since the latest change of topology was found as it was.
    pub(crate) fn check_matches(&self) -> Result<(), Stop> {
        match self.first_difference(|_, row| row.generation == self.generation()) {
            Some(difference) => Err(self.mismatch(&difference)),
            None => Ok(()),
        }
    }

    /// After such a pass under a new topology, fails if work of the past has no place in it, and so might be done again.
    pub(crate) fn check_placed(&self) -> Result<(), Stop> {
        let is_work = |key: &str, row: &Row| match row.kind() {
            RecordKind::Tool(_) => true,
            RecordKind::Visit => !key::is_in_guardrail(key),
            _ => false,
        };
        let Some(difference) = self.first_difference(is_work) else {
            return Ok(());
        };
        let run = self.summary.run_id();
        let message = match self.summary.forked_from() {
            Some((original, _)) => format!(
                "the fork of run `{original}` has no place in this topology: {difference}; \
                 undo that change, or fork at an earlier visit"
            ),
            None => format!(
                "run `{run}` has no place in this topology: {difference}; \
                 undo that change, or type `handoff resume {0} --on-change pinned` to finish under the old topology, \
                 or `handoff fork {0} --at N` to start again from an earlier visit",
                shell_word(run)
            ),
        };
        Err(Stop::new(StopKind::Diverged, message))
    }

    pub(crate) fn keep_mark(&self, gains: Gains, answer: Option<&Output>) -> Box<Mark> {
        let contents = &mut self.state.lock().contents;
        let mut mark = Box::new(Mark::of(gains, contents));
        mark.answer = answer.map(|answer| StoredOutput::of(answer, contents));
        mark
    }

    /// What [`Self::keep_mark`] was given.
    pub(crate) fn read_mark(&self, mark: &Mark) -> Result<(Gains, Option<Output>), Stop> {
        let contents = &self.state.lock().contents;
        let answer = mark.answer.as_ref().map(|answer| answer.restored(contents));
        Ok((mark.gains(contents)?, answer.transpose()?))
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
            generation: self.generation(),
            event,
        };
        (key, state.contents.pack(&sparse::row(&row)))
    }

    /// Adds a row to the next write.
    pub(crate) fn note(&self, key: String, agent: &Name, took: Duration, event: Record) {
        add_by_model(&mut self.state.lock().usage_by_model, &event);
        let row = self.row(key, agent, took, event);
        self.state.lock().unsent.rows.push(row);
    }

    /// Adds it to the next write.
    pub(crate) fn note_routing(&self, routing: Routing) {
        self.state.lock().unsent.routings.push(routing);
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
            if let Some(amendment) = state.amendment.take() {
                write.amended = Some((amendment.source, state.contents.pack(&amendment.request)));
            }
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
