//! A server's elicitation as a question in words, and a person's words as the form's content.

use handoff_runtime::internal::shared::cut;
use handoff_runtime::internal::tools::{check_against, schema_fault};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

const MAX_QUESTION_BYTES: usize = 8 * 1024;

/// What a server asks. It is stored with the question.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Form {
    message: String,
    pub schema: Value,
}

/// The protocol's response where nobody could be asked.
pub(super) fn cancelled() -> Value {
    json!({"action": "cancel"})
}

fn declined() -> Value {
    json!({"action": "decline"})
}

impl Form {
    pub(super) fn of(request: &Value) -> Self {
        Self {
            message: request["message"].as_str().unwrap_or_default().into(),
            schema: request["requestedSchema"].clone(),
        }
    }

    /// The message, and how to answer it.
    pub(super) fn in_words(&self) -> String {
        let how = match &*Vec::from_iter(self.fields()) {
            [] => "Answer yes or no.".into(),
            [(name, field)] => format!("Answer with {}.", self.field_in_words(name, field)),
            fields => {
                let lines = fields
                    .iter()
                    .map(|(name, field)| format!("\n- {}", self.field_in_words(name, field)));
                format!(
                    "Answer with a JSON object of these:{}",
                    String::from_iter(lines)
                )
            }
        };
        cut(&format!("{}\n{how}", self.message), MAX_QUESTION_BYTES).into_owned()
    }

    /// The protocol's response for an answer, or for a rejection. It fails, saying why, if the answer does not fit.
    pub(super) fn response_to(&self, answer: Option<&str>) -> Result<Value, String> {
        let Some(answer) = answer.map(str::trim) else {
            return Ok(declined());
        };
        let mut content = match (
            serde_json::from_str(answer),
            self.main_field(),
            yes_or_no(answer),
        ) {
            (Ok(Value::Object(content)), ..) => content,
            (_, Some((name, field)), _) => Map::from_iter([(name.clone(), typed(answer, field))]),
            (_, None, Some(true)) => Map::new(),
            (_, None, Some(false)) => return Ok(declined()),
            (_, None, None) => return Err("it is not of that form".into()),
        };
        for (name, field) in self.fields() {
            if let Some(default) = field.get("default") {
                content.entry(name).or_insert_with(|| default.clone());
            }
        }

        let content = Value::Object(content);
        if schema_fault(&self.schema).is_none() {
            check_against(&self.schema, &content)?;
        }
        Ok(json!({"action": "accept", "content": content}))
    }

    fn fields(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.schema["properties"].as_object().into_iter().flatten()
    }

    fn must_be_given(&self, name: &str, field: &Value) -> bool {
        let mut required = self.schema["required"].as_array().into_iter().flatten();
        required.any(|required| required == name) && field.get("default").is_none()
    }

    /// The field that a plain answer is for: the only one, or the only one that must be given.
    fn main_field(&self) -> Option<(&String, &Value)> {
        let mut fields = Vec::from_iter(self.fields());
        if fields.len() > 1 {
            fields.retain(|(name, field)| self.must_be_given(name, field));
        }
        <[_; 1]>::try_from(fields).ok().map(|[only]| only)
    }

    fn field_in_words(&self, name: &str, field: &Value) -> String {
        let mut notes = Vec::new();
        notes.extend(
            field["description"]
                .as_str()
                .or(field["title"].as_str())
                .map(String::from),
        );
        notes.push(match (choices_of(field), field["type"].as_str()) {
            (choices, Some("array")) => format!("any of {}", choices.join(", ")),
            (choices, _) if !choices.is_empty() => format!("one of {}", choices.join(", ")),
            (_, Some("boolean")) => "true or false".into(),
            (_, Some("integer" | "number")) => "a number".into(),
            _ => "text".into(),
        });
        match field.get("default") {
            Some(default) => notes.push(format!("by default {default}")),
            None if !self.must_be_given(name, field) => notes.push("optional".into()),
            None => {}
        }
        format!("`{name}` ({})", notes.join("; "))
    }
}

fn choices_of(field: &Value) -> Vec<&str> {
    let field = field.get("items").unwrap_or(field);
    let lists = ["enum", "oneOf", "anyOf"]
        .into_iter()
        .filter_map(|key| field[key].as_array());
    let choices = lists
        .flatten()
        .map(|choice| choice.get("const").unwrap_or(choice));
    choices.filter_map(Value::as_str).collect()
}

fn yes_or_no(answer: &str) -> Option<bool> {
    match &*answer.trim_end_matches(['.', '!']).to_lowercase() {
        "yes" | "y" | "true" | "ok" | "approve" => Some(true),
        "no" | "n" | "false" | "reject" => Some(false),
        _ => None,
    }
}

/// The answer with the field's type, where it can be read so.
fn typed(answer: &str, field: &Value) -> Value {
    let choice = |text: &str| {
        let listed = choices_of(field)
            .into_iter()
            .find(|choice| choice.eq_ignore_ascii_case(text));
        Value::from(listed.unwrap_or(text))
    };
    let read = match field["type"].as_str() {
        Some("boolean") => yes_or_no(answer).map(Value::from),
        Some("integer" | "number") => answer.parse().ok(),
        Some("array") => {
            let listed = || answer.split(',').map(|item| choice(item.trim())).collect();
            Some(
                answer
                    .parse()
                    .ok()
                    .filter(Value::is_array)
                    .unwrap_or_else(listed),
            )
        }
        _ => None,
    };
    read.unwrap_or_else(|| choice(answer))
}
