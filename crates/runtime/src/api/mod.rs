//! What an application holds: a runtime, a request and a run.

pub(crate) mod borrowing;
mod change;
pub(crate) mod compare;
pub(crate) mod dispatch;
mod drive;
mod ending;
mod launch;
pub(crate) mod learner;
pub(crate) mod renewal;
mod replay;
pub(crate) mod request;
pub(crate) mod run;
pub(crate) mod runtime;
mod start;
pub mod testing;
pub(crate) mod versions;
