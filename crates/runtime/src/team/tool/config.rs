//! A tool with the settings that it is called with.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use serde_json::Value;

use super::{Binding, Tool, ToolOutput, ToolSpec};
use crate::base::approval::PendingKind;
use crate::base::error::{BoxError, SetupError};
use crate::base::money::Usd;
use crate::base::schema::Schema;
use crate::team::approval::Approval;
use crate::team::context::Context;
use crate::team::state::Assignments;
use crate::team::template::{STATE, Template, ValueTemplate};

pub(crate) const DEFAULT_RESULT_BYTES: usize = 128 * 1024;

/// Who calls a tool, and so what its failure does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CalledBy {
    /// A model or a template, which is told of the failure.
    Agent,
    /// The node of a remote agent. The run fails, and a resume calls again.
    Remote,
    /// The run fails. A resume calls again if that is safe, or a person says so.
    Action,
}

/// A tool with the settings that it is called with. Any [`Tool`] converts into one, and clones share the tool.
#[derive(Clone)]
pub struct ToolConfig {
    pub(crate) tool: Arc<dyn DynTool>,
    /// This and the schema are without the arguments that are bound.
    pub(crate) spec: ToolSpec,
    pub(crate) schema: Schema,
    pub(crate) binding: Option<Arc<Binding>>,
    pub(crate) timeout: Duration,
    pub(crate) max_result_bytes: usize,
    pub(crate) is_repeatable: bool,
    /// A provider's own tool of this name takes its place, for this many uses in one call.
    pub(crate) hosted_uses: Option<u32>,
    pub(crate) is_skill: bool,
    pub(crate) definition: Option<Arc<str>>,
    /// What its maker says of how to use it, which goes after the agent's instructions.
    pub(crate) guidance: Option<Arc<str>>,
    pub(crate) called_by: CalledBy,
    pub(crate) approval: Option<Approval>,
    /// The run pauses for its result, with an item of this kind.
    pub(crate) awaits: Option<PendingKind>,
    pub(crate) cost: Option<Usd>,
    pub(crate) is_ordered: bool,
    pub(crate) sets: Assignments,
}

impl ToolConfig {
    /// A tool with the default settings.
    pub fn new(tool: impl Tool) -> Self {
        let spec = tool.spec();
        Self {
            tool: Arc::new(tool),
            schema: Schema::new(spec.parameters().clone()),
            spec,
            timeout: Duration::from_secs(300),
            max_result_bytes: DEFAULT_RESULT_BYTES,
            is_repeatable: false,
            hosted_uses: None,
            is_skill: false,
            definition: None,
            guidance: None,
            called_by: CalledBy::Agent,
            binding: None,
            approval: None,
            awaits: None,
            cost: None,
            is_ordered: false,
            sets: Assignments::default(),
        }
    }

    /// The most uses of a provider's own tool in its place. One whose calls we must see always runs itself.
    pub(crate) fn hostable(&self) -> Option<u32> {
        let must_run_here = self.approval.is_some()
            || !self.sets.is_empty()
            || self.cost.is_some()
            || self.binding.is_some();
        if must_run_here {
            None
        } else {
            self.hosted_uses
        }
    }

    /// Whether it is the same tool, whatever its settings.
    pub(crate) fn is_copy_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.tool, &other.tool)
    }

    /// What its caller must change for these arguments to fit. Those that are bound do not count.
    pub(crate) fn check(&self, arguments: &Value) -> Result<(), String> {
        match &self.binding {
            Some(binding) => self.schema.check(&binding.open_part(arguments)),
            None => self.schema.check(arguments),
        }
    }

    /// What a run may wait for when it is called, in words.
    pub(crate) fn pauses_for(&self) -> Option<&'static str> {
        let approval = self.approval.as_ref().map(|_| "approval");
        approval.or(self.awaits.as_ref().map(|_| "an answer"))
    }

    /// What the model is told about it.
    pub fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    /// When the model is told that a call took too long: after five minutes by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Where a result is cut, with a mark: at 128 KiB by default. For an [`Action`](crate::Action) a longer one is a failure,
    /// and the default is 4 MB.
    pub fn max_result_bytes(self, max_result_bytes: usize) -> Self {
        Self {
            max_result_bytes,
            ..self
        }
    }

    /// Whether a call is safe to make again when nobody knows if it took effect, as after a crash. By default it is not.
    pub fn repeatable(self, is_repeatable: bool) -> Self {
        Self {
            is_repeatable,
            ..self
        }
    }

    /// What one call costs. That is held in every budget before the call begins, and charged however it ends.
    pub fn cost(self, cost: Usd) -> Self {
        Self {
            cost: (cost > Usd::ZERO).then_some(cost),
            ..self
        }
    }

    /// Whether a call keeps its place in a reply: it starts after the calls before it, and ends before those after it.
    ///
    /// By default a reply's calls run at once, each on its own copy of the state.
    pub fn ordered(self, is_ordered: bool) -> Self {
        Self { is_ordered, ..self }
    }

    /// Sets the state of this name after each call that succeeds, as [`Agent::set`](crate::Agent::set) does after an
    /// answer. The templates see the call's `arguments` and its `result`, which has fields if it is JSON.
    ///
    /// A template that reads the state, as for a running total, makes the tool [`ordered`](Self::ordered).
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.sets.add(name, value.into());
        self.is_ordered |= self.sets.templates().any(|template| template.reads(STATE));
        self
    }

    /// Takes this argument from the run, as in `bind("customer", "{{ owner }}")`. The model is not shown it, and neither
    /// the model nor a person who approves the call can set it. It is journaled, so it must not be a key.
    ///
    /// Each string in `value` is a template, as for [`Self::set`]. One that reads the state makes the tool
    /// [`ordered`](Self::ordered).
    pub fn bind(mut self, name: &str, value: impl Into<Value>) -> Self {
        let mut binding = match self.binding {
            Some(binding) => Arc::unwrap_or_clone(binding),
            None => Binding {
                values: Vec::new(),
                whole: self.schema,
            },
        };
        binding.values.retain(|(bound, _)| bound != name);
        binding
            .values
            .push((name.into(), ValueTemplate::new(value.into())));
        self.is_ordered |= binding.templates().any(|template| template.reads(STATE));

        self.spec = ToolSpec::new(
            self.spec.name(),
            self.spec.description(),
            binding.open_schema(),
        );
        self.schema = Schema::new(self.spec.parameters().clone());
        self.binding = Some(Arc::new(binding));
        self
    }

    /// Each call pauses the run until a person has decided. It needs a store.
    pub fn approval(mut self) -> Self {
        self.approval = Some(Approval::Always);
        self
    }

    /// As [`Self::approval`], only where `is_needed` says so of the call's arguments.
    pub fn approval_when(
        mut self,
        is_needed: impl Fn(&Context, &Value) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.approval = Some(Approval::Closure(Arc::new(is_needed)));
        self
    }

    /// As [`Self::approval_when`], with a template that sees `arguments`. If it fails, approval is needed.
    pub fn approval_template(mut self, template: &str) -> Self {
        self.approval = Some(Approval::Template(Template::new(template)));
        self
    }

    /// On a model whose provider hosts a tool of this name, that one is used instead, at most this often in one call.
    ///
    /// Each call then holds an allowance for that many uses. With `None`, this tool always runs itself.
    pub fn hosted(self, max_uses: Option<u32>) -> Self {
        Self {
            hosted_uses: max_uses.filter(|&uses| uses > 0),
            ..self
        }
    }
}

/// The names of all the arguments that the tool declares, bound or not.
pub fn arguments_of(tool: &ToolConfig) -> Vec<String> {
    let schema = tool
        .binding
        .as_ref()
        .map_or(&tool.schema, |binding| &binding.whole);
    let properties = schema.json["properties"].as_object().into_iter().flatten();
    properties.map(|(name, _)| name.clone()).collect()
}

/// Binds approvals of a tool to this digest of what it does.
pub fn defined_as(tool: ToolConfig, definition: &str) -> ToolConfig {
    ToolConfig {
        definition: Some(definition.into()),
        ..tool
    }
}

/// Adds this to the system message of each agent that has the tool.
pub fn with_guidance(tool: ToolConfig, guidance: Option<Arc<str>>) -> ToolConfig {
    ToolConfig { guidance, ..tool }
}

impl<T: Tool> From<T> for ToolConfig {
    fn from(tool: T) -> Self {
        Self::new(tool)
    }
}

impl fmt::Debug for ToolConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ToolConfig({})", self.spec.name())
    }
}

/// [`Tool`] with boxed futures, so that users can write `async fn` and an agent can mix tools.
pub(crate) trait DynTool: Send + Sync {
    fn call(
        &self,
        context: Context,
        arguments: Value,
    ) -> BoxFuture<'_, Result<ToolOutput, BoxError>>;
    fn ready(&self) -> Result<(), SetupError>;
    fn shut_down(&self) -> BoxFuture<'_, ()>;
}

impl<T: Tool> DynTool for T {
    fn call(
        &self,
        context: Context,
        arguments: Value,
    ) -> BoxFuture<'_, Result<ToolOutput, BoxError>> {
        // Nothing of the tool runs before the future is polled, where a panic is caught.
        Box::pin(async move { Tool::call(self, context, arguments).await })
    }

    fn ready(&self) -> Result<(), SetupError> {
        Tool::ready(self)
    }

    fn shut_down(&self) -> BoxFuture<'_, ()> {
        Box::pin(Tool::shut_down(self))
    }
}
