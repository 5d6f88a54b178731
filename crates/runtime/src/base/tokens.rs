//! What a provider metered for one call.

use serde::{Deserialize, Serialize};

use crate::base::money::Usd;

/// The tokens and provider-run tools that one call used.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tokens {
    input: u64,
    output: u64,
    cache_read: u64,
    cache_write: u64,
    reasoning: u64,
    pub(crate) uses: Vec<(String, u64)>,
    /// The journal keeps what the call was charged instead.
    #[serde(skip)]
    cost: Option<Usd>,
}

impl Tokens {
    /// `input` includes cached tokens, and `output` includes reasoning.
    pub fn new(input: u64, output: u64) -> Self {
        Self {
            input,
            output,
            ..Self::default()
        }
    }

    /// How much of the input was read from, and written to, the prompt cache.
    pub fn with_cache(self, read: u64, written: u64) -> Self {
        Self {
            cache_read: read,
            cache_write: written,
            ..self
        }
    }

    /// How much of the output was reasoning.
    pub fn with_reasoning(self, reasoning: u64) -> Self {
        Self { reasoning, ..self }
    }

    /// How often the provider ran one of its own tools.
    pub fn with_uses(mut self, tool: &str, uses: u64) -> Self {
        if uses > 0 {
            self.uses.push((tool.into(), uses));
        }
        self
    }

    /// What the provider says that the call cost, fees included. It replaces a list price, but not one that the user set.
    pub fn with_cost(self, cost: Usd) -> Self {
        Self {
            cost: Some(cost),
            ..self
        }
    }

    /// What the provider says that the call cost.
    pub fn cost(&self) -> Option<Usd> {
        self.cost
    }

    /// How often the provider ran any of its own tools.
    pub(crate) fn all_uses(&self) -> u64 {
        self.uses
            .iter()
            .fold(0, |total, (_, uses)| total.saturating_add(*uses))
    }

    /// All input tokens.
    pub fn input(&self) -> u64 {
        self.input
    }

    /// All output tokens.
    pub fn output(&self) -> u64 {
        self.output
    }

    /// Input read from the cache.
    pub fn cache_read(&self) -> u64 {
        self.cache_read
    }

    /// Input written to the cache.
    pub fn cache_write(&self) -> u64 {
        self.cache_write
    }

    /// Output spent on reasoning.
    pub fn reasoning(&self) -> u64 {
        self.reasoning
    }

    /// How often the provider ran `tool`.
    pub fn uses(&self, tool: &str) -> u64 {
        self.uses
            .iter()
            .filter(|(name, _)| name == tool)
            .fold(0, |total, (_, uses)| total.saturating_add(*uses))
    }
}
