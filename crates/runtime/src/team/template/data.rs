//! JSON as a template sees it. Only the part that is read is converted, so the items of a map can share a large value.

use std::fmt;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr, Serde};
use serde_json::Value as Json;

use crate::conversation::state::State;
use crate::team::context::Context;

/// A list or a map. It prints as JSON.
#[derive(Debug)]
struct Data {
    root: Arc<Json>,
    /// The keys and indexes that lead from there to it.
    path: Vec<Value>,
    /// What it was parsed from, which is how it prints.
    text: Option<Arc<str>>,
}

pub(super) fn data(json: &Arc<Json>) -> Value {
    data_at(json, json, Vec::new(), None)
}

pub(super) fn parsed_data(json: &Arc<Json>, text: &Arc<str>) -> Value {
    data_at(json, json, Vec::new(), Some(text.clone()))
}

fn data_at(root: &Arc<Json>, json: &Json, path: Vec<Value>, text: Option<Arc<str>>) -> Value {
    if !json.is_array() && !json.is_object() {
        return Serde(json).into();
    }
    let root = root.clone();
    Value::from_object(Data { root, path, text })
}

fn inner<'j>(json: &'j Json, key: &Value) -> Option<&'j Json> {
    match key.as_str() {
        Some(name) => json.get(name),
        None => json.get(key.as_usize()?),
    }
}

impl Data {
    fn json(&self) -> &Json {
        self.path
            .iter()
            .try_fold(&*self.root, inner)
            .unwrap_or(&Json::Null)
    }
}

impl Object for Data {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if self.json().is_array() {
            ObjectRepr::Seq
        } else {
            ObjectRepr::Map
        }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let json = inner(self.json(), key)?;
        let path = self.path.iter().chain([key]).cloned().collect();
        Some(data_at(&self.root, json, path, None))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match self.json() {
            Json::Array(items) => Enumerator::Seq(items.len()),
            Json::Object(fields) => Enumerator::Values(fields.keys().map(Value::from).collect()),
            _ => Enumerator::Empty,
        }
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.text {
            Some(text) => f.write_str(text),
            None => write!(f, "{}", self.json()),
        }
    }
}

#[derive(Debug)]
pub(super) struct StateByName(pub State);

impl Object for StateByName {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.shared(key.as_str()?).map(data)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.names().map(Value::from).collect())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", serde_json::json!(self.0))
    }
}

/// They print in the engine's own way, as stored runs have shown them to models.
#[derive(Debug)]
pub(super) struct VarsByName(pub Context);

impl Object for VarsByName {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(Serde(self.0.var(key.as_str()?)?).into())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.run.vars.keys().map(Value::from).collect())
    }
}
