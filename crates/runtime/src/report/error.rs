//! The error of a run that ended without an answer.

use std::fmt;

use super::Report;
use crate::base::stop::{Stop, StopKind};

/// A run ended without a complete answer. Whatever it finished is in the report.
///
/// Where a model, the store or your own code failed, `source()` gives that error.
#[derive(Clone)]
pub struct RunError {
    pub(crate) stop: Stop,
    pub(crate) report: Report,
}

impl RunError {
    /// What ended the run.
    pub fn kind(&self) -> StopKind {
        self.stop.kind()
    }

    /// What ended the run, in full.
    pub fn stop(&self) -> &Stop {
        &self.stop
    }

    /// The path, the finished work and the spend up to the stop.
    pub fn report(&self) -> &Report {
        &self.report
    }
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.stop.message())
    }
}

// `main` prints a returned error with `Debug`, so that is the message too.
impl fmt::Debug for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({})", self.kind())
    }
}

impl std::error::Error for RunError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.stop.cause()
    }
}
