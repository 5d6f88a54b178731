//! What can be wrong with a model's reply, and the stop for a model that will not mend it.

use handoff_graph::NodeId;

use crate::base::stop::{Stop, StopKind};
use crate::flow::Branch;
use crate::flow::edges::Offer;
use crate::model::ToolSpec;
use crate::plan::CORRECTIONS;
use crate::report::Withheld;

/// What was wrong with a reply.
#[derive(Clone)]
pub(super) enum Fault {
    Empty,
    NoHandoff,
    NoToolCall,
    BadOutput,
    BadArguments,
    NotOffered,
    Rejected,
    Repeat(ToolSpec),
    /// Going on to this node would be another idle lap.
    Circle(NodeId),
}

impl Fault {
    pub(super) fn as_str(&self) -> &'static str {
        match self {
            Self::Empty => "empty_reply",
            Self::NoHandoff => "no_handoff",
            Self::NoToolCall => "no_tool_call",
            Self::BadOutput => "bad_output",
            Self::BadArguments => "bad_arguments",
            Self::NotOffered => "not_offered",
            Self::Rejected => "rejected",
            Self::Repeat(_) => "repeat",
            Self::Circle(_) => "ping_pong",
        }
    }

    /// A model that goes in circles has had its tries already, so it gets one warning.
    pub(super) fn corrections(&self) -> u32 {
        if matches!(self, Self::Repeat(_) | Self::Circle(_)) {
            CORRECTIONS
        } else {
            1
        }
    }

    /// The stop for an agent whose model has had its corrections, and has made this fault again.
    pub(super) fn final_stop(&self, branch: &Branch<'_>, offer: &Offer) -> Stop {
        let (what, advice) = match self {
            Self::Circle(next) => return branch.circling_stop(*next),
            Self::Empty => ("kept replying with nothing", "try another model"),
            Self::NoHandoff => (
                "must hand off, and kept answering instead",
                "use a model that calls tools well, or `router: embedding`",
            ),
            Self::NoToolCall => (
                "must call a tool, and kept answering instead",
                "use a model that calls tools well",
            ),
            Self::BadOutput => (
                "kept giving output that does not meet its schema",
                "simplify the schema, or use a stronger model",
            ),
            Self::BadArguments => (
                "kept calling with arguments that do not meet the schema",
                "simplify it, or use a stronger model",
            ),
            Self::NotOffered if offer.withholds(Withheld::Depth) => (
                &*format!(
                    "kept trying to hand off at the `depth` cap of {}",
                    branch.effects.depth_cap().depth
                ),
                "raise the cap, or tell it when to answer",
            ),
            Self::NotOffered => (
                "kept calling a tool or an edge that is not on offer",
                "check that its instructions name only what it has",
            ),
            Self::Rejected => (
                "kept asking for handoffs that were rejected",
                "tell it what to do instead",
            ),
            Self::Repeat(tool) => (
                &*format!(
                    "kept calling `{}` with the same arguments and result",
                    tool.name()
                ),
                "if it is polling, raise the `repeats` limit",
            ),
        };
        let message = format!("`{}` {what}; {advice}", branch.agent());
        Stop::new(StopKind::NoProgress, message)
    }
}
