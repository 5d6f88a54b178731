//! Stored caps, credits, claims and outages, between processes.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use handoff_runtime::testing::ScriptedModel;
use handoff_runtime::{
    Agent, Caps, Draft, Limits, Model, ModelConfig, ModelError, ModelErrorKind, ModelInfo,
    ModelRequest, Pool, Price, Reply, Request, Runtime, StopKind, StoreErrorKind, Tokens, Usd,
    Window,
};
use handoff_store::{Filter, PoolChange};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::{Place, agent, assert_says, builder, naming, until};

on_both!(
    a_stored_cap_reaches_every_process_and_resumed_run_until_it_is_unset,
    an_owners_cap_goes_before_the_pools_and_outlives_a_prune,
    a_cap_that_is_lowered_stops_a_run_under_way,
    set_caps_reaches_a_resumed_run,
    spend_survives_an_edit_of_the_calendar,
    estimates_are_kept_apart_and_given_back_once,
    a_change_that_makes_no_sense_is_refused_and_not_recorded,
    a_short_pool_finishes_the_runs_that_it_can_pay_for,
    two_pools_of_one_name_are_one_balance,
    a_keys_own_cap_leaves_the_pools_stored_caps_on_other_resources,
    a_cost_cap_that_is_unset_no_longer_refuses_a_model_with_no_price,
    processes_hear_of_an_outage_from_one_another,
    a_probe_that_finds_nothing_out_leaves_the_outage_and_frees_its_turn,
    a_call_that_ends_after_a_hang_up_is_kept_and_not_made_again,
);

through_pooler!(
    estimates_are_kept_apart_and_given_back_once,
    processes_hear_of_an_outage_from_one_another
);

fn calls(calls: u64) -> Caps {
    Caps::new().calls(calls)
}

fn pair() -> [Agent; 2] {
    [agent("a").then("b"), agent("b")]
}

fn priced(model: impl Model) -> ModelConfig {
    ModelConfig::new(model).price(Price::new(Usd::dollars(3), Usd::dollars(15)))
}

async fn process(
    place: &Place,
    agents: impl IntoIterator<Item = Agent>,
    model: ModelConfig,
    pool: &Pool,
) -> Runtime {
    let limits = Limits::new().pool(pool);
    builder(agents)
        .model(model)
        .limits(limits)
        .store(place.open().await)
        .build()
        .unwrap()
}

async fn a_stored_cap_reaches_every_process_and_resumed_run_until_it_is_unset(place: Place) {
    let (store, model) = (place.open().await, naming());
    let on_pool = || Limits::new().pool(&Pool::new("team", calls(1)));
    let old = place.capped(pair(), &model, on_pool()).await;
    let by_request = place.runtime(pair(), &model).await;
    by_request
        .run(Request::new("go").run_id("r").limits(on_pool()))
        .await
        .unwrap_err();
    old.run("go").await.unwrap_err();

    store
        .change_pool(
            "team",
            PoolChange::set_caps(calls(4), "ana").because("A launch."),
        )
        .await
        .unwrap();

    by_request.resume("r").await.unwrap();
    old.run("go").await.unwrap();
    let fresh = place.capped(pair(), &model, on_pool()).await;
    let shortfall = fresh
        .run("go")
        .await
        .unwrap_err()
        .stop()
        .shortfall()
        .unwrap();
    assert_eq!((shortfall.cap().calls(), shortfall.spent().calls()), (4, 4));

    store
        .change_pool("team", PoolChange::unset_caps("bo"))
        .await
        .unwrap();
    assert_eq!(
        old.run("go")
            .await
            .unwrap_err()
            .stop()
            .shortfall()
            .unwrap()
            .cap()
            .calls(),
        1
    );

    let changes = store.pool_changes().await.unwrap();
    assert_eq!(
        Vec::from_iter(changes.iter().map(ToString::to_string)),
        [
            "ana set the cap of pool `team` to 4 calls: A launch.",
            "bo removed the stored cap of pool `team`"
        ]
    );
}

async fn an_owners_cap_goes_before_the_pools_and_outlives_a_prune(place: Place) {
    let store = place.open().await;
    let pool = Pool::builder("team", calls(1))
        .per(Window::Month)
        .by_owner()
        .build()
        .unwrap();
    pool.key("cy").set_caps(calls(4));
    store
        .change_pool("team", PoolChange::set_caps(calls(2), "op"))
        .await
        .unwrap();
    store
        .change_pool("team", PoolChange::set_caps(calls(3), "op").owner("ana"))
        .await
        .unwrap();
    store.prune(&Filter::new()).await.unwrap();

    let runtime = place
        .capped([agent("a")], &naming(), Limits::new().pool(&pool))
        .await;
    for (owner, allowed) in [("ana", 3), ("bo", 2), ("cy", 4)] {
        let runs = (0..5).map(|_| runtime.run(Request::new("go").owner(owner)));
        assert_eq!(
            join_all(runs).await.iter().flatten().count(),
            allowed,
            "{owner}"
        );
    }

    let listed = store.pools().await.unwrap();
    let listed = listed
        .iter()
        .map(|pool| (pool.owner(), pool.balance().caps(), pool.has_stored_caps()));
    assert_eq!(
        Vec::from_iter(listed),
        [
            (None, calls(2), true),
            (Some("ana"), calls(3), true),
            (Some("bo"), calls(2), true),
            (Some("cy"), calls(4), false)
        ]
    );
    assert_eq!(
        store.balance(&pool.key("new")).await.unwrap().caps(),
        calls(2)
    );
}

async fn a_cap_that_is_lowered_stops_a_run_under_way(place: Place) {
    let (store, model) = (place.open().await, naming());
    let lowering = {
        let store = store.clone();
        handoff_runtime::tool(
            "lower",
            "Lowers.",
            move |_, _: serde_json::Map<String, serde_json::Value>| {
                let store = store.clone();
                async move {
                    Ok(store
                        .change_pool("team", PoolChange::set_caps(calls(1), "op"))
                        .await?
                        .to_string())
                }
            },
        )
    };
    let model = model.on("a", [crate::support::calls(&[("lower", "{}")])]);
    let limits = Limits::new().pool(&Pool::new("team", calls(100)));

    let error = place
        .capped([agent("a").tool(lowering)], &model, limits)
        .await
        .run("go")
        .await
        .unwrap_err();

    assert_eq!((error.kind(), model.requests().len()), (StopKind::Calls, 1));
}

async fn two_pools_of_one_name_are_one_balance(place: Place) {
    let [first, second] = [(); 2].map(|()| Pool::new("team", calls(10)));
    let limits = Limits::new().pool(&first).pool(&second);

    place
        .capped(pair(), &naming(), limits)
        .await
        .run("go")
        .await
        .unwrap();

    let balance = place.open().await.balance(&first).await.unwrap();
    assert_eq!((balance.spent().calls(), balance.held().calls()), (2, 0));
}

async fn a_keys_own_cap_leaves_the_pools_stored_caps_on_other_resources(place: Place) {
    let (store, key) = (
        place.open().await,
        Pool::new("team", Caps::new()).key("ana"),
    );
    key.set_caps(Caps::new().tokens(1_000_000));
    let change = PoolChange::set_caps(calls(1).tokens(5), "op");
    store.change_pool("team", change).await.unwrap();

    let runtime = place
        .capped(pair(), &naming(), Limits::new().pool(&key))
        .await;

    assert_eq!(runtime.run("go").await.unwrap_err().kind(), StopKind::Calls);
    assert_eq!(
        store.balance(&key).await.unwrap().caps(),
        calls(1).tokens(1_000_000)
    );
}

async fn a_cost_cap_that_is_unset_no_longer_refuses_a_model_with_no_price(place: Place) {
    let store = place.open().await;
    let unpriced = Remote {
        host: place.address.clone(),
        fault: Arc::default(),
        requests: naming(),
    };
    let runtime = process(
        &place,
        [agent("a")],
        unpriced.into(),
        &Pool::new("team", calls(10)),
    )
    .await;
    let change = PoolChange::set_caps(Caps::new().cost(Usd::dollars(1)), "op");
    store.change_pool("team", change).await.unwrap();
    assert_says(runtime.run("go").await.unwrap_err(), "has no price");

    store
        .change_pool("team", PoolChange::unset_caps("op"))
        .await
        .unwrap();

    runtime.run("go").await.unwrap();
}

async fn set_caps_reaches_a_resumed_run(place: Place) {
    let runtime = place.runtime(pair(), &naming()).await;
    let tenant = Pool::new("tenants", calls(1)).key("acme");
    runtime
        .run(
            Request::new("go")
                .run_id("r")
                .limits(Limits::new().pool(&tenant)),
        )
        .await
        .unwrap_err();

    tenant.set_caps(calls(2));

    runtime.resume("r").await.unwrap();
    assert_eq!(tenant.balance().spent().calls(), 2);
}

async fn spend_survives_an_edit_of_the_calendar(place: Place) {
    let pool = || Pool::builder("team", calls(100));
    let edits = [
        pool().per(Window::Month),
        pool().per(Window::Month).timezone("Asia/Kolkata"),
        pool().per(Window::Day).timezone("America/Lima"),
        pool(),
        // A process that still has the first.
        pool().per(Window::Month),
    ];
    for (spent, edit) in (1..).zip(edits) {
        let pool = edit.build().unwrap();
        place
            .capped([agent("a")], &naming(), Limits::new().pool(&pool))
            .await
            .run("go")
            .await
            .unwrap();

        let listed = place.open().await.pools().await.unwrap();
        assert_eq!(
            (listed.len(), listed[0].balance().spent().calls()),
            (1, spent)
        );
        assert_eq!(listed[0].balance().resets_at(), pool.balance().resets_at());
    }
}

async fn estimates_are_kept_apart_and_given_back_once(place: Place) {
    let store = place.open().await;
    let pool = Pool::builder("team", Caps::new().cost(Usd::cents(10)))
        .by_owner()
        .build()
        .unwrap();
    let gateway = || ModelError::new(ModelErrorKind::Server, "HTTP 504").billed(None);
    let model = naming().on("a", [Reply::new("Hi.")]).fail("a", gateway());
    let runtime = process(&place, [agent("a")], priced(model).retries(0), &pool).await;
    let ask = async || runtime.run(Request::new("go").owner("ana")).await;
    let balance = async || store.balance(&pool.key("ana")).await.unwrap();

    let metered = ask().await.unwrap().cost();
    let lost = ask().await.unwrap_err().report().cost();
    assert_eq!(
        (
            balance().await.spent().cost(),
            balance().await.estimated().cost()
        ),
        (metered + lost, lost)
    );
    assert_says(ask().await.unwrap_err(), "HTTP 504");

    let a_cent = PoolChange::credit(Usd::cents(1), "op").owner("ana");
    assert_eq!(
        store.change_pool("team", a_cent).await.unwrap().credited(),
        Usd::cents(1)
    );
    let rest = store
        .change_pool("team", PoolChange::credit_estimates("op"))
        .await
        .unwrap()
        .credited();
    let again = store
        .change_pool("team", PoolChange::credit_estimates("op"))
        .await
        .unwrap()
        .credited();
    assert_eq!((rest + Usd::cents(1), again), (lost, Usd::ZERO));
    assert_eq!(balance().await.spent().cost(), metered);

    // The process that had found the pool empty goes on at once.
    let spent = ask().await.unwrap().cost() + metered;
    let too_much = PoolChange::credit(Usd::dollars(9), "op").owner("ana");
    assert_eq!(
        store
            .change_pool("team", too_much)
            .await
            .unwrap()
            .credited(),
        spent
    );
}

async fn a_change_that_makes_no_sense_is_refused_and_not_recorded(place: Place) {
    let store = place.open().await;
    let limits = Limits::new().pool(&Pool::builder("team", calls(9)).by_owner().build().unwrap());
    place
        .capped([agent("a")], &naming(), limits)
        .await
        .run(Request::new("go").owner("ana"))
        .await
        .unwrap();

    for (name, change, words) in [
        (
            "taem",
            PoolChange::credit_estimates("op"),
            "nothing has drawn on pool `taem`",
        ),
        (
            "team",
            PoolChange::credit_estimates("op").owner("\0"),
            "nothing has drawn",
        ),
        (
            "team",
            PoolChange::credit(Usd::cents(1), "op"),
            "a balance for each owner",
        ),
        ("team", PoolChange::unset_caps("op"), "no stored cap"),
        (
            "team",
            PoolChange::set_caps(Caps::new(), "op"),
            "no cap to store",
        ),
        (
            "team",
            PoolChange::set_caps(calls(1), " "),
            "empty or too long",
        ),
        (
            "team",
            PoolChange::set_caps(calls(1), "op").because("x".repeat(4001)),
            "too long",
        ),
    ] {
        let error = store.change_pool(name, change).await.unwrap_err();
        assert!(matches!(
            error.kind(),
            StoreErrorKind::Refused | StoreErrorKind::NotFound
        ));
        assert_says(error, words);
    }
    assert_eq!(
        (
            store.pool_changes().await.unwrap().len(),
            store.pools().await.unwrap().len()
        ),
        (0, 1)
    );
}

async fn a_short_pool_finishes_the_runs_that_it_can_pay_for(place: Place) {
    let model = naming().latency(Duration::from_millis(20));
    let mut runs = Vec::new();
    for _ in 0..12 {
        let chain = [
            agent("a").then("b"),
            agent("b").then("c"),
            agent("c").then("d"),
            agent("d"),
        ];
        let limits = Limits::new().pool(&Pool::new("team", calls(16)));
        runs.push(place.capped(chain, &model, limits).await.run("go"));
    }

    let completed = join_all(runs).await.iter().flatten().count();

    assert_eq!((completed, place.count("handoff_claims").await), (4, 0));
}

/// One endpoint as a process of its own knows it. Its breaker is not that of any other, once the last is dropped.
struct Remote {
    host: String,
    fault: Arc<Mutex<Option<ModelError>>>,
    requests: ScriptedModel,
}

impl Model for Remote {
    fn info(&self) -> ModelInfo {
        ModelInfo::new("remote", "m").server(&self.host, 443)
    }

    async fn call(
        &self,
        request: &ModelRequest,
        draft: &mut Draft<'_>,
    ) -> Result<Reply, ModelError> {
        let reply = self.requests.call(request, draft).await?;
        match self.fault.lock().clone() {
            Some(fault) => Err(fault),
            None => Ok(reply.with_usage(Tokens::new(10, 1))),
        }
    }
}

fn gateway_timeout() -> Arc<Mutex<Option<ModelError>>> {
    let fault = ModelError::new(ModelErrorKind::Server, "HTTP 504").billed(None);
    Arc::new(Mutex::new(Some(fault)))
}

async fn a_probe_that_finds_nothing_out_leaves_the_outage_and_frees_its_turn(place: Place) {
    let (fault, requests) = (gateway_timeout(), naming());
    let in_new_process = async |pool: &str| {
        let remote = Remote {
            host: place.address.clone(),
            fault: fault.clone(),
            requests: requests.clone(),
        };
        let pool = Pool::new(pool, Caps::new().cost(Usd::dollars(5)));
        process(&place, [agent("a")], priced(remote).retries(0), &pool)
            .await
            .run("go")
            .await
    };
    let due = "handoff_outages WHERE next_probe < (SELECT max(changed) + 1000 FROM handoff_runs)";
    in_new_process("team").await.unwrap_err();

    *fault.lock() = Some(ModelError::new(ModelErrorKind::Auth, "HTTP 401"));
    assert_says(in_new_process("team").await.unwrap_err(), "HTTP 401");
    assert_eq!(
        (requests.requests_of("a").len(), place.count(due).await),
        (1, 1)
    );

    let change = PoolChange::set_caps(Caps::new().cost(Usd::ZERO), "op");
    place
        .open()
        .await
        .change_pool("empty", change)
        .await
        .unwrap();
    assert_eq!(
        in_new_process("empty").await.unwrap_err().kind(),
        StopKind::Cost
    );
    assert_eq!(place.count(due).await, 1);
}

async fn processes_hear_of_an_outage_from_one_another(place: Place) {
    let (fault, requests) = (gateway_timeout(), naming());
    let in_new_process = async |id: &str| {
        let remote = Remote {
            host: place.address.clone(),
            fault: fault.clone(),
            requests: requests.clone(),
        };
        let pool = Pool::new("team", Caps::new().cost(Usd::dollars(5)));
        let runtime = process(&place, [agent("a")], priced(remote).retries(0), &pool).await;
        runtime.run(Request::new("go").run_id(id)).await
    };

    for id in ["first", "second", "third"] {
        assert_eq!(
            in_new_process(id).await.unwrap_err().kind(),
            StopKind::Provider
        );
    }
    assert_eq!(
        (requests.requests_of("a").len(), requests.requests().len()),
        (1, 3)
    );

    *fault.lock() = None;
    let resumed = in_new_process("second").await.unwrap();
    assert_eq!(
        (
            resumed.usage().calls(),
            place.count("handoff_outages").await
        ),
        (3, 0)
    );

    let store = place.open().await;
    let replayed = builder([agent("a")])
        .store(store.clone())
        .replay("second")
        .await
        .unwrap();
    assert_eq!(json!(replayed), json!(resumed));
    assert_says(
        json!(store.run("second", None).await.unwrap()),
        "A probe was answered.",
    );
}

async fn a_call_that_ends_after_a_hang_up_is_kept_and_not_made_again(place: Place) {
    let model = naming().latency(Duration::from_millis(300));
    let pool = Pool::new("team", Caps::new().cost(Usd::dollars(5)));
    let runtime = process(&place, pair(), priced(model.clone()), &pool).await;
    let run = runtime.run(Request::new("go").run_id("r"));
    let (canceller, run) = (run.canceller(), run.detach());
    until(async || model.requests().len() == 1).await;

    canceller.hang_up();

    let error = run.await.unwrap_err();
    assert_eq!(
        (error.kind(), error.report().usage().estimated()),
        (StopKind::Cancelled, false)
    );
    runtime.resume("r").await.unwrap();
    assert_eq!(model.requests().len(), 2);
}
