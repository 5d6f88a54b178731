//! What users declare: agents, edges, tools, templates and patterns, and the checks on them.

pub(crate) mod answer;
pub(crate) mod approval;
pub(crate) mod context;
pub(crate) mod guardrail;
pub(crate) mod hook;
pub(crate) mod scratch;
pub(crate) mod state;
pub(crate) mod structure;
pub(crate) mod template;
pub(crate) mod tool;
pub(crate) mod topology;
pub(crate) mod vars;
