//! Rows 60 to 62: what outages and hang-ups may take from a budget.

use std::time::Duration;

use futures::future::join_all;
use handoff::model::{ModelError, ModelErrorKind};
use handoff::providers::Provider;
use handoff::{
    Caps, Limits, ModelConfig, Pool, Request, Runtime, StopDetail, StopKind, Topology, Totals, Usd,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::support::billing::{Billing, LATENCY, gateway_timeout, price};
use crate::support::dialects::{self, Says};
use crate::support::mock::{self, Mock};
use crate::support::recorder::Recorder;
use crate::support::{agent, assert_has, report_of, runtime, team};

const SECOND: Duration = Duration::from_secs(1);

fn pool_of(cost: Usd) -> Pool {
    Pool::new("team", Caps::new().cost(cost))
}

fn on_pool(model: impl Into<ModelConfig>, pool: &Pool) -> Runtime {
    runtime([agent("a")], model, Limits::new().pool(pool))
}

fn with_fallback(
    topology: Topology,
    primary: &Billing,
    spare: &Billing,
    limits: Limits,
) -> Runtime {
    Runtime::builder(topology)
        .model(ModelConfig::new(primary.clone()).fallback("spare"))
        .alias("spare", spare.clone())
        .limits(limits)
        .build()
        .unwrap()
}

/// Seven requests a second for this many seconds. Gives how many were answered.
async fn steady_traffic(runtime: &Runtime, seconds: u32) -> usize {
    let runs = (0..7 * seconds).map(async |number| {
        sleep(SECOND * number / 7).await;
        runtime.run("go").await
    });
    join_all(runs).await.iter().flatten().count()
}

#[tokio::test(start_paused = true)]
async fn a_minutes_outage_costs_a_pool_the_holds_first_in_flight_and_at_most_two_percent_more() {
    let faults = [
        gateway_timeout(),
        ModelError::new(ModelErrorKind::Cut, "reset"),
        ModelError::new(ModelErrorKind::Timeout, "silence"),
        ModelError::new(ModelErrorKind::Other, "a page of HTML"),
    ];
    for cap in [2, 5, 50].map(Usd::dollars) {
        for fault in faults.clone() {
            let (model, pool) = (Billing::new("m"), pool_of(cap));
            let runtime = on_pool(model.clone(), &pool);
            model.fail_with(fault);

            let first_in_flight = async {
                sleep(LATENCY - Duration::from_millis(1)).await;
                pool.balance().held().cost()
            };
            let recovery = async {
                sleep(60 * SECOND).await;
                model.fail_with(None);
            };
            let (_, first_in_flight, ()) =
                tokio::join!(steady_traffic(&runtime, 60), first_in_flight, recovery);

            let lost = pool.balance().estimated().cost();
            let more = (lost.to_f64() - first_in_flight.to_f64()) / cap.to_f64();
            println!(
                "{cap}: {first_in_flight} in flight, and {:.2}% more for {} probes",
                more * 100.0,
                model.probes()
            );
            assert!(more <= 0.02, "{cap}: {lost} against {first_in_flight}");
            assert_eq!(pool.balance().spent().cost(), lost + model.bill());

            runtime.run("go").await.unwrap();
            assert_eq!(pool.balance().held(), Totals::default());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_falls_silent_gets_calls_for_only_two_seconds() {
    let (primary, spare, pool) = (
        Billing::new("primary"),
        Billing::new("spare"),
        pool_of(Usd::dollars(10)),
    );
    let runtime = with_fallback(
        team([agent("a")]),
        &primary,
        &spare,
        Limits::new().pool(&pool),
    );
    steady_traffic(&runtime, 5).await;
    let before = primary.requests().len();

    primary.set_silent(true);
    let recovery = async {
        sleep(60 * SECOND).await;
        primary.set_silent(false);
        primary.requests().len() - primary.probes() - before
    };
    let (answered, lost_calls) = tokio::join!(steady_traffic(&runtime, 60), recovery);

    println!(
        "{lost_calls} calls and {} probes lost {}",
        primary.probes(),
        pool.balance().estimated().cost()
    );
    assert_eq!((answered, lost_calls), (420, 14));
    assert_eq!(runtime.run("go").await.unwrap().output(), "primary");
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_is_only_slow_fails_no_run_and_is_probed_only_at_first() {
    let (mut model, pool) = (Billing::new("m"), pool_of(Usd::dollars(100)));
    model.latency = 30 * SECOND;
    let runtime = on_pool(model.clone(), &pool);

    assert_eq!(steady_traffic(&runtime, 120).await, 840);

    assert_eq!(
        (model.probes(), pool.balance().spent().cost()),
        (2, model.bill())
    );
}

#[tokio::test(start_paused = true)]
async fn a_probe_whose_key_is_turned_away_lets_no_call_into_the_outage() {
    for kind in [
        ModelErrorKind::RateLimit,
        ModelErrorKind::Auth,
        ModelErrorKind::Quota,
    ] {
        let (model, pool) = (Billing::new("m"), pool_of(Usd::dollars(5)));
        let runtime = on_pool(ModelConfig::new(model.clone()).retries(0), &pool);
        model.fail_with(gateway_timeout());
        runtime.run("go").await.unwrap_err();

        model.fail_with(ModelError::new(kind, "not with this key"));
        runtime.run("go").await.unwrap_err();

        assert_eq!(model.requests().len() - model.probes(), 1, "{kind:?}");
        model.fail_with(None);
        sleep(100 * SECOND).await;
        runtime.run("go").await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_waits_for_its_own_pool_leaves_its_turn_to_another_run() {
    let (model, mut slow) = (Billing::new("m"), Billing::new("slow"));
    slow.latency = 100 * SECOND;
    let runtime = runtime(
        [agent("a")],
        ModelConfig::new(model.clone()).retries(0),
        Limits::new(),
    );
    let on = |pool: &Pool| runtime.run(Request::new("go").limits(Limits::new().pool(pool)));
    let (ample, full) = (pool_of(Usd::dollars(5)), pool_of(Usd::cents(10)));
    model.fail_with(gateway_timeout());
    on(&ample).await.unwrap_err();
    model.fail_with(None);

    let _holding = on_pool(slow, &full).run("go").detach();
    sleep(SECOND).await;
    let _waiting = on(&full).detach();
    sleep(SECOND / 10).await;

    let started = Instant::now();
    on(&ample).await.unwrap();
    assert!(started.elapsed() < 4 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn calls_that_waited_for_a_pool_are_not_sent_into_the_outage() {
    let (model, pool) = (Billing::new("m"), pool_of(Usd::cents(60)));
    let runtime = on_pool(model.clone(), &pool);
    model.fail_with(gateway_timeout());

    let endings = join_all((0..30).map(|_| runtime.run("go"))).await;

    assert_eq!(model.requests().len() - model.probes(), 4);
    for ending in endings {
        let error = ending.unwrap_err();
        assert_eq!(error.stop().detail(), Some(StopDetail::Unavailable));
        assert_has(&error, &["HTTP 504"], &[]);
    }
}

#[tokio::test(start_paused = true)]
async fn one_fault_costs_one_probe_which_is_traced_and_holds_nothing_of_the_run() {
    let (recorder, _installed) = Recorder::install();
    let (model, pool) = (Billing::new("m"), pool_of(Usd::dollars(5)));
    let runtime = on_pool(model.clone(), &pool);
    model.fail_with(gateway_timeout());

    let recovery = async {
        sleep(LATENCY / 2).await;
        model.fail_with(None);
    };
    let (ending, ()) = tokio::join!(runtime.run("PRIVATE"), recovery);

    assert_eq!((ending.unwrap().usage().calls(), model.probes()), (3, 1));
    let probe = &model.requests()[1];
    assert_eq!(
        (probe.text(), probe.max_output_tokens()),
        ("Say OK.".into(), 16)
    );
    let spans = recorder.spans();
    assert_eq!(
        spans
            .iter()
            .filter(|span| span.fields.contains_key("handoff.probe"))
            .count(),
        1
    );
    assert!(recorder.named("wait for endpoint").has_ended);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_dropped_leaves_its_turn_to_the_next_run() {
    let (model, pool) = (Billing::new("m"), pool_of(Usd::dollars(5)));
    let runtime = on_pool(model.clone(), &pool);
    model.fail_with(gateway_timeout());
    tokio::time::timeout(2 * LATENCY, runtime.run("go"))
        .await
        .unwrap_err();
    assert_eq!(model.probes(), 1);

    model.fail_with(None);
    let started = Instant::now();
    runtime.run("go").await.unwrap();
    assert_eq!(started.elapsed(), 2 * LATENCY);
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_runs_with_a_fallback_all_complete_and_then_come_back() {
    let (primary, spare, pool) = (
        Billing::new("primary"),
        Billing::new("spare"),
        pool_of(Usd::dollars(5)),
    );
    let runtime = with_fallback(
        team([agent("a")]),
        &primary,
        &spare,
        Limits::new().pool(&pool),
    );
    primary.fail_with(gateway_timeout());

    assert_eq!(steady_traffic(&runtime, 30).await, 210);
    assert!(primary.requests().len() - primary.probes() <= 8);

    primary.fail_with(None);
    sleep(10 * SECOND).await;
    assert_eq!(runtime.run("go").await.unwrap().output(), "primary");
}

#[tokio::test(start_paused = true)]
async fn a_small_cap_keeps_room_for_the_fallback_along_a_whole_chain() {
    for cents in [5, 8, 10, 13, 20, 25, 26, 38, 50] {
        let (primary, spare) = (Billing::new("primary"), Billing::new("spare"));
        let chain = Topology::linear(["a", "b", "c"].map(agent)).unwrap();
        let runtime = with_fallback(
            chain,
            &primary,
            &spare,
            Limits::new().cost(Usd::cents(cents)),
        );
        primary.fail_with(gateway_timeout());

        let report = runtime
            .run("go")
            .await
            .unwrap_or_else(|error| panic!("{cents}: {error}"));
        assert_eq!((report.output(), spare.requests().len()), ("spare", 3));

        let alone = Billing::new("primary");
        alone.fail_with(gateway_timeout());
        let pool = Pool::new("audit", Caps::new());
        let limits = Limits::new().cost(Usd::cents(cents)).pool(&pool);
        with_fallback(team([agent("a")]), &alone, &spare, limits)
            .run("go")
            .await
            .unwrap();
        assert!(pool.balance().estimated().cost() <= Usd::micros(cents * 5000));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_cut_for_the_fallbacks_sake_says_so() {
    let (mut primary, spare) = (Billing::new("primary"), Billing::new("spare"));
    primary.reply_tokens = 5000;
    let runtime = with_fallback(
        team([agent("a")]),
        &primary,
        &spare,
        Limits::new().cost(Usd::cents(10)),
    );

    let error = runtime.run("go").await.unwrap_err();

    assert_eq!(error.kind(), StopKind::Cost);
    assert_has(error, &["half of the room is kept for its fallback"], &[]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_that_estimates_caused_says_so_and_names_the_fault() {
    let model = Billing::new("m");
    model.fail_with(ModelError::new(ModelErrorKind::Server, "HTTP 504: PRIVATE").billed(None));
    let words = ["of that is estimated", "HTTP 504 from `billing:m`"];

    let capped = runtime(
        [agent("a")],
        model.clone(),
        Limits::new().cost(Usd::cents(10)),
    );
    let error = capped.run("go").await.unwrap_err();
    let shortfall = error.stop().shortfall().unwrap();
    assert_eq!(shortfall.estimated(), shortfall.spent());
    assert_has(&error, &words, &[]);
    assert_has(&error, &["bills_failures"], &[]);

    let pooled = on_pool(model.clone(), &pool_of(Usd::cents(10)));
    pooled.run("go").await.unwrap_err();
    let error = pooled.run("another's").await.unwrap_err();
    assert_has(&error, &words, &["PRIVATE"]);
    assert_has(&error, &["pools credit"], &[]);
}

#[tokio::test]
async fn with_bills_failures_off_only_a_gateways_errors_are_free() {
    let half =
        json!({"choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"name": "x"}}]}}]});
    let cases: [(&str, bool); 4] = [
        ("504", true),
        ("524", true),
        ("cut", false),
        ("tool_use_failed", false),
    ];
    for (fault, is_free) in cases {
        let half = half.clone();
        let mock = Mock::start(move |request, number| match (number, fault) {
            (1.., _) => dialects::reply(Provider::OpenAiChat, request, &Says("Done.", vec![]), 0),
            (_, "cut") => mock::events(std::slice::from_ref(&half)),
            (_, "tool_use_failed") => mock::json(400, json!({"error": {"code": fault}})),
            _ => mock::json(fault.parse().unwrap(), json!({})),
        })
        .await;
        let model = ModelConfig::new(
            dialects::model(Provider::OpenAiChat, &mock)
                .build()
                .unwrap(),
        );
        let model = model.price(price()).bills_failures(false);

        let report = runtime([agent("a")], model, Limits::new())
            .run("go")
            .await
            .unwrap();

        assert_eq!(report.usage().estimated(), !is_free, "{fault}");
    }
}

#[tokio::test(start_paused = true)]
async fn forty_hang_ups_cost_a_pool_what_the_provider_billed() {
    let (model, pool) = (Billing::new("m"), pool_of(Usd::dollars(5)));
    let chain = Topology::linear(["a", "b"].map(agent)).unwrap();
    let runtime = Runtime::builder(chain)
        .model(model.clone())
        .limits(Limits::new().pool(&pool))
        .build()
        .unwrap();

    for _ in 0..40 {
        let handler = runtime.run("go").detach().hang_up_on_drop();
        tokio::time::timeout(LATENCY / 10, handler)
            .await
            .unwrap_err();
    }
    sleep(10 * LATENCY).await;

    assert_eq!(model.requests().len(), 40, "nothing new is begun");
    assert_eq!(
        (pool.balance().spent().cost(), pool.balance().held()),
        (model.bill(), Totals::default())
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_outlasts_a_hang_up_only_on_a_pool_for_a_minute_and_until_a_cancel() {
    let never = 1000 * SECOND;
    for (is_pooled, cancel_at, ends_at) in
        [(false, never, 1), (true, never, 61), (true, 5 * SECOND, 5)]
    {
        let model = handoff::testing::ScriptedModel::new().latency(500 * SECOND);
        let model = ModelConfig::new(model).price(price());
        let limits = if is_pooled {
            Limits::new().pool(&pool_of(Usd::dollars(5)))
        } else {
            Limits::new().cost(Usd::dollars(5))
        };
        let run = runtime([agent("a")], model, limits).run("go");
        let (canceller, started) = (run.canceller(), Instant::now());
        tokio::spawn(async move {
            sleep(SECOND).await;
            canceller.hang_up();
            sleep(cancel_at - SECOND).await;
            canceller.cancel();
        });

        let ending = run.await;

        assert_eq!(started.elapsed(), ends_at * SECOND);
        assert_eq!(
            report_of(&ending).stop().unwrap().kind(),
            StopKind::Cancelled
        );
        assert!(report_of(&ending).usage().estimated());
    }
}
