//! The AG-UI front.

use serde_json::{Value, json};

use crate::openai::LOCATES;
use crate::scene::{ASKS, DESK, NEEDS_APPROVAL, Scene};
use crate::serve::{Stream, post, sent};
use crate::text::assert_has;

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
    // The item's own ticket, which the caller is never given.
    let [own, of_item] =
        [&waiting, &paused].map(|events| interrupt(events)["id"].as_str().unwrap());
    let guess = format!(
        "{}{}",
        &own[..own.len() - 12],
        &of_item[of_item.len() - 12..]
    );
    let guessed =
        json!([{"interruptId": guess, "status": "resolved", "payload": {"approved": true}}]);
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

#[tokio::test]
async fn a_blocked_message_has_a_reply_so_that_its_thread_goes_on() {
    let guardrails = r#"guardrails: {input: [{agent: screen, block: "{{ 'BAD' in output }}", message: Not here.}]}"#;
    let scene = Scene::new(&format!("{guardrails}\nagents: {{desk: {{instructions: say Hello.}}, screen: {{instructions: echo}}}}")).await;
    let (_server, url) = scene.serve(&[]).await;

    let blocked = run(&url, input(&[("user", "BAD")], Value::Null)).await;
    assert_has(
        outline(&blocked).join(", "),
        &["CONTENT Not here.", "RUN_ERROR"],
        &[],
    );
    let next = run(
        &url,
        input(
            &[("user", "BAD"), ("assistant", "Not here."), ("user", "Hi")],
            Value::Null,
        ),
    )
    .await;
    assert_has(json!(next), &["Hello."], &[]);
    assert_has(&scene.model.received().pop().unwrap().body, &[], &["BAD"]);
}

#[tokio::test]
async fn a_message_in_place_of_a_tools_result_rejects_the_call_with_its_words() {
    let scene = Scene::new(LOCATES).await;
    let (_server, url) = scene.serve(&[]).await;
    let called = run(&url, input(&[("user", "go")], Value::Null)).await;

    let mut next = input(
        &[("user", "go"), ("assistant", ""), ("user", "Never mind")],
        Value::Null,
    );
    next["messages"][1]["toolCalls"] = json!([{"id": called[1]["toolCallId"]}]);
    assert_has(
        json!(run(&url, next).await),
        &["rejected it", "Never mind"],
        &[],
    );
}
