//! What a run remembers of its file: where it was, what replaced its settings, and a copy with no secret in it.

use std::path::PathBuf;
use std::time::Duration;

use handoff_runtime::Usd;
use handoff_tools::is_secret_name;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::tree::Tree;

/// What replaces a file's own settings.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Overrides {
    pub model: Option<String>,
    pub depth: Option<u32>,
    pub cost: Option<Usd>,
    pub tokens: Option<u64>,
    pub calls: Option<u64>,
    pub time: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Origin {
    pub path: PathBuf,
    pub copy: Value,
    pub overrides: Overrides,
    /// What each MCP server listed, so that a replay starts none.
    pub listings: IndexMap<String, Value>,
}

/// The file as JSON, unexpanded and without comments. A secret that was typed into it becomes a variable.
pub(crate) fn copy_of(tree: &Tree) -> Value {
    let mut copy = tree.to_json();
    for section in ["models", "mcp_servers", "skills", "tools"] {
        copy.get_mut(section).into_iter().for_each(|section| scrub(section, "", false));
    }
    copy
}

fn variable(name: &str) -> String {
    let name = name.trim_start_matches('-').to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("${{{name}}}")
}

/// `text` with only its variables, and those without their defaults, if it has a secret's place.
fn only_variables(text: &str, name: &str) -> String {
    let (scheme, rest) =
        text.split_once(' ').filter(|(scheme, _)| matches!(*scheme, "Bearer" | "Basic")).unwrap_or(("", text));
    let inside = rest.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).filter(|inside| !inside.contains('}'));
    match inside {
        Some(inside) => format!("{scheme} ${{{}}}", inside.split(":-").next().unwrap_or_default()).trim().into(),
        None => variable(name),
    }
}

fn scrub(value: &mut Value, name: &str, is_secret: bool) {
    match value {
        Value::Object(keys) => {
            for (key, inner) in keys {
                scrub(inner, key, name == "headers" || (name == "env" && is_secret_name(key)));
            }
        }
        Value::Array(words) => {
            let mut option = String::new();
            for word in words {
                let next = word
                    .as_str()
                    .filter(|word| word.starts_with('-') && !word.contains('='))
                    .unwrap_or_default()
                    .into();
                let option = std::mem::replace(&mut option, next);
                let follows_secret = is_secret_name(&option) || matches!(&*option, "-H" | "--header" | "-u" | "--user");
                scrub(word, if follows_secret { &option } else { name }, follows_secret);
            }
        }
        Value::String(text) if is_secret => *text = only_variables(text, name),
        Value::Number(_) if is_secret => *value = variable(name).into(),
        Value::String(text) if name != "description" => {
            let has_login = text.split_once("://").is_some_and(|(_, rest)| {
                rest.contains('?') || rest.split('/').next().is_some_and(|host| host.contains('@'))
            });
            if has_login {
                *text = variable(name);
            } else if let Some((option, given)) = text.split_once('=').filter(|(option, _)| is_secret_name(option)) {
                *text = format!("{option}={}", only_variables(given, option));
            }
        }
        _ => {}
    }
}
