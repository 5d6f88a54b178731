//! What a model is told about a tool.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use crate::base::Name;
use crate::base::content::ENVELOPE_BYTES;
use crate::base::content::weight;
use crate::base::schema::as_arguments;

const MAX_NAME_BYTES: usize = 64;

/// What a model is told about a tool. Cloning shares it.
#[derive(Debug, Clone)]
pub struct ToolSpec(Arc<Spec>);

#[derive(Debug)]
struct Spec {
    name: String,
    description: Arc<str>,
    parameters: Arc<Value>,
    target: Option<Name>,
    weight: OnceLock<u64>,
    digest: OnceLock<String>,
}

impl ToolSpec {
    /// A name of up to 64 letters, digits, `_` and `-`, what the tool is for, and a JSON Schema for its arguments.
    pub fn new(name: impl Into<String>, description: impl AsRef<str>, parameters: Value) -> Self {
        Self::shared(
            name.into(),
            description.as_ref().into(),
            Arc::new(as_arguments(parameters)),
            None,
        )
    }

    pub(crate) fn shared(
        name: String,
        description: Arc<str>,
        parameters: Arc<Value>,
        target: Option<Name>,
    ) -> Self {
        Self(Arc::new(Spec {
            name,
            description,
            parameters,
            target,
            weight: OnceLock::new(),
            digest: OnceLock::new(),
        }))
    }

    /// The name that the model calls it by.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What it is for.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The JSON Schema of its arguments.
    pub fn parameters(&self) -> &Value {
        &self.0.parameters
    }

    /// The agent that it leads to, if it is a transfer.
    pub fn target(&self) -> Option<&str> {
        self.0.target.as_deref()
    }

    /// The bytes that it adds to a request.
    pub(crate) fn weight(&self) -> u64 {
        *self.0.weight.get_or_init(|| {
            ENVELOPE_BYTES
                + weight(self.name())
                + weight(self.description())
                + self.parameters().to_string().len() as u64
        })
    }

    /// Stands in a journal for its description and arguments.
    pub(crate) fn digest(&self) -> &str {
        self.0.digest.get_or_init(|| {
            crate::base::digest::digest(&[self.description(), &self.parameters().to_string()])
        })
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

pub(crate) fn is_legal(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}

/// `prefix` and `name` as one name that every provider accepts. A hash keeps it unique if `marked` or if letters are lost.
pub fn legal_name(prefix: &str, name: &str, marked: bool) -> String {
    let mut legal: String = prefix
        .chars()
        .chain(name.chars())
        .map(|c| if is_legal(c) { c } else { '_' })
        .collect();
    if !legal.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
        legal.insert(0, '_');
    }
    if marked || legal.len() > MAX_NAME_BYTES || !name.is_ascii() {
        // FNV-1a, because the name is stored in histories and must not change with the compiler.
        let hash = name.bytes().fold(0x811c_9dc5_u32, |hash, byte| {
            (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
        });
        legal.truncate(MAX_NAME_BYTES - 9);
        legal = format!("{}_{hash:08x}", legal.trim_end_matches('_'));
    }
    legal
}
