//! Tools whose result comes from outside the run, which pauses until a store has it.

use serde_json::{Value, json};

use super::{Tool, ToolConfig, ToolOutput};
use crate::base::approval::PendingKind;
use crate::base::error::BoxError;
use crate::model::ToolSpec;
use crate::team::context::Context;

/// The tool `ask_user`, with which an agent puts a `question` to the user. It needs a store.
///
/// The run pauses with a [`PendingKind::Question`], and goes on with a [`Decision::answer`](crate::Decision::answer).
pub fn ask_user() -> ToolConfig {
    let question = json!({"type": "string", "minLength": 1, "description": "One clear question."});
    let spec = ToolSpec::new(
        "ask_user",
        "Asks the user for something that you need and cannot find out, and gives their answer.",
        json!({"type": "object", "properties": {"question": question}, "required": ["question"]}),
    );
    answered_as(spec, PendingKind::Question)
}

/// A tool that the run's caller runs, as in a browser or on a phone. It needs a store.
///
/// The run pauses with a [`PendingKind::Call`], and takes a [`Decision::answer`](crate::Decision::answer) as the result.
pub fn caller_tool(spec: ToolSpec) -> ToolConfig {
    answered_as(spec, PendingKind::Call)
}

fn answered_as(spec: ToolSpec, kind: PendingKind) -> ToolConfig {
    ToolConfig {
        awaits: Some(kind),
        ..ToolConfig::new(Elsewhere(spec))
    }
}

struct Elsewhere(ToolSpec);

impl Tool for Elsewhere {
    fn spec(&self) -> ToolSpec {
        self.0.clone()
    }

    async fn call(&self, _: Context, _: Value) -> Result<ToolOutput, BoxError> {
        Err("this tool does not run in this process".into())
    }
}
