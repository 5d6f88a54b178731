//! Callers that cancel, send again, time out or never read, and processes that end under them.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::scene::{Ended, Scene, send, until};
use crate::serve::{a2a, chat, message, post};
use crate::text::assert_has;

const TOKENS: &str = "ana=token-of-ana, bo=token-of-bo";
const STALLING: &str = "agents: {a: {instructions: stall_once Done.}}";

async fn calls(scene: &Scene, count: usize) {
    until(async || (scene.model.received().len() == count).then_some(())).await;
}

async fn statuses(scene: &Scene) -> Vec<Value> {
    let listed = scene.run(&["runs", "--json"]).await.json();
    listed["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| run["status"].clone())
        .collect()
}

#[tokio::test]
async fn a_task_that_is_cancelled_on_any_server_stays_so_when_its_message_comes_again() {
    let scene = Scene::new(STALLING).await;
    let ((_one, driver), (_two, other)) = (scene.serve(&[]).await, scene.serve(&[]).await);
    let mut at_once = message("go", &Value::Null);
    at_once["configuration"] = json!({"returnImmediately": true});
    let task = a2a(&driver, "ana", "SendMessage", at_once).await;
    calls(&scene, 1).await;

    let send = async |url| a2a(url, "ana", "SendMessage", message("go", &Value::Null)).await;
    let cancel = a2a(&other, "ana", "CancelTask", json!({"id": task["id"]}));
    let (waited, cancelled) = tokio::join!(send(&other), cancel);

    for task in [waited, cancelled, send(&driver).await, send(&other).await] {
        assert_eq!(task["status"]["state"], "TASK_STATE_CANCELED");
    }
    assert_eq!(scene.model.received().len(), 1);
    assert_eq!(
        scene
            .run(&["resume", task["id"].as_str().unwrap()])
            .await
            .exits(0)
            .stdout,
        "Done.\n"
    );
}

#[tokio::test]
async fn cancel_ends_a_run_in_another_process_while_a_list_follows_it() {
    let scene = Scene::new(STALLING).await;
    let mut follower = scene.spawn(&["runs", "--follow"]);
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut next = async || lines.next_line().await.unwrap().unwrap();
    assert!(next().await.starts_with("run "));

    let run = scene.spawn(&["run", "team.yaml", "go", "--run-id", "r"]);
    calls(&scene, 1).await;
    assert_has(next().await, &["r ", "running", "go"], &[]);
    assert_has(
        scene.run(&["show", "r"]).await.stdout,
        &["mock is running"],
        &["failed"],
    );

    assert_has(
        scene.run(&["cancel", "r"]).await.exits(0).stdout,
        &["cancelled r"],
        &[],
    );
    Ended::of(run).await.exits(130);
    assert_has(next().await, &["stopped (cancelled)"], &[]);

    scene.run(&["resume", "r"]).await.exits(0);
    assert_has(
        scene.run(&["cancel", "r"]).await.exits(2).stderr,
        &["has completed"],
        &[],
    );
    assert_has(
        scene.run(&["cancel", "x"]).await.exits(2).stderr,
        &["there is no run `x`"],
        &[],
    );
    send("INT", &follower).await;
    Ended::of(follower).await.exits(0);

    // As under `| head`.
    let mut unread = scene.spawn(&["runs", "--follow"]);
    drop(unread.stdout.take());
    until(async || {
        scene.run(&["run", "team.yaml", "go"]).await.exits(0);
        unread.try_wait().unwrap()
    })
    .await;
}

#[tokio::test]
async fn an_mcp_client_that_gives_up_cancels_its_own_call_and_no_other() {
    let scene = Scene::new("agents: {a: {instructions: stall}}").await;
    let (_server, url) = scene.serve(&[]).await;
    let mcp = |body: Value| {
        let request = post(&format!("{url}/mcp"), "ana").json(&body);
        request.header("accept", "application/json, text/event-stream")
    };
    let client = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "old", "version": "1"}});
    let call = json!({"name": "team", "arguments": {"request": "Hi"}});

    let mut open = Vec::new();
    for count in [1, 2] {
        let greeted =
            mcp(json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": client}));
        let session = greeted.send().await.unwrap().headers()["mcp-session-id"].clone();
        let called =
            mcp(json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}));
        let stream = called
            .header("mcp-session-id", &session)
            .send()
            .await
            .unwrap();
        open.push((session, stream));
        calls(&scene, count).await;
    }

    let cancel = mcp(
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}),
    );
    cancel
        .header("mcp-session-id", &open[0].0)
        .send()
        .await
        .unwrap();
    until(async || (statuses(&scene).await == ["running", "stopped"]).then_some(())).await;
}

#[tokio::test]
async fn a_shutdown_does_not_invite_a_retry_of_what_it_cut_off() {
    let scene = Scene::new(STALLING).await;
    let (server, url) = scene.serve(&["--drain", "0.1"]).await;
    let waiting = tokio::spawn(chat(&url, false).send());
    calls(&scene, 1).await;

    send("TERM", &server).await;

    let response = waiting.await.unwrap().unwrap();
    assert_eq!(response.status(), 503);
    assert_eq!(response.headers()["x-should-retry"], "false");
    assert!(!response.headers().contains_key("retry-after"));
    Ended::of(server).await.exits(0);
    assert_eq!(statuses(&scene).await, ["stopped"]);
}

#[tokio::test]
async fn one_caller_cannot_take_every_slot_nor_send_a_body_that_swells() {
    let scene = Scene::new("agents: {a: {instructions: stall}}")
        .await
        .with("HANDOFF_TOKENS", TOKENS);
    let (_server, url) = scene.serve(&["--concurrency", "8"]).await;
    let completions = format!("{url}/v1/chat/completions");

    let swelling = format!(r#"{{"messages": [{}0]}}"#, "0,".repeat(200_000));
    let refused = post(&completions, "ana")
        .body(swelling)
        .send()
        .await
        .unwrap();
    assert_eq!(refused.status(), 413);

    let mut streams = Vec::new();
    for _ in 0..8 {
        streams.push(chat(&url, true).send().await.unwrap());
    }
    assert_eq!(
        streams
            .iter()
            .filter(|stream| stream.status() == 200)
            .count(),
        6
    );

    // Commas and quotes inside a text are no values.
    let text = r#"\",["#.repeat(200_000);
    let body = json!({"stream": true, "messages": [{"role": "user", "content": text}]});
    assert_eq!(
        post(&completions, "bo")
            .json(&body)
            .send()
            .await
            .unwrap()
            .status(),
        200
    );
}

#[tokio::test]
async fn a_response_that_nobody_reads_loses_its_connection_and_its_slot() {
    // The answer is far more than the buffers of a socket take.
    let team = "agents: {a: {instructions: say A, output: \"{{ 'x' * 20000000 }}\"}}";
    let scene = Scene::new(team).await;
    let (_server, url) = scene.serve(&["--concurrency", "1"]).await;
    let body = json!({"stream": true, "messages": [{"role": "user", "content": "Hi"}]}).to_string();
    let request = format!(
        "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut unread = tokio::net::TcpStream::connect(&url[7..]).await.unwrap();
    unread.write_all(request.as_bytes()).await.unwrap();
    until(async || (statuses(&scene).await == ["completed"]).then_some(())).await;

    let status = async || {
        post(&format!("{url}/v1/chat/completions"), "ana")
            .send()
            .await
            .unwrap()
            .status()
    };
    assert_eq!(status().await, 429);
    until(async || {
        tokio::time::sleep(Duration::from_millis(200)).await;
        (status().await == 400).then_some(())
    })
    .await;

    let mut received = Vec::new();
    let _ = unread.read_to_end(&mut received).await;
    assert!(received.len() < 20_000_000);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_tool_an_mcp_server_and_their_children_do_not_outlive_a_kill() {
    let server = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../tests/servers/old_mcp.py"
    );
    let team = format!(
        "mcp_servers:
  old: {{command: sh, args: [-c, 'sleep 600 & echo $$ $! >> pids; python3 {server}; wait']}}
skills:
  work: {{shell: [sh, -c, 'sleep 600 & echo $$ $! >> pids; wait']}}
agents: {{a: {{instructions: call work, skills: [work], tools: [old]}}}}"
    );
    let scene = Scene::new(&team).await;
    let run = scene.spawn(&["run", "team.yaml", "go"]);
    let pids = until(async || {
        let written = std::fs::read_to_string(scene.path("pids")).ok()?;
        let pids: Vec<u32> = written
            .split_whitespace()
            .map(|pid| pid.parse().unwrap())
            .collect();
        (pids.len() == 4).then_some(pids)
    })
    .await;

    send("KILL", &run).await;

    let lives = |pid: &u32| {
        std::fs::read_to_string(format!("/proc/{pid}/stat"))
            .is_ok_and(|stat| !stat.contains(") Z "))
    };
    until(async || (!pids.iter().any(lives)).then_some(())).await;
}
