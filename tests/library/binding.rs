//! Arguments that come from the run.

use handoff::testing::{ScriptedModel, call, say};
use handoff::{
    Action, BoxError, Context, Decision, Hook, Request, Runtime, StopKind, ToolConfig, ToolOutput,
    Topology,
};
use serde_json::{Value, json};

use crate::support::{
    agent, assert_has, assert_replays, calls, doing, echoing, go, last_results, parroting,
    report_of, stored, team,
};

fn refund() -> (ToolConfig, std::sync::Arc<parking_lot::Mutex<Vec<Value>>>) {
    let (tool, had) = echoing(
        "refund",
        json!({"customer": {"type": "string"}, "usd": {"type": "integer"}}),
    );
    (tool.bind("customer", "{{ owner }}"), had)
}

#[tokio::test]
async fn the_model_neither_sees_nor_sets_it() {
    let (refund, had) = refund();
    let replies = [
        call("refund", json!({"usd": 5, "customer": "other"})),
        call("refund", json!({"usd": "x"})),
        say("done"),
    ];
    let model = ScriptedModel::new().on("a", replies);
    let (builder, _) = stored(team([agent("a").tool(refund)]), model.clone()).await;
    let report = builder
        .clone()
        .build()
        .unwrap()
        .run(go().owner("{{ acme }}"))
        .await
        .unwrap();

    assert_eq!(*had.lock(), [json!({"usd": 5, "customer": "{{ acme }}"})]);
    assert_has(
        model.requests()[0].tools()[0].parameters(),
        &["usd"],
        &["customer"],
    );
    assert_has(
        &last_results(&model.requests()[2])[0],
        &["/usd"],
        &["customer", "acme"],
    );
    assert_replays(&builder, &report).await;
}

#[tokio::test]
async fn nor_can_a_person_who_edits_the_call() {
    let (refund, had) = refund();
    let model = ScriptedModel::new().on("a", [call("refund", json!({"usd": 400})), say("done")]);
    let (builder, store) = stored(
        team([agent("a").tool(refund.approval_template("{{ arguments.customer == 'acme' }}"))]),
        model,
    )
    .await;
    let runtime = builder.build().unwrap();
    let paused = runtime.run(go().owner("acme")).await;
    assert_eq!(
        *report_of(&paused).pending()[0].arguments(),
        json!({"usd": 400, "customer": "acme"})
    );

    let edit = |arguments| {
        store.decide(
            "r",
            None,
            Decision::approve("ana").with_arguments(arguments),
        )
    };
    assert_has(
        edit(json!({"usd": 1, "customer": "other"}))
            .await
            .unwrap_err(),
        &["customer"],
        &[],
    );
    edit(json!({"usd": 150})).await.unwrap();
    runtime.resume("r").await.unwrap();
    assert_eq!(*had.lock(), [json!({"usd": 150, "customer": "acme"})]);
}

#[tokio::test]
async fn hooks_templates_and_actions_all_get_it() {
    struct Doubling;
    impl Hook for Doubling {
        async fn before_tool(
            &self,
            _: &Context,
            _: &str,
            arguments: &mut Value,
        ) -> Result<Option<ToolOutput>, BoxError> {
            arguments["usd"] = arguments["customer"].as_str().unwrap().len().into();
            Ok(None)
        }
    }
    let (refund, had) = refund();
    let topology = Topology::builder()
        .agent(
            agent("a")
                .instructions_template("{{ skill('refund', usd=1, customer='other').ok }}")
                .then("b"),
        )
        .agent(
            agent("b")
                .runs(Action::new(refund.clone()).arguments_template(json!({"usd": 2})))
                .hook(Doubling),
        )
        .skill(refund);
    let runtime = Runtime::builder(topology.build().unwrap())
        .model(parroting())
        .build()
        .unwrap();
    runtime.run(Request::new("go").owner("acme")).await.unwrap();
    assert_eq!(
        *had.lock(),
        [
            json!({"usd": 1, "customer": "acme"}),
            json!({"usd": 4, "customer": "acme"})
        ]
    );
}

#[tokio::test]
async fn with_nothing_to_bind_the_tool_does_not_run() {
    for (template, words) in [
        ("{{ owner }}", "`owner` is undefined"),
        ("id-{{ session }}", "`session` is undefined"),
        ("{{ none }}", "wrong argument"),
        ("id-{{ none }}", "is null"),
        ("{{ [owner] }}", "undefined in part"),
    ] {
        let (refund, had) = refund();
        let model = ScriptedModel::new().on(
            "a",
            [call("refund", json!({"usd": 5, "customer": "other"}))],
        );
        let runtime = Runtime::builder(team([agent("a").tool(refund.bind("customer", template))]))
            .model(model)
            .build()
            .unwrap();
        let error = runtime.run("go").await.unwrap_err();
        assert_eq!((error.kind(), had.lock().len()), (StopKind::Topology, 0));
        assert_has(error, &[words], &[]);
    }
    let misspelt = refund().0.bind("ust", 5);
    assert_has(
        Topology::linear([agent("a").tool(misspelt)]).unwrap_err(),
        &["binds `ust`", "`usd`"],
        &[],
    );
}

#[tokio::test]
async fn one_that_reads_the_state_waits_for_the_call_before_it_even_across_a_pause() {
    let find = doing("find", async |_, _| Ok("acme"))
        .set("who", "{{ result }}")
        .approval();
    let (refund, had) = refund();
    let model = ScriptedModel::new().on(
        "a",
        [
            calls(&[("find", "{}"), ("refund", r#"{"usd": 5}"#)]),
            say("done"),
        ],
    );
    let a = agent("a")
        .tool(find)
        .tool(refund.bind("customer", "{{ state.who }}"));
    let (builder, store) = stored(
        Topology::builder()
            .agent(a)
            .state("who", Value::Null)
            .build()
            .unwrap(),
        model,
    )
    .await;
    let runtime = builder.clone().build().unwrap();

    assert_eq!(
        runtime.run(go()).await.unwrap_err().kind(),
        StopKind::Approval
    );
    store
        .decide("r", None, Decision::approve("ana"))
        .await
        .unwrap();
    let report = runtime.resume("r").await.unwrap();
    assert_eq!(*had.lock(), [json!({"usd": 5, "customer": "acme"})]);
    assert_replays(&builder, &report).await;
}

#[tokio::test]
async fn a_model_that_calls_before_the_state_is_set_is_told_so() {
    for template in [
        "{{ state.who }}",
        "id-{{ state.who }}",
        "{{ state.who.id }}",
    ] {
        let (refund, had) = refund();
        let model = ScriptedModel::new().on(
            "a",
            [
                call("refund", json!({"usd": 5, "customer": "other"})),
                say("Who are you?"),
            ],
        );
        let topology = Topology::builder()
            .agent(agent("a").tool(refund.bind("customer", template)))
            .state("who", Value::Null);
        let (builder, _) = stored(topology.build().unwrap(), model.clone()).await;
        let report = builder.clone().build().unwrap().run(go()).await.unwrap();
        assert_has(
            &last_results(&model.requests()[1])[0],
            &["Not run"],
            &["customer"],
        );
        assert!(had.lock().is_empty());
        assert_replays(&builder, &report).await;
    }
}
