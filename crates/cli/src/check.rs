//! `handoff check`: what a file is, and what a run of it could cost.

use std::time::Duration;

use handoff::inspect::{doubts, doubts_by_meaning};
use handoff::providers::PRICES_AS_OF;
use handoff::store::{Filter, RunStatus};
use handoff::{Forecast, Topology, Usd};
use serde_json::json;
use tokio::time::timeout;

use crate::Refusal;
use crate::arguments::{Global, Setup};
use crate::terminal::{arrows, counted, grouped, inert, labelled, out, show_diagnostics};

const MAX_ROWS: usize = 40;
/// The usual cost is that of at most so many runs.
const USUAL_OF_RUNS: u32 = 1000;
const STORE_PATIENCE: Duration = Duration::from_secs(3);

pub async fn check(
    setup: &Setup,
    text_bytes: u32,
    by_meaning: bool,
    global: &Global,
) -> Result<(), Refusal> {
    let file = setup.read()?;
    let loaded = file.check(text_bytes)?;
    show_diagnostics(loaded.warnings());
    let problems = json!(loaded.warnings());
    let (topology, forecast) = loaded.into_inner();
    let doubts = if by_meaning {
        doubts_by_meaning(&file.builder()?.into_inner()).await?
    } else {
        doubts(&topology)
    };
    doubts
        .iter()
        .take(MAX_ROWS)
        .for_each(|doubt| labelled("warning", &doubt.to_string()));
    if doubts.len() > MAX_ROWS {
        labelled(
            "warning",
            &format!(
                "and {} more about descriptions, which --json lists",
                doubts.len() - MAX_ROWS
            ),
        );
    }
    let usual = Usual::of(&topology, global).await;
    if global.json {
        let mut report = json!({
            "valid": true,
            "topology": topology.name(),
            "problems": problems,
            "doubts": doubts,
            "forecast": forecast,
            "stored_runs": usual.map(|usual| json!({"run_count": usual.run_count, "usual_cost_usd": usual.median, "p95_cost_usd": usual.p95})),
            "prices_as_of": PRICES_AS_OF,
        });
        report.as_object_mut().into_iter().for_each(|keys| {
            keys.extend(
                json!(topology.analysis())
                    .as_object()
                    .cloned()
                    .unwrap_or_default(),
            )
        });
        out(&report.to_string());
    } else {
        out(&inert(
            &describe(&topology, &forecast, usual.as_ref()).join("\n"),
        ));
    }
    Ok(())
}

fn money(cost: Option<Usd>) -> String {
    cost.map_or("unpriced".into(), |cost| cost.to_string())
}

/// What the latest completed runs of a topology have cost.
struct Usual {
    run_count: usize,
    median: Usd,
    p95: Usd,
}

impl Usual {
    /// Nothing without a store, or a run in it that has a price. A file can be checked whatever becomes of the store.
    async fn of(topology: &Topology, global: &Global) -> Option<Self> {
        let reading = async {
            let Some(store) = global.existing_store().await? else {
                return Ok(Vec::new());
            };
            let completed = Filter::new()
                .topology(topology.name())
                .status(RunStatus::Completed);
            let runs = store.runs(&completed, USUAL_OF_RUNS).await;
            store.close().await;
            runs
        };
        let read = match timeout(STORE_PATIENCE, reading).await {
            Ok(read) => read.map_err(|error| error.to_string()),
            Err(_elapsed) => Err("the store did not answer".into()),
        };
        let runs = read
            .inspect_err(|fault| labelled("warning", &format!("stored runs are left out: {fault}")))
            .ok()?;

        let mut costs: Vec<Usd> = runs.iter().filter_map(|run| run.usage().cost()).collect();
        costs.sort_unstable();
        let percentile = |percent: usize| {
            costs
                .get((costs.len() * percent).div_ceil(100).checked_sub(1)?)
                .copied()
        };
        Some(Self {
            run_count: costs.len(),
            median: percentile(50)?,
            p95: percentile(95)?,
        })
    }
}

/// The figures by which a person chooses a cap.
fn costs(forecast: &Forecast, usual: Option<&Usual>) -> Vec<String> {
    let mut lines = vec![match forecast.cost_cap() {
        Some(cap) => format!("cost cap:     {cap}"),
        None => "cost cap:     none; set `cost` under `limits`".into(),
    }];
    if let Some((full, short)) = forecast
        .smallest_cap()
        .zip(forecast.smallest_cap_for_short_replies())
    {
        lines.push(format!(
            "smallest cap: {full} for the longest path, if every reply reaches its output cap"
        ));
        if short < full {
            lines.push(format!(
                "              {short} if no reply is over 256 tokens"
            ));
        }
        if forecast.cost_cap().is_some_and(|cap| cap < short) {
            lines.push("              so the cap may stop a run with a request of the size below; see --text-bytes".into());
        }
    }
    if let Some(Usual {
        run_count,
        median,
        p95,
    }) = usual
    {
        let runs = counted(*run_count as u64, "completed run");
        lines.push(format!(
            "usual cost:   {median}, and {p95} at the 95th percentile, over {runs}"
        ));
    }
    lines
}

fn describe(topology: &Topology, forecast: &Forecast, usual: Option<&Usual>) -> Vec<String> {
    let analysis = topology.analysis();
    let worst = forecast.worst_case();
    let mut lines = vec![format!("{} is valid", topology.name())];
    lines.extend(costs(forecast, usual));
    lines.extend([
        format!(
            "shape:        {}, with {} and {}",
            analysis.shape(),
            counted(analysis.agent_count() as u64, "agent"),
            counted(analysis.edge_count() as u64, "edge")
        ),
        format!(
            "longest path: {} ({})",
            arrows(analysis.longest_path()),
            counted(analysis.depth().into(), "handoff")
        ),
    ]);
    lines.extend(
        analysis
            .cycles()
            .iter()
            .take(MAX_ROWS)
            .map(|cycle| format!("cycle:        {}", arrows(cycle))),
    );
    lines.push(format!(
        "caps:         depth {}, {}",
        forecast.depth_cap(),
        counted(forecast.call_cap(), "call")
    ));
    lines.push(format!(
        "prices:       as listed on {PRICES_AS_OF}, where a model has no `price`"
    ));
    let cost = worst
        .cost()
        .map_or("cost unknown, since a model has no price".into(), |cost| {
            cost.to_string()
        });
    let calls = counted(worst.calls(), "call");
    if worst.cost().is_some() && worst.cost() == forecast.cost_cap() {
        // The cap ends a run long before its tokens could.
        lines.push(format!("worst case:   {calls}, {cost}, which is the cap"));
    } else {
        lines.push(format!(
            "worst case:   {calls}, {}, {cost}",
            counted(worst.tokens(), "token")
        ));
    }
    lines.push("              with every correction and retry used, in a first turn with no attachment, where".into());
    lines.extend(
        forecast
            .assumptions()
            .iter()
            .map(|assumption| format!("              - {assumption}")),
    );
    let steps = forecast.longest_path();
    if !steps.is_empty() {
        let width = steps
            .iter()
            .map(|step| step.agent().chars().count())
            .max()
            .unwrap_or(0)
            .max(5);
        let row = |agent: &str, input: &str, output: &str, cost: &str| {
            format!("  {agent:width$}  {input:>12}  {output:>10}  {cost}")
        };
        lines.push(
            "\nHow input grows along the longest path, if every reply reaches its output cap:"
                .into(),
        );
        lines.push(row("agent", "input tokens", "output cap", "cost"));
        lines.extend(steps.iter().take(MAX_ROWS).map(|step| {
            row(
                step.agent(),
                &grouped(step.input_tokens()),
                &grouped(step.output_tokens()),
                &money(step.cost()),
            )
        }));
        lines.extend((steps.len() > MAX_ROWS).then(|| {
            format!(
                "  … and {} more, which --json lists",
                steps.len() - MAX_ROWS
            )
        }));
    }
    lines
}
