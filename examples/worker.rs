//! A worker with a tool of its own: `cargo run --example worker --features cluster -- postgres://… mistral:mistral-large-latest`

use handoff::cluster::Cluster;
use handoff::store::Store;
use handoff::{Agent, BoxError, Context, Runtime, Topology, tool};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Text {
    text: String,
}

async fn count_words(_: Context, Text { text }: Text) -> Result<usize, BoxError> {
    Ok(text.split_whitespace().count())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, database, model] = <[String; 3]>::try_from(Vec::from_iter(std::env::args()))
        .or(Err("give a PostgreSQL URL and provider:model"))?;
    let editor = Agent::new("editor", "Cuts texts to length.").tool(tool(
        "count_words",
        "Counts words.",
        count_words,
    ));
    let builder = Runtime::builder(Topology::linear([editor])?).model(handoff::model(&model)?);
    // A service that submits runs gives the same builder to `Cluster::submitter`.
    let runtime = builder.store(Store::open(database).await?).build()?;
    let worker = Cluster::connect().await?.worker(runtime)?;
    Ok(worker
        .run(async { _ = tokio::signal::ctrl_c().await })
        .await?)
}
