//! JSON Schemas in the forms that providers take.
//!
//! What is sent may allow more than the schema does, and never less: the runtime checks against the schema itself.

use std::borrow::Cow;

use handoff_runtime::ModelRequest;
use serde_json::{Map, Value, json};

use super::items;

type Keys = Map<String, Value>;

/// Keywords that OpenAI and Anthropic refuse at a root.
const NOT_AT_ROOT: [&str; 7] = ["$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const"];
/// Keywords of OpenAPI and of editors, which constrain nothing and which Claude refuses.
const FOREIGN: [&str; 8] = [
    "nullable",
    "discriminator",
    "example",
    "xml",
    "externalDocs",
    "markdownDescription",
    "enumNames",
    "errorMessage",
];

const HOLD_ONE: [&str; 9] = [
    "items",
    "additionalProperties",
    "additionalItems",
    "contains",
    "propertyNames",
    "not",
    "if",
    "then",
    "else",
];
const HOLD_A_LIST: [&str; 5] = ["allOf", "anyOf", "oneOf", "prefixItems", "items"];
const HOLD_BY_NAME: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

/// References can form a circle.
const MAX_DEPTH: usize = 8;

/// The schema of a tool's arguments as a plain object, in the current draft of the standard.
pub(super) fn parameters(schema: &Value) -> Cow<'_, Value> {
    let mut schema = Cow::Borrowed(schema);
    if has_compound_root(&schema) {
        schema = Cow::Owned(flattened(&schema));
    }
    if is_dated(&schema) {
        modernise(schema.to_mut());
    }
    schema
}

/// The output schema, if it has the plain object at its root that providers insist on. The system message has it anyway.
pub(super) fn output(request: &ModelRequest) -> Option<Cow<'_, Value>> {
    request
        .output_schema()
        .filter(|schema| schema["type"] == "object" && !has_compound_root(schema))
        .map(parameters)
}

fn has_compound_root(schema: &Value) -> bool {
    schema
        .as_object()
        .is_some_and(|keys| keys.keys().any(|key| NOT_AT_ROOT.contains(&key.as_str())))
}

/// One object with the properties of all the root's parts, which requires only what each alternative does.
fn flattened(root: &Value) -> Value {
    let shape = Shape::of(root, root, 0);
    let mut keys: Keys = root.as_object().cloned().unwrap_or_default();
    keys.retain(|key, _| {
        !NOT_AT_ROOT.contains(&key.as_str()) && !key.ends_with("Properties") && key != "required"
    });

    let choices: Vec<String> = ["oneOf", "anyOf"]
        .iter()
        .flat_map(|key| items(&root[key]))
        .map(|choice| Shape::of(choice, root, 1).required.join(" and "))
        .filter(|names| !names.is_empty())
        .collect();
    if choices.iter().any(|choice| *choice != choices[0]) {
        let described = root["description"].as_str().unwrap_or_default();
        keys.insert(
            "description".into(),
            format!("{described} Give {}.", choices.join(", or "))
                .trim()
                .into(),
        );
    }

    let one_schema = |mut forms: Vec<Value>| {
        if forms.len() == 1 {
            forms.remove(0)
        } else {
            json!({"anyOf": forms})
        }
    };
    let properties = shape
        .properties
        .into_iter()
        .map(|(name, forms)| (name, one_schema(forms)));
    keys.insert("type".into(), "object".into());
    keys.insert("properties".into(), Value::Object(properties.collect()));
    if !shape.required.is_empty() {
        keys.insert("required".into(), shape.required.into());
    }
    keys.into()
}

/// The properties that an object's schema can have, each with its forms, and those that it must have.
#[derive(Default)]
struct Shape {
    properties: Vec<(String, Vec<Value>)>,
    required: Vec<String>,
}

impl Shape {
    fn of(schema: &Value, root: &Value, depth: usize) -> Self {
        let mut shape = Self::default();
        if depth > MAX_DEPTH {
            return shape;
        }
        for (name, form) in schema["properties"].as_object().into_iter().flatten() {
            shape.allow(name.clone(), form.clone());
        }
        shape.require(
            items(&schema["required"])
                .iter()
                .filter_map(Value::as_str)
                .map(String::from),
        );

        let referred = schema["$ref"]
            .as_str()
            .and_then(|target| root.pointer(target.strip_prefix('#')?));
        for part in items(&schema["allOf"]).iter().chain(referred) {
            let required = shape.absorb(Self::of(part, root, depth + 1));
            shape.require(required);
        }
        for key in ["oneOf", "anyOf"] {
            let each = items(&schema[key])
                .iter()
                .map(|choice| shape.absorb(Self::of(choice, root, depth + 1)));
            let common = each.reduce(|common, next| {
                common
                    .into_iter()
                    .filter(|name| next.contains(name))
                    .collect()
            });
            shape.require(common.unwrap_or_default());
        }
        shape
    }

    /// Allows the other's properties, and gives back the names that it requires.
    fn absorb(&mut self, other: Self) -> Vec<String> {
        for (name, forms) in other.properties {
            forms
                .into_iter()
                .for_each(|form| self.allow(name.clone(), form));
        }
        other.required
    }

    fn allow(&mut self, name: String, form: Value) {
        match self.properties.iter_mut().find(|(known, _)| *known == name) {
            Some((_, forms)) if forms.contains(&form) => {}
            Some((_, forms)) => forms.push(form),
            None => self.properties.push((name, vec![form])),
        }
    }

    fn require(&mut self, names: impl IntoIterator<Item = String>) {
        for name in names {
            if !self.required.contains(&name) {
                self.required.push(name);
            }
        }
    }
}

fn is_foreign(key: &str) -> bool {
    FOREIGN.contains(&key) || key.starts_with("x-")
}

fn has_type(keys: &Keys, wanted: &str) -> bool {
    keys.get("type")
        .is_some_and(|kind| kind == wanted || items(kind).iter().any(|kind| kind == wanted))
}

/// Whether `modernise` would change anything. Most schemas are sent as they are, without a copy.
fn is_dated(schema: &Value) -> bool {
    let Some(keys) = schema.as_object() else {
        return false;
    };
    let is_old = |(key, value): (&String, &Value)| match key.as_str() {
        "items" if value.is_array() => true,
        "exclusiveMinimum" | "exclusiveMaximum" => value.is_boolean(),
        key if HOLD_BY_NAME.contains(&key) => value
            .as_object()
            .is_some_and(|named| named.values().any(is_dated)),
        key if HOLD_ONE.contains(&key) || HOLD_A_LIST.contains(&key) => {
            is_dated(value) || items(value).iter().any(is_dated)
        }
        key => is_foreign(key),
    };
    keys.iter().any(is_old) || (has_type(keys, "array") && !keys.contains_key("items"))
}

/// Rewrites the forms of older drafts, and leaves out keywords of no draft.
fn modernise(schema: &mut Value) {
    let Some(keys) = schema.as_object_mut() else {
        return;
    };
    keys.retain(|key, _| !is_foreign(key) && key != "$schema");

    if keys.get("items").is_some_and(Value::is_array) {
        let rest = keys
            .shift_remove("additionalItems")
            .unwrap_or_else(|| json!({}));
        let tuple = keys.insert("items".into(), rest);
        keys.insert("prefixItems".into(), tuple.unwrap_or_default());
    }
    // OpenAI refuses a list that does not say what it holds.
    if has_type(keys, "array") {
        keys.entry("items").or_insert_with(|| json!({}));
    }
    for (flag, bound) in [
        ("exclusiveMinimum", "minimum"),
        ("exclusiveMaximum", "maximum"),
    ] {
        if let Some(is_exclusive) = keys.get(flag).and_then(Value::as_bool) {
            keys.shift_remove(flag);
            if is_exclusive && let Some(bound) = keys.shift_remove(bound) {
                keys.insert(flag.into(), bound);
            }
        }
    }

    for (key, value) in keys {
        match value {
            Value::Object(named) if HOLD_BY_NAME.contains(&key.as_str()) => {
                named.values_mut().for_each(modernise)
            }
            Value::Array(list) if HOLD_A_LIST.contains(&key.as_str()) => {
                list.iter_mut().for_each(modernise)
            }
            inner if HOLD_ONE.contains(&key.as_str()) => modernise(inner),
            _ => {}
        }
    }
}

/// The schema in the subset that Anthropic enforces, in which objects have only the keys that they name.
///
/// Nothing if that would rule out what the schema is for, as with a map.
pub(super) fn closed(schema: &Value) -> Option<Value> {
    let keys = schema.as_object()?;
    let mut kept = Keys::new();
    for (key, value) in keys {
        let (key, value) = match key.as_str() {
            "type" | "enum" | "const" | "required" | "description" => (key.as_str(), value.clone()),
            "items" => ("items", closed(value)?),
            "anyOf" | "oneOf" => (
                "anyOf",
                items(value).iter().map(closed).collect::<Option<_>>()?,
            ),
            "properties" => {
                let each = value
                    .as_object()?
                    .iter()
                    .map(|(name, inner)| Some((name.clone(), closed(inner)?)));
                ("properties", Value::Object(each.collect::<Option<_>>()?))
            }
            "$ref" | "allOf" | "patternProperties" | "prefixItems" => return None,
            _ => continue,
        };
        kept.insert(key.into(), value);
    }

    if has_type(keys, "object") {
        let named = kept.get("properties")?.as_object()?;
        let takes_other_keys = match keys.get("additionalProperties") {
            Some(others) => *others != false,
            None => named.is_empty() || kept.contains_key("anyOf"),
        };
        let is_named = |name: &Value| name.as_str().is_some_and(|name| named.contains_key(name));
        if takes_other_keys || !items(&schema["required"]).iter().all(is_named) {
            return None;
        }
        kept.insert("additionalProperties".into(), false.into());
    }
    ["type", "enum", "const", "anyOf"]
        .iter()
        .any(|key| kept.contains_key(*key))
        .then(|| kept.into())
}
