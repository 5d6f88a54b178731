//! State, guardrails, paid skills and people, from a file: on the command line, in a chat, and behind a server.

use serde_json::{Value, json};

use crate::scene::{ASKS, Scene, until};
use crate::serve::{a2a, chat, message};
use crate::text::assert_has;

const SHOP: &str = r#"
state: {order: null, turns: 0}
skills:
  order: {caller: true, description: Finds the order., set: {order: "{{ result }}"}}
  refund: {shell: [echo, sent, "{usd}"], args: {usd: integer}, approval: true, cost: 0.02}
agents:
  desk:
    instructions: 'call ask_user {"question": "Which order?"} ; call order ; call refund {"usd": 400} ; echo'
    tools: [ask_user]
    skills: [order, refund]
    set: {turns: "{{ state.turns + 1 }}"}
"#;

#[tokio::test]
async fn a_question_a_callers_tool_and_an_edited_approval_each_go_on_in_one_command() {
    let scene = Scene::new(SHOP).await;
    let paused = scene
        .run(&["run", "team.yaml", "go", "--run-id", "r", "--owner", "ana"])
        .await
        .exits(4);
    assert_has(
        paused.stderr,
        &[
            "`desk` asks: Which order?",
            "handoff answer r TEXT --resume",
        ],
        &["approve"],
    );
    assert_has(
        scene.run(&["approve", "r"]).await.exits(2).stderr,
        &["handoff answer"],
        &[],
    );

    scene.run(&["answer", "r", " "]).await.exits(2);

    let listed = scene.run(&["pending", "--json"]).await.json()["pending"][0].take();
    assert_eq!(
        [&listed["run_id"], &listed["kind"], &listed["owner"]],
        ["r", "question", "ana"]
    );
    assert_has(
        scene.run(&["pending"]).await.stdout,
        &[listed["id"].as_str().unwrap(), "Which order?"],
        &[],
    );

    let second = scene
        .run(&["answer", "r", "-7", "--resume", "--json"])
        .await
        .exits(4)
        .json();
    assert_eq!(second["pending"][0]["kind"], "call");
    scene
        .feed(&["answer", "r", "-", "--resume"], br#"{"id": 7}"#)
        .await
        .exits(4);
    for wrong in [r#"{"usd": "lots"}"#, "150", "{"] {
        scene
            .run(&["approve", "r", "--arguments", wrong])
            .await
            .exits(2);
    }
    let edit = [
        "approve",
        "r",
        "--arguments",
        r#"{"usd": 150}"#,
        "--by",
        "bo",
        "--resume",
        "--json",
    ];
    let report = scene.run(&edit).await.exits(0).json();

    assert_has(&report["output"], &["sent 150"], &[]);
    assert_eq!(
        (&report["state"], &report["usage"]["cost_usd"]),
        (&json!({"order": {"id": 7}, "turns": 1}), &json!("0.02048"))
    );
    let shown = scene.run(&["show", "r"]).await.stdout;
    assert_has(
        shown,
        &[
            r#"calls: refund {"usd": 400}"#,
            r#"refund: approved by bo, changed to {"usd":150}"#,
            r#"order = {"id":7}"#,
            ": -7",
        ],
        &[],
    );
    assert_eq!(
        scene.run(&["replay", "r", "--json"]).await.exits(0).json(),
        report
    );
    assert_eq!(scene.run(&["pending"]).await.stdout, "nothing is pending\n");
}

#[tokio::test]
async fn a_chat_just_asks() {
    let scene = Scene::new(SHOP).await;

    let ended = scene
        .feed(&["chat", "team.yaml"], b"go\n7\n{}\ne {\"usd\": 5}\n")
        .await
        .exits(0);

    assert_has(ended.stdout, &["sent 5"], &[]);
    scene
        .feed(&["chat", "team.yaml"], b"go\n7\n{}\nwhat?\nyes\n")
        .await
        .exits(4);
}

#[tokio::test]
async fn a_write_ends_before_the_read_behind_it_and_a_files_own_ask_user_wins() {
    let scene = Scene::new("").await;
    let both = json!({"tool_calls": [
        {"index": 0, "id": "1", "function": {"name": "notes_write", "arguments": r#"{"path": "n", "content": "NEW"}"#}},
        {"index": 1, "id": "2", "function": {"name": "notes_read", "arguments": r#"{"path": "n"}"#}},
        {"index": 2, "id": "3", "function": {"name": "notes_read", "arguments": r#"{"path": "p.png"}"#}},
        {"index": 3, "id": "4", "function": {"name": "ask_user", "arguments": "{}"}},
    ]});
    let skills = "skills: {notes: {file: ., write: true}, ask_user: {shell: [echo, OWN]}}";
    scene.set_team(&format!("{skills}\nagents: {{a: {{instructions: 'delta {both} ; say Done.', tools: [notes, ask_user]}}}}"));
    scene.write("p.png", [1, 2, 3]);

    for _ in 0..5 {
        scene.write("n", "OLD");
        scene.run(&["run", "team.yaml", "go"]).await.exits(0);
        let messages = scene.model.received().pop().unwrap().body["messages"].take();
        assert_has(&messages[4], &["NEW"], &["OLD"]);
        assert_has(&messages[6], &["OWN"], &[]);
        assert_has(&messages[7], &["data:image/png;base64,AQID"], &[]);
    }
}

#[tokio::test]
async fn a_guardrails_message_is_all_that_a_caller_gets() {
    let guardrail = r#"[{agent: screen, block: "{{ 'twice' in output }}", message: Not here.}]"#;
    for side in ["input", "output"] {
        let agents =
            "agents: {screen: {instructions: echo}, desk: {instructions: say PRIVATE twice}}";
        let scene = Scene::new(&format!("guardrails: {{{side}: {guardrail}}}\n{agents}")).await;

        let ended = scene
            .run(&["run", "team.yaml", "twice", "--json"])
            .await
            .exits(1);
        assert_has(
            format!("{}{}", ended.stdout, ended.stderr),
            &["Not here.", &format!("{side}_blocked")],
            &["PRIVATE"],
        );

        let (_server, url) = scene.serve(&[]).await;
        for stream in [false, true] {
            let body = chat(&url, stream)
                .send()
                .await
                .unwrap()
                .text()
                .await
                .unwrap();
            assert_has(body, &["Not here."], &["PRIVATE", "screen"]);
        }
    }
}

#[tokio::test]
async fn an_a2a_caller_answers_a_question_even_where_only_the_operator_approves() {
    let scene = Scene::new(ASKS).await;
    let (_server, url) = scene.serve(&["--operator-approves"]).await;

    let task = a2a(&url, "ana", "SendMessage", message("go", &Value::Null)).await;
    assert_eq!(
        [
            &task["status"]["state"],
            &task["status"]["message"]["parts"][0]["text"]
        ],
        ["TASK_STATE_INPUT_REQUIRED", "Which?"]
    );
    let task = a2a(&url, "ana", "SendMessage", message("no", &task)).await;

    assert_eq!(task["artifacts"][0]["parts"][0]["text"], "no");
}

#[tokio::test]
async fn with_auto_resume_a_server_goes_on_by_itself_but_never_without_a_flags_cap() {
    let scene = Scene::new(ASKS).await;
    scene
        .run(&[
            "run",
            "team.yaml",
            "go",
            "--run-id",
            "capped",
            "--max-calls",
            "1",
        ])
        .await
        .exits(4);
    scene.run(&["answer", "capped", "This."]).await.exits(0);
    scene
        .run(&["run", "team.yaml", "go", "--run-id", "plain"])
        .await
        .exits(4);
    let (_server, url) = scene.serve(&["--auto-resume"]).await;
    let task = a2a(&url, "ana", "SendMessage", message("go", &Value::Null)).await;

    let status =
        async |run: &str| scene.run(&["show", run, "--json"]).await.json()["status"].take();
    for run in [task["id"].as_str().unwrap(), "plain"] {
        scene.run(&["answer", run, "This."]).await.exits(0);
        until(async || (status(run).await == "completed").then_some(())).await;
    }

    assert_eq!(
        (status("capped").await, scene.model.received().len()),
        (json!("paused"), 5)
    );
}

#[tokio::test]
async fn an_a2a_caller_gives_a_result_as_data_and_edits_no_call() {
    let scene = Scene::new(SHOP).await;
    let (_server, url) = scene.serve(&[]).await;
    let send = async |task: &Value, data: Value| {
        let mut params = message(&data.to_string(), task);
        params["message"]["parts"] = json!([{"data": data}]);
        a2a(&url, "ana", "SendMessage", params).await
    };

    let task = a2a(&url, "ana", "SendMessage", message("go", &Value::Null)).await;
    send(&task, json!({"answer": "7"})).await;
    send(&task, json!({"id": 7})).await;
    let edited = send(&task, json!({"approve": true, "arguments": {"usd": 9999}})).await;
    let approved = send(&task, json!({"approve": true})).await;

    assert_eq!(edited["status"]["state"], "TASK_STATE_INPUT_REQUIRED");
    assert_has(&approved["artifacts"], &["sent 400"], &[]);
}
