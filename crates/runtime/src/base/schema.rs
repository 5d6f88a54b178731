//! JSON Schemas for tool arguments, payloads and typed output.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::base::content::cut;
use crate::base::references::is_affordable;

/// A compiled schema. One that does not compile is kept, so that a topology can report it with its other problems.
#[derive(Clone)]
pub(crate) struct Schema {
    pub json: Arc<Value>,
    /// Its size as text.
    pub bytes: u64,
    has_references: bool,
    validator: Arc<Result<jsonschema::Validator, String>>,
}

impl Schema {
    pub(crate) fn new(json: Value) -> Self {
        let validator = jsonschema::options()
            .with_retriever(NoRetrieval)
            .build(&json)
            .map_err(|error| cut(&error.to_string(), 400).into_owned());
        let text = json.to_string();
        Self {
            bytes: text.len() as u64,
            has_references: text.contains("\"$ref\""),
            json: Arc::new(json),
            validator: Arc::new(validator),
        }
    }

    /// Why this is no valid schema.
    pub(crate) fn fault(&self) -> Option<&str> {
        self.validator.as_ref().as_ref().err().map(String::as_str)
    }

    /// Why this is no valid schema for a call's arguments.
    pub(crate) fn fault_as_arguments(&self) -> Option<&str> {
        let is_object =
            self.json.is_object() && self.json.get("type").is_none_or(|kind| kind == "object");
        self.fault()
            .or((!is_object).then_some("it does not describe an object"))
    }

    /// What a model must change for `value` to fit.
    pub(crate) fn check(&self, value: &Value) -> Result<(), String> {
        let validator = self.validator.as_ref().as_ref().map_err(Clone::clone)?;
        if self.has_references && !is_affordable(&self.json, value) {
            return Err("it is too large or too deep to be checked against its schema".into());
        }
        if validator.is_valid(value) {
            return Ok(());
        }
        let faults = validator.iter_errors(value).take(5).map(|error| {
            let fault = cut(&error.to_string(), 300).into_owned();
            match error.instance_path().to_string() {
                root if root.is_empty() => fault,
                path => format!("at {path}: {fault}"),
            }
        });
        Err(faults.collect::<Vec<_>>().join("; "))
    }
}

/// Refuses a `$ref` to a URL or a file, even where an application has turned on the validator's features that read them.
struct NoRetrieval;

impl jsonschema::Retrieve for NoRetrieval {
    fn retrieve(
        &self,
        _: &jsonschema::Uri<String>,
    ) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        Err("a `$ref` may only point within the schema".into())
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.json.fmt(f)
    }
}

/// The schema of `T`, inlined, since not every model follows references.
pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

/// `schema` with the two keys that providers insist on for arguments.
pub(crate) fn as_arguments(mut schema: Value) -> Value {
    if let Some(keys) = schema.as_object_mut() {
        keys.entry("type").or_insert_with(|| "object".into());
        keys.entry("properties")
            .or_insert_with(|| Value::Object(serde_json::Map::new()));
    }
    schema
}
