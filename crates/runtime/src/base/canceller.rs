//! The two ways to end a run from outside it.

use tokio_util::sync::CancellationToken;

/// Ends a run from elsewhere. Either way, it ends with [`StopKind::Cancelled`](crate::StopKind).
#[derive(Debug, Clone, Default)]
pub struct Canceller {
    /// Nothing more may begin.
    pub(crate) ending: CancellationToken,
    /// Nothing may even finish.
    pub(crate) at_once: CancellationToken,
}

impl Canceller {
    /// Interrupts whatever is in flight. A model call is then charged at its hold.
    pub fn cancel(&self) {
        self.at_once.cancel();
        self.ending.cancel();
    }

    /// Says that nobody waits for the answer any more, so that the run begins nothing new.
    ///
    /// Where a pool caps money or tokens, a model call in flight gets up to a minute to end. The pool is then charged
    /// its true cost, and if its reply is the answer, the run completes. Anything else is interrupted at once.
    pub fn hang_up(&self) {
        self.ending.cancel();
    }

    /// Whether the run has been told to end, in either way.
    pub fn is_cancelled(&self) -> bool {
        self.ending.is_cancelled()
    }

    pub(crate) fn is_hang_up(&self) -> bool {
        self.ending.is_cancelled() && !self.at_once.is_cancelled()
    }
}
