//! The team as one MCP tool.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::request::Parts;
use futures::FutureExt;
use handoff_runtime::internal::server::TraceHeaders;
use handoff_runtime::internal::shared::legal_name;
use handoff_runtime::{Request, RunStatus};
use handoff_store::StoredRun;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, InputRequiredResult, ListToolsResult,
    PaginatedRequestParams, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Map, Value, json};

use super::client::{Client, http_call};
use super::exchange::{Ending, Exchange, Loan, Parked, in_text};
use super::person;
use super::progress::Progress;
use super::traced::Served;
use super::{argument, introduction, result, tool};
use crate::failure::Failure;
use crate::job::Job;
use crate::pause::{Ask, Ticket, answer_to};
use crate::team::{Caller, Front, Team};

/// The name of the one request in a result that needs input.
const INPUT: &str = "input";

#[derive(Clone)]
pub(crate) struct TeamTool {
    team: Arc<Team>,
    parked: Parked,
}

impl TeamTool {
    pub(crate) fn of(team: Arc<Team>) -> Self {
        Self {
            team,
            parked: Parked::default(),
        }
    }

    fn name(&self) -> String {
        legal_name("", self.team.name(), false)
    }

    /// A trace in the request's `_meta` wins over one in its headers.
    fn caller(&self, context: &RequestContext<RoleServer>) -> Caller {
        let server = &self.team.server;
        let mut caller = match context.extensions.get::<Parts>() {
            Some(head) => server.caller_of(Front::Mcp, &head.headers),
            None => server.caller(Front::Mcp, |_| None),
        };
        let in_meta = TraceHeaders::read(|name| context.meta.0.0.get(name)?.as_str());
        if in_meta.parent.is_some() {
            caller.trace = in_meta;
        }
        caller
    }

    async fn carry_out(
        &self,
        call: &CallToolRequestParams,
        context: &RequestContext<RoleServer>,
        mut caller: Caller,
        progress: &Progress,
    ) -> Result<Ending, Failure> {
        let client = Client::of(context);
        let given = call
            .input_responses
            .as_ref()
            .and_then(|given| given.get(INPUT));
        let given = given.unwrap_or(&Value::Null);
        let state = call.request_state.as_deref();
        if let Some(exchange) = state.and_then(|state| self.parked.take(&caller, state, given)) {
            return exchange.finish(&client, progress, &self.parked).await;
        }

        let loan = Loan::of(&self.team, &mut caller, &client);
        let job = match state {
            None => self.start(call, &context.meta.0.0, &caller).await?,
            Some(state) => {
                let (run, ticket) = self.run_in(state, &caller).await?;
                let item = ticket.item_in(&run).ok_or_else(stale)?;
                let Some(reply) = person::reply_in(given, item, &caller.name) else {
                    return in_text(&self.team, run.report().ok_or_else(stale)?);
                };
                self.team
                    .answer_or_refuse(&caller, &run, vec![reply])
                    .await?
            }
        };
        let exchange = Exchange::new(self.team.clone(), caller, loan, job);
        exchange.finish(&client, progress, &self.parked).await
    }

    async fn run_in(&self, state: &str, caller: &Caller) -> Result<(StoredRun, Ticket), Failure> {
        let ticket = Ticket::read(state).ok_or_else(stale)?;
        let run = self.team.find(caller, &ticket.run).await?;
        Ok((run.ok_or_else(stale)?, ticket))
    }

    /// A new run, or more of the one that the call names or that its session is paused in.
    async fn start(
        &self,
        call: &CallToolRequestParams,
        meta: &Map<String, Value>,
        caller: &Caller,
    ) -> Result<Job, Failure> {
        let text =
            argument(call, "request").ok_or_else(|| Failure::invalid("give `request`, as text"))?;
        let session = argument(call, "session");
        if let Some(id) = argument(call, "run") {
            let unknown =
                || Failure::invalid("there is no such `run`; leave it out for a new request");
            let run = self.team.find(caller, id).await?.ok_or_else(unknown)?;
            return self.go_on(&run, text, caller).await;
        }
        if let Some(session) = session
            && let Some(run) = self.team.paused_in(caller, session).await?
        {
            return match self.team.server.next_ask(run.pending()) {
                Ask::Question(_) | Ask::Calls(_) => self.go_on(&run, text, caller).await,
                Ask::Approvals(_) | Ask::Operator => Err(Failure::invalid(format!(
                    "this session's last request has paused for an approval; first go on with it, by giving \"run\": \"{}\"",
                    run.summary().run_id()
                ))),
            };
        }

        let mut request = self.team.server.with_metadata(Request::new(text), meta)?;
        if let Some(session) = session {
            request = request.session(session);
        }
        self.team.begin(caller, request)
    }

    /// `text` is the reply, if the run asks for one in words.
    async fn go_on(&self, run: &StoredRun, text: &str, caller: &Caller) -> Result<Job, Failure> {
        let replies = match self.team.server.next_ask(run.pending()) {
            Ask::Question(item) => vec![answer_to(item, &caller.name, text)],
            Ask::Calls(items) => vec![answer_to(items[0], &caller.name, text)],
            Ask::Operator if is_past(run, text) => {
                return Err(Failure::invalid(
                    "that `run` awaits no reply; leave it out for a new request",
                ));
            }
            Ask::Approvals(_) | Ask::Operator => Vec::new(),
        };
        self.team.answer_or_refuse(caller, run, replies).await
    }
}

/// Whether a run is over, and `text` is neither its last reply again nor a call for what an approval has led to.
fn is_past(run: &StoredRun, text: &str) -> bool {
    let last = run.decisions().last().map(|(_, decision)| decision.text());
    run.summary().status() != RunStatus::Paused
        && !matches!(last, Some(None))
        && last != Some(Some(text))
}

fn stale() -> Failure {
    Failure::invalid(
        "this server does not have that `requestState`, or no longer; call the tool afresh",
    )
}

async fn cancellation(context: &RequestContext<RoleServer>) -> Failure {
    let apart = http_call(context)
        .map(|call| call.cancel.clone())
        .unwrap_or_default();
    tokio::select! {
        () = context.ct.cancelled() => {}
        () = apart.cancelled() => {}
    }
    Failure::new(
        StatusCode::CONFLICT,
        "cancelled",
        "the request was cancelled",
    )
}

fn needing(request: Value, state: String) -> Result<CallToolResponse, ErrorData> {
    let requests = serde_json::from_value(json!({INPUT: request})).map_err(|error| {
        ErrorData::internal_error(
            format!("what the run asks cannot be put to a client: {error}"),
            None,
        )
    })?;
    Ok(InputRequiredResult::new(Some(requests), Some(state)).into())
}

impl ServerHandler for TeamTool {
    fn get_info(&self) -> ServerConfig {
        introduction(self.team.name())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let _served = Served::of("tools/list", None, &mut self.caller(&context).trace);
        let properties = json!({
            "request": {"type": "string", "description": "What you need, in full."},
            "session": {"type": "string", "description": "A name of your choice. Calls with the same one are one conversation."},
            "run": {"type": "string", "description": "Only to go on with an earlier call, whose result has said to give this."},
        });
        let tool = tool(
            &self.name(),
            &self.team.description,
            properties,
            &["request"],
        );
        Ok(ListToolsResult::with_all_items(vec![tool]))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let mut caller = self.caller(&context);
        let name = self.name();
        if call.name != name {
            Served::of("tools/call", None, &mut caller.trace).error = Some("-32602");
            return Err(ErrorData::invalid_params(
                format!("the only tool is `{name}`"),
                None,
            ));
        }

        let mut served = Served::of("tools/call", Some(name), &mut caller.trace);
        let progress = Progress::of(&context);
        // Boxed, since its type is too deep for the compiler's default limit.
        let work = self.carry_out(&call, &context, caller, &progress).boxed();
        let ending = tokio::select! {
            ending = work => ending,
            failure = cancellation(&context) => Err(failure),
            never = progress.beat() => never,
        };
        match ending {
            Ok(Ending::Text(text)) => Ok(result(Ok(text))),
            Ok(Ending::Needs { request, state }) => needing(request, state),
            Err(failure) => {
                served.error = Some("tool_error");
                Ok(result(Err(failure.message)))
            }
        }
    }
}
