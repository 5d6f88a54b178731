//! A chat model and a sentence embedder that run in this process, on the CPU.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.

mod cache;
mod chat;
mod embedder;
mod generate;
mod hub;
mod prompt;
mod quantize;
mod source;

use handoff_runtime::{BoxError, ModelError, ModelErrorKind};

pub use chat::LocalModel;
pub use embedder::LocalEmbedder;

/// Runs work that keeps a core busy, or downloads, off the async threads.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, BoxError> + Send + 'static,
) -> Result<T, ModelError> {
    let outcome = tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|failure| Err(failure.into()));
    outcome.map_err(|error| match error.downcast::<ModelError>() {
        Ok(error) => *error,
        // With RUST_BACKTRACE set, candle's errors go on with a backtrace.
        Err(other) => ModelError::new(
            ModelErrorKind::Rejected,
            other.to_string().lines().next().unwrap_or_default(),
        ),
    })
}
