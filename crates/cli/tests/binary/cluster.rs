//! Workers on a real Temporal server and a real PostgreSQL.

use crate::scene::{DESK, Scene};
use crate::text::assert_has;

#[tokio::test]
async fn a_cluster_that_cannot_work_says_why_and_spends_nothing() {
    let scene = Scene::new(DESK).await;
    let words = if cfg!(feature = "cluster") {
        "needs PostgreSQL"
    } else {
        "--features cluster"
    };
    for command in [
        &["worker", "team.yaml"][..],
        &["run", "team.yaml", "go", "--cluster"],
        &["serve", "team.yaml", "--cluster"],
    ] {
        assert_has(scene.run(command).await.exits(2).stderr, &[words], &[]);
    }
    assert!(scene.model.received().is_empty());
}

#[cfg(feature = "cluster")]
mod components {
    use std::collections::HashMap;

    use serde_json::{Value, json};
    use tokio::process::{Child, Command};

    use super::*;
    use crate::budgets::{POOLED_PAIR, Provider, hang_up_on};
    use crate::deploys::{REFUNDS, edited};
    use crate::postgres::OwnPostgres;
    use crate::scene::{Ended, free_port, send, until};
    use crate::serve::{a2a, message};

    fn temporal() -> String {
        std::env::var("HANDOFF_TEST_TEMPORAL").expect("run this through .ci/components")
    }

    /// With a task queue and run ids that no other test has.
    async fn clustered(team: &str) -> (Scene, String) {
        let name = format!("t{}", jiff::Timestamp::now().as_nanosecond());
        (
            Scene::new(team)
                .await
                .with("TEMPORAL_ADDRESS", &temporal())
                .with("TEMPORAL_TASK_QUEUE", &name),
            name,
        )
    }

    async fn worker(scene: &Scene, file: &str, slots: &str) -> Child {
        scene
            .start(&["worker", file, "--concurrency", slots], "task queue")
            .await
            .0
    }

    async fn ask_temporal(arguments: &[&str]) -> Value {
        let said = Command::new("temporal")
            .args(arguments)
            .args(["--address", &temporal(), "-o", "json"])
            .output()
            .await;
        serde_json::from_slice(&said.unwrap().stdout).unwrap()
    }

    async fn calls(scene: &Scene, count: usize) {
        until(async || (scene.model.received().len() >= count).then_some(())).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "components: needs Temporal and PostgreSQL"]
    async fn a_console_hands_its_runs_to_workers_with_their_own_and_their_raised_caps() {
        use crate::console::{act, once, paused};

        let team = format!("limits: {{calls: 9}}{REFUNDS}");
        let scene = clustered(&team).await.0.on_postgres().await;
        let _worker = worker(&scene, "team.yaml", "5").await;
        let item = paused(&scene, &["--cluster", "--max-calls", "2"]).await;
        // Without the key, it could not call the model itself.
        let scene = scene.with("MODEL_KEY", "");
        let (_console, url) = scene.console(&["team.yaml", "--cluster"]).await;

        assert_eq!(act(&url, "/runs/r/approve", item).await["run"], "goes_on");
        once(&url, "r", "stopped").await;
        act(&url, "/runs/r/resume", json!({"calls": 3})).await;
        assert_eq!(
            once(&url, "r", "completed").await["report"]["output"],
            "Old words."
        );
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "components: needs Temporal and PostgreSQL"]
    async fn a_deploy_needs_no_old_worker() {
        for (how, answer) in [("continue", "New words."), ("pinned", "Old words.")] {
            let scene = clustered(&format!("on_change: {how}{REFUNDS}"))
                .await
                .0
                .on_postgres()
                .await;
            let old = worker(&scene, "team.yaml", "5").await;
            for run in ["woken", "resumed"] {
                scene
                    .run(&[
                        "run",
                        "team.yaml",
                        "billing: refund",
                        "--run-id",
                        run,
                        "--cluster",
                    ])
                    .await
                    .exits(4);
            }
            send("TERM", &old).await;
            Ended::of(old).await;

            scene.set_team(&edited(how));
            let _new = worker(&scene, "team.yaml", "5").await;
            scene.run(&["approve", "woken", "--cluster"]).await.exits(0);
            let woken = until(async || {
                let run = scene.run(&["show", "woken", "--json"]).await.json();
                (run["status"] == "completed").then_some(run)
            });
            assert_eq!(woken.await["report"]["output"], answer);

            let resumed = scene
                .run(&["approve", "resumed", "--resume", "--cluster"])
                .await
                .exits(0);
            assert_eq!(resumed.stdout.trim(), answer);
            let fork = scene
                .run(&["fork", "resumed", "--at", "2", "--cluster", "--json"])
                .await
                .exits(4)
                .json();
            assert_eq!(fork["pending"][0]["kind"], "rerun");
            assert_eq!(
                std::fs::read_to_string(scene.path("refunds.txt")).unwrap(),
                "old\nold\n"
            );
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "components: needs Temporal and PostgreSQL"]
    async fn a_hang_up_reaches_a_worker_which_lets_its_call_end() {
        let provider = Provider::start(std::time::Duration::from_secs(8)).await;
        let scene = clustered("").await.0.on_postgres().await;
        provider.write_team(&scene, "", POOLED_PAIR);
        let _worker = worker(&scene, "team.yaml", "50").await;
        let (_server, url) = scene.serve(&["--cluster"]).await;

        hang_up_on(&url, &provider, &scene).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "components: needs Temporal and PostgreSQL"]
    async fn two_hundred_runs_on_one_pool_end_once_through_kills_a_freeze_and_a_restart_of_the_database()
     {
        const SLOTS: usize = 8;
        let team = "pools: {team: {calls: 600}}\nlimits: {pool: team}
agents: {a: {instructions: slow A, then: b}, b: {instructions: slow B, then: c}, c: {instructions: slow C}}";
        let database = OwnPostgres::start();
        let (scene, name) = clustered(team).await;
        let scene = scene.with("HANDOFF_STORE", &database.url());
        let start = async || worker(&scene, "team.yaml", &SLOTS.to_string()).await;
        let mut workers = [start().await, start().await, start().await];
        scene.write(
            "inputs.jsonl",
            (0..200)
                .map(|at| format!("\"request {at}\"\n"))
                .collect::<String>(),
        );
        let batch = tokio::spawn(Ended::of(scene.spawn(&[
            "batch",
            "team.yaml",
            "inputs.jsonl",
            "--cluster",
            "--concurrency",
            "200",
            "--run-id",
            &name,
        ])));

        calls(&scene, 50).await;
        send("STOP", &workers[2]).await;
        for (victim, after) in [(0, 100), (1, 180)] {
            calls(&scene, after).await;
            workers[victim].kill().await.unwrap();
            workers[victim] = start().await;
        }
        calls(&scene, 260).await;
        database.restart();
        // It thaws once its runs have gone to others, which shows in calls that are made again.
        let interrupted = async || {
            scene
                .run(&["runs", "--status", "interrupted", "--json"])
                .await
                .json()
                == json!({"runs": []})
        };
        calls(&scene, 450).await;
        until(async || interrupted().await.then_some(())).await;
        send("CONT", &workers[2]).await;

        let results: Vec<Value> = batch
            .await
            .unwrap()
            .stdout
            .lines()
            .map(|line| line.parse().unwrap())
            .collect();
        let completed = results.iter().filter(|run| run["output"] == "C").count();
        let stopped = results
            .iter()
            .filter(|run| run["status"] == "stopped")
            .count();
        let mut sent = HashMap::<String, usize>::new();
        scene
            .model
            .received()
            .iter()
            .for_each(|call| *sent.entry(call.body["messages"].to_string()).or_default() += 1);
        let (bill, repeated) = (
            scene.model.received().len(),
            scene.model.received().len() - sent.len(),
        );
        println!(
            "{completed} completed, {stopped} stopped at the cap, {bill} calls billed, {repeated} repeated"
        );
        assert!(
            completed + stopped == 200 && completed >= 150 && bill <= 600,
            "{results:?}"
        );

        // Only a call that is on record as having been in flight is made again.
        let mut in_flight = 0;
        for run in &results {
            let record = scene
                .run(&["show", run["run_id"].as_str().unwrap(), "--json"])
                .await
                .json();
            let acts = record["visits"]
                .as_array()
                .unwrap()
                .iter()
                .flat_map(|visit| visit["acts"].as_array().unwrap());
            in_flight += acts.filter(|act| act["is_error"] == true).count();
            assert_eq!(record["status"], run["status"]);
        }
        assert!(
            (1..=in_flight).contains(&repeated) && in_flight <= 5 * SLOTS,
            "{repeated} of {in_flight}"
        );
        let query = format!("WorkflowId STARTS_WITH '{name}'");
        let has_closed = |all: &Value| {
            all.as_array()
                .unwrap()
                .iter()
                .all(|run| run["status"] == "WORKFLOW_EXECUTION_STATUS_COMPLETED")
        };
        let workflows = until(async || {
            Some(ask_temporal(&["workflow", "list", "--query", &query]).await).filter(has_closed)
        })
        .await;
        assert_eq!(workflows.as_array().unwrap().len(), 200);
    }

    #[tokio::test]
    #[ignore = "components: needs Temporal and PostgreSQL"]
    async fn a_run_is_submitted_once_traced_throughout_and_paused_with_no_worker_and_no_word_in_the_history()
     {
        let (scene, run) = clustered(&DESK.replace(
            "then: writer",
            "then: {to: writer, approval: \"{{ input == 'SECRET' }}\"}",
        ))
        .await;
        let collector = crate::mock::Mock::start(|_, _| crate::mock::json(200, json!({}))).await;
        let scene = scene
            .on_postgres()
            .await
            .with("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &collector.url);
        scene.write(
            "other.yaml",
            std::fs::read_to_string(scene.path("team.yaml"))
                .unwrap()
                .replace("say Refund it.", "say OTHER"),
        );
        let _workers = [
            worker(&scene, "other.yaml", "9").await,
            worker(&scene, "team.yaml", "1").await,
        ];
        let scene = scene.with("MODEL_KEY", "");
        let submit = [
            "run",
            "team.yaml",
            "SECRET",
            "--cluster",
            "--json",
            "--run-id",
            &run,
        ];
        for twin in [scene.spawn(&submit), scene.spawn(&submit)] {
            assert_eq!(
                Ended::of(twin).await.exits(4).json()["outputs"]["billing"],
                "Refund it."
            );
        }
        assert_eq!(scene.model.received().len(), 2);

        // The one slot is free meanwhile, and a limit's stop is final.
        let stopped = scene
            .run(&[
                "run",
                "team.yaml",
                "go",
                "--cluster",
                "--json",
                "--max-calls",
                "1",
            ])
            .await
            .exits(3)
            .json();
        assert_has(
            scene.model.received()[2].headers["traceparent"]
                .to_str()
                .unwrap(),
            &[stopped["trace_id"].as_str().unwrap()],
            &[],
        );
        let resumed = scene
            .run(&[
                "resume",
                stopped["run_id"].as_str().unwrap(),
                "--cluster",
                "--max-calls",
                "3",
            ])
            .await
            .exits(0);
        assert_has(resumed.stderr, &["triage -> billing"], &[]);

        scene.run(&["approve", &run, "--cluster"]).await.exits(0);
        until(async || {
            (scene.run(&["show", &run, "--json"]).await.json()["status"] == "completed")
                .then_some(())
        })
        .await;
        assert_eq!(
            (
                &scene.run(&submit).await.exits(0).json()["output"],
                scene.model.received().len()
            ),
            (&json!("You are refunded."), 6)
        );
        let query = format!("WorkflowId STARTS_WITH '{run}@'");
        let workflows = ask_temporal(&["workflow", "list", "--query", &query]).await;
        let id = workflows[0]["execution"]["workflowId"].as_str().unwrap();
        let history = ask_temporal(&["workflow", "show", "--workflow-id", id]).await;
        assert_has(
            history.to_string(),
            &["WORKFLOW_EXECUTION_SIGNALED"],
            &["SECRET", "Refund", "U0VDUkVU"],
        );
    }

    #[tokio::test]
    #[ignore = "components: needs Temporal and PostgreSQL"]
    async fn a_cancel_reaches_the_call_in_flight_and_a_server_submits_too() {
        let scene = clustered("agents: {a: {instructions: stall_once Done.}}")
            .await
            .0
            .on_postgres()
            .await;
        let _worker = worker(&scene, "team.yaml", "1").await;
        let cancelled = scene
            .interrupt(&["run", "team.yaml", "go", "--cluster", "--json"], 1, "INT")
            .await
            .exits(130)
            .json();
        assert_eq!(
            (&cancelled["stop"]["kind"], &cancelled["usage"]["estimated"]),
            (&json!("cancelled"), &json!(true))
        );
        let (_server, url) = scene.serve(&["--cluster"]).await;
        assert_eq!(
            a2a(&url, "ana", "SendMessage", message("go", &Value::Null)).await["artifacts"][0]["parts"]
                [0]["text"],
            "Done."
        );

        let scene = scene.with("TEMPORAL_ADDRESS", &format!("127.0.0.1:{}", free_port()));
        assert_has(
            scene
                .run(&["run", "team.yaml", "go", "--cluster"])
                .await
                .exits(1)
                .stderr,
            &["cannot reach Temporal at 127.0.0.1"],
            &[],
        );
        assert_eq!(scene.model.received().len(), 2);
    }

    #[tokio::test]
    #[ignore = "components: needs Temporal and PostgreSQL"]
    async fn a_submitter_is_told_of_no_worker_and_of_a_worker_with_another_store() {
        let scene = clustered("agents: {a: {instructions: say A}}")
            .await
            .0
            .on_postgres()
            .await;
        let submit = ["run", "team.yaml", "go", "--cluster", "--json"];
        let (submitter, said) = scene.start(&submit, "is waiting").await;
        assert_has(
            said,
            &["no worker serves the task queue", "handoff worker"],
            &[],
        );

        let scene = scene.on_postgres().await;
        let _worker = worker(&scene, "team.yaml", "1").await;
        let report = Ended::of(submitter).await.exits(1).json();
        assert_has(
            report["stop"].to_string(),
            &["the worker's store has no such run"],
            &[],
        );
        assert!(scene.model.received().is_empty());
    }

    #[tokio::test]
    #[ignore = "components: needs Temporal and PostgreSQL"]
    async fn two_deployments_each_have_their_own_run_of_one_id() {
        let mut deployments = Vec::new();
        let (_, run) = clustered("").await;
        for answer in ["One", "Two"] {
            let team = format!(
                "agents: {{a: {{instructions: say A, then: {{to: b, approval: true}}}}, b: {{instructions: say {answer}}}}}"
            );
            let scene = clustered(&team).await.0.on_postgres().await;
            let worker = worker(&scene, "team.yaml", "1").await;
            scene
                .run(&["run", "team.yaml", "go", "--cluster", "--run-id", &run])
                .await
                .exits(4);
            deployments.push((scene, worker, answer));
        }
        for (scene, _, answer) in &deployments {
            scene.run(&["approve", &run, "--cluster"]).await.exits(0);
            until(async || {
                let shown = scene.run(&["show", &run, "--json"]).await.json();
                (shown["report"]["output"] == *answer).then_some(())
            })
            .await;
        }
    }

    #[tokio::test]
    #[ignore = "components: needs Temporal and PostgreSQL"]
    async fn a_worker_does_not_take_its_own_run_for_another_stores_of_that_id() {
        let team = "agents: {a: {instructions: say A}}";
        let (theirs, run) = clustered(team).await;
        let theirs = theirs.on_postgres().await;
        let submit = ["run", "team.yaml", "go", "--cluster", "--run-id", &run];
        let _worker = worker(&theirs, "team.yaml", "1").await;
        theirs.run(&submit).await.exits(0);

        let ours = theirs.on_postgres().await;
        let said = ours.run(&submit).await.exits(1).stderr;

        assert_has(said, &["the worker's store has no such run"], &[]);
    }

    #[tokio::test]
    #[ignore = "components: needs Temporal and PostgreSQL"]
    async fn a_resume_that_replaces_a_workflow_does_not_have_the_first_submitter_cancel_the_run() {
        let (scene, run) = clustered("agents: {a: {instructions: stall_once Done.}}").await;
        let scene = scene.on_postgres().await;
        let mut doomed = worker(&scene, "team.yaml", "1").await;
        let first = scene.spawn(&["run", "team.yaml", "go", "--cluster", "--run-id", &run]);
        until(async || (scene.model.received().len() == 1).then_some(())).await;
        doomed.kill().await.unwrap();
        let has_status = async |status: &str| {
            let listed = scene.run(&["runs", "--json"]).await.json();
            (listed["runs"][0]["status"] == status).then_some(())
        };
        until(async || has_status("interrupted").await).await;

        let second = scene.spawn(&["resume", &run, "--cluster"]);
        until(async || has_status("queued").await).await;
        // The first submitter hears of its workflow's end, and looks at the store again.
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        let _worker = worker(&scene, "team.yaml", "1").await;

        for submitter in [first, second] {
            assert_eq!(Ended::of(submitter).await.exits(0).stdout, "Done.\n");
        }
    }

    #[tokio::test]
    #[ignore = "components: needs Temporal and PostgreSQL"]
    async fn a_workflow_that_has_the_runs_id_alone_is_still_woken() {
        let team = "agents: {a: {instructions: say A, then: {to: b, approval: true}}, b: {instructions: say B}}";
        let (scene, run) = clustered(team).await;
        let scene = scene.on_postgres().await;
        scene
            .run(&["run", "team.yaml", "go", "--run-id", &run])
            .await
            .exits(4);
        let (_worker, said) = scene.start(&["worker", "team.yaml"], "task queue").await;

        // As release 93af803 started it.
        let queue = said.rsplit(' ').next().unwrap();
        let order = json!({"run": run, "traceparent": null}).to_string();
        let start = [
            "workflow",
            "start",
            "--type",
            "HandoffRun",
            "-w",
            &run,
            "-t",
            queue,
            "-i",
            &order,
        ];
        ask_temporal(&start).await;
        let history = async || {
            ask_temporal(&["workflow", "show", "-w", &run])
                .await
                .to_string()
        };
        until(async || history().await.contains("TIMER_STARTED").then_some(())).await;

        scene.run(&["approve", &run, "--cluster"]).await.exits(0);
        until(async || {
            history()
                .await
                .contains("WORKFLOW_EXECUTION_COMPLETED")
                .then_some(())
        })
        .await;
        assert_eq!(
            scene.run(&["show", &run, "--json"]).await.json()["report"]["output"],
            "B"
        );
    }

    #[tokio::test]
    #[ignore = "components: needs Temporal and PostgreSQL"]
    async fn a_submitter_shows_each_handoff_once_while_branches_interleave() {
        let team = "agents:
  panel: {kind: parallel, children: [a, b]}
  a: {instructions: slow A, then: c}
  b: {instructions: say B, then: d}
  c: {instructions: slow C, then: e}
  d: {instructions: slow D}
  e: {instructions: slow E}";
        let scene = clustered(team).await.0.on_postgres().await;
        let _worker = worker(&scene, "team.yaml", "1").await;

        let shown = scene
            .run(&["run", "team.yaml", "go", "--cluster"])
            .await
            .exits(0)
            .stderr;

        for handoff in ["a -> c", "b -> d", "c -> e"] {
            let times = shown.matches(&format!("{handoff} (then)")).count();
            assert_eq!(times, 1, "{handoff} in {shown}");
        }
    }
}
