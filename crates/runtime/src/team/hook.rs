//! An application's own code around model calls, tool calls and handoffs.

use futures::future::BoxFuture;
use serde_json::Value;

use super::context::Context;
use super::tool::ToolOutput;
use crate::base::error::BoxError;
use crate::model::{ModelRequest, Reply};

/// Code that runs around model calls, tool calls and handoffs. Each method does nothing by default.
///
/// Set one with [`RuntimeBuilder::hook`](crate::RuntimeBuilder::hook) or [`Agent::hook`](crate::Agent::hook). The
/// runtime's come first before a call, and last after it. A hook can change the state and make sub-calls. What it did is
/// journaled, so a resume asks it again only if the run was cut off before its next write. An error fails the run.
#[allow(unused_variables, reason = "the names are for the reader")]
pub trait Hook: Send + Sync + 'static {
    /// Changes what a model is sent, before that is held or counted. The conversation itself stays as it is.
    ///
    /// A reply answers in the model's place, for free, and only the hooks before this one see it. Summaries and
    /// guardrails come through here, and so does a request on its way to an embedding service, where no reply is used.
    fn before_model(
        &self,
        context: &Context,
        request: &mut ModelRequest,
    ) -> impl Future<Output = Result<Option<Reply>, BoxError>> + Send {
        async { Ok(None) }
    }

    /// Changes a whole reply before anything uses it. `request` is as it was sent.
    fn after_model(
        &self,
        context: &Context,
        request: &ModelRequest,
        reply: &mut Reply,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }

    /// Changes a call's arguments, before their check against the schema and any approval.
    ///
    /// An output answers in the tool's place. To refuse the call, give one that has [`failed`](ToolOutput::failed).
    fn before_tool(
        &self,
        context: &Context,
        tool: &str,
        arguments: &mut Value,
    ) -> impl Future<Output = Result<Option<ToolOutput>, BoxError>> + Send {
        async { Ok(None) }
    }

    /// Changes a tool's output, or a person's answer, before the model is told.
    fn after_tool(
        &self,
        context: &Context,
        tool: &str,
        arguments: &Value,
        output: &mut ToolOutput,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }

    /// Control has come along an edge `from` an agent to [`Context::agent`], with any [`Context::payload`].
    ///
    /// An agent's hook hears of the handoffs from it and of those to it.
    fn on_handoff(
        &self,
        context: &Context,
        from: &str,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }

    /// Whether text may be streamed before [`Hook::after_model`] has seen it. By default it is shown only afterwards.
    fn lets_text_stream(&self) -> bool {
        false
    }
}

type Outcome<'a, T> = BoxFuture<'a, Result<T, BoxError>>;

/// [`Hook`] with boxed futures, so that users can write `async fn` and a runtime can mix hooks.
pub(crate) trait DynHook: Send + Sync {
    fn before_model<'a>(
        &'a self,
        context: &'a Context,
        request: &'a mut ModelRequest,
    ) -> Outcome<'a, Option<Reply>>;
    fn after_model<'a>(
        &'a self,
        context: &'a Context,
        request: &'a ModelRequest,
        reply: &'a mut Reply,
    ) -> Outcome<'a, ()>;
    fn before_tool<'a>(
        &'a self,
        context: &'a Context,
        tool: &'a str,
        arguments: &'a mut Value,
    ) -> Outcome<'a, Option<ToolOutput>>;
    fn after_tool<'a>(
        &'a self,
        context: &'a Context,
        tool: &'a str,
        arguments: &'a Value,
        output: &'a mut ToolOutput,
    ) -> Outcome<'a, ()>;
    fn on_handoff<'a>(&'a self, context: &'a Context, from: &'a str) -> Outcome<'a, ()>;
    fn lets_text_stream(&self) -> bool;
}

impl<H: Hook> DynHook for H {
    fn before_model<'a>(
        &'a self,
        context: &'a Context,
        request: &'a mut ModelRequest,
    ) -> Outcome<'a, Option<Reply>> {
        Box::pin(Hook::before_model(self, context, request))
    }

    fn after_model<'a>(
        &'a self,
        context: &'a Context,
        request: &'a ModelRequest,
        reply: &'a mut Reply,
    ) -> Outcome<'a, ()> {
        Box::pin(Hook::after_model(self, context, request, reply))
    }

    fn before_tool<'a>(
        &'a self,
        context: &'a Context,
        tool: &'a str,
        arguments: &'a mut Value,
    ) -> Outcome<'a, Option<ToolOutput>> {
        Box::pin(Hook::before_tool(self, context, tool, arguments))
    }

    fn after_tool<'a>(
        &'a self,
        context: &'a Context,
        tool: &'a str,
        arguments: &'a Value,
        output: &'a mut ToolOutput,
    ) -> Outcome<'a, ()> {
        Box::pin(Hook::after_tool(self, context, tool, arguments, output))
    }

    fn on_handoff<'a>(&'a self, context: &'a Context, from: &'a str) -> Outcome<'a, ()> {
        Box::pin(Hook::on_handoff(self, context, from))
    }

    fn lets_text_stream(&self) -> bool {
        Hook::lets_text_stream(self)
    }
}

pub(crate) type Hooks = Vec<std::sync::Arc<dyn DynHook>>;
