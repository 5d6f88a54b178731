//! Tools: the trait behind one, what it gives back, and the short way to make one from a function.

mod asking;
mod binding;
mod config;
mod elsewhere;

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::asking::{Answered, ToolQuestion, answered_in, asking, may_ask};
pub(crate) use self::binding::{Binding, Unbound};
pub(crate) use self::config::{CalledBy, DEFAULT_RESULT_BYTES};
pub use self::config::{ToolConfig, arguments_of, defined_as, with_guidance};
pub use self::elsewhere::{ask_user, caller_tool};
use crate::base::Name;
use crate::base::content::{Media, Part, file_name};
use crate::base::error::{BoxError, SetupError};
use crate::base::schema::schema_of;
use crate::model::ToolSpec;
use crate::team::context::Context;

/// Something that an agent can call. [`tool`] makes one from an async function.
pub trait Tool: Send + Sync + 'static {
    /// What the model is told. Asked once.
    fn spec(&self) -> ToolSpec;

    /// Runs it on arguments that meet the spec's schema. An error is shown to the model, and the run goes on.
    ///
    /// The future is dropped on a timeout or a cancel.
    fn call(
        &self,
        context: Context,
        arguments: Value,
    ) -> impl Future<Output = Result<ToolOutput, BoxError>> + Send;

    /// Says what is missing, such as a program, without using the network. Asked when a runtime is built.
    fn ready(&self) -> Result<(), SetupError> {
        Ok(())
    }

    /// Ends whatever it has started. See [`Runtime::shut_down`](crate::Runtime::shut_down).
    fn shut_down(&self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// What a tool gives back: words, images and documents for the model, and any files for the run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolOutput {
    pub(crate) text: Arc<str>,
    #[serde(default)]
    pub(crate) is_error: bool,
    /// Nothing stands for a file that was removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) files: Vec<(Name, Option<Media>)>,
    /// Images and documents.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) parts: Vec<Part>,
    /// With one, this is no result yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) question: Option<Box<ToolQuestion>>,
}

impl ToolOutput {
    /// A result in words, or in JSON.
    pub fn text(text: impl AsRef<str>) -> Self {
        Self {
            text: text.as_ref().into(),
            is_error: false,
            files: Vec::new(),
            parts: Vec::new(),
            question: None,
        }
    }

    /// Adds an image or a document for the model to look at, or more words.
    ///
    /// One result shows up to 20, of 20 MB in all. The model is only told of one that it cannot read, or whose tokens
    /// have no bound under a cap. Other agents are shown the words alone.
    pub fn with_part(mut self, part: Part) -> Self {
        match part {
            Part::Text(more) => self.text = format!("{}\n{more}", self.text).into(),
            media => self.parts.push(media),
        }
        self
    }

    /// Its words.
    pub fn as_text(&self) -> &str {
        &self.text
    }

    /// Replaces its words.
    pub fn set_text(&mut self, text: impl AsRef<str>) {
        self.text = text.as_ref().into();
    }

    /// Whether the call failed.
    pub fn is_error(&self) -> bool {
        self.is_error
    }

    /// Whether the model is told that the call failed. In a template, this makes `.ok` false.
    pub fn failed(self, is_error: bool) -> Self {
        Self { is_error, ..self }
    }

    /// Adds an artefact, in place of any of that name. The name is made a relative path with no `..` in it.
    pub fn with_artefact(mut self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        let file = Media::file(name, bytes.as_ref());
        self.files.push((file.name().into(), Some(file)));
        self
    }

    /// Removes an artefact.
    pub fn without_artefact(mut self, name: &str) -> Self {
        self.files.push((file_name(name).into(), None));
        self
    }
}

/// Makes a tool of an async function. The schema comes from the type of its arguments, doc comments included.
///
/// A result that serialises to a string reaches the model as that string, and any other as JSON. Return a
/// [`ToolOutput`] to add images, documents or artefacts.
pub fn tool<A, R, F, Fut>(name: &str, description: &str, function: F) -> ToolConfig
where
    A: DeserializeOwned + JsonSchema + 'static,
    R: Serialize + 'static,
    F: Fn(Context, A) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<R, BoxError>> + Send,
{
    let schema = schema_of::<A>();
    let takes_nothing = schema.get("type").is_some_and(|kind| kind == "null");
    let spec = ToolSpec::new(
        name,
        description,
        if takes_nothing {
            serde_json::json!({})
        } else {
            schema
        },
    );
    ToolConfig::new(Function {
        spec,
        function,
        takes_nothing,
        arguments: PhantomData,
    })
}

struct Function<A, F> {
    spec: ToolSpec,
    function: F,
    takes_nothing: bool,
    arguments: PhantomData<fn(A)>,
}

impl<A, R, F, Fut> Tool for Function<A, F>
where
    A: DeserializeOwned + 'static,
    R: Serialize + 'static,
    F: Fn(Context, A) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<R, BoxError>> + Send,
{
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, context: Context, arguments: Value) -> Result<ToolOutput, BoxError> {
        let arguments = if self.takes_nothing {
            Value::Null
        } else {
            arguments
        };
        let running = (self.function)(context, serde_json::from_value(arguments)?);
        let result = running.await?;
        if let Some(output) = (&result as &dyn Any).downcast_ref::<ToolOutput>() {
            return Ok(output.clone());
        }
        Ok(ToolOutput::text(match serde_json::to_value(result)? {
            Value::String(text) => text,
            other => other.to_string(),
        }))
    }
}
