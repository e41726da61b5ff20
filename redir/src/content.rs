//! What a value under a tree node's key means. Anyone can put one, so most of the work is refusing.

use keyquay_protocol::{Address, Digest, Key};

use crate::geometry::{Geometry, Level, Span};
use crate::member;
use crate::pointer::Pointer;

pub(crate) enum Content {
    Member(Key, Address),
    Pointer(Pointer),
}

impl Content {
    /// Reads a value of the tree node at `level` that covers `span`. Gives `None` for junk.
    pub(crate) fn read(
        geometry: Geometry,
        (level, span): (Level, &Span),
        value: &[u8],
        secret_hash: Option<Digest>,
    ) -> Option<Self> {
        if let Some((id, address)) = member::decode(value) {
            return span.contains(&id).then_some(Self::Member(id, address));
        }
        // Whoever has its secret could remove a pointer from under a member.
        let pointer = Pointer::decode(value).filter(|_| secret_hash.is_none())?;
        let belongs = match &pointer {
            Pointer::Down(ids) => {
                let interval = geometry.interval(level, *ids.start());
                // An interval of one id has no level below it.
                span.contains(ids.start())
                    && interval.contains(ids.end())
                    && interval.start() != interval.end()
            }
            Pointer::Up => true,
            Pointer::Overflow(deeper, id) => {
                level >= geometry.bottom()
                    && (level + 1..=geometry.deepest()).contains(deeper)
                    && span.contains(id)
            }
        };
        belongs.then_some(Self::Pointer(pointer))
    }
}
