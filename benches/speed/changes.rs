//! How a turn grows with its session's age, and a comparison with the number of stored runs.

use handoff::inspect::Compare;
use handoff::store::Store;
use handoff::{Agent, HistoryLimit, Request, Runtime, Topology};

use crate::measure::{Obliging, chain_of, report_with_heap, timed};
use crate::store::fill;

/// A sample is so many turns, so that each has its share of the summaries.
const TURNS: u32 = 10;

pub fn sessions() {
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let store = tokio.block_on(Store::open(folder.path().join("session.db")));
    let topology = Topology::builder()
        .agent(Agent::new("desk", ""))
        .history(HistoryLimit::new(2000));
    let builder = Runtime::builder(topology.build().unwrap()).model(Obliging(None));
    let runtime = builder.store(store.unwrap()).build().unwrap();

    let age = std::cell::Cell::new(0);
    let turn = || {
        age.set(age.get() + 1);
        let text = format!("{} {}", age.get(), "word ".repeat(160));
        tokio
            .block_on(runtime.run(Request::new(text).session("s")))
            .unwrap();
    };
    for turns in [100, 1000, 10_000] {
        while age.get() < turns {
            turn();
        }
        report_with_heap(&format!("a turn of a session that has had {turns}"), || {
            timed(|| (0..TURNS).for_each(|_| turn())) / TURNS
        });
    }
}

pub fn comparisons() {
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let folder = tempfile::tempdir().unwrap();
    for runs in [1000, 10_000] {
        let store = tokio.block_on(Store::open(folder.path().join(format!("{runs}.db"))));
        let runtime = chain_of(3, None).store(store.unwrap()).build().unwrap();
        tokio.block_on(fill(&runtime, runs, |at| format!("Request {at}").into()));

        report_with_heap(
            &format!("comparing {runs} runs with their own topology"),
            || {
                timed(|| {
                    let found = tokio
                        .block_on(Compare::new(&runtime).run(|_, _| ()))
                        .unwrap();
                    let unsettled =
                        found.changed().len() as u64 + found.undecided() + found.errors();
                    assert_eq!(
                        (found.run_count(), found.usage().calls(), unsettled),
                        (runs.into(), 0, 0)
                    );
                })
            },
        );
    }
}
