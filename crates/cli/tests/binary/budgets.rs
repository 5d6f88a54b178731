//! Rows 60 to 64 through the binary, by a provider's own bill, and the commands of whoever runs the budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::mock::{self, Mock};
use crate::scene::{Ended, Scene, until};
use crate::serve::chat;
use crate::text::assert_has;

/// It reads four bytes as a token, writes 300, and bills $3 and $15 for a million. A 504 is free.
pub struct Provider {
    pub mock: Mock,
    is_down: Arc<AtomicBool>,
    micros: Arc<AtomicU64>,
}

impl Provider {
    pub async fn start(latency: Duration) -> Self {
        let (is_down, micros) = (Arc::<AtomicBool>::default(), Arc::<AtomicU64>::default());
        let (down, bill) = (is_down.clone(), micros.clone());
        let mock = Mock::start(move |request, _| {
            if down.load(Ordering::SeqCst) && request.body["model"] == "main" {
                return mock::json(504, json!({"error": {"message": "upstream timed out"}}));
            }
            let input = request.body["messages"].to_string().len() as u64 / 4;
            let output = request.body["max_tokens"].as_u64().unwrap().min(300);
            bill.fetch_add(3 * input + 15 * output, Ordering::SeqCst);
            let text = mock::event_text(&[
                json!({"choices": [{"delta": {"content": request.body["model"]}, "finish_reason": "stop"}]}),
                json!({"choices": [], "usage": {"prompt_tokens": input, "completion_tokens": output}}),
                json!("[DONE]"),
            ]);
            let late = futures::FutureExt::map(sleep(latency), |()| Ok::<_, std::io::Error>(text));
            mock::stream(axum::body::Body::from_stream(futures::stream::once(late)))
        })
        .await;
        Self {
            mock,
            is_down,
            micros,
        }
    }

    pub fn bill(&self) -> f64 {
        self.micros.load(Ordering::SeqCst) as f64 / 1e6
    }

    /// A scene whose `default` is this provider's `main`, with these further settings, and whose `spare` never fails.
    pub async fn scene(&self, settings: &str, rest: &str) -> Scene {
        let scene = Scene::new("").await;
        self.write_team(&scene, settings, rest);
        scene
    }

    pub fn write_team(&self, scene: &Scene, settings: &str, rest: &str) {
        let model = format!(
            "provider: openai-chat, base_url: '{}/v1', price: {{input: 3, output: 15}}",
            self.mock.url
        );
        let models = format!(
            "  default: {{model: main, {model}, {settings}}}\n  spare: {{model: spare, {model}}}"
        );
        scene.write(
            "team.yaml",
            format!("name: team\nmodels:\n{models}\n{rest}"),
        );
    }
}

const POOLED: &str = "pools: {team: {cost: 5, per: month}}\nlimits: {pool: team}\nagents: {a: }";
/// It has room for twenty runs at once.
pub const POOLED_PAIR: &str =
    "pools: {team: {cost: 10}}\nlimits: {pool: team}\nagents: {a: {then: b}, b: }";
const CHAIN: &str = "agents: {a: {then: b}, b: {then: c}, c: {then: d}, d: }";

pub fn dollars(figure: &Value) -> f64 {
    figure.as_str().unwrap().parse().unwrap()
}

pub async fn pool(scene: &Scene) -> Value {
    scene.run(&["pools", "--json"]).await.exits(0).json()["pools"][0].take()
}

/// Keeps a server under seven requests a second while its provider is down, and checks what that cost the pool.
async fn outage_of(seconds: u32) {
    let provider = Provider::start(Duration::ZERO).await;
    let scene = provider.scene("", POOLED).await;
    let (_server, url) = scene.serve(&[]).await;

    provider.is_down.store(true, Ordering::SeqCst);
    let requests = (0..7 * seconds).map(async |number| {
        sleep(Duration::from_secs(number.into()) / 7).await;
        chat(&url, false).send().await.unwrap().status().as_u16()
    });
    let recovery = async {
        sleep(Duration::from_secs(seconds.into())).await;
        provider.is_down.store(false, Ordering::SeqCst);
        provider.mock.received()
    };
    let (statuses, during) = tokio::join!(join_all(requests), recovery);

    assert!(!statuses.contains(&402));
    assert_eq!(chat(&url, false).send().await.unwrap().status(), 200);
    let first_in_flight = during
        .iter()
        .take_while(|request| request.body["max_tokens"] != 16)
        .count();
    let balance = pool(&scene).await;
    let lost = dollars(&balance["estimated_usd"]);
    println!(
        "{first_in_flight} in flight, {} requests in all, ${lost} lost",
        during.len()
    );
    assert!(
        lost <= first_in_flight as f64 * 0.127 + 0.02 * 5.0,
        "{balance}"
    );
    assert!((dollars(&balance["spent_usd"]) - lost - provider.bill()).abs() < 1e-9);

    let credit = [
        "pools",
        "credit",
        "team",
        "--estimated",
        "--by",
        "ana",
        "--reason",
        "Not billed.",
    ];
    assert_has(
        scene.run(&credit).await.exits(0).stdout,
        &["ana gave $0.", "Not billed."],
        &[],
    );
    assert_eq!(dollars(&pool(&scene).await["spent_usd"]), provider.bill());
}

#[tokio::test]
async fn two_seconds_of_504s_leave_a_pool_standing_and_can_be_given_back() {
    outage_of(2).await;
}

#[tokio::test]
#[ignore = "components: takes over a minute"]
async fn components_so_does_a_minute_of_them() {
    outage_of(60).await;
}

#[tokio::test]
async fn one_fault_leaves_a_small_cap_room_for_the_fallback() {
    let provider = Provider::start(Duration::ZERO).await;
    provider.is_down.store(true, Ordering::SeqCst);
    let scene = provider.scene("fallback: spare", "agents: {a: }").await;
    for cap in ["0.05", "0.10", "0.25", "0.50"] {
        let ended = scene
            .run(&[
                "run",
                "team.yaml",
                "go",
                "--max-cost",
                cap,
                "--store",
                "off",
            ])
            .await;
        assert_eq!(ended.exits(0).stdout, "spare\n");
    }

    provider.write_team(&scene, "bills_failures: false", "agents: {a: }");
    let report = scene
        .run(&["run", "team.yaml", "go", "--max-cost", "0.05", "--json"])
        .await
        .exits(1)
        .json();
    assert_eq!(
        (&report["usage"]["cost_usd"], &report["stop"]["detail"]),
        (&json!("0"), &json!("unavailable"))
    );
}

/// Forty callers of a server hang up, each once its call has been sent.
pub async fn hang_up_on(url: &str, provider: &Provider, scene: &Scene) {
    for batch in 1..=2 {
        let callers = join_all((0..20).map(|number| chat(url, number % 2 == 0).send()));
        tokio::select! {
            _ = callers => panic!("nobody has hung up"),
            () = until(async || (provider.mock.received().len() == 20 * batch).then_some(())) => {}
        }
        until(async || (pool(scene).await["held_usd"] == "0").then_some(())).await;
    }
    let balance = pool(scene).await;
    println!(
        "the bill is ${}, and the pool has {balance}",
        provider.bill()
    );
    assert_eq!(
        (dollars(&balance["spent_usd"]), &balance["estimated_usd"]),
        (provider.bill(), &json!("0"))
    );

    let stopped = async || {
        scene
            .run(&["runs", "--status", "stopped", "--limit", "99", "--json"])
            .await
            .json()
    };
    until(async || (stopped().await["runs"].as_array()?.len() == 40).then_some(())).await;
    assert_eq!(provider.mock.received().len(), 40, "nothing new is begun");
}

#[tokio::test]
async fn forty_hang_ups_cost_a_pool_what_the_provider_billed() {
    let provider = Provider::start(Duration::from_secs(4)).await;
    let scene = provider.scene("", POOLED_PAIR).await;
    let (_server, url) = scene.serve(&[]).await;
    hang_up_on(&url, &provider, &scene).await;
}

async fn fifty_processes_on_a_pool_for_ten(provider: Provider, scene: Scene) {
    let input = "word ".repeat(4000);
    scene.run(&["run", "team.yaml", &input]).await.exits(0);
    let cap = (provider.bill() * 1e7).ceil() / 1e6;
    provider.write_team(
        &scene,
        "",
        &format!("pools: {{team: {{cost: {cap}}}}}\nlimits: {{pool: team}}\n{CHAIN}"),
    );
    provider.micros.store(0, Ordering::SeqCst);

    let endings =
        join_all((0..50).map(|_| Ended::of(scene.spawn(&["run", "team.yaml", &input])))).await;

    let count = |code| {
        endings
            .iter()
            .filter(|ended| ended.code == Some(code))
            .count()
    };
    println!(
        "{} of 50 finished, for ${} of ${cap}",
        count(0),
        provider.bill()
    );
    for ended in &endings {
        assert!(matches!(ended.code, Some(0 | 3)), "{}", ended.stderr);
    }
    assert!(count(0) >= 8 && provider.bill() <= cap);
}

#[tokio::test]
async fn at_least_eight_of_fifty_processes_finish_on_a_pool_for_ten() {
    let provider = Provider::start(Duration::from_millis(50)).await;
    let scene = provider.scene("", CHAIN).await;
    fifty_processes_on_a_pool_for_ten(provider, scene).await;
}

#[tokio::test]
#[ignore = "components: needs PostgreSQL"]
async fn components_so_they_do_on_postgres() {
    let provider = Provider::start(Duration::from_millis(50)).await;
    let scene = provider.scene("", CHAIN).await.on_postgres().await;
    fifty_processes_on_a_pool_for_ten(provider, scene).await;
}

#[tokio::test]
async fn a_cap_from_a_flag_holds_until_another_flag_changes_it() {
    let scene =
        Scene::new("agents: {a: {instructions: say A, then: b}, b: {instructions: say B}}").await;
    let run = ["run", "team.yaml", "go", "--run-id", "r"];
    scene.write("in.jsonl", "\"one\"\n\"two\"\n");
    let batch = ["batch", "team.yaml", "in.jsonl", "--concurrency", "1"];

    for (command, requests) in [(&run, 2), (&batch, 6)] {
        let before = scene.model.received().len();
        scene
            .run(&[&command[..], &["--max-calls", "1"]].concat())
            .await
            .exits(3);
        assert_has(
            scene.run(command).await.exits(3).stderr,
            &["used 1 call of its `calls` cap of 1"],
            &[],
        );
        assert_eq!(scene.model.received().len(), before + 1);

        scene
            .run(&[&command[..], &["--max-calls", "9"]].concat())
            .await
            .exits(0);
        assert_eq!(scene.model.received().len(), requests);
    }
}

#[tokio::test]
async fn a_batch_does_not_store_its_caps_over_a_pools() {
    let scene = Scene::new("pools: {team: {calls: 9}}\nlimits: {pool: team}\nagents: {a: }").await;
    scene.write("in.jsonl", "\"one\"\n");

    let batch = scene
        .run(&[
            "batch",
            "team.yaml",
            "in.jsonl",
            "--run-id",
            "team",
            "--max-calls",
            "1",
        ])
        .await;

    assert_has(batch.exits(2).stderr, &["is the name of a pool"], &[]);
    assert_has(
        scene.run(&["pools", "log"]).await.stdout,
        &["no pool has been changed"],
        &[],
    );
}

#[tokio::test]
async fn a_spreadsheet_keeps_the_digits_of_an_owner() {
    let scene = Scene::new("agents: {a: {instructions: say A}}").await;
    for owner in ["007", "1e5", "1234567890123456", "42"] {
        scene
            .run(&["run", "team.yaml", "go", "--owner", owner])
            .await
            .exits(0);
    }

    let csv = scene
        .run(&["runs", "cost", "--by", "owner", "--csv"])
        .await
        .stdout;

    assert_has(
        csv,
        &[
            "\n\"'007\",",
            "\n\"'1e5\",",
            "\n\"'1234567890123456\",",
            "\n42,",
        ],
        &[],
    );
}

#[tokio::test]
async fn pools_lists_sets_and_logs_and_a_live_server_obeys() {
    let scene = Scene::new("pools: {team: {cost: 5, per: day, by: owner}}\nlimits: {pool: team}\nagents: {a: {instructions: say Hi}}")
        .await
        .with("HANDOFF_TOKENS", "ana=token-of-ana")
        .with("USER", "op");
    assert_has(
        scene.run(&["pools"]).await.exits(0).stdout,
        &["no pool"],
        &[],
    );
    let (_server, url) = scene.serve(&[]).await;
    let status = async || chat(&url, false).send().await.unwrap().status();
    assert_eq!(status().await, 200);

    let mut listed = pool(&scene).await;
    assert!(listed["renews"].take().is_string());
    for (key, value) in [
        ("name", "team"),
        ("owner", "ana"),
        ("cap_usd", "5"),
        ("spent_usd", "0.00012"),
        ("estimated_usd", "0"),
        ("held_usd", "0"),
        ("left_usd", "4.99988"),
    ] {
        assert_eq!(listed[key], value, "{key}");
    }

    let set = scene
        .run(&[
            "pools",
            "set",
            "team",
            "--owner",
            "ana",
            "--cost",
            "$0",
            "--reason",
            "\u{1b}[2JAbuse",
        ])
        .await
        .exits(0);
    assert_has(
        set.stdout,
        &["op set the cap", "$0.00 (stored)"],
        &["\u{1b}"],
    );
    assert_eq!(status().await, 402);
    let stopped = scene
        .run(&["run", "team.yaml", "go", "--owner", "ana"])
        .await
        .exits(3);
    assert_has(
        stopped.stderr,
        &["which is stored, with `handoff pools set`"],
        &["wait until"],
    );
    scene
        .run(&["pools", "set", "team", "--owner", "ana", "--unset"])
        .await
        .exits(0);
    assert_eq!(status().await, 200);

    let changes = scene.run(&["pools", "log", "--json"]).await.json()["changes"].take();
    assert_eq!(
        (&changes[0]["by"], &changes[1]["action"]),
        (&json!("op"), &json!("unset"))
    );
    assert_has(
        scene
            .run(&["pools", "set", "taem", "--cost", "1"])
            .await
            .exits(0)
            .stderr,
        &["check the name"],
        &[],
    );
    for wrong in [
        &["set", "team"][..],
        &["set", "team", "--cost", "-1"],
        &["set", "team", "--cost", "1", "--unset"],
        &["credit", "team"],
        &["credit", "team", "--cost", "1"],
        &["credit", "nope", "--estimated"],
    ] {
        scene.run(&[&["pools"], wrong].concat()).await.exits(2);
    }
}

#[tokio::test]
async fn spend_is_grouped_sorted_and_kept_past_a_prune_and_text_stays_text() {
    let scene =
        Scene::new("agents: {a: {instructions: say A, then: b}, b: {instructions: say B}}").await;
    scene
        .run(&[
            "run",
            "team.yaml",
            "go",
            "--owner",
            "=cmd|' /C calc'!A0",
            "--run-id",
            "dear",
        ])
        .await
        .exits(0);
    scene
        .run(&[
            "run",
            "team.yaml",
            "go",
            "--owner",
            "a,\"b\";=1",
            "--max-calls",
            "1",
        ])
        .await
        .exits(3);
    let stdout = async |arguments: &[&str]| {
        scene
            .run(&[&["runs"], arguments].concat())
            .await
            .exits(0)
            .stdout
    };

    let list = stdout(&["--sort", "cost", "--since", "Yesterday"]).await;
    assert_has(list.lines().nth(1).unwrap(), &["dear", "=cmd"], &[]);
    assert_has(
        stdout(&["--before", "yesterday"]).await,
        &["no run matches"],
        &[],
    );
    assert_has(
        stdout(&["prune", "--before", "0s", "--dry-run"]).await,
        &["would prune 2 runs"],
        &[],
    );
    scene
        .run(&["runs", "erase", "--owner", "ana", "--dry-run"])
        .await
        .exits(2);
    assert_has(
        stdout(&["prune", "--before", "0s"]).await,
        &["pruned 2 runs"],
        &[],
    );

    assert_eq!(
        stdout(&["cost", "--by", "owner", "--csv"]).await,
        r#""owner","calls","input_tokens","output_tokens","cost_usd","estimated"
"'=cmd|' /C calc'!A0",2,200,20,0.00024,"false"
"a,""b"";=1",1,100,10,0.00012,"false"
"#
    );
    let groups = scene
        .run(&["runs", "cost", "--by", "Model", "--json"])
        .await
        .json()["groups"]
        .take();
    assert_eq!(
        (&groups[0]["key"], &groups[0]["usage"]["calls"]),
        (&json!("openai-chat:mock"), &json!(3))
    );
    assert_has(
        stdout(&["cost", "--by", "label:plan"]).await,
        &["plan", "(none)", "all, in 2 runs"],
        &[],
    );
}

#[tokio::test]
async fn check_leads_with_the_cap_and_what_runs_have_cost() {
    let provider = Provider::start(Duration::ZERO).await;
    let scene = provider
        .scene(
            "",
            "limits: {cost: 0.50}\nagents: {a: {tools: [calculator]}}",
        )
        .await;
    let check = async |flags: &[&str]| {
        scene
            .run(&[&["check", "team.yaml", "--store", "runs.db"], flags].concat())
            .await
            .exits(0)
    };

    assert_has(
        check(&[]).await.stdout,
        &[
            "valid\ncost cap:     $0.50\nsmallest cap: $0.14",
            "$0.50, which is the cap",
        ],
        &["usual"],
    );
    assert!(!scene.path("runs.db").exists());

    for words in [1, 1, 1000] {
        scene
            .run(&[
                "run",
                "team.yaml",
                &"word ".repeat(words),
                "--store",
                "runs.db",
            ])
            .await
            .exits(0);
    }
    let report = check(&["--json"]).await.json();
    let stored = &report["stored_runs"];
    assert!(
        (2.0 * dollars(&stored["usual_cost_usd"]) + dollars(&stored["p95_cost_usd"])
            - provider.bill())
        .abs()
            < 1e-9
    );
    assert_eq!(report["forecast"]["worst_case"]["tokens"], 166_666);
    assert_has(
        check(&[]).await.stdout,
        &["usual cost:", "over 3 completed runs"],
        &[],
    );
}
