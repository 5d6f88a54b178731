//! Runs that release 93af803 stored while it had a fault. They still replay and resume, and new runs are right.

use std::time::Duration;

use handoff_runtime::testing::{ScriptedModel, say, transfer};
use handoff_runtime::{
    Agent, ContextPolicy, Decision, Edge, FallbackOn, ModelConfig, ModelError, ModelErrorKind,
    Reply, Request, RuntimeBuilder, ToolCall,
};
use handoff_store::Store;
use serde_json::json;

use crate::support::{Place, agent, builder, naming};

const FIXTURE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/fixtures/version-1-faults.db"
);
const CASES: [&str; 3] = ["gap", "withheld", "unanswered"];

fn says_and_transfers(text: &str, to: &str) -> Reply {
    say(text).with_calls([ToolCall::new("call", format!("transfer_to_{to}"), "{}")])
}

/// Each team pauses before its last agent. They must stay as they are.
fn team(case: &str) -> Vec<Agent> {
    let to_last = || Edge::to("last").approval();
    let mut team = match case {
        "gap" => vec![agent("a").then("b"), agent("b").then(to_last())],
        "withheld" => vec![
            agent("a").handoff(Edge::to("b").context(ContextPolicy::Input)),
            agent("b").handoff(Edge::to("c").context(ContextPolicy::Summary)),
            agent("c").then(to_last()),
        ],
        _ => vec![
            agent("a").handoff("b").then(to_last()),
            agent("b").handoff("a"),
        ],
    };
    team.push(agent("last"));
    team
}

fn scripted(case: &str) -> RuntimeBuilder {
    let builder = builder(team(case));
    match case {
        "gap" => {
            let wait = Some(Duration::from_secs(60));
            let throttled =
                ModelError::new(ModelErrorKind::RateLimit, "slow down").retry_after(wait);
            let primary = ModelConfig::new(ScriptedModel::new().fail("a", throttled));
            builder
                .model(
                    primary
                        .fallback("spare")
                        .fallback_on([FallbackOn::RateLimit]),
                )
                .alias("spare", naming())
        }
        "withheld" => builder.model(
            naming()
                .on("a", [says_and_transfers("A secret.", "b")])
                .on("b", [transfer("c"), say("A summary.")]),
        ),
        _ => builder.model(
            naming()
                .on("a", [transfer("b"), say(""), say("Corrected.")])
                .on("b", [says_and_transfers("42", "a")]),
        ),
    }
}

async fn run_until_paused(store: &Store) {
    for case in CASES {
        let runtime = scripted(case).store(store.clone()).build().unwrap();
        let paused = runtime
            .run(Request::new("go").run_id(case))
            .await
            .unwrap_err();
        assert_eq!(paused.report().pending().len(), 1, "{case}: {paused}");
    }
}

async fn assert_all_replay_and_resume(place: &Place) {
    let store = place.open().await;
    for case in CASES {
        let replay = || builder(team(case)).store(store.clone()).replay(case);
        let stored = store.run(case, None).await.unwrap();
        assert_eq!(
            json!(replay().await.unwrap_err().report()),
            json!(stored.report()),
            "{case}"
        );

        store
            .decide(case, None, Decision::approve("ana"))
            .await
            .unwrap();
        let model = naming();
        let resumed = place
            .runtime(team(case), &model)
            .await
            .resume(case)
            .await
            .unwrap();
        assert_eq!(
            (resumed.agent(), model.requests().len()),
            (Some("last"), 1),
            "{case}"
        );
        assert_eq!(json!(replay().await.unwrap()), json!(resumed), "{case}");
    }
}

#[tokio::test]
#[ignore = "wrote the fixture, with the faults of release 93af803"]
async fn write_the_fixture() {
    assert!(!std::fs::exists(FIXTURE).unwrap());
    let store = Store::open(FIXTURE).await.unwrap();
    run_until_paused(&store).await;
    store.close().await;
}

#[tokio::test]
async fn runs_that_the_release_stored_replay_and_resume() {
    let place = Place::sqlite();
    std::fs::copy(FIXTURE, &place.address).unwrap();
    assert_all_replay_and_resume(&place).await;
}

#[tokio::test]
async fn new_runs_of_the_same_teams_replay_and_resume() {
    let place = Place::sqlite();
    run_until_paused(&place.open().await).await;
    assert_all_replay_and_resume(&place).await;
}
