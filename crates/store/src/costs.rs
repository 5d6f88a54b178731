//! What many runs used, by agent and by edge.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use handoff_runtime::internal::summary_fields;
use handoff_runtime::{RunSummary, StoreError, Usage};
use serde::{Serialize, Serializer};

use crate::{Filter, Store};

/// What some runs used. It serialises to what `handoff runs cost --json` prints.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Costs {
    runs: u64,
    usage: Usage,
    usage_by_agent: BTreeMap<String, Usage>,
    #[serde(serialize_with = "as_list")]
    edges: Edges,
}

type Edges = BTreeMap<(String, String), (u64, Usage)>;

fn as_list<S: Serializer>(edges: &Edges, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(
        edges.iter().map(
            |((from, to), (uses, usage))| serde_json::json!({"from": from, "to": to, "uses": uses, "usage": usage}),
        ),
    )
}

impl Costs {
    /// How many runs there are.
    pub fn runs(&self) -> u64 {
        self.runs
    }

    /// Everything that they used.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// What each agent's own calls used.
    pub fn by_agent(&self) -> impl Iterator<Item = (&str, Usage)> {
        self.usage_by_agent.iter().map(|(agent, usage)| (&**agent, *usage))
    }

    /// Each edge's source and target, how often it was taken, and what was used from there up to the next handoff.
    pub fn by_edge(&self) -> impl Iterator<Item = (&str, &str, u64, Usage)> {
        self.edges.iter().map(|((from, to), (uses, usage))| (&**from, &**to, *uses, *usage))
    }

    fn add(&mut self, run: &RunSummary) {
        let run = summary_fields(run);
        self.runs += 1;
        self.usage += run.usage;
        for (agent, usage) in &run.usage_by_agent {
            *self.usage_by_agent.entry(agent.clone()).or_default() += *usage;
        }
        for edge in &run.edges {
            let (uses, usage) = self.edges.entry((edge.from.clone(), edge.to.clone())).or_default();
            *uses += edge.uses;
            *usage += edge.usage;
        }
    }
}

impl Store {
    /// Adds up the runs that match, erased ones too.
    pub async fn costs(&self, filter: &Filter) -> Result<Costs, StoreError> {
        let ((statement, values), mut costs, mut unended) =
            (self.summaries(filter, u32::MAX), Costs::default(), Vec::new());
        let mut rows = sqlx::query_with(statement, values).fetch(&self.0.reader);
        while let Some(row) = rows.try_next().await.map_err(|error| self.0.explain(error.into()))? {
            let summary = self.summary(&row)?;
            if summary.state().has_ended() { costs.add(&summary) } else { unended.push(summary) }
        }
        drop(rows);
        for summary in unended {
            costs.add(&self.up_to_date(summary).await?);
        }
        Ok(costs)
    }
}
