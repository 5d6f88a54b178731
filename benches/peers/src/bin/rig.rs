//! rig has no handoffs. Its docs make one agent the tool of another, so a chain also makes its calls on the way back.

use std::sync::Arc;

use futures::StreamExt;
use rig::agent::{Agent, AgentBuilder};
use rig::providers::openai::OpenAI;

fn agent(job: &peers::Job, client: &OpenAI, at: usize) -> Agent {
    let builder = AgentBuilder::new(client.chat(job.text("model")))
        .name(format!("a{at}"))
        .description("Does its part.");
    let builder = builder.preamble("Do your part.").default_max_turns(10);
    let mut tools = job
        .targets(at)
        .into_iter()
        .filter(|&target| target > at)
        .map(|target| agent(job, client, target).into_tool().unwrap());
    match tools.next() {
        Some(first) => tools
            .fold(builder.dynamic_tool(first), |builder, tool| {
                builder.dynamic_tool(tool)
            })
            .build(),
        None => builder.build(),
    }
}

fn main() {
    let job = peers::Job::given();
    job.block_on(work(&job));
}

async fn work(job: &peers::Job) {
    let client = rig::providers::openai::OpenAIConfig::new("key")
        .with_base_url(job.text("url"))
        .client();
    let (entry, streams) = (
        Arc::new(agent(job, &client, 0)),
        job.is("streamed") || job.text("model") == "cut",
    );
    job.time(true, || {
        let entry = entry.clone();
        async move {
            if streams {
                return entry
                    .prompt("Hello.")
                    .stream()
                    .all(async |item| item.is_ok())
                    .await
                    .then_some(0);
            }
            entry
                .prompt("Hello.")
                .await
                .ok()
                .map(|answer| answer.usage.total_tokens.unwrap_or(0))
        }
    })
    .await;
}
