use axum::body::Body;
use axum::response::Response;
use handoff::Runtime;
use handoff::testing::ScriptedModel;
use handoff::tools::{Web, WebSearch};
use serde_json::json;

use super::{assert_fails, once};
use crate::support::mock::{self, Mock};
use crate::support::{agent, assert_has, team};

async fn site(elsewhere: String) -> Mock {
    Mock::start(move |request, _| {
        let page = |kind: &str, body: Body| {
            Response::builder()
                .header("content-type", kind)
                .body(body)
                .unwrap()
        };
        let redirect = |to: &str| {
            Response::builder()
                .status(302)
                .header("location", to)
                .body(Body::empty())
                .unwrap()
        };
        match request.uri.as_str() {
            "/page" => page(
                "text/html; charset=ISO-8859-1",
                b"<script>code()</script><h1>Caf\xe9</h1><p>Open &amp; warm"
                    .as_slice()
                    .into(),
            ),
            "/moved" => redirect("/page"),
            "/circle" => redirect("/circle"),
            "/away" => redirect(&elsewhere),
            "/image" => page("image/png", "x".into()),
            "/nested" => page("text/html", "<blockquote>".repeat(3000).into()),
            "/endless" => page(
                "text/plain",
                Body::from_stream(futures::stream::repeat_with(|| {
                    Ok::<_, std::io::Error>("y".repeat(9999))
                })),
            ),
            _ => mock::json(404, json!("no such page")),
        }
    })
    .await
}

#[tokio::test]
async fn a_page_comes_as_bounded_text_and_every_redirect_is_judged() {
    let other = Mock::start(|_, _| mock::json(200, json!("reached"))).await;
    let site = site(other.url.clone()).await;
    let tool = Web::new("docs", [&site.url])
        .allow_private(true)
        .build()
        .unwrap();
    let fetch = async |path: &str| once(&tool, json!({"url": format!("{}{path}", site.url)})).await;
    assert_eq!(
        fetch("/moved").await,
        ("# Café\n\nOpen & warm".into(), false)
    );
    assert_fails(&fetch("/away").await, "is not an allowed host");
    assert_fails(&fetch("/circle").await, "more than 10 times");
    assert_fails(&fetch("/image").await, "not text");
    assert_fails(&fetch("/missing").await, "404");
    assert!(fetch("/nested").await.0.len() < 1000);
    assert_has(fetch("/endless").await.0, &["[cut from"], &[]);
    assert!(other.received().is_empty());
}

#[tokio::test]
async fn a_private_address_is_refused_also_behind_an_allowed_name() {
    let site = site(String::new()).await;
    let tool = Web::new("docs", ["*"]).build().unwrap();
    for url in [site.url.clone(), site.url.replace("127.0.0.1", "localhost")] {
        assert_fails(&once(&tool, json!({"url": url})).await, "private address");
    }
    assert!(site.received().is_empty());
}

pub async fn searxng() -> Mock {
    let found = json!({"results": [{"title": "Rainfall", "url": "https://weather.test/rain", "content": "Jan 80, Feb 60"}]});
    Mock::start(move |_, _| mock::json(200, found.clone())).await
}

#[tokio::test]
async fn a_search_goes_to_searxng_as_one_query_and_needs_a_server() {
    let server = searxng().await;
    let said = once(
        &WebSearch::new().searxng(&server.url).build(),
        json!({"query": "rain & format=rss"}),
    )
    .await;
    assert_eq!(
        said.0,
        "1. Rainfall\nhttps://weather.test/rain\nJan 80, Feb 60"
    );
    assert_eq!(
        server.received()[0].uri,
        "/search?q=rain+%26+format%3Drss&format=json"
    );

    let closed = Mock::start(|_, _| mock::json(403, json!(""))).await;
    assert_fails(
        &once(
            &WebSearch::new().searxng(&closed.url).build(),
            json!({"query": "x"}),
        )
        .await,
        "search.formats",
    );
    let unset = team([agent("a").tool(WebSearch::new().searxng("").build())]);
    assert_has(
        Runtime::builder(unset)
            .model(ScriptedModel::new())
            .build()
            .unwrap_err(),
        &["SEARXNG_URL"],
        &[],
    );
}
