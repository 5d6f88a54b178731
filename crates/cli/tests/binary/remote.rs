//! Another service's agent as a node.

use serde_json::{Value, json};

use crate::mock::{self, Mock};
use crate::scene::{ASKS, Scene};
use crate::text::assert_has;

fn calling(url: &str) -> String {
    format!("agents: {{far: {{a2a: '{url}'}}}}")
}

#[tokio::test]
async fn a_remote_question_goes_to_our_caller_and_a_session_keeps_its_context() {
    let far = Scene::new(ASKS).await;
    let (_server, url) = far.serve(&[]).await;
    let scene = Scene::new(&calling(&url)).await;

    let paused = scene
        .run(&[
            "run",
            "team.yaml",
            "FIRST",
            "--session",
            "s",
            "--run-id",
            "r",
            "--json",
        ])
        .await
        .exits(4)
        .json();
    assert_eq!(paused["pending"][0]["arguments"]["question"], "Which?");
    scene.run(&["answer", "r", "This."]).await.exits(0);
    assert_eq!(
        scene.run(&["resume", "r", "--json"]).await.exits(0).json()["output"],
        "This."
    );
    scene.run(&["replay", "r"]).await.exits(0);

    scene
        .run(&["run", "team.yaml", "SECOND", "--session", "s"])
        .await
        .exits(0);
    let runs = far.run(&["runs", "--json"]).await.json()["runs"].take();
    assert_eq!(
        (runs.as_array().unwrap().len(), &runs[0]["session"]),
        (2, &runs[1]["session"])
    );
    scene
        .run(&["run", "team.yaml", "OTHER", "--session", "t"])
        .await
        .exits(4);
    assert_has(
        &far.model.received().pop().unwrap().body,
        &["OTHER"],
        &["FIRST"],
    );
}

#[tokio::test]
async fn the_cards_tenant_is_sent_and_parts_stay_apart_and_files_whole() {
    let far = Mock::start(|request, _| {
        if request.body.is_null() {
            let interface = json!({"url": "/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0", "tenant": "acme"});
            return mock::json(200, json!({"supportedInterfaces": [interface], "capabilities": {"streaming": true}}));
        }
        let event = |event: Value| json!({"jsonrpc": "2.0", "id": request.body["id"], "result": event});
        let artifact = |id: &str, parts: Value, append: bool| {
            event(json!({"artifactUpdate": {"taskId": "t", "contextId": "c", "append": append, "artifact": {"artifactId": id, "parts": parts}}}))
        };
        mock::events(&[
            artifact("words", json!([{"text": "One"}, {"text": "Two"}]), false),
            artifact("file", json!([{"raw": "AAE=", "filename": "data.bin"}]), false),
            artifact("file", json!([{"raw": "AgM="}]), true),
            event(json!({"statusUpdate": {"taskId": "t", "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}}})),
        ])
    })
    .await;
    let scene = Scene::new(&calling(&far.url)).await;

    let report = scene
        .run(&["run", "team.yaml", "go", "--json", "--run-id", "r"])
        .await
        .exits(0)
        .json();
    assert_eq!(report["output"], "One\nTwo\n[saved data.bin, 4 bytes]");
    assert_eq!(far.received()[1].body["params"]["tenant"], "acme");
    assert_eq!(
        std::fs::read(scene.path("artefacts/r/data.bin")).unwrap(),
        [0, 1, 2, 3]
    );
}
