//! What a classifier would have made of each of its lessons, had it not seen it.

use nalgebra::DVector;
use serde::{Deserialize, Serialize};

use crate::examples::{correction_in, votes};
use crate::lesson::Lesson;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Trial {
    /// Its position among the classifier's.
    pub lesson: usize,
    /// The best class.
    pub class: usize,
    pub margin: f32,
    /// To the nearest example. Nothing if an older lesson has the same text.
    pub likeness: Option<f32>,
}

/// One example, as a fit to all the others sees it.
pub(crate) struct Unseen {
    /// The two parts of its scores.
    pub of_ridge: DVector<f32>,
    pub of_centres: DVector<f32>,
    /// How far a label of its own would draw the first.
    pub leverage: f32,
    pub likeness: f32,
}

/// The best class, and its lead over the second.
pub(crate) fn lead_in(scores: &DVector<f32>) -> (usize, f32) {
    let (best, score) = scores.argmax();
    let others = scores.iter().enumerate().filter(|(at, _)| *at != best);
    let second = others.map(|(_, score)| *score).reduce(f32::max);
    (best, score - second.unwrap_or(0.0))
}

/// Those of one text's lessons, whose positions are `own`. Each is judged with only the older ones known.
pub(crate) fn trials_of(
    own: &[usize],
    unseen: &Unseen,
    lessons: &[Lesson],
    targets: &[String],
) -> Vec<Trial> {
    if correction_in(own.iter().map(|&at| &lessons[at])).is_some() {
        return Vec::new();
    }

    let mut older = Vec::new();
    let mut trials = Vec::new();
    for &at in own.iter().rev() {
        let mut scores = &unseen.of_ridge + &unseen.of_centres;
        if !older.is_empty() {
            scores += (votes(&older, targets) - &unseen.of_ridge) * unseen.leverage;
        }
        if lessons[at].teacher.is_evidence() {
            let (class, margin) = lead_in(&scores);
            trials.push(Trial {
                lesson: at,
                class,
                margin,
                likeness: older.is_empty().then_some(unseen.likeness),
            });
        }
        older.push(&lessons[at]);
    }
    trials
}
