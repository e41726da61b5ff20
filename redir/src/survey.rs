//! One operation's reading of a tree. Each tree node is fetched once, junk is dropped on the way
//! in, and since anyone can write under these keys, the reading stops at a fixed budget.

use std::collections::BTreeMap;
use std::time::Instant;

use keyquay_protocol::Key;

use crate::geometry::Level;
use crate::node::TreeNode;
use crate::roster::Roster;
use crate::{Error, Member, Table, Tree};

/// Enough to walk the deepest binary tree from end to end.
const MAX_GETS: usize = 256;

/// Allowed besides those, for tree nodes that turn out to hold no member. Enough to follow the
/// pointers that remain when 32,768 members have all left.
const MAX_VACANT_NODES: usize = 1280;

/// Enough for the root after 32,768 members have all joined an empty namespace at once.
const MAX_READ_BYTES: usize = 8 << 20;

/// Counted for each entry besides its value, so that tiny ones are not free.
const ENTRY_OVERHEAD_BYTES: usize = 128;

/// Counted for each overflow, which every walk past it has to look at. That allows 2,048.
const OVERFLOW_BYTES: usize = 4 << 10;

pub(crate) struct Survey<'a, T> {
    pub(crate) tree: &'a Tree,
    table: &'a T,
    /// The members of every tree node fetched.
    pub(crate) seen: Roster,
    pub(crate) gets: usize,
    pub(crate) degraded: bool,
    nodes: BTreeMap<Key, TreeNode>,
    vacant_nodes: usize,
    read_bytes: usize,
    began: Instant,
}

impl<'a, T: Table> Survey<'a, T> {
    pub(crate) fn new(tree: &'a Tree, table: &'a T) -> Self {
        let (seen, gets, degraded, nodes, vacant_nodes, read_bytes) = Default::default();
        Self {
            tree,
            table,
            seen,
            gets,
            degraded,
            nodes,
            vacant_nodes,
            read_bytes,
            began: Instant::now(),
        }
    }

    /// The tree node at `level` that covers `id`.
    pub(crate) async fn fetch(
        &mut self,
        level: Level,
        id: Key,
    ) -> Result<&TreeNode, Error<T::Error>> {
        let key = self.tree.node_key(level, id);
        if !self.nodes.contains_key(&key) {
            let node = self.read(key, TreeNode::new(self.tree.geometry, level, id)).await?;
            self.vacant_nodes += usize::from(node.members.is_empty());
            self.read_bytes += node.overflows.len() * OVERFLOW_BYTES;
            if self.read_bytes > MAX_READ_BYTES && !node.overflows.is_empty() {
                return Err(Error::Flooded);
            }
            self.seen.merge(&node.members);
            self.nodes.insert(key, node);
        }
        Ok(&self.nodes[&key])
    }

    /// The same, when it has been fetched already.
    pub(crate) fn fetched(&self, level: Level, id: Key) -> &TreeNode {
        &self.nodes[&self.tree.node_key(level, id)]
    }

    /// The members seen with this id, the latest to expire first.
    pub(crate) fn members(&self, id: Key) -> Vec<Member> {
        self.seen.members(id, self.began.elapsed())
    }

    async fn read(&mut self, key: Key, mut node: TreeNode) -> Result<TreeNode, Error<T::Error>> {
        let mut cursor = None;
        loop {
            if self.gets - self.vacant_nodes == MAX_GETS
                || self.vacant_nodes == MAX_VACANT_NODES
                || self.read_bytes > MAX_READ_BYTES
            {
                return Err(Error::Flooded);
            }
            self.gets += 1;
            let page = self.table.get(key, cursor).await.map_err(Error::Table)?;
            self.degraded |= page.degraded;
            for entry in page.entries {
                self.read_bytes += entry.value.len() + ENTRY_OVERHEAD_BYTES;
                node.add(entry);
            }
            cursor = page.cursor;
            if cursor.is_none() {
                return Ok(node);
            }
        }
    }
}
