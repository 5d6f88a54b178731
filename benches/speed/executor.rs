//! Handoffs, tool calls, validation and panels.

use std::time::Duration;

use handoff::model::{Draft, Model, ModelError, ModelInfo, ModelRequest, Reply, Tokens, ToolCall};
use handoff::{Agent, Parallel, Runtime, Topology, tool};

use crate::HEAP;
use crate::measure::{Obliging, chain, report, timed, tokio};

pub fn handoffs() {
    for agents in [4, 40] {
        let (runtime, tokio, runs) = (chain(agents, None), tokio(), 8000 / agents);
        report(
            &format!("a whole run, for each handoff, {agents} agents"),
            || {
                timed(|| (0..runs).for_each(|_| drop(tokio.block_on(runtime.run("go")).unwrap())))
                    / (runs * (agents - 1))
            },
        );
    }
}

/// Calls its one tool, and then answers.
struct Calling;

impl Model for Calling {
    fn info(&self) -> ModelInfo {
        Obliging(None).info()
    }

    async fn call(&self, request: &ModelRequest, _: &mut Draft<'_>) -> Result<Reply, ModelError> {
        let call = (request.messages().len() == 1).then(|| ToolCall::new("1", "look", "{}"));
        Ok(Reply::new("Done.")
            .with_calls(call)
            .with_usage(Tokens::new(100, 10)))
    }
}

pub fn tool_calls() {
    let look = tool("look", "Looks.", async |_, (): ()| Ok("Seen."));
    let topology = Topology::linear([Agent::new("a", "").tool(look)]).unwrap();
    let runtime = Runtime::builder(topology).model(Calling).build().unwrap();
    let tokio = tokio();
    report("a whole run with one call of a tool", || {
        timed(|| (0..2000).for_each(|_| drop(tokio.block_on(runtime.run("go")).unwrap()))) / 2000
    });
}

pub fn validation() {
    let mut random = fastrand::Rng::with_seed(1);
    let agents = (0..10_000).map(|at| {
        let targets = (0..10).map(|edge| {
            (at + if edge == 0 {
                1
            } else {
                edge * 1000 + random.usize(..900)
            }) % 10_000
        });
        let agent = Agent::new(format!("a{at}"), format!("Does part {at}."));
        targets.fold(agent, |agent, target| agent.handoff(format!("a{target}")))
    });
    let builder = Topology::builder().agents(agents);
    assert_eq!(
        builder.clone().build().unwrap().analysis().edge_count(),
        100_000
    );
    report("10,000 agents and 100,000 edges", || {
        let builder = builder.clone();
        timed(|| builder.build().unwrap())
    });
}

pub fn panels() {
    for latency in [None, Some(Duration::from_millis(200))] {
        for children in [100, 1000] {
            let panel = Parallel::new((0..children).map(|at| Agent::new(format!("a{at}"), "")));
            let topology = Topology::linear([Agent::new("panel", "").runs(panel)]).unwrap();
            let (runtime, tokio) = (
                Runtime::builder(topology)
                    .model(Obliging(latency))
                    .build()
                    .unwrap(),
                tokio(),
            );
            HEAP.reset_peak_usage();
            let (label, before) = (
                format!("{children} children of {:?}", latency.unwrap_or_default()),
                HEAP.current_usage(),
            );
            report(&label, || {
                timed(|| tokio.block_on(runtime.run("go")).unwrap())
            });
            println!("    peak heap {} KiB", (HEAP.peak_usage() - before) / 1024);
        }
    }
}
