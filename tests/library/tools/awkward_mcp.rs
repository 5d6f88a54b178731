//! MCP servers with faulty schemas, odd results, changing lists, questions and bad days.

use std::time::Duration;

use handoff::config::TopologyFile;
use handoff::store::Store;
use handoff::testing::{ScriptedModel, call, say};
use handoff::tools::McpServer;
use handoff::{Decision, Request, Runtime};
use serde_json::{Value, json};

use super::{assert_fails, drive, once};
use crate::support::{agent, ask, assert_has, last_results, media_in, team, tool_names};

const AWKWARD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers/awkward_mcp.py");

fn awkward(name: &str) -> McpServer {
    McpServer::command(name, ["python3", AWKWARD])
}

#[tokio::test]
#[ignore = "components: needs Python"]
async fn components_a_faulty_schema_is_mended_or_costs_only_its_own_tool() {
    let tools = awkward("m").connect().await.unwrap();
    assert_has(
        Vec::from_iter(tools.names()).join(" "),
        &["marked", "dangling"],
        &["hopeless", "task_only"],
    );

    let marked = tools.get("marked").unwrap();
    assert_fails(&once(&marked, json!({})).await, "id");
    assert!(!once(&marked, json!({"id": "7"})).await.1);
    assert!(
        !once(&tools.get("dangling").unwrap(), json!({"id": [1]}))
            .await
            .1
    );
}

#[tokio::test]
#[ignore = "components: needs Python"]
async fn components_a_model_gets_instructions_data_images_linked_text_and_the_rest_of_a_cut_text() {
    let tools = awkward("m").connect().await.unwrap();
    let calls = ["m_data", "m_half", "m_link", "m_picture"].map(|name| (name, json!({})));
    let (_, results) = drive(tools.all(), &calls).await;
    assert_eq!(
        [&results[0].0, &results[1].0],
        ["Found one.\n{\"total\":42}", "cut \u{fffd}"]
    );
    assert_has(&results[2].0, &["notes://one", "What the note says."], &[]);
    assert_has(&results[3].0, &[], &["AAECAwQF"]);

    let model = ScriptedModel::new().on("a", [call("m_picture", json!({})), say("done")]);
    ask([agent("a").tools(tools.all())], &model).await.unwrap();
    let last = model.requests().pop().unwrap();
    assert_eq!(
        (
            media_in(&last),
            last.system().matches("Read before you write.").count()
        ),
        (1, 1)
    );
}

#[tokio::test]
#[ignore = "components: needs Python"]
async fn components_servers_named_in_other_scripts_keep_their_tools_apart() {
    let mut tools = Vec::new();
    for name in ["天气", "订单"] {
        tools.push(awkward(name).connect().await.unwrap().get("pid").unwrap());
    }
    let calls = Vec::from_iter(tools.iter().map(|tool| (tool.spec().name(), json!({}))));
    let (_, results) = drive(tools.clone(), &calls).await;
    assert!(
        !results[0].1 && !results[1].1 && results[0].0 != results[1].0,
        "{results:?}"
    );
}

#[tokio::test]
#[ignore = "components: needs Python, and its MCP SDK 1.6"]
async fn components_a_server_that_exits_on_discovery_is_greeted_the_old_way_and_a_hung_one_is_restarted()
 {
    let python = format!(
        "{}/old-mcp/bin/python",
        std::env::var("HANDOFF_TEST_COMPONENTS").unwrap()
    );
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers/sdk_1_6_mcp.py");
    let old = McpServer::command("old", [&*python, script])
        .connect()
        .await
        .unwrap();
    assert_eq!(
        once(&old.get("add").unwrap(), json!({"a": 2, "b": 40}))
            .await
            .0,
        "42"
    );

    let tools = awkward("m").connect().await.unwrap();
    let pid = async || {
        once(
            &tools.get("pid").unwrap().timeout(Duration::from_secs(60)),
            json!({}),
        )
        .await
    };
    let before = pid().await;
    let freeze = tools
        .get("freeze")
        .unwrap()
        .timeout(Duration::from_millis(200));
    assert_fails(&once(&freeze, json!({})).await, "no result within");
    let after = pid().await;
    assert!(!after.1 && after.0 != before.0, "{after:?}");
}

#[tokio::test]
#[ignore = "components: needs Python"]
async fn components_a_files_next_run_has_the_tools_that_a_server_has_added() {
    let text = format!(
        "mcp_servers: {{m: {{command: python3, args: ['{AWKWARD}']}}}}\nagents: {{a: {{tools: [m]}}}}"
    );
    let model = ScriptedModel::new().on(
        "a",
        [
            call("m_grow", json!({})),
            say("one"),
            call("m_grown", json!({})),
            say("two"),
        ],
    );
    let store = Store::in_memory().await.unwrap();
    let file = TopologyFile::parse("team.yaml", &text).unwrap();
    let file = file.alias("default", model.clone()).store(store.clone());
    let runtime = file.build().await.unwrap().into_inner();

    for id in ["before", "after"] {
        runtime.run(Request::new("go").run_id(id)).await.unwrap();
    }
    let requests = model.requests();
    let has_grown = |request| tool_names(request).contains(&"m_grown");
    assert_eq!(
        Vec::from_iter(requests.iter().map(has_grown)),
        [false, false, true, true]
    );
    for id in ["before", "after"] {
        let file = TopologyFile::of_run(&store.run(id, None).await.unwrap(), None).unwrap();
        let file = file.alias("default", model.clone()).store(store.clone());
        file.replay(id).unwrap().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "components: needs Python"]
async fn components_an_elicitation_is_a_question_that_is_asked_again_until_the_answer_fits() {
    let store = Store::in_memory().await.unwrap();
    let fields = json!({"seats": {"type": "integer"}});
    let model =
        ScriptedModel::new().on("a", [call("m_ask", json!({"fields": fields})), say("done")]);
    let builder = async || {
        let tools = awkward("m").connect().await.unwrap();
        let builder = Runtime::builder(team([agent("a").tools(tools.all())]));
        builder.model(model.clone()).store(store.clone())
    };
    let start = async || builder().await.build().unwrap();
    let question =
        |paused: handoff::RunError| paused.report().pending()[0].question().unwrap().to_owned();

    let runtime = start().await;
    let asked = question(
        runtime
            .run(Request::new("go").run_id("r"))
            .await
            .unwrap_err(),
    );
    assert_eq!(
        asked,
        "Fill this in.\nAnswer with `seats` (a number; optional)."
    );
    store
        .decide("r", None, Decision::answer("ana", "many"))
        .await
        .unwrap();
    assert_has(
        question(runtime.resume("r").await.unwrap_err()),
        &["does not fit"],
        &[],
    );

    // Another process has no open call to give the answer to.
    store
        .decide("r", None, Decision::answer("ana", "3"))
        .await
        .unwrap();
    start().await.resume("r").await.unwrap();
    let result: Value = last_results(&model.requests()[1])[0].parse().unwrap();
    assert_eq!(result, json!({"action": "accept", "content": {"seats": 3}}));
    builder().await.replay("r").await.unwrap();
}

#[tokio::test]
#[ignore = "components: needs Python"]
async fn components_the_question_of_a_call_that_was_given_up_goes_to_nobody_else() {
    let tools = awkward("m").connect().await.unwrap();
    let late = tools
        .get("late")
        .unwrap()
        .timeout(Duration::from_millis(200));
    assert_fails(&once(&late, json!({})).await, "no result within");

    let model = ScriptedModel::new().on("a", [call("m_pid", json!({})), say("done")]);
    let builder = Runtime::builder(team([agent("a").tools(tools.all())])).model(model.clone());
    let runtime = builder
        .store(Store::in_memory().await.unwrap())
        .build()
        .unwrap();
    runtime.run("go").await.unwrap();
    assert_has(&last_results(&model.requests()[1])[0], &["cancel"], &[]);
}
