//! Adding up runs, pruned ones too.

use std::cmp::Reverse;

use foldhash::HashMap;
use handoff_inspect::Spend;
use handoff_runtime::{RunStatus, StopKind};
use serde::{Deserialize, Serialize};

use super::{Entry, Index, NameId, Selection};

#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Sum {
    pub run_count: u64,
    pub spend: Spend,
}

impl Sum {
    fn add(&mut self, run_count: u64, spend: Spend) {
        self.run_count += run_count;
        self.spend += spend;
    }
}

#[derive(Serialize)]
pub(crate) struct EndingSum {
    pub status: RunStatus,
    pub stop_kind: Option<StopKind>,
    pub run_count: u64,
}

#[derive(Default, Serialize)]
pub(crate) struct EdgeSum {
    pub from: String,
    pub to: String,
    pub uses: u64,
    /// From there up to the next handoff.
    pub spend: Spend,
    /// The runs that stopped or failed with this as their last edge.
    pub stops: u64,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Grouping {
    Owner,
    Model,
    Agent,
}

impl Index {
    fn entries(&self, selection: &Selection<'_>) -> impl Iterator<Item = &Entry> {
        self.runs
            .iter()
            .chain(&self.pruned)
            .filter(self.test_of(selection))
    }

    pub(crate) fn total(&self, selection: &Selection<'_>) -> Sum {
        let mut total = Sum::default();
        self.entries(selection)
            .for_each(|entry| total.add(entry.run_count, entry.spend));
        total
    }

    pub(crate) fn first_start(&self, selection: &Selection<'_>) -> Option<i64> {
        self.entries(selection).map(|entry| entry.started).min()
    }

    /// A sum from each of these milliseconds, which are in order, up to the next.
    pub(crate) fn over_time(&self, selection: &Selection<'_>, starts: &[i64]) -> Vec<Sum> {
        let mut sums = vec![Sum::default(); starts.len()];
        for entry in self.entries(selection) {
            let begun = starts.partition_point(|start| *start <= entry.started);
            if let Some(at) = begun.checked_sub(1) {
                sums[at].add(entry.run_count, entry.spend);
            }
        }
        sums
    }

    /// The commonest first.
    pub(crate) fn endings(&self, selection: &Selection<'_>) -> Vec<EndingSum> {
        let mut endings: Vec<EndingSum> = Vec::new();
        for entry in self.entries(selection) {
            let is_same = |known: &&mut EndingSum| {
                known.status == entry.status && known.stop_kind == entry.stop_kind
            };
            match endings.iter_mut().find(is_same) {
                Some(known) => known.run_count += entry.run_count,
                None => endings.push(EndingSum {
                    status: entry.status,
                    stop_kind: entry.stop_kind,
                    run_count: entry.run_count,
                }),
            }
        }
        endings.sort_by_key(|ending| Reverse(ending.run_count));
        endings
    }

    /// The busiest first.
    pub(crate) fn edges(&self, selection: &Selection<'_>) -> Vec<EdgeSum> {
        let mut sums: HashMap<(NameId, NameId), EdgeSum> = HashMap::default();
        for edge in self.entries(selection).flat_map(|entry| &entry.edges) {
            let sum = sums.entry((edge.from, edge.to)).or_insert_with(|| EdgeSum {
                from: self.names.text(edge.from).into(),
                to: self.names.text(edge.to).into(),
                ..EdgeSum::default()
            });
            sum.uses += edge.uses;
            sum.spend += edge.spend;
            sum.stops += u64::from(edge.is_stop);
        }
        let mut sums = Vec::from_iter(sums.into_values());
        sums.sort_by(|a, b| (b.uses, &a.from, &a.to).cmp(&(a.uses, &b.from, &b.to)));
        sums
    }

    /// The dearest first. Runs without an owner are under the empty name.
    pub(crate) fn groups(&self, selection: &Selection<'_>, by: Grouping) -> Vec<(&str, Sum)> {
        let mut sums: HashMap<NameId, Sum> = HashMap::default();
        for entry in self.entries(selection) {
            let parts: &[(NameId, Spend)] = match by {
                Grouping::Owner => &[(entry.owner, entry.spend)],
                Grouping::Model => &entry.by_model,
                Grouping::Agent => &entry.by_agent,
            };
            for &(name, spend) in parts {
                sums.entry(name).or_default().add(entry.run_count, spend);
            }
        }
        let named = sums
            .into_iter()
            .map(|(name, sum)| (self.names.text(name), sum));
        let mut groups: Vec<(&str, Sum)> = named.collect();
        groups.sort_unstable_by_key(|&(name, sum)| {
            (Reverse((sum.spend.cost_usd, sum.spend.calls)), name)
        });
        groups
    }
}
