//! Orchestrators, expert chains and chat chains, as a user declares them. `lower` turns them into the executing kinds.

use std::sync::Arc;

use super::action::Action;
use super::composite::{
    Child, Composite, DEFAULT_PASSES, Fan, FanShape, Member, OnError, Pattern, debug_by_name,
};
use crate::base::Name;
use crate::team::context::Context;
use crate::team::template::{Computed, Template};

/// Steps that are ordered by what their templates name. Independent ones run at once.
///
/// The answer is that of the last step that ran and that no other step built on.
#[derive(Clone)]
pub struct Orchestrator {
    pub(super) steps: Vec<Step>,
    pub(super) fan: Fan,
}

impl Orchestrator {
    /// A graph of these steps.
    pub fn new(steps: impl IntoIterator<Item = Step>) -> Self {
        Self {
            steps: steps.into_iter().collect(),
            fan: Fan {
                concurrency: None,
                on_error: OnError::Fail,
                shape: FanShape::Orchestrator,
            },
        }
    }

    /// The most steps that run at a time. There is no limit by default.
    pub fn concurrency(mut self, steps: usize) -> Self {
        self.fan.concurrency = Some(steps);
        self
    }

    /// What happens when a step fails. With [`OnError::Continue`], those that wait for it see an empty output, but an
    /// action that has no `when` is skipped.
    pub fn on_error(mut self, on_error: OnError) -> Self {
        self.fan.on_error = on_error;
        self
    }
}

/// One step of an [`Orchestrator`].
#[derive(Clone)]
pub struct Step {
    pub(super) name: Name,
    pub(super) work: Work,
    pub(super) member: Member,
    pub(super) after: Vec<String>,
}

/// What a step does.
#[derive(Clone)]
pub(super) enum Work {
    Agent(Child),
    Action(Box<Action>),
}

impl Step {
    /// A step that runs `agent` on the request. Templates know its output as `<name>.output`.
    pub fn new(name: &str, agent: impl Into<Child>) -> Self {
        Self::of(name, Work::Agent(agent.into()))
    }

    /// A step that calls a tool with no model, once the steps that its arguments name are done.
    pub fn action(name: &str, action: Action) -> Self {
        Self::of(name, Work::Action(Box::new(action)))
    }

    fn of(name: &str, work: Work) -> Self {
        Self {
            name: name.into(),
            work,
            member: Member::default(),
            after: Vec::new(),
        }
    }

    /// Runs the agent on what this template renders instead, once the steps that it names are done.
    pub fn input_template(mut self, template: &str) -> Self {
        self.member.input = Some(Template::new(template));
        self
    }

    /// Skips the step unless this holds. Name the steps that the closure reads with [`Step::after`].
    pub fn when(mut self, condition: impl Fn(&Context) -> bool + Send + Sync + 'static) -> Self {
        self.member.when = Some(Computed::Closure(Arc::new(condition)));
        self
    }

    /// Skips the step unless this template holds, once the steps that it names are done.
    pub fn when_template(mut self, template: &str) -> Self {
        self.member.when = Some(Computed::Template(Template::new(template)));
        self
    }

    /// Waits for a step that no template of this one names.
    pub fn after(mut self, step: impl Into<String>) -> Self {
        self.after.push(step.into());
        self
    }
}

/// Experts in order, each seeing the task and every earlier contribution, and then a synthesizer.
#[derive(Debug, Clone)]
pub struct Experts {
    pub(super) experts: Vec<Expert>,
    pub(super) synthesizer: Option<Child>,
}

impl Experts {
    /// A chain of these experts. They use the composite's model and tools.
    pub fn new(experts: impl IntoIterator<Item = Expert>) -> Self {
        Self {
            experts: experts.into_iter().collect(),
            synthesizer: None,
        }
    }

    /// Replaces the default synthesizer.
    pub fn synthesizer(self, agent: impl Into<Child>) -> Self {
        Self {
            synthesizer: Some(agent.into()),
            ..self
        }
    }
}

/// One of a chain of [`Experts`].
#[derive(Debug, Clone)]
pub struct Expert {
    pub(super) name: String,
    pub(super) specialty: String,
    pub(super) system_prompt: Option<String>,
}

impl Expert {
    /// An expert, whose name is unique in the topology.
    pub fn new(name: impl Into<String>, specialty: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            specialty: specialty.into(),
            system_prompt: None,
        }
    }

    /// Replaces the system message that is otherwise written from the specialty.
    pub fn system_prompt(self, prompt: impl Into<String>) -> Self {
        Self {
            system_prompt: Some(prompt.into()),
            ..self
        }
    }
}

/// Phases in order, in each of which two agents talk until an artefact is signed off. The last artefact is the answer.
#[derive(Debug, Clone)]
pub struct ChatChain(pub(super) Vec<Phase>);

impl ChatChain {
    /// A chain of these phases.
    pub fn new(phases: impl IntoIterator<Item = Phase>) -> Self {
        Self(phases.into_iter().collect())
    }
}

/// One phase of a [`ChatChain`]. It sees the request and its input artefacts, never an earlier phase's chat.
#[derive(Clone)]
pub struct Phase {
    pub(super) name: String,
    pub(super) instructor: Child,
    pub(super) assistant: Child,
    pub(super) inputs: Vec<String>,
    pub(super) output: Name,
    pub(super) done: Option<Computed<bool>>,
    pub(super) max_turns: u32,
}

impl Phase {
    /// A phase in which the instructor speaks first. Its artefact is the assistant's last message.
    pub fn new(name: &str, instructor: impl Into<Child>, assistant: impl Into<Child>) -> Self {
        Self {
            name: name.into(),
            instructor: instructor.into(),
            assistant: assistant.into(),
            inputs: Vec::new(),
            output: name.into(),
            done: None,
            max_turns: DEFAULT_PASSES,
        }
    }

    /// Adds an earlier phase's artefact to those that it reads. With none named, it reads the previous phase's.
    pub fn input(mut self, artefact: impl Into<String>) -> Self {
        self.inputs.push(artefact.into());
        self
    }

    /// Names its artefact, which by default has the phase's name.
    pub fn output(self, artefact: &str) -> Self {
        Self {
            output: artefact.into(),
            ..self
        }
    }

    /// It ends when this holds after an exchange, and not on the instructor's call of `sign_off`.
    pub fn done(self, done: impl Fn(&Context) -> bool + Send + Sync + 'static) -> Self {
        Self {
            done: Some(Computed::Closure(Arc::new(done))),
            ..self
        }
    }

    /// As [`Phase::done`], with a template.
    pub fn done_template(self, template: &str) -> Self {
        Self {
            done: Some(Computed::Template(Template::new(template))),
            ..self
        }
    }

    /// The most exchanges, ten by default. The one in which the instructor signs off counts.
    pub fn max_turns(self, exchanges: u32) -> Self {
        Self {
            max_turns: exchanges,
            ..self
        }
    }
}

impl From<Orchestrator> for Composite {
    fn from(pattern: Orchestrator) -> Self {
        Self(Pattern::Orchestrator(pattern))
    }
}

impl From<Experts> for Composite {
    fn from(pattern: Experts) -> Self {
        Self(Pattern::Experts(pattern))
    }
}

impl From<ChatChain> for Composite {
    fn from(pattern: ChatChain) -> Self {
        Self(Pattern::ChatChain(pattern))
    }
}

debug_by_name!(Orchestrator, Step, Phase);
