//! The models, MCP servers and remote agents that the blocks of an AgentSmithy file name.

use std::collections::HashMap;

use handoff_graph::suggest;
use serde_json::json;

use crate::conform::folded;
use crate::import::draft::{Draft, Keys, put};
use crate::import::source::Field;

/// What stands in for a model that cannot carry over.
const STAND_IN: &str = "ollama:qwen3";

#[derive(Default)]
pub(super) struct Catalogue {
    /// By provider and name.
    aliases: HashMap<(String, String), String>,
    /// By name: its address, and its node once a block has named it.
    remote_agents: HashMap<String, (String, Option<String>)>,
}

/// A block's `tools`.
#[derive(Clone, Default)]
pub(super) struct Tools {
    /// As an agent's `tools` names them.
    pub of_servers: Vec<String>,
    /// The name of each in the file, and that of its node.
    pub remote_agents: Vec<(String, String)>,
}

impl Catalogue {
    pub(super) fn read(file: &Field<'_>, project: &Field<'_>, draft: &mut Draft) -> Self {
        let mut catalogue = Self::default();
        for (provider, models) in entries(project.require("models")) {
            for (name, entry) in models.entries() {
                let alias = draft.add_model(name, model_of(&folded(provider), &entry));
                catalogue
                    .aliases
                    .insert((folded(provider), name.into()), alias);
            }
        }

        let tools = file.get("tools");
        for (name, server) in entries(tools.as_ref().and_then(|tools| tools.get("mcp"))) {
            let mut keys = Keys::new();
            put(&mut keys, "url", address_of(&server));
            put(
                &mut keys,
                "tools",
                Vec::from_iter(server.list("tools").iter().filter_map(Field::text)),
            );
            draft.mcp_servers.insert(name.into(), keys.into());
        }
        for (name, agent) in entries(tools.and_then(|tools| tools.get("a2a"))) {
            catalogue
                .remote_agents
                .extend(address_of(&agent).map(|url| (name.into(), (url, None))));
        }
        catalogue
    }

    pub(super) fn alias_of(&self, reference: &Field<'_>) -> Option<String> {
        let provider = folded(&reference.require("provider")?.text()?);
        let name = reference.require("name")?.text()?;
        let alias = self.aliases.get(&(provider.clone(), name.clone()));
        if alias.is_none() {
            let known = self
                .aliases
                .keys()
                .filter(|(of, _)| *of == provider)
                .map(|(_, name)| name.as_str());
            reference.refuse(
                "is not among that provider's `project.models`",
                &suggest(&name, known),
            );
        }
        alias.cloned()
    }

    pub(super) fn tools_of(&mut self, list: &Field<'_>, draft: &mut Draft) -> Tools {
        let mut tools = Tools::default();
        for item in list.items() {
            let Some(name) = item.text() else { continue };
            let is_of = |server: &String| {
                name.strip_prefix(server)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            };

            if let Some((url, node)) = self.remote_agents.get_mut(&name) {
                let node = node.get_or_insert_with(|| {
                    let node = draft.add_agent(&name);
                    draft.agents.insert(
                        node.clone(),
                        json!({"description": format!("The agent {name}."), "a2a": url}),
                    );
                    node
                });
                tools.remote_agents.push((name, node.clone()));
            } else if draft.mcp_servers.keys().any(is_of) {
                tools.of_servers.push(name);
            } else {
                let known = draft.mcp_servers.keys().chain(self.remote_agents.keys());
                item.refuse(
                    &format!("is `{name}`, which is not under `tools`"),
                    &suggest(&name, known.map(String::as_str)),
                );
            }
        }
        tools
    }
}

pub(super) fn entries<'s>(map: Option<Field<'s>>) -> Vec<(&'s str, Field<'s>)> {
    map.map(|map| map.entries()).unwrap_or_default()
}

/// A URL or a bare `host:port`, alone or under `url`.
fn address_of(entry: &Field<'_>) -> Option<String> {
    let address = if entry.is_map() {
        entry.require("url")?.text()?
    } else {
        entry.text()?
    };
    Some(if address.contains("://") {
        address
    } else {
        format!("http://{address}")
    })
}

fn model_of(provider: &str, entry: &Field<'_>) -> Keys {
    let mut model = Keys::new();
    let base_url = entry.text_of("baseUrl");
    let ours = match provider {
        "openai" | "ollama" if base_url.is_some() => "openai-chat",
        "openai" | "anthropic" | "bedrock" | "vertex" | "ollama" => provider,
        "google" => "gemini",
        "borrowed" => {
            let hint = entry.text_of("model").unwrap_or("any".into());
            put(&mut model, "model", format!("borrowed:{hint}"));
            put(&mut model, "temperature", entry.number_of("temperature"));
            put(
                &mut model,
                "max_output_tokens",
                entry.number_of("maxTokens"),
            );
            return model;
        }
        _ => {
            entry.lose(
                &format!("Handoff has no provider `{provider}`"),
                &format!("replace its stand-in, {STAND_IN}, with a model of yours"),
            );
            put(&mut model, "model", STAND_IN);
            return model;
        }
    };

    let name = entry.require("model").and_then(|name| name.text());
    let key = entry.text_of("apiKeyEnv");
    if provider == "openai" && key.is_none() && base_url.is_some() {
        entry.warn(
            "sends no key to its `baseUrl` now",
            "if that server needs one, add `api_key_env: OPENAI_API_KEY`",
        );
    }
    put(
        &mut model,
        "model",
        name.map(|name| format!("{ours}:{name}")),
    );
    put(&mut model, "base_url", base_url);
    put(&mut model, "api_key_env", key);
    put(&mut model, "temperature", entry.number_of("temperature"));
    put(
        &mut model,
        "max_output_tokens",
        entry.number_of("maxTokens"),
    );
    model
}
