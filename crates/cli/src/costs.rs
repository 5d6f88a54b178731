//! What `handoff runs cost` prints.

use handoff::Usage;
use handoff::store::{Costs, GroupBy};
use handoff_inspect::spend_csv;

use crate::terminal::{counted, grouped, money, table};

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

pub fn as_csv(costs: &Costs, by: &GroupBy) -> String {
    let groups = costs.groups();
    let groups = groups.map(|(key, usage)| (key.unwrap_or_default(), usage.into()));
    spend_csv(heading(by), groups).trim_end().into()
}
