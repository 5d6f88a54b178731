//! Routing measured and learned, changes tried on stored runs, descriptions checked, topologies drawn, and stored runs as a tree or a page.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.

mod cases;
mod compare;
mod comparison;
mod coverage;
mod drawing;
mod eval;
mod learn;
mod lines;
mod lint;
mod page;
mod score;
mod spend;
mod stored_cases;
mod tree;
mod words;

pub use cases::Cases;
pub use compare::Compare;
pub use comparison::{ChangedRun, Comparison};
pub use drawing::topology_svg;
pub use eval::Eval;
pub use learn::{Learn, LearnError, Learning};
pub use lint::{Doubt, doubts, doubts_by_meaning};
pub use page::run_html;
pub use score::Evaluation;
pub use tree::run_tree;
#[doc(hidden)]
pub use {
    handoff_runtime::internal::shared::shell_word,
    learn::has_learned_router,
    lines::{MAX_FAULTS, json_lines, refuse_lines},
    spend::{Spend, spend_csv},
    words::{brief, grouped, login},
};

/// What the console's pages are made with.
#[doc(hidden)]
pub mod pages {
    pub use crate::drawing::{Traffic, path_svg, traffic_svg};
    pub use crate::page::{BEFORE_DOTS, environment, segment, shown, style};
}
