//! What a model says about itself.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{ModelDetails, ToolSpec};
use crate::base::content::Media;
use crate::base::money::Usd;
use crate::base::price::{Price, Rates};
use crate::base::tokens::Tokens;

/// What a model is and what it can do.
#[derive(Debug, Clone)]
pub struct ModelInfo {
    pub(crate) provider: String,
    pub(crate) name: String,
    pub(crate) tools: bool,
    pub(crate) images: bool,
    pub(crate) documents: bool,
    pub(crate) image_tokens: Option<u64>,
    pub(crate) document_tokens: Option<u64>,
    pub(crate) price: Option<Price>,
    /// The user has set the price, so it holds whatever the provider reports.
    pub(crate) has_own_price: bool,
    pub(crate) server: Option<(String, u16)>,
    pub(crate) account: Option<u64>,
    pub(crate) dear_cache_writes: bool,
    pub(crate) hosted: Vec<(String, Usd)>,
    pub(crate) max_tools: Option<usize>,
    pub(crate) counts_tokens: bool,
    pub(crate) details: ModelDetails,
}

impl ModelInfo {
    /// A model that calls tools, reads only text and has no price.
    pub fn new(provider: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            provider: provider.into(),
            name: name.into(),
            tools: true,
            images: false,
            documents: false,
            image_tokens: None,
            document_tokens: None,
            price: None,
            has_own_price: false,
            server: None,
            account: None,
            dear_cache_writes: false,
            hosted: Vec::new(),
            max_tools: None,
            counts_tokens: false,
            details: ModelDetails::default(),
        }
    }

    /// Whether it can call tools. An agent that needs them is refused on a model that cannot.
    pub fn tools(self, tools: bool) -> Self {
        Self { tools, ..self }
    }

    /// The most tools in one request, if that is known. An agent with more is refused.
    pub fn max_tools(self, max_tools: Option<usize>) -> Self {
        Self { max_tools, ..self }
    }

    /// It reads images, each for at most this many tokens if that is known.
    pub fn images(self, most_tokens: Option<u64>) -> Self {
        Self {
            images: true,
            image_tokens: most_tokens,
            ..self
        }
    }

    /// It reads documents, each for at most this many tokens if that is known.
    pub fn documents(self, most_tokens: Option<u64>) -> Self {
        Self {
            documents: true,
            document_tokens: most_tokens,
            ..self
        }
    }

    /// Whether it answers [`Model::count_tokens`](super::Model::count_tokens).
    pub fn counts_tokens(self, counts_tokens: bool) -> Self {
        Self {
            counts_tokens,
            ..self
        }
    }

    /// Its list price, if known.
    pub fn price(self, price: Option<Price>) -> Self {
        Self { price, ..self }
    }

    /// Whether writing to its prompt cache costs a quarter more than other input, where a price does not say.
    pub fn dear_cache_writes(self, dear_cache_writes: bool) -> Self {
        Self {
            dear_cache_writes,
            ..self
        }
    }

    /// Its provider runs a tool of this name, at this fee a use where the price gives none.
    pub fn hosts(mut self, tool: impl Into<String>, list_fee: Usd) -> Self {
        self.hosted.push((tool.into(), list_fee));
        self
    }

    pub(crate) fn hosted_fee(&self, tool: &str) -> Option<Usd> {
        let (_, list_fee) = self.hosted.iter().find(|(name, _)| name == tool)?;
        Some(
            self.price
                .as_ref()
                .and_then(|price| price.fee_of(tool))
                .unwrap_or(*list_fee),
        )
    }

    /// How often a hosted tool may be used, if it is allowed `uses` and a call is to make at most `max_uses`.
    pub(crate) fn uses_of(&self, tool: &ToolSpec, uses: u32, max_uses: u32) -> u32 {
        let takes_no_limit = self.details.unlimited_tools.contains(&tool.name());
        if takes_no_limit {
            uses
        } else {
            uses.min(max_uses)
        }
    }

    /// The dearest rates for a call of at most `input` tokens, if the model has a price.
    pub(crate) fn dearest_rates(&self, input: u64) -> Option<Rates> {
        let dearer = self
            .details
            .dearest_price
            .as_ref()
            .filter(|_| !self.has_own_price);
        Some(dearer.or(self.price.as_ref())?.dearest(input))
    }

    /// The most tokens that one image can cost. The window stands in where nothing else is known.
    pub(crate) fn image_bound(&self) -> Option<u64> {
        self.image_tokens.or(self.details.context_window)
    }

    /// The most tokens that this document can cost.
    ///
    /// A `context_window` that the user has set is enforced by no server, so it never lowers a count.
    pub(crate) fn document_bound(&self, document: &Media) -> Option<u64> {
        match &self.details.adviser {
            _ if self.document_tokens.is_some() => self.document_tokens,
            Some(adviser) => Some(adviser.document_tokens(document)),
            None => self.details.context_window,
        }
    }

    /// What a call cost: by the user's price, or else as the provider reported, or else by the list price.
    pub(crate) fn cost(&self, tokens: &Tokens) -> Option<Usd> {
        if !self.has_own_price && tokens.cost().is_some() {
            return tokens.cost();
        }
        let price = self.price.as_ref()?;
        let at_list = self
            .hosted
            .iter()
            .filter(|(tool, _)| price.fee_of(tool).is_none());
        Some(
            price.cost(tokens)
                + at_list
                    .map(|(tool, fee)| fee.times(tokens.uses(tool)))
                    .sum(),
        )
    }

    /// Where it is served, for spans.
    pub fn server(self, host: impl Into<String>, port: u16) -> Self {
        Self {
            server: Some((host.into(), port)),
            ..self
        }
    }

    /// Models with the same `account`, such as an address and a key, share one rate limiter. Only a hash is kept.
    pub fn account(self, account: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        account.hash(&mut hasher);
        Self {
            account: Some(hasher.finish()),
            ..self
        }
    }

    pub(crate) fn label(&self) -> String {
        format!("{}:{}", self.provider, self.name)
    }
}
