//! What stands behind an alias.

use std::sync::Arc;

use super::embedder::DynEmbedder;
use super::error::cannot_count;
use super::{Draft, DynModel, ModelError, ModelErrorKind, ModelRequest, Reply};
use crate::base::error::SetupError;

#[derive(Clone)]
pub(crate) enum Endpoint {
    Chat(Arc<dyn DynModel>),
    /// An embedder that is a service, and so is paid for.
    Embeddings(Arc<dyn DynEmbedder>),
    /// Nothing, where each request brings its own, or the alias is only checked, or its calls are only recalled.
    Absent,
}

impl Endpoint {
    pub(crate) async fn chat(
        &self,
        request: &ModelRequest,
        draft: &mut Draft<'_>,
    ) -> Result<Reply, ModelError> {
        match self {
            Self::Chat(model) => model.call(request, draft).await,
            Self::Embeddings(_) | Self::Absent => Err(ModelError::new(
                ModelErrorKind::Rejected,
                "this alias has no chat model; give it one",
            )),
        }
    }

    pub(crate) async fn count_tokens(&self, request: &ModelRequest) -> Result<u64, ModelError> {
        match self {
            Self::Chat(model) => model.count_tokens(request).await,
            Self::Embeddings(_) | Self::Absent => Err(cannot_count()),
        }
    }

    pub(crate) fn ready(&self) -> Result<(), SetupError> {
        match self {
            Self::Chat(model) => model.ready(),
            Self::Embeddings(embedder) => embedder.ready(),
            Self::Absent => Ok(()),
        }
    }
}
