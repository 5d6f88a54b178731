//! A learned router as one process has it, and its ruling on a request.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use futures::future::{BoxFuture, Shared};
use handoff_learn::{Classifier, Fall, Gates, Reading, Refusal, Situation, Vectors};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::menu::Menu;
use crate::base::Name;
use crate::base::stop::Stop;
use crate::report::{Guess, Ruling};

/// A guess keeps this many of the best scores.
const MAX_SCORES: usize = 20;

pub(crate) struct LearnedRouter {
    pub menu: Menu,
    pub agreement: f64,
    pub known: Mutex<Known>,
    /// Those that were paid for in learning that came to no version, for its next attempt.
    pub spare_vectors: Mutex<Vectors>,
}

/// What the store had when it was last asked.
#[derive(Default)]
pub(crate) struct Known {
    /// Nothing if it is to be asked again at once.
    pub answered_at: Option<Instant>,
    /// The task that is asking it. Runs wait for that, and not for one another, since a caller may stop polling one.
    pub asking: Option<Shared<BoxFuture<'static, Result<(), Stop>>>>,
    /// It is 0 while there is none.
    pub version: u32,
    /// Nothing if that version is of no use under this topology and embedder.
    pub judge: Option<Arc<Judge>>,
    /// Whether the model agreed, newest first.
    pub audits: VecDeque<bool>,
    /// Of the descriptions and examples alone, for a router that must decide without a version.
    pub untaught: Option<Arc<Judge>>,
}

pub(crate) struct Judge {
    classifier: Classifier,
    /// Nothing if it decides every request.
    gates: Option<Gates>,
    version: u32,
    /// The targets that a hook has been seen to keep from the model. Only a call runs that hook.
    hidden: HashSet<String>,
}

/// What becomes of a request that the router is sure of.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhenSure {
    Decide,
    Audit,
    StepBack,
}

impl Known {
    pub(crate) fn has_fallen(&self, agreement: f64) -> bool {
        Fall::among(self.audits.iter().copied(), agreement).is_some()
    }
}

impl Judge {
    pub(crate) fn new(classifier: Classifier, router: &LearnedRouter, version: u32) -> Self {
        let agreement = router.agreement;
        let closed = classifier
            .lessons()
            .iter()
            .flat_map(|lesson| &lesson.situation.closed);
        let hidden = closed.filter(|target| !router.menu.closable.contains(target));
        Self {
            hidden: hidden.cloned().collect(),
            gates: (agreement > 0.0).then(|| Gates::of(&classifier, agreement)),
            classifier,
            version,
        }
    }

    /// Nothing if the vector is of another length than those that it learned from.
    pub(crate) fn guess(
        &self,
        text: &str,
        vector: &[f32],
        situation: &Situation,
        when_sure: WhenSure,
    ) -> Option<Guess> {
        let reading = self.classifier.read(text, vector)?;
        let is_open = |target: &str| situation.closed.iter().all(|closed| closed != target);
        let open = reading.scores.iter().filter(|(target, _)| is_open(target));
        let scores: Vec<(Name, f32)> = open
            .take(MAX_SCORES)
            .map(|&(target, score)| (target.into(), score))
            .collect();

        let (ruling, to) = match &self.gates {
            None => (Ruling::Decided, scores.first().map(|(to, _)| to.clone())),
            Some(gates) => {
                let ruling = match reading.to {
                    None => Ruling::ModelsWork,
                    Some(to) if self.hidden.contains(to) => Ruling::ModelsWork,
                    Some(to) if !is_open(to) => Ruling::Closed,
                    Some(_) => ruling_on(&reading, gates, situation, when_sure),
                };
                (ruling, reading.to.map(Name::from))
            }
        };
        let is_best = to.as_deref() == reading.to;
        let nearest = reading.nearest.iter();
        Some(Guess {
            ruling,
            version: self.version,
            is_repeat: reading.is_repeat,
            to,
            confidence: Some(if is_best {
                reading.margin.min(1.0)
            } else {
                0.0
            }),
            scores,
            nearest: nearest.filter_map(|lesson| lesson.run.clone()).collect(),
        })
    }
}

fn ruling_on(
    reading: &Reading<'_>,
    gates: &Gates,
    situation: &Situation,
    when_sure: WhenSure,
) -> Ruling {
    // Where a person has overruled the model, it is right to disagree with it.
    let follows_person = reading.is_near_correction;
    match (gates.admit(reading, situation), when_sure) {
        (Err(Refusal::NoEvidence), _) => Ruling::NoEvidence,
        (Err(Refusal::Unlike), _) => Ruling::Unlike,
        (Err(Refusal::Unsure), _) => Ruling::Unsure,
        (Ok(()), _) if reading.is_corrected => Ruling::Decided,
        (Ok(()), WhenSure::Audit) if follows_person => Ruling::Decided,
        (Ok(()), WhenSure::StepBack) if follows_person => Ruling::Unsure,
        (Ok(()), WhenSure::Decide) => Ruling::Decided,
        (Ok(()), WhenSure::Audit) => Ruling::Audited,
        (Ok(()), WhenSure::StepBack) => Ruling::SteppedBack,
    }
}
