//! Listing the blocked keys. They lie all round the circle, so every member is asked.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use keyquay_protocol::Key;

use super::Survey;
use crate::model::{Block, Timestamp};
use crate::placement::Member;
use crate::wire::{BlockList, ListBlocks};

const BLOCKS_IN_A_PAGE: usize = 4096;

impl Survey {
    /// Each blocked key and when it was blocked, and whether a majority answered for all keys.
    pub(crate) async fn blocks(&self) -> (Vec<(Key, Timestamp)>, bool) {
        let view = self.peers.view();
        let asked = view.ring.iter().map(|member| self.blocks_of(member));
        let lists = join_all(asked.collect::<Vec<_>>()).await;
        let has_answered = |member: &Member| {
            view.ring.iter().zip(&lists).any(|(it, list)| it.id == member.id && list.is_some())
        };
        let is_whole = view.coverage(has_answered).unavailable == 0.0;

        let mut latest = BTreeMap::<Key, Block>::new();
        for (key, block) in lists.into_iter().flatten().flatten() {
            let known = latest.entry(key).or_default();
            *known = block.max(*known);
        }
        let blocked = latest.into_iter().filter(|(_, block)| block.blocked);
        (blocked.map(|(key, block)| (key, block.stamp)).collect(), is_whole)
    }

    pub(crate) fn list_blocks(&self, ListBlocks { after }: &ListBlocks) -> BlockList {
        let keys = self.table.keys_with_blocks(*after, BLOCKS_IN_A_PAGE);
        BlockList { blocks: keys.into_iter().map(|key| (key, self.table.block_on(key))).collect() }
    }

    async fn blocks_of(&self, member: &Member) -> Option<Vec<(Key, Block)>> {
        let mut blocks: Vec<(Key, Block)> = Vec::new();
        loop {
            let request = ListBlocks { after: blocks.last().map(|(key, _)| *key) };
            let page = self.ask(member, request, |request| self.list_blocks(request)).await?;
            if page.blocks.is_empty() {
                return Some(blocks);
            }
            blocks.extend(page.blocks);
        }
    }
}
