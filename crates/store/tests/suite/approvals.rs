use handoff_runtime::testing::{say, transfer};
use handoff_runtime::{
    Decision, Edge, Orchestrator, Request, Resume, Status, Step, StopKind, tool,
};

use crate::support::{Count, Place, agent, assert_says, builder, calls, naming};

on_both!(
    a_refund_beside_a_handoff_pauses_with_its_agent_active_and_each_decision_holds_across_a_restart,
    approval_can_depend_on_the_arguments_and_a_broken_condition_asks,
    a_rejected_edge_leaves_control_where_it_is,
    an_edge_removed_during_a_pause_is_never_taken,
    siblings_carry_on_past_a_pause_and_items_are_decided_one_at_a_time,
    an_edges_condition_is_asked_once_and_inheritance_never_drops_an_approval,
    a_resume_that_lacks_a_dependency_does_not_use_up_the_approved_call,
);

fn go(id: &str) -> Request {
    Request::new("go").run_id(id)
}

async fn a_refund_beside_a_handoff_pauses_with_its_agent_active_and_each_decision_holds_across_a_restart(
    place: Place,
) {
    let (refund, handoff) = (("refund", r#"{"usd":80}"#), ("transfer_to_b", "{}"));
    for (id, decision, reply, refunds, told) in [
        (
            "yes",
            Decision::approve("ana"),
            [refund, handoff],
            1,
            "returned: done",
        ),
        (
            "no",
            Decision::reject("ana").because("Too much."),
            [handoff, refund],
            0,
            "a person rejected it. Their reason: Too much.",
        ),
    ] {
        let (count, model) = (Count::default(), naming().on("a", [calls(&reply)]));
        let agents = || {
            [
                agent("a")
                    .tool(count.tool("refund", 0).approval())
                    .handoff("b"),
                agent("b"),
            ]
        };
        let paused = place
            .runtime(agents(), &model)
            .await
            .run(go(id))
            .await
            .unwrap_err();
        let report = paused.report();
        assert_eq!(
            (
                report.status(),
                report.agent(),
                report.path().len(),
                count.get()
            ),
            (Status::Paused, Some("a"), 1, 0)
        );
        assert_eq!(
            report.pending()[0].to_string(),
            r#"`a` wants to call `refund` with {"usd":80}"#
        );
        assert_eq!(
            place
                .runtime(agents(), &model)
                .await
                .resume(id)
                .await
                .unwrap_err()
                .report()
                .pending(),
            report.pending()
        );

        let store = place.open().await;
        assert_eq!(
            store.decide(id, None, decision.clone()).await.unwrap(),
            report.pending()
        );
        assert_says(
            store
                .decide(id, None, Decision::approve("bo"))
                .await
                .unwrap_err(),
            &format!("already {decision}"),
        );
        assert_eq!(
            (
                place
                    .runtime(agents(), &model)
                    .await
                    .resume(id)
                    .await
                    .unwrap()
                    .output(),
                count.get()
            ),
            ("b", refunds)
        );
        assert_says(model.requests_of("b")[0].text(), told);
        assert_eq!(
            (
                model.requests().len(),
                store
                    .run(id, None)
                    .await
                    .unwrap()
                    .decisions()
                    .next()
                    .unwrap()
                    .1
            ),
            (2, &decision)
        );
    }
}

async fn approval_can_depend_on_the_arguments_and_a_broken_condition_asks(place: Place) {
    let count = Count::default();
    let by_closure = count
        .tool("refund", 0)
        .approval_when(|_, arguments| arguments["usd"].as_f64().unwrap() > 50.0);
    for refund in [
        by_closure,
        count
            .tool("refund", 0)
            .approval_template("{{ arguments.usd > 50 }}"),
    ] {
        let model = naming().on(
            "a",
            [calls(&[
                ("refund", r#"{"usd":50}"#),
                ("refund", r#"{"usd":51}"#),
                ("refund", "{}"),
            ])],
        );
        let paused = place
            .runtime([agent("a").tool(refund)], &model)
            .await
            .run("go")
            .await
            .unwrap_err();
        let asked: Vec<String> = paused
            .report()
            .pending()
            .iter()
            .map(|item| item.arguments().to_string())
            .collect();
        assert_eq!(asked, [r#"{"usd":51}"#, "{}"]);
    }
    assert_eq!(count.get(), 2);
    let storeless = builder([agent("a").tool(count.tool("refund", 0).approval())])
        .model(naming())
        .build();
    assert_says(
        storeless.unwrap_err(),
        "`a` can pause for approval, and there is no store",
    );
}

async fn a_rejected_edge_leaves_control_where_it_is(place: Place) {
    let model = naming().on("a", [transfer("b"), say("I will do it myself.")]);
    let a = agent("a")
        .handoff(Edge::to("b").approval())
        .then(Edge::to("c").approval());
    let (runtime, store) = (
        place.runtime([a, agent("b"), agent("c")], &model).await,
        place.open().await,
    );
    let mut ending = runtime.run(go("r")).await;
    for target in ["b", "c"] {
        assert_eq!(ending.unwrap_err().report().pending()[0].name(), target);
        store
            .decide("r", None, Decision::reject("ana"))
            .await
            .unwrap();
        ending = runtime.resume("r").await;
    }
    let report = ending.unwrap();
    assert_eq!(
        (report.output(), report.path().len(), report.degraded()),
        ("I will do it myself.", 1, &[StopKind::Approval][..])
    );
}

async fn an_edge_removed_during_a_pause_is_never_taken(place: Place) {
    let edge = || Edge::to("b").approval();
    for (id, a, model) in [
        (
            "chosen",
            agent("a").handoff(edge()),
            naming().on("a", [transfer("b")]),
        ),
        ("fixed", agent("a").then(edge()), naming()),
    ] {
        place
            .runtime([a.clone(), agent("b")], &model)
            .await
            .run(go(id))
            .await
            .unwrap_err();
        place
            .open()
            .await
            .decide(id, None, Decision::approve("ana"))
            .await
            .unwrap();
        let refused = place
            .runtime([agent("a"), agent("b")], &model)
            .await
            .resume(id)
            .await
            .unwrap_err();
        assert_eq!(
            (refused.kind(), model.requests_of("b").len()),
            (StopKind::Diverged, 0)
        );
        assert_says(refused, "`b`");
        assert_eq!(
            place
                .runtime([a, agent("b")], &model)
                .await
                .resume(id)
                .await
                .unwrap()
                .output(),
            "b"
        );
    }
}

async fn siblings_carry_on_past_a_pause_and_items_are_decided_one_at_a_time(place: Place) {
    let (count, store) = (Count::default(), place.open().await);
    let step = |name| Step::new(name, agent(name).tool(count.tool("t", 0).approval()));
    let steps = Orchestrator::new([step("x"), step("y"), step("free"), step("last").after("x")]);
    let model = naming()
        .on("x", [calls(&[("t", "{}")])])
        .on("y", [calls(&[("t", "{}")])]);
    let runtime = place.runtime([agent("all").runs(steps)], &model).await;
    let paused = runtime.run(go("r")).await.unwrap_err().report().clone();
    assert_eq!(
        (
            paused.pending().len(),
            paused.output_of("free"),
            model.requests_of("last").len()
        ),
        (2, Some("free"), 0)
    );

    assert_says(
        store
            .decide("r", Some("nope"), Decision::approve("ana"))
            .await
            .unwrap_err(),
        paused.pending()[1].id(),
    );
    store
        .decide(
            "r",
            Some(paused.pending()[0].id()),
            Decision::approve("ana"),
        )
        .await
        .unwrap();
    let again = runtime.resume("r").await.unwrap_err().report().clone();
    assert_eq!(
        (again.pending(), again.output_of("last"), count.get()),
        (&paused.pending()[1..], Some("last"), 1)
    );
    store
        .decide("r", None, Decision::approve("ana"))
        .await
        .unwrap();
    assert_eq!(
        (
            runtime.resume("r").await.unwrap().usage().calls(),
            count.get()
        ),
        (6, 2)
    );
}

async fn an_edges_condition_is_asked_once_and_inheritance_never_drops_an_approval(place: Place) {
    let (asked, store) = (Count::default(), place.open().await);
    let agents = [
        agent("a").then(Edge::to("b").approval_when(move |_, _| asked.add() > 1)),
        agent("b"),
    ];
    place
        .runtime(agents.clone(), &naming())
        .await
        .run(go("r"))
        .await
        .unwrap();
    builder(agents).store(store).replay("r").await.unwrap();

    let parent = |name, tool| {
        agent(name)
            .tool(tool)
            .runs(handoff_runtime::Sequential::new(["child"]))
    };
    let (tool, child) = (
        Count::default().tool("t", 0),
        agent("child").inherits(handoff_runtime::Inherit::Tools),
    );
    let both = handoff_runtime::Topology::linear([
        parent("p", tool.clone()),
        parent("q", tool.approval()),
        child,
    ]);
    assert_says(both.unwrap_err(), "which differ");
}

async fn a_resume_that_lacks_a_dependency_does_not_use_up_the_approved_call(place: Place) {
    let refund = tool("refund", "Refunds.", async |context, (): ()| {
        Ok(*context.dep::<&str>()?)
    });
    let model = naming().on("a", [calls(&[("refund", "{}")])]);
    let runtime = place
        .runtime(
            [agent("a").tool(refund.approval().repeatable(true))],
            &model,
        )
        .await;
    runtime.run(go("r").dep("paid")).await.unwrap_err();
    place
        .open()
        .await
        .decide("r", None, Decision::approve("bo"))
        .await
        .unwrap();
    let failed = runtime.resume("r").await.unwrap_err();
    assert_eq!(
        (failed.kind(), model.requests().len()),
        (StopKind::Topology, 1)
    );
    assert_says(
        failed,
        "the tool `refund` cannot run: there is no dependency of type `&str`",
    );
    runtime.resume(Resume::new("r").dep("paid")).await.unwrap();
    assert_says(model.requests()[1].text(), "paid");
}
