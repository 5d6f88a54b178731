//! The time and memory that learning takes, and the time of a decision.

use std::time::Instant;

use futures::StreamExt;
use handoff::inspect::Learn;
use handoff::local::LocalEmbedder;
use handoff::model::{Embedder, Embeddings, ModelError};
use handoff::store::Store;
use handoff::{Request, Runtime};

use crate::HEAP;
use crate::data::{Embedded, Given, Row, eval, rows, team};

const OWNERS: usize = 50;
const STEPS: [usize; 2] = [10_000, 100_000];

pub async fn run(embedder: &Embedded) {
    // The traffic again and again, made distinct by a number.
    let traffic = rows("banking", "traffic");
    let numbered = |(at, row): (usize, &Row)| Row {
        input: format!("{} ({at})", row.input),
        expect: row.expect.clone(),
    };
    let traffic = traffic.iter().cycle().enumerate().map(numbered);
    let traffic: Vec<Row> = traffic.take(STEPS[1]).collect();

    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path().join("runs.db")).await.unwrap();
    let builder =
        |agreement| team("banking", Given::Examples, agreement, &traffic).store(store.clone());
    let teacher = builder(0.98).embedder(Blank).build().unwrap();
    let learner = builder(0.98).embedder(embedder.clone()).build().unwrap();

    let mut stored = 0;
    for decisions in STEPS {
        store_runs(&teacher, &traffic[stored..decisions]).await;
        stored = decisions;

        HEAP.reset_peak_usage();
        let heap_before = HEAP.current_usage();
        let embedding_before = *embedder.time.lock();
        let started = Instant::now();
        let learning = Learn::new(&learner).run().await.unwrap();
        let embedding = *embedder.time.lock() - embedding_before;
        println!(
            "  learning from {decisions} decisions: {:.1?} beyond {embedding:.1?} of embedding, peak heap {} MiB, {} examples",
            started.elapsed() - embedding,
            (HEAP.peak_usage() - heap_before) >> 20,
            learning.routers()[0].examples(),
        );
    }

    // This one decides every request, so each time is that of a whole run up to its decision, journal and all.
    let decider = builder(0.0)
        .embedder(LocalEmbedder::default())
        .build()
        .unwrap();
    decider.warm_up().await.unwrap();
    let found = eval(&decider, &rows("banking", "cases")).await;
    assert_eq!(found["learned"]["version"], STEPS.len());
    println!(
        "  a warm decision with that version, in ms: {}",
        found["latency_ms"]
    );
}

async fn store_runs(runtime: &Runtime, traffic: &[Row]) {
    let run = |(at, row): (usize, &Row)| {
        let request = Request::new(&row.input).owner(&format!("owner {}", at % OWNERS));
        runtime.run(request).into_future()
    };
    let runs = futures::stream::iter(traffic.iter().enumerate()).map(run);
    runs.buffer_unordered(32)
        .for_each(async |ending| drop(ending.unwrap()))
        .await;
}

/// No version is this embedder's, so a router that has it leaves every request to the model.
struct Blank;

impl Embedder for Blank {
    async fn embed(&self, texts: &[String]) -> Result<Embeddings, ModelError> {
        Ok(Embeddings::new(vec![vec![0.0]; texts.len()]))
    }
}
