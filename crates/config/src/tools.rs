//! The `mcp_servers` and `tools` sections, and the names by which agents take from them and from `skills`.

use std::collections::HashSet;
use std::path::Path;

use handoff_graph::{Problem, place, suggest};
use handoff_runtime::internal::config::defined_as;
use handoff_runtime::internal::shared::legal_name;
use handoff_runtime::{BoxError, Context, Tool, ToolConfig, ToolOutput, ToolSpec, ask_user};
use handoff_tools::{CodeInterpreter, WebSearch};
use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::calls::CallSettings;
use crate::format::{self, Hosting};
use crate::limits::{Maybe, duration};
use crate::mcp::{McpServer, McpTools, server};
use crate::origin::definition;
use crate::skills::skill;

const ASK_USER: &str = "ask_user";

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
        for (name, entry) in &servers {
            server(name, entry.clone(), folder, problems);
            CallSettings::of_server(name, entry, problems);
        }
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
            match self.tools.contains_key(name) || name == ASK_USER {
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
                .chain(self.skills.keys())
                .map(String::as_str)
                .chain([ASK_USER]);
            let found = self.tools.get(name).map(|tool| vec![tool.clone()]);
            return found
                .or_else(|| self.skill(name).ok())
                // Last, so that a file's own skill of this name keeps its meaning.
                .or_else(|| (name == ASK_USER).then(|| vec![ask_user()]))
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
        let listed = self.listed.get(server);
        let all = listed.map_or_else(|| vec![stand_in(name)], McpTools::all);
        let mut tools = CallSettings::of_server(server, entry, &mut Vec::new()).on(all);
        if let (Some(listed), Some(wanted)) = (listed, wanted) {
            let one = listed
                .get(wanted)
                .ok_or_else(|| suggest(wanted, listed.names()))?;
            tools.retain(|tool| tool.spec().name() == one.spec().name());
        }

        let defined = definition(&self.copy, "mcp_servers", server);
        let with_own_keys =
            |tool| defined_as(tool, &defined).maybe(entry.repeatable, ToolConfig::repeatable);
        Ok(tools.into_iter().map(with_own_keys).collect())
    }

    /// The one tool that an action names, or what to try.
    pub(crate) fn one_tool(&self, name: &str) -> Result<ToolConfig, String> {
        if let Some((server, None)) = split(&self.servers, name) {
            return Err(format!(
                "name one of the server's tools, as `{server}.TOOL`"
            ));
        }
        match <[ToolConfig; 1]>::try_from(self.tool(name)?) {
            Ok([tool]) => Ok(tool),
            Err(tools) => Err(suggest("", tools.iter().map(|tool| tool.spec().name()))),
        }
    }
}

/// Stands for tools that are not known, so that the other checks go on. A topology that holds one never runs.
struct StandIn(String);

impl Tool for StandIn {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(
            legal_name("", &self.0, false),
            "",
            json!({"additionalProperties": true}),
        )
    }

    async fn call(&self, _: Context, _: Value) -> Result<ToolOutput, BoxError> {
        Err("this tool is not set up".into())
    }
}

pub(crate) fn stand_in(name: &str) -> ToolConfig {
    ToolConfig::new(StandIn(name.into()))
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

/// The servers that some agent or action names. No other is started.
pub(crate) fn wanted_servers(file: &format::File, folder: &Path) -> Vec<(String, McpServer)> {
    let entries = file.agents.values().flat_map(|node| {
        let of_steps = node
            .steps
            .iter()
            .flatten()
            .filter_map(|step| step.tool.as_ref());
        node.tools
            .iter()
            .flatten()
            .chain(&node.tool)
            .chain(of_steps)
    });
    let named: HashSet<&str> = entries
        .filter_map(|entry| Some(split(&file.mcp_servers, entry.name())?.0))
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
