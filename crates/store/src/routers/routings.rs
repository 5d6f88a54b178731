//! What came of each request to a learned router.

use handoff_learn::WATCHED_AUDITS;
use handoff_runtime::internal::store::{RouterId, RoutingOutcome};
use handoff_runtime::{RunSummary, StoreError};

use crate::batch::Entry;
use crate::database::transact;
use crate::fault::Fault;
use crate::sql::{Sql, Statement, statement};
use crate::{Store, content};

fn word_for(outcome: RoutingOutcome) -> &'static str {
    match outcome {
        RoutingOutcome::Decided => "decided",
        RoutingOutcome::Abstained => "abstained",
        RoutingOutcome::Unsuited => "unsuited",
        RoutingOutcome::Agreed => "agreed",
        RoutingOutcome::Disagreed => "disagreed",
    }
}

/// A resume comes by the same requests again, and they count once.
pub(crate) async fn keep(sql: &mut Sql, entries: &[Entry<'_>]) -> Result<(), Fault> {
    let mut rows = Vec::new();
    for entry in entries {
        for routing in &entry.change.write.routings {
            rows.push([
                entry.run().to_owned(),
                routing.step.clone(),
                routing.router.topology.clone(),
                routing.router.agent.clone(),
                routing.version.to_string(),
                word_for(routing.outcome).into(),
                entry.change.filing.started.to_string(),
                routing
                    .nanodollars
                    .map_or(String::new(), |cost| cost.to_string()),
            ]);
        }
    }
    if rows.is_empty() {
        return Ok(());
    }
    statement(
        "INSERT INTO handoff_routings SELECT run, step, topology, agent, CAST(version AS BIGINT), outcome, \
         CAST(started AS BIGINT), CAST(NULLIF(cost, '') AS BIGINT) FROM {given} WHERE true ON CONFLICT DO NOTHING",
    )
    .given(
        ["run", "step", "topology", "agent", "version", "outcome", "started", "cost"],
        rows.iter().map(|row| row.each_ref().map(String::as_str)),
    )
    .execute(sql)
    .await?;
    Ok(())
}

/// Of the audits that count for a router's latest version, the latest, newest first. `g` is a routing and `r` its run.
fn select_audits<'a>(columns: &str, router: &'a RouterId) -> Statement<'a> {
    let text = format!(
        "SELECT {columns} FROM handoff_routings g JOIN handoff_runs r ON r.id = g.run \
         WHERE g.topology = $1 AND g.agent = $2 AND g.outcome IN ('agreed', 'disagreed') \
         AND g.version >= (SELECT MAX(watched_from) FROM handoff_routers WHERE topology = $1 AND agent = $2) \
         ORDER BY g.started DESC LIMIT {WATCHED_AUDITS}"
    );
    statement(text).text(&router.topology).text(&router.agent)
}

fn has_agreed(outcome: &str) -> bool {
    outcome == word_for(RoutingOutcome::Agreed)
}

/// Whether the model agreed in each.
pub(crate) async fn audits(sql: &mut Sql, router: &RouterId) -> Result<Vec<bool>, Fault> {
    let outcomes = select_audits("g.outcome", router).texts(sql).await?;
    Ok(outcomes.iter().map(|outcome| has_agreed(outcome)).collect())
}

/// The latest audits that count, newest first: each run, and whether the model agreed.
pub async fn audited_runs(
    store: &Store,
    router: &RouterId,
) -> Result<Vec<(RunSummary, bool)>, StoreError> {
    transact!(store.0, Read, |sql| read_audited_runs(sql, router))
}

async fn read_audited_runs(
    sql: &mut Sql,
    router: &RouterId,
) -> Result<Vec<(RunSummary, bool)>, Fault> {
    let select = select_audits("r.status, r.summary, g.outcome", router);
    let rows: Vec<(String, String, String)> = select.all(sql).await?;
    rows.iter()
        .map(|(status, text, outcome)| {
            Ok((content::parse_summary(status, text)?, has_agreed(outcome)))
        })
        .collect()
}
