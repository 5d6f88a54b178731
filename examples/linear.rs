//! A linear chain: `cargo run --example linear -- mistral:mistral-large-latest "Why did Concorde stop flying?"`

use handoff::{Agent, BoxError, ContextPolicy, Edge, Runtime, Topology};

/// The team.
pub fn topology() -> Result<Topology, handoff::SetupError> {
    Topology::linear([
        Agent::new("researcher", "")
            .instructions("List the five facts that matter most for the request."),
        Agent::new("analyst", "")
            .instructions("Say what follows from those facts, and what they leave open.")
            .then(Edge::to("writer").context(ContextPolicy::Last)),
        Agent::new("writer", "")
            .instructions("Turn the analysis into a briefing of one paragraph."),
    ])
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, model, request] = <[String; 3]>::try_from(Vec::from_iter(std::env::args()))
        .or(Err("give provider:model and a request"))?;
    let report = Runtime::builder(topology()?)
        .model(handoff::model(&model)?)
        .build()?
        .run(request)
        .await?;
    println!(
        "{}\n\n{} for {}",
        report.output(),
        report.path(),
        report.cost()
    );
    Ok(())
}
