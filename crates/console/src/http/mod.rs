//! The routes, and all that lies between a connection and a page or an action.

mod fields;
mod guard;
mod rejection;
mod sign_in;
mod visitor;

use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodRouter, get, post};

pub(crate) use self::fields::{Fields, Query, RunId, query_of};
pub(crate) use self::rejection::Rejection;
pub(crate) use self::visitor::{Format, Visitor};
use crate::service::Service;
use crate::{actions, pages, render};

/// What a handler takes, and what it gives.
pub(crate) type Shared = axum::extract::State<Arc<Service>>;
pub(crate) type Answer = Result<axum::response::Response, Rejection>;

pub(crate) enum Mounting {
    Alone,
    /// What no route here takes is the application's.
    InApplication,
}

/// Each of these is there twice: for a browser, and under `/api`.
fn pages_and_actions() -> Router<Arc<Service>> {
    Router::new()
        .route("/", get(pages::overview))
        .route("/runs", get(pages::runs))
        .route("/runs/{id}", get(pages::run))
        .route("/runs/{id}/beside", get(pages::beside))
        .route("/session", get(pages::session))
        .route("/inbox", get(pages::inbox))
        .route("/budgets", get(pages::budgets))
        .route("/budgets/spend.csv", get(pages::spend_as_csv))
        .route("/routing", get(pages::routing))
        .route("/activity", get(pages::activity))
        .route("/try", get(pages::try_it).post(actions::chat))
        .route("/runs/{id}/cancel", post(actions::cancel))
        .route("/runs/{id}/resume", post(actions::resume))
        .route("/runs/{id}/fork", post(actions::fork))
        .route("/runs/{id}/correct", post(actions::correct))
        .route("/runs/{id}/approve", post(actions::approve))
        .route("/runs/{id}/reject", post(actions::reject))
        .route("/runs/{id}/answer", post(actions::answer))
        .route("/pools/set", post(actions::set_caps))
        .route("/pools/unset", post(actions::unset_caps))
        .route("/pools/credit", post(actions::credit))
        .route("/pools/credit-estimates", post(actions::credit_estimates))
}

pub(crate) fn routes(service: &Arc<Service>, mounting: Mounting) -> Router {
    let routes = pages_and_actions()
        .nest("/api", pages_and_actions())
        .route("/login", post(sign_in::sign_in))
        .route("/logout", post(sign_in::sign_out))
        .route(
            "/assets/console.css",
            asset("text/css; charset=utf-8", &render::STYLE),
        )
        .route(
            "/assets/console.js",
            asset("text/javascript; charset=utf-8", render::SCRIPT),
        )
        .route("/assets/icon.svg", asset("image/svg+xml", render::ICON))
        .method_not_allowed_fallback(async || {
            let message =
                "this address does not take that method; pages take GET, and actions POST";
            Rejection::new(StatusCode::METHOD_NOT_ALLOWED, message)
        });

    let guard = from_fn_with_state(service.clone(), guard::guard);
    let guarded = match mounting {
        Mounting::InApplication => routes.route_layer(guard),
        Mounting::Alone => routes
            .fallback(async || Rejection::not_found("there is no such page; check the address"))
            .layer(guard)
            .route("/healthz", get(async || "ok\n")),
    };
    guarded.with_state(service.clone())
}

fn asset(kind: &'static str, text: &'static str) -> MethodRouter<Arc<Service>> {
    get(async move || ([(header::CONTENT_TYPE, kind)], text))
}
