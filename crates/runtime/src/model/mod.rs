//! The seam to language models: the trait that a provider implements, and what passes through it.

pub(crate) mod breaker;
mod config;
mod details;
pub(crate) mod embedder;
mod endpoint;
mod error;
mod info;
pub(crate) mod mend;
pub(crate) mod rate_limiter;
mod reply;
mod request;
mod silence;
mod text_calls;
pub(crate) mod thought;
mod tool_spec;

use std::fmt;

use futures::future::BoxFuture;

pub use config::{BORROWED, FallbackOn, ModelConfig, absent_model};
pub use details::{
    Adviser, CacheWrites, HostedBilling, IntendedUse, ModelDetails, ModelWarning, with_details,
    with_own_price,
};
pub(crate) use endpoint::Endpoint;
pub use error::{ModelError, ModelErrorKind, after_work, reworded, with_output_room};
pub use info::ModelInfo;
pub use reply::{Citation, Finish, Reply, ToolCall};
pub use request::{Message, ModelRequest, Reuse, Round, ToolUse, reuse_of};
pub(crate) use tool_spec::is_legal;
pub use tool_spec::{ToolSpec, legal_name};

use crate::base::error::SetupError;

/// A language model. It makes one attempt for each call and never retries: the runtime does, and pays first.
pub trait Model: Send + Sync + 'static {
    /// What it is and what it can do. Asked once.
    fn info(&self) -> ModelInfo;

    /// Sends one request, passing text to `draft` as it arrives. The reply holds the whole text again.
    ///
    /// The budget guarantee rests on the reply keeping to [`ModelRequest::max_output_tokens`].
    fn call(
        &self,
        request: &ModelRequest,
        draft: &mut Draft<'_>,
    ) -> impl Future<Output = Result<Reply, ModelError>> + Send;

    /// The input tokens that the request would be billed for, at no charge. Asked only if [`ModelInfo::counts_tokens`].
    ///
    /// The runtime holds 5% and 256 tokens more than this. After an error, it holds a token for each byte.
    fn count_tokens(
        &self,
        _request: &ModelRequest,
    ) -> impl Future<Output = Result<u64, ModelError>> + Send {
        async { Err(error::cannot_count()) }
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

impl<M: Model> Model for std::sync::Arc<M> {
    fn info(&self) -> ModelInfo {
        M::info(self)
    }

    async fn call(
        &self,
        request: &ModelRequest,
        draft: &mut Draft<'_>,
    ) -> Result<Reply, ModelError> {
        <M as Model>::call(self, request, draft).await
    }

    async fn count_tokens(&self, request: &ModelRequest) -> Result<u64, ModelError> {
        <M as Model>::count_tokens(self, request).await
    }

    fn ready(&self) -> Result<(), SetupError> {
        <M as Model>::ready(self)
    }

    async fn warm_up(&self) -> Result<(), ModelError> {
        <M as Model>::warm_up(self).await
    }
}

/// Where a model passes its text while it is still writing.
pub struct Draft<'a>(&'a mut (dyn FnMut(&str) + Send));

impl<'a> Draft<'a> {
    /// A draft that gives each piece to `listener`, for a model that wraps another and looks at its text.
    pub fn new(listener: &'a mut (dyn FnMut(&str) + Send)) -> Self {
        Self(listener)
    }

    /// Passes on the next piece of text.
    pub fn push(&mut self, text: &str) {
        if !text.is_empty() {
            (self.0)(text);
        }
    }
}

impl fmt::Debug for Draft<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Draft")
    }
}

/// [`Model`] with boxed futures, so that users can write `async fn` and the runtime can mix models.
pub(crate) trait DynModel: Send + Sync {
    fn call<'a>(
        &'a self,
        request: &'a ModelRequest,
        draft: &'a mut Draft<'_>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>>;
    fn count_tokens<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> BoxFuture<'a, Result<u64, ModelError>>;
    fn ready(&self) -> Result<(), SetupError>;
    fn warm_up(&self) -> BoxFuture<'_, Result<(), ModelError>>;
}

impl<M: Model> DynModel for M {
    fn call<'a>(
        &'a self,
        request: &'a ModelRequest,
        draft: &'a mut Draft<'_>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(Model::call(self, request, draft))
    }

    fn count_tokens<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> BoxFuture<'a, Result<u64, ModelError>> {
        Box::pin(Model::count_tokens(self, request))
    }

    fn ready(&self) -> Result<(), SetupError> {
        Model::ready(self)
    }

    fn warm_up(&self) -> BoxFuture<'_, Result<(), ModelError>> {
        Box::pin(Model::warm_up(self))
    }
}
