//! What a request gives: a query, a form or a JSON object, each read as named texts. One that is blank counts as left out.

use std::time::Duration;

use axum::body::to_bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use handoff_inspect::brief;
use handoff_inspect::pages::BEFORE_DOTS;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::time::timeout;

use super::Rejection;

const MAX_BODY_BYTES: usize = 1024 * 1024;
const BODY_TIME: Duration = Duration::from_secs(30);
/// What a page is told of the action that led to it. No handler reads it.
pub(super) const NOTICE: &str = "done";

pub(crate) struct Query<T>(pub T);
pub(crate) struct Fields<T>(pub T);
pub(crate) struct RunId(pub String);

/// A query with its `?`, of the fields that have a value.
pub(crate) fn query_of<'a>(fields: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let given = fields
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)));
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(given)
        .finish();
    if query.is_empty() {
        query
    } else {
        format!("?{query}")
    }
}

pub(super) fn of_form(form: &[u8]) -> Result<Map<String, Value>, Rejection> {
    let mut fields = Map::new();
    for (name, text) in form_urlencoded::parse(form).filter(|(_, text)| !text.trim().is_empty()) {
        // A browser sends each new line as two characters.
        if fields
            .insert(name.to_string(), text.replace("\r\n", "\n").into())
            .is_some()
        {
            let message = format!("`{}` is given twice; give it once", brief(&name, 60));
            return Err(Rejection::bad_input(message));
        }
    }
    Ok(fields)
}

fn of_json(body: &[u8]) -> Result<Map<String, Value>, Rejection> {
    let object: Map<String, Value> = serde_json::from_slice(body).map_err(|error| {
        Rejection::bad_input(format!(
            "the body is no JSON object ({})",
            brief(&error.to_string(), 200)
        ))
    })?;
    let texts = object.into_iter().filter_map(|(name, value)| match value {
        Value::Null => None,
        Value::String(text) => (!text.trim().is_empty()).then(|| (name, text.into())),
        other => Some((name, other.to_string().into())),
    });
    Ok(texts.collect())
}

fn typed<T: DeserializeOwned>(fields: Map<String, Value>) -> Result<T, Rejection> {
    T::deserialize(fields).map_err(|error| {
        let fault = error.to_string();
        Rejection::bad_input(match fault.strip_prefix("missing field ") {
            Some(name) => format!("{name} is empty or missing; fill it in"),
            None => brief(&fault, 400),
        })
    })
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Rejection> {
        let mut fields = of_form(parts.uri.query().unwrap_or_default().as_bytes())?;
        fields.shift_remove(NOTICE);
        typed(fields).map(Self)
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Fields<T> {
    type Rejection = Rejection;

    async fn from_request(request: Request, _: &S) -> Result<Self, Rejection> {
        let (head, body) = request.into_parts();
        if head.uri.query().is_some() {
            return Err(Rejection::bad_input(
                "an action reads no query; put its fields in the body",
            ));
        }
        let Ok(body) = timeout(BODY_TIME, to_bytes(body, MAX_BODY_BYTES)).await else {
            let message = "the body did not arrive within 30 seconds";
            return Err(Rejection::new(StatusCode::REQUEST_TIMEOUT, message));
        };
        let body = body.map_err(|_| {
            Rejection::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the body is over 1 MiB, or broke off; send less",
            )
        })?;

        // `curl -d` calls JSON a form, and no form begins with a brace.
        let kind = head.headers.get(header::CONTENT_TYPE);
        let is_json = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
        let fields = match body.first() {
            Some(&first) if is_json || first == b'{' => of_json(&body)?,
            _ => of_form(&body)?,
        };
        typed(fields).map(Self)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for RunId {
    type Rejection = Rejection;

    /// An application's own path may have parameters too, which come first.
    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Rejection> {
        let parameters = Path::<Vec<String>>::from_request_parts(parts, state).await;
        match parameters
            .ok()
            .and_then(|Path(mut parameters)| parameters.pop())
        {
            Some(id) => Ok(Self(id.trim_start_matches(BEFORE_DOTS).into())),
            None => Err(Rejection::not_found(
                "that is no run's id; check the address",
            )),
        }
    }
}
