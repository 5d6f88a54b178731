//! Every example, run against a mock provider, and judged by what each agent was sent.

use handoff::testing::{ScriptedModel, call, say, transfer};
use handoff::{Runtime, Topology};
use serde_json::json;

use crate::support::dialects::Says;
use crate::support::example::{Example, calls, says};
use crate::support::{assert_has, last_results};

macro_rules! examples {
    ($($name:ident $path:literal)+) => {$(
        #[expect(dead_code, reason = "its `main` is not called")]
        #[path = $path]
        mod $name;
    )+};
}
examples!(composed "../../examples/composed.rs" desk "../../examples/desk.rs" hybrid "../../examples/hybrid.rs" linear "../../examples/linear.rs" star "../../examples/star.rs");

#[tokio::test]
async fn linear_file() {
    let example = Example::run(
        "linear",
        vec![
            ("five facts", says("FACTS")),
            ("what follows", says("ANALYSIS")),
            ("briefing", says("BRIEF")),
        ],
    )
    .await;
    assert_has(&example.sent[1], &["REQUEST", "FACTS"], &[]);
    assert_has(&example.sent[2], &["REQUEST", "ANALYSIS"], &["FACTS"]);
    assert_eq!(example.report.output(), "BRIEF");
}

#[tokio::test]
async fn star_file_with_its_calculator() {
    let sum = calls("calculator", json!({"expression": "2340 * 17.5 / 100"}));
    let example = Example::run(
        "star",
        vec![
            ("Send each", calls("transfer_to_mathematician", json!({}))),
            ("calculator", sum),
            ("calculator", says("It is 409.5.")),
        ],
    )
    .await;
    assert_eq!(example.sent[2]["messages"][3]["content"], "409.5");
}

#[tokio::test]
async fn hybrid_file_whose_analyst_chooses_among_three() {
    let script = vec![
        ("Send questions", calls("transfer_to_research", json!({}))),
        ("List the relevant", says("FACTS")),
        (
            "facts show",
            calls("transfer_to_mathematician", json!({"reason": "the growth"})),
        ),
        (
            "mathematician",
            calls("calculator", json!({"expression": "1200 / 960"})),
        ),
        ("mathematician", says("FIGURE")),
        (
            "facts show",
            Says("FINDINGS", vec![("transfer_to_visualizer", json!({}))]),
        ),
        ("visualizer", says("CHART")),
    ];
    let example = Example::run("hybrid", script).await;
    assert_eq!(
        example.report.path().to_string(),
        "router -> research -> analyst -> mathematician -> visualizer"
    );
    assert!(example.report.handoffs()[3].candidates().eq([
        "mathematician",
        "visualizer",
        "writer"
    ]));
    assert_has(&example.sent[6], &["FINDINGS"], &["FACTS", "FIGURE"]);
}

#[tokio::test]
async fn researcher_reviewer_refiner() {
    let example = Example::run(
        "sequence",
        vec![
            ("Draft an", says("DRAFT")),
            ("Repeat the", says("REVIEW")),
            ("final answer", says("FINAL")),
        ],
    )
    .await;
    assert_has(&example.sent[1], &["REQUEST", "DRAFT"], &[]);
    assert_has(&example.sent[2], &["REQUEST", "REVIEW"], &["DRAFT"]);
    assert_eq!(
        (example.report.output(), example.report.agent()),
        ("FINAL", Some("refiner"))
    );
}

#[tokio::test]
async fn a_panel_with_a_synthesis_inside_a_sequence() {
    let example = Example::run(
        "panel",
        vec![
            ("engineer", says("VIEW-1")),
            ("lawyer", says("VIEW-2")),
            ("accountant", says("VIEW-3")),
            ("Weigh", says("VERDICT")),
        ],
    )
    .await;
    example.sent[..3]
        .iter()
        .for_each(|sent| assert_has(sent, &["REQUEST"], &["VIEW"]));
    assert_has(
        &example.sent[3],
        &["REQUEST", "VIEW-1", "VIEW-2", "VIEW-3", "lawyer"],
        &[],
    );
}

#[tokio::test]
async fn a_write_and_critique_loop() {
    let script = vec![
        ("Write what", says("DRAFT-1")),
        ("is ready", says("TOO LONG")),
        ("Write what", says("DRAFT-2")),
        ("is ready", says("APPROVED.")),
    ];
    let example = Example::run("loop", script).await;
    assert_has(&example.sent[2], &["REQUEST", "DRAFT-1", "TOO LONG"], &[]);
    assert_has(&example.sent[3], &["DRAFT-2"], &["DRAFT-1"]);
    assert_eq!(example.report.output(), "DRAFT-2");
}

#[tokio::test]
async fn a_two_tier_model_catalogue() {
    for (verdict, answerer, model, sent) in [
        (
            r#"{"hard": true}"#,
            "thoroughly",
            "mistral-large-latest",
            "In short: GIST",
        ),
        (
            r#"{"hard": false}"#,
            "briefly",
            "mistral-small-latest",
            "REQUEST",
        ),
    ] {
        let example = Example::run(
            "tiers",
            vec![
                ("Decide", says(verdict)),
                ("Restate", says("GIST")),
                (answerer, says("ANSWER")),
            ],
        )
        .await;
        assert_eq!(
            example
                .sent
                .iter()
                .map(|sent| &sent["model"])
                .collect::<Vec<_>>(),
            ["mistral-small-latest", "mistral-small-latest", model]
        );
        assert_has(&example.sent[2], &[sent], &[]);
        assert_eq!(example.report.output(), "ANSWER");
    }
}

#[tokio::test]
async fn a_three_expert_contract_review() {
    let script = vec![
        ("contract lawyer", says("LEGAL")),
        ("online services", says("TECHNICAL")),
        ("commercial risk", says("RISK")),
        ("Integrate", says("SYNTHESIS")),
    ];
    let example = Example::run("experts", script).await;
    let contributions = ["REQUEST", "LEGAL", "TECHNICAL", "RISK"];
    example
        .sent
        .iter()
        .enumerate()
        .for_each(|(at, sent)| assert_has(sent, &contributions[..=at], &contributions[at + 1..]));
    let outputs = ["counsel", "engineer", "underwriter", "contract_review"]
        .map(|name| example.report.output_of(name).unwrap());
    assert_eq!(outputs, ["LEGAL", "TECHNICAL", "RISK", "SYNTHESIS"]);
}

#[tokio::test]
async fn a_chat_chain_from_requirements_through_design_and_code_to_tests() {
    let [owner, analyst, architect, programmer, tester] = [
        "own the product",
        "wishes",
        "simplest program",
        "clear Python",
        "pytest",
    ];
    let sign_off = || Says("CHAT: good.", vec![("sign_off", json!({}))]);
    let mut script = vec![
        (owner, says("CHAT: write it")),
        (analyst, says("CHAT: for whom?")),
        (owner, says("CHAT: for clerks")),
        (analyst, says("SPEC")),
        (owner, sign_off()),
    ];
    for (instructor, assistant, artefact) in [
        (analyst, architect, "PLAN"),
        (architect, programmer, "CODE"),
        (programmer, tester, "TESTS"),
    ] {
        script.extend([
            (instructor, says("Go ahead")),
            (assistant, says(artefact)),
            (instructor, sign_off()),
        ]);
    }
    let example = Example::run("chat_chain", script).await;
    assert_has(
        example.sent_to(analyst)[1],
        &["REQUEST", "write it", "for whom?", "for clerks"],
        &[],
    );
    assert_has(example.sent_to(analyst)[2], &["SPEC"], &["CHAT"]);
    assert_has(example.sent_to(programmer)[0], &["PLAN"], &["CHAT", "SPEC"]);
    assert_has(
        example.sent_to(tester)[0],
        &["SPEC", "CODE"],
        &["CHAT", "PLAN"],
    );
    assert_eq!(
        (
            example.report.output(),
            example.report.output_of("plan"),
            example.report.handoffs().len()
        ),
        ("CODE\n\nTESTS", Some("PLAN"), 0)
    );
}

#[tokio::test]
async fn the_rust_examples() {
    let run = async |topology: Result<Topology, _>, model: &ScriptedModel| {
        let model = model
            .clone()
            .otherwise(|request| Ok(say(request.agent().to_uppercase())));
        Runtime::builder(topology.unwrap())
            .model(model)
            .build()
            .unwrap()
            .run("go")
            .await
            .unwrap()
    };
    assert_eq!(
        run(linear::topology(), &ScriptedModel::new())
            .await
            .path()
            .to_string(),
        "researcher -> analyst -> writer"
    );

    let model = ScriptedModel::new()
        .on("router", [transfer("mathematician")])
        .on(
            "mathematician",
            [call(
                "calculator",
                json!({"left": 9, "operation": "divide", "right": 2}),
            )],
        );
    run(star::topology(), &model).await;
    assert_eq!(last_results(&model.requests()[2]), ["4.5"]);

    let model = ScriptedModel::new()
        .on("router", [transfer("research")])
        .on("analyst", [transfer("mathematician"), transfer("writer")]);
    assert_eq!(
        run(hybrid::topology(), &model).await.path().to_string(),
        "router -> research -> analyst -> mathematician -> writer"
    );

    let model = ScriptedModel::new().on("critic", [say("Vague."), say("APPROVED")]);
    assert_eq!(run(composed::topology(), &model).await.output(), "WRITER");
    assert_has(
        model.requests_of("writer")[1].text(),
        &["LAWYER", "Vague."],
        &[],
    );
}

#[tokio::test]
async fn the_desks_tool_knows_the_signed_in_customer_and_the_conversation_goes_on() {
    let model = ScriptedModel::new().on("triage", [transfer("billing")]).on(
        "billing",
        [
            call("list_invoices", json!({})),
            say("One, overdue."),
            say("You are welcome."),
        ],
    );
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/chat", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, desk::app(model.clone().into()).unwrap()).into_future());
    let post = async |token, text| {
        reqwest::Client::new()
            .post(&url)
            .bearer_auth(token)
            .body(text)
            .send()
            .await
            .unwrap()
    };

    assert_eq!(post("wrong", "Hello").await.status(), 401);
    assert_eq!(
        post("demo-bo", "I am Ada. My invoices?")
            .await
            .text()
            .await
            .unwrap(),
        "One, overdue."
    );
    assert_eq!(
        post("demo-bo", "Thanks").await.text().await.unwrap(),
        "You are welcome."
    );
    let last = model.requests().pop().unwrap();
    assert_has(
        format!("{} {}", last.system(), last.text()),
        &["talking to Bo", "B-7", "Thanks"],
        &["A-1"],
    );
}
