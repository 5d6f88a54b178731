//! A BERT sentence embedder with mean pooling.

use std::fmt;
use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::BertModel;
use handoff_runtime::{BoxError, Embedder, Embeddings, ModelError, SetupError};
use tokenizers::{Tokenizer, TruncationParams};
use tokio::sync::OnceCell;

use crate::off_thread;
use crate::source::Source;

/// The length that these models were trained on. The rest of a text is not read.
const MAX_TOKENS: usize = 256;
const MAX_BYTES: usize = 16 * 1024;

/// A sentence embedder that runs in this process. The default is `sentence-transformers/all-MiniLM-L6-v2`, of 91 MB.
///
/// It is downloaded and loaded on first use, and reads the first 256 tokens of a text. Clones share it.
#[derive(Clone)]
pub struct LocalEmbedder {
    source: Source,
    loaded: Arc<OnceCell<Arc<Loaded>>>,
}

struct Loaded {
    model: BertModel,
    tokenizer: Tokenizer,
}

impl LocalEmbedder {
    /// A BERT model by its name on the Hugging Face hub, or from a folder. Fails if `model` is neither.
    pub fn new(model: &str) -> Result<Self, SetupError> {
        Ok(Self {
            source: Source::new(model)?,
            loaded: Arc::default(),
        })
    }

    async fn loaded(&self) -> Result<Arc<Loaded>, ModelError> {
        let source = self.source.clone();
        self.loaded
            .get_or_try_init(|| off_thread(move || Loaded::from(&source).map(Arc::new)))
            .await
            .cloned()
    }
}

impl Default for LocalEmbedder {
    fn default() -> Self {
        Self {
            source: Source::Hub("sentence-transformers/all-MiniLM-L6-v2".into()),
            loaded: Arc::default(),
        }
    }
}

impl Loaded {
    fn from(source: &Source) -> Result<Self, BoxError> {
        let config = source.json("config.json")?;
        if config["model_type"] != "bert" {
            return Err(format!(
                "`{source}` is not a BERT model; use one such as sentence-transformers/all-MiniLM-L6-v2"
            )
            .into());
        }
        let mut tokenizer = Tokenizer::from_file(source.file("tokenizer.json")?)?;
        tokenizer
            .with_padding(None)
            .with_truncation(Some(TruncationParams {
                max_length: MAX_TOKENS,
                ..TruncationParams::default()
            }))?;
        let weights = VarBuilder::from_buffered_safetensors(
            std::fs::read(source.file("model.safetensors")?)?,
            DType::F32,
            &Device::Cpu,
        )?;
        Ok(Self {
            model: BertModel::load(weights, &serde_json::from_value(config)?)?,
            tokenizer,
        })
    }

    fn embed(&self, text: &str) -> Result<Vec<f32>, BoxError> {
        let encoded = self
            .tokenizer
            .encode(&text[..text.floor_char_boundary(MAX_BYTES)], true)?;
        let ids = Tensor::new(encoded.get_ids(), &Device::Cpu)?.unsqueeze(0)?;
        Ok(self
            .model
            .forward(&ids, &ids.zeros_like()?, None)?
            .mean(1)?
            .squeeze(0)?
            .to_vec1()?)
    }
}

impl Embedder for LocalEmbedder {
    async fn embed(&self, texts: &[String]) -> Result<Embeddings, ModelError> {
        let (loaded, texts) = (self.loaded().await?, texts.to_vec());
        off_thread(move || {
            texts
                .iter()
                .map(|text| loaded.embed(text))
                .collect::<Result<_, _>>()
                .map(Embeddings::new)
        })
        .await
    }

    fn id(&self) -> Option<String> {
        let changed = match &self.source {
            Source::Folder(folder) => Some((
                folder.canonicalize().ok()?,
                folder
                    .join("model.safetensors")
                    .metadata()
                    .ok()?
                    .modified()
                    .ok()?,
            )),
            Source::Hub { .. } => None,
        };
        Some(format!("{} {changed:?}", self.source))
    }

    async fn warm_up(&self) -> Result<(), ModelError> {
        self.loaded().await.map(drop)
    }
}

impl fmt::Debug for LocalEmbedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LocalEmbedder({})", self.source)
    }
}
