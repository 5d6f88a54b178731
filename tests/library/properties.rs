//! What holds of every run, whatever the topology and whatever the model does.

use std::collections::HashSet;

use handoff::testing::ScriptedModel;
use handoff::{History, Limits, OnDepth, Request, Runtime, Usage};
use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::generate::{self, EVERYTHING, Generated, misbehave};
use crate::support::{Mode, report_of};

#[test]
fn every_run_stays_on_the_graph_and_within_its_caps_and_ends_with_only_valid_requests() {
    let endings = Mutex::new(HashSet::new());
    let mut runner = TestRunner::new(Config {
        cases: 800,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..Config::default()
    });
    let outcome = runner.run(
        &(any::<u64>(), 1..8_u32, any::<bool>(), 1..60_u64),
        |(seed, depth, fails_at_depth, call_cap)| {
            let mut random = fastrand::Rng::with_seed(seed);
            let Generated { topology, edges } = generate::topology(&mut random, EVERYTHING);
            let random = Mutex::new(random);
            let model = ScriptedModel::new()
                .otherwise(move |request| Ok(misbehave(&mut random.lock(), request)));
            let runtime = Runtime::builder(topology)
                .model(model.clone())
                .build()
                .unwrap();
            let limits = Limits::new()
                .depth(depth)
                .calls(call_cap)
                .on_depth(if fails_at_depth {
                    OnDepth::Fail
                } else {
                    OnDepth::Answer
                });
            let tokio = tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .start_paused(true)
                .build()
                .unwrap();
            let mut history = History::new();
            for mode in [Mode::Streamed, Mode::Plain] {
                let (before, request) = (
                    model.requests().len(),
                    Request::new("go")
                        .history(history.clone())
                        .limits(limits.clone())
                        .run_id("run"),
                );
                let ending = tokio.block_on(mode.run(&runtime, &model, request));
                let report = report_of(&ending);
                for handoff in report.handoffs() {
                    prop_assert!(
                        edges.contains(&(handoff.from().into(), handoff.to().into())),
                        "{handoff:?} is no edge"
                    );
                    prop_assert!(
                        handoff.depth() <= depth
                            && handoff
                                .candidates()
                                .any(|candidate| candidate == handoff.to())
                    );
                }
                let calls = (model.requests().len() - before) as u64;
                prop_assert!(calls <= call_cap && calls == report.usage().calls());
                prop_assert_eq!(
                    report
                        .usage_by_agent()
                        .map(|(_, usage)| Usage::calls(&usage))
                        .sum::<u64>(),
                    calls
                );
                prop_assert!(
                    ending.is_err() || !report.output().trim().is_empty(),
                    "an empty success: {report:?}"
                );
                endings.lock().insert(
                    report
                        .stop()
                        .map_or("completed", |stop| stop.kind().as_str()),
                );
                history.append(&serde_json::from_value(serde_json::json!(report.turn())).unwrap());
            }
            Ok(())
        },
    );
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert_eq!(
        *endings.lock(),
        HashSet::from(["completed", "calls", "depth", "no_progress", "iterations"])
    );
}
