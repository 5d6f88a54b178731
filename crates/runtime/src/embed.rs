//! The seam to sentence embedders.

use futures::future::BoxFuture;

use crate::model::ModelError;

/// Turns texts into vectors whose angle shows how alike they are. [`Router::Embedding`](crate::Router) needs one.
pub trait Embedder: Send + Sync + 'static {
    /// One vector for each text, in order, all of one length.
    fn embed(&self, texts: &[String]) -> impl Future<Output = Result<Embeddings, ModelError>> + Send;

    /// Does slow work, such as a download, ahead of the first call.
    fn warm_up(&self) -> impl Future<Output = Result<(), ModelError>> + Send {
        async { Ok(()) }
    }
}

/// What an [`Embedder`] gives back.
#[derive(Debug, Clone)]
pub struct Embeddings(pub(crate) Vec<Vec<f32>>);

impl Embeddings {
    /// The vectors, which need not have unit length.
    pub fn new(vectors: Vec<Vec<f32>>) -> Self {
        Self(vectors)
    }

    /// The vectors, in the order of the texts.
    pub fn vectors(&self) -> &[Vec<f32>] {
        &self.0
    }
}

pub(crate) trait DynEmbedder: Send + Sync {
    fn embed<'a>(&'a self, texts: &'a [String]) -> BoxFuture<'a, Result<Embeddings, ModelError>>;
    fn warm_up(&self) -> BoxFuture<'_, Result<(), ModelError>>;
}

impl<E: Embedder> DynEmbedder for E {
    fn embed<'a>(&'a self, texts: &'a [String]) -> BoxFuture<'a, Result<Embeddings, ModelError>> {
        Box::pin(Embedder::embed(self, texts))
    }

    fn warm_up(&self) -> BoxFuture<'_, Result<(), ModelError>> {
        Box::pin(Embedder::warm_up(self))
    }
}
