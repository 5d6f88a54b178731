//! Requests, contexts, edges' rules, tools, conversations and the run's handle.

use std::sync::Arc;
use std::time::Duration;

use handoff::model::Message;
use handoff::testing::{ScriptedModel, call, say, transfer, transfer_with};
use handoff::{
    ContextPolicy, DraftOutcome, Edge, Entry, Event, History, Limits, NextTurn, Part, Request,
    Runtime, Status, StopKind, Topology, Withheld, tool,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use crate::support::{
    MODES, Mode, agent, always, ask, assert_has, calls, counting, events_of, last_results, runtime,
    tool_names,
};

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Refund {
    /// In whole dollars.
    amount: u32,
}

#[tokio::test]
async fn a_model_learns_only_its_successors_descriptions() {
    let model = ScriptedModel::new().on("a", [say("A")]);
    let agents = [
        agent("a")
            .instructions("Be brief.")
            .handoff("b")
            .handoff(Edge::to("c").description("Only for C.")),
        agent("b").instructions("SECRET").handoff("far"),
        agent("c"),
        agent("far"),
    ];
    ask(agents, &model).await.unwrap();
    let request = &model.requests()[0];
    let offered: Vec<_> = request
        .tools()
        .iter()
        .map(|tool| (tool.name(), tool.description()))
        .collect();
    assert_eq!(
        (request.system(), offered),
        (
            "Be brief.",
            vec![
                ("transfer_to_b", "Does the work of b."),
                ("transfer_to_c", "Only for C.")
            ]
        )
    );
    assert_has(format!("{request:?}"), &[], &["SECRET", "far"]);
}

#[tokio::test]
async fn each_context_policy_shows_what_it_says() {
    let all = [
        "EARLIER", "REQUEST", "FOUND", "FIRST", "LAST", "NOTE", "SUMMARY",
    ];
    for (policy, shown) in [
        (ContextPolicy::Full, &all[..6]),
        (ContextPolicy::Last, &["REQUEST", "LAST", "NOTE"][..]),
        (ContextPolicy::Input, &["REQUEST"]),
        (ContextPolicy::Summary, &["REQUEST", "NOTE", "SUMMARY"]),
    ] {
        let with =
            |text, reply: handoff::model::Reply| say(text).with_calls(reply.calls().to_vec());
        let script = [
            with("FIRST", call("look", json!({}))),
            with("LAST", transfer_with("b", json!({"reason": "NOTE"}))),
            say("SUMMARY"),
        ];
        let model = ScriptedModel::new()
            .on("a", script)
            .on("b", [say("B"), say("B again")]);
        let runtime = runtime(
            [
                agent("a")
                    .tool(counting("look", "FOUND").0)
                    .handoff(Edge::to("b").context(policy)),
                agent("b"),
            ],
            model.clone(),
            Limits::new(),
        );
        let mut history = History::from_iter([Entry::user("EARLIER"), Entry::agent("a", "Yes?")]);
        history.append(
            runtime
                .run(Request::new("REQUEST").history(history.clone()))
                .await
                .unwrap()
                .turn(),
        );
        runtime
            .run(Request::new("MORE").history(history))
            .await
            .unwrap();

        let hidden: Vec<&str> = all
            .into_iter()
            .filter(|marker| !shown.contains(marker))
            .collect();
        model
            .requests_of("b")
            .iter()
            .for_each(|request| assert_has(request.text(), shown, &hidden));
        assert_has(model.requests_of("b")[1].text(), &["MORE"], &[]);
    }
}

#[tokio::test]
async fn a_payload_is_checked_shown_to_the_target_and_typed_for_its_code() {
    let model = ScriptedModel::new()
        .on(
            "a",
            [
                transfer_with("b", json!({"amount": "lots"})),
                transfer_with("b", json!({"amount": 30, "reason": "twice"})),
            ],
        )
        .on("b", [say("B")]);
    let target = agent("b").instructions_with(|context| async move {
        Ok(format!("Refund {}.", context.payload::<Refund>()?.amount))
    });
    let report = ask(
        [
            agent("a").handoff(
                Edge::to("b")
                    .payload::<Refund>()
                    .context(ContextPolicy::Input),
            ),
            target,
        ],
        &model,
    )
    .await
    .unwrap();
    assert_has(
        model.requests()[0].tools()[0].parameters(),
        &["In whole dollars.", "reason"],
        &[],
    );
    assert_has(&last_results(&model.requests()[1])[0], &["/amount"], &[]);
    assert_eq!(
        (model.requests()[2].system(), report.handoffs()[0].payload()),
        ("Refund 30.", Some(&json!({"amount": 30})))
    );
    assert_has(
        model.requests()[2].text(),
        &[r#"{"amount":30}"#],
        &["twice"],
    );
}

#[tokio::test]
async fn a_closed_edge_is_withheld_refused_if_called_and_on_record() {
    let model = ScriptedModel::new()
        .on(
            "a",
            [
                transfer("vip"),
                transfer("helper"),
                transfer("helper"),
                transfer("b"),
            ],
        )
        .on("helper", [say("H")])
        .on("b", [say("B")]);
    let hub = agent("a")
        .handoff(Edge::to("vip").when_template("{{ vars.tier == 'gold' }}"))
        .handoff(Edge::to("helper").returns().max(1))
        .handoff("b");
    let runtime = runtime(
        [
            hub,
            agent("vip"),
            agent("helper"),
            agent("b").then(Edge::to("vip").when(|_| false)),
        ],
        model.clone(),
        Limits::new(),
    );
    let report = runtime
        .run(Request::new("go").var("tier", "HIDDEN"))
        .await
        .unwrap();
    assert_eq!(report.path().to_string(), "a -> helper -> b");
    assert_eq!(
        tool_names(&model.requests()[0]),
        ["transfer_to_helper", "transfer_to_b"]
    );
    assert_eq!(
        report.handoffs()[1].withheld().collect::<Vec<_>>(),
        [("vip", Withheld::When), ("helper", Withheld::Max)]
    );
    assert_has(format!("{:?}", model.requests()), &[], &["HIDDEN"]);

    let error = runtime.run("no vars").await.unwrap_err();
    assert_eq!(error.kind(), StopKind::Topology);
    assert_has(error, &["`when` template of `a`", "default"], &[]);
}

#[tokio::test]
async fn typed_output_is_corrected_and_given_back_as_its_type() {
    let model = ScriptedModel::new().on(
        "a",
        [
            say("About thirty."),
            say(r#"{"amount": -1}"#),
            say("```json\n{\"amount\": 30}\n```"),
        ],
    );
    let report = ask([agent("a").output_type::<Refund>()], &model)
        .await
        .unwrap();
    assert_eq!(report.output_as::<Refund>().unwrap(), Refund { amount: 30 });
    assert!(model.requests()[0].output_schema().is_some());
}

#[tokio::test]
async fn an_answer_that_an_output_guard_rejects_is_neither_streamed_nor_kept() {
    let guarded = agent("a").output_guard(|_, text| async move {
        if text.contains("4111") {
            Err("a card number".into())
        } else {
            Ok(())
        }
    });
    let (events, ending) =
        events_of(runtime([guarded], always(say("Card 4111")), Limits::new()).run("go")).await;
    let error = ending.unwrap_err();
    assert_eq!(
        (error.kind(), error.report().status()),
        (StopKind::Guard, Status::Failed)
    );
    assert_has(
        format!("{events:?} {:?}", error.report()),
        &["a card number"],
        &["4111"],
    );
}

#[tokio::test(start_paused = true)]
async fn calls_in_one_reply_run_concurrently_and_a_bad_tool_never_ends_the_run() {
    let slow = tool("slow", "", |context, (): ()| async move {
        tokio::time::sleep(Duration::from_secs(10)).await;
        Ok(context.idempotency_key())
    });
    let hangs = tool("hangs", "", |_, (): ()| {
        std::future::pending::<Result<(), _>>()
    })
    .timeout(Duration::from_secs(5));
    let panics = tool("panics", "", |_, (): ()| async {
        Ok(Vec::<u8>::new().remove(0))
    });
    let fails = tool("fails", "", |context, (): ()| async move {
        context.payload::<u8>()
    });
    let floods = tool("floods", "", |_, (): ()| async {
        Ok("é".repeat(1_000_000))
    });
    let model = ScriptedModel::new().on(
        "a",
        [
            calls(&["slow", "slow", "hangs", "panics", "fails", "floods"].map(|name| (name, "{}"))),
            say("done"),
        ],
    );
    let started = Instant::now();
    ask(
        [agent("a")
            .tool(slow)
            .tool(hangs)
            .tool(panics)
            .tool(fails)
            .tool(floods)],
        &model,
    )
    .await
    .unwrap();
    assert_eq!(started.elapsed(), Duration::from_secs(10));
    let results = last_results(&model.requests()[1]);
    assert_ne!(results[0], results[1]);
    assert_has(
        results[2..5].join("\n"),
        &["no result within 5s", "crashed", "no payload came"],
        &[],
    );
    assert!(results[5].len() <= 128 * 1024 && results[5].ends_with("[cut from 2000000 bytes]"));
}

#[tokio::test]
async fn a_panic_in_a_closure_fails_only_its_run() {
    let error = ask(
        [
            agent("a").handoff(Edge::to("b").when(|_| panic!("oops"))),
            agent("b"),
        ],
        &always(say("A")),
    )
    .await
    .unwrap_err();
    assert_eq!(
        (error.kind(), error.to_string()),
        (
            StopKind::Topology,
            "code called by `a` panicked: oops".into()
        )
    );
}

#[tokio::test]
async fn a_conversation_goes_on_with_the_active_agent_unless_told_to_start_at_the_entry() {
    for (mode, next_turn, second) in [
        (Mode::Plain, NextTurn::Active, "b -> writer"),
        (Mode::Streamed, NextTurn::Entry, "a -> b -> writer"),
    ] {
        let model = ScriptedModel::new()
            .on("a", [transfer("b"), transfer("b")])
            .on("b", [say("Which order?"), say("Found it.")])
            .otherwise(|_| Ok(say("Dear customer")));
        let topology = Topology::builder()
            .agents([
                agent("a").handoff("b"),
                agent("b").then("writer"),
                agent("writer"),
            ])
            .next_turn(next_turn);
        let new_runtime = || {
            Runtime::builder(topology.clone().build().unwrap())
                .model(model.clone())
                .build()
                .unwrap()
        };
        let stored = serde_json::to_string(
            mode.run(&new_runtime(), &model, "Refund me")
                .await
                .unwrap()
                .turn(),
        )
        .unwrap();
        let report = mode
            .run(
                &new_runtime(),
                &model,
                Request::new("1234").history(serde_json::from_str(&stored).unwrap()),
            )
            .await
            .unwrap();
        assert_eq!(report.path().to_string(), second);
        assert_has(
            model.requests_of("b")[1].text(),
            &["Refund me", "Which order?", "1234"],
            &[],
        );
    }
}

#[test]
fn a_history_of_format_one_reads_whole_and_a_newer_one_is_refused() {
    let stored = json!({"version": 1, "active_agent": "b", "entries": [
        {"type": "user", "parts": [{"text": "hi"}, {"image": {"name": "image", "media_type": "image/png", "base64": "AQI="}}]},
        {"type": "round", "agent": "a", "text": "", "tools": [{"id": "1", "name": "t", "arguments": "{}", "result": "r", "is_error": false, "control": true}]},
        {"type": "handoff", "from": "a", "to": "b", "reason": "why", "payload": {"n": 1}, "summary": "short"},
        {"type": "trim", "agent": "b", "keep": 1, "summary": "shorter"},
        {"type": "round", "agent": "b", "text": "hello"},
    ]});
    let mut written = json!(serde_json::from_value::<History>(stored.clone()).unwrap());
    assert_eq!(written["version"], 2);
    written["version"] = json!(1);
    assert_eq!(written, stored);
    assert_has(
        serde_json::from_value::<History>(json!({"version": 3, "entries": []})).unwrap_err(),
        &["version 3", "upgrade"],
        &[],
    );
}

#[tokio::test]
async fn parts_dependencies_owner_and_labels_reach_who_they_are_for() {
    let model = ScriptedModel::new()
        .on("a", [transfer("b")])
        .on("b", [say("B")]);
    let target = agent("b").instructions_with(|context| async move {
        Ok(format!(
            "{} {:?} {:?} {}",
            context.dep::<Arc<str>>()?,
            context.owner(),
            context.label("app"),
            context.run_id()
        ))
    });
    let image = Part::image("image/png", [1, 2]);
    let request = Request::new("look")
        .part(image.clone())
        .dep(Arc::<str>::from("db"))
        .owner("ada")
        .label("app", "web")
        .run_id("r1");
    let runtime = runtime(
        [
            agent("a").handoff(Edge::to("b").context(ContextPolicy::Input)),
            target,
        ],
        model.clone(),
        Limits::new(),
    );
    runtime.run(request).await.unwrap();
    assert_eq!(
        model.requests()[1].system(),
        r#"db Some("ada") Some("web") r1"#
    );
    assert_eq!(
        model.requests()[1].messages(),
        [Message::User(vec![Part::text("look"), image])]
    );
    for invalid in [Request::new(" "), Request::new("hi").start_at("nobody")] {
        assert_eq!(
            runtime.run(invalid).await.unwrap_err().kind(),
            StopKind::Invalid
        );
    }
}

#[tokio::test]
async fn events_say_what_became_of_each_draft() {
    let model = ScriptedModel::new()
        .on("a", [say("I will"), transfer("b")])
        .on("b", [say("first draft")])
        .on("c", [say("the final text")]);
    let runtime = runtime(
        [
            agent("a").must_handoff().handoff("b"),
            agent("b").then("c"),
            agent("c"),
        ],
        model,
        Limits::new(),
    );
    let (mut draft, mut drafts) = (String::new(), Vec::new());
    for event in events_of(runtime.run("go")).await.0 {
        match event {
            Event::Text { text, .. } => draft += &text,
            Event::DraftEnded { outcome, .. } => drafts.push((std::mem::take(&mut draft), outcome)),
            _ => {}
        }
    }
    assert_eq!(
        drafts,
        [
            ("I will".into(), DraftOutcome::Discarded),
            ("first draft".into(), DraftOutcome::Kept),
            ("the final text".into(), DraftOutcome::Final)
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_deadline_or_a_cancel_interrupts_the_call_in_flight_and_keeps_finished_work() {
    let model = always(say("done")).latency(Duration::from_secs(10));
    let chain = || [agent("a").then("b"), agent("b")];
    for mode in MODES {
        let started = Instant::now();
        let error = mode
            .ask(chain(), &model, Limits::new().time(Duration::from_secs(15)))
            .await
            .unwrap_err();
        assert_eq!(
            (
                error.kind(),
                started.elapsed(),
                error.report().output_of("a")
            ),
            (StopKind::Time, Duration::from_secs(15), Some("done"))
        );
        assert!(error.report().usage().estimated());
    }
    let run = runtime(chain(), model.clone(), Limits::new().time(Duration::MAX)).run("go");
    let (canceller, detached) = (run.canceller(), run.detach());
    tokio::time::sleep(Duration::from_secs(15)).await;
    canceller.cancel();
    let error = detached.await.unwrap_err();
    assert_eq!(
        (
            error.kind(),
            error.report().status(),
            error.report().output_of("a")
        ),
        (StopKind::Cancelled, Status::Stopped, Some("done"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_detached_run_goes_on_without_its_handle_and_a_dropped_one_does_not() {
    for (is_detached, calls) in [(true, 2), (false, 1)] {
        let model = always(say("done")).latency(Duration::from_secs(10));
        let run = runtime(
            [agent("a").then("b"), agent("b")],
            model.clone(),
            Limits::new(),
        )
        .run("go");
        match is_detached {
            true => drop(run.detach()),
            false => drop(tokio::time::timeout(Duration::from_secs(1), run).await),
        }
        tokio::time::sleep(Duration::from_secs(60)).await;
        assert_eq!(model.requests().len(), calls);
    }
}

#[tokio::test]
async fn delegation_a_thousand_deep_needs_no_stack() {
    let chain = (0..1000).map(|at| {
        agent(&at.to_string()).handoff(
            Edge::to((at + 1).to_string())
                .returns()
                .context(ContextPolicy::Input),
        )
    });
    let model = ScriptedModel::new().otherwise(|request| {
        Ok(request
            .tools()
            .first()
            .filter(|_| request.messages().len() == 1)
            .map_or(say("up"), |tool| transfer(tool.target().unwrap())))
    });
    let report = runtime(chain.chain([agent("1000")]), model, Limits::new())
        .run("go")
        .await
        .unwrap();
    assert_eq!(
        (
            report.handoffs().last().unwrap().depth(),
            report.usage().calls()
        ),
        (1000, 2001)
    );
}
