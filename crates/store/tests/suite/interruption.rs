//! A run with a parallel, a loop, a delegate and a tool, cut off at each of its writes in turn.

use std::collections::HashMap;
use std::sync::Arc;

use handoff_runtime::testing::{ScriptedModel, say, transfer};
use handoff_runtime::{
    Agent, Caps, Decision, Edge, Limits, Loop, Message, Parallel, PendingKind, Pool, Report,
    Request, Sequential, Totals, tool,
};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::dying::Dying;
use crate::support::{Place, agent, builder, calls};

on_both!(each_resume_gives_the_uninterrupted_answer_and_repeats_only_what_was_in_flight);

type Keys = Arc<Mutex<Vec<String>>>;

fn team(mails: &Keys) -> Vec<Agent> {
    let mails = mails.clone();
    let mail = tool(
        "mail",
        "Sends mail.",
        move |context, _: Map<String, Value>| {
            mails.lock().push(context.idempotency_key());
            async { Ok("sent") }
        },
    );
    let writer = agent("writer").handoff(Edge::to("clerk").returns().max(2));
    let revise =
        agent("revise").runs(Loop::new([writer]).until(|context| context.iteration() == 2));
    let panel = agent("panel").runs(Parallel::new([agent("sender").tool(mail.clone()), revise]));
    let filtered = Edge::to("all").filter(|entries| entries).when(|_| true);
    vec![
        agent("front").handoff(filtered),
        agent("all").runs(Sequential::new([panel, agent("editor")])),
        agent("clerk").tool(mail),
    ]
}

/// Each answer depends on everything that its agent was shown.
fn model() -> ScriptedModel {
    ScriptedModel::new().otherwise(|request| {
        let has_called = matches!(request.messages().last(), Some(Message::Assistant(_)));
        Ok(match request.agent() {
            "front" => transfer("all"),
            "writer" if !has_called => transfer("clerk"),
            "sender" | "clerk" if !has_called => calls(&[("mail", "{}")]),
            agent => say(format!(
                "{agent} saw {:x}",
                request
                    .text()
                    .bytes()
                    .fold(0_u32, |sum, byte| sum.rotate_left(5) ^ u32::from(byte))
            )),
        })
    })
}

fn course(report: &Report) -> Value {
    let report = json!(report);
    json!([report["output"], report["path"], report["outputs"]])
}

async fn each_resume_gives_the_uninterrupted_answer_and_repeats_only_what_was_in_flight(
    place: Place,
) {
    let (store, whole) = (place.open().await, model());
    let dying = |fatal, commits| Dying::new(&store, fatal, commits);
    let counting = dying(u32::MAX, true);
    let expected = builder(team(&Keys::default()))
        .model(whole.clone())
        .store(counting.clone())
        .build()
        .unwrap()
        .run("go")
        .await
        .unwrap();
    assert_eq!((whole.requests().len(), counting.writes()), (12, 31));

    let mut reruns = 0;
    for (fatal, commits) in (1..=31).flat_map(|fatal| [(fatal, false), (fatal, true)]) {
        let (id, mails, model, dying) = (
            format!("{fatal}-{commits}"),
            Keys::default(),
            model(),
            dying(fatal, commits),
        );
        let pool = Pool::new(&id, Caps::new().calls(100));
        let first = builder(team(&mails))
            .model(model.clone())
            .store(dying.clone())
            .build()
            .unwrap();
        tokio::select! {
            _ = first.run(Request::new("go").run_id(&id).limits(Limits::new().pool(&pool))) => panic!("{id} was not cut off"),
            () = dying.death() => {}
        }
        let second = builder(team(&mails))
            .model(model.clone())
            .store(store.clone())
            .build()
            .unwrap();
        let (mut ending, mut approved) = (second.resume(&*id).await, 0);
        if let Err(paused) = &ending {
            let pending = paused.report().pending();
            assert!(
                !pending.is_empty() && pending.iter().all(|item| item.kind() == PendingKind::Rerun),
                "{id}: {paused}"
            );
            approved = store
                .decide(&id, None, Decision::approve("ana"))
                .await
                .unwrap()
                .len();
            ending = second.resume(&*id).await;
        }
        let report = ending.unwrap_or_else(|error| panic!("{id}: {error}"));
        assert_eq!(course(&report), course(&expected), "{id}");

        // What was in flight is on record as having begun and not ended.
        let record = json!(store.run(&id, None).await.unwrap());
        let acts = record["visits"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|visit| visit["acts"].as_array().unwrap());
        let in_flight = acts
            .filter(|act| act["kind"] == "call" && act["is_error"] == true)
            .count();
        assert!(
            in_flight <= 2 && model.requests().len() <= 12 + in_flight,
            "{id}"
        );
        assert_eq!(
            (report.usage().calls(), report.usage().estimated()),
            (12 + in_flight as u64, in_flight > 0),
            "{id}"
        );
        let mut sent = HashMap::<String, usize>::new();
        mails
            .lock()
            .iter()
            .for_each(|key| *sent.entry(key.clone()).or_default() += 1);
        assert!(
            sent.len() == 3 && mails.lock().len() <= 3 + approved,
            "{id}: {sent:?}"
        );
        let balance = store.balance(&pool).await.unwrap();
        assert_eq!(
            (balance.spent().calls(), balance.held()),
            (report.usage().calls(), Totals::default()),
            "{id}"
        );
        assert_eq!(
            course(
                &builder(team(&mails))
                    .store(store.clone())
                    .replay(&id)
                    .await
                    .unwrap()
            ),
            course(&expected)
        );
        reruns += approved;
    }
    assert!(reruns >= 6);
}
