//! Ready-made tools.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.

mod calculator;

pub use calculator::calculator;
