//! One attempt at a call of a server's tool, which ends with a result or with a question for a person.
//!
//! A server from 2026 on asks by ending the call, which is then made again with the answer. An older one asks while the
//! call stays open. That call is parked while the run is paused, and is made again only if it is gone by the resume.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use handoff_runtime::internal::tools::{answered_in, may_ask};
use handoff_runtime::{BoxError, Context};
use parking_lot::Mutex;
use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, CallToolResponse};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::form::{self, Form};
use super::link::Link;
use super::switchboard::Elicitation;

/// How often one attempt may be sent back for more input.
const MAX_ROUNDS: usize = 32;
/// The wait before a call that was sent back with no request is made again.
const ROUND_PAUSE: Duration = Duration::from_millis(250);
const PARKED_FOR: Duration = Duration::from_secs(15 * 60);

pub(super) enum CallEnd {
    Result(Value),
    /// With what was wrong with the latest answer, if it is asked again.
    Asks(Asked, Option<String>),
}

/// A question, and what it takes to go on from it. It is stored with the attempt.
#[derive(Serialize, Deserialize)]
pub(super) struct Asked {
    pub form: Form,
    /// The `input_required` result that it is in.
    round: Option<Value>,
}

/// A request that the server has, and the questions that it asks meanwhile. Dropping it cancels the request.
struct OpenCall {
    response: AbortOnDropHandle<Result<CallToolResponse, ServiceError>>,
    questions: UnboundedReceiver<Elicitation>,
    _doubt: Doubt,
}

/// Has the connection doubted, unless its request is answered. It does so at once, before another call can begin.
struct Doubt {
    connection: Arc<Connection>,
    is_answered: Arc<AtomicBool>,
}

impl Drop for Doubt {
    fn drop(&mut self) {
        if !self.is_answered.load(Ordering::Relaxed) {
            self.connection.doubt();
        }
    }
}

impl OpenCall {
    fn send(
        connection: Arc<Connection>,
        request: CallToolRequestParams,
        context: &Context,
    ) -> Self {
        let conversation = match context.session() {
            Some(session) => json!([context.owner(), session]).to_string(),
            None => context.run_id().into(),
        };
        let (in_flight, questions) = connection.switchboard.connect(conversation);
        let is_answered = Arc::<AtomicBool>::default();
        let doubt = Doubt {
            connection: connection.clone(),
            is_answered: is_answered.clone(),
        };

        let response = tokio::spawn(async move {
            let response = connection.peer().call_tool_once(request).await;
            if matches!(response, Ok(_) | Err(ServiceError::McpError(_))) {
                is_answered.store(true, Ordering::Relaxed);
                in_flight.answered();
            }
            response
        });
        Self {
            response: AbortOnDropHandle::new(response),
            questions,
            _doubt: doubt,
        }
    }
}

/// The calls whose servers await a person's answer, by their idempotency keys.
#[derive(Default)]
pub(super) struct Parked(Arc<Mutex<HashMap<String, ParkedCall>>>);

struct ParkedCall {
    call: OpenCall,
    question: Elicitation,
    _expiry: AbortOnDropHandle<()>,
}

impl Parked {
    fn park(&self, key: String, call: OpenCall, question: Elicitation) {
        let calls = Arc::downgrade(&self.0);
        let expiring = key.clone();
        let expiry = tokio::spawn(async move {
            sleep(PARKED_FOR).await;
            if let Some(calls) = calls.upgrade() {
                calls.lock().remove(&expiring);
            }
        });
        let parked = ParkedCall {
            call,
            question,
            _expiry: AbortOnDropHandle::new(expiry),
        };
        self.0.lock().insert(key, parked);
    }

    /// Dismisses their questions, and gives their servers a moment to end the calls.
    pub(super) async fn clear(&self) {
        let calls = Vec::from_iter(
            self.0
                .lock()
                .drain()
                .map(|(_, parked)| parked.call.response),
        );
        let _ = timeout(ROUND_PAUSE, futures::future::join_all(calls)).await;
    }
}

pub(super) struct Attempt<'a> {
    link: &'a Link,
    context: &'a Context,
    /// Each earlier question with its answer, which is nothing for a rejection. One is used once.
    answers: Vec<(Asked, Option<String>)>,
}

/// What comes of one question.
enum Response {
    Given(Value),
    /// A person must be asked, perhaps again for this reason.
    Due(Option<String>),
}

impl<'a> Attempt<'a> {
    pub(super) fn new(link: &'a Link, context: &'a Context) -> Self {
        let answers = answered_in(context).iter().filter_map(|answered| {
            Some((
                Asked::deserialize(&answered.state).ok()?,
                answered.answer.clone(),
            ))
        });
        Self {
            link,
            context,
            answers: answers.collect(),
        }
    }

    /// Dropping the future cancels the call. One that breaks is not sent again, since it may have taken effect.
    pub(super) async fn make(
        mut self,
        mut request: CallToolRequestParams,
    ) -> Result<CallEnd, BoxError> {
        let parked = self
            .link
            .parked
            .0
            .lock()
            .remove(&self.context.idempotency_key());
        if let Some(parked) = parked
            && let Some(end) = self.take_up(parked).await?
        {
            return Ok(end);
        }

        let mut round = self
            .answers
            .last()
            .and_then(|(asked, _)| asked.round.clone());
        if round.is_some() {
            self.answers.retain(|(asked, _)| asked.round == round);
        }
        for _ in 0..MAX_ROUNDS {
            if let Some(round) = &round
                && let Some(end) = self.fill_in(&mut request, round).await?
            {
                return Ok(end);
            }
            let call = OpenCall::send(self.link.connection().await?, request.clone(), self.context);
            match self.follow(call, None).await? {
                CallEnd::Result(result) if result["resultType"] == "input_required" => {
                    round = Some(result)
                }
                end => return Ok(end),
            }
        }
        Err(self.failure(&format!("it asked for more input {MAX_ROUNDS} times")))
    }

    /// Nothing if the server has given the call up meanwhile, so that it must be made again.
    async fn take_up(&mut self, parked: ParkedCall) -> Result<Option<CallEnd>, BoxError> {
        let ParkedCall {
            mut call, question, ..
        } = parked;
        match (&mut call.response).now_or_never() {
            // It has gone on without the answer.
            Some(Ok(Ok(CallToolResponse::Complete(result)))) if result.is_error != Some(true) => {
                Ok(Some(CallEnd::Result(json!(result))))
            }
            Some(_) => Ok(None),
            None => {
                self.forget_used_answers(&question.form);
                self.follow(call, Some(question)).await.map(Some)
            }
        }
    }

    /// An open call has had all answers but the latest.
    fn forget_used_answers(&mut self, open: &Form) {
        let latest = self.answers.pop().filter(|(asked, _)| asked.form == *open);
        self.answers = Vec::from_iter(latest);
    }

    /// Answers what the server asks while the call is open, from `first` on.
    async fn follow(
        &mut self,
        mut call: OpenCall,
        mut first: Option<Elicitation>,
    ) -> Result<CallEnd, BoxError> {
        loop {
            let question = match first.take() {
                Some(question) => question,
                None => tokio::select! {
                    Some(question) = call.questions.recv() => question,
                    response = &mut call.response => return self.end_with(response?),
                },
            };
            match self.response_to(&question.form) {
                Response::Given(response) => _ = question.respond.send(response),
                Response::Due(fault) => {
                    let form = question.form.clone();
                    self.link
                        .parked
                        .park(self.context.idempotency_key(), call, question);
                    return Ok(CallEnd::Asks(Asked { form, round: None }, fault));
                }
            }
        }
    }

    fn end_with(
        &self,
        response: Result<CallToolResponse, ServiceError>,
    ) -> Result<CallEnd, BoxError> {
        match response {
            Ok(CallToolResponse::Complete(result)) => Ok(CallEnd::Result(json!(result))),
            Ok(CallToolResponse::InputRequired(round)) => Ok(CallEnd::Result(json!(round))),
            Ok(_) => Err(self.failure("it made a task of the call, which is not supported")),
            Err(error) => Err(self.failure(&error.to_string())),
        }
    }

    /// Gives the request the responses that a round asks for, or else ends the attempt with one of its questions.
    async fn fill_in(
        &mut self,
        request: &mut CallToolRequestParams,
        round: &Value,
    ) -> Result<Option<CallEnd>, BoxError> {
        request.request_state = round["requestState"].as_str().map(String::from);
        request.input_responses = None;

        for (key, asked) in round["inputRequests"].as_object().into_iter().flatten() {
            if asked["method"] != "elicitation/create" || asked["params"]["mode"] == "url" {
                return Err(
                    self.failure("it asks for input that is no form, which is not supported")
                );
            }
            let form = Form::of(&asked["params"]);
            match self.response_to(&form) {
                Response::Given(response) => {
                    request
                        .input_responses
                        .get_or_insert_default()
                        .insert(key.clone(), response);
                }
                Response::Due(fault) => {
                    let round = Some(round.clone());
                    return Ok(Some(CallEnd::Asks(Asked { form, round }, fault)));
                }
            }
        }
        if request.input_responses.is_none() {
            sleep(ROUND_PAUSE).await;
        }
        Ok(None)
    }

    /// An answer counts only for the very question that it was given to.
    fn response_to(&mut self, form: &Form) -> Response {
        let mut fault = None;
        while let Some(at) = self
            .answers
            .iter()
            .position(|(asked, _)| asked.form == *form)
        {
            match form.response_to(self.answers.remove(at).1.as_deref()) {
                Ok(response) => return Response::Given(response),
                Err(why) => fault = Some(why),
            }
        }
        if may_ask(self.context) {
            Response::Due(fault)
        } else {
            Response::Given(form::cancelled())
        }
    }

    fn failure(&self, fault: &str) -> BoxError {
        let name = &self.link.server.name;
        format!(
            "the MCP server `{name}` failed: {}",
            self.link.secrets.hide(fault)
        )
        .into()
    }
}
