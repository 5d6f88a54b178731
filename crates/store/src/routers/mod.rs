//! Learned routers: their versions, what came of their requests, corrections, and the runs that they learn from.

pub(crate) mod corrections;
pub(crate) mod lessons;
pub(crate) mod listing;
pub(crate) mod routings;
pub(crate) mod versions;

pub use self::listing::LearnedRouter;
