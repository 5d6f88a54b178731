//! Drawings of topologies, and stored runs as a tree or a page.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.

mod layout;
mod page;
mod svg;
mod tree;
mod words;

pub use page::run_html;
pub use svg::topology_svg;
pub use tree::run_tree;
