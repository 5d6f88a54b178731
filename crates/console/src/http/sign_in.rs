//! A browser gives a token once, and gets a cookie with a pass.

use axum::extract::State;
use axum::http::uri::{Authority, PathAndQuery};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{Answer, Fields, Rejection, Shared, Visitor};
use crate::access::{PASS_SECONDS, by_token};

#[derive(Deserialize)]
pub(super) struct SignIn {
    token: String,
    /// The page that was asked for.
    next: Option<String>,
}

/// With its `=`. A browser keeps one set of cookies for all of a host's ports, and each may have a console.
fn cookie_name(headers: &HeaderMap) -> String {
    let host = headers
        .get(header::HOST)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let port = host.and_then(|host| host.port_u16());
    format!("handoff_console_{}=", port.unwrap_or_default())
}

pub(super) fn passes_in(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let name = cookie_name(headers);
    let lines = headers.get_all(header::COOKIE).into_iter();
    let cookies = lines.flat_map(|line| line.to_str().unwrap_or_default().split(';'));
    cookies.filter_map(move |cookie| cookie.trim().strip_prefix(&name))
}

/// Two slashes, or a backslash, would lead to another host.
fn is_own_page(page: &str) -> bool {
    page.starts_with('/')
        && !page.starts_with("//")
        && !page.contains('\\')
        && page.parse::<PathAndQuery>().is_ok()
}

fn with_cookie(
    visitor: &Visitor,
    headers: &HeaderMap,
    page: &str,
    pass: &str,
    seconds: i64,
) -> Answer {
    let origin = headers.get(header::ORIGIN);
    let is_secure = origin.is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let cookie = format!(
        "{}{pass}; Path={}; Max-Age={seconds}; HttpOnly; SameSite=Lax{}",
        cookie_name(headers),
        visitor.link_to("/"),
        if is_secure { "; Secure" } else { "" }
    );
    Ok((
        [(header::SET_COOKIE, cookie)],
        visitor.send_on(page, Value::Null),
    )
        .into_response())
}

pub(super) async fn sign_in(
    State(service): Shared,
    visitor: Visitor,
    headers: HeaderMap,
    Fields(form): Fields<SignIn>,
) -> Answer {
    let account = by_token(&service.settings.accounts, &form.token);
    let Some(pass) = account.and_then(|account| account.pass(Timestamp::now())) else {
        let message =
            "that is not one of the console's tokens; check it, or ask whoever runs the console";
        return Err(Rejection::new(StatusCode::UNAUTHORIZED, message));
    };
    let page = form.next.as_deref().filter(|page| is_own_page(page));
    with_cookie(&visitor, &headers, page.unwrap_or("/"), &pass, PASS_SECONDS)
}

pub(super) async fn sign_out(visitor: Visitor, headers: HeaderMap) -> Answer {
    with_cookie(&visitor, &headers, "/", "", 0)
}
