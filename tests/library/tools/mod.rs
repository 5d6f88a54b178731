//! The ready-made tools, on real files, processes and loopback servers.

mod api;
mod awkward_mcp;
mod examples;
mod files;
mod hosted;
mod mcp;
mod sandbox;
#[cfg(unix)]
mod shell;
mod web;

use handoff::testing::{ScriptedModel, call, say};
use handoff::{Limits, Report, Request, Runtime, ToolConfig, ToolOutput, tool};
use serde_json::{Value, json};

use crate::support::{agent, always, runtime, team};

/// Has an agent make these calls, one a reply. Gives the report, and each result with whether it is an error.
async fn drive(
    tools: impl IntoIterator<Item = ToolConfig>,
    calls: &[(&str, Value)],
) -> (Report, Vec<(String, bool)>) {
    let replies = calls
        .iter()
        .map(|(tool, arguments)| call(tool, arguments.clone()))
        .chain([say("done")]);
    let team = runtime(
        [agent("a").tools(tools)],
        ScriptedModel::new().on("a", replies),
        Limits::new(),
    );
    let report = team.run("go").await.unwrap();
    let uses = report
        .turn()
        .entries()
        .iter()
        .filter_map(|entry| entry.round())
        .flat_map(|step| step.tools());
    let results = uses
        .map(|tool| (tool.result().to_owned(), tool.is_error()))
        .collect();
    (report, results)
}

async fn once(tool: &ToolConfig, arguments: Value) -> (String, bool) {
    drive([tool.clone()], &[(tool.spec().name(), arguments)])
        .await
        .1
        .remove(0)
}

#[track_caller]
fn assert_fails((text, is_error): &(String, bool), words: &str) {
    assert!(*is_error && text.contains(words), "{text}");
}

/// Waits until a process is gone, or is dead and not yet reaped.
async fn assert_ends(pid: &str) {
    let state =
        || std::fs::read_to_string(format!("/proc/{}/stat", pid.trim().parse::<u32>().unwrap()));
    for _ in 0..500 {
        if !state().is_ok_and(|state| !state.contains(") Z")) {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    panic!("{pid} still runs");
}

#[tokio::test]
async fn a_function_that_returns_a_tool_output_keeps_its_artefacts_and_its_failure() {
    let drawn = ToolOutput::text("half drawn")
        .with_artefact("a.png", b"PNG")
        .failed(true);
    let draw = tool("draw", "Draws.", move |_, (): ()| {
        std::future::ready(Ok(drawn.clone()))
    });
    let (report, results) = drive([draw], &[("draw", json!({}))]).await;
    assert_eq!(
        results,
        [("half drawn\n[saved a.png, 3 bytes]".into(), true)]
    );
    assert_eq!(report.artefacts()[0].bytes(), b"PNG");
}

#[tokio::test]
async fn a_dependency_is_the_requests_or_else_the_runtimes() {
    let teller = agent("a").output(|context| {
        format!(
            "{:?}",
            (context.dep::<u8>().ok(), context.dep::<char>().ok())
        )
    });
    let runtime = Runtime::builder(team([teller]))
        .model(always(say("x")))
        .dep(1_u8)
        .dep('a')
        .build()
        .unwrap();
    assert_eq!(
        runtime
            .run(Request::new("go").dep('b'))
            .await
            .unwrap()
            .output(),
        "(Some(1), Some('b'))"
    );
}
