//! What many runs used, pruned ones too: in all, by agent, by edge and in groups.

use std::collections::BTreeMap;

use handoff_runtime::internal::store::{SummaryFields, add_edge_use, summary_fields};
use handoff_runtime::{EdgeUse, StoreError, Usage};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize, Serializer};

use crate::listing::Pages;
use crate::totals::{Traits, for_each_total};
use crate::{Filter, Store};

/// What [`Store::costs_by`] makes its groups of.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupBy {
    /// Who a run is for.
    Owner,
    /// The model that was called, as `provider:model`.
    Model,
    /// The agent that called.
    Agent,
    /// The day on which a run started in this machine's time zone, as `2026-12-01`.
    Day,
    /// The value of the label of this name.
    Label(String),
}

/// What some runs used. It serialises to what `handoff runs cost --json` prints.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Costs {
    #[serde(flatten)]
    spent: Spent,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_list")]
    groups: Option<Groups>,
}

type Groups = BTreeMap<Option<String>, Usage>;

fn as_list<S: Serializer>(groups: &Option<Groups>, serializer: S) -> Result<S::Ok, S::Error> {
    let listed = |(key, usage)| serde_json::json!({"key": key, "usage": usage});
    serializer.collect_seq(groups.iter().flatten().map(listed))
}

/// The sums over some runs. It is also the stored form of those of pruned ones.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[allow(missing_docs, reason = "`Costs` documents them")]
pub struct Spent {
    pub run_count: u64,
    pub usage: Usage,
    pub usage_by_agent: BTreeMap<String, Usage>,
    /// A run of version 1 of the store that has been erased is under the empty name.
    pub usage_by_model: BTreeMap<String, Usage>,
    pub edges: Vec<EdgeUse>,
}

impl Spent {
    /// Those of one run.
    pub fn of(run: &SummaryFields) -> Self {
        let mut usage_by_model = run.usage_by_model.clone();
        if usage_by_model.is_empty() && run.usage.calls() > 0 {
            usage_by_model.insert(String::new(), run.usage);
        }
        Self {
            run_count: 1,
            usage: run.usage,
            usage_by_agent: run.usage_by_agent.clone().into_iter().collect(),
            usage_by_model,
            edges: run.edges.clone(),
        }
    }

    pub(crate) fn add(&mut self, more: &Self) {
        self.run_count += more.run_count;
        self.usage += more.usage;
        for (agent, usage) in &more.usage_by_agent {
            *self.usage_by_agent.entry(agent.clone()).or_default() += *usage;
        }
        for (model, usage) in &more.usage_by_model {
            *self.usage_by_model.entry(model.clone()).or_default() += *usage;
        }
        for edge in &more.edges {
            add_edge_use(&mut self.edges, edge);
        }
    }
}

impl GroupBy {
    /// What runs with these traits add to each group.
    fn shares(&self, traits: &Traits, spent: &Spent) -> Vec<(Option<String>, Usage)> {
        let parts = |parts: &BTreeMap<String, Usage>| {
            let named = |(name, usage): (&String, &Usage)| {
                ((!name.is_empty()).then(|| name.clone()), *usage)
            };
            parts.iter().map(named).collect()
        };
        let key = match self {
            Self::Model => return parts(&spent.usage_by_model),
            Self::Agent => return parts(&spent.usage_by_agent),
            Self::Owner => traits.owner.clone(),
            Self::Label(name) => traits.labels.get(name).cloned(),
            Self::Day => {
                let started = Timestamp::from_millisecond(traits.started).unwrap_or_default();
                Some(
                    started
                        .to_zoned_datetime(TimeZone::system())
                        .date()
                        .to_string(),
                )
            }
        };
        vec![(key, spent.usage)]
    }
}

impl Costs {
    /// How many runs there are.
    pub fn run_count(&self) -> u64 {
        self.spent.run_count
    }

    /// Everything that they used.
    pub fn usage(&self) -> Usage {
        self.spent.usage
    }

    /// What each agent's own calls used.
    pub fn usage_by_agent(&self) -> impl Iterator<Item = (&str, Usage)> {
        self.spent
            .usage_by_agent
            .iter()
            .map(|(agent, usage)| (&**agent, *usage))
    }

    /// The edges that were taken, in the order of their names.
    pub fn edges(&self) -> &[EdgeUse] {
        &self.spent.edges
    }

    /// The groups of [`Store::costs_by`], in the order of their keys. Runs without an owner or the label have no key.
    pub fn groups(&self) -> impl Iterator<Item = (Option<&str>, Usage)> {
        self.groups
            .iter()
            .flatten()
            .map(|(key, usage)| (key.as_deref(), *usage))
    }

    fn add(&mut self, by: Option<&GroupBy>, traits: &Traits, spent: &Spent) {
        self.spent.add(spent);
        if let (Some(by), Some(groups)) = (by, &mut self.groups) {
            for (key, usage) in by.shares(traits, spent) {
                *groups.entry(key).or_default() += usage;
            }
        }
    }
}

pub(crate) async fn add_up(
    store: &Store,
    filter: &Filter,
    by: Option<&GroupBy>,
) -> Result<Costs, StoreError> {
    let mut costs = Costs {
        spent: Spent::default(),
        groups: by.map(|_| Groups::new()),
    };

    // Totals first: a run that is pruned meanwhile is then missed for once, and never counted twice.
    for_each_total(store, filter, |total| {
        costs.add(by, &total.traits, &total.spent)
    })
    .await?;

    let mut pages = Pages::of(store, filter);
    while let Some(page) = pages.next().await? {
        for run in &page {
            let run = summary_fields(run);
            costs.add(by, &Traits::of(run), &Spent::of(run));
        }
    }
    Ok(costs)
}
