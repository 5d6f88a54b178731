//! What the index keeps of a run, or of the total of some pruned runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use handoff_inspect::Spend;
use handoff_runtime::internal::store::{SummaryFields, summary_fields};
use handoff_runtime::{RunStatus, RunSummary, StopKind, Usage};
use handoff_store::console::{Spent, Total, Traits};

use super::{NameId, Names};

pub(super) struct Entry {
    /// A total has none, and no session, time or kind of stop.
    pub id: Arc<str>,
    pub run_count: u64,
    pub started: i64,
    pub time_ms: u64,
    pub status: RunStatus,
    pub stop_kind: Option<StopKind>,
    pub topology: NameId,
    /// The empty name stands for none.
    pub owner: NameId,
    pub session: Option<Box<str>>,
    pub labels: Box<[(NameId, Box<str>)]>,
    pub agents: Box<[NameId]>,
    pub spend: Spend,
    pub by_agent: Box<[(NameId, Spend)]>,
    pub by_model: Box<[(NameId, Spend)]>,
    pub edges: Box<[TakenEdge]>,
}

pub(super) struct TakenEdge {
    pub from: NameId,
    pub to: NameId,
    pub uses: u64,
    pub spend: Spend,
    /// The run stopped or failed, and this is the last edge that it took.
    pub is_stop: bool,
}

impl Entry {
    pub(super) fn of_run(run: &RunSummary, names: &mut Names) -> Self {
        let run = summary_fields(run);
        let total = Total {
            traits: Traits::of(run),
            spent: Spent::of(run),
        };
        let mut entry = Self {
            id: run.run_id.as_str().into(),
            time_ms: run.time_ms,
            stop_kind: run.stop_kind,
            session: run.session.as_deref().map(Into::into),
            ..Self::of_total(&total, names)
        };
        if matches!(run.status, RunStatus::Stopped | RunStatus::Failed)
            && let Some(last) = last_edge(run)
        {
            entry.edges[last].is_stop = true;
        }
        entry
    }

    pub(super) fn of_total(Total { traits, spent }: &Total, names: &mut Names) -> Self {
        let by_model = parts(&spent.usage_by_model, names);
        let mut spend = Spend::from(spent.usage);
        if spend.unpriced {
            spend.cost_usd = by_model.iter().map(|(_, part)| part.cost_usd).sum();
        }

        let edges = spent.edges.iter().map(|edge| TakenEdge {
            from: names.add(edge.from()),
            to: names.add(edge.to()),
            uses: edge.uses(),
            spend: edge.usage().into(),
            is_stop: false,
        });
        let edges = edges.collect();
        let labels = traits.labels.iter();
        Self {
            id: Arc::default(),
            run_count: spent.run_count,
            started: traits.started,
            time_ms: 0,
            status: traits.status,
            stop_kind: None,
            topology: names.add(&traits.topology),
            owner: names.add(traits.owner.as_deref().unwrap_or_default()),
            session: None,
            labels: labels
                .map(|(name, value)| (names.add(name), value.as_str().into()))
                .collect(),
            agents: traits.agents.iter().map(|agent| names.add(agent)).collect(),
            spend,
            by_agent: parts(&spent.usage_by_agent, names),
            by_model,
            edges,
        }
    }
}

fn parts(usages: &BTreeMap<String, Usage>, names: &mut Names) -> Box<[(NameId, Spend)]> {
    let usages = usages.iter();
    usages
        .map(|(name, usage)| (names.add(name), Spend::from(*usage)))
        .collect()
}

/// The position among its edges of that into the latest agent which has one, from the latest agent that leads there.
fn last_edge(run: &SummaryFields) -> Option<usize> {
    let path: Vec<&str> = run.path.iter().map(|agent| &**agent).collect();
    let is_target = |agent: &&str| run.edges.iter().any(|edge| edge.to() == *agent);
    let target = path.iter().rposition(is_target)?;

    let mut earlier = path[..target].iter().rev();
    earlier.find_map(|source| {
        let mut edges = run.edges.iter();
        edges.position(|edge| edge.from() == *source && edge.to() == path[target])
    })
}
