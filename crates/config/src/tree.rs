//! The file as a tree that remembers where each key and value stood.

use std::fmt;
use std::ops::Range;

use handoff_graph::Place;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{
    DuplicateKeyPolicy, Location, NonFiniteFloatPolicy, Spanned, UserMessageFormatter,
};

use crate::diagnostic::Finding;
use crate::prompts::FILE_KEYS;

const MAX_NESTING: usize = 64;
const STACK_BYTES: usize = 32 * 1024 * 1024;
const MAX_NODES: usize = 500_000;
const MAX_ALIAS_EVENTS: usize = 100_000;

pub(crate) type Span = Range<usize>;

#[derive(Debug, Clone)]
pub(crate) struct Tree {
    pub span: Span,
    pub shape: Shape,
}

#[derive(Debug, Clone)]
pub(crate) enum Shape {
    /// Null, a boolean, a number or a string.
    Scalar(Value),
    List(Vec<Tree>),
    Map(Vec<Pair>),
}

#[derive(Debug, Clone)]
pub(crate) struct Pair {
    pub key: String,
    pub key_span: Span,
    pub value: Tree,
}

fn span(location: Location) -> Span {
    let start = location.span().byte_offset().unwrap_or(0) as usize;
    start..start + location.span().byte_len().unwrap_or(0) as usize
}

/// Parses on a thread of its own, since the deepest legal file needs more stack than the caller's may have.
pub(crate) fn parse(text: &str) -> Result<Tree, Finding> {
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || parse_here(text));
        let no_thread = |error| {
            Place::default().error(
                format!("cannot start a thread: {error}"),
                "free some memory",
            )
        };
        parser
            .map_err(no_thread)?
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn parse_here(text: &str) -> Result<Tree, Finding> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_NESTING,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_total_scalar_bytes: 32 * 1024 * 1024,
            // One anchor that every agent uses is ordinary. The total of what aliases expand to is what counts.
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIAS_EVENTS },
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        strict_booleans: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let error = error.original_error();
        let words = error.render_with_formatter(&UserMessageFormatter);
        let words =
            handoff_runtime::internal::shared::cut(words.rsplit_once(" at line ").map_or(&words, |(words, _)| words), 300);
        let is_too_much = error.budget_breach().is_some() || words.contains("limit") || words.contains("too large");
        let (lead, help) = match is_too_much {
            true => (
                "the file is too large or nests too deep",
                "keep to 64 levels, 500,000 values, and aliases that expand to 100,000 values",
            ),
            false => (
                "the file is not valid YAML",
                "indent with spaces, and put quotes around text that holds `: ` or starts with `{`, `*` or `@`",
            ),
        };
        // The scanner's errors know only their offset in characters.
        let at = error.location().map(|location| {
            let start = text.char_indices().nth(location.span().offset() as usize).map_or(text.len(), |(at, _)| at);
            start..start + span(location).len()
        });
        Finding::at(at, Place::default().error(format!("{lead}: {words}"), help))
    })
}

impl Tree {
    pub(crate) fn is_null(&self) -> bool {
        matches!(self.shape, Shape::Scalar(Value::Null))
    }

    /// Nothing unless it is a map.
    pub(crate) fn pairs(&self) -> &[Pair] {
        match &self.shape {
            Shape::Map(pairs) => pairs,
            _ => &[],
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        self.pairs()
            .iter()
            .find(|pair| pair.key == key)
            .map(|pair| &pair.value)
    }

    /// Any single value but null.
    pub(crate) fn as_text(&self) -> Option<String> {
        match &self.shape {
            Shape::Scalar(Value::Null) | Shape::List(_) | Shape::Map(_) => None,
            Shape::Scalar(Value::String(text)) => Some(text.clone()),
            Shape::Scalar(other) => Some(other.to_string()),
        }
    }

    /// Where a place is, or else the nearest one around it that the file has.
    pub(crate) fn locate(&self, place: &Place) -> Option<Span> {
        let (mut tree, mut found) = (self, None);
        for key in place.keys() {
            let next = match &tree.shape {
                Shape::Map(pairs) => pairs
                    .iter()
                    .find(|pair| pair.key == *key || FILE_KEYS.contains(&(&pair.key, key)))
                    .map(|pair| (&pair.value, &pair.key_span)),
                Shape::List(items) => key
                    .parse()
                    .ok()
                    .and_then(|at| items.iter().filter(|item| !item.is_null()).nth(at))
                    .map(|item| (item, &item.span)),
                Shape::Scalar(_) => None,
            };
            match next {
                Some((inner, span)) => (tree, found) = (inner, Some(span.clone())),
                None => break,
            }
        }
        found
    }

    /// The tree as it is, for a setting that takes any JSON.
    pub(crate) fn to_json(&self) -> Value {
        match &self.shape {
            Shape::Scalar(value) => value.clone(),
            Shape::List(items) => items.iter().map(Self::to_json).collect(),
            Shape::Map(pairs) => pairs
                .iter()
                .map(|pair| (pair.key.clone(), pair.value.to_json()))
                .collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Spanned::<Shape>::deserialize(deserializer).map(|shape| Self {
            span: span(shape.defined),
            shape: shape.value,
        })
    }
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Shapes)
    }
}

struct Shapes;

macro_rules! scalars {
    ($($visit:ident: $type:ty),+) => {$(
        fn $visit<E>(self, value: $type) -> Result<Shape, E> {
            Ok(Shape::Scalar(value.into()))
        }
    )+};
}

impl<'de> Visitor<'de> for Shapes {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_i128<E>(self, value: i128) -> Result<Shape, E> {
        Ok(Shape::Scalar((value as f64).into()))
    }

    fn visit_u128<E>(self, value: u128) -> Result<Shape, E> {
        Ok(Shape::Scalar((value as f64).into()))
    }

    fn visit_unit<E>(self) -> Result<Shape, E> {
        Ok(Shape::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Shape, E> {
        Ok(Shape::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Shape, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Shape, A::Error> {
        let mut pairs = Vec::new();
        while let Some((key, value)) = entries.next_entry::<Tree, Tree>()? {
            let key_span = key.span;
            let key = match key.shape {
                Shape::Scalar(Value::String(text)) => text,
                Shape::Scalar(other) => other.to_string(),
                // `{{ a }}` without quotes is a map whose key is a map.
                _ => {
                    return Err(serde::de::Error::custom(
                        "a list or a map stands where a key should, as when a template has no quotes",
                    ));
                }
            };
            pairs.push(Pair {
                key,
                key_span,
                value,
            });
        }
        Ok(Shape::Map(pairs))
    }
}
