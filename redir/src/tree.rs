//! A namespace's tree as one host knows it: its name, its shape, and where lookups tend to end.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use keyquay_protocol::{Invalid, Key, Namespace};

use crate::geometry::{Geometry, Level};

const REMEMBERED_LOOKUPS: usize = 16;

/// The tree of one namespace. It holds no members, only a guess at the best level to start from,
/// so keep it for as long as you make lookups.
#[derive(Debug)]
pub struct Tree {
    namespace: Namespace,
    pub(crate) geometry: Geometry,
    first_level: Level,
    finishing_levels: Mutex<VecDeque<Level>>,
}

impl Tree {
    /// The tree of `namespace`, with a branching factor of 10, starting from level 2.
    pub fn new(namespace: Namespace) -> Self {
        let finishing_levels = Mutex::default();
        Self { namespace, geometry: Geometry::DEFAULT, first_level: 2, finishing_levels }
    }

    /// Sets how many children a tree node has, from 2 to 256. More make the tree shallower and
    /// each get larger. All who use a namespace must agree on it; Keyquay's gateways use 10.
    pub fn with_branching(self, branching: u16) -> Result<Self, Invalid> {
        let geometry = Geometry::new(branching)?;
        Ok(Self { geometry, finishing_levels: Mutex::default(), ..self })
    }

    /// Sets the level at which a first lookup starts. Any level gives the same answers;
    /// the logarithm of the number of members, to the branching factor, gives them soonest.
    pub fn starting_at(self, level: u8) -> Self {
        Self { first_level: level, ..self }
    }

    /// The namespace's name.
    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// Whether the branching factor is 10.
    pub fn has_usual_branching(&self) -> bool {
        self.geometry == Geometry::DEFAULT
    }

    pub(crate) fn node_key(&self, level: Level, id: Key) -> Key {
        self.geometry.node_key(&self.namespace, level, id)
    }

    /// The level at which most of the recent lookups ended; of several, the latest.
    pub(crate) fn likeliest_level(&self) -> Level {
        let levels = self.finishing_levels();
        let count = |level: &Level| levels.iter().filter(|other| *other == level).count();
        let likeliest = levels.iter().copied().max_by_key(count);
        likeliest.unwrap_or(self.first_level).min(self.geometry.bottom())
    }

    pub(crate) fn note_finish(&self, level: Level) {
        let mut levels = self.finishing_levels();
        if levels.len() == REMEMBERED_LOOKUPS {
            levels.pop_front();
        }
        levels.push_back(level);
    }

    fn finishing_levels(&self) -> MutexGuard<'_, VecDeque<Level>> {
        self.finishing_levels.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
