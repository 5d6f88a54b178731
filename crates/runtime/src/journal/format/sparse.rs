//! Stored JSON leaves out the fields that reading it would fill in anyway. They are most of a row.
//!
//! It goes by place and never by name alone, since a user's or a model's own JSON must stay as it is.

use std::sync::LazyLock;

use serde::Serialize;
use serde_json::{Value, json};

use super::row::{Layout, Row};
use crate::base::tokens::Tokens;
use crate::base::usage::Usage;
use crate::model::Reply;
use crate::report::Report;

static USAGE: LazyLock<Value> = LazyLock::new(|| json!(Usage::default()));
static TOKENS: LazyLock<Value> = LazyLock::new(|| json!(Tokens::default()));
static REPLY: LazyLock<Value> = LazyLock::new(|| json!(Reply::default()));
static LAYOUT: LazyLock<Value> = LazyLock::new(|| json!(Layout::default()));
static HANDOFF: LazyLock<Value> = LazyLock::new(
    || json!({"reason": null, "returns": false, "withheld": {}, "scores": {}, "payload": null, "history_tokens": null, "usage": {}}),
);

/// At each of these paths, takes out what is as in `defaults`. A `*` stands for every item or field.
fn leave_out(value: &mut Value, path: &[&str], defaults: &Value) {
    match (path, value) {
        ([], Value::Object(fields)) => {
            fields.retain(|name, field| defaults.get(name) != Some(field))
        }
        (["*", rest @ ..], Value::Array(items)) => items
            .iter_mut()
            .for_each(|item| leave_out(item, rest, defaults)),
        (["*", rest @ ..], Value::Object(fields)) => fields
            .values_mut()
            .for_each(|field| leave_out(field, rest, defaults)),
        ([name, rest @ ..], Value::Object(fields)) => {
            if let Some(field) = fields.get_mut(*name) {
                leave_out(field, rest, defaults);
            }
        }
        _ => {}
    }
}

pub(crate) fn row(row: &Row) -> Value {
    let mut row = json!(row);
    let event = &mut row["event"];
    leave_out(event, &["call", "layout"], &LAYOUT);
    leave_out(event, &["call", "usage"], &USAGE);
    leave_out(event, &["call", "reply", "usage"], &TOKENS);
    leave_out(event, &["call", "reply"], &REPLY);
    leave_out(event, &["tool", "usage"], &USAGE);
    leave_out(event, &["visit", "handoff", "usage"], &USAGE);
    leave_out(event, &["visit", "handoff"], &HANDOFF);
    row
}

pub(super) fn report(report: &Report) -> Value {
    let mut report = json!(report);
    leave_out(&mut report, &["usage"], &USAGE);
    leave_out(&mut report, &["usage_by_agent", "*"], &USAGE);
    leave_out(&mut report, &["handoffs", "*", "usage"], &USAGE);
    leave_out(&mut report, &["handoffs", "*"], &HANDOFF);
    report
}

/// A run's summary, or its fields, as a store keeps it.
pub fn stored_summary(summary: &impl Serialize) -> String {
    let mut summary = json!(summary);
    leave_out(&mut summary, &["usage"], &USAGE);
    leave_out(&mut summary, &["usage_by_agent", "*"], &USAGE);
    leave_out(&mut summary, &["usage_by_model", "*"], &USAGE);
    leave_out(&mut summary, &["edges", "*", "usage"], &USAGE);
    summary.to_string()
}
