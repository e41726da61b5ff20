//! The walk to a key's successor: up until a tree node can answer, and then down wherever that may
//! lack a closer member. It never turns up again, so it cannot loop.

use std::collections::BTreeSet;

use keyquay_protocol::Key;

use crate::geometry::Level;
use crate::survey::Survey;
use crate::{Error, Table};

impl<T: Table> Survey<'_, T> {
    /// Fetches tree nodes from `start` until the lowest member at or above `key`, if there is one,
    /// has been seen. Gives the level at which it would best have started.
    pub(crate) async fn walk(&mut self, start: Level, key: Key) -> Result<Level, Error<T::Error>> {
        let mut top = start;
        loop {
            let node = self.fetch(top, key).await?;
            if top == 0 || (node.members.at_or_above(key).is_some() && !node.points_up) {
                break;
            }
            top -= 1;
        }

        let (mut finish, mut to_visit) = (top, BTreeSet::from([(key, top)]));
        while let Some((from, level)) = to_visit.pop_first() {
            if self.seen.at_or_above(key).is_some_and(|closest| closest < from) {
                break;
            }
            // Each is at a higher id or a deeper level, so none has been visited.
            to_visit.extend(self.fetch(level, from).await?.ways_down(from));
            if top == start && from == key {
                finish = level;
            }
        }
        Ok(finish.min(self.tree.geometry.bottom()))
    }
}
