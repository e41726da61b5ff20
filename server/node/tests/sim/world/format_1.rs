//! Turns stopped hosts' disks into what a ring of storage format 1 would have left.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use keyquay_node::{Slot, Store as _, Timestamp};
use keyquay_protocol::{Digest, Key, NodeId};
use serde::{Deserialize, Serialize};

use super::World;

type State = ([u8; 32], BTreeMap<NodeId, Member>);

#[derive(Serialize, Deserialize)]
struct Member {
    id: NodeId,
    life: u32,
    version: u64,
    stage: u32,
    address: String,
    public_url: String,
    holds: Vec<(Edge, Edge)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Edge {
    At(Key),
    End,
}

impl World {
    /// Drops from the host's member list what members have said of their capacity and zone.
    pub(crate) fn forget_sites(&self, host: usize) {
        self.edit_state(host, |_| {});
    }

    /// Also gives each key to its closest member and that one's neighbours. The ring must be at rest.
    pub(crate) fn place_by_nearness(&mut self) {
        let everything = Slot { forget_at: Timestamp::ZERO, serial: 0 };
        let disks = || self.hosts.iter().map(|host| &host.disk);
        let rows: BTreeSet<_> = disks()
            .flat_map(|it| it.scan(everything))
            .map(|(at, row)| (at.forget_at, row))
            .collect();
        for host in 0..self.hosts.len() {
            let mut own = Vec::new();
            self.edit_state(host, |(identity, members)| {
                let ids: Vec<NodeId> = members.keys().copied().collect();
                for (place, member) in members.values_mut().enumerate() {
                    member.holds =
                        arc(&ids, place).into_iter().map(|it| (it.start, it.end)).collect();
                }
                own = members[&NodeId::from_bytes(*Digest::of(identity).as_bytes())].holds.clone();
            });
            let disk = &self.hosts[host].disk;
            Vec::from_iter(disk.scan(everything))
                .into_iter()
                .for_each(|(slot, _)| disk.erase(slot));
            for (serial, (forget_at, row)) in (0..).zip(&rows) {
                if own.iter().any(|(start, end)| (*start..*end).contains(&Edge::At(key_of(row)))) {
                    disk.write(Slot { forget_at: *forget_at, serial }, row);
                }
            }
            disk.flush_now();
        }
    }

    fn edit_state(&self, host: usize, edit: impl FnOnce(&mut State)) {
        let disk = &self.hosts[host].disk;
        let Some(saved) = disk.load_state() else { return };
        let mut state: State = postcard::from_bytes(&saved).unwrap();
        edit(&mut state);
        disk.save_state(&postcard::to_stdvec(&state).unwrap());
        disk.flush_now();
    }
}

/// The keys that are closest to the member at `place`, or to one of its two neighbours.
fn arc(ids: &[NodeId], place: usize) -> Vec<Range<Edge>> {
    let at = |place: usize| {
        u128::from_be_bytes(*ids[place % ids.len()].as_bytes().first_chunk().unwrap())
    };
    let border_after = |place: usize| {
        let middle =
            at(place).wrapping_add(at(place + 1).wrapping_sub(at(place)) / 2).to_be_bytes();
        Edge::At(Key::from_bytes(std::array::from_fn(|it| middle.get(it).copied().unwrap_or(0))))
    };
    let (start, end) = (border_after(place + ids.len() - 2), border_after(place + 1));
    let zero = Edge::At(Key::from_bytes([0; 20]));
    if start < end { Vec::from([start..end]) } else { vec![zero..end, start..Edge::End] }
}

/// A row ends with its key and two times, which are variable-length numbers.
fn key_of(row: &[u8]) -> Key {
    let is_in_a_time = |byte: &u8| byte & 0x80 != 0;
    let last_time = row[..row.len() - 1].iter().rev().take_while(|it| is_in_a_time(it)).count() + 1;
    Key::from_bytes(*row[..row.len() - 2 * last_time].last_chunk().unwrap())
}
