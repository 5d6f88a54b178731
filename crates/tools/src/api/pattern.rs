//! Text in which `{name}` stands for an argument.

use handoff_graph::suggest;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};

use super::Fault;

/// All but what means nothing anywhere in a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

pub(super) type Declared = Map<String, Value>;

pub(super) struct Pattern(Vec<Piece>);

enum Piece {
    Fixed(String),
    Argument(String),
}

impl Pattern {
    /// Braces around anything but an argument's name are text.
    pub(super) fn new(text: &str, declared: &Declared) -> Self {
        let mut pieces = Vec::new();
        let mut taken = 0;
        for (at, name) in words_in_braces(text).filter(|(_, name)| declared.contains_key(*name)) {
            pieces.push(Piece::Fixed(text[taken..at].into()));
            pieces.push(Piece::Argument(name.into()));
            taken = at + name.len() + 2;
        }
        pieces.push(Piece::Fixed(text[taken..].into()));
        pieces.retain(|piece| !matches!(piece, Piece::Fixed(text) if text.is_empty()));
        Self(pieces)
    }

    /// The same for a place where a word in braces can only be meant as an argument.
    pub(super) fn strict(text: &str, declared: &Declared) -> Result<Self, Fault> {
        refuse_template(text)?;
        let is_name = |word: &str| {
            word.chars()
                .all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'))
        };
        match words_in_braces(text).find(|(_, word)| is_name(word) && !declared.contains_key(*word))
        {
            Some((_, name)) => Err(Fault::new(
                format!("has `{{{name}}}`, which is not among its arguments"),
                suggest(name, declared.keys().map(String::as_str)),
            )),
            None => Ok(Self::new(text, declared)),
        }
    }

    /// With its own text as it must stand in a URL.
    pub(super) fn encoded(self) -> Self {
        let pieces = self.0.into_iter().map(|piece| match piece {
            Piece::Fixed(text) => Piece::Fixed(encoded(&text)),
            argument => argument,
        });
        Self(pieces.collect())
    }

    pub(super) fn arguments(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Argument(name) => Some(name.as_str()),
            Piece::Fixed(_) => None,
        })
    }

    /// The value of the argument that is all of it, if one is.
    pub(super) fn whole<'v>(&self, arguments: &'v Value) -> Option<&'v Value> {
        match &*self.0 {
            [Piece::Argument(name)] => Some(&arguments[name]),
            _ => None,
        }
    }

    /// Each argument's text passes `escape`.
    pub(super) fn filled(&self, arguments: &Value, escape: fn(&str) -> String) -> String {
        let texts = self.0.iter().map(|piece| match piece {
            Piece::Fixed(text) => text.clone(),
            Piece::Argument(name) => escape(&text_of(&arguments[name])),
        });
        texts.collect()
    }
}

/// Each with the position of its opening brace.
fn words_in_braces(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices('{').filter_map(|(at, _)| {
        let rest = &text[at + 1..];
        let end = rest.find(['{', '}'])?;
        (end > 0 && rest[end..].starts_with('}')).then(|| (at, &rest[..end]))
    })
}

/// It would be sent as it stands.
pub(super) fn refuse_template(text: &str) -> Result<(), Fault> {
    if text
        .split_once("{{")
        .is_some_and(|(_, rest)| rest.contains("}}"))
    {
        let help = "write `{name}` for an argument, and `bind` that to take it from the run";
        return Err(Fault::new(
            "has a template, which is not filled in there",
            help,
        ));
    }
    Ok(())
}

/// Text as it is, null as nothing, and anything else in JSON.
pub(super) fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

pub(super) fn encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}
