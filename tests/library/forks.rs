//! New runs from the visits of stored ones.

use std::sync::atomic::Ordering;

use handoff::testing::{call, say, transfer};
use handoff::{Decision, Fork, Limits, PendingKind, Request, Resume, StopKind};
use serde_json::json;

use crate::support::{agent, assert_has, assert_replays, counting, go, naming, stored, team};

#[tokio::test]
async fn a_fork_keeps_the_earlier_visits_for_free_and_goes_on_with_another_topology_model_and_cap()
{
    let chain = |last: &str| team([agent("a").then("b"), agent("b").then(last), agent(last)]);
    let (builder, store) = stored(chain("c"), naming().on("a", [say("FIRST")])).await;
    let session = go().session("s").owner("ana").label("user", "7");
    builder.build().unwrap().run(session).await.unwrap();

    let other = naming();
    let builder = handoff::Runtime::builder(chain("d"))
        .model(other.clone())
        .store(store.clone());
    let runtime = builder.clone().build().unwrap();
    let fork = || Fork::new(Resume::new("r").limits(Limits::new().calls(2)), 2).run_id("f");
    for _ in 0..2 {
        let report = runtime.fork(fork()).await.unwrap();
        assert_eq!(report.path(), ["a", "b", "d"]);
        assert_eq!((report.usage().calls(), other.requests().len()), (2, 2));
        assert_replays(&builder, &report).await;
    }
    assert_has(other.requests_of("b")[0].text(), &["go", "FIRST"], &[]);

    let (original, forked) = (
        store.run("r", None).await.unwrap(),
        store.run("f", Some("ana")).await.unwrap(),
    );
    assert_eq!(
        (original.forks(), original.report().unwrap().output()),
        (&["f".to_owned()][..], "c")
    );
    let summary = forked.summary();
    assert_eq!(
        (
            summary.forked_from(),
            summary.session(),
            summary.label("user")
        ),
        (Some(("r", 2)), None, Some("7"))
    );

    // It stands by itself once its original has gone.
    store
        .prune(&handoff::store::Filter::new().session("s"))
        .await
        .unwrap();
    assert_eq!(
        runtime
            .fork(Fork::new("f", 3))
            .await
            .unwrap()
            .usage()
            .calls(),
        1
    );
}

#[tokio::test]
async fn a_tool_that_the_original_ran_waits_for_a_person_unless_it_is_repeatable() {
    let ((refund, refunds), (lookup, lookups)) =
        (counting("refund", "ok"), counting("lookup", "ok"));
    let calls = |usd: u32| {
        [
            call("lookup", json!({})),
            call("refund", json!({"usd": usd})),
            say("Done."),
        ]
    };
    let model = naming()
        .on("a", [transfer("b")])
        .on("b", [calls(5), calls(6), calls(7)].concat());
    let agents = [
        agent("a").handoff("b"),
        agent("b")
            .tool(refund.approval())
            .tool(lookup.repeatable(true)),
    ];
    let (builder, store) = stored(team(agents), model).await;
    let runtime = builder.build().unwrap();
    let runs = || {
        (
            lookups.load(Ordering::SeqCst),
            refunds.load(Ordering::SeqCst),
        )
    };

    runtime.run(go()).await.unwrap_err();
    store
        .decide("r", None, Decision::approve("ana"))
        .await
        .unwrap();
    runtime.resume("r").await.unwrap();

    let paused = runtime
        .fork(Fork::new("r", 2).run_id("f"))
        .await
        .unwrap_err();
    let item = &paused.report().pending()[0];
    assert_eq!((item.kind(), runs()), (PendingKind::Rerun, (2, 1)));
    assert_has(item.to_string(), &["run `r` has called already"], &[]);
    store
        .decide("f", None, Decision::reject("ana"))
        .await
        .unwrap();
    runtime.resume("f").await.unwrap();

    // A fork of that fork knows it too, and one approval is enough.
    let paused = runtime
        .fork(Fork::new("f", 2).run_id("g"))
        .await
        .unwrap_err();
    assert_eq!(
        (paused.report().pending()[0].kind(), runs()),
        (PendingKind::Rerun, (3, 1))
    );
    store
        .decide("g", None, Decision::approve("ana"))
        .await
        .unwrap();
    runtime.resume("g").await.unwrap();
    assert_eq!(runs(), (3, 2));
}

#[tokio::test]
async fn a_fork_that_cannot_be_made_says_why() {
    let (builder, store) = stored(team([agent("a").then("b"), agent("b")]), naming()).await;
    let runtime = builder.build().unwrap();
    runtime
        .run(Request::new("go").run_id("r").owner("ana"))
        .await
        .unwrap();

    for (fork, words) in [
        (Fork::new("r", 0), "has no visit 0"),
        (Fork::new("r", 3), "has no visit 3, since it has 2"),
        (Fork::new("other", 1), "there is no run `other`"),
        (
            Fork::new(Resume::new("r").owner("eve"), 1),
            "there is no run `r`",
        ),
        (Fork::new("r", 1).run_id("r"), "there is a run `r` already"),
        (Fork::new("r", 1).run_id("a\nb"), "id cannot be stored"),
    ] {
        assert_has(
            runtime.fork(fork).await.unwrap_err().to_string(),
            &[words],
            &[],
        );
    }
    assert!(store.run("r", None).await.unwrap().forks().is_empty());

    let without = handoff::Runtime::builder(team([agent("a")]))
        .model(naming())
        .store(store)
        .build()
        .unwrap();
    let refused = without.fork(Fork::new("r", 2)).await.unwrap_err();
    assert_eq!(refused.kind(), StopKind::Diverged);
    assert_has(
        refused.to_string(),
        &["`b`, which is gone", "fork at an earlier visit"],
        &[],
    );
}

#[tokio::test]
async fn a_fork_of_a_turn_knows_its_session_and_is_erased_with_it() {
    let topology = team([agent("a").output_template("In {{ session }}.")]);
    let (builder, store) = stored(topology, naming()).await;
    let runtime = builder.build().unwrap();
    let turn = |text| Request::new(text).owner("acme").session("s");
    runtime
        .run(turn("SECRET").label("user", "17"))
        .await
        .unwrap();
    runtime.run(turn("More.").run_id("r")).await.unwrap();

    let fork = runtime.fork(Fork::new("r", 1).run_id("f")).await.unwrap();
    assert_eq!(fork.output(), "In s.");
    runtime.fork(Fork::new("f", 1).run_id("g")).await.unwrap();

    assert_eq!(store.erase_labelled("acme", "user", "17").await.unwrap(), 4);
    assert!(store.run("g", None).await.unwrap().summary().is_erased());
}
