//! What a panel, an orchestrator and a map make of their children's outputs.

use handoff_graph::NodeId;
use serde_json::Value;

use super::Child;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::outputs::Output;
use crate::flow::Branch;

/// A JSON object with each child's, under its name.
pub(super) fn of_panel(
    branch: &Branch<'_>,
    children: &[Child<'_>],
    outputs: Vec<Option<Output>>,
) -> Output {
    let graph = branch.plan.graph();
    let names = children.iter().map(|(edge, _)| &*graph.node(edge.to).name);
    Output::json(
        branch.agent().clone(),
        names.zip(as_json(outputs)).collect(),
    )
}

/// A JSON list with each item's.
pub(super) fn of_map(branch: &Branch<'_>, outputs: Vec<Option<Output>>) -> Output {
    Output::json(branch.agent().clone(), as_json(outputs).collect())
}

fn as_json(outputs: Vec<Option<Output>>) -> impl Iterator<Item = Value> {
    outputs
        .into_iter()
        .map(|output| output.map_or(Value::Null, Output::into_json))
}

/// That of the last step which ran and which no other that ran has built on.
pub(super) fn of_orchestrator(
    branch: &Branch<'_>,
    id: NodeId,
    steps: &[Child<'_>],
    mut outputs: Vec<Option<Output>>,
) -> Result<Option<Output>, Stop> {
    let has_run: Vec<bool> = outputs.iter().map(Option::is_some).collect();
    for ((_, step), _) in steps.iter().zip(has_run).filter(|(_, has_run)| *has_run) {
        for &built_on in &step.needs {
            outputs[built_on] = None;
        }
    }
    if let Some(last) = outputs.into_iter().flatten().next_back() {
        return Ok(Some(last));
    }

    let node = branch.plan.graph().node(id);
    if node.data.output.is_some() {
        return Ok(Some(Output::text(node.name.clone(), "")));
    }
    if branch.position.exits_loop {
        return Ok(None);
    }
    let message = format!(
        "every step of `{}` was skipped, so it has no output; give it an `output` template, or a step without `when`",
        node.name
    );
    Err(Stop::new(StopKind::NoProgress, message))
}
