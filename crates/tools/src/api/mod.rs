//! One operation of an HTTP API. Its method, scheme and host are fixed, and its arguments are only ever values.

mod address;
mod operation;
mod pattern;
mod send;

use std::fmt;

use handoff_http::LazyClient;
use handoff_runtime::{BoxError, Context, SetupError, Tool, ToolConfig, ToolOutput, ToolSpec};
use serde_json::{Map, Value};

use self::operation::Operation;
use crate::Extent;
use crate::arguments::{nullable, parameters, with_defaults};
use crate::http::{TIMEOUT, for_tools};
use crate::reach::{PublicOnly, refuse_private};
use crate::secrets::Secrets;

/// A tool that makes one kind of request to one server.
///
/// `{name}` stands for an argument in the path, the query, a header or the body. Each request has an `Idempotency-Key`
/// that stays the same after a resume. It may take 30 s, give 2 MiB, and follow ten redirects within its own server.
#[derive(Clone)]
pub struct Http {
    name: String,
    description: Option<String>,
    method: String,
    url: String,
    arguments: Map<String, Value>,
    query: Vec<(String, String)>,
    headers: Vec<(String, String)>,
    body: Option<Value>,
    allow_private: bool,
}

struct Ready {
    settings: Http,
    operation: Operation,
    secrets: Secrets,
    client: LazyClient,
}

impl Http {
    /// As in `Http::new("order", "GET", "https://shop.example.com/orders/{id}")`.
    pub fn new(name: impl Into<String>, method: impl Into<String>, url: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            description: None,
            method: method.into(),
            url: url.into(),
            arguments: Map::new(),
            query: Vec::new(),
            headers: Vec::new(),
            body: None,
            allow_private: true,
        }
    }

    /// What the model is told that it is for. It is never told the address.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.description = Some(description.into());
        self
    }

    /// Declares an argument by its JSON Schema. It is required unless that has a `default`.
    ///
    /// One that no `{name}` stands for goes into the query of a `GET`, `HEAD` or `DELETE`, and otherwise into the body.
    pub fn argument(mut self, name: impl Into<String>, schema: Value) -> Self {
        self.arguments.insert(name.into(), nullable(schema));
        self
    }

    /// Adds a parameter to the query. Where `value` is one `{name}`, a list repeats it and null leaves it out.
    pub fn query(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.query.push((name.into(), value.into()));
        self
    }

    /// Adds a header. If its name says that it holds a key, that is hidden in what the server answers.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// The JSON body. A string that is one `{name}` becomes that argument with its type.
    pub fn body(mut self, body: Value) -> Self {
        self.body = Some(body);
        self
    }

    /// Whether the server may have a private address. It may by default, since no argument can choose it.
    pub fn allow_private(mut self, allow_private: bool) -> Self {
        self.allow_private = allow_private;
        self
    }

    /// Fails if an argument could choose the server, or has no place. A `GET` or a `HEAD` is `repeatable`.
    pub fn build(self) -> Result<ToolConfig, SetupError> {
        let operation = Operation::of(&self).map_err(|Fault(fault, help)| {
            SetupError::new(format!("the request of `{}` {fault}", self.name), help)
        })?;
        let is_repeatable = operation.method.is_safe();
        let ready = Ready {
            secrets: operation.secrets(),
            settings: self,
            operation,
            client: LazyClient::default(),
        };
        Ok(ToolConfig::new(ready)
            .timeout(TIMEOUT)
            .repeatable(is_repeatable))
    }
}

/// What is wrong with the settings, and what to try. It quotes no value, which may be a key.
struct Fault(String, String);

impl Fault {
    fn new(fault: impl Into<String>, help: impl Into<String>) -> Self {
        Self(fault.into(), help.into())
    }
}

impl Tool for Ready {
    fn spec(&self) -> ToolSpec {
        let Http {
            name,
            description,
            arguments,
            ..
        } = &self.settings;
        let description = description
            .as_deref()
            .unwrap_or("Calls an HTTP API, and gives its response.");
        ToolSpec::new(name, description, parameters(arguments))
    }

    async fn call(&self, context: Context, arguments: Value) -> Result<ToolOutput, BoxError> {
        let arguments = with_defaults(&self.settings.arguments, &arguments);
        let request = self
            .operation
            .request(&arguments, &context.idempotency_key())?;

        let allow_private = self.settings.allow_private;
        if !allow_private {
            refuse_private(request.url())?;
        }
        let client = self.client.get(|builder| match allow_private {
            true => Ok(for_tools(builder)),
            // A proxy would resolve names itself, unseen.
            false => Ok(for_tools(builder).no_proxy().dns_resolver(PublicOnly)),
        })?;

        let response = send::send(client, request).await?;
        let mut output = send::output_of(response, Extent::of(&context)).await?;
        output.set_text(self.secrets.hide(output.as_text()));
        Ok(output)
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Http({})", self.name)
    }
}
