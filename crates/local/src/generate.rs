//! Writing a reply, token by token.

use candle_core::{Device, Tensor};
use candle_transformers::generation::LogitsProcessor;
use candle_transformers::models::quantized_llama::{MAX_SEQ_LEN, ModelWeights};
use candle_transformers::utils::apply_repeat_penalty;
use handoff_runtime::{BoxError, Finish, ModelError, ModelErrorKind, ModelRequest, Reply, Tokens};
use tokio::sync::mpsc::UnboundedSender;

use crate::prompt::Prompter;
use crate::quantize;
use crate::source::Source;

/// The prompt is read in pieces of this many tokens, between which a cancel is noticed.
const PIECE: usize = 128;
/// Small models otherwise repeat a sentence until the output cap.
const REPEAT_PENALTY: f32 = 1.15;
const REPEAT_WINDOW: usize = 128;
/// No token is longer, so a longer request is refused without being tokenized.
const MAX_BYTES_A_TOKEN: usize = 64;

pub(crate) struct Generator {
    weights: ModelWeights,
    prompter: Prompter,
    ends: Vec<u32>,
    window: usize,
}

impl Generator {
    pub(crate) fn load(source: &Source) -> Result<Self, BoxError> {
        let config = source.json("config.json")?;
        if config["model_type"] != "llama" || !config["rope_scaling"].is_null() {
            let fault = format!(
                "`{source}` is not a Llama model without rope scaling, which is all that runs in process"
            );
            return Err(format!(
                "{fault}; use a SmolLM2 model, or serve this one with Ollama or llama.cpp"
            )
            .into());
        }
        let prompter = Prompter::load(source)?;
        let listed = config["eos_token_id"]
            .as_array()
            .into_iter()
            .flatten()
            .chain([&config["eos_token_id"]]);
        let ends = listed
            .filter_map(|id| u32::try_from(id.as_u64()?).ok())
            .chain(prompter.end_token())
            .collect();
        let window = config["max_position_embeddings"]
            .as_u64()
            .map_or(MAX_SEQ_LEN, |window| MAX_SEQ_LEN.min(window as usize));
        Ok(Self {
            weights: quantize::load(&config, &source.weights()?)?,
            prompter,
            ends,
            window,
        })
    }

    /// Stops early once nobody listens to `draft`.
    pub(crate) fn reply(
        &mut self,
        request: &ModelRequest,
        draft: &UnboundedSender<String>,
    ) -> Result<Reply, BoxError> {
        let window = self.window;
        let overflow = || {
            ModelError::new(
                ModelErrorKind::ContextOverflow,
                format!("the model's window is {window} tokens"),
            )
        };
        let is_plausible =
            request.system().len() + request.text().len() <= window * MAX_BYTES_A_TOKEN;
        let prompt = if is_plausible {
            self.prompter.tokens(request)?
        } else {
            Vec::new()
        };
        if prompt.is_empty() || prompt.len() >= window {
            return Err(overflow().into());
        }
        self.weights.clear_kv_cache();
        let mut sampler =
            LogitsProcessor::new(fastrand::u64(..), request.temperature(), request.top_p());
        let mut pieces = self.prompter.tokenizer.decode_stream(true);
        let (mut unread, mut read, mut written, mut text) =
            (prompt.clone(), 0, Vec::new(), String::new());
        let finish = loop {
            if draft.is_closed() {
                return Err("the call was cancelled".into());
            }
            let piece: Vec<u32> = unread.drain(..unread.len().min(PIECE)).collect();
            let logits = self
                .weights
                .forward(&Tensor::new(&*piece, &Device::Cpu)?.unsqueeze(0)?, read)?
                .squeeze(0)?;
            read += piece.len();
            if !unread.is_empty() {
                continue;
            }
            let token = sampler.sample(&apply_repeat_penalty(
                &logits,
                REPEAT_PENALTY,
                &written[written.len().saturating_sub(REPEAT_WINDOW)..],
            )?)?;
            written.push(token);
            if self.ends.contains(&token) {
                break Finish::Complete;
            }
            if let Some(more) = pieces.step(token)? {
                text.push_str(&more);
                let _ = draft.send(more);
            }
            if written.len() as u64 >= request.max_output_tokens() {
                break Finish::Length;
            }
            if read >= window {
                return Err(overflow()
                    .billed(Some(Tokens::new(prompt.len() as u64, written.len() as u64)))
                    .into());
            }
            unread.push(token);
        };
        Ok(Reply::new(text)
            .with_finish(finish)
            .with_usage(Tokens::new(prompt.len() as u64, written.len() as u64)))
    }
}
