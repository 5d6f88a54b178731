//! The way to one server for as long as its tools live: a connection that is made again when it breaks or hangs.

use std::sync::Arc;
use std::time::Duration;

use handoff_runtime::SetupError;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::call::Parked;
use super::connection::{Connection, Greeting};
use super::listing::ListChanged;
use super::{McpServer, Place};
use crate::process::Capture;
use crate::secrets::Secrets;

pub(super) const STARTING: Duration = Duration::from_secs(60);
/// After a start that failed, the next waits this long, and twice that after each further one.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// How much of what a process printed last an error quotes.
const QUOTED_BYTES: usize = 600;

pub(super) struct Link {
    pub server: McpServer,
    pub secrets: Secrets,
    pub list_changed: ListChanged,
    pub parked: Parked,
    state: Mutex<State>,
}

struct State {
    connection: Option<Arc<Connection>>,
    /// That which worked last.
    greeting: Greeting,
    failure: Option<FailedStart>,
}

struct FailedStart {
    error: SetupError,
    at: Instant,
    pause: Duration,
}

impl Link {
    pub(super) fn new(server: McpServer) -> Self {
        let url = match &server.place {
            Place::Url(url) => reqwest::Url::parse(url).ok(),
            Place::Command(_) => None,
        };
        let in_url = url
            .iter()
            .flat_map(|url| url.query().into_iter().chain(url.password()))
            .map(|value| ("key".into(), value.into()));
        let named = server.env.iter().chain(&server.headers).cloned();
        let state = State {
            connection: None,
            greeting: Greeting::Discover,
            failure: None,
        };
        Self {
            secrets: Secrets::new(named.chain(in_url)),
            server,
            list_changed: ListChanged::default(),
            parked: Parked::default(),
            state: Mutex::new(state),
        }
    }

    /// The connection, which is made anew if there is none that works.
    pub(super) async fn connection(&self) -> Result<Arc<Connection>, SetupError> {
        let asked_at = Instant::now();
        let mut state = self.state.lock().await;
        if let Some(connection) = &state.connection
            && connection.is_alive().await
        {
            return Ok(connection.clone());
        }
        let is_first = state.connection.take().is_none() && state.failure.is_none();

        match &state.failure {
            // Those who have waited for one start share its outcome.
            Some(failure) if failure.at > asked_at => return Err(failure.error.clone()),
            Some(failure) => sleep_until(failure.at + failure.pause).await,
            None => {}
        }
        match self.start(&mut state.greeting).await {
            Ok(connection) => {
                if !is_first {
                    self.list_changed.note();
                }
                state.failure = None;
                Ok(state.connection.insert(Arc::new(connection)).clone())
            }
            Err(error) => {
                let pause = state
                    .failure
                    .as_ref()
                    .map_or(FIRST_PAUSE, |last| last.pause * 2);
                state.failure = Some(FailedStart {
                    error: error.clone(),
                    at: Instant::now(),
                    pause: pause.min(MAX_PAUSE),
                });
                Err(error)
            }
        }
    }

    /// The connection, if one is open and nobody is busy with it.
    pub(super) fn open_connection(&self) -> Option<Arc<Connection>> {
        let connection = self.state.try_lock().ok()?.connection.clone();
        connection.filter(|connection| !connection.is_closed())
    }

    pub(super) async fn close(&self) {
        self.parked.clear().await;
        if let Some(connection) = self.state.lock().await.connection.take() {
            connection.close().await;
        }
    }

    /// Greets the server as it was last greeted, and then the other way.
    async fn start(&self, greeting: &mut Greeting) -> Result<Connection, SetupError> {
        let other = match greeting {
            Greeting::Discover => Greeting::Initialize,
            Greeting::Initialize => Greeting::Discover,
        };
        let mut errors = Arc::<Capture>::default();
        let starting = async {
            let first =
                Connection::open(&self.server, *greeting, &self.list_changed, &errors).await;
            if first.is_ok() {
                return first;
            }
            errors = Arc::default();
            let second = Connection::open(&self.server, other, &self.list_changed, &errors).await?;
            *greeting = other;
            Ok(second)
        };
        let fault = match timeout(STARTING, starting).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(fault)) => fault.to_string(),
            Err(_elapsed) => "it did not answer within a minute".into(),
        };

        let printed = self.secrets.hide(&errors.text());
        let last =
            &printed[printed.ceil_char_boundary(printed.len().saturating_sub(QUOTED_BYTES))..];
        Err(match last {
            "" => self.failure("start", &fault),
            _ => self.failure("start", &format!("{fault}. It printed: {last}")),
        })
    }

    pub(super) fn failure(&self, verb: &str, fault: &str) -> SetupError {
        let help = match self.server.place {
            Place::Command(_) => {
                "try its `command` by itself; it gets no variable but PATH, HOME and their like, and those under `env`"
            }
            Place::Url(_) => "check its `url` and `headers`, and that it speaks streamable HTTP",
        };
        let name = &self.server.name;
        let fault = self.secrets.hide(fault);
        SetupError::new(
            format!("the MCP server `{name}` did not {verb}: {fault}"),
            help,
        )
    }
}
