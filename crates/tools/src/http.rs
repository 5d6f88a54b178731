//! What the tools that speak HTTP share.

use std::time::Duration;

use encoding_rs::{Encoding, UTF_8};
use handoff_http::root_cause;
use handoff_runtime::{BoxError, SetupError};
use reqwest::header::{CONTENT_TYPE, LOCATION};
use reqwest::{ClientBuilder, Response, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The bounds of a page, and of a request to an API.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);
pub(crate) const MAX_REDIRECTS: usize = 10;
const MAX_BYTES: usize = 2 * 1024 * 1024;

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

/// Where the response redirects to, if it does.
pub(crate) fn redirect_of(response: &Response) -> Result<Option<Url>, BoxError> {
    let location = response
        .headers()
        .get(LOCATION)
        .filter(|_| response.status().is_redirection());
    let url = location.map(|next| {
        response
            .url()
            .join(&String::from_utf8_lossy(next.as_bytes()))
    });
    Ok(url.transpose()?)
}

/// The first 2 MiB of a response.
pub(crate) struct Text {
    pub text: String,
    pub is_html: bool,
    pub is_cut: bool,
}

impl Text {
    /// Fails if it is of another type.
    pub(crate) async fn of(response: Response) -> Result<Self, BoxError> {
        let kind = type_of(&response);
        if !is_text(&response) {
            return Err(format!(
                "the server answered {} with {kind}, which is not text",
                response.status()
            )
            .into());
        }

        let charset = kind
            .split_once("charset=")
            .and_then(|(_, label)| Encoding::for_label(label.trim_matches('"').as_bytes()));
        let (bytes, is_cut) = body(response, MAX_BYTES).await?;
        Ok(Self {
            text: charset.unwrap_or(UTF_8).decode(&bytes).0.into_owned(),
            is_html: kind.contains("html"),
            is_cut,
        })
    }
}

pub(crate) fn is_text(response: &Response) -> bool {
    let kind = type_of(response);
    response.content_length() == Some(0)
        || ["text/", "json", "xml", "javascript", "yaml"]
            .iter()
            .any(|word| kind.contains(word))
}

fn type_of(response: &Response) -> String {
    let header = response
        .headers()
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    header.unwrap_or("text/plain").to_ascii_lowercase()
}

/// Whether the response is a stream of server-sent events.
#[cfg(any(feature = "a2a", feature = "mcp"))]
pub(crate) fn is_event_stream(response: &Response) -> bool {
    type_of(response).starts_with("text/event-stream")
}

/// Its events. The stream fails once it has had more than `most` bytes.
#[cfg(any(feature = "a2a", feature = "mcp"))]
pub(crate) fn events(
    response: Response,
    most: usize,
) -> futures::stream::BoxStream<'static, Result<sse_stream::Sse, sse_stream::Error>> {
    use futures::StreamExt;

    let mut bytes = 0;
    let pieces = response.bytes_stream().map(move |piece| {
        let piece = piece.map_err(|error| std::io::Error::other(root_cause(error)))?;
        bytes += piece.len();
        if bytes > most {
            return Err(std::io::Error::other("the answer is too large"));
        }
        Ok(piece)
    });
    sse_stream::SseStream::from_bytes_stream(pieces).boxed()
}
