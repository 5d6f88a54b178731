//! What a run remembers of its file: where it was, what replaced its settings, and a copy with no secret in it.

mod request;

use std::path::PathBuf;
use std::time::Duration;

use handoff_runtime::Usd;
use handoff_runtime::internal::shared::digest;
use handoff_tools::is_secret_name;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::tree::Tree;

/// What replaces a file's own settings.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Overrides {
    pub model: Option<String>,
    pub depth: Option<u32>,
    pub cost: Option<Usd>,
    pub tokens: Option<u64>,
    pub calls: Option<u64>,
    pub time: Option<Duration>,
}

impl Overrides {
    /// Takes each cap that it lacks.
    pub(crate) fn take_caps_of(&mut self, earlier: &Self) {
        self.depth = self.depth.or(earlier.depth);
        self.cost = self.cost.or(earlier.cost);
        self.tokens = self.tokens.or(earlier.tokens);
        self.calls = self.calls.or(earlier.calls);
        self.time = self.time.or(earlier.time);
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Origin {
    pub path: PathBuf,
    pub copy: Value,
    pub overrides: Overrides,
    /// What each MCP server listed, so that a replay starts none.
    pub listings: IndexMap<String, Value>,
}

/// Words that stand beside a key, in any letter case.
const TELLTALES: [&str; 9] = [
    "bearer ",
    "basic ",
    "authorization:",
    "password",
    "passwd",
    "secret",
    "token=",
    "key=",
    "key:",
];

/// The file as JSON, unexpanded and without comments. A value that may hold a typed-in secret becomes a variable.
pub(crate) fn copy_of(tree: &Tree) -> Value {
    let mut copy = tree.to_json();
    for section in ["models", "mcp_servers", "skills", "tools"] {
        copy.get_mut(section)
            .into_iter()
            .for_each(|value| scrub(value, &mut vec![section.into()], false));
    }
    copy
}

/// A digest of what each skill and MCP server of a copy does, to which approvals are bound.
pub(crate) fn definition(copy: &Value, section: &str, name: &str) -> String {
    let keys = [
        "shell", "file", "web", "write", "cwd", "command", "args", "url",
    ];
    let entry = &copy[section][name];
    let mut settings = Vec::from(keys.map(|key| entry[key].clone()));
    // Only where there is one, so that the digests of release 93af803 stay.
    settings.extend(entry.get("http").cloned());
    digest(&[&Value::from(settings).to_string()])
}

/// `text` without its variables' defaults, and what is left of it without its variables.
fn parted(text: &str) -> (String, String) {
    let (mut bare, mut typed, mut rest) = (String::new(), String::new(), text);
    while let Some((before, (inside, after))) = rest
        .split_once("${")
        .and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    {
        bare += &format!(
            "{before}${{{}}}",
            inside.split(":-").next().unwrap_or_default()
        );
        (typed, rest) = (typed + before, after);
    }
    (bare + rest, typed + rest)
}

fn has_login(text: &str) -> bool {
    text.split_once("://").is_some_and(|(_, rest)| {
        rest.contains('?')
            || rest
                .split('/')
                .next()
                .is_some_and(|host| host.contains('@'))
    })
}

fn has_telltale(text: &str) -> bool {
    TELLTALES
        .iter()
        .any(|word| text.to_lowercase().contains(word))
}

/// A secret without its variables' defaults, or if it was typed in, a variable that is named after its place.
fn as_variable(secret: &str, path: &[String]) -> String {
    let (bare, typed) = parted(secret);
    if matches!(typed.trim(), "" | "Bearer" | "Basic") {
        return bare;
    }
    let name = path.join("_").to_uppercase();
    format!(
        "${{HANDOFF_{}}}",
        name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
    )
}

fn scrub(value: &mut Value, path: &mut Vec<String>, is_secret: bool) {
    if matches!(&**path, [section, _, key] if section == "skills" && key == "http") {
        return request::scrub(value, path);
    }
    let mut inside = |inner: &mut Value, step: String, is_secret: bool| {
        path.push(step);
        scrub(inner, path, is_secret);
        path.pop();
    };
    match value {
        Value::Object(keys) => {
            for (key, inner) in keys.iter_mut().filter(|(key, _)| {
                is_secret
                    || !matches!(
                        key.as_str(),
                        "description" | "approval" | "set" | "bind" | "api_key_env"
                    )
            }) {
                let holds_secrets = matches!(key.as_str(), "headers" | "env")
                    && inner.as_object().is_some_and(|keys| {
                        keys.values()
                            .all(|value| !value.is_object() && !value.is_array())
                    });
                inside(inner, key.clone(), is_secret || holds_secrets);
            }
        }
        Value::Array(words) => {
            let mut option = String::new();
            for (at, word) in words.iter_mut().enumerate() {
                let text = word.as_str().unwrap_or_default().to_owned();
                let follows_secret = is_secret_name(&option)
                    || (matches!(&*option, "-H" | "--header" | "-u" | "--user")
                        && text.contains(':'));
                inside(word, at.to_string(), follows_secret);
                option = if text.starts_with('-') && !text.contains('=') {
                    text
                } else {
                    String::new()
                };
            }
        }
        Value::String(_) | Value::Number(_) => {
            let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
            let is_option = text.starts_with('-') && !text.contains(['=', ' ']);
            let is_telling = !is_option && has_telltale(&text);
            if is_secret || is_telling || has_login(&text) {
                *value = as_variable(&text, path).into();
            }
        }
        _ => {}
    }
}
