//! The A2A front: its subscriptions, lists and histories, and version 0.3.

use serde_json::{Value, json};

use crate::scene::{ASKS, Scene, until};
use crate::serve::{Stream, TOKENS, a2a, message, post, rpc, sent};
use crate::text::assert_has;

async fn send(url: &str, text: &str, task: &Value) -> Value {
    a2a(url, "ana", "SendMessage", message(text, task)).await
}

/// Each event's state, or else its text.
fn outline(events: &[Value]) -> Vec<&str> {
    fn line(event: &Value) -> &str {
        let (_, event) = event["result"].as_object().unwrap().iter().next().unwrap();
        let state = event["status"]["state"]
            .as_str()
            .map(|state| &state["TASK_STATE_".len()..]);
        state
            .or(event["artifact"]["parts"][0]["text"].as_str())
            .unwrap_or_default()
    }
    events
        .iter()
        .map(line)
        .filter(|line| !line.is_empty())
        .collect()
}

#[tokio::test]
async fn subscribers_on_any_server_stay_through_pauses_and_hear_one_order() {
    let twice =
        r#"'call ask_user {"question": "One?"} ; call ask_user {"question": "Two?"} ; echo'"#;
    let scene = Scene::new(&format!(
        "agents: {{a: {{instructions: {twice}, tools: [ask_user]}}}}"
    ))
    .await;
    let (_one, one) = scene.serve(&[]).await;
    let (_other, other) = scene.serve(&[]).await;
    let task = send(&one, "go", &Value::Null).await;

    let mut subscribers = Vec::new();
    for url in [&one, &one, &other] {
        let mut stream = Stream::of(rpc(
            url,
            "ana",
            "SubscribeToTask",
            json!({"id": task["id"]}),
        ))
        .await;
        stream.until("One?").await;
        subscribers.push(stream);
    }
    send(&one, "First.", &task).await;
    for stream in &mut subscribers {
        stream.until("Two?").await;
    }
    let done = send(&one, "Second.", &task).await;

    for stream in subscribers {
        assert_eq!(
            outline(&stream.all().await),
            [
                "INPUT_REQUIRED",
                "WORKING",
                "INPUT_REQUIRED",
                "WORKING",
                "Second.",
                "COMPLETED"
            ]
        );
    }
    let history = |task: &Value| {
        let messages = task["history"].as_array().unwrap().iter();
        Vec::from_iter(messages.map(|message| message["parts"][0]["text"].as_str().unwrap()))
            .join(" ")
    };
    assert_eq!(
        (&*history(&done), &done["history"][0]["messageId"]),
        ("go One? First. Two? Second.", &json!("go"))
    );
    assert_eq!(
        a2a(&other, "ana", "GetTask", json!({"id": task["id"]})).await,
        done
    );
    let latest = a2a(
        &one,
        "ana",
        "GetTask",
        json!({"id": task["id"], "historyLength": 2}),
    )
    .await;
    assert_eq!(history(&latest), "Two? Second.");
}

#[tokio::test]
async fn tasks_are_listed_and_filtered_by_their_last_update() {
    let scene = Scene::new(ASKS).await;
    let (_server, url) = scene.serve(&[]).await;
    let mut tasks = Vec::new();
    for text in ["old", "middle", "new"] {
        tasks.push(send(&url, text, &Value::Null).await);
    }
    let updated = send(&url, "This.", &tasks[0]).await;
    let list = async |params: Value| {
        let page = a2a(&url, "ana", "ListTasks", params).await;
        let ids = page["tasks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|task| task["id"].clone());
        (Vec::from_iter(ids), page["nextPageToken"].clone())
    };
    let ids = |order: &[usize]| Vec::from_iter(order.iter().map(|&at| tasks[at]["id"].clone()));

    let (first_page, token) = list(json!({"pageSize": 2})).await;
    assert_eq!(first_page, ids(&[0, 2]));
    assert_eq!(
        list(json!({"statusTimestampAfter": updated["status"]["timestamp"]}))
            .await
            .0,
        ids(&[0])
    );
    send(&url, "That.", &tasks[2]).await;
    assert_eq!(
        list(json!({"pageSize": 2, "pageToken": token})).await.0,
        ids(&[1])
    );
}

#[tokio::test]
async fn a_task_behind_a_busy_context_is_returned_at_once_and_can_be_fetched_by_its_caller() {
    let scene = Scene::new("agents: {a: {instructions: stall}}")
        .await
        .with("HANDOFF_TOKENS", TOKENS);
    let (_server, url) = scene.serve(&[]).await;
    let at_once = async |text: &str| {
        let mut params = message(text, &json!({"contextId": "c"}));
        params["configuration"] = json!({"returnImmediately": true});
        a2a(&url, "ana", "SendMessage", params).await
    };
    at_once("first").await;
    until(async || (scene.model.received().len() == 1).then_some(())).await;

    let waiting = at_once("second").await;
    assert_eq!(waiting["status"]["state"], "TASK_STATE_WORKING");
    let id = json!({"id": waiting["id"]});
    assert_eq!(
        a2a(&url, "ana", "GetTask", id.clone()).await["id"],
        waiting["id"]
    );
    assert_eq!(
        a2a(&url, "bo", "GetTask", id.clone()).await["error"]["code"],
        -32001
    );
    for method in ["CancelTask", "GetTask"] {
        assert_eq!(
            a2a(&url, "ana", method, id.clone()).await["status"]["state"],
            "TASK_STATE_CANCELED"
        );
    }

    let refused = send(&url, "third", &json!({"contextId": "a\nb"})).await;
    let fetched = a2a(&url, "ana", "GetTask", json!({"id": refused["id"]})).await;
    assert_eq!(
        [&refused["status"]["state"], &fetched["status"]["state"]],
        ["TASK_STATE_REJECTED"; 2]
    );
}

#[tokio::test]
async fn version_0_3_is_served_beside_1_0_and_a_wrong_content_type_is_refused_in_both() {
    let scene = Scene::new(ASKS).await.with("HANDOFF_TOKENS", TOKENS);
    let (_server, url) = scene.serve(&[]).await;
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let card: Value = sent(client.get(format!("{url}/.well-known/agent.json")))
        .await
        .json()
        .await
        .unwrap();
    assert_eq!(
        [&card["url"], &card["supportedInterfaces"][0]["url"]],
        [&format!("{url}/"); 2]
    );

    let call = |method: &str, params: Value| json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params});
    let said = |text: &str, task: &Value| json!({"message": {"kind": "message", "messageId": text, "role": "user", "taskId": task, "parts": [{"kind": "text", "text": text}]}});
    let asked: Value =
        sent(post(&url, "ana").json(&call("message/send", said("go", &Value::Null))))
            .await
            .json()
            .await
            .unwrap();
    let task = &asked["result"];
    assert_eq!(
        [&task["kind"], &task["status"]["state"]],
        ["task", "input-required"]
    );
    let events =
        Stream::of(post(&url, "ana").json(&call("message/stream", said("This.", &task["id"]))))
            .await
            .all()
            .await;
    assert_has(
        json!(events),
        &[
            r#""kind":"artifact-update""#,
            r#""text":"This.""#,
            r#""final":true"#,
        ],
        &["TASK_STATE"],
    );

    for (body, content_type, code) in [
        (
            call("tasks/get", json!({"id": "none"})),
            "application/json",
            -32001,
        ),
        (call("message/send", json!(7)), "application/json", -32602),
        (call("tasks/other", json!({})), "application/json", -32601),
        (
            call("tasks/get", json!({"id": task["id"]})),
            "text/plain",
            -32005,
        ),
        (
            call("GetTask", json!({"id": task["id"]})),
            "text/xml",
            -32005,
        ),
    ] {
        let request = post(&url, "ana")
            .header("content-type", content_type)
            .body(body.to_string());
        assert_eq!(
            sent(request).await.json::<Value>().await.unwrap()["error"]["code"],
            code,
            "{body}"
        );
    }
}
