//! The model that a request is for, and what follows from its name and its host.

use crate::catalogue::{Host, Listing};
use crate::codec::Dialect;
use crate::provider::Provider;

/// The model that a request is for.
#[derive(Debug)]
pub(crate) struct Target {
    pub provider: Provider,
    pub dialect: Dialect,
    pub model: String,
    /// The name of the server, as in its address.
    pub server: String,
    /// Who runs that server, if the catalogue knows them.
    pub host: Option<Host>,
    pub region: Option<String>,
    pub listing: Option<Listing>,
    pub stream: bool,
    pub prompt_cache: bool,
    /// The tier that each request names.
    pub service_tier: Option<String>,
}

impl Target {
    /// `tokens`, or the listed window if that is less, since the provider takes nothing larger.
    pub(crate) fn within_window(&self, tokens: u64) -> u64 {
        let window = self
            .listing
            .as_ref()
            .and_then(|listing| listing.entry.window);
        tokens.min(window.unwrap_or(u64::MAX))
    }

    /// DeepSeek's own API, whose model names have no publisher or tag in them.
    pub(crate) fn is_deepseek(&self) -> bool {
        self.host == Some(Host::DeepSeek)
            || (self.provider == Provider::OpenAiChat
                && self.model.starts_with("deepseek-")
                && !self.model.contains(['/', ':']))
    }

    /// Mistral's own API, which Vertex also serves as it is.
    pub(crate) fn is_mistral_api(&self) -> bool {
        self.provider == Provider::Mistral
            || (self.provider == Provider::Vertex && self.is_mistral_model())
    }

    pub(crate) fn is_mistral_model(&self) -> bool {
        self.model.to_lowercase().contains("stral")
    }

    /// One of OpenAI's own models, under OpenAI's name for it.
    pub(crate) fn is_openai_model(&self) -> bool {
        let families = ["gpt-3", "gpt-4", "gpt-5", "gpt-6", "o1", "o3", "o4"];
        let speaks_its_api = matches!(
            self.provider,
            Provider::OpenAi | Provider::OpenAiChat | Provider::Azure
        );
        speaks_its_api && families.iter().any(|family| self.model.starts_with(family))
    }

    /// The path of a model that Vertex passes on to its maker's API unchanged.
    pub(crate) fn raw_predict_path(&self) -> Vec<String> {
        let method = if self.stream {
            "streamRawPredict"
        } else {
            "rawPredict"
        };
        vec!["models".into(), format!("{}:{method}", self.model)]
    }
}
