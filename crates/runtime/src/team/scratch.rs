//! What a tool or a hook shares with the runtime while it runs: its copy of the state, and the sub-calls that it asks for.

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, oneshot};

use crate::conversation::state::{Changes, State};

const OVER: &str = "the tool or hook that was given this context has ended";

/// A delegate's answer, or else why it was not run.
pub(crate) type SubCallAnswer = Result<String, String>;

pub(crate) struct SubCallRequest {
    pub agent: String,
    pub input: String,
    /// The state when it was asked for.
    pub state: State,
    pub reply_to: oneshot::Sender<SubCallAnswer>,
}

pub(crate) struct Scratch {
    shared: Mutex<Shared>,
    pub requested: Notify,
}

struct Shared {
    state: State,
    /// Nothing where no run would take them up.
    requests: Option<Vec<SubCallRequest>>,
    is_over: bool,
}

impl Scratch {
    pub(crate) fn new(state: State) -> Self {
        let scratch = Self::outside_a_run(state);
        scratch.shared.lock().requests = Some(Vec::new());
        scratch
    }

    pub(crate) fn outside_a_run(state: State) -> Self {
        let shared = Shared {
            state,
            requests: None,
            is_over: false,
        };
        Self {
            shared: Mutex::new(shared),
            requested: Notify::new(),
        }
    }

    pub(crate) fn state(&self) -> State {
        self.shared.lock().state.clone()
    }

    pub(crate) fn set(&self, name: &str, value: Value) -> Result<(), String> {
        self.change(|state| state.try_with(&Changes::from_iter([(name.into(), value)])))
    }

    pub(crate) fn change(
        &self,
        change: impl FnOnce(&State) -> Result<State, String>,
    ) -> Result<(), String> {
        let mut shared = self.shared.lock();
        if shared.is_over {
            return Err(OVER.into());
        }
        shared.state = change(&shared.state)?;
        Ok(())
    }

    pub(crate) fn request(
        &self,
        agent: &str,
        input: String,
    ) -> impl Future<Output = SubCallAnswer> + use<> {
        let (reply_to, reply) = oneshot::channel();
        let Shared {
            state, requests, ..
        } = &mut *self.shared.lock();
        if let Some(requests) = requests {
            requests.push(SubCallRequest {
                agent: agent.into(),
                input,
                state: state.clone(),
                reply_to,
            });
            self.requested.notify_one();
        }
        async {
            reply.await.unwrap_or_else(|_| {
                Err("no run is there to take a sub-call from this context".into())
            })
        }
    }

    pub(crate) fn take_requests(&self) -> Vec<SubCallRequest> {
        self.shared
            .lock()
            .requests
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default()
    }

    /// Refuses whatever comes later, from a task that has kept a context. Gives the last state.
    pub(crate) fn close(&self) -> State {
        let mut shared = self.shared.lock();
        shared.is_over = true;
        shared.requests = None;
        shared.state.clone()
    }
}
