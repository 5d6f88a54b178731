//! The routes, and all that lies between a connection and a front.

mod body;
mod events;
mod guard;
mod listen;
mod traced;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{get, post};
use handoff_runtime::internal::shared::cut;
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

pub(crate) use self::body::{MAX_BODY_BYTES, admitted_bytes};
pub(crate) use self::events::{data_event, event_stream};
pub use self::guard::{host_of, is_known_host};
pub use self::listen::{Listening, Site};
use crate::failure::Failure;
use crate::team::Team;
use crate::{a2a_front, ag_ui, mcp, openai};

/// A path is quoted up to this length.
const MAX_PATH_BYTES: usize = 256;

const ROUTES: &str = "POST /v1/responses, POST /v1/chat/completions and GET /v1/models (OpenAI); \
    POST / and GET /.well-known/agent-card.json (A2A); POST /ag-ui (AG-UI); POST /mcp (MCP); GET /healthz";

pub(crate) enum Mounting {
    Alone,
    /// What no route here takes is the application's.
    InApplication,
}

pub(crate) fn site(team: Arc<Team>) -> Site {
    Site {
        routes: routes(&team, Mounting::Alone),
        draining: team.draining.clone(),
        wind_down: Box::new(|| Box::pin(async move { team.wind_down(team.server.drain).await })),
    }
}

pub(crate) fn routes(team: &Arc<Team>, mounting: Mounting) -> Router {
    let mut routes = Router::new()
        .route("/v1/responses", post(openai::respond))
        .route("/v1/chat/completions", post(openai::complete))
        .route("/v1/models", get(openai::models))
        .route("/v1/models/{*model}", get(openai::model))
        .route("/ag-ui", post(ag_ui::run))
        .with_state(team.clone())
        .merge(a2a_front::routes(team))
        .merge(mcp::routes(team))
        .layer(DefaultBodyLimit::disable())
        .route_layer(from_fn_with_state(team.clone(), guard::guard));
    if let Mounting::Alone = mounting {
        routes = routes
            .fallback(async |method, uri| unknown(StatusCode::NOT_FOUND, method, uri))
            .method_not_allowed_fallback(async |method, uri| {
                unknown(StatusCode::METHOD_NOT_ALLOWED, method, uri)
            });
    }
    routes
        .layer(cors(&team.server.origins))
        .layer(from_fn(traced::traced))
        .route("/healthz", get(async || "ok\n"))
}

fn cors(origins: &[String]) -> CorsLayer {
    let origins = origins.iter().filter_map(|origin| origin.parse().ok());
    CorsLayer::new()
        .allow_origin(AllowOrigin::list(origins))
        .allow_headers(AllowHeaders::mirror_request())
        .allow_methods(AllowMethods::mirror_request())
        .expose_headers([mcp::SESSION_HEADER])
}

fn unknown(status: StatusCode, method: Method, uri: Uri) -> Failure {
    let asked = format!("{method} {}", uri.path());
    let asked = cut(&asked, MAX_PATH_BYTES);
    let message = format!("there is no route {asked}; this server has {ROUTES}");
    Failure::new(status, "unknown_route", message)
}
