//! Finding the stored runs that a router can learn from.

use handoff_runtime::internal::store::{RouterId, RunData};
use handoff_runtime::{StoreError, StoreErrorKind};

use crate::database::transact;
use crate::sql::statement;
use crate::{Store, content};

/// The most runs that are looked into. Not every one has a lesson.
const MAX_RUNS: usize = 20_000;

/// The runs in which a router's model may have chosen, which started at `since` or later and whose source `is_apt`.
///
/// The owners take turns, each with their newest run, so that none can crowd the others out.
pub async fn teaching_runs(
    store: &Store,
    router: &RouterId,
    since: i64,
    is_apt: impl Fn(&str) -> bool,
) -> Result<Vec<String>, StoreError> {
    let used = "SELECT DISTINCT source FROM handoff_runs WHERE topology = $1";
    let used = transact!(store.0, Read, |sql| statement(used)
        .text(&router.topology)
        .texts(sql))?;
    let mut sources = Vec::new();
    for id in used {
        let select = || statement("SELECT body FROM handoff_sources WHERE id = $1").text(&id);
        let texts = transact!(store.0, Read, |sql| select().texts(sql))?;
        if texts.iter().any(|text| is_apt(text)) {
            sources.push(id);
        }
    }

    let routings = "SELECT 1 FROM handoff_routings g WHERE g.run = r.id AND g.agent = $2";
    let text = format!(
        "SELECT id FROM (SELECT r.id, r.started, \
           ROW_NUMBER() OVER (PARTITION BY r.owner ORDER BY r.started DESC, r.id DESC) AS turn \
           FROM handoff_tags t JOIN handoff_runs r ON r.id = t.run \
           WHERE r.topology = $1 AND t.tag = $3 AND t.started >= $4 AND r.request <> '' \
           AND r.source IN (SELECT id FROM {{given}}) \
           AND (NOT EXISTS ({routings}) OR EXISTS ({routings} AND g.outcome NOT IN ('decided', 'unsuited')))) AS ranked \
         ORDER BY turn, started DESC, id DESC LIMIT {MAX_RUNS}"
    );
    let tag = content::agent_tag(&router.agent);
    let select = || {
        statement(&text)
            .text(&router.topology)
            .text(&router.agent)
            .text(&tag)
            .integer(since)
            .given(["id"], sources.iter().map(|id| [&**id]))
    };
    transact!(store.0, Read, |sql| select().texts(sql))
}

/// Nothing if it has been pruned or erased.
pub async fn whole_run(store: &Store, run: &str) -> Result<Option<RunData>, StoreError> {
    unless_gone(store.data_of(run, None).await)
}

/// The same without its source, which is often the largest part.
pub async fn record_of_run(store: &Store, run: &str) -> Result<Option<RunData>, StoreError> {
    let database = &store.0;
    let found = transact!(database, Read, |sql| content::read_without_source(
        sql, database, run, None
    ));
    unless_gone(found.map(|(_, data)| data))
}

fn unless_gone(run: Result<RunData, StoreError>) -> Result<Option<RunData>, StoreError> {
    match run {
        Ok(data) => Ok((!data.summary.is_erased()).then_some(data)),
        Err(error) if error.kind() == StoreErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
