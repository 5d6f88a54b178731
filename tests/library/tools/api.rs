//! Requests to an HTTP API.

use axum::response::Response;
use handoff::tools::Http;
use handoff::{Action, ToolConfig};
use serde_json::{Value, json};

use super::{assert_fails, drive, once};
use crate::support::mock::{self, Mock};
use crate::support::{agent, ask, assert_has, naming};

async fn api() -> Mock {
    Mock::start(|request, _| mock::json(200, json!({"uri": request.uri}))).await
}

fn text() -> Value {
    json!({"type": "string"})
}

fn built(http: Http) -> ToolConfig {
    http.build().unwrap()
}

#[tokio::test]
async fn no_argument_changes_the_shape_of_the_address() {
    let api = api().await;
    let url = format!("{}/orders/{{id}}/items?q={{q}}&flag", api.url);
    let tool = built(
        Http::new("order", "get", url)
            .argument("id", text())
            .argument("q", text()),
    );
    for (value, sent) in [
        ("a/b?c=d&e#f", "a%2Fb%3Fc%3Dd%26e%23f"),
        ("%2e%2e", "%252e%252e"),
        ("//other.test:1@x", "%2F%2Fother.test%3A1%40x"),
        ("{q} é\r\n\\;", "%7Bq%7D%20%C3%A9%0D%0A%5C%3B"),
        ("v1..2", "v1..2"),
    ] {
        once(&tool, json!({"id": value, "q": value})).await;
        assert_eq!(
            api.received().pop().unwrap().uri,
            format!("/orders/{sent}/items?q={sent}&flag")
        );
    }
    for value in ["", " ", ".", "..", "../admin", "a\\..\\b"] {
        assert_fails(
            &once(&tool, json!({"id": value, "q": ""})).await,
            "`id` is part of a path",
        );
    }
    assert_eq!(api.received().len(), 5);
}

#[tokio::test]
async fn arguments_keep_their_types_and_those_with_no_place_get_one() {
    let api = api().await;
    let with_arguments = |http: Http| {
        let optional = json!({"type": "integer", "default": null});
        built(
            http.argument("tags", json!({"type": "array"}))
                .argument("page", optional)
                .argument("note", json!({"default": "a\"b"})),
        )
    };
    let body = json!({"tags": "{tags}", "page": "{page}", "inner": ["Re: {note} {x}", 1, null]});
    for http in [
        Http::new("t", "GET", &api.url).query("lang", "a&b"),
        Http::new("t", "POST", &api.url),
        Http::new("t", "PUT", &api.url).body(body),
    ] {
        once(&with_arguments(http), json!({"tags": ["x y", 2]})).await;
    }
    let sent = api.received();
    assert_eq!(sent[0].uri, "/?lang=a%26b&tags=x%20y&tags=2&note=a%22b");
    assert_eq!(
        (sent[1].method.as_str(), &sent[1].body),
        ("POST", &json!({"tags": ["x y", 2], "note": "a\"b"}))
    );
    assert_eq!(
        sent[2].body,
        json!({"tags": ["x y", 2], "inner": ["Re: a\"b {x}", 1, null]})
    );
    assert_eq!(sent[2].headers["content-type"], "application/json");
}

#[tokio::test]
async fn each_call_has_its_own_idempotency_key_and_no_key_comes_back() {
    let api = Mock::start(|request, _| {
        mock::json(
            401,
            json!({"got": format!("{} {:?}", request.uri, request.headers["authorization"])}),
        )
    })
    .await;
    let http = Http::new("t", "POST", &api.url)
        .header("Authorization", "Bearer token-0123456789\n")
        .query("api_key", "key+0123456789");
    let tool = built(
        http.header("X-Tenant", "{tenant}")
            .argument("tenant", text()),
    );
    assert_has(
        format!("{:?}", tool.spec()),
        &[],
        &["127.0.0.1", "0123456789"],
    );

    let calls = ["a", "b", "c\r\nX-Admin: 1"].map(|tenant| ("t", json!({"tenant": tenant})));
    let (report, results) = drive([tool], &calls).await;
    assert_fails(&results[0], "401 Unauthorized");
    assert_has(&results[0].0, &["[redacted]"], &["0123456789"]);
    assert_fails(&results[2], "line break");

    let sent = api.received();
    let keys = Vec::from_iter(
        sent.iter()
            .map(|request| request.headers["idempotency-key"].to_str().unwrap()),
    );
    assert!(keys.len() == 2 && keys[0] != keys[1] && keys[0].starts_with(report.run_id()));
    assert_eq!(
        (
            &sent[0].headers["authorization"],
            &sent[1].headers["x-tenant"]
        ),
        (
            &"Bearer token-0123456789"
                .parse::<axum::http::HeaderValue>()
                .unwrap(),
            &"b".parse::<axum::http::HeaderValue>().unwrap()
        )
    );
}

#[tokio::test]
async fn redirects_stay_on_the_server_and_sizes_are_bounded() {
    let other = api().await;
    let elsewhere = other.url.clone();
    let api = Mock::start(move |request, _| {
        let to = |status: u16, place: &str| {
            Response::builder()
                .status(status)
                .header("location", place)
                .body("".into())
                .unwrap()
        };
        match &*request.uri {
            "/kept" => to(307, "/method"),
            "/other" => to(303, "/method"),
            "/moved" => to(301, "/method"),
            "/away" => to(307, &elsewhere),
            "/round" => to(307, "/round"),
            "/empty" => Response::builder().status(204).body("".into()).unwrap(),
            "/binary" => Response::builder()
                .header("content-type", "application/pdf")
                .body("%PDF".into())
                .unwrap(),
            "/long" => mock::json(200, json!("x".repeat(3_000_000))),
            _ => mock::json(200, json!([request.method.as_str(), request.body])),
        }
    })
    .await;
    let tool = built(
        Http::new("t", "POST", format!("{}/{{at}}", api.url))
            .argument("at", text())
            .body(json!(1)),
    );
    let at = async |place: &str| once(&tool, json!({"at": place})).await;

    assert_eq!(at("kept").await.0, r#"["POST",1]"#);
    assert_eq!(at("other").await.0, r#"["GET",null]"#);
    assert_eq!(
        at("empty").await,
        ("The server answered 204 No Content.".into(), false)
    );
    assert_eq!(
        at("binary").await,
        (
            "The server answered 200 OK, with a body that is not text.".into(),
            false
        )
    );
    assert_fails(&at("moved").await, "has moved");
    assert_fails(&at("away").await, "another server");
    assert_fails(&at("round").await, "more than 10 times");
    assert!(other.received().is_empty() && at("long").await.0.len() < 140_000);

    let action =
        agent("a").runs(Action::new(tool.clone()).arguments_template(json!({"at": "long"})));
    assert_has(
        ask([action], &naming()).await.unwrap_err(),
        &["over the limit of 2 MiB"],
        &[],
    );

    let public = built(Http::new("t", "GET", &other.url).allow_private(false));
    assert_fails(&once(&public, json!({})).await, "private address");
}

#[test]
fn settings_that_cannot_work_are_refused_without_quoting_them() {
    let get = |url: &str| Http::new("t", "GET", url).argument("id", text());
    let post = || Http::new("t", "POST", "https://example.com/SECRET").argument("id", text());
    for (http, words) in [
        (
            get("https://{id}.example.com/SECRET"),
            "scheme, host or port",
        ),
        (get("https://example.com{id}"), "scheme, host or port"),
        (get("{id}/a"), "scheme, host or port"),
        (get("example.com/SECRET"), "no http or https"),
        (get("file:///SECRET"), "no http or https"),
        (get("https://user:SECRET@example.com"), "login"),
        (get("https://example.com/{idd}"), "did you mean `id`?"),
        (get("https://example.com/{{ owner }}"), "`bind`"),
        (get("https://example.com/?{id}=1"), "name of a parameter"),
        (
            get("https://example.com").body(json!("{id}")),
            "GET with a `body`",
        ),
        (
            get("https://example.com").header("Host", "{id}"),
            "header `host`",
        ),
        (
            get("https://example.com").header("X-Key", "SECRET\nx"),
            "control character",
        ),
        (
            post().body(json!({"a": 1})),
            "does not use the argument `id`",
        ),
        (post().body(json!({"a": {"id": null}})), "without quotes"),
        (
            post().header("Content-Type", "application/x-www-form-urlencoded"),
            "always JSON",
        ),
        (
            Http::new("t", "FETCH", "https://example.com"),
            "unknown `method`",
        ),
    ] {
        assert_has(http.build().unwrap_err(), &[words], &["SECRET"]);
    }
}

#[tokio::test]
async fn null_may_be_given_for_its_default_and_no_argument_adds_a_part_to_a_header() {
    let api = api().await;
    let http = Http::new("t", "GET", &api.url)
        .query("sort_key", "created_at_desc")
        .header("Cookie", "lang={lang}");
    let tool = built(
        http.argument("lang", text())
            .argument("page", json!({"type": "integer", "default": null})),
    );
    assert_eq!(
        once(&tool, json!({"lang": "en", "page": null})).await.0,
        r#"{"uri":"/?sort_key=created_at_desc"}"#
    );
    assert_fails(
        &once(&tool, json!({"lang": "en; admin=1"})).await,
        "part of a header",
    );
}
