//! What a run is asked.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use crate::base::Name;
use crate::base::amount::Caps;
use crate::base::content::Part;
use crate::budget::limits::Limits;
use crate::conversation::history::History;
use crate::journal::backend::DrivenBy;
use crate::journal::{ForkPoint, OnChange, Submission};
use crate::model::ModelConfig;
use crate::observe::TraceHeaders;
use crate::plan::DEFAULT_ALIAS;
use crate::team::context::Deps;

/// What a run is asked. A string converts into the simplest one.
#[derive(Clone, Default)]
pub struct Request {
    pub(super) submission: Submission,
    pub(super) run_id: Option<Name>,
    pub(super) deps: Deps,
    pub(super) models: IndexMap<String, ModelConfig>,
    pub(super) trace: TraceHeaders,
    pub(super) is_probe: bool,
    pub(super) keeps_caps: bool,
}

impl Request {
    /// A request of this text.
    pub fn new(text: impl AsRef<str>) -> Self {
        Self::default().part(Part::text(text))
    }

    /// Adds text, an image or a document.
    pub fn part(mut self, part: Part) -> Self {
        self.submission.parts.push(part);
        self
    }

    /// Continues a conversation, with the agent that was active in it.
    pub fn history(mut self, history: History) -> Self {
        self.submission.history = history;
        self
    }

    /// Starts at this agent, whichever was active.
    pub fn start_at(mut self, agent: impl Into<String>) -> Self {
        self.submission.start_at = Some(agent.into());
        self
    }

    /// Sets a variable for templates, guards and tools. A model sees it only if one of them shows it.
    pub fn var(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.submission.vars.insert(name.into(), value.into());
        self
    }

    /// Adds a dependency, such as a database pool, that [`Context::dep`](crate::Context::dep) finds by its type.
    pub fn dep<T: Send + Sync + 'static>(mut self, dep: T) -> Self {
        self.deps.insert(TypeId::of::<T>(), Arc::new(dep));
        self
    }

    /// Replaces the runtime's default model for this run, as with one that has a tenant's own key.
    ///
    /// No store keeps it, so a resume must bring it again with [`Resume::model`]. The run never goes on without.
    pub fn model(self, model: impl Into<ModelConfig>) -> Self {
        self.alias(DEFAULT_ALIAS, model)
    }

    /// The same for another of the runtime's aliases, or for a new one that a model of this request falls back on.
    pub fn alias(mut self, alias: impl Into<String>, model: impl Into<ModelConfig>) -> Self {
        let alias = alias.into();
        self.submission.own_models.insert(alias.clone());
        self.models.insert(alias, model.into());
        self
    }

    /// Says who the run is for. A pool that is kept by owner charges this one.
    pub fn owner(mut self, owner: &str) -> Self {
        self.submission.owner = Some(owner.into());
        self
    }

    /// Adds a label, which goes on the run's span.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.submission.labels.insert(name.into(), value.into());
        self
    }

    /// Adds limits and pools. They tighten the runtime's and never loosen them.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.submission.named_caps = limits.caps;
        self.submission.limits = self.submission.limits.tightened(&limits);
        self
    }

    /// Makes it the next turn of a conversation that the store keeps under this name, for this owner alone.
    pub fn session(mut self, name: &str) -> Self {
        self.submission.session = Some(name.into());
        self
    }

    /// Continues another service's trace, from its W3C `traceparent` header.
    pub fn traceparent(mut self, header: &str) -> Self {
        self.trace.parent = Some(header.into());
        self
    }

    /// Has the answer be JSON that meets this schema, whichever agent gives it.
    ///
    /// An answer that no model wrote to this schema, such as a template's, is restated, in up to three more calls.
    pub fn output_schema(mut self, schema: Value) -> Self {
        self.submission.answer.schema = Some(schema);
        self
    }

    /// Caps each model call that may write the answer. Text that is cut there is still the answer, and
    /// [`Report::degraded`](crate::Report::degraded) has [`StopKind::Length`](crate::StopKind).
    pub fn max_output_tokens(mut self, tokens: u64) -> Self {
        self.submission.answer.max_tokens = Some(tokens.max(1));
        self
    }

    /// Starts at the depth that a calling service had reached, so that services cannot pass a request round for ever.
    pub fn depth(mut self, depth: u32) -> Self {
        self.submission.depth = depth;
        self
    }

    /// Replaces the run's id, which is a new UUID by default.
    ///
    /// With a store, the same request under the same id goes on with that run, so it is never paid for twice.
    pub fn run_id(self, id: &str) -> Self {
        Self {
            run_id: Some(id.into()),
            ..self
        }
    }
}

/// A request that ends, as cancelled, once its entry has chosen an edge.
pub fn probe(request: Request) -> Request {
    Request {
        is_probe: true,
        ..request
    }
}

/// The same request as a case of an evaluation. A learned router neither learns from it nor checks itself on it.
pub fn as_trial(mut request: Request) -> Request {
    request.submission.is_trial = true;
    request
}

/// The same request, whose answer is restated in this schema if it can be, and else stands as it is.
pub fn preferring_schema(request: Request, schema: Value) -> Request {
    let mut request = request.output_schema(schema);
    request.submission.answer.is_schema_optional = true;
    request
}

/// The same request as a turn of this session. Its history counts only if the session is new.
pub fn seeding_session(request: Request, session: &str) -> Request {
    let mut request = request.session(session);
    request.submission.seeds_session = true;
    request
}

/// The same request, with the id that its caller knows it by.
pub fn with_message_id(mut request: Request, id: &str) -> Request {
    request.submission.message_id = Some(id.into());
    request
}

/// The same request, in its caller's trace.
pub fn in_trace(request: Request, trace: TraceHeaders) -> Request {
    Request { trace, ..request }
}

/// The same resume, in its caller's trace.
pub fn resumed_in_trace(resume: Resume, trace: TraceHeaders) -> Resume {
    Resume(in_trace(resume.0, trace))
}

/// The same request, from one who is not its caller.
pub fn submitted_by(mut request: Request, driven_by: DrivenBy) -> Request {
    request.submission.driven_by = driven_by;
    request
}

/// The same resume, from one who is not the run's caller.
pub fn resumed_by(resume: Resume, driven_by: DrivenBy) -> Resume {
    Resume(submitted_by(resume.0, driven_by))
}

/// If the run is stored, flags have now set these of its caps, in place of any raise.
pub fn with_flag_caps(mut request: Request, caps: Caps) -> Request {
    request.submission.named_caps = caps;
    request
}

/// The same for a resume.
pub fn resumed_with_flag_caps(resume: Resume, caps: Caps) -> Resume {
    Resume(with_flag_caps(resume.0, caps))
}

/// On a cluster, the run keeps the caps that it was submitted with, in place of this submitter's.
pub fn keeping_caps(mut resume: Resume) -> Resume {
    resume.0.keeps_caps = true;
    resume
}

/// A stored run to go on with. Its id converts into the simplest one.
#[derive(Debug, Clone)]
pub struct Resume(pub(super) Request);

impl Resume {
    /// The run of this id.
    pub fn new(run_id: &str) -> Self {
        Self(Request::default().run_id(run_id))
    }

    /// Gives a dependency again, since a store cannot keep one.
    pub fn dep<T: Send + Sync + 'static>(self, dep: T) -> Self {
        Self(self.0.dep(dep))
    }

    /// Gives the request's own default model again, as [`Request::model`] did. Its key may be a new one.
    pub fn model(self, model: impl Into<ModelConfig>) -> Self {
        Self(self.0.model(model))
    }

    /// The same for what [`Request::alias`] gave.
    pub fn alias(self, alias: impl Into<String>, model: impl Into<ModelConfig>) -> Self {
        Self(self.0.alias(alias, model))
    }

    /// What to do if the topology has changed, in place of what the runtime says. A pin holds for later resumes too.
    pub fn on_change(mut self, on_change: OnChange) -> Self {
        self.0.submission.on_change = Some(on_change);
        self
    }

    /// Sets a variable for this resume and later ones. If that changes what the run has done so far, [`OnChange`] applies.
    pub fn var(self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        Self(self.0.var(name, value))
    }

    /// The run is found only if it is this owner's.
    pub fn owner(self, owner: &str) -> Self {
        Self(self.0.owner(owner))
    }

    /// Continues this trace, in place of the one that the run began in.
    pub fn traceparent(self, header: &str) -> Self {
        Self(self.0.traceparent(header))
    }

    /// Replaces each of the request's own limits that these set, and each of its pools by one of the same name.
    ///
    /// The runtime's limits still hold. To raise one of those, use [`Resume::raise_caps`] or
    /// [`Pool::set_caps`](crate::Pool::set_caps).
    pub fn limits(self, limits: Limits) -> Self {
        Self(self.0.limits(limits))
    }

    /// Raises the run's own caps to these, whether its request or the runtime set them. It lowers none.
    ///
    /// They are stored with the run, and hold for its later resumes and its forks, in any process, until
    /// [`Resume::limits`] names the same cap. The caps of agents and of pools stay as they are.
    pub fn raise_caps(mut self, caps: Caps) -> Self {
        self.0.submission.raise = caps;
        self
    }
}

/// A new run that has a stored one's past, up to some visit.
#[derive(Debug, Clone)]
pub struct Fork(pub(super) Request);

impl Fork {
    /// It keeps the visits before the `at`th, counted from 1 as in [`Report::path`](crate::Report::path).
    ///
    /// What a [`Resume`] sets, such as limits, variables or a model, is set for the fork.
    pub fn new(run: impl Into<Resume>, at: usize) -> Self {
        let mut request = run.into().0;
        let run_id = request.run_id.take().as_deref().unwrap_or_default().into();
        request.submission.fork_point = Some(ForkPoint { run_id, at });
        Self(request)
    }

    /// Replaces its id, which is a new UUID by default. The same fork under the same id goes on with that run.
    pub fn run_id(self, id: &str) -> Self {
        Self(self.0.run_id(id))
    }
}

impl From<&str> for Resume {
    fn from(run_id: &str) -> Self {
        Self::new(run_id)
    }
}

impl From<String> for Resume {
    fn from(run_id: String) -> Self {
        Self::new(&run_id)
    }
}

impl From<&String> for Resume {
    fn from(run_id: &String) -> Self {
        Self::new(run_id)
    }
}

impl From<&str> for Request {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Request {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

impl From<&String> for Request {
    fn from(text: &String) -> Self {
        Self::new(text)
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("parts", &self.submission.parts)
            .field("owner", &self.submission.owner)
            .finish_non_exhaustive()
    }
}
