//! A topology file in the making.

use std::collections::HashSet;

use handoff_runtime::internal::config::BUILT_IN;
use handoff_runtime::internal::shared::legal_name;
use serde_json::{Map, Value, json};

pub(super) type Keys = Map<String, Value>;

const MAX_NAME_CHARACTERS: usize = 60;
const MAX_DESCRIPTION_CHARACTERS: usize = 500;

#[derive(Default)]
pub(super) struct Draft {
    pub name: Option<String>,
    pub entry: Option<String>,
    pub models: Keys,
    pub mcp_servers: Keys,
    pub skills: Keys,
    pub agents: Keys,
    /// Those of agents and steps.
    names: HashSet<String>,
}

impl Draft {
    /// A name for an agent or a step that no other has, and that is as near to this one as can be.
    pub(super) fn free_name(&mut self, wanted: &str) -> String {
        let wanted: String = wanted
            .trim()
            .chars()
            .filter(|c| !c.is_control())
            .take(MAX_NAME_CHARACTERS)
            .collect();
        let is_free = |name: &str| {
            !name.is_empty() && !self.names.contains(name) && !BUILT_IN.contains(&name)
        };
        let name = first_free(&wanted, is_free);
        self.names.insert(name.clone());
        name
    }

    /// The same for an agent, which also gets its place in the file.
    pub(super) fn add_agent(&mut self, wanted: &str) -> String {
        let name = self.free_name(wanted);
        self.agents.insert(name.clone(), Value::Null);
        name
    }

    /// Frees the name of a step, and takes out any agent that was made for it.
    pub(super) fn remove(&mut self, name: &str) {
        self.names.remove(name);
        self.agents.shift_remove(name);
    }

    pub(super) fn add_model(&mut self, wanted: &str, model: Keys) -> String {
        let model = match model.get("model") {
            Some(spec) if model.len() == 1 => spec.clone(),
            _ => model.into(),
        };
        add_once(&mut self.models, wanted, model)
    }

    pub(super) fn add_skill(&mut self, wanted: &str, skill: Keys) -> String {
        add_once(
            &mut self.skills,
            &legal_name("", wanted, false),
            skill.into(),
        )
    }

    pub(super) fn into_yaml(self) -> Result<String, String> {
        let mut file = Keys::new();
        put(&mut file, "name", self.name);
        put(&mut file, "entry", self.entry);
        for (key, section) in [
            ("models", self.models),
            ("mcp_servers", self.mcp_servers),
            ("skills", self.skills),
        ] {
            put(&mut file, key, without_variables(section.into()));
        }
        put(&mut file, "agents", self.agents);
        serde_saphyr::to_string(&file).map_err(|error| error.to_string())
    }
}

/// Sets a key, unless the value is nothing or empty.
pub(super) fn put(keys: &mut Keys, key: &str, value: impl Into<Value>) {
    let value = value.into();
    if ![Value::Null, json!([]), json!({})].contains(&value) {
        keys.insert(key.into(), value);
    }
}

/// The start of an agent's instructions, for one that has nothing else to be chosen by.
pub(super) fn as_description(instructions: &str) -> String {
    let words: Vec<&str> = instructions.split_whitespace().collect();
    words
        .join(" ")
        .chars()
        .take(MAX_DESCRIPTION_CHARACTERS)
        .collect()
}

/// Gives the name that the entry has in the section. Equal entries of one name are one.
fn add_once(section: &mut Keys, wanted: &str, entry: Value) -> String {
    let name = first_free(wanted, |name| {
        section.get(name).is_none_or(|known| *known == entry)
    });
    section.insert(name.clone(), entry);
    name
}

fn first_free(wanted: &str, is_free: impl Fn(&str) -> bool) -> String {
    let mut name = wanted.to_owned();
    let mut number = 1;
    while !is_free(&name) {
        number += 1;
        name = format!("{wanted}_{number}");
    }
    name
}

/// In these sections `${` would begin a variable, which it did not in the other tool's file.
fn without_variables(value: Value) -> Value {
    match value {
        Value::String(text) => text.replace("${", "$${").into(),
        Value::Array(items) => items.into_iter().map(without_variables).collect(),
        Value::Object(keys) => keys
            .into_iter()
            .map(|(key, value)| (key, without_variables(value)))
            .collect(),
        other => other,
    }
}
