//! The topology file: a thin layer over the builders, with errors that point at a line.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.

mod agents;
mod calls;
mod composites;
mod conform;
mod diagnostic;
mod expand;
mod file;
mod format;
mod import;
mod limits;
#[cfg_attr(not(feature = "mcp"), path = "mcp_off.rs")]
mod mcp;
mod mcp_block;
mod models;
mod moment;
mod origin;
mod prompts;
mod skills;
mod tools;
mod tree;

pub use diagnostic::{Diagnostic, FileError};
pub use file::{Loaded, TopologyFile};
#[doc(hidden)]
pub use file::{check_draft, commands};
pub use format::json_schema;
#[doc(hidden)]
pub use moment::parse_moment;
