//! Taking up a branch where it stood when the run's topology changed.

use std::ops::ControlFlow::{self, Break, Continue};

use super::Branch;
use super::walk::Arrival;
use crate::base::stop::Stop;
use crate::conversation::outputs::Output;
use crate::effects::{RestoredTo, restore_rounds, restore_visits};

/// For a branch that is about to begin at `arrival`: the visit that was under way, or its answer if it had one.
pub(super) fn take_up_branch(
    branch: &mut Branch<'_>,
    arrival: Arrival,
) -> Result<ControlFlow<Option<Output>, Arrival>, Stop> {
    let graph = branch.plan.graph();
    let Some(restored) = restore_visits(branch.evaluator(), &graph.node(arrival.node).name)? else {
        return Ok(Continue(arrival));
    };
    let position = &mut branch.position;
    position.depth = restored.depth.unwrap_or(position.depth);
    position.reached = restored.reached.and_then(|agent| graph.find(&agent));

    let node_of = |agent: &str| graph.find(agent).unwrap_or(arrival.node);
    Ok(match restored.standing {
        RestoredTo::FirstVisit(agent) if node_of(&agent) == arrival.node => Continue(arrival),
        RestoredTo::FirstVisit(agent) => Continue(Arrival::at(node_of(&agent))),
        RestoredTo::LaterVisit {
            agent,
            shown,
            payload,
        } => Continue(Arrival {
            shown,
            payload,
            ..Arrival::at(node_of(&agent))
        }),
        RestoredTo::End { answer, exits_loop } => {
            position.exits_loop = exits_loop;
            Break(answer)
        }
    })
}

/// Adds the rounds that a visit had finished to what it is shown.
pub(super) fn take_up_turn(branch: &mut Branch<'_>, arrival: &mut Arrival) -> Result<(), Stop> {
    let is_agent = branch.plan.graph().node(arrival.node).data.is_agent();
    if let Some(exits_loop) = restore_rounds(branch.evaluator(), is_agent)? {
        branch.position.exits_loop = exits_loop;
        arrival.shown = Some(branch.conversation.seen());
    }
    Ok(())
}
