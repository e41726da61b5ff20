//! This gateway's copy of the bans.
//!
//! It merges whatever any replica has, so it needs no majority, and a replica that is behind cannot
//! set it back. A replica is asked for its bans only when their digest has changed.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use keyquay_protocol::NodeId;

use super::Survey;
use crate::host::Clock as _;
use crate::model::{Ban, Row, RowId};
use crate::placement::{Member, Seat};
use crate::wire::{DigestBans, ListRows};

#[derive(Default)]
pub(super) struct Known {
    rows: BTreeMap<RowId, Row>,
    /// Of each replica's bans, when all of them were last merged.
    digests: BTreeMap<NodeId, u64>,
}

impl Survey {
    /// Those in force, in the order of their networks.
    pub(crate) fn bans(&self) -> Vec<Ban> {
        let (now, known) = (self.clock.now(), self.bans.lock());
        known.rows.values().filter_map(Row::as_ban).filter(|ban| ban.until > now).collect()
    }

    /// Asks the replicas for news, and says whether a majority answered.
    pub(crate) async fn refresh_bans(&self) -> bool {
        let view = self.peers.view();
        let replicas = view.replicas(Ban::KEY);
        let asked = replicas.seats.iter().map(|seat| self.merge_bans_of(&seat.member));
        let answers = join_all(asked.collect::<Vec<_>>()).await;
        let answered =
            replicas.seats.iter().zip(answers).filter_map(|(seat, it)| it.map(|()| seat));
        let answered: Vec<&Seat> = answered.collect();

        let (horizon, mut known) = (self.clock.horizon(), self.bans.lock());
        known.rows.retain(|_, row| row.forget_at() > horizon);
        known.digests.retain(|id, _| answered.iter().any(|seat| seat.member.id == *id));
        replicas.is_quorum(answered.into_iter()) && self.peers.links.see_majority(&view)
    }

    pub(crate) fn digest_bans(&self) -> u64 {
        self.table.digest(Ban::rows(), None)
    }

    async fn merge_bans_of(&self, member: &Member) -> Option<()> {
        let digest = self.ask(member, DigestBans {}, |_| self.digest_bans()).await?;
        if self.bans.lock().digests.get(&member.id) == Some(&digest) {
            return Some(());
        }
        let mut request = ListRows { key: Ban::KEY, range: Ban::rows() };
        loop {
            let page = self.ask_for_rows(member, request.clone()).await?;
            let known = &mut *self.bans.lock();
            for row in self.kinds.decode_all(&page.rows).ok()? {
                let id = row.id();
                let merged = row.over(known.rows.remove(&id));
                known.rows.insert(id, merged);
                request.range = request.range.after(id);
            }
            if !page.truncated {
                known.digests.insert(member.id, digest);
                return Some(());
            }
        }
    }
}
