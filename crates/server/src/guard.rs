//! What every request must pass: its host and origin, its token, the limit on requests, and the size of its body.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use handoff_tools::DEPTH_HEADER;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::failure::Failure;
use crate::team::{Caller, Team};
use crate::{Server, body};

/// The owner of every run where there are no tokens.
pub(crate) const ANONYMOUS: &str = "anonymous";
/// The A2A crate hands over headers alone, so the caller travels in one. Whatever a client sent in it is replaced.
const CALLER_HEADER: &str = "handoff-caller";

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

impl Server {
    /// A page elsewhere can reach this server under a name of its own, and never under an address.
    fn takes_host(&self, host: Option<&str>) -> bool {
        let name = host
            .and_then(|host| host.parse::<Authority>().ok())
            .map(|host| host.host().to_lowercase());
        let is_known = |name: String| {
            name == "localhost"
                || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || self.hosts.contains(&name)
        };
        (self.hosts.is_empty() && !self.tokens.is_empty()) || name.is_some_and(is_known)
    }

    /// The position of the caller's token. Every token is compared, each in constant time.
    fn authenticate(&self, headers: &HeaderMap) -> Option<usize> {
        let (scheme, token) = text(headers, "authorization")?.split_once(' ')?;
        let given = Sha256::digest(token.trim());
        let matches = self
            .tokens
            .iter()
            .enumerate()
            .filter(|(_, (_, known))| known.ct_eq(&given).into());
        matches
            .fold(None, |_, (at, _)| Some(at))
            .filter(|_| scheme.eq_ignore_ascii_case("bearer"))
    }

    /// The caller of a request that has passed the guard.
    pub(crate) fn caller<'a>(&self, header: impl Fn(&str) -> Option<&'a str>) -> Caller {
        let known = header(CALLER_HEADER).and_then(|at| self.tokens.get(at.parse::<usize>().ok()?));
        Caller {
            name: known.map_or(ANONYMOUS, |(name, _)| name).into(),
            traceparent: header("traceparent").map(Into::into),
            depth: header(DEPTH_HEADER).map_or(0, |depth| depth.trim().parse().unwrap_or(u32::MAX)),
        }
    }

    pub(crate) fn caller_of(&self, headers: &HeaderMap) -> Caller {
        self.caller(|name| text(headers, name))
    }
}

pub(crate) async fn guard(State(team): State<Arc<Team>>, request: Request, next: Next) -> Response {
    let is_openai = request.uri().path().starts_with("/v1/");
    admit(&team, request, next).await.unwrap_or_else(|failure| {
        failure.response(if is_openai {
            failure.as_openai()
        } else {
            failure.as_json_rpc()
        })
    })
}

async fn admit(team: &Team, request: Request, next: Next) -> Result<Response, Failure> {
    let server = &team.server;
    let (mut head, body) = request.into_parts();
    if !server.takes_host(text(&head.headers, "host").or(head.uri.host())) {
        return Err(Failure::new(
            StatusCode::FORBIDDEN,
            "host_not_allowed",
            "the server does not answer to this host name; its operator can allow it",
        ));
    }
    if head
        .headers
        .get(header::ORIGIN)
        .is_some_and(|origin| server.origins.iter().all(|known| known != origin))
    {
        return Err(Failure::new(
            StatusCode::FORBIDDEN,
            "origin_not_allowed",
            "pages of this origin may not call the server; its operator can allow it",
        ));
    }
    head.headers.remove(CALLER_HEADER);
    if !server.tokens.is_empty() && head.uri.path() != a2a_server::WELL_KNOWN_AGENT_CARD_PATH {
        let unknown = || {
            Failure::new(
                StatusCode::UNAUTHORIZED,
                "invalid_api_key",
                "the token is missing or wrong; send it as `Authorization: Bearer`",
            )
        };
        let caller = server.authenticate(&head.headers).ok_or_else(unknown)?;
        head.headers
            .insert(CALLER_HEADER, HeaderValue::from(caller));
    }

    let caller = server.caller_of(&head.headers);
    let slot = team.requests.take(&caller.name).ok_or_else(Failure::busy)?;
    let bytes = body::read(body).await?;
    let response = next.run(Request::from_parts(head, bytes.into())).await;
    Ok(body::keeping(slot, response))
}
