//! What a skill, an MCP server and a node's entry for a tool can each say of its calls.

use handoff_graph::{Place, Problem, place};
use handoff_runtime::internal::config::arguments_of;
use handoff_runtime::{ToolConfig, Usd};
use indexmap::IndexMap;
use serde_json::Value;

use crate::conform::folded;
use crate::format::{self, Approval, ToolEntry};
use crate::limits::{Maybe, amount};

#[derive(Default)]
pub(crate) struct CallSettings<'a> {
    pub approval: Option<&'a Approval>,
    pub cost: Option<Usd>,
    pub ordered: Option<bool>,
    pub bind: Option<&'a IndexMap<String, Value>>,
}

impl<'a> CallSettings<'a> {
    pub(crate) fn of_entry(
        entry: &'a ToolEntry,
        here: &Place,
        problems: &mut Vec<Problem>,
    ) -> Self {
        match entry {
            ToolEntry::Name(_) => Self::default(),
            ToolEntry::Full(tool) => Self {
                approval: tool.approval.as_ref(),
                cost: amount(tool.cost.as_ref(), here.at("cost"), problems),
                ordered: tool.ordered,
                bind: Some(&tool.bind),
            },
        }
    }

    pub(crate) fn of_server(
        name: &str,
        entry: &'a format::McpServer,
        problems: &mut Vec<Problem>,
    ) -> Self {
        Self {
            approval: entry.approval.as_ref(),
            cost: amount(
                entry.cost.as_ref(),
                place(["mcp_servers", name, "cost"]),
                problems,
            ),
            ordered: entry.ordered,
            bind: Some(&entry.bind),
        }
    }

    /// An argument is bound on those of the tools that have it, also as `customerId` for `customer_id`.
    pub(crate) fn on(&self, mut tools: Vec<ToolConfig>) -> Vec<ToolConfig> {
        for (name, value) in self.bind.into_iter().flatten() {
            let spellings_in = |tool: &ToolConfig| {
                let mut names = arguments_of(tool);
                names.retain(|known| folded(known) == folded(name));
                names
            };
            // It is then bound on all, for the topology's check to report.
            let is_misspelt = tools.iter().all(|tool| spellings_in(tool).is_empty());
            for tool in &mut tools {
                let spellings = if is_misspelt {
                    vec![name.clone()]
                } else {
                    spellings_in(tool)
                };
                for spelling in spellings {
                    *tool = tool.clone().bind(&spelling, value.clone());
                }
            }
        }
        let set = |tool| {
            Approval::on(
                self.approval,
                tool,
                ToolConfig::approval,
                ToolConfig::approval_template,
            )
            .maybe(self.cost, ToolConfig::cost)
            .maybe(self.ordered, ToolConfig::ordered)
        };
        tools.into_iter().map(set).collect()
    }
}
