//! A new run that has another's record up to some visit, as its past.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::backend::{Kept, NewRun, RunData};
use super::code::SUB_CALL;
use super::content_store::{ContentStore, named_by};
use super::format::run::StoredRequest;
use super::opening::row_of_change;
use super::{
    ForkPoint, Record, RecordKind, Row, Rows, RunSummary, Storage, StoredSource, Submission,
    SummaryFields,
};
use crate::base::approval::Decision;
use crate::base::content::shell_word;
use crate::base::key::{Key, branch_of, definition_of, in_order};
use crate::base::stop::{Stop, StopKind};
use crate::base::usage::Usage;

/// The label that says which of a server's fronts a run came through.
pub const FRONT_LABEL: &str = "front";

pub(super) async fn new_fork(
    id: &str,
    submission: &Submission,
    storage: &Storage,
) -> Result<Box<NewRun>, Stop> {
    let Some(point) = &submission.fork_point else {
        return Err(Stop::new(StopKind::Invalid, "the fork names no run"));
    };
    let owner = submission.owner.as_deref().map(String::from);
    let original = storage.backend.read(point.run_id.clone(), owner).await?;
    let mut contents = ContentStore::new(original.summary.owner(), original.content.clone());
    let rows: Rows = contents.unpack_each(original.rows.clone())?;

    let mut request: StoredRequest = contents.unpack(&original.request)?;
    request.generation += 1;
    request.on_change = None;
    if let Some(session) = original.summary.session() {
        request.original_session = Some(session.into());
    }
    for (_, row) in rows.iter() {
        if let Record::Tool(tool) = &row.event {
            let run = point.run_id.as_str().into();
            request.called_before.insert(tool.name.clone(), run);
        }
    }

    let mut kept = kept_of(&original, rows_before(point, &rows)?, &mut contents)?;
    let source = StoredSource::parse(&original.source)?;
    let change = row_of_change(
        request.generation,
        &original.summary,
        &source,
        &mut contents,
    );
    kept.rows.push(change);
    let request = contents.pack(&request);

    // A session's content has that of its other turns too.
    let mut content = original.content.clone();
    content.pieces.append(&mut contents.unsent.pieces);
    let texts = kept
        .rows
        .iter()
        .chain(&kept.decisions)
        .map(|(_, text)| text);
    let texts = texts
        .chain([&request, &original.history])
        .map(String::as_str);
    let content = named_by(texts, &content);

    let then = original.summary.0;
    let mut labels = then.labels;
    // A server would take the fork for a task of its own.
    labels.remove(FRONT_LABEL);
    let summary = RunSummary(SummaryFields {
        run_id: id.into(),
        topology: storage.topology_name.clone(),
        topology_version: submission.version.clone(),
        forked_from: Some(point.clone()),
        owner: then.owner,
        labels,
        started: jiff::Timestamp::now(),
        input_preview: then.input_preview,
        ..SummaryFields::default()
    });
    Ok(Box::new(NewRun {
        summary,
        source: storage.source.clone(),
        request,
        history: original.history,
        content,
        kept,
    }))
}

/// The rows up to the start of the visit, without those that say how anything around it has ended.
fn rows_before(point: &ForkPoint, rows: &Rows) -> Result<BTreeMap<String, Row>, Stop> {
    let ordered = rows.in_order(&Key::default());
    let is_visit = |at: &usize| ordered[*at].1.kind() == RecordKind::Visit;
    let visits: Vec<usize> = (0..ordered.len()).filter(is_visit).collect();
    let Some(&at) = point
        .at
        .checked_sub(1)
        .and_then(|number| visits.get(number))
    else {
        let message = format!(
            "run `{}` has no visit {}, since it has {}, counted from 1; `handoff show {}` lists them",
            point.run_id,
            point.at,
            visits.len(),
            shell_word(&point.run_id),
        );
        return Err(Stop::new(StopKind::Invalid, message));
    };

    let (visit, row) = ordered[at];
    let ends_around_visit = |key: &str, row: &Row| match row.kind() {
        RecordKind::Failure => visit.starts_with(branch_of(key)),
        RecordKind::Setting(setting) => {
            setting != SUB_CALL && visit.starts_with(&format!("{key}."))
        }
        _ => false,
    };
    // Where no handoff has led to the visit, the new topology says who comes first.
    let was_handed_to = matches!(
        row.event,
        Record::Visit {
            handoff: Some(_),
            ..
        }
    );
    let kept = ordered[..at + usize::from(was_handed_to)].iter();
    let kept = kept.filter(|(key, row)| !ends_around_visit(key, row));
    Ok(kept.map(|&(key, row)| (key.clone(), row.clone())).collect())
}

fn kept_of(
    original: &RunData,
    mut rows: BTreeMap<String, Row>,
    contents: &mut ContentStore,
) -> Result<Kept, Stop> {
    let decisions: HashMap<String, Decision> = contents.unpack_each(original.decisions.clone())?;
    let mut kept = Kept::default();

    // An approval stays only as the record of what it led to.
    let mut unsettled = Vec::new();
    for (key, row) in &rows {
        let Record::Asked(asked) = &row.event else {
            continue;
        };
        let id = asked.pending.id();
        let is_settled = |decision: &&Decision| {
            !decision.is_approved() || asked.pending.kind().wants_answer() || has_led_on(key, &rows)
        };
        match decisions.get(id).filter(is_settled) {
            Some(decision) => kept.decisions.push((id.into(), contents.pack(decision))),
            None => unsettled.extend([definition_of(key), key.clone()]),
        }
    }
    for key in unsettled {
        rows.remove(&key);
    }

    let visits = rows.values().filter(|row| row.kind() == RecordKind::Visit);
    let agents: BTreeSet<String> = visits.map(|row| row.agent.to_string()).collect();
    kept.agents = agents.into_iter().collect();
    for (key, row) in rows {
        kept.rows.push((key, contents.pack(&free_of_cost(row))));
    }
    Ok(kept)
}

/// Whether the tool or the handoff that this question was about has gone ahead.
fn has_led_on(question: &str, rows: &BTreeMap<String, Row>) -> bool {
    let step = Key::of_row(question);
    let Some(Record::Asked(asked)) = rows.get(question).map(|row| &row.event) else {
        return false;
    };
    let is_its_tool = |key: &str, row: &Row| {
        let is_later = in_order(key) > in_order(question);
        matches!(row.event, Record::Tool(_)) && Key::of_row(key) == step && is_later
    };
    let is_its_target = |key: &str, row: &Row| {
        let is_after = key.starts_with(&*step.only_branch().branch) || step.is_before(key);
        row.kind() == RecordKind::Visit && *row.agent == *asked.pending.name() && is_after
    };
    rows.iter()
        .any(|(key, row)| is_its_tool(key, row) || is_its_target(key, row))
}

/// The original has paid for it, in money and in time, and has its trace.
fn free_of_cost(mut row: Row) -> Row {
    row.at = 0;
    row.took = 0;
    match &mut row.event {
        Record::Call(call) => {
            call.usage = Usage::default();
            call.fault = None;
        }
        Record::Tool(tool) => tool.usage = None,
        Record::Visit { traceparent, .. } => *traceparent = None,
        _ => {}
    }
    row
}
