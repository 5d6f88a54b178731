//! The ready-made tools, on real files, processes and loopback servers.

mod examples;
mod files;
mod hosted;
mod mcp;
mod sandbox;
#[cfg(unix)]
mod shell;
mod web;

use handoff::testing::{ScriptedModel, call, say};
use handoff::{Limits, Report, ToolConfig};
use serde_json::Value;

use crate::support::{agent, runtime};

/// Has an agent make these calls, one a reply. Gives the report, and each result with whether it is an error.
async fn drive(tools: impl IntoIterator<Item = ToolConfig>, calls: &[(&str, Value)]) -> (Report, Vec<(String, bool)>) {
    let replies = calls.iter().map(|(tool, arguments)| call(tool, arguments.clone())).chain([say("done")]);
    let team = runtime([agent("a").tools(tools)], ScriptedModel::new().on("a", replies), Limits::new());
    let report = team.run("go").await.unwrap();
    let uses = report.turn().entries().iter().filter_map(|entry| entry.step()).flat_map(|step| step.tools());
    let results = uses.map(|tool| (tool.result().to_owned(), tool.is_error())).collect();
    (report, results)
}

async fn once(tool: &ToolConfig, arguments: Value) -> (String, bool) {
    drive([tool.clone()], &[(tool.spec().name(), arguments)]).await.1.remove(0)
}

#[track_caller]
fn assert_fails((text, is_error): &(String, bool), words: &str) {
    assert!(*is_error && text.contains(words), "{text}");
}

/// Waits until a process is gone, or is dead and not yet reaped.
async fn assert_ends(pid: &str) {
    let state = || std::fs::read_to_string(format!("/proc/{}/stat", pid.trim().parse::<u32>().unwrap()));
    for _ in 0..500 {
        if !state().is_ok_and(|state| !state.contains(") Z")) {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    panic!("{pid} still runs");
}
