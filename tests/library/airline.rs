//! The airline example: over HTTP, and killed at every write.

use handoff::model::{Message, ModelError, ModelRequest, Reply, Tokens};
use handoff::store::{Filter, Store};
use handoff::testing::{ScriptedModel, call, say, transfer_with};
use handoff::{Decision, ModelConfig, PendingKind, Report, Request, Runtime, Status, Usd};
use serde_json::{Value, json};

use crate::support::billing::price;
use crate::support::dying::Dying;
use crate::support::{assert_has, calls, report_of};

#[allow(dead_code, unreachable_pub)]
#[path = "../../examples/airline.rs"]
mod example;

const CARD: &str = "4111 1111 1111 1111";
/// What each call and the paid tool cost.
const CALL: Usd = Usd::micros(450);
const FIND: Usd = Usd::cents(1);

/// A reply depends on nothing but its request.
fn reply(request: &ModelRequest) -> Result<Reply, ModelError> {
    let rounds = request
        .messages()
        .iter()
        .filter(|message| matches!(message, Message::Assistant(_)));
    let reply = match (request.agent(), rounds.count()) {
        ("screen", _) if request.text().contains("idiot") => say("Yes."),
        ("screen", _) => say("No."),
        ("triage", _) => transfer_with("refunds", json!({"topic": "a cancelled flight"})),
        ("refunds", 0) => calls(&[
            ("ask_user", r#"{"question": "Your code?"}"#),
            ("locate", "{}"),
        ]),
        ("refunds", 1) => call("find", json!({"code": "QX7Z2"})),
        ("refunds", 2) => call("rights", json!({})),
        ("refunds", 3) => call("refund", json!({"usd": 400})),
        ("refunds", 4) => say("You get $150."),
        ("refunds", 5) => call("refund", json!({"usd": 20})),
        ("refunds", _) => say("And $20 more."),
        (other, _) => say(format!("The {other} says yes.")),
    };
    Ok(reply.with_usage(Tokens::new(100, 10)))
}

fn model() -> (ScriptedModel, ModelConfig) {
    let model = ScriptedModel::new().otherwise(reply);
    (model.clone(), ModelConfig::new(model).price(price()))
}

#[test]
fn it_is_under_250_lines() {
    assert!(include_str!("../../examples/airline.rs").lines().count() < 250);
}

#[tokio::test]
async fn a_passenger_is_asked_and_refunded_what_staff_approve() {
    let ((model, config), store) = (model(), Store::in_memory().await.unwrap());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, example::app(config, store.clone()).unwrap()).into_future());
    let post = |path: String| reqwest::Client::new().post(format!("{url}/{path}"));
    let chat = async |text: String| -> Value {
        post("acme/chat/ada".into())
            .body(text)
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap()
    };
    let reply = |route: &str, told: &Value| {
        let [run, item] = [&told["run"], &told["pending"][0]["id"]].map(|id| id.as_str().unwrap());
        post(format!("{route}/{run}/{item}"))
    };
    let told_by = async |request: reqwest::RequestBuilder| -> Value {
        request.send().await.unwrap().json().await.unwrap()
    };
    let is_refused = async |request: reqwest::RequestBuilder| {
        request.body("yes").send().await.unwrap().status() == 409
    };

    let mut told = chat(format!("Refund {CARD}.")).await;
    assert!(is_refused(reply("globex/answer", &told)).await);
    for text in ["QX7Z2", "LIS"] {
        told = told_by(reply("acme/answer", &told).body(text)).await;
    }
    assert!(is_refused(reply("acme/answer", &told)).await);
    let told = told_by(reply("acme/staff/approve", &told).json(&json!({"usd": 150}))).await;

    assert_eq!(told["said"], "You get $150.");
    let run = store
        .run(told["run"].as_str().unwrap(), None)
        .await
        .unwrap();
    assert_eq!(
        run.report().unwrap().state::<Value>("booking").unwrap()["refunded_usd"],
        150
    );
    let last = model.requests_of("refunds").pop().unwrap();
    assert_has(last.system(), &["a cancelled flight"], &[]);
    assert_has(
        last.text(),
        &["[card]", "LIS", "The law says yes.", "Sent $150"],
        &["No."],
    );
    assert!(
        model
            .requests()
            .iter()
            .all(|request| !request.text().contains(CARD))
    );
    assert_eq!(
        chat("You idiot.".into()).await["said"],
        "I cannot help with that."
    );
}

/// Drives both turns to their ends, and gives their reports.
async fn converse(runtime: &Runtime, store: &Store) -> Vec<Report> {
    let mut reports = Vec::new();
    for (id, text) in [("one", "Refund it."), ("two", "And my taxi.")] {
        let request = Request::new(text).owner("acme").session("ada").run_id(id);
        reports.push(loop {
            let report = report_of(&runtime.run(request.clone()).await).clone();
            if report.status() != Status::Paused {
                break report;
            }
            for item in report.pending() {
                let decision = match item.kind() {
                    PendingKind::Question | PendingKind::Call => Decision::answer("ada", "QX7Z2"),
                    PendingKind::Tool if id == "one" => {
                        Decision::approve("bo").with_arguments(json!({"usd": 150}))
                    }
                    _ => Decision::approve("bo"),
                };
                store.decide(id, Some(item.id()), decision).await.unwrap();
            }
        });
    }
    reports
}

fn course(reports: &[Report]) -> Vec<Value> {
    let of_one = |report| {
        let report = json!(report);
        json!([
            report["status"],
            report["output"],
            report["state"],
            report["path"],
            report["outputs"]
        ])
    };
    reports.iter().map(of_one).collect()
}

#[tokio::test]
async fn killed_at_any_write_it_comes_to_the_same_and_pays_again_only_for_what_was_in_flight() {
    let process = |store: Dying, model: ModelConfig| {
        example::builder()
            .unwrap()
            .model(model)
            .store(store)
            .build()
            .unwrap()
    };

    let store = Store::in_memory().await.unwrap();
    let ((whole, config), counting) = (model(), Dying::new(&store, u32::MAX, true));
    let expected = converse(&process(counting.clone(), config), &store).await;
    assert_eq!(json!(expected[1])["state"]["booking"]["refunded_usd"], 170);
    let cost = |reports: &[Report]| reports.iter().map(Report::cost).sum::<Usd>();
    assert_eq!(
        cost(&expected),
        whole.requests().iter().map(|_| CALL).sum::<Usd>() + FIND
    );

    let mut cut_off = 0;
    for (write, commits) in
        (1..=counting.writes()).flat_map(|write| [(write, false), (write, true)])
    {
        let store = Store::in_memory().await.unwrap();
        let ((model, config), dying) = (model(), Dying::new(&store, write, commits));
        let first = process(dying.clone(), config.clone());
        tokio::select! {
            _ = converse(&first, &store) => panic!("it outlived write {write}"),
            () = dying.death() => {}
        }

        let reports = converse(
            &process(Dying::new(&store, u32::MAX, true), config.clone()),
            &store,
        )
        .await;

        let case = format!("write {write}, committed: {commits}");
        assert_eq!(course(&reports), course(&expected), "{case}");
        let mut in_flight = Vec::new();
        for report in &reports {
            let run = json!(store.run(report.run_id(), None).await.unwrap());
            let acts = run["visits"]
                .as_array()
                .unwrap()
                .iter()
                .flat_map(|visit| visit["acts"].as_array().unwrap());
            in_flight.extend(
                acts.filter(|act| {
                    act["usage"]["estimated"] == true
                        || act["text"] == "Nobody knows whether it took effect."
                })
                .cloned(),
            );

            let replayed = example::builder()
                .unwrap()
                .store(store.clone())
                .replay(report.run_id())
                .await;
            assert_eq!(json!(report_of(&replayed)), json!(report), "{case}");
        }
        let cut_calls = in_flight.iter().filter(|act| act["kind"] == "call").count();
        assert!(
            cut_calls <= 2 && model.requests().len() <= whole.requests().len() + cut_calls,
            "{case}"
        );
        let lost = in_flight
            .iter()
            .filter_map(|act| act["usage"]["cost_usd"].as_str()?.parse::<Usd>().ok());
        assert_eq!(cost(&reports), cost(&expected) + lost.sum(), "{case}");

        let pool = store.pools().await.unwrap()[0].balance();
        assert_eq!(
            (pool.spent().cost(), pool.held().cost()),
            (cost(&reports), Usd::ZERO),
            "{case}"
        );
        assert_eq!(
            store.costs(&Filter::new()).await.unwrap().usage().cost(),
            Some(cost(&reports))
        );
        cut_off += in_flight.len();
    }
    println!(
        "{} writes, {} effects in flight",
        counting.writes(),
        cut_off
    );
}
