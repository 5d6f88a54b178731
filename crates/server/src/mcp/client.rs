//! The client of one call: what it can be asked, and by which way.

use std::sync::Arc;

use axum::http::request::Parts;
use rmcp::model::{ProtocolVersion, ServerRequest};
use rmcp::service::RequestContext;
use rmcp::{Peer, RoleServer};
use serde_json::{Value, json};

use super::older_http::Call;

#[derive(Clone, Copy, Default)]
pub(super) struct Abilities {
    pub fills_forms: bool,
    pub samples: bool,
}

impl Abilities {
    pub(super) fn of(capabilities: &Value) -> Self {
        let elicitation = capabilities["elicitation"].as_object();
        Self {
            // A client that names no mode takes forms.
            fills_forms: elicitation
                .is_some_and(|modes| modes.contains_key("form") || !modes.contains_key("url")),
            samples: capabilities["sampling"].is_object(),
        }
    }
}

pub(super) struct Client {
    pub abilities: Abilities,
    /// Nothing from the protocol's version of 2026 on. There a call ends with its request, and is made again.
    pub line: Option<Line>,
}

/// A way to send the client a request while its call is open.
pub(super) enum Line {
    Stdio(Peer<RoleServer>),
    Http(Arc<Call>),
}

impl Client {
    pub(super) fn of(context: &RequestContext<RoleServer>) -> Self {
        let declared = || Abilities::of(&json!(context.client_capabilities()));
        let version = context.protocol_version();
        if version.is_some_and(|version| version.as_str() >= ProtocolVersion::V_2026_07_28.as_str())
        {
            return Self {
                abilities: declared(),
                line: None,
            };
        }
        match http_call(context) {
            Some(call) => Self {
                abilities: call.abilities(),
                line: Some(Line::Http(call.clone())),
            },
            None => Self {
                abilities: declared(),
                line: Some(Line::Stdio(context.peer.clone())),
            },
        }
    }
}

pub(super) fn http_call(context: &RequestContext<RoleServer>) -> Option<&Arc<Call>> {
    context.extensions.get::<Parts>()?.extensions.get()
}

impl Line {
    /// `request` has a `method` and its `params`. It gives the result, or else why there is none.
    pub(super) async fn ask(&self, request: Value) -> Result<Value, String> {
        match self {
            Self::Http(call) => call.ask(request).await,
            Self::Stdio(peer) => {
                let request: ServerRequest =
                    serde_json::from_value(request).map_err(|error| error.to_string())?;
                let result = peer.send_request(request).await;
                result
                    .map(|result| json!(result))
                    .map_err(|error| error.to_string())
            }
        }
    }
}
