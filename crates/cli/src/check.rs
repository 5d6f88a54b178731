//! `handoff check`: what a file is, and what a run of it could cost.

use handoff::inspect::{doubts, doubts_by_meaning};
use handoff::providers::PRICES_AS_OF;
use handoff::{Forecast, Topology, Usd};
use serde_json::json;

use crate::Refusal;
use crate::arguments::Setup;
use crate::terminal::{arrows, counted, grouped, inert, labelled, out, show_diagnostics};

const MAX_ROWS: usize = 40;

pub async fn check(
    setup: &Setup,
    text_bytes: u32,
    by_meaning: bool,
    json: bool,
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
    if json {
        let mut report = json!({
            "valid": true,
            "topology": topology.name(),
            "problems": problems,
            "doubts": doubts,
            "forecast": forecast,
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
        out(&inert(&describe(&topology, &forecast).join("\n")));
    }
    Ok(())
}

fn money(cost: Option<Usd>) -> String {
    cost.map_or("unpriced".into(), |cost| cost.to_string())
}

fn describe(topology: &Topology, forecast: &Forecast) -> Vec<String> {
    let (analysis, worst) = (topology.analysis(), forecast.worst_case());
    let mut lines = vec![
        format!("{} is valid", topology.name()),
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
    ];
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
    lines.push(format!(
        "worst case:   {}, {}, {cost}",
        counted(worst.calls(), "call"),
        counted(worst.tokens(), "token")
    ));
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
