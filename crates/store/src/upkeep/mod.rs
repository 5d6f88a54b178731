//! Pruning runs, and erasing what one owner said. Both work in short transactions with rests between, so that live runs
//! hardly notice.

mod erase;
mod log;
mod pace;
mod prune;

use handoff_runtime::{RunSummary, StoreError};

use crate::fault::Fault;
use crate::sql::{Sql, statement};
use crate::{Filter, Store, content};

impl Store {
    /// Deletes the runs that match, and says how many. A session goes with its last run. Pools keep their spend,
    /// and [`Store::costs`] the runs' totals.
    ///
    /// A run that is queued or being driven stays, and so does a paused one unless the filter asks for paused runs.
    pub async fn prune(&self, filter: &Filter) -> Result<u64, StoreError> {
        prune::prune(self, filter).await
    }

    /// How many runs [`Store::prune`] would delete now. It changes nothing.
    pub async fn prunable(&self, filter: &Filter) -> Result<u64, StoreError> {
        prune::count(&self.0, filter).await
    }

    /// Erases the requests, replies, attachments, labels and sessions of an owner's runs, and says how many runs.
    /// Each learned router that had any of their requests is fitted anew without them.
    ///
    /// Each run keeps its owner, path and totals. One that had not ended is cancelled, and can write no more.
    ///
    /// On SQLite it fails if a reader keeps the words in the file's log. Erase again once that reader is done.
    pub async fn erase(&self, owner: &str) -> Result<u64, StoreError> {
        erase::erase(self, owner, None).await
    }

    /// As [`Store::erase`], for the owner's runs that have this label, such as those of one `user`.
    ///
    /// A session in which any turn has the label is erased whole, since its later turns have read that one. So are
    /// the forks of all these runs.
    pub async fn erase_labelled(
        &self,
        owner: &str,
        name: &str,
        value: &str,
    ) -> Result<u64, StoreError> {
        erase::erase(self, owner, Some((name, value))).await
    }
}

/// Runs a statement over a table `given` of one column, `name`.
async fn for_each_of(sql: &mut Sql, text: &str, names: &[&str]) -> Result<Vec<String>, Fault> {
    let names = names.iter().map(|name| [*name]);
    statement(text).given(["name"], names).texts(sql).await
}

/// Deletes the records of runs that have just been deleted or blanked, and whatever content only they used.
///
/// `eras` has the scope and the era of each.
async fn delete_content(sql: &mut Sql, runs: &[&str], eras: &[[&str; 2]]) -> Result<(), Fault> {
    let scopes: &[&str] = &Vec::from_iter(eras.iter().map(|[scope, _]| *scope));
    for table in ["handoff_steps", "handoff_decisions", "handoff_corrections"] {
        let delete = format!("DELETE FROM {table} WHERE run IN (SELECT name FROM {{given}})");
        for_each_of(sql, &delete, runs).await?;
    }

    // A new turn locks its session too. So it is either seen here, or finds the session gone.
    let lock =
        "SELECT scope FROM handoff_sessions WHERE scope IN (SELECT name FROM {given}) {for update}";
    for_each_of(sql, lock, scopes).await?;
    let unused = "SELECT DISTINCT name FROM {given} \
        WHERE NOT EXISTS (SELECT 1 FROM handoff_runs r WHERE r.scope = given.name AND r.request <> '')";
    let unused = for_each_of(sql, unused, scopes).await?;
    let unused: Vec<&str> = unused.iter().map(String::as_str).collect();

    let ended = "DELETE FROM handoff_sessions WHERE scope IN (SELECT name FROM {given}) RETURNING scope || era";
    let mut filed_under = for_each_of(sql, ended, &unused).await?;

    let unused_eras = "SELECT DISTINCT scope || era FROM {given} WHERE NOT EXISTS \
        (SELECT 1 FROM handoff_runs r WHERE r.scope = given.scope AND r.era = given.era AND r.request <> '') \
        AND NOT EXISTS (SELECT 1 FROM handoff_sessions s WHERE s.scope = given.scope AND s.era = given.era)";
    let unused_eras = statement(unused_eras).given(["scope", "era"], eras.iter().copied());
    filed_under.extend(unused_eras.texts(sql).await?);
    let filed_under: Vec<&str> = filed_under.iter().map(String::as_str).collect();

    // A test of `body` itself would have this read the index of all blobs, and not that of these scopes.
    let uses = "DELETE FROM handoff_pieces WHERE scope IN (SELECT name FROM {given}) AND length(substr(body, 1, 1)) = 0 \
        RETURNING id";
    let blobs = for_each_of(sql, uses, &filed_under).await?;
    let pieces = "DELETE FROM handoff_pieces WHERE scope IN (SELECT name FROM {given})";
    for_each_of(sql, pieces, &filed_under).await?;

    delete_unused_blobs(sql, &Vec::from_iter(blobs.iter().map(String::as_str))).await
}

async fn delete_unused_blobs(sql: &mut Sql, blobs: &[&str]) -> Result<(), Fault> {
    // Two statements, so that the second sees the use of any writer that the first had to wait for.
    let lock = "SELECT id FROM handoff_blobs WHERE id IN (SELECT name FROM {given}) {for update}";
    let delete = "DELETE FROM handoff_blobs WHERE id IN (SELECT name FROM {given}) \
        AND NOT EXISTS (SELECT 1 FROM handoff_pieces p WHERE p.id = handoff_blobs.id AND p.body = '')";
    for_each_of(sql, lock, blobs).await?;
    for_each_of(sql, delete, blobs).await?;
    Ok(())
}

/// The summaries of runs, from the status and the text that each is stored with.
async fn summaries_with_totals(
    store: &Store,
    stored: impl Iterator<Item = (&str, &str)>,
) -> Result<Vec<RunSummary>, StoreError> {
    let summaries = stored.map(|(status, text)| content::parse_summary(status, text));
    let summaries = summaries
        .collect::<Result<_, _>>()
        .map_err(|fault| fault.explain(&store.0.name))?;
    store.with_totals(summaries).await
}
