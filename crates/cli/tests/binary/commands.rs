//! The commands that call no model.

use handoff::providers::PRICES_AS_OF;
use serde_json::json;

use crate::scene::{DESK, Scene};
use crate::text::assert_has;

#[tokio::test]
async fn check_forecasts_with_no_key_and_no_call() {
    let scene = Scene::new(&format!("limits: {{calls: 6}}{DESK}"))
        .await
        .with("MODEL_KEY", "");
    insta::assert_snapshot!(
        scene
            .run(&["check", "team.yaml"])
            .await
            .exits(0)
            .stdout
            .replace(PRICES_AS_OF, "DATE")
    );
    let report = scene
        .run(&["check", "team.yaml", "--json"])
        .await
        .exits(0)
        .json();
    assert_eq!(report["prices_as_of"], PRICES_AS_OF);
    assert_eq!(
        report["longest_path"],
        json!(["triage", "billing", "writer"])
    );
    assert_eq!(
        (
            &report["forecast"]["worst_case"]["calls"],
            scene.model.received().len()
        ),
        (&json!(6), 0)
    );
}

#[tokio::test]
async fn a_bad_file_gets_its_line_an_excerpt_and_a_suggestion_from_every_command() {
    let scene = Scene::new(&DESK.replace("[billing,", "[biling,")).await;
    for command in ["run", "chat", "check", "graph"] {
        let stderr = scene.run(&[command, "team.yaml"]).await.exits(2).stderr;
        assert_has(
            stderr,
            &[
                "team.yaml:8:16",
                "handoffs: [biling, tech]",
                "did you mean `billing`?",
            ],
            &[],
        );
    }
    let report = scene
        .run(&["check", "team.yaml", "--json"])
        .await
        .exits(2)
        .json();
    assert_eq!(
        (&report["valid"], &report["problems"][0]["line"]),
        (&json!(false), &json!(8))
    );
    assert_has(
        scene.run(&["check", "nowhere.yaml"]).await.exits(2).stderr,
        &["nowhere.yaml", "handoff init"],
        &[],
    );
}

#[tokio::test]
async fn graph_draws_in_either_language() {
    let scene = Scene::new(DESK).await;
    assert_has(
        scene.run(&["graph", "team.yaml"]).await.exits(0).stdout,
        &["flowchart", "n1 ==>|then| n3"],
        &[],
    );
    let dot = scene
        .run(&["graph", "team.yaml", "--format", "DOT"])
        .await
        .exits(0)
        .stdout;
    assert_has(dot, &["digraph", "n0 -> n2"], &[]);
}

#[tokio::test]
async fn init_writes_the_first_example_and_never_overwrites() {
    let scene = Scene::new(DESK).await;
    scene.run(&["init"]).await.exits(0);
    let written = std::fs::read_to_string(scene.path("handoff.yaml")).unwrap();
    assert_eq!(written, include_str!("../../../../examples/support.yaml"));
    scene.run(&["init", "team.yaml"]).await.exits(2);
    scene.run(&["check", "team.yaml"]).await.exits(0);
}

#[tokio::test]
async fn the_schema_accepts_a_topology_and_refuses_an_unknown_key() {
    let schema = Scene::new(DESK)
        .await
        .run(&["schema"])
        .await
        .exits(0)
        .json();
    let schema = jsonschema::validator_for(&schema).unwrap();
    let file = |key: &str| json!({"limits": {"cost": 0.5}, "agents": {"a": {key: ["b", {"to": "c", "max": 1}]}}});
    assert!(schema.is_valid(&file("handoffs")) && !schema.is_valid(&file("handofs")));
}

#[tokio::test]
async fn completions_name_the_commands_and_their_flags() {
    let scene = Scene::new("").await;
    for shell in ["bash", "zsh", "fish"] {
        assert_has(
            scene.run(&["completions", shell]).await.exits(0).stdout,
            &["resume", "max-cost"],
            &[],
        );
    }
}

#[tokio::test]
async fn check_leaves_a_store_of_the_last_release_to_that_release() {
    let scene = Scene::new(DESK).await;
    let released = include_bytes!("../../../store/tests/fixtures/version-1.db");
    scene.write("old.db", released);
    let checked = scene
        .run(&["check", "team.yaml", "--store", "old.db"])
        .await
        .exits(0);
    assert_has(
        checked.stderr,
        &["has format version 1, and is left so"],
        &[],
    );
    assert!(std::fs::read(scene.path("old.db")).unwrap() == released);
}

#[tokio::test]
async fn a_warning_about_a_model_from_a_flag_stays_a_warning() {
    let scene = Scene::new(DESK)
        .await
        .with("MISTRAL_BASE_URL", "https://gateway.example.com/v1");
    let model = "mistral:mistral-large-latest";
    let checked = scene
        .run(&["check", "team.yaml", "--model", model])
        .await
        .exits(0);
    assert_has(checked.stderr, &["warning:", "list price"], &["error:"]);
}
