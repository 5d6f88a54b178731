//! The library's values outside a run: contexts and requests for tests, and events and reports as JSON.

use handoff::model::{Message, ModelRequest, ToolCall};
use handoff::testing::{TestContext, call, transfer};
use handoff::{Limits, ModelConfig, Report, Request, Usd};
use serde_json::{Value, json};

use crate::support::billing::price;
use crate::support::{agent, doing, events_of, last_results, naming, runtime, stored, team};

#[tokio::test]
async fn a_context_can_be_built_and_its_state_read_back() {
    let request = Request::new("Hello.")
        .owner("ana")
        .session("s")
        .var("n", 1)
        .dep(7_u8);
    let context = TestContext::new("desk", request)
        .state("count", 1)
        .payload(json!([2]))
        .output("b", "B")
        .build();

    context
        .update_state("count", |count: &mut u32| *count += 1)
        .unwrap();

    assert_eq!(
        (
            context.agent(),
            context.input(),
            context.owner(),
            context.session()
        ),
        ("desk", "Hello.", Some("ana"), Some("s"))
    );
    assert_eq!(
        (
            context.state::<u32>("count").unwrap(),
            context.dep::<u8>().unwrap()
        ),
        (2, &7)
    );
    assert_eq!(
        (context.payload::<Vec<u8>>().unwrap(), context.output("b")),
        (vec![2], Some("B"))
    );
    assert_eq!(context.state::<Option<u32>>("other").unwrap(), None);
    assert!(
        context
            .state::<u32>("other")
            .unwrap_err()
            .to_string()
            .contains("has not been set")
    );
    context.delegate("b", "x").await.unwrap_err();
}

#[test]
fn a_request_can_be_built_and_an_edit_leaves_its_arguments_json() {
    let used = (
        ToolCall::new("1", "mail", r#"{"to": ["x"], "n": 1}"#),
        "Sent x.".into(),
    );
    let mut request = ModelRequest::new("x", [Message::user("x?"), Message::assistant("", [used])]);

    request.edit_text(|text| text.replace('x', "\"y\""));

    assert_eq!(
        (request.system(), request.text()),
        (
            "\"y\"",
            "\"y\"?\nmail\n{\"to\":[\"\\\"y\\\"\"],\"n\":1}\nSent \"y\".".into()
        )
    );
}

#[tokio::test]
async fn a_context_gives_the_session_and_the_spend_so_far() {
    let look = doing("look", async |context, _| {
        Ok(format!(
            "{:?} {}",
            context.session(),
            context.spent().cost()
        ))
    });
    let model = naming().on("a", [call("look", json!({}))]);
    let (builder, _) = stored(
        team([agent("a").tool(look)]),
        ModelConfig::new(model.clone()).price(price()),
    )
    .await;

    builder
        .build()
        .unwrap()
        .run(Request::new("go").session("s"))
        .await
        .unwrap();

    assert_eq!(
        last_results(&model.requests()[1]),
        [r#"Some("s") $0.000045"#]
    );
}

#[tokio::test]
async fn events_serialise_and_a_report_is_read_back() {
    let model = ModelConfig::new(naming().on("a", [transfer("b")])).price(price());
    let runtime = runtime(
        [agent("a").handoff("b"), agent("b").then("c"), agent("c")],
        model,
        Limits::new().calls(2),
    );

    let (events, ending) = events_of(runtime.run("go")).await;

    let events = json!(events);
    let of_type = |name: &str| {
        events
            .as_array()
            .unwrap()
            .iter()
            .find(|event| event["type"] == name)
            .unwrap()
    };
    assert_eq!(
        of_type("text"),
        &json!({"type": "text", "visit": 2, "agent": "b", "text": "b", "is_answer": false, "may_be_answer": false})
    );
    assert_eq!(
        (
            &of_type("handoff")["to"],
            &of_type("draft_ended")["outcome"]
        ),
        (&json!("b"), &json!("kept"))
    );

    let report = ending.unwrap_err().report().clone();
    let read: Report = serde_json::from_value(of_type("finished")["report"].clone()).unwrap();
    assert_eq!((json!(read), read.cost()), (json!(report), report.cost()));
    assert_eq!(
        read.stop().unwrap().shortfall(),
        report.stop().unwrap().shortfall()
    );
    assert!(serde_json::from_value::<Report>(Value::Null).is_err());
}

#[test]
fn money_subtracts_and_stops_at_zero() {
    let mut left = Usd::cents(5);
    left -= Usd::cents(2);
    assert_eq!((left, left - Usd::dollars(1)), (Usd::cents(3), Usd::ZERO));
}
