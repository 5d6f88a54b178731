//! The `skills`, `mcp_servers` and `tools` sections, and the names by which agents take from them.

use std::collections::HashSet;
use std::path::Path;

use handoff_graph::{Problem, place, suggest};
use handoff_runtime::internal::config::defined_as;
use handoff_runtime::internal::shared::legal_name;
use handoff_runtime::{ToolConfig, tool};
use handoff_tools::{CodeInterpreter, Files, Shell, Web, WebSearch};
use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::format::{self, Approval, Hosting};
use crate::limits::{Maybe, duration, placed};
use crate::mcp::{McpServer, McpTools, server};
use crate::origin::definition;

/// The servers that have listed their tools, by name.
pub(crate) type Listed = IndexMap<String, McpTools>;

/// Everything that a file's agents may name.
pub(crate) struct Catalogue<'a> {
    tools: IndexMap<String, ToolConfig>,
    skills: IndexMap<String, Vec<ToolConfig>>,
    servers: IndexMap<String, format::McpServer>,
    listed: &'a Listed,
    copy: Value,
}

impl<'a> Catalogue<'a> {
    /// Takes the three sections out of `file`. `given` are the application's own tools.
    pub(crate) fn new(
        file: &mut format::File,
        folder: &Path,
        given: &[ToolConfig],
        (listed, copy): (&'a Listed, Value),
        problems: &mut Vec<Problem>,
    ) -> Self {
        let tools = built_in(file.tools.take().unwrap_or_default(), folder, problems)
            .into_iter()
            .chain(given.iter().cloned());
        let skills = std::mem::take(&mut file.skills)
            .into_iter()
            .map(|(name, entry)| {
                let tools =
                    skill(&name, entry, folder, problems).unwrap_or_else(|| vec![stand_in(&name)]);
                let defined = definition(&copy, "skills", &name);
                (
                    name,
                    tools
                        .into_iter()
                        .map(|tool| defined_as(tool, &defined))
                        .collect(),
                )
            });
        let (skills, servers) = (skills.collect(), std::mem::take(&mut file.mcp_servers));
        servers
            .iter()
            .for_each(|(name, entry)| drop(server(name, entry.clone(), folder, problems)));
        Self {
            tools: tools
                .map(|tool| (tool.spec().name().into(), tool))
                .collect(),
            skills,
            servers,
            listed,
            copy,
        }
    }

    pub(crate) fn skills(&self) -> impl Iterator<Item = ToolConfig> {
        self.skills.values().flatten().cloned()
    }

    /// The tools that an entry of an agent's `skills` stands for, or what to try.
    pub(crate) fn skill(&self, name: &str) -> Result<Vec<ToolConfig>, String> {
        let one = || {
            self.skills()
                .find(|tool| tool.spec().name() == name)
                .map(|tool| vec![tool])
        };
        self.skills.get(name).cloned().or_else(one).ok_or_else(|| {
            match self.tools.contains_key(name) {
                true => "list it under `tools`".into(),
                false => suggest(name, self.skills.keys().map(String::as_str)),
            }
        })
    }

    /// The tools that an entry of an agent's `tools` stands for, or what to try.
    pub(crate) fn tool(&self, name: &str) -> Result<Vec<ToolConfig>, String> {
        let Some((server, wanted)) = split(&self.servers, name) else {
            let known = self
                .tools
                .keys()
                .chain(self.servers.keys())
                .map(String::as_str);
            let found = self.tools.get(name).map(|tool| vec![tool.clone()]);
            return found
                .or_else(|| self.skill(name).ok())
                .ok_or_else(|| suggest(name.split('.').next().unwrap_or(name), known));
        };
        let entry = &self.servers[server];
        if entry.disabled == Some(true) {
            return Err(format!("take `disabled` off the server `{server}`"));
        }
        if wanted
            .zip(entry.tools.as_ref())
            .is_some_and(|(wanted, allowed)| !allowed.iter().any(|tool| tool == wanted))
        {
            return Err(format!("add it to the `tools` of the server `{server}`"));
        }
        let tools = match (self.listed.get(server), wanted) {
            (None, _) => vec![stand_in(name)],
            (Some(listed), None) => listed.all(),
            (Some(listed), Some(wanted)) => vec![
                listed
                    .get(wanted)
                    .ok_or_else(|| suggest(wanted, listed.names()))?,
            ],
        };
        let defined = definition(&self.copy, "mcp_servers", server);
        Ok(tools
            .into_iter()
            .map(|tool| defined_as(tool, &defined))
            .map(|tool| {
                approved(tool, entry.approval.as_ref())
                    .maybe(entry.repeatable, ToolConfig::repeatable)
            })
            .collect())
    }
}

pub(crate) fn approved(tool: ToolConfig, rule: Option<&Approval>) -> ToolConfig {
    Approval::on(
        rule,
        tool,
        ToolConfig::approval,
        ToolConfig::approval_template,
    )
}

/// Stands for tools that are not known, so that the other checks go on. A topology that holds one never runs.
fn stand_in(name: &str) -> ToolConfig {
    tool(&legal_name("", name, false), "", |_, (): ()| async {
        Err::<(), _>("this tool is not set up".into())
    })
}

/// The server of `server` or `server.tool`, and the tool. Either may have dots in its name.
fn split<'n>(
    servers: &IndexMap<String, format::McpServer>,
    entry: &'n str,
) -> Option<(&'n str, Option<&'n str>)> {
    let ways = entry
        .match_indices('.')
        .map(|(at, _)| (&entry[..at], Some(&entry[at + 1..])));
    std::iter::once((entry, None))
        .chain(ways)
        .find(|(server, _)| servers.contains_key(*server))
}

/// The servers that some agent names. No other is started.
pub(crate) fn wanted_servers(file: &format::File, folder: &Path) -> Vec<(String, McpServer)> {
    let entries = file
        .agents
        .values()
        .flat_map(|node| node.tools.iter().flatten());
    let named: HashSet<&str> = entries
        .filter_map(|entry| Some(split(&file.mcp_servers, entry.parts().0)?.0))
        .collect();
    let wanted = file
        .mcp_servers
        .iter()
        .filter(|(name, entry)| named.contains(name.as_str()) && entry.disabled != Some(true));
    wanted
        .filter_map(|(name, entry)| {
            Some((
                name.clone(),
                server(name, entry.clone(), folder, &mut Vec::new())?,
            ))
        })
        .collect()
}

fn skill(
    name: &str,
    entry: format::Skill,
    folder: &Path,
    problems: &mut Vec<Problem>,
) -> Option<Vec<ToolConfig>> {
    let here = place(["skills", name]);
    let [is_shell, is_file, is_web] = [
        entry.shell.is_some(),
        entry.file.is_some(),
        entry.web.is_some(),
    ];
    let keys = [
        (
            "description",
            entry.description.is_some() && !is_shell,
            "shell",
        ),
        ("args", entry.args.is_some() && !is_shell, "shell"),
        ("env", entry.env.is_some() && !is_shell, "shell"),
        ("cwd", entry.cwd.is_some() && !is_shell, "shell"),
        ("write", entry.write.is_some() && !is_file, "file"),
        (
            "allow_private",
            entry.allow_private.is_some() && !is_web,
            "web",
        ),
    ];
    for (key, _, kind) in keys.into_iter().filter(|(_, is_foreign, _)| *is_foreign) {
        problems.push(here.at(key).error(
            format!("the skill `{name}` has `{key}`, which is for a `{kind}` skill"),
            "remove the key",
        ));
    }
    if legal_name("", name, false) != name {
        let help = "use up to 58 letters, digits, `_` and `-`, starting with a letter";
        problems.push(here.error(format!("`{name}` cannot be the name of a tool"), help));
        return None;
    }
    let timeout = duration(entry.timeout.as_ref(), here.at("timeout"), problems);
    let tools = match (entry.shell, entry.file, entry.web) {
        (Some(words), None, None) => {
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
        (None, Some(root), None) => Files::new(name, folder.join(root))
            .maybe(entry.write, Files::write)
            .build(),
        (None, None, Some(hosts)) => {
            vec![placed(
                Web::new(name, hosts)
                    .maybe(entry.allow_private, Web::allow_private)
                    .build(),
                &here.at("web"),
                problems,
            )?]
        }
        _ => {
            let help = "write it like `{shell: [cargo, test]}`, `{file: ./notes}` or `{web: [example.com]}`";
            problems.push(here.error(
                format!("the skill `{name}` must have exactly one of `shell`, `file` and `web`"),
                help,
            ));
            return None;
        }
    };
    let set = |tool: ToolConfig| {
        approved(tool, entry.approval.as_ref())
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

fn built_in(
    settings: format::BuiltIn,
    folder: &Path,
    problems: &mut Vec<Problem>,
) -> [ToolConfig; 3] {
    let (search, code) = (
        settings.web_search.unwrap_or_default(),
        settings.code_interpreter.unwrap_or_default(),
    );
    let hosted = |tool: ToolConfig, Hosting { hosted, max_uses }| match hosted {
        Some(false) => tool.hosted(None),
        _ => tool.maybe(max_uses.map(Some), ToolConfig::hosted),
    };
    let python = code.python.map(|python| {
        if python.contains('/') {
            folder.join(python)
        } else {
            python.into()
        }
    });
    let sandbox = CodeInterpreter::new()
        .maybe(python, CodeInterpreter::python)
        .maybe(
            duration(
                code.timeout.as_ref(),
                place(["tools", "code_interpreter", "timeout"]),
                problems,
            ),
            CodeInterpreter::timeout,
        )
        .maybe(code.memory_mib, CodeInterpreter::memory_mib);
    [
        handoff_tools::calculator(),
        hosted(
            WebSearch::new()
                .maybe(search.searxng, WebSearch::searxng)
                .build(),
            search.hosting,
        ),
        hosted(sandbox.build(), code.hosting),
    ]
}
