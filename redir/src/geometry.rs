//! The shape of a tree: which ids each tree node covers, and the key it is stored under.
//!
//! With branching factor b, level l cuts the ids into b^l equal spans. The intervals of a tree
//! node are the spans of its children. All arithmetic is exact.

use std::ops::RangeInclusive;

use keyquay_protocol::{Invalid, Key, Namespace};

/// Room for an id times the number of intervals in the deepest level.
type Wide = ruint::Uint<384, 6>;

/// The distance from the root, which is level 0.
pub(crate) type Level = u8;

/// A run of ids.
pub(crate) type Span = RangeInclusive<Key>;

pub(crate) const FIRST_KEY: Key = Key::from_bytes([0; 20]);
pub(crate) const LAST_KEY: Key = Key::from_bytes([0xff; 20]);

const KEY_BITS: usize = 160;

/// The bottom level has at least this many tree nodes, so that each holds few members.
const MIN_BOTTOM_NODES: u32 = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Geometry {
    branching: u16,
    deepest: Level,
}

impl Geometry {
    pub(crate) const DEFAULT: Self = Self { branching: 10, deepest: 48 };

    pub(crate) fn new(branching: u16) -> Result<Self, Invalid> {
        if !(2..=256).contains(&branching) {
            return Err(Invalid::Malformed { field: "branching", expected: "2 to 256" });
        }
        let (mut deepest, mut rest) = (0, widen(LAST_KEY));
        while rest >= Wide::from(branching) {
            rest /= Wide::from(branching);
            deepest += 1;
        }
        Ok(Self { branching, deepest })
    }

    /// The level that holds every member, unless it is crowded. No lookup starts below it.
    pub(crate) fn bottom(self) -> Level {
        (MIN_BOTTOM_NODES - 1).ilog(self.branching.into()) as Level + 1
    }

    /// The first level at which no two ids can share an interval. No walk goes below it.
    pub(crate) fn deepest(self) -> Level {
        self.deepest
    }

    /// The table's key for the tree node at `level` that covers `id`.
    pub(crate) fn node_key(self, namespace: &Namespace, level: Level, id: Key) -> Key {
        let index = (widen(id) * self.nodes_in(level)) >> KEY_BITS;
        Key::hash(format!("{namespace},{level},{index}"))
    }

    /// The ids of the tree node at `level` that covers `id`.
    pub(crate) fn node(self, level: Level, id: Key) -> Span {
        let nodes = self.nodes_in(level);
        let index = (widen(id) * nodes) >> KEY_BITS;
        let start_of = |index: Wide| (index << KEY_BITS).div_ceil(nodes);
        narrow(start_of(index))..=narrow(start_of(index + Wide::ONE) - Wide::ONE)
    }

    /// The ids that share an interval with `id` at `level`.
    pub(crate) fn interval(self, level: Level, id: Key) -> Span {
        self.node(level + 1, id)
    }

    /// The deepest level, from `level` on, at which one tree node covers all of `ids`.
    pub(crate) fn tightest(self, level: Level, ids: &Span) -> Level {
        let covers = |level: &Level| self.node(*level, *ids.start()).contains(ids.end());
        let levels = Vec::from_iter(level + 1..=self.deepest());
        level + levels.partition_point(covers) as Level
    }

    fn nodes_in(self, level: Level) -> Wide {
        Wide::from(self.branching).pow(Wide::from(level))
    }
}

/// The key one above `key`, unless it is the last.
pub(crate) fn after(key: Key) -> Option<Key> {
    (key != LAST_KEY).then(|| narrow(widen(key) + Wide::ONE))
}

/// The key one below `key`, unless it is the first.
pub(crate) fn before(key: Key) -> Option<Key> {
    (key != FIRST_KEY).then(|| narrow(widen(key) - Wide::ONE))
}

fn widen(key: Key) -> Wide {
    Wide::from_be_slice(key.as_bytes())
}

fn narrow(number: Wide) -> Key {
    let bytes: [u8; 48] = number.to_be_bytes();
    Key::from_bytes(*bytes.last_chunk().expect("48 bytes end in 20"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_root_of_internetrouting_has_its_known_key() {
        let key = Geometry::DEFAULT.node_key(&"internetrouting".parse().unwrap(), 0, LAST_KEY);
        assert_eq!(key.to_string(), "5e6ca0595a09f99f3f95ebc2f974e6dd39f93b0b");
    }

    #[test]
    fn a_boundary_that_falls_between_two_ids_parts_them_exactly() {
        // A tenth of 2^160 is 0x1999…9.99…
        let below = Key::from("1999999999999999999999999999999999999999");
        let above = after(below).unwrap();
        assert_eq!(Geometry::DEFAULT.node(1, below), FIRST_KEY..=below);
        assert_eq!(*Geometry::DEFAULT.node(1, above).start(), above);
        let key = Geometry::DEFAULT.node_key(&"n".parse().unwrap(), 1, above);
        assert_eq!(key, Key::hash("n,1,1"));
    }

    #[test]
    fn a_deep_index_is_written_in_full() {
        let key = Geometry::DEFAULT.node_key(&"n".parse().unwrap(), 48, LAST_KEY);
        assert_eq!(key, Key::hash(format!("n,48,{}", "9".repeat(48))));
    }

    #[test]
    fn at_the_deepest_level_an_interval_is_one_id() {
        for (branching, deepest) in [(2, 159), (10, 48), (16, 39), (255, 20), (256, 19)] {
            let geometry = Geometry::new(branching).unwrap();
            assert_eq!(geometry.deepest(), deepest);
            for id in [FIRST_KEY, Key::hash("middle"), LAST_KEY] {
                assert_eq!(geometry.interval(deepest, id), id..=id);
            }
        }
    }

    #[test]
    fn the_bottom_is_the_first_level_with_4096_tree_nodes() {
        for (branching, bottom) in [(2, 12), (10, 4), (16, 3), (63, 3), (64, 2), (256, 2)] {
            assert_eq!(Geometry::new(branching).unwrap().bottom(), bottom);
        }
    }

    #[test]
    fn a_tree_must_branch() {
        assert_eq!(Geometry::new(10).unwrap(), Geometry::DEFAULT);
        assert_eq!(Geometry::new(1).unwrap_err().to_string(), "branching must be 2 to 256");
    }
}
