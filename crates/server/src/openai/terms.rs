//! What a request asks of its answer: a format, a length, or a call of a tool.

use handoff_runtime::Request;
use handoff_runtime::internal::server::{answer_schema_fault, preferring_schema};
use handoff_runtime::internal::tools::check_against;
use serde_json::{Value, json};

use crate::conversation::Call;
use crate::failure::Failure;
use crate::team::Team;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Strictness {
    /// What cannot be met is ignored, and so is the output cap.
    Lenient,
    Strict,
}

pub(super) struct Terms {
    schema: Option<Value>,
    output_cap: Option<u64>,
    choice: Choice,
    pub takes_one_call: bool,
}

enum Choice {
    Free,
    NoCall,
    /// A call of the tool of this name, or of any.
    Call(Option<String>),
    /// The answer as the arguments of a tool that the team does not have. LangChain asks for structured output so.
    AnswerAs {
        name: String,
        schema: Value,
    },
}

/// The chat dialect nests under `key` what the other has flat.
fn inner<'a>(value: &'a Value, key: &str) -> &'a Value {
    value.get(key).unwrap_or(value)
}

fn unmet(key: &str, help: &str) -> Failure {
    Failure::invalid(format!("`{key}` cannot be met: {help}"))
}

impl Terms {
    pub(super) fn of(body: &Value, team: &Team, strictness: Strictness) -> Result<Self, Failure> {
        if body["n"].as_u64().is_some_and(|choices| choices != 1) {
            return Err(Failure::invalid("`n` must be 1"));
        }
        let takes_one_call = body["parallel_tool_calls"] == false;
        if strictness == Strictness::Lenient {
            return Ok(Self {
                schema: schema(body).unwrap_or_default(),
                output_cap: None,
                choice: lenient_choice(body, team),
                takes_one_call,
            });
        }

        check_options(body)?;
        Ok(Self {
            schema: schema(body)?,
            output_cap: output_cap(body)?,
            choice: strict_choice(body, team)?,
            takes_one_call,
        })
    }

    pub(super) fn set_on(&self, mut request: Request) -> Request {
        if let Some(tokens) = self.output_cap {
            request = request.max_output_tokens(tokens);
        }
        match (&self.schema, &self.choice) {
            (Some(schema), _) => request.output_schema(schema.clone()),
            (None, Choice::AnswerAs { schema, .. }) => preferring_schema(request, schema.clone()),
            (None, _) => request,
        }
    }

    /// Whether the answer may come as a call, so that no text of it is to be streamed.
    pub(super) fn may_answer_in_call(&self) -> bool {
        matches!(self.choice, Choice::AnswerAs { .. })
    }

    /// The tool whose arguments this answer is.
    pub(super) fn tool_for(&self, answer: &str) -> Option<&str> {
        let Choice::AnswerAs { name, schema } = &self.choice else {
            return None;
        };
        check_against(schema, &serde_json::from_str(answer).ok()?).ok()?;
        Some(name)
    }

    /// Fails unless these calls, which are none for an answer, are what `tool_choice` allows.
    pub(super) fn check_calls(&self, calls: &[Call], run_id: &str) -> Result<(), Failure> {
        let is_met = match &self.choice {
            Choice::Free | Choice::AnswerAs { .. } => true,
            Choice::NoCall => calls.is_empty(),
            Choice::Call(None) => !calls.is_empty(),
            Choice::Call(Some(name)) => calls.iter().any(|call| call.name == *name),
        };
        if is_met {
            return Ok(());
        }
        let help = format!(
            "the team's agents choose their own tools, and chose otherwise; send `auto` (run {run_id})"
        );
        Err(unmet("tool_choice", &help))
    }
}

fn schema(body: &Value) -> Result<Option<Value>, Failure> {
    let (key, format) = match &body["response_format"] {
        Value::Null => ("text.format", &body["text"]["format"]),
        format => ("response_format", format),
    };
    let schema = match format["type"].as_str() {
        _ if format.is_null() => return Ok(None),
        Some("text") => return Ok(None),
        Some("json_object") => json!({"type": "object"}),
        Some("json_schema") => inner(format, "json_schema")["schema"].clone(),
        _ => {
            return Err(unmet(
                key,
                "its `type` must be text, json_object or json_schema",
            ));
        }
    };
    if !schema.is_object() {
        return Err(unmet(key, "give its `schema`, as an object"));
    }
    match answer_schema_fault(&schema) {
        Some(fault) => Err(unmet(key, &format!("its schema cannot be used: {fault}"))),
        None => Ok(Some(schema)),
    }
}

fn output_cap(body: &Value) -> Result<Option<u64>, Failure> {
    let keys = ["max_output_tokens", "max_completion_tokens", "max_tokens"];
    let Some(key) = keys.into_iter().find(|key| !body[key].is_null()) else {
        return Ok(None);
    };
    match body[key].as_u64() {
        Some(tokens) if tokens > 0 => Ok(Some(tokens)),
        _ => Err(unmet(key, "give a whole number from 1 up")),
    }
}

/// Refuses what would change the answer's meaning or form, and that a team cannot give.
fn check_options(body: &Value) -> Result<(), Failure> {
    let is_set = |key: &str| match &body[key] {
        Value::Null => false,
        Value::Bool(is_on) => *is_on,
        Value::Number(count) => count.as_u64() != Some(0),
        Value::Array(items) => !items.is_empty(),
        Value::String(_) | Value::Object(_) => true,
    };
    let help = [
        ("logprobs", "a team has none; leave it out"),
        ("top_logprobs", "a team has none; leave it out"),
        ("stop", "the answer is not cut at a text; leave it out"),
        ("audio", "the answer is text; leave it out"),
        ("functions", "send `tools`"),
        ("background", "for a task that goes on by itself, use A2A"),
        ("conversation", "send `previous_response_id`"),
        ("prompt", "the team has its own instructions; send `input`"),
    ];
    match help.into_iter().find(|(key, _)| is_set(key)) {
        Some((key, help)) => Err(unmet(key, help)),
        None => Ok(()),
    }
}

fn name_of(tool: &Value) -> &str {
    inner(tool, "function")["name"].as_str().unwrap_or_default()
}

/// The tools of which `tool_choice` requires one to be called. Nothing if it requires no call.
fn forced(body: &Value) -> Option<Vec<&Value>> {
    let choice = &body["tool_choice"];
    let offered = || body["tools"].as_array().into_iter().flatten();
    if choice["type"] == "allowed_tools" {
        let allowed = inner(choice, "allowed_tools");
        let tools = allowed["tools"].as_array().into_iter().flatten();
        return (allowed["mode"] == "required").then(|| tools.collect());
    }
    if choice.is_object() {
        let defined = offered().find(|tool| name_of(tool) == name_of(choice));
        return Some(vec![defined.unwrap_or(choice)]);
    }
    (choice == "required").then(|| offered().collect())
}

fn lenient_choice(body: &Value, team: &Team) -> Choice {
    let mut foreign = forced(body).unwrap_or_default();
    foreign.retain(|tool| !team.caller_tools.contains(name_of(tool)));
    let [tool] = *foreign else {
        return Choice::Free;
    };
    let schema = &inner(tool, "function")["parameters"];
    if !schema.is_object() || answer_schema_fault(schema).is_some() {
        return Choice::Free;
    }
    Choice::AnswerAs {
        name: name_of(tool).into(),
        schema: schema.clone(),
    }
}

fn strict_choice(body: &Value, team: &Team) -> Result<Choice, Failure> {
    if body["tool_choice"] == "none" {
        return Ok(Choice::NoCall);
    }
    let Some(mut forced) = forced(body) else {
        return Ok(Choice::Free);
    };
    forced.retain(|tool| team.caller_tools.contains(name_of(tool)));
    match *forced {
        [] => {
            let help = "the team calls only the tools that its file declares as `caller` skills; send `auto`";
            Err(unmet("tool_choice", help))
        }
        [only] => Ok(Choice::Call(Some(name_of(only).into()))),
        _ => Ok(Choice::Call(None)),
    }
}
