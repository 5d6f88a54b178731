//! Arguments that are declared one by one, each with its JSON Schema.

use serde_json::{Map, Value, json};

/// The schema of them all. One with a `default` is optional.
pub(crate) fn parameters(declared: &Map<String, Value>) -> Value {
    let required = declared
        .iter()
        .filter(|(_, schema)| schema.get("default").is_none());
    let required: Vec<&String> = required.map(|(name, _)| name).collect();
    json!({"properties": declared, "required": required, "additionalProperties": false})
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
