//! What a session keeps of a turn that did not complete.
//!
//! It is read from that turn's rows when the next one begins, so it makes no difference whether the turn stopped,
//! failed, was dropped or died with its process.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;

use super::backend::{Content, RunData, StoreError};
use super::code::HOOKS;
use super::content_store::ContentStore;
use super::format::run::{StoredEnding, StoredHistory, StoredRequest};
use super::{Record, Row, Rows};
use crate::base::approval::{Decision, PendingKind};
use crate::base::key::{Key, is_in_guardrail};
use crate::base::stop::{Stop, StopDetail};
use crate::conversation::cut_short::{Deed, DeedEnd, Telling, note_of};
use crate::conversation::history::History;
use crate::conversation::state::Changes;
use crate::model::ToolCall;
use crate::team::tool::ToolOutput;

/// A session's history with what its latest turn did, and the content that is new in that. Nothing if it did nothing.
///
/// The turn may have begun a new era, so the history comes with content of its own.
pub fn history_after_cut_turn(
    history: &str,
    turn: RunData,
    of_history: Content,
) -> Result<Option<(String, Content)>, StoreError> {
    let of_turn = ContentStore::new(turn.summary.owner(), turn.content);
    let rows: Rows = of_turn.unpack_each(turn.rows)?;
    let decisions = of_turn.unpack_each(turn.decisions)?;
    let ending = turn
        .ending
        .map(|text| StoredEnding::unpack(&text, &of_turn));
    let ending = ending.transpose()?;
    let stop = ending.as_ref().and_then(|report| report.stop());

    let mut added = History::new();
    let errors = ending.iter().flat_map(|report| report.errors());
    let refusal = errors.chain(stop).find(|stop| stop.has_turned_away());
    let telling = match refusal {
        Some(_) => Telling::WithoutResults,
        None => Telling::Whole,
    };
    added.cut_short = note_of(&deeds_in(&rows, &decisions), telling);
    if added.cut_short.is_none() {
        return Ok(None);
    }
    let was_answer = refusal.and_then(Stop::detail) == Some(StopDetail::OutputBlocked);
    if telling == Telling::Whole || was_answer {
        let request: StoredRequest = of_turn.unpack(&turn.request)?;
        added.entries = of_turn.list(&request.input)?;
    }

    let mut contents = ContentStore::new(turn.summary.owner(), of_history);
    let mut history = StoredHistory::unpack(history, &contents)?;
    added.active_agent.clone_from(&history.active_agent);
    added.meters.clone_from(&history.meters);
    added.state = history.state.with(&match &ending {
        Some(report) => report.0.state.values(),
        None => changes_in(&rows),
    });
    history.append(&added);

    let text = StoredHistory::pack(&history, &mut contents);
    Ok(Some((text, contents.unsent)))
}

fn changes_in(rows: &Rows) -> Changes {
    let mut changes = Changes::new();
    for (_, row) in rows.in_order(&Key::default()) {
        match &row.event {
            Record::Decided { state, .. } => changes.extend(state.clone()),
            Record::Tool(tool) => changes.extend(tool.state.clone()),
            _ => {}
        }
    }
    changes
}

fn deeds_in(rows: &Rows, decisions: &HashMap<String, Decision>) -> Vec<Deed> {
    // By the step that each call takes.
    let mut calls: HashMap<Key, ToolCall> = HashMap::new();
    let mut deeds = Vec::new();

    for (key, row) in rows.in_order(&Key::default()) {
        if is_in_guardrail(key) {
            continue;
        }
        let step = Key::of_row(key);
        let (tool, output) = match &row.event {
            Record::Call(_) => {
                let made = rows
                    .reply(&step, u32::MAX)
                    .map_or(Vec::new(), |reply| reply.calls);
                calls.extend(
                    (step.step() + 1..)
                        .map(|number| step.at_step(number))
                        .zip(made),
                );
                continue;
            }
            Record::Tool(tool) => (&*tool.name, tool.output.clone()),
            Record::Asked(asked) if asked.pending.kind().wants_answer() => {
                let answer = decisions.get(asked.pending.id()).and_then(Decision::text);
                if answer.is_none() && asked.pending.kind() == PendingKind::Question {
                    continue;
                }
                (asked.pending.name(), answer.map(ToolOutput::text))
            }
            _ => continue,
        };
        let call = calls.get(&step).filter(|call| call.name() == tool);
        let shown = call.and_then(|_| as_shown(output.as_ref()?, &step, rows));
        let deed = deed(row, tool, call, output.as_ref(), shown);
        deeds.push(match step.branch.is_empty() {
            true => deed,
            false => deed.without_result(),
        });
    }
    deeds
}

/// The result as hooks have left it. Nothing if they had yet to see it.
fn as_shown(output: &ToolOutput, step: &Key, rows: &Rows) -> Option<Arc<str>> {
    let Some(changed) = rows.outcome(&step.after(HOOKS)) else {
        let has_hooks = rows.outcome(&step.before(HOOKS)).is_some();
        return (!has_hooks).then(|| output.text.clone());
    };
    let changed = Option::<ToolOutput>::deserialize(changed).ok()?;
    Some(changed.as_ref().unwrap_or(output).text.clone())
}

/// The row's own arguments are never told, since `bind` may have added what no model is to see.
fn deed(
    row: &Row,
    tool: &str,
    call: Option<&ToolCall>,
    output: Option<&ToolOutput>,
    shown: Option<Arc<str>>,
) -> Deed {
    Deed {
        agent: row.agent.clone(),
        tool: tool.into(),
        arguments: call.map_or("", ToolCall::arguments).into(),
        result: shown.unwrap_or_default(),
        end: output.map_or(DeedEnd::Unknown, |output| {
            DeedEnd::of(output.is_error, &output.text)
        }),
    }
}
