//! What can be wrong before a run, and the errors of an application's own code.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use handoff_graph::{Place, Problem, Severity};

/// Any error of an application's own. Both `?` and `"words".into()` make one.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What an error gives as its `source()`. It is shared, so that the error can be cloned.
#[derive(Clone)]
pub(crate) struct Cause(Arc<dyn std::error::Error + Send + Sync>);

impl Cause {
    pub(crate) fn new(error: impl Into<BoxError>) -> Self {
        Self(error.into().into())
    }

    pub(crate) fn as_error(&self) -> &(dyn std::error::Error + 'static) {
        &*self.0
    }
}

impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

// A cause is only ever read, so no panic can leave it half changed.
impl UnwindSafe for Cause {}
impl RefUnwindSafe for Cause {}

/// A topology, a runtime or one of their settings is wrong. It lists every problem found, warnings too.
#[derive(Clone)]
pub struct SetupError(Vec<Problem>);

impl SetupError {
    /// One problem: what is wrong, and what to try.
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self(vec![Place::default().error(message, help)])
    }

    /// The warnings and notes among `problems`, or all of them as an error if any is one.
    pub(crate) fn unless_sound(mut problems: Vec<Problem>) -> Result<Vec<Problem>, Self> {
        problems.sort_by_key(Problem::severity);
        if problems
            .first()
            .is_some_and(|first| first.severity() == Severity::Error)
        {
            Err(Self(problems))
        } else {
            Ok(problems)
        }
    }

    /// The problems, errors first.
    pub fn problems(&self) -> &[Problem] {
        &self.0
    }
}

impl fmt::Display for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [only] = &*self.0 {
            return only.fmt(f);
        }
        write!(f, "{} problems:", self.0.len())?;
        self.0.iter().try_for_each(|problem| {
            let lead = if problem.severity() == Severity::Error {
                ""
            } else {
                "warning: "
            };
            write!(f, "\n- {lead}{problem}")
        })
    }
}

// `main` prints a returned error with `Debug`, so that is the message too.
impl fmt::Debug for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for SetupError {}
