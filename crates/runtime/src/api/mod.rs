//! What an application holds: a runtime, a request and a run.

pub(crate) mod dispatch;
mod drive;
mod ending;
mod launch;
mod replay;
pub(crate) mod request;
pub(crate) mod run;
pub(crate) mod runtime;
pub mod testing;
