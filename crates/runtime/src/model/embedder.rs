//! The seam to sentence embedders.

use futures::future::BoxFuture;

use super::{ModelError, ModelInfo};
use crate::base::error::SetupError;

/// Turns texts into vectors whose angle shows how alike they are. A [`Router`](crate::Router) that is no model needs one.
pub trait Embedder: Send + Sync + 'static {
    /// One vector for each text, in order, all of one length.
    fn embed(
        &self,
        texts: &[String],
    ) -> impl Future<Output = Result<Embeddings, ModelError>> + Send;

    /// A name that changes whenever its vectors would. Without one, they are not cached on disk.
    fn id(&self) -> Option<String> {
        None
    }

    /// What it is, if it is a service. Its calls are then held, retried, traced and charged as a model's are.
    fn service(&self) -> Option<ModelInfo> {
        None
    }

    /// Says what is missing, such as a key, without using the network. Asked when a runtime is built.
    fn ready(&self) -> Result<(), SetupError> {
        Ok(())
    }

    /// Does slow work, such as a download, ahead of the first call.
    fn warm_up(&self) -> impl Future<Output = Result<(), ModelError>> + Send {
        async { Ok(()) }
    }
}

/// What an [`Embedder`] gives back.
#[derive(Debug, Clone)]
pub struct Embeddings {
    pub(crate) vectors: Vec<Vec<f32>>,
    pub(crate) tokens: Option<u64>,
}

impl Embeddings {
    /// The vectors, which need not have unit length.
    pub fn new(vectors: Vec<Vec<f32>>) -> Self {
        Self {
            vectors,
            tokens: None,
        }
    }

    /// What a service metered. Without it, the call is charged at its hold.
    pub fn with_tokens(self, tokens: Option<u64>) -> Self {
        Self { tokens, ..self }
    }

    /// The vectors, in the order of the texts.
    pub fn vectors(&self) -> &[Vec<f32>] {
        &self.vectors
    }
}

pub(crate) trait DynEmbedder: Send + Sync {
    fn embed<'a>(&'a self, texts: &'a [String]) -> BoxFuture<'a, Result<Embeddings, ModelError>>;
    fn id(&self) -> Option<String>;
    fn service(&self) -> Option<ModelInfo>;
    fn ready(&self) -> Result<(), SetupError>;
    fn warm_up(&self) -> BoxFuture<'_, Result<(), ModelError>>;
}

impl<E: Embedder> DynEmbedder for E {
    fn embed<'a>(&'a self, texts: &'a [String]) -> BoxFuture<'a, Result<Embeddings, ModelError>> {
        Box::pin(Embedder::embed(self, texts))
    }

    fn id(&self) -> Option<String> {
        Embedder::id(self)
    }

    fn service(&self) -> Option<ModelInfo> {
        Embedder::service(self)
    }

    fn ready(&self) -> Result<(), SetupError> {
        Embedder::ready(self)
    }

    fn warm_up(&self) -> BoxFuture<'_, Result<(), ModelError>> {
        Box::pin(Embedder::warm_up(self))
    }
}
