//! The graph of agents: names, descriptions, edges, validation, analysis and drawing.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.
//! It does no I/O, and is generic over what a node and an edge carry.

mod analysis;
mod build;
mod draw;
mod graph;
mod outline;
mod problem;

pub use analysis::{Analysis, Shape};
pub use problem::{Problem, Severity};
#[doc(hidden)]
pub use {
    analysis::arrows,
    build::{EdgeDraft, MAX_NESTING, NodeDraft, build, cycle_among},
    graph::{Edge, EdgeId, EdgeKind, Graph, Node, NodeId},
    outline::{Outline, OutlineNode},
    problem::{Place, nearest, place, problem_place, suggest},
};
