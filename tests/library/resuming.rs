//! Any run on a store, with faults, fallbacks and pauses, resumes from any write and replays to the same report.
//!
//! `HANDOFF_RESUME_CASES` sets the number of topologies.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use handoff::inspect::{Cases, Learn};
use handoff::model::{ModelError, ModelErrorKind, ModelRequest};
use handoff::store::Store;
use handoff::testing::ScriptedModel;
use handoff::{
    Caps, Decision, FallbackOn, Limits, ModelConfig, PendingKind, Pool, Report, Runtime,
    RuntimeBuilder, Status, StopKind, Topology,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::dying::Dying;
use crate::support::generate::{self, Features, ToolRuns, misbehave, mostly_behave};
use crate::support::topics::Bag;
use crate::support::{report_of, tool_names};

/// A run with more writes than this is cut off at a sample of them.
const CUTS: u32 = 10;

/// Seeds from here on also make state, hooks, guardrails, sub-calls, paid tools, questions, maps, actions and routers.
const APPLICATIONS: u64 = 2_000_000;

/// One topology with its models and tools, as every process that drives one run of it finds them.
struct World {
    max_calls: u64,
    topology: Topology,
    primary: ScriptedModel,
    spare: ScriptedModel,
    embedder: Bag,
    tool_runs: ToolRuns,
}

fn seed_of(seed: u64, request: &ModelRequest) -> u64 {
    let mut hasher = DefaultHasher::new();
    (seed, request.agent(), request.text(), tool_names(request)).hash(&mut hasher);
    hasher.finish()
}

impl World {
    /// A reply depends on nothing but its request. The primary model fails on some, once or for good.
    fn new(seed: u64, faults: &'static [ModelErrorKind]) -> Self {
        let features = Features {
            tools: true,
            cycles: true,
            stored: true,
            application: seed >= APPLICATIONS,
            agreement: 0.0,
            limits: |_| Limits::new().depth(6),
        };
        let topology = generate::topology(&mut Rng::with_seed(seed), features).topology;
        let behave = if features.application {
            mostly_behave
        } else {
            misbehave
        };
        let reply = move |request: &ModelRequest| {
            Ok(behave(&mut Rng::with_seed(seed_of(seed, request)), request))
        };

        let failed = Arc::new(Mutex::new(HashSet::new()));
        let primary = ScriptedModel::new().otherwise(move |request| {
            let mut random = Rng::with_seed(!seed_of(seed, request));
            let is_first_time = failed.lock().insert(seed_of(seed, request));
            match random
                .choice(faults)
                .filter(|_| random.u8(..4) == 0 && (is_first_time || random.bool()))
            {
                Some(&kind) => {
                    Err(ModelError::new(kind, "a fault").retry_after(Some(Duration::ZERO)))
                }
                None => reply(request),
            }
        });
        Self {
            // Sub-calls that go round a cycle multiply at every level.
            max_calls: if features.application { 60 } else { 10_000 },
            topology,
            primary,
            spare: ScriptedModel::new().otherwise(reply),
            embedder: Bag {
                is_paid: seed.is_multiple_of(2),
                ..Bag::default()
            },
            tool_runs: ToolRuns::default(),
        }
    }

    fn builder(&self) -> RuntimeBuilder {
        let triggers = [
            FallbackOn::Unavailable,
            FallbackOn::Quota,
            FallbackOn::RateLimit,
            FallbackOn::Refusal,
        ];
        // A cap is at stake, so a call that breaks off is followed by a probe.
        let pool = Pool::new("team", Caps::new().tokens(u64::MAX / 2));
        Runtime::builder(self.topology.clone())
            .model(
                ModelConfig::new(self.primary.clone())
                    .retries(1)
                    .fallback("spare")
                    .fallback_on(triggers),
            )
            .alias("spare", self.spare.clone())
            .embedder(self.embedder.clone())
            .limits(Limits::new().depth(8).calls(self.max_calls).pool(&pool))
            .dep(self.tool_runs.clone())
    }

    fn calls(&self) -> usize {
        self.primary.requests().len() + self.spare.requests().len()
    }
}

/// Drives the run to its end, deciding whatever it asks by that item's id. Gives the report and how many reruns it asked for.
async fn finish(runtime: &Runtime, store: &Store, id: &str, seed: u64) -> (Report, usize) {
    let request = generate::request(if seed >= APPLICATIONS { seed } else { 0 }).run_id(id);
    let mut reruns = 0;
    loop {
        let report = report_of(&runtime.run(request.clone()).await).clone();
        if report.status() != Status::Paused {
            return (report, reruns);
        }
        for item in report.pending() {
            let is_rerun = item.kind() == PendingKind::Rerun;
            reruns += usize::from(is_rerun);
            let decision = if item.kind().wants_answer() {
                Decision::answer("ana", "Yes.")
            } else if is_rerun || item.id() < "c" {
                Decision::approve("ana").because("Fine.")
            } else {
                Decision::reject("ana")
            };
            store.decide(id, Some(item.id()), decision).await.unwrap();
        }
    }
}

fn course(report: &Report) -> Value {
    let report = json!(report);
    json!([
        report["status"],
        report["output"],
        report["path"],
        report["outputs"],
        report["state"],
        report["stop"]["kind"]
    ])
}

/// Whether branches that ran at once may have raced for an edge's last use, or been cancelled by a sibling's failure.
fn may_have_raced(report: &Report) -> bool {
    let report = json!(report);
    report["status"] != "completed"
        || report["errors"] != json!([])
        || report.to_string().contains(r#":"max""#)
}

async fn assert_replays(world: &World, store: &Store, id: &str, report: &Report) {
    let calls = world.calls();
    let replayed = world.builder().store(store.clone()).replay(id).await;
    assert_eq!(json!(report_of(&replayed)), json!(report), "{id}");
    assert_eq!(world.calls(), calls, "{id}");
}

/// Has each learned router that can trust that the request belongs to one agent.
async fn teach(runtime: &Runtime) {
    for target in (0..8).rev() {
        let cases = Cases::parse(
            "cases",
            &format!(
                "input,expect\n{}",
                format!("go,n{target}\ngo on,n{target}\n").repeat(20)
            ),
        );
        if Learn::new(runtime)
            .cases(cases.unwrap())
            .run()
            .await
            .is_ok()
        {
            return;
        }
    }
}

/// Gives the number of cuts that were tried.
async fn check(
    seed: u64,
    faults: &'static [ModelErrorKind],
    endings: &mut HashMap<&'static str, u32>,
) -> usize {
    let store = Store::in_memory().await.unwrap();
    let (whole, counting) = (World::new(seed, faults), Dying::new(&store, u32::MAX, true));
    teach(&whole.builder().store(store.clone()).build().unwrap()).await;
    let id = format!("{seed}");
    let (expected, _) = finish(
        &whole.builder().store(counting.clone()).build().unwrap(),
        &store,
        &id,
        seed,
    )
    .await;
    assert_replays(&whole, &store, &id, &expected).await;
    *endings
        .entry(
            expected
                .stop()
                .map_or("completed", |stop| stop.kind().as_str()),
        )
        .or_default() += 1;

    let mut random = Rng::with_seed(seed);
    let cuts = random.choose_multiple(1..=counting.writes(), CUTS as usize);
    for &cut in &cuts {
        let (world, dying) = (
            World::new(seed, faults),
            Dying::new(&store, cut, random.bool()),
        );
        let id = format!("{seed}-{cut}");
        let first = world.builder().store(dying.clone()).build().unwrap();
        // With fewer faults than the whole run met, it may end before that write.
        let ended = tokio::select! {
            ended = finish(&first, &store, &id, seed) => Some(ended),
            () = dying.death() => None,
        };
        let (report, reruns) = match ended {
            Some(ended) => ended,
            None => {
                finish(
                    &world.builder().store(store.clone()).build().unwrap(),
                    &store,
                    &id,
                    seed,
                )
                .await
            }
        };

        let kind = report.stop().map(|stop| stop.kind());
        assert!(
            !matches!(kind, Some(StopKind::Diverged | StopKind::Store)),
            "{id}: {:?}",
            report.stop()
        );
        let is_comparable =
            !may_have_raced(&expected) && !may_have_raced(&report) || expected.path().len() == 1;
        // Which runs are audited goes by their ids.
        let has_audits = store
            .routers()
            .await
            .unwrap()
            .iter()
            .any(|router| router.audits() > 0);
        if is_comparable && !has_audits {
            assert_eq!(course(&report), course(&expected), "{id}");
        }
        let runs = world.tool_runs.lock().clone();
        assert!(
            runs.len() <= HashSet::<&String>::from_iter(&runs).len() + reruns,
            "{id}: {runs:?}"
        );
        assert_replays(&world, &store, &id, &report).await;
    }
    cuts.len()
}

async fn check_seeds(first: u64) {
    use ModelErrorKind::{Cut, Quota, RateLimit, Refusal, Server};
    let cases: u64 =
        std::env::var("HANDOFF_RESUME_CASES").map_or(12, |cases| cases.parse().unwrap());
    let first =
        first + std::env::var("HANDOFF_RESUME_FROM").map_or(0, |from| from.parse().unwrap());
    let (mut cuts, mut endings) = (0, HashMap::new());
    for seed in first..first + cases {
        cuts += check(
            seed,
            &[Server, Cut, Quota, RateLimit, Refusal],
            &mut endings,
        )
        .await;
    }
    println!("{cases} topologies, {cuts} cuts, {endings:?}");
    assert!(
        cuts as u64 > 4 * cases && endings.len() > 1 && endings["completed"] as u64 > cases / 4
    );
}

#[tokio::test]
async fn any_run_resumes_from_any_write_and_replays_to_the_same_report() {
    check_seeds(0).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_same_holds_on_many_threads() {
    check_seeds(1_000_000).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn and_for_whole_applications() {
    check_seeds(APPLICATIONS).await;
}
