//! A hybrid, streamed: `cargo run --example hybrid -- mistral:mistral-large-latest "How fast has solar power grown?"`

use handoff::{Agent, BoxError, ContextPolicy, Edge, Event, Runtime, Topology};

/// The team.
pub fn topology() -> Result<Topology, handoff::SetupError> {
    Topology::builder()
        .agent(
            Agent::new("router", "Sends questions of fact to research.")
                .must_handoff()
                .handoff("research")
                .handoff("writer"),
        )
        .agent(
            Agent::new(
                "research",
                "Gathers the facts and figures that a question needs.",
            )
            .then("analyst"),
        )
        .agent(
            Agent::new(
                "analyst",
                "Says what the facts show, and passes the findings on.",
            )
            .handoff(Edge::to("mathematician").returns().max(3))
            .handoff(Edge::to("visualizer").context(ContextPolicy::Last))
            .handoff("writer"),
        )
        .agent(Agent::new(
            "mathematician",
            "Works out a figure that is still missing.",
        ))
        .agent(Agent::new(
            "visualizer",
            "Shows figures as a table, when that says more than prose.",
        ))
        .agent(Agent::new(
            "writer",
            "Writes the final text, when the findings are ready to be told.",
        ))
        .build()
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let _telemetry = handoff::telemetry::init("hybrid")?;
    let [_, model, request] = <[String; 3]>::try_from(Vec::from_iter(std::env::args()))
        .or(Err("give provider:model and a request"))?;
    let runtime = Runtime::builder(topology()?)
        .model(handoff::model(&model)?)
        .build()?;
    let mut events = runtime.run(request).stream();
    while let Some(event) = events.next().await {
        match event {
            Event::Handoff(handoff) => eprintln!("{} -> {}", handoff.from(), handoff.to()),
            Event::Finished(ending) => println!("{}", ending?.output()),
            _ => {}
        }
    }
    Ok(())
}
