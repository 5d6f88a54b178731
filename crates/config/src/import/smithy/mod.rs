//! An AgentSmithy file: its tree of blocks, as agents and composites.

mod catalogue;
mod functions;
mod go_template;
mod scope;
mod skills;
mod tokens;

use std::collections::HashMap;

use serde_json::{Value, json};

use self::catalogue::{Catalogue, Tools};
use self::scope::{Calls, Scope};
use self::skills::Skills;
use super::draft::{Draft, Keys, as_description, put};
use super::source::Field;
use crate::conform::folded;

const KINDS: [&str; 5] = [
    "autonomous",
    "sequential",
    "parallel",
    "loop",
    "orchestrator",
];

/// What a block declares or inherits.
#[derive(Clone, Default)]
struct Means {
    model: Option<String>,
    tools: Option<Tools>,
    skills: Option<Skills>,
}

/// The root or a sub-agent.
struct Block<'s> {
    kind: &'static str,
    field: Field<'s>,
    /// The name of its node.
    name: String,
    instruction: Option<String>,
    means: Means,
    /// The name of each sub-agent, and that of its node.
    children: Vec<(String, String)>,
}

struct Importer {
    draft: Draft,
    catalogue: Catalogue,
    /// The node of each block so far, by its name in the file.
    nodes: HashMap<String, String>,
}

pub(super) fn import(file: &Field<'_>) -> Draft {
    let mut draft = Draft::default();
    if let Some(version) = file
        .get("version")
        .filter(|version| !matches!(version.text().as_deref(), Some("1" | "1.0")))
    {
        version.warn(
            "is not 1, and the file is read as if it were",
            "check the result closely",
        );
    }
    let (Some(project), Some(pipeline)) = (file.require("project"), file.require("pipeline"))
    else {
        return draft;
    };

    let name = project.text_of("name").unwrap_or_else(|| "pipeline".into());
    let root = draft.add_agent(&name);
    draft.name = Some(root.clone());
    let mut importer = Importer {
        catalogue: Catalogue::read(file, &project, &mut draft),
        draft,
        nodes: HashMap::new(),
    };
    importer.block(
        &pipeline,
        root.clone(),
        project.get("instruction"),
        &Means::default(),
    );

    if let (Some(description), Value::Object(node)) = (
        project.text_of("description"),
        &mut importer.draft.agents[&root],
    ) {
        node.insert("description".into(), description.into());
    }
    importer.draft
}

impl Importer {
    /// `holder` has one block, under its kind. `above` is the nearest that each ancestor declares.
    fn block(
        &mut self,
        holder: &Field<'_>,
        name: String,
        of_project: Option<Field<'_>>,
        above: &Means,
    ) {
        let entries = holder.entries().into_iter();
        let mut blocks = entries.filter_map(|(key, field)| {
            Some((KINDS.into_iter().find(|kind| *kind == folded(key))?, field))
        });
        let (Some((kind, field)), None) = (blocks.next(), blocks.next()) else {
            return holder.refuse(
                "must have exactly one kind of block",
                &format!("give it one of {}", KINDS.join(", ")),
            );
        };

        let own = setting(holder, &field, "instruction");
        if let Some(ignored) = own.as_ref().filter(|_| of_project.is_some()) {
            ignored.lose(
                "AgentSmithy ignores it too, and takes that of `project`",
                "add it to `instructions` if it should count",
            );
        }
        let instruction = of_project
            .or(own)
            .and_then(|instruction| instruction.text());
        if let Some(memory) = field.get("memory") {
            memory.lose(
                "AgentSmithy does not apply it either",
                "a session keeps the conversation, and an edge's `context` narrows it",
            );
        }

        let means = self.means_of(holder, &field, above);
        let below = Means {
            model: means.model.clone().or_else(|| above.model.clone()),
            tools: means.tools.clone().or_else(|| above.tools.clone()),
            skills: means.skills.clone().or_else(|| above.skills.clone()),
        };
        let mut children = Vec::new();
        for (wanted, child) in named(field.get("subagents")) {
            let node = self.draft.add_agent(&wanted);
            if node != wanted {
                child.warn(&format!("is now called `{node}`"), "rename it if you like");
            }
            self.nodes.insert(wanted.clone(), node.clone());
            self.block(&child, node.clone(), None, &below);
            children.push((wanted, node));
        }

        let block = Block {
            kind,
            field,
            name,
            instruction,
            means,
            children,
        };
        let node = self.node_of(&block);
        self.draft.agents.insert(block.name, node.into());
    }

    fn means_of(&mut self, holder: &Field<'_>, block: &Field<'_>, above: &Means) -> Means {
        let mut means = Means {
            model: block
                .get("model")
                .and_then(|model| self.catalogue.alias_of(&model)),
            tools: block
                .get("tools")
                .map(|tools| self.catalogue.tools_of(&tools, &mut self.draft)),
            skills: block
                .get("skills")
                .map(|skills| Skills::read(&skills, &mut self.draft)),
        };
        for inherited in setting(holder, block, "inherits")
            .map(|list| list.items())
            .unwrap_or_default()
        {
            match inherited.text().map(|word| folded(&word)).as_deref() {
                Some("model") => means.model = means.model.or_else(|| above.model.clone()),
                Some("tools") => means.tools = means.tools.or_else(|| above.tools.clone()),
                Some("skills") => means.skills = means.skills.or_else(|| above.skills.clone()),
                _ => inherited.refuse("cannot be inherited", "use `model`, `tools` or `skills`"),
            }
        }
        means
    }

    fn node_of(&mut self, block: &Block<'_>) -> Keys {
        let mut scope = Scope::new(block, &self.nodes, &mut self.draft);
        let description = block.instruction.as_deref().map(as_description);
        let mut node = Keys::new();
        put(&mut node, "description", description.clone());

        if block.kind == "orchestrator" {
            scope.read_steps(named(block.field.get("steps")));
            let output = scope.template_of("output", Calls::Any);
            scope.make_orchestrator(&mut node, output);
            return node;
        }
        if block.kind == "autonomous" {
            autonomous(block, &mut node);
        } else {
            composite(block, &mut node, &mut scope);
        }

        let output = scope.template_of("output", Calls::Prompts);
        if !scope.has_steps() {
            put(&mut node, "output", output);
            return node;
        }
        // Its `output` calls a model, which takes a step of an orchestrator around it.
        let mut outer = Keys::new();
        put(&mut outer, "description", description);
        scope.put_first(node);
        scope.make_orchestrator(&mut outer, output);
        outer
    }
}

fn autonomous(block: &Block<'_>, node: &mut Keys) {
    if block.means.model.is_none() && block.field.get("model").is_none() {
        block
            .field
            .refuse("has no model", "give it a `model`, or have it inherit one");
    }
    put(
        node,
        "model",
        block.means.model.clone().filter(|alias| alias != "default"),
    );
    put(node, "instructions", block.instruction.clone());

    let tools = block.means.tools.clone().unwrap_or_default();
    let skills = block.means.skills.clone().unwrap_or_default();
    let delegates = tools
        .remote_agents
        .iter()
        .map(|(_, node)| json!({"to": node, "returns": true}));
    let handoffs: Vec<Value> = block
        .children
        .iter()
        .map(|(_, node)| json!(node))
        .chain(delegates)
        .collect();
    let has_something_to_call =
        !(tools.of_servers.is_empty() && skills.entries.is_empty() && handoffs.is_empty());
    put(node, "tools", tools.of_servers);
    put(node, "skills", skills.entries);
    put(node, "handoffs", handoffs);

    match (skills.requires_tool_call, has_something_to_call) {
        (true, true) => put(node, "guards", json!(["require_tool_call"])),
        (true, false) => block.field.warn(
            "has nothing to call, so its guard `requireToolCall` does not carry over",
            "give it a tool",
        ),
        (false, _) => {}
    }
    if let Some(retries) = block.field.get("maxIterations") {
        retries.lose(
            "a guard corrects a model twice here, and then stops the run",
            "cap the agent's calls with `limits`",
        );
    }
    if let Some(subagents) = block.field.get("subagents") {
        subagents.warn(
            "become handoffs, with no way back or to one another",
            "add those edges to their `handoffs` if they need them",
        );
    }
}

fn composite(block: &Block<'_>, node: &mut Keys, scope: &mut Scope<'_, '_>) {
    block.field.require("subagents");
    put(node, "kind", block.kind);
    put(
        node,
        "children",
        Vec::from_iter(block.children.iter().map(|(_, node)| node.clone())),
    );

    if block.kind != "parallel" && block.children.len() > 2 {
        block.field.warn(
            "shared one transcript, and here each child sees the request and the output before it",
            "to show a child more, name those outputs in an `instructions_template`",
        );
    }
    if block.kind == "loop" {
        put(
            node,
            "max_iterations",
            block.field.number_of("maxIterations"),
        );
        if let Some(until) = scope.template_of("until", Calls::Skills) {
            put(node, "until", until);
            put(node, "on_max", "continue");
        }
    }
}

/// A setting of a block, which older files have beside its name.
fn setting<'s>(holder: &Field<'s>, block: &Field<'s>, key: &str) -> Option<Field<'s>> {
    block.get(key).or_else(|| {
        let misplaced = holder.get(key)?;
        misplaced.warn(
            "belongs inside the block, and is read as if it stood there",
            "nothing needs doing",
        );
        Some(misplaced)
    })
}

/// Sub-agents or steps: a list in which each has a `name`, or in older files a map.
fn named(list: Option<Field<'_>>) -> Vec<(String, Field<'_>)> {
    match list {
        None => Vec::new(),
        Some(map) if map.is_map() && map.get("name").is_none_or(|name| name.is_map()) => {
            map.warn(
                "is a map, and is read as a list in the same order",
                "nothing needs doing",
            );
            map.entries()
                .into_iter()
                .map(|(name, field)| (name.into(), field))
                .collect()
        }
        Some(list) => list
            .items()
            .into_iter()
            .filter_map(|item| Some((item.require("name")?.text()?, item)))
            .collect(),
    }
}
