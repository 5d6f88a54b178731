//! A person in the loop: questions, tools that the caller runs, edited approvals, reasons, and row 54.

use std::sync::Arc;
use std::time::Duration;

use handoff::store::Filter;
use handoff::testing::{call, say, transfer, transfer_with};
use handoff::{
    Decision, Edge, Limits, PendingKind, Runtime, ToolConfig, ToolSpec, ask_user, caller_tool, tool,
};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::{
    agent, assert_has, assert_replays, calls, doing, go, last_results, naming, runtime, stored,
    team,
};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Amount {
    usd: u32,
}

fn refund() -> ToolConfig {
    tool("refund", "Refunds.", async |_, Amount { usd }| {
        Ok(format!("Sent {usd}."))
    })
    .approval()
}

#[tokio::test]
async fn each_kind_of_item_takes_its_own_kind_of_reply() {
    let locate = caller_tool(ToolSpec::new("locate", "Locates.", json!({})));
    let topology = team([agent("a").tools([ask_user(), locate, refund()])]);
    assert_has(
        Runtime::builder(team([agent("a").tool(ask_user())]))
            .model(naming())
            .build()
            .unwrap_err(),
        &["no store"],
        &[],
    );
    let reply = calls(&[
        ("ask_user", r#"{"question": "Which?"}"#),
        ("locate", "{}"),
        ("refund", r#"{"usd": 1}"#),
    ]);
    let model = naming().on("a", [reply]);
    let (builder, store) = stored(topology, model.clone()).await;
    let runtime = builder.clone().build().unwrap();

    let paused = runtime.run(go()).await.unwrap_err();
    let [question, call, approval] = paused.report().pending() else {
        panic!("{paused}")
    };
    assert_eq!(
        (question.question(), call.kind(), approval.kind()),
        (Some("Which?"), PendingKind::Call, PendingKind::Tool)
    );
    assert_eq!(store.pending(&Filter::new()).await.unwrap().len(), 3);

    let refusal = async |item, decision| store.decide("r", item, decision).await.unwrap_err();
    assert_has(
        refusal(Some(question.id()), Decision::approve("ana")).await,
        &["awaits an answer"],
        &[],
    );
    assert_has(
        refusal(Some(approval.id()), Decision::answer("ana", "yes")).await,
        &["approve or reject"],
        &[],
    );
    assert_has(
        refusal(None, Decision::answer("ana", "x")).await,
        &[question.id(), call.id()],
        &[],
    );
    assert_eq!(
        store
            .decide("r", None, Decision::approve("ana"))
            .await
            .unwrap(),
        std::slice::from_ref(approval)
    );
    store
        .decide(
            "r",
            Some(question.id()),
            Decision::answer("ana", "The red one."),
        )
        .await
        .unwrap();
    assert_eq!(
        runtime.resume("r").await.unwrap_err().report().pending(),
        std::slice::from_ref(call)
    );
    store
        .decide("r", None, Decision::reject("ana").because("No signal."))
        .await
        .unwrap();
    let report = runtime.resume("r").await.unwrap();

    let told = [
        "The red one.",
        "Not answered: a person rejected it. Their reason: No signal.",
        "Sent 1.",
    ];
    assert_eq!(last_results(&model.requests()[1]), told);
    assert!(store.pending(&Filter::new()).await.unwrap().is_empty());
    assert_replays(&builder, &report).await;
}

#[tokio::test]
async fn edited_arguments_are_checked_used_told_and_recorded_beside_the_originals() {
    let model = naming().on("a", [call("refund", json!({"usd": 400}))]);
    let (builder, store) = stored(
        team([agent("a").tool(refund()).then("b"), agent("b")]),
        model.clone(),
    )
    .await;
    let runtime = builder.clone().build().unwrap();
    runtime.run(go()).await.unwrap_err();
    let edit = |arguments| {
        Decision::approve("ana")
            .with_arguments(arguments)
            .because("Fare rules.")
    };

    for wrong in [json!({"usd": "150"}), json!({}), json!([150])] {
        assert_has(
            store.decide("r", None, edit(wrong)).await.unwrap_err(),
            &["nothing was decided"],
            &[],
        );
    }
    store
        .decide("r", None, edit(json!({"usd": 150})))
        .await
        .unwrap();
    let report = runtime.resume("r").await.unwrap();

    for request in &model.requests()[1..] {
        assert_has(
            request.text(),
            &["Sent 150.", r#"{"usd":150}"#, "Fare rules."],
            &["ana"],
        );
    }
    let run = json!(store.run("r", None).await.unwrap());
    assert_eq!(
        (
            &run["approvals"][0]["arguments"]["usd"],
            &run["approvals"][0]["decision"]["arguments"]["usd"]
        ),
        (&json!(400), &json!(150))
    );
    assert_eq!(run["visits"][0]["acts"][2]["detail"], r#"{"usd":150}"#);
    assert_replays(&builder, &report).await;
}

#[tokio::test]
async fn the_reason_for_a_decision_on_a_handoff_reaches_the_next_agent() {
    let typed = Edge::to("b")
        .payload_schema(json!({"properties": {"usd": {"type": "integer"}}}))
        .approval();
    let approval = || Decision::approve("ana").because("REASON");
    let cases = [
        (
            agent("a").then(Edge::to("b").approval()),
            vec![say("Over.")],
            approval(),
            "REASON",
        ),
        (
            agent("a").handoff(
                Edge::to("b")
                    .context(handoff::ContextPolicy::Input)
                    .approval(),
            ),
            vec![transfer("b")],
            approval(),
            "REASON",
        ),
        (
            agent("a").handoff(typed),
            vec![transfer_with("b", json!({"usd": 9}))],
            approval().with_arguments(json!({"usd": 2})),
            r#"Handoff data: {"usd":2}"#,
        ),
        (
            agent("a").handoff(Edge::to("c").approval()).handoff("b"),
            vec![transfer("c"), transfer("b")],
            Decision::reject("ana").because("REASON"),
            "REASON",
        ),
    ];
    for (entry, script, decision, words) in cases {
        let model = naming().on("a", script);
        let (builder, store) = stored(team([entry, agent("b"), agent("c")]), model.clone()).await;
        let runtime = builder.clone().build().unwrap();
        runtime.run(go()).await.unwrap_err();

        store.decide("r", None, decision).await.unwrap();
        let report = runtime.resume("r").await.unwrap();

        assert_has(model.requests_of("b")[0].text(), &[words], &[]);
        assert_replays(&builder, &report).await;
    }
}

type Order = Arc<Mutex<Vec<String>>>;

/// It takes `ms` milliseconds, and notes its start and its end.
fn noting(name: &'static str, order: &Order) -> ToolConfig {
    let order = order.clone();
    doing(name, move |_, arguments| {
        let order = order.clone();
        async move {
            order.lock().push(format!("+{name}"));
            tokio::time::sleep(Duration::from_millis(arguments["ms"].as_u64().unwrap_or(0))).await;
            order.lock().push(format!("-{name}"));
            Ok("Done.")
        }
    })
}

#[tokio::test(start_paused = true)]
async fn calls_run_at_once_but_an_ordered_one_keeps_its_place() {
    let order = Order::default();
    let tools =
        ["a", "b", "write", "c", "d"].map(|name| noting(name, &order).ordered(name == "write"));
    let slow = r#"{"ms": 20}"#;
    let quick = r#"{"ms": 10}"#;
    let model = naming().on(
        "x",
        [calls(&[
            ("a", slow),
            ("b", quick),
            ("write", quick),
            ("c", slow),
            ("d", quick),
        ])],
    );

    runtime([agent("x").tools(tools)], model, Limits::new())
        .run("go")
        .await
        .unwrap();

    assert_eq!(
        order.lock().join(" "),
        "+a +b -b -a +write -write +c +d -d -c"
    );
}

#[tokio::test]
async fn nothing_after_a_call_that_awaits_a_person_runs_before_it() {
    for waiting in ["pay", "ask_user", "transfer_to_gated"] {
        let order = Order::default();
        let tools = [
            noting("look", &order),
            noting("pay", &order).approval(),
            noting("mail", &order),
            ask_user(),
        ];
        let entry = agent("a")
            .tools(tools)
            .handoff(Edge::to("gated").returns().approval())
            .handoff(Edge::to("clerk").returns());
        let reply = calls(&[
            ("look", "{}"),
            (waiting, r#"{"question": "?"}"#),
            ("mail", "{}"),
            ("transfer_to_clerk", "{}"),
        ]);
        let model = naming().on("a", [reply]);
        let (builder, store) =
            stored(team([entry, agent("gated"), agent("clerk")]), model.clone()).await;
        let runtime = builder.clone().build().unwrap();

        let paused = runtime.run(go()).await.unwrap_err();
        assert_eq!(
            (&*order.lock().join(" "), model.requests().len()),
            ("+look -look", 1),
            "{waiting}"
        );
        assert_replays(&builder, paused.report()).await;

        store
            .decide("r", None, Decision::reject("ana"))
            .await
            .unwrap();
        runtime.resume("r").await.unwrap();
        assert_eq!(
            (&*order.lock().join(" "), model.requests_of("clerk").len()),
            ("+look -look +mail -mail", 1)
        );
    }
}
