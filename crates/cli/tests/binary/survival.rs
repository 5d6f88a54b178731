//! Real processes that are killed, and that share a store.

use serde_json::json;

use crate::scene::{Ended, Scene, send, until};

const KILLED: &str = "
pools: {team: {calls: 100}}
limits: {pool: team}
skills:
  mail: {shell: [sh, -c, 'echo sent >> mails']}
  pay: {shell: [sh, -c, 'echo paid >> payments; while kill -0 $PPID && ! test -e resumed; do sleep 0.05; done']}
agents:
  a: {instructions: call mail ; stall_once A, skills: [mail], then: b}
  b: {instructions: call pay ; say Done., skills: [pay]}
";

async fn survives_two_kills(scene: Scene) {
    let lines = |name| {
        std::fs::read_to_string(scene.path(name))
            .unwrap_or_default()
            .lines()
            .count()
    };
    assert_eq!(
        scene
            .interrupt(&["run", "team.yaml", "go", "--run-id", "r"], 2, "KILL")
            .await
            .code,
        None
    );
    let resumed = scene.spawn(&["resume", "r"]);
    until(async || (lines("payments") == 1).then_some(())).await;
    send("KILL", &resumed).await;

    let paused = scene.run(&["resume", "r", "--json"]).await.exits(4).json();
    assert_eq!(
        (
            &paused["pending"][0]["kind"],
            &paused["pending"][0]["name"],
            lines("payments")
        ),
        (&json!("rerun"), &json!("pay"), 1)
    );
    scene.write("resumed", "");
    scene.run(&["approve", "r"]).await.exits(0);
    let report = scene.run(&["resume", "r", "--json"]).await.exits(0).json();
    assert_eq!(
        (
            &report["output"],
            &report["usage"]["calls"],
            &report["usage"]["estimated"]
        ),
        (&json!("Done."), &json!(5), &json!(true))
    );
    assert_eq!(
        (
            scene.model.received().len(),
            lines("mails"),
            lines("payments")
        ),
        (5, 1, 2)
    );
}

#[tokio::test]
async fn a_run_on_sqlite_survives_being_killed_in_a_call_and_in_a_tool() {
    survives_two_kills(Scene::new(KILLED).await).await;
}

#[tokio::test]
#[ignore = "components: needs PostgreSQL"]
async fn components_a_run_on_postgres_survives_being_killed_in_a_call_and_in_a_tool() {
    survives_two_kills(Scene::new(KILLED).await.on_postgres().await).await;
}

const POOLED: &str = "pools: {team: {cost: 0.01, per: month}}\nlimits: {pool: team}\nagents: {a: {instructions: say A, then: b}, b: {instructions: say B}}";

async fn shares_a_pool(scene: Scene) {
    scene.write("inputs.jsonl", "\"go\"\n".repeat(60));
    for batch in ["one", "two"]
        .map(|name| scene.spawn(&["batch", "team.yaml", "inputs.jsonl", "--run-id", name]))
    {
        Ended::of(batch).await.exits(3);
    }
    // Each call is billed $0.00012, and the last must have left room for a hold of about $0.002.
    let bill = scene.model.received().len() as f64 * 0.00012;
    assert!((0.008..=0.01).contains(&bill), "{bill}");
    assert_eq!(
        scene.run(&["runs", "cost", "--json"]).await.json()["usage"]["calls"],
        scene.model.received().len()
    );
}

#[tokio::test]
async fn two_processes_on_one_sqlite_pool_never_pass_its_cap() {
    shares_a_pool(Scene::new(POOLED).await).await;
}

#[tokio::test]
#[ignore = "components: needs PostgreSQL"]
async fn components_two_processes_on_one_postgres_pool_never_pass_its_cap() {
    shares_a_pool(Scene::new(POOLED).await.on_postgres().await).await;
}

#[tokio::test]
async fn a_store_that_cannot_grow_stops_the_run_and_loses_nothing_that_it_took() {
    let agents: String = (0..40)
        .map(|at| {
            format!(
                "  a{at}: {{instructions: say {}, then: a{}}}\n",
                "x".repeat(2000),
                at + 1
            )
        })
        .collect();
    let scene = Scene::new(&format!(
        "agents:\n{agents}  a40: {{instructions: say Done.}}"
    ))
    .await;
    scene.run(&["runs"]).await.exits(0);
    let limited = format!(
        "trap '' XFSZ; ulimit -f 1000; exec {} run team.yaml go --run-id r",
        env!("CARGO_BIN_EXE_handoff")
    );
    let failed = Ended::of(scene.spawn_program("sh", &["-c", &limited]))
        .await
        .exits(1);
    assert!(
        failed.stderr.contains("free space") && (1..41).contains(&scene.model.received().len()),
        "{}",
        failed.stderr
    );
    assert_eq!(scene.run(&["resume", "r"]).await.exits(0).stdout, "Done.\n");
    assert!(scene.model.received().len() <= 42);
}
