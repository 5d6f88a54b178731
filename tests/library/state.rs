//! State: who sees it, how long it lasts, how branches' changes are merged, and its limits.

use std::time::Duration;

use handoff::config::TopologyFile;
use handoff::testing::{call, say, transfer, transfer_with};
use handoff::{
    Agent, Context, Decision, Edge, History, Orchestrator, Parallel, Request, Runtime, Step,
    StopKind, ToolConfig, Topology,
};
use serde_json::{Value, json};

use crate::support::{
    agent, assert_has, assert_replays, calls, doing, go, last_results, naming, stored, team,
};

/// Adds its `item` to the list `cart`, after `wait` milliseconds.
fn add() -> ToolConfig {
    doing("add", async |context, arguments| {
        tokio::time::sleep(Duration::from_millis(
            arguments["wait"].as_u64().unwrap_or(0),
        ))
        .await;
        context.update_state("cart", |cart: &mut Vec<Value>| {
            cart.push(arguments["item"].clone());
            cart.len()
        })
    })
}

fn appending(before: Vec<Value>, mut so_far: Vec<Value>, new: Vec<Value>) -> Vec<Value> {
    so_far.extend_from_slice(&new[before.len()..]);
    so_far
}

#[tokio::test]
async fn it_survives_a_resume_in_another_process_and_tools_instructions_and_conditions_see_it() {
    let topology = || {
        let pay = doing("pay", async |context, _| context.state::<Value>("cart")).approval();
        let is_full = |context: &Context| context.state::<Vec<Value>>("cart").unwrap().len() == 1;
        let shop = agent("shop")
            .tools([add(), pay])
            .then(Edge::to("mail").when(is_full));
        let mail = agent("mail").instructions_template("Send {{ state.cart[0] }}.");
        Topology::builder()
            .agents([shop, mail])
            .state("cart", json!([]))
            .build()
            .unwrap()
    };
    let model = naming().on(
        "shop",
        [call("add", json!({"item": "tea"})), call("pay", json!({}))],
    );
    let (first, store) = stored(topology(), model.clone()).await;
    let paused = first.build().unwrap().run(go()).await.unwrap_err();
    assert_eq!(
        paused.report().state::<Value>("cart").unwrap(),
        json!(["tea"])
    );

    store
        .decide("r", None, Decision::approve("ana"))
        .await
        .unwrap();
    let second = Runtime::builder(topology())
        .model(model.clone())
        .store(store);
    let report = second.clone().build().unwrap().resume("r").await.unwrap();

    assert_eq!(last_results(&model.requests()[2]), [r#"["tea"]"#]);
    assert_eq!(model.requests()[3].system(), "Send tea.");
    assert_eq!(json!(report)["state"], json!({"cart": ["tea"]}));
    assert_replays(&second, &report).await;
}

#[tokio::test]
async fn it_lasts_for_a_session_or_travels_in_a_history_and_is_erased_with_its_owner() {
    let adding = |item| [call("add", json!({"item": item})), say("Added.")];
    let model = naming().on(
        "a",
        ["PRIVATE", "b", "c", "d", "e"].into_iter().flat_map(adding),
    );
    let folder = tempfile::tempdir().unwrap();
    let store = handoff::store::Store::open(folder.path().join("runs.db"))
        .await
        .unwrap();
    let runtime = Runtime::builder(team([agent("a").tool(add())]))
        .model(model)
        .store(store.clone())
        .build()
        .unwrap();
    let cart = async |request: Request| {
        runtime
            .run(request)
            .await
            .unwrap()
            .state::<Value>("cart")
            .unwrap()
    };
    let turn = || Request::new("go").owner("ana").session("s");

    cart(turn()).await;
    assert_eq!(cart(turn()).await, json!(["PRIVATE", "b"]));

    let mut history = History::new();
    history.append(runtime.run("go").await.unwrap().turn());
    let history: History = serde_json::from_value(json!(history)).unwrap();
    assert_eq!(
        cart(Request::new("go").history(history)).await,
        json!(["c", "d"])
    );

    store.erase("ana").await.unwrap();
    assert_eq!(cart(turn()).await, json!(["e"]));
    store.close().await;
    assert_has(
        String::from_utf8_lossy(&std::fs::read(folder.path().join("runs.db")).unwrap()),
        &[],
        &["PRIVATE"],
    );
}

#[tokio::test(start_paused = true)]
async fn concurrent_changes_are_merged_in_declared_order_whichever_ends_first() {
    let slow = r#"{"item": "slow", "wait": 900}"#;
    let quick = r#"{"item": "quick"}"#;
    let panel = || {
        agent("a").runs(Parallel::new([
            agent("x").tool(add()),
            agent("y").tool(add()),
        ]))
    };
    let cases = [
        (agent("a").tool(add()), false, json!(["first", "quick"])),
        (
            agent("a").tool(add()),
            true,
            json!(["first", "slow", "quick"]),
        ),
        (
            agent("a").tool(add().ordered(true)),
            false,
            json!(["first", "slow", "quick"]),
        ),
        (panel(), false, json!(["first", "quick"])),
        (panel(), true, json!(["first", "slow", "quick"])),
    ];
    for (entry, merges, expected) in cases {
        let mut builder = Topology::builder().agent(entry).state("cart", ["first"]);
        if merges {
            builder = builder.merge_state("cart", appending);
        }
        let model = naming()
            .on("a", [calls(&[("add", slow), ("add", quick)])])
            .on("x", [calls(&[("add", slow)])])
            .on("y", [calls(&[("add", quick)])]);

        let report = Runtime::builder(builder.build().unwrap())
            .model(model)
            .build()
            .unwrap()
            .run("go")
            .await
            .unwrap();

        assert_eq!(report.state::<Value>("cart").unwrap(), expected);
    }
}

#[tokio::test]
async fn a_step_sees_the_changes_of_those_that_it_waits_for_and_of_no_other() {
    let noting = |name: &str| agent(name).set("log", format!("{{{{ state.log + ['{name}'] }}}}"));
    let steps = [
        Step::new("last", noting("last")).after("second"),
        Step::new("second", noting("second")).after("first"),
        Step::new("first", noting("first")),
        Step::new(
            "apart",
            agent("apart").set("seen", "{{ state.log | length }}"),
        ),
    ];
    let builder =
        Topology::builder().agent(agent("all").runs(Orchestrator::new(steps).concurrency(1)));
    let topology = builder
        .state("log", json!([]))
        .state("seen", ())
        .build()
        .unwrap();

    let report = Runtime::builder(topology)
        .model(naming())
        .build()
        .unwrap()
        .run("go")
        .await
        .unwrap();

    assert_eq!(
        json!(report)["state"],
        json!({"log": ["first", "second", "last"], "seen": 0})
    );
}

#[tokio::test]
async fn a_template_that_is_one_expression_keeps_its_type_and_a_result_has_fields() {
    let order = doing("order", async |_, _| {
        Ok(json!({"id": 7, "note": "{{ 1 + 1 }}"}))
    })
    .set("order", "{{ result }}")
    .set("words", "{{ result.id }} and {{ arguments.n }}")
    .set("nested", json!({"ids": ["{{ result.id }}", true]}));
    let broken = doing("broken", async |_, _| Err::<(), _>("no".into())).set("order", "lost");
    let desk = agent("a")
        .tools([order, broken])
        .set("said", "{{ output }}");
    let names = ["order", "words", "nested", "said"].into_iter();
    let topology = names.fold(Topology::builder().agent(desk), |builder, name| {
        builder.state(name, ())
    });
    let model = naming().on(
        "a",
        [
            call("order", json!({"n": 1})),
            call("broken", json!({})),
            say("42"),
        ],
    );

    let report = Runtime::builder(topology.build().unwrap())
        .model(model)
        .build()
        .unwrap()
        .run("go")
        .await
        .unwrap();

    let expected = json!({"order": {"id": 7, "note": "{{ 1 + 1 }}"}, "words": "7 and 1", "nested": {"ids": [7, true]}, "said": "42"});
    assert_eq!(json!(report)["state"], expected);
}

#[tokio::test]
async fn too_much_state_is_refused_and_so_is_a_change_that_nothing_would_record() {
    let deep = (0..65).fold(json!(1), |inner, _| json!([inner]));
    let keep = doing("keep", move |context, arguments| {
        let value = if arguments["deep"] == true {
            deep.clone()
        } else {
            json!("x".repeat(1 << 20))
        };
        async move { context.set_state("big", value) }
    });
    let model = naming().on(
        "a",
        [calls(&[("keep", "{}"), ("keep", r#"{"deep": true}"#)])],
    );
    let runtime = |entry: Agent| {
        Runtime::builder(team([entry]))
            .model(model.clone())
            .build()
            .unwrap()
    };

    let report = runtime(agent("a").tool(keep)).run("go").await.unwrap();
    assert_has(
        last_results(&model.requests()[1]).join(" "),
        &["the limit is 1 MiB", "over 64 levels"],
        &[],
    );
    assert_eq!(json!(report)["state"], json!({}));

    let sneaky = agent("a")
        .instructions_with(async |context| context.set_state("x", 1).map(|()| String::new()));
    assert_has(
        runtime(sneaky).run("go").await.unwrap_err(),
        &["only a tool or a hook"],
        &[],
    );

    let forged = json!({"version": 2, "entries": [], "state": {"big": "x".repeat(2 << 20)}});
    let request = Request::new("go").history(serde_json::from_value(forged).unwrap());
    assert_eq!(
        runtime(agent("a")).run(request).await.unwrap_err().kind(),
        StopKind::Invalid
    );
}

#[tokio::test]
async fn a_payload_is_still_there_in_a_later_turn() {
    let ticket = doing("ticket", async |context, _| context.payload::<Value>());
    let front =
        agent("front").handoff(Edge::to("desk").payload_schema(json!({"properties": {"id": {}}})));
    let desk = agent("desk")
        .tool(ticket)
        .instructions_template("Ticket {{ payload.id }}.")
        .handoff("other");
    let model = naming()
        .on("front", [transfer_with("desk", json!({"id": 7}))])
        .on(
            "desk",
            [say("Yes?"), call("ticket", json!({})), transfer("other")],
        );
    let (builder, _) = stored(team([front, desk, agent("other")]), model.clone()).await;
    let runtime = builder.build().unwrap();

    for _ in 0..2 {
        runtime.run(Request::new("go").session("s")).await.unwrap();
    }

    let last = model.requests_of("desk").pop().unwrap();
    assert_eq!(
        (last.system(), last_results(&last)),
        ("Ticket 7.", vec![r#"{"id":7}"#.into()])
    );
}

#[test]
fn check_finds_a_name_that_is_not_declared_and_leaves_an_agent_its_own() {
    let check = |text: &str| {
        let text = format!("models: {{default: 'mistral:mistral-small-latest'}}\n{text}");
        match TopologyFile::parse("team.yaml", &text).unwrap().check(100) {
            Ok(loaded) => {
                Vec::from_iter(loaded.warnings().iter().map(ToString::to_string)).join("\n")
            }
            Err(error) => error.to_string(),
        }
    };
    let cases = [
        (
            "state: {x: 0}\nagents: {a: {set: {x: state.x + 1}}}",
            "becomes that very text",
        ),
        (
            "state: {order: }\nagents: {a: {set: {ordr: x}}}",
            "did you mean `order`",
        ),
        (
            "agents: {a: {instructions_template: '{{ state.x }}'}}",
            "reads the state `x`, which is not declared",
        ),
        (
            "state: {x: }\nagents: {a: {set: {x: '{{ result }}'}}}",
            "names `result`",
        ),
        (
            "state: {x: }\nagents: {a: {set: {x: '{{ 1 +'}}}",
            "does not compile",
        ),
        (
            "skills: {s: {caller: true, set: {x: 1}}}\nagents: {a: }",
            "`s` sets the state `x`",
        ),
        (
            "guardrails: {input: [{agent: scren, block: output}]}\nagents: {a: , screen: }",
            "did you mean `screen`",
        ),
    ];
    for (text, words) in cases {
        assert_has(check(text), &[words], &[]);
    }
    assert_eq!(
        check("agents: {state: {then: a}, a: {output: '{{ state.output }}'}}"),
        ""
    );
}

#[tokio::test]
async fn a_turn_that_is_cut_short_after_a_tool_passes_on_its_state_and_its_request() {
    let model = naming().on("a", [say("Hello."), call("add", json!({"item": "tea"}))]);
    let (builder, _) = stored(team([agent("a").tool(add())]), model.clone()).await;
    let runtime = builder.build().unwrap();
    let turn = |text| Request::new(text).session("s");

    runtime.run(turn("FIRST")).await.unwrap();
    runtime
        .run(turn("SECOND").limits(handoff::Limits::new().calls(1)))
        .await
        .unwrap_err();
    let third = runtime.run(turn("THIRD")).await.unwrap();

    assert_eq!(third.state::<Value>("cart").unwrap(), json!(["tea"]));
    assert_has(
        model.requests().pop().unwrap().text(),
        &["FIRST", "SECOND", "THIRD"],
        &[],
    );
}

#[tokio::test]
async fn a_running_total_counts_every_call_of_one_reply() {
    let pay =
        doing("pay", async |_, _| Ok("Paid.")).set("total", "{{ state.total + arguments.usd }}");
    let topology = Topology::builder()
        .agent(agent("a").tool(pay))
        .state("total", 0);
    let model = naming().on(
        "a",
        [calls(&[("pay", r#"{"usd": 4}"#), ("pay", r#"{"usd": 5}"#)])],
    );

    let runtime = Runtime::builder(topology.build().unwrap())
        .model(model)
        .build()
        .unwrap();

    assert_eq!(
        runtime
            .run("go")
            .await
            .unwrap()
            .state::<u32>("total")
            .unwrap(),
        9
    );
}
