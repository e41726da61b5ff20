//! The memory that clients can keep for as long as they like, and who loses it when it is short.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use keyquay_protocol::Key;

use super::accounts::{Accounts, Payer, Usage};
use crate::listen::Hangup;

/// What a watch or a waiting get takes, beyond its connection and its key's values.
const WATCH_BYTES: usize = 8 << 10;

#[derive(Debug, Clone, Copy)]
pub(super) enum Held {
    Request { bytes: usize },
    Reply { bytes: usize },
    Watch { key: Key, key_bytes: usize },
    Stream { bytes: usize },
    Socket { bytes: usize },
}

impl Held {
    /// What counts against its client. A watcher answers for its whole key, shared or not.
    fn usage(self) -> Usage {
        let (held_bytes, unsent_bytes) = match self {
            Self::Request { bytes } | Self::Stream { bytes } | Self::Socket { bytes } => (bytes, 0),
            Self::Reply { bytes } => (bytes, bytes),
            Self::Watch { key_bytes, .. } => (WATCH_BYTES + key_bytes, 0),
        };
        let streams = matches!(self, Self::Watch { .. } | Self::Stream { .. }).into();
        let sockets = matches!(self, Self::Socket { .. }).into();
        Usage { held_bytes, unsent_bytes, streams, sockets, ..Usage::default() }
    }
}

#[derive(Default)]
struct Watched {
    /// By the ids of their holds.
    watchers: BTreeMap<u64, Payer>,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Holds {
    bytes: usize,
    watched: HashMap<Key, Watched>,
    pub(super) cut_off: u64,
}

impl Holds {
    /// All that is held, with each watched key counted once.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds the hold with this `id`, in place of what it held before.
    pub(super) fn insert(
        &mut self,
        accounts: &mut Accounts,
        payer: &Payer,
        id: u64,
        mut held: Held,
        hangup: Hangup,
    ) {
        self.remove(accounts, payer, id);
        // All who watch a key are charged one size for it, so a change in it is noticed for all.
        if let Held::Watch { key, key_bytes } = &mut held {
            *key_bytes = self.watched.get(key).map_or(*key_bytes, |watched| watched.bytes);
        }
        accounts.of(payer).account.holds.insert(id, (held, hangup));
        accounts.change(payer, Usage::default(), held.usage());
        self.bytes += held.usage().held_bytes;
        if let Held::Watch { key, key_bytes } = held {
            let watched = self.watched.entry(key).or_default();
            watched.watchers.insert(id, payer.clone());
            self.bytes -= std::mem::replace(&mut watched.bytes, key_bytes);
        }
    }

    pub(super) fn remove(
        &mut self,
        accounts: &mut Accounts,
        payer: &Payer,
        id: u64,
    ) -> Option<Hangup> {
        let (held, hangup) = accounts.of(payer).account.holds.remove(&id)?;
        accounts.change(payer, held.usage(), Usage::default());
        self.bytes -= match held {
            Held::Watch { key, .. } => WATCH_BYTES + self.unwatch(key, id),
            _ => held.usage().held_bytes,
        };
        Some(hangup)
    }

    pub(super) fn cut_off(&mut self, accounts: &mut Accounts, payer: &Payer, id: u64) {
        if let Some(hangup) = self.remove(accounts, payer, id) {
            self.cut_off += 1;
            hangup.close();
        }
    }

    /// Each watched key, and what it is thought to take.
    pub(super) fn watched(&self) -> Vec<(Key, usize)> {
        self.watched.iter().map(|(key, watched)| (*key, watched.bytes)).collect()
    }

    /// Holds the new size of `key` against all who watch it.
    pub(super) fn resize(&mut self, accounts: &mut Accounts, key: Key, key_bytes: usize) {
        let Some(watched) = self.watched.get_mut(&key) else { return };
        self.bytes = self.bytes + key_bytes - std::mem::replace(&mut watched.bytes, key_bytes);
        for (id, payer) in watched.watchers.clone() {
            if let Some(hangup) = self.remove(accounts, &payer, id) {
                self.insert(accounts, &payer, id, Held::Watch { key, key_bytes }, hangup);
            }
        }
    }

    /// The bytes that this frees.
    fn unwatch(&mut self, key: Key, id: u64) -> usize {
        let Entry::Occupied(mut watched) = self.watched.entry(key) else { return 0 };
        watched.get_mut().watchers.remove(&id);
        if watched.get().watchers.is_empty() { watched.remove().bytes } else { 0 }
    }
}

/// Of the network that holds the most for its weight, the client that holds the most, and the id of
/// its largest hold: the oldest, among equals. A socket comes last, since its streams go with it.
pub(super) fn largest_of_heaviest(accounts: &Accounts) -> Option<(Payer, u64)> {
    let (network, members) = accounts.networks.iter().max_by_key(|(network, members)| {
        members.usage.held_bytes.div_ceil(network.weight() as usize)
    })?;
    let (client, account) =
        members.clients.iter().max_by_key(|(_, account)| account.usage.held_bytes)?;
    let (&id, _) = account
        .holds
        .iter()
        .map(|(id, (held, _))| (id, held.usage()))
        .max_by_key(|(id, usage)| (usage.sockets == 0, usage.held_bytes, Reverse(*id)))?;
    Some((Payer { network: network.clone(), client: client.clone() }, id))
}
