//! `handoff console`, by its API and in Chromium.

use serde_json::{Value, json};

use crate::deploys::{REFUNDS, edited};
use crate::scene::{DESK, Ended, Scene, client, send, until};
use crate::text::assert_has;

const TOKEN: &str = "0123456789abcdef";

pub async fn read(url: &str, path: &str) -> Value {
    let response = reqwest::get(format!("{url}/api{path}")).await.unwrap();
    response.error_for_status().unwrap().json().await.unwrap()
}

pub async fn act(url: &str, path: &str, fields: Value) -> Value {
    let request = reqwest::Client::new().post(format!("{url}/api{path}"));
    request
        .json(&fields)
        .send()
        .await
        .unwrap()
        .json()
        .await
        .unwrap()
}

pub async fn once(url: &str, run: &str, status: &str) -> Value {
    until(async || {
        Some(read(url, &format!("/runs/{run}")).await).filter(|run| run["status"] == status)
    })
    .await
}

/// Pauses a run of `REFUNDS`, and gives the fields that approve it.
pub async fn paused(scene: &Scene, flags: &[&str]) -> Value {
    let run = [
        "run",
        "team.yaml",
        "billing: refund",
        "--run-id",
        "r",
        "--json",
    ];
    let report = scene.run(&[&run, flags].concat()).await.exits(4).json();
    json!({"item": report["pending"][0]["id"]})
}

#[tokio::test]
async fn a_console_that_would_be_open_to_others_is_refused_and_no_token_is_printed() {
    let twice = format!("ana={TOKEN}");
    for (flags, operators, callers, words) in [
        (
            &["--listen", "0.0.0.0:0"][..],
            "",
            "",
            "HANDOFF_OPERATOR_TOKENS",
        ),
        (
            &["--allow-host", "ops.example.com"],
            "",
            "",
            "anyone who can reach",
        ),
        (
            &["--allow-host", "https://ops.example.com"],
            &*twice,
            "",
            "give the name alone",
        ),
        (&[], "ana=short", "", "fewer than 16"),
        (&[], TOKEN, "", "is not name=token"),
        (&[], &twice, &twice, "is a caller's too"),
        (&["--jaeger-url", "javascript:alert(1)"], "", "", "http://"),
        (&["missing.yaml"], "", "", "cannot read the file"),
        (&["--store", "off"], "", "", "the store is off"),
    ] {
        let scene = Scene::new(DESK).await;
        let scene = scene
            .with("HANDOFF_OPERATOR_TOKENS", operators)
            .with("HANDOFF_TOKENS", callers);
        let ended = scene.run(&[&["console"], flags].concat()).await.exits(2);
        assert_has(ended.stderr, &[words], &[TOKEN]);
    }
}

#[tokio::test]
async fn without_a_file_a_decision_is_recorded_and_a_server_goes_on_with_the_run() {
    let scene = Scene::new(REFUNDS).await.with("USER", "ana");
    let item = paused(&scene, &[]).await;
    let (_console, url) = scene.console(&[]).await;

    let decided = act(&url, "/runs/r/approve", item).await;
    assert_eq!(
        [&decided["run"], &decided["decision"]["by"]],
        ["awaits_resume", "ana"]
    );
    assert_has(
        decided["refusal"].to_string(),
        &["handoff console FILE"],
        &[],
    );
    assert_has(
        act(&url, "/try", json!({"message": "Hi."}))
            .await
            .to_string(),
        &["no topology file"],
        &[],
    );

    let _server = scene.serve(&["--auto-resume"]).await;
    once(&url, "r", "completed").await;
}

#[tokio::test]
async fn a_run_keeps_the_cap_that_a_flag_gave_it_until_an_operator_raises_it() {
    let scene = Scene::new(REFUNDS).await;
    let item = paused(&scene, &["--max-calls", "2"]).await;
    let (_console, url) = scene.console(&["team.yaml"]).await;

    act(&url, "/runs/r/approve", item).await;
    assert_eq!(once(&url, "r", "stopped").await["stop_kind"], "calls");
    act(&url, "/runs/r/resume", json!({"calls": 3})).await;
    assert_eq!(
        once(&url, "r", "completed").await["report"]["output"],
        "Old words."
    );
    scene.run(&["replay", "r"]).await.exits(0);

    // The raise is no reason to pass a cap that a flag names later.
    let fork = ["fork", "r", "--at", "1", "--max-calls", "1", "--json"];
    assert_eq!(scene.run(&fork).await.exits(3).json()["usage"]["calls"], 1);
}

#[tokio::test]
async fn a_resume_skips_no_decision_and_undoes_no_cancel_unasked() {
    let scene = Scene::new(REFUNDS).await;
    paused(&scene, &[]).await;
    let (_console, url) = scene.console(&["team.yaml"]).await;
    let resume = async |fields| act(&url, "/runs/r/resume", fields).await.to_string();
    assert_has(resume(json!({})).await, &["still awaits a person"], &[]);

    scene.run(&["approve", "r"]).await.exits(0);
    act(&url, "/runs/r/cancel", json!({})).await;
    assert_has(resume(json!({})).await, &["has been cancelled"], &[]);
    assert!(!scene.path("refunds.txt").exists());

    resume(json!({"undo_cancel": true})).await;
    once(&url, "r", "completed").await;
}

#[tokio::test]
async fn a_run_that_the_saved_file_no_longer_fits_stays_paused_and_says_why() {
    let scene = Scene::new(REFUNDS).await;
    let item = paused(&scene, &[]).await;
    let (_console, url) = scene.console(&["team.yaml"]).await;

    scene.set_team(&edited("refuse"));
    assert_eq!(
        act(&url, "/runs/r/approve", item).await["run"],
        "awaits_resume"
    );
    let waiting = &read(&url, "/inbox").await["paused"][0]["awaited"];
    assert_has(waiting["refusal"].to_string(), &["on_change"], &[]);
    assert!(!scene.path("refunds.txt").exists());

    scene.set_team(&edited("continue"));
    act(&url, "/runs/r/resume", json!({})).await;
    assert_eq!(
        once(&url, "r", "completed").await["report"]["output"],
        "New words."
    );
}

#[tokio::test]
async fn a_file_with_errors_is_shown_by_line_and_a_file_of_instructions_reloads_too() {
    let scene = Scene::new("agents:\n  a: {instructions_file: a.md}").await;
    let (console, url) = scene.console(&["team.yaml", "--var", "plan=gold"]).await;
    let team = until(async || {
        Some(read(&url, "/try").await["team"].take()).filter(|team| team["broken"] == true)
    });
    assert_eq!(team.await["problems"][0]["line"], 5);

    let reply = async || {
        let sent = act(&url, "/try", json!({"message": "Hi."})).await;
        once(&url, sent["run_id"].as_str().unwrap(), "completed").await["report"]["output"].take()
    };
    for words in ["One.", "Two."] {
        scene.write("a.md", format!("say {words}"));
        assert_eq!(reply().await, words);
    }
    scene.set_team("agents: {a: {instructions_template: 'say {{ vars.plan }} {{ owner }}'}}");
    assert_eq!(reply().await, "gold console");
    scene.set_team("agents: [");
    assert_eq!(reply().await, "gold console");

    send("TERM", &console).await;
    Ended::of(console).await.exits(0);
}

/// Every statement that only the console makes, and the CSV file beside the command line's.
async fn reads_and_writes_its_store(scene: Scene) {
    for owner in ["=1+1", "bo"] {
        scene
            .run(&[
                "run",
                "team.yaml",
                "Hi.",
                "--owner",
                owner,
                "--run-id",
                owner,
            ])
            .await
            .exits(0);
    }
    let (_console, url) = scene.console(&["team.yaml"]).await;
    act(&url, "/runs/bo/correct", json!({"to": "tech"})).await;
    assert_eq!(
        read(&url, "/routing").await["corrections"][0]["run"]["run_id"],
        "bo"
    );
    assert_eq!(
        read(&url, "/activity").await["operations"][0]["outcome"],
        "done"
    );
    assert_eq!(
        read(&url, "/runs?sort=oldest").await["runs"][1],
        scene.run(&["runs", "--json"]).await.json()["runs"][0]
    );
    let page = reqwest::get(format!("{url}/runs/bo"))
        .await
        .unwrap()
        .text()
        .await;
    assert_has(page.unwrap(), &["Done in the console"], &[]);

    scene
        .run(&["runs", "prune", "--owner", "bo", "--before", "2200-01-01"])
        .await
        .exits(0);
    until(async || (read(&url, "/runs").await["run_count"] == 1).then_some(())).await;
    for by in ["owner", "model", "agent"] {
        let printed = scene
            .run(&["runs", "cost", "--by", by, "--csv"])
            .await
            .exits(0)
            .stdout;
        let served = reqwest::get(format!("{url}/budgets/spend.csv?by={by}"))
            .await
            .unwrap();
        assert_eq!(served.text().await.unwrap(), printed);
    }
}

#[tokio::test]
async fn it_reads_and_writes_sqlite() {
    reads_and_writes_its_store(Scene::new(DESK).await).await;
}

mod components {
    use super::*;

    /// A request names its agent before a colon. `waiter` goes on once there is a file `go`.
    const TEAM: &str = r#"
pools: {customers: {cost: 1, by: owner}}
limits: {pool: customers}
state: {refunded: null}
skills:
  refund:
    description: Refunds.
    shell: [echo, Refunded, "{usd}"]
    args: {usd: number}
    approval: true
    set: {refunded: "{{ result }}"}
  wait: {description: Waits., shell: [sh, -c, 'until [ -e go ]; do sleep 0.05; done']}
agents:
  triage: {instructions: pick, handoffs: [billing, tech, asker, waiter, stuck]}
  billing: {description: Charges., instructions: 'call refund {"usd": 80} ; echo', skills: [refund]}
  tech: {description: Errors., instructions: say Restart it., then: writer}
  asker: {description: Asks., instructions: 'call ask_user {"question": "Which one?"} ; echo', tools: [ask_user]}
  waiter: {description: Waits., instructions: call wait ; say Waited., skills: [wait], then: writer}
  stuck: {description: Never ends., instructions: stall}
  writer: {instructions: say Written.}
"#;

    /// Runs one function of `clients/console.py` against a console with these flags.
    async fn in_chromium(scene: Scene, flags: &[&str], scenario: &str) {
        let scene = scene.with("USER", "ana");
        let (_console, url) = scene.console(flags).await;
        let arguments = [
            &*client("console.py"),
            scenario,
            &url,
            env!("CARGO_BIN_EXE_handoff"),
        ];
        Ended::of(scene.spawn_program("python3", &arguments))
            .await
            .exits(0);
    }

    macro_rules! with_the_team {
        ($($scenario:ident),+ $(,)?) => {$(
            #[tokio::test]
            #[ignore = "components: needs Chromium"]
            async fn $scenario() {
                in_chromium(Scene::new(TEAM).await, &["team.yaml"], stringify!($scenario)).await;
            }
        )+};
    }

    with_the_team!(
        the_overview_leads_to_runs_that_are_filtered_sorted_paged_and_live,
        a_served_run_grows_on_its_page_and_runs_are_cancelled_resumed_forked_and_corrected,
        the_inbox_approves_edits_rejects_and_answers_and_two_people_get_one_decision,
        pools_are_capped_and_credited_and_spend_is_downloaded,
        the_team_is_tried_while_its_file_is_edited,
        every_page_is_legible_in_every_look,
    );

    #[tokio::test]
    #[ignore = "components: needs Chromium"]
    async fn an_empty_store_and_a_missing_file_say_what_to_do() {
        in_chromium(
            Scene::new(TEAM).await,
            &[],
            "an_empty_store_and_a_missing_file_say_what_to_do",
        )
        .await;
    }

    #[tokio::test]
    #[ignore = "components: needs Chromium"]
    async fn a_viewer_only_reads_and_an_operator_needs_no_mouse_and_no_script() {
        let scene = Scene::new(TEAM)
            .await
            .with("HANDOFF_OPERATOR_TOKENS", "olga=the-operators-token")
            .with("HANDOFF_VIEWER_TOKENS", "vic=the-viewers-token");
        in_chromium(
            scene,
            &["team.yaml"],
            "a_viewer_only_reads_and_an_operator_needs_no_mouse_and_no_script",
        )
        .await;
    }

    #[tokio::test]
    #[ignore = "components: needs Chromium"]
    async fn a_learned_router_shows_what_it_saves() {
        let (scene, _embedder) = crate::learned::scene().await;
        let cases = crate::learned::requests().map(|(input, agent)| format!("{input},{agent}\n"));
        scene.write(
            "cases.csv",
            format!("input,expect\n{}", String::from_iter(cases)),
        );
        in_chromium(
            scene,
            &["team.yaml"],
            "a_learned_router_shows_what_it_saves",
        )
        .await;
    }

    #[tokio::test]
    #[ignore = "components: needs Chromium and Jaeger"]
    async fn a_run_links_to_its_trace() {
        let [jaeger, otlp] = ["JAEGER", "OTLP"].map(|name| {
            std::env::var(format!("HANDOFF_TEST_{name}_URL"))
                .expect("run this through .ci/components")
        });
        let scene = Scene::new(TEAM)
            .await
            .with("OTEL_EXPORTER_OTLP_ENDPOINT", &otlp);
        in_chromium(
            scene,
            &["team.yaml", "--jaeger-url", &jaeger],
            "a_run_links_to_its_trace",
        )
        .await;
    }

    #[tokio::test]
    #[ignore = "components: needs PostgreSQL"]
    async fn it_reads_and_writes_postgres() {
        reads_and_writes_its_store(Scene::new(DESK).await.on_postgres().await).await;
    }
}
