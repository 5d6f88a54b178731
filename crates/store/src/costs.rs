//! What many runs used, by agent and by edge.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use handoff_runtime::internal::store::{add_edge_use, summary_fields};
use handoff_runtime::{EdgeUse, RunSummary, StoreError, Usage};
use serde::Serialize;

use crate::{Filter, Store};

/// What some runs used. It serialises to what `handoff runs cost --json` prints.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Costs {
    run_count: u64,
    usage: Usage,
    usage_by_agent: BTreeMap<String, Usage>,
    edges: Vec<EdgeUse>,
}

impl Costs {
    /// How many runs there are.
    pub fn run_count(&self) -> u64 {
        self.run_count
    }

    /// Everything that they used.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// What each agent's own calls used.
    pub fn usage_by_agent(&self) -> impl Iterator<Item = (&str, Usage)> {
        self.usage_by_agent
            .iter()
            .map(|(agent, usage)| (&**agent, *usage))
    }

    /// The edges that were taken, in the order of their names.
    pub fn edges(&self) -> &[EdgeUse] {
        &self.edges
    }

    fn add(&mut self, run: &RunSummary) {
        let run = summary_fields(run);
        self.run_count += 1;
        self.usage += run.usage;
        for (agent, usage) in &run.usage_by_agent {
            *self.usage_by_agent.entry(agent.clone()).or_default() += *usage;
        }
        run.edges
            .iter()
            .for_each(|edge| add_edge_use(&mut self.edges, edge));
    }
}

impl Store {
    /// Adds up the runs that match, erased ones too.
    pub async fn costs(&self, filter: &Filter) -> Result<Costs, StoreError> {
        let ((statement, values), mut costs, mut unended) = (
            self.summaries(filter, u32::MAX),
            Costs::default(),
            Vec::new(),
        );
        let mut rows = sqlx::query_with(statement, values).fetch(&self.0.reader);
        while let Some(row) = rows
            .try_next()
            .await
            .map_err(|error| self.0.explain(error.into()))?
        {
            let summary = self.summary(&row)?;
            if summary.status().has_ended() {
                costs.add(&summary)
            } else {
                unended.push(summary)
            }
        }
        drop(rows);
        for summary in unended {
            costs.add(&self.up_to_date(summary).await?);
        }
        Ok(costs)
    }
}
