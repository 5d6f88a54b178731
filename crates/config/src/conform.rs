//! Walks the tree beside the schema. It reports every unknown key and wrong value at once, each at its line, and reads
//! values as people type them: `Last` for `last`, `yes` for true, one name where a list may stand.

use std::collections::HashSet;

use handoff_graph::{Place, suggest};
use handoff_runtime::internal::shared::cut;
use serde_json::{Map, Value};

use crate::diagnostic::Finding;
use crate::tree::{Pair, Shape, Span, Tree};

/// An empty value here would quietly lift a cap.
const CAPS: [&str; 6] = ["depth", "cost", "tokens", "calls", "time", "pool"];

pub(crate) struct Conformer<'a> {
    pub schema: &'a Value,
    pub text: &'a str,
    pub findings: &'a mut Vec<Finding>,
    /// A value was wrong, so the result is not worth building on.
    pub is_broken: bool,
}

fn allows(schema: &Value, kind: &str) -> bool {
    schema["type"] == kind
        || schema["type"]
            .as_array()
            .is_some_and(|kinds| kinds.iter().any(|allowed| allowed == kind))
}

pub(crate) fn folded(word: &str) -> String {
    word.trim().replace(['_', '-', ' '], "").to_lowercase()
}

impl<'a> Conformer<'a> {
    pub(crate) fn root(&mut self, tree: &Tree) -> Value {
        self.value(tree, self.schema, "the file", &tree.span)
    }

    /// The plain schemas that one stands for, through references and unions.
    fn forms(&self, schema: &'a Value) -> Vec<&'a Value> {
        if let Some(target) = schema["$ref"]
            .as_str()
            .and_then(|path| self.schema.pointer(path.strip_prefix('#')?))
        {
            return self.forms(target);
        }
        match schema["anyOf"].as_array() {
            Some(forms) => forms.iter().flat_map(|form| self.forms(form)).collect(),
            None => vec![schema],
        }
    }

    fn refuse(&mut self, span: &Span, message: String, help: impl Into<String>) -> Value {
        self.is_broken = true;
        self.report(span, message, help);
        Value::Null
    }

    fn report(&mut self, span: &Span, message: String, help: impl Into<String>) {
        self.findings.push(Finding::at(
            Some(span.clone()),
            Place::default().error(message, help),
        ));
    }

    /// `what` names the value in a message, and `owner` is where its key stands.
    fn value(&mut self, tree: &Tree, schema: &'a Value, what: &str, owner: &Span) -> Value {
        let forms = self.forms(schema);
        let form = |kind: &str| forms.iter().copied().find(|form| allows(form, kind));
        if forms.iter().any(|form| form.get("type").is_none()) {
            return tree.to_json();
        }
        let scalar = ["string", "integer", "number", "boolean"]
            .into_iter()
            .find_map(|kind| Some((kind, form(kind)?)));
        match (&tree.shape, form("object"), form("array"), scalar) {
            (Shape::Map(pairs), Some(object), ..) => self.map(pairs, object, what, owner),
            (Shape::Scalar(Value::Null), Some(object), ..) => self.map(&[], object, what, owner),
            (Shape::List(items), _, Some(list), _) => items
                .iter()
                .filter(|item| !item.is_null())
                .map(|item| self.item(item, list, what))
                .collect(),
            (Shape::Scalar(value), .., Some((kind, scalar))) => {
                self.scalar(tree, value, kind, scalar, what)
            }
            (_, _, Some(list), None) => vec![self.item(tree, list, what)].into(),
            (_, Some(_), ..) if what == "`agents`" => self.refuse(
                owner,
                "`agents` must be a map from names to agents".into(),
                "write `name:` on a line, and its keys indented under it",
            ),
            (_, Some(object), _, None) => {
                let example = object["required"][0].as_str().or_else(|| {
                    object["properties"]
                        .as_object()?
                        .keys()
                        .next()
                        .map(String::as_str)
                });
                self.refuse(
                    &tree.span,
                    format!("{what} must be a map of keys and values"),
                    format!("write it like `{}: ...`", example.unwrap_or("name")),
                )
            }
            _ => self.refuse(
                &tree.span,
                format!("{what} must be a single value"),
                "give one, and put quotes around text that starts with `{` or `[`",
            ),
        }
    }

    fn item(&mut self, item: &Tree, list: &'a Value, what: &str) -> Value {
        self.value(
            item,
            &list["items"],
            &format!("an item of {what}"),
            &item.span,
        )
    }

    fn map(&mut self, pairs: &[Pair], schema: &'a Value, what: &str, owner: &Span) -> Value {
        let (mut map, mut seen) = (Map::new(), HashSet::new());
        for Pair {
            key,
            key_span,
            value,
        } in pairs
        {
            let named = format!("`{}`", cut(key, 80));
            let known = schema["properties"].get(key);
            let Some(inner) = known.or(schema
                .get("additionalProperties")
                .filter(|inner| **inner != false))
            else {
                let keys = schema["properties"]
                    .as_object()
                    .into_iter()
                    .flat_map(Map::keys)
                    .map(String::as_str);
                self.unknown(
                    key,
                    key_span,
                    format!("{what} has an unknown key, {named}"),
                    keys,
                );
                continue;
            };
            if !seen.insert(key) {
                let message = if what == "`agents`" {
                    format!("two agents are named {named}")
                } else {
                    format!("{what} has {named} twice")
                };
                self.report(key_span, message, "rename or remove the duplicate");
            } else if value.is_null() && known.is_some() && CAPS.contains(&key.as_str()) {
                self.refuse(
                    key_span,
                    format!("{named} has no value"),
                    "give one, or remove the key to have no cap",
                );
            } else if !(value.is_null() && known.is_some()) {
                map.insert(key.clone(), self.value(value, inner, &named, key_span));
            }
        }
        for missing in schema["required"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .filter(|key| !map.contains_key(*key))
        {
            self.refuse(
                owner,
                format!("{what} has no `{missing}`"),
                format!("add `{missing}:`"),
            );
        }
        map.into()
    }

    fn unknown<'k>(
        &mut self,
        word: &str,
        span: &Span,
        message: String,
        known: impl Iterator<Item = &'k str> + Clone,
    ) {
        self.report(span, message, suggest(word, known));
    }

    fn scalar(
        &mut self,
        tree: &Tree,
        value: &Value,
        kind: &str,
        schema: &'a Value,
        what: &str,
    ) -> Value {
        // As it was typed, so that `0.10` and `007` keep their digits, and an expanded variable is never shown.
        let typed = self.text.get(tree.span.clone()).unwrap_or_default();
        let text = value.as_str().unwrap_or(typed);
        let number = || {
            text.trim()
                .replace('_', "")
                .parse::<f64>()
                .ok()
                .filter(|number| number.is_finite())
        };
        let (read, wanted, help) = match kind {
            "string" => match schema["enum"].as_array() {
                None => return if value.is_null() { "" } else { text }.into(),
                Some(words) => {
                    let words = words.iter().filter_map(Value::as_str);
                    let found = words.clone().find(|word| folded(word) == folded(text));
                    if found.is_none() {
                        self.is_broken = true;
                        self.unknown(
                            text,
                            &tree.span,
                            format!("{what} cannot be `{}`", cut(typed, 60)),
                            words,
                        );
                    }
                    return found.into();
                }
            },
            "integer" => {
                let most = if schema["format"] == "uint32" {
                    u32::MAX.into()
                } else {
                    u64::MAX
                };
                let whole = value.as_u64().or_else(|| {
                    number()
                        .filter(|number| number.fract() == 0.0 && (0.0..1e19).contains(number))
                        .map(|number| number as u64)
                });
                (
                    whole.filter(|&whole| whole <= most).map(Value::from),
                    format!("a whole number from 0 to {most}"),
                    "write digits only, as in 200000",
                )
            }
            "number" => (
                number().map(Value::from),
                "a number".into(),
                "write it with a point, as in 0.8",
            ),
            _ => {
                let switch = match folded(text).as_str() {
                    "true" | "yes" | "on" => Some(true),
                    "false" | "no" | "off" => Some(false),
                    _ => None,
                };
                (
                    switch.map(Value::from),
                    "true or false".into(),
                    "write `true` or `false`",
                )
            }
        };
        read.unwrap_or_else(|| {
            self.refuse(
                &tree.span,
                format!("{what} is `{}`, and must be {wanted}", cut(typed, 60)),
                help,
            )
        })
    }
}
