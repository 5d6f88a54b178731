//! Every type that a store keeps. Later releases must read all that these have ever written.

pub(super) mod row;
pub(super) mod summary;
