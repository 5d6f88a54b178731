//! A [`Context`] with no run behind it.

use std::sync::Arc;

use serde_json::Value;

use crate::api::request::Request;
use crate::base::amount::Caps;
use crate::base::content::joined;
use crate::base::key::Key;
use crate::base::stop::Scope;
use crate::budget::Account;
use crate::conversation::outputs::{Output, Outputs};
use crate::conversation::state::{Changes, State};
use crate::team::context::{Context, RunFacts};
use crate::team::scratch::Scratch;
use crate::team::topology::{Agent, Topology};

/// Builds a [`Context`], to call a tool's function, a hook or a guard with. Its state can be changed and read back, it
/// has spent nothing, and its sub-calls fail.
#[derive(Debug, Clone)]
pub struct TestContext {
    request: Request,
    agent: String,
    payload: Option<Value>,
    state: Changes,
    outputs: Outputs,
}

impl TestContext {
    /// That of an agent of this name, in a run of this request: with its input, owner, session, variables, labels,
    /// dependencies and id.
    pub fn new(agent: &str, request: impl Into<Request>) -> Self {
        let request = request.into();
        Self {
            state: request.submission.history.state.values(),
            request,
            agent: agent.into(),
            payload: None,
            outputs: Outputs::default(),
        }
    }

    /// Sets the state of this name.
    pub fn state(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.state.insert(name.into(), value.into());
        self
    }

    /// Gives it the payload of a handoff.
    pub fn payload(self, payload: Value) -> Self {
        Self {
            payload: Some(payload),
            ..self
        }
    }

    /// Gives it the answer of an agent.
    pub fn output(mut self, agent: &str, text: &str) -> Self {
        self.outputs
            .own
            .insert(agent.into(), Output::text(agent.into(), text));
        self
    }

    /// The context.
    pub fn build(self) -> Context {
        let Request {
            submission,
            run_id,
            deps,
            ..
        } = self.request;
        let state = State::from(self.state);
        let run = RunFacts {
            is_trial: false,
            id: run_id.unwrap_or_else(|| "test".into()),
            topology: Topology::linear([Agent::new("agent", "")])
                .expect("one plain agent is a valid topology"),
            vars: submission.vars,
            deps,
            owner: submission.owner,
            session: submission.session,
            labels: submission.labels,
            answer: submission.answer,
            answer_schema: None,
            is_stored: false,
            is_of_first_release: false,
            account: Account::new(Scope::Run, Caps::new()),
        };
        Context {
            run: Arc::new(run),
            agent: self.agent.into(),
            key: Key::default(),
            input: joined(&submission.parts),
            payload: self.payload.map(Arc::new),
            outputs: Arc::new(self.outputs),
            item: None,
            now: 0,
            iteration: 0,
            depth: submission.depth,
            scratch: Some(Arc::new(Scratch::outside_a_run(state.clone()))),
            state,
            answered: Vec::new(),
        }
    }
}
