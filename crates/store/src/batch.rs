//! The statements of one group commit. There are about as many for a hundred writes as for one.
//!
//! It locks runs, then outages, then blobs, then sessions, and pools last, so that their rows are locked for as short a time as can be.
//! A new turn has its session first, and so never waits for a run. PostgreSQL breaks any rarer circle after a second.

use std::collections::HashMap;

use handoff_runtime::internal::store::{
    Draw, Errand, Hold, Ledger, NewHold, Settlement, Written, store_error, stored_summary,
};
use handoff_runtime::{StoreError, StoreErrorKind};
use indexmap::IndexMap;

use crate::commit::Change;
use crate::database::Database;
use crate::fault::Fault;
use crate::routers::routings;
use crate::sql::{Sql, statement};
use crate::{content, outages, pools};

/// A write whose lease stands, and what has come of it so far.
pub(crate) struct Entry<'a> {
    pub change: &'a Change,
    pub written: Written,
}

impl<'a> Entry<'a> {
    pub(crate) fn run(&self) -> &'a str {
        &self.change.tenure.run
    }

    pub(crate) fn pools(&self) -> &'a [Draw] {
        self.change.write.ledger.as_ref().map_or(&[], Ledger::pools)
    }

    /// The hold that begins a call or a tool, unless that has been refused.
    pub(crate) fn new_hold(&self) -> Option<&'a NewHold> {
        match &self.change.write.ledger {
            Some(Ledger::Hold(hold)) if self.written.hold == Hold::Granted => Some(hold),
            _ => None,
        }
    }

    pub(crate) fn errand(&self) -> Option<&'a Errand> {
        self.new_hold()?.errand.as_ref()
    }

    pub(crate) fn settlement(&self) -> Option<&'a Settlement> {
        match &self.change.write.ledger {
            Some(Ledger::Settle(settlement)) => Some(settlement),
            _ => None,
        }
    }
}

/// Gives what came of each change, in order. One whose lease is lost fails alone.
pub(crate) async fn apply(
    sql: &mut Sql,
    database: &Database,
    changes: &[&Change],
) -> Result<Vec<Result<Written, StoreError>>, Fault> {
    let mut entries = fence(sql, changes).await?;

    let turns_to_probe = outages::apply(sql, &mut entries).await?;
    for entry in &entries {
        amend(sql, database, entry.change).await?;
    }
    keep_content(sql, &entries).await?;
    keep_rows(sql, &entries).await?;
    routings::keep(sql, &entries).await?;
    end(sql, &entries).await?;
    pools::apply(sql, &mut entries).await?;
    outages::free_unused(sql, &turns_to_probe, &entries).await?;

    let mut outcomes: HashMap<&str, Written> = HashMap::new();
    for entry in entries {
        outcomes.insert(&entry.change.tenure.token, entry.written);
    }
    let outcome_of = |change: &&Change| {
        let written = outcomes.remove(&*change.tenure.token);
        written.ok_or_else(|| taken_over(&change.tenure.run))
    };
    Ok(changes.iter().map(outcome_of).collect())
}

/// Locks the runs, and gives the changes whose leases stand. A run that has been cancelled may begin nothing more.
async fn fence<'a>(sql: &mut Sql, changes: &[&'a Change]) -> Result<Vec<Entry<'a>>, Fault> {
    let lock = "SELECT lease, cancel_requested FROM handoff_runs WHERE id IN (SELECT run FROM {given}) {for update}";
    let runs = changes.iter().map(|change| [&*change.tenure.run]);
    let lock = statement(lock).given(["run"], runs);
    let leases: HashMap<String, i64> = lock.all(sql).await?.into_iter().collect();

    let mut entries = Vec::new();
    for &change in changes {
        let Some(&cancel_requested) = leases.get(&change.tenure.token) else {
            continue;
        };
        let mut written = Written::default();
        if cancel_requested > 0 {
            written.hold = Hold::Cancelled;
        }
        entries.push(Entry { change, written });
    }
    Ok(entries)
}

/// The first write of a resume makes the run a running one again.
async fn amend(sql: &mut Sql, database: &Database, change: &Change) -> Result<(), Fault> {
    let Some((source, request)) = &change.write.amended else {
        return Ok(());
    };
    if let Some(source) = source {
        content::keep_source(sql, database, source).await?;
    }
    statement(
        "UPDATE handoff_runs SET source = CASE $2 WHEN '' THEN source ELSE $2 END, request = $3, status = 'running', \
         ending = '', changed = {now} WHERE id = $1",
    )
    .text(&change.tenure.run)
    .text(source.as_ref().map_or("", |source| &source.id))
    .text(request)
    .execute(sql)
    .await?;
    Ok(())
}

async fn keep_content(sql: &mut Sql, entries: &[Entry<'_>]) -> Result<(), Fault> {
    let mut contents = Vec::new();
    let mut tags = Vec::new();
    for entry in entries {
        let Change { filing, write, .. } = entry.change;
        contents.push((filing.pieces(), &write.content));
        let history = write
            .ending
            .as_ref()
            .and_then(|ending| ending.history.as_ref());
        if let Some(content) = history.and_then(|history| history.new_era.as_ref()) {
            contents.push((content::pieces_of(&filing.scope, entry.run()), content));
        }
        for agent in &write.agents {
            tags.push((entry.run(), content::agent_tag(agent), filing.started));
        }
    }
    let contents = contents
        .iter()
        .map(|(filed_under, content)| (&**filed_under, *content));
    content::keep(sql, &Vec::from_iter(contents)).await?;
    content::tag(sql, tags).await
}

/// A row that begins a call is written now, and the ledger takes it back if a pool has no room.
async fn keep_rows(sql: &mut Sql, entries: &[Entry<'_>]) -> Result<(), Fault> {
    let numbers: Vec<String> = entries
        .iter()
        .map(|entry| entry.change.number.to_string())
        .collect();

    // One statement may not change a row twice, so only the latest text of each goes.
    let mut rows = IndexMap::new();
    for (entry, number) in entries.iter().zip(&numbers) {
        let begun_row = entry.new_hold().map(|hold| &hold.row);
        for (step, body) in entry.change.write.rows.iter().chain(begun_row) {
            rows.insert((entry.run(), step), [entry.run(), step, body, number]);
        }
    }
    statement(
        "INSERT INTO handoff_steps SELECT run, step, body, CAST(number AS BIGINT) FROM {given} WHERE true \
         ON CONFLICT (run, step) DO UPDATE SET body = excluded.body, write_number = excluded.write_number",
    )
    .given(["run", "step", "body", "number"], rows.into_values())
    .execute(sql)
    .await?;

    let withdrawn = entries
        .iter()
        .filter_map(|entry| Some([entry.run(), entry.change.write.withdrawn.as_ref()?]));
    statement("DELETE FROM handoff_steps WHERE (run, step) IN (SELECT run, step FROM {given})")
        .given(["run", "step"], withdrawn)
        .execute(sql)
        .await?;
    Ok(())
}

/// Stores the endings, and the history of each session that they change.
async fn end(sql: &mut Sql, entries: &[Entry<'_>]) -> Result<(), Fault> {
    let mut endings = Vec::new();
    let mut histories = Vec::new();
    for entry in entries {
        if let Some(ending) = &entry.change.write.ending {
            endings.push((entry.run(), ending, stored_summary(&ending.summary)));
            if let Some(history) = &ending.history {
                let filing = &entry.change.filing;
                let era = if history.new_era.is_some() {
                    entry.run()
                } else {
                    &filing.era
                };
                histories.push([&filing.scope, entry.run(), &history.text, era]);
            }
        }
    }

    // The lease's token stays, so that a commit that went through unseen can be made again.
    let endings = endings.iter().map(|(run, ending, summary)| {
        [
            *run,
            ending.summary.status().as_str(),
            summary,
            &ending.text,
        ]
    });
    statement(
        "UPDATE handoff_runs SET driver = '', status = given.status, summary = given.summary, ending = given.ending, \
         changed = {now} FROM {given} WHERE handoff_runs.id = given.run",
    )
    .given(["run", "status", "summary", "ending"], endings)
    .execute(sql)
    .await?;

    statement(
        "UPDATE handoff_sessions SET history = given.history, era = given.era FROM {given} \
         WHERE handoff_sessions.scope = given.scope AND handoff_sessions.run = given.run",
    )
    .given(["scope", "run", "history", "era"], histories)
    .execute(sql)
    .await?;
    Ok(())
}

fn taken_over(run: &str) -> StoreError {
    let message =
        format!("run `{run}` has been taken over by another process, so this one wrote no more");
    store_error(StoreErrorKind::Busy, message)
}
