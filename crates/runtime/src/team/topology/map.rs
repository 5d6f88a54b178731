//! A map: one child for each item of a list that is made as the run goes.

use serde::Serialize;
use serde_json::Value;

use super::composite::{Child, Composite, Fan, FanShape, OnError, Pattern, debug_by_name};
use crate::base::error::BoxError;
use crate::team::context::Context;
use crate::team::template::{ComputedValue, Template, ValueTemplate};

const DEFAULT_ITEMS: u32 = 100;
/// The highest `max_items`.
pub(super) const MAX_ITEMS: u32 = 100_000;

#[derive(Clone)]
pub(crate) struct MapRules {
    pub over: ComputedValue,
    pub max_items: u32,
    pub fan: Fan,
}

/// One child for each item of a list, at once and under one budget. The answer is a JSON list in the items' order.
///
/// The child's request is its item: text as it is, and anything else in JSON. Every template inside the map sees `item`,
/// and its `index` from 0.
#[derive(Clone)]
pub struct Map {
    pub(super) rules: MapRules,
    pub(super) child: Child,
    pub(super) input: Option<Template>,
}

impl Map {
    /// A map over the list that the closure gives. That is journaled, and an error fails the run.
    pub fn over<T: Serialize>(
        list: impl Fn(&Context) -> Result<Vec<T>, BoxError> + Send + Sync + 'static,
        child: impl Into<Child>,
    ) -> Self {
        Self::of(ComputedValue::of_closure(list), child.into())
    }

    /// As [`Map::over`], with one expression, such as `{{ planner.output.searches }}`, or a list of templates.
    pub fn over_template(list: impl Into<Value>, child: impl Into<Child>) -> Self {
        Self::of(
            ComputedValue::Template(ValueTemplate::new(list.into())),
            child.into(),
        )
    }

    fn of(over: ComputedValue, child: Child) -> Self {
        let rules = MapRules {
            over,
            max_items: DEFAULT_ITEMS,
            fan: Fan {
                shape: FanShape::Map,
                ..Fan::default()
            },
        };
        Self {
            rules,
            child,
            input: None,
        }
    }

    /// The child's request is what this template renders, in place of the item.
    pub fn input_template(mut self, template: &str) -> Self {
        self.input = Some(Template::new(template));
        self
    }

    /// The longest list, which the forecast counts with: 100 by default.
    ///
    /// A longer one stops the run with [`StopKind::Iterations`](crate::StopKind), before any item has begun.
    pub fn max_items(mut self, items: u32) -> Self {
        self.rules.max_items = items;
        self
    }

    /// The most items that run at a time. There is no limit by default.
    pub fn concurrency(mut self, items: usize) -> Self {
        self.rules.fan.concurrency = Some(items);
        self
    }

    /// What happens when an item fails. [`Stop::item`](crate::Stop::item) says which it was.
    pub fn on_error(mut self, on_error: OnError) -> Self {
        self.rules.fan.on_error = on_error;
        self
    }
}

impl From<Map> for Composite {
    fn from(map: Map) -> Self {
        Self(Pattern::Map(Box::new(map)))
    }
}

debug_by_name!(Map);
