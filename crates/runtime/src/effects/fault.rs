//! What can be wrong with a model's reply, and the stop for a model that will not mend it.

use handoff_graph::NodeId;

use super::branch::Branch;
use super::offer::Offer;
use crate::base::stop::{Stop, StopKind};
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
}

impl Branch {
    pub(super) fn circling(&self, next: NodeId) -> Stop {
        let cycle = self
            .progress
            .cycle(self.run.plan.graph(), next)
            .unwrap_or_default();
        Stop::new(
            StopKind::NoProgress,
            format!(
                "the agents kept going round {cycle} with nothing new; make their descriptions say who owns such a request"
            ),
        )
    }

    pub(super) fn incorrigible(&self, fault: &Fault, offer: &Offer) -> Stop {
        let words = match fault {
            Fault::Circle(next) => return self.circling(*next),
            Fault::Empty => "kept replying with nothing; try another model".into(),
            Fault::NoHandoff => {
                "must hand off, and kept answering instead; use a model that calls tools well, or `router: embedding`"
                    .into()
            }
            Fault::NoToolCall => {
                "must call a tool, and kept answering instead; use a model that calls tools well".into()
            }
            Fault::BadOutput => {
                "kept giving output that does not meet its schema; simplify the schema, or use a stronger model".into()
            }
            Fault::BadArguments => {
                "kept calling with arguments that do not meet the schema; simplify it, or use a stronger model".into()
            }
            Fault::NotOffered if offer.withholds(Withheld::Depth) => {
                format!(
                    "kept trying to hand off at the `depth` cap of {}; raise the cap, or tell it when to answer",
                    self.bounds.depth_cap.0
                )
            }
            Fault::NotOffered => {
                "kept calling a tool or an edge that is not on offer; check that its instructions name only what it has"
                    .into()
            }
            Fault::Rejected => "kept asking for handoffs that were rejected; tell it what to do instead".into(),
            Fault::Repeat(tool) => format!(
                "kept calling `{}` with the same arguments and result; if it is polling, raise the `repeats` limit",
                tool.name()
            ),
        };
        Stop::new(
            StopKind::NoProgress,
            format!("`{}` {words}", self.visit.agent),
        )
    }
}
