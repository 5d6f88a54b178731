//! What came of each request to a learned router.

use handoff_learn::WATCHED_AUDITS;
use handoff_runtime::internal::store::{Audit, RouterId, RoutingOutcome};

use crate::batch::Entry;
use crate::fault::Fault;
use crate::sql::{Sql, statement};

fn word_for(outcome: RoutingOutcome) -> &'static str {
    match outcome {
        RoutingOutcome::Decided => "decided",
        RoutingOutcome::Abstained => "abstained",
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

/// The latest of this version and later ones, newest first.
pub(crate) async fn audits(
    sql: &mut Sql,
    router: &RouterId,
    from_version: i64,
) -> Result<Vec<Audit>, Fault> {
    let select = format!(
        "SELECT outcome, started FROM handoff_routings WHERE topology = $1 AND agent = $2 AND version >= $3 \
         AND outcome IN ('agreed', 'disagreed') ORDER BY started DESC LIMIT {WATCHED_AUDITS}"
    );
    let select = statement(select).text(&router.topology).text(&router.agent);
    let rows: Vec<(String, i64)> = select.integer(from_version).all(sql).await?;
    let audit = |(outcome, started): (String, i64)| Audit {
        has_agreed: outcome == word_for(RoutingOutcome::Agreed),
        started,
    };
    Ok(rows.into_iter().map(audit).collect())
}
