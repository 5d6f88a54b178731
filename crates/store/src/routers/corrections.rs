//! People's word on where stored runs should have gone.

use handoff_graph::{EdgeKind, suggest};
use handoff_runtime::internal::store::{RouterId, store_error};
use handoff_runtime::timeline::Timeline;
use handoff_runtime::{Correction, StoreError, StoreErrorKind};
use indexmap::IndexMap;

use crate::database::transact;
use crate::fault::{Fault, refuse};
use crate::sql::{Sql, Statement, statement};
use crate::{Store, json, parse};

/// The most of one router's that teach it, newest first.
const MAX_TEACHING: usize = 1000;
const MAX_REASON_BYTES: usize = 4000;

pub(crate) async fn correct(
    store: &Store,
    run_id: &str,
    correction: Correction,
) -> Result<Correction, StoreError> {
    let run = store.run(run_id, None).await?;
    let from = check(&run.0, &correction)
        .map_err(|message| store_error(StoreErrorKind::Refused, message))?;
    let correction = correction.with_from(from);
    transact!(store.0, Write, |sql| record(sql, run_id, from, &correction))?;
    Ok(correction)
}

/// The agent whose choice is meant, or else why the correction cannot stand.
fn check<'a>(run: &'a Timeline, correction: &Correction) -> Result<&'a str, String> {
    let run_id = run.summary.run_id();
    if run.summary.is_erased() {
        return Err(erased(run_id));
    }
    let words = correction.by().len() + correction.reason().map_or(0, str::len);
    if words > MAX_REASON_BYTES {
        return Err(format!(
            "the correction's name and reason have over {MAX_REASON_BYTES} bytes; shorten them"
        ));
    }

    let mut choosers: Vec<&str> = choices_in(run).into_keys().collect();
    if choosers.is_empty() {
        return Err(format!(
            "no agent of run `{run_id}` had a handoff to choose; name another run"
        ));
    }
    if let Some(from) = correction.from() {
        let help = suggest(from, choosers.iter().copied());
        choosers.retain(|agent| *agent == from);
        if choosers.is_empty() {
            return Err(format!("`{from}` made no choice in run `{run_id}`; {help}"));
        }
    }

    let to = correction.to();
    let mut agents = choosers.iter().copied();
    let sender = agents
        .clone()
        .find(|agent| targets_of(run, agent).contains(&to));
    sender.or(agents.find(|agent| *agent == to)).ok_or_else(|| {
        let targets = choosers.iter().flat_map(|agent| targets_of(run, agent));
        let help = suggest(to, targets);
        format!("run `{run_id}` could not have gone to `{to}` (an agent that is new is taught with a file of cases); {help}")
    })
}

/// Each agent of the run that had a handoff to choose, in the order of their visits, with its targets.
pub fn choices_in(run: &Timeline) -> IndexMap<&str, Vec<&str>> {
    let mut choices = IndexMap::new();
    for agent in run.visits.iter().map(|visit| &*visit.agent) {
        choices
            .entry(agent)
            .or_insert_with(|| targets_of(run, agent));
    }
    choices.retain(|_, targets| !targets.is_empty());
    choices
}

fn targets_of<'a>(run: &'a Timeline, agent: &str) -> Vec<&'a str> {
    let name = |at: usize| run.outline.nodes.get(at).map(|node| &*node.name);
    let is_own = |&&(from, _, kind): &&(usize, usize, EdgeKind)| {
        kind.is_offered() && name(from) == Some(agent)
    };
    let edges = run.outline.edges.iter().filter(is_own);
    edges.filter_map(|&(_, to, _)| name(to)).collect()
}

fn erased(run: &str) -> String {
    format!("the content of run `{run}` is gone, so it could teach nothing; correct another run")
}

async fn record(
    sql: &mut Sql,
    run: &str,
    from: &str,
    correction: &Correction,
) -> Result<(), Fault> {
    // So that it cannot outlast an erasure that is under way.
    let lock = "SELECT topology FROM handoff_runs WHERE id = $1 AND request <> '' {for update}";
    let Some(topology) = statement(lock).text(run).texts(sql).await?.pop() else {
        return refuse(StoreErrorKind::Refused, erased(run));
    };
    statement(
        "INSERT INTO handoff_corrections VALUES ($1, $2, $3, {now}, $4) \
         ON CONFLICT (run, agent) DO UPDATE SET made = excluded.made, body = excluded.body",
    )
    .text(run)
    .text(from)
    .text(&topology)
    .text(&json(correction))
    .execute(sql)
    .await?;
    Ok(())
}

pub(crate) async fn of_run(sql: &mut Sql, run: &str) -> Result<Vec<Correction>, Fault> {
    let select =
        statement("SELECT body FROM handoff_corrections WHERE run = $1 ORDER BY made, agent");
    let texts = select.text(run).texts(sql).await?;
    texts.iter().map(|text| parse(text)).collect()
}

/// The latest corrections of a router's agent, newest first, each with its run.
pub async fn corrections_of(
    store: &Store,
    router: &RouterId,
) -> Result<Vec<(String, Correction)>, StoreError> {
    transact!(store.0, Read, |sql| of_router(sql, router))
}

async fn of_router(sql: &mut Sql, router: &RouterId) -> Result<Vec<(String, Correction)>, Fault> {
    let select = statement(format!(
        "SELECT run, body FROM handoff_corrections WHERE topology = $1 AND agent = $2 \
         ORDER BY made DESC, run DESC LIMIT {MAX_TEACHING}"
    ));
    with_runs(select.text(&router.topology).text(&router.agent), sql).await
}

/// The corrections of all agents, newest first, each with its run. `skipped` of them are left out.
pub async fn latest_corrections(
    store: &Store,
    skipped: usize,
    limit: usize,
) -> Result<Vec<(String, Correction)>, StoreError> {
    let select = format!(
        "SELECT run, body FROM handoff_corrections ORDER BY made DESC, run DESC, agent LIMIT {limit} OFFSET {skipped}"
    );
    transact!(store.0, Read, |sql| with_runs(statement(&select), sql))
}

async fn with_runs(
    select: Statement<'_>,
    sql: &mut Sql,
) -> Result<Vec<(String, Correction)>, Fault> {
    let rows: Vec<(String, String)> = select.all(sql).await?;
    rows.into_iter()
        .map(|(run, text)| Ok((run, parse(&text)?)))
        .collect()
}
