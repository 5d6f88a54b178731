//! The flags that say which stored runs are meant.

use std::time::SystemTime;

use clap::{Args, ValueEnum};
use handoff::store::{Filter, RunStatus};
use handoff_config::parse_moment;

use crate::values::pair;

#[derive(Args)]
pub struct FilterFlags {
    /// Only runs that stand so
    #[arg(long, value_enum, ignore_case = true)]
    pub status: Option<State>,
    /// Only runs in which this agent had control
    #[arg(long, value_name = "NAME")]
    pub agent: Vec<String>,
    /// Only this owner's runs
    #[arg(long, value_name = "NAME")]
    pub owner: Option<String>,
    /// Only the turns of this session
    #[arg(long, value_name = "NAME")]
    pub session: Option<String>,
    /// Only runs of the topology of this name
    #[arg(long, value_name = "NAME")]
    pub topology: Option<String>,
    /// Only runs with this label
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub label: Vec<(String, String)>,
    /// Only runs that started since then: today, yesterday, a time ago such as 2h, a date, or a date and a time
    #[arg(long, value_name = "WHEN", value_parser = parse_moment)]
    pub since: Option<SystemTime>,
    /// Only runs that started before then
    #[arg(long, value_name = "WHEN", value_parser = parse_moment)]
    pub before: Option<SystemTime>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum State {
    Queued,
    Running,
    Interrupted,
    Paused,
    Stopped,
    Failed,
    Completed,
}

impl FilterFlags {
    pub fn filter(&self) -> Filter {
        let state = self.status.map(|state| match state {
            State::Queued => RunStatus::Queued,
            State::Running => RunStatus::Running,
            State::Interrupted => RunStatus::Interrupted,
            State::Paused => RunStatus::Paused,
            State::Stopped => RunStatus::Stopped,
            State::Failed => RunStatus::Failed,
            State::Completed => RunStatus::Completed,
        });

        let mut filter = Filter::new();
        if let Some(state) = state {
            filter = filter.status(state);
        }
        for (name, value) in &self.label {
            filter = filter.label(name, value);
        }
        for agent in &self.agent {
            filter = filter.agent(agent);
        }
        if let Some(owner) = &self.owner {
            filter = filter.owner(owner);
        }
        if let Some(session) = &self.session {
            filter = filter.session(session);
        }
        if let Some(topology) = &self.topology {
            filter = filter.topology(topology);
        }
        if let Some(since) = self.since {
            filter = filter.since(since);
        }
        if let Some(before) = self.before {
            filter = filter.before(before);
        }
        filter
    }

    /// The owner to erase, if no more was given than that and one label.
    pub fn only_owner(&self) -> Option<&str> {
        let has_more = self.status.is_some()
            || self.session.is_some()
            || self.topology.is_some()
            || self.since.is_some();
        let has_more =
            has_more || self.before.is_some() || !self.agent.is_empty() || self.label.len() > 1;
        self.owner
            .as_deref()
            .filter(|owner| !has_more && !owner.is_empty())
    }
}
