//! A star with a tool: `cargo run --example star -- mistral:mistral-large-latest "What is 17.5% of 2,340?"`

use handoff::{Agent, BoxError, Context, Runtime, Topology, tool};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Deserialize, JsonSchema)]
struct Sum {
    left: f64,
    operation: Operation,
    /// For a division, the divisor.
    right: f64,
}

async fn calculate(
    _: Context,
    Sum {
        left,
        operation,
        right,
    }: Sum,
) -> Result<f64, BoxError> {
    match operation {
        Operation::Add => Ok(left + right),
        Operation::Subtract => Ok(left - right),
        Operation::Multiply => Ok(left * right),
        Operation::Divide if right == 0.0 => Err("cannot divide by zero".into()),
        Operation::Divide => Ok(left / right),
    }
}

/// The team.
pub fn topology() -> Result<Topology, handoff::SetupError> {
    Topology::star(
        Agent::new(
            "router",
            "Sends each request to the specialist that fits it.",
        )
        .must_handoff(),
        [
            Agent::new("mathematician", "Sums, percentages and interest.").tool(tool(
                "calculator",
                "Does one step of arithmetic.",
                calculate,
            )),
            Agent::new(
                "writer",
                "Drafts and rewrites letters, posts and other prose.",
            ),
            Agent::new("explainer", "Explains how things work and what words mean."),
        ],
    )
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
