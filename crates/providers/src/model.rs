//! A model behind an HTTP API.

use std::fmt;
use std::sync::Arc;

use handoff_runtime::internal::providers::{
    CacheWrites, HostedBilling, ModelDetails, with_details,
};
use handoff_runtime::{Draft, Model, ModelError, ModelInfo, ModelRequest, Reply, SetupError};
use reqwest::Url;

use crate::address::Address;
use crate::builder::HttpModelBuilder;
use crate::codec::conversations::Conversations;
use crate::codec::{Asked, CODE, Dialect, Gathered, SEARCH};
use crate::provider::Provider;
use crate::target::Target;
use crate::tariff::{Tariff, hosted_fees};
use crate::transport::{Outgoing, Transport};

/// A model behind an HTTP API. It streams, and keeps its connections open between runs.
pub struct HttpModel {
    pub(crate) target: Arc<Target>,
    pub(crate) info: ModelInfo,
    pub(crate) transport: Transport,
    /// What it lacks to be called, such as a key.
    pub(crate) missing: Option<SetupError>,
    tariff: Option<Tariff>,
    endpoint: Url,
}

impl HttpModel {
    /// Starts on one of a provider's models.
    pub fn builder(provider: Provider, model: impl Into<String>) -> HttpModelBuilder {
        HttpModelBuilder::new(provider, model.into())
    }

    pub(crate) fn new(
        target: Arc<Target>,
        transport: Transport,
        address: &Address,
        text_only: bool,
    ) -> Self {
        let tariff = Tariff::new(&target, address.is_regional());
        let mut info = ModelInfo::new(target.provider.to_string(), &target.model)
            .price(tariff.as_ref().map(Tariff::usual_price))
            .max_tools(max_tools(&target))
            .server(
                &target.server,
                address.base.port_or_known_default().unwrap_or(0),
            )
            .dear_cache_writes(has_dear_cache_writes(&target));
        for (tool, fee) in hosted_fees(&target) {
            info = info.hosts(tool, fee);
        }
        if !text_only && !target.is_deepseek() {
            info = info.images(
                target
                    .listing
                    .as_ref()
                    .and_then(|listing| listing.entry.image)
                    .map(|tokens| target.within_window(tokens)),
            );
            if target.provider != Provider::Ollama {
                info = info.documents(None);
            }
        }
        let info = with_details(info, details(&target, tariff.as_ref()));
        let endpoint = transport.at(&target.dialect.codec().path(&target));
        Self {
            target,
            info,
            transport,
            missing: None,
            tariff,
            endpoint,
        }
    }
}

fn max_tools(target: &Target) -> Option<usize> {
    match target.provider {
        _ if target.dialect == Dialect::Gemini => Some(512),
        _ if target.dialect == Dialect::Responses || target.is_mistral_api() => Some(128),
        // Other servers that speak its API have limits of their own, or none.
        Provider::OpenAiChat if target.server.contains("openai") || target.is_deepseek() => {
            Some(128)
        }
        _ => None,
    }
}

fn has_dear_cache_writes(target: &Target) -> bool {
    (target.dialect == Dialect::Anthropic && target.prompt_cache)
        || ["gpt-5.6", "gpt-6"]
            .iter()
            .any(|family| target.model.starts_with(family))
}

fn details(target: &Arc<Target>, tariff: Option<&Tariff>) -> ModelDetails {
    let (hosted_billing, unlimited_tools) = match target.provider {
        Provider::Anthropic => (HostedBilling::OutputEachPass, &[CODE][..]),
        Provider::Gemini | Provider::Mistral => (HostedBilling::ResultsOnce, &[SEARCH, CODE][..]),
        _ => (HostedBilling::ResultsEachPass, &[][..]),
    };
    let entry = target.listing.as_ref().map(|listing| &listing.entry);
    ModelDetails {
        dearest_price: tariff.map(Tariff::dearest_price),
        context_window: entry.and_then(|entry| entry.window),
        output_limit: entry.and_then(|entry| entry.output),
        hosted_billing,
        unlimited_tools,
        cache_writes: match target.dialect {
            Dialect::Anthropic if target.prompt_cache => CacheWrites::AsAsked,
            Dialect::Anthropic => CacheWrites::Off,
            _ => CacheWrites::Any,
        },
        adviser: Some(target.clone()),
    }
}

impl Model for HttpModel {
    fn info(&self) -> ModelInfo {
        self.info.clone()
    }

    async fn call(
        &self,
        request: &ModelRequest,
        draft: &mut Draft<'_>,
    ) -> Result<Reply, ModelError> {
        let target = &self.target;
        let is_conversation =
            target.provider == Provider::Mistral && request.hosted_tools().next().is_some();
        tracing::Span::current().record("gen_ai.request.stream", target.stream && !is_conversation);

        let codec = if is_conversation {
            &Conversations
        } else {
            target.dialect.codec()
        };
        let url = if is_conversation {
            self.transport.at(&codec.path(target))
        } else {
            self.endpoint.clone()
        };
        let outgoing = Outgoing {
            url,
            header: codec.request_header(request),
            body: codec.encode(target, request),
        };
        let asked = Asked {
            tariff: self.tariff.as_ref(),
            tools: request.tools(),
            output_cap: request.max_output_tokens(),
        };
        self.transport
            .send(codec, outgoing, Gathered::new(draft, asked))
            .await
    }

    async fn count_tokens(&self, request: &ModelRequest) -> Result<u64, ModelError> {
        self.count(request).await
    }

    fn ready(&self) -> Result<(), SetupError> {
        self.missing.clone().map_or(Ok(()), Err)
    }
}

impl fmt::Debug for HttpModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "HttpModel({}:{})",
            self.target.provider, self.target.model
        )
    }
}
