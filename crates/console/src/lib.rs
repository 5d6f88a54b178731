//! The operator's console: pages that are rendered on the server, and the same as JSON under `/api`.
//!
//! A request passes `http/guard.rs`, and then comes to one of the `pages`, which read, or of the `actions`, which write.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.

mod access;
mod actions;
mod drives;
mod http;
mod index;
mod pages;
mod render;
mod service;
mod team;
mod typed;

use std::fmt;
use std::net::SocketAddr;

use axum::Router;
use handoff_config::TopologyFile;
use handoff_runtime::{Runtime, SetupError};
use handoff_server::{Listening, Site};
use handoff_store::Store;
use serde_json::{Map, Value};

use self::access::{Account, Role};
use self::http::Mounting;
use self::service::Service;
use self::team::TeamSource;

/// Web pages over a store, for whoever runs the team: runs, approvals, budgets and routing.
///
/// With a store alone it can read, cancel, decide, correct and change pools. To resume, fork and chat it needs the team.
#[derive(Clone)]
pub struct Console {
    store: Store,
    team: Option<TeamSource>,
    accounts: Vec<Account>,
    hosts: Vec<String>,
    vars: Map<String, Value>,
    jaeger_url: Option<String>,
}

impl Console {
    /// Until it has a token it is for loopback alone, and whoever comes acts as the user who started the process.
    pub fn new(store: Store) -> Self {
        Self {
            store,
            team: None,
            accounts: Vec::new(),
            hosts: Vec::new(),
            vars: Map::new(),
            jaeger_url: None,
        }
    }

    /// Gives it the team as a runtime, which must have the same store.
    pub fn runtime(self, runtime: Runtime) -> Self {
        Self {
            team: Some(TeamSource::Runtime(runtime)),
            ..self
        }
    }

    /// Gives it the team as a file. It builds that, and builds it again whenever it has been saved.
    pub fn file(self, file: TopologyFile) -> Self {
        let file = file.store(self.store.clone());
        Self {
            team: Some(TeamSource::File(Box::new(file))),
            ..self
        }
    }

    /// Adds the token of someone who may do everything. Once there is any token, every request needs one.
    ///
    /// A token has at least 16 characters. What its holder does is recorded under `name`.
    pub fn operator(mut self, name: impl Into<String>, token: &str) -> Self {
        self.accounts
            .push(Account::new(name.into(), Role::Operator, token));
        self
    }

    /// Adds the token of someone who may read everything, and change nothing.
    pub fn viewer(mut self, name: impl Into<String>, token: &str) -> Self {
        self.accounts
            .push(Account::new(name.into(), Role::Viewer, token));
        self
    }

    /// Adds a name that the `Host` header may give, beside `localhost` and addresses. It then needs a token.
    pub fn allow_host(mut self, host: &str) -> Self {
        self.hosts.push(host.trim().to_lowercase());
        self
    }

    /// Sets a variable of every request that is made from its chat.
    pub fn var(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.vars.insert(name.into(), value.into());
        self
    }

    /// Where Jaeger's UI is. A run's page then links to its trace.
    pub fn jaeger_url(self, url: &str) -> Self {
        Self {
            jaeger_url: Some(url.trim().trim_end_matches('/').into()),
            ..self
        }
    }

    /// Binds an address. It fails if that is not loopback and there is no token.
    pub async fn listen(self, address: SocketAddr) -> Result<Listening, SetupError> {
        if !address.ip().is_loopback() {
            self.needs_token(&format!("on {address}"))?;
        }
        let service = Service::start(self)?;
        let site = Site {
            routes: http::routes(&service, Mounting::Alone),
            draining: service.drives.draining.clone(),
            wind_down: Box::new(|| Box::pin(async move { service.wind_down().await })),
        };
        Listening::bind(address, site)
    }

    fn needs_token(&self, place: &str) -> Result<(), SetupError> {
        if !self.accounts.is_empty() {
            return Ok(());
        }
        Err(SetupError::new(
            format!("{place}, anyone who can reach the console could approve calls and raise caps"),
            "set HANDOFF_OPERATOR_TOKENS=name=token, or use `Console::operator`",
        ))
    }

    fn check(&self) -> Result<(), SetupError> {
        access::check(&self.accounts)?;
        for host in &self.hosts {
            if !handoff_server::is_known_host(host, &self.hosts) {
                let message = format!("`{host}` is no host name");
                return Err(SetupError::new(
                    message,
                    "give the name alone, as in ops.example.com",
                ));
            }
            self.needs_token(&format!("under the name {host}"))?;
        }

        if let Some(url) = &self.jaeger_url
            && !url.starts_with("http://")
            && !url.starts_with("https://")
        {
            let message = "Jaeger's address does not begin with http:// or https://";
            return Err(SetupError::new(
                message,
                "write it like http://localhost:16686",
            ));
        }

        if let Some(TeamSource::Runtime(runtime)) = &self.team
            && handoff_store::store_of(runtime).is_none()
        {
            let help = "give it the console's with `RuntimeBuilder::store`";
            return Err(SetupError::new("a console's runtime needs a store", help));
        }
        Ok(())
    }
}

/// The console's routes, to nest in an application's own under any path. It must be called inside tokio.
///
/// It fails unless there is a token, since it cannot know who can reach the application.
pub fn console_router(console: Console) -> Result<Router, SetupError> {
    console.needs_token("in an application")?;
    Ok(http::routes(
        &Service::start(console)?,
        Mounting::InApplication,
    ))
}

impl fmt::Debug for Console {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Console")
            .field("store", &self.store)
            .finish_non_exhaustive()
    }
}
