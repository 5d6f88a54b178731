//! What the names in a template stand for.

use std::collections::VecDeque;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Enumerator, Kwargs, Object, Serde};
use parking_lot::Mutex;

use crate::conversation::outputs::Output;
use crate::team::context::Context;
use crate::team::tool::ToolOutput;

/// The names that every template sees, beside those of agents and steps.
pub(crate) const BUILT_IN: [&str; 7] = [
    "input",
    "vars",
    "iteration",
    "outputs",
    "output",
    "payload",
    "skill",
];

/// Every template sees this too, unless an agent or a step has its name.
pub(crate) const STATE: &str = "state";
/// What the templates of one call see besides.
pub(crate) const ARGUMENTS: &str = "arguments";
pub(crate) const RESULT: &str = "result";

/// The values of those two.
#[derive(Clone, Copy, Default)]
pub(crate) struct Locals<'a> {
    pub arguments: Option<&'a serde_json::Value>,
    pub result: Option<&'a serde_json::Value>,
}

#[derive(Debug)]
pub(super) struct SkillCalls {
    results: VecDeque<ToolOutput>,
    pub unanswered: Option<(String, serde_json::Value)>,
}

impl SkillCalls {
    fn call(&mut self, name: String, arguments: &Kwargs) -> Result<Value, minijinja::Error> {
        if let Some(ToolOutput { text, is_error, .. }) = self.results.pop_front() {
            return Ok(minijinja::context! { ok => !is_error, output => text });
        }
        let argument = |key: &str| {
            (
                key.to_owned(),
                serde_json::json!(arguments.peek::<Value>(key).ok()),
            )
        };
        self.unanswered = Some((
            name,
            serde_json::Value::Object(arguments.args().map(argument).collect()),
        ));
        Err(minijinja::ErrorKind::InvalidOperation.into())
    }
}

#[derive(Debug)]
pub(super) struct Names {
    context: Context,
    pub skills: Arc<Mutex<SkillCalls>>,
    arguments: Option<Value>,
    result: Option<Value>,
}

impl Names {
    /// `results` answer the template's first skill calls, in order.
    pub(super) fn new(context: &Context, results: &[ToolOutput], locals: Locals<'_>) -> Self {
        let skills = SkillCalls {
            results: results.iter().cloned().collect(),
            unanswered: None,
        };
        Self {
            context: context.clone(),
            skills: Arc::new(Mutex::new(skills)),
            arguments: locals.arguments.map(|json| Serde(json).into()),
            result: locals.result.map(|json| Serde(json).into()),
        }
    }
}

#[derive(Debug)]
struct Outputs(Context);

/// An agent that has not answered, or was skipped, has an empty output.
fn output_value(output: Option<&Output>) -> Value {
    match output {
        Some(Output {
            data: Some(data), ..
        }) => Serde(&**data).into(),
        Some(Output { text, .. }) => text.clone().into(),
        None => "".into(),
    }
}

impl Object for Names {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let context = &self.context;
        Some(match key.as_str()? {
            ARGUMENTS if self.arguments.is_some() => self.arguments.clone()?,
            "input" => context.input.clone().into(),
            "vars" => Serde(&context.run.vars).into(),
            "iteration" => context.iteration.into(),
            "outputs" => Value::from_object(Outputs(context.clone())),
            "output" => output_value(context.outputs.get(&context.agent)),
            "skill" => {
                let calls = self.skills.clone();
                Value::from_function(move |name: String, arguments: Kwargs| {
                    calls.lock().call(name, &arguments)
                })
            }
            "payload" => Serde(context.payload.as_deref()?).into(),
            name if context.run.topology.knows(name) => {
                minijinja::context! { output => output_value(context.outputs.get(name)) }
            }
            // An agent or a step of either name comes first.
            STATE => Serde(context.state.values()).into(),
            RESULT => self.result.clone()?,
            _ => return None,
        })
    }
}

impl Object for Outputs {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key
            .as_str()
            .filter(|name| self.0.run.topology.knows(name))?;
        Some(output_value(self.0.outputs.get(name)))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(
            self.0
                .outputs
                .names()
                .into_iter()
                .map(Value::from)
                .collect(),
        )
    }
}
