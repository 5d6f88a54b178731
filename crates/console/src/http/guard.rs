//! What every request must pass: its host, its origin, its token and its role. And the headers of every response.

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use handoff_inspect::login;
use handoff_server::{host_of, is_known_host};
use jiff::Timestamp;

use super::sign_in::passes_in;
use super::{Rejection, Shared, Visitor};
use crate::Console;
use crate::access::{Account, Person, Role, by_pass, by_token};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// With no referrer at all, a browser would send its own forms with the origin `null`.
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) async fn guard(State(service): Shared, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    let mut visitor = Visitor::of(&head);

    let mut response = match admit(&service.settings, &head, &mut visitor) {
        Ok(()) => {
            head.extensions.insert(visitor.clone());
            next.run(Request::from_parts(head, body)).await
        }
        Err(rejection) => visitor.turn_away(&service, &rejection),
    };
    if let Some(rejection) = response.extensions().get::<Rejection>() {
        response = visitor.turn_away(&service, rejection);
    }

    let is_unknown = response.status() == StatusCode::UNAUTHORIZED;
    let headers = response.headers_mut();
    for (name, value) in HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    if is_unknown {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

fn admit(settings: &Console, head: &Parts, visitor: &mut Visitor) -> Result<(), Rejection> {
    let host = host_of(&head.headers, &head.uri).unwrap_or_default();
    if !is_known_host(host, &settings.hosts) {
        let message = "the console does not answer to this host name; whoever runs it can allow that with --allow-host";
        return Err(Rejection::forbidden(message));
    }
    if is_foreign(head, host, &settings.hosts) {
        return Err(Rejection::forbidden(
            "a page of another origin may not use the console; open the console itself",
        ));
    }

    let path = head.uri.path();
    if path.starts_with("/assets/") || path == "/login" || path == "/logout" {
        return Ok(());
    }
    visitor.person = Some(identify(&settings.accounts, head)?);
    if !head.method.is_safe() && !visitor.may_act() {
        return Err(Rejection::forbidden(
            "this token may only read; an operator's is needed to change anything",
        ));
    }
    Ok(())
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().unwrap_or_default())
}

/// A link from elsewhere may be followed, since that changes nothing, and its page cannot read the answer.
fn is_foreign(head: &Parts, host: &str, names: &[String]) -> bool {
    // A proxy may give its own `Host`, and leave the browser's `Origin`.
    let is_own = |origin: &str| {
        let authority = origin
            .strip_prefix("http://")
            .or(origin.strip_prefix("https://"));
        authority.is_some_and(|given| {
            given.eq_ignore_ascii_case(host) || names.iter().any(|name| name == given)
        })
    };
    let is_from_elsewhere = matches!(
        text(&head.headers, "sec-fetch-site"),
        Some("cross-site" | "same-site")
    );
    text(&head.headers, "origin").is_some_and(|origin| !is_own(origin))
        || (is_from_elsewhere && !head.method.is_safe())
}

fn identify(accounts: &[Account], head: &Parts) -> Result<Person, Rejection> {
    if accounts.is_empty() {
        return Ok(Person {
            name: login(),
            role: Role::Operator,
        });
    }

    let bearer = text(&head.headers, "authorization")
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let mut account = bearer.and_then(|(_, token)| by_token(accounts, token));
    // A browser adds its cookie to any page's request, so that counts for a change only beside an origin.
    if account.is_none() && (head.method.is_safe() || head.headers.contains_key(header::ORIGIN)) {
        account =
            passes_in(&head.headers).find_map(|pass| by_pass(accounts, pass, Timestamp::now()));
    }

    let message = "the token is missing or wrong; sign in, or send it as `Authorization: Bearer`";
    let account = account.ok_or(Rejection::new(StatusCode::UNAUTHORIZED, message))?;
    Ok(account.person.clone())
}
