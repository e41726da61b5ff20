//! The walk to a key's successor: up until a tree node can answer, and then down wherever that may
//! lack a closer member. It never turns up again, so it cannot loop.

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

        let (mut finish, mut to_visit) = (top, vec![(top, key)]);
        while let Some((level, from)) = to_visit.pop() {
            if self.seen.at_or_above(key).is_some_and(|closest| closest < from) {
                break;
            }
            let ways_down = self.fetch(level, from).await?.ways_down(from);
            to_visit.extend(ways_down.into_iter().rev().map(|from| (level + 1, from)));
            if top == start && from == key {
                finish = level;
            }
        }
        Ok(finish.min(self.tree.geometry.bottom()))
    }
}
