//! A topology that changes under its runs: `on_change`.

use std::sync::Arc;

use handoff::store::Store;
use handoff::testing::{ScriptedModel, call, say, transfer};
use handoff::{
    Agent, Decision, Edge, Guardrail, Limits, Loop, Map, OnChange, Parallel, Report, Request,
    Resume, Runtime, RuntimeBuilder, Sequential, StopKind, ToolConfig, Topology,
};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::{agent, assert_has, assert_replays, doing, go, last_results, naming, team};

/// `triage` hands to `billing`, which looks an order up and then awaits approval for a refund.
struct Desk {
    store: Store,
    model: ScriptedModel,
    /// The name and the idempotency key of each call of a tool.
    effects: Arc<Mutex<Vec<(String, String)>>>,
}

impl Desk {
    async fn new(model: ScriptedModel) -> Self {
        Self {
            store: Store::in_memory().await.unwrap(),
            model,
            effects: Arc::default(),
        }
    }

    async fn approved() -> Self {
        let calls = [
            call("lookup", json!({})),
            call("refund", json!({"usd": 80})),
        ];
        let desk = Self::new(
            naming()
                .on("triage", [transfer("billing")])
                .on("billing", calls),
        )
        .await;
        desk.pause(desk.agents()).await;
        desk
    }

    async fn pause(&self, agents: Vec<Agent>) {
        let paused = self
            .on(team(agents))
            .build()
            .unwrap()
            .run(go())
            .await
            .unwrap_err();
        assert_eq!(paused.kind(), StopKind::Approval);
        self.store
            .decide("r", None, Decision::approve("ana"))
            .await
            .unwrap();
    }

    fn tool(&self, name: &'static str) -> ToolConfig {
        let effects = self.effects.clone();
        doing(name, move |context, _| {
            effects
                .lock()
                .push((name.into(), context.idempotency_key()));
            async move { Ok(format!("{name} done")) }
        })
    }

    fn billing(&self) -> Agent {
        agent("billing")
            .tool(self.tool("lookup"))
            .tool(self.tool("refund").approval())
    }

    fn agents(&self) -> Vec<Agent> {
        vec![
            agent("triage").handoff("billing").handoff("tech"),
            self.billing(),
            agent("tech"),
        ]
    }

    fn on(&self, topology: Topology) -> RuntimeBuilder {
        Runtime::builder(topology)
            .model(self.model.clone())
            .store(self.store.clone())
    }

    /// Goes on under these agents, and checks that what came of it replays.
    async fn deploy(&self, agents: Vec<Agent>) -> Result<Report, handoff::RunError> {
        let builder = self.on(team(agents)).on_change(OnChange::Continue);
        let ending = builder.clone().build().unwrap().resume("r").await;
        if ending
            .as_ref()
            .err()
            .is_none_or(|error| error.kind() != StopKind::Diverged)
        {
            assert_replays(&builder, crate::support::report_of(&ending)).await;
        }
        ending
    }

    fn tools_run(&self) -> Vec<String> {
        self.effects
            .lock()
            .iter()
            .map(|(name, _)| name.clone())
            .collect()
    }
}

#[tokio::test]
async fn an_approved_refund_goes_ahead_once_and_under_its_own_key_after_any_ordinary_edit() {
    let unedited = Desk::approved().await;
    unedited.deploy(unedited.agents()).await.unwrap();

    fn triage() -> Agent {
        agent("triage").handoff("billing")
    }
    let edits: [fn(&Desk) -> Vec<Agent>; 11] = [
        |desk| {
            vec![
                triage().handoff("tech"),
                desk.billing(),
                Agent::new("tech", "Other words."),
            ]
        },
        |desk| vec![triage().instructions("Be quick."), desk.billing()],
        |desk| {
            vec![
                triage().handoff("sales"),
                desk.billing().instructions("Be kind."),
                agent("sales"),
            ]
        },
        |desk| vec![triage(), desk.billing().tool(desk.tool("credit"))],
        |desk| {
            vec![
                triage(),
                desk.billing()
                    .instructions_template("In pass {{ iteration }}."),
            ]
        },
        |desk| {
            vec![
                triage(),
                desk.billing()
                    .handoff(Edge::to("tech").when_template("{{ true }}").max(2)),
                agent("tech"),
            ]
        },
        |desk| {
            vec![
                agent("triage").handoff(Edge::to("billing").when_template("{{ false }}")),
                desk.billing(),
            ]
        },
        // The edge, the agent and the tool of the past are gone.
        |desk| vec![agent("triage"), desk.billing()],
        |desk| vec![agent("front").handoff("billing"), desk.billing()],
        |desk| {
            vec![
                triage(),
                agent("billing").tool(desk.tool("refund").approval()),
            ]
        },
        |desk| vec![triage(), agent("billing").tool(desk.tool("refund"))],
    ];
    for (number, edit) in edits.into_iter().enumerate() {
        let desk = Desk::approved().await;
        let report = desk.deploy(edit(&desk)).await.unwrap();

        assert_eq!(report.path(), ["triage", "billing"], "{number}");
        assert_eq!(*desk.effects.lock(), *unedited.effects.lock(), "{number}");
        assert_eq!(
            (report.usage().calls(), desk.model.requests().len()),
            (4, 4),
            "{number}"
        );
        assert_eq!(
            desk.model.requests()[3].text(),
            unedited.model.requests()[3].text(),
            "{number}"
        );
        assert!(report.errors().is_empty(), "{number}");
    }
}

#[tokio::test]
async fn the_future_is_the_new_topologys_and_the_summary_names_its_version() {
    let desk = Desk::approved().await;
    let version = async || {
        desk.store
            .run("r", None)
            .await
            .unwrap()
            .summary()
            .topology_version()
            .unwrap()
            .to_owned()
    };
    let before = version().await;

    let billing = desk.billing().instructions("Be kind.").then("writer");
    let screen = Guardrail::new(async |_, _| Err("no".into()));
    let topology =
        Topology::builder().agents([agent("triage").handoff("billing"), billing, agent("writer")]);
    let runtime = desk
        .on(topology.input_guardrail(screen).build().unwrap())
        .build()
        .unwrap();

    let refused = runtime.resume("r").await.unwrap_err();
    assert_has(
        refused.to_string(),
        &["`handoff resume r --on-change continue`", "pinned"],
        &[],
    );
    assert_eq!(version().await, before);

    let report = runtime
        .resume(Resume::new("r").on_change(OnChange::Continue))
        .await
        .unwrap();
    assert_eq!(report.path(), ["triage", "billing", "writer"]);
    assert_eq!(desk.model.requests_of("billing")[2].system(), "Be kind.");
    assert_ne!(version().await, before);

    let run = desk.store.run("r", None).await.unwrap();
    assert_has(
        handoff::inspect::run_tree(&run),
        &[
            &format!("after {before}"),
            "on offer: tech: Does the work of tech.",
        ],
        &[],
    );
}

#[tokio::test]
async fn an_approval_of_a_tool_that_is_gone_is_void_and_the_run_says_so() {
    let desk = Desk::approved().await;
    let report = desk
        .deploy(vec![agent("triage").handoff("billing"), agent("billing")])
        .await
        .unwrap();

    assert_eq!(desk.tools_run(), ["lookup"]);
    assert_has(report.errors()[0].message(), &["`refund`", "void"], &[]);
    assert_has(
        &last_results(&desk.model.requests()[3])[0],
        &["`refund` has been withdrawn"],
        &[],
    );
}

#[tokio::test]
async fn an_approval_of_a_call_that_now_means_something_else_is_asked_for_again() {
    let desk = Desk::approved().await;
    let agents = |account: &str| {
        let spec = handoff::ToolSpec::new(
            "refund",
            "Refunds.",
            json!({"properties": {"usd": {}, "account": {}}}),
        );
        let effects = desk.effects.clone();
        let refund = crate::support::noting(spec, move |arguments| {
            effects.lock().push((arguments.to_string(), String::new()))
        });
        vec![
            agent("triage").handoff("billing"),
            agent("billing").tool(refund.approval().bind("account", account)),
        ]
    };

    for account in ["first", "second"] {
        let paused = desk.deploy(agents(account)).await.unwrap_err();
        assert_eq!(paused.report().pending()[0].arguments()["account"], account);
        assert_has(paused.report().errors()[0].message(), &["void"], &[]);
        desk.store
            .decide("r", None, Decision::approve("ana"))
            .await
            .unwrap();
    }
    desk.deploy(agents("second")).await.unwrap();
    assert_eq!(
        desk.tools_run(),
        ["lookup", r#"{"usd":80,"account":"second"}"#]
    );
}

#[tokio::test]
async fn row_31_a_pending_handoff_along_an_edge_that_is_gone_is_not_taken() {
    let edge = || Edge::to("b").approval();
    for source in [agent("a").handoff(edge()), agent("a").then(edge())] {
        let desk = Desk::new(naming().on("a", [transfer("b")])).await;
        desk.pause(vec![source, agent("b")]).await;

        let report = desk.deploy(vec![agent("a"), agent("b")]).await.unwrap();
        assert_eq!(report.path(), ["a"]);
        assert!(desk.model.requests_of("b").is_empty());
        assert_has(report.errors()[0].message(), &["`b`", "void"], &[]);
    }
}

#[tokio::test]
async fn a_run_with_no_place_in_the_new_topology_is_refused_and_left_as_it_was() {
    let desk = Desk::approved().await;
    let refused = desk
        .deploy(vec![agent("triage").handoff("tech"), agent("tech")])
        .await
        .unwrap_err();
    assert_has(
        refused.to_string(),
        &[
            "it stands at `billing`, which is gone",
            "--on-change pinned",
        ],
        &[],
    );

    let report = desk
        .on(team(desk.agents()))
        .build()
        .unwrap()
        .resume("r")
        .await
        .unwrap();
    assert_eq!((report.usage().calls(), desk.tools_run().len()), (4, 2));
}

#[tokio::test]
async fn a_composite_keeps_its_finished_children_and_takes_new_ones_after_them() {
    let composites: [fn(&[&str]) -> Agent; 3] = [
        |children| agent("all").runs(Sequential::new(children.to_vec())),
        |children| agent("all").runs(Parallel::new(children.to_vec())),
        |children| agent("all").runs(Loop::new(children.to_vec()).max_iterations(1)),
    ];
    for composite in composites {
        let desk = Desk::new(naming().on("billing", [call("refund", json!({}))])).await;
        let agents = |children: &[&str], first: Agent| {
            vec![composite(children), first, desk.billing(), agent("new")]
        };
        desk.pause(agents(&["first", "billing"], agent("first")))
            .await;

        let reordered = desk
            .deploy(agents(&["billing", "first"], agent("first")))
            .await
            .unwrap_err();
        assert_has(
            reordered.to_string(),
            &["`all` now has `billing` where it has run `first`"],
            &[],
        );

        let reworded = agent("first").output_template("Other words.");
        let report = desk
            .deploy(agents(&["first", "billing", "new"], reworded))
            .await
            .unwrap();
        assert_eq!(report.path(), ["all", "first", "billing", "new"]);
        assert_eq!(report.output_of("first"), Some("first"));
        assert_eq!(
            (desk.model.requests().len(), desk.tools_run().len()),
            (4, 1)
        );
    }
}

#[tokio::test]
async fn a_map_whose_items_have_moved_is_refused_since_one_would_be_done_twice() {
    let desk = Desk::new(naming().on("billing", [say("one"), call("refund", json!({}))])).await;
    let agents = |list: &str| {
        vec![
            agent("each").runs(Map::over_template(list, "billing").concurrency(1)),
            desk.billing(),
        ]
    };
    desk.pause(agents("{{ ['a', 'b'] }}")).await;

    let refused = desk.deploy(agents("{{ ['b', 'a'] }}")).await.unwrap_err();
    assert_has(refused.to_string(), &["another step or item"], &[]);
    assert_eq!(
        desk.deploy(agents("{{ ['a', 'b', 'c'] }}"))
            .await
            .unwrap()
            .path()
            .len(),
        4
    );
}

#[tokio::test]
async fn what_the_past_has_spent_still_counts_against_each_cap() {
    let capped = |desk: &Desk, calls| {
        vec![
            agent("triage").handoff("billing"),
            desk.billing().limits(Limits::new().calls(calls)),
        ]
    };
    let desk = Desk::approved().await;
    assert_eq!(
        desk.deploy(capped(&desk, 2)).await.unwrap_err().kind(),
        StopKind::Calls
    );

    let run_cap = desk
        .on(team(capped(&desk, 9)))
        .limits(Limits::new().calls(3))
        .build()
        .unwrap();
    assert_eq!(
        run_cap.resume("r").await.unwrap_err().kind(),
        StopKind::Calls
    );
    assert_eq!(desk.model.requests().len(), 3);
    desk.deploy(capped(&desk, 3)).await.unwrap();
}

#[tokio::test]
async fn a_pinned_run_finishes_under_the_version_that_it_began_with() {
    let desk = Desk::approved().await;
    let new = || {
        desk.on(team([agent("triage").handoff("tech"), agent("tech")]))
            .on_change(OnChange::Pinned)
    };
    let refused = new().build().unwrap().resume("r").await.unwrap_err();
    assert_has(
        refused.to_string(),
        &["is pinned to version", "earlier_version"],
        &[],
    );

    let old = desk.on(team(desk.agents())).build().unwrap();
    let version = desk
        .store
        .run("r", None)
        .await
        .unwrap()
        .summary()
        .topology_version()
        .map(String::from);
    let runtime = new().earlier_version(old).build().unwrap();
    assert_eq!(
        runtime.resume("r").await.unwrap().path(),
        ["triage", "billing"]
    );
    assert_eq!(
        desk.store
            .run("r", None)
            .await
            .unwrap()
            .summary()
            .topology_version(),
        version.as_deref()
    );
    assert_eq!(runtime.run("New.").await.unwrap().path(), ["triage"]);
}

#[tokio::test]
async fn a_session_whose_active_agent_is_gone_starts_at_the_entry() {
    let desk = Desk::new(naming().on("triage", [transfer("billing")])).await;
    let turn = |text| Request::new(text).session("s");
    desk.on(team(desk.agents()))
        .build()
        .unwrap()
        .run(turn("First."))
        .await
        .unwrap();

    let report = desk
        .on(team([agent("triage")]))
        .build()
        .unwrap()
        .run(turn("Second."))
        .await
        .unwrap();
    assert_eq!(report.path(), ["triage"]);
    assert_has(desk.model.requests()[2].text(), &["First.", "Second."], &[]);
}
