//! What every request must pass: its host and origin, its token, the limit on requests, and the size of its body.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::Response;
use handoff_runtime::internal::server::TraceHeaders;
use handoff_tools::DEPTH_HEADER;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::body;
use crate::Server;
use crate::a2a_front::CARD_PATHS;
use crate::failure::Failure;
use crate::team::{Caller, Front, Team};

/// The owner of every run where there are no tokens.
const ANONYMOUS: &str = "anonymous";
/// The A2A crate hands over headers alone, so the caller travels in one. Whatever a client sent in it is replaced.
const CALLER_HEADER: &str = "handoff-caller";

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The host that a request names, with its port.
pub fn host_of<'a>(headers: &'a HeaderMap, uri: &'a Uri) -> Option<&'a str> {
    text(headers, "host").or(uri.authority().map(Authority::as_str))
}

/// Whether it is `localhost`, an address or one of these names.
///
/// A page elsewhere can reach this machine under a name of its own, and never under an address.
pub fn is_known_host(host: &str, names: &[String]) -> bool {
    host.parse::<Authority>().is_ok_and(|host| {
        let name = host.host().to_lowercase();
        name == "localhost"
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || names.contains(&name)
    })
}

impl Server {
    fn takes_host(&self, host: Option<&str>) -> bool {
        let takes_any = self.hosts.is_empty() && !self.tokens.is_empty();
        takes_any || host.is_some_and(|host| is_known_host(host, &self.hosts))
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

    /// Its own pages may call it, and those of an origin that the operator allows. The host has been checked.
    fn takes_origin(&self, origin: &HeaderValue, host: Option<&str>) -> bool {
        let authority = |url: &str| url.parse::<Uri>().ok()?.into_parts().authority;
        let is_own = |given: Authority| {
            let public = self.public_url.as_deref().and_then(authority);
            host.is_some_and(|host| given == *host) || public == Some(given)
        };
        let given = origin.to_str().ok().filter(|origin| origin.contains("://"));
        self.origins.iter().any(|known| known == origin)
            || given.and_then(authority).is_some_and(is_own)
    }

    fn name_in(&self, caller_header: Option<&str>) -> &str {
        let known = caller_header.and_then(|at| self.tokens.get(at.parse::<usize>().ok()?));
        known.map_or(ANONYMOUS, |(name, _)| name)
    }

    /// The caller of a request that has passed the guard.
    pub(crate) fn caller<'a>(
        &self,
        front: Front,
        header: impl Fn(&str) -> Option<&'a str>,
    ) -> Caller {
        Caller {
            name: self.name_in(header(CALLER_HEADER)).into(),
            front,
            depth: header(DEPTH_HEADER).map_or(0, |depth| depth.trim().parse().unwrap_or(u32::MAX)),
            trace: TraceHeaders::read(header),
            models: Vec::new(),
        }
    }

    pub(crate) fn caller_of(&self, front: Front, headers: &HeaderMap) -> Caller {
        self.caller(front, |name| text(headers, name))
    }
}

pub(super) async fn guard(State(team): State<Arc<Team>>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let is_json_rpc = !path.starts_with("/v1/") && path != "/ag-ui";
    admit(&team, request, next).await.unwrap_or_else(|failure| {
        failure.response(if is_json_rpc {
            failure.as_json_rpc()
        } else {
            failure.as_openai()
        })
    })
}

async fn admit(team: &Team, request: Request, next: Next) -> Result<Response, Failure> {
    let server = &team.server;
    let (mut head, body) = request.into_parts();
    let host = host_of(&head.headers, &head.uri);
    if !server.takes_host(host) {
        return Err(Failure::new(
            StatusCode::FORBIDDEN,
            "host_not_allowed",
            "the server does not answer to this host name; its operator can allow it",
        ));
    }
    if head
        .headers
        .get(header::ORIGIN)
        .is_some_and(|origin| !server.takes_origin(origin, host))
    {
        return Err(Failure::new(
            StatusCode::FORBIDDEN,
            "origin_not_allowed",
            "pages of this origin may not call the server; its operator can allow it",
        ));
    }
    head.headers.remove(CALLER_HEADER);
    if !server.tokens.is_empty() && !CARD_PATHS.contains(&head.uri.path()) {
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

    let caller = server.name_in(text(&head.headers, CALLER_HEADER));
    let slot = team.requests.take(caller).ok_or_else(Failure::busy)?;
    let bytes = body::read(body).await?;
    let response = next.run(Request::from_parts(head, bytes.into())).await;
    Ok(body::keeping(slot, response))
}
