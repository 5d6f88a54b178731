//! The HTTP client that providers and tools share, and the wording of its errors.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.
#![doc(hidden)]

use std::error::Error;
use std::sync::OnceLock;

use reqwest::{Client, ClientBuilder, redirect};

/// A client that follows no redirect, which could carry a key to another host.
///
/// It is made on first use, since reading the system's certificates takes time.
#[derive(Default)]
pub struct LazyClient(OnceLock<Result<Client, String>>);

impl LazyClient {
    /// The client, or why it cannot be made. Only the first call's `adjust` is used.
    pub fn get(
        &self,
        adjust: impl FnOnce(ClientBuilder) -> reqwest::Result<ClientBuilder>,
    ) -> Result<&Client, String> {
        let client = self.0.get_or_init(|| {
            let builder = Client::builder().redirect(redirect::Policy::none());
            adjust(builder)
                .and_then(ClientBuilder::build)
                .map_err(root_cause)
        });
        client.as_ref().map_err(Clone::clone)
    }
}

/// The innermost cause. It does not quote the address, which may hold a password.
pub fn root_cause(error: reqwest::Error) -> String {
    innermost(&error.without_url())
}

/// The words of the last error in a chain of causes.
pub fn innermost(mut cause: &dyn Error) -> String {
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    cause.to_string()
}
