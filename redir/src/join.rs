//! Joining and refreshing, by which a member makes the invariant true for itself at every level.

use std::time::Duration;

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

/// Enough for a million consecutive ids, and all that invented crowds can make a joiner put.
const MAX_OVERFLOWS: usize = 6;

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
        let overflows = survey.overflows(id).await?;

        // From the bottom up, so that other joiners do not find this one lacking.
        let (mut writer, mut granted) = (Writer::new(table), ttl);
        for level in (0..=bottom).rev() {
            let (mut home, mut leads) = (level, Vec::new());
            if level == bottom && !overflows.is_empty() {
                for &deeper in &overflows {
                    let pointer =
                        Pointer::Overflow(deeper, *self.geometry.node(deeper, id).start());
                    let is_there = (survey.fetched(home, id).overflows_of(id))
                        .any(|(level, life)| level == deeper && life >= nearly(ttl));
                    leads.push((self.node_key(home, id), pointer, is_there));
                    home = deeper;
                }
            } else if let Some(ids) = survey.ids_to_point_to(level, id) {
                // Sharing a fresh pointer spares the root a put for every member.
                let node = survey.fetched(level, id);
                if !node.pointers_lasting(nearly(granted)).any(|ids| ids.contains(&id)) {
                    let key = self.node_key(level, id);
                    granted = granted.min(writer.point(key, Pointer::Down(ids), ttl).await?);
                }
                continue;
            } else if lacking[usize::from(level)] {
                leads.push((self.node_key(level, id), Pointer::Up, false));
            }

            // These must be there before the member's entry, and must not expire before it: without
            // a pointer up it hides others, and without an overflow its leave would miss it.
            for (key, pointer, _) in leads.iter().filter(|(.., is_there)| !is_there) {
                writer.point(*key, pointer.clone(), ttl).await?;
            }
            let key = self.node_key(home, id);
            granted = granted.min(writer.put(key, member.value(), secret_hash, ttl).await?);
            for (key, pointer, _) in leads {
                writer.point(key, pointer, ttl).await?;
            }
        }
        Ok(granted)
    }
}

/// A pointer that lasts this long is as good as a new one.
fn nearly(ttl: Ttl) -> Duration {
    ttl.as_duration() * 9 / 10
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

    /// The levels below the bottom by which `id` gets past crowds. The last is the one to hold it.
    async fn overflows(&mut self, id: Key) -> Result<Vec<Level>, Error<T::Error>> {
        let geometry = self.tree.geometry;
        let (mut level, mut overflows) = (geometry.bottom(), Vec::new());
        // A crowd shows in the level above, and most joins are spared this get.
        if self.seen.ids(geometry.node(level, id)).all(|other| other == id) {
            return Ok(overflows);
        }
        while let Some(crowd) = self.fetch(level, id).await?.crowd(id)
            && overflows.len() < MAX_OVERFLOWS
        {
            level = geometry.tightest(level + 1, &crowd);
            overflows.push(level);
        }
        Ok(overflows)
    }

    /// The ids of the pointer that `id` is to put at `level`, unless it is to put itself.
    fn ids_to_point_to(&self, level: Level, id: Key) -> Option<Span> {
        if level == self.tree.geometry.bottom() {
            return None;
        }
        // Ids that come in order are each an edge in their turn, and would all put themselves.
        let crowd = || self.fetched(level, id).crowd(id);
        (self.between_edges(level, id))
            .or_else(|| crowd().map(|_| self.tree.geometry.interval(level, id)))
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
