//! Handoff, with a cost cap on each run and a pool over all of them. As deployed, it streams, journals and exports too.

use handoff::providers::{HttpModel, Provider};
use handoff::store::Store;
use handoff::{
    Agent, Caps, ContextPolicy, Edge, Entry, Event, History, Limits, ModelConfig, Pool, Price,
    Report, Request, Run, Runtime, Topology, Usd,
};

fn main() {
    let job = peers::Job::given();
    let _telemetry = job
        .is("traced")
        .then(|| handoff::telemetry::init("peers").unwrap());
    job.block_on(work(&job));
}

async fn work(job: &peers::Job) {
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
    let model = ModelConfig::new(
        model
            .stream(job.is("streamed") || job.text("model") == "cut")
            .build()
            .unwrap(),
    );
    let pool = Pool::new(
        "all",
        Caps::new()
            .cost(Usd::dollars(1_000_000))
            .tokens(job.0["cap"].as_u64().unwrap_or(u64::MAX)),
    );
    let mut builder = Runtime::builder(Topology::builder().agents(agents).build().unwrap())
        .model(
            model
                .price(Price::new(Usd::dollars(1), Usd::dollars(2)))
                .max_output_tokens(256),
        )
        .limits(Limits::new().cost(Usd::dollars(100)).pool(&pool));
    let store = match job.text("store") {
        "" => None,
        path => Some(Store::open(path).await.unwrap()),
    };
    if let Some(store) = &store {
        builder = builder.store(store.clone());
    }
    let runtime = builder.build().unwrap();
    let turn = |at| {
        [
            Entry::user(format!("Question {at}.")),
            Entry::agent("a0", "Some words. ".repeat(20)),
        ]
    };
    let history: History = (0..job.number("history")).flat_map(turn).collect();
    job.time(false, || {
        let run = runtime.run(Request::new("Hello.").history(history.clone()));
        let is_streamed = job.is("streamed");
        async move {
            let report = if is_streamed {
                read_to_end(run).await?
            } else {
                run.await.ok()?
            };
            Some(report.usage().input_tokens() + report.usage().output_tokens())
        }
    })
    .await;
    if let Some(store) = store {
        store.close().await;
    }
}

async fn read_to_end(run: Run) -> Option<Report> {
    let mut events = run.stream();
    loop {
        if let Event::Finished(ending) = events.next().await? {
            return ending.ok();
        }
    }
}
