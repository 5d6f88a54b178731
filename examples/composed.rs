//! Composites with closures: `cargo run --example composed -- mistral:mistral-large-latest "Should we go to a four-day week?"`

use handoff::{Agent, BoxError, Loop, Parallel, Runtime, Sequential, Topology};

/// The team.
pub fn topology() -> Result<Topology, handoff::SetupError> {
    let view = |name: &str| {
        Agent::new(name, "").instructions(format!(
            "Judge the proposal as the company's {name}, in three sentences."
        ))
    };
    let panel = Agent::new("panel", "").runs(Parallel::new([
        view("engineer"),
        view("lawyer"),
        view("accountant"),
    ]));

    let writer = Agent::new("writer", "").instructions(
        "Write a recommendation from the panel's views. Revise it to meet any critique.",
    );
    let critic = Agent::new("critic", "")
        .instructions("If the draft is ready, reply APPROVED. Otherwise name its worst fault.");
    let is_approved = |context: &handoff::Context| {
        context
            .output("critic")
            .is_some_and(|verdict| verdict.starts_with("APPROVED"))
    };
    let polish = Agent::new("polish", "")
        .runs(
            Loop::new([writer, critic])
                .until(is_approved)
                .max_iterations(4),
        )
        .output(|context| context.output("writer").unwrap_or_default().into());

    Topology::builder()
        .agent(Agent::new("decision", "").runs(Sequential::new([panel, polish])))
        .build()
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
