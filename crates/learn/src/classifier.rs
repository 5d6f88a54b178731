//! Scores for a request, from lessons: a ridge regression on its likeness to each, and its angle to each class's centre.

use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use crate::examples::{Examples, Vectors, by_text, class_of, correction_in, unit, votes};
use crate::lesson::{Lesson, Teacher};
use crate::owners::MainOwner;
use crate::packed::Packed;
use crate::ridge::Ridge;
use crate::trials::{Trial, Unseen, lead_in, trials_of};

/// What the cosine to a class's centre adds to its score.
const CENTRE: f32 = 0.5;
/// How many other examples a corrected one weighs.
const CORRECTION_WEIGHT: f32 = 10.0;
/// A correction overrules the model's decisions on requests that are this like its own.
const OVERRULED_FROM: f32 = 0.7;
const NEAREST: usize = 3;

/// What has been learned of one router's edges.
pub struct Classifier {
    pub(crate) targets: Vec<String>,
    pub(crate) lessons: Vec<Lesson>,
    pub(crate) trials: Vec<Trial>,
    pub(crate) examples: Examples,
    pub(crate) main_owner: MainOwner,
    coefficients: DMatrix<f32>,
    /// A column of unit length for each class.
    centres: DMatrix<f32>,
}

/// The part of it that cannot be quickly worked out again.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredClassifier {
    targets: Vec<String>,
    lessons: Vec<Lesson>,
    trials: Vec<Trial>,
    vectors: Packed,
    coefficients: Packed,
}

/// What a classifier makes of one request.
#[derive(Debug)]
pub struct Reading<'a> {
    /// The best class: a target, or nothing for the model's own work.
    pub to: Option<&'a str>,
    /// Its lead over the second.
    pub margin: f32,
    /// To the nearest example.
    pub likeness: f32,
    /// Those of the targets, best first.
    pub scores: Vec<(&'a str, f32)>,
    /// The lessons that are most like it, nearest first, each of another text.
    pub nearest: Vec<&'a Lesson>,
    /// Where one owner has taught most, the nearest evidence from anyone else, each with its likeness.
    pub(crate) of_others: Vec<(&'a Lesson, f32)>,
    /// A lesson has this very text.
    pub is_repeat: bool,
    /// A correction is so near that it overrules the model here.
    pub is_near_correction: bool,
    /// A person has said where this very request belongs, and `to` is their word.
    pub is_corrected: bool,
}

impl Reading<'_> {
    /// The corrections among its nearest lessons.
    pub(crate) fn corrections(&self) -> impl Iterator<Item = &Lesson> {
        let nearest = self.nearest.iter().copied();
        nearest.filter(|lesson| lesson.teacher == Teacher::Person)
    }
}

impl Classifier {
    /// Of two lessons of one text, the earlier in `lessons` counts as the newer.
    ///
    /// It gives nothing unless there is a lesson, and every text has a vector of finite numbers and of one length.
    pub fn fit(targets: Vec<String>, mut lessons: Vec<Lesson>, vectors: &Vectors) -> Option<Self> {
        if correction_in(lessons.iter()).is_some() {
            lessons = without_overruled(lessons, vectors)?;
        }
        let examples = Examples::of(&lessons, vectors)?;
        let labels = labels_of(&examples, &lessons, &targets);
        let weights = examples.lessons.values().map(|own| {
            match correction_in(own.iter().map(|&at| &lessons[at])) {
                Some(_) => CORRECTION_WEIGHT,
                None => 1.0,
            }
        });
        let weights = DVector::from_iterator(examples.count(), weights);

        let kernel = examples.kernel();
        let nearest = likeness_to_nearest_other(&kernel);
        let ridge = Ridge::fit(kernel, &labels, &weights)?;
        let sums = &examples.vectors * &labels;
        let centres = centres_of(&sums);

        let mut trials = Vec::new();
        for (at, own) in examples.lessons.values().enumerate() {
            let vector = examples.vectors.column(at).into_owned();
            let mut cosines = centres.tr_mul(&vector);
            for (class, &share) in labels.row(at).iter().enumerate() {
                if share > 0.0 {
                    cosines[class] = unit(sums.column(class) - &vector * share).dot(&vector);
                }
            }
            let unseen = Unseen {
                of_ridge: ridge.left_out.row(at).transpose(),
                of_centres: cosines * CENTRE,
                leverage: ridge.leverage[at],
                likeness: nearest[at],
            };
            trials.extend(trials_of(own, &unseen, &lessons, &targets));
        }
        Some(Self {
            main_owner: MainOwner::of(&lessons),
            targets,
            lessons,
            trials,
            examples,
            coefficients: ridge.coefficients,
            centres,
        })
    }

    /// `text` is as [`plain`](crate::plain) gives it. Nothing if the vector is of another length than the examples'.
    pub fn read(&self, text: &str, vector: &[f32]) -> Option<Reading<'_>> {
        if vector.len() != self.examples.vectors.nrows() {
            return None;
        }
        let vector = unit(DVector::from_column_slice(vector));
        let likeness = self.examples.likeness(text, &vector);
        let mut scores =
            self.coefficients.tr_mul(&likeness) + self.centres.tr_mul(&vector) * CENTRE;

        let same_text = self.examples.lessons.get(text).into_iter().flatten();
        let correction = correction_in(same_text.map(|&at| &self.lessons[at]));
        if let Some(correction) = correction {
            scores.fill(0.0);
            scores[class_of(correction, &self.targets)] = 1.0;
        }
        let (best, margin) = lead_in(&scores);

        let targets = self.targets.iter().map(String::as_str);
        let mut scores: Vec<_> = targets.zip(scores.iter().copied()).collect();
        scores.sort_by(|(_, a), (_, b)| b.total_cmp(a));

        let mut nearest_first = Vec::from_iter(0..likeness.len());
        nearest_first.sort_by(|&a, &b| likeness[b].total_cmp(&likeness[a]));
        let nearest = nearest_first
            .iter()
            .filter_map(|&at| self.telling_lesson(at));
        let of_others = nearest_first.iter().filter_map(|&at| {
            let lesson = self
                .lessons_of(at)
                .find(|lesson| self.main_owner.outnumbers(lesson))?;
            Some((lesson, likeness[at]))
        });
        let mut near = nearest_first
            .iter()
            .take_while(|&&at| likeness[at] >= OVERRULED_FROM);
        let is_near_correction = near.any(|&at| correction_in(self.lessons_of(at)).is_some());
        Some(Reading {
            to: self.targets.get(best).map(String::as_str),
            margin,
            likeness: likeness.max(),
            scores,
            nearest: nearest.take(NEAREST).collect(),
            of_others: of_others.take(NEAREST).collect(),
            is_repeat: self.examples.lessons.contains_key(text),
            is_near_correction,
            is_corrected: correction.is_some(),
        })
    }

    fn lessons_of(&self, example: usize) -> impl Iterator<Item = &Lesson> {
        let own = self.examples.lessons[example].iter();
        own.map(|&at| &self.lessons[at])
    }

    /// The one of an example's lessons that says most to a person.
    fn telling_lesson(&self, example: usize) -> Option<&Lesson> {
        correction_in(self.lessons_of(example))
            .or_else(|| self.lessons_of(example).find(|lesson| lesson.run.is_some()))
            .or_else(|| self.lessons_of(example).next())
    }

    /// Those that it was fitted to.
    pub fn lessons(&self) -> &[Lesson] {
        &self.lessons
    }

    /// The vector of each of its texts, at unit length.
    pub fn vectors(&self) -> Vectors {
        let columns = self.examples.vectors.column_iter();
        let vectors = columns.map(|column| column.iter().copied().collect());
        self.examples.lessons.keys().cloned().zip(vectors).collect()
    }

    /// The text of its first lesson, with the vector of that.
    pub fn first_example(&self) -> (&str, Vec<f32>) {
        let vector = self.examples.vectors.column(0);
        (&self.lessons[0].text, vector.iter().copied().collect())
    }

    pub(crate) fn pack(&self) -> StoredClassifier {
        StoredClassifier {
            targets: self.targets.clone(),
            lessons: self.lessons.clone(),
            trials: self.trials.clone(),
            vectors: Packed::of(&self.examples.vectors),
            coefficients: Packed::of(&self.coefficients),
        }
    }
}

impl StoredClassifier {
    /// Nothing if its parts do not fit together.
    pub(crate) fn unpack(self) -> Option<Classifier> {
        let by_text = by_text(&self.lessons);
        let vectors = self.vectors.unpack(by_text.len())?;
        let coefficients = self.coefficients.unpack(self.targets.len() + 1)?;
        let is_whole = !by_text.is_empty()
            && coefficients.nrows() == by_text.len()
            && (self.trials.iter()).all(|trial| trial.lesson < self.lessons.len());
        if !is_whole {
            return None;
        }

        let examples = Examples::new(by_text, vectors);
        let labels = labels_of(&examples, &self.lessons, &self.targets);
        Some(Classifier {
            centres: centres_of(&(&examples.vectors * labels)),
            main_owner: MainOwner::of(&self.lessons),
            targets: self.targets,
            lessons: self.lessons,
            trials: self.trials,
            examples,
            coefficients,
        })
    }
}

/// A fit follows the many, so a correction could not win against the same mistake made many times.
fn without_overruled(lessons: Vec<Lesson>, vectors: &Vectors) -> Option<Vec<Lesson>> {
    let examples = Examples::of(&lessons, vectors)?;
    let mut is_overruled = vec![false; lessons.len()];

    for (at, (text, own)) in examples.lessons.iter().enumerate() {
        let Some(correction) = correction_in(own.iter().map(|&at| &lessons[at])) else {
            continue;
        };
        let likeness = examples.likeness(text, &examples.vectors.column(at).into_owned());
        let others = examples.lessons.values().zip(&likeness);
        let near = others.filter(|(_, likeness)| **likeness >= OVERRULED_FROM);
        for &other in near.flat_map(|(lessons, _)| lessons) {
            let lesson = &lessons[other];
            is_overruled[other] |= lesson.teacher.is_model() && lesson.to != correction.to;
        }
    }
    let standing = lessons.into_iter().zip(is_overruled);
    let standing = standing.filter(|(_, is_overruled)| !is_overruled);
    Some(standing.map(|(lesson, _)| lesson).collect())
}

/// A row for each example, with each class's share of its votes.
fn labels_of(examples: &Examples, lessons: &[Lesson], targets: &[String]) -> DMatrix<f32> {
    let mut labels = DMatrix::zeros(examples.count(), targets.len() + 1);
    for (at, own) in examples.lessons.values().enumerate() {
        let own: Vec<&Lesson> = own.iter().map(|&at| &lessons[at]).collect();
        labels.set_row(at, &votes(&own, targets).transpose());
    }
    labels
}

fn centres_of(sums: &DMatrix<f32>) -> DMatrix<f32> {
    let centres = sums.column_iter().map(|sum| unit(sum.into_owned()));
    DMatrix::from_columns(&Vec::from_iter(centres))
}

fn likeness_to_nearest_other(kernel: &DMatrix<f32>) -> Vec<f32> {
    let nearest = |own: usize| {
        let others = (0..kernel.nrows()).filter(|&other| other != own);
        others.map(|other| kernel[(other, own)]).fold(0.0, f32::max)
    };
    (0..kernel.ncols()).map(nearest).collect()
}
