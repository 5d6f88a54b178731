//! Reading another tool's file, with a record of what has been taken from it. All the rest is reported at the end.

use std::cell::RefCell;
use std::collections::HashSet;

use handoff_graph::{Place, Problem, Severity};
use handoff_runtime::internal::shared::cut;
use serde_json::Value;

use crate::conform::folded;
use crate::tree::{Shape, Span, Tree};

pub(super) struct Source<'t> {
    tree: &'t Tree,
    taken: RefCell<HashSet<*const Tree>>,
    problems: RefCell<Vec<(Span, Problem)>>,
}

/// One value of the file.
#[derive(Clone)]
pub(super) struct Field<'s> {
    source: &'s Source<'s>,
    tree: &'s Tree,
    /// Where its key stands.
    span: Span,
    /// What a message calls it.
    path: String,
}

impl<'t> Source<'t> {
    pub(super) fn new(tree: &'t Tree) -> Self {
        Self {
            tree,
            taken: RefCell::default(),
            problems: RefCell::default(),
        }
    }

    pub(super) fn root(&self) -> Field<'_> {
        Field {
            source: self,
            tree: self.tree,
            span: self.tree.span.clone(),
            path: String::new(),
        }
    }

    /// Every problem in the order of the file, with one for each value that nothing has taken.
    pub(super) fn finish(&self) -> Vec<(Span, Problem)> {
        self.root().report_the_rest();
        let mut problems = self.problems.take();
        problems.sort_by_key(|(span, _)| span.start);
        problems.dedup();
        problems
    }
}

impl<'s> Field<'s> {
    /// The value of this key, in any letter case, unless it is empty.
    pub(super) fn get(&self, key: &str) -> Option<Self> {
        let pair = self
            .tree
            .pairs()
            .iter()
            .find(|pair| folded(&pair.key) == folded(key))?;
        Some(self.inner(&pair.key, &pair.key_span, &pair.value)).filter(|field| !field.is_empty())
    }

    /// As [`Self::get`], with an error if there is none.
    pub(super) fn require(&self, key: &str) -> Option<Self> {
        let found = self.get(key);
        if found.is_none() {
            self.refuse(&format!("has no `{key}`"), &format!("add `{key}:`"));
        }
        found
    }

    /// The keys and values of a map.
    pub(super) fn entries(&self) -> Vec<(&'s str, Self)> {
        let pairs = self.tree.pairs().iter();
        pairs
            .map(|pair| {
                (
                    pair.key.as_str(),
                    self.inner(&pair.key, &pair.key_span, &pair.value),
                )
            })
            .collect()
    }

    /// The items of a list, each known by its `name` if it has one. Any other value is a list of one.
    pub(super) fn items(&self) -> Vec<Self> {
        let Shape::List(items) = &self.tree.shape else {
            return vec![self.clone()];
        };
        let item = |(at, item): (usize, &'s Tree)| {
            let name = item.get("name").and_then(Tree::as_text);
            self.inner(&name.unwrap_or_else(|| at.to_string()), &item.span, item)
        };
        items
            .iter()
            .enumerate()
            .filter(|(_, item)| !item.is_null())
            .map(item)
            .collect()
    }

    /// The items of the list under this key.
    pub(super) fn list(&self, key: &str) -> Vec<Self> {
        self.get(key).map(|list| list.items()).unwrap_or_default()
    }

    pub(super) fn is_map(&self) -> bool {
        matches!(self.tree.shape, Shape::Map(_))
    }

    /// Takes it, if it is a single value.
    pub(super) fn text(&self) -> Option<String> {
        self.tree.as_text().inspect(|_| self.take())
    }

    /// Takes the text under this key.
    pub(super) fn text_of(&self, key: &str) -> Option<String> {
        self.get(key)?.text()
    }

    /// Takes the switch under this key. One that is missing is off.
    pub(super) fn is_on(&self, key: &str) -> bool {
        self.text_of(key)
            .is_some_and(|word| matches!(&*folded(&word), "true" | "yes" | "on"))
    }

    /// Takes the number under this key, which may be in quotes.
    pub(super) fn number_of(&self, key: &str) -> Option<Value> {
        let field = self.get(key)?;
        let number = field.text()?.trim().parse::<serde_json::Number>();
        number
            .map(Value::from)
            .map_err(|_| {
                field.refuse(
                    "is no number",
                    "write it with digits and a point, as in 0.7",
                )
            })
            .ok()
    }

    /// Takes all of it.
    pub(super) fn json(&self) -> Value {
        self.take();
        self.tree.to_json()
    }

    pub(super) fn take(&self) {
        self.source.taken.borrow_mut().insert(self.tree);
    }

    /// Says that none of it carries over.
    pub(super) fn lose(&self, why: &str, help: &str) {
        self.take();
        self.warn(&format!("does not carry over, since {why}"), help);
    }

    /// Says how it differs now.
    pub(super) fn warn(&self, difference: &str, help: &str) {
        self.report(Severity::Warning, difference, help);
    }

    /// Says that it is wrong in the other tool's own terms.
    pub(super) fn refuse(&self, fault: &str, help: &str) {
        self.take();
        self.report(Severity::Error, fault, help);
    }

    fn report(&self, severity: Severity, words: &str, help: &str) {
        let subject = if self.path.is_empty() {
            "the file".into()
        } else {
            format!("`{}`", self.path)
        };
        let problem = Place::default().problem(severity, format!("{subject} {words}"), help);
        self.source
            .problems
            .borrow_mut()
            .push((self.span.clone(), problem));
    }

    fn inner(&self, step: &str, span: &Span, tree: &'s Tree) -> Self {
        let step = cut(step, 60);
        Self {
            source: self.source,
            tree,
            span: span.clone(),
            path: if self.path.is_empty() {
                step.into()
            } else {
                format!("{}.{step}", self.path)
            },
        }
    }

    fn is_empty(&self) -> bool {
        match &self.tree.shape {
            Shape::Scalar(value) => {
                value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty())
            }
            Shape::List(items) => items.is_empty(),
            Shape::Map(pairs) => pairs.is_empty(),
        }
    }

    fn inside(&self) -> Vec<Self> {
        match &self.tree.shape {
            Shape::Scalar(_) => Vec::new(),
            Shape::List(_) => self.items(),
            Shape::Map(_) => self.entries().into_iter().map(|(_, field)| field).collect(),
        }
    }

    fn report_the_rest(&self) {
        if self.is_empty()
            || self
                .source
                .taken
                .borrow()
                .contains(&std::ptr::from_ref(self.tree))
        {
            return;
        }
        if matches!(self.tree.shape, Shape::Scalar(_)) {
            return self.lose(
                "Handoff has no such setting",
                "check that the team works without it",
            );
        }
        self.inside().iter().for_each(Self::report_the_rest);
    }
}
