//! A model with the settings that it is called with.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::embedder::DynEmbedder;
use super::request::Sampling;
use super::{Endpoint, Model, ModelInfo, with_own_price};
use crate::base::price::Price;

const DEFAULT_OUTPUT_TOKENS: u64 = 8192;
/// The provider of a model that an MCP client lends.
pub const BORROWED: &str = "borrowed";

/// What sends a call to the fallback model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FallbackOn {
    /// The provider is down, times out or cuts the stream, and the retries are used up.
    Unavailable,
    /// The account is out of credit.
    Quota,
    /// The provider throttles the key. The call moves at once instead of waiting.
    RateLimit,
    /// The request is too long for the model.
    ContextOverflow,
    /// The model refuses to answer.
    Refusal,
}

/// A model with the settings that it is called with. Any [`Model`] converts into one.
#[derive(Clone)]
pub struct ModelConfig {
    pub(crate) endpoint: Endpoint,
    pub(crate) info: ModelInfo,
    pub(crate) max_output_tokens: u64,
    pub(crate) sampling: Sampling,
    pub(crate) retries: u32,
    pub(crate) bills_failures: bool,
    pub(crate) timeout: Duration,
    pub(crate) fallback: Option<String>,
    pub(crate) fallback_on: Vec<FallbackOn>,
    pub(crate) concurrency: Option<u32>,
    pub(crate) requests_per_minute: Option<u32>,
}

impl ModelConfig {
    /// A model with the default settings.
    pub fn new(model: impl Model) -> Self {
        Self::of(model.info(), Endpoint::Chat(Arc::new(model)))
    }

    /// Stands for the model that each request brings with [`Request::model`](crate::Request::model), so that the runtime
    /// needs no key of its own. A request that brings none is refused.
    pub fn from_request() -> Self {
        absent_model()
    }

    /// The model of the MCP client that calls a served team, which answers by sampling. `hint` names the one that is
    /// preferred, or is `any`. It calls no tools and costs nothing here. Any other request is refused.
    pub fn borrowed(hint: &str) -> Self {
        let info = ModelInfo::new(BORROWED, hint)
            .tools(false)
            .price(Some(Price::free()));
        // A refusal is as a rule a person's, who should not be asked again.
        Self::of(info, Endpoint::Absent).retries(0)
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        self.info.provider == BORROWED
    }

    /// The settings of an embedder's calls, if it is a service.
    pub(crate) fn of_embedder(embedder: &Arc<dyn DynEmbedder>) -> Option<Self> {
        let config = Self::of(embedder.service()?, Endpoint::Embeddings(embedder.clone()));
        // It writes nothing, and a hold is for at least one token.
        Some(config.max_output_tokens(1))
    }

    fn of(info: ModelInfo, endpoint: Endpoint) -> Self {
        let output_limit = info.details.output_limit.unwrap_or(u64::MAX);
        Self {
            info,
            endpoint,
            max_output_tokens: DEFAULT_OUTPUT_TOKENS.min(output_limit),
            sampling: Sampling::default(),
            retries: 2,
            bills_failures: true,
            timeout: Duration::from_secs(600),
            fallback: None,
            fallback_on: vec![FallbackOn::Unavailable, FallbackOn::Quota],
            concurrency: None,
            requests_per_minute: None,
        }
    }

    /// Replaces the built-in price, and any cost that the provider reports.
    pub fn price(self, price: Price) -> Self {
        Self {
            info: with_own_price(self.info, price),
            ..self
        }
    }

    /// The longest reply, reasoning included: by default 8,192, or the model's limit if that is less. Each call
    /// holds this much of the budget.
    pub fn max_output_tokens(self, tokens: u64) -> Self {
        Self {
            max_output_tokens: tokens.min(u32::MAX.into()),
            ..self
        }
    }

    /// The most tokens in one call, input and output together, in place of what the catalogue says. The output cap
    /// shrinks to fit it, and no image or document is held at more.
    pub fn context_window(mut self, tokens: u64) -> Self {
        self.info.details.context_window = Some(tokens);
        self
    }

    /// States that the model reads images, and the most tokens that one can cost.
    pub fn image_tokens(self, most: u64) -> Self {
        Self {
            info: self.info.images(Some(most)),
            ..self
        }
    }

    /// States that the model reads documents, and the most tokens that one can cost.
    pub fn document_tokens(self, most: u64) -> Self {
        Self {
            info: self.info.documents(Some(most)),
            ..self
        }
    }

    /// The sampling temperature. Sent only if set.
    pub fn temperature(mut self, temperature: f64) -> Self {
        self.sampling.temperature = Some(temperature);
        self
    }

    /// The share of probability to sample from. Sent only if set.
    pub fn top_p(mut self, top_p: f64) -> Self {
        self.sampling.top_p = Some(top_p);
        self
    }

    /// The reasoning effort, in the provider's own word, such as `low`. Sent only if set.
    pub fn effort(mut self, effort: &str) -> Self {
        self.sampling.effort = Some(effort.into());
        self
    }

    /// How often a passing fault is retried: twice by default. Waiting out a rate limit uses none.
    pub fn retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    /// With `false`, states that the provider bills nothing when its gateway fails: for a 504, or a connection that is
    /// lost before any response. By default these are charged at their hold, as a timeout or a broken reply always is.
    pub fn bills_failures(self, bills_failures: bool) -> Self {
        Self {
            bills_failures,
            ..self
        }
    }

    /// The longest that one attempt may take: ten minutes by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The alias to turn to when this model is unavailable or out of quota.
    pub fn fallback(self, alias: impl Into<String>) -> Self {
        Self {
            fallback: Some(alias.into()),
            ..self
        }
    }

    /// Replaces what sends a call to the fallback.
    pub fn fallback_on(self, triggers: impl IntoIterator<Item = FallbackOn>) -> Self {
        Self {
            fallback_on: triggers.into_iter().collect(),
            ..self
        }
    }

    /// The most calls in flight on this model's key, over every run in the process. The lowest setting wins.
    pub fn concurrency(self, calls: u32) -> Self {
        Self {
            concurrency: Some(calls),
            ..self
        }
    }

    /// The most calls a minute on this model's key, evenly spaced. The lowest setting wins.
    pub fn requests_per_minute(self, calls: u32) -> Self {
        Self {
            requests_per_minute: Some(calls),
            ..self
        }
    }
}

/// Fills an alias that is never called: in a replay, or in a file whose model could not be built. It passes every check.
pub fn absent_model() -> ModelConfig {
    let info = ModelInfo::new("absent", "absent")
        .price(Some(Price::free()))
        .images(Some(0))
        .documents(Some(0));
    ModelConfig::of(info, Endpoint::Absent)
}

impl<M: Model> From<M> for ModelConfig {
    fn from(model: M) -> Self {
        Self::new(model)
    }
}

impl fmt::Debug for ModelConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ModelConfig({})", self.info.label())
    }
}
