//! Model providers over HTTP: one pure codec for each dialect, one transport, and list prices.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.

mod body;
mod codec;
mod embedder;
mod failure;
mod model;
mod prices;
mod provider;
#[cfg(test)]
mod recordings;
mod transport;

pub use embedder::HttpEmbedder;
pub use model::{HttpModel, HttpModelBuilder};
pub use prices::PRICES_AS_OF;
pub use provider::Provider;
#[doc(hidden)]
pub use provider::{is_local, split_spec};

/// Decodes a successful reply's body, given in pieces, as the transport does. For benchmarks.
#[doc(hidden)]
pub fn decode<'a>(
    provider: Provider,
    is_stream: bool,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> Result<handoff_runtime::Reply, handoff_runtime::ModelError> {
    let (mut body, mut ignore) = (body::Body::new(provider.codec(), is_stream), |_: &str| {});
    let mut draft = handoff_runtime::Draft::new(&mut ignore);
    pieces.into_iter().try_for_each(|piece| body.feed(piece, &mut draft))?;
    Ok(body.finish(&mut draft)?.0)
}
