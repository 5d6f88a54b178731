//! Conversations that last: `history`, making room, and turns that are cut short.

use std::sync::atomic::Ordering;

use handoff::model::{ModelError, ModelErrorKind, ModelRequest, Reply, Tokens};
use handoff::testing::{ScriptedModel, call, say, transfer, transfer_with};
use handoff::{
    Agent, ContextPolicy, Edge, Entry, Guardrail, History, HistoryLimit, Limits, ModelConfig,
    Older, OnOverflow, Request, Resume, Runtime, Sequential, StopKind, Topology, Usd,
};
use serde_json::json;

use crate::support::billing::price;
use crate::support::{
    MODES, agent, assert_has, assert_replays, counting, doing, report_of, runtime, stored, team,
};

fn is_summary(request: &ModelRequest) -> bool {
    request.system().starts_with("Summarise")
}

fn summaries(model: &ScriptedModel) -> Vec<ModelRequest> {
    model.requests().into_iter().filter(is_summary).collect()
}

/// About 100 tokens, with a mark of their own.
fn words(mark: &str) -> String {
    format!("{mark} {}", "word ".repeat(78))
}

/// It answers in 100 tokens, and summarises in 300. It meters four bytes as a token.
fn talker() -> ScriptedModel {
    ScriptedModel::new().otherwise(|request| {
        let text = match is_summary(request) {
            true => format!("SUMMARY {}", "fact ".repeat(238)),
            false => words("answer"),
        };
        let input = (request.system().len() + request.text().len()) as u64 / 4;
        Ok(say(&text).with_usage(Tokens::new(input, text.len() as u64 / 4)))
    })
}

fn turn(number: usize) -> Request {
    Request::new(words(&format!("<{number}>")))
        .session("s")
        .run_id(&format!("t{number}"))
}

fn limited(agents: impl IntoIterator<Item = Agent>, limit: HistoryLimit) -> Topology {
    Topology::builder()
        .agents(agents)
        .history(limit)
        .build()
        .unwrap()
}

fn long_history(turns: usize) -> History {
    let turn = |number| {
        [
            Entry::user(words(&format!("<{number}>"))),
            Entry::agent("a", words("answer")),
        ]
    };
    (0..turns).flat_map(turn).collect()
}

#[tokio::test]
async fn two_hundred_turns_complete_under_ten_cents_each_and_cost_under_two_and_a_half_dollars() {
    for older in [Older::Summarize, Older::Drop] {
        let model = talker();
        let topology = limited([agent("a")], HistoryLimit::new(4000).older(older));
        let (builder, store) =
            stored(topology, ModelConfig::new(model.clone()).price(price())).await;
        let builder = builder.limits(Limits::new().cost(Usd::cents(10)));
        let runtime = builder.clone().build().unwrap();

        let mut cost = Usd::ZERO;
        for number in 0..200 {
            let report = runtime.run(turn(number)).await.unwrap();
            assert_eq!(report.degraded(), []);
            cost += report.cost();
            if report.usage().calls() > 1 {
                assert_replays(&builder, &report).await;
            }
        }
        println!(
            "{older:?}: {cost}, with {} summaries",
            summaries(&model).len()
        );
        assert!(cost < Usd::cents(250), "{cost}");

        // Between two steps, each request begins with the whole of the last.
        let asked: Vec<String> = model
            .requests()
            .iter()
            .filter(|request| !is_summary(request))
            .map(ModelRequest::text)
            .collect();
        let steps = asked
            .windows(2)
            .filter(|pair| !pair[1].starts_with(&pair[0]))
            .count();
        assert!((10..=20).contains(&steps), "{steps}");
        assert!(asked.iter().all(|text| text.len() <= 16_000));

        // Each turn is summarised once, into the summary so far, and stays in the store.
        let summaries = summaries(&model);
        assert_eq!(
            summaries.len(),
            if older == Older::Summarize { steps } else { 0 }
        );
        assert!(
            summaries
                .iter()
                .skip(1)
                .all(|request| request.text().contains("SUMMARY"))
        );
        assert!(
            summaries
                .iter()
                .filter(|request| request.text().contains("<7>"))
                .count()
                <= 1
        );
        assert_eq!(asked[199].contains("SUMMARY"), older == Older::Summarize);
        assert_has(
            json!(store.run("t0", None).await.unwrap()).to_string(),
            &["<0>"],
            &[],
        );
    }
}

#[tokio::test]
async fn an_applications_own_history_takes_the_summary_in_place_of_the_older_turns() {
    let model = talker();
    let runtime = Runtime::builder(team([agent("a").history(HistoryLimit::new(2000))]))
        .model(model.clone())
        .build()
        .unwrap();
    let mut history = long_history(12);

    for number in 12..14 {
        let report = runtime
            .run(Request::new(format!("<{number}>")).history(history.clone()))
            .await
            .unwrap();
        history.append(report.turn());
        history = serde_json::from_value(json!(history)).unwrap();
    }
    assert_eq!(summaries(&model).len(), 1);
    assert!(history.entries()[0].text().starts_with("SUMMARY"));
    assert_has(
        model.requests()[2].text(),
        &["SUMMARY", "<11>", "<12>", "<13>"],
        &["<0>"],
    );
}

#[tokio::test]
async fn an_agent_with_a_smaller_limit_has_a_summary_of_its_own_made_once_wherever_it_runs() {
    let brief = || agent("brief").history(HistoryLimit::new(1500));
    let as_child = [
        agent("all").runs(Sequential::new(["a", "brief"])),
        agent("a"),
        brief(),
    ];
    for agents in [vec![agent("a").then("brief"), brief()], as_child.into()] {
        let model = talker();
        let (builder, _) = stored(team(agents), model.clone()).await;
        let runtime = builder.clone().build().unwrap();
        for number in 0..12 {
            assert_replays(&builder, &runtime.run(turn(number)).await.unwrap()).await;
        }

        let summaries = summaries(&model);
        assert!((1..=4).contains(&summaries.len()), "{}", summaries.len());
        assert_eq!(
            summaries
                .iter()
                .filter(|request| request.text().contains("<0>"))
                .count(),
            1
        );
        assert_has(
            model.requests_of("brief").last().unwrap().text(),
            &["SUMMARY", "<11>"],
            &["<0>"],
        );
        assert_has(
            model.requests_of("a").last().unwrap().text(),
            &["<0>", "<11>"],
            &["SUMMARY"],
        );
    }
}

#[tokio::test]
async fn a_summary_tells_the_active_agent_nothing_that_its_edge_kept_from_it_and_its_payload_lasts()
{
    let edge = Edge::to("b")
        .context(ContextPolicy::Input)
        .payload_schema(json!({"properties": {"order": {}}}));
    let agents = [
        agent("a").handoff(edge),
        agent("b").instructions_template("Order {{ payload.order }}."),
    ];
    let model = talker().on(
        "a",
        [say("SECRET"), transfer_with("b", json!({"order": 17}))],
    );
    let (builder, _) = stored(limited(agents, HistoryLimit::new(1500)), model.clone()).await;
    let runtime = builder.build().unwrap();
    for number in 0..20 {
        runtime.run(turn(number)).await.unwrap();
    }

    assert!(summaries(&model).len() > 1);
    let requests = model.requests_of("b");
    assert!(
        requests
            .iter()
            .all(|request| !request.text().contains("SECRET"))
    );
    let last = requests.last().unwrap();
    assert_eq!(last.system(), "Order 17.");
    assert_has(last.text(), &["SUMMARY", "<19>"], &["<2>"]);
}

#[tokio::test]
async fn a_backlog_that_is_too_dear_to_summarise_is_summarised_as_far_as_the_cap_allows() {
    let model = talker();
    let runtime = Runtime::builder(limited([agent("a")], HistoryLimit::new(4000)))
        .model(ModelConfig::new(model.clone()).price(price()))
        .limits(Limits::new().cost(Usd::cents(10)))
        .build()
        .unwrap();
    let report = runtime
        .run(Request::new("go").history(long_history(300)))
        .await
        .unwrap();

    assert_eq!(report.degraded(), [StopKind::Cost]);
    assert_has(summaries(&model)[0].text(), &["<290>"], &["<0>"]);
}

#[tokio::test]
async fn a_summary_is_kept_when_its_turn_stops_and_one_that_is_refused_does_not_end_the_session() {
    let model = talker();
    let topology = || limited([agent("a")], HistoryLimit::new(1000));
    let (builder, _) = stored(topology(), model.clone()).await;
    let runtime = builder.clone().build().unwrap();
    for number in 0..4 {
        runtime.run(turn(number)).await.unwrap();
    }
    let down = ScriptedModel::new()
        .on("a", [say("SUMMARY")])
        .fail("a", ModelError::new(ModelErrorKind::Auth, "no"));
    let stopped = builder
        .clone()
        .model(down)
        .build()
        .unwrap()
        .run(turn(4).part(handoff::Part::text(words("more"))))
        .await;
    assert_eq!(stopped.unwrap_err().kind(), StopKind::Provider);
    runtime.run(turn(5)).await.unwrap();
    assert!(summaries(&model).is_empty());
    assert_has(
        model.requests().last().unwrap().text(),
        &["SUMMARY", "<5>"],
        &["<0>", "<4>"],
    );

    let prude = talker().fail("a", ModelError::new(ModelErrorKind::Refusal, "no"));
    let (builder, _) = stored(topology(), prude).await;
    let report = builder
        .clone()
        .build()
        .unwrap()
        .run(Request::new("go").history(long_history(9)))
        .await
        .unwrap();
    assert_eq!(report.degraded(), [StopKind::Refusal]);
    assert_replays(&builder, &report).await;
}

#[tokio::test]
async fn a_blocked_message_pays_for_no_summary_and_stays_out_of_later_turns() {
    let model = talker();
    let screen = Guardrail::new(async |_, text: String| match text.contains("BAD") {
        true => Err("no".into()),
        false => Ok(()),
    });
    let topology = Topology::builder()
        .agent(agent("a"))
        .input_guardrail(screen)
        .history(HistoryLimit::new(300));
    let runtime = stored(topology.build().unwrap(), model.clone())
        .await
        .0
        .build()
        .unwrap();

    runtime.run(turn(0)).await.unwrap();
    runtime
        .run(Request::new(words("BAD").repeat(3)).session("s"))
        .await
        .unwrap_err();
    runtime
        .run(Request::new("Sorry.").session("s"))
        .await
        .unwrap();
    assert_eq!(model.requests().len(), 2);
    assert_has(model.requests()[1].text(), &["<0>", "Sorry."], &["BAD"]);
}

/// It refuses a request of over 16 KB, and calls `fetch` until it has seen a result.
fn with_small_window() -> ScriptedModel {
    ScriptedModel::new().otherwise(|request| match request.text() {
        text if text.len() > 16_000 => {
            Err(ModelError::new(ModelErrorKind::ContextOverflow, "too long"))
        }
        _ if is_summary(request) => Ok(say("SUMMARY")),
        text if text.contains("START") => Ok(say("Read it.")),
        _ => Ok(call("fetch", json!({}))),
    })
}

#[tokio::test]
async fn row_44_one_result_larger_than_the_window_is_cut_and_marked_and_its_tool_runs_once() {
    let result: &str = format!("START {}", "x".repeat(47_000)).leak();
    for (mode, policy) in MODES
        .into_iter()
        .zip([OnOverflow::DropOldest, OnOverflow::Summarize])
    {
        let (fetch, runs) = counting("fetch", result);
        let model = with_small_window();
        let agents = || [agent("a").tool(fetch.clone()).on_overflow(policy)];
        let report = mode.ask(agents(), &model, Limits::new()).await.unwrap();

        assert_eq!(
            (report.output(), runs.load(Ordering::SeqCst)),
            ("Read it.", 1)
        );
        assert_eq!(report.degraded(), [StopKind::ContextOverflow]);
        assert_has(
            model.requests().last().unwrap().text(),
            &["REQUEST", "START", "[cut from"],
            &[],
        );

        // It stays cut in later turns, and whole in the record.
        let (builder, store) = stored(team(agents()), model.clone()).await;
        let runtime = builder.clone().build().unwrap();
        assert_replays(&builder, &runtime.run(turn(0)).await.unwrap()).await;
        assert_eq!(runtime.run(turn(1)).await.unwrap().usage().calls(), 1);
        assert!(
            json!(store.run("t0", None).await.unwrap())
                .to_string()
                .contains(result)
        );
    }
}

#[tokio::test]
async fn an_agent_with_on_overflow_makes_room_when_its_call_does_not_fit_the_cap() {
    let cap = Limits::new().cost(Usd::cents(10));
    let request = || {
        Request::new("go")
            .history(long_history(200))
            .run_id("r")
            .limits(cap.clone())
    };
    for policy in [
        OnOverflow::Fail,
        OnOverflow::DropOldest,
        OnOverflow::Summarize,
    ] {
        let model = talker();
        let priced = ModelConfig::new(model.clone()).price(price());
        let agents = [
            agent("a")
                .on_overflow(policy)
                .then(Edge::to("b").context(ContextPolicy::Input).approval()),
            agent("b"),
        ];
        let (builder, store) = stored(team(agents), priced).await;
        let runtime = builder.clone().build().unwrap();

        let stop = runtime.run(request()).await.unwrap_err();
        if policy == OnOverflow::Fail {
            assert_eq!((stop.kind(), model.requests().len()), (StopKind::Cost, 0));
            continue;
        }
        assert_eq!(
            (stop.kind(), stop.report().degraded()),
            (StopKind::Approval, &[StopKind::Cost][..])
        );
        assert_eq!(
            summaries(&model).len(),
            usize::from(policy == OnOverflow::Summarize)
        );
        assert_has(
            model.requests().last().unwrap().text(),
            &["<199>", "go"],
            &["<0>"],
        );

        // A higher cap does not undo the room that was made.
        store
            .decide("r", None, handoff::Decision::approve("ana"))
            .await
            .unwrap();
        let report = runtime
            .resume(Resume::new("r").limits(Limits::new().cost(Usd::dollars(9))))
            .await
            .unwrap();
        assert_eq!(report.usage().calls(), stop.report().usage().calls() + 1);
        assert_replays(&builder, &report).await;
    }
}

#[tokio::test]
async fn nothing_is_let_go_for_a_call_that_could_not_be_paid_for_anyway() {
    let model = talker();
    let topology = limited(
        [agent("a").on_overflow(OnOverflow::DropOldest)],
        HistoryLimit::new(1000),
    );
    let (builder, _) = stored(topology, ModelConfig::new(model.clone()).price(price())).await;
    let runtime = builder.build().unwrap();
    let request = Request::new("go")
        .history(long_history(9))
        .run_id("r")
        .limits(Limits::new().cost(Usd::micros(10)));
    assert_eq!(
        runtime.run(request).await.unwrap_err().kind(),
        StopKind::Cost
    );

    runtime
        .resume(Resume::new("r").limits(Limits::new().cost(Usd::dollars(1))))
        .await
        .unwrap();
    assert_has(model.requests()[0].text(), &["<0>"], &[]);
}

#[tokio::test]
async fn row_49_an_applications_history_tells_of_a_delegates_tool_in_a_turn_that_was_cut_short() {
    let refund = doing("refund", async |_, _| Ok("refund R-17"));
    let agents = [
        agent("a").handoff(Edge::to("b").returns()),
        agent("b").tool(refund),
    ];
    let model = ScriptedModel::new()
        .on("a", [transfer("b"), Reply::new("It is done.")])
        .on("b", [call("refund", json!({"usd": 5}))]);
    let runtime = runtime(agents, model.clone(), Limits::new());

    let stopped = runtime
        .run(Request::new("Refund me.").limits(Limits::new().calls(2)))
        .await;
    let mut history = History::new();
    history.append(report_of(&stopped).turn());
    runtime
        .run(Request::new("Try again.").history(history))
        .await
        .unwrap();

    let expected = [
        "Refund me.",
        "cut short",
        r#"refund({"usd":5}) succeeded"#,
        "Try again.",
    ];
    assert_has(model.requests_of("a")[1].text(), &expected, &["R-17"]);
}

#[tokio::test]
async fn row_49_an_edge_that_narrows_lets_through_which_tools_ran_and_no_more() {
    let book = doing("book", async |_, _| Ok("seat 7A"));
    let narrow = Edge::to("b").context(handoff::ContextPolicy::Input);
    let model = ScriptedModel::new()
        .on("a", [transfer("b"), transfer("b")])
        .on(
            "b",
            [
                call("book", json!({"to": "Oslo"})),
                Reply::new("It is booked."),
            ],
        );
    let topology = Topology::builder().agents([agent("a").handoff(narrow), agent("b").tool(book)]);
    let runtime = stored(topology.build().unwrap(), model.clone())
        .await
        .0
        .build()
        .unwrap();

    let first = Request::new("Book it.")
        .session("s")
        .limits(Limits::new().calls(2));
    runtime.run(first).await.unwrap_err();
    runtime
        .run(Request::new("Again.").session("s"))
        .await
        .unwrap();

    assert_has(model.requests_of("a")[1].text(), &["Oslo", "seat 7A"], &[]);
    assert_has(
        model.requests_of("b")[1].text(),
        &["book succeeded", "Again."],
        &["Oslo", "7A"],
    );
}

#[tokio::test]
async fn a_result_behind_a_blocked_answer_stays_out_though_the_turn_is_then_cancelled() {
    let look = doing("look", async |_, _| Ok("SECRET"));
    let screen = handoff::Guardrail::new(async |_, text| match text.contains("SECRET") {
        true => Err("No.".into()),
        false => Ok(()),
    });
    let model = ScriptedModel::new().on(
        "a",
        [
            call("look", json!({})),
            Reply::new("SECRET"),
            Reply::new("Fine."),
        ],
    );
    let topology = Topology::builder()
        .agent(agent("a").tool(look))
        .output_guardrail(screen);
    let (builder, store) = stored(topology.build().unwrap(), model.clone()).await;
    let runtime = builder.build().unwrap();

    runtime
        .run(Request::new("Look.").session("s").run_id("r"))
        .await
        .unwrap_err();
    store.cancel("r").await.unwrap();
    runtime
        .run(Request::new("Again.").session("s"))
        .await
        .unwrap();

    assert_has(
        model.requests()[2].text(),
        &["look({}) succeeded"],
        &["SECRET"],
    );
}
