//! The commands over stored runs.

use serde_json::json;

use crate::scene::{DESK, KEY, Scene};
use crate::text::assert_has;

const STORE: &str = ".local/share/handoff/runs.db";

#[tokio::test]
async fn a_stopped_run_keeps_its_flags_and_goes_on_with_a_raised_cap_unless_its_file_has_changed() {
    let scene = Scene::new(DESK).await;
    assert_has(
        scene
            .run(&[
                "run",
                "team.yaml",
                "go",
                "--run-id",
                "r",
                "--max-calls",
                "2",
            ])
            .await
            .exits(3)
            .stderr,
        &["handoff resume r"],
        &[],
    );
    scene.run(&["resume", "r"]).await.exits(3);
    scene.set_team(&DESK.replace("Charges.", "Money."));
    assert_has(
        scene
            .run(&["resume", "r", "--max-calls", "3"])
            .await
            .exits(2)
            .stderr,
        &["the handoff to `billing`"],
        &[],
    );
    std::fs::remove_file(scene.path("team.yaml")).unwrap();
    for _ in 0..2 {
        assert_eq!(
            scene
                .run(&["resume", "r", "--max-calls", "3"])
                .await
                .exits(0)
                .stdout,
            "You are refunded.\n"
        );
    }
    assert_eq!(scene.model.received().len(), 3);
    assert_has(
        scene.run(&["resume", "other"]).await.exits(2).stderr,
        &["there is no run `other`"],
        &[],
    );
}

#[tokio::test]
async fn a_replay_needs_no_key_and_fails_on_a_difference() {
    let scene = Scene::new(DESK).await;
    let report = scene
        .run(&["run", "team.yaml", "go", "--run-id", "r", "--json"])
        .await
        .exits(0)
        .json();
    let scene = scene.with("MODEL_KEY", "").with("MODEL_URL", "");
    assert_eq!(
        scene.run(&["replay", "r", "--json"]).await.exits(0).json(),
        report
    );
    scene.set_team(&DESK.replace("say Refund it.", "say No."));
    assert_has(
        scene.run(&["replay", "r"]).await.exits(1).stderr,
        &["the instructions of `billing` have changed"],
        &[],
    );
    assert_eq!(scene.model.received().len(), 3);
}

#[tokio::test]
async fn no_secret_reaches_the_store_and_off_leaves_no_file() {
    let secrets = "# token: HUNTER2-comment
skills: {deploy: {shell: [tool, --api-key, HUNTER2-word, '--token=HUNTER2-option'], env: {API_KEY: '${UNSET:-HUNTER2-default}', DSN: HUNTER2-env}}, ask: {shell: [sh, -c, 'curl -H \"Authorization: Bearer HUNTER2-script\"']}}
mcp_servers: {far: {url: 'https://me:HUNTER2-url@example.com/mcp', headers: {X-Custom: HUNTER2-header}}}
agents: {a: {instructions: status 401}}";
    let scene = Scene::new(&secrets.replace("[tool,", "[echo,")).await;
    scene
        .run(&["run", "team.yaml", "go", "--store", "off"])
        .await
        .exits(1);
    assert!(!scene.path(".local").exists());
    assert_has(
        scene.run(&["runs", "--store", "OFF"]).await.exits(2).stderr,
        &["the store is off"],
        &[],
    );
    scene.run(&["run", "team.yaml", "go"]).await.exits(1);
    assert_has(
        String::from_utf8_lossy(&std::fs::read(scene.path(STORE)).unwrap()),
        &["${MODEL_URL}", "${UNSET}"],
        &["HUNTER2", KEY],
    );
}

#[tokio::test]
async fn an_approval_pauses_with_status_4_and_is_on_record_with_who_and_why() {
    let scene = Scene::new(
        "skills: {refund: {shell: [echo, '{usd}'], args: {usd: number}}}
agents:
  a:
    instructions: 'call refund {\"usd\": 20} ; call refund {\"usd\": 80} ; say Refunded.'
    skills: [{name: refund, approval: arguments.usd > 50}]
    then: {to: b, approval: yes}
  b: {instructions: say Sent.}",
    )
    .await;
    let paused = scene
        .run(&["run", "team.yaml", "go", "--run-id", "r", "--json"])
        .await
        .exits(4)
        .json();
    assert_eq!(
        (
            &paused["status"],
            &paused["output"],
            &paused["pending"][0]["arguments"]
        ),
        (&json!("paused"), &json!(null), &json!({"usd": 80}))
    );
    scene
        .run(&[
            "approve",
            "r",
            paused["pending"][0]["id"].as_str().unwrap(),
            "--by",
            "ana",
            "--reason",
            "Checked.",
        ])
        .await
        .exits(0);
    assert_has(
        scene.run(&["resume", "r"]).await.exits(4).stderr,
        &["`a` wants to hand off to `b`", "handoff approve r"],
        &[],
    );
    scene.run(&["reject", "r", "--by", "bo"]).await.exits(0);
    assert_eq!(
        scene.run(&["resume", "r"]).await.exits(0).stdout,
        "Refunded.\n"
    );
    assert_has(
        scene.run(&["show", "r"]).await.exits(0).stdout,
        &["refund: approved by ana: Checked.", "b: rejected by bo"],
        &[],
    );
    scene.run(&["approve", "r"]).await.exits(2);
}

#[tokio::test]
async fn a_session_goes_on_in_a_new_process_and_runs_are_listed_added_up_erased_and_pruned() {
    let scene = Scene::new(DESK).await;
    let turn = async |text| {
        scene
            .run(&[
                "run",
                "team.yaml",
                text,
                "--session",
                "s",
                "--owner",
                "ana",
                "--json",
            ])
            .await
            .exits(0)
            .json()
    };
    assert_eq!(
        (
            &turn("FIRST").await["path"][0],
            &turn("SECOND").await["path"][0]
        ),
        (&json!("triage"), &json!("billing"))
    );
    scene
        .run(&[
            "run",
            "team.yaml",
            "\u{1b}[2J",
            "--label",
            "tier=gold",
            "--max-calls",
            "1",
        ])
        .await
        .exits(3);
    let count = async |flags: &[&str]| {
        scene
            .run(&[&["runs", "--json"], flags].concat())
            .await
            .exits(0)
            .json()["runs"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(
        [
            count(&["--since", "1h"]).await,
            count(&["--status", "Stopped", "--label", "tier=gold"]).await,
            count(&["--before", "2020-01-01"]).await
        ],
        [3, 1, 0]
    );
    assert_has(
        scene.run(&["runs"]).await.stdout,
        &["stopped (calls)", "triage -> billing -> writer", "SECOND"],
        &["\u{1b}"],
    );
    let costs = scene.run(&["runs", "cost"]).await.exits(0).stdout;
    insta::assert_snapshot!(costs);
    assert_has(
        scene
            .run(&["graph", "team.yaml", "--format", "svg", "--traffic"])
            .await
            .exits(0)
            .stdout,
        &["stroke-width=\"6.0\"", ">2</text>"],
        &[],
    );

    scene
        .run(&["runs", "erase", "--owner", "ana"])
        .await
        .exits(0);
    assert_has(scene.run(&["runs"]).await.stdout, &["(erased)"], &["FIRST"]);
    assert_eq!(scene.run(&["runs", "cost"]).await.stdout, costs);
    scene.run(&["runs", "prune"]).await.exits(2);
    assert_eq!(
        scene
            .run(&["runs", "prune", "--before", "0s"])
            .await
            .exits(0)
            .stdout,
        "pruned 3 runs\n"
    );
}

#[tokio::test]
async fn an_approval_holds_only_for_the_arguments_and_the_command_that_were_put_to_a_person() {
    let team = "skills: {pay: {shell: [echo, '{usd}'], description: Pays., args: {usd: number}}}
agents: {a: {instructions_template: 'say {{ skill(\"pay\", usd=5).output }}', skills: [{name: pay, approval: true}]}}";
    let scene = Scene::new(team).await;
    scene
        .run(&["run", "team.yaml", "go", "--run-id", "r"])
        .await
        .exits(4);
    scene.run(&["approve", "r"]).await.exits(0);
    scene.run(&["replay", "r"]).await.exits(4);
    for (old, new, words) in [
        ("usd=5", "usd=5000", "other arguments"),
        ("[echo,", "[printf,", "definition of `pay` has changed"),
    ] {
        scene.set_team(&team.replace(old, new));
        assert_has(
            scene.run(&["resume", "r"]).await.exits(2).stderr,
            &[words],
            &[],
        );
    }
    std::fs::remove_file(scene.path("team.yaml")).unwrap();
    assert_eq!(
        scene.run(&["resume", "r"]).await.exits(0).stdout.trim(),
        "5"
    );
}
