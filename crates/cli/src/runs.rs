//! `handoff runs`: many stored runs.

use handoff::store::{Costs, Filter, RunStatus, RunSummary};
use handoff::{SetupError, Usage};
use serde_json::json;

use crate::Refusal;
use crate::arguments::{Action, Global, RunsArguments, State};
use crate::terminal::{counted, grouped, money, note, out, table};

impl RunsArguments {
    fn filter(&self) -> Filter {
        let state = self.status.map(|state| match state {
            State::Queued => RunStatus::Queued,
            State::Running => RunStatus::Running,
            State::Interrupted => RunStatus::Interrupted,
            State::Paused => RunStatus::Paused,
            State::Stopped => RunStatus::Stopped,
            State::Failed => RunStatus::Failed,
            State::Completed => RunStatus::Completed,
        });
        let mut filter = state.into_iter().fold(Filter::new(), Filter::status);
        filter = self
            .label
            .iter()
            .fold(filter, |filter, (name, value)| filter.label(name, value));
        filter = self
            .agent
            .iter()
            .fold(filter, |filter, agent| filter.agent(agent));
        filter = self
            .owner
            .as_deref()
            .into_iter()
            .fold(filter, Filter::owner);
        filter = self
            .session
            .as_deref()
            .into_iter()
            .fold(filter, Filter::session);
        filter = self
            .topology
            .as_deref()
            .into_iter()
            .fold(filter, Filter::topology);
        self.before.into_iter().fold(
            self.since.into_iter().fold(filter, Filter::since),
            Filter::before,
        )
    }

    /// The owner to erase, if that is all that was given.
    fn only_owner(&self) -> Option<&str> {
        let has_more = self.status.is_some()
            || self.session.is_some()
            || self.topology.is_some()
            || self.since.is_some();
        let has_more =
            has_more || self.before.is_some() || !self.agent.is_empty() || !self.label.is_empty();
        self.owner
            .as_deref()
            .filter(|owner| !has_more && !owner.is_empty())
    }
}

pub async fn runs(arguments: RunsArguments, global: &Global) -> Result<(), Refusal> {
    let (store, filter) = (global.lasting_store().await?, arguments.filter());
    let (json, words) = match arguments.action {
        Action::List => {
            let runs = store.runs(&filter, arguments.limit).await?;
            if runs.len() == arguments.limit as usize {
                note(&format!(
                    "the latest {}; --limit shows more",
                    arguments.limit
                ));
            }
            (
                json!({"runs": runs}),
                if runs.is_empty() {
                    "no run matches".into()
                } else {
                    list(&runs)
                },
            )
        }
        Action::Cost => {
            let costs = store.costs(&filter).await?;
            (json!(costs), breakdown(&costs))
        }
        Action::Prune => {
            let no_time = || {
                SetupError::new(
                    "`prune` needs to know how far back",
                    "add `--before 30d`, or `--before 0s` for all",
                )
            };
            arguments.before.ok_or_else(no_time)?;
            let pruned = store.prune(&filter).await?;
            (
                json!({"pruned": pruned}),
                format!("pruned {}", counted(pruned, "run")),
            )
        }
        Action::Erase => {
            let no_owner = || {
                SetupError::new(
                    "`erase` takes all of one owner's runs",
                    "give --owner, and no other filter",
                )
            };
            let erased = store
                .erase(arguments.only_owner().ok_or_else(no_owner)?)
                .await?;
            (
                json!({"erased": erased}),
                format!("erased the content of {}", counted(erased, "run")),
            )
        }
    };
    out(&if global.json { json.to_string() } else { words });
    store.close().await;
    Ok(())
}

fn list(runs: &[RunSummary]) -> String {
    let row = |run: &RunSummary| {
        let started = jiff::Timestamp::try_from(run.started())
            .unwrap_or_default()
            .to_zoned_datetime(jiff::tz::TimeZone::system());
        let path = match &run.path()[..] {
            [first, _, _, .., last] => format!("{first} -> … -> {last}"),
            _ => run.path().to_string(),
        };
        let stop = run
            .stop_kind()
            .filter(|_| run.status() != RunStatus::Paused)
            .map(|kind| format!(" ({kind})"));
        vec![
            run.run_id().into(),
            started.strftime("%Y-%m-%d %H:%M").to_string(),
            format!("{}{}", run.status(), stop.unwrap_or_default()),
            money(run.usage()),
            path,
            if run.is_erased() {
                "(erased)".into()
            } else {
                run.input_preview().chars().take(40).collect()
            },
        ]
    };
    let head = ["run", "started", "status", "cost", "path", "request"]
        .map(Into::into)
        .to_vec();
    table(
        &Vec::from_iter(std::iter::once(head).chain(runs.iter().map(row))),
        &[3],
    )
}

fn breakdown(costs: &Costs) -> String {
    let row = |name: String, count: u64, usage: Usage| {
        vec![
            name,
            grouped(count),
            grouped(usage.input_tokens()),
            grouped(usage.output_tokens()),
            money(usage),
        ]
    };
    let section = |name: &str, count: &str, rows: Vec<Vec<String>>| {
        let head = [name, count, "tokens in", "tokens out", "cost"]
            .map(Into::into)
            .to_vec();
        table(&[vec![head], rows].concat(), &[1, 2, 3, 4])
    };
    let agents = costs
        .usage_by_agent()
        .map(|(agent, usage)| row(agent.into(), usage.calls(), usage));
    let total = row(
        format!("all, in {}", counted(costs.run_count(), "run")),
        costs.usage().calls(),
        costs.usage(),
    );
    let edges = costs.edges().iter().map(|edge| {
        row(
            format!("{} -> {}", edge.from(), edge.to()),
            edge.uses(),
            edge.usage(),
        )
    });
    format!(
        "{}\n\n{}",
        section("agent", "calls", agents.chain([total]).collect()),
        section("edge", "uses", edges.collect())
    )
}
