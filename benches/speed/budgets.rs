//! Admission, alone and in a crowd.

use std::time::Duration;

use futures::future::join_all;
use handoff::{Caps, Limits, Pool, Request};

use crate::measure::{chain, report, timed, tokio};

pub fn run() {
    let (tokio, pool) = (tokio(), Pool::new("team", Caps::new().tokens(u64::MAX)));
    let runtime = chain(1, None);
    for (label, limits) in [
        ("a run of one call, with no pool", Limits::new()),
        ("a run of one call, on a pool", Limits::new().pool(&pool)),
    ] {
        let runs = async || {
            for _ in 0..10_000 {
                runtime
                    .run(Request::new("go").limits(limits.clone()))
                    .await
                    .unwrap();
            }
        };
        report(label, || timed(|| tokio.block_on(runs())) / 10_000);
    }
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
