//! What delegates see, and the circles that they can go in.

use std::sync::atomic::Ordering;

use handoff::testing::{ScriptedModel, say, transfer};
use handoff::{ContextPolicy, Edge, StopKind};

use crate::support::{agent, ask, assert_has, calls, counting, naming};

#[tokio::test]
async fn what_is_withheld_from_an_agent_is_withheld_from_its_delegate() {
    let model = ScriptedModel::new()
        .on("a", [say("MARKER-7")])
        .on("b", [transfer("c"), say("done")])
        .on("c", [say("C")]);
    let a = agent("a").then(Edge::to("b").context(ContextPolicy::Input));
    ask(
        [a, agent("b").handoff(Edge::to("c").returns()), agent("c")],
        &model,
    )
    .await
    .unwrap();
    assert_has(
        model.requests_of("c")[0].text(),
        &["REQUEST"],
        &["MARKER-7"],
    );
}

/// Stored runs depend on it: a resume compares what each model was shown.
#[tokio::test]
async fn the_delegates_of_one_reply_see_nothing_of_each_other_with_an_ordered_call_between() {
    let reply = calls(&[
        ("transfer_to_b", "{}"),
        ("write", "{}"),
        ("transfer_to_c", "{}"),
    ]);
    let model = naming().on("a", [reply, say("done")]);
    let a = agent("a")
        .tool(counting("write", "ok").0.ordered(true))
        .handoff(Edge::to("b").returns())
        .handoff(Edge::to("c").returns());
    let c = agent("c").instructions_template("b said [{{ b.output }}]");
    ask([a, agent("b"), c], &model).await.unwrap();
    assert_has(model.requests_of("c")[0].system(), &["b said []"], &[]);
}

#[tokio::test]
async fn agents_that_only_delegate_to_each_other_stop_within_eight_calls() {
    let model = ScriptedModel::new()
        .otherwise(|request| Ok(transfer(if request.agent() == "a" { "b" } else { "a" })));
    let agents = [
        agent("a").handoff(Edge::to("b").returns()),
        agent("b").handoff(Edge::to("a").returns()),
    ];
    let error = ask(agents, &model).await.unwrap_err();
    assert!(
        error.kind() == StopKind::NoProgress && model.requests().len() <= 8,
        "{error}"
    );
}

#[tokio::test]
async fn the_same_call_many_times_in_one_reply_keeps_to_the_repeat_limit() {
    let (add_row, runs) = counting("add_row", "ok");
    let model =
        ScriptedModel::new().on("a", [calls(&[("add_row", r#"{"id":1}"#); 10]), say("done")]);
    ask([agent("a").tool(add_row)], &model).await.unwrap();
    assert_eq!(runs.load(Ordering::SeqCst), 3);
}
