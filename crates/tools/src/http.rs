//! What the tools that speak HTTP share.

use std::error::Error;
use std::sync::OnceLock;
use std::time::Duration;

use handoff_runtime::{BoxError, SetupError};
use reqwest::{Client, ClientBuilder, Response, Url, redirect};

/// A client that follows no redirect. It is made on first use, since reading the system's certificates takes time.
#[derive(Default)]
pub(crate) struct LazyClient(OnceLock<Result<Client, String>>);

impl LazyClient {
    pub(crate) fn get(
        &self,
        adjust: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> Result<&Client, String> {
        let client = self.0.get_or_init(|| {
            let builder = Client::builder()
                .redirect(redirect::Policy::none())
                .connect_timeout(Duration::from_secs(10));
            adjust(builder.user_agent(concat!("handoff/", env!("CARGO_PKG_VERSION"))))
                .build()
                .map_err(cause)
        });
        client.as_ref().map_err(Clone::clone)
    }
}

/// The innermost cause, which does not quote the address.
pub(crate) fn cause(error: reqwest::Error) -> String {
    let error: &dyn Error = &error.without_url();
    std::iter::successors(Some(error), |&error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}

/// The error never quotes the address, which may hold a password.
pub(crate) fn address(text: &str, what: &str) -> Result<Url, SetupError> {
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| {
        SetupError::new(
            format!("{what} is not an http or https address"),
            "write it in full, as in http://127.0.0.1:8080",
        )
    })
}

/// At most `most` bytes of a body, and whether there were more.
pub(crate) async fn body(mut response: Response, most: usize) -> Result<(Vec<u8>, bool), BoxError> {
    let mut bytes = Vec::new();
    while bytes.len() <= most
        && let Some(piece) = response.chunk().await.map_err(cause)?
    {
        bytes.extend_from_slice(&piece);
    }
    let is_cut = bytes.len() > most;
    bytes.truncate(most);
    Ok((bytes, is_cut))
}
