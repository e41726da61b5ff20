//! One key's replicas, and which sets of them are a quorum.

use std::sync::Arc;

use super::Member;

/// One of a key's replicas: an owner, a holder, or both.
#[derive(Debug, Clone)]
pub(crate) struct Seat {
    pub member: Arc<Member>,
    pub owns: bool,
    pub holds: bool,
}

/// All who have a say on a key: the owners, root first, and then any other holders.
#[derive(Debug, Clone)]
pub(crate) struct Replicas {
    pub seats: Vec<Seat>,
    /// Equal on two nodes when they agree on the seats.
    pub placement: u64,
    owners_needed: usize,
    holders_needed: usize,
}

impl Replicas {
    /// `copies` is how many the ring is set to keep.
    pub(super) fn new(seats: Vec<Seat>, copies: usize) -> Self {
        let owners = seats.iter().filter(|seat| seat.owns).count();
        let holders = seats.iter().filter(|seat| seat.holds).count();
        let placement = seats.iter().fold(0, |sum, seat| {
            sum ^ seat.member.tag().rotate_left(u32::from(seat.owns) + 2 * u32::from(seat.holds))
        });
        Self {
            seats,
            placement,
            owners_needed: owners / 2 + 1,
            // A retired holder may have been in a write's majority, so it still raises the bar.
            holders_needed: (holders.max(copies) / 2 + 1).min(holders).max(1),
        }
    }

    pub(crate) fn holders(&self) -> impl Iterator<Item = &Seat> + Clone {
        self.seats.iter().filter(|seat| seat.holds)
    }

    pub(crate) fn owners(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.seats.iter().filter(|seat| seat.owns).map(|seat| &seat.member)
    }

    pub(crate) fn has_same_owners(&self, other: &Self) -> bool {
        self.owners().all(|ours| other.owners().any(|theirs| ours.tag() == theirs.tag()))
            && self.owners().count() == other.owners().count()
    }

    pub(crate) fn is_quorum<'a>(&self, seats: impl Iterator<Item = &'a Seat> + Clone) -> bool {
        seats.clone().filter(|seat| seat.owns).count() >= self.owners_needed
            && self.is_quorum_of_holders(seats)
    }

    /// Whether `seats` between them have every acknowledged write.
    pub(crate) fn is_quorum_of_holders<'a>(&self, seats: impl Iterator<Item = &'a Seat>) -> bool {
        seats.filter(|seat| seat.holds).count() >= self.holders_needed
    }
}
