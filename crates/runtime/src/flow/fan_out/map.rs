//! A map: its list, and its one child for each item of that.

use std::sync::Arc;

use handoff_graph::NodeId;
use serde_json::Value;

use super::{FanOut, output};
use crate::base::Name;
use crate::base::stop::{Scope, Stop, StopKind};
use crate::conversation::Item;
use crate::conversation::outputs::Output;
use crate::conversation::transcript::Entry;
use crate::flow::Branch;
use crate::team::topology::{MapRules, members};
use crate::team::vars::type_of;

pub(in crate::flow) async fn run_map(
    branch: &mut Branch<'_>,
    id: NodeId,
    rules: &MapRules,
    given: &[Entry],
) -> Result<Output, Stop> {
    let over = branch.evaluator().value(&rules.over, "over").await?;
    let list = as_list(over, branch.agent())?;
    if list.len() > rules.max_items as usize {
        return Err(too_long(branch.agent(), list.len(), rules));
    }

    let children = members(branch.plan.graph(), id).cycle().take(list.len());
    let items = list.into_iter().enumerate().map(|(index, value)| {
        Arc::new(Item {
            value: Arc::new(value),
            index,
        })
    });
    let fan_out = FanOut {
        items: items.collect(),
        ..FanOut::new(branch, id, rules.fan, given, children.collect())
    };
    let outputs = fan_out.run().await?;
    Ok(output::of_map(branch, outputs))
}

fn as_list(over: Value, map: &str) -> Result<Vec<Value>, Stop> {
    let help = match over {
        Value::Array(list) => return Ok(list),
        Value::String(ref text) if text.trim().is_empty() => {
            "it is empty, as is the output of a step that has failed or not run; guard it with `when`"
        }
        Value::String(ref text) => match serde_json::from_str(text) {
            Ok(Value::Array(list)) => return Ok(list),
            Ok(_) => "use `fromjson`, and name the field that holds the list",
            Err(_) => {
                "give the agent that writes it an `output_schema`, or use `fromjson`, `fromcsv` or `lines`"
            }
        },
        Value::Object(_) => "name the field that holds the list",
        _ => "check that what it names has been set",
    };
    let message = format!(
        "the `over` of `{map}` is {}, and must be a list; {help}",
        type_of(&over)
    );
    Err(Stop::new(StopKind::Topology, message))
}

fn too_long(map: &Name, items: usize, rules: &MapRules) -> Stop {
    let message = format!(
        "the list of `{map}` has {items} items, and its `max_items` is {}, so none has begun; raise that, or shorten the list",
        rules.max_items
    );
    Stop::new(StopKind::Iterations, message).of(Scope::Agent(map.clone()))
}
