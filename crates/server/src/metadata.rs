//! What a caller says of its request besides the words: who the end user is, and the variables that it may set.

use handoff_runtime::Request;
use handoff_runtime::internal::server::{USER_LABEL, vars_from_caller};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::Server;
use crate::failure::Failure;

/// The longest label that a store takes.
const MAX_USER_BYTES: usize = 512;

impl Server {
    /// Gives the request the operator's variables, and over those the caller's.
    pub(crate) fn with_metadata(
        &self,
        mut request: Request,
        metadata: &Map<String, Value>,
    ) -> Result<Request, Failure> {
        let from_caller =
            vars_from_caller(self.runtime.topology(), metadata).map_err(Failure::invalid)?;
        for (name, value) in self.vars.clone().into_iter().chain(from_caller) {
            request = request.var(name, value);
        }
        Ok(with_user(request, metadata.get(USER_LABEL)))
    }
}

/// A name that cannot be a label stands as its SHA-256.
pub(crate) fn with_user(request: Request, user: Option<&Value>) -> Request {
    match user {
        Some(Value::String(user))
            if user.len() > MAX_USER_BYTES || user.contains(char::is_control) =>
        {
            let digest = Sha256::digest(user);
            request.label(
                USER_LABEL,
                String::from_iter(digest.iter().map(|byte| format!("{byte:02x}"))),
            )
        }
        Some(Value::String(user)) if !user.is_empty() => request.label(USER_LABEL, user),
        Some(Value::Number(user)) => request.label(USER_LABEL, user.to_string()),
        _ => request,
    }
}
