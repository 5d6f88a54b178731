//! A call to an embedder that is a service. It is held, retried, journaled and charged as a chat is.

use tokio::time::Instant;
use tracing::Span;

use super::ModelCall;
use super::attempt::{Answer, Attempt, Attempted, Exchange, Purpose, Subject};
use super::clearance::Terms;
use super::outage::wait_out_outage;
use super::retry::{Circumstances, Remedy, RetryPolicy};
use super::worst_case::embedding_needs;
use crate::base::content::Part;
use crate::base::stop::Stop;
use crate::base::tokens::Tokens;
use crate::budget::Hold;
use crate::conversation::transcript::Entry;
use crate::journal::{Asked, Layout};
use crate::model::embedder::{DynEmbedder, Embeddings};
use crate::model::{ModelError, Reply};

/// Each text is cut to this, which is well within what the usual services take.
const MAX_TEXT_BYTES: usize = 4000;

impl ModelCall<'_> {
    /// The vectors of `texts`. `index` is that of the embedder's settings among the plan's models.
    pub(in crate::effects) async fn embed(
        mut self,
        index: usize,
        embedder: &dyn DynEmbedder,
        texts: &[String],
    ) -> Result<Embeddings, Stop> {
        let shorten = |text: &String| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        let mut batch = Batch {
            embedder,
            texts: texts.iter().map(shorten).collect(),
        };
        let on_record = [Entry::user_parts(
            batch.texts.iter().map(Part::text).collect::<Vec<_>>(),
        )];
        let asked = Asked {
            instructions: "",
            tools: &[],
            shown: &on_record,
            bytes: 0,
        };

        let subject = Subject {
            asked,
            layout: Layout::default(),
            purpose: Purpose::Answer { counted: None },
        };

        let model = &self.plan.models[index];
        let mut policy = RetryPolicy::new(&model.config, None, Instant::now());
        loop {
            let terms = Terms {
                needs: &embedding_needs(&batch.texts, &model.config, &self.effects.run),
                policy: &policy,
                is_countable: false,
            };
            let mut attempt =
                Attempt::new(self.effects, model, &self.key, self.attempts + 1, subject);
            let failure = match attempt.make(&mut batch, &terms, self.tally).await? {
                Attempted::Answered(embeddings) => return Ok(embeddings),
                Attempted::Failed(failure) => {
                    self.attempts += 1;
                    failure
                }
                Attempted::Unsent(_) => {
                    match wait_out_outage(&mut self, index, subject, &mut policy).await? {
                        Some(failure) => failure,
                        None => continue,
                    }
                }
            };

            match policy.remedy(&failure, Circumstances::now()) {
                remedy @ (Remedy::Wait(_) | Remedy::WaitAtLimiter(_)) => {
                    self.wait_to_retry(index, &failure, remedy).await?;
                }
                // It has no fallback, and nothing in its request can be changed.
                _ => return Err(self.given_up(model, failure.error)),
            }
        }
    }
}

struct Batch<'a> {
    embedder: &'a dyn DynEmbedder,
    texts: Vec<String>,
}

impl Exchange for Batch<'_> {
    type Answer = Embeddings;

    async fn send(&mut self, _: &Hold, _: &Span) -> Result<Embeddings, ModelError> {
        self.embedder.embed(&self.texts).await
    }
}

impl Answer for Embeddings {
    fn tokens(&self) -> Option<Tokens> {
        self.tokens.map(|input| Tokens::new(input, 0))
    }

    fn as_reply(&self) -> Option<&Reply> {
        None
    }
}
