//! `run` and `chat`.

use serde_json::{Value, json};

use crate::mock::{self, Mock};
use crate::scene::{DESK, Scene};
use crate::text::assert_has;

#[tokio::test]
async fn the_answer_goes_to_stdout_and_the_path_drafts_and_cost_to_stderr() {
    let ended = Scene::new(DESK)
        .await
        .run(&["run", "team.yaml", "Charged twice", "--run-id", "r1"])
        .await
        .exits(0);
    assert_eq!(ended.stdout, "You are refunded.\n");
    insta::assert_snapshot!(ended.stderr);
}

#[tokio::test]
async fn the_cost_line_says_how_far_a_bill_was_over_what_was_held() {
    let mock = Mock::start(|_, _| {
        let choice = json!({"message": {"content": "Hi."}, "finish_reason": "stop"});
        let usage = json!({"prompt_tokens": 100, "completion_tokens": 10, "cost": 5});
        mock::json(200, json!({"choices": [choice], "usage": usage}))
    })
    .await;
    let scene = Scene::new("").await;
    let model = format!("{{model: 'openai-chat:gpt-4o', base_url: '{}'}}", mock.url);
    scene.write(
        "team.yaml",
        format!("models: {{default: {model}}}\nagents: {{a: {{description: A.}}}}\n"),
    );

    let ended = scene.run(&["run", "team.yaml", "Hello."]).await.exits(0);
    assert_has(ended.stderr, &["$5.00 | $4.", " over what was held"], &[]);
}

#[tokio::test]
async fn the_report_has_the_fixed_names() {
    let scene = Scene::new(DESK).await;
    let ended = scene
        .run(&[
            "run",
            "team.yaml",
            "Charged twice",
            "--json",
            "--run-id",
            "r1",
        ])
        .await
        .exits(0);
    insta::assert_snapshot!(format!("{:#}", ended.json()));
}

#[tokio::test]
async fn each_ending_has_its_exit_status_and_still_a_report() {
    let ping_pong = "agents:\n  a: {description: A., instructions: call transfer_to_b, handoffs: [b]}\n  \
        b: {description: B., instructions: call transfer_to_a, handoffs: [a]}";
    for (team, flags, code, status, kind) in [
        (DESK, &["--max-calls", "2"][..], 3, "stopped", "calls"),
        (DESK, &["--max-cost", "$0.001"], 3, "stopped", "cost"),
        (DESK, &["--max-tokens", "100"], 3, "stopped", "tokens"),
        (DESK, &["--max-depth", "1"], 3, "stopped", "depth"),
        (ping_pong, &[], 3, "stopped", "no_progress"),
        (
            "agents: {a: {instructions: stall}}",
            &["--timeout", "200ms"],
            3,
            "stopped",
            "time",
        ),
        (
            "agents: {a: {instructions: status 401}}",
            &[],
            1,
            "failed",
            "provider",
        ),
    ] {
        let scene = Scene::new(team).await;
        let report = scene
            .run(&[&["run", "team.yaml", "go", "--json"], flags].concat())
            .await
            .exits(code)
            .json();
        let found = (
            &report["status"],
            &report["stop"]["kind"],
            &report["output"],
        );
        assert_eq!(found, (&json!(status), &json!(kind), &Value::Null));
        if kind == "calls" {
            assert_eq!(report["outputs"], json!({"billing": "Refund it."}));
        }
    }
}

#[tokio::test]
async fn what_cannot_run_is_refused_before_any_call() {
    let scene = Scene::new(DESK).await.with("MISTRAL_API_KEY", "key");
    for (arguments, words) in [
        (
            &["go", "--model", "mistral:unheard-of", "--max-cost", "1"][..],
            &["mistral:unheard-of", "price"][..],
        ),
        (
            &["go", "--model", "anthropic:claude-opus-4-5"],
            &["ANTHROPIC_API_KEY"],
        ),
        (&["go", "--max-cost", "-1"], &["negative"]),
        (&["go", "--max-cost", "NaN"], &["not a number"]),
        (&["go", "--var", "oops"], &["NAME=VALUE"]),
        (&["go", "--attach", "missing.png"], &["missing.png"]),
        (&[], &["the request is empty"]),
    ] {
        assert_has(
            scene
                .run(&[&["run", "team.yaml"], arguments].concat())
                .await
                .exits(2)
                .stderr,
            words,
            &[],
        );
    }
    assert!(scene.model.received().is_empty());
}

#[tokio::test]
async fn stdin_variables_and_attachments_reach_the_model() {
    let scene = Scene::new("agents: {a: {instructions_template: 'say {{ vars.tier }}'}}").await;
    scene.write("notes.txt", "\u{feff}first\r\nsecond\r\n");
    scene.write("dot.PNG", [137, 80, 78, 71]);
    let arguments = [
        "run",
        "team.yaml",
        "--var",
        "tier={{ 6 * 7 }}",
        "--attach",
        "notes.txt",
        "--attach",
        "dot.PNG",
    ];
    assert_eq!(
        scene
            .feed(&arguments, b"from stdin\r\n")
            .await
            .exits(0)
            .stdout,
        "{{ 6 * 7 }}\n"
    );
    let sent = &scene.model.received()[0].body["messages"][1];
    assert_has(
        sent,
        &[
            "\"from stdin\"",
            "first\\nsecond",
            "data:image/png;base64,iVBORw==",
        ],
        &[],
    );
}

#[tokio::test]
async fn a_models_control_codes_never_reach_the_live_view() {
    let scene = Scene::new("agents: {a: {instructions: echo}}").await;
    let ended = scene
        .run(&["run", "team.yaml", "\u{1b}]0;title\u{7}\u{202e}"])
        .await
        .exits(0);
    assert_has(
        ended.stderr,
        &["\\u{1b}]0;title\\u{7}\\u{202e}"],
        &["\u{1b}"],
    );
}

#[tokio::test]
async fn a_signal_ends_the_run_with_its_partial_report() {
    for signal in ["INT", "TERM"] {
        let scene =
            Scene::new("agents: {a: {instructions: say Done., then: b}, b: {instructions: stall}}")
                .await;
        let report = scene
            .interrupt(&["run", "team.yaml", "go", "--json"], 2, signal)
            .await
            .exits(130)
            .json();
        let found = (
            &report["stop"]["kind"],
            &report["outputs"],
            &report["usage"]["estimated"],
        );
        assert_eq!(
            found,
            (&json!("cancelled"), &json!({"a": "Done."}), &json!(true))
        );
    }
}

#[tokio::test]
async fn a_chat_stays_with_the_active_agent() {
    let team = "agents:\n  triage: {instructions: call transfer_to_billing, handoffs: [billing]}\n  \
        billing: {description: Charges., instructions: 'say Which order? ; echo'}";
    let scene = Scene::new(team).await;
    let ended = scene
        .feed(
            &["chat", "team.yaml"],
            b"Charged twice\n\n1234\n/exit\nunread\n",
        )
        .await
        .exits(0);
    assert_eq!(
        (&*ended.stdout, scene.model.received().len()),
        ("Which order?\n1234\n", 3)
    );
}

#[tokio::test]
async fn a_variable_that_is_a_number_compares_as_one() {
    let template =
        "say {{ vars.few > 100 }} {{ vars.price > 100 }} {{ not vars.vip }} {{ vars.id }}";
    let scene = Scene::new(&format!(
        "agents: {{a: {{instructions_template: '{template}'}}}}"
    ))
    .await;
    let vars = ["few=5", "price=9.50", "vip=false", "id=007"].map(|pair| ["--var", pair]);
    let ended = scene
        .run(&[&["run", "team.yaml", "go"], vars.as_flattened()].concat())
        .await
        .exits(0);
    assert_eq!(ended.stdout.to_lowercase(), "false false true 007\n");
}
