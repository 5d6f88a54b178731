//! The console, nested in an application whose team is defined in Rust.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

use handoff::console::Console;
use handoff::store::{Filter, GroupBy, Store};
use handoff::testing::{call, say, transfer};
use handoff::{
    Agent, Caps, Fork, Limits, ModelConfig, Pool, Price, Request, Resume, Runtime, StopKind, Usd,
};
use reqwest::{Client, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use crate::support::{agent, assert_has, assert_replays, counting, go, naming, stored, team};

const ANA: &str = "the-token-of-ana-0123";
const BO: &str = "the-token-of-bo-01234";
const VIEWER: &str = "the-token-of-a-viewer";
const HOSTILE: &str = "</pre></title>\"'><script>alert(1)</script><img src=x>&?#/%2e";

struct Site {
    /// With no slash at its end.
    origin: String,
    client: Client,
}

impl Site {
    async fn of(console: Console) -> Self {
        let console = console
            .operator("ana", ANA)
            .operator("bo", BO)
            .viewer("vi", VIEWER);
        let application = axum::Router::new()
            .nest(
                "/{tenant}/ops",
                handoff::axum08::console_router(console).unwrap(),
            )
            .fallback(async || "the application's own");
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, application).into_future());
        let client = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none());
        Self {
            origin,
            client: client.build().unwrap(),
        }
    }

    fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}/eu/ops{path}", self.origin))
    }

    fn post(&self, path: &str) -> RequestBuilder {
        self.client.post(format!("{}/eu/ops{path}", self.origin))
    }

    async fn read(&self, path: &str) -> Value {
        let (status, body) = answer(self.get(&format!("/api{path}")).bearer_auth(VIEWER)).await;
        assert_eq!(status, 200, "{body}");
        body
    }

    async fn act(&self, path: &str, fields: Value) -> (StatusCode, Value) {
        answer(
            self.post(&format!("/api{path}"))
                .bearer_auth(ANA)
                .json(&fields),
        )
        .await
    }

    async fn ids(&self, query: &str) -> Vec<String> {
        let listed = self.read(&format!("/runs?{query}")).await;
        let runs = listed["runs"].as_array().unwrap().iter();
        runs.map(|run| run["run_id"].as_str().unwrap().into())
            .collect()
    }

    async fn until(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
        for _ in 0..3000 {
            let found = self.read(path).await;
            if holds(&found) {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        panic!("it never came to that: {}", self.read(path).await);
    }
}

async fn answer(request: RequestBuilder) -> (StatusCode, Value) {
    let response = request.send().await.unwrap();
    (response.status(), response.json().await.unwrap_or_default())
}

/// A call costs $0.00001. `a` hands a request that has `left` in it to `b`, which `c` follows, and any other to `d`.
async fn traffic() -> (Runtime, Store) {
    let model = handoff::testing::ScriptedModel::new().otherwise(|request| {
        let to = if request.text().contains("left") {
            "b"
        } else {
            "d"
        };
        Ok(match request.agent() {
            "a" => transfer(to),
            name => handoff::model::Reply::new(name),
        })
    });
    let model = ModelConfig::new(model).price(Price::new(Usd::dollars(1), Usd::ZERO));
    let agents = [
        agent("a").handoff("b").handoff("d"),
        agent("b").then("c"),
        agent("c"),
        agent("d"),
    ];
    let (builder, store) = stored(team(agents), model).await;
    let runtime = builder.build().unwrap();
    for request in [
        Request::new("left")
            .run_id("one")
            .owner("ana")
            .label("plan", "gold"),
        Request::new("right")
            .run_id("two")
            .owner("ana")
            .session("s"),
        Request::new("left")
            .run_id("three")
            .limits(Limits::new().calls(2)),
    ] {
        let _ = runtime.run(request).await;
        // Runs are in the order of their milliseconds.
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    (runtime, store)
}

#[tokio::test]
async fn runs_are_filtered_sorted_and_paged_and_a_new_one_is_there_at_once() {
    let (runtime, store) = traffic().await;
    let site = Site::of(Console::new(store)).await;
    for (query, ids) in [
        ("", &["three", "two", "one"][..]),
        ("sort=OLDEST&status=", &["one", "two", "three"]),
        ("sort=cost&status=completed", &["one", "two"]),
        ("id=+t", &["three", "two"]),
        ("status=Stopped&stop=calls", &["three"]),
        ("owner=ana&agent=c", &["one"]),
        ("owner=nobody", &[]),
        ("session=s", &["two"]),
        ("label=plan=gold", &["one"]),
        ("from=a&to=b", &["three", "one"]),
        ("from=b&to=d", &[]),
        ("since=1h&before=2020-01-01", &[]),
    ] {
        assert_eq!(site.ids(query).await, ids, "{query}");
    }

    for number in 0..50 {
        runtime
            .run(Request::new("right").run_id(&format!("more{number:02}")))
            .await
            .unwrap();
    }
    let first = site.read("/runs").await;
    assert_eq!([&first["run_count"], &first["next_page"]], [53, 2]);
    assert_eq!(first["runs"][0]["run_id"], "more49");
    assert_eq!(site.ids("page=2").await, ["three", "two", "one"]);
}

#[tokio::test]
async fn sums_are_the_stores_own_and_outlast_an_erasure_and_a_prune() {
    let (_, store) = traffic().await;
    let site = Site::of(Console::new(store.clone())).await;
    let overview = site.read("").await;
    let edges = overview["graph"]["edges"].as_array().unwrap().iter();
    let edges = Value::from_iter(
        edges.map(|edge| json!([edge["from"], edge["to"], edge["uses"], edge["stops"]])),
    );
    assert_eq!(
        edges,
        json!([["a", "b", 2, 0], ["b", "c", 2, 1], ["a", "d", 1, 0]])
    );
    assert_eq!(
        overview["endings"][1],
        json!({"status": "stopped", "stop_kind": "calls", "run_count": 1})
    );

    let check = async || {
        let budgets = site.read("/budgets").await;
        for (name, by) in [
            ("owner", GroupBy::Owner),
            ("model", GroupBy::Model),
            ("agent", GroupBy::Agent),
        ] {
            let costs = store.costs_by(&Filter::new(), &by).await.unwrap();
            let own = costs
                .groups()
                .map(|(key, usage)| json!([key, usage.cost()]).to_string());
            let shown = budgets["spend_by"][name]["groups"]
                .as_array()
                .unwrap()
                .iter();
            let shown =
                shown.map(|group| json!([group["key"], group["spend"]["cost_usd"]]).to_string());
            assert_eq!(BTreeSet::from_iter(shown), BTreeSet::from_iter(own));
        }
        for since in ["2h", "30d", "200d", "all", "1971-01-01"] {
            let overview = site.read(&format!("?since={since}")).await;
            let columns = overview["over_time"]["columns"].as_array().unwrap().iter();
            let counts = columns.map(|column| column["run_count"].as_u64().unwrap());
            assert_eq!(counts.sum::<u64>(), 3, "{since}");
            assert_eq!(overview["total"]["spend"]["cost_usd"], "0.00007");
        }
    };
    check().await;

    store.erase("ana").await.unwrap();
    assert!(site.ids("label=plan=gold").await.is_empty());
    check().await;

    store.prune(&Filter::new().owner("ana")).await.unwrap();
    assert_eq!(site.ids("").await, ["three"]);
    site.until("/runs", |listed| listed["run_count"] == 1).await;
    check().await;
}

#[tokio::test]
async fn a_raised_cap_passes_the_runtimes_own_and_stays_with_the_run() {
    let chain = ["a", "b", "c"].into_iter().zip(["b", "c", "d"]);
    let agents = chain
        .map(|(name, next)| agent(name).then(next))
        .chain([agent("d")]);
    let (builder, _) = stored(team(agents), naming()).await;
    let builder = builder.limits(Limits::new().calls(2));
    let runtime = builder.clone().build().unwrap();
    let calls = async |run: handoff::Run| crate::support::report_of(&run.await).usage().calls();
    let raised = |calls| Resume::new("r").raise_caps(Caps::new().calls(calls).tokens(1));

    assert_eq!(
        calls(runtime.run(go().limits(Limits::new().calls(1)))).await,
        1
    );
    assert_eq!(
        calls(runtime.resume(raised(3).limits(Limits::new()))).await,
        3
    );
    let again = runtime.resume("r").await.unwrap_err();
    assert_eq!(again.stop().shortfall().unwrap().cap().calls(), 3);
    assert_eq!(calls(runtime.fork(Fork::new(raised(2), 1))).await, 3);
    let lowered = Resume::new("r").limits(Limits::new().calls(1));
    assert_eq!(calls(runtime.fork(Fork::new(lowered, 1))).await, 1);

    let report = runtime.resume(raised(4)).await.unwrap();
    assert_replays(&builder, &report).await;
    assert_eq!(runtime.run("go").await.unwrap_err().kind(), StopKind::Calls);
}

#[tokio::test]
async fn a_stopped_run_is_resumed_forked_and_corrected_and_each_is_on_record() {
    let (runtime, store) = traffic().await;
    let without_team = Site::of(Console::new(store.clone())).await;
    let (status, refusal) = without_team
        .act("/runs/three/resume", json!({"calls": 3}))
        .await;
    assert_eq!(status, 409);
    assert_has(refusal.to_string(), &["handoff console FILE"], &[]);

    let site = Site::of(Console::new(store).runtime(runtime)).await;
    assert_eq!(
        site.act("/runs/three/resume", json!({"calls": 2})).await.0,
        400
    );
    assert_eq!(
        site.act("/runs/three/resume", json!({"calls": 3})).await.0,
        200
    );
    site.until("/runs/three", |run| run["status"] == "completed")
        .await;
    assert_eq!(site.act("/runs/three/resume", json!({})).await.0, 409);

    assert_eq!(site.act("/runs/one/fork", json!({"at": 9})).await.0, 409);
    let fork = site.act("/runs/one/fork", json!({"at": 3})).await.1;
    let beside = format!(
        "/runs/one/beside?other={}",
        fork["run_id"].as_str().unwrap()
    );
    let both = site
        .until(&beside, |both| both["runs"][1]["status"] == "completed")
        .await;
    assert_eq!(both["runs"][1]["usage"]["calls"], 1);

    site.act("/runs/one/correct", json!({"to": "d", "reason": "PRIVATE"}))
        .await;
    let correction = &site.read("/routing").await["corrections"][0];
    assert_eq!(
        [
            &correction["by"],
            &correction["to"],
            &correction["run"]["run_id"]
        ],
        ["ana", "d", "one"]
    );

    let operations = site.read("/activity").await["operations"].clone();
    assert_has(operations.to_string(), &["raised to 3 calls"], &["PRIVATE"]);
    let told =
        |operation: &Value| json!([operation["by"], operation["action"], operation["outcome"]]);
    assert_eq!(
        Value::from_iter(operations.as_array().unwrap().iter().map(told)),
        json!([
            ["ana", "correct", "done"],
            ["ana", "fork", "done"],
            ["ana", "fork", "refused"],
            ["ana", "resume", "refused"],
            ["ana", "resume", "done"],
            ["ana", "resume", "refused"]
        ])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_people_who_decide_at_once_one_counts_and_the_tool_runs_once() {
    let (refund, refunds) = counting("refund", "Refunded.");
    let script = (0..8).flat_map(|_| [call("refund", json!({"usd": 80})), say("Done.")]);
    let agents = [agent("a").tool(refund.approval())];
    let (builder, store) = stored(team(agents), naming().on("a", script)).await;
    let runtime = builder.build().unwrap();
    let site = Site::of(Console::new(store).runtime(runtime.clone())).await;

    for round in 1..=8 {
        let paused = runtime.run("go").await.unwrap_err();
        let (id, item) = (paused.report().run_id(), paused.report().pending()[0].id());
        let approve = |token| {
            let request = site
                .post(&format!("/api/runs/{id}/approve"))
                .bearer_auth(token);
            answer(request.json(&json!({"item": item})))
        };
        let (ana, bo) = tokio::join!(approve(ANA), approve(BO));
        let (won, lost) = if ana.0 == 200 { (ana, bo) } else { (bo, ana) };
        assert_eq!(
            (won.1["run"].as_str(), lost.0.as_u16()),
            (Some("goes_on"), 409)
        );
        let winner = won.1["decision"]["by"].as_str().unwrap();
        assert_has(
            lost.1.to_string(),
            &[&format!("already approved by {winner}")],
            &[],
        );

        site.until(&format!("/runs/{id}"), |run| run["status"] == "completed")
            .await;
        assert_eq!(refunds.load(Ordering::SeqCst), round);
    }
}

const ACTIONS: [&str; 12] = [
    "/try",
    "/runs/one/cancel",
    "/runs/one/resume",
    "/runs/one/fork",
    "/runs/one/correct",
    "/runs/one/approve",
    "/runs/one/reject",
    "/runs/one/answer",
    "/pools/set",
    "/pools/unset",
    "/pools/credit",
    "/pools/credit-estimates",
];

#[tokio::test]
async fn nothing_is_changed_without_an_operators_token_or_from_another_site_or_by_get() {
    let (runtime, store) = traffic().await;
    let unguarded = handoff::axum08::console_router(Console::new(store.clone()));
    assert_has(
        unguarded.unwrap_err().to_string(),
        &["anyone who can reach"],
        &[],
    );
    let site = Site::of(
        Console::new(store)
            .runtime(runtime)
            .allow_host("Ops.example.com"),
    )
    .await;
    let status = async |request: RequestBuilder| request.send().await.unwrap().status().as_u16();

    for path in ACTIONS
        .iter()
        .flat_map(|path| [path.to_string(), format!("/api{path}")])
    {
        let post = || site.post(&path);
        assert_eq!(status(post()).await, 401, "{path}");
        assert_eq!(status(post().bearer_auth("the-token-of-nobody")).await, 401);
        assert_eq!(status(post().bearer_auth(VIEWER)).await, 403);
        for (name, value) in [
            ("host", "other.example.com"),
            ("origin", "https://other.example.com"),
            ("origin", "http://127.0.0.1:1"),
            ("origin", "null"),
            ("sec-fetch-site", "same-site"),
        ] {
            assert_eq!(
                status(post().bearer_auth(ANA).header(name, value)).await,
                403,
                "{name}: {value}"
            );
        }
        let by_get = if path.ends_with("/try") { 200 } else { 405 };
        assert_eq!(status(site.get(&path).bearer_auth(ANA)).await, by_get);
    }
    for page in [
        "",
        "/api",
        "/runs/one",
        "/api/runs/one",
        "/budgets/spend.csv?by=owner",
    ] {
        assert_eq!(status(site.get(page)).await, 401);
        let named = site
            .get(page)
            .bearer_auth(VIEWER)
            .header("host", "ops.example.com");
        assert_eq!(status(named).await, 200);
    }
    assert_eq!(site.read("/activity").await["operations"], json!([]));
    assert_eq!(
        site.get("/other")
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap(),
        "the application's own"
    );
}

#[tokio::test]
async fn a_browser_gets_a_pass_that_is_not_its_token_and_is_led_to_no_other_site() {
    let (_, store) = traffic().await;
    let site = Site::of(Console::new(store)).await;
    let sign_in = async |next: &str| {
        let response = site
            .post("/login")
            .json(&json!({"token": ANA, "next": next}))
            .send()
            .await
            .unwrap();
        ["location", "set-cookie"].map(|name| response.headers()[name].to_str().unwrap().to_owned())
    };
    for elsewhere in [
        "//example.com",
        "/\\example.com",
        "https://example.com",
        "/\t/example.com",
    ] {
        assert_eq!(sign_in(elsewhere).await[0], "/eu/ops");
    }
    let [page, cookie] = sign_in("/runs?id=t").await;
    assert_eq!(page, "/eu/ops/runs?id=t");
    assert_has(
        &cookie,
        &["HttpOnly", "SameSite=Lax", "Path=/eu/ops;"],
        &[ANA],
    );

    let pass = cookie.split(';').next().unwrap();
    let correct = || {
        site.post("/api/runs/one/correct")
            .header("cookie", pass)
            .json(&json!({"to": "d"}))
    };
    assert_eq!(answer(correct()).await.0, 401);
    assert_eq!(
        answer(correct().header("origin", &site.origin)).await.1["by"],
        "ana"
    );
}

#[tokio::test]
async fn bad_input_is_named_and_changes_nothing() {
    let (runtime, store) = traffic().await;
    let site = Site::of(Console::new(store).runtime(runtime)).await;
    for (path, words) in [
        ("/runs?status=done", "expected one of `queued`"),
        ("/runs?stauts=failed", "unknown field `stauts`"),
        ("/runs?owner=a&owner=b", "given twice"),
        ("/runs?page=0", "counted from 1"),
        ("/runs?page=99999999999999999999", "whole number"),
        ("/runs?label=plan", "NAME=VALUE"),
        ("?since=last+week", "write it like today"),
        ("/budgets/spend.csv", "`by` is empty or missing"),
    ] {
        let (status, body) = answer(site.get(&format!("/api{path}")).bearer_auth(ANA)).await;
        assert_eq!(status, 400, "{path}");
        assert_has(body.to_string(), &[words], &[]);
    }
    for (path, fields, status, words) in [
        (
            "/runs/one/approve",
            json!({"item": "1?", "argumets": {}}),
            400,
            "unknown field",
        ),
        (
            "/runs/one/approve",
            json!({"item": "1?", "arguments": "{"}),
            400,
            "not JSON",
        ),
        ("/runs/one/approve", json!([]), 400, "no JSON object"),
        (
            "/runs/one/answer",
            json!({"item": "1?", "text": " "}),
            400,
            "is empty",
        ),
        ("/runs/three/resume?calls=9", json!({}), 400, "in the body"),
        ("/runs/none/cancel", json!({}), 404, "no run `none`"),
        (
            "/pools/set",
            json!({"pool": "p", "cost": "1,50"}),
            400,
            "has a comma",
        ),
        ("/pools/set", json!({"pool": "p"}), 400, "no cap to store"),
        (
            "/pools/set",
            json!({"pool": "p", "cost": 1}),
            409,
            "check the name",
        ),
        (
            "/try",
            json!({"message": "Hi.", "session": "s", "owner": "ana"}),
            400,
            "begin with `try-`",
        ),
        (
            "/try",
            json!({"message": "x".repeat(1 << 20)}),
            413,
            "over 1 MiB",
        ),
    ] {
        let (given, body) = site.act(path, fields).await;
        assert_eq!(given, status, "{path}: {body}");
        assert_has(body.to_string(), &[words], &[]);
    }
    assert_eq!(site.read("/activity").await["operations"], json!([]));
}

/// It starts at the first page and follows every link, one for each kind of query.
#[tokio::test]
async fn every_page_that_a_link_leads_to_is_there_and_keeps_text_as_text() {
    let (refund, _) = counting("refund", HOSTILE);
    let agents = [
        agent("a").handoff(HOSTILE),
        Agent::new(HOSTILE, HOSTILE)
            .instructions(HOSTILE)
            .tool(refund.approval()),
    ];
    let model = handoff::testing::ScriptedModel::new().otherwise(|request| {
        Ok(match (request.agent(), request.tools().first()) {
            ("a", Some(tool)) => {
                crate::support::calls(&[(tool.name(), &json!({"reason": HOSTILE}).to_string())])
            }
            _ => crate::support::calls(&[("refund", &json!({HOSTILE: HOSTILE}).to_string())]),
        })
    });
    let (builder, store) = stored(team(agents), model).await;
    let pool = Pool::new(HOSTILE, Caps::new().calls(100));
    let runtime = builder.limits(Limits::new().pool(&pool)).build().unwrap();
    for id in [HOSTILE, "..", "erased"] {
        let request = Request::new(HOSTILE)
            .run_id(id)
            .owner(id)
            .session(HOSTILE)
            .label(HOSTILE, HOSTILE);
        assert_eq!(
            runtime.run(request).await.unwrap_err().kind(),
            StopKind::Approval
        );
    }
    store.erase("erased").await.unwrap();

    let site = Site::of(Console::new(store).runtime(runtime)).await;
    for (path, fields) in [
        (
            "/runs/%01../correct",
            json!({"to": HOSTILE, "reason": HOSTILE}),
        ),
        ("/runs/%01../fork", json!({"at": 2})),
        (
            "/pools/set",
            json!({"pool": HOSTILE, "cost": 1, "reason": HOSTILE}),
        ),
    ] {
        assert_eq!(site.act(path, fields).await.0, 200, "{path}");
    }
    let for_one_owner = json!({"pool": HOSTILE, "owner": "ana", "cost": 1});
    assert_eq!(site.act("/pools/set", for_one_owner).await.0, 409);

    let links = regex::Regex::new(r##"(?:href|src)="([^"#][^"]*)"##).unwrap();
    let values = regex::Regex::new("=[^&]*").unwrap();
    let mut unread = vec!["/eu/ops".to_owned()];
    let mut kinds = BTreeSet::new();
    while let Some(link) = unread.pop() {
        assert!(link.starts_with("/eu/ops"), "{link}");
        let response = site
            .client
            .get(format!("{}{link}", site.origin))
            .bearer_auth(ANA)
            .send()
            .await
            .unwrap();
        let (status, headers) = (response.status(), response.headers().clone());
        let page = response.text().await.unwrap();
        assert_eq!(status, 200, "{link}: {page}");
        assert_has(
            headers["content-security-policy"].to_str().unwrap(),
            &["default-src 'none'"],
            &["unsafe"],
        );
        if headers["content-type"]
            .to_str()
            .unwrap()
            .starts_with("text/html")
        {
            assert_has(
                &page,
                &[],
                &["<script>", "<img src=x", "\"'>", " style=", "<style"],
            );
            for found in links.captures_iter(&page) {
                let link = found[1]
                    .replace("&#x2f;", "/")
                    .replace("&amp;", "&")
                    .replace("&#38;", "&");
                if kinds.insert(values.replace_all(&link, "").into_owned()) {
                    unread.push(link);
                }
            }
        }
    }
    for page in [
        "/runs/%01..",
        "/runs/erased",
        "/runs/%01../beside?other",
        "/session?session&owner",
    ] {
        assert!(
            kinds.contains(&format!("/eu/ops{page}")),
            "{page} is not among {kinds:?}"
        );
    }
}

#[tokio::test]
async fn an_edge_and_its_reverse_each_have_their_figures() {
    let desks = ["b", "c", "d"];
    let hub = desks.into_iter().fold(agent("a"), Agent::handoff);
    let agents = [hub]
        .into_iter()
        .chain(desks.map(|desk| agent(desk).handoff("a")));
    let model = desks
        .into_iter()
        .fold(naming().on("a", desks.map(transfer)), |model, desk| {
            model.on(desk, [transfer("a")])
        });
    let (builder, store) = stored(team(agents), model).await;
    let runtime = builder.build().unwrap();
    for _ in desks {
        runtime
            .run(Request::new("go").limits(Limits::new().calls(2)))
            .await
            .unwrap_err();
    }

    let site = Site::of(Console::new(store)).await;
    let page = site
        .get("")
        .bearer_auth(ANA)
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    assert_eq!(
        (
            page.matches("class=\"figures\"").count(),
            page.matches(">1 stop<").count()
        ),
        (6, 3)
    );
}
