//! When a tool or an edge needs a person's approval.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde_json::Value;

use super::context::Context;
use super::template::{Locals, Purpose, Rendering, Template, is_true};

type Test = Arc<dyn Fn(&Context, &Value) -> bool + Send + Sync>;

/// When an edge or a tool needs approval.
#[derive(Clone)]
pub(crate) enum Approval {
    Always,
    Closure(Test),
    Template(Template),
}

impl PartialEq for Approval {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Always, Self::Always) => true,
            (Self::Closure(a), Self::Closure(b)) => Arc::ptr_eq(a, b),
            (Self::Template(a), Self::Template(b)) => a.source() == b.source(),
            _ => false,
        }
    }
}

impl Approval {
    /// A condition that fails counts as met: a mistake in it must not wave a call through.
    pub(crate) fn is_needed(&self, context: &Context, arguments: &Value) -> bool {
        match self {
            Self::Always => true,
            Self::Closure(test) => {
                catch_unwind(AssertUnwindSafe(|| test(context, arguments))).unwrap_or(true)
            }
            Self::Template(template) => {
                let locals = Locals {
                    arguments: Some(arguments),
                    result: None,
                    purpose: Purpose::Condition,
                };
                match template.render(context, "approval", &[], locals) {
                    Ok(Rendering::Done(text)) => is_true(&text),
                    _ => true,
                }
            }
        }
    }
}
