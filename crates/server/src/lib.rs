//! A whole team as one agent: A2A, an OpenAI-compatible API, AG-UI and MCP on one port.
//!
//! Each front maps its protocol onto `turns`, which starts and answers runs, and `job`, which follows them.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.

mod a2a_front;
mod ag_ui;
mod auto_resume;
mod conversation;
mod failure;
mod http;
mod job;
mod mcp;
mod metadata;
mod openai;
mod pause;
mod slots;
mod team;
mod turns;
mod upkeep;

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use handoff_runtime::internal::shared::TARGET;
use handoff_runtime::{Runtime, SetupError};
use handoff_store::Store;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

pub use self::http::Listening;
use self::http::Mounting;
#[doc(hidden)]
pub use self::http::{Site, host_of, is_known_host};
use self::job::Shown;
pub use self::mcp::serve_setup;
use self::openai::Strictness;
use self::team::Team;

/// A runtime behind four fronts. By default a caller gets only the answer and what it is asked. It sees only its own runs.
#[derive(Clone)]
pub struct Server {
    runtime: Runtime,
    store: Store,
    /// Each caller, and the hash of its token.
    tokens: Vec<(String, [u8; 32])>,
    vars: Map<String, Value>,
    hosts: Vec<String>,
    origins: Vec<String>,
    public_url: Option<String>,
    concurrency: usize,
    drain: Duration,
    keep: Option<Duration>,
    learn_every: Option<Duration>,
    is_open: bool,
    callers_approve: bool,
    resumes_when_decided: bool,
    strictness: Strictness,
    shown: Shown,
}

impl Server {
    /// Fails if the runtime has no store, which is where tasks and sessions are kept.
    pub fn new(runtime: Runtime) -> Result<Self, SetupError> {
        let no_store = || {
            SetupError::new(
                "a server's runtime needs a store",
                "give it one with `RuntimeBuilder::store`",
            )
        };
        Ok(Self {
            store: handoff_store::store_of(&runtime).ok_or_else(no_store)?,
            runtime,
            tokens: Vec::new(),
            vars: Map::new(),
            hosts: Vec::new(),
            origins: Vec::new(),
            public_url: None,
            concurrency: 2000,
            drain: Duration::from_secs(25),
            keep: None,
            learn_every: None,
            is_open: false,
            callers_approve: true,
            resumes_when_decided: false,
            strictness: Strictness::Lenient,
            shown: Shown::default(),
        })
    }

    /// Adds a bearer token. Its caller owns the runs that it starts. Once there is one, every request needs one.
    pub fn token(mut self, caller: impl Into<String>, token: &str) -> Self {
        self.tokens
            .push((caller.into(), Sha256::digest(token).into()));
        self
    }

    /// Sets a variable of every request. A caller can replace only one that is declared with `var_from_caller`.
    pub fn var(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.vars.insert(name.into(), value.into());
        self
    }

    /// Lets it listen beyond loopback with no token.
    pub fn allow_anonymous(self) -> Self {
        Self {
            is_open: true,
            ..self
        }
    }

    /// Adds a name that the `Host` header may give, beside `localhost` and addresses. With tokens and no such name, any is taken.
    pub fn allow_host(mut self, host: &str) -> Self {
        self.hosts.push(host.to_lowercase());
        self
    }

    /// Lets pages of this origin, such as `https://app.example.com`, call it from a browser. By default only its own may.
    pub fn allow_origin(mut self, origin: &str) -> Self {
        self.origins
            .push(origin.trim_end_matches('/').to_lowercase());
        self
    }

    /// The address that the agent card gives. By default it is the one that the card was asked for at.
    pub fn public_url(self, url: &str) -> Self {
        Self {
            public_url: Some(url.trim_end_matches('/').into()),
            ..self
        }
    }

    /// The most requests, and the most runs, at a time: 2,000 by default. A further one is refused.
    ///
    /// Where tokens tell several callers apart, none can take more than three quarters of what the others leave.
    pub fn concurrency(self, most: u16) -> Self {
        Self {
            concurrency: most.into(),
            ..self
        }
    }

    /// How long runs under way get at shutdown: 25 seconds by default. The rest are left to be resumed.
    pub fn drain(self, time: Duration) -> Self {
        Self {
            drain: time,
            ..self
        }
    }

    /// Prunes this topology's runs once they are this old. By default they stay.
    pub fn keep(self, age: Duration) -> Self {
        Self {
            keep: Some(age),
            ..self
        }
    }

    /// Has the team's learned routers learn when it starts, and then this often, but at most once a second.
    ///
    /// A server skips a later turn if another has just done so, and a failure is logged.
    pub fn learn_every(self, time: Duration) -> Self {
        Self {
            learn_every: Some(time.max(Duration::from_secs(1))),
            ..self
        }
    }

    /// A caller's reply no longer approves anything: only a decision in the store does. It still answers questions.
    pub fn operator_approves(self) -> Self {
        Self {
            callers_approve: false,
            ..self
        }
    }

    /// Goes on with a paused run of this team within about a second of a decision or an answer, from any process.
    ///
    /// It takes the runs that came through a server, and those that began from the same file with the same flags.
    pub fn auto_resume(self) -> Self {
        Self {
            resumes_when_decided: true,
            ..self
        }
    }

    /// Has `/v1/chat/completions` keep to a request's output cap, and refuse what it requires and cannot have.
    ///
    /// `/v1/responses` always does.
    pub fn strict(self) -> Self {
        Self {
            strictness: Strictness::Strict,
            ..self
        }
    }

    /// Streams the text of an agent that has tools or handoffs as it is written.
    ///
    /// A caller then also sees what such an agent says before it calls a tool or hands off.
    pub fn live_text(mut self) -> Self {
        self.shown.live_text = true;
        self
    }

    /// Tells AG-UI and MCP callers the names of the agents at work, and the handoffs between them.
    pub fn show_steps(mut self) -> Self {
        self.shown.steps = true;
        self
    }

    /// Binds an address. It fails if that is not loopback, unless there is a token or anonymous callers are allowed.
    pub async fn listen(self, address: SocketAddr) -> Result<Listening, SetupError> {
        if !address.ip().is_loopback() && self.tokens.is_empty() && !self.is_open {
            let help = "set HANDOFF_TOKENS=caller=token, or allow that with --allow-anonymous";
            return Err(SetupError::new(
                format!("on {address}, anyone who can reach it could spend your money"),
                help,
            ));
        }
        let is_exposed = !address.ip().is_loopback() || self.public_url.is_some();
        let team = Team::start(self);
        if is_exposed && team.server.callers_approve && team.has_approvals {
            tracing::warn!(
                target: TARGET,
                "callers on other machines can approve their own requests; if they must not, pass --operator-approves"
            );
        }
        Listening::bind(address, http::site(team))
    }

    /// Serves the team as one MCP tool on stdin and stdout, until stdin closes or `shutdown` comes.
    pub async fn serve_stdio(self, shutdown: impl Future<Output = ()>) -> Result<(), SetupError> {
        let team = Team::new(self);
        let served = tokio::select! {
            served = mcp::over_stdio(mcp::TeamTool::of(team.clone())) => served,
            () = shutdown => Ok(()),
        };
        team.wind_down(Duration::from_secs(1)).await;
        served
    }
}

/// The server's routes, to nest in an application's own. It must be called inside tokio.
///
/// The application then answers for the address that it listens on, for slow headers and readers, and for shutdown.
pub fn router(server: Server) -> Router {
    http::routes(&Team::start(server), Mounting::InApplication)
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("runtime", &self.runtime)
            .finish_non_exhaustive()
    }
}
