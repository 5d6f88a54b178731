//! An edge as a user declares it.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde_json::Value;

use crate::base::schema::{Schema, as_arguments, schema_of};
use crate::conversation::policy::ContextPolicy;
use crate::conversation::transcript::Entry;
use crate::team::approval::Approval;
use crate::team::context::Context;
use crate::team::template::{Computed, Template};

pub(crate) type Filter = Arc<dyn Fn(Vec<Entry>) -> Vec<Entry> + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Rules {
    pub context: ContextPolicy,
    pub filter: Option<Filter>,
    pub payload: Option<Schema>,
    pub when: Option<Computed<bool>>,
    pub max: Option<u32>,
    pub approval: Option<Approval>,
    /// Only a tool or a hook takes it.
    pub is_for_code: bool,
}

impl Rules {
    /// Whether the target is shown the whole transcript.
    pub(crate) fn is_plain(&self) -> bool {
        self.context == ContextPolicy::Full && self.filter.is_none()
    }
}

/// A permission to pass control to another agent. A name converts into the plainest one.
#[derive(Clone)]
pub struct Edge {
    pub(crate) to: String,
    pub(crate) description: Option<Arc<str>>,
    pub(crate) returns: bool,
    pub(crate) rules: Rules,
}

impl Edge {
    /// An edge to the agent of this name.
    pub fn to(agent: impl Into<String>) -> Self {
        Self {
            to: agent.into(),
            description: None,
            returns: false,
            rules: Rules::default(),
        }
    }

    /// Replaces the target's description for this one source.
    pub fn description(self, description: impl AsRef<str>) -> Self {
        Self {
            description: Some(description.as_ref().into()),
            ..self
        }
    }

    /// Makes it a delegation: the target's answer comes back to the source as a tool result.
    pub fn returns(self) -> Self {
        Self {
            returns: true,
            ..self
        }
    }

    /// Makes it a delegation that no model is offered. Only [`Context::delegate`] takes it.
    pub fn for_code(mut self) -> Self {
        self.rules.is_for_code = true;
        self.returns()
    }

    /// How much of the conversation the target is shown.
    pub fn context(mut self, policy: ContextPolicy) -> Self {
        self.rules.context = policy;
        self
    }

    /// Chooses the entries that the target may be shown. It always runs before the context policy.
    ///
    /// The stored history stays as it is, and a tool call cannot be parted from its result.
    pub fn filter(
        mut self,
        filter: impl Fn(Vec<Entry>) -> Vec<Entry> + Send + Sync + 'static,
    ) -> Self {
        self.rules.filter = Some(Arc::new(filter));
        self
    }

    /// The transfer's arguments must be a `T`. The target is shown them, and [`Context::payload`] gives them.
    pub fn payload<T: JsonSchema>(self) -> Self {
        self.payload_schema(schema_of::<T>())
    }

    /// The transfer's arguments must meet this JSON Schema of an object.
    pub fn payload_schema(mut self, schema: Value) -> Self {
        self.rules.payload = Some(Schema::new(as_arguments(schema)));
        self
    }

    /// The edge is open only while this holds. It is asked before each of the source's model calls.
    pub fn when(mut self, guard: impl Fn(&Context) -> bool + Send + Sync + 'static) -> Self {
        self.rules.when = Some(Computed::Closure(Arc::new(guard)));
        self
    }

    /// As [`Edge::when`], with a template.
    pub fn when_template(mut self, template: &str) -> Self {
        self.rules.when = Some(Computed::Template(Template::new(template)));
        self
    }

    /// Taking the edge pauses the run until a person has decided. It needs a store.
    pub fn approval(mut self) -> Self {
        self.rules.approval = Some(Approval::Always);
        self
    }

    /// As [`Self::approval`], only where `is_needed` says so of the call's arguments.
    pub fn approval_when(
        mut self,
        is_needed: impl Fn(&Context, &Value) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.rules.approval = Some(Approval::Closure(Arc::new(is_needed)));
        self
    }

    /// As [`Self::approval_when`], with a template that sees `arguments`. If it fails, approval is needed.
    pub fn approval_template(mut self, template: &str) -> Self {
        self.rules.approval = Some(Approval::Template(Template::new(template)));
        self
    }

    /// The edge closes after this many uses in one run.
    pub fn max(mut self, uses: u32) -> Self {
        self.rules.max = Some(uses);
        self
    }
}

impl From<&str> for Edge {
    fn from(agent: &str) -> Self {
        Self::to(agent)
    }
}

impl From<String> for Edge {
    fn from(agent: String) -> Self {
        Self::to(agent)
    }
}

impl fmt::Debug for Edge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Edge")
            .field("to", &self.to)
            .field("returns", &self.returns)
            .finish_non_exhaustive()
    }
}
