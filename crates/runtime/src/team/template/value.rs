//! JSON in which each string is a template. One that is a single expression gives its value, and not its text.

use std::sync::Arc;

use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, Value as Evaluated};
use serde::Serialize;
use serde_json::Value;

use super::names::Names;
use super::{Locals, MAIN, Purpose, Rendering, Template, size};
use crate::base::error::BoxError;
use crate::base::json::{MAX_LEVELS, is_within};
use crate::base::stop::Stop;
use crate::team::context::Context;
use crate::team::tool::ToolOutput;

#[derive(Clone)]
pub(crate) enum ValueTemplate {
    Plain(Value),
    Text(Template),
    List(Vec<Self>),
    Map(Vec<(String, Self)>),
}

impl ValueTemplate {
    /// Whether any of its templates reads this name.
    pub(crate) fn reads(&self, name: &str) -> bool {
        self.templates().iter().any(|template| template.reads(name))
    }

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

    /// As it was declared.
    pub(crate) fn source(&self) -> Value {
        match self {
            Self::Plain(value) => value.clone(),
            Self::Text(template) => template.source().into(),
            Self::List(items) => items.iter().map(Self::source).collect(),
            Self::Map(keys) => keys
                .iter()
                .map(|(key, value)| (key.clone(), value.source()))
                .collect(),
        }
    }

    /// For one that calls no skill. `setting` names it in an error.
    pub(crate) fn value(
        &self,
        context: &Context,
        setting: &str,
        locals: Locals<'_>,
    ) -> Result<Value, Stop> {
        let names = Evaluated::from_object(names_of(context, &[], locals));
        self.value_with(&names, context, setting)
    }

    /// `results` answer its first skill calls, in order.
    pub(crate) fn render(
        &self,
        context: &Context,
        setting: &str,
        results: &[ToolOutput],
    ) -> Result<Rendering<Value>, Stop> {
        names_of(context, results, Locals::default())
            .rendering(|names| self.value_with(names, context, setting))
    }

    fn value_with(
        &self,
        names: &Evaluated,
        context: &Context,
        setting: &str,
    ) -> Result<Value, Stop> {
        match self {
            Self::Plain(value) => Ok(value.clone()),
            Self::Text(template) => template.run(context, setting, |environment| {
                value_of(template, environment, names)
            }),
            Self::List(items) => items
                .iter()
                .map(|item| item.value_with(names, context, setting))
                .collect(),
            Self::Map(keys) => keys
                .iter()
                .map(|(key, value)| {
                    Ok((
                        key.clone(),
                        value.value_with(names, context, &format!("{setting}.{key}"))?,
                    ))
                })
                .collect(),
        }
    }
}

fn names_of(context: &Context, results: &[ToolOutput], locals: Locals<'_>) -> Names {
    let purpose = Purpose::Value;
    Names::new(context, results, Locals { purpose, ..locals })
}

fn value_of(
    template: &Template,
    environment: &Environment<'_>,
    names: &Evaluated,
) -> Result<Value, Error> {
    let source = template.source().trim();
    let inside = source
        .strip_prefix("{{")
        .and_then(|rest| rest.strip_suffix("}}"));
    // `{{- a -}}` only trims what is around it.
    let inside = inside.map(|inside| {
        inside
            .strip_prefix('-')
            .unwrap_or(inside)
            .trim_end_matches('-')
    });

    // What lies between the ends of `{{ a }} and {{ b }}` is no expression.
    let Some((inside, expression)) =
        inside.and_then(|inside| Some((inside, environment.compile_expression(inside).ok()?)))
    else {
        return environment
            .get_template(MAIN)?
            .render(names.clone())
            .map(Value::from);
    };
    let value = expression.eval(names.clone())?;
    size::check_printable(&value)?;
    if has_undefined(&value) {
        return Err(Error::new(
            ErrorKind::UndefinedError,
            format!(
                "`{}` is undefined{}",
                inside.trim(),
                if value.is_undefined() { "" } else { " in part" }
            ),
        ));
    }
    storable(value).map_err(|fault| Error::new(ErrorKind::BadSerialization, fault.to_string()))
}

/// It would become null, unnoticed.
fn has_undefined(value: &Evaluated) -> bool {
    let mut inside = value.try_iter().into_iter().flatten();
    match value.kind() {
        ValueKind::Undefined => true,
        ValueKind::Map => inside.any(|key| {
            value
                .get_item(&key)
                .is_ok_and(|field| has_undefined(&field))
        }),
        ValueKind::Seq | ValueKind::Iterable => inside.any(|item| has_undefined(&item)),
        _ => false,
    }
}

fn storable(value: impl Serialize) -> Result<Value, BoxError> {
    let json = serde_json::to_value(value)?;
    if !is_within(&json, MAX_LEVELS) {
        return Err(format!("the value is nested over {MAX_LEVELS} levels deep").into());
    }
    Ok(json)
}

type Closure = Arc<dyn Fn(&Context) -> Result<Value, BoxError> + Send + Sync>;

/// JSON that templates or a closure work out from the run so far.
#[derive(Clone)]
pub(crate) enum ComputedValue {
    Template(ValueTemplate),
    Closure(Closure),
}

impl ComputedValue {
    pub(crate) fn of_closure<T: Serialize>(
        work: impl Fn(&Context) -> Result<T, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self::Closure(Arc::new(move |context| storable(work(context)?)))
    }

    pub(crate) fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Template(template) => template.templates(),
            Self::Closure(_) => Vec::new(),
        }
    }

    /// As it was declared. A closure can only be seen to be there.
    pub(crate) fn source(&self) -> Value {
        match self {
            Self::Template(template) => template.source(),
            Self::Closure(_) => "closure".into(),
        }
    }
}
