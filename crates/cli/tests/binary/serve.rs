//! `handoff serve`, over plain HTTP and with other people's clients.

use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::scene::{DESK, Ended, Scene, client, first_line, free_port, python, send, until};
use crate::text::assert_has;

pub const TOKENS: &str = "ana=token-of-ana, bo=token-of-bo";
pub const INNER: [&str; 4] = ["Refund it", "billing", "transfer_to", "about a charge"];

pub fn post(url: &str, caller: &str) -> RequestBuilder {
    reqwest::Client::builder()
        .no_proxy()
        .build()
        .unwrap()
        .post(url)
        .bearer_auth(format!("token-of-{caller}"))
}

pub fn chat(url: &str, stream: bool) -> RequestBuilder {
    let body = json!({"model": "any", "stream": stream, "messages": [{"role": "user", "content": "Charged twice"}]});
    post(&format!("{url}/v1/chat/completions"), "ana").json(&body)
}

pub fn rpc(url: &str, caller: &str, method: &str, params: Value) -> RequestBuilder {
    post(url, caller)
        .header("a2a-version", "1.0")
        .json(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
}

pub async fn a2a(url: &str, caller: &str, method: &str, params: Value) -> Value {
    let mut answer: Value = rpc(url, caller, method, params)
        .send()
        .await
        .unwrap()
        .json()
        .await
        .unwrap();
    let result = answer.get_mut("result").map(Value::take).unwrap_or(answer);
    result.get("task").cloned().unwrap_or(result)
}

pub fn message(text: &str, task: &Value) -> Value {
    json!({"message": {"messageId": text, "role": "ROLE_USER", "parts": [{"text": text}], "taskId": task["id"].as_str().unwrap_or_default(), "contextId": task["contextId"].as_str().unwrap_or_default()}})
}

/// The JSON of each event of a stream.
pub fn events_in(text: &str) -> Vec<Value> {
    let data = text.lines().filter_map(|line| line.strip_prefix("data:"));
    data.filter_map(|data| data.parse().ok()).collect()
}

/// A stream that is read as it comes.
pub struct Stream {
    response: Response,
    pub text: String,
}

impl Stream {
    pub async fn of(request: RequestBuilder) -> Self {
        Self {
            response: sent(request).await,
            text: String::new(),
        }
    }

    /// Reads on until a whole event has these words, and gives that.
    pub async fn until(&mut self, words: &str) -> Value {
        loop {
            let mut events = events_in(&self.text).into_iter();
            if let Some(event) = events.find(|event| event.to_string().contains(words)) {
                return event;
            }
            let chunk = self.response.chunk().await.unwrap();
            let chunk = chunk.unwrap_or_else(|| panic!("no `{words}` in {}", self.text));
            self.text += str::from_utf8(&chunk).unwrap();
        }
    }

    pub async fn all(self) -> Vec<Value> {
        events_in(&(self.text + &self.response.text().await.unwrap()))
    }
}

pub async fn sent(request: RequestBuilder) -> Response {
    request.send().await.unwrap()
}

async fn status_of_latest(scene: &Scene) -> Value {
    scene.run(&["runs", "--json"]).await.json()["runs"][0]["status"].take()
}

#[tokio::test]
async fn only_the_final_answer_reaches_a_caller_on_any_front_and_its_trace_goes_on() {
    let collector = crate::mock::Mock::start(|_, _| crate::mock::json(200, json!({}))).await;
    let scene = Scene::new(DESK)
        .await
        .with("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &collector.url);
    let (_server, url) = scene.serve(&[]).await;
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "team", "arguments": {"request": "Hi"}}});
    let trace = "0af7651916cd43dd8448eb211c80319c";
    for request in [
        chat(&url, false),
        chat(&url, true),
        rpc(&url, "ana", "SendMessage", message("One", &Value::Null)),
        rpc(
            &url,
            "ana",
            "SendStreamingMessage",
            message("Two", &Value::Null),
        ),
        post(&format!("{url}/mcp"), "ana")
            .header("accept", "application/json, text/event-stream")
            .json(&call),
        post(&format!("{url}/v1/responses"), "ana").json(&json!({"input": "Hi", "stream": true})),
        post(&format!("{url}/ag-ui"), "ana")
            .json(&json!({"threadId": "t", "runId": "r", "messages": [{"id": "1", "role": "user", "content": "Hi"}]})),
    ] {
        let response =
            sent(request.header("traceparent", format!("00-{trace}-b7ad6b7169203331-01"))).await;
        assert_has(
            response.text().await.unwrap(),
            &["You are refunded."],
            &INNER,
        );
    }
    assert_eq!(
        scene
            .model
            .received()
            .iter()
            .filter(|call| call.headers["traceparent"]
                .to_str()
                .unwrap()
                .contains(trace))
            .count(),
        21
    );
    assert_eq!(
        sent(chat(&url, false)).await.json::<Value>().await.unwrap()["usage"]["total_tokens"],
        330
    );
}

#[tokio::test]
async fn what_must_be_refused_is_in_each_protocols_own_words_before_any_call() {
    let scene = Scene::new(DESK).await;
    assert_has(
        scene
            .run(&["serve", "team.yaml", "--listen", "0.0.0.0:0"])
            .await
            .exits(2)
            .stderr,
        &["HANDOFF_TOKENS"],
        &[],
    );
    let (_open, open) = scene.serve(&["--allow-origin", "https://app.test"]).await;
    let scene = scene.with("HANDOFF_TOKENS", TOKENS);
    let (_server, url) = scene.serve(&[]).await;
    let completions = format!("{url}/v1/chat/completions");
    for (request, status, words) in [
        (post(&completions, "eve"), 401, r#""code":"invalid_api_key""#),
        (post(&url, "eve").header("handoff-caller", "0"), 401, r#""jsonrpc":"2.0""#),
        (post(&format!("{url}/mcp"), "eve"), 401, r#""jsonrpc":"2.0""#),
        (chat(&open, false).header("host", "rebound.test"), 403, "host_not_allowed"),
        (chat(&open, false).header("origin", "https://other.test"), 403, "origin_not_allowed"),
        (post(&format!("{url}/ag-ui"), "eve"), 401, "invalid_api_key"),
        (post(&format!("{url}/v1/embeddings"), "ana"), 404, "no route POST /v1/embeddings; this server has POST /v1/responses"),
        (post(&format!("{url}/v1/models"), "ana"), 405, "GET /v1/models"),
        (post(&completions, "ana").header("origin", "null").body("{"), 403, "origin_not_allowed"),
        (post(&completions, "ana").header("origin", &url).body("{"), 400, "not JSON"),
        (post(&completions, "ana").body("{"), 400, "not JSON"),
        (post(&completions, "ana").json(&json!({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "http://x/y"}}]}]})), 400, "messages[0]"),
        (chat(&url, false).header("handoff-depth", "99"), 422, "depth"),
    ] {
        let response = sent(request).await;
        assert_eq!(response.status(), status, "{words}");
        assert_has(response.text().await.unwrap(), &[words], &[]);
    }
    let (mut large, mut said) = (
        tokio::net::TcpStream::connect(&open[7..]).await.unwrap(),
        [0; 12],
    );
    large
        .write_all(b"POST / HTTP/1.1\r\nhost: localhost\r\ncontent-length: 8388609\r\n\r\n")
        .await
        .unwrap();
    large.read_exact(&mut said).await.unwrap();
    assert_eq!((&said, scene.model.received().len()), (b"HTTP/1.1 413", 0));
    assert_eq!(
        reqwest::Client::builder()
            .no_proxy()
            .build()
            .unwrap()
            .get(format!("{url}/healthz"))
            .send()
            .await
            .unwrap()
            .status(),
        200
    );
    assert_eq!(
        sent(chat(&open, false).header("origin", "https://app.test"))
            .await
            .headers()["access-control-allow-origin"],
        "https://app.test"
    );
    assert_has(
        scene
            .with("HANDOFF_TOKENS", "bare-secret")
            .run(&["serve", "team.yaml"])
            .await
            .exits(2)
            .stderr,
        &["entry 1"],
        &["bare-secret"],
    );
}

#[tokio::test]
async fn a_header_that_never_ends_loses_its_connection() {
    let scene = Scene::new(DESK).await;
    let (_server, url) = scene.serve(&[]).await;
    let mut slow = tokio::net::TcpStream::connect(&url[7..]).await.unwrap();
    slow.write_all(b"POST / HTTP/1.1\r\nhost: local")
        .await
        .unwrap();
    assert!(
        !String::from_utf8_lossy(&{
            let mut rest = Vec::new();
            slow.read_to_end(&mut rest).await.unwrap();
            rest
        })
        .contains("200")
    );
}

#[tokio::test]
async fn callers_have_their_own_tasks_contexts_and_pool_and_a_budget_stop_is_not_to_be_retried() {
    let scene =
        Scene::new("pools: {each: {calls: 2, by: owner}}\nlimits: {pool: each}\nagents: {a: {instructions: echo}}")
            .await;
    let scene = scene.with("HANDOFF_TOKENS", TOKENS);
    let (_server, url) = scene.serve(&[]).await;
    let task = a2a(&url, "ana", "SendMessage", message("PRIVATE", &Value::Null)).await;
    assert_eq!(
        a2a(&url, "ana", "SendMessage", message("PRIVATE", &Value::Null)).await["artifacts"],
        task["artifacts"]
    );
    for method in ["GetTask", "CancelTask"] {
        assert_eq!(
            a2a(&url, "bo", method, json!({"id": task["id"]})).await["error"]["code"],
            -32001
        );
    }
    let context = json!({"contextId": task["contextId"]});
    for (caller, remembers, listed) in [("bo", false, 1), ("ana", true, 2)] {
        a2a(&url, caller, "SendMessage", message("More", &context)).await;
        assert_eq!(
            scene
                .model
                .received()
                .last()
                .unwrap()
                .body
                .to_string()
                .contains("PRIVATE"),
            remembers
        );
        assert_eq!(
            a2a(&url, caller, "ListTasks", json!({"pageSize": 1})).await["totalSize"],
            listed
        );
    }
    for streams in [false, true] {
        let refused = sent(chat(&url, streams)).await;
        assert_eq!(
            (
                refused.status().as_u16(),
                refused.headers()["x-should-retry"].to_str().unwrap()
            ),
            (402, "false")
        );
    }
    assert_eq!(scene.model.received().len(), 3);
}

#[tokio::test]
async fn a_caller_that_hangs_up_stops_the_spending_and_one_too_many_is_turned_away() {
    let scene = Scene::new("agents: {a: {instructions: stall}}").await;
    let (_server, url) = scene.serve(&["--concurrency", "1"]).await;
    let mut streaming = sent(chat(&url, true)).await;
    while !String::from_utf8_lossy(&streaming.chunk().await.unwrap().unwrap()).contains("Half a") {}
    assert_eq!(sent(chat(&url, false)).await.status(), 429);
    drop(streaming);
    until(async || (status_of_latest(&scene).await == "stopped").then_some(())).await;

    let waiting = tokio::spawn(chat(&url, false).send());
    until(async || (scene.model.received().len() == 2).then_some(())).await;
    waiting.abort();
    until(async || (status_of_latest(&scene).await == "stopped").then_some(())).await;
}

#[tokio::test]
async fn an_answer_that_breaks_off_is_never_passed_for_whole() {
    let scene = Scene::new("agents: {a: {instructions: cut_once Whole.}}").await;
    let (_server, url) = scene.serve(&[]).await;
    assert_has(
        sent(chat(&url, true)).await.text().await.unwrap(),
        &["Half a", "is void"],
        &["[DONE]"],
    );
    let events = sent(rpc(
        &url,
        "ana",
        "SendStreamingMessage",
        message("Other", &Value::Null),
    ))
    .await
    .text()
    .await
    .unwrap();
    assert_has(
        events.split_once("Half a").unwrap().1,
        &["Whole.", "TASK_STATE_COMPLETED"],
        &[r#""append":true"#],
    );
}

#[tokio::test]
async fn tasks_outlive_a_restart_whether_paused_or_cut_off_by_sigterm() {
    let scene = Scene::new("agents: {a: {instructions: echo, then: {to: b, approval: \"{{ input == 'ask' }}\"}}, b: {instructions: stall_once Done.}}").await;
    let (server, url) = scene.serve(&["--drain", "0.1"]).await;
    let paused = a2a(&url, "ana", "SendMessage", message("ask", &Value::Null)).await;
    assert_eq!(paused["status"]["state"], "TASK_STATE_INPUT_REQUIRED");
    let mut at_once = message("go", &Value::Null);
    at_once["configuration"] = json!({"returnImmediately": true});
    let working = a2a(&url, "ana", "SendMessage", at_once).await;
    until(async || (scene.model.received().len() == 3).then_some(())).await;
    send("TERM", &server).await;
    Ended::of(server).await.exits(0);
    assert_eq!(status_of_latest(&scene).await, "interrupted");

    let (_server, url) = scene.serve(&["--operator-approves"]).await;
    let done = until(async || {
        Some(a2a(&url, "ana", "GetTask", json!({"id": working["id"]})).await)
            .filter(|task| task["artifacts"].is_array())
    })
    .await;
    assert_eq!(
        (
            &done["artifacts"][0]["parts"][0]["text"],
            scene.model.received().len()
        ),
        (&json!("Done."), 4)
    );
    assert_eq!(
        a2a(&url, "ana", "SendMessage", message("approve", &paused)).await["status"]["state"],
        "TASK_STATE_INPUT_REQUIRED"
    );
    assert_eq!(
        a2a(&url, "ana", "CancelTask", json!({"id": paused["id"]})).await["status"]["state"],
        "TASK_STATE_CANCELED"
    );
    assert_eq!(
        a2a(&url, "ana", "CancelTask", json!({"id": done["id"]})).await["error"]["code"],
        -32002
    );
}

#[tokio::test]
async fn two_services_cannot_bounce_a_request_for_ever() {
    let (ports, mut running) = ([free_port(), free_port()], Vec::new());
    for (own, other) in [(ports[0], ports[1]), (ports[1], ports[0])] {
        let team = format!(
            "limits: {{depth: 6}}\nagents: {{a: {{instructions: say Yours., then: far}}, far: {{a2a: 'http://127.0.0.1:{other}'}}}}"
        );
        let scene = Scene::new(&team).await;
        running.push((
            scene
                .start(
                    &["serve", "team.yaml", "--listen", &own.to_string()],
                    "serving",
                )
                .await,
            scene,
        ));
    }
    assert_eq!(
        sent(chat(&format!("http://127.0.0.1:{}", ports[0]), false))
            .await
            .status(),
        502
    );
    assert_eq!(
        running
            .iter()
            .map(|(_, scene)| scene.model.received().len())
            .sum::<usize>(),
        4
    );
}

#[tokio::test]
#[ignore = "components: needs the Python clients"]
async fn components_the_official_clients_drive_every_front_streamed_and_not() {
    let team = DESK.replace(
        "then: writer",
        "then: {to: writer, approval: \"{{ input == 'ask' }}\"}",
    );
    let scene = Scene::new(&team).await.with("HANDOFF_TOKENS", TOKENS);
    let (_server, url) = scene.serve(&[]).await;
    let heard: Value = python("fronts.py", &[&url, "token-of-ana"])
        .await
        .parse()
        .unwrap();
    let (answer, done) = ("You are refunded.", "TASK_STATE_COMPLETED");
    let expected = json!({
        "openai": {"models": ["team"], "plain": [answer, 330], "streamed": [answer, 330], "wrong_key": 401},
        "a2a": {"plain": [done, answer], "streamed": [done, answer], "asked": "TASK_STATE_INPUT_REQUIRED", "approved": [done, answer],
            "got": done, "cancelled": "TASK_STATE_CANCELED", "listed": 4},
        "mcp": {"tools": ["team"], "answer": answer},
    });
    assert_eq!(heard, expected);
}

#[tokio::test]
#[ignore = "components: needs the Python clients"]
async fn components_the_team_and_the_setup_helper_answer_over_stdio() {
    let (scene, binary) = (Scene::new(DESK).await, env!("CARGO_BIN_EXE_handoff"));
    let over_stdio = async |calls: Value, arguments: &[&str]| {
        let script = client("stdio.py");
        Ended::of(scene.spawn_program(
            "python3",
            &[&[&*script, &calls.to_string(), binary], arguments].concat(),
        ))
        .await
        .exits(0)
        .json()
    };
    assert_eq!(
        over_stdio(
            json!([["team", {"request": "Hi"}]]),
            &["serve", "team.yaml", "--stdio"]
        )
        .await,
        json!([[false, "You are refunded."]])
    );
    let (good, bad) = (
        include_str!("../../../../examples/sequence.yaml"),
        "models: {default: '${MODEL_KEY}'}\nagents: {a: {handofs: []}}",
    );
    let said = over_stdio(json!([["guide", {}], ["schema", {}], ["example", {"name": "sequence"}], ["check", {"yaml": good}], ["check", {"yaml": bad}]]), &["setup"]).await;
    assert_eq!(
        (&said[2][1], &said[3][0], &said[4][0]),
        (&json!(good), &json!(false), &json!(true))
    );
    assert_has(
        said.to_string(),
        &[
            "chat_chain",
            "Handoff topology",
            "The file is valid.",
            "did you mean `handoffs`?",
        ],
        &[],
    );
}

#[tokio::test]
#[ignore = "components: needs the Python a2a-sdk"]
async fn components_a_topology_hands_off_to_an_agent_served_by_the_python_sdk() {
    for streams in ["true", "false"] {
        let (port, collector) = (
            free_port().to_string(),
            crate::mock::Mock::start(|_, _| crate::mock::json(200, json!({}))).await,
        );
        let team = format!(
            "agents: {{a: {{instructions: call transfer_to_far, handoffs: [far]}}, far: {{description: Shouts., a2a: 'http://127.0.0.1:{port}'}}}}"
        );
        let scene = Scene::new(&team)
            .await
            .with("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &collector.url);
        assert_has(
            scene
                .run(&["run", "team.yaml", "hello", "--run-id", "r"])
                .await
                .exits(1)
                .stderr,
            &["the remote agent `far` failed: its card"],
            &[],
        );
        let mut peer = scene.spawn_program("python3", &[&client("peer.py"), &port, streams]);
        first_line(&mut peer).await;
        let report = scene.run(&["resume", "r", "--json"]).await.exits(0).json();
        assert_eq!(
            report["output"],
            format!(
                "HELLO at depth 2 in {}",
                report["trace_id"].as_str().unwrap()
            )
        );
    }
}

#[tokio::test]
#[ignore = "components: needs mcp-server-time and the Python a2a-sdk"]
async fn components_a_pipeline_with_an_inherited_model_and_an_mcp_server_answers_over_a2a() {
    let scene = Scene::new(
        "mcp_servers: {time: {command: mcp-server-time}}
agents:
  pipeline: {kind: sequential, model: default, children: [researcher, reviewer, refiner]}
  researcher: {inherits: [model], tools: [time], instructions: 'call time_get_current_time {\"timezone\": \"Asia/Tokyo\"} ; echo'}
  reviewer: {inherits: [model], instructions: echo}
  refiner: {inherits: [model], instructions: echo}",
    )
    .await;
    let (_server, url) = scene.serve(&[]).await;
    assert_has(
        python("fronts.py", &[&url, "none", "What time is it?"]).await,
        &["TASK_STATE_COMPLETED", "+09:00"],
        &[],
    );
}

#[tokio::test]
async fn a_server_that_others_can_reach_warns_if_they_can_approve_their_own_requests() {
    let scene = Scene::new("agents: {a: {then: {to: b, approval: true}}, b: {}}").await;
    for (flags, warns) in [
        (&["--public-url", "https://team.test"][..], true),
        (
            &["--public-url", "https://team.test", "--operator-approves"],
            false,
        ),
        (&[], false),
    ] {
        let arguments = [&["serve", "team.yaml", "--listen", "0"], flags].concat();
        let (_server, said) = scene.start(&arguments, " ").await;
        assert_eq!(said.contains("approve their own"), warns, "{said}");
    }
}
