//! Checks on what goes into a whole team, and on what comes out of it.

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;

use super::context::Context;
use super::template::{Computed, Template};
use super::topology::Guard;
use crate::base::error::BoxError;
use crate::base::stop::StopDetail;

/// A check on each request to a team, or on each answer from it. One that blocks ends the run as
/// [`StopKind::Guard`](crate::StopKind).
#[derive(Clone)]
pub struct Guardrail {
    pub(crate) check: Check,
    pub(crate) message: Option<String>,
}

#[derive(Clone)]
pub(crate) enum Check {
    Closure(Guard),
    Agent { name: String, block: Computed<bool> },
}

impl Guardrail {
    /// A closure that is given the text, and blocks it with an error.
    ///
    /// The error's words go to the team's caller, unless [`Guardrail::message`] takes their place.
    pub fn new<Fut>(check: impl Fn(Context, String) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        Self::of(Check::Closure(Arc::new(move |context, text| {
            check(context, text).boxed()
        })))
    }

    /// An agent of the topology, which is shown the text alone. `block` finds its answer in [`Context::output`].
    pub fn agent(name: &str, block: impl Fn(&Context) -> bool + Send + Sync + 'static) -> Self {
        Self::of(Check::Agent {
            name: name.into(),
            block: Computed::Closure(Arc::new(block)),
        })
    }

    /// As [`Guardrail::agent`], with a template that sees the agent's `output`.
    pub fn agent_template(name: &str, block: &str) -> Self {
        Self::of(Check::Agent {
            name: name.into(),
            block: Computed::Template(Template::new(block)),
        })
    }

    /// What the team's caller is told when it blocks.
    pub fn message(self, message: impl Into<String>) -> Self {
        Self {
            message: Some(message.into()),
            ..self
        }
    }

    fn of(check: Check) -> Self {
        Self {
            check,
            message: None,
        }
    }

    pub(crate) fn agent_name(&self) -> Option<&str> {
        match &self.check {
            Check::Agent { name, .. } => Some(name),
            Check::Closure(_) => None,
        }
    }
}

impl fmt::Debug for Guardrail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Guardrail({})", self.agent_name().unwrap_or("closure"))
    }
}

/// Which way the text is going.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Input,
    Output,
}

impl Side {
    pub(crate) const BOTH: [Self; 2] = [Self::Input, Self::Output];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::Output => "output",
        }
    }

    pub(crate) fn detail(self) -> StopDetail {
        match self {
            Self::Input => StopDetail::InputBlocked,
            Self::Output => StopDetail::OutputBlocked,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Guardrails {
    pub input: Vec<Guardrail>,
    pub output: Vec<Guardrail>,
}

impl Guardrails {
    pub(crate) fn on(&self, side: Side) -> &[Guardrail] {
        match side {
            Side::Input => &self.input,
            Side::Output => &self.output,
        }
    }

    /// The agent of each that has one, as often as it is named.
    pub(crate) fn agents(&self) -> impl Iterator<Item = &str> {
        self.input
            .iter()
            .chain(&self.output)
            .filter_map(Guardrail::agent_name)
    }
}
