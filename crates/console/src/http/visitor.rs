//! Whom a request is from and what they want back, and the response in that form.

use axum::Json;
use axum::extract::{FromRequestParts, OriginalUri};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use handoff_runtime::RunStatus;
use handoff_store::{Filter, count_of};
use minijinja::value::{Serde, merge_maps};
use minijinja::{Value as PageValue, context};
use serde_json::{Value, json};

use super::fields::{NOTICE, of_form};
use super::{Answer, Rejection};
use crate::access::{Person, Role};
use crate::render::render;
use crate::service::Service;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Page,
    Api,
}

#[derive(Clone)]
pub(crate) struct Visitor {
    pub person: Option<Person>,
    pub format: Format,
    /// The path under which the console is nested, which every link begins with.
    pub base: String,
    /// What was asked for, within the console.
    path: String,
    query: String,
    /// It is no action, so a browser can come back to it.
    is_read: bool,
}

impl Visitor {
    /// Before it is known who they are.
    pub(super) fn of(head: &Parts) -> Self {
        let path = head.uri.path();
        let whole = head
            .extensions
            .get::<OriginalUri>()
            .map_or(path, |uri| uri.path());
        let is_api = path == "/api" || path.starts_with("/api/");
        Self {
            person: None,
            format: if is_api { Format::Api } else { Format::Page },
            base: whole.strip_suffix(path).unwrap_or(whole).into(),
            path: path.into(),
            query: head.uri.query().unwrap_or_default().into(),
            is_read: head.method.is_safe(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        self.person.as_ref().map_or("", |person| &person.name)
    }

    pub(super) fn may_act(&self) -> bool {
        self.person
            .as_ref()
            .is_some_and(|person| person.role == Role::Operator)
    }

    /// Nested, the first page is at the base itself, with no slash after it.
    pub(super) fn link_to(&self, page: &str) -> String {
        match page.strip_prefix('/') {
            Some(rest) if !self.base.is_empty() && (rest.is_empty() || rest.starts_with('?')) => {
                format!("{}{rest}", self.base)
            }
            _ => format!("{}{page}", self.base),
        }
    }

    /// What every page has around its own content.
    fn frame(&self, service: &Service) -> PageValue {
        let mut query = of_form(self.query.as_bytes()).unwrap_or_default();
        let notice = query.shift_remove(NOTICE);
        context! {
            base => self.base.clone(),
            home => self.link_to("/"),
            path => self.path.clone(),
            is_read => self.is_read,
            query => Serde(&query),
            notice => Serde(&notice),
            person => Serde(&self.person),
            may_act => self.may_act(),
            has_tokens => !service.settings.accounts.is_empty(),
        }
    }

    /// `data` as JSON, or the page that a template makes of that and of `extras`.
    pub(crate) async fn show(
        &self,
        service: &Service,
        template: &str,
        data: Value,
        extras: PageValue,
    ) -> Answer {
        if self.format == Format::Api {
            return Ok(Json(data).into_response());
        }
        let waiting = count_of(&service.store, &Filter::new().status(RunStatus::Paused)).await?;
        let data = PageValue::from(Serde(&data));
        let page = render(
            template,
            merge_maps([self.frame(service), data, extras, context! { waiting }]),
        )?;
        Ok(Html(page).into_response())
    }

    /// What an action has to say as JSON, or the way to the page that shows it.
    pub(crate) fn send_on(&self, page: &str, data: Value) -> Response {
        match self.format {
            Format::Api => Json(data).into_response(),
            Format::Page => (
                StatusCode::SEE_OTHER,
                [(header::LOCATION, self.link_to(page))],
            )
                .into_response(),
        }
    }

    pub(super) fn turn_away(&self, service: &Service, rejection: &Rejection) -> Response {
        let Rejection { status, message } = rejection;
        if self.format == Format::Api {
            return (*status, Json(json!({"error": {"message": message}}))).into_response();
        }
        let template = match *status {
            StatusCode::UNAUTHORIZED => "sign_in.html",
            _ => "rejection.html",
        };
        let heading = status.canonical_reason();
        match render(
            template,
            context! { message, heading, ..self.frame(service) },
        ) {
            Ok(page) => (*status, Html(page)).into_response(),
            Err(_) => (*status, message.clone()).into_response(),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Visitor {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Rejection> {
        let admitted = parts.extensions.remove();
        admitted.ok_or_else(|| Rejection::internal("a route has no guard"))
    }
}
