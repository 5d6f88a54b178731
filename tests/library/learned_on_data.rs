//! The learned router with the real embedder, on public requests whose labels stand in for the model.

#[path = "../../benches/learned/data.rs"]
#[allow(dead_code, reason = "the benchmark uses the rest")]
mod data;

use handoff::inspect::Learn;
use handoff::store::Store;

use self::data::{Embedded, Given, Row, eval, rows, team};

#[tokio::test]
#[ignore = "components: reads ../shared, and downloads the embedder"]
async fn components_it_decides_most_new_requests_and_leaves_those_out_of_scope_to_the_model() {
    let all = rows("clinc-domains", "cases");
    let (inside, outside): (Vec<Row>, Vec<Row>) =
        all.iter().cloned().partition(|case| case.expect.is_some());
    let builder = team("clinc-domains", Given::Examples, 0.98, &all).embedder(Embedded::default());
    let runtime = builder
        .store(Store::in_memory().await.unwrap())
        .build()
        .unwrap();
    for row in &inside[..300] {
        runtime.run(&row.input).await.unwrap();
    }
    Learn::new(&runtime).run().await.unwrap();

    let figure = |found: &serde_json::Value, name: &str| found["learned"][name].as_f64().unwrap();
    let new = eval(&runtime, &inside[300..450]).await;
    assert!(
        figure(&new, "coverage") > 0.6 && figure(&new, "accuracy") >= 0.97,
        "{}",
        new["learned"]
    );
    assert!(figure(&eval(&runtime, &outside).await, "out_of_scope_to_model") >= 0.8);
}
