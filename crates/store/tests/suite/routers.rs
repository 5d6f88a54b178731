//! Learned routers across processes: versions, audits, savings, corrections and erasure.

use handoff_inspect::Learn;
use handoff_learn::Trained;
use handoff_runtime::internal::store::RouterId;
use handoff_runtime::{
    ChosenBy, Correction, ModelConfig, Price, Report, Request, Runtime, StoreErrorKind, Topology,
    Usd,
};
use handoff_store::teaching::{
    Change, Draft, Published, Succession, erasures, latest_version, publish, teaching_runs,
};
use handoff_store::{Filter, LearnedRouter, Store};
use serde_json::json;

use crate::support::{Place, assert_says, until};
use crate::topics::{Bag, Teacher, about, desks, hub, traffic};

on_both!(
    a_running_process_takes_up_what_another_has_learned,
    it_steps_back_when_the_model_changes_its_ways_and_then_learns_the_new_ones,
    erasing_an_owner_takes_their_requests_out_of_what_was_learned,
    a_version_that_was_fitted_before_an_erasure_or_another_version_is_not_stored,
    a_correction_must_fit_its_run_and_goes_with_it,
    owners_take_turns_in_the_runs_that_teach,
);
through_pooler!(erasing_an_owner_takes_their_requests_out_of_what_was_learned);

pub fn runtime_on(store: &Store, teacher: &Teacher) -> Runtime {
    let price = Price::new(Usd::dollars(1), Usd::dollars(1));
    Runtime::builder(Topology::star(hub().agreement(0.95), desks()).unwrap())
        .model(ModelConfig::new(teacher.model.clone()).price(price))
        .embedder(Bag::default())
        .store(store.clone())
        .build()
        .unwrap()
}

/// A process whose router has learned from `di`'s requests.
pub async fn trained(store: &Store, teacher: &Teacher) -> Runtime {
    let runtime = runtime_on(store, teacher);
    for text in traffic(40) {
        runtime.run(Request::new(text).owner("di")).await.unwrap();
    }
    Learn::new(&runtime).run().await.unwrap();
    runtime
}

async fn router_in(store: &Store) -> LearnedRouter {
    store.routers().await.unwrap().remove(0)
}

fn id_of(runtime: &Runtime) -> RouterId {
    RouterId {
        topology: runtime.topology().name().into(),
        agent: "hub".into(),
    }
}

pub fn is_learned(report: &Report) -> bool {
    report.handoffs()[0].chosen_by() == ChosenBy::Learned
}

async fn a_running_process_takes_up_what_another_has_learned(place: Place) {
    let teacher = Teacher::new();
    let running = runtime_on(&place.open().await, &teacher);
    assert!(!is_learned(&running.run(about("crash", 0)).await.unwrap()));

    trained(&place.open().await, &teacher).await;
    until(async || is_learned(&running.run(about("crash", 0)).await.unwrap())).await;
}

async fn it_steps_back_when_the_model_changes_its_ways_and_then_learns_the_new_ones(place: Place) {
    let (store, teacher) = (place.open().await, Teacher::new());
    let runtime = trained(&store, &teacher).await;
    let refund = async |runtime: &Runtime, number: usize| {
        let request = Request::new(about("refund", number % 10 * 3)).run_id(&number.to_string());
        runtime.run(request).await.unwrap()
    };

    let mut audited = Vec::new();
    for number in 0..64 {
        let report = refund(&runtime, number).await;
        audited.extend((!is_learned(&report)).then_some(report));
    }
    let router = router_in(&store).await;
    assert!((1..6).contains(&audited.len()));
    assert_eq!(
        (router.audits(), router.audit_agreement()),
        (audited.len() as u64, Some(1.0))
    );
    assert_eq!(
        (router.requests(), router.calls_saved()),
        (104, 64 - router.audits())
    );
    let (_, of_hub) = audited[0].usage_by_agent().next().unwrap();
    let saved = of_hub.cost().unwrap().to_f64() * router.calls_saved() as f64;
    assert!(saved > 0.0 && (router.cost_saved().unwrap().to_f64() / saved - 1.0).abs() < 0.1);

    teacher.sends("refund", "tech");
    let mut number = 64;
    while !router_in(&store).await.has_stepped_back() {
        refund(&runtime, number).await;
        number += 1;
        assert!(number < 400);
    }
    let other = runtime_on(&place.open().await, &teacher);
    for (number, runtime) in (1000..1030).zip([&runtime, &other].into_iter().cycle()) {
        assert_eq!(refund(runtime, number).await.agent(), Some("tech"));
    }

    // Forgetting somebody is no reason to trust it again.
    store.erase("di").await.unwrap();
    let router = router_in(&store).await;
    assert_eq!((router.version(), router.has_stepped_back()), (2, true));

    let learning = json!(Learn::new(&runtime).run().await.unwrap());
    assert!((8..14).contains(&learning["routers"][0]["decisions"].as_u64().unwrap()));
    for text in traffic(40) {
        runtime.run(text).await.unwrap();
    }
    Learn::new(&runtime).run().await.unwrap();
    let report = refund(&runtime, 2000).await;
    assert_eq!((is_learned(&report), report.agent()), (true, Some("tech")));
}

async fn erasing_an_owner_takes_their_requests_out_of_what_was_learned(place: Place) {
    let (store, teacher) = (place.open().await, Teacher::new());
    let runtime = trained(&store, &teacher).await;
    for (id, user) in [("kestrel", "u"), ("heron", "v"), ("osprey", "v")] {
        let request = Request::new(format!("refund for a {id}"))
            .owner("bo")
            .label("user", user);
        runtime.run(request.run_id(&id[..1])).await.unwrap();
    }
    store
        .correct("h", Correction::new("post", "cy").because("A wren."))
        .await
        .unwrap();
    Learn::new(&runtime).run().await.unwrap();

    store.erase_labelled("bo", "user", "u").await.unwrap();
    let content = place.content().await;
    assert!(!content.contains("kestrel") && content.contains("heron"));

    // What was learned outlasts a prune, and must still be found.
    store
        .prune(&Filter::new().owner("bo").agent("billing"))
        .await
        .unwrap();
    assert!(place.content().await.contains("osprey"));
    store.erase("bo").await.unwrap();
    let content = place.content().await;
    assert!(
        !["heron", "osprey", "wren"]
            .iter()
            .any(|word| content.contains(word))
    );
    if let Ok(file) = std::fs::read(&place.address) {
        assert!(!String::from_utf8_lossy(&file).contains("osprey"));
    }

    let router = json!(router_in(&store).await);
    assert_eq!(
        [
            &router["version"],
            &router["decisions"],
            &router["corrections"]
        ],
        [4, 40, 0]
    );
    store.erase("nobody").await.unwrap();
    assert_eq!(router_in(&store).await.version(), 4);
    let request = Request::new(about("crash", 0)).run_id("r");
    assert!(is_learned(
        &runtime_on(&store, &teacher).run(request).await.unwrap()
    ));
}

async fn a_version_that_was_fitted_before_an_erasure_or_another_version_is_not_stored(
    place: Place,
) {
    let store = place.open().await;
    let id = id_of(&trained(&store, &Teacher::new()).await);
    let text = latest_version(&store, &id, 0)
        .await
        .unwrap()
        .unwrap()
        .text
        .unwrap();
    let draft = Draft::of(&Trained::unpack(&text).unwrap());
    let erasures = erasures(&store).await.unwrap();
    let is_stored = async |earlier| {
        let succession = Succession {
            earlier,
            erasures,
            change: Change::Terms,
        };
        publish(&store, &id, &draft, succession).await.unwrap() == Published::Yes
    };

    assert!(!is_stored(0).await && is_stored(1).await);
    store.prune(&Filter::new()).await.unwrap();
    store.erase("di").await.unwrap();
    assert!(!is_stored(3).await);
    assert!(!place.content().await.contains("refund"));
}

async fn a_correction_must_fit_its_run_and_goes_with_it(place: Place) {
    let store = place.open().await;
    let runtime = runtime_on(&store, &Teacher::new());
    runtime
        .run(Request::new("refund").owner("ana").run_id("r"))
        .await
        .unwrap();
    let to = |agent: &str| Correction::new(agent, "bo");

    for (correction, words) in [
        (to("teck"), "file of cases); did you mean `tech`?"),
        (
            to("tech").with_from("billing"),
            "`billing` made no choice in run `r`",
        ),
        (to("tech").because("x".repeat(5000)), "over 4000 bytes"),
    ] {
        assert_says(store.correct("r", correction).await.unwrap_err(), words);
    }
    let missing = store.correct("none", to("tech")).await.unwrap_err();
    assert_eq!(missing.kind(), StoreErrorKind::NotFound);

    store.correct("r", to("tech")).await.unwrap();
    store
        .correct("r", to("hub").because("A greeting."))
        .await
        .unwrap();
    let run = store.run("r", None).await.unwrap();
    let [only] = run.corrections() else {
        panic!("{run:?}")
    };
    assert_eq!(
        only.to_string(),
        "hub should have answered, says bo: A greeting."
    );

    store.erase("ana").await.unwrap();
    assert_says(store.correct("r", to("tech")).await.unwrap_err(), "is gone");
    store.prune(&Filter::new()).await.unwrap();
    assert_eq!(
        (
            place.count("handoff_corrections").await,
            place.count("handoff_routings").await
        ),
        (0, 0)
    );
}

async fn owners_take_turns_in_the_runs_that_teach(place: Place) {
    let store = place.open().await;
    let runtime = runtime_on(&store, &Teacher::new());
    for id in ["a1", "a2", "b3", "f4", "f5", "f6", "f7"] {
        runtime
            .run(Request::new("refund").owner(&id[..1]).run_id(id))
            .await
            .unwrap();
    }
    let runs = teaching_runs(&store, &id_of(&runtime), 0, |_| true)
        .await
        .unwrap();
    assert_eq!(runs, ["f7", "b3", "a2", "f6", "a1", "f5", "f4"]);
}
