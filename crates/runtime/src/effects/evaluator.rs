//! Working out what a topology leaves until it runs: conditions, templates, instructions, guards and hooks.
//!
//! A hook or a `set` hangs on the latest step. Each of the others takes one step, and a template one more for each skill that it calls. A closure's outcome is recorded. A template
//! is rendered again on a resume, with the recorded results of its skills.

use std::sync::Arc;

use serde_json::Value;

use super::model_call::{ModelCall, ask_with_hooks};
use super::{CodeStep, Effects, Invocation, PastSteps, Prompt, StepKind};
use crate::base::Name;
use crate::base::key::Key;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::Conversation;
use crate::conversation::outputs::Output;
use crate::journal::code::{BEFORE_EMBEDDER, HOOKS, ON_HANDOFF};
use crate::model::{Message, ModelRequest, Reply, ToolCall};
use crate::observe;
use crate::plan::{EMBEDDER_ALIAS, Plan};
use crate::report::Tally;
use crate::team::context::Context;
use crate::team::state::Assignments;
use crate::team::template::{
    Computed, ComputedValue, Locals, Purpose, Rendering, Template, is_true,
};
use crate::team::tool::{ToolConfig, ToolOutput};
use crate::team::topology::{Guard, Instructions, Topology};

/// The most skill calls in one template.
const MAX_SKILLS: usize = 32;

pub(crate) struct Evaluator<'a> {
    pub effects: &'a mut Effects,
    pub conversation: &'a mut Conversation,
    pub tally: &'a mut Tally,
    pub depth: u32,
    pub iteration: u32,
}

impl Evaluator<'_> {
    /// Lends it for one effect.
    pub(super) fn again(&mut self) -> Evaluator<'_> {
        Evaluator {
            effects: self.effects,
            conversation: self.conversation,
            tally: self.tally,
            depth: self.depth,
            iteration: self.iteration,
        }
    }

    /// Takes the step of the next call in a model's reply. Its key is in the context.
    pub(crate) fn step_in_reply(self) -> Context {
        let key = self.effects.take_claimed_key(PastSteps::claim_call);
        self.context_at(key)
    }

    /// The same for a call that no model made: of the tool, or along the edge to the agent, of this name.
    pub(crate) fn step_for_call(self, name: &str) -> Context {
        let key = self.effects.take_key_for(|| StepKind::Named(name.into()));
        self.context_at(key)
    }

    /// A model's complete reply, through the agent's hooks.
    pub(crate) async fn ask_model(
        self,
        plan: &Plan,
        prompt: &mut Prompt,
    ) -> Result<Box<Reply>, Stop> {
        if plan.hooks_of(&self.effects.agent).is_empty() {
            let key = self.effects.take_key_for(|| prompt.step_kind());
            return ModelCall::at(plan, self.effects, self.tally, key)
                .ask(prompt)
                .await;
        }
        Box::pin(ask_with_hooks(self, prompt)).await
    }

    /// Tells the hooks of both agents, and the runtime's, that control has just come along an edge.
    pub(crate) async fn tell_hooks_of_handoff(self, plan: &Plan, from: &str) -> Result<(), Stop> {
        let mut hooks = plan.hooks_of(from).to_vec();
        for hook in plan.hooks_of(&self.effects.agent) {
            if hooks.iter().all(|known| !Arc::ptr_eq(known, hook)) {
                hooks.push(hook.clone());
            }
        }
        let Some(key) = self.key_of_hooks(HOOKS).filter(|_| !hooks.is_empty()) else {
            return Ok(());
        };

        let ask = |context| async move {
            for hook in hooks {
                hook.on_handoff(&context, from).await?;
            }
            Ok(())
        };
        let mut step = CodeStep::new(self.context_at(key.clone()));
        let told = step.ask_hooks(self.effects, key, ON_HANDOFF, ask).await;
        step.hand_over(self.conversation, self.tally)?;
        told
    }

    /// The request's text as the agent's hooks let it go to an embedding service, if the embedder is one.
    pub(crate) async fn text_for_embedder(
        self,
        plan: &Plan,
        text: Arc<str>,
    ) -> Result<Arc<str>, Stop> {
        let hooks = plan.hooks_of(&self.effects.agent);
        if hooks.is_empty() || plan.alias(EMBEDDER_ALIAS).is_none() {
            return Ok(text);
        }
        let Some(key) = self.key_of_hooks("router") else {
            return Ok(text);
        };

        let mut request = ModelRequest::new("", [Message::user(text)]);
        request.agent = self.effects.agent.clone();
        let ask = |context| async move {
            for hook in hooks {
                hook.before_model(&context, &mut request).await?;
            }
            Ok(request.text())
        };
        let mut step = CodeStep::new(self.context_at(key.clone()));
        let text = step
            .ask_hooks(self.effects, key, BEFORE_EMBEDDER, ask)
            .await;
        step.hand_over(self.conversation, self.tally)?;
        text.map(Into::into)
    }

    /// Makes the changes to the state of a node that has just answered.
    pub(crate) fn assign(self, sets: &Assignments) -> Result<(), Stop> {
        let key = self.effects.latest_key.after("answer");
        let mut step = CodeStep::new(self.context_at(key.clone()));
        step.assign(self.effects, &key, sets, Locals::default())?;
        step.hand_over(self.conversation, self.tally)
    }

    /// The words with which a guardrail's closure blocks the text, if it does.
    pub(crate) async fn objection_of(
        mut self,
        guardrail: &Guard,
        text: &str,
    ) -> Result<Option<String>, Stop> {
        let context = self.take_step();
        let work = async {
            let checked = guardrail(context.clone(), text.into()).await;
            Ok(checked.err().map(|why| why.to_string()))
        };
        self.effects.decide(&context.key, "guardrail", work).await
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
                let text = self
                    .render_in(template, context, setting, Purpose::Condition)
                    .await?;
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
        self.render_in(template, context, setting, Purpose::Text)
            .await
    }

    /// A map's list, or an action's arguments.
    pub(crate) async fn value(
        mut self,
        value: &ComputedValue,
        setting: &str,
    ) -> Result<Value, Stop> {
        let context = self.take_step();
        match value {
            ComputedValue::Template(template) => {
                let render = |results: &[ToolOutput]| template.render(&context, setting, results);
                self.with_skills(&context, setting, render).await
            }
            ComputedValue::Closure(work_out) => {
                let work = async {
                    work_out(&context).map_err(|error| {
                        let message =
                            format!("the `{setting}` of `{}` failed: {error}", context.agent());
                        Stop::new(StopKind::Topology, message).caused_by(error)
                    })
                };
                self.effects.decide(&context.key, setting, work).await
            }
        }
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
            Computed::Template(template) => {
                self.render_in(template, context, "output", Purpose::Text)
                    .await
            }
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

    /// The key of hooks that follow the latest step. Nothing if an earlier drive, which had none, went on from there.
    fn key_of_hooks(&self, name: &str) -> Option<Key> {
        let latest = &self.effects.latest_key;
        let key = latest.after(name);
        let has_gone_on = || {
            self.effects
                .record()
                .is_some_and(|journal| journal.rows().has_gone_past(latest))
        };
        (self.effects.is_recorded(|| key.to_string()) || !has_gone_on()).then_some(key)
    }

    /// Takes the next key, and gives what code that runs at that step can see.
    fn take_step(&mut self) -> Context {
        let key = self.effects.take_key();
        self.context_at(key)
    }

    pub(super) fn context_at(&self, key: Key) -> Context {
        Context {
            run: self.effects.run.facts.clone(),
            agent: self.effects.agent.clone(),
            key,
            input: self.conversation.input.clone(),
            payload: self.conversation.payload.clone(),
            outputs: self.conversation.outputs.clone(),
            item: self.conversation.item.clone(),
            now: self.effects.now,
            iteration: self.iteration,
            depth: self.depth,
            state: self.conversation.state.clone(),
            scratch: None,
            answered: Vec::new(),
        }
    }

    async fn render_in(
        &mut self,
        template: &Template,
        context: Context,
        setting: &str,
        purpose: Purpose,
    ) -> Result<String, Stop> {
        let locals = Locals {
            purpose,
            ..Locals::default()
        };
        let render = |results: &[ToolOutput]| template.render(&context, setting, results, locals);
        self.with_skills(&context, setting, render).await
    }

    /// The engine cannot wait, so a template is rendered anew with the result of each skill that it turns out to need.
    async fn with_skills<T>(
        &mut self,
        context: &Context,
        setting: &str,
        render: impl Fn(&[ToolOutput]) -> Result<Rendering<T>, Stop>,
    ) -> Result<T, Stop> {
        let agent = context.agent();
        let mut results = Vec::new();
        loop {
            let (name, arguments) = match render(&results)? {
                Rendering::Done(rendered) => return Ok(rendered),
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
            if let Err(fault) = skill.check(&arguments) {
                return Err(refusal(&format!(" with wrong arguments: {fault}")));
            }
            if results.len() == MAX_SKILLS {
                let fault = format!(" after {MAX_SKILLS} other calls, which is the most");
                return Err(refusal(&fault));
            }

            let call = ToolCall::new("", &name, arguments.to_string());
            let within = &self.effects.telemetry;
            let span = observe::tool_span(within, agent, &call, Some(&name), None);
            let context = Context {
                key: self.effects.take_key_for(|| StepKind::Named(name.clone())),
                state: self.conversation.state.clone(),
                ..context.clone()
            };
            let mut invocation = Box::new(Invocation::new(skill, arguments, context));
            let output = Box::pin(invocation.run(self.effects, &call, &span)).await;
            invocation.step.hand_over(self.conversation, self.tally)?;

            let mut output = output?;
            let files = std::mem::take(&mut output.files);
            self.conversation.keep_files(files);
            results.push(output);
        }
    }
}

/// The skill of this name. Where the agent's own entry for it asks for an approval or binds arguments, that entry.
fn skill_for<'t>(topology: &'t Topology, agent: &str, name: &str) -> Option<&'t ToolConfig> {
    let skill = topology.skill(name)?;
    let graph = topology.graph();
    let own_tools = graph.find(agent).map(|id| &graph.node(id).data.tools);
    let stricter = own_tools
        .into_iter()
        .flatten()
        .find(|tool| tool.is_copy_of(skill) && (tool.approval.is_some() || tool.binding.is_some()));
    Some(stricter.unwrap_or(skill))
}
