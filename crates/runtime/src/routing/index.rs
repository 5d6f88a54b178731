//! What is known of each of a node's edges, and the scores that a request gets against it.
//!
//! The weights are one setting for every topology. `benches/routing.py` measures them.

use std::collections::HashMap;

use handoff_graph::NodeId;
use handoff_learn::Lexicon;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::team::topology::{Graph, offered};

const MAX_CLAUSES: usize = 32;

/// The texts that say what belongs along one edge.
pub(crate) struct Profile {
    /// The target's name, in words, and the description.
    pub whole: String,
    /// A description often lists several things, and a request is about one of them.
    pub clauses: Vec<String>,
    pub examples: Vec<String>,
}

/// `PDFTool` and `card_fee` as the words that they are made of.
pub fn in_words(name: &str) -> String {
    let pairs = name.chars().zip(std::iter::once(' ').chain(name.chars()));
    let letters = pairs.flat_map(|(c, before)| {
        let starts_word = c.is_uppercase() && (before.is_lowercase() || before.is_ascii_digit());
        starts_word
            .then_some(' ')
            .into_iter()
            .chain([if matches!(c, '_' | '-') { ' ' } else { c }])
    });
    letters.collect()
}

fn clauses(description: &str) -> Vec<String> {
    let ends = |word: &&str| word.ends_with([',', ';', ':', '.', '!', '?']);
    let words: Vec<&str> = description.split_whitespace().collect();
    let clauses = words.split_inclusive(ends).map(|clause| {
        clause
            .join(" ")
            .trim_end_matches([',', ';', ':', '.', '!', '?'])
            .to_owned()
    });
    clauses
        .filter(|clause| !clause.trim().is_empty())
        .take(MAX_CLAUSES)
        .collect()
}

/// In the order of the node's edges.
pub(crate) fn profiles(graph: &Graph, id: NodeId) -> Vec<Profile> {
    let profiles = offered(graph, id).map(|(_, edge)| {
        let target = graph.node(edge.to);
        Profile {
            whole: format!("{}: {}", in_words(&target.name), edge.description),
            clauses: clauses(&edge.description),
            examples: target.data.examples.clone(),
        }
    });
    profiles.collect()
}

/// How many texts one call to a service takes, well within the limits of the usual ones.
pub(crate) const BATCH_TEXTS: usize = 256;

/// Every text that needs a vector, once.
pub(crate) fn texts(profiles: &[Profile]) -> Vec<String> {
    let all = profiles.iter().flat_map(|profile| {
        std::iter::once(&profile.whole)
            .chain(&profile.clauses)
            .chain(&profile.examples)
    });
    all.collect::<IndexSet<_>>().into_iter().cloned().collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    // Eight sums at once, which the compiler may not make of one.
    let ((a, rest_a), (b, rest_b), mut sums) = (a.as_chunks::<8>(), b.as_chunks::<8>(), [0.0; 8]);
    a.iter()
        .zip(b)
        .for_each(|(a, b)| (0..8).for_each(|lane| sums[lane] += a[lane] * b[lane]));
    sums.iter().sum::<f32>() + rest_a.iter().zip(rest_b).map(|(a, b)| a * b).sum::<f32>()
}

fn unit(vector: &[f32]) -> Vec<f32> {
    let length = dot(vector, vector).sqrt().max(f32::MIN_POSITIVE);
    vector.iter().map(|number| number / length).collect()
}

/// The cosine of two vectors.
pub fn cosine(a: &[f32], b: &[f32]) -> f32 {
    dot(&unit(a), &unit(b))
}

struct Vectors {
    whole: Vec<f32>,
    clauses: Vec<Vec<f32>>,
    examples: Vec<Vec<f32>>,
    /// The mean of the examples and the description.
    centre: Vec<f32>,
}

pub(crate) struct Index {
    edges: Vec<Vectors>,
    lexicon: Lexicon,
}

/// Both run from about 0 to 1.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Score {
    /// For taking the best edge.
    pub best: f32,
    /// For a shortlist. One chance likeness counts for less in it, which keeps the right edge among the first few more often.
    pub broad: f32,
}

impl Index {
    /// `vectors` has one for each of [`texts`].
    pub(crate) fn new(profiles: &[Profile], vectors: &HashMap<String, Vec<f32>>) -> Self {
        let of = |texts: &[String]| {
            texts
                .iter()
                .map(|text| unit(&vectors[text]))
                .collect::<Vec<_>>()
        };
        let edges = profiles.iter().map(|profile| {
            let (whole, examples) = (unit(&vectors[&profile.whole]), of(&profile.examples));
            let sum = examples.iter().fold(whole.clone(), |sum, example| {
                sum.iter().zip(example).map(|(a, b)| a + b).collect()
            });
            Vectors {
                centre: unit(&sum),
                clauses: of(&profile.clauses),
                whole,
                examples,
            }
        });
        let documents = profiles
            .iter()
            .map(|profile| format!("{} {}", profile.whole, profile.examples.join(" ")));
        Self {
            edges: edges.collect(),
            lexicon: Lexicon::new(documents),
        }
    }

    /// Nothing if the vector is of another length than the edges'.
    pub(crate) fn scores(&self, request: &str, vector: &[f32]) -> Option<Vec<Score>> {
        let vector = unit(vector);
        let nearest = |others: &[Vec<f32>]| {
            others
                .iter()
                .map(|other| dot(&vector, other))
                .reduce(f32::max)
        };
        let score = |(edge, spelling): (&Vectors, f32)| {
            let whole = dot(&vector, &edge.whole);
            let described = 0.4 * whole + 0.6 * nearest(&edge.clauses).unwrap_or(whole);
            let Some(example) = nearest(&edge.examples).map(|example| example.max(whole)) else {
                return Score {
                    best: (described + 0.15 * spelling) / 1.15,
                    broad: (0.5 * (whole + described) + 0.3 * spelling) / 1.3,
                };
            };
            let centre = dot(&vector, &edge.centre);
            Score {
                best: (0.7 * centre + 0.3 * example + 0.3 * described + 0.6 * spelling) / 1.9,
                broad: (0.85 * centre + 0.15 * example + 0.6 * spelling) / 1.6,
            }
        };
        let fits = self
            .edges
            .iter()
            .all(|edge| edge.whole.len() == vector.len());
        fits.then(|| {
            self.edges
                .iter()
                .zip(self.lexicon.likeness(request))
                .map(score)
                .collect()
        })
    }
}
