//! What the names in a template stand for.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use minijinja::Value;
use minijinja::value::{Enumerator, Kwargs, Object, Serde};
use parking_lot::Mutex;

use super::Rendering;
use super::data::{StateByName, VarsByName, data, parsed_data};
use crate::base::Name;
use crate::base::stop::Stop;
use crate::conversation::outputs::Output;
use crate::team::context::Context;
use crate::team::tool::ToolOutput;
use crate::team::topology::Kind;

/// The names that every template sees, beside those of agents and steps.
pub const BUILT_IN: [&str; 7] = [
    "input",
    "vars",
    "iteration",
    "outputs",
    "output",
    "payload",
    "skill",
];

pub(crate) const STATE: &str = "state";
pub(crate) const NOW: &str = "now";
/// Every template sees these too, unless an agent or a step has the name.
pub(crate) const UNLESS_TAKEN: [&str; 5] = [STATE, NOW, "owner", "session", "labels"];
/// The same for the templates inside a map.
pub(crate) const IN_A_MAP: [&str; 2] = ["item", "index"];
/// What the templates of one call see besides.
pub(crate) const ARGUMENTS: &str = "arguments";
pub(crate) const RESULT: &str = "result";

/// Whether a value is being made. No template can spell it.
pub(super) const IS_VALUE: &str = "is a value";

/// What is particular to one rendering.
#[derive(Clone, Copy, Default)]
pub(crate) struct Locals<'a> {
    pub arguments: Option<&'a serde_json::Value>,
    pub result: Option<&'a serde_json::Value>,
    pub purpose: Purpose,
}

/// What a template is rendered for.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Purpose {
    #[default]
    Text,
    /// A skill's result prints as whether it succeeded.
    Condition,
    /// An owner or a session that is missing is an error, lest all runs without one share the empty name.
    Value,
}

#[derive(Debug)]
struct SkillCalls {
    results: VecDeque<ToolOutput>,
    unanswered: Option<(String, serde_json::Value)>,
}

impl SkillCalls {
    fn call(&mut self, name: String, arguments: &Kwargs) -> Result<ToolOutput, minijinja::Error> {
        if let Some(result) = self.results.pop_front() {
            return Ok(result);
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

/// What a skill gave. It is true if the skill succeeded.
#[derive(Debug)]
struct SkillResult(ToolOutput, Purpose);

fn fields_of(result: &ToolOutput) -> Value {
    minijinja::context! { ok => !result.is_error, output => result.text.clone() }
}

impl Object for SkillResult {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        fields_of(&self.0).get_item(key).ok()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&["ok", "output"])
    }

    fn is_true(self: &Arc<Self>) -> bool {
        !self.0.is_error
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.1 {
            Purpose::Condition => write!(f, "{}", self.is_true()),
            Purpose::Text | Purpose::Value => write!(f, "{}", fields_of(&self.0)),
        }
    }
}

#[derive(Debug)]
pub(super) struct Names {
    context: Context,
    skills: Arc<Mutex<SkillCalls>>,
    arguments: Option<Value>,
    result: Option<Value>,
    purpose: Purpose,
}

impl Names {
    /// `results` answer the first skill calls, in order.
    pub(super) fn new(context: &Context, results: &[ToolOutput], locals: Locals<'_>) -> Self {
        let skills = SkillCalls {
            results: results.iter().cloned().collect(),
            unanswered: None,
        };
        Self {
            context: context.clone(),
            skills: Arc::new(Mutex::new(skills)),
            arguments: locals.arguments.map(|json| Serde(json).into()),
            result: locals.result.map(|json| data(&Arc::new(json.clone()))),
            purpose: locals.purpose,
        }
    }

    /// How far `render` gets with these names.
    pub(super) fn rendering<T>(
        self,
        render: impl FnOnce(&Value) -> Result<T, Stop>,
    ) -> Result<Rendering<T>, Stop> {
        let skills = self.skills.clone();
        let rendered = render(&Value::from_object(self));
        match skills.lock().unanswered.take() {
            Some((name, arguments)) => Ok(Rendering::Needs(name, arguments)),
            None => rendered.map(Rendering::Done),
        }
    }

    fn skill_function(&self) -> Value {
        let calls = self.skills.clone();
        let purpose = self.purpose;
        let is_always_true = self.context.run.is_of_first_release;
        Value::from_function(move |name: String, arguments: Kwargs| {
            let result = calls.lock().call(name, &arguments)?;
            Ok::<_, minijinja::Error>(if is_always_true {
                fields_of(&result)
            } else {
                Value::from_object(SkillResult(result, purpose))
            })
        })
    }

    fn name_or_empty(&self, name: Option<&str>) -> Option<Value> {
        match self.purpose {
            Purpose::Value => name.map(Value::from),
            Purpose::Text | Purpose::Condition => Some(name.unwrap_or_default().into()),
        }
    }
}

impl Object for Names {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let context = &self.context;
        Some(match key.as_str()? {
            ARGUMENTS if self.arguments.is_some() => self.arguments.clone()?,
            IS_VALUE => (self.purpose == Purpose::Value).into(),
            "input" => context.input.clone().into(),
            "vars" => Value::from_object(VarsByName(context.clone())),
            "iteration" => context.iteration.into(),
            "outputs" => Value::from_object(Outputs(context.clone())),
            "output" => output_value(context, context.outputs.get(&context.agent)),
            "skill" => self.skill_function(),
            "payload" => Serde(context.payload.as_deref()?).into(),
            name if context.run.topology.knows(name) => {
                Value::from_object(Named(context.clone(), name.into()))
            }
            // An agent or a step of any of these names comes first.
            STATE => Value::from_object(StateByName(context.state.clone())),
            RESULT => self.result.clone()?,
            NOW if context.now > 0 => Timestamp::from_second(context.now).ok()?.to_string().into(),
            "owner" => self.name_or_empty(context.owner())?,
            "session" => self.name_or_empty(context.session())?,
            "labels" => Serde(&context.run.labels).into(),
            "item" => data(&context.item.as_ref()?.value),
            "index" => context.item.as_ref()?.index.into(),
            _ => return None,
        })
    }
}

/// An agent that has not answered, or was skipped, has an empty output.
fn output_value(context: &Context, output: Option<&Output>) -> Value {
    let Some(Output { agent, text, data }) = output else {
        return "".into();
    };
    let graph = context.run.topology.graph();
    match (data, graph.find(agent).map(|id| &graph.node(id).data.kind)) {
        (Some(data), Some(Kind::Action(_) | Kind::Map(_))) => parsed_data(data, text),
        // It prints in the engine's own way, as stored runs have shown it to models.
        (Some(data), _) => Serde(&**data).into(),
        (None, _) => text.clone().into(),
    }
}

/// An agent, a step or an artefact.
#[derive(Debug)]
struct Named(Context, Name);

impl Object for Named {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let Self(context, name) = &**self;
        match key.as_str()? {
            "output" => Some(output_value(context, context.outputs.get(name))),
            "text" => Some(context.output(name).unwrap_or_default().into()),
            "outputs" => {
                let all = context.outputs.all_of(name).into_iter();
                Some(
                    all.map(|output| output_value(context, Some(output)))
                        .collect(),
                )
            }
            _ => None,
        }
    }

    /// Without the others, since stored runs have shown models how this prints.
    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&["output"])
    }
}

#[derive(Debug)]
struct Outputs(Context);

impl Object for Outputs {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key
            .as_str()
            .filter(|name| self.0.run.topology.knows(name))?;
        Some(output_value(&self.0, self.0.outputs.get(name)))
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
