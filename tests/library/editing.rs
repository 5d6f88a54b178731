//! Any topology, edited under a paused run, forked at any visit, and compared with itself.
//!
//! `HANDOFF_EDIT_CASES` sets the number of topologies.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;
use handoff::inspect::Compare;
use handoff::model::{ModelRequest, ToolCall};
use handoff::store::Store;
use handoff::testing::ScriptedModel;
use handoff::{
    Decision, Fork, Limits, OnChange, Report, Run, Runtime, RuntimeBuilder, Status, StopKind,
};
use serde_json::{Value, json};

use crate::support::generate::{self, Edits, Features, Steady, ToolRuns, mostly_behave};
use crate::support::topics::Bag;
use crate::support::{assert_replays, report_of, tool_names};

fn seeds() -> std::ops::Range<u64> {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("HANDOFF_EDIT_FROM", 0);
    first..first + number("HANDOFF_EDIT_CASES", 150)
}

struct World {
    seed: u64,
    features: Features,
    store: Store,
    model: ScriptedModel,
    embedder: Bag,
    tool_runs: ToolRuns,
    orders: Steady,
}

impl World {
    /// A reply does not depend on instructions or descriptions. With `numbered`, each call of `look` is another order.
    async fn new(seed: u64, numbered: bool) -> Self {
        println!("seed {seed}");
        let orders = Arc::new(AtomicU64::new(0));
        let model = ScriptedModel::new().otherwise(move |request: &ModelRequest| {
            let mut hasher = DefaultHasher::new();
            (seed, request.agent(), request.text(), tool_names(request)).hash(&mut hasher);
            let reply = mostly_behave(&mut Rng::with_seed(hasher.finish()), request);
            let number = |call: &ToolCall| match call.name() {
                "look" if numbered => {
                    let order = json!({"order": orders.fetch_add(1, Ordering::SeqCst)});
                    ToolCall::new(call.id(), "look", order.to_string())
                }
                _ => call.clone(),
            };
            let calls: Vec<ToolCall> = reply.calls().iter().map(number).collect();
            Ok(handoff::model::Reply::new(reply.text()).with_calls(calls))
        });
        Self {
            seed,
            features: Features {
                tools: true,
                cycles: numbered,
                stored: true,
                application: seed % 2 == 1,
                // One that decides alone goes by descriptions, so no edit of those would be harmless.
                agreement: if numbered { 0.0 } else { 0.9 },
                limits: |_| Limits::new().depth(6),
            },
            store: Store::in_memory().await.unwrap(),
            model,
            embedder: Bag {
                is_paid: seed % 4 == 1,
                ..Bag::default()
            },
            tool_runs: ToolRuns::default(),
            orders: Steady::default(),
        }
    }

    fn deploy(&self, mut edits: Edits) -> (RuntimeBuilder, HashSet<(String, String)>) {
        let generated = generate::edited(&mut Rng::with_seed(self.seed), self.features, &mut edits);
        let builder = Runtime::builder(generated.topology)
            .model(self.model.clone())
            .embedder(self.embedder.clone())
            .store(self.store.clone())
            .limits(Limits::new().depth(8).calls(80))
            .on_change(OnChange::Continue)
            .dep(self.tool_runs.clone())
            .dep(self.orders.clone());
        (builder, generated.edges)
    }

    async fn start(&self) -> Report {
        let runtime = self.deploy(Edits::none()).0.build().unwrap();
        ended(runtime.run(generate::request(self.seed).run_id("r"))).await
    }

    async fn approve(&self, report: &Report) {
        for item in report.pending() {
            let decision = match item.kind().wants_answer() {
                true => Decision::answer("ana", "Yes."),
                false => Decision::approve("ana"),
            };
            self.store
                .decide(report.run_id(), Some(item.id()), decision)
                .await
                .unwrap();
        }
    }

    /// Approves and resumes until the end, each time under the edits for that many pauses.
    async fn finish(&self, mut report: Report, edits: impl Fn(u64) -> Edits) -> Report {
        let mut pauses = 0;
        while report.status() == Status::Paused {
            self.approve(&report).await;
            pauses += 1;
            let runtime = self.deploy(edits(pauses)).0.build().unwrap();
            report = ended(runtime.resume(report.run_id())).await;
        }
        report
    }

    /// Such a correction is in no transcript, so a model no longer sees it after a change.
    fn has_corrected_an_answer(&self) -> bool {
        let mut texts = self
            .model
            .requests()
            .into_iter()
            .map(|request| request.text());
        texts.any(|text| {
            text.contains("Your reply was empty") || text.contains("Do not answer yourself")
        })
    }

    fn effects(&self) -> (usize, usize) {
        let paid_embeddings = self.embedder.calls.lock().len() * usize::from(self.embedder.is_paid);
        (
            self.model.requests().len() + paid_embeddings,
            self.tool_runs.lock().len(),
        )
    }
}

async fn ended(run: Run) -> Report {
    report_of(&run.await).clone()
}

fn is_diverged(report: &Report) -> bool {
    report
        .stop()
        .is_some_and(|stop| stop.kind() == StopKind::Diverged)
}

fn uses(report: &Report) -> HashMap<(String, String), usize> {
    let mut uses = HashMap::new();
    for handoff in report.handoffs() {
        *uses
            .entry((handoff.from().into(), handoff.to().into()))
            .or_default() += 1;
    }
    uses
}

fn course(report: &Report) -> Value {
    let report = json!(report);
    json!(["status", "output", "path", "outputs", "state"].map(|field| &report[field]))
}

/// Whether no two branches can have raced, and no model has been stopped from going in circles.
fn is_plain(report: &Report) -> bool {
    report.status() == Status::Completed
        && report.errors().is_empty()
        && !json!(report).to_string().contains(r#":"max""#)
}

fn are_unique<T: Hash + Eq>(items: &[T]) -> bool {
    HashSet::<&T>::from_iter(items).len() == items.len()
}

#[tokio::test]
async fn a_resume_under_any_edit_repeats_no_effect_and_takes_no_edge_that_is_gone() {
    let (mut continued, mut refused) = (0, 0);
    for seed in seeds() {
        let world = World::new(seed, true).await;
        let mut report = world.start().await;
        let mut deploys = 0;
        while report.status() == Status::Paused {
            world.approve(&report).await;
            let (before, spent) = (uses(&report), world.effects());

            // A run that has no place under one edit is left as it was, for the next.
            let (builder, edges, next) = loop {
                deploys += 1;
                let (builder, edges) = world.deploy(Edits::any(seed * 1000 + deploys));
                let next = ended(builder.clone().build().unwrap().resume("r")).await;
                if !is_diverged(&next) {
                    break (builder, edges, next);
                }
                assert_eq!(world.effects(), spent, "{seed}: {:?}", next.stop());
                assert!(deploys < 500, "{seed}: {:?}", next.stop());
                refused += 1;
            };
            continued += 1;
            report = next;

            for (edge, count) in uses(&report) {
                let is_declared = edges.contains(&edge) || edge.1 == "screen";
                assert!(
                    is_declared || Some(&count) <= before.get(&edge),
                    "{seed}: {edge:?} is gone"
                );
            }
            assert!(are_unique(&world.tool_runs.lock()), "{seed}");
            assert!(are_unique(&world.orders.0.lock()), "{seed}");
            assert_eq!(report.usage().calls(), world.effects().0 as u64, "{seed}");
            assert_replays(&builder, &report).await;
        }
    }
    println!("{continued} resumes went on, and {refused} were refused");
    assert!(seeds().count() < 100 || (continued > seeds().count() / 5 && refused < continued / 2));
}

#[tokio::test]
async fn an_edit_that_changes_no_choice_changes_nothing_of_the_run() {
    let mut compared = 0;
    for seed in seeds() {
        let (plain, edited) = (World::new(seed, false).await, World::new(seed, false).await);
        let first = plain.start().await;
        if first.status() != Status::Paused {
            continue;
        }
        let expected = plain.finish(first, |_| Edits::none()).await;
        let report = edited
            .finish(edited.start().await, |pauses| {
                Edits::harmless(seed * 1000 + pauses)
            })
            .await;

        assert!(!is_diverged(&report), "{seed}: {:?}", report.stop());
        if is_plain(&expected) && !plain.has_corrected_an_answer() {
            compared += 1;
            assert_eq!(course(&report), course(&expected), "{seed}");
            assert_eq!(json!(report.turn()), json!(expected.turn()), "{seed}");
            assert_eq!(edited.effects(), plain.effects(), "{seed}");
        }
    }
    println!("{compared} runs were compared");
    assert!(compared > seeds().count() / 20);
}

#[tokio::test]
async fn a_fork_at_any_visit_comes_to_the_same_end_and_pays_only_for_the_rest() {
    for seed in seeds().step_by(3) {
        let world = World::new(seed, false).await;
        let original = world.finish(world.start().await, |_| Edits::none()).await;
        if !is_plain(&original) {
            continue;
        }
        let (builder, _) = world.deploy(Edits::none());
        let runtime = builder.clone().build().unwrap();
        for at in Rng::with_seed(seed).choose_multiple(1..=original.path().len(), 3) {
            let (calls, tool_runs) = world.effects();
            let first = ended(runtime.fork(Fork::new("r", at))).await;
            assert_eq!(
                world.effects().1,
                tool_runs,
                "{seed} at {at}: a tool ran again unasked"
            );

            let fork = world.finish(first, |_| Edits::none()).await;
            assert_eq!(
                course(&fork),
                course(&original),
                "{seed} at {at}: {:?}",
                fork.stop()
            );
            assert_eq!(
                fork.usage().calls(),
                (world.effects().0 - calls) as u64,
                "{seed} at {at}"
            );
            assert!(
                fork.usage().calls() <= original.usage().calls(),
                "{seed} at {at}"
            );
            assert_replays(&builder, &fork).await;
        }
    }
}

#[tokio::test]
async fn under_its_own_topology_no_run_moves_and_nothing_is_called() {
    for seed in seeds() {
        let world = World::new(seed, true).await;
        let mut report = world.start().await;
        if seed % 4 > 0 {
            report = world.finish(report, |_| Edits::none()).await;
        }
        let spent = world.effects();

        let runtime = world.deploy(Edits::none()).0.build().unwrap();
        let found = Compare::new(&runtime).run(|_, _| ()).await.unwrap();
        assert_eq!(
            (found.run_count(), world.effects()),
            (1, spent),
            "{seed}: {found}"
        );
        let others = (found.changed().len(), found.undecided(), found.errors());
        assert_eq!(others, (0, 0, 0), "{seed}: {found}\n{:?}", report.stop());
    }
}
