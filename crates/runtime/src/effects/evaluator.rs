//! Working out what a topology leaves until it runs: conditions, templates, instructions and guards.
//!
//! Each takes one step, and a template one more for each skill that it calls. A closure's outcome is recorded. A template
//! is rendered again on a resume, with the recorded results of its skills.

use std::sync::Arc;

use super::{Effects, Invocation};
use crate::base::Name;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::Conversation;
use crate::conversation::outputs::Output;
use crate::model::ToolCall;
use crate::observe;
use crate::team::context::Context;
use crate::team::template::{Computed, Rendering, Template, is_true};
use crate::team::tool::ToolConfig;
use crate::team::topology::{Guard, Instructions, Topology};

/// The most skill calls in one template.
const MAX_SKILLS: usize = 32;

pub(crate) struct Evaluator<'a> {
    pub effects: &'a mut Effects,
    pub conversation: &'a mut Conversation,
    pub depth: u32,
    pub iteration: u32,
}

impl Evaluator<'_> {
    /// Takes the step of a call: of a tool, of a remote agent or along an edge. Its key is in the context.
    pub(crate) fn step_for_call(mut self) -> Context {
        self.take_step()
    }

    /// Whether the condition of this setting holds.
    pub(crate) async fn holds(
        mut self,
        test: &Computed<bool>,
        setting: &str,
    ) -> Result<bool, Stop> {
        let context = self.take_step();
        match test {
            Computed::Template(template) => {
                let text = self.render_in(template, context, setting).await?;
                Ok(is_true(&text))
            }
            Computed::Closure(holds) => {
                let test = async { Ok(holds(&context)) };
                self.effects.decide(&context.key, setting, test).await
            }
        }
    }

    pub(crate) async fn render(
        mut self,
        template: &Template,
        setting: &str,
    ) -> Result<String, Stop> {
        let context = self.take_step();
        self.render_in(template, context, setting).await
    }

    /// A node's `output`, which can read what the node has just answered.
    pub(crate) async fn output(
        mut self,
        output: &Computed<String>,
        node: Name,
        answer: Output,
    ) -> Result<String, Stop> {
        let mut context = self.take_step();
        Arc::make_mut(&mut context.outputs).own.insert(node, answer);
        match output {
            Computed::Template(template) => self.render_in(template, context, "output").await,
            Computed::Closure(write) => {
                let work = async { Ok(write(&context)) };
                self.effects.decide(&context.key, "output", work).await
            }
        }
    }

    /// The instructions for this visit. Plain ones give nothing and take no step, since the plan has them.
    pub(crate) async fn instructions(
        mut self,
        instructions: &Instructions,
    ) -> Result<Option<String>, Stop> {
        let written = match instructions {
            Instructions::Plain(_) => return Ok(None),
            Instructions::Template(template) => {
                self.render(template, "instructions_template").await
            }
            Instructions::Closure(write) => {
                let context = self.take_step();
                let work = async {
                    write(context.clone()).await.map_err(|error| {
                        let message = format!(
                            "the instructions of `{}` could not be written: {error}",
                            context.agent()
                        );
                        Stop::new(StopKind::Topology, message).caused_by(error)
                    })
                };
                let effects = &self.effects;
                effects.decide(&context.key, "instructions", work).await
            }
        };
        written.map(Some)
    }

    /// Fails if the guard refuses the text. `setting` is `input guard` or `output guard`.
    pub(crate) async fn guard(
        mut self,
        guard: &Guard,
        text: &str,
        setting: &str,
    ) -> Result<(), Stop> {
        let context = self.take_step();
        let work = async {
            guard(context.clone(), text.into()).await.map_err(|why| {
                let message = format!("the {setting} of `{}` refused: {why}", context.agent());
                Stop::new(StopKind::Guard, message).caused_by(why)
            })
        };
        self.effects.decide(&context.key, setting, work).await
    }

    /// Takes the next key, and gives what code that runs at that step can see.
    fn take_step(&mut self) -> Context {
        Context {
            run: self.effects.run.facts.clone(),
            agent: self.effects.agent.clone(),
            key: self.effects.take_key(),
            input: self.conversation.input.clone(),
            payload: self.conversation.payload.clone(),
            outputs: self.conversation.outputs.clone(),
            iteration: self.iteration,
            depth: self.depth,
        }
    }

    /// The engine cannot wait, so a template is rendered anew with the result of each skill that it turns out to need.
    async fn render_in(
        &mut self,
        template: &Template,
        context: Context,
        setting: &str,
    ) -> Result<String, Stop> {
        let agent = context.agent();
        let mut results = Vec::new();
        loop {
            let (name, arguments) = match template.render(&context, setting, &results)? {
                Rendering::Done(text) => return Ok(text),
                Rendering::Needs(name, arguments) => (name, arguments),
            };

            let refusal = |fault: &str| {
                let message = format!(
                    "the `{setting}` template of `{agent}` calls the skill `{name}`{fault}"
                );
                Stop::new(StopKind::Topology, message)
            };
            let Some(skill) = skill_for(&context.run.topology, agent, &name) else {
                return Err(refusal(", which is not defined"));
            };
            if let Err(fault) = skill.schema.check(&arguments) {
                return Err(refusal(&format!(" with wrong arguments: {fault}")));
            }
            if results.len() == MAX_SKILLS {
                let fault = format!(" after {MAX_SKILLS} other calls, which is the most");
                return Err(refusal(&fault));
            }

            let call = ToolCall::new("", &name, arguments.to_string());
            let parent = self.effects.telemetry.span();
            let span = observe::tool_span(parent, agent, &call, Some(&name), None);
            let invocation = Invocation {
                tool: skill,
                arguments,
                context: Context {
                    key: self.effects.take_key(),
                    ..context.clone()
                },
            };
            let mut output = Box::pin(invocation.run(self.effects, &call, span)).await?;
            let files = std::mem::take(&mut output.files);
            self.conversation.keep_files(files);
            results.push(output);
        }
    }
}

/// The skill of this name. Where the agent's own entry for it asks for an approval, that entry.
fn skill_for<'t>(topology: &'t Topology, agent: &str, name: &str) -> Option<&'t ToolConfig> {
    let skill = topology.skill(name)?;
    let graph = topology.graph();
    let own_tools = graph.find(agent).map(|id| &graph.node(id).data.tools);
    let with_approval = own_tools
        .into_iter()
        .flatten()
        .find(|tool| tool.spec.is(&skill.spec) && tool.approval.is_some());
    Some(with_approval.unwrap_or(skill))
}
