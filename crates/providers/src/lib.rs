//! Model providers over HTTP: one pure codec for each dialect, one transport, and a catalogue of models.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.

mod address;
mod advice;
mod body;
mod builder;
mod catalogue;
mod codec;
mod count;
mod credentials;
mod documents;
mod embedder;
mod failure;
mod model;
mod provider;
#[cfg(test)]
mod recordings;
mod target;
mod tariff;
mod transport;

pub use builder::HttpModelBuilder;
pub use catalogue::PRICES_AS_OF;
pub use credentials::{Credentials, UnsignedRequest};
pub use embedder::HttpEmbedder;
pub use model::HttpModel;
pub use provider::Provider;
#[doc(hidden)]
pub use provider::{is_local, split_spec};

/// Decodes a successful reply's body, given in pieces, as the transport does. For benchmarks and simulations.
#[doc(hidden)]
pub fn decode<'a>(
    provider: Provider,
    is_stream: bool,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> Result<handoff_runtime::Reply, handoff_runtime::ModelError> {
    let mut ignore = |_: &str| {};
    let mut draft = handoff_runtime::Draft::new(&mut ignore);
    let gathered = codec::Gathered::new(
        &mut draft,
        codec::Asked {
            tariff: None,
            tools: &[],
            output_cap: u64::MAX,
        },
    );
    let mut body = body::Body::new(provider.dialect("").codec(), is_stream, gathered);
    pieces.into_iter().try_for_each(|piece| body.feed(piece))?;
    Ok(body.finish()?.0)
}
