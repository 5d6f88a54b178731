//! Plain values that every other layer uses. Nothing here waits, or does any I/O.

pub(crate) mod amount;
pub(crate) mod approval;
pub(crate) mod canceller;
pub(crate) mod content;
pub(crate) mod digest;
pub(crate) mod error;
pub(crate) mod json;
pub(crate) mod key;
pub(crate) mod money;
pub(crate) mod price;
pub(crate) mod references;
pub(crate) mod schema;
pub(crate) mod shortfall;
pub(crate) mod spend;
pub(crate) mod stop;
pub(crate) mod table;
pub(crate) mod tokens;
pub(crate) mod usage;

/// The name of an agent, a pool or an owner, shared wherever it is mentioned.
pub(crate) type Name = std::sync::Arc<str>;

/// The target of every span and event of a run.
pub const TARGET: &str = "handoff";
