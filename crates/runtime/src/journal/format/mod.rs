//! Every type that a store keeps. Later releases must read all that these have ever written.
//!
//! They hold plain values of the layers above, such as `Entry`, `Reply` and `Usage`, whose serialised form is part of
//! the format too.

pub(super) mod balance;
pub(crate) mod code;
pub(super) mod correction;
pub(super) mod limits;
pub(super) mod mark;
pub(super) mod row;
pub(super) mod run;
pub(super) mod source;
pub(super) mod sparse;
pub(super) mod summary;
