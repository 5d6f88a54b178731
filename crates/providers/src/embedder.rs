//! An embedder behind an OpenAI-compatible `/embeddings` endpoint.

use handoff_runtime::internal::providers::with_own_price;
use handoff_runtime::{
    Embedder, Embeddings, Model, ModelError, ModelErrorKind, ModelInfo, Price, SetupError,
};
use serde::Deserialize;

use crate::model::HttpModel;
use crate::transport::Outgoing;

/// An embedder behind an OpenAI-compatible `/embeddings` endpoint. Its calls draw on a run's budgets.
#[derive(Debug)]
pub struct HttpEmbedder(HttpModel);

impl HttpEmbedder {
    /// Uses this model's name, address, key and headers.
    pub fn new(model: HttpModel) -> Self {
        Self(model)
    }

    /// Replaces the built-in price. Only the price of input counts.
    pub fn price(mut self, price: Price) -> Self {
        self.0.info = with_own_price(self.0.info, price);
        self
    }
}

#[derive(Deserialize)]
struct Listed {
    data: Vec<Item>,
    #[serde(default)]
    usage: serde_json::Value,
}

#[derive(Deserialize)]
struct Item {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl Embedder for HttpEmbedder {
    async fn embed(&self, texts: &[String]) -> Result<Embeddings, ModelError> {
        let body = serde_json::json!({"model": self.0.target.model, "input": texts}).to_string();
        let url = self.0.transport.at(&["embeddings".into()]);
        let bytes = self
            .0
            .transport
            .post(Outgoing {
                url,
                header: None,
                body,
            })
            .await?;
        // The parser's own words could quote the body.
        let unreadable = |_| {
            ModelError::new(
                ModelErrorKind::Other,
                "the reply is no list of embeddings; check the address",
            )
        };
        let Listed { mut data, usage } = serde_json::from_slice(&bytes).map_err(unreadable)?;
        data.sort_by_key(|item| item.index);
        Ok(
            Embeddings::new(data.into_iter().map(|item| item.embedding).collect())
                .with_tokens(usage["prompt_tokens"].as_u64()),
        )
    }

    fn id(&self) -> Option<String> {
        Some(format!("{} {}", self.0.target.server, self.0.target.model))
    }

    fn service(&self) -> Option<ModelInfo> {
        Some(self.0.info())
    }

    fn ready(&self) -> Result<(), SetupError> {
        Model::ready(&self.0)
    }
}
