//! The kinds of node that execute, and the builders of sequences, parallels and loops. Other patterns are made of those.

use std::sync::Arc;

use super::action::Action;
use super::agent::Agent;
use super::map::{Map, MapRules};
use super::patterns::{ChatChain, Experts, Orchestrator, Phase};
use crate::base::Name;
use crate::conversation::transcript::Entry;
use crate::team::context::Context;
use crate::team::template::{Computed, Template};
use crate::team::tool::{CalledBy, ToolConfig};

pub(crate) const DEFAULT_PASSES: u32 = 10;

/// What a node does when it gets control.
#[derive(Clone, Default)]
pub(crate) enum Kind {
    #[default]
    Agent,
    /// With the word for the pattern that it was lowered from.
    Sequence(&'static str),
    Parallel(Fan),
    Loop(LoopRules),
    Map(Box<MapRules>),
    Action(Box<Action>),
    /// Another service answers, through this tool.
    Remote(Box<ToolConfig>),
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Fan {
    pub concurrency: Option<usize>,
    pub on_error: OnError,
    pub shape: FanShape,
}

/// The patterns that run children at once.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum FanShape {
    #[default]
    Panel,
    Orchestrator,
    Map,
}

#[derive(Clone)]
pub(crate) struct LoopRules {
    pub until: Option<Computed<bool>>,
    pub max: u32,
    pub on_max: OnMax,
    /// A phase of a chat chain: the first child instructs and signs off, and the second supplies the output.
    pub is_phase: bool,
}

impl Kind {
    pub(crate) fn word(&self) -> Option<&'static str> {
        match self {
            Self::Agent => None,
            Self::Remote(_) => Some("remote"),
            Self::Map(_) => Some("map"),
            Self::Action(_) => Some("action"),
            Self::Sequence(pattern) => Some(pattern),
            Self::Parallel(fan) => Some(if fan.shape == FanShape::Orchestrator {
                "orchestrator"
            } else {
                "parallel"
            }),
            Self::Loop(passes) => Some(if passes.is_phase { "phase" } else { "loop" }),
        }
    }

    pub(crate) fn is_phase(&self) -> bool {
        matches!(self, Self::Loop(passes) if passes.is_phase)
    }

    /// The most times that each child runs in one visit.
    pub(crate) fn passes(&self) -> u64 {
        match self {
            Self::Map(map) => map.max_items.into(),
            Self::Loop(passes) => passes.max.into(),
            _ => 1,
        }
    }
}

/// Which of its siblings' outputs a child is shown.
#[derive(Clone, Default)]
pub(crate) enum Sees {
    #[default]
    Previous,
    All,
    /// Those at these positions, under their labels.
    Artefacts(Vec<usize>),
}

/// How one child stands in its composite.
#[derive(Clone, Default)]
pub(crate) struct Member {
    /// A second name for its output: a step's, or an artefact's.
    pub label: Option<Name>,
    pub sees: Sees,
    /// What it is told about its role.
    pub note: Option<Entry>,
    /// Replaces the request.
    pub input: Option<Template>,
    /// It is skipped unless this holds.
    pub when: Option<Computed<bool>>,
    /// The positions of the siblings that it waits for.
    pub needs: Vec<usize>,
    /// How it stands in a run of release 93af803, if that missed a step which it reads.
    pub in_first_release: Option<Box<Member>>,
}

/// A composite's child: an [`Agent`], which joins the topology, or the name of one that is declared elsewhere.
#[derive(Debug, Clone)]
pub struct Child {
    pub(crate) name: Name,
    pub(crate) declared: Option<Box<Agent>>,
}

impl From<Agent> for Child {
    fn from(agent: Agent) -> Self {
        Self {
            name: agent.name.clone(),
            declared: Some(Box::new(agent)),
        }
    }
}

impl From<&str> for Child {
    fn from(name: &str) -> Self {
        Self {
            name: name.into(),
            declared: None,
        }
    }
}

impl From<String> for Child {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

/// Any pattern that [`Agent::runs`] takes.
#[derive(Clone)]
pub struct Composite(pub(crate) Pattern);

#[derive(Clone)]
pub(crate) enum Pattern {
    Plain(Kind, Vec<Child>),
    Orchestrator(Orchestrator),
    Experts(Experts),
    ChatChain(ChatChain),
    Phase(Box<Phase>),
    Map(Box<Map>),
}

fn children(children: impl IntoIterator<Item = impl Into<Child>>) -> Vec<Child> {
    children.into_iter().map(Into::into).collect()
}

/// Children in order. Each sees the request and the previous output, and the last one's output is the answer.
#[derive(Debug, Clone)]
pub struct Sequential(Vec<Child>);

impl Sequential {
    /// A sequence of these children.
    pub fn new(of: impl IntoIterator<Item = impl Into<Child>>) -> Self {
        Self(children(of))
    }
}

/// What a [`Parallel`], a [`Map`] or an [`Orchestrator`] does when a child fails. Finished work is kept either way.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// The other children are cancelled, and the run stops.
    #[default]
    Fail,
    /// The others carry on. The failed child's output is null, and a failed step counts as skipped.
    ///
    /// A limit of the run or of a pool still stops the run, and so does the failure of all of several children.
    Continue,
}

/// Children at once, on the same input, none seeing another. The answer maps their names to their outputs, in JSON.
#[derive(Clone)]
pub struct Parallel(Fan, Vec<Child>);

impl Parallel {
    /// A panel of these children.
    pub fn new(of: impl IntoIterator<Item = impl Into<Child>>) -> Self {
        Self(Fan::default(), children(of))
    }

    /// The most children that run at a time. There is no limit by default.
    pub fn concurrency(mut self, children: usize) -> Self {
        self.0.concurrency = Some(children);
        self
    }

    /// What happens when a child fails.
    pub fn on_error(mut self, on_error: OnError) -> Self {
        self.0.on_error = on_error;
        self
    }
}

/// What a [`Loop`] does when its passes are used up and its `until` does not hold.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnMax {
    /// The run stops with [`StopKind::Iterations`](crate::StopKind).
    #[default]
    Stop,
    /// The last output stands, and the report is marked degraded.
    Continue,
}

/// A sequence that repeats until a condition holds, a child calls `exit_loop`, or the passes are used up.
#[derive(Clone)]
pub struct Loop(LoopRules, Vec<Child>);

impl Loop {
    /// A loop of these children, for at most ten passes.
    pub fn new(of: impl IntoIterator<Item = impl Into<Child>>) -> Self {
        Self(
            LoopRules {
                until: None,
                max: DEFAULT_PASSES,
                on_max: OnMax::Stop,
                is_phase: false,
            },
            children(of),
        )
    }

    /// It ends when this holds after a pass.
    pub fn until(mut self, done: impl Fn(&Context) -> bool + Send + Sync + 'static) -> Self {
        self.0.until = Some(Computed::Closure(Arc::new(done)));
        self
    }

    /// As [`Loop::until`], with a template.
    pub fn until_template(mut self, template: &str) -> Self {
        self.0.until = Some(Computed::Template(Template::new(template)));
        self
    }

    /// The most passes. With no `until`, reaching it is a normal end.
    pub fn max_iterations(mut self, passes: u32) -> Self {
        self.0.max = passes;
        self
    }

    /// What happens when the passes are used up and `until` does not hold.
    pub fn on_max(mut self, on_max: OnMax) -> Self {
        self.0.on_max = on_max;
        self
    }
}

impl From<Sequential> for Composite {
    fn from(sequence: Sequential) -> Self {
        Self(Pattern::Plain(Kind::Sequence("sequential"), sequence.0))
    }
}

impl From<Parallel> for Composite {
    fn from(panel: Parallel) -> Self {
        Self(Pattern::Plain(Kind::Parallel(panel.0), panel.1))
    }
}

impl From<Loop> for Composite {
    fn from(repeated: Loop) -> Self {
        Self(Pattern::Plain(Kind::Loop(repeated.0), repeated.1))
    }
}

/// `Debug` by name alone, for builders that hold closures.
macro_rules! debug_by_name {
    ($($builder:ident),+) => {$(
        impl std::fmt::Debug for $builder {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($builder)).finish_non_exhaustive()
            }
        }
    )+};
}
pub(super) use debug_by_name;

debug_by_name!(Composite, Parallel, Loop);

/// A node that another service answers for. `tool` is called with the `parts` that the node is shown.
pub fn remote(tool: ToolConfig) -> Composite {
    Composite(Pattern::Plain(
        Kind::Remote(Box::new(ToolConfig {
            called_by: CalledBy::Remote,
            ..tool
        })),
        Vec::new(),
    ))
}
