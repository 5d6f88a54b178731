//! Admission, alone and in a crowd.

use std::time::Duration;

use futures::future::join_all;
use handoff::{Caps, Limits, Pool, Request};

use crate::measure::{chain, report, timed, tokio};

pub fn run() {
    let (tokio, pool) = (tokio(), Pool::new("team", Caps::new().tokens(u64::MAX)));
    report("reserve and settle, on a run and a pool", || {
        timed(|| {
            tokio
                .block_on(handoff_runtime::internal::reserve_and_settle(
                    &pool, 100_000,
                ))
                .unwrap()
        }) / 100_000
    });
    let runtime = chain(1, Some(Duration::ZERO));
    for runs in [100, 1000, 10_000] {
        report(
            &format!("a whole run, with {runs} waiting on one pool"),
            || {
                // Each call holds its timeout of ten minutes, so this pool lets one through at a time.
                let pool = Pool::new("team", Caps::new().time(Duration::from_secs(900)));
                let start = |_| {
                    runtime
                        .run(Request::new("go").limits(Limits::new().pool(&pool)))
                        .detach()
                };
                let all = async {
                    assert!(
                        join_all((0..runs).map(start))
                            .await
                            .iter()
                            .all(Result::is_ok)
                    )
                };
                timed(|| tokio.block_on(all)) / runs
            },
        );
    }
}
