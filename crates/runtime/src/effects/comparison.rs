//! What a comparison finds, as it takes a stored run through another topology.

use parking_lot::Mutex;

use crate::base::money::Usd;
use crate::base::tokens::Tokens;
use crate::model::ModelInfo;

pub(crate) struct Comparison {
    pub(super) original: Original,
    found: Mutex<Found>,
}

/// What is known of the stored run beforehand.
pub(crate) struct Original {
    /// Its topology is not the one that is compared.
    pub is_of_other_version: bool,
    /// It had models of its own, which no topology names.
    pub had_own_models: bool,
    pub has_completed: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Found {
    /// The run has come to a visit that is not on record.
    pub has_other_visit: bool,
    /// A model that was asked anew has called something else.
    pub has_other_choice: bool,
    /// The input of the calls whose requests have changed.
    pub input_before: InputSize,
    pub input_after: InputSize,
}

/// Input tokens, and what they cost at the prices of the topology that is compared.
#[derive(Debug, Clone, Copy, Default)]
pub struct InputSize {
    /// The tokens.
    pub tokens: u64,
    /// Nothing is counted for a model with no price.
    pub cost: Usd,
}

impl InputSize {
    fn add(&mut self, tokens: u64, model: &ModelInfo) {
        self.tokens = self.tokens.saturating_add(tokens);
        self.cost += model.cost(&Tokens::new(tokens, 0)).unwrap_or_default();
    }
}

impl Comparison {
    pub(crate) fn new(original: Original) -> Self {
        Self {
            original,
            found: Mutex::default(),
        }
    }

    pub(crate) fn found(&self) -> Found {
        *self.found.lock()
    }

    pub(super) fn note_other_visit(&self) {
        self.found.lock().has_other_visit = true;
    }

    pub(super) fn note_other_choice(&self) {
        self.found.lock().has_other_choice = true;
    }

    pub(super) fn note_input(&self, before: u64, after: u64, model: &ModelInfo) {
        let mut found = self.found.lock();
        found.input_before.add(before, model);
        found.input_after.add(after, model);
    }
}
