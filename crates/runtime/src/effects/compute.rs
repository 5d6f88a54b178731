//! Working out templates, with the skills that they call, and the closures that stand in for them.

use super::branch::Branch;
use super::invoke::Invocation;
use crate::base::stop::{Stop, StopKind};
use crate::team::context::Context;
use crate::team::template::{Computed, Rendering, Template, is_true};

/// The most skill calls in one template.
const MAX_SKILLS: usize = 32;

impl Branch {
    /// The engine cannot wait, so a template is rendered anew with the result of each skill that it turns out to need.
    pub(super) async fn render(
        &mut self,
        template: &Template,
        context: Context,
        setting: &str,
    ) -> Result<String, Stop> {
        let mut results = Vec::new();
        loop {
            let (name, arguments) = match template.render(&context, setting, &results)? {
                Rendering::Done(text) => return Ok(text),
                Rendering::Needs(name, arguments) => (name, arguments),
            };
            let refuse = |fault: &str| {
                let message = format!(
                    "the `{setting}` template of `{}` calls the skill `{name}`{fault}",
                    context.agent()
                );
                Stop::new(StopKind::Topology, message)
            };
            let skill = context
                .run
                .topology
                .skill(&name)
                .ok_or_else(|| refuse(", which is not defined"))?;
            // The agent's own entry for the skill may ask for an approval.
            let graph = context.run.topology.graph();
            let mut own = graph
                .find(context.agent())
                .into_iter()
                .flat_map(|id| &graph.node(id).data.tools);
            let skill = own
                .find(|tool| tool.spec.is(&skill.spec) && tool.approval.is_some())
                .unwrap_or(skill);
            skill
                .schema
                .check(&arguments)
                .map_err(|fault| refuse(&format!(" with wrong arguments: {fault}")))?;
            if results.len() == MAX_SKILLS {
                return Err(refuse(&format!(
                    " after {MAX_SKILLS} other calls, which is the most"
                )));
            }
            let call = crate::ToolCall::new("", &name, arguments.to_string());
            let span =
                crate::observe::tool_span(&self.span, context.agent(), &call, Some(&name), None);
            let context = Context {
                key: self.keys.take(),
                ..context.clone()
            };
            let mut output = Box::pin(self.invoke(
                Invocation {
                    tool: skill,
                    arguments,
                    context,
                },
                &call,
                span,
            ))
            .await?;
            self.keep_files(std::mem::take(&mut output.files));
            results.push(output);
        }
    }

    pub(super) async fn write(
        &mut self,
        text: &Computed<String>,
        context: Context,
        setting: &str,
    ) -> Result<String, Stop> {
        match text {
            Computed::Template(template) => self.render(template, context, setting).await,
            Computed::Closure(write) => {
                self.decide(&context.key, setting, async { Ok(write(&context)) })
                    .await
            }
        }
    }

    pub(super) async fn holds(
        &mut self,
        test: &Computed<bool>,
        context: Context,
        setting: &str,
    ) -> Result<bool, Stop> {
        match test {
            Computed::Template(template) => {
                Ok(is_true(&self.render(template, context, setting).await?))
            }
            Computed::Closure(holds) => {
                self.decide(&context.key, setting, async { Ok(holds(&context)) })
                    .await
            }
        }
    }
}
