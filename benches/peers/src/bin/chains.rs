//! The CPU time of one long chain, and of its replay, with a model that answers at once.
//!
//! Each agent sees only the last. With the whole history, what the agents are shown would itself grow as the square.

use cpu_time::ProcessTime;
use handoff::model::{Draft, Model, ModelError, ModelInfo, ModelRequest, Reply, Tokens, ToolCall};
use handoff::store::Store;
use handoff::{Agent, ContextPolicy, Edge, Limits, Price, Runtime, Topology, Usd};
use serde_json::json;

/// Takes the first transfer on offer, or else answers.
struct Obliging;

impl Model for Obliging {
    fn info(&self) -> ModelInfo {
        ModelInfo::new("bench", "obliging")
            .price(Some(Price::new(Usd::dollars(1), Usd::dollars(2))))
    }

    async fn call(&self, request: &ModelRequest, _: &mut Draft<'_>) -> Result<Reply, ModelError> {
        let reply = match request.tools().first() {
            Some(tool) => Reply::new("").with_calls([ToolCall::new(
                "1",
                tool.name(),
                r#"{"reason":"It fits."}"#,
            )]),
            None => Reply::new("Done."),
        };
        Ok(reply.with_usage(Tokens::new(100, 10)))
    }
}

async fn seconds_of(run: handoff::Run) -> f64 {
    let started = ProcessTime::now();
    run.await.unwrap();
    started.elapsed().as_secs_f64()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let job = peers::Job::given();
    let count = job.number("agents");
    let agent = |at: usize| Agent::new(format!("a{at}"), "Does its part.");
    let linked = (1..count).map(|at| agent(at).handoff(Edge::to(format!("a{}", at + 1)).context(ContextPolicy::Last)));
    let topology = Topology::builder()
        .agents(linked.chain([agent(count)]))
        .build()
        .unwrap();
    let builder = Runtime::builder(topology)
        .model(Obliging)
        .limits(Limits::new().cost(Usd::dollars(1000)));

    let unstored = seconds_of(builder.clone().build().unwrap().run("go")).await;
    let builder = builder.store(Store::open(job.text("store")).await.unwrap());
    let run = builder.clone().build().unwrap().run("go");
    let id = run.id().to_owned();
    let stored = seconds_of(run).await;
    let replayed = seconds_of(builder.replay(&id)).await;
    println!(
        "{}",
        json!({"with no store": unstored, "on SQLite": stored, "replayed": replayed})
    );
}
