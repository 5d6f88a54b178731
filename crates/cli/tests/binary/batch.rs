use serde_json::{Value, json};

use crate::scene::Scene;
use crate::text::assert_has;

const BATCH: [&str; 3] = ["batch", "team.yaml", "inputs.jsonl"];

fn outputs(stdout: &str) -> Value {
    stdout
        .lines()
        .map(|line| line.parse::<Value>().unwrap()["output"].clone())
        .collect()
}

#[tokio::test]
async fn after_an_empty_budget_the_same_command_skips_what_is_done() {
    let scene = Scene::new("agents: {a: {instructions: echo}}").await;
    scene.write(
        "inputs.jsonl",
        "\u{feff}\"a\"\r\n\r\n{\"Input\": \"b\", \"id\": 7}\r\n\"a\"\r\n{\"input\": \"c\", \"owner\": null}",
    );
    let capped = async |calls| {
        scene
            .run(&[&BATCH[..], &["--concurrency", "1", "--max-calls", calls]].concat())
            .await
    };
    for _ in 0..2 {
        assert_eq!(
            outputs(&capped("2").await.exits(3).stdout),
            json!(["a", "b", null, null])
        );
    }
    let ended = capped("4").await.exits(0);
    assert_eq!(
        (outputs(&ended.stdout), scene.model.received().len()),
        (json!(["a", "b", "a", "c"]), 4)
    );
    assert_has(
        ended.stdout + &ended.stderr,
        &[
            r#"{"line":3,"id":7,"status":"completed""#,
            "2 completed, 2 done before | 4 calls",
        ],
        &[],
    );
}

#[tokio::test]
async fn after_a_kill_the_same_command_resumes_what_was_under_way() {
    let scene =
        Scene::new("agents: {a: {instructions: echo, then: b}, b: {instructions: stall_once B}}")
            .await;
    scene.write("inputs.jsonl", "\"x\"\n\"y\"\n");
    scene.interrupt(&BATCH, 4, "KILL").await;
    assert_eq!(
        (
            outputs(&scene.run(&BATCH).await.exits(0).stdout),
            scene.model.received().len()
        ),
        (json!(["B", "B"]), 6)
    );
}

#[tokio::test]
async fn every_bad_line_is_named_before_anything_is_spent() {
    let scene = Scene::new("agents: {a: {}}").await;
    scene.write(
        "inputs.jsonl",
        "My inputs\n\"fine\"\n{\"text\": \"x\"}\n[1]\n{\"input\": \" \"}",
    );
    let said = [
        "inputs.jsonl:1: this line is not JSON",
        ":3: this line has the unknown key `text`",
        ":4:",
        ":5:",
    ];
    assert_has(scene.run(&BATCH).await.exits(2).stderr, &said, &[":2:"]);
    scene.write("inputs.jsonl", "No JSON.\n".repeat(1000));
    assert_has(
        scene.run(&BATCH).await.exits(2).stderr,
        &["inputs.jsonl:10:"],
        &[":11:"],
    );
    assert!(scene.model.received().is_empty());
}
