//! The `local` provider.

use std::fmt;
use std::sync::Arc;

use handoff_runtime::{
    Draft, Model, ModelError, ModelInfo, ModelRequest, Price, Reply, SetupError,
};
use tokio::sync::{Mutex, mpsc};

use crate::generate::Generator;
use crate::off_thread;
use crate::source::Source;

/// A small chat model that runs in this process, for free. It reads only text, calls no tools, and takes one call at a time.
///
/// It is downloaded and loaded on first use. Clones share it.
#[derive(Clone)]
pub struct LocalModel {
    source: Source,
    generator: Arc<Mutex<Option<Generator>>>,
}

impl LocalModel {
    /// A Llama-family model by its name on the Hugging Face hub, or from a folder. Fails if `model` is neither.
    pub fn new(model: &str) -> Result<Self, SetupError> {
        Ok(Self {
            source: Source::new(model)?,
            generator: Arc::default(),
        })
    }

    async fn with_generator<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Generator) -> Result<T, handoff_runtime::BoxError> + Send + 'static,
    ) -> Result<T, ModelError> {
        let (mut slot, source) = (
            self.generator.clone().lock_owned().await,
            self.source.clone(),
        );
        off_thread(move || match &mut *slot {
            Some(generator) => work(generator),
            empty => work(empty.insert(Generator::load(&source)?)),
        })
        .await
    }
}

impl Model for LocalModel {
    fn info(&self) -> ModelInfo {
        ModelInfo::new("local", self.source.to_string())
            .tools(false)
            .price(Some(Price::free()))
    }

    async fn call(
        &self,
        request: &ModelRequest,
        draft: &mut Draft<'_>,
    ) -> Result<Reply, ModelError> {
        let (request, (sender, mut pieces)) = (request.clone(), mpsc::unbounded_channel());
        let writing = self.with_generator(move |generator| generator.reply(&request, &sender));
        let passing_on = async {
            while let Some(piece) = pieces.recv().await {
                draft.push(&piece);
            }
        };
        tokio::join!(writing, passing_on).0
    }

    async fn warm_up(&self) -> Result<(), ModelError> {
        self.with_generator(|_| Ok(())).await
    }
}

impl fmt::Debug for LocalModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LocalModel({})", self.source)
    }
}
