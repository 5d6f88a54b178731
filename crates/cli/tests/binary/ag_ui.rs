//! The AG-UI front.

use serde_json::{Value, json};

use crate::openai::ASKS;
use crate::scene::{DESK, Scene};
use crate::serve::{Stream, post, sent};
use crate::text::assert_has;

const NEEDS_APPROVAL: &str = "agents: {a: {instructions: say Fine., then: {to: b, approval: true}}, b: {instructions: say Done.}}";

fn input(messages: &[(&str, &str)], resume: Value) -> Value {
    let messages = messages
        .iter()
        .map(|(role, text)| json!({"id": text, "role": role, "content": text}));
    json!({"threadId": "t", "runId": "r", "messages": Vec::from_iter(messages), "resume": resume})
}

async fn run(url: &str, input: Value) -> Vec<Value> {
    Stream::of(post(&format!("{url}/ag-ui"), "ana").json(&input))
        .await
        .all()
        .await
}

/// Each event's kind, with what tells it from others.
fn outline(events: &[Value]) -> Vec<String> {
    let line = |event: &Value| {
        let details = [
            &event["stepName"],
            &event["delta"],
            &event["value"]["to"],
            &event["outcome"]["type"],
        ];
        let words = [&event["type"]]
            .into_iter()
            .chain(details)
            .filter_map(Value::as_str);
        Vec::from_iter(words).join(" ")
    };
    events.iter().map(line).collect()
}

fn interrupt(events: &[Value]) -> &Value {
    &events.last().unwrap()["outcome"]["interrupts"][0]
}

fn resolving(events: &[Value], payload: Value) -> Value {
    input(
        &[("user", "go")],
        json!([{"interruptId": interrupt(events)["id"], "status": "resolved", "payload": payload}]),
    )
}

#[tokio::test]
async fn steps_and_handoffs_are_sent_only_where_the_operator_allows_and_never_their_words() {
    let scene = Scene::new(DESK).await;
    let (_server, url) = scene.serve(&[]).await;
    assert_eq!(
        outline(&run(&url, input(&[("user", "Hi")], Value::Null)).await),
        [
            "RUN_STARTED",
            "TEXT_MESSAGE_START",
            "TEXT_MESSAGE_CONTENT You are refunded.",
            "TEXT_MESSAGE_END",
            "RUN_FINISHED success"
        ]
    );

    let scene = Scene::new(DESK).await;
    let (_server, url) = scene.serve(&["--show-steps"]).await;
    let events = run(&url, input(&[("user", "Hi")], Value::Null)).await;
    assert_has(
        outline(&events).join(", "),
        &[
            "STEP_STARTED triage",
            "CUSTOM billing",
            "CUSTOM writer",
            "STEP_FINISHED writer",
        ],
        &[],
    );
    assert_has(json!(events), &[], &["Refund it", "about a charge"]);
}

#[tokio::test]
async fn an_approval_is_an_interrupt_that_a_caller_lifts_unless_only_the_operator_may() {
    let scene = Scene::new(NEEDS_APPROVAL).await;
    let (_server, url) = scene.serve(&["--show-steps"]).await;
    let paused = run(&url, input(&[("user", "go")], Value::Null)).await;
    let again = run(&url, input(&[("user", "go"), ("user", "yes")], Value::Null)).await;
    assert_eq!(interrupt(&again), interrupt(&paused));

    let unclear =
        sent(post(&format!("{url}/ag-ui"), "ana").json(&resolving(&paused, json!("yes")))).await;
    assert_eq!(unclear.status(), 400);
    let done = run(&url, resolving(&paused, json!({"approved": true}))).await;
    assert_has(
        outline(&done).join(", "),
        &["CUSTOM b", "CONTENT Done.", "RUN_FINISHED success"],
        &[],
    );

    let scene = Scene::new(NEEDS_APPROVAL).await;
    let (_server, url) = scene.serve(&["--operator-approves"]).await;
    let waiting = run(&url, input(&[("user", "go")], Value::Null)).await;
    let still = run(&url, resolving(&waiting, json!({"approved": true}))).await;
    assert_eq!(interrupt(&still)["reason"], "handoff:operator");

    let id = scene.run(&["runs", "--json"]).await.json()["runs"][0]["run_id"].take();
    let token = interrupt(&paused)["id"]
        .as_str()
        .unwrap()
        .splitn(3, '_')
        .nth(2)
        .unwrap();
    let guessed = json!([{"interruptId": format!("interrupt_{}_{token}", id.as_str().unwrap()), "status": "resolved", "payload": {"approved": true}}]);
    let refused = sent(post(&format!("{url}/ag-ui"), "ana").json(&input(&[], guessed))).await;
    assert!(refused.status().is_client_error());

    scene.run(&["approve", id.as_str().unwrap()]).await.exits(0);
    assert_has(
        json!(run(&url, resolving(&waiting, Value::Null)).await),
        &["Done."],
        &[],
    );
}

#[tokio::test]
async fn a_page_that_knows_no_interrupts_answers_a_question_in_its_next_message() {
    let scene = Scene::new(ASKS).await;
    let (_server, url) = scene.serve(&[]).await;
    assert_has(
        outline(&run(&url, input(&[("user", "go")], Value::Null)).await).join(", "),
        &["CONTENT Which?", "interrupt"],
        &[],
    );

    let repeated = run(&url, input(&[("user", "go")], Value::Null)).await;
    assert_eq!(interrupt(&repeated)["message"], "Which?");
    let answered = run(
        &url,
        input(
            &[("user", "go"), ("assistant", "Which?"), ("user", "This.")],
            Value::Null,
        ),
    )
    .await;
    assert_has(
        outline(&answered).join(", "),
        &["CONTENT This.", "success"],
        &[],
    );
}

#[tokio::test]
async fn text_that_broke_off_is_taken_off_the_page_and_a_failure_is_an_event() {
    let scene = Scene::new("agents: {a: {instructions: cut_once Whole. ; status 400}}").await;
    let (_server, url) = scene.serve(&[]).await;

    let events = outline(&run(&url, input(&[("user", "go")], Value::Null)).await).join(", ");
    assert_has(
        events,
        &[
            "Half a, TEXT_MESSAGE_END, MESSAGES_SNAPSHOT, TEXT_MESSAGE_START, TEXT_MESSAGE_CONTENT Whole.",
        ],
        &[],
    );
    let failed = run(&url, input(&[("user", "more")], Value::Null)).await;
    assert_eq!(
        [&failed[1]["type"], &failed[1]["code"]],
        ["RUN_ERROR", "provider"]
    );
}
