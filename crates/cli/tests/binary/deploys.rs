//! Changing a team that is live: `on_change`, `fork`, `compare` and `runs --cases`.

use serde_json::json;

use crate::scene::{Scene, until};
use crate::text::assert_has;

pub const REFUNDS: &str = "
skills:
  refund: {description: Refunds., shell: [sh, -c, 'echo old >> refunds.txt'], approval: true}
agents:
  triage: {instructions: pick, handoffs: [billing, tech]}
  billing: {description: Charges., instructions: call refund ; say Old words., skills: [refund]}
  tech: {description: Errors., instructions: say Restart it.}
";

pub fn edited(on_change: &str) -> String {
    let team = REFUNDS
        .replace("Errors.", "Outages.")
        .replace("Old words", "New words");
    format!("on_change: {on_change}{team}")
}

fn refunds(scene: &Scene) -> String {
    std::fs::read_to_string(scene.path("refunds.txt")).unwrap_or_default()
}

async fn approved() -> Scene {
    let scene = Scene::new(REFUNDS).await;
    scene
        .run(&["run", "team.yaml", "billing: refund", "--run-id", "r"])
        .await
        .exits(4);
    scene.run(&["approve", "r"]).await.exits(0);
    scene
}

#[tokio::test]
async fn the_file_or_the_flag_says_how_a_run_meets_a_change() {
    for (how, answer) in [("continue", "New words.\n"), ("pinned", "Old words.\n")] {
        for is_flag in [false, true] {
            let scene = approved().await;
            scene.set_team(&edited(if is_flag { "refuse" } else { how }));
            let refused = scene
                .run(&["resume", "r", "--on-change", "refuse"])
                .await
                .exits(2);
            assert_has(
                refused.stderr,
                &["handoff resume r --on-change continue"],
                &[],
            );

            let flags: &[&str] = if is_flag { &["--on-change", how] } else { &[] };
            assert_eq!(
                scene
                    .run(&[&["resume", "r"], flags].concat())
                    .await
                    .exits(0)
                    .stdout,
                answer
            );
            assert_eq!(
                (refunds(&scene), scene.model.received().len()),
                ("old\n".into(), 3)
            );
        }
    }
}

#[tokio::test]
async fn an_approval_does_not_hold_for_a_tool_that_now_does_something_else() {
    let scene = approved().await;
    let team = edited("continue").replace("echo old", "echo new");
    scene.set_team(&team.replace(", approval: true", ""));
    assert_has(
        scene.run(&["resume", "r"]).await.exits(4).stderr,
        &["is void", "pending"],
        &[],
    );
    assert_eq!(refunds(&scene), "");

    scene.run(&["approve", "r", "--resume"]).await.exits(0);
    assert_eq!(refunds(&scene), "new\n");
}

#[tokio::test]
async fn a_server_goes_on_with_the_runs_of_the_file_before_it() {
    for (how, answer) in [("continue", "New words."), ("pinned", "Old words.")] {
        let scene = approved().await;
        scene.set_team(&edited(how));
        let _server = scene.serve(&["--auto-resume"]).await;

        let report = until(async || {
            let run = scene.run(&["show", "r", "--json"]).await.json();
            (run["status"] == "completed").then(|| run["report"].clone())
        });
        assert_eq!(
            (&report.await["output"], refunds(&scene)),
            (&json!(answer), "old\n".into())
        );
    }
}

#[tokio::test]
async fn a_fork_pauses_before_a_second_refund_and_both_runs_show_the_link() {
    let scene = approved().await;
    scene.run(&["resume", "r"]).await.exits(0);
    let again = scene
        .run(&["resume", "r", "--model", "openai:gpt-5"])
        .await
        .exits(0);
    assert_has(again.stderr, &["handoff fork r --at N"], &[]);

    std::fs::copy(scene.path("team.yaml"), scene.path("old.yaml")).unwrap();
    scene.set_team(&edited("refuse").replace(", approval: true", ""));
    let fork = scene
        .run(&["fork", "r", "--at", "2", "--run-id", "f", "--json"])
        .await
        .exits(4)
        .json();
    assert_eq!(
        (&fork["path"], &fork["usage"]["calls"]),
        (&json!(["triage", "billing"]), &json!(1))
    );
    assert_eq!(
        scene
            .run(&["reject", "f", "--resume"])
            .await
            .exits(0)
            .stdout,
        "New words.\n"
    );
    assert_eq!(refunds(&scene), "old\n");

    assert_has(
        scene.run(&["show", "r"]).await.stdout,
        &["forks: f", "on offer: tech: Errors."],
        &[],
    );
    assert_has(
        scene.run(&["show", "f"]).await.stdout,
        &["forked from run r at visit 2", "tech: Errors."],
        &[],
    );
    assert_has(
        scene
            .run(&["fork", "r", "--at", "3", "--file", "old.yaml"])
            .await
            .exits(2)
            .stderr,
        &["no visit 3"],
        &[],
    );
}

#[tokio::test]
async fn compare_is_a_gate_and_stored_routes_are_cases() {
    let scene = approved().await;
    for (id, text) in [
        ("a", "tech: <b>one</b>"),
        ("b", "tech: two"),
        ("c", "hello"),
    ] {
        scene
            .run(&["run", "team.yaml", text, "--run-id", id])
            .await
            .exits(0);
    }
    let calls = scene.model.received().len();
    let same = scene
        .run(&["compare", "team.yaml", "--json", "--max-changed", "0"])
        .await
        .exits(0)
        .json();
    assert_eq!(
        (&same["run_count"], &same["changed"]),
        (&json!(4), &json!([]))
    );
    assert_eq!(scene.model.received().len(), calls);

    scene
        .run(&["runs", "--cases", "cases.jsonl"])
        .await
        .exits(0);
    assert_eq!(
        scene
            .run(&["runs", "--cases"])
            .await
            .exits(0)
            .stdout
            .lines()
            .count(),
        4
    );
    scene
        .run(&["eval", "team.yaml", "cases.jsonl", "--min-accuracy", "1"])
        .await
        .exits(0);

    scene.set_team(&REFUNDS.replace(
        "instructions: pick",
        "instructions: call transfer_to_billing",
    ));
    let compare = async |flags: &[&str]| {
        scene
            .run(&[&["compare", "team.yaml"], flags].concat())
            .await
    };
    let moved = compare(&["--json", "--agent", "tech", "--html", "page.html"])
        .await
        .exits(0)
        .json();
    assert_eq!(moved["changed"][0]["run_id"], "b");
    assert_eq!(
        (
            &moved["changed"][0]["before"],
            &moved["changed"][0]["after"]
        ),
        (&json!(["triage", "tech"]), &json!(["triage", "billing"]))
    );
    assert_has(
        std::fs::read_to_string(scene.path("page.html")).unwrap(),
        &["2 of 2 runs", "&lt;b&gt;one"],
        &["<b>one"],
    );

    compare(&["--max-changed", "75%"]).await.exits(0);
    assert_has(
        compare(&["--max-changed", "2"]).await.exits(1).stdout,
        &["3 of 4 runs", "was triage -> tech, now triage -> billing"],
        &[],
    );
    compare(&["--max-changed", "2", "--owner", "nobody"])
        .await
        .exits(1);
    compare(&["--max-calls", "1"]).await.exits(3);
    assert_eq!(refunds(&scene), "");
}

#[tokio::test]
async fn a_files_history_is_kept_within_its_limit_and_the_summary_is_shown() {
    let scene =
        Scene::new("history: {max_tokens: 100}\nagents: {a: {instructions: say Fine.}}").await;
    for number in ["0", "1", "2"] {
        let text = format!("<{number}> {}", "word ".repeat(30));
        scene
            .run(&[
                "run",
                "team.yaml",
                &text,
                "--session",
                "s",
                "--run-id",
                number,
            ])
            .await
            .exits(0);
    }
    assert_has(
        scene.model.received().last().unwrap().body.to_string(),
        &["summary of earlier turns", "<2>"],
        &["<0>"],
    );
    assert_has(
        scene.run(&["show", "2"]).await.stdout,
        &["2 calls", "earlier turns, summarised"],
        &[],
    );

    scene.set_team("history: {max_tokens: 0}\nagents: {a: {}}");
    assert_has(
        scene.run(&["check", "team.yaml"]).await.exits(2).stderr,
        &["team.yaml:4", "0 tokens"],
        &[],
    );
}
