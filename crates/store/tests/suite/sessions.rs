use std::time::Duration;

use handoff_runtime::internal::store::Backend;
use handoff_runtime::testing::{call, say, transfer};
use handoff_runtime::{BoxError, Context, Hook, Tool, ToolConfig, ToolOutput, ToolSpec};
use handoff_runtime::{
    Edge, Fork, HistoryLimit, Limits, ModelError, ModelErrorKind, NextTurn, Part, Request, Runtime,
    Topology,
};
use handoff_store::Filter;
use serde_json::{Value, json};

use crate::support::{Count, Place, agent, assert_says, naming, until};

on_both!(
    the_active_agent_and_the_conversation_outlive_the_process_and_are_their_owners_alone,
    turns_take_place_one_at_a_time_and_one_without_an_answer_is_left_out,
    an_attachment_is_stored_once,
    row_49_the_next_turn_sees_what_the_tools_of_a_cut_turn_did,
    what_a_model_was_not_to_see_or_has_refused_stays_out_of_a_cut_turn,
    a_turn_reads_only_its_sessions_era_and_an_old_era_goes_with_its_runs,
    a_fork_has_its_own_copy_of_what_it_needs_and_no_more,
);

fn turn(text: &str) -> Request {
    Request::new(text).owner("ana").session("s")
}

async fn the_active_agent_and_the_conversation_outlive_the_process_and_are_their_owners_alone(
    place: Place,
) {
    let agents = || [agent("a").handoff("b"), agent("b")];
    let model = naming()
        .on("a", [transfer("b")])
        .on("b", [say("Which order?")]);
    place
        .runtime(agents(), &model)
        .await
        .run(turn("Refund me."))
        .await
        .unwrap();
    assert_eq!(
        place
            .runtime(agents(), &model)
            .await
            .run(turn("1234"))
            .await
            .unwrap()
            .path()
            .to_string(),
        "b"
    );
    assert_eq!(
        model.requests_of("b")[1].text(),
        "Refund me.\nWhich order?\n1234"
    );

    place
        .runtime(agents(), &model)
        .await
        .run(turn("Hello.").owner("eve"))
        .await
        .unwrap();
    assert_eq!(model.requests_of("a")[1].text(), "Hello.");
    let afresh = Topology::builder()
        .agents(agents())
        .next_turn(NextTurn::Entry)
        .build()
        .unwrap();
    let afresh = Runtime::builder(afresh)
        .model(model.clone())
        .store(place.open().await)
        .build()
        .unwrap();
    assert_eq!(
        afresh.run(turn("More.")).await.unwrap().path().to_string(),
        "a"
    );
    assert_says(model.requests_of("a")[2].text(), "1234");
}

async fn turns_take_place_one_at_a_time_and_one_without_an_answer_is_left_out(place: Place) {
    let model = naming().latency(Duration::from_millis(20));
    let (one, two) = (
        place.runtime([agent("a")], &model).await,
        place.runtime([agent("a")], &model).await,
    );
    let (first, second) = tokio::join!(one.run(turn("X")), two.run(turn("X")));
    first.and(second).unwrap();
    one.run(turn("LOST").run_id("lost").limits(Limits::new().calls(0)))
        .await
        .unwrap_err();
    one.run(turn("Y")).await.unwrap();
    assert_eq!(model.requests()[2].text(), "X\na\nX\na\nY");
    assert_says(
        one.resume("lost").await.unwrap_err(),
        "session `s` has gone on",
    );

    let asking = place
        .runtime(
            [agent("a").then(Edge::to("b").approval()), agent("b")],
            &model,
        )
        .await;
    asking.run(turn("Z").run_id("paused")).await.unwrap_err();
    assert_says(
        one.run(turn("W")).await.unwrap_err(),
        "has a turn that is paused, run `paused`",
    );
}

async fn an_attachment_is_stored_once(place: Place) {
    let (model, picture) = (naming(), Part::image("image/png", [7; 300_000]));
    let runtime = place
        .runtime([agent("a").then("b"), agent("b")], &model)
        .await;
    for request in [
        turn("One."),
        turn("Two."),
        Request::new("Apart.").owner("ana"),
    ] {
        runtime.run(request.part(picture.clone())).await.unwrap();
    }
    runtime.run(turn("Three.")).await.unwrap();
    let handoff_runtime::Message::User(parts) = &model.requests()[7].messages()[0].clone() else {
        panic!()
    };
    assert_eq!(parts[1], picture);
    assert!((400_000..450_000).contains(&place.content().await.len()));
}

async fn row_49_the_next_turn_sees_what_the_tools_of_a_cut_turn_did(place: Place) {
    for how in ["cap", "failure", "drop", "death", "cancel"] {
        let (refunds, waits) = (Count::default(), Count::default());
        let billing = agent("b")
            .tool(refunds.tool("refund", 0))
            .tool(waits.tool("wait", 1));
        let agents = || {
            [
                agent("a").handoff(Edge::to("b").returns()),
                billing.clone().tool(refunds.tool("mail", 0).approval()),
            ]
        };
        let mut model = naming()
            .on("a", [transfer("b")])
            .on("b", [call("refund", json!({"usd": 80}))]);
        model = match how {
            "failure" => model.fail("b", ModelError::new(ModelErrorKind::Auth, "no")),
            "cancel" => model.on("b", [call("mail", json!({}))]),
            _ => model.on("b", [call("wait", json!({}))]),
        };
        let calls = if how == "cap" { 2 } else { 9 };
        let request = Request::new("Refund me.")
            .session(how)
            .run_id(how)
            .limits(Limits::new().calls(calls));
        let mut first = place.runtime(agents(), &model).await.run(request);

        tokio::select! {
            ended = &mut first => assert!(ended.is_err()),
            () = until(async || waits.get() == 1) => {}
        }
        match how {
            "death" => place.expire_leases().await,
            "cancel" => _ = place.open().await.cancel(how).await.unwrap(),
            _ => drop(first),
        }

        let next = place.runtime(agents(), &model).await;
        for text in ["Try again.", "Thanks."] {
            next.run(Request::new(text).session(how)).await.unwrap();
            let shown = model.requests_of("a").last().unwrap().text();
            for words in [
                "Refund me.",
                "cut short",
                r#"refund({"usd":80}) succeeded"#,
                "Try again.",
            ] {
                assert_eq!(shown.matches(words).count(), 1, "{how}: {words} in {shown}");
            }
            assert_eq!(
                shown.contains("wait({}) did not finish"),
                matches!(how, "drop" | "death"),
                "{how}"
            );
            // A delegate's results stay with it, as they do in a turn that completes.
            assert!(!shown.contains("mail") && !shown.contains("done"), "{how}");
        }
    }
}

async fn what_a_model_was_not_to_see_or_has_refused_stays_out_of_a_cut_turn(place: Place) {
    struct Refund;
    impl Tool for Refund {
        fn spec(&self) -> ToolSpec {
            ToolSpec::new("refund", "Refunds.", json!({"properties": {"account": {}}}))
        }

        async fn call(&self, _: Context, arguments: Value) -> Result<ToolOutput, BoxError> {
            Ok(ToolOutput::text(arguments.to_string()))
        }
    }
    struct Redacting;
    impl Hook for Redacting {
        async fn after_tool(
            &self,
            _: &Context,
            _: &str,
            _: &Value,
            output: &mut ToolOutput,
        ) -> Result<(), BoxError> {
            *output = ToolOutput::text("REDACTED");
            Ok(())
        }
    }

    for kind in [
        ModelErrorKind::Auth,
        ModelErrorKind::Refusal,
        ModelErrorKind::Rejected,
    ] {
        let (refund, session) = (ToolConfig::new(Refund), format!("{kind:?}"));
        let desk = agent("a")
            .tool(refund.bind("account", "SECRET"))
            .hook(Redacting);
        let model = naming()
            .on("a", [call("refund", json!({}))])
            .fail("a", ModelError::new(kind, "no"));
        let runtime = place.runtime([desk], &model).await;

        runtime
            .run(Request::new("MESSAGE").session(&session))
            .await
            .unwrap_err();
        runtime
            .run(Request::new("Again.").session(&session))
            .await
            .unwrap();
        let shown = model.requests()[2].text();
        assert_says(&shown, "refund({}) succeeded");
        let is_kept = kind == ModelErrorKind::Auth;
        assert_eq!(
            ["MESSAGE", "REDACTED", "SECRET"].map(|words| shown.contains(words)),
            [is_kept, is_kept, false]
        );
    }
}

async fn a_turn_reads_only_its_sessions_era_and_an_old_era_goes_with_its_runs(place: Place) {
    let model = naming();
    let runtime = place
        .runtime([agent("a").history(HistoryLimit::new(500))], &model)
        .await;
    let picture = Part::image("image/png", [7; 3000]);
    runtime
        .run(turn("OLDEST").part(picture).label("age", "old"))
        .await
        .unwrap();
    for number in 0..60 {
        let age = if number < 50 { "old" } else { "new" };
        let request = turn(&format!("<{number}> {}", "word ".repeat(50))).label("age", age);
        runtime
            .run(request.run_id(&number.to_string()))
            .await
            .unwrap();
    }

    let store = place.open().await;
    let pieces = async |run: &str| {
        store
            .read(run.into(), None)
            .await
            .unwrap()
            .content
            .pieces
            .len()
    };
    assert!(pieces("55").await < 2 * pieces("10").await);
    assert!(place.content().await.contains("OLDEST"));

    store
        .prune(&Filter::new().label("age", "old"))
        .await
        .unwrap();
    assert!(!place.content().await.contains("OLDEST"));
    assert_eq!(place.count("handoff_blobs").await, 0);
    runtime.run(turn("Last.")).await.unwrap();
    assert_says(model.requests().last().unwrap().text(), "<59>");

    // This one leaves an era that no run has used.
    runtime.run(turn(&"word ".repeat(500))).await.unwrap();
    store.erase("ana").await.unwrap();
    assert_eq!(
        place.count("handoff_pieces").await + place.count("handoff_sessions").await,
        0
    );
}

async fn a_fork_has_its_own_copy_of_what_it_needs_and_no_more(place: Place) {
    let model = naming();
    let runtime = place
        .runtime([agent("a").then("b"), agent("b")], &model)
        .await;
    let picture = Part::image("image/png", [7; 3000]);
    for request in [
        turn("EARLIER").part(picture),
        turn("Now.").run_id("r"),
        turn("LATER"),
    ] {
        runtime.run(request).await.unwrap();
    }
    runtime.fork(Fork::new("r", 2).run_id("f")).await.unwrap();
    assert_eq!(
        model.requests()[6].messages(),
        model.requests()[3].messages()
    );

    let store = place.open().await;
    assert_eq!(store.run("r", None).await.unwrap().forks(), ["f"]);
    store.prune(&Filter::new().session("s")).await.unwrap();
    let content = place.content().await;
    assert!(content.contains("EARLIER") && !content.contains("LATER"));
    runtime.fork(Fork::new("f", 1)).await.unwrap();
}
