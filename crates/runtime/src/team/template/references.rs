//! Which names a template reads. The engine lists most of them, and is shown a rewritten copy for the rest.

use std::collections::BTreeSet;
use std::ops::Range;

use minijinja::{Environment, Error};

use super::tokens::{self, tags_of};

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

pub(super) fn references_in(
    source: &str,
    environment: &Environment<'_>,
) -> Result<BTreeSet<Reference>, Error> {
    let (copy, subscripts) = with_subscripts_as_names(source);
    let variables = environment
        .template_from_str(&copy)?
        .undeclared_variables(true);
    let references = variables.iter().filter_map(|path| {
        let mut steps = path.split('.');
        match (steps.next()?, steps.next()) {
            ("outputs", Some(field)) => {
                let subscript = field
                    .strip_prefix(SUBSCRIPT)
                    .and_then(|number| subscripts.get(number.parse::<usize>().ok()?));
                Some(Reference::Output(
                    subscript.copied().unwrap_or(field).into(),
                ))
            }
            (name, _) if environment.globals().any(|(global, _)| global == name) => None,
            (name, field) => Some(Reference::Bare(name.into(), field.map(Into::into))),
        }
    });
    Ok(references.collect())
}

/// The skills that it calls by a name in quotes.
pub(super) fn skills_in(source: &str) -> Vec<String> {
    let calls = source
        .split("skill")
        .skip(1)
        .filter_map(|after| quoted(after, '('));
    let whole = calls.filter(|(_, rest)| rest.trim_start().starts_with([')', ',']));
    whole.map(|(name, _)| name.into()).collect()
}

/// The engine does not look at what is sliced, as in `a[:5]`, and takes the second `a` of `set a = a` for the first.
pub(super) fn with_nothing_hidden(source: &str) -> String {
    let span_of = |token| tokens::span_of(token, source);
    let mut edits: Vec<(Range<usize>, String)> = Vec::new();
    for tokens in tags_of(source) {
        let assignment = split_set(&tokens);
        if let Some((set, sign, _)) = assignment {
            edits.push((span_of(set).start..span_of(sign).end, "if (".into()));
        }
        edits.extend(colons_of_slices(&tokens).map(|(colon, sum)| (span_of(colon), sum)));
        if let Some((set, sign, last)) = assignment {
            let end = span_of(last).end;
            let targets = &source[span_of(set).start..span_of(sign).end];
            edits.push((end..end, format!(") %}}{{% endif %}}{{% {targets} 0")));
        }
    }

    let mut copy = String::new();
    let mut copied = 0;
    for (span, text) in edits {
        copy = copy + &source[copied..span.start] + &text;
        copied = span.end;
    }
    copy + &source[copied..]
}

/// The keyword, the sign and the last token of `set a = b`.
fn split_set<'a>(tokens: &[&'a str]) -> Option<(&'a str, &'a str, &'a str)> {
    let ["%", set @ "set", rest @ ..] = tokens else {
        return None;
    };
    let sign = rest
        .iter()
        .take_while(|token| !matches!(**token, "|" | ":"))
        .find(|token| **token == "=")?;
    Some((
        set,
        sign,
        rest.iter().rfind(|token| !matches!(**token, "-" | "+"))?,
    ))
}

/// Each with what makes its slice a plain subscript.
fn colons_of_slices<'a>(tokens: &[&'a str]) -> impl Iterator<Item = (&'a str, String)> {
    let mut open = Vec::new();
    tokens.iter().enumerate().filter_map(move |(at, &token)| {
        match token {
            "[" | "{" | "(" => open.push(token),
            "]" | "}" | ")" => _ = open.pop(),
            ":" if open.last() == Some(&"[") => {
                let start = if matches!(tokens[at - 1], "[" | ":") {
                    "0"
                } else {
                    ""
                };
                let end = if tokens.get(at + 1) == Some(&"]") {
                    "0"
                } else {
                    ""
                };
                return Some((token, format!("{start} or {end}")));
            }
            _ => {}
        }
        None
    })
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

/// The text in quotes after `opening`, and what follows it.
fn quoted(after: &str, opening: char) -> Option<(&str, &str)> {
    let inside = after.trim_start().strip_prefix(opening)?.trim_start();
    let quote = inside.chars().next().filter(|c| matches!(c, '"' | '\''))?;
    inside[1..].split_once(quote)
}
