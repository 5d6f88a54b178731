//! What a built-in provider knows of its model, beyond what every [`ModelInfo`] can say.

use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use super::ModelInfo;
use crate::base::content::Media;
use crate::base::price::Price;

/// The details of one model.
#[derive(Debug, Clone, Default)]
pub struct ModelDetails {
    /// What a call is held at, where the account may make it dearer than the list price.
    pub dearest_price: Option<Price>,
    /// The most tokens in one call.
    pub context_window: Option<u64>,
    /// The longest reply that the model can write.
    pub output_limit: Option<u64>,
    /// How the tools that its provider runs are billed.
    pub hosted_billing: HostedBilling,
    /// Those of them whose uses a request cannot limit.
    pub unlimited_tools: &'static [&'static str],
    /// Which part of a request it may bill as written to its prompt cache.
    pub cache_writes: CacheWrites,
    /// What is worked out only when it is asked for.
    pub adviser: Option<Arc<dyn Adviser>>,
}

/// What a provider bills when it runs tools itself. The model makes one pass before each use, and one after the last.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum HostedBilling {
    /// Each result counts once.
    ResultsOnce,
    /// Each pass reads all earlier results again.
    #[default]
    ResultsEachPass,
    /// As that, and each pass may write up to the output cap, which later passes read.
    OutputEachPass,
}

/// Which part of a request a provider may write to its prompt cache.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CacheWrites {
    /// Whatever it likes.
    #[default]
    Any,
    /// What [`Reuse`](super::Reuse) names.
    AsAsked,
    /// None.
    Off,
}

/// Answers questions about one model.
pub trait Adviser: Debug + Send + Sync + UnwindSafe + RefUnwindSafe {
    /// The most tokens that this document can cost.
    fn document_tokens(&self, document: &Media) -> u64;

    /// The listed name that the model's own most likely misspells.
    fn like_name(&self) -> Option<String>;

    /// What will go wrong, or may, if the model is used so.
    fn warnings(&self, intended: &IntendedUse<'_>) -> Vec<ModelWarning>;
}

/// How a team means to use a model.
#[derive(Debug)]
pub struct IntendedUse<'a> {
    /// Some agent offers it tools or handoffs.
    pub has_tools: bool,
    /// The name of a sampling setting that is set.
    pub sampling_key: Option<&'static str>,
    /// The reasoning effort, if set.
    pub effort: Option<&'a str>,
    /// The output cap.
    pub max_output_tokens: u64,
    /// The user has set its price.
    pub has_own_price: bool,
}

/// A doubt about one of a model's settings.
#[derive(Debug)]
pub struct ModelWarning {
    /// The setting.
    pub key: &'static str,
    /// What is wrong, as the rest of a sentence that starts with the model's name.
    pub fault: String,
    /// What to try.
    pub help: String,
}

/// `info` with these details.
pub fn with_details(info: ModelInfo, details: ModelDetails) -> ModelInfo {
    ModelInfo { details, ..info }
}

/// `info` with a price that the user has set.
pub fn with_own_price(info: ModelInfo, price: Price) -> ModelInfo {
    let price = if info.dear_cache_writes {
        price.with_dear_writes()
    } else {
        price
    };
    ModelInfo {
        price: Some(price),
        has_own_price: true,
        ..info
    }
}
