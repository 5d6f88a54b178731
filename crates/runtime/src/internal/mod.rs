//! What Handoff's other crates need, and the facade does not offer.

pub use crate::api::request::probe;
pub use crate::api::runtime::{
    dispatching, embed_locally, fingerprint, is_dispatching, remember, review, store_of,
    topology_of,
};
pub use crate::base::TARGET;
pub use crate::base::amount::Amount;
pub use crate::base::content::cut;
pub use crate::base::digest::digest;
pub use crate::base::price::{dearer_price, price_changing, price_in_percent};
pub use crate::budget::{Draw, stored_balance};
pub use crate::effects::{Dispatcher, cancelled};
pub use crate::journal::backend::{
    Backend, Content, Ending, Kept, Lease, Ledger, NewRun, Source, Stored, Write, Written,
    store_error,
};
pub use crate::journal::{
    Act, ActKind, Story, StoryVisit, SummaryFields, add_edge_use, close_out, summary_fields,
    summary_of,
};
pub use crate::model::mend::{Half, half_characters, without_half_characters};
pub use crate::model::{
    Adviser, HostedBilling, IntendedUse, ModelDetails, ModelWarning, Reuse, legal_name, reuse_of,
    reworded, with_details, with_output_room, with_own_price,
};
pub use crate::observe::{
    Measurement, Observer, continue_trace, observe_with, trace_headers, traceparent,
};
pub use crate::routing::Lexicon;
pub use crate::routing::index::{cosine, in_words};
pub use crate::team::tool::defined_as;
pub use crate::team::topology::{choices_of, draft_topology, outline_of, remote};
