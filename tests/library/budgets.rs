//! Caps on runs, agents and pools, and the money behind them.

use std::time::Duration;

use futures::future::join_all;
use handoff::model::{
    Draft, Finish, Model, ModelError, ModelErrorKind, ModelInfo, ModelRequest, Reply, Tokens,
};
use handoff::testing::{ScriptedModel, call, say, transfer};
use handoff::{
    Caps, ContextPolicy, Edge, Event, Limits, ModelConfig, Parallel, Part, Pool, Price, Request,
    Runtime, Scope, SoftLanding, StopKind, Topology, Totals, Usd, Window, tool,
};
use serde_json::json;

use crate::support::{MODES, agent, always, assert_has, counting, events_of, runtime, team};

fn usd(text: &str) -> Usd {
    text.parse().unwrap()
}

/// Input is free, and each token of output costs a hundredth of a cent.
fn by_output(model: impl Into<ModelConfig>, max_output_tokens: u64) -> ModelConfig {
    model
        .into()
        .price(Price::new(Usd::ZERO, Usd::dollars(100)))
        .max_output_tokens(max_output_tokens)
}

fn writing(tokens: u64) -> ScriptedModel {
    always(say("done").with_usage(Tokens::new(10, tokens))).latency(Duration::from_secs(1))
}

/// A model that reports no usage, and has no price.
struct Unmetered;

impl Model for Unmetered {
    fn info(&self) -> ModelInfo {
        ModelInfo::new("acme", "mystery").documents(None)
    }

    async fn call(&self, request: &ModelRequest, _: &mut Draft<'_>) -> Result<Reply, ModelError> {
        Ok(if request.tools().is_empty() {
            say("done")
        } else {
            call("look", json!({"page": request.messages().len()}))
        })
    }
}

#[test]
fn amounts_are_exact_however_they_are_written_and_bad_ones_are_refused() {
    for same in [
        "0.5",
        "0.50",
        "$0.50",
        " $ .5 ",
        "5e-1",
        "0.500000000000000",
    ] {
        assert_eq!(usd(same), Usd::cents(50), "{same}");
    }
    assert_eq!((usd("0.1") + usd("0.2")).to_string(), "$0.30");
    assert_eq!(
        json!([usd("0.000000000001"), usd("20"), Usd::ZERO]),
        json!(["0.000000000001", "20", "0"])
    );
    for (bad, why) in [
        ("-1", "negative"),
        ("$-1", "negative"),
        ("NaN", "not a number"),
        ("inf", "not a number"),
        ("", "not a number"),
        ("0,50", "comma"),
        ("1e400", "trillion"),
        ("1e-13", "12 decimal"),
    ] {
        assert_has(bad.parse::<Usd>().unwrap_err(), &[why], &[]);
    }
}

#[tokio::test]
async fn absurd_usage_saturates_and_is_reported_as_an_overrun() {
    let absurd = always(
        say("done").with_usage(Tokens::new(u64::MAX, u64::MAX).with_cache(u64::MAX, u64::MAX)),
    );
    let dear = ModelConfig::new(absurd).price(Price::new(usd("1e12"), usd("1e12")));
    let chain = || [agent("a").then("b"), agent("b")];
    let report = runtime(chain(), dear.clone(), Limits::new())
        .run("go")
        .await
        .unwrap();
    assert_eq!(
        (
            report.usage().input_tokens(),
            report.usage().overrun_tokens()
        ),
        (u64::MAX, u64::MAX)
    );
    assert!(report.cost() > usd("1e12") && report.usage().overrun_cost() > usd("1e12"));
    assert_eq!(
        runtime(chain(), dear, Limits::new().tokens(50_000))
            .run("go")
            .await
            .unwrap_err()
            .kind(),
        StopKind::Tokens
    );
}

#[tokio::test(start_paused = true)]
async fn of_twenty_calls_at_ten_cents_exactly_five_reach_the_provider_on_fifty() {
    let (model, pool) = (
        writing(1000),
        Pool::new("team", Caps::new().cost(Usd::cents(50))),
    );
    let pooled = runtime(
        [agent("a")],
        by_output(model.clone(), 1000),
        Limits::new().pool(&pool),
    );
    let endings = join_all((0..20).map(|_| pooled.run("go"))).await;
    assert_eq!(
        (model.requests().len(), pool.balance().spent().cost()),
        (5, Usd::cents(50))
    );
    assert!(
        endings[..5].iter().all(Result::is_ok),
        "the oldest runs go first"
    );
    assert!(
        endings[5..].iter().all(
            |ending| ending.as_ref().unwrap_err().stop().scope() == &Scope::Pool("team".into())
        )
    );

    for mode in MODES {
        let (model, panel) = (
            writing(1000),
            agent("panel").runs(Parallel::new((0..20).map(|at| agent(&at.to_string())))),
        );
        let error = mode
            .run(
                &runtime(
                    [panel],
                    by_output(model.clone(), 1000),
                    Limits::new().cost(Usd::cents(50)),
                ),
                &model,
                "go",
            )
            .await
            .unwrap_err();
        assert_eq!(
            (
                error.kind(),
                model.requests().len(),
                error.report().outputs().count(),
                error.report().cost()
            ),
            (StopKind::Cost, 5, 5, Usd::cents(50))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn calls_wait_for_holds_to_settle_and_keep_their_full_output_cap() {
    for mode in MODES {
        let (model, panel) = (
            writing(100),
            agent("panel").runs(Parallel::new((0..10).map(|at| agent(&at.to_string())))),
        );
        let report = mode
            .run(
                &runtime(
                    [panel],
                    by_output(model.clone(), 6000),
                    Limits::new().cost(Usd::dollars(1)),
                ),
                &model,
                "go",
            )
            .await
            .unwrap();
        assert_eq!(report.cost(), Usd::cents(10));
        assert!(
            model
                .requests()
                .iter()
                .all(|request| request.max_output_tokens() == 6000)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_hold_is_freed_if_the_call_surely_cost_nothing_and_otherwise_charged_as_an_estimate() {
    let failing = |kind| ScriptedModel::new().fail("a", ModelError::new(kind, "it failed"));
    let hanging = || always(say("late")).latency(Duration::from_secs(3600));
    for (model, charged) in [
        (failing(ModelErrorKind::Rejected), 0),
        (failing(ModelErrorKind::Unreachable), 0),
        (failing(ModelErrorKind::Cut), 10),
        (hanging(), 10),
    ] {
        let pool = Pool::new("team", Caps::new().cost(Usd::cents(20)));
        let error = runtime(
            [agent("a")],
            by_output(model, 1000).retries(0),
            Limits::new().pool(&pool),
        )
        .run("go")
        .await
        .unwrap_err();
        assert_eq!(
            (error.report().cost(), error.report().usage().estimated()),
            (Usd::cents(charged), charged > 0)
        );
        assert_eq!(
            (pool.balance().spent().cost(), pool.balance().held()),
            (Usd::cents(charged), Totals::default())
        );
    }
    let pool = Pool::new("team", Caps::new().cost(Usd::cents(20)));
    let limits = Limits::new().pool(&pool);
    let dropped = runtime([agent("a")], by_output(hanging(), 1000), limits.clone()).run("go");
    tokio::time::timeout(Duration::from_secs(1), dropped)
        .await
        .unwrap_err();
    assert_eq!(
        (pool.balance().spent().cost(), pool.balance().held()),
        (Usd::cents(10), Totals::default())
    );
    runtime([agent("a")], by_output(writing(1000), 1000), limits)
        .run("what remains can be spent")
        .await
        .unwrap();
    assert_eq!(pool.balance().left().cost(), Usd::ZERO);
}

#[tokio::test]
async fn absent_usage_is_charged_at_the_hold_and_the_budget_still_ends_a_loop() {
    let looping = runtime(
        [agent("a").tool(counting("look", "more").0)],
        by_output(Unmetered, 1000),
        Limits::new().cost(Usd::cents(30)),
    );
    let error = looping.run("go").await.unwrap_err();
    let usage = error.report().usage();
    assert_eq!(
        (error.kind(), usage.calls(), usage.cost(), usage.estimated()),
        (StopKind::Cost, 3, Some(Usd::cents(30)), true)
    );
}

#[tokio::test]
async fn a_cost_cap_on_an_unpriced_model_is_refused_before_any_call() {
    let (first, capped) = (always(transfer("b")), Limits::new().cost(Usd::dollars(1)));
    let build = |a: handoff::Agent, second: ModelConfig, limits| {
        Runtime::builder(team([a, agent("b").model("other")]))
            .model(first.clone())
            .alias("other", second)
            .limits(limits)
            .build()
    };
    let (hands_off, delegates) = (
        agent("a").handoff("b"),
        agent("a").handoff(Edge::to("b").returns()),
    );
    let pooled = Limits::new().pool(&Pool::new("team", Caps::new().cost(Usd::dollars(1))));
    for (a, limits) in [
        (hands_off.clone(), capped.clone()),
        (hands_off.clone(), pooled),
        (delegates.limits(capped.clone()), Limits::new()),
    ] {
        assert_has(
            build(a, Unmetered.into(), limits).unwrap_err(),
            &["`acme:mystery`", "price: {input"],
            &[],
        );
    }
    let uncapped = build(
        hands_off.clone().limits(capped.clone()),
        Unmetered.into(),
        Limits::new(),
    )
    .unwrap();
    assert_eq!(
        uncapped
            .run(Request::new("go").limits(capped.clone()))
            .await
            .unwrap_err()
            .kind(),
        StopKind::Invalid
    );
    assert!(first.requests().is_empty());
    assert_eq!(uncapped.run("go").await.unwrap().usage().cost(), None);

    let free = build(
        hands_off,
        ModelConfig::new(Unmetered).price(Price::free()),
        capped,
    )
    .unwrap();
    assert_eq!(
        free.run("go").await.unwrap().usage().cost(),
        Some(Usd::ZERO)
    );
}

#[tokio::test]
async fn a_document_with_no_bound_is_refused_under_a_cap() {
    let request = Request::new("read it").part(Part::document("a.pdf", "application/pdf", "%PDF"));
    let run = async |model: ModelConfig, limits| {
        runtime([agent("a")], model, limits)
            .run(request.clone())
            .await
    };
    assert_has(
        run(Unmetered.into(), Limits::new().tokens(100_000))
            .await
            .unwrap_err(),
        &["`document_tokens`"],
        &[],
    );
    run(Unmetered.into(), Limits::new()).await.unwrap();
    assert!(
        run(
            ModelConfig::new(Unmetered).document_tokens(50_000),
            Limits::new().tokens(100_000)
        )
        .await
        .unwrap()
        .usage()
        .input_tokens()
            > 50_000
    );
}

#[tokio::test(start_paused = true)]
async fn a_stopped_run_keeps_its_work_and_says_what_it_spent_needed_and_met() {
    let chain = [agent("a").then("b"), agent("b")];
    let error = runtime(
        chain,
        by_output(writing(1000), 1000),
        Limits::new().cost(Usd::cents(12)),
    )
    .run("go")
    .await
    .unwrap_err();
    assert_eq!(error.report().output_of("a"), Some("done"));
    assert_eq!(
        json!(error.stop()),
        json!({
            "kind": "cost", "scope": "run", "retryable": false, "agent": "b", "cap": "0.12", "spent": "0.1", "needed": "0.0256",
            "message": "the call of `b` to `scripted:scripted` needs $0.0256, but the run has used $0.10 of its `cost` cap of $0.12; raise the cap",
        })
    );
}

#[tokio::test]
async fn a_reply_cut_by_a_shrunk_cap_is_a_budget_stop_and_is_not_retried() {
    let model = ScriptedModel::new().otherwise(|request| {
        Ok(say("half a")
            .with_finish(Finish::Length)
            .with_usage(Tokens::new(10, request.max_output_tokens())))
    });
    let run = async |cents| {
        runtime(
            [agent("a")],
            by_output(model.clone(), 1000),
            Limits::new().cost(Usd::cents(cents)),
        )
        .run("go")
        .await
        .unwrap_err()
    };
    let error = run(5).await;
    assert_eq!(
        (
            error.kind(),
            error.report().cost(),
            model.requests()[0].max_output_tokens(),
            model.requests().len()
        ),
        (StopKind::Cost, Usd::cents(5), 500, 1)
    );
    assert_eq!(run(50).await.kind(), StopKind::Length);
}

#[tokio::test(start_paused = true)]
async fn an_agents_caps_cover_its_delegates_and_all_its_visits_but_not_its_successors() {
    let model = || {
        ScriptedModel::new()
            .latency(Duration::from_secs(10))
            .on("a", [transfer("helper"), transfer("b"), say("A")])
            .on("b", [transfer("a")])
            .on("helper", [say("H")])
    };
    let run = async |limits| {
        let a = agent("a")
            .handoff(Edge::to("helper").returns())
            .handoff("b")
            .limits(limits);
        runtime(
            [a, agent("helper"), agent("b").handoff("a")],
            model(),
            Limits::new(),
        )
        .run("go")
        .await
    };
    run(Limits::new().calls(4).time(Duration::from_secs(41)))
        .await
        .unwrap();
    for (limits, kind) in [
        (Limits::new().calls(3), StopKind::Calls),
        (Limits::new().time(Duration::from_secs(35)), StopKind::Time),
    ] {
        let error = run(limits).await.unwrap_err();
        assert_eq!(
            (
                error.kind(),
                error.stop().scope(),
                error.report().path().len()
            ),
            (kind, &Scope::Agent("a".into()), 4)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_draws_on_several_pools_each_with_its_own_key_and_cap() {
    let tenants = Pool::builder("tenants", Caps::new().calls(1))
        .per(Window::Month)
        .timezone("Europe/Paris")
        .by_owner()
        .build()
        .unwrap();
    let company = Pool::new("company", Caps::new().calls(4));
    tenants.key("big").set_caps(Caps::new().calls(10));
    let runtime = runtime([agent("a")], writing(1), Limits::new().pool(&tenants));
    let ask = async |owner| {
        runtime
            .run(
                Request::new("go")
                    .owner(owner)
                    .limits(Limits::new().pool(&company)),
            )
            .await
            .map(drop)
            .map_err(|error| error.stop().scope().to_string())
    };
    assert_eq!(
        [ask("small").await, ask("small").await],
        [Ok(()), Err("pool:tenants".into())]
    );
    assert_eq!(
        [
            ask("big").await,
            ask("big").await,
            ask("big").await,
            ask("big").await
        ],
        [Ok(()), Ok(()), Ok(()), Err("pool:company".into())]
    );
    assert_eq!(
        ["small", "big", "new"].map(|key| tenants.key(key).balance().left().calls()),
        [0, 7, 1]
    );
    assert!(tenants.key("big").balance().resets_at().is_some());

    company.set_caps(Caps::new());
    tenants.set_caps(Caps::new().calls(2));
    assert_eq!(
        (ask("small").await, tenants.key("big").balance().caps()),
        (Ok(()), Caps::new().calls(10))
    );
    assert_has(
        runtime.run("no owner").await.unwrap_err(),
        &["give it an owner"],
        &[],
    );
    assert_has(
        Pool::builder("x", Caps::new())
            .timezone("Mars/Base")
            .build()
            .unwrap_err(),
        &["Mars/Base"],
        &[],
    );
}

#[tokio::test(start_paused = true)]
async fn a_pool_refuses_a_key_past_its_limit_rather_than_forget_spend() {
    let pool = Pool::builder("tenants", Caps::new().calls(1))
        .by_owner()
        .max_keys(2)
        .build()
        .unwrap();
    let runtime = runtime([agent("a")], writing(1), Limits::new().pool(&pool));
    let ask = async |owner| {
        runtime
            .run(Request::new("go").owner(owner))
            .await
            .map(drop)
            .map_err(|error| error.kind())
    };
    assert_eq!(
        [
            ask("a").await,
            ask("b").await,
            ask("c").await,
            ask("a").await
        ],
        [Ok(()), Ok(()), Err(StopKind::Invalid), Err(StopKind::Calls)]
    );
    pool.forget("a");
    assert_eq!(ask("c").await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn raising_a_cap_wakes_a_waiting_call_and_a_pool_of_time_cuts_the_last_one() {
    let (model, pool) = (
        always(say("done")).latency(Duration::from_secs(100)),
        Pool::new("team", Caps::new().calls(1)),
    );
    let runtime = runtime([agent("a")], model.clone(), Limits::new().pool(&pool));
    let runs = [runtime.run("1").detach(), runtime.run("2").detach()];
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert_eq!(model.requests().len(), 1);
    pool.set_caps(Caps::new().calls(2));
    tokio::time::sleep(Duration::from_millis(1)).await;
    assert_eq!(model.requests().len(), 2);
    assert!(join_all(runs).await.iter().all(Result::is_ok));

    pool.set_caps(Caps::new().time(Duration::from_secs(250)));
    assert_eq!(runtime.run("3").await.unwrap_err().kind(), StopKind::Time);
    assert_eq!(pool.balance().spent().time(), Duration::from_secs(250));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_idles_gives_up_its_claim() {
    let sleeper = tool("sleep", "", |_, (): ()| async {
        tokio::time::sleep(Duration::from_secs(200)).await;
        Ok(())
    });
    let model = ScriptedModel::new()
        .on("a", [call("sleep", json!({}))])
        .otherwise(|_| Ok(say("done")));
    let runtime = runtime(
        [agent("a").tool(sleeper)],
        model,
        Limits::new().pool(&Pool::new("team", Caps::new().tokens(10_000))),
    );
    let idler = runtime.run("slow").detach();
    tokio::time::sleep(Duration::from_millis(1)).await;
    tokio::time::timeout(Duration::from_secs(5), runtime.run("quick"))
        .await
        .unwrap()
        .unwrap();
    idler.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn of_fifty_runs_on_a_pool_that_could_pay_for_ten_at_least_seven_finish() {
    for (length, max_output_tokens) in [
        (1, 8192),
        (4, 8192),
        (10, 8192),
        (1, 250),
        (4, 250),
        (10, 250),
        (4, 400),
    ] {
        for (caps, unit) in [
            (Caps::new().cost(Usd::micros(length * 250_000)), "cost"),
            (Caps::new().tokens(length * 10_000), "tokens"),
            (Caps::new().calls(length * 10), "calls"),
        ] {
            let model = always(say("done").with_usage(Tokens::new(750, 250)))
                .latency(Duration::from_millis(700));
            let chain = Topology::linear((0..length).map(|at| agent(&at.to_string()))).unwrap();
            let runtime = Runtime::builder(chain)
                .model(by_output(model, max_output_tokens))
                .limits(Limits::new().pool(&Pool::new("team", caps)))
                .build()
                .unwrap();
            let finished = join_all((0..50).map(|_| runtime.run("go")))
                .await
                .into_iter()
                .flatten()
                .count();
            println!(
                "{finished} finish: chain of {length}, output cap {max_output_tokens}, pool of {unit}"
            );
            assert!((7..=10).contains(&finished));
        }
    }
}

#[tokio::test]
async fn a_soft_landing_gets_an_answer_from_what_is_left() {
    let eager = |tokens| {
        ScriptedModel::new().otherwise(move |request| {
            let reply = if request.tools().is_empty() {
                say("So far: this.")
            } else {
                call("look", json!({"page": request.messages().len()}))
            };
            Ok(reply.with_usage(Tokens::new(10, tokens)))
        })
    };
    let agents = || {
        [
            agent("a")
                .tool(counting("look", "more").0)
                .handoff("b")
                .then("b"),
            agent("b"),
        ]
    };
    for (limits, kind) in [
        (Limits::new().cost(Usd::cents(30)), StopKind::Cost),
        (Limits::new().calls(4), StopKind::Calls),
    ] {
        let run = async |limits| {
            runtime(agents(), by_output(eager(250), 256), limits)
                .run("go")
                .await
        };
        assert_eq!(run(limits.clone()).await.unwrap_err().kind(), kind);
        let report = run(limits.soft_landing(SoftLanding::answer()))
            .await
            .unwrap();
        assert_eq!(
            (report.output(), report.degraded(), report.agent()),
            ("So far: this.", &[kind][..], Some("b"))
        );
    }
    let (dear, cheap) = (eager(250), always(say("Cheaply.")));
    let limits = Limits::new()
        .cost(Usd::dollars(1))
        .soft_landing(SoftLanding::model("cheap").at(0.1));
    let runtime = Runtime::builder(team(agents()))
        .model(by_output(dear.clone(), 256))
        .alias("cheap", cheap.clone())
        .limits(limits)
        .build()
        .unwrap();
    let report = runtime.run("go").await.unwrap();
    assert_eq!(
        (
            report.output(),
            report.degraded(),
            dear.requests().len(),
            cheap.requests()[0].tools().len()
        ),
        ("Cheaply.", &[StopKind::Cost][..], 4, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn the_report_breaks_usage_down_and_an_event_fires_once_at_the_chosen_share() {
    let model = ScriptedModel::new().otherwise(|request| {
        let input = (request.system().len() + request.text().len()) as u64 / 4;
        Ok(say("word ".repeat(800)).with_usage(Tokens::new(input, 1000)))
    });
    let agents = [
        agent("a").then("b"),
        agent("b").then("c"),
        agent("c").then(Edge::to("d").context(ContextPolicy::Last)),
        agent("d"),
    ];
    let (events, ending) = events_of(
        runtime(
            agents,
            by_output(model, 1000),
            Limits::new().cost(Usd::cents(50)).warn_at(0.5),
        )
        .run("go"),
    )
    .await;
    let report = ending.unwrap();
    assert!(
        report
            .usage_by_agent()
            .map(|(name, usage)| (name, usage.cost()))
            .eq(["a", "b", "c", "d"].map(|name| (name, Some(Usd::cents(10)))))
    );
    let handed: Vec<_> = report
        .handoffs()
        .iter()
        .map(|handoff| {
            (
                handoff.history_tokens().unwrap() / 500,
                handoff.usage().calls(),
            )
        })
        .collect();
    assert_eq!(handed, [(2, 1), (4, 1), (2, 1)]);
    let warnings = events.iter().filter_map(|event| {
        if let Event::BudgetWarning {
            scope, kind, share, ..
        } = event
        {
            Some((scope, *kind, *share))
        } else {
            None
        }
    });
    assert_eq!(
        warnings.collect::<Vec<_>>(),
        [(&Scope::Run, StopKind::Cost, 0.6)]
    );
}
