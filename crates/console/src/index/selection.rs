//! Finding and sorting runs.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use handoff_runtime::{RunStatus, StopKind};
use serde::Deserialize;

use super::{Entry, Index, NameId};
use crate::typed::Paging;

/// Which runs are meant. Everything that is set must hold.
#[derive(Clone, Default)]
pub(crate) struct Selection<'a> {
    /// Any part of the id.
    pub id: Option<&'a str>,
    pub status: Option<RunStatus>,
    pub stop_kind: Option<StopKind>,
    pub topology: Option<&'a str>,
    /// The empty name finds those with none.
    pub owner: Option<&'a str>,
    pub session: Option<&'a str>,
    pub agent: Option<&'a str>,
    /// The ends of an edge that the run took.
    pub from: Option<&'a str>,
    pub to: Option<&'a str>,
    pub label: Option<(&'a str, &'a str)>,
    /// The milliseconds in which it started.
    pub times: Option<Range<i64>>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Order {
    #[default]
    Newest,
    Oldest,
    Cost,
    Time,
}

impl Order {
    fn compare(self, a: &Entry, b: &Entry) -> Ordering {
        let oldest_first = || (a.started, &a.id).cmp(&(b.started, &b.id));
        let newest_first = || oldest_first().reverse();
        match self {
            Self::Newest => newest_first(),
            Self::Oldest => oldest_first(),
            Self::Cost => b
                .spend
                .cost_usd
                .cmp(&a.spend.cost_usd)
                .then_with(newest_first),
            Self::Time => b.time_ms.cmp(&a.time_ms).then_with(newest_first),
        }
    }
}

/// One page of the runs that match, and how many match in all.
pub(crate) struct Found {
    pub ids: Vec<Arc<str>>,
    pub count: usize,
}

impl Index {
    pub(super) fn test_of<'a>(
        &self,
        wanted: &'a Selection<'_>,
    ) -> impl Fn(&&Entry) -> bool + use<'a> {
        let names = [
            wanted.topology,
            wanted.owner,
            wanted.agent,
            wanted.from,
            wanted.to,
        ];
        let [topology, owner, agent, from, to] = names.map(|name| Some(self.names.find(name?)));
        let label = wanted
            .label
            .map(|(name, value)| (self.names.find(name), value));
        let wanted: &'a Selection<'a> = wanted;
        let fits =
            |wanted: Option<NameId>, name: NameId| wanted.is_none_or(|wanted| wanted == name);

        move |run| {
            let has_edge = || {
                run.edges
                    .iter()
                    .any(|edge| fits(from, edge.from) && fits(to, edge.to))
            };
            let has_label = |label| {
                run.labels
                    .iter()
                    .any(|(name, value)| (*name, &**value) == label)
            };
            wanted
                .times
                .as_ref()
                .is_none_or(|times| times.contains(&run.started))
                && wanted.status.is_none_or(|status| status == run.status)
                && wanted
                    .stop_kind
                    .is_none_or(|kind| Some(kind) == run.stop_kind)
                && fits(topology, run.topology)
                && fits(owner, run.owner)
                && wanted
                    .session
                    .is_none_or(|session| Some(session) == run.session.as_deref())
                && agent.is_none_or(|agent| run.agents.contains(&agent))
                && (from.or(to).is_none() || has_edge())
                && label.is_none_or(has_label)
                && wanted.id.is_none_or(|part| run.id.contains(part))
        }
    }

    pub(crate) fn find(&self, selection: &Selection<'_>, order: Order, paging: Paging) -> Found {
        let mut runs: Vec<&Entry> = self.runs.iter().filter(self.test_of(selection)).collect();
        let count = runs.len();

        let wanted = paging.skipped() + paging.size;
        if wanted < count {
            runs.select_nth_unstable_by(wanted, |a, b| order.compare(a, b));
            runs.truncate(wanted);
        }
        runs.sort_unstable_by(|a, b| order.compare(a, b));
        Found {
            ids: paging
                .of(runs)
                .into_iter()
                .map(|run| run.id.clone())
                .collect(),
            count,
        }
    }

    /// Each that has a stored run, with the id of its latest. The one that ran last comes first.
    pub(crate) fn topologies(&self) -> Vec<(String, Arc<str>)> {
        let mut latest: HashMap<NameId, &Entry> = HashMap::default();
        for run in &self.runs {
            let known = latest.entry(run.topology).or_insert(run);
            if run.started > known.started {
                *known = run;
            }
        }
        let mut latest = Vec::from_iter(latest.into_values());
        latest.sort_by(|a, b| Order::Newest.compare(a, b));

        let named = |run: &Entry| (self.names.text(run.topology).into(), run.id.clone());
        latest.into_iter().map(named).collect()
    }
}
