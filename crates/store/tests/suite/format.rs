//! Stores of every released format, and stores that cannot be used.

use handoff_runtime::testing::{ScriptedModel, say, transfer_with};
use handoff_runtime::{
    Agent, Caps, Decision, Edge, Fork, HistoryLimit, Limits, ModelError, ModelErrorKind, OnChange,
    OnError, Orchestrator, Parallel, Part, Pool, Request, Resume, Runtime, RuntimeBuilder, Step,
    StopKind, StoreErrorKind, Topology, Window, tool,
};
use handoff_store::{Filter, GroupBy, PoolChange, Store};
use serde_json::json;
use sqlx::{AssertSqlSafe, Executor, Row};

use crate::routers::{is_learned, runtime_on, trained};
use crate::support::{Count, Place, agent, assert_says, builder, calls, naming};
use crate::topics::{Teacher, about};
use handoff_inspect::Learn;
use handoff_runtime::Correction;

on_both!(
    a_newer_store_is_refused,
    processes_may_create_one_store_at_once
);

through_pooler!(processes_may_create_one_store_at_once);

const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/version-1.db");
const VERSION_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/version-2.db");

/// The team of the fixtures. It must stay as it is.
fn team() -> [Agent; 3] {
    let refund = Count::default()
        .tool("refund", 0)
        .approval_template("{{ arguments.usd > 50 }}");
    let panel = Parallel::new([agent("x"), agent("y")]).on_error(OnError::Continue);
    let billing = Edge::to("billing")
        .max(1)
        .when(|_| true)
        .filter(|entries| entries);
    [
        agent("front").handoff(billing),
        agent("billing")
            .tool(refund)
            .handoff(Edge::to("panel").returns()),
        agent("panel").runs(panel),
    ]
}

/// A second team, from version 2 on, which forgets and is edited. It too must stay as it is.
fn desk(instructions: &str, store: &Store) -> RuntimeBuilder {
    let pay = Count::default().tool("pay", 0).approval();
    let desk = agent("desk").instructions(instructions).tool(pay);
    let topology = Topology::builder()
        .agents([agent("door").then("desk"), desk])
        .history(HistoryLimit::new(60));
    Runtime::builder(topology.build().unwrap())
        .store(store.clone())
        .on_change(OnChange::Continue)
}

/// Leaves a run that has made a summary, has crossed a change and is approved again, and a fork of it.
async fn write_a_changed_run(store: &Store) {
    let pay = || calls(&[("pay", "{}")]);
    let model = naming()
        .on("door", [say("In."), say("A summary.")])
        .on("desk", [say("word ".repeat(60)), pay(), pay()]);
    let runtime = |instructions| {
        desk(instructions, store)
            .model(model.clone())
            .build()
            .unwrap()
    };
    let turn = |text| Request::new(text).owner("cy").session("long");
    let approve = || store.decide("changed", None, Decision::approve("bo"));

    runtime("Old.").run(turn("First.")).await.unwrap();
    runtime("Old.")
        .run(turn("Second.").run_id("changed"))
        .await
        .unwrap_err();
    approve().await.unwrap();
    runtime("New.").resume("changed").await.unwrap_err();
    approve().await.unwrap();
    runtime("New.")
        .fork(Fork::new("changed", 2).run_id("fork"))
        .await
        .unwrap();
}

async fn the_changed_run_goes_on(store: &Store) {
    let (builder, model) = (desk("New.", store), naming());
    assert_eq!(
        builder.clone().replay("fork").await.unwrap().output(),
        "desk"
    );

    let runtime = builder.model(model.clone()).build().unwrap();
    assert_eq!(runtime.resume("changed").await.unwrap().usage().calls(), 5);
    let [request] = &model.requests()[..] else {
        panic!("more than one call")
    };
    assert_says(request.text(), "A summary.");
}

async fn the_router_decides_and_learns_on(store: &Store) {
    let runtime = runtime_on(store, &Teacher::new());
    let request = || Request::new(about("crash", 1));
    let report = runtime.run(request().run_id("r")).await.unwrap();
    assert_eq!((is_learned(&report), report.agent()), (true, Some("tech")));

    let learning = Learn::new(&runtime).run().await.unwrap();
    assert_eq!(learning.routers()[0].calls_saved(), 2);
    assert_eq!(runtime.run(request()).await.unwrap().agent(), Some("post"));
}

fn pool() -> Pool {
    Pool::new("team", Caps::new().calls(100))
}

#[tokio::test]
#[ignore = "writes the fixture, once for each new version of the format"]
async fn write_the_fixture() {
    let model = naming()
        .on(
            "front",
            [transfer_with("billing", json!({"reason": "A charge."}))],
        )
        .on(
            "billing",
            [
                calls(&[("refund", r#"{"usd":5}"#), ("transfer_to_panel", "{}")]),
                say("Which order?"),
                calls(&[("refund", r#"{"usd":80}"#)]),
            ],
        )
        .fail("x", ModelError::new(ModelErrorKind::Rejected, "no"));
    assert!(!std::fs::exists(VERSION_2).unwrap());
    let store = Store::open(VERSION_2).await.unwrap();
    let runtime = builder(team())
        .model(model)
        .store(store.clone())
        .build()
        .unwrap();
    let turn = |text| {
        Request::new(text)
            .owner("ana")
            .session("s")
            .label("tier", "gold")
            .var("n", 1)
            .limits(Limits::new().pool(&pool()))
    };
    runtime
        .run(
            turn("Refund me.")
                .part(Part::image("image/png", [1, 2, 3]))
                .run_id("done"),
        )
        .await
        .unwrap();
    runtime
        .run(turn("1234").run_id("paused"))
        .await
        .unwrap_err();
    store
        .decide("paused", None, Decision::approve("bo").because("Checked."))
        .await
        .unwrap();

    runtime
        .run(Request::new("Gone.").owner("bo").start_at("y"))
        .await
        .unwrap();
    store.prune(&Filter::new().owner("bo")).await.unwrap();
    let change = PoolChange::set_caps(Caps::new().calls(50), "bo").because("Less.");
    store.change_pool("team", change).await.unwrap();
    write_a_changed_run(&store).await;

    let learned = trained(&store, &Teacher::new()).await;
    learned
        .run(Request::new(about("crash", 1)).run_id("learned"))
        .await
        .unwrap();
    store
        .correct("learned", Correction::new("post", "bo"))
        .await
        .unwrap();
    store.close().await;
}

#[tokio::test]
async fn a_store_of_version_1_opens_whole_replays_and_resumes() {
    let place = Place::sqlite();
    std::fs::copy(VERSION_1, &place.address).unwrap();
    opens_whole_replays_and_resumes(place).await;
}

#[tokio::test]
async fn a_run_of_version_1_goes_on_and_is_forked_under_another_topology() {
    let place = Place::sqlite();
    std::fs::copy(VERSION_1, &place.address).unwrap();
    let (store, model) = (place.open().await, naming());
    let [front, billing, panel] = team();
    let edited = [
        front.instructions("New."),
        billing.instructions("New."),
        panel,
    ];
    let builder = builder(edited).model(model.clone()).store(store.clone());
    let runtime = builder.clone().build().unwrap();

    assert_eq!(
        runtime.resume("paused").await.unwrap_err().kind(),
        StopKind::Diverged
    );
    let continued = runtime
        .resume(Resume::new("paused").on_change(OnChange::Continue))
        .await
        .unwrap();
    assert_eq!((continued.usage().calls(), model.requests().len()), (2, 1));
    assert_says(
        model.requests()[0].text(),
        "1234\nrefund\n{\"usd\":80}\ndone",
    );

    let fork = runtime.fork(Fork::new("done", 2)).await.unwrap();
    assert_eq!(
        (fork.path().to_string(), fork.usage().calls()),
        ("front -> billing".into(), 1)
    );
    for report in [continued, fork] {
        let replayed = builder.clone().replay(report.run_id()).await.unwrap();
        assert_eq!(replayed.path(), report.path());
    }
}

#[tokio::test]
async fn a_store_of_version_2_opens_whole_replays_and_resumes() {
    let place = Place::sqlite();
    std::fs::copy(VERSION_2, &place.address).unwrap();

    let store = place.open().await;
    assert_eq!(
        store.balance(&pool()).await.unwrap().caps(),
        Caps::new().calls(50)
    );
    assert_eq!(
        store.pool_changes().await.unwrap()[0].reason(),
        Some("Less.")
    );
    assert_eq!(
        store
            .costs(&Filter::new().owner("bo"))
            .await
            .unwrap()
            .usage()
            .calls(),
        1
    );

    the_changed_run_goes_on(&store).await;
    the_router_decides_and_learns_on(&store).await;
    opens_whole_replays_and_resumes(place).await;
}

#[tokio::test]
#[ignore = "components: needs PostgreSQL"]
async fn components_a_postgres_store_of_version_1_opens_whole_replays_and_resumes() {
    let place = Place::postgres().await;
    place
        .execute(include_str!("../../src/migrations/1.sql"))
        .await;
    place
        .execute("CREATE TABLE handoff_format (version BIGINT PRIMARY KEY)")
        .await;

    // Both databases hold the same texts and numbers, so the fixture's rows are copied over.
    let fixture = Place::sqlite();
    std::fs::copy(VERSION_1, &fixture.address).unwrap();
    let (mut from, mut to) = (fixture.connect().await, place.connect().await);
    let tables = sqlx::query_scalar("SELECT name FROM sqlite_schema WHERE type = 'table'");
    let tables: Vec<String> = tables.fetch_all(&mut from).await.unwrap();
    for table in tables {
        for row in from
            .fetch_all(AssertSqlSafe(format!("SELECT * FROM {table}")))
            .await
            .unwrap()
        {
            let values: Vec<_> = (1..=row.len()).map(|number| format!("${number}")).collect();
            let mut insert = sqlx::query(AssertSqlSafe(format!(
                "INSERT INTO {table} VALUES ({})",
                values.join(", ")
            )));
            for column in 0..row.len() {
                insert = match row.try_get::<String, _>(column) {
                    Ok(text) => insert.bind(text),
                    Err(_) => insert.bind(row.get::<i64, _>(column)),
                };
            }
            insert.execute(&mut to).await.unwrap();
        }
    }
    opens_whole_replays_and_resumes(place).await;
}

async fn opens_whole_replays_and_resumes(place: Place) {
    let (store, model) = (place.open().await, naming());
    let replayed = builder(team())
        .store(store.clone())
        .replay("done")
        .await
        .unwrap();
    assert_eq!(
        (replayed.output(), replayed.path().to_string()),
        ("Which order?", "front -> billing -> panel -> x -> y".into())
    );
    assert_eq!(
        json!(store.run("done", Some("ana")).await.unwrap().report()),
        json!(replayed)
    );
    assert_eq!(
        place
            .runtime(team(), &model)
            .await
            .resume("paused")
            .await
            .unwrap()
            .usage()
            .calls(),
        2
    );
    assert_says(
        model.requests()[0].text(),
        "Which order?\n1234\nrefund\n{\"usd\":80}\ndone",
    );
    assert_eq!(store.balance(&pool()).await.unwrap().spent().calls(), 7);

    store.prune(&Filter::new()).await.unwrap();
    let costs = store
        .costs_by(&Filter::new().owner("ana"), &GroupBy::Model)
        .await
        .unwrap();
    let calls_by_model = costs.groups().map(|(model, usage)| (model, usage.calls()));
    assert_eq!(
        Vec::from_iter(calls_by_model),
        [(Some("scripted:scripted"), 7)]
    );
}

#[tokio::test]
async fn the_windows_and_holds_of_version_1_are_carried_over() {
    let place = Place::sqlite();
    std::fs::copy(VERSION_1, &place.address).unwrap();
    let monthly = Pool::builder("monthly", Caps::new().calls(100))
        .per(Window::Month)
        .timezone("Asia/Tokyo")
        .build()
        .unwrap()
        .key("ana");
    let ends = monthly
        .balance()
        .resets_at()
        .unwrap()
        .duration_since(std::time::UNIX_EPOCH)
        .unwrap()
        .as_millis();
    let id = |ends: u128| json!(["monthly", "ana", "month", ends]);
    place
        .execute(&format!(
            "INSERT INTO handoff_pools VALUES ('{0}', '[0,0,5,0]', '[0,0,1,0]', {ends}), ('{1}', '[0,0,90,0]', '[0,0,0,0]', 1000); \
             INSERT INTO handoff_holds VALUES ('paused', '9#1', '{0}', '[0,0,1,0]')",
            id(ends),
            id(1000)
        ))
        .await;

    let balance = place.open().await.balance(&monthly).await.unwrap();

    assert_eq!((balance.spent().calls(), balance.held().calls()), (6, 0));
}

#[tokio::test]
async fn a_day_of_version_1_that_is_over_hands_nothing_on() {
    let place = Place::sqlite();
    std::fs::copy(VERSION_1, &place.address).unwrap();
    let (total, day) = (
        json!(["p", null, null, null]),
        json!(["p", null, "day", 1000]),
    );
    place
        .execute(&format!(
            "INSERT INTO handoff_pools VALUES ('{total}', '[0,0,90,0]', '[0,0,0,0]', {}), ('{day}', '[0,0,7,0]', '[0,0,1,0]', 1000); \
             INSERT INTO handoff_holds VALUES ('paused', '9#1', '{day}', '[0,0,1,0]')",
            i64::MAX
        ))
        .await;
    let daily = Pool::builder("p", Caps::new().calls(100))
        .per(Window::Day)
        .build()
        .unwrap();

    let balance = place.open().await.balance(&daily).await.unwrap();

    assert_eq!((balance.spent().calls(), balance.held().calls()), (0, 0));
}

async fn a_newer_store_is_refused(place: Place) {
    place.open().await.close().await;
    place
        .execute("INSERT INTO handoff_format VALUES (99)")
        .await;
    assert_says(
        Store::open(&place.address).await.unwrap_err(),
        "has format version 99, and this release reads up to 2; upgrade",
    );
}

async fn processes_may_create_one_store_at_once(place: Place) {
    let opened = futures::future::join_all((0..6).map(|_| Store::open(&place.address))).await;
    assert!(opened.iter().all(Result::is_ok), "{opened:?}");
}

#[tokio::test]
async fn a_file_is_its_owners_alone_whatever_its_name_and_what_is_no_store_is_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new folder/50% ?#é.db");
    let _store = Store::open(&path).await.unwrap();
    #[cfg(unix)]
    for (file, mode) in [
        (path.parent().unwrap().into(), 0o700),
        (path.clone(), 0o600),
        (path.with_extension("db-wal"), 0o600),
    ] {
        assert_eq!(
            std::os::unix::fs::PermissionsExt::mode(
                &std::fs::metadata(file).unwrap().permissions()
            ) & 0o777,
            mode
        );
    }
    let (notes, text) = (
        folder.path().join("notes.txt"),
        "Not a database. ".repeat(100),
    );
    std::fs::write(&notes, &text).unwrap();
    let refused = Store::open(&notes).await.unwrap_err();
    assert_eq!(
        (refused.kind(), std::fs::read_to_string(notes).unwrap()),
        (StoreErrorKind::Unreadable, text)
    );
    assert_says(
        Store::open("mysql://u:hunter2@h/db").await.unwrap_err(),
        "cannot be `mysql://`",
    );
    let closed = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let unreachable = Store::open(format!("postgres://u:hunter2@{closed}/db"))
        .await
        .unwrap_err()
        .to_string();
    assert!(
        unreachable.contains(&format!("postgres://{closed}/db cannot be used"))
            && !unreachable.contains("hunter2"),
        "{unreachable}"
    );
}

#[tokio::test]
async fn a_locked_store_stops_the_run_before_any_call() {
    let (place, model) = (Place::sqlite(), ScriptedModel::new());
    let (runtime, mut other) = (
        place.runtime([agent("a")], &model).await,
        place.connect().await,
    );
    other.execute("BEGIN IMMEDIATE").await.unwrap();
    let failed = runtime.run("go").await.unwrap_err();
    assert_eq!(
        (
            failed.kind(),
            failed.stop().retryable(),
            model.requests().len()
        ),
        (StopKind::Store, true, 0)
    );
    assert_says(failed, "is locked");
}

/// Release 93af803 ran the calls behind one that awaited a person, told no approval's reason, and forgot a payload.
#[tokio::test]
async fn a_run_that_went_as_the_release_had_it_goes_on_as_it_went() {
    let place = Place::sqlite();
    let store = place.open().await;
    let (pay, mail) = (Count::default(), Count::default());
    let model = naming()
        .on("front", [transfer_with("desk", json!({"id": 7}))])
        .on(
            "desk",
            [
                say("Yes?"),
                calls(&[("pay", "{}")]),
                calls(&[("pay", r#"{"n":2}"#), ("mail", "{}")]),
            ],
        );
    let runtime = |instructions: &str| {
        let front = agent("front").handoff(Edge::to("desk").payload_schema(json!({})));
        let desk = agent("desk")
            .instructions_template(instructions)
            .tools([pay.tool("pay", 0).approval(), mail.tool("mail", 0)]);
        builder([front, desk])
            .model(model.clone())
            .store(store.clone())
            .build()
            .unwrap()
    };
    let first = runtime("none");
    first.run(Request::new("go").session("s")).await.unwrap();
    first
        .run(Request::new("go").session("s").run_id("r"))
        .await
        .unwrap_err();
    for _ in 0..2 {
        store
            .decide("r", None, Decision::approve("ana"))
            .await
            .unwrap();
        let _ = first
            .resume(Resume::new("r").limits(Limits::new().calls(2)))
            .await;
    }

    // Its second `pay` goes back to awaiting a person, with the mail behind it sent.
    place
        .execute(
            r#"DELETE FROM handoff_steps WHERE body LIKE '%"tool":{"name":"pay","arguments":"{\"n%';
            DELETE FROM handoff_decisions WHERE rowid = (SELECT max(rowid) FROM handoff_decisions);
            UPDATE handoff_decisions SET body = replace(body, '"reason":null', '"reason":"Checked."');
            UPDATE handoff_runs SET request = replace(request, ',"is_of_later_release":true', '')"#,
        )
        .await;
    let second = runtime("{{ payload | default('none') }}");
    let resume = || second.resume(Resume::new("r").limits(Limits::new().calls(9)));
    assert_eq!(resume().await.unwrap_err().kind(), StopKind::Approval);
    store
        .decide("r", None, Decision::approve("ana"))
        .await
        .unwrap();
    resume().await.unwrap();

    assert_eq!((pay.get(), mail.get()), (3, 1));
}

/// In release 93af803 a failed skill was true, and a step did not wait for one whose output it only sliced.
#[tokio::test]
async fn a_run_of_the_release_reads_its_templates_as_that_did() {
    let place = Place::sqlite();
    let store = place.open().await;
    let failing = tool("tests", "Tests.", async |_, (): ()| {
        Err::<(), _>("failed".into())
    });
    let steps = [
        Step::new("reader", agent("one").output_template("{{ input }}"))
            .input_template("[{{ later.output[:3] }}]"),
        Step::new("later", agent("two")),
    ];
    let plan = agent("plan")
        .runs(Orchestrator::new(steps))
        .output_template("{{ reader.output }} {{ 'held' if skill('tests') else 'failed' }}");
    let topology = Topology::builder()
        .agents([agent("a").then(Edge::to("plan").approval()), plan])
        .skill(failing);
    let runtime = Runtime::builder(topology.build().unwrap())
        .model(naming())
        .store(store.clone())
        .build()
        .unwrap();

    for (id, answer) in [("then", "[] held"), ("now", "[two] failed")] {
        runtime
            .run(Request::new("go").run_id(id))
            .await
            .unwrap_err();
        place.execute(r#"UPDATE handoff_runs SET request = replace(request, ',"is_of_later_release":true', '') WHERE id = 'then'"#).await;
        store
            .decide(id, None, Decision::approve("ana"))
            .await
            .unwrap();
        assert_eq!(runtime.resume(id).await.unwrap().output(), answer);
    }
}
