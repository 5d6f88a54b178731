//! Whether a branch acts, or only follows what is on record.

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// It recalls what is on record, and carries out the rest.
    Live,
    /// As `Live`, for a test of routing: it runs no tool, and ends at its first choice of an edge.
    Probing,
    /// The silent pass before a resume. It finds any difference from the record before more is spent.
    Checking,
    /// The silent pass under a new topology. It finds whether all the past's work has a place there.
    Placing,
    /// It takes a stored run through another topology. It may ask a model, but runs no tool and writes nothing.
    Comparing,
    /// A replay, which follows the record with events and spans, and stops where the record ends.
    Replaying,
    /// It follows the record, to report what it had done: a child of a parallel that carried on past its failure, a
    /// sub-call of code that has ended, or a call that must wait for an earlier one.
    Abandoned,
}

impl Mode {
    /// Whether an effect that is not on record may be carried out.
    pub(super) fn may_act(self) -> bool {
        matches!(self, Self::Live | Self::Probing | Self::Comparing)
    }

    /// Whether a run that has this mode works out anew whatever changes nothing outside it, on all its branches.
    pub(super) fn works_out_anew(self) -> bool {
        matches!(self, Self::Placing | Self::Comparing)
    }

    /// Whether recalled spend and uses go back on the books. A live pass comes after a check, which has done that.
    pub(super) fn restores_books(self) -> bool {
        matches!(self, Self::Checking | Self::Replaying)
    }
}
