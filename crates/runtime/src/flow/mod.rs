//! Decides what comes next: a node's work, and the edge that leaves it.
//!
//! One loop, `Branch::walk`, serves a whole run, a delegate and a composite's child. Whatever reaches outside goes
//! through `effects`. All that is known here of a stored run's past comes from `Effects::lookahead`.
//!
//! Every ending, a cancel too, travels up as a `Stop`, so that each branch hands back its finished work.

mod action;
mod branch;
mod edges;
mod fan_out;
mod guardrails;
mod handoff;
mod history;
mod hosted;
mod learned;
mod position;
mod progress;
mod remote;
mod restate;
mod restore;
mod room;
mod router;
mod sequence;
mod sub_call;
mod summary;
mod turn;
mod walk;

pub(crate) use self::branch::Branch;
pub(crate) use self::sub_call::run_sub_call;
pub(crate) use self::walk::Beginning;
pub use remote::remote_context_name;
