//! What many runs used, by agent and by edge.

use std::collections::{BTreeMap, HashSet};

use handoff_runtime::internal::store::{add_edge_use, summary_fields};
use handoff_runtime::{EdgeUse, RunSummary, StoreError, Usage};
use serde::Serialize;

use crate::database::transact;
use crate::listing::summaries;
use crate::{Filter, Store};

/// How many runs are read at a time.
const PAGE: u32 = 2000;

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
        let mut costs = Costs::default();
        let mut remaining = filter.clone();
        // A page begins in the millisecond in which the last one ended, so it has these runs again.
        let mut counted: HashSet<String> = HashSet::new();
        loop {
            let limit = PAGE + counted.len() as u32;
            let mut page = transact!(self.0, Read, |sql| summaries(sql, &remaining, limit))?;
            page.retain(|run| !counted.contains(run.run_id()));
            let started = |run: &RunSummary| summary_fields(run).started.as_millisecond();
            let Some(oldest) = page.last().map(started) else {
                return Ok(costs);
            };

            if page.first().map(started) != Some(oldest) {
                counted.clear();
            }
            for run in self.with_totals(page).await? {
                costs.add(&run);
                if started(&run) == oldest {
                    counted.insert(run.run_id().into());
                }
            }
            remaining = remaining.up_to(oldest);
        }
    }
}
