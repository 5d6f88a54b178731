//! Handoff, with a cost cap on each run and a pool over all of them.

use handoff::providers::{HttpModel, Provider};
use handoff::{
    Agent, Caps, ContextPolicy, Edge, Entry, History, Limits, ModelConfig, Pool, Price, Request,
    Runtime, Topology, Usd,
};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let job = peers::Job::given();
    let agents = (0..job.agents()).map(|at| {
        let agent = Agent::new(format!("a{at}"), "Does its part.").instructions("Do your part.");
        job.targets(at)
            .into_iter()
            .map(|target| Edge::to(format!("a{target}")))
            .fold(agent, |agent, edge| match job.text("then") {
                "full" => agent.then(edge),
                "last" => agent.then(edge.context(ContextPolicy::Last)),
                _ => agent.handoff(edge),
            })
    });
    let model = HttpModel::builder(Provider::OpenAiChat, job.text("model"))
        .base_url(job.text("url"))
        .api_key("key");
    let model = ModelConfig::new(model.stream(job.text("model") == "cut").build().unwrap());
    let pool = Pool::new(
        "all",
        Caps::new()
            .cost(Usd::dollars(1_000_000))
            .tokens(job.0["cap"].as_u64().unwrap_or(u64::MAX)),
    );
    let runtime = Runtime::builder(Topology::builder().agents(agents).build().unwrap())
        .model(
            model
                .price(Price::new(Usd::dollars(1), Usd::dollars(2)))
                .max_output_tokens(256),
        )
        .limits(Limits::new().cost(Usd::dollars(100)).pool(&pool))
        .build()
        .unwrap();
    let turn = |at| {
        [
            Entry::user(format!("Question {at}.")),
            Entry::agent("a0", "Some words. ".repeat(20)),
        ]
    };
    let history: History = (0..job.number("history")).flat_map(turn).collect();
    job.time(false, || {
        let run = runtime.run(Request::new("Hello.").history(history.clone()));
        async {
            run.await
                .ok()
                .map(|report| report.usage().input_tokens() + report.usage().output_tokens())
        }
    })
    .await;
}
