//! The variables that a team declares: their defaults, and which of them a server's caller may set.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Map, Value};

use super::topology::Topology;
use crate::base::json::{MAX_LEVELS, is_within};

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Var {
    /// Null if it has none.
    pub default: Value,
    pub from_caller: bool,
}

pub(crate) type Vars = IndexMap<String, Var>;

/// A request's variables, each with the type of its default, and the defaults of those that it does not set.
pub(crate) fn with_defaults(declared: &Vars, mut given: Map<String, Value>) -> Map<String, Value> {
    for (name, var) in declared.iter().filter(|(_, var)| !var.default.is_null()) {
        let value = given.entry(name).or_insert_with(|| var.default.clone());
        if let Ok(typed) = like(&var.default, value) {
            *value = typed;
        }
    }
    given
}

/// What is wrong with each of a request's variables that cannot have the type of its default.
pub(crate) fn faults_of(
    declared: &Vars,
    given: &Map<String, Value>,
) -> impl Iterator<Item = String> {
    declared.iter().filter_map(|(name, var)| {
        let fault = like(
            &var.default,
            given.get(name).filter(|value| !value.is_null())?,
        )
        .err()?;
        Some(format!("the variable `{name}` {fault}"))
    })
}

/// Those of a caller's values that it may set, or else what is wrong with one. The others are its own affair.
pub fn vars_from_caller(
    topology: &Topology,
    offered: &Map<String, Value>,
) -> Result<Map<String, Value>, String> {
    let mut taken = Map::new();
    for (name, var) in topology.vars() {
        if let Some(value) = offered
            .get(name)
            .filter(|value| var.from_caller && !value.is_null())
        {
            let value = like(&var.default, value)
                .map_err(|fault| format!("the variable `{name}` {fault}"))?;
            taken.insert(name.clone(), value);
        }
    }
    Ok(taken)
}

/// The value with the type of its default. Some protocols carry only text, and `"false"` would hold in a condition.
fn like(default: &Value, value: &Value) -> Result<Value, String> {
    let typed = match (default, value) {
        (Value::Null, _) | (Value::String(_), Value::String(_)) => value.clone(),
        (Value::String(_), Value::Number(_) | Value::Bool(_)) => value.to_string().into(),
        (Value::Bool(_), Value::String(text)) => text.to_lowercase().parse().unwrap_or_default(),
        (_, Value::String(text)) => text.parse().unwrap_or_default(),
        _ => value.clone(),
    };
    if !default.is_null() && type_of(&typed) != type_of(default) {
        return Err(format!("must be {}", type_of(default)));
    }
    if !is_within(&typed, MAX_LEVELS) {
        return Err(format!("is nested over {MAX_LEVELS} levels deep"));
    }
    Ok(typed)
}

/// The type of a value, for a sentence.
pub(crate) fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "true or false",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}
