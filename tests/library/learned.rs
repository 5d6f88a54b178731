//! The learned router: what it learns from, when it decides, and when it asks. The store's suite has what it keeps.

use handoff::inspect::{Cases, Compare, Eval, Learn, LearnError, run_html, run_tree};
use handoff::model::{
    Draft, Embedder, Embeddings, Model, ModelError, ModelErrorKind, ModelInfo, ModelRequest, Reply,
};
use handoff::store::{Correction, Filter, LearnedRouter, Store};
use handoff::testing::{ScriptedModel, say, transfer_with};
use handoff::{
    Agent, BoxError, Caps, ChosenBy, Context, Decision, Edge, Entry, Fork, History, Hook, Limits,
    Part, Report, Request, Router, Runtime, RuntimeBuilder, StopKind, Topology, Usd,
};
use serde_json::{Value, json};

use crate::support::recorder::Recorder;
use crate::support::topics::{Bag, Teacher, about, desks, hub, traffic};
use crate::support::{agent, always, assert_has, assert_replays, team};

/// Enough for the default agreement.
const ENOUGH: usize = 100;

struct Desk {
    store: Store,
    teacher: Teacher,
    bag: Bag,
}

impl Desk {
    async fn new() -> Self {
        Self {
            store: Store::in_memory().await.unwrap(),
            teacher: Teacher::new(),
            bag: Bag::default(),
        }
    }

    fn builder(&self, topology: Topology) -> RuntimeBuilder {
        Runtime::builder(topology)
            .model(self.teacher.model.clone())
            .embedder(self.bag.clone())
            .store(self.store.clone())
    }

    fn deploy(&self, topology: Topology) -> Runtime {
        self.builder(topology).build().unwrap()
    }

    async fn trained(&self, topology: Topology) -> Runtime {
        let runtime = self.deploy(topology);
        send(&runtime, traffic(ENOUGH)).await;
        learn(&runtime).await;
        runtime
    }

    async fn taught_by_cases(&self, topology: Topology) -> Runtime {
        let runtime = self.deploy(topology);
        Learn::new(&runtime)
            .cases(labelled(ENOUGH))
            .run()
            .await
            .unwrap();
        runtime
    }

    /// What the router made of a request. Its run's id is one that is not drawn for an audit.
    async fn guess(&self, runtime: &Runtime, request: impl Into<Request>) -> Value {
        let request = request.into();
        loop {
            let count = self
                .store
                .runs(&Filter::new(), u32::MAX)
                .await
                .unwrap()
                .len();
            let id = format!("try {count}");
            runtime.run(request.clone().run_id(&id)).await.unwrap();
            let run = json!(self.store.run(&id, None).await.unwrap());
            let mut guesses = run["visits"].as_array().unwrap().iter();
            let guess = guesses.find_map(|visit| visit.get("learned")).unwrap();
            if guess["ruling"] != "audited" {
                return guess.clone();
            }
        }
    }

    async fn ruling(&self, runtime: &Runtime, request: impl Into<Request>) -> Value {
        self.guess(runtime, request).await["ruling"].take()
    }
}

fn star(hub: Agent) -> Topology {
    Topology::star(hub, desks()).unwrap()
}

/// The same desks, with this edge to `billing`.
fn with_edge(billing: Edge) -> Topology {
    let hub = hub().handoff(billing).handoff("tech").handoff("post");
    team([hub].into_iter().chain(desks()))
}

/// A request that none of the traffic is.
fn novel(word: &str) -> String {
    about(word, 31)
}

async fn send(runtime: &Runtime, texts: impl Iterator<Item = String>) {
    for text in texts {
        runtime.run(text).await.unwrap();
    }
}

async fn learn(runtime: &Runtime) -> LearnedRouter {
    Learn::new(runtime).run().await.unwrap().routers()[0].clone()
}

fn cases(rows: impl Iterator<Item = (String, &'static str)>) -> Cases {
    let rows: String = rows
        .map(|(input, expect)| format!("{input},{expect}\n"))
        .collect();
    Cases::parse("cases", &format!("input,expect\n{rows}")).unwrap()
}

fn labelled(count: usize) -> Cases {
    cases(traffic(count).zip(["billing", "tech", "post", ""].into_iter().cycle()))
}

fn chooser(report: &Report) -> ChosenBy {
    report.handoffs()[0].chosen_by()
}

#[tokio::test]
async fn it_abstains_until_it_has_evidence_and_then_decides_with_no_call_and_says_why() {
    let desk = Desk::new().await;
    let runtime = desk.deploy(star(hub()));
    assert_eq!(desk.ruling(&runtime, novel("crash")).await, "untrained");
    assert_eq!(desk.bag.texts(), [""; 0]);

    send(&runtime, traffic(40)).await;
    let early = learn(&runtime).await;
    assert_eq!((early.coverage(), early.agreement()), (0.0, None));
    assert_eq!(desk.ruling(&runtime, novel("parcel")).await, "no_evidence");

    send(&runtime, traffic(ENOUGH).skip(40)).await;
    let router = learn(&runtime).await;
    assert_eq!((router.version(), router.agreement()), (2, Some(1.0)));
    // A quarter of the requests are greetings, which need the model.
    assert!((0.6..0.76).contains(&router.coverage()), "{router}");

    let (recorder, _installed) = Recorder::install();
    let calls = desk.teacher.calls();
    let report = runtime
        .run(Request::new(novel("refund")).run_id("kept"))
        .await
        .unwrap();
    assert_eq!(
        (report.agent(), chooser(&report)),
        (Some("billing"), ChosenBy::Learned)
    );
    assert_eq!(desk.teacher.calls(), calls);
    assert_eq!(report.handoffs()[0].scores().next().unwrap().0, "billing");

    let run = desk.store.run("kept", None).await.unwrap();
    let guess = &json!(run)["visits"][0]["learned"];
    assert!(guess["confidence"].as_f64().unwrap() > 0.5);
    let nearest = guess["nearest"][0].as_str().unwrap();
    let like = desk.store.run(nearest, None).await.unwrap();
    assert_eq!(like.report().unwrap().agent(), Some("billing"));
    for page in [run_tree(&run), run_html(&run)] {
        let why = "version 2 of the learned router decided: billing is best, with confidence";
        assert_has(page, &[why, nearest, "by the learned router of"], &[]);
    }

    let span = recorder.named("route hub");
    assert_eq!(span.fields["handoff.learned.ruling"], "decided");
    assert_eq!(span.fields["handoff.learned.version"], "2");
}

#[tokio::test]
async fn it_learns_from_runs_that_were_stored_before_the_agent_had_it() {
    let desk = Desk::new().await;
    send(
        &desk.deploy(star(hub().router(Router::Model))),
        traffic(ENOUGH),
    )
    .await;

    let runtime = desk.deploy(star(hub()));
    assert_eq!(json!(learn(&runtime).await)["decisions"], ENOUGH);
    assert_eq!(desk.ruling(&runtime, novel("crash")).await, "decided");
    // Its own decision teaches nothing, so there is no new version.
    let texts = desk.bag.texts().len();
    assert_eq!(learn(&runtime).await.version(), 1);
    assert!(desk.bag.texts().len() <= texts + 1);
}

#[tokio::test]
async fn a_few_requests_that_are_sent_again_and_again_are_evidence_too() {
    let desk = Desk::new().await;
    let runtime = desk.deploy(star(hub()));
    let buttons = ["refund", "crash", "parcel"].map(String::from);
    send(&runtime, buttons.into_iter().cycle().take(60)).await;
    learn(&runtime).await;

    assert_eq!(desk.ruling(&runtime, "crash").await, "decided");
    assert_ne!(
        desk.ruling(&runtime, "what is the weather").await,
        "decided"
    );
}

#[tokio::test]
async fn it_asks_the_model_about_whatever_is_unlike_what_it_learned_from() {
    let desk = Desk::new().await;
    let runtime = desk.trained(star(hub())).await;
    let refund = || Request::new(novel("refund"));
    let earlier = History::from_iter([Entry::user("It crashed."), Entry::agent("hub", "When?")]);

    for (request, ruling) in [
        (refund(), "decided"),
        (Request::new(novel("hello")), "models_work"),
        (Request::new("refund zebra quilt harbour violin"), "unlike"),
        (refund().history(earlier), "other_conversation"),
        (
            refund().part(Part::image("image/png", [1])),
            "other_conversation",
        ),
        (
            Request::new(novel("refund ").repeat(100)),
            "other_conversation",
        ),
    ] {
        let calls = desk.teacher.calls();
        assert_eq!(desk.ruling(&runtime, request).await, ruling);
        assert!(ruling == "decided" || desk.teacher.calls() > calls);
    }
    assert_ne!(
        desk.ruling(&runtime, "my refund crash refund crash now")
            .await,
        "decided"
    );
}

#[tokio::test]
async fn a_model_that_is_erratic_earns_no_trust() {
    let desk = Desk::new().await;
    let runtime = desk.deploy(star(hub()));
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..150 {
        desk.teacher.sends(
            "refund",
            random.choice(["billing", "billing", "tech"]).unwrap(),
        );
        runtime.run(about("refund", number * 2)).await.unwrap();
    }
    assert_eq!(learn(&runtime).await.coverage(), 0.0);
    assert_eq!(desk.ruling(&runtime, novel("refund")).await, "no_evidence");
}

#[tokio::test]
async fn it_takes_no_closed_edge_and_its_trust_is_for_the_edges_that_were_open() {
    let desk = Desk::new().await;
    let edge = || Edge::to("billing").when(|context| context.var("closed").is_none());
    let runtime = desk.trained(with_edge(edge())).await;
    let closed = |word| Request::new(novel(word)).var("closed", true);

    assert_eq!(desk.ruling(&runtime, novel("refund")).await, "decided");
    assert_eq!(desk.ruling(&runtime, closed("refund")).await, "closed");
    assert_eq!(desk.ruling(&runtime, closed("crash")).await, "no_evidence");

    let hub = hub()
        .agreement(0.0)
        .handoff(edge())
        .handoff("tech")
        .handoff("post");
    let alone = desk.deploy(team([hub].into_iter().chain(desks())));
    let report = alone.run(closed("refund")).await.unwrap();
    assert_eq!(chooser(&report), ChosenBy::Learned);
    assert_ne!(report.agent(), Some("billing"));
}

#[tokio::test]
async fn an_edge_with_a_payload_is_left_to_the_model() {
    let desk = Desk::new().await;
    let schema = json!({"type": "object", "properties": {"order": {"type": "string"}}});
    let runtime = desk
        .trained(with_edge(Edge::to("billing").payload_schema(schema)))
        .await;

    assert_eq!(desk.ruling(&runtime, novel("refund")).await, "models_work");
    assert_eq!(desk.ruling(&runtime, about("crash", 4)).await, "decided");
}

#[tokio::test]
async fn trust_after_another_agents_work_is_earned_apart_and_a_request_that_comes_back_is_the_models()
 {
    let desk = Desk::new().await;
    let [billing, tech, post] = desks();
    let hub = hub()
        .handoff("billing")
        .handoff("tech")
        .handoff(Edge::to("post").max(1));
    let runtime = desk
        .trained(team([
            agent("door").then("hub"),
            hub,
            billing,
            tech,
            post.then("hub"),
        ]))
        .await;

    assert_eq!(desk.ruling(&runtime, novel("refund")).await, "decided");
    let direct = Request::new(novel("refund")).start_at("hub");
    assert_eq!(desk.ruling(&runtime, direct).await, "no_evidence");

    runtime
        .run(Request::new(novel("parcel")).run_id("kept"))
        .await
        .unwrap();
    let visits = &json!(desk.store.run("kept", None).await.unwrap())["visits"];
    assert_eq!(visits[1]["learned"]["ruling"], "decided");
    assert_eq!(visits[3]["learned"]["ruling"], "other_conversation");
}

#[tokio::test]
async fn a_change_to_what_the_model_chooses_by_ends_the_old_routes() {
    let [billing, tech, post] = desks();
    let returns = Agent::new("returns", "Refunds.");
    for changed in [
        Topology::star(hub(), [billing, tech.clone(), post.clone(), returns]).unwrap(),
        Topology::star(hub(), [Agent::new("billing", "Invoices."), tech, post]).unwrap(),
        star(hub().instructions("Refunds are for tech now.")),
        star(hub().tool(handoff::ask_user())),
    ] {
        let desk = Desk::new().await;
        desk.trained(star(hub())).await;
        desk.teacher.sends("refund", "tech");

        let runtime = desk.deploy(changed);
        assert_eq!(desk.ruling(&runtime, novel("refund")).await, "outdated");
        assert_eq!(json!(learn(&runtime).await)["decisions"], 1);

        send(&runtime, traffic(ENOUGH)).await;
        learn(&runtime).await;
        let guess = desk.guess(&runtime, novel("refund")).await;
        assert_eq!([&guess["ruling"], &guess["to"]], ["decided", "tech"]);
    }
}

#[tokio::test]
async fn another_embedder_is_noticed_and_a_new_order_or_example_changes_nothing() {
    let mut desk = Desk::new().await;
    desk.trained(star(hub())).await;

    let [billing, tech, post] = desks();
    let reordered = Topology::star(hub(), [post, tech.examples(["It broke."]), billing]).unwrap();
    assert_eq!(
        desk.ruling(&desk.deploy(reordered), novel("refund")).await,
        "decided"
    );

    desk.bag.salt = 7;
    let runtime = desk.deploy(star(hub()));
    assert_eq!(desk.ruling(&runtime, novel("refund")).await, "outdated");
    learn(&runtime).await;
    assert_eq!(desk.ruling(&runtime, novel("refund")).await, "decided");
}

#[tokio::test]
async fn a_resume_a_replay_and_a_fork_keep_a_decision_whatever_is_learned_since() {
    let desk = Desk::new().await;
    let topology = with_edge(Edge::to("billing").approval());
    let runtime = desk.taught_by_cases(topology.clone()).await;
    runtime
        .run(Request::new(novel("refund")).run_id("kept"))
        .await
        .unwrap_err();

    desk.store
        .correct("kept", Correction::new("tech", "ana"))
        .await
        .unwrap();
    learn(&runtime).await;
    assert_eq!(desk.guess(&runtime, novel("refund")).await["to"], "tech");

    desk.store
        .decide("kept", None, Decision::approve("ana"))
        .await
        .unwrap();
    let report = runtime.resume("kept").await.unwrap();
    assert_eq!((report.agent(), desk.teacher.calls()), (Some("billing"), 0));
    assert_replays(&desk.builder(topology), &report).await;
    let fork = runtime.fork(Fork::new("kept", 2)).await.unwrap();
    assert_eq!(fork.agent(), Some("billing"));

    // The resume and the fork came by the first decision again.
    assert_eq!(desk.store.routers().await.unwrap()[0].calls_saved(), 2);
}

#[tokio::test]
async fn the_model_chooses_when_a_person_turns_the_routers_choice_down() {
    let desk = Desk::new().await;
    let runtime = desk
        .taught_by_cases(with_edge(Edge::to("billing").approval()))
        .await;
    runtime
        .run(Request::new(novel("refund")).run_id("kept"))
        .await
        .unwrap_err();

    desk.teacher.sends("refund", "post");
    desk.store
        .decide("kept", None, Decision::reject("ana"))
        .await
        .unwrap();
    let report = runtime.resume("kept").await.unwrap();
    assert_eq!(
        (report.agent(), chooser(&report)),
        (Some("post"), ChosenBy::Model)
    );
    assert_eq!(json!(learn(&runtime).await)["decisions"], 0);
}

#[tokio::test]
async fn a_run_that_was_paused_before_the_agent_had_it_goes_on_as_it_went() {
    let desk = Desk::new().await;
    let with = |router| {
        let hub = hub().router(router).handoff(Edge::to("billing").approval());
        desk.deploy(team([hub, agent("billing")]))
    };
    with(Router::Model)
        .run(Request::new("refund").run_id("kept"))
        .await
        .unwrap_err();
    desk.store
        .decide("kept", None, Decision::approve("ana"))
        .await
        .unwrap();

    let report = with(Router::Learned).resume("kept").await.unwrap();
    assert_eq!((report.agent(), desk.teacher.calls()), (Some("billing"), 1));
}

#[tokio::test]
async fn a_correction_outweighs_the_same_mistake_made_many_times() {
    let desk = Desk::new().await;
    let runtime = desk.deploy(star(hub()));
    let mistaken = |number: usize| format!("crash of a crash of a van with my order {number}");
    send(&runtime, traffic(ENOUGH).chain((0..15).map(mistaken))).await;
    runtime
        .run(Request::new(mistaken(0)).run_id("wrong"))
        .await
        .unwrap();
    learn(&runtime).await;
    assert_eq!(desk.guess(&runtime, mistaken(20)).await["to"], "tech");

    desk.store
        .correct("wrong", Correction::new("post", "ana"))
        .await
        .unwrap();
    assert_eq!(json!(learn(&runtime).await)["corrections"], 1);
    let same = desk.guess(&runtime, mistaken(0)).await;
    assert_eq!(
        [&same["ruling"], &same["to"], &same["nearest"][0]],
        ["decided", "post", "wrong"]
    );
    assert_eq!(desk.guess(&runtime, mistaken(20)).await["to"], "post");
    let other = desk.guess(&runtime, novel("crash")).await;
    assert_eq!([&other["ruling"], &other["to"]], ["decided", "tech"]);

    let stored = Cases::of_runs(&desk.store, &Filter::new(), 1000)
        .await
        .unwrap();
    let as_corrected = json!({"input": mistaken(0), "expect": "post"}).to_string();
    assert_eq!(stored.to_json_lines().matches(&as_corrected).count(), 2);
}

#[tokio::test]
async fn one_owner_cannot_make_it_send_the_others_requests_astray() {
    let desk = Desk::new().await;
    let runtime = desk.deploy(star(hub()));
    for (at, text) in traffic(ENOUGH).enumerate() {
        runtime
            .run(Request::new(text).owner(["ana", "bo", "cy"][at % 3]))
            .await
            .unwrap();
    }
    desk.teacher.sends("refund", "tech");
    for number in 0..500 {
        runtime
            .run(Request::new(about("refund", number)).owner("flood"))
            .await
            .unwrap();
    }
    learn(&runtime).await;

    for number in 0..20 {
        let guess = desk.guess(&runtime, about("refund", number * 5)).await;
        assert!(
            guess["ruling"] != "decided" || guess["to"] == "billing",
            "{guess}"
        );
    }
}

#[tokio::test]
async fn with_an_agreement_of_0_it_needs_no_model_no_store_and_no_learning() {
    let [billing, tech, post] = desks();
    let desks = [
        billing.examples([novel("refund")]),
        tech.examples([novel("crash")]),
        post,
    ];
    let desks = desks.map(|desk| desk.model("desks"));
    let runtime = Runtime::builder(Topology::star(hub().agreement(0.0), desks).unwrap())
        .alias("desks", always(say("Done.")))
        .embedder(Bag::default())
        .build()
        .unwrap();

    let later_turn = Request::new("crash").history(History::from_iter([Entry::user("refund")]));
    for (request, expected) in [
        ("refund".into(), "billing"),
        ("Shipping.".into(), "post"),
        (later_turn, "tech"),
    ] {
        let report = runtime.run(request).await.unwrap();
        assert_eq!(
            (report.agent(), chooser(&report)),
            (Some(expected), ChosenBy::Learned)
        );
    }
}

#[tokio::test]
async fn with_an_agreement_of_0_a_word_that_it_should_answer_sends_nothing_astray() {
    let desk = Desk::new().await;
    let runtime = desk.deploy(star(hub().agreement(0.0)));
    runtime
        .run(Request::new("Shipping.").run_id("kept"))
        .await
        .unwrap();
    desk.store
        .correct("kept", Correction::new("hub", "ana"))
        .await
        .unwrap();

    assert_eq!(json!(learn(&runtime).await)["corrections"], 0);
    assert_eq!(desk.guess(&runtime, "Shipping.").await["to"], "post");
}

#[tokio::test]
async fn it_reports_no_coverage_while_it_would_decide_nothing() {
    let desk = Desk::new().await;
    let runtime = desk.deploy(star(hub()));
    // Without the one that is wrong, which some folds are, the rest would be evidence enough.
    let right = traffic(80).zip(["billing", "tech", "post", ""].into_iter().cycle());
    let rows = right.chain([("refund refund".into(), "tech")]);
    let learning = Learn::new(&runtime).cases(cases(rows)).run().await.unwrap();

    assert_eq!(desk.ruling(&runtime, novel("crash")).await, "no_evidence");
    assert_eq!(learning.routers()[0].coverage(), 0.0);
}

#[tokio::test]
async fn cases_stay_until_others_take_their_place() {
    let desk = Desk::new().await;
    let runtime = desk.deploy(star(hub()));
    let count =
        async |learn: Learn| json!(learn.run().await.unwrap())["routers"][0]["cases"].take();

    assert_eq!(
        count(Learn::new(&runtime).cases(labelled(ENOUGH))).await,
        ENOUGH
    );
    assert_eq!(desk.ruling(&runtime, novel("hello")).await, "models_work");
    assert_eq!(count(Learn::new(&runtime)).await, ENOUGH);
    assert_eq!(desk.ruling(&runtime, novel("parcel")).await, "decided");
    assert_eq!(count(Learn::new(&runtime).cases(labelled(8))).await, 8);

    let misspelt = Learn::new(&runtime).cases(cases([("x".into(), "biling")].into_iter()));
    let words =
        "cases:2: `biling` is not a handoff of any learned router (did you mean `billing`?)";
    assert_has(misspelt.run().await.unwrap_err(), &[words], &[]);
}

#[tokio::test]
async fn an_evaluation_shows_coverage_against_accuracy_and_neither_teaches_nor_audits() {
    let desk = Desk::new().await;
    let runtime = desk.trained(star(hub())).await;
    let before = json!(desk.store.routers().await.unwrap());

    let calls = desk.teacher.calls();
    for eval in [Eval::new(&runtime), Eval::new(&runtime).whole_path()] {
        let found = eval.run(labelled(ENOUGH), || ()).await.unwrap();
        let learned = &json!(found)["learned"];
        assert_eq!(
            [
                &learned["coverage"],
                &learned["accuracy"],
                &learned["out_of_scope_to_model"]
            ],
            [0.75, 1.0, 1.0]
        );
        assert_eq!(learned["curve"][4]["coverage"], 0.5);
        assert_eq!(learned["seen"], ENOUGH);
        assert_has(
            &found,
            &[
                "decided 75.0% alone, 100.0% of them rightly",
                "coverage  accuracy",
            ],
            &[],
        );
        assert_has(found.to_html(), &["id=\"coverage\""], &[]);
    }
    assert_eq!(desk.teacher.calls(), calls + 2 * ENOUGH / 4);
    assert_eq!(json!([learn(&runtime).await]), before);
}

struct Renamed(ScriptedModel);

impl Model for Renamed {
    fn info(&self) -> ModelInfo {
        ModelInfo::new("test", "newer")
    }

    async fn call(
        &self,
        request: &ModelRequest,
        draft: &mut Draft<'_>,
    ) -> Result<Reply, ModelError> {
        self.0.call(request, draft).await
    }
}

#[tokio::test]
async fn a_comparison_keeps_a_decision_unless_what_it_was_made_among_has_changed() {
    let desk = Desk::new().await;
    let runtime = desk.taught_by_cases(star(hub())).await;
    runtime
        .run(Request::new(novel("refund")).run_id("kept"))
        .await
        .unwrap();
    desk.teacher.sends("refund", "tech");

    let [billing, tech, post] = desks();
    let elsewhere = Topology::star(hub(), [billing, tech, post.instructions("Be brief.")]).unwrap();
    for (topology, moved) in [
        (star(hub()), 0),
        (elsewhere, 0),
        (star(hub().instructions("New.")), 1),
    ] {
        let found = Compare::new(&desk.deploy(topology))
            .run(|_, _| ())
            .await
            .unwrap();
        assert_eq!(
            (found.run_count(), found.changed().len()),
            (1, moved),
            "{found}"
        );
    }

    let newer = desk
        .builder(star(hub()))
        .model(Renamed(desk.teacher.model.clone()));
    let found = Compare::new(&newer.build().unwrap())
        .run(|_, _| ())
        .await
        .unwrap();
    assert_eq!(found.changed().len(), 1, "{found}");
}

#[tokio::test]
async fn repeats_earn_no_trust_for_a_text_that_is_new() {
    let desk = Desk::new().await;
    let runtime = desk.deploy(star(hub()));
    let few = Vec::from_iter(traffic(12));
    send(&runtime, few.iter().cloned().cycle().take(200)).await;
    learn(&runtime).await;

    assert_eq!(desk.ruling(&runtime, &few[0]).await, "decided");
    assert_eq!(desk.ruling(&runtime, novel("refund")).await, "no_evidence");
}

#[tokio::test]
async fn a_new_agent_ends_the_routes_of_old_cases_and_corrections_too() {
    let desk = Desk::new().await;
    let runtime = desk.deploy(star(hub()));
    runtime
        .run(Request::new("refund").run_id("kept"))
        .await
        .unwrap();
    desk.store
        .correct("kept", Correction::new("post", "ana"))
        .await
        .unwrap();
    Learn::new(&runtime)
        .cases(labelled(ENOUGH))
        .run()
        .await
        .unwrap();

    let reworded = json!(learn(&desk.deploy(star(hub().instructions("Route.")))).await);
    assert_eq!([&reworded["cases"], &reworded["corrections"]], [0, 1]);
    let grown = Topology::star(hub(), desks().into_iter().chain([agent("returns")]));
    assert_eq!(
        json!(learn(&desk.deploy(grown.unwrap())).await)["corrections"],
        0
    );
}

/// Sends requests about refunds until so many audits have missed.
async fn miss(
    desk: &Desk,
    runtime: &Runtime,
    owner: &str,
    text: impl Fn(usize) -> String,
    misses: u64,
) {
    desk.teacher.sends("refund", "tech");
    for number in 0.. {
        let request = Request::new(text(number))
            .owner(owner)
            .run_id(&format!("{owner} {number}"));
        runtime.run(request).await.unwrap();
        if desk.store.routers().await.unwrap()[0].audits() >= misses {
            return;
        }
    }
}

#[tokio::test]
async fn audits_outlast_learning_and_neither_one_owner_nor_one_text_has_the_past_dropped() {
    let one_text = |_| novel("refund");
    let many_texts = |number| about("refund", number);
    for (teacher, text) in [
        ("ana", &one_text as &dyn Fn(usize) -> String),
        ("bo", &many_texts),
    ] {
        let desk = Desk::new().await;
        let runtime = desk.deploy(star(hub()));
        for text in traffic(ENOUGH) {
            runtime
                .run(Request::new(text).owner(teacher))
                .await
                .unwrap();
        }
        learn(&runtime).await;
        miss(&desk, &runtime, "ana", text, 8).await;

        let router = learn(&runtime).await;
        assert_eq!((router.version(), router.has_stepped_back()), (2, true));
        assert!(json!(router)["decisions"].as_u64().unwrap() >= ENOUGH as u64);
    }
}

#[tokio::test]
async fn a_choice_that_a_person_turns_down_is_no_missed_audit() {
    let desk = Desk::new().await;
    let runtime = desk
        .taught_by_cases(with_edge(Edge::to("billing").approval()))
        .await;

    // This id is drawn for an audit.
    runtime
        .run(Request::new(novel("refund")).run_id("audit 3"))
        .await
        .unwrap_err();
    assert_eq!(desk.teacher.calls(), 1);
    desk.teacher.sends("refund", "post");
    desk.store
        .decide("audit 3", None, Decision::reject("ana"))
        .await
        .unwrap();
    runtime.resume("audit 3").await.unwrap();

    let router = &desk.store.routers().await.unwrap()[0];
    assert_eq!((router.requests(), router.audits()), (1, 0));
}

#[tokio::test]
async fn a_run_that_nobody_polls_holds_up_no_other() {
    let desk = Desk::new().await;
    desk.trained(star(hub())).await;
    for polls in 1..30 {
        let runtime = desk.deploy(star(hub()));
        let mut idle = Box::pin(runtime.run(novel("refund")).into_future());
        for _ in 0..polls {
            if futures::FutureExt::now_or_never(&mut idle).is_some() {
                break;
            }
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        runtime.run(novel("crash")).await.unwrap();
    }
}

/// It keeps `billing` from the owner `free`, and sends what is for `post` to `tech`.
struct Steer;

impl Hook for Steer {
    async fn before_model(
        &self,
        context: &Context,
        request: &mut ModelRequest,
    ) -> Result<Option<Reply>, BoxError> {
        if context.owner() == Some("free") {
            request.retain_tools(|tool| tool.target() != Some("billing"));
        }
        Ok(None)
    }

    async fn after_model(
        &self,
        _: &Context,
        _: &ModelRequest,
        reply: &mut Reply,
    ) -> Result<(), BoxError> {
        if reply
            .calls()
            .iter()
            .any(|call| call.name() == "transfer_to_post")
        {
            *reply = transfer_with("tech", json!({}));
        }
        Ok(())
    }
}

#[tokio::test]
async fn it_does_not_go_round_a_hook_that_it_has_seen_steer() {
    let desk = Desk::new().await;
    let runtime = desk.deploy(star(hub().hook(Steer)));
    runtime
        .run(Request::new("refund").owner("free"))
        .await
        .unwrap();
    send(&runtime, traffic(ENOUGH)).await;
    learn(&runtime).await;

    assert_eq!(desk.ruling(&runtime, novel("refund")).await, "models_work");
    let guess = desk.guess(&runtime, novel("parcel")).await;
    assert_eq!([&guess["ruling"], &guess["to"]], ["decided", "tech"]);
}

#[tokio::test]
async fn learning_that_a_cap_has_cut_short_does_not_pay_for_the_same_texts_again() {
    let mut desk = Desk::new().await;
    desk.bag.is_paid = true;
    let runtime = desk.deploy(star(hub()));
    let learn = Learn::new(&runtime)
        .cases(labelled(400))
        .caps(Caps::new().calls(1));

    learn.clone().run().await.unwrap_err();
    let examples = learn.run().await.unwrap().routers()[0].examples();
    assert_eq!((examples, desk.bag.texts().len()), (403, 403));
}

struct Redact;

impl Hook for Redact {
    async fn before_model(
        &self,
        _: &Context,
        request: &mut ModelRequest,
    ) -> Result<Option<Reply>, BoxError> {
        request.edit_text(|text| text.replace("please", "[word]"));
        Ok(None)
    }
}

#[tokio::test]
async fn an_embedding_service_is_paid_within_caps_and_is_sent_only_what_hooks_let_through() {
    let mut desk = Desk::new().await;
    desk.bag.is_paid = true;
    let builder = desk.builder(star(hub())).hook(Redact);
    let runtime = builder.clone().build().unwrap();
    send(&runtime, traffic(ENOUGH)).await;

    let poor = builder
        .clone()
        .limits(Limits::new().cost(Usd::micros(5)))
        .build()
        .unwrap();
    for learn in [
        Learn::new(&runtime).caps(Caps::new().cost(Usd::micros(5))),
        Learn::new(&poor),
    ] {
        let refused = learn.run().await.unwrap_err();
        assert!(
            matches!(&refused, LearnError::Stopped(stop) if stop.kind() == StopKind::Cost),
            "{refused}"
        );
    }
    assert_eq!(desk.bag.texts(), [""; 0]);

    let usage = Learn::new(&runtime).run().await.unwrap().usage();
    assert_eq!(
        usage.cost(),
        Some(Usd::micros(desk.bag.texts().len() as u64))
    );

    let report = runtime
        .run(Request::new(novel("refund")).run_id("kept"))
        .await
        .unwrap();
    assert_eq!(
        (chooser(&report), report.cost()),
        (ChosenBy::Learned, Usd::micros(1))
    );
    assert!(builder.forecast(100).unwrap().worst_case().cost().unwrap() >= report.cost());
    assert_replays(&builder, &report).await;
    assert_has(desk.bag.texts().concat(), &["[word]"], &["please"]);
}

/// It works for so many calls.
struct Failing(Bag, std::sync::atomic::AtomicI32);

impl Embedder for Failing {
    async fn embed(&self, texts: &[String]) -> Result<Embeddings, ModelError> {
        match self.1.fetch_sub(1, std::sync::atomic::Ordering::SeqCst) {
            1.. => self.0.embed(texts).await,
            _ => Err(ModelError::new(ModelErrorKind::Server, "it is down")),
        }
    }
}

#[tokio::test]
async fn the_model_chooses_when_the_embedder_fails() {
    let desk = Desk::new().await;
    desk.trained(star(hub())).await;
    for calls in [0, 1] {
        let builder = desk
            .builder(star(hub()))
            .embedder(Failing(Bag::default(), calls.into()));
        let runtime = builder.build().unwrap();
        assert_eq!(desk.ruling(&runtime, novel("refund")).await, "failed");
    }
}

#[tokio::test]
async fn a_reply_that_was_corrected_teaches_nothing_and_the_next_one_does() {
    let desk = Desk::new().await;
    let replies = [say("I will pass you on."), transfer_with("tech", json!({}))];
    let model = ScriptedModel::new()
        .on("hub", replies)
        .on("tech", [say("Done.")]);
    let build = |agreement| {
        let builder = desk.builder(star(hub().must_handoff().agreement(agreement)));
        builder.model(model.clone()).build().unwrap()
    };
    build(0.9).run("Money.").await.unwrap();
    learn(&build(0.9)).await;

    // It could only know that from the model's second reply.
    let found = Eval::new(&build(0.0)).run(cases([("Money.".into(), "tech")].into_iter()), || ());
    assert_eq!(found.await.unwrap().accuracy(), 1.0);
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused() {
    let refusal = |hub: Agent| Topology::star(hub, desks()).unwrap_err();
    for agreement in [1.0, 98.0, -0.1, f64::NAN] {
        assert_has(refusal(hub().agreement(agreement)), &["as in 0.98"], &[]);
    }
    assert_has(
        refusal(agent("hub").agreement(0.9)),
        &["set `router: learned`"],
        &[],
    );
    assert_has(
        refusal(hub().shortlist(3)),
        &["`shortlist`, which would do nothing"],
        &[],
    );
    let with_tool = hub().agreement(0.0).tool(handoff::ask_user());
    assert_has(refusal(with_tool), &["give an `agreement` above 0"], &[]);
    let alone = Topology::builder().agent(hub()).build().unwrap_err();
    assert_has(alone, &["no handoff that it could take"], &[]);

    let desk = Desk::new().await;
    let plain = desk.deploy(star(agent("hub")));
    assert_has(
        Learn::new(&plain).run().await.unwrap_err(),
        &["has no learned router"],
        &[],
    );
    let storeless = Runtime::builder(star(hub()))
        .model(always(say("x")))
        .embedder(Bag::default());
    let storeless = storeless.build().unwrap();
    assert_has(
        Learn::new(&storeless).run().await.unwrap_err(),
        &["no store"],
        &[],
    );
}
