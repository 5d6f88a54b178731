//! Arguments that come from the run, which the caller of a tool neither sees nor sets.

use serde_json::{Value, json};

use crate::base::schema::Schema;
use crate::base::stop::{Stop, StopKind};
use crate::team::context::Context;
use crate::team::template::{Locals, STATE, Template, ValueTemplate};

#[derive(Clone)]
pub(crate) struct Binding {
    pub values: Vec<(String, ValueTemplate)>,
    /// The tool's own schema, with the bound arguments in it.
    pub whole: Schema,
}

/// Why a call has no bound arguments.
pub(crate) struct Unbound {
    pub stop: Stop,
    /// Most likely another tool has yet to set what it reads.
    pub awaits_state: bool,
}

impl Binding {
    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        self.values.iter().flat_map(|(_, value)| value.templates())
    }

    /// As it was declared.
    pub(crate) fn source(&self) -> Value {
        self.values
            .iter()
            .map(|(name, value)| (name.clone(), value.source()))
            .collect()
    }

    pub(crate) fn binds(&self, name: &str) -> bool {
        self.values.iter().any(|(bound, _)| bound == name)
    }

    /// The tool's schema without the bound arguments.
    pub(super) fn open_schema(&self) -> Value {
        let mut schema = Value::clone(&self.whole.json);
        if let Some(properties) = schema.get_mut("properties") {
            *properties = self.open_part(properties);
        }
        if let Some(required) = schema.get_mut("required").and_then(Value::as_array_mut) {
            required.retain(|name| !name.as_str().is_some_and(|name| self.binds(name)));
        }
        schema
    }

    /// The object without the keys that are bound.
    pub(super) fn open_part(&self, object: &Value) -> Value {
        let mut open = object.clone();
        if let Some(keys) = open.as_object_mut() {
            keys.retain(|name, _| !self.binds(name));
        }
        open
    }

    /// What a person's edit of these arguments must meet. It may repeat a bound one, or leave it out.
    pub(crate) fn schema_for_edit(&self, arguments: &Value) -> Value {
        let mut schema = self.open_schema();
        for (name, _) in &self.values {
            schema["properties"][name] = json!({"const": arguments[name]});
        }
        schema
    }

    /// Sets the bound ones among `arguments`, whatever they were.
    pub(crate) fn apply(&self, arguments: &mut Value, context: &Context) -> Result<(), Unbound> {
        for (name, template) in &self.values {
            let value = template
                .value(context, &format!("bind.{name}"), Locals::default())
                .map_err(|stop| Unbound {
                    awaits_state: template.reads(STATE),
                    stop,
                })?;
            set(arguments, name, value);
        }
        Ok(())
    }

    /// Gives edited arguments the bound ones of the original.
    pub(crate) fn carry_over(&self, original: &Value, edited: &mut Value) {
        for (name, _) in &self.values {
            set(edited, name, original[name].clone());
        }
    }

    /// For arguments whose open part is sound. No model could mend the rest, and none may learn it from the error.
    pub(crate) fn check(&self, arguments: &Value, tool: &str) -> Result<(), Unbound> {
        self.whole.check(arguments).map_err(|why| {
            let message = format!("the `bind` of `{tool}` gives a wrong argument: {why}; set what it reads, or convert that with a filter such as `string` or `int`");
            Unbound {
                stop: Stop::new(StopKind::Topology, message),
                awaits_state: self.values.iter().any(|(name, template)| arguments[name].is_null() && template.reads(STATE)),
            }
        })
    }
}

fn set(arguments: &mut Value, name: &str, value: Value) {
    if let Some(keys) = arguments.as_object_mut() {
        keys.insert(name.into(), value);
    }
}
