//! The bounds on a request's body, and on how much of a response waits in memory for its reader.

use std::borrow::Cow;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::http::{StatusCode, header};
use axum::response::Response;
use futures::{StreamExt, stream};
use handoff_runtime::internal::shared::without_half_characters;
use tokio::time::timeout;

use crate::failure::Failure;

pub(crate) const MAX_BODY_BYTES: usize = 8 * 1024 * 1024;
/// A value of two bytes takes about a hundred once it is parsed, so size alone does not bound memory.
const MAX_JSON_VALUES: usize = 100_000;
const BODY_TIME: Duration = Duration::from_secs(30);
/// A connection is handed a response in pieces of this size.
const PIECE_BYTES: usize = 64 * 1024;

pub(crate) async fn read(body: Body) -> Result<Bytes, Failure> {
    let too_large =
        |message: &str| Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message);
    let too_many_bytes = || too_large("the body is over 8 MiB, or broke off; send less");
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_many_bytes());
    }

    let Ok(bytes) = timeout(BODY_TIME, to_bytes(body, MAX_BODY_BYTES)).await else {
        let message = "the body did not arrive within 30 seconds";
        return Err(Failure::new(
            StatusCode::REQUEST_TIMEOUT,
            "request_timeout",
            message,
        ));
    };
    let bytes = bytes.map_err(|_| too_many_bytes())?;
    if values_in(&bytes) > MAX_JSON_VALUES {
        return Err(too_large(
            "the body has over 100,000 JSON values; send bulk data as one text",
        ));
    }
    Ok(match str::from_utf8(&bytes).map(without_half_characters) {
        Ok(Cow::Owned(mended)) => mended.into(),
        _ => bytes,
    })
}

/// A body that has passed the guard, and so is in memory.
pub(crate) async fn admitted_bytes(body: Body) -> Bytes {
    to_bytes(body, usize::MAX).await.unwrap_or_default()
}

/// About how many values a JSON text holds: each item of a list or an object follows a comma or a bracket.
fn values_in(json: &[u8]) -> usize {
    let mut values = 0;
    let mut is_in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' if is_in_string => _ = bytes.next(),
            b',' | b'[' | b'{' if !is_in_string => values += 1,
            _ => {}
        }
    }
    values
}

/// Has a response keep something, such as its request's slot, until its reader has taken it, unless it is small and whole.
pub(crate) fn keeping(kept: impl Send + 'static, mut response: Response) -> Response {
    match response.body().size_hint().exact() {
        Some(bytes) if bytes <= PIECE_BYTES as u64 => return response,
        Some(bytes) => {
            _ = response
                .headers_mut()
                .insert(header::CONTENT_LENGTH, bytes.into())
        }
        None => {}
    }
    response.map(|body| {
        let pieces = body.into_data_stream().flat_map(move |data| {
            let _kept = &kept;
            stream::iter(match data {
                Ok(data) => data
                    .chunks(PIECE_BYTES)
                    .map(|piece| Ok(data.slice_ref(piece)))
                    .collect(),
                Err(error) => vec![Err(error)],
            })
        });
        Body::from_stream(pieces)
    })
}
