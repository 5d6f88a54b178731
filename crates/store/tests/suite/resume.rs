use std::time::Duration;

use handoff_runtime::testing::{ScriptedModel, say, transfer};
use handoff_runtime::{
    Decision, Edge, Limits, ModelError, ModelErrorKind, OnError, OnOverflow, Parallel, Request,
    Resume, RunStatus, SoftLanding, StopKind, tool,
};
use serde_json::json;

use crate::support::{Count, Place, agent, assert_says, builder, calls, naming, until};

on_both!(
    a_raised_cap_goes_on_from_the_stop_and_the_requests_own_cap_stays_until_replaced,
    a_failed_call_is_made_again_and_a_failure_that_was_carried_past_is_not,
    a_tool_of_unknown_outcome_is_rerun_only_if_repeatable_or_approved,
    a_change_to_what_has_happened_is_refused_by_name_and_one_to_what_has_not_is_taken,
    a_landing_and_an_overflow_are_recalled_as_they_happened,
    a_replay_needs_no_model_and_names_the_first_difference,
    the_same_request_under_one_id_is_paid_for_once_and_another_is_refused,
    two_processes_never_drive_one_run_and_a_fenced_out_one_writes_nothing,
    no_call_is_sent_that_could_not_be_journaled,
    a_journal_grows_with_what_was_said,
    a_raised_depth_cap_and_an_overflow_that_made_no_room_are_resumed,
    an_agents_time_carries_on,
);

fn go() -> Request {
    Request::new("go").run_id("r")
}

fn chain() -> [handoff_runtime::Agent; 3] {
    [agent("a").then("b"), agent("b").then("c"), agent("c")]
}

fn refusal() -> ModelError {
    ModelError::new(ModelErrorKind::Rejected, "no")
}

async fn a_raised_cap_goes_on_from_the_stop_and_the_requests_own_cap_stays_until_replaced(
    place: Place,
) {
    let model = naming();
    let runtime = place.runtime(chain(), &model).await;
    assert_eq!(
        runtime
            .run(go().limits(Limits::new().calls(1)))
            .await
            .unwrap_err()
            .kind(),
        StopKind::Calls
    );
    assert_eq!(
        (
            runtime.resume("r").await.unwrap_err().kind(),
            model.requests().len()
        ),
        (StopKind::Calls, 1)
    );
    let raised = |calls| Resume::new("r").limits(Limits::new().calls(calls));
    assert_eq!(
        runtime
            .resume(raised(2))
            .await
            .unwrap_err()
            .report()
            .usage()
            .calls(),
        2
    );
    assert_eq!(
        runtime
            .resume("r")
            .await
            .unwrap_err()
            .report()
            .usage()
            .calls(),
        2
    );
    let report = runtime.resume(raised(3)).await.unwrap();
    assert_eq!(
        (
            report.output(),
            report.usage().calls(),
            model.requests().len()
        ),
        ("c", 3, 3)
    );
    assert_eq!(
        runtime
            .resume(Resume::new("r").owner("eve"))
            .await
            .unwrap_err()
            .kind(),
        StopKind::Invalid
    );
}

async fn a_failed_call_is_made_again_and_a_failure_that_was_carried_past_is_not(place: Place) {
    let panel = agent("panel")
        .runs(Parallel::new([agent("x"), agent("y")]).on_error(OnError::Continue))
        .then("z");
    let model = naming().fail("x", refusal()).fail("z", refusal());
    let runtime = place.runtime([panel, agent("z")], &model).await;
    assert_eq!(
        runtime.run(go()).await.unwrap_err().kind(),
        StopKind::Provider
    );
    let report = runtime.resume("r").await.unwrap();
    assert_eq!(
        (
            report.output(),
            report.errors().len(),
            report.usage().calls()
        ),
        ("z", 1, 4)
    );
    assert_eq!(
        ["x", "y", "z"].map(|agent| model.requests_of(agent).len()),
        [1, 1, 2]
    );
}

async fn a_tool_of_unknown_outcome_is_rerun_only_if_repeatable_or_approved(place: Place) {
    for (id, is_repeatable, runs, told) in [
        ("safe", true, 2, "done"),
        ("unsafe", false, 1, "may or may not have taken effect"),
    ] {
        let (count, model) = (
            Count::default(),
            naming()
                .on("a", [transfer("b")])
                .on("b", [calls(&[("send_mail", "{}")])]),
        );
        let agents = [
            agent("a").handoff(Edge::to("b").returns()),
            agent("b").tool(count.tool("send_mail", 1).repeatable(is_repeatable)),
        ];
        let runtime = place.runtime(agents, &model).await;
        tokio::select! {
            _ = runtime.run(go().run_id(id)) => unreachable!(),
            () = until(async || count.get() == 1) => {}
        }
        if !is_repeatable {
            let paused = runtime.resume(id).await.unwrap_err();
            assert_says(
                &paused.report().pending()[0],
                "`b` called `send_mail`, and nobody knows",
            );
            place
                .open()
                .await
                .decide(id, None, Decision::reject("ana"))
                .await
                .unwrap();
        }
        assert_eq!(
            (runtime.resume(id).await.unwrap().output(), count.get()),
            ("a", runs)
        );
        assert_says(model.requests_of("b")[1].text(), told);
    }
}

async fn a_change_to_what_has_happened_is_refused_by_name_and_one_to_what_has_not_is_taken(
    place: Place,
) {
    let model = naming().on("a", [transfer("b")]);
    let (a, b, c) = (
        || agent("a").handoff("b"),
        || agent("b").then("c"),
        || agent("c"),
    );
    place
        .capped([a(), b(), c()], &model, Limits::new().calls(2))
        .await
        .run(go())
        .await
        .unwrap_err();
    for (agents, words) in [
        (
            [agent("a").handoff("c"), b(), c()],
            "`a` is no longer offered the handoff to `b`",
        ),
        (
            [a().handoff("c"), b(), c()],
            "`a` is now offered the handoff to `c`",
        ),
        (
            [a(), b().instructions("New."), c()],
            "the instructions of `b` have changed",
        ),
        ([a(), agent("b"), c()], "no longer comes to a visit to `c`"),
        (
            [a(), agent("b").then("d"), agent("d")],
            "now comes to a visit to `d`, where it came to a visit to `c`",
        ),
        (
            [
                agent("a").handoff(Edge::to("b").context(handoff_runtime::ContextPolicy::Input)),
                b(),
                c(),
            ],
            "`b` is now shown",
        ),
    ] {
        let refused = place
            .runtime(agents, &model)
            .await
            .resume("r")
            .await
            .unwrap_err();
        assert_eq!(
            (refused.kind(), model.requests().len()),
            (StopKind::Diverged, 2)
        );
        assert_says(refused, words);
        assert_eq!(
            place
                .open()
                .await
                .run("r", None)
                .await
                .unwrap()
                .summary()
                .status(),
            RunStatus::Stopped
        );
    }
    place
        .runtime([a(), b(), c().instructions("New.")], &model)
        .await
        .resume("r")
        .await
        .unwrap();
    assert_eq!(model.requests_of("c")[0].system(), "New.");
}

async fn a_landing_and_an_overflow_are_recalled_as_they_happened(place: Place) {
    let overflow = ModelError::new(ModelErrorKind::ContextOverflow, "too long");
    let model = naming()
        .on("a", [say("x".repeat(500))])
        .fail("b", overflow)
        .fail("c", refusal());
    let agents = || {
        let landing = agent("a").tool(Count::default().tool("t", 0)).then("b");
        [
            landing,
            agent("b").on_overflow(OnOverflow::DropOldest).then("c"),
            agent("c"),
        ]
    };
    let tight = Limits::new()
        .calls(50)
        .soft_landing(SoftLanding::answer().at(0.0));
    assert_eq!(
        place
            .capped(agents(), &model, tight)
            .await
            .run(go())
            .await
            .unwrap_err()
            .kind(),
        StopKind::Provider
    );
    let report = place
        .runtime(agents(), &model)
        .await
        .resume("r")
        .await
        .unwrap();
    assert_eq!(
        (report.degraded(), model.requests().len()),
        (&[StopKind::Calls, StopKind::ContextOverflow][..], 5)
    );
}

async fn a_replay_needs_no_model_and_names_the_first_difference(place: Place) {
    let (count, store) = (Count::default(), place.open().await);
    let a = || agent("a").tool(count.tool("t", 0));
    let model = naming().on("a", [calls(&[("t", r#"{"n":0.1}"#)])]);
    let report = place.runtime([a()], &model).await.run(go()).await.unwrap();
    let replay = |agents: Vec<_>| builder(agents).store(store.clone()).replay("r");
    assert_eq!(
        (json!(replay(vec![a()]).await.unwrap()), count.get()),
        (json!(report), 1)
    );
    for (agents, words) in [
        (vec![agent("a")], "no longer offered the tool `t`"),
        (
            vec![a().then("b"), agent("b")],
            "now goes on to a model call of `b`",
        ),
        (
            vec![a().output_template("{{ output }}!")],
            "the answer is now `a!`, where it was `a`",
        ),
    ] {
        let diverged = replay(agents).await.unwrap_err();
        assert_eq!(diverged.kind(), StopKind::Diverged);
        assert_says(diverged, words);
    }
    let stopped = place
        .capped(chain(), &model, Limits::new().calls(1))
        .await
        .run(go().run_id("s"))
        .await
        .unwrap_err();
    assert_eq!(
        json!(
            builder(chain())
                .store(store)
                .replay("s")
                .await
                .unwrap_err()
                .report()
        ),
        json!(stopped.report())
    );
}

async fn the_same_request_under_one_id_is_paid_for_once_and_another_is_refused(place: Place) {
    let model = naming().latency(Duration::from_millis(5));
    let (one, two) = (
        place.runtime(chain(), &model).await,
        place.runtime(chain(), &model).await,
    );
    let (first, second) = tokio::join!(one.run(go()), two.run(go()));
    let (first, second) = (first.unwrap(), second.unwrap());
    assert_eq!(
        (json!(first), first.turn(), model.requests().len()),
        (json!(second), second.turn(), 3)
    );
    for other in [
        Request::new("other").run_id("r"),
        go().var("n", 1),
        go().owner("eve"),
    ] {
        assert_says(
            one.run(other).await.unwrap_err(),
            "there is a run `r` already, of another request",
        );
    }
    assert_says(
        one.run(go().run_id("a\0")).await.unwrap_err(),
        "cannot be stored",
    );
    assert_says(
        one.resume("nowhere\0").await.unwrap_err(),
        "there is no run",
    );
}

async fn two_processes_never_drive_one_run_and_a_fenced_out_one_writes_nothing(place: Place) {
    let (thaw, count) = (
        std::sync::Arc::new(tokio::sync::Notify::new()),
        Count::default(),
    );
    let (frozen, runs) = (thaw.clone(), count.clone());
    let slow = tool("slow", "", move |_, (): ()| {
        let (frozen, is_first) = (frozen.clone(), runs.add() == 1);
        async move {
            Ok(if is_first {
                frozen.notified().await;
                "STALE"
            } else {
                "fresh"
            })
        }
    });
    let (a, model) = (
        agent("a").tool(slow.repeatable(true)),
        naming().on("a", [calls(&[("slow", "{}")])]),
    );
    let first = place.runtime([a.clone()], &model).await.run(go()).detach();
    until(async || count.get() == 1).await;
    let mut second = place.runtime([a], &model).await.resume("r");
    assert!(
        tokio::time::timeout(Duration::from_millis(300), &mut second)
            .await
            .is_err()
            && count.get() == 1
    );

    place.expire_leases().await;
    assert_eq!(second.await.unwrap().output(), "a");
    thaw.notify_one();
    assert_says(first.await.unwrap_err(), "taken over by another process");
    assert_eq!(
        place
            .open()
            .await
            .run("r", None)
            .await
            .unwrap()
            .summary()
            .status(),
        RunStatus::Completed
    );
    assert!(model.requests().len() == 2 && !place.content().await.contains("STALE"));
}

async fn no_call_is_sent_that_could_not_be_journaled(place: Place) {
    let model = ScriptedModel::new();
    let runtime = place.runtime(chain(), &model).await;
    place.execute("DROP TABLE handoff_steps").await;
    let failed = runtime.run(go()).await.unwrap_err();
    assert_eq!(
        (
            failed.kind(),
            model.requests().len(),
            failed.report().usage().calls()
        ),
        (StopKind::Store, 0, 0)
    );
    assert_says(failed, "is damaged");
}

async fn a_journal_grows_with_what_was_said(place: Place) {
    let (model, mut sizes) = (
        ScriptedModel::new().otherwise(|request| Ok(say(request.agent().repeat(300)))),
        vec![0],
    );
    for hops in [10, 100] {
        let linked =
            (1..hops).map(|at| agent(&format!("a{at:03}")).then(format!("a{:03}", at + 1)));
        place
            .runtime(linked.chain([agent(&format!("a{hops:03}"))]), &model)
            .await
            .run("go")
            .await
            .unwrap();
        sizes.push(place.content().await.len() - sizes.iter().sum::<usize>());
    }
    assert!(sizes[2] < 11 * sizes[1], "{sizes:?}");
}

async fn a_raised_depth_cap_and_an_overflow_that_made_no_room_are_resumed(place: Place) {
    let model = naming().fail(
        "a",
        ModelError::new(ModelErrorKind::ContextOverflow, "too long"),
    );
    let a = agent("a")
        .on_overflow(OnOverflow::DropOldest)
        .handoff("c")
        .then("b");
    let runtime = place.runtime([a, agent("b"), agent("c")], &model).await;
    assert_eq!(
        runtime
            .run(go().limits(Limits::new().depth(0)))
            .await
            .unwrap_err()
            .kind(),
        StopKind::ContextOverflow
    );
    assert_eq!(
        runtime.resume("r").await.unwrap_err().kind(),
        StopKind::Depth
    );
    assert_eq!(
        runtime
            .resume(Resume::new("r").limits(Limits::new().depth(1)))
            .await
            .unwrap()
            .output(),
        "b"
    );
}

async fn an_agents_time_carries_on(place: Place) {
    let model = naming()
        .latency(Duration::from_millis(100))
        .on("a", [calls(&[("t", "{}")])]);
    let a = |limits| {
        [agent("a")
            .tool(Count::default().tool("t", 0).approval())
            .limits(limits)]
    };
    place
        .runtime(a(Limits::new()), &model)
        .await
        .run(go())
        .await
        .unwrap_err();
    place
        .open()
        .await
        .decide("r", None, Decision::approve("ana"))
        .await
        .unwrap();
    let stopped = place
        .runtime(a(Limits::new().time(Duration::from_millis(90))), &model)
        .await
        .resume("r")
        .await;
    assert_eq!(
        (stopped.unwrap_err().kind(), model.requests().len()),
        (StopKind::Time, 1)
    );
}
