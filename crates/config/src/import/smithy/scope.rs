//! What the templates of one block can name and call.
//!
//! Our templates call no agent and no model, so each such call becomes a step of an orchestrator. A step that only
//! makes text is no step here: it is written out before each template that reads it.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Block;
use super::functions::{Operand, is_identifier};
use super::go_template::{Surroundings, Translation, translate};
use crate::import::draft::{Draft, Keys, put};
use crate::import::source::Field;

/// Which calls a template may make.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Calls {
    Skills,
    /// And skills.
    Prompts,
    Any,
}

pub(super) struct Scope<'a, 's> {
    block: &'a Block<'s>,
    nodes: &'a HashMap<String, String>,
    draft: &'a mut Draft,
    calls: Calls,
    /// What the steps of the template at hand are named after.
    subject: String,
    /// The templates of all its steps, run together.
    all_runs: String,
    steps: Vec<Keys>,
    latest_output: Operand,
    /// The output of each step of the file.
    outputs: HashMap<String, Operand>,
    /// The variable and the template of each step that only makes text.
    texts: Vec<(String, String)>,
    /// The name of the block's own work, once an orchestrator stands around that.
    body: Option<String>,
}

impl<'a, 's> Scope<'a, 's> {
    pub(super) fn new(
        block: &'a Block<'s>,
        nodes: &'a HashMap<String, String>,
        draft: &'a mut Draft,
    ) -> Self {
        Self {
            block,
            nodes,
            draft,
            calls: Calls::Any,
            subject: String::new(),
            all_runs: String::new(),
            steps: Vec::new(),
            latest_output: Operand::Quoted(String::new()),
            outputs: HashMap::new(),
            texts: Vec::new(),
            body: None,
        }
    }

    pub(super) fn has_steps(&self) -> bool {
        !self.steps.is_empty()
    }

    pub(super) fn read_steps<'f>(&mut self, steps: Vec<(String, Field<'f>)>) {
        let run_of = |step: Field<'f>| {
            if step.is_map() {
                step.require("run")
            } else {
                Some(step)
            }
        };
        let runs: Vec<_> = steps
            .into_iter()
            .map(|(name, step)| (name, run_of(step)))
            .collect();
        self.all_runs = runs
            .iter()
            .filter_map(|(_, run)| run.as_ref()?.text())
            .collect();

        for (name, run) in runs {
            let output = match run.and_then(|run| self.translated(&run, &name, Calls::Any)) {
                Some(Translation {
                    is_one_call: true, ..
                }) => self.latest_output.clone(),
                Some(Translation { template, .. }) => {
                    let variable = format!("text{}_", self.texts.len() + 1);
                    self.texts.push((variable.clone(), template));
                    Operand::Compound(format!("{variable} | trim")).text()
                }
                None => Operand::Quoted(String::new()),
            };
            self.outputs.insert(name, output);
        }
    }

    /// The block's template of this key.
    pub(super) fn template_of(&mut self, key: &str, calls: Calls) -> Option<String> {
        let field = self.block.field.get(key)?;
        let subject = format!("{}_{key}", self.block.name);
        let mut translation = self.translated(&field, &subject, calls)?;

        // Its own `.output` is then that of the step which does its work.
        if calls == Calls::Prompts && self.has_steps() {
            self.take_back_steps(0);
            self.body = Some(self.draft.add_agent(&format!("{}_work", self.block.name)));
            translation = self.translated(&field, &subject, calls)?;
        }
        Some(self.with_texts(translation.template))
    }

    /// Makes this node, which does the block's own work, the first step.
    pub(super) fn put_first(&mut self, node: Keys) {
        let Some(name) = self.body.take() else { return };
        self.steps[0].insert("after".into(), json!(name));
        self.steps.insert(
            0,
            Keys::from_iter([("name".into(), json!(name)), ("agent".into(), json!(name))]),
        );
        self.draft.agents.insert(name, node.into());
    }

    pub(super) fn make_orchestrator(mut self, node: &mut Keys, output: Option<String>) {
        if !self.has_steps() {
            self.block.field.warn(
                "has no step left that calls anything, so a plain agent stands in for it",
                "write its `steps` yourself",
            );
            put(node, "model", self.block.means.model.clone());
            put(node, "instructions", self.block.instruction.clone());
            return;
        }
        put(node, "kind", "orchestrator");
        put(node, "steps", std::mem::take(&mut self.steps));
        put(node, "output", output);
    }

    fn translated(
        &mut self,
        field: &Field<'_>,
        subject: &str,
        calls: Calls,
    ) -> Option<Translation> {
        self.subject = subject.into();
        self.calls = calls;
        let steps_before = self.steps.len();
        let source = field.text()?;
        if source.contains("range ") {
            field.warn(
                "takes what it ranges over for a list",
                "if that is a map, loop over `| items` of it",
            );
        }
        let translation = translate(&source, self).inspect_err(|why| {
            self.take_back_steps(steps_before);
            field.lose(why, "write it as a MiniJinja template, or as a step");
        });
        if translation.is_ok() && source.contains("skill \"") {
            let difference = match calls {
                Calls::Any => "has a skill as a step, which fails if its command does",
                Calls::Skills | Calls::Prompts => {
                    "now gets a skill's stderr and exit status with its output"
                }
            };
            field.warn(difference, "check what it does when the command fails");
        }
        translation.ok()
    }

    fn take_back_steps(&mut self, kept: usize) {
        for step in self.steps.split_off(kept) {
            let name = step["name"].as_str().unwrap_or_default();
            let remote_agents = self
                .block
                .means
                .tools
                .iter()
                .flat_map(|tools| &tools.remote_agents);
            if !self
                .block
                .children
                .iter()
                .chain(remote_agents)
                .any(|(_, node)| node == name)
            {
                self.draft.remove(name);
            }
        }
    }

    fn last_step(&self) -> Option<&str> {
        self.steps.last()?["name"].as_str()
    }

    /// The template after the texts that it reads, and those that they read.
    fn with_texts(&self, mut template: String) -> String {
        for (variable, text) in self.texts.iter().rev() {
            if template.contains(variable) {
                template = format!("{{% set {variable} %}}{text}{{% endset %}}{template}");
            }
        }
        template
    }

    /// Adds a step that follows the one before, and gives its output.
    fn add_step(&mut self, name: String, work: Keys, condition: Option<String>) -> Operand {
        // An action's output is parsed if it is JSON, and AgentSmithy's is always text.
        let output = if work.contains_key("tool") {
            Operand::Simple(format!("{name}.text")).text()
        } else {
            output_of(&name)
        };
        self.latest_output = output.clone();
        let mut step = Keys::new();
        put(&mut step, "name", name);
        step.extend(work);
        // A value that is itself the text `no` would not hold.
        put(
            &mut step,
            "when",
            condition.map(|condition| {
                self.with_texts(format!("{{% if {condition} %}}true{{% endif %}}"))
            }),
        );
        put(&mut step, "after", self.last_step());
        self.steps.push(step);
        output
    }

    fn run_agent(
        &mut self,
        node: &str,
        input: Option<&Operand>,
        condition: Option<String>,
    ) -> Operand {
        // A name stands for its latest output, so a step can share that of an agent only if nothing else runs that.
        let is_run_once = self.all_runs.matches(&json!(node).to_string()).count() == 1;
        let name = if node == self.subject && is_run_once {
            node.into()
        } else {
            self.draft.free_name(&self.subject)
        };
        self.add_step(name, self.work_of_agent(node, input), condition)
    }

    fn work_of_agent(&self, node: &str, input: Option<&Operand>) -> Keys {
        let mut work = Keys::new();
        put(&mut work, "agent", node);
        put(
            &mut work,
            "input",
            input.map(|input| self.with_texts(input.template())),
        );
        work
    }

    fn run_tool(
        &mut self,
        tool: &str,
        arguments: Vec<(String, Operand)>,
        condition: Option<String>,
    ) -> Operand {
        let arguments = arguments
            .into_iter()
            .map(|(name, value)| (name, Value::from(self.with_texts(value.template()))));
        let mut work = Keys::new();
        put(&mut work, "tool", tool);
        put(&mut work, "args", Keys::from_iter(arguments));
        let name = self.draft.free_name(&as_identifier(&self.subject));
        self.add_step(name, work, condition)
    }

    fn prompt(&mut self, text: &Operand, condition: Option<String>) -> Result<Operand, String> {
        let model = self
            .block
            .means
            .model
            .clone()
            .ok_or("it calls `prompt`, and its block has no model")?;
        let mut agent = Keys::new();
        put(&mut agent, "model", model);
        put(&mut agent, "instructions", self.block.instruction.clone());

        let name = self.draft.add_agent(&self.subject);
        self.draft.agents.insert(name.clone(), agent.into());
        let work = self.work_of_agent(&name, Some(text));
        Ok(self.add_step(name, work, condition))
    }

    fn skill(
        &mut self,
        name: &str,
        values: &[Operand],
        condition: Option<String>,
    ) -> Result<Operand, String> {
        let command = self
            .block
            .means
            .skills
            .as_ref()
            .and_then(|skills| skills.commands.get(name));
        let command = command
            .ok_or_else(|| format!("it calls `{name}`, which is no shell skill of its block"))?;
        let is_used = |name: &String| {
            self.draft.skills[&command.skill]["args"]
                .get(name)
                .is_some()
        };
        let arguments = command
            .arguments
            .iter()
            .cloned()
            .zip(values.iter().cloned());
        let arguments: Vec<_> = arguments.filter(|(name, _)| is_used(name)).collect();

        if self.calls == Calls::Any {
            return Ok(self.run_tool(&command.skill, arguments, condition));
        }
        let named: String = arguments
            .iter()
            .map(|(name, value)| format!(", {name}={}", value.code()))
            .collect();
        Ok(Operand::Simple(format!("skill({}{named}).output", json!(command.skill))).text())
    }

    fn tool(
        &mut self,
        name: &str,
        argument: Option<&Operand>,
        condition: Option<String>,
    ) -> Result<Operand, String> {
        let remote_agents = self
            .block
            .means
            .tools
            .iter()
            .flat_map(|tools| &tools.remote_agents);
        if let Some((_, node)) = remote_agents.clone().find(|(known, _)| known == name) {
            let request = match argument {
                Some(Operand::Map(pairs)) if pairs.len() == 1 => Some(&pairs[0].1),
                other => other,
            };
            return Ok(self.run_agent(node, request, condition));
        }

        let servers = self
            .block
            .means
            .tools
            .iter()
            .flat_map(|tools| &tools.of_servers);
        let servers: Vec<&String> = servers.collect();
        let is_of_server = |server: &String| {
            name.strip_prefix(server)
                .is_some_and(|rest| rest.starts_with('.'))
        };
        let by_own_name = servers
            .iter()
            .find(|entry| entry.ends_with(&format!(".{name}")));
        let tool = match (by_own_name, &*servers) {
            _ if self.draft.mcp_servers.keys().any(is_of_server) => name.into(),
            (Some(entry), _) => entry.to_string(),
            (None, [server]) if *server != name && self.draft.mcp_servers.contains_key(*server) => {
                format!("{server}.{name}")
            }
            _ => {
                return Err(format!(
                    "it calls `{name}`, and does not say which tool of which server that is"
                ));
            }
        };
        let arguments = match argument {
            Some(Operand::Map(pairs)) => pairs.clone(),
            other => Vec::from_iter(other.map(|value| ("request".into(), value.clone()))),
        };
        Ok(self.run_tool(&tool, arguments, condition))
    }
}

impl Surroundings for Scope<'_, '_> {
    fn read(&mut self, path: &[String]) -> Result<Operand, String> {
        let (name, fields) = path.split_first().ok_or("it reads `.` as a whole")?;
        let child = self.block.children.iter().find(|(known, _)| known == name);
        let of_node = || {
            child
                .map(|(_, node)| node)
                .or(self.nodes.get(name))
                .map(|node| output_of(node))
        };
        let (value, fields) = match (name.as_str(), fields.split_first()) {
            ("input", _) => (Operand::Simple("input".into()).text(), fields),
            ("output", _) => (
                self.body
                    .as_deref()
                    .map_or(Operand::Simple("output".into()).text(), output_of),
                fields,
            ),
            (_, Some((field, _))) if field == "input" => return Ok(Operand::Quoted(String::new())),
            (_, first) => {
                let output = self.outputs.get(name).cloned().or_else(of_node);
                let output = output.ok_or_else(|| {
                    format!("it reads `.{name}`, which is no sub-agent or earlier step")
                })?;
                (
                    output,
                    first
                        .filter(|(field, _)| *field == "output")
                        .map_or(fields, |(_, rest)| rest),
                )
            }
        };
        Ok(fields.iter().fold(value, |value, field| value.field(field)))
    }

    fn call(
        &mut self,
        function: &str,
        arguments: &[Operand],
        condition: Option<String>,
    ) -> Result<Operand, String> {
        match (function, arguments, self.calls) {
            ("skill", [Operand::Quoted(name), values @ ..], _) => {
                self.skill(name, values, condition)
            }
            ("prompt", [text], Calls::Prompts | Calls::Any) => self.prompt(text, condition),
            ("tool", [Operand::Quoted(name), rest @ ..], Calls::Any) if rest.len() < 2 => {
                self.tool(name, rest.first(), condition)
            }
            ("agent", [Operand::Quoted(name), rest @ ..], Calls::Any) if rest.len() < 2 => {
                let child = self.block.children.iter().find(|(known, _)| known == name);
                let (_, node) = child.ok_or_else(|| {
                    format!("it calls `{name}`, which is no sub-agent of its block")
                })?;
                Ok(self.run_agent(node, rest.first(), condition))
            }
            _ => Err(format!(
                "it calls `{function}` in a way that has no counterpart"
            )),
        }
    }
}

fn output_of(node: &str) -> Operand {
    let code = if is_identifier(node) {
        format!("{node}.output")
    } else {
        format!("outputs[{}]", json!(node))
    };
    Operand::Simple(code).text()
}

fn as_identifier(name: &str) -> String {
    let plain = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if is_identifier(&plain) {
        plain
    } else {
        format!("step_{plain}")
    }
}
