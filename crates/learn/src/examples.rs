//! Lessons gathered by their text, and how like a request each of those is.
//!
//! The constants here and in `ridge` and `classifier` are one setting for every team. They were chosen together, by
//! leaving out each example of the manual's three sets in turn. Stored classifiers depend on them.

use std::collections::HashMap;

use foldhash::HashSet;
use indexmap::IndexMap;
use nalgebra::{DMatrix, DVector};

use crate::lesson::{Lesson, Teacher};
use crate::lexicon::Lexicon;

/// How fast likeness falls off with the angle between two meanings.
const SHARPNESS: f32 = 3.0;
/// The share of likeness that is by spelling.
const SPELLING: f32 = 0.15;
const SHORTEST_RUN: usize = 2;
/// Only so much of a text is compared by spelling, since all of 5,000 long ones would take minutes.
const MAX_SPELT_BYTES: usize = 500;

/// The embedder's vector for each text.
pub type Vectors = HashMap<String, Vec<f32>>;

/// The distinct texts of some lessons, in the order in which they first stand.
pub(crate) struct Examples {
    /// The positions of each text's lessons.
    pub lessons: IndexMap<String, Vec<usize>>,
    /// A column of unit length for each.
    pub vectors: DMatrix<f32>,
    lexicon: Lexicon,
}

pub(crate) fn by_text(lessons: &[Lesson]) -> IndexMap<String, Vec<usize>> {
    let mut by_text = IndexMap::<String, Vec<usize>>::new();
    for (at, lesson) in lessons.iter().enumerate() {
        by_text.entry(lesson.text.clone()).or_default().push(at);
    }
    by_text
}

/// A vector of zeros stays as it is.
pub(crate) fn unit(vector: DVector<f32>) -> DVector<f32> {
    vector.try_normalize(1e-6).unwrap_or(vector)
}

fn spelt(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_SPELT_BYTES)]
}

fn likeness(cosine: f32, spelling: f32) -> f32 {
    (1.0 - SPELLING) * (SHARPNESS * (cosine - 1.0)).exp() + SPELLING * spelling
}

impl Examples {
    pub(crate) fn new(lessons: IndexMap<String, Vec<usize>>, vectors: DMatrix<f32>) -> Self {
        Self {
            lexicon: Lexicon::with_runs_from(SHORTEST_RUN, lessons.keys().map(|text| spelt(text))),
            lessons,
            vectors,
        }
    }

    /// Nothing unless there is a lesson, and every text has a vector of one length.
    pub(crate) fn of(lessons: &[Lesson], vectors: &Vectors) -> Option<Self> {
        let lessons = by_text(lessons);
        let length = vectors.get(lessons.first()?.0)?.len();
        let mut matrix = DMatrix::zeros(length, lessons.len());
        for (at, text) in lessons.keys().enumerate() {
            let vector = vectors.get(text).filter(|vector| vector.len() == length)?;
            matrix.set_column(at, &unit(DVector::from_column_slice(vector)));
        }
        Some(Self::new(lessons, matrix))
    }

    pub(crate) fn count(&self) -> usize {
        self.lessons.len()
    }

    /// How like each example a request is, from 0 to 1. `vector` has unit length.
    pub(crate) fn likeness(&self, text: &str, vector: &DVector<f32>) -> DVector<f32> {
        let spelling = DVector::from_vec(self.lexicon.likeness(spelt(text)));
        self.vectors.tr_mul(vector).zip_map(&spelling, likeness)
    }

    /// How like each other they are.
    pub(crate) fn kernel(&self) -> DMatrix<f32> {
        let mut kernel = self.vectors.transpose() * &self.vectors;
        for (mut column, text) in kernel.column_iter_mut().zip(self.lessons.keys()) {
            for (cell, spelling) in column.iter_mut().zip(self.lexicon.likeness(spelt(text))) {
                *cell = likeness(*cell, spelling);
            }
        }
        kernel
    }
}

/// A lesson's class: the position of its target, or for the model's own work the one after the last.
pub(crate) fn class_of(lesson: &Lesson, targets: &[String]) -> usize {
    let is_target = |target: &String| Some(target) == lesson.to.as_ref();
    targets.iter().position(is_target).unwrap_or(targets.len())
}

/// Each class's share of the votes among lessons of one text.
///
/// The first correction has them all. Otherwise an owner has one for a class, however often they have sent the text.
pub(crate) fn votes(lessons: &[&Lesson], targets: &[String]) -> DVector<f32> {
    let mut votes = DVector::zeros(targets.len() + 1);
    if let Some(correction) = correction_in(lessons.iter().copied()) {
        votes[class_of(correction, targets)] = 1.0;
        return votes;
    }

    let ballot = |lesson: &&Lesson| (lesson.owner.clone(), class_of(lesson, targets));
    let ballots: HashSet<_> = lessons.iter().map(ballot).collect();
    for (_, class) in &ballots {
        votes[*class] += 1.0;
    }
    votes / ballots.len() as f32
}

pub(crate) fn correction_in<'a>(
    mut lessons: impl Iterator<Item = &'a Lesson>,
) -> Option<&'a Lesson> {
    lessons.find(|lesson| lesson.teacher == Teacher::Person)
}
