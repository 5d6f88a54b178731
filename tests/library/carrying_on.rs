//! What an orchestrator or a map that carries on does about its failures, and what a resume then tries again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use handoff::model::{ModelError, ModelErrorKind, Reply};
use handoff::testing::ScriptedModel;
use handoff::{Action, Decision, Map, OnError, Orchestrator, Step, StopDetail, StopKind, Topology};
use serde_json::json;

use crate::support::{agent, assert_replays, echoing, go, parroting, report_of, stored, team};

fn plan(steps: impl IntoIterator<Item = Step>) -> Topology {
    team([agent("plan").runs(Orchestrator::new(steps).on_error(OnError::Continue))])
}

/// It fails until the flag is set.
fn mendable() -> (ScriptedModel, Arc<AtomicBool>) {
    let is_mended = Arc::new(AtomicBool::new(false));
    let flag = is_mended.clone();
    let model = ScriptedModel::new().otherwise(move |request| {
        if flag.load(Ordering::SeqCst) {
            Ok(Reply::new(request.text().trim()))
        } else {
            Err(ModelError::new(ModelErrorKind::Auth, "no key"))
        }
    });
    (model, is_mended)
}

#[tokio::test]
async fn an_outage_on_which_no_step_has_built_is_mended_by_a_resume() {
    let steps = [
        Step::new("draft", agent("one")),
        Step::new("send", "one")
            .when_template("{{ draft.output }}")
            .input_template("sent {{ draft.output }}"),
    ];
    let (model, is_mended) = mendable();
    let (builder, _) = stored(plan(steps), model).await;
    let runtime = builder.clone().build().unwrap();
    assert_eq!(
        runtime.run(go()).await.unwrap_err().kind(),
        StopKind::Provider
    );

    is_mended.store(true, Ordering::SeqCst);
    let report = runtime.resume("r").await.unwrap();
    assert_eq!((report.output(), report.errors().len()), ("sent go", 0));
    assert_replays(&builder, &report).await;
}

#[tokio::test]
async fn a_decision_on_one_step_does_not_set_off_another_that_has_failed() {
    let (pay, _) = echoing("pay", json!({}));
    let steps = [
        Step::new("draft", agent("one")),
        Step::action("paid", Action::new(pay.approval())),
    ];
    let (model, is_mended) = mendable();
    let (builder, store) = stored(plan(steps), model.clone()).await;
    let runtime = builder.clone().build().unwrap();
    assert_eq!(
        runtime.run(go()).await.unwrap_err().kind(),
        StopKind::Approval
    );

    is_mended.store(true, Ordering::SeqCst);
    store
        .decide("r", None, Decision::approve("ana"))
        .await
        .unwrap();
    let report = runtime.resume("r").await.unwrap();
    assert_eq!((report.errors().len(), model.requests().len()), (1, 1));
    assert_replays(&builder, &report).await;
}

#[tokio::test]
async fn an_action_does_not_act_on_a_failed_step_unless_its_condition_says_so() {
    let (write, had) = echoing("write", json!({"text": {"type": "string"}}));
    let writing = |name, text: &str| {
        Step::action(
            name,
            Action::new(write.clone()).arguments_template(json!({"text": text})),
        )
    };
    let steps = [
        Step::new("draft", agent("one")).input_template("BAD"),
        writing("saved", "{{ draft.output }}"),
        writing("copied", "{{ saved.output }}"),
        writing("alarm", "no draft").when_template("{{ not draft.output }}"),
    ];
    let (builder, _) = stored(plan(steps), parroting()).await;
    let report = builder.clone().build().unwrap().run(go()).await.unwrap();
    assert_eq!(*had.lock(), [json!({"text": "no draft"})]);
    assert_replays(&builder, &report).await;
}

#[tokio::test]
async fn a_map_whose_calls_are_all_rejected_completes() {
    let (mail, had) = echoing("mail", json!({}));
    let map = Map::over_template(
        json!([1, 2]),
        agent("one").runs(Action::new(mail.approval())),
    )
    .on_error(OnError::Continue);
    let (builder, store) = stored(team([agent("each").runs(map)]), parroting()).await;
    let runtime = builder.build().unwrap();
    let paused = runtime.run(go()).await;
    for item in report_of(&paused).pending() {
        store
            .decide("r", Some(item.id()), Decision::reject("ana"))
            .await
            .unwrap();
    }
    let report = runtime.resume("r").await.unwrap();
    assert_eq!(
        (report.output_as().unwrap(), had.lock().len()),
        (json!([null, null]), 0)
    );
    assert_eq!(
        Vec::from_iter(report.errors().iter().map(|error| error.detail())),
        [Some(StopDetail::Declined); 2]
    );
}

#[tokio::test]
async fn a_run_that_meets_its_cap_while_a_step_waits_replays_with_that_question() {
    let (pay, _) = echoing("pay", json!({}));
    let steps = [
        Step::action("paid", Action::new(pay.approval())),
        Step::new("first", agent("one")),
        Step::new("second", "one").input_template("{{ first.output }}"),
    ];
    let (builder, _) = stored(plan(steps), parroting()).await;
    let builder = builder.limits(handoff::Limits::new().calls(1));
    let error = builder
        .clone()
        .build()
        .unwrap()
        .run(go())
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.report().pending().len()),
        (StopKind::Calls, 1)
    );
    assert_replays(&builder, error.report()).await;
}

#[tokio::test]
async fn a_replay_does_not_start_the_items_that_a_failure_kept_from_starting() {
    let slow = crate::support::doing("slow", async |_, arguments| {
        if arguments["n"] == 1 {
            return Err("sold out".into());
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        Ok("bought")
    });
    let one = agent("one").runs(Action::new(slow).arguments_template(json!({"n": "{{ item }}"})));
    let map = Map::over_template(json!([0, 1, 2, 3]), one).concurrency(2);
    let (builder, _) = stored(team([agent("each").runs(map)]), parroting()).await;
    let error = builder
        .clone()
        .build()
        .unwrap()
        .run(go())
        .await
        .unwrap_err();
    assert_eq!(error.kind(), StopKind::Tool);
    assert_replays(&builder, error.report()).await;
}
