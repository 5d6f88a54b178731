//! A batch's file of inputs. It is read whole, so that a bad line is found before anything is spent.

use std::path::Path;

use handoff::{Request, SetupError};
use serde_json::{Map, Value};

use crate::input;

const KEYS: [&str; 5] = ["input", "id", "vars", "owner", "labels"];
const MOST_PROBLEMS: usize = 10;

pub struct Line {
    pub number: usize,
    /// In one spelling however the line was typed, and with its keys in order.
    pub fields: Map<String, Value>,
}

impl Line {
    pub fn input(&self) -> &str {
        self.fields["input"].as_str().unwrap_or_default()
    }

    /// `request` with what this line sets.
    pub fn complete(&self, mut request: Request) -> Request {
        let pairs = |key: &str| self.fields.get(key).and_then(Value::as_object).into_iter().flatten();
        let words = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        request = pairs("vars").fold(request, |request, (name, value)| request.var(name, value.clone()));
        request = pairs("labels").fold(request, |request, (name, value)| request.label(name, words(value)));
        self.fields.get("owner").into_iter().fold(request, |request, owner| request.owner(&words(owner)))
    }
}

fn fields(line: &str) -> Result<Map<String, Value>, String> {
    let given = match serde_json::from_str(line) {
        Ok(Value::Object(keys)) => keys,
        Ok(text @ Value::String(_)) => Map::from_iter([("input".into(), text)]),
        Ok(_) => return Err("is neither a string nor an object".into()),
        Err(error) => return Err(format!("is not JSON, at column {}", error.column())),
    };
    let set = given.into_iter().filter(|(_, value)| !value.is_null());
    let mut fields: Map<_, _> = set.map(|(key, value)| (key.trim().to_lowercase(), value)).collect();
    fields.sort_keys();
    if let Some(key) = fields.keys().find(|key| !KEYS.contains(&key.as_str())) {
        return Err(format!("has the unknown key `{}`", crate::live::brief(key)));
    }
    if let Some(key) =
        ["vars", "labels"].into_iter().find(|key| fields.get(*key).is_some_and(|value| !value.is_object()))
    {
        return Err(format!("has `{key}` that are no object"));
    }
    match fields.get("input").and_then(Value::as_str) {
        Some(input) if !input.trim().is_empty() => Ok(fields),
        _ => Err("has no text as its `input`".into()),
    }
}

pub fn read(path: &Path) -> Result<Vec<Line>, SetupError> {
    let (text, mut lines, mut faults) = (input::file(path)?, Vec::new(), Vec::new());
    for (number, line) in (1..).zip(text.split(['\n', '\r'])).filter(|(_, line)| !line.trim().is_empty()) {
        match fields(line) {
            Ok(fields) => lines.push(Line { number, fields }),
            Err(fault) if faults.len() < MOST_PROBLEMS => {
                faults.push(format!("{}:{number}: this line {fault}", path.display()))
            }
            Err(_) => break,
        }
    }
    if lines.is_empty() && faults.is_empty() {
        faults.push(format!("{} has no request in it", path.display()));
    }
    let help = "write one request a line, with no title, as \"text\" or as {\"input\": \"text\"} with perhaps `id`, `vars`, `owner` and `labels`";
    if faults.is_empty() { Ok(lines) } else { Err(SetupError::new(faults.join("\n"), help)) }
}
