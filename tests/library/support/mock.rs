//! An HTTP server on loopback that answers as a test tells it to, and keeps what it was sent.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, DefaultBodyLimit};
use axum::http::{HeaderMap, Method, Uri};
use axum::response::Response;
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::Value;

#[derive(Debug, Clone)]
pub struct Received {
    pub method: Method,
    pub uri: String,
    pub headers: HeaderMap,
    pub bytes: Bytes,
    pub body: Value,
    pub peer: SocketAddr,
}

pub struct Mock {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
    server: tokio::task::JoinHandle<()>,
}

impl Mock {
    /// `respond` gets each request with the number of those before it.
    pub async fn start(
        respond: impl Fn(&Received, usize) -> Response + Send + Sync + 'static,
    ) -> Self {
        let (received, respond) = (Arc::<Mutex<Vec<Received>>>::default(), Arc::new(respond));
        let kept = received.clone();
        let handler = async move |ConnectInfo(peer): ConnectInfo<SocketAddr>,
                                  method: Method,
                                  uri: Uri,
                                  headers: HeaderMap,
                                  bytes: Bytes| {
            let request = Received {
                method,
                uri: uri.to_string(),
                headers,
                body: serde_json::from_slice(&bytes).unwrap_or_default(),
                bytes,
                peer,
            };
            let mut kept = kept.lock();
            kept.push(request.clone());
            respond(&request, kept.len() - 1)
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let app = Router::new()
            .fallback(handler)
            .layer(DefaultBodyLimit::disable())
            .into_make_service_with_connect_info::<SocketAddr>();
        Self {
            url,
            received,
            server: tokio::spawn(async { axum::serve(listener, app).await.unwrap() }),
        }
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().clone()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.server.abort();
    }
}

pub fn json(status: u16, body: Value) -> Response {
    Response::builder()
        .status(status)
        .header("content-type", "application/json")
        .body(body.to_string().into())
        .unwrap()
}

/// Events as a stream's text. A string stands for itself, as `[DONE]` does.
pub fn event_text(events: &[Value]) -> String {
    events
        .iter()
        .map(|event| {
            format!(
                "data: {}\n\n",
                event.as_str().map_or(event.to_string(), Into::into)
            )
        })
        .collect()
}

pub fn stream(body: Body) -> Response {
    Response::builder()
        .header("content-type", "text/event-stream")
        .body(body)
        .unwrap()
}

pub fn events(events: &[Value]) -> Response {
    stream(event_text(events).into())
}

/// These events, and then silence.
pub fn stalling(events: &[Value]) -> Response {
    stream(Body::from_stream(
        futures::stream::iter([Ok::<_, std::io::Error>(event_text(events))])
            .chain(futures::stream::pending()),
    ))
}
