//! Mending the schema of a server's tool. What is mended allows more and never less, and the server checks it too.

use handoff_runtime::internal::tools::schema_fault;
use serde_json::{Map, Value, json};

const HOLD_ONE: [&str; 8] = [
    "items",
    "additionalProperties",
    "contains",
    "propertyNames",
    "not",
    "if",
    "then",
    "else",
];
const HOLD_A_LIST: [&str; 4] = ["allOf", "anyOf", "oneOf", "prefixItems"];
const HOLD_BY_NAME: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

pub(super) struct Arguments {
    pub schema: Value,
    /// What was wrong with it.
    pub mended: Option<String>,
}

/// It fails, saying why, if the schema is past mending.
pub(super) fn arguments_of(listed: &Value) -> Result<Arguments, String> {
    let mut schema = match listed {
        Value::Null => json!({}),
        Value::Object(keys) if keys.get("type").is_none_or(|kind| kind == "object") => {
            listed.clone()
        }
        _ => return Err("its schema does not describe an object".into()),
    };
    let mended = schema_fault(&schema);
    if mended.is_some() {
        mend(&mut schema, listed);
        if let Some(fault) = schema_fault(&schema) {
            return Err(format!("its schema is not valid: {fault}"));
        }
    }
    Ok(Arguments { schema, mended })
}

/// Leaves out each keyword that cannot be used.
fn mend(schema: &mut Value, root: &Value) {
    let keys = match schema {
        Value::Object(keys) => keys,
        Value::Bool(_) => return,
        other => return *other = json!({}),
    };
    gather_required(keys);

    keys.retain(|key, value| match (key.as_str(), value) {
        ("$schema" | "$id", _) => false,
        ("$ref", target) => {
            let pointer = target.as_str().and_then(|target| target.strip_prefix('#'));
            pointer.is_some_and(|pointer| root.pointer(pointer).is_some())
        }
        (key, Value::Object(named)) if HOLD_BY_NAME.contains(&key) => {
            named.values_mut().for_each(|inner| mend(inner, root));
            true
        }
        (key, Value::Array(list)) if HOLD_A_LIST.contains(&key) => {
            list.iter_mut().for_each(|inner| mend(inner, root));
            !list.is_empty()
        }
        (key, inner) if HOLD_ONE.contains(&key) => {
            mend(inner, root);
            true
        }
        (key, value) => schema_fault(&json!({key: value})).is_none(),
    });
}

/// An old draft marks a property itself as `required`, where the current one lists the names beside them.
fn gather_required(keys: &mut Map<String, Value>) {
    let listed = keys
        .get("required")
        .and_then(Value::as_array)
        .into_iter()
        .flatten();
    let properties = keys
        .get("properties")
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    let marked = properties.filter(|(_, property)| property["required"] == true);

    let names = listed
        .filter_map(Value::as_str)
        .chain(marked.map(|(name, _)| name.as_str()));
    let names = indexmap::IndexSet::<&str>::from_iter(names);
    if !names.is_empty() {
        keys.insert("required".into(), json!(names));
    }
}
