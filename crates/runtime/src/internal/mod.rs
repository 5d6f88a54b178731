//! What Handoff's other crates need and the facade does not offer, by the crate that needs it.

/// What several of them need.
pub mod shared {
    pub use crate::base::TARGET;
    pub use crate::base::content::{cut, shell_word};
    pub use crate::base::digest::digest;
    pub use crate::base::table::{HEADER_WITHIN, table_rows, with_plain_lines};
    pub use crate::model::mend::without_half_characters;
    pub use crate::model::{BORROWED, legal_name};
    pub use crate::observe::{McpRequest, Measurement, Recipient, measure, trace_headers};
}

/// Building a runtime from a file, and reporting all the file's problems at once.
pub mod config {
    pub use crate::api::renewal::{Relisted, Relister};
    pub use crate::api::runtime::{rebuild_with, relist_with, remember, review};
    pub use crate::model::absent_model;
    pub use crate::team::template::BUILT_IN;
    pub use crate::team::tool::{arguments_of, defined_as};
    pub use crate::team::topology::draft_topology;
}

/// Drawing a topology, and testing and teaching its routing.
pub mod inspect {
    pub use crate::api::compare::{Compared, Route, Verdict, compare_run};
    pub use crate::api::learner::{Fit, Learner, Syllabus, cost_cap_of, learners};
    pub use crate::api::request::{as_trial, probe};
    pub use crate::api::runtime::{embed_locally, topology_of};
    pub use crate::effects::InputSize;
    pub use crate::report::{Guess, Ruling, guesses_in};
    pub use crate::routing::index::{cosine, in_words};
    pub use crate::team::topology::{choices_of, outline_of};
}

/// What a provider knows of its models beyond the `Model` trait.
pub mod providers {
    pub use crate::base::price::{dearer_price, price_changing, price_in_percent};
    pub use crate::model::mend::{Half, half_characters};
    pub use crate::model::{
        Adviser, CacheWrites, HostedBilling, IntendedUse, ModelDetails, ModelWarning, Reuse,
        after_work, reuse_of, reworded, with_details, with_output_room, with_own_price,
    };
}

/// Serving a team, and following the runs of other servers.
pub mod server {
    pub use crate::api::borrowing::lent_models;
    pub use crate::api::request::{
        in_trace, preferring_schema, resumed_by, resumed_in_trace, seeding_session, submitted_by,
        with_message_id,
    };
    pub use crate::api::runtime::{is_dispatching, origin_of, outlives_changes};
    pub use crate::journal::FRONT_LABEL;
    pub use crate::journal::backend::{Backend, Detail, DrivenBy, Follower};
    pub use crate::journal::timeline::history_after;
    pub use crate::observe::{TraceHeaders, USER_LABEL, traceparent};
    pub use crate::team::answer::answer_schema_fault;
    pub use crate::team::topology::{caller_tools, has_approvals, outline_of};
    pub use crate::team::vars::vars_from_caller;
}

/// Flags that replace a stored run's caps.
pub mod cli {
    pub use crate::api::request::{resumed_with_flag_caps, with_flag_caps};
}

/// Driving runs for an operator.
pub mod console {
    pub use crate::api::request::{keeping_caps, resumed_by, submitted_by};
    pub use crate::journal::backend::DrivenBy;
    pub use crate::team::topology::outline_of;
}

/// The backend trait, and all that passes through it.
pub mod store {
    pub use crate::api::request::resumed_by;
    pub use crate::api::runtime::store_of;
    pub use crate::base::amount::Amount;
    pub use crate::base::approval::is_reply_to;
    pub use crate::base::spend::Charge;
    pub use crate::base::stop::{cancelled, dropped};
    pub use crate::budget::{Draw, balance_id, draw_of};
    pub use crate::effects::{close_out, closing_write};
    pub use crate::journal::backend::{
        Backend, Content, Detail, DrivenBy, Errand, Finding, Follower, Hold, Kept, Lease, Ledger,
        NewHold, NewRun, News, Opening, RouterId, RoutingOutcome, RunData, Settlement, Source,
        StoreFuture, StoredRouter, Write, Written, session_busy, store_error, with_cause,
    };
    pub use crate::journal::{
        StoredBalance, StoredCaps, SummaryFields, add_edge_use, history_after_cut_turn,
        stored_summary, summary_fields, summary_of,
    };
    pub use crate::model::breaker::probe_pause;
}

/// The seam to OpenTelemetry.
pub mod telemetry {
    pub use crate::observe::{
        McpRequest, Measurement, Observer, Recipient, TraceHeaders, observe_with,
    };
}

/// Handing runs to workers.
pub mod temporal {
    pub use crate::api::dispatch::{Dispatch, Dispatcher, Occasion, Ticket};
    pub use crate::api::request::resumed_by;
    pub use crate::api::runtime::{dispatching, fingerprint};
    pub use crate::effects::close_out;
    pub use crate::journal::backend::{Backend, DrivenBy};
}

/// Remote agents, tools that ask a person, and tools that give an action all of their result.
pub mod tools {
    pub use crate::flow::remote_context_name;
    pub use crate::team::answer::{check_against, schema_fault};
    pub use crate::team::tool::{ToolQuestion, answered_in, asking, may_ask, with_guidance};
    pub use crate::team::topology::remote;
    pub use crate::team::topology::{MAX_ACTION_BYTES, is_action};
}
