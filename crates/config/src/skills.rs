//! The `skills` section, as tools.

use std::path::Path;

use handoff_graph::{Place, Problem, place};
use handoff_runtime::internal::shared::legal_name;
use handoff_runtime::{ToolConfig, ToolSpec, caller_tool};
use handoff_tools::{Files, Shell, Web};
use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use crate::format;
use crate::limits::{Maybe, amount, duration, placed};
use crate::tools::CallSettings;

/// The tools of one skill, unless it has a fault.
pub(crate) fn skill(
    name: &str,
    entry: format::Skill,
    folder: &Path,
    problems: &mut Vec<Problem>,
) -> Option<Vec<ToolConfig>> {
    let here = place(["skills", name]);
    refuse_foreign_keys(name, &entry, &here, problems);
    let is_shell = entry.shell.is_some();
    let is_callers = entry.caller == Some(true);
    if legal_name("", name, false) != name {
        let help = "use up to 58 letters, digits, `_` and `-`, starting with a letter";
        problems.push(here.error(format!("`{name}` cannot be the name of a tool"), help));
        return None;
    }
    let timeout = duration(entry.timeout.as_ref(), here.at("timeout"), problems);
    let tools = match (entry.shell, entry.file, entry.web, is_callers) {
        (Some(words), None, None, false) => {
            let shell = Shell::new(name, words).cwd(folder.join(entry.cwd.unwrap_or_default()));
            let shell = entry
                .env
                .into_iter()
                .flatten()
                .fold(shell, |shell, (name, value)| shell.env(name, value));
            let shell = entry
                .args
                .into_iter()
                .flatten()
                .fold(shell, |shell, (name, kind)| {
                    shell.argument(name, schema(kind))
                });
            let shell = shell
                .maybe(entry.description, Shell::description)
                .maybe(timeout, Shell::timeout);
            vec![placed(shell.build(), &here.at("shell"), problems)?]
        }
        (None, Some(root), None, false) => Files::new(name, folder.join(root))
            .maybe(entry.write, Files::write)
            .build(),
        (None, None, Some(hosts), false) => {
            vec![placed(
                Web::new(name, hosts)
                    .maybe(entry.allow_private, Web::allow_private)
                    .build(),
                &here.at("web"),
                problems,
            )?]
        }
        (None, None, None, true) => {
            let description = entry.description.unwrap_or_default();
            vec![caller_tool(ToolSpec::new(
                name,
                &description,
                parameters(entry.args.unwrap_or_default()),
            ))]
        }
        _ => {
            let help = "write it like `{shell: [cargo, test]}`, `{file: ./notes}`, `{web: [example.com]}` or `{caller: true}`";
            problems.push(here.error(
                format!("the skill `{name}` must have exactly one of `shell`, `file`, `web` and `caller`"),
                help,
            ));
            return None;
        }
    };
    let settings = CallSettings {
        approval: entry.approval.as_ref(),
        cost: amount(entry.cost.as_ref(), here.at("cost"), problems),
        ordered: entry.ordered,
    };
    let set = |tool: ToolConfig| {
        let tool = entry
            .set
            .iter()
            .fold(tool, |tool, (name, value)| tool.set(name, value.clone()));
        settings
            .on(tool)
            .maybe(entry.repeatable, ToolConfig::repeatable)
            .maybe(timeout.filter(|_| !is_shell), ToolConfig::timeout)
    };
    Some(tools.into_iter().map(set).collect())
}

/// An argument's schema, from that or from its type alone.
fn schema(kind: Value) -> Value {
    match kind {
        Value::Null => json!({"type": "string"}),
        Value::String(word) if word == "array" => {
            json!({"type": "array", "items": {"type": "string"}})
        }
        Value::String(word) => json!({"type": word}),
        schema => schema,
    }
}

/// The schema of all these arguments. One with a `default` is optional.
fn parameters(args: IndexMap<String, Value>) -> Value {
    let properties: Map<String, Value> = args
        .into_iter()
        .map(|(name, kind)| (name, schema(kind)))
        .collect();
    let required = properties
        .iter()
        .filter(|(_, schema)| schema.get("default").is_none());
    let required: Vec<&String> = required.map(|(name, _)| name).collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

/// Keys that belong to another kind of skill would otherwise do nothing, unnoticed.
fn refuse_foreign_keys(
    name: &str,
    entry: &format::Skill,
    here: &Place,
    problems: &mut Vec<Problem>,
) {
    let is_shell = entry.shell.is_some();
    let has_arguments = is_shell || entry.caller == Some(true);
    let keys = [
        (
            "description",
            entry.description.is_some() && !has_arguments,
            "`shell` or `caller`",
        ),
        (
            "args",
            entry.args.is_some() && !has_arguments,
            "`shell` or `caller`",
        ),
        ("env", entry.env.is_some() && !is_shell, "`shell`"),
        ("cwd", entry.cwd.is_some() && !is_shell, "`shell`"),
        (
            "write",
            entry.write.is_some() && entry.file.is_none(),
            "`file`",
        ),
        (
            "allow_private",
            entry.allow_private.is_some() && entry.web.is_none(),
            "`web`",
        ),
    ];
    for (key, _, kinds) in keys.into_iter().filter(|(_, is_foreign, _)| *is_foreign) {
        let message = format!("the skill `{name}` has `{key}`, which is for a {kinds} skill");
        problems.push(here.at(key).error(message, "remove the key"));
    }
}
