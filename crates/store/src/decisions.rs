//! What paused runs await, and the decisions and answers that people give.

use handoff_runtime::internal::store::is_reply_to;
use handoff_runtime::{Decision, Pending, RunStatus, RunSummary, StoreError, StoreErrorKind};

use crate::database::transact;
use crate::fault::{Fault, refuse};
use crate::sql::{Sql, statement};
use crate::{Filter, Store, StoredRun, json, parse};

/// The pending items that a decision is meant for, or else why there are none.
pub(crate) fn items_for(
    run: &StoredRun,
    item: Option<&str>,
    decision: &Decision,
) -> Result<Vec<Pending>, String> {
    let run_id = run.summary().run_id();
    let is_meant = |pending: &Pending| item.is_none_or(|id| id == pending.id());
    let (fitting, others): (Vec<&Pending>, Vec<&Pending>) = run
        .pending()
        .filter(|pending| is_meant(pending))
        .partition(|pending| is_reply_to(decision, pending.kind()));
    let is_for_one = decision.text().is_some() || decision.arguments().is_some();

    match (&*fitting, others.first()) {
        ([], None) => Err(why_nothing_is_pending(run, is_meant)),
        ([], Some(other)) if other.kind().wants_answer() => Err(format!(
            "item {} of run `{run_id}` awaits an answer, which an approval is not; give one with `handoff answer`",
            other.id()
        )),
        ([], Some(other)) => Err(format!(
            "item {} of run `{run_id}` awaits a decision and no answer; approve or reject it",
            other.id()
        )),
        ([_, _, ..], _) if is_for_one => Err(format!(
            "run `{run_id}` awaits several such items; name one of {}, as with `--id`",
            ids(fitting.iter().copied())
        )),
        ([first, ..], _) => {
            let asked = run
                .0
                .approvals
                .iter()
                .filter(|asked| asked.item.id() == first.id());
            for asked in asked {
                asked.check_arguments(decision).map_err(|why| {
                    format!(
                        "`{}` cannot take those arguments: {why}; nothing was decided",
                        first.name()
                    )
                })?;
            }
            Ok(fitting.into_iter().cloned().collect())
        }
    }
}

fn why_nothing_is_pending(run: &StoredRun, is_meant: impl Fn(&Pending) -> bool) -> String {
    let run_id = run.summary().run_id();
    match run
        .decisions()
        .filter(|(pending, _)| is_meant(pending))
        .last()
    {
        Some((pending, decision)) => format!(
            "item {} of run `{run_id}` was already {decision}",
            pending.id()
        ),
        None if run.pending().next().is_none() => {
            format!(
                "run `{run_id}` is {}, with nothing pending",
                run.summary().status()
            )
        }
        None => format!(
            "run `{run_id}` has no such item; those pending are {}",
            ids(run.pending())
        ),
    }
}

fn ids<'a>(items: impl Iterator<Item = &'a Pending>) -> String {
    Vec::from_iter(items.map(Pending::id)).join(", ")
}

/// It fails if any of the items has another decision already.
pub(crate) async fn record(
    sql: &mut Sql,
    run: &str,
    items: &[Pending],
    decision: &Decision,
) -> Result<(), Fault> {
    let insert = "INSERT INTO handoff_decisions VALUES ($1, $2, $3) \
        ON CONFLICT (run, item) DO UPDATE SET body = handoff_decisions.body RETURNING body";
    let text = json(decision);
    for item in items {
        let insert = statement(insert).text(run).text(item.id()).text(&text);
        let (first,): (String,) = insert.one(sql).await?;
        if first != text {
            let first: Decision = parse(&first)?;
            let message = format!("item {} of run `{run}` was already {first}", item.id());
            return refuse(StoreErrorKind::Refused, message);
        }
    }
    Ok(())
}

pub(crate) async fn pending(
    store: &Store,
    filter: &Filter,
) -> Result<Vec<(RunSummary, Pending)>, StoreError> {
    let paused = filter.clone().status(RunStatus::Paused);
    let mut items = Vec::new();
    for summary in store.runs(&paused, u32::MAX).await?.iter().rev() {
        match store.run(summary.run_id(), None).await {
            Ok(run) => items.extend(run.pending().map(|item| (summary.clone(), item.clone()))),
            // It has been pruned since.
            Err(error) if error.kind() == StoreErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(items)
}

/// The paused runs that match and have had any decision, each with how many.
#[doc(hidden)]
pub async fn decided(store: &Store, filter: Filter) -> Result<Vec<(String, i64)>, StoreError> {
    const COUNT: &str = "(SELECT count(*) FROM handoff_decisions d WHERE d.run = r.id)";

    let paused = filter.status(RunStatus::Paused);
    let columns = format!("r.id, {COUNT}");
    let condition = format!("{COUNT} > 0");
    transact!(store.0, Read, |sql| paused
        .select_where(&columns, &condition, u32::MAX)
        .all(sql))
}
