//! Getting a request's scores: the embedder's calls, paid for where it is a service, and the index that they build.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use handoff_graph::NodeId;

use super::branch::Branch;
use super::call::Call;
use crate::base::content::Part;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::transcript::Entry;
use crate::conversation::view::View;
use crate::journal::{Record, RecordKind};
use crate::model::{Message, ModelError};
use crate::plan::{EMBEDDER_ALIAS, Plan};
use crate::routing::cache::Cache;
use crate::routing::index::{self, Index, Score};

/// What one call to a service takes, well within the limits of the usual ones.
const BATCH_TEXTS: usize = 256;
const TEXT_BYTES: usize = 4000;

fn failed(plan: &Plan, id: NodeId, fault: impl std::fmt::Display) -> Stop {
    Stop::new(
        StopKind::Provider,
        format!(
            "the embedder failed for `{}`: {fault}",
            plan.graph().node(id).name
        ),
    )
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Stop> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| super::cancelled())
}

/// Embeds in this process, or with a `payer` through the service.
async fn embed(
    plan: &Plan,
    id: NodeId,
    texts: &[String],
    payer: Option<&mut Branch>,
) -> Result<Vec<Vec<f32>>, Stop> {
    let embedder = plan
        .embedder
        .as_deref()
        .ok_or_else(|| failed(plan, id, "there is none"))?;
    let vectors = match payer.zip(plan.alias(EMBEDDER_ALIAS)) {
        Some((payer, model)) => {
            let parts: Vec<Part> = texts
                .iter()
                .map(|text| Part::text(&text[..text.floor_char_boundary(TEXT_BYTES)]))
                .collect();
            let mut call = Call::new(
                model,
                "".into(),
                View::of(&"".into(), &[Entry::user_parts(parts.clone())]),
            );
            (call.is_aside, call.view.messages) = (true, vec![Message::User(parts)]);
            payer.ask(&mut call).await?.vectors
        }
        None => {
            let passing = |error: ModelError| {
                failed(plan, id, &error).with_retryable(error.kind().is_retryable())
            };
            embedder.embed(texts).await.map_err(passing)?.vectors
        }
    };
    let is_sound =
        |vector: &Vec<f32>| !vector.is_empty() && vector.iter().all(|number| number.is_finite());
    if vectors.len() != texts.len() || !vectors.iter().all(is_sound) {
        return Err(failed(
            plan,
            id,
            "it did not give one vector of finite numbers for each text",
        ));
    }
    Ok(vectors)
}

/// The node's index, from the cache where that has a text. Whichever run needs it first pays for the rest.
async fn index(
    plan: &Plan,
    id: NodeId,
    mut payer: Option<&mut Branch>,
) -> Result<Arc<Index>, Stop> {
    let building = async {
        let (profiles, name) = (
            index::profiles(plan.graph(), id),
            plan.embedder.as_ref().and_then(|embedder| embedder.id()),
        );
        let cache = plan.vector_cache.as_ref().zip(name);
        let cache = Arc::new(cache.map(|(folder, name)| {
            Cache::new(
                folder,
                &name,
                plan.topology.name(),
                &plan.graph().node(id).name,
            )
        }));
        let (mut texts, stored) = (index::texts(&profiles), cache.clone());
        let (mut vectors, missing): (HashMap<_, _>, _) = off_thread(move || {
            let vectors = stored
                .iter()
                .flat_map(|cache| cache.read(&texts))
                .collect::<HashMap<_, _>>();
            texts.retain(|text| !vectors.contains_key(text));
            (vectors, texts)
        })
        .await?;
        let (mut outcome, known) = (Ok(()), vectors.len());
        for batch in missing.chunks(BATCH_TEXTS) {
            match embed(plan, id, batch, payer.as_deref_mut()).await {
                Ok(embedded) => vectors.extend(batch.iter().cloned().zip(embedded)),
                Err(stop) => {
                    outcome = Err(stop);
                    break;
                }
            }
        }
        off_thread(move || {
            // What was paid for is kept, also when a budget has cut the rest short.
            cache
                .iter()
                .filter(|_| vectors.len() > known)
                .for_each(|cache| cache.write(&vectors));
            outcome.map(|()| Arc::new(Index::new(&profiles, &vectors)))
        })
        .await?
    };
    plan.nodes[id.index()]
        .index
        .get_or_try_init(|| building)
        .await
        .cloned()
}

/// Builds every index that costs nothing.
pub(crate) async fn warm_indexes(plan: &Plan) -> Result<(), Stop> {
    let routers: Vec<NodeId> = plan
        .graph()
        .nodes()
        .filter(|(_, node)| node.data.embeds())
        .map(|(id, _)| id)
        .collect();
    for id in routers
        .into_iter()
        .filter(|_| plan.alias(EMBEDDER_ALIAS).is_none())
    {
        index(plan, id, None).await?;
    }
    Ok(())
}

async fn score(
    plan: &Plan,
    id: NodeId,
    request: Arc<str>,
    mut payer: Option<&mut Branch>,
) -> Result<Vec<Score>, Stop> {
    let index = index(plan, id, payer.as_deref_mut()).await?;
    let text = if request.trim().is_empty() {
        "(an attachment)"
    } else {
        &request
    };
    let vector = embed(plan, id, &[text.into()], payer).await?.swap_remove(0);
    let scores = off_thread(move || index.scores(&request, &vector)).await?;
    scores.ok_or_else(|| {
        failed(
            plan,
            id,
            "its vectors differ in length from those that were cached; delete the cache",
        )
    })
}

impl Branch {
    /// The request's score for each of the node's edges, in declared order.
    pub(super) async fn scores(&mut self, id: NodeId) -> Result<Vec<Score>, Stop> {
        let (plan, calls, key) = (self.run.plan.clone(), self.keys.take(), self.keys.take());
        // How many calls it takes depends on what is cached, so they have keys of their own.
        let own_keys = std::mem::replace(&mut self.keys, calls.branch(0, 0));
        let mut paid = self.recall_embeddings().map(|()| None);
        let is_decided = self
            .journal()
            .is_some_and(|journal| journal.peek(&key.to_string()).is_some());
        if paid.is_ok() && !is_decided && !self.is_dry && plan.alias(EMBEDDER_ALIAS).is_some() {
            paid = score(&plan, id, self.input.clone(), Some(self))
                .await
                .map(Some);
        }
        self.keys = own_keys;
        let paid = paid?;
        let work = async {
            match paid {
                Some(scores) => Ok(scores),
                None => score(&plan, id, self.input.clone(), None).await,
            }
        };
        self.decide(&key, "router", work).await
    }

    /// Books the embedder's calls of earlier drives, and moves past their keys.
    fn recall_embeddings(&mut self) -> Result<(), Stop> {
        let Some(journal) = self.run.journal.clone() else {
            return Ok(());
        };
        while !journal.attempts(&self.keys.clone().take()).is_empty() {
            let key = self.keys.take();
            for number in journal.attempts(&key) {
                let Some(Record::Call(row)) =
                    journal.recall(&key.attempt(number), &self.visit.agent, RecordKind::Call)?
                else {
                    break;
                };
                if self.is_recharging() {
                    self.bounds.budgets.recall(row.usage.amount(Duration::ZERO));
                }
                self.charge(row.usage);
            }
        }
        Ok(())
    }
}
