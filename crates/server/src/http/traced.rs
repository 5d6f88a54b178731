//! A server's span and a measurement for each request, refused or not. Both last until the response has been sent.

use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::http::{HeaderValue, Method};
use axum::middleware::Next;
use axum::response::Response;
use handoff_runtime::internal::server::{TraceHeaders, traceparent};
use handoff_runtime::internal::shared::{Measurement, TARGET, cut, measure};
use tracing::field::Empty;
use tracing::{Span, info_span};

use super::{MAX_PATH_BYTES, body};

/// What proxies log for a caller that went away before it had a status.
const HUNG_UP: u16 = 499;
/// Any other is `_OTHER`, so that a caller cannot add to the metrics' labels.
const METHODS: [&str; 7] = ["GET", "POST", "DELETE", "OPTIONS", "HEAD", "PUT", "PATCH"];

struct Served {
    span: Span,
    method: &'static str,
    route: Option<MatchedPath>,
    status: u16,
    started: Instant,
}

pub(super) async fn traced(mut request: Request, next: Next) -> Response {
    let mut served = Served::of(&request);
    // A run outlives its request, so it is tied to this span by a header, which does not keep the span open.
    if let Some(own) = traceparent(&served.span).and_then(|own| HeaderValue::try_from(own).ok()) {
        request.headers_mut().insert("traceparent", own);
    }

    let response = next.run(request).await;
    served.status = response.status().as_u16();
    body::keeping(served, response)
}

fn known(method: &Method) -> &'static str {
    let known = METHODS.into_iter().find(|known| *known == method);
    known.unwrap_or("_OTHER")
}

impl Served {
    fn of(request: &Request) -> Self {
        let method = known(request.method());
        let route = request.extensions().get::<MatchedPath>().cloned();
        let path = route.as_ref().map(MatchedPath::as_str);
        let span = info_span!(
            target: TARGET, "request",
            otel.name = path.map_or(method.into(), |path| format!("{method} {path}")),
            otel.kind = "server",
            otel.status_code = Empty,
            http.request.method = method,
            http.route = path,
            http.response.status_code = Empty,
            url.path = &*cut(request.uri().path(), MAX_PATH_BYTES),
            url.scheme = "http",
            "error.type" = Empty,
        );
        TraceHeaders::read(|name| request.headers().get(name)?.to_str().ok()).continue_in(&span);
        Self {
            span,
            method,
            route,
            status: HUNG_UP,
            started: Instant::now(),
        }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.span
            .record("http.response.status_code", i64::from(self.status));
        if self.status >= 500 {
            self.span.record("otel.status_code", "error");
            self.span.record("error.type", self.status.to_string());
        }
        measure(|take| {
            take(Measurement::Http {
                method: self.method,
                route: self.route.as_ref().map(MatchedPath::as_str),
                status: self.status,
                time: self.started.elapsed(),
            });
        });
    }
}
