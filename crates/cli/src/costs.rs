//! What `handoff runs cost` prints.

use handoff::Usage;
use handoff::store::{Costs, GroupBy};
use serde_json::json;

use crate::terminal::{counted, grouped, money, table};

/// A spreadsheet keeps so many digits of a number.
const SPREADSHEET_DIGITS: usize = 15;

fn row(name: String, count: u64, usage: Usage) -> Vec<String> {
    vec![
        name,
        grouped(count),
        grouped(usage.input_tokens()),
        grouped(usage.output_tokens()),
        money(usage),
    ]
}

fn total(costs: &Costs) -> Vec<String> {
    let name = format!("all, in {}", counted(costs.run_count(), "run"));
    row(name, costs.usage().calls(), costs.usage())
}

fn section(name: &str, count: &str, rows: impl Iterator<Item = Vec<String>>) -> String {
    let head = [name, count, "tokens in", "tokens out", "cost"]
        .map(Into::into)
        .to_vec();
    table(
        &Vec::from_iter(std::iter::once(head).chain(rows)),
        &[1, 2, 3, 4],
    )
}

pub fn by_agent_and_edge(costs: &Costs) -> String {
    let agents = costs
        .usage_by_agent()
        .map(|(agent, usage)| row(agent.into(), usage.calls(), usage));
    let edges = costs.edges().iter().map(|edge| {
        let name = format!("{} -> {}", edge.from(), edge.to());
        row(name, edge.uses(), edge.usage())
    });
    let by_agent = section("agent", "calls", agents.chain([total(costs)]));
    if costs.edges().is_empty() {
        return by_agent;
    }
    format!("{by_agent}\n\n{}", section("edge", "uses", edges))
}

fn heading(by: &GroupBy) -> &str {
    match by {
        GroupBy::Owner => "owner",
        GroupBy::Model => "model",
        GroupBy::Agent => "agent",
        GroupBy::Day => "day",
        GroupBy::Label(name) => name,
        _ => "key",
    }
}

pub fn in_groups(costs: &Costs, by: &GroupBy) -> String {
    let groups = costs
        .groups()
        .map(|(key, usage)| row(key.unwrap_or("(none)").into(), usage.calls(), usage));
    section(heading(by), "calls", groups.chain([total(costs)]))
}

/// It has no row for the total, so that a column can be summed.
pub fn as_csv(costs: &Costs, by: &GroupBy) -> String {
    let head = [
        &as_text(heading(by)),
        "calls",
        "input_tokens",
        "output_tokens",
        "cost_usd",
        "estimated",
    ];
    let rows = costs.groups().map(|(key, usage)| {
        [
            as_text(key.unwrap_or_default()),
            usage.calls().to_string(),
            usage.input_tokens().to_string(),
            usage.output_tokens().to_string(),
            json!(usage.cost()).as_str().unwrap_or_default().into(),
            usage.estimated().to_string(),
        ]
    });

    // A spreadsheet that splits at semicolons would otherwise find a formula in the middle of a cell.
    let mut csv = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(Vec::new());
    for row in std::iter::once(head.map(String::from)).chain(rows) {
        // Writing to memory does not fail.
        let _ = csv.write_record(row);
    }
    String::from_utf8_lossy(&csv.into_inner().unwrap_or_default())
        .trim_end()
        .into()
}

/// A spreadsheet runs a cell that starts like a formula, and rewrites `007` as a number, unless an apostrophe comes first.
fn as_text(cell: &str) -> String {
    let is_formula = cell
        .trim_start()
        .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let would_be_rewritten = cell.parse::<f64>().is_ok_and(|number| {
        number.is_finite() && (number.to_string() != cell || cell.len() > SPREADSHEET_DIGITS)
    });
    if is_formula || would_be_rewritten {
        format!("'{cell}")
    } else {
        cell.into()
    }
}
