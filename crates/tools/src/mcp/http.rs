//! The HTTP client under the protocol's library. It sends requests itself, so that every answer is mended, and every
//! refusal comes to the call that it is for.

use std::collections::HashMap;
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use handoff_runtime::internal::shared::cut;
use reqwest::header::{ACCEPT, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Response, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, RequestId};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
};
use serde_json::{Value, json};
use sse_stream::Sse;

use super::listing::ListChanged;
use super::wire::{MAX_MESSAGE_BYTES, mended};
use crate::http;

/// A stream may have progress and requests before its result.
const MAX_STREAM_BYTES: usize = 4 * MAX_MESSAGE_BYTES;

type Fault = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;

#[derive(Clone)]
pub(super) struct HttpClient {
    pub client: reqwest::Client,
    pub list_changed: ListChanged,
}

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Fault> {
        let Some(id) = id_unless_greeting(&message) else {
            return self
                .client
                .post_message(uri, message, session, token, headers)
                .await;
        };
        let mut request = self
            .client
            .post(&*uri)
            .header(ACCEPT, "text/event-stream, application/json")
            .headers(HeaderMap::from_iter(headers));
        if let Some(session) = &session {
            request = request.header("mcp-session-id", &**session);
        }
        let response = request.json(&message).send().await?;

        let status = response.status();
        if status == StatusCode::ACCEPTED {
            return Ok(StreamableHttpPostResponse::Accepted);
        }
        if status.is_success() && http::is_event_stream(&response) {
            let events = each_mended(http::events(response, MAX_STREAM_BYTES));
            return Ok(StreamableHttpPostResponse::Sse(events, None));
        }

        let text = text_of(response).await?;
        if session.is_some() && says_session_is_gone(status, &text) {
            // The library begins another, and sends the request again. The server may be a new version by now.
            self.list_changed.note();
            return Err(Fault::SessionExpired);
        }
        answer_to(&id, status, &text)
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Events, Fault> {
        let events = self
            .client
            .get_stream(uri, session, last_event, token, headers);
        Ok(each_mended(events.await?))
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), Fault> {
        self.client
            .delete_session(uri, session, token, headers)
            .await
    }
}

/// The id of a request. A greeting is left to the library, which learns the server's version from how that fails.
fn id_unless_greeting(message: &ClientJsonRpcMessage) -> Option<RequestId> {
    let ClientJsonRpcMessage::Request(request) = message else {
        return None;
    };
    match request.request {
        ClientRequest::InitializeRequest(_) | ClientRequest::DiscoverRequest(_) => None,
        _ => Some(request.id.clone()),
    }
}

fn each_mended(events: Events) -> Events {
    let mend = |event: Sse| Sse {
        data: event.data.as_deref().map(mended),
        ..event
    };
    events.map_ok(mend).boxed()
}

async fn text_of(response: Response) -> Result<String, Fault> {
    match http::body(response, MAX_MESSAGE_BYTES).await {
        Ok((bytes, false)) => Ok(mended(&String::from_utf8_lossy(&bytes))),
        Ok((_, true)) => Err(unexpected("its answer is over 16 MiB".into())),
        Err(error) => Err(unexpected(error.to_string())),
    }
}

/// The protocol says 404. Servers that follow its TypeScript examples say 400, before they read the request.
fn says_session_is_gone(status: StatusCode, text: &str) -> bool {
    let text = text.to_lowercase();
    let names_session = ["session id", "session-id", "not initialized"]
        .iter()
        .any(|words| text.contains(words));
    status == StatusCode::NOT_FOUND || (status == StatusCode::BAD_REQUEST && names_session)
}

/// A body answers the request that it came for, whatever id it has. An error often has none.
fn answer_to(
    id: &RequestId,
    status: StatusCode,
    text: &str,
) -> Result<StreamableHttpPostResponse, Fault> {
    let body: Value = serde_json::from_str(text).unwrap_or_default();
    let answer = match body.get("result") {
        Some(result) if status.is_success() => {
            json!({"jsonrpc": "2.0", "id": id, "result": result})
        }
        _ => json!({"jsonrpc": "2.0", "id": id, "error": body["error"]}),
    };
    match serde_json::from_str(&answer.to_string()) {
        Ok(answer) => Ok(StreamableHttpPostResponse::Json(answer, None)),
        Err(_) => Err(unexpected(format!("HTTP {status}: {}", cut(text, 500)))),
    }
}

fn unexpected(words: String) -> Fault {
    Fault::UnexpectedServerResponse(words.into())
}
