//! What one request asks of its final answer, whichever agent comes to give that.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::json::{MAX_LEVELS, is_within};
use crate::base::references::fault_of_references;
use crate::base::schema::Schema;

const MAX_SCHEMA_BYTES: usize = 128 * 1024;

/// It is stored with its request.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct AnswerTerms {
    pub schema: Option<Value>,
    /// No agent is told of the schema, and an answer that cannot be restated in it stands as it is.
    pub is_schema_optional: bool,
    pub max_tokens: Option<u64>,
}

impl AnswerTerms {
    pub(crate) fn are_open(&self) -> bool {
        *self == Self::default()
    }
}

/// Why a schema that comes from outside the topology cannot be used.
pub fn schema_fault(schema: &Value) -> Option<String> {
    if !is_within(schema, MAX_LEVELS) {
        return Some(format!("it is over {MAX_LEVELS} levels deep"));
    }
    Schema::new(schema.clone()).fault().map(String::from)
}

/// The same for one that a request brings.
pub fn answer_schema_fault(schema: &Value) -> Option<String> {
    if is_within(schema, MAX_LEVELS) && schema.to_string().len() > MAX_SCHEMA_BYTES {
        return Some("it is over 128 KiB".into());
    }
    fault_of_references(schema)
        .map(String::from)
        .or_else(|| schema_fault(schema))
}

/// What must change for a value to meet a schema.
pub fn check_against(schema: &Value, value: &Value) -> Result<(), String> {
    Schema::new(schema.clone()).check(value)
}
