//! Servers on a PostgreSQL that is locked, frozen and restarted, with callers that cancel and send again.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::postgres::OwnPostgres;
use crate::scene::{Ended, Scene, until};
use crate::serve::{message, rpc};
use crate::text::assert_has;

const TEAM: &str = "
pools: {team: {calls: 100000}}
limits: {pool: team}
skills:
  refund: {shell: [sh, -c, 'echo refunded']}
agents:
  a: {instructions: slow A, then: b}
  b: {instructions: slow B, then: c}
  c: {instructions: call refund ; slow Done., skills: [refund]}
";
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
enum Trouble {
    LockPool,
    LockRuns,
    LockHeartbeats,
    FreezeBackends,
    FreezeAll,
    Restart,
}

/// Each lasts for longer than a lease.
fn cause(trouble: Trouble, database: &OwnPostgres) {
    let lock = |table| {
        database.ask(&format!(
            "BEGIN; SELECT 1 FROM {table} FOR UPDATE; SELECT pg_sleep(10); COMMIT"
        ))
    };
    match trouble {
        Trouble::LockPool => _ = lock("handoff_pools"),
        Trouble::LockRuns => _ = lock("handoff_runs WHERE status = 'running'"),
        Trouble::LockHeartbeats => _ = lock("handoff_drivers"),
        Trouble::FreezeBackends | Trouble::FreezeAll => {
            let _frozen = database.freeze(matches!(trouble, Trouble::FreezeAll));
            std::thread::sleep(10 * SECOND);
        }
        Trouble::Restart => {
            database.control("stop");
            std::thread::sleep(11 * SECOND);
            database.control("up");
        }
    }
}

/// The task, or nothing if the server could not say.
async fn ask(url: &str, method: &str, params: Value) -> Option<Value> {
    let mut answer: Value = rpc(url, "ana", method, params)
        .send()
        .await
        .ok()?
        .json()
        .await
        .ok()?;
    let mut result = answer.get_mut("result")?.take();
    Some(result.get_mut("task").map(Value::take).unwrap_or(result))
}

/// The requests that the model has had for the task of this text.
fn calls_for(scene: &Scene, text: &str) -> usize {
    let received = scene.model.received();
    let is_its = |body: &Value| body["messages"][1].to_string().contains(text);
    received.iter().filter(|call| is_its(&call.body)).count()
}

/// Sends a message, perhaps cancels it, and sends it again until its task has ended.
///
/// Gives the task's id, and if it was cancelled, how many calls it had made by then.
async fn call(
    scene: &Scene,
    urls: &[String],
    text: &str,
    mut random: fastrand::Rng,
) -> (String, Option<usize>) {
    let cancels = random.u8(..3) == 0;
    let delay = Duration::from_millis(random.u64(..1200));
    let mut any = || &urls[random.usize(..urls.len())];

    let mut at_once = message(text, &Value::Null);
    at_once["configuration"] = json!({"returnImmediately": true});
    let task = until(async || ask(any(), "SendMessage", at_once.clone()).await).await;
    sleep(delay).await;

    let mut calls_at_cancel = None;
    if cancels && let Some(task) = ask(any(), "CancelTask", json!({"id": task["id"]})).await {
        assert_eq!(task["status"]["state"], "TASK_STATE_CANCELED");
        // A request that was sent before the cancel may still be on its way to the model.
        sleep(SECOND).await;
        calls_at_cancel = Some(calls_for(scene, text));
    }

    let state = until(async || {
        let task = ask(any(), "SendMessage", message(text, &Value::Null)).await?;
        let state = task["status"]["state"].as_str()?;
        matches!(state, "TASK_STATE_COMPLETED" | "TASK_STATE_CANCELED").then(|| state.to_owned())
    })
    .await;
    assert!(cancels || state == "TASK_STATE_COMPLETED", "{text}");
    assert!(
        calls_at_cancel.is_none() || state == "TASK_STATE_CANCELED",
        "{text} came back"
    );
    (task["id"].as_str().unwrap().into(), calls_at_cancel)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
#[ignore = "components: needs PostgreSQL"]
async fn components_three_servers_pay_for_nothing_twice_and_revive_nothing_on_a_bad_day() {
    let seed = std::env::var("HANDOFF_SEED").map_or(18, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let database = OwnPostgres::start();
    let scene = Scene::new(TEAM)
        .await
        .with("HANDOFF_STORE", &database.url());
    let servers = [
        scene.serve(&[]).await,
        scene.serve(&[]).await,
        scene.serve(&[]).await,
    ];
    let urls = Vec::from_iter(servers.iter().map(|(_, url)| url.clone()));

    use Trouble::*;
    let mut troubles = [
        LockPool,
        LockRuns,
        LockHeartbeats,
        FreezeBackends,
        FreezeAll,
        Restart,
    ];
    random.shuffle(&mut troubles);

    // Each trouble begins while a wave of callers have calls in flight, and more callers come during it.
    let mut tasks = Vec::new();
    for trouble in troubles {
        let texts = Vec::from_iter((0..24).map(|number| format!("<{trouble:?} {number}>")));
        let callers = Vec::from_iter(texts.iter().enumerate().map(|(number, text)| {
            let delay = Duration::from_millis(random.u64(..if number < 16 { 500 } else { 12_000 }));
            let random = random.fork();
            let (scene, urls) = (&scene, &urls);
            async move {
                sleep(delay).await;
                call(scene, urls, text, random).await
            }
        }));
        let outcomes = std::thread::scope(|threads| {
            threads.spawn(|| {
                std::thread::sleep(Duration::from_millis(700));
                cause(trouble, &database);
            });
            block_in_place(|| tokio::runtime::Handle::current().block_on(join_all(callers)))
        });
        tasks.extend(texts.into_iter().zip(outcomes));
    }

    let bill = scene.model.received();
    let distinct: HashSet<_> = bill
        .iter()
        .map(|call| call.body["messages"].to_string())
        .collect();
    assert_eq!(
        distinct.len(),
        bill.len(),
        "seed {seed}: a call was paid for twice"
    );

    let listed = scene
        .run(&["runs", "--json", "--limit", "1000"])
        .await
        .json();
    let runs = listed["runs"].as_array().unwrap().iter();
    let runs: HashMap<_, _> = runs
        .map(|run| (run["run_id"].as_str().unwrap(), run))
        .collect();
    let mut cancelled = 0;
    for (text, (id, calls_at_cancel)) in &tasks {
        let run = runs[id.as_str()];
        if let Some(calls) = calls_at_cancel {
            assert_eq!(
                (calls_for(&scene, text), &run["stop_kind"]),
                (*calls, &json!("cancelled")),
                "{text}"
            );
            cancelled += 1;
        } else if run["status"] == "completed" {
            assert_eq!(
                (&run["usage"]["calls"], &run["usage"]["estimated"]),
                (&json!(4), &json!(false)),
                "{text}"
            );
        }
    }
    println!(
        "seed {seed}: {} tasks, {cancelled} cancelled, {} calls billed",
        tasks.len(),
        bill.len()
    );
    assert!(cancelled >= 10 && runs.len() == tasks.len());
    assert_eq!(database.ask("SELECT count(*) FROM handoff_holds"), "0\n");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "components: needs PostgreSQL"]
async fn components_every_wait_for_a_silent_database_ends_and_reads_recover_after_a_restart() {
    let database = OwnPostgres::start();
    let scene = Scene::new("agents: {a: {instructions: stall_once Done.}}").await;
    let scene = scene.with("HANDOFF_STORE", &database.url());
    let (_server, url) = scene.serve(&[]).await;
    let list = async || ask(&url, "ListTasks", json!({})).await.is_some();
    assert!(
        join_all((0..8).map(|_| list()))
            .await
            .iter()
            .all(|listed| *listed)
    );

    let run = scene.spawn(&["run", "team.yaml", "go", "--timeout", "5s", "--json"]);
    until(async || (scene.model.received().len() == 1).then_some(())).await;
    let frozen = database.freeze(true);
    let ended = Ended::of(run).await.exits(1);
    drop(frozen);
    assert_has(
        ended.stdout,
        &["\"kind\":\"store\"", "check that it is up"],
        &[],
    );

    database.restart();
    for _ in 0..15 {
        assert!(list().await);
    }
}
