//! `init`, `import`, the commands of `chat`, and variables from flags and callers.

use serde_json::{Value, json};

use crate::scene::Scene;
use crate::serve::{a2a, message, post};
use crate::text::assert_has;

#[tokio::test]
async fn every_starter_passes_check_with_no_warning() {
    let scene = Scene::new("").await;
    for template in [
        "star",
        "linear",
        "hybrid",
        "sequential",
        "parallel",
        "loop",
        "orchestrator",
        "map",
    ] {
        let file = format!("{template}.yaml");
        scene
            .run(&["init", &file, "--template", template])
            .await
            .exits(0);
        // The default embedder is not in every build.
        let text = std::fs::read_to_string(scene.path(&file)).unwrap();
        let embedder = "embedder: words\nmodels:\n  words: {model: 'ollama:any', price: {input: 0, output: 0}}\n";
        scene.write(&file, text.replace("models:\n", embedder));
        let checked = scene
            .run(&[
                "check",
                &file,
                "--json",
                "--model",
                "mistral:mistral-small-latest",
            ])
            .await
            .exits(0)
            .json();
        assert_eq!(checked["problems"], json!([]), "{template}");
    }
    assert_has(
        scene
            .run(&["init", "--template", "ring"])
            .await
            .exits(2)
            .stderr,
        &["orchestrator"],
        &[],
    );
}

#[tokio::test]
async fn import_prints_a_file_that_passes_check_and_names_the_rest_on_stderr() {
    let scene = Scene::new("").await;
    scene.write(
        "agents.json",
        include_str!("../../../../tests/imports/mistral.json"),
    );
    assert_has(
        scene.run(&["check", "agents.json"]).await.exits(2).stderr,
        &["handoff import agents.json"],
        &[],
    );

    let imported = scene.run(&["import", "agents.json"]).await.exits(0);
    assert_has(&imported.stderr, &["image_generation", "agents.json:"], &[]);
    scene.write("ours.yaml", &imported.stdout);
    scene.run(&["check", "ours.yaml"]).await.exits(0);
    assert_eq!(
        scene.run(&["import", "agents.json", "--json"]).await.json()["file"],
        imported.stdout
    );
    scene.run(&["import", "ours.yaml"]).await.exits(2);
}

#[tokio::test]
async fn chat_pays_for_neither_help_nor_exit() {
    let scene = Scene::new("agents: {a: {instructions: 'call ask_user {\"question\": \"Why?\"} ; echo', tools: [ask_user]}}").await;
    let ended = scene
        .feed(
            &["chat", "team.yaml"],
            b"/help\nHi\n /HELP \nBecause.\n/Exit\nAgain\n",
        )
        .await
        .exits(0);
    assert_eq!(
        (
            ended.stdout.trim(),
            ended.stderr.matches("cost nothing").count(),
            scene.model.received().len()
        ),
        ("Because.", 2, 2)
    );
}

const VARS: &str = "
vars: {plan: {default: free, from_caller: true}, seats: {default: 1, from_caller: true}, region: {default: us}}
agents: {a: {instructions_template: 'say {{ vars.plan }} {{ vars.seats + 1 }} {{ vars.region }} {{ labels.user | default(\"-\") }}'}}";

#[tokio::test]
async fn a_caller_sets_only_what_is_from_caller_and_its_user_is_listed_and_erased_alone() {
    let scene = Scene::new(VARS)
        .await
        .with("HANDOFF_TOKENS", "ana=token-of-ana,bo=token-of-bo");
    let (_server, url) = scene
        .serve(&["--var", "region=eu", "--var", "plan=basic"])
        .await;
    let chat = async |caller: &str, user: Value, metadata: Value| -> Value {
        let body = json!({"messages": [{"role": "user", "content": format!("From {caller} {user}")}], "user": user, "metadata": metadata});
        let answer: Value = post(&format!("{url}/v1/chat/completions"), caller)
            .json(&body)
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap();
        answer["error"]
            .get("message")
            .unwrap_or(&answer["choices"][0]["message"]["content"])
            .clone()
    };
    assert_eq!(
        chat(
            "ana",
            json!("u1"),
            json!({"plan": "pro", "seats": "4", "region": "moon", "own": "x"})
        )
        .await,
        "pro 5 eu u1"
    );
    assert_eq!(chat("ana", json!("u2"), Value::Null).await, "basic 2 eu u2");
    assert_eq!(chat("bo", json!("u1"), json!("odd")).await, "basic 2 eu u1");
    assert_has(
        chat("ana", Value::Null, json!({"seats": "many"})).await,
        &["`seats` must be a number"],
        &[],
    );
    assert_eq!(
        chat("bo", json!("x".repeat(600)), Value::Null)
            .await
            .as_str()
            .unwrap()
            .len(),
        "basic 2 eu ".len() + 64
    );

    let mut sent = message("First", &Value::Null);
    sent["metadata"] = json!({"plan": "gold", "region": "moon", "user": "u1"});
    let task = a2a(&url, "ana", "SendMessage", sent).await;
    assert_has(&task["artifacts"], &["gold 2 eu u1"], &[]);
    a2a(
        &url,
        "ana",
        "SendMessage",
        message("Second", &json!({"contextId": task["contextId"]})),
    )
    .await;

    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "team", "arguments": {"request": "Hi"}, "_meta": {"seats": 9}}});
    let answer = post(&format!("{url}/mcp"), "bo")
        .header("accept", "application/json, text/event-stream")
        .json(&call)
        .send()
        .await;
    assert_has(
        answer.unwrap().text().await.unwrap(),
        &["basic 10 eu -"],
        &[],
    );

    let of_user = ["--owner", "ana", "--label", "user=u1", "--json"];
    assert_eq!(
        scene.run(&[&["runs"][..], &of_user].concat()).await.json()["runs"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(
        scene
            .run(&[&["runs", "erase"][..], &of_user].concat())
            .await
            .exits(0)
            .json()["erased"],
        3
    );
    assert_has(
        scene.run(&["runs", "--json"]).await.stdout,
        &[r#"From ana \"u2"#, r#"From bo \"u1"#],
        &[r#"From ana \"u1"#, "First", "Second"],
    );
    scene
        .run(&["runs", "erase", "--label", "user=u2"])
        .await
        .exits(2);

    scene
        .run(&["runs", "prune", "--before", "0s"])
        .await
        .exits(0);
    scene
        .run(&["runs", "erase", "--owner", "bo", "--label", "user=u1"])
        .await
        .exits(0);
    assert_has(
        scene
            .run(&["runs", "cost", "--by", "label:user"])
            .await
            .stdout,
        &["u2"],
        &["u1"],
    );
}

#[tokio::test]
async fn resume_gives_the_variable_that_a_run_failed_for() {
    let scene = Scene::new("agents: {a: {instructions: say A, then: b}, b: {instructions_template: 'say {{ vars.region }}'}}").await;
    let failed = scene
        .run(&["run", "team.yaml", "go", "--run-id", "r"])
        .await
        .exits(1);
    assert_has(failed.stderr, &["`vars.region` is undefined"], &[]);
    let resumed = scene
        .run(&["resume", "r", "--var", "region=eu"])
        .await
        .exits(0);
    assert_eq!(
        (resumed.stdout.trim(), scene.model.received().len()),
        ("eu", 2)
    );
}
