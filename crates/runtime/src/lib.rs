//! Agents and topologies, the executor, limits and the journal.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.

mod approval;
mod budget;
mod content;
mod context;
mod embed;
mod error;
mod event;
mod exec;
mod fingerprint;
mod forecast;
mod journal;
mod limits;
mod model;
mod money;
mod outputs;
mod plan;
mod price;
mod quote;
mod report;
mod request;
mod routing;
mod run;
mod runtime;
mod schema;
mod stop;
mod structure;
mod template;
pub mod testing;
mod tool;
mod topology;
mod trace;
mod transcript;
mod usage;
mod view;

pub use approval::{Decision, Pending, PendingKind};
pub use budget::{Balance, Caps, Pool, PoolBuilder, Totals, Window};
pub use content::{Media, Part};
pub use context::Context;
pub use embed::{Embedder, Embeddings};
pub use error::{BoxError, RunError, SetupError};
pub use event::{DraftOutcome, Event};
pub use forecast::{Estimate, Forecast, ForecastCall};
pub use journal::backend::{StoreError, StoreErrorKind};
pub use journal::{EdgeUse, RunStatus, RunSummary};
pub use limits::{Limits, OnDepth, SoftLanding};
pub use model::{
    Citation, Draft, FallbackOn, Finish, Message, Model, ModelConfig, ModelError, ModelErrorKind,
    ModelInfo, ModelRequest, Reply, Round, Tokens, ToolCall, ToolUse,
};
pub use money::Usd;
pub use price::Price;
pub use report::{ChosenBy, Handoff, Path, Report, Status, Withheld};
pub use request::{Request, Resume};
pub use run::{Canceller, Detached, Events, Run};
pub use runtime::{Runtime, RuntimeBuilder};
pub use stop::{Scope, Stop, StopKind};
pub use tool::{Tool, ToolConfig, ToolOutput, ToolSpec, tool};
pub use topology::{
    Agent, ChatChain, Child, Composite, ContextPolicy, Edge, Expert, Experts, Inherit, Loop,
    NextTurn, OnError, OnMax, OnOverflow, Orchestrator, Parallel, Phase, Router, Sequential, Step,
    Topology, TopologyBuilder, WhenUnsure,
};
pub use transcript::{Entry, History};
pub use usage::Usage;

/// What Handoff's other crates need, and the facade does not offer.
#[doc(hidden)]
pub mod internal {
    pub use crate::budget::{Amount, reserve_and_settle, stored_balance};
    pub use crate::content::cut;
    pub use crate::exec::{Dispatcher, cancelled};
    pub use crate::journal::backend::{
        Backend, Content, Draw, Ending, Kept, Lease, Ledger, NewRun, Source, Stored, Write,
        Written, store_error,
    };
    pub use crate::journal::{
        Act, ActKind, Story, StoryVisit, SummaryFields, add_edge_use, close_out, digest,
        summary_fields, summary_of,
    };
    pub use crate::model::mend::{Half, half_characters, without_half_characters};
    pub use crate::model::{
        Adviser, HostedBilling, IntendedUse, ModelDetails, ModelWarning, Reuse, reuse_of, reworded,
        with_details, with_output_room, with_own_price,
    };
    pub use crate::price::{dearer_price, price_changing, price_in_percent};
    pub use crate::request::probe;
    pub use crate::routing::Lexicon;
    pub use crate::routing::index::{cosine, in_words};
    pub use crate::runtime::{
        dispatching, embed_locally, fingerprint, is_dispatching, remember, review, store_of,
        topology_of,
    };
    pub use crate::tool::{defined_as, legal_name};
    pub use crate::topology::{choices_of, draft_topology, outline_of, remote};
    pub use crate::trace::{
        Measurement, Observer, TARGET, continue_trace, observe_with, trace_headers, traceparent,
    };
}

/// The name of an agent, a pool or an owner, shared wherever it is mentioned.
type Name = std::sync::Arc<str>;
