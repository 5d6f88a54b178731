//! Where a branch stands in its run: how deep, in which loop, and what must still follow it.

use handoff_graph::NodeId;

use super::progress::Progress;
use crate::model::ToolSpec;

#[derive(Default)]
pub(crate) struct Position {
    /// The handoffs and open delegations that have led here.
    pub(super) depth: u32,
    /// The pass of the nearest loop, from 1, or else 0.
    pub(super) iteration: u32,
    /// This branch's answer will be the run's, unchanged.
    pub(super) is_last: bool,
    /// The calls that must still be made after this branch has answered.
    pub(super) calls_owed: u64,
    pub(super) loop_exit: Option<LoopExit>,
    /// An agent has taken that exit.
    pub(super) exits_loop: bool,
    pub(super) progress: Progress,
    /// The last node that a chosen handoff reached, where a later turn may go on.
    pub reached: Option<NodeId>,
}

/// The way out of the nearest loop.
#[derive(Clone)]
pub(super) struct LoopExit {
    pub tool: ToolSpec,
    /// The loop has an output already, so an agent may leave without adding one.
    pub has_output: bool,
}

impl Position {
    pub(super) fn first(depth: u32) -> Self {
        Self {
            depth,
            is_last: true,
            ..Self::default()
        }
    }

    /// Where a branch under this one starts: at the same depth, and in the same loop.
    pub(super) fn fork(&self) -> Self {
        Self {
            depth: self.depth,
            iteration: self.iteration,
            calls_owed: self.calls_owed,
            loop_exit: self.loop_exit.clone(),
            ..Self::default()
        }
    }
}
