//! Cancelling an MCP call over HTTP, for clients of the protocol's versions before 2026.
//!
//! A newer client closes its stream, which ends the call. An older one that times out keeps the stream open, and says so
//! in a request of its own, which a server with no sessions would ignore. It names the call by a number that other
//! clients use too, so each is given a session id, of which nothing is kept.

use std::sync::{Arc, Weak};

use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::team::Team;

const SESSION_HEADER: &str = "mcp-session-id";

/// The calls that are under way.
pub(crate) struct Calls {
    team: Arc<Team>,
    open: Mutex<Vec<Weak<Call>>>,
}

/// It travels with its request, and is over when that is dropped.
pub(crate) struct Call {
    client: Client,
    id: Value,
    pub cancel: CancellationToken,
}

#[derive(PartialEq)]
struct Client {
    caller: String,
    session: Option<HeaderValue>,
}

impl Calls {
    pub(crate) fn of(team: Arc<Team>) -> Arc<Self> {
        Arc::new(Self {
            team,
            open: Mutex::default(),
        })
    }

    fn add(&self, client: Client, id: Value) -> Arc<Call> {
        let cancel = CancellationToken::new();
        let call = Arc::new(Call { client, id, cancel });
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
}

pub(crate) async fn watch(
    State(calls): State<Arc<Calls>>,
    request: Request,
    next: Next,
) -> Response {
    let (mut head, body) = request.into_parts();
    // The guard has read it already.
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();

    let client = Client {
        caller: calls.team.server.caller_of(&head.headers).name,
        session: head.headers.remove(SESSION_HEADER),
    };
    if head.method == Method::DELETE && client.session.is_some() {
        for call in calls.of_client(&client) {
            call.cancel.cancel();
        }
        return StatusCode::NO_CONTENT.into_response();
    }

    let message: Value = serde_json::from_slice(&body).unwrap_or_default();
    let is_greeting = message["method"] == "initialize";
    match message["method"].as_str() {
        Some("tools/call") => {
            _ = head
                .extensions
                .insert(calls.add(client, message["id"].clone()))
        }
        Some("notifications/cancelled") => {
            let mut named = calls.of_client(&client);
            named.retain(|call| call.id == message["params"]["requestId"]);
            // Two of one number are of clients that have sent no session id, and cannot be told apart.
            if let [call] = &*named {
                call.cancel.cancel();
            }
        }
        _ => {}
    }
    drop(message);

    let mut response = next.run(Request::from_parts(head, body.into())).await;
    if is_greeting && let Ok(session) = HeaderValue::from_str(&a2a::new_task_id()) {
        response.headers_mut().insert(SESSION_HEADER, session);
    }
    response
}
