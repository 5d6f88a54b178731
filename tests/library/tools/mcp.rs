use std::time::Duration;

use handoff::config::TopologyFile;
use handoff::testing::{ScriptedModel, call, say};
use handoff::tools::McpServer;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{assert_ends, assert_fails, drive, once};
use crate::support::{agent, ask, assert_has, media_in};

fn old() -> McpServer {
    McpServer::command(
        "old",
        [
            "python3",
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers/old_mcp.py"),
        ],
    )
}

async fn facts(tool: handoff::ToolConfig) -> Value {
    once(&tool, json!({})).await.0.parse().unwrap()
}

#[tokio::test]
#[ignore = "components: needs Python"]
async fn components_an_old_servers_pages_are_all_read_and_each_legal_name_reaches_its_tool() {
    let tools = old()
        .env("MODE", "fast")
        .env("API_KEY", "key-0123456789")
        .connect()
        .await
        .unwrap();
    assert_eq!(tools.all().len(), 8);
    for name in ["a.b", "a_b", &"x".repeat(120)] {
        let offered = tools.get(name).unwrap().spec().name().to_owned();
        let (_, results) = drive(tools.all(), &[(&offered, json!({}))]).await;
        assert_eq!(results[0].0.parse::<Value>().unwrap()["name"], name);
    }
    let env = &facts(tools.get("echo").unwrap()).await["env"];
    assert_eq!(
        [&env["MODE"], &env["API_KEY"], &env["CARGO_PKG_NAME"]],
        [&json!("fast"), &json!("[redacted]"), &Value::Null]
    );
    let model = ScriptedModel::new().on("a", [call("old_picture", json!({})), say("done")]);
    let report = ask([agent("a").tools(tools.all())], &model).await.unwrap();
    assert_eq!(
        Vec::from_iter(model.requests().iter().map(media_in)),
        [0, 1]
    );
    assert_eq!(report.artefacts()[0].bytes(), [0, 1, 2]);
    assert_has(
        old().tools(["ecco"]).connect().await.unwrap_err(),
        &["no tool `ecco`", "`echo`"],
        &[],
    );
}

#[tokio::test]
#[ignore = "components: needs Python"]
async fn components_runs_share_one_process_which_is_told_of_cancels_restarted_and_never_left_behind()
 {
    let tools = old().connect().await.unwrap();
    let first = facts(tools.get("echo").unwrap()).await;
    assert_fails(
        &once(
            &tools
                .get("hang")
                .unwrap()
                .timeout(Duration::from_millis(200)),
            json!({}),
        )
        .await,
        "no result within",
    );
    tokio::time::sleep(Duration::from_millis(200)).await;
    let second = facts(tools.get("echo").unwrap()).await;
    assert_eq!(
        (&second["pids"], &second["cancelled"]),
        (&first["pids"], &json!(1))
    );

    assert_fails(
        &once(&tools.get("die").unwrap(), json!({})).await,
        "the MCP server `old` failed",
    );
    let third = facts(tools.get("echo").unwrap()).await;
    drop(tools);
    for pid in [first, third]
        .iter()
        .flat_map(|facts| facts["pids"].as_array().unwrap())
    {
        assert_ends(&pid.to_string()).await;
    }
}

#[tokio::test]
#[ignore = "components: needs the Python MCP SDK"]
async fn components_a_server_on_the_python_sdk_answers_over_http() {
    let mut server = tokio::process::Command::new("python3");
    server
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/servers/sdk_mcp.py"
        ))
        .stdout(std::process::Stdio::piped());
    let mut server = server.kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let url = format!(
        "http://127.0.0.1:{}/mcp",
        lines.next_line().await.unwrap().unwrap()
    );
    let tools = McpServer::url("sums", &url)
        .header("x-team", "blue")
        .connect()
        .await
        .unwrap();
    let calls = [
        ("sums_add", json!({"a": 2, "b": 40})),
        ("sums_refuse", json!({})),
        ("sums_caller", json!({})),
    ];
    let (_, results) = drive(tools.all(), &calls).await;
    assert_eq!(results[0], ("42".into(), false));
    assert_fails(&results[1], "the ledger is closed");
    assert_has(&results[2].0, &["blue"], &[]);

    // A server binds those of its tools that have the argument, and an action calls one.
    let binding = |name: &str| {
        let server = format!("{{url: '{url}', bind: {{{name}: '{{{{ input | int }}}}'}}}}");
        let text = format!(
            "mcp_servers: {{m: {server}}}\nagents: {{act: {{kind: action, tool: m.add, args: {{b: 2}}, then: last}}, last: {{kind: action, tool: m.caller}}}}"
        );
        TopologyFile::parse("team.yaml", &text).unwrap()
    };
    let runtime = binding("a").build().await.unwrap().into_inner();
    assert_eq!(
        runtime.run("40").await.unwrap().output_of("act"),
        Some("42")
    );
    assert_has(binding("z").build().await.unwrap_err(), &["binds `z`"], &[]);

    assert_eq!(
        McpServer::url("sums", url)
            .tools(["add"])
            .connect()
            .await
            .unwrap()
            .names()
            .collect::<Vec<_>>(),
        ["add"]
    );
}

const REST: &str = "models: {default: 'ollama:x'}\nagents: {a: {tools: [one, two.read]}}\n";

#[test]
fn a_pasted_block_is_checked_with_no_server_started_and_other_programs_keys_are_passed_over() {
    let servers = r#"{"one": {"command": "no-such-server", "args": [8080], "autoApprove": []}, "two": {"type": "http", "serverUrl": "${env:HANDOFF_TEST_UNSET}"}}"#;
    for block in [
        format!("mcpServers: {servers}"),
        format!("mcp_servers: {{\"mcpServers\": {servers}}}"),
        format!("mcp_servers: {{servers: {servers}}}"),
    ] {
        let loaded = TopologyFile::parse("team.yaml", &format!("{REST}{block}"))
            .unwrap()
            .check(100)
            .unwrap();
        let warnings: Vec<_> = loaded
            .warnings()
            .iter()
            .map(|warning| warning.problem().message())
            .collect();
        assert_has(
            warnings.join("\n"),
            &["`autoApprove`", "HANDOFF_TEST_UNSET is not set"],
            &[],
        );
    }
    let slips = "mcp_servers: {one: {comand: x}, two: {type: sse, url: 'http://x.test'}, three: {command: x, url: y}}";
    let error = TopologyFile::parse("team.yaml", &format!("{REST}{slips}"))
        .unwrap()
        .check(100)
        .unwrap_err();
    assert_has(
        error,
        &["`command`", "HTTP+SSE", "`three` must have either"],
        &[],
    );
}

#[cfg(unix)]
#[tokio::test]
async fn servers_start_together_and_one_that_fails_is_named_with_its_last_words() {
    let folder = tempfile::tempdir().unwrap();
    // Each ends only once the other has started.
    let server = |own: &str, other: &str| {
        format!(
            "{{command: sh, args: [-c, 'touch {own}; until [ -f {other} ]; do sleep 0.05; done; echo {own} met {other} >&2']}}"
        )
    };
    let text = format!(
        "{REST}mcp_servers:\n  one: {}\n  two: {}\n  unused: {{command: touch, args: [started]}}",
        server("a", "b"),
        server("b", "a")
    );
    let error = TopologyFile::parse(folder.path().join("team.yaml"), &text)
        .unwrap()
        .build()
        .await
        .unwrap_err();
    assert_has(
        error,
        &[
            "`one` did not start",
            "It printed: a met b",
            "It printed: b met a",
            "team.yaml:5",
        ],
        &[],
    );
    assert!(!folder.path().join("started").exists());
}
