//! A desk whose requests are about a few topics, with a model that routes by them and an embedder that counts words.

use std::sync::Arc;

use handoff_runtime::testing::{ScriptedModel, say, transfer};
use handoff_runtime::{Agent, Embedder, Embeddings, ModelError, ModelInfo, Price, Router, Usd};
use parking_lot::Mutex;

/// Each word, and the agent that it belongs to at first. The hub answers a greeting itself.
const TOPICS: [(&str, &str); 4] = [
    ("refund", "billing"),
    ("crash", "tech"),
    ("parcel", "post"),
    ("hello", "hub"),
];
const FILLERS: [&str; 7] = ["my", "the", "again", "today", "please", "now", "still"];

/// The `number`th request about a word. The first 343 are all different.
pub fn about(word: &str, number: usize) -> String {
    let filler = |place: usize| FILLERS[number / place % 7];
    format!("{} {word} {} {word} {}", filler(1), filler(7), filler(49))
}

/// So many requests, which take the topics in turn.
pub fn traffic(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|at| about(TOPICS[at % 4].0, at / 4 * 3))
}

pub fn hub() -> Agent {
    Agent::new("hub", "Routes.").router(Router::Learned)
}

pub fn desks() -> [Agent; 3] {
    [
        Agent::new("billing", "Money."),
        Agent::new("tech", "Faults."),
        Agent::new("post", "Shipping."),
    ]
}

/// The hub's mind, which a test may change.
#[derive(Clone)]
pub struct Teacher {
    pub model: ScriptedModel,
    topics: Arc<Mutex<Vec<(&'static str, &'static str)>>>,
}

impl Teacher {
    pub fn new() -> Self {
        let topics = Arc::new(Mutex::new(TOPICS.to_vec()));
        let mind = topics.clone();
        let model = ScriptedModel::new().otherwise(move |request| {
            let text = request.text();
            let is_offered = |to| request.tools().iter().any(|tool| tool.target() == Some(to));
            let topics = mind.lock();
            let topic = topics
                .iter()
                .find(|(word, to)| text.contains(word) && is_offered(*to));
            Ok(match topic {
                Some((_, to)) if request.agent() == "hub" => transfer(to),
                _ => say("Done."),
            })
        });
        Self { model, topics }
    }

    /// From now on, before all that it knew.
    pub fn sends(&self, word: &'static str, to: &'static str) {
        self.topics.lock().insert(0, (word, to));
    }

    pub fn calls(&self) -> usize {
        self.model.requests_of("hub").len()
    }
}

/// It counts the common words apart, and hashes the rest.
#[derive(Clone, Default)]
pub struct Bag {
    /// Another gives other vectors.
    pub salt: usize,
    /// It is then a service, at a millionth of a dollar a text.
    pub is_paid: bool,
    /// The texts of each call.
    pub calls: Arc<Mutex<Vec<Vec<String>>>>,
}

impl Bag {
    pub fn texts(&self) -> Vec<String> {
        self.calls.lock().concat()
    }
}

impl Embedder for Bag {
    async fn embed(&self, texts: &[String]) -> Result<Embeddings, ModelError> {
        self.calls.lock().push(texts.to_vec());
        let counts = |text: &String| {
            let mut counts = vec![0.0; 64];
            for word in text.split_whitespace() {
                let mut common = TOPICS.iter().map(|(word, _)| *word).chain(FILLERS);
                let rare = 11 + word.bytes().map(usize::from).sum::<usize>() % 53;
                counts[common.position(|known| known == word).unwrap_or(rare)] += 1.0;
            }
            counts.rotate_left(self.salt);
            counts
        };
        let vectors = texts.iter().map(counts).collect();
        Ok(Embeddings::new(vectors).with_tokens(Some(texts.len() as u64)))
    }

    fn service(&self) -> Option<ModelInfo> {
        let price = Price::new(Usd::dollars(1), Usd::ZERO);
        self.is_paid
            .then(|| ModelInfo::new("test", "bag").price(Some(price)))
    }
}
