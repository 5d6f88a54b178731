//! Timing, and a model that costs next to nothing.

use std::time::{Duration, Instant};

use handoff::model::{Draft, Model, ModelError, ModelInfo, ModelRequest, Reply, Tokens, ToolCall};
use handoff::{Agent, Limits, Price, Runtime, RuntimeBuilder, Topology, Usd};

use crate::HEAP;

const SAMPLES: usize = 9;

/// Prints the median and the range of a measurement, after one that warms up.
pub fn report(label: &str, mut sample: impl FnMut() -> Duration) {
    let mut times: Vec<Duration> = (0..=SAMPLES).map(|_| sample()).skip(1).collect();
    times.sort();
    println!(
        "  {label:<58} {:>9.2?}  ({:.2?} to {:.2?})",
        times[SAMPLES / 2],
        times[0],
        times[SAMPLES - 1]
    );
}

/// The same, and the most that the heap grew meanwhile.
pub fn report_with_heap(label: &str, sample: impl FnMut() -> Duration) {
    HEAP.reset_peak_usage();
    let before = HEAP.current_usage();
    report(label, sample);
    println!("    peak heap {} KiB", (HEAP.peak_usage() - before) / 1024);
}

pub fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let started = Instant::now();
    let result = std::hint::black_box(work());
    let time = started.elapsed();
    drop(result);
    time
}

pub fn tokio() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
}

/// Takes the first transfer on offer, or else answers, after this long. Zero yields to other tasks once.
pub struct Obliging(pub Option<Duration>);

impl Model for Obliging {
    fn info(&self) -> ModelInfo {
        ModelInfo::new("bench", "obliging")
            .price(Some(Price::new(Usd::dollars(1), Usd::dollars(2))))
    }

    async fn call(&self, request: &ModelRequest, _: &mut Draft<'_>) -> Result<Reply, ModelError> {
        match self.0 {
            Some(Duration::ZERO) => tokio::task::yield_now().await,
            Some(latency) => tokio::time::sleep(latency).await,
            None => {}
        }
        let transfer = request
            .tools()
            .first()
            .map(|tool| ToolCall::new("1", tool.name(), r#"{"reason":"It fits."}"#));
        Ok(Reply::new(if transfer.is_some() { "" } else { "Done." })
            .with_calls(transfer)
            .with_usage(Tokens::new(100, 10)))
    }
}

/// Agents that each choose the next, under a cost cap.
pub fn chain(agents: u32, latency: Option<Duration>) -> Runtime {
    chain_of(agents, latency).build().unwrap()
}

pub fn chain_of(agents: u32, latency: Option<Duration>) -> RuntimeBuilder {
    let agent = |at: u32| Agent::new(format!("a{at}"), "Does its part.");
    let linked = (1..agents)
        .map(|at| agent(at).handoff(format!("a{}", at + 1)))
        .chain([agent(agents)]);
    let builder = Runtime::builder(Topology::builder().agents(linked).build().unwrap());
    builder
        .model(Obliging(latency))
        .limits(Limits::new().cost(Usd::dollars(1)))
}
