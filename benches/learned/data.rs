//! The public sets as teams, with their labels in place of a model.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use handoff::inspect::{Cases, Eval};
use handoff::local::LocalEmbedder;
use handoff::model::{
    Draft, Embedder, Embeddings, Model, ModelError, ModelInfo, ModelRequest, Reply, ToolCall,
};
use handoff::{Agent, Router, Runtime, RuntimeBuilder, Topology};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub input: String,
    pub expect: Option<String>,
}

#[derive(Deserialize)]
struct Described {
    name: String,
    description: String,
}

#[derive(Debug, Clone, Copy)]
pub enum Given {
    Descriptions,
    Examples,
}

fn read(set: &str, file: &str) -> String {
    let folder = std::env::var("HANDOFF_ROUTING_DATA").unwrap_or("../shared/routing".into());
    let path = format!("{folder}/{set}/{file}");
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"))
}

pub fn rows(set: &str, file: &str) -> Vec<Row> {
    let text = read(set, &format!("{file}.jsonl"));
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// A hub with a learned router, and a spoke for each of the set's agents. `known` are the requests that may come.
pub fn team(set: &str, given: Given, agreement: f64, known: &[Row]) -> RuntimeBuilder {
    let examples = match given {
        Given::Descriptions => Vec::new(),
        Given::Examples => rows(set, "train"),
    };
    let agents: Vec<Described> = serde_json::from_str(&read(set, "agents.json")).unwrap();
    let spokes = agents.into_iter().map(|agent| {
        let own = examples
            .iter()
            .filter(|row| row.expect.as_ref() == Some(&agent.name));
        Agent::new(&agent.name, agent.description).examples(own.map(|row| &row.input))
    });
    let hub = Agent::new("hub", "Sends each request on.").router(Router::Learned);
    let topology = Topology::star(hub.agreement(agreement), spokes).unwrap();

    let labels = known
        .iter()
        .map(|row| (row.input.clone(), row.expect.clone()));
    Runtime::builder(topology).model(Labels(labels.collect()))
}

/// What `handoff eval --json` prints of these cases, taken one at a time.
pub async fn eval(runtime: &Runtime, cases: &[Row]) -> Value {
    let lines: Vec<String> = cases.iter().map(|case| json!(case).to_string()).collect();
    let cases = Cases::parse("cases", &lines.join("\n")).unwrap();
    let found = Eval::new(runtime)
        .concurrency(1)
        .run(cases, || ())
        .await
        .unwrap();
    assert_eq!(found.errors(), 0, "{found}");
    json!(found)
}

pub fn percent(share: &Value) -> String {
    format!("{:.1}", 100.0 * share.as_f64().unwrap_or(f64::NAN))
}

/// Transfers each request to the agent of its label, and otherwise answers.
struct Labels(HashMap<String, Option<String>>);

impl Model for Labels {
    fn info(&self) -> ModelInfo {
        ModelInfo::new("bench", "labels")
    }

    async fn call(&self, request: &ModelRequest, _: &mut Draft<'_>) -> Result<Reply, ModelError> {
        let label = self.0.get(&request.text()).and_then(Option::as_deref);
        let mut transfers = request.tools().iter();
        Ok(
            match transfers.find(|tool| label.is_some() && tool.target() == label) {
                Some(tool) => Reply::new("").with_calls([ToolCall::new("1", tool.name(), "{}")]),
                None => Reply::new("Done."),
            },
        )
    }
}

/// The built-in embedder, which is asked once for each text, and the time that it has taken.
#[derive(Clone, Default)]
pub struct Embedded {
    embedder: LocalEmbedder,
    vectors: Arc<Mutex<HashMap<String, Vec<f32>>>>,
    pub time: Arc<Mutex<Duration>>,
}

impl Embedder for Embedded {
    async fn embed(&self, texts: &[String]) -> Result<Embeddings, ModelError> {
        let started = Instant::now();
        let mut new = texts.to_vec();
        new.retain(|text| !self.vectors.lock().contains_key(text));
        let embedded = self.embedder.embed(&new).await?;

        let mut vectors = self.vectors.lock();
        vectors.extend(new.into_iter().zip(embedded.vectors().to_vec()));
        *self.time.lock() += started.elapsed();
        Ok(Embeddings::new(
            texts.iter().map(|text| vectors[text].clone()).collect(),
        ))
    }
}
