//! Joining and refreshing, by which a member makes the invariant true for itself at every level.

use keyquay_protocol::{Digest, Key, Ttl};

use crate::geometry::{self, Level, Span};
use crate::pointer::Pointer;
use crate::roster::{Claim, until_refresh};
use crate::survey::Survey;
use crate::writer::Writer;
use crate::{Error, Registration, Table, Tree};

/// How many members at each end of an interval put themselves rather than a pointer. ReDiR needs
/// one. More make pointers rarer, which is good since those outlast a leave, but make a get larger.
const EDGES_AN_END: usize = 2;

/// The same, just above the bottom, where there are the most intervals for pointers to outlast.
const LOWEST_EDGES_AN_END: usize = 4;

impl Tree {
    /// Joins the namespace for `ttl`, or stays in it, and gives the TTL that the table granted.
    /// Call it again after a third of that. Without a `secret_hash` the member cannot leave early.
    pub async fn join<T: Table>(
        &self,
        table: &T,
        member: &Registration,
        secret_hash: Option<Digest>,
        ttl: Ttl,
    ) -> Result<Ttl, Error<T::Error>> {
        let (id, claim, bottom) = (member.id(), member.claim(secret_hash), self.geometry.bottom());
        let mut survey = Survey::new(self, table);
        let mut lacking = Vec::new();
        for level in 0..=bottom {
            lacking.push(survey.lacks_members_from_above(level, (id, &claim), ttl).await?);
            if level < bottom {
                survey.fetch(level, id).await?;
            }
        }

        // From the bottom up, so that other joiners do not find this one lacking.
        let (mut writer, mut granted) = (Writer::new(table), ttl);
        for level in (0..=bottom).rev() {
            let key = self.node_key(level, id);
            if let Some(inner) = survey.between_edges(level, id).filter(|_| level < bottom) {
                // Sharing a fresh pointer spares the root a put for every member.
                let nearly_as_long = granted.as_duration() * 9 / 10;
                let node = survey.fetched(level, id);
                if !node.pointers_lasting(nearly_as_long).any(|ids| ids.contains(&id)) {
                    granted = granted.min(writer.point(key, Pointer::Down(inner), ttl).await?);
                }
                continue;
            }
            // A pointer up must be there before the member's entry, and must not expire before it.
            let must_point_up = lacking[usize::from(level)];
            if must_point_up {
                writer.point(key, Pointer::Up, ttl).await?;
            }
            granted = granted.min(writer.put(key, member.value(), secret_hash, ttl).await?);
            if must_point_up {
                writer.point(key, Pointer::Up, ttl).await?;
            }
        }
        Ok(granted)
    }
}

impl<T: Table> Survey<'_, T> {
    /// Whether the levels above hold a member that the joiner's tree node at `level` should hold
    /// too, and does not. Plain ReDiR stops at the level where a member is alone, and counts on
    /// the tree nodes below being empty.
    async fn lacks_members_from_above(
        &mut self,
        level: Level,
        joiner: (Key, &Claim),
        ttl: Ttl,
    ) -> Result<bool, Error<T::Error>> {
        let above: Vec<_> = (self.seen.claims(self.tree.geometry.node(level, joiner.0)))
            .filter(|(id, claim, _)| (*id, *claim) != joiner)
            .map(|(id, claim, life)| {
                (id, claim.clone(), until_refresh(life).min(ttl.as_duration()))
            })
            .collect();
        if above.is_empty() {
            return Ok(false);
        }
        let here = &self.fetch(level, joiner.0).await?.members;
        Ok(above.iter().any(|(id, claim, time)| !here.keeps(*id, claim, *time)))
    }

    /// The ids between the edges of the interval of `id`, if `id` is one of them.
    fn between_edges(&self, level: Level, id: Key) -> Option<Span> {
        let is_lowest = level + 1 == self.tree.geometry.bottom();
        let edges = if is_lowest { LOWEST_EDGES_AN_END } else { EDGES_AN_END };
        let ids = || self.seen.ids(self.tree.geometry.interval(level, id));
        let (low, high) = (ids().nth(edges - 1)?, ids().nth_back(edges - 1)?);
        Some(geometry::after(low)?..=geometry::before(high)?).filter(|inner| inner.contains(&id))
    }
}
