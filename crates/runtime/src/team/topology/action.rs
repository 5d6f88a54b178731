//! An action: a node that calls one tool, and no model.

use handoff_graph::Place;
use serde::Serialize;
use serde_json::{Value, json};

use super::composite::{Composite, Kind, Pattern, debug_by_name};
use crate::base::error::BoxError;
use crate::team::context::Context;
use crate::team::template::{ComputedValue, ValueTemplate};
use crate::team::tool::{CalledBy, DEFAULT_RESULT_BYTES, ToolConfig};

/// The longest result of an action, unless its tool has a limit of its own.
pub const MAX_ACTION_BYTES: usize = 4_000_000;

/// A call of one tool with no model. It has the hooks, approval, cost, journal and span of any call.
///
/// The answer is the tool's result, which has fields if it is JSON. If the tool fails, or a person rejects the call, the
/// node fails with [`StopKind::Tool`](crate::StopKind). A resume then calls a `repeatable` tool again, and asks a person
/// about any other.
#[derive(Clone)]
pub struct Action {
    pub(crate) tool: ToolConfig,
    pub(crate) arguments: ComputedValue,
    /// Where it is declared, if that is an orchestrator's step.
    pub(super) step: Option<Place>,
}

impl Action {
    /// A call of this tool, with no arguments so far.
    pub fn new(tool: impl Into<ToolConfig>) -> Self {
        let mut tool = tool.into();
        tool.called_by = CalledBy::Action;
        if tool.max_result_bytes == DEFAULT_RESULT_BYTES {
            tool.max_result_bytes = MAX_ACTION_BYTES;
        }
        Self {
            tool,
            arguments: ComputedValue::Template(ValueTemplate::new(json!({}))),
            step: None,
        }
    }

    /// Its arguments are what the closure gives. They are journaled, and an error fails the run.
    pub fn arguments<T: Serialize>(
        mut self,
        arguments: impl Fn(&Context) -> Result<T, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.arguments = ComputedValue::of_closure(arguments);
        self
    }

    /// Its arguments are this object, in which each string is a template. One that is a single expression, as in
    /// `{{ item.id }}`, gives that value with its type.
    pub fn arguments_template(mut self, arguments: Value) -> Self {
        self.arguments = ComputedValue::Template(ValueTemplate::new(arguments));
        self
    }
}

impl From<Action> for Composite {
    fn from(action: Action) -> Self {
        Self(Pattern::Plain(Kind::Action(Box::new(action)), Vec::new()))
    }
}

debug_by_name!(Action);

/// Whether the call with this context is an action's, whose result must be whole or else a failure.
pub fn is_action(context: &Context) -> bool {
    let graph = context.run.topology.graph();
    let node = graph.find(context.agent()).map(|id| graph.node(id));
    node.is_some_and(|node| node.data.action().is_some())
}
