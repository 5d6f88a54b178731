//! What the tools that speak HTTP share.

use std::time::Duration;

use handoff_http::root_cause;
use handoff_runtime::{BoxError, SetupError};
use reqwest::{ClientBuilder, Response, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The settings of every tool's client.
pub(crate) fn for_tools(builder: ClientBuilder) -> ClientBuilder {
    builder
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(concat!("handoff/", env!("CARGO_PKG_VERSION")))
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
        && let Some(piece) = response.chunk().await.map_err(root_cause)?
    {
        bytes.extend_from_slice(&piece);
    }
    let is_cut = bytes.len() > most;
    bytes.truncate(most);
    Ok((bytes, is_cut))
}
