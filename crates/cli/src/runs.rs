//! `handoff runs`: many stored runs.

use std::path::Path;

use handoff::SetupError;
use handoff::inspect::Cases;
use handoff::store::{Filter, RunStatus, RunSummary, Store, StoreErrorKind};
use serde_json::json;
use unicode_width::UnicodeWidthStr;

use crate::arguments::{Action, Global, Order, RunsArguments};
use crate::terminal::{self, counted, local_time, money, note, out, out_if_read, table};
use crate::{Refusal, costs, input, process};

const COST_COLUMN: usize = 4;
const DEFAULT_LIMIT: u32 = 20;

impl RunsArguments {
    /// Fails on a flag that belongs to another action. `erase --dry-run` must not erase.
    fn check_flags(&self) -> Result<(), SetupError> {
        let flags = [
            (self.follow, "--follow", Action::List, "runs"),
            (self.sort.is_some(), "--sort", Action::List, "runs"),
            (self.cases.is_some(), "--cases", Action::List, "runs"),
            (self.by.is_some(), "--by", Action::Cost, "runs cost"),
            (self.dry_run, "--dry-run", Action::Prune, "runs prune"),
        ];
        match flags
            .into_iter()
            .find(|(is_given, _, action, _)| *is_given && *action != self.action)
        {
            Some((_, flag, _, command)) => Err(SetupError::new(
                format!("only `handoff {command}` takes {flag}"),
                format!("leave out {flag}"),
            )),
            None => Ok(()),
        }
    }
}

pub async fn runs(arguments: RunsArguments, global: &Global) -> Result<(), Refusal> {
    arguments.check_flags()?;
    let store = global.lasting_store().await?;
    let filter = arguments.filter.filter();
    if let Some(path) = &arguments.cases {
        return cases(&store, &filter, arguments.limit, path.as_deref()).await;
    }
    let limit = arguments.limit.unwrap_or(DEFAULT_LIMIT);
    if arguments.follow {
        return follow(&store, &filter, limit, global).await;
    }

    let (json, words) = match arguments.action {
        Action::List => {
            let (runs, which) = match arguments.sort.unwrap_or(Order::Started) {
                Order::Started => (store.runs(&filter, limit).await?, "latest"),
                Order::Cost => (store.runs_by_cost(&filter, limit).await?, "dearest"),
            };
            if runs.len() == limit as usize {
                note(&format!("the {which} {limit}; --limit shows more"));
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
        Action::Cost => match &arguments.by {
            Some(by) => {
                let costs = store.costs_by(&filter, by).await?;
                let words = if arguments.csv {
                    costs::as_csv(&costs, by)
                } else {
                    costs::in_groups(&costs, by)
                };
                (json!(costs), words)
            }
            None => {
                let costs = store.costs(&filter).await?;
                (json!(costs), costs::by_agent_and_edge(&costs))
            }
        },
        Action::Prune => {
            let no_time = || {
                SetupError::new(
                    "`prune` needs to know how far back",
                    "add `--before 30d`, or `--before 0s` for all",
                )
            };
            arguments.filter.before.ok_or_else(no_time)?;
            let (pruned, verb) = if arguments.dry_run {
                (store.prunable(&filter).await?, "would prune")
            } else {
                (store.prune(&filter).await?, "pruned")
            };
            (
                json!({"pruned": pruned, "dry_run": arguments.dry_run}),
                format!("{verb} {}", counted(pruned, "run")),
            )
        }
        Action::Erase => {
            let no_owner = || {
                SetupError::new(
                    "`erase` takes all of one owner's runs, or those with one label",
                    "give --owner, which is `anonymous` for a server with no tokens, and no other filter but one --label",
                )
            };
            let owner = arguments.filter.only_owner().ok_or_else(no_owner)?;
            let erased = match arguments.filter.label.first() {
                Some((name, value)) => store.erase_labelled(owner, name, value).await?,
                None => store.erase(owner).await?,
            };
            (
                json!({"erased": erased}),
                format!(
                    "erased the content of {}, and the labels of any that were pruned",
                    counted(erased, "run")
                ),
            )
        }
    };
    out(&if global.json { json.to_string() } else { words });
    store.close().await;
    Ok(())
}

async fn cases(
    store: &Store,
    filter: &Filter,
    limit: Option<u32>,
    path: Option<&Path>,
) -> Result<(), Refusal> {
    let cases = Cases::of_runs(store, filter, limit.unwrap_or(u32::MAX)).await;
    store.close().await;

    let cases = cases?;
    if cases.count() == 0 {
        let message = "no run that matches is a first turn whose entry had a choice to make";
        return Err(SetupError::new(
            message,
            "widen the filters; `handoff runs` lists what they match",
        )
        .into());
    }
    let count = counted(cases.count() as u64, "case");
    match path.filter(|path| *path != "-") {
        Some(path) => {
            input::write_privately(path, &cases.to_json_lines())?;
            note(&format!("wrote {count} to {}", path.display()));
        }
        None => out(cases.to_json_lines().trim_end()),
    }
    Ok(())
}

/// Goes on until the process is told to end.
async fn follow(
    store: &Store,
    filter: &Filter,
    limit: u32,
    global: &Global,
) -> Result<(), Refusal> {
    let mut signals = process::signals()?;
    // Before the list is read, so that no change falls between the two.
    let mut changes = store.updates(filter).await?;
    let mut runs = store.runs(filter, limit).await?;
    runs.reverse();

    let mut lines = LiveTable::new();
    let mut head = Some(head());
    loop {
        let is_read = if global.json {
            runs.iter().all(|run| out_if_read(&json!(run).to_string()))
        } else if runs.is_empty() && head.is_none() {
            true
        } else {
            out_if_read(&lines.add(&runs, head.take()))
        };
        if !is_read {
            return Ok(());
        }

        runs = tokio::select! {
            _ = signals.recv() => return Ok(()),
            changed = changes.next() => match changed {
                Err(error) if error.kind() == StoreErrorKind::Unavailable => {
                    terminal::error(&error.to_string());
                    Vec::new()
                }
                changed => changed?,
            },
        };
    }
}

/// A table that is printed a few lines at a time. Its columns start as wide as is usual, and only grow.
struct LiveTable {
    /// The widest cell of each column so far.
    widest: Vec<String>,
}

impl LiveTable {
    fn new() -> Self {
        let widths = [36, 16, 9, 19, 9, 28, 0];
        Self {
            widest: widths.map(|width| "-".repeat(width)).into(),
        }
    }

    fn add(&mut self, runs: &[RunSummary], head: Option<Vec<String>>) -> String {
        let mut rows: Vec<Vec<String>> = head.into_iter().chain(runs.iter().map(row)).collect();
        for cells in &rows {
            for (widest, cell) in self.widest.iter_mut().zip(cells) {
                if cell.width() > widest.width() {
                    widest.clone_from(cell);
                }
            }
        }

        rows.insert(0, self.widest.clone());
        let lines = table(&rows, &[COST_COLUMN]);
        lines.split_once('\n').unwrap_or_default().1.into()
    }
}

fn list(runs: &[RunSummary]) -> String {
    let rows: Vec<_> = std::iter::once(head())
        .chain(runs.iter().map(row))
        .collect();
    table(&rows, &[COST_COLUMN])
}

fn head() -> Vec<String> {
    [
        "run", "started", "owner", "status", "cost", "path", "request",
    ]
    .map(Into::into)
    .into()
}

fn row(run: &RunSummary) -> Vec<String> {
    let status = match run.stop_kind() {
        Some(kind) if run.status() != RunStatus::Paused => format!("{} ({kind})", run.status()),
        _ => run.status().to_string(),
    };
    let path = match &run.path()[..] {
        [first, _, _, .., last] => format!("{first} -> … -> {last}"),
        _ => run.path().to_string(),
    };
    let request = match run.is_erased() {
        true => "(erased)".into(),
        false => run.input_preview().chars().take(40).collect(),
    };
    vec![
        run.run_id().into(),
        local_time(run.started()),
        run.owner().unwrap_or("-").into(),
        status,
        money(run.usage()),
        path,
        request,
    ]
}
