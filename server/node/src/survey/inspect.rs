//! One key as each of its replicas has it.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use keyquay_protocol::{Key, NodeId, Value};
use serde::{Deserialize, Serialize};

use super::Survey;
use crate::host::Clock as _;
use crate::model::{Body, EntryId, NO_SECRET, Row, RowRange, Timestamp};
use crate::wire::ListRows;

/// What a key's replicas hold of it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Inspection {
    /// The root first.
    pub replicas: Vec<ReplicaReport>,
    /// Whether those that answered hold just the same.
    pub agree: bool,
    /// Each version of each entry, once.
    pub rows: Vec<RowReport>,
    /// The key has more rows than are listed.
    pub truncated: bool,
}

/// One replica of a key.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReplicaReport {
    /// Its id.
    pub id: NodeId,
    /// Its peer address.
    pub address: String,
    /// It has yet to finish copying the key's range.
    pub is_copying: bool,
    /// How many rows it listed, if it answered.
    pub rows: Option<usize>,
}

/// One version of one entry.
#[derive(Debug, Serialize, Deserialize)]
pub struct RowReport {
    /// What kind of entry it is, and which.
    pub entry: String,
    /// Such as "live until" or "removed at".
    pub state: String,
    /// The moment that completes `state`.
    pub at: Timestamp,
    /// Its value, if that is still held.
    pub value: Option<Value>,
    /// The replicas that have this version.
    pub on: Vec<NodeId>,
}

const EXPIRED: &str = "expired at";

impl Survey {
    pub(crate) async fn inspect(&self, key: Key) -> Inspection {
        let seats = self.peers.view().replicas(key).seats;
        let request = ListRows { key, range: RowRange::of_key(key) };
        let asked = seats.iter().map(|seat| self.ask_for_rows(&seat.member, request.clone()));
        let lists = join_all(asked.collect::<Vec<_>>()).await;

        let now = self.clock.now();
        let mut versions = BTreeMap::<_, Vec<NodeId>>::new();
        for (seat, list) in seats.iter().zip(&lists) {
            let Some(list) = list else { continue };
            let rows = list.rows.iter().filter_map(|row| self.kinds.decode(row).ok());
            let held = rows.map(|row| (row.id().entry, state(&row, now), row.value().cloned()));
            let swept = list.swept.iter().map(|&(entry, at)| (entry, (EXPIRED, at), None));
            for version in held.chain(swept) {
                versions.entry(version).or_default().push(seat.member.id);
            }
        }

        let rows = versions.into_iter().map(|((entry, (state, at), value), on)| RowReport {
            entry: name(entry),
            state: state.to_owned(),
            at,
            value,
            on,
        });
        let replicas = seats.iter().zip(&lists).map(|(seat, list)| ReplicaReport {
            id: seat.member.id,
            address: seat.member.address.clone(),
            is_copying: !seat.holds,
            rows: list.as_ref().map(|list| list.rows.len()),
        });
        let digests: Vec<u64> = lists.iter().flatten().map(|list| list.digest).collect();
        Inspection {
            replicas: replicas.collect(),
            agree: digests.windows(2).all(|pair| pair[0] == pair[1]),
            rows: rows.collect(),
            truncated: lists.iter().flatten().any(|list| list.truncated),
        }
    }
}

fn state(row: &Row, now: Timestamp) -> (&'static str, Timestamp) {
    match &row.body {
        Body::Block(block) if block.blocked => ("blocked at", row.stamp),
        Body::Block(_) => ("unblocked at", row.stamp),
        Body::Ban(_) => ("set at", row.stamp),
        _ if row.is_live(now) => ("live until", row.expires_at()),
        _ if row.value().is_some() => (EXPIRED, row.expires_at()),
        _ => ("removed at", row.stamp),
    }
}

fn name(entry: EntryId) -> String {
    match entry {
        EntryId::Block => "block".to_owned(),
        EntryId::Plain { secret_hash: NO_SECRET, value_hash } => format!("value {value_hash:.8}"),
        EntryId::Plain { secret_hash, value_hash } => {
            format!("value {value_hash:.8}, secret {secret_hash:.8}")
        }
        EntryId::Immutable(hash) => format!("immutable {hash:.8}"),
        EntryId::Signed(signer) => format!("signed by {signer:.8}"),
        EntryId::Claim => "claim".to_owned(),
        EntryId::Group(writer) => format!("group entry of {writer:.8}"),
        EntryId::Pkarr(signer) => format!("pkarr packet of {signer:.8}"),
        EntryId::Ban(network) => format!("ban of {}/{}", network.address, network.bits),
    }
}
