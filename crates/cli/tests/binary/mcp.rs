//! The MCP front over HTTP: progress, questions, approvals, and the client's own model.

use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::scene::{ASKS, DESK, NEEDS_APPROVAL, Scene};
use crate::serve::{Stream, chat, post, sent};
use crate::text::assert_has;

/// A client of the protocol's versions before 2026.
struct Client {
    url: String,
    session: String,
}

impl Client {
    async fn with(url: &str, capabilities: Value) -> Self {
        let mut client = Self {
            url: format!("{url}/mcp"),
            session: String::new(),
        };
        let params = json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": {"name": "c", "version": "1"}});
        let greeted =
            sent(client.post(json!({"id": 0, "method": "initialize", "params": params}))).await;
        client.session = greeted.headers()["mcp-session-id"].to_str().unwrap().into();
        client
    }

    fn post(&self, mut message: Value) -> RequestBuilder {
        message["jsonrpc"] = "2.0".into();
        let request = post(&self.url, "ana")
            .json(&message)
            .header("mcp-session-id", &self.session);
        request.header("accept", "application/json, text/event-stream")
    }

    async fn call(&self, arguments: Value) -> Stream {
        let params =
            json!({"name": "team", "arguments": arguments, "_meta": {"progressToken": "p"}});
        Stream::of(self.post(json!({"id": 1, "method": "tools/call", "params": params}))).await
    }

    /// Waits for a request with these words, and gives it this result.
    async fn give(&self, call: &mut Stream, words: &str, result: Value) -> Value {
        let request = call.until(words).await;
        assert_eq!(
            sent(self.post(json!({"id": request["id"], "result": result})))
                .await
                .status(),
            202
        );
        request
    }
}

/// Whether it is an error, and its text.
async fn result_of(call: Stream) -> (bool, String) {
    let result = call.all().await.pop().unwrap()["result"].take();
    (
        result["isError"] == true,
        result["content"][0]["text"].as_str().unwrap().into(),
    )
}

#[tokio::test]
async fn progress_names_agents_only_where_the_operator_allows() {
    let scene = Scene::new(DESK).await;
    for (flags, second) in [
        (&[][..], "Working"),
        (&["--show-steps"], "billing is working"),
    ] {
        let (_server, url) = scene.serve(flags).await;
        let events = Client::with(&url, json!({}))
            .await
            .call(json!({"request": "Hi"}))
            .await
            .all()
            .await;
        assert_eq!(
            events[1]["params"],
            json!({"progressToken": "p", "progress": 2.0, "message": second})
        );
    }
}

#[tokio::test]
async fn a_question_is_a_form_or_else_text_that_the_calling_model_can_answer() {
    let scene = Scene::new(ASKS).await;
    let (_server, url) = scene.serve(&[]).await;

    let client = Client::with(&url, json!({"elicitation": {}})).await;
    let mut call = client.call(json!({"request": "go"})).await;
    client
        .give(
            &mut call,
            "Which?",
            json!({"action": "accept", "content": {"answer": "This."}}),
        )
        .await;
    assert_eq!(result_of(call).await, (false, "This.".into()));

    let plain = Client::with(&url, json!({})).await;
    let (is_error, question) = result_of(plain.call(json!({"request": "go"})).await).await;
    assert!(!is_error && question.starts_with("Which?"), "{question}");
    let run = question.split('"').nth(3).unwrap();
    assert_eq!(
        result_of(plain.call(json!({"request": "That.", "run": run})).await)
            .await
            .1,
        "That."
    );

    assert!(
        result_of(
            plain
                .call(json!({"request": "Another thing.", "run": run}))
                .await
        )
        .await
        .0
    );

    result_of(plain.call(json!({"request": "go", "session": "s"})).await).await;
    assert_eq!(
        result_of(
            plain
                .call(json!({"request": "Both.", "session": "s"}))
                .await
        )
        .await
        .1,
        "Both."
    );
}

#[tokio::test]
async fn an_approval_takes_a_persons_form_and_never_the_calling_models_words() {
    let scene = Scene::new(NEEDS_APPROVAL).await;
    let (_server, url) = scene.serve(&[]).await;
    let client = Client::with(&url, json!({"elicitation": {}})).await;

    let mut call = client.call(json!({"request": "go"})).await;
    client
        .give(
            &mut call,
            "needs approval",
            json!({"action": "accept", "content": {"approved": true}}),
        )
        .await;
    assert_eq!(result_of(call).await, (false, "Done.".into()));

    let mut call = client.call(json!({"request": "go"})).await;
    client
        .give(&mut call, "needs approval", json!({"action": "cancel"}))
        .await;
    let (is_error, text) = result_of(call).await;
    let again = json!({"request": "approve", "run": text.split('"').nth(3).unwrap()});
    let plain = Client::with(&url, json!({})).await;
    assert!(is_error && result_of(plain.call(again.clone()).await).await.0);
    scene
        .run(&["approve", again["run"].as_str().unwrap()])
        .await
        .exits(0);
    assert_eq!(result_of(plain.call(again).await).await.1, "Done.");

    let (_server, url) = scene.serve(&["--operator-approves"]).await;
    let client = Client::with(&url, json!({"elicitation": {}})).await;
    let events = client.call(json!({"request": "go"})).await.all().await;
    assert_has(
        json!(events),
        &["awaits a person's approval"],
        &["elicitation"],
    );
}

#[tokio::test]
async fn a_borrowed_model_is_the_callers_own_and_keeps_to_the_caps() {
    let scene = Scene::new("").await;
    scene.write(
        "team.yaml",
        "name: team\nmodels: {default: {provider: borrowed, model: sonnet, max_output_tokens: 50}}\nlimits: {calls: 2}\n\
         agents: {a: {instructions: FIRST, then: b}, b: {instructions: SECOND, then: {to: c, when: \"{{ input == 'long' }}\"}}, c: {}}",
    );
    let (_server, url) = scene.serve(&[]).await;
    let client = Client::with(&url, json!({"sampling": {}})).await;
    let reply = |text: &str| json!({"role": "assistant", "model": "m", "content": {"type": "text", "text": text}});

    for (request, outcome) in [
        ("short", "Two."),
        ("long", "budget for this request is spent"),
    ] {
        let mut call = client.call(json!({"request": request})).await;
        let asked = client.give(&mut call, "FIRST", reply("One.")).await;
        assert_eq!(
            (
                &asked["params"]["maxTokens"],
                &asked["params"]["modelPreferences"]["hints"][0]["name"]
            ),
            (&json!(50), &json!("sonnet"))
        );
        assert_has(
            client.give(&mut call, "SECOND", reply("Two.")).await,
            &["One."],
            &[],
        );
        assert_has(result_of(call).await.1, &[outcome], &[]);
    }

    let unable = Client::with(&url, json!({}))
        .await
        .call(json!({"request": "Hi"}))
        .await;
    assert_has(result_of(unable).await.1, &["allows sampling"], &[]);
    assert_eq!(sent(chat(&url, false)).await.status(), 400);
}
