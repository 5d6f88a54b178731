//! Templates and the closures that can stand in for them. Text from a model or a user is only ever a value.

mod data;
mod filters;
mod names;
mod references;
mod size;
mod tokens;
mod unknown;
mod value;

use std::collections::BTreeSet;
use std::sync::Arc;

use minijinja::{AutoEscape, Environment, UndefinedBehavior};

pub use self::names::BUILT_IN;
pub(crate) use self::names::{
    ARGUMENTS, IN_A_MAP, Locals, NOW, Purpose, RESULT, STATE, UNLESS_TAKEN,
};
use self::names::{IS_VALUE, Names};
pub(crate) use self::references::Reference;
use self::references::{references_in, skills_in, with_nothing_hidden};
pub(crate) use self::value::{ComputedValue, ValueTemplate};
use crate::base::stop::{Stop, StopKind};
use crate::team::context::Context;
use crate::team::tool::ToolOutput;

/// One unit is an instruction or about 64 bytes of text, so a render is over in a moment and within 64 MB.
const FUEL: u64 = 1_000_000;
const MAX_SOURCE_BYTES: usize = 1024 * 1024;
/// The engine recurses once for each term of a chain.
const MAX_TERMS: usize = 200;
const MAIN: &str = "template";

/// A compiled template. One that does not compile is kept, so that a topology can report it with its other problems.
#[derive(Clone)]
pub(crate) struct Template(Arc<Result<Compiled, String>>);

struct Compiled {
    environment: Environment<'static>,
    source: String,
    references: BTreeSet<Reference>,
    /// Those that release 93af803 found, and ordered steps by.
    first_release_references: BTreeSet<Reference>,
    skills: Vec<String>,
    is_constant: bool,
}

/// By whose rules a template is read.
#[derive(Clone, Copy)]
pub(crate) enum Release {
    /// 93af803, whose stored runs go on as they went.
    First,
    This,
}

/// How far a template got.
pub(crate) enum Rendering<T = String> {
    Done(T),
    /// It called this skill with these arguments, and has no result for it yet.
    Needs(String, serde_json::Value),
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

    /// The names that this release orders steps by.
    pub(crate) fn names_in(&self, release: Release) -> impl Iterator<Item = &Reference> {
        self.0.iter().flat_map(move |compiled| match release {
            Release::First => &compiled.first_release_references,
            Release::This => &compiled.references,
        })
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
        locals: Locals<'_>,
    ) -> Result<Rendering, Stop> {
        Names::new(context, results, locals).rendering(|names| {
            self.run(context, setting, |environment| {
                environment.get_template(MAIN)?.render(names.clone())
            })
        })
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

/// The engine panics on some extreme numbers, and works out constants already when it compiles.
fn contained<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err("it could not be worked out; check the size of its numbers".into()))
}

fn explain(error: &minijinja::Error) -> String {
    let is_about = |name: &str| error.detail().is_some_and(|detail| detail.contains(name));
    let advice = match error.kind() {
        minijinja::ErrorKind::UndefinedError if is_about("`owner`") => {
            "; give the request an owner, as with `--owner`"
        }
        minijinja::ErrorKind::UndefinedError if is_about("`session`") => {
            "; give the request a session, as with `--session`"
        }
        minijinja::ErrorKind::UndefinedError if !is_about("`vars.") => {
            "; check its name and that it has been set, or add `| default(...)`"
        }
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
    filters::add_to(&mut environment);
    // Only then does the engine say which variable is missing.
    environment.set_debug(true);
    environment.set_formatter(|output, state, value| {
        size::check_printable(value)?;
        if value.is_none()
            && state
                .lookup(IS_VALUE)
                .is_some_and(|is_value| is_value.is_true())
        {
            let fault = "a part of its text is null; set what it reads, or write `or \"\"`";
            return Err(minijinja::Error::new(
                minijinja::ErrorKind::InvalidOperation,
                fault,
            ));
        }
        minijinja::escape_formatter(output, state, value)
    });
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    environment.set_recursion_limit(64);
    environment
        .add_template_owned(MAIN, source.to_owned())
        .map_err(|error| explain(&error))?;
    unknown::check_is_known(source, &environment)?;

    let references = references_in(&with_nothing_hidden(source), &environment)
        .map_err(|error| explain(&error))?;
    let reads_skill = references
        .iter()
        .any(|reference| reference.name() == "skill");
    Ok(Compiled {
        skills: if reads_skill {
            skills_in(source)
        } else {
            Vec::new()
        },
        first_release_references: references_in(source, &environment)
            .map_err(|error| explain(&error))?,
        references,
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

/// A value that a template or a closure works out from the run so far.
#[derive(Clone)]
pub(crate) enum Computed<T> {
    Template(Template),
    Closure(Arc<dyn Fn(&Context) -> T + Send + Sync>),
}

impl<T> Computed<T> {
    /// Whether working it out can leave a row in the journal.
    pub(crate) fn may_record(&self) -> bool {
        self.template()
            .is_none_or(|template| template.reads("skill"))
    }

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
