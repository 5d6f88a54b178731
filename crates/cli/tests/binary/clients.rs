//! Other people's clients and servers, at their defaults.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::scene::{Scene, client, component, first_line, free_port, printed, python, until};
use crate::serve::{TOKENS, post, sent};
use crate::text::assert_has;

/// A request that begins with an agent's name and a colon goes to that agent.
const TEAM: &str = r#"
skills: {locate: {caller: true, description: Finds the user.}}
agents:
  desk: {instructions: pick, handoffs: [plain, locator, asker, payer]}
  plain: {description: Answers., instructions: fill Paris}
  locator: {description: Locates., instructions: call locate ; echo, skills: [locate]}
  asker: {description: Asks., instructions: 'call ask_user {"question": "Which?"} ; echo', tools: [ask_user]}
  payer: {description: Pays., instructions: say Fine., then: {to: done, approval: true}}
  done: {instructions: say Paid.}
"#;

async fn heard(mut program: Command, script: &str, flags: &[&str]) -> Value {
    let scene = Scene::new(TEAM).await.with("HANDOFF_TOKENS", TOKENS);
    let (_server, url) = scene.serve(flags).await;
    program.args([&client(script), &url, "token-of-ana"]);
    printed(&mut program).await.parse().unwrap()
}

fn frameworks() -> Command {
    Command::new(component("clients/bin/python"))
}

/// What a client of the OpenAI front hears when it asks for these things.
fn expected() -> Value {
    json!({"plain": "Paris", "streamed": "Paris", "typed": "Paris", "tool": "Oslo", "streamed_tool": "Oslo", "answered": "This."})
}

#[tokio::test]
#[ignore = "components: needs the Agents SDK"]
async fn components_the_agents_sdk_works_at_its_defaults() {
    let mut expected = expected();
    expected["chained"] = "This.".into();
    assert_eq!(heard(frameworks(), "agents_sdk.py", &[]).await, expected);
}

#[tokio::test]
#[ignore = "components: needs LangChain"]
async fn components_langchain_works_at_its_defaults() {
    let mut expected = expected();
    expected["typed_agent"] = "restated".into();
    expected["responses"] = "Paris".into();
    assert_eq!(heard(frameworks(), "lang_chain.py", &[]).await, expected);
}

#[tokio::test]
#[ignore = "components: needs Node.js and the AI SDK"]
async fn components_the_ai_sdk_works_at_its_defaults() {
    assert_eq!(heard(node(), "ai_sdk.mjs", &[]).await, expected());
}

/// It finds packages where the components have them.
fn node() -> Command {
    let mut node = Command::new("node");
    node.env("NODE_PATH", component("npm/node_modules"));
    node
}

#[tokio::test]
#[ignore = "components: needs Node.js and the AG-UI client"]
async fn components_the_ag_ui_client_gets_text_steps_handoffs_questions_and_approvals() {
    let expected = json!({
        "plain": {"text": "Paris", "steps": ["desk", "plain"], "handoffs": ["plain"]},
        "tool": {"text": "Oslo", "steps": ["desk", "locator", "locator"], "handoffs": ["locator"]},
        "question": {"text": "This.", "steps": ["desk", "asker", "asker"], "handoffs": ["asker"]},
        "approval": {"text": "Paid.", "steps": ["desk", "payer", "payer", "done"], "handoffs": ["payer", "done"]},
    });
    assert_eq!(
        heard(node(), "ag_ui.mjs", &["--show-steps", "--live-text"]).await,
        expected
    );
}

#[tokio::test]
#[ignore = "components: needs a2a-sdk 0.3"]
async fn components_a_client_of_a2a_0_3_sends_streams_answers_and_cancels() {
    let expected = json!({
        "plain": ["completed", "Paris"],
        "streamed": ["completed", "Paris"],
        "asked": ["input-required", "Which?"],
        "answered": ["completed", "This."],
        "history": ["asker: go", "Which?", "This."],
        "cancelled": "canceled",
    });
    assert_eq!(heard(frameworks(), "a2a_v03.py", &[]).await, expected);
}

#[tokio::test]
#[ignore = "components: needs a2a-sdk 0.3"]
async fn components_an_agent_of_a2a_0_3_is_a_node_that_can_ask() {
    for streams in ["true", "false"] {
        let port = free_port().to_string();
        let scene = Scene::new(&format!(
            "agents: {{far: {{a2a: 'http://127.0.0.1:{port}'}}}}"
        ))
        .await;
        let mut peer = scene.spawn_program(
            &component("clients/bin/python"),
            &[&client("peer_v03.py"), &port, streams],
        );
        first_line(&mut peer).await;

        let paused = scene
            .run(&["run", "team.yaml", "go", "--run-id", "r", "--json"])
            .await
            .exits(4)
            .json();
        assert_eq!(
            paused["pending"][0]["arguments"]["question"],
            "What shall I shout?"
        );
        scene.run(&["answer", "r", "hello"]).await.exits(0);
        assert_eq!(
            scene.run(&["resume", "r", "--json"]).await.exits(0).json()["output"],
            "HELLO"
        );
    }
}

#[tokio::test]
#[ignore = "components: needs the Python MCP SDK"]
async fn components_an_mcp_client_of_either_era_gets_progress_and_forms_and_lends_its_model() {
    let scene = Scene::new("").await;
    let team = TEAM.replace(
        "done: {instructions: say Paid.}",
        "done: {model: lent, instructions: Thank them.}",
    );
    scene.set_team(&format!("  lent: borrowed{team}"));
    let (_server, url) = scene.serve(&[]).await;
    let expected = json!({"progress": true, "question": "This.", "approval": "Lent: Thank them."});

    for era in ["legacy", "auto"] {
        let over_http: Value = python("mcp_asks.py", &[era, &url]).await.parse().unwrap();
        assert_eq!(over_http, expected, "{era}");
        let arguments = [
            &*client("mcp_asks.py"),
            era,
            env!("CARGO_BIN_EXE_handoff"),
            "serve",
            "team.yaml",
            "--stdio",
        ];
        let over_stdio = crate::scene::Ended::of(scene.spawn_program("python3", &arguments)).await;
        assert_eq!(over_stdio.exits(0).json(), expected, "{era}");
    }
}

#[tokio::test]
#[ignore = "components: needs Node.js and server-everything"]
async fn components_server_everything_can_be_restarted_under_serve() {
    let everything = component("npm/node_modules/.bin/mcp-server-everything");
    let port = free_port();
    let scene = Scene::new(&format!(
        "mcp_servers:
  web: {{url: 'http://127.0.0.1:{port}/mcp'}}
  own: {{command: sh, args: [-c, 'echo $$ > pid; exec {everything}']}}
agents:
  a: {{tools: [web, own], instructions: 'call web_echo {{\"message\": \"far\"}} ; call own_echo {{\"message\": \"near\"}} ; say Done.'}}"
    ))
    .await
    .with("PORT", &port.to_string());
    let start = async || {
        let server = scene.spawn_program(&everything, &["streamableHttp"]);
        until(async || {
            tokio::net::TcpStream::connect(("127.0.0.1", port))
                .await
                .ok()
        })
        .await;
        server
    };
    let mut web = start().await;
    let (_server, url) = scene.serve(&[]).await;
    let results = async || {
        let asked = post(&format!("{url}/v1/responses"), "ana").json(&json!({"input": "go"}));
        assert_eq!(sent(asked).await.status(), 200);
        scene.model.received().pop().unwrap().body
    };
    assert_has(
        results().await,
        &["Echo: far", "Echo: near", "says of them"],
        &["simulate-research-query"],
    );

    for is_called_while_down in [false, true] {
        web.kill().await.unwrap();
        let pid = std::fs::read_to_string(scene.path("pid")).unwrap();
        printed(Command::new("sh").args(["-c", &format!("kill -KILL {pid}")])).await;
        until(async || {
            (!std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
                .is_ok_and(|stat| !stat.contains(") Z")))
            .then_some(())
        })
        .await;
        if is_called_while_down {
            assert_has(
                results().await,
                &["the MCP server `web`", "Echo: near"],
                &["Echo: far"],
            );
        }
        web = start().await;
        assert_has(results().await, &["Echo: far", "Echo: near"], &[]);
    }
}
