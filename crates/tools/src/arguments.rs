//! Arguments that are declared one by one, each with its JSON Schema.

use serde_json::{Map, Value, json};

/// The schema of them all. One with a `default` is optional.
pub fn parameters(declared: &Map<String, Value>) -> Value {
    let required = declared
        .iter()
        .filter(|(_, schema)| schema.get("default").is_none());
    let required: Vec<&String> = required.map(|(name, _)| name).collect();
    json!({"properties": declared, "required": required, "additionalProperties": false})
}

/// The schema of one argument, which takes null too if that is its default.
pub fn nullable(mut schema: Value) -> Value {
    if schema.get("default") == Some(&Value::Null) {
        if let Some(kind @ Value::String(_)) = schema.get_mut("type") {
            *kind = json!([kind, "null"]);
        }
        if let Some(Value::Array(values)) = schema.get_mut("enum").filter(|values| {
            values
                .as_array()
                .is_some_and(|values| !values.contains(&Value::Null))
        }) {
            values.push(Value::Null);
        }
    }
    schema
}

/// Each declared argument as it was given, or else its default.
pub(crate) fn with_defaults(declared: &Map<String, Value>, given: &Value) -> Value {
    let value_of = |(name, schema): (&String, &Value)| {
        (
            name.clone(),
            given.get(name).unwrap_or(&schema["default"]).clone(),
        )
    };
    declared.iter().map(value_of).collect()
}
