use std::time::Duration;

use futures::future::join_all;
use handoff_runtime::{Caps, Limits, Pool, Request, Scope, Totals, Window};

use crate::support::{Place, agent, naming, until};

on_both!(
    a_daily_cap_holds_across_restarts_for_each_owner,
    processes_that_share_a_pool_spend_all_of_it_and_no_more,
    a_dead_processs_hold_is_charged_once_and_the_rest_can_be_spent,
);

async fn a_daily_cap_holds_across_restarts_for_each_owner(place: Place) {
    let (model, mut outcomes) = (naming(), Vec::new());
    for owner in ["ana", "ana", "ana", "bo"] {
        let pool = Pool::builder("team", Caps::new().calls(2))
            .per(Window::Day)
            .by_owner()
            .build()
            .unwrap();
        let runtime = place
            .capped([agent("a")], &model, Limits::new().pool(&pool))
            .await;
        outcomes.push(
            runtime
                .run(Request::new("go").owner(owner))
                .await
                .err()
                .map(|error| error.stop().scope().clone()),
        );
    }
    assert_eq!(
        (outcomes, model.requests().len()),
        (vec![None, None, Some(Scope::Pool("team".into())), None], 3)
    );
}

async fn processes_that_share_a_pool_spend_all_of_it_and_no_more(place: Place) {
    let (model, pool, mut runs) = (
        naming().latency(Duration::from_millis(10)),
        || Pool::new("team", Caps::new().calls(25)),
        Vec::new(),
    );
    for _ in 0..3 {
        let runtime = place
            .capped([agent("a")], &model, Limits::new().pool(&pool()))
            .await;
        runs.extend((0..20).map(|_| runtime.run("go")));
    }
    let completed = join_all(runs).await.iter().flatten().count();
    let balance = place.open().await.balance(&pool()).await.unwrap();
    assert_eq!(
        (
            completed,
            model.requests().len(),
            balance.spent().calls(),
            balance.held()
        ),
        (25, 25, 25, Totals::default())
    );
}

async fn a_dead_processs_hold_is_charged_once_and_the_rest_can_be_spent(place: Place) {
    let (limits, stalled) = (
        || Limits::new().pool(&Pool::new("team", Caps::new().tokens(12_000))),
        naming().latency(Duration::from_secs(500)),
    );
    let dead = place
        .capped([agent("a")], &stalled, limits())
        .await
        .run(Request::new("go").run_id("dead"));
    let (canceller, dead) = (dead.canceller(), dead.detach());
    until(async || stalled.requests().len() == 1).await;
    let (store, pool) = (place.open().await, Pool::new("team", Caps::new()));
    let held = store.balance(&pool).await.unwrap().held().tokens();
    assert!(held > 9000);

    place.expire_leases().await;
    place
        .capped([agent("a")], &naming(), limits())
        .await
        .run("go")
        .await
        .unwrap();
    canceller.cancel();
    dead.await.unwrap_err();
    let balance = store.balance(&pool).await.unwrap();
    assert_eq!(
        (balance.spent().tokens(), balance.held()),
        (held + 11, Totals::default())
    );
    assert!(
        store
            .run("dead", None)
            .await
            .unwrap()
            .summary()
            .usage()
            .estimated()
    );
}
