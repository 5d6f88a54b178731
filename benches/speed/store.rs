//! The journal on SQLite: calls a second, its size, and finding one run among many.

use std::time::Duration;

use futures::StreamExt;
use handoff::store::{Filter, RunStatus, Store};
use handoff::{Limits, Request, Resume, Runtime};

use crate::measure::{chain_of, report, timed};

pub async fn fill(runtime: &Runtime, runs: u32, request: impl Fn(u32) -> Request) {
    let runs = futures::stream::iter(0..runs).map(|at| runtime.run(request(at)).detach());
    runs.buffer_unordered(64)
        .for_each(async |ending| drop(ending.unwrap()))
        .await;
}

pub fn run() {
    let (tokio, folder) = (
        tokio::runtime::Runtime::new().unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let open = |name: &str, agents| {
        let store = tokio
            .block_on(Store::open(folder.path().join(name)))
            .unwrap();
        (
            chain_of(agents, Some(Duration::ZERO))
                .store(store.clone())
                .build()
                .unwrap(),
            store,
        )
    };
    let (runtime, _) = open("calls.db", 4);
    let pool = handoff::Pool::new(
        "team",
        handoff::Caps::new().cost(handoff::Usd::dollars(1000)),
    );
    for (label, limits) in [
        ("", Limits::new()),
        (", on a pool", Limits::new().pool(&pool)),
    ] {
        report(
            &format!("1,000 journaled calls, 64 runs of 4 at once{label}"),
            || {
                timed(|| {
                    tokio.block_on(fill(&runtime, 250, |_| {
                        Request::new("go").limits(limits.clone())
                    }))
                })
            },
        );
    }
    for agents in [40, 400] {
        let (runtime, store) = open(&format!("{agents}.db"), agents);
        tokio.block_on(fill(&runtime, 10, |_| "go".into()));
        tokio.block_on(store.close());
        let bytes = folder
            .path()
            .join(format!("{agents}.db"))
            .metadata()
            .unwrap()
            .len();
        println!(
            "  bytes a hop in a chain of {agents}: {}",
            bytes / 10 / u64::from(agents)
        );
    }
}

/// Two stores on one file contend for its lock as two processes do.
pub fn shared() {
    let (tokio, folder) = (
        tokio::runtime::Runtime::new().unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let [busy, other] = [40, 1].map(|agents| {
        let store = tokio
            .block_on(Store::open(folder.path().join("shared.db")))
            .unwrap();
        chain_of(agents, Some(Duration::ZERO))
            .store(store)
            .build()
            .unwrap()
    });
    let load = tokio.spawn(async move { fill(&busy, 1500, |_| "go".into()).await });
    let (mut slowest, mut runs, mut failed) = (Duration::ZERO, 0, 0);
    while !load.is_finished() {
        slowest = slowest.max(timed(|| {
            failed += u32::from(tokio.block_on(other.run("go")).is_err())
        }));
        runs += 1;
        std::thread::sleep(Duration::from_millis(100));
    }
    tokio.block_on(load).unwrap();
    println!(
        "  beside a writer that never rests: {failed} of {runs} runs failed, and the slowest took {slowest:.2?}"
    );
}

pub fn many() {
    let (tokio, folder) = (
        tokio::runtime::Runtime::new().unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let store = tokio
        .block_on(Store::open(folder.path().join("many.db")))
        .unwrap();
    let runtime = chain_of(2, None).store(store.clone()).build().unwrap();
    tokio.block_on(fill(&runtime, 100_000, |at| {
        Request::new("go")
            .owner(&(at % 1000).to_string())
            .label("tenth", (at % 10).to_string())
    }));
    for (label, filter) in [
        ("all", Filter::new()),
        ("by status", Filter::new().status(RunStatus::Failed)),
        ("by agent", Filter::new().agent("a2")),
        ("by owner", Filter::new().owner("7")),
        (
            "by label and owner",
            Filter::new().label("tenth", "3").owner("13"),
        ),
    ] {
        report(&format!("the latest 20 of 100,000 runs, {label}"), || {
            timed(|| tokio.block_on(store.runs(&filter, 20)).unwrap())
        });
    }
    report("resuming a stopped run among them, to its end", || {
        let stopped = tokio
            .block_on(runtime.run(Request::new("go").limits(Limits::new().calls(1))))
            .unwrap_err();
        timed(|| {
            tokio
                .block_on(
                    runtime.resume(
                        Resume::new(stopped.report().run_id()).limits(Limits::new().calls(2)),
                    ),
                )
                .unwrap()
        })
    });
}
