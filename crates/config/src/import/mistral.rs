//! Agents as Mistral's API lists them, with their handoffs.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::draft::{Draft, Keys, as_description, put};
use super::source::Field;

/// What the service keeps of an agent, which has no bearing on what that does.
const BOOKKEEPING: [&str; 9] = [
    "object",
    "version",
    "versions",
    "version_message",
    "created_at",
    "updated_at",
    "deployment_chat",
    "source",
    "owner_id",
];

pub(super) fn import(file: &Field<'_>) -> Draft {
    let agents = file.get("data").unwrap_or_else(|| file.clone()).items();
    file.text_of("object");
    if let Some(token) = file.get("next_page_token") {
        token.lose(
            "it stands for more agents",
            "list them all, and put them into one list",
        );
    }

    let mut draft = Draft::default();
    let mut names = Vec::new();
    let mut by_id = HashMap::new();
    for agent in &agents {
        let wanted = agent.text_of("name").unwrap_or_else(|| "agent".into());
        let name = draft.add_agent(&wanted);
        if name != wanted {
            agent.warn(&format!("is now called `{name}`"), "rename it if you like");
        }
        by_id.extend(agent.text_of("id").map(|id| (id, name.clone())));
        names.push(name);
    }

    let mut edges = HashMap::new();
    for (agent, name) in agents.iter().zip(&names) {
        let targets = targets_of(agent, name, &by_id);
        let mut node = node_of(agent, name, &mut draft);
        put(&mut node, "handoffs", targets.clone());
        draft.agents.insert(name.clone(), node.into());
        edges.insert(name.as_str(), targets);
    }

    // The API leaves the first agent to each conversation.
    let reach = |name: &str| reach_of(name, &edges);
    let is_target = |name: &String| edges.values().any(|targets| targets.contains(name));
    let entry = names.iter().rev().max_by_key(|name| {
        (
            reach(name).len(),
            !is_target(name),
            edges[name.as_str()].len(),
        )
    });
    if let Some(entry) = entry.filter(|_| names.len() > 1) {
        file.warn(&format!("does not say where a run starts, so that is `{entry}`, which leads to the most agents"), "change `entry` if it should be another");
    }
    draft.name = entry.cloned();
    draft.entry = entry.cloned();
    draft
}

fn targets_of(agent: &Field<'_>, name: &str, by_id: &HashMap<String, String>) -> Vec<String> {
    let mut targets = Vec::new();
    for handoff in agent.list("handoffs") {
        let Some(id) = handoff.text() else { continue };
        match by_id.get(&id) {
            Some(target) if target == name => {
                handoff.lose("it leads to the agent itself", "nothing needs doing")
            }
            Some(target) if targets.contains(target) => {}
            Some(target) => targets.push(target.clone()),
            None => handoff.lose(
                &format!("the agent `{id}` is not in the list"),
                "add that agent, and import again",
            ),
        }
    }
    targets
}

fn reach_of<'a>(start: &str, edges: &'a HashMap<&str, Vec<String>>) -> HashSet<&'a String> {
    let mut reached = HashSet::new();
    let mut pending: Vec<&String> = edges[start].iter().collect();
    while let Some(name) = pending.pop() {
        if name != start && reached.insert(name) {
            pending.extend(&edges[name.as_str()]);
        }
    }
    reached
}

fn node_of(agent: &Field<'_>, name: &str, draft: &mut Draft) -> Keys {
    for key in BOOKKEEPING {
        agent.get(key).inspect(Field::take);
    }
    if let Some(guardrails) = agent.get("guardrails") {
        guardrails.lose(
            "Mistral's own service applies it",
            "write an agent for it under `guardrails`",
        );
    }
    if let Some(metadata) = agent.get("metadata") {
        metadata.lose(
            "an agent has none here",
            "keep it in a comment if you need it",
        );
    }

    let instructions = agent.text_of("instructions");
    let description = agent.text_of("description").unwrap_or_else(|| {
        agent.warn(
            "has no description, so others choose it by its instructions or its name",
            "give it a `description`",
        );
        as_description(instructions.as_deref().unwrap_or(name))
    });
    let mut node = Keys::new();
    put(&mut node, "description", description);
    put(
        &mut node,
        "model",
        model_of(agent, draft).filter(|alias| alias != "default"),
    );
    put(&mut node, "instructions", instructions);

    let mut tools = Vec::new();
    for tool in agent
        .list("tools")
        .iter()
        .filter_map(|tool| tool_of(tool, draft))
    {
        if !tools.contains(&tool) {
            tools.push(tool);
        }
    }
    if let Some(settings) = agent.get("completion_args") {
        put(
            &mut node,
            "output_schema",
            settings
                .get("response_format")
                .and_then(|format| schema_of(&format)),
        );
        if let Some(choice) = settings.get("tool_choice") {
            match choice.text().as_deref() {
                Some("auto") => {}
                Some("any" | "required") if !tools.is_empty() => {
                    put(&mut node, "guards", json!(["require_tool_call"]))
                }
                _ => choice.lose(
                    "an agent may call any tool that it has",
                    "remove the tools that it must not call",
                ),
            }
        }
    }
    put(&mut node, "tools", tools);
    node
}

/// Its alias. The first is `default`.
fn model_of(agent: &Field<'_>, draft: &mut Draft) -> Option<String> {
    let name = agent.require("model")?.text()?;
    let mut model = Keys::new();
    put(&mut model, "model", format!("mistral:{name}"));
    if let Some(settings) = agent.get("completion_args") {
        let keys = [
            ("temperature", "temperature"),
            ("top_p", "top_p"),
            ("max_tokens", "max_output_tokens"),
        ];
        put(&mut model, "effort", settings.text_of("reasoning_effort"));
        for (theirs, ours) in keys {
            put(&mut model, ours, settings.number_of(theirs));
        }
    }

    let as_entry = if model.len() == 1 {
        model["model"].clone()
    } else {
        model.clone().into()
    };
    let is_default = draft
        .models
        .get("default")
        .is_none_or(|default| *default == as_entry);
    Some(draft.add_model(if is_default { "default" } else { &name }, model))
}

fn schema_of(format: &Field<'_>) -> Option<Value> {
    match &*format.text_of("type")? {
        "json_object" => Some(json!({"type": "object"})),
        "json_schema" => {
            let given = format.get("json_schema")?;
            // An answer is always checked against its schema, which needs no name.
            given.text_of("name");
            given.text_of("strict");
            given
                .get("schema")
                .or_else(|| given.get("schema_definition"))
                .map(|schema| schema.json())
        }
        "text" => None,
        other => {
            format.lose(
                &format!("Handoff has no format `{other}`"),
                "give the agent an `output_schema`",
            );
            None
        }
    }
}

/// Its entry in the agent's `tools`.
fn tool_of(tool: &Field<'_>, draft: &mut Draft) -> Option<Value> {
    let name = match &*tool.text_of("type").unwrap_or_else(|| "function".into()) {
        "function" => return function_of(&tool.require("function")?, draft).map(Value::from),
        "web_search" => "web_search",
        "web_search_premium" => {
            tool.warn(
                "becomes `web_search`, since `web_search_premium` is not offered",
                "check that its sources are enough",
            );
            "web_search"
        }
        "code_interpreter" => "code_interpreter",
        other => {
            tool.lose(
                &format!("Handoff has no `{other}` tool"),
                "put an MCP server or an `http` skill in its place",
            );
            return None;
        }
    };
    match tool
        .get("tool_configuration")
        .and_then(|settings| settings.get("requires_confirmation"))
    {
        Some(confirmation) => {
            confirmation.take();
            Some(json!({"name": name, "approval": true}))
        }
        None => Some(name.into()),
    }
}

/// The application ran it, and goes on doing so as the run's caller.
fn function_of(function: &Field<'_>, draft: &mut Draft) -> Option<String> {
    let wanted = function.require("name")?.text()?;
    // Arguments are always checked against their schema.
    function.text_of("strict");

    let mut skill = Keys::new();
    put(&mut skill, "description", function.text_of("description"));
    put(&mut skill, "caller", true);
    put(
        &mut skill,
        "args",
        function
            .get("parameters")
            .map(|parameters| arguments_of(&parameters)),
    );
    let name = draft.add_skill(&wanted, skill);
    function.warn(
        &format!(
            "becomes the skill `{name}`, for which a run pauses until its caller gives the result"
        ),
        "give that with `handoff answer`, or make it an `http` or a `shell` skill",
    );
    Some(name)
}

fn arguments_of(parameters: &Field<'_>) -> Keys {
    for key in ["type", "title"] {
        parameters.text_of(key);
    }
    if let Some(others) = parameters
        .get("additionalProperties")
        .filter(|others| others.json() != false)
    {
        others.lose(
            "a skill takes only the arguments that it declares",
            "declare them under `args`",
        );
    }
    let required: Vec<String> = parameters
        .list("required")
        .iter()
        .filter_map(Field::text)
        .collect();

    let mut arguments = Keys::new();
    for (name, property) in parameters
        .get("properties")
        .map(|all| all.entries())
        .unwrap_or_default()
    {
        let mut schema = property.json().as_object().cloned().unwrap_or_default();
        if json!(schema).to_string().contains("\"$ref\":") {
            property.warn(
                "takes any value now, since its schema refers to another",
                "write its schema out under `args`",
            );
            schema.retain(|key, _| key == "description");
        }
        if required.iter().any(|required| required == name) {
            schema.shift_remove("default");
        } else {
            schema.entry("default").or_insert(Value::Null);
        }
        arguments.insert(name.into(), schema.into());
    }
    arguments
}
