//! What the Rust sides share: the job that `run.py` gives them, and its timing. `job.py` is the same for Python.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use futures::StreamExt;
use serde_json::{Value, json};

pub struct Job(pub Value);

impl Job {
    pub fn given() -> Self {
        Self(std::env::args().nth(1).unwrap().parse().unwrap())
    }

    pub fn text(&self, key: &str) -> &str {
        self.0[key].as_str().unwrap_or_default()
    }

    pub fn number(&self, key: &str) -> usize {
        self.0[key].as_u64().unwrap_or(0) as usize
    }

    pub fn is(&self, key: &str) -> bool {
        self.0[key] == true
    }

    /// A deployed side has a thread for each core, as `#[tokio::main]` gives it. Any other has one.
    pub fn block_on(&self, work: impl Future<Output = ()>) {
        let mut tokio = match self.is("threads") {
            true => tokio::runtime::Builder::new_multi_thread(),
            false => tokio::runtime::Builder::new_current_thread(),
        };
        tokio.enable_all().build().unwrap().block_on(work);
    }

    /// The agents that the one at this position may hand off to.
    pub fn targets(&self, at: usize) -> Vec<usize> {
        serde_json::from_value(self.0["edges"][at].clone()).unwrap()
    }

    pub fn agents(&self) -> usize {
        self.0["edges"].as_array().unwrap().len()
    }

    /// Prints what the runs took. A run gives its tokens, or nothing if it failed.
    ///
    /// With `checks_cap`, a run starts only while the tokens reported so far are under the job's cap.
    pub async fn time<F: Future<Output = Option<u64>> + Send + 'static>(
        &self,
        checks_cap: bool,
        run: impl Fn() -> F,
    ) {
        let (spent, cap) = (
            Arc::new(AtomicU64::new(0)),
            self.0["cap"].as_u64().filter(|_| checks_cap),
        );
        let all = async |runs: usize| {
            let tasks = futures::stream::iter(0..runs).map(|_| {
                let (spent, run) = (spent.clone(), run());
                tokio::spawn(async move {
                    let tokens = if cap.is_some_and(|cap| spent.load(Ordering::Relaxed) >= cap) {
                        None
                    } else {
                        run.await
                    };
                    tokens
                        .inspect(|tokens| _ = spent.fetch_add(*tokens, Ordering::Relaxed))
                        .is_some()
                })
            });
            tasks
                .buffer_unordered(self.number("at_once"))
                .fold(0, async |ok, ended| ok + usize::from(ended.unwrap()))
                .await
        };
        all(self.number("warm_up")).await;
        let (cpu, wall) = (cpu_time::ProcessTime::now(), Instant::now());
        let ok = all(self.number("runs")).await;
        println!(
            "{}",
            json!({"ok": ok, "cpu": cpu.elapsed().as_secs_f64(), "wall": wall.elapsed().as_secs_f64()})
        );
    }
}
