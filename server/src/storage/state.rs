//! The node's note about itself, which may be larger than a page that sled keeps safely.
//!
//! It is cut into chunks, and written to whichever of two banks is not in use. One last insert then
//! names that bank. A file of its own would be simpler, but only sled's log orders it both after the
//! rows written before it and before those written after.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::recovery::Damage;

const CHUNK_BYTES: usize = 4096;
const HEAD_KEY: &[u8] = b"head";

pub(super) struct State(sled::Tree);

/// Which chunks make up the state. Any others are left over, and will be overwritten.
#[derive(Serialize, Deserialize)]
struct Head {
    bank: bool,
    chunks: u32,
}

impl Head {
    fn read(tree: &sled::Tree) -> anyhow::Result<Option<Self>> {
        Ok(tree.get(HEAD_KEY)?.map(|head| postcard::from_bytes(&head)).transpose()?)
    }

    fn chunk_keys(&self) -> impl Iterator<Item = [u8; 8]> {
        (0..self.chunks).map(|index| (u64::from(self.bank) << 32 | u64::from(index)).to_be_bytes())
    }
}

impl State {
    pub(super) fn new(tree: sled::Tree) -> Self {
        Self(tree)
    }

    pub(super) fn load(&self) -> anyhow::Result<Option<Bytes>> {
        let tree = &self.0;
        let Some(head) = Head::read(tree)? else { return Ok(None) };
        let lost = || Damage::new("part of the node's member list is missing");
        let mut state = Vec::new();
        for key in head.chunk_keys() {
            state.extend_from_slice(&tree.get(key)?.ok_or_else(lost)?);
        }
        Ok(Some(state.into()))
    }

    pub(super) fn save(&mut self, state: &[u8]) -> anyhow::Result<()> {
        let tree = &self.0;
        let chunks = state.chunks(CHUNK_BYTES);
        let bank = Head::read(tree)?.is_some_and(|in_use| !in_use.bank);
        let head = Head { bank, chunks: chunks.len().try_into()? };
        for (key, chunk) in head.chunk_keys().zip(chunks) {
            tree.insert(key, chunk)?;
        }
        tree.insert(HEAD_KEY, postcard::to_stdvec(&head)?)?;
        Ok(())
    }
}
