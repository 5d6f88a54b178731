//! Tools and actions that cannot be called as they are declared.

use handoff_graph::{Place, place, suggest};
use serde_json::Value;

use super::check::Checker;
use super::check_templates::Sets;
use super::{Action, Node};
use crate::base::schema::Schema;
use crate::team::template::{ComputedValue, ValueTemplate};
use crate::team::tool::{Binding, ToolConfig};

impl Checker<'_> {
    pub(super) fn skill(&mut self, skill: &ToolConfig) {
        let name = skill.spec.name();
        let here = place(["skills", name]);
        self.assignments(&skill.sets, name, Sets::AfterTool, &here.at("set"));
        self.binding(skill, &here.at("bind"));
    }

    /// One that this node calls. What it has from a skill has been checked with that.
    pub(super) fn tool(&mut self, tool: &ToolConfig, node: &Node, here: &Place) {
        let name = tool.spec.name();
        self.approval(tool.approval.as_ref(), node, || here.clone());

        self.assignments_in_map(&tool.sets, node, here);
        let skill = self.skills.iter().find(|skill| skill.is_copy_of(tool));
        if skill.is_none() {
            self.assignments(&tool.sets, name, Sets::AfterTool, here);
        }
        let bound = |tool: &ToolConfig| tool.binding.as_deref().map(Binding::source);
        if skill.and_then(bound) != bound(tool) {
            self.binding(tool, here);
        }

        let lead = format!("`{}` has a tool, `{name}`,", node.name);
        if tool.awaits.is_some() && tool.cost.is_some() {
            let message =
                format!("{lead} with a `cost`, though its result comes from outside the run");
            self.problems.push(here.error(message, "remove the `cost`"));
        }
        if let Some(fault) = tool.schema.fault_as_arguments() {
            let message = format!("{lead} whose arguments have no usable schema: {fault}");
            self.problems
                .push(here.error(message, "take the arguments as a struct with named fields"));
        }
    }

    fn binding(&mut self, tool: &ToolConfig, here: &Place) {
        let Some(binding) = &tool.binding else {
            return;
        };
        let tool = tool.spec.name();
        let arguments = names_in(&binding.whole);
        let takes_any = arguments.is_empty() && binding.whole.json["additionalProperties"] == true;
        for (name, value) in &binding.values {
            let here = here.at(name);
            // The argument that was meant would be left to the model.
            if !takes_any && !arguments.contains(&name.as_str()) {
                let message = format!("`{tool}` binds `{name}`, which is not one of its arguments");
                self.problems
                    .push(here.error(message, suggest(name, arguments.iter().copied())));
            }
            self.value_without_skills(value, tool, "bind", &[], &here);
        }
    }

    pub(super) fn action(&mut self, node: &Node, action: &Action) {
        let here = action
            .step
            .clone()
            .unwrap_or_else(|| Place::agent(&node.name));
        self.tool(&action.tool, node, &here.at("tool"));

        let here = here.at("args");
        match &action.arguments {
            ComputedValue::Template(ValueTemplate::Map(given)) => {
                let known_problems = self.problems.len();
                self.argument_names(given, node, &action.tool, &here);
                if self.problems.len() == known_problems {
                    self.fixed_arguments(action, node, &here);
                }
                for (name, value) in given {
                    self.value(value, &node.name, "args", &[], &here.at(name));
                }
            }
            ComputedValue::Template(whole) => self.value(whole, &node.name, "args", &[], &here),
            ComputedValue::Closure(_) => {}
        }
    }

    /// Arguments with no expression in them can be checked now.
    fn fixed_arguments(&mut self, action: &Action, node: &Node, here: &Place) {
        if action
            .arguments
            .templates()
            .iter()
            .all(|template| template.is_constant())
            && let Err(why) = action.tool.check(&action.arguments.source())
        {
            let message = format!(
                "the `args` of `{}` do not fit `{}`: {why}",
                node.name,
                action.tool.spec.name()
            );
            self.problems.push(here.error(
                message,
                "mend them; a number that is meant as text needs quotes",
            ));
        }
    }

    fn argument_names(
        &mut self,
        given: &[(String, ValueTemplate)],
        node: &Node,
        tool: &ToolConfig,
        here: &Place,
    ) {
        let lead = format!("`{}` calls `{}`", node.name, tool.spec.name());
        let schema = &tool.schema.json;
        let known = names_in(&tool.schema);
        let takes_any = match schema.get("additionalProperties") {
            Some(allowed) => *allowed != false,
            None => known.is_empty(),
        };

        for (name, _) in given {
            if tool
                .binding
                .as_ref()
                .is_some_and(|binding| binding.binds(name))
            {
                self.problems.push(here.at(name).error(
                    format!("{lead} with `{name}`, which is bound"),
                    "leave it out",
                ));
            } else if !takes_any && !known.contains(&name.as_str()) {
                let message = format!("{lead} with `{name}`, which is not one of its arguments");
                self.problems.push(
                    here.at(name)
                        .error(message, suggest(name, known.iter().copied())),
                );
            }
        }
        let required = schema["required"].as_array().into_iter().flatten();
        for name in required.filter_map(Value::as_str) {
            if given.iter().all(|(given, _)| given != name) {
                self.problems
                    .push(here.error(format!("{lead} without `{name}`"), "add it under `args`"));
            }
        }
    }
}

fn names_in(schema: &Schema) -> Vec<&str> {
    let properties = schema.json["properties"].as_object().into_iter().flatten();
    properties.map(|(name, _)| name.as_str()).collect()
}
