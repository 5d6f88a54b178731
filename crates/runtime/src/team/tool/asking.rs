//! A tool that needs a person's answer part of the way. Its attempt ends with the question, the run pauses, and the
//! next attempt is given all the answers so far.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ToolOutput;
use crate::team::context::Context;

/// The most that one call may ask.
const MAX_QUESTIONS: usize = 20;

/// What a tool asks. It is stored with the attempt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolQuestion {
    /// What the person reads.
    pub words: String,
    /// The form of an answer in JSON, for a front end that can draw one.
    pub schema: Option<Value>,
    /// What the tool needs to go on from here.
    pub state: Value,
}

impl ToolQuestion {
    /// Those of its pending item.
    pub(crate) fn arguments(&self) -> Value {
        match &self.schema {
            Some(schema) => json!({"question": self.words, "schema": schema}),
            None => json!({"question": self.words}),
        }
    }
}

/// A question of an earlier attempt at the same call.
#[derive(Debug, Clone)]
pub struct Answered {
    /// That of the question.
    pub state: Value,
    /// Nothing if the person rejected it.
    pub answer: Option<String>,
}

/// The output with which an attempt asks.
pub fn asking(question: ToolQuestion) -> ToolOutput {
    let mut output = ToolOutput::text(format!("It is not done, and asks: {}", question.words));
    output.question = Some(Box::new(question));
    output
}

/// Whether the call of this context may ask: its run can pause, and it has not asked too often.
pub fn may_ask(context: &Context) -> bool {
    context.run.is_stored && context.answered.len() < MAX_QUESTIONS
}

/// What the call of this context has asked so far, oldest first.
pub fn answered_in(context: &Context) -> &[Answered] {
    &context.answered
}
