//! JSON in which each string is a template. One that is a single expression gives its value, and not its text.

use minijinja::{ErrorKind, Value as Evaluated};
use serde_json::Value;

use super::names::Names;
use super::{Locals, MAIN, Template, size};
use crate::base::stop::Stop;
use crate::team::context::Context;

#[derive(Clone)]
pub(crate) enum ValueTemplate {
    Plain(Value),
    Text(Template),
    List(Vec<Self>),
    Map(Vec<(String, Self)>),
}

impl ValueTemplate {
    pub(crate) fn new(value: Value) -> Self {
        match value {
            Value::String(source) => Self::Text(Template::new(&source)),
            Value::Array(items) => Self::List(items.into_iter().map(Self::new).collect()),
            Value::Object(keys) => Self::Map(
                keys.into_iter()
                    .map(|(key, value)| (key, Self::new(value)))
                    .collect(),
            ),
            plain => Self::Plain(plain),
        }
    }

    pub(crate) fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Plain(_) => Vec::new(),
            Self::Text(template) => vec![template],
            Self::List(items) => items.iter().flat_map(Self::templates).collect(),
            Self::Map(keys) => keys
                .iter()
                .flat_map(|(_, value)| value.templates())
                .collect(),
        }
    }

    /// It calls no skill. `setting` names it in an error.
    pub(crate) fn render(
        &self,
        context: &Context,
        setting: &str,
        locals: Locals<'_>,
    ) -> Result<Value, Stop> {
        let inner = |template: &Self| template.render(context, setting, locals);
        match self {
            Self::Plain(value) => Ok(value.clone()),
            Self::Text(template) => value_of(template, context, setting, locals),
            Self::List(items) => items.iter().map(inner).collect(),
            Self::Map(keys) => keys
                .iter()
                .map(|(key, value)| Ok((key.clone(), inner(value)?)))
                .collect(),
        }
    }
}

fn value_of(
    template: &Template,
    context: &Context,
    setting: &str,
    locals: Locals<'_>,
) -> Result<Value, Stop> {
    let names = Evaluated::from_object(Names::new(context, &[], locals));
    let inside = template
        .source()
        .trim()
        .strip_prefix("{{")
        .and_then(|rest| rest.strip_suffix("}}"));

    template.run(context, setting, |environment| {
        // What lies between the ends of `{{ a }} and {{ b }}` is no expression.
        let expression = inside.and_then(|inside| environment.compile_expression(inside).ok());
        let Some(expression) = expression else {
            return environment
                .get_template(MAIN)?
                .render(names)
                .map(Value::from);
        };
        let value = expression.eval(names)?;
        if value.is_undefined() {
            return Err(ErrorKind::UndefinedError.into());
        }
        size::check_printable(&value)?;
        serde_json::to_value(value)
            .map_err(|error| minijinja::Error::new(ErrorKind::BadSerialization, error.to_string()))
    })
}
