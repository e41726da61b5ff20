//! How sure a caller wants to be.

/// How many replicas a caller insists on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Consistency {
    /// A majority, or an error.
    #[default]
    Quorum,
    /// A majority, or failing that whoever answers, in which case the reply says `degraded`.
    Available,
    /// A get reads a single replica. A write is as with `Quorum`.
    One,
}

impl Consistency {
    /// A write, and a read on which it depends, never go to a single replica.
    pub(crate) fn for_writing(self) -> Self {
        if self == Self::One { Self::Quorum } else { self }
    }

    /// For a reader that needs all the replicas that are up, and may do without a majority.
    pub(crate) fn for_surveying(self) -> Self {
        if self == Self::One { Self::Available } else { self }
    }
}
