//! Calls that a server or a proxy sent twice.

use std::collections::HashSet;

use handoff_runtime::ToolCall;
use serde_json::Value;

/// The calls among a reply's items, each once. Calls with no id, or with ids of their own, are meant however alike.
///
/// A repeat is taken out of `items` too, since they are sent back as state and paired with the calls by position.
pub(super) fn distinct_calls<Item>(
    items: &mut Vec<Item>,
    as_call: impl Fn(&Item) -> Option<ToolCall>,
) -> Vec<ToolCall> {
    let mut calls = Vec::new();
    let mut seen = HashSet::new();
    items.retain(|item| {
        let Some(call) = as_call(item) else {
            return true;
        };
        let is_new = call.id().is_empty() || seen.insert(identity(&call));
        if is_new {
            calls.push(call);
        }
        is_new
    });
    calls
}

fn identity(call: &ToolCall) -> [Value; 3] {
    let text = call.arguments();
    let arguments = serde_json::from_str(text).unwrap_or_else(|_| text.into());
    [call.id().into(), call.name().into(), arguments]
}
