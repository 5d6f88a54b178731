//! Templates and the closures that can stand in for them. Text from a model or a user is only ever a value.

mod names;
mod size;
mod value;

use std::collections::BTreeSet;
use std::sync::Arc;

use minijinja::value::Kwargs;
use minijinja::{AutoEscape, Environment, State, UndefinedBehavior, Value};

use self::names::Names;
pub(crate) use self::names::{ARGUMENTS, BUILT_IN, Locals, RESULT, STATE};
pub(crate) use self::value::ValueTemplate;
use crate::base::stop::{Stop, StopKind};
use crate::team::context::Context;
use crate::team::tool::ToolOutput;

/// One unit is an instruction or about 64 bytes of text, so a render is over in a moment and within 64 MB.
const FUEL: u64 = 1_000_000;
const MAX_SOURCE_BYTES: usize = 1024 * 1024;
/// The engine recurses once for each term of a chain.
const MAX_TERMS: usize = 200;
const MAX_INDENT: i64 = 16;
const MAIN: &str = "template";

/// A compiled template. One that does not compile is kept, so that a topology can report it with its other problems.
#[derive(Clone)]
pub(crate) struct Template(Arc<Result<Compiled, String>>);

struct Compiled {
    environment: Environment<'static>,
    source: String,
    references: BTreeSet<Reference>,
    skills: Vec<String>,
    is_constant: bool,
}

/// How far a template got.
pub(crate) enum Rendering {
    Done(String),
    /// It called this skill with these arguments, and has no result for it yet.
    Needs(String, serde_json::Value),
}

/// A name that a template reads.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reference {
    /// `name`, or `name.field`.
    Bare(String, Option<String>),
    /// `outputs["name"]` or `outputs.name`.
    Output(String),
}

impl Reference {
    pub(crate) fn name(&self) -> &str {
        let (Self::Bare(name, _) | Self::Output(name)) = self;
        name
    }
}

impl Template {
    pub(crate) fn new(source: &str) -> Self {
        Self(Arc::new(contained(|| compile(source))))
    }

    pub(crate) fn references(&self) -> Result<&BTreeSet<Reference>, &str> {
        self.0
            .as_ref()
            .as_ref()
            .map(|compiled| &compiled.references)
            .map_err(String::as_str)
    }

    pub(crate) fn reads(&self, name: &str) -> bool {
        self.references()
            .into_iter()
            .flatten()
            .any(|reference| reference.name() == name)
    }

    /// Whether it reads a field of this name's value.
    pub(crate) fn reads_field_of(&self, name: &str) -> bool {
        let mut references = self.references().into_iter().flatten();
        references
            .any(|reference| matches!(reference, Reference::Bare(read, Some(_)) if read == name))
    }

    pub(crate) fn source(&self) -> &str {
        self.0
            .as_ref()
            .as_ref()
            .map_or("", |compiled| &compiled.source)
    }

    /// Whether it is plain text, which as a condition is nearly always a slip.
    pub(crate) fn is_constant(&self) -> bool {
        self.0
            .as_ref()
            .as_ref()
            .is_ok_and(|compiled| compiled.is_constant)
    }

    /// The skills that it calls by a name in quotes.
    pub(crate) fn skills(&self) -> &[String] {
        self.0
            .as_ref()
            .as_ref()
            .map_or(&[], |compiled| &compiled.skills)
    }

    /// `setting` names the template in an error, as in "`until`". `results` answer its first skill calls, in order.
    pub(crate) fn render(
        &self,
        context: &Context,
        setting: &str,
        results: &[ToolOutput],
    ) -> Result<Rendering, Stop> {
        self.render_with(context, setting, results, Locals::default())
    }

    pub(crate) fn render_with(
        &self,
        context: &Context,
        setting: &str,
        results: &[ToolOutput],
        locals: Locals<'_>,
    ) -> Result<Rendering, Stop> {
        let names = Names::new(context, results, locals);
        let skills = names.skills.clone();
        let rendered = self.run(context, setting, |environment| {
            environment
                .get_template(MAIN)?
                .render(Value::from_object(names))
        });
        if let Some((name, arguments)) = skills.lock().unanswered.take() {
            return Ok(Rendering::Needs(name, arguments));
        }
        rendered.map(Rendering::Done)
    }

    /// Does `work` in the template's engine, and explains any failure.
    fn run<T>(
        &self,
        context: &Context,
        setting: &str,
        work: impl FnOnce(&Environment<'static>) -> Result<T, minijinja::Error>,
    ) -> Result<T, Stop> {
        let outcome = match &*self.0 {
            Ok(compiled) => {
                contained(|| work(&compiled.environment).map_err(|error| explain(&error)))
            }
            Err(fault) => Err(fault.clone()),
        };
        outcome.map_err(|fault| {
            let message = format!(
                "the `{setting}` template of `{}` failed: {fault}",
                context.agent()
            );
            Stop::new(StopKind::Topology, message)
        })
    }
}

/// The text in quotes after `opening`, and what follows it.
fn quoted(after: &str, opening: char) -> Option<(&str, &str)> {
    let inside = after.trim_start().strip_prefix(opening)?.trim_start();
    let quote = inside.chars().next().filter(|c| matches!(c, '"' | '\''))?;
    inside[1..].split_once(quote)
}

/// The engine panics on some extreme numbers, and works out constants already when it compiles.
fn contained<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err("it could not be worked out; check the size of its numbers".into()))
}

/// The engine's own filter writes an indent of any size before it counts the fuel.
fn tojson(
    state: &State,
    value: &Value,
    indent: Option<Value>,
    options: Kwargs,
) -> Result<Value, minijinja::Error> {
    let given = indent.clone().or_else(|| options.peek("indent").ok());
    if given.is_some_and(|indent| indent.is_number() && indent > Value::from(MAX_INDENT)) {
        let fault = format!("`tojson` takes an indent of at most {MAX_INDENT}");
        return Err(minijinja::Error::new(
            minijinja::ErrorKind::InvalidOperation,
            fault,
        ));
    }
    size::check_printable(value)?;
    let json = minijinja::filters::tojson(value, indent, options)?;
    // As in the engine's own filter, a serialised byte costs 15 plain ones more, of which 64 make a unit.
    state.consume_fuel((15 * json.as_str().map_or(0, str::len) as u64).div_ceil(64))?;
    Ok(json)
}

fn explain(error: &minijinja::Error) -> String {
    let advice = match error.kind() {
        minijinja::ErrorKind::UndefinedError => "; set the variable, or add `| default(...)`",
        minijinja::ErrorKind::OutOfFuel => {
            "; a template may take a million steps or handle 64 MB of text"
        }
        _ => "",
    };
    let detail = error
        .detail()
        .map(|detail| format!(": {detail}"))
        .unwrap_or_default();
    format!(
        "{}{detail} (line {}){advice}",
        error.kind(),
        error.line().unwrap_or(1)
    )
}

fn compile(source: &str) -> Result<Compiled, String> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err("it is over 1 MiB".into());
    }
    if longest_expression(source).max(source.matches("elif").count()) > MAX_TERMS {
        return Err(format!(
            "an expression has over {MAX_TERMS} terms; split it with `set`"
        ));
    }
    size::check_assignments(source)?;

    let mut environment = Environment::new();
    // A loop could nest a value in it without end, and dropping that would overflow the stack.
    environment.remove_global("namespace");
    environment.add_filter("tojson", tojson);
    environment.add_filter("join", size::join);
    environment.add_filter("string", size::string);
    environment.set_formatter(|output, state, value| {
        size::check_printable(value)?;
        minijinja::escape_formatter(output, state, value)
    });
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    environment.set_recursion_limit(64);
    environment
        .add_template_owned(MAIN, source.to_owned())
        .map_err(|error| explain(&error))?;

    let (probe, subscripts) = with_subscripts_as_names(source);
    let variables = environment
        .template_from_str(&probe)
        .map_err(|error| explain(&error))?
        .undeclared_variables(true);
    let references = variables.iter().filter_map(|path| {
        let mut steps = path.split('.');
        let (name, field) = (steps.next()?, steps.next());
        match (name, field) {
            ("outputs", Some(field)) => {
                let subscript = field
                    .strip_prefix(SUBSCRIPT)
                    .and_then(|number| subscripts.get(number.parse::<usize>().ok()?));
                Some(Reference::Output(
                    subscript.copied().unwrap_or(field).into(),
                ))
            }
            _ if environment.globals().any(|(global, _)| global == name) => None,
            _ => Some(Reference::Bare(name.into(), field.map(Into::into))),
        }
    });
    let calls = source
        .split("skill")
        .skip(1)
        .filter(|_| variables.contains("skill"))
        .filter_map(|after| quoted(after, '('));
    Ok(Compiled {
        skills: calls
            .filter(|(_, rest)| rest.trim_start().starts_with([')', ',']))
            .map(|(name, _)| name.into())
            .collect(),
        references: references.collect(),
        environment,
        source: source.into(),
        is_constant: !source.contains("{{") && !source.contains("{%"),
    })
}

/// The most words and signs in one tag, leaving out quoted text and the commas of a list.
fn longest_expression(source: &str) -> usize {
    let (mut terms, mut most, mut quote, mut previous) = (None::<usize>, 0, None, ' ');
    for c in source.chars() {
        match (&mut terms, quote, (previous, c)) {
            (None, _, ('{', '{' | '%')) => terms = Some(0),
            (None, ..) => {}
            (_, Some(open), _) => quote = Some(open).filter(|&open| c != open || previous == '\\'),
            (_, None, (_, '"' | '\'')) => quote = Some(c),
            (_, None, ('}' | '%', '}')) => terms = None,
            (Some(terms), None, _) => {
                let is_word = |c: char| c.is_alphanumeric() || c == '_';
                *terms += usize::from(
                    !(c.is_whitespace() || c == ',' || (is_word(c) && is_word(previous))),
                );
                most = most.max(*terms);
            }
        }
        previous = if (previous, c) == ('\\', '\\') {
            ' '
        } else {
            c
        };
    }
    most
}

const SUBSCRIPT: &str = "subscript__";

/// The engine lists `outputs.a` among a template's names but not `outputs["a"]`, so a copy is rewritten to the former.
fn with_subscripts_as_names(source: &str) -> (String, Vec<&str>) {
    fn subscript(after: &str) -> Option<(&str, &str)> {
        let (name, rest) = quoted(after, '[')?;
        Some((name, rest.trim_start().strip_prefix(']')?))
    }
    let (mut probe, mut names, mut rest) = (String::new(), Vec::new(), source);
    while let Some((before, after)) = rest.split_once("outputs") {
        probe = probe + before + "outputs";
        rest = after;
        if let Some((name, after)) = subscript(after) {
            probe += &format!(".{SUBSCRIPT}{}", names.len());
            names.push(name);
            rest = after;
        }
    }
    (probe + rest, names)
}

/// A value that a template or a closure works out from the run so far.
#[derive(Clone)]
pub(crate) enum Computed<T> {
    Template(Template),
    Closure(Arc<dyn Fn(&Context) -> T + Send + Sync>),
}

impl<T> Computed<T> {
    pub(crate) fn template(&self) -> Option<&Template> {
        match self {
            Self::Template(template) => Some(template),
            Self::Closure(_) => None,
        }
    }
}

/// Whether a predicate that rendered to this holds.
pub(crate) fn is_true(text: &str) -> bool {
    !["", "false", "none", "0", "no"]
        .iter()
        .any(|no| text.trim().eq_ignore_ascii_case(no))
}
