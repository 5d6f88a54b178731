//! Agents and topologies, the executor, limits and the journal.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.
//!
//! Its folders are layers, and each imports only from those that come before it here. `ARCHITECTURE.md` says what
//! each is for, and follows a run through them.

mod base;

mod model;

mod conversation;

mod budget;

mod team;

mod report;

mod journal;

mod routing;

mod plan;

mod observe;

mod effects;

mod flow;

mod api;

#[doc(hidden)]
pub mod internal;

#[doc(hidden)]
pub use journal::timeline;

pub use api::request::{Fork, Request, Resume};
pub use api::run::{Detached, Events, Run};
pub use api::runtime::{Runtime, RuntimeBuilder};
pub use api::testing;
pub use base::amount::{Caps, Totals};
pub use base::approval::{Decision, Pending, PendingKind};
pub use base::canceller::Canceller;
pub use base::content::{Media, Part};
pub use base::error::{BoxError, SetupError};
pub use base::money::Usd;
pub use base::price::Price;
pub use base::shortfall::Shortfall;
pub use base::stop::{Scope, Stop, StopDetail, StopKind};
pub use base::tokens::Tokens;
pub use base::usage::Usage;
pub use budget::limits::{Limits, OnDepth, SoftLanding};
pub use budget::{Balance, Pool, PoolBuilder, Window};
pub use conversation::history::History;
pub use conversation::policy::ContextPolicy;
pub use conversation::transcript::Entry;
pub use conversation::window::{HistoryLimit, Older};
pub use journal::backend::{StoreError, StoreErrorKind};
pub use journal::{Correction, EdgeUse, OnChange, RunStatus, RunSummary};
pub use model::embedder::{Embedder, Embeddings};
pub use model::{
    Citation, Draft, FallbackOn, Finish, Message, Model, ModelConfig, ModelError, ModelErrorKind,
    ModelInfo, ModelRequest, Reply, Round, ToolCall, ToolSpec, ToolUse,
};
pub use plan::forecast::{Estimate, Forecast, ForecastCall};
pub use report::event::{DraftOutcome, Event};
pub use report::{ChosenBy, Handoff, Path, Report, RunError, Status, Withheld};
pub use team::context::Context;
pub use team::guardrail::Guardrail;
pub use team::hook::Hook;
pub use team::tool::{Tool, ToolConfig, ToolOutput, ask_user, caller_tool, tool};
pub use team::topology::{
    Action, Agent, ChatChain, Child, Composite, Edge, Expert, Experts, Inherit, Loop, Map,
    NextTurn, OnError, OnMax, OnOverflow, Orchestrator, Parallel, Phase, Router, Sequential, Step,
    Topology, TopologyBuilder, WhenUnsure,
};
