//! An ordered map that wastes little memory, for the index is most of what a full node holds.
//!
//! Filled at random, the nodes of a `BTreeMap` stay a third empty. Here the pairs lie in short
//! sorted blocks, each with room for only a few more.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

const LARGEST_BLOCK: usize = 64;

/// By how many pairs a block grows.
const GROWTH: usize = 4;

pub(super) struct SortedMap<K, V> {
    /// In order, and none is empty.
    blocks: Vec<Vec<(K, V)>>,
    len: usize,
}

impl<K, V> Default for SortedMap<K, V> {
    fn default() -> Self {
        Self { blocks: Vec::new(), len: 0 }
    }
}

impl<K: Ord + Copy, V> SortedMap<K, V> {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn get(&self, key: &K) -> Option<&V> {
        let (block, place) = self.find(key)?;
        Some(&self.blocks[block][place].1)
    }

    /// The pairs from `start` on.
    pub(super) fn from(&self, start: Bound<K>) -> impl Iterator<Item = (&K, &V)> + use<'_, K, V> {
        let (block, place) = self.seek(|key| match &start {
            Included(start) => key < start,
            Excluded(start) => key <= start,
            Unbounded => false,
        });
        self.blocks[block..].iter().flatten().skip(place).map(|(key, value)| (key, value))
    }

    /// Adds a key that is not there.
    pub(super) fn insert(&mut self, key: K, value: V) {
        let (index, place) = self.seek(|other| *other < key);
        self.len += 1;
        let Some(block) = self.blocks.get_mut(index) else {
            return self.blocks.push(vec![(key, value)]);
        };
        if block.len() == block.capacity() {
            block.reserve_exact(GROWTH);
        }
        block.insert(place, (key, value));
        if block.len() > LARGEST_BLOCK {
            let upper = block.split_off(LARGEST_BLOCK / 2);
            trim(block);
            self.blocks.insert(index + 1, upper);
        }
    }

    pub(super) fn remove(&mut self, key: &K) -> Option<V> {
        let (index, place) = self.find(key)?;
        let block = &mut self.blocks[index];
        let (_, value) = block.remove(place);
        self.len -= 1;
        if block.is_empty() {
            self.blocks.remove(index);
        } else if block.capacity() > block.len() + 2 * GROWTH {
            trim(block);
        }
        Some(value)
    }

    fn find(&self, key: &K) -> Option<(usize, usize)> {
        let (block, place) = self.seek(|other| other < key);
        (self.blocks.get(block)?.get(place)?.0 == *key).then_some((block, place))
    }

    /// The block and place of the first key that is not before, or the end of the last block.
    fn seek(&self, is_before: impl Fn(&K) -> bool) -> (usize, usize) {
        let Some((_, all_but_last)) = self.blocks.split_last() else { return (0, 0) };
        let block = all_but_last.partition_point(|it| it.last().is_some_and(|it| is_before(&it.0)));
        (block, self.blocks[block].partition_point(|(key, _)| is_before(key)))
    }
}

/// Moves the block, since an allocator may leave a shrunken one where it is.
fn trim<T>(block: &mut Vec<T>) {
    let mut trimmed = Vec::with_capacity(block.len());
    trimmed.append(block);
    *block = trimmed;
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::model::tests::seeded;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..seeded() })]

        #[test]
        fn it_acts_as_a_b_tree_does(toggled in vec(0..600u16, 0..2000), start: Bound<u8>) {
            let (mut map, mut model) = (SortedMap::default(), BTreeMap::new());
            let start = start.map(|start| 3 * u16::from(start));
            let emptying = toggled.iter().rev();
            for (turn, key) in toggled.iter().chain(emptying).enumerate() {
                prop_assert_eq!(map.get(key), model.get(key));
                let removed = model.remove(key);
                prop_assert_eq!(map.remove(key), removed);
                if removed.is_none() {
                    map.insert(*key, turn);
                    model.insert(*key, turn);
                }
                prop_assert_eq!(map.len(), model.len());
                prop_assert!(turn % 100 > 0 || map.from(start).eq(model.range((start, Unbounded))));
            }
            prop_assert!(map.blocks.is_empty());
        }
    }
}
