//! What clients of the protocol's versions before 2026 expect of a session over HTTP, from a server that keeps none.
//!
//! Such a client cancels a call, or answers what it is asked during one, in a request of its own. It names the call by a
//! number that other clients use too, so each is given a session id. That id also holds what the client can be asked.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::client::Abilities;
use crate::http::admitted_bytes;
use crate::team::{Front, Team};

pub(crate) const SESSION_HEADER: HeaderName = HeaderName::from_static("mcp-session-id");
const FILLS_FORMS: &str = ".forms";
const SAMPLES: &str = ".samples";

/// The calls that are under way.
pub(super) struct Calls {
    team: Arc<Team>,
    open: Mutex<Vec<Weak<Call>>>,
}

/// It travels with its request, and is over when that is dropped.
pub(super) struct Call {
    client: Client,
    id: Value,
    pub cancel: CancellationToken,
    /// Into the call's stream of events.
    requests: mpsc::UnboundedSender<Value>,
    /// Where the response to each of those goes, by its id.
    asked: Mutex<HashMap<String, oneshot::Sender<Value>>>,
}

#[derive(PartialEq)]
struct Client {
    caller: String,
    session: Option<HeaderValue>,
}

impl Client {
    fn new_session(abilities: Abilities) -> Option<HeaderValue> {
        let forms = if abilities.fills_forms {
            FILLS_FORMS
        } else {
            ""
        };
        let samples = if abilities.samples { SAMPLES } else { "" };
        format!("{}{forms}{samples}", Uuid::now_v7())
            .try_into()
            .ok()
    }

    fn abilities(&self) -> Abilities {
        let session = self
            .session
            .as_ref()
            .and_then(|session| session.to_str().ok());
        let session = session.unwrap_or_default();
        Abilities {
            fills_forms: session.contains(FILLS_FORMS),
            samples: session.contains(SAMPLES),
        }
    }
}

impl Call {
    pub(super) fn abilities(&self) -> Abilities {
        self.client.abilities()
    }

    pub(super) async fn ask(&self, mut request: Value) -> Result<Value, String> {
        let id = Uuid::now_v7().to_string();
        request["jsonrpc"] = "2.0".into();
        request["id"] = id.clone().into();
        let (sender, awaited) = oneshot::channel();
        self.asked.lock().insert(id, sender);

        let gone = || "it has gone".to_owned();
        self.requests.send(request).map_err(|_| gone())?;
        let mut response = awaited.await.map_err(|_| gone())?;
        match response.get_mut("result") {
            Some(result) => Ok(result.take()),
            None => Err(response["error"]["message"]
                .as_str()
                .unwrap_or_default()
                .into()),
        }
    }
}

impl Calls {
    pub(super) fn of(team: Arc<Team>) -> Arc<Self> {
        Arc::new(Self {
            team,
            open: Mutex::default(),
        })
    }

    fn add(&self, client: Client, id: Value, requests: mpsc::UnboundedSender<Value>) -> Arc<Call> {
        let call = Arc::new(Call {
            client,
            id,
            cancel: CancellationToken::new(),
            requests,
            asked: Mutex::default(),
        });
        let mut open = self.open.lock();
        open.retain(|call| call.strong_count() > 0);
        open.push(Arc::downgrade(&call));
        call
    }

    fn of_client(&self, client: &Client) -> Vec<Arc<Call>> {
        let open = self.open.lock();
        let calls = open.iter().filter_map(Weak::upgrade);
        calls.filter(|call| call.client == *client).collect()
    }

    fn cancel(&self, client: &Client, id: &Value) {
        let mut named = self.of_client(client);
        named.retain(|call| call.id == *id);
        // Two of one number are of clients that have sent no session id, and cannot be told apart.
        if let [call] = &*named {
            call.cancel.cancel();
        }
    }

    fn pass_response(&self, client: &Client, response: Value) {
        let id = response["id"].as_str().unwrap_or_default();
        let asker = self
            .of_client(client)
            .iter()
            .find_map(|call| call.asked.lock().remove(id));
        if let Some(asker) = asker {
            let _ = asker.send(response);
        }
    }
}

pub(super) async fn watch(
    State(calls): State<Arc<Calls>>,
    request: Request,
    next: Next,
) -> Response {
    let (mut head, body) = request.into_parts();
    let client = Client {
        caller: calls.team.server.caller_of(Front::Mcp, &head.headers).name,
        session: head.headers.remove(SESSION_HEADER),
    };
    if head.method == Method::DELETE && client.session.is_some() {
        for call in calls.of_client(&client) {
            call.cancel.cancel();
        }
        return StatusCode::NO_CONTENT.into_response();
    }

    let body = admitted_bytes(body).await;
    let message: Value = serde_json::from_slice(&body).unwrap_or_default();
    let mut request = Request::from_parts(head, body.into());
    match message["method"].as_str() {
        Some("initialize") => {
            let abilities = Abilities::of(&message["params"]["capabilities"]);
            let mut response = next.run(request).await;
            let session = Client::new_session(abilities).map(|session| (SESSION_HEADER, session));
            response.headers_mut().extend(session);
            response
        }
        Some("tools/call") => {
            let (requests, to_send) = mpsc::unbounded_channel();
            let call = calls.add(client, message["id"].clone(), requests);
            drop(message);
            request.extensions_mut().insert(call);
            next.run(request)
                .await
                .map(|body| with_requests(body, to_send))
        }
        Some("notifications/cancelled") => {
            calls.cancel(&client, &message["params"]["requestId"]);
            next.run(request).await
        }
        None if message["id"].is_string() => {
            calls.pass_response(&client, message);
            StatusCode::ACCEPTED.into_response()
        }
        _ => next.run(request).await,
    }
}

/// Puts each request among the events of a call's stream, whose pieces are whole events. It ends as that does.
fn with_requests(events: Body, requests: mpsc::UnboundedReceiver<Value>) -> Body {
    let merged = stream::unfold(
        (events.into_data_stream(), requests),
        async |(mut events, mut requests)| {
            let piece = tokio::select! {
                piece = events.next() => piece?,
                Some(request) = requests.recv() => Ok(Bytes::from(format!("data: {request}\n\n"))),
            };
            Some((piece, (events, requests)))
        },
    );
    Body::from_stream(merged)
}
