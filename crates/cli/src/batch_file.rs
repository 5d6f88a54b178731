//! A batch's file of inputs. It is read whole, so that a bad line is found before anything is spent.

use std::path::Path;

use handoff::{Request, SetupError};
use handoff_inspect::{MAX_FAULTS, brief, json_lines, refuse_lines};
use serde_json::{Map, Value};

use crate::input;

const KEYS: [&str; 5] = ["input", "id", "vars", "owner", "labels"];

pub struct Line {
    pub number: u64,
    /// In one spelling however the line was typed, and with its keys in order.
    pub fields: Map<String, Value>,
}

impl Line {
    pub fn input(&self) -> &str {
        self.fields["input"].as_str().unwrap_or_default()
    }

    /// `request` with what this line sets.
    pub fn complete(&self, mut request: Request) -> Request {
        let pairs = |key: &str| {
            self.fields
                .get(key)
                .and_then(Value::as_object)
                .into_iter()
                .flatten()
        };
        let words = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);

        for (name, value) in pairs("vars") {
            request = request.var(name, value.clone());
        }
        for (name, value) in pairs("labels") {
            request = request.label(name, words(value));
        }
        if let Some(owner) = self.fields.get("owner") {
            request = request.owner(&words(owner));
        }
        request
    }
}

fn fields(line: Value) -> Result<Map<String, Value>, String> {
    let given = match line {
        Value::Object(keys) => keys,
        Value::String(_) => Map::from_iter([("input".into(), line)]),
        _ => return Err("is neither a string nor an object".into()),
    };
    let set = given.into_iter().filter(|(_, value)| !value.is_null());
    let mut fields: Map<_, _> = set
        .map(|(key, value)| (key.trim().to_lowercase(), value))
        .collect();
    fields.sort_keys();
    if let Some(key) = fields.keys().find(|key| !KEYS.contains(&key.as_str())) {
        return Err(format!("has the unknown key `{}`", brief(key, 100)));
    }
    if let Some(key) = ["vars", "labels"]
        .into_iter()
        .find(|key| fields.get(*key).is_some_and(|value| !value.is_object()))
    {
        return Err(format!("has `{key}` that are no object"));
    }
    match fields.get("input").and_then(Value::as_str) {
        Some(input) if !input.trim().is_empty() => Ok(fields),
        _ => Err("has no text as its `input`".into()),
    }
}

pub fn read(path: &Path) -> Result<Vec<Line>, SetupError> {
    let text = input::file(path)?;
    let mut lines = Vec::new();
    let mut faults = Vec::new();
    for (number, line) in json_lines(&text) {
        match line.and_then(fields) {
            Ok(fields) => lines.push(Line { number, fields }),
            Err(fault) if faults.len() < MAX_FAULTS => {
                faults.push((number, format!("this line {fault}")))
            }
            Err(_) => break,
        }
    }
    let help = "write one request a line, with no title, as \"text\" or as {\"input\": \"text\"} with perhaps `id`, `vars`, `owner` and `labels`";
    let source = path.display().to_string();
    refuse_lines(&source, &faults, help)?;
    if lines.is_empty() {
        Err(SetupError::new(
            format!("{source} has no request in it"),
            help,
        ))
    } else {
        Ok(lines)
    }
}
