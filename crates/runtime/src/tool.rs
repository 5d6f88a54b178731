//! Tools: what a model is told about one, and the code behind it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Name;
use crate::content::weight;
use crate::context::Context;
use crate::error::BoxError;
use crate::schema::{Schema, as_arguments, schema_of};
use crate::view::ENVELOPE_BYTES;

/// Something that an agent can call. [`tool`] makes one from an async function.
pub trait Tool: Send + Sync + 'static {
    /// What the model is told. Asked once.
    fn spec(&self) -> ToolSpec;

    /// Runs it on arguments that meet the spec's schema. An error is shown to the model, and the run goes on.
    fn call(&self, context: Context, arguments: Value) -> impl Future<Output = Result<ToolOutput, BoxError>> + Send;

    /// When the model is told that the call took too long.
    fn timeout(&self) -> Duration {
        DEFAULT_TIMEOUT
    }

    /// Where a result is cut, with a mark.
    fn max_result_bytes(&self) -> usize {
        DEFAULT_RESULT_BYTES
    }
}

/// So that several agents can hold one tool.
impl<T: Tool> Tool for Arc<T> {
    fn spec(&self) -> ToolSpec {
        T::spec(self)
    }

    fn call(&self, context: Context, arguments: Value) -> impl Future<Output = Result<ToolOutput, BoxError>> + Send {
        T::call(self, context, arguments)
    }

    fn timeout(&self) -> Duration {
        T::timeout(self)
    }

    fn max_result_bytes(&self) -> usize {
        T::max_result_bytes(self)
    }
}

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_RESULT_BYTES: usize = 128 * 1024;

/// What a tool gives back to the model.
#[derive(Debug, Clone)]
pub struct ToolOutput {
    pub(crate) text: String,
}

impl ToolOutput {
    /// A result in words, or in JSON.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into() }
    }
}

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
}

impl ToolSpec {
    /// A name of up to 64 letters, digits, `_` and `-`, what the tool is for, and a JSON Schema for its arguments.
    pub fn new(name: impl Into<String>, description: impl AsRef<str>, parameters: Value) -> Self {
        Self::shared(name.into(), description.as_ref().into(), Arc::new(as_arguments(parameters)), None)
    }

    pub(crate) fn shared(name: String, description: Arc<str>, parameters: Arc<Value>, target: Option<Name>) -> Self {
        Self(Arc::new(Spec { name, description, parameters, target, weight: OnceLock::new() }))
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

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Makes a tool of an async function. The schema comes from the type of its arguments, doc comments included.
///
/// A result that serialises to a string reaches the model as that string, and any other as JSON.
pub fn tool<A, R, F, Fut>(name: &str, description: &str, function: F) -> FnTool<A, F>
where
    A: DeserializeOwned + JsonSchema + 'static,
    R: Serialize,
    F: Fn(Context, A) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<R, BoxError>> + Send,
{
    let schema = schema_of::<A>();
    let takes_nothing = schema.get("type").is_some_and(|kind| kind == "null");
    let spec = ToolSpec::new(name, description, if takes_nothing { serde_json::json!({}) } else { schema });
    FnTool {
        spec,
        function,
        takes_nothing,
        timeout: DEFAULT_TIMEOUT,
        max_result_bytes: DEFAULT_RESULT_BYTES,
        arguments: PhantomData,
    }
}

/// A tool made by [`tool`].
pub struct FnTool<A, F> {
    spec: ToolSpec,
    function: F,
    takes_nothing: bool,
    timeout: Duration,
    max_result_bytes: usize,
    arguments: PhantomData<fn(A)>,
}

impl<A, F> FnTool<A, F> {
    /// Replaces the timeout of five minutes.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Replaces the result limit of 128 KiB.
    pub fn with_max_result_bytes(self, max_result_bytes: usize) -> Self {
        Self { max_result_bytes, ..self }
    }
}

impl<A, F: Clone> Clone for FnTool<A, F> {
    fn clone(&self) -> Self {
        Self { spec: self.spec.clone(), function: self.function.clone(), ..*self }
    }
}

impl<A, F> fmt::Debug for FnTool<A, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FnTool({})", self.spec.name())
    }
}

impl<A, R, F, Fut> Tool for FnTool<A, F>
where
    A: DeserializeOwned + 'static,
    R: Serialize,
    F: Fn(Context, A) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<R, BoxError>> + Send,
{
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, context: Context, arguments: Value) -> Result<ToolOutput, BoxError> {
        let arguments = if self.takes_nothing { Value::Null } else { arguments };
        let running = (self.function)(context, serde_json::from_value(arguments)?);
        Ok(ToolOutput::text(match serde_json::to_value(running.await?)? {
            Value::String(text) => text,
            other => other.to_string(),
        }))
    }

    fn timeout(&self) -> Duration {
        self.timeout
    }

    fn max_result_bytes(&self) -> usize {
        self.max_result_bytes
    }
}

type Call = dyn Fn(Context, Value) -> BoxFuture<'static, Result<ToolOutput, BoxError>> + Send + Sync;

/// A tool as an agent holds it.
#[derive(Clone)]
pub(crate) struct HeldTool {
    pub spec: ToolSpec,
    pub schema: Schema,
    pub timeout: Duration,
    pub max_result_bytes: usize,
    pub call: Arc<Call>,
}

impl HeldTool {
    pub(crate) fn new(tool: impl Tool) -> Self {
        let (spec, tool) = (tool.spec(), Arc::new(tool));
        Self {
            schema: Schema::new(spec.parameters().clone()),
            spec,
            timeout: tool.timeout(),
            max_result_bytes: tool.max_result_bytes(),
            call: Arc::new(move |context, arguments| {
                let tool = tool.clone();
                Box::pin(async move { tool.call(context, arguments).await })
            }),
        }
    }
}
