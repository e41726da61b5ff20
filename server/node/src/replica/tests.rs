//! Repair and hand-off between a few replicas, with no layer above them and no loop running.

use std::ops::Bound::Excluded;
use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;
use keyquay_protocol::{Key, NodeId};
use parking_lot::Mutex;
use rand::SeedableRng as _;
use rand::rngs::StdRng;

use super::transfer::TransferError;
use super::*;
use crate::admission::{Admission, Budget};
use crate::cluster::{CallError, Gossip, Membership, Peers, RingClock};
use crate::host::{Clock, Config, Disk, MemoryStore, Peer, SharedRng, Transport, Unreachable};
use crate::model::tests::{at, put, remove};
use crate::model::{
    Cutoff, ROW_OVERHEAD_BYTES, Row, RowId, RowKinds, RowRange, Spans, Timestamp, WHOLE,
};
use crate::placement::{Member, Stage};
use crate::table::tests::open_on;
use crate::wire::{
    self, Batch, Call as _, Compare, CompareShared, Fetch, Notice, Offer, Refusal, Reply, Request,
    Scan, SwapMembers,
};

const ROWS: u64 = 1000;
const ROW_BYTES: u64 = ROW_OVERHEAD_BYTES + 1;

struct Stopped;

impl Clock for Stopped {
    fn now(&self) -> Timestamp {
        at(100)
    }
}

/// Carries requests to the members that still exist, and counts them.
#[derive(Default)]
struct Wire {
    members: Mutex<Vec<Weak<Handoff>>>,
    requests: Mutex<Vec<u16>>,
}

impl Transport for Wire {
    fn call(
        &self,
        to: Peer<'_>,
        request: Request,
    ) -> BoxFuture<'static, Result<Reply, Unreachable>> {
        self.requests.lock().push(request.kind);
        let members: Vec<_> = self.members.lock().iter().filter_map(Weak::upgrade).collect();
        let member = members.into_iter().find(|it| it.id() == to.id);
        Box::pin(async move {
            let (Handoff { transfer, gossip }, body) =
                (&**member.as_ref().ok_or(Unreachable)?, &request.body);
            Ok(match request.kind {
                SwapMembers::KIND => {
                    Reply::to::<SwapMembers>(&gossip.answer(wire::decode(body).unwrap()).await)
                }
                Compare::KIND => {
                    Reply::to::<Compare>(&transfer.compare(&wire::decode(body).unwrap()))
                }
                CompareShared::KIND => Reply::to::<CompareShared>(
                    &transfer.compare_shared(&wire::decode(body).unwrap()),
                ),
                Fetch::KIND => Reply::to::<Fetch>(&transfer.fetch(&wire::decode(body).unwrap())),
                Scan::KIND => Reply::to::<Scan>(&transfer.scan(&wire::decode(body).unwrap())),
                Offer::KIND => {
                    Reply::to::<Offer>(&transfer.take_offer(&wire::decode(body).unwrap()).await)
                }
                Batch::KIND => {
                    Reply::to::<Batch>(&transfer.take_batch(&wire::decode(body).unwrap()).await)
                }
                _ => Reply::Unsupported,
            })
        })
    }

    fn send(&self, _: Peer<'_>, _: Notice) {}

    fn discover(&self, _: &str) -> BoxFuture<'static, Result<Vec<NodeId>, Unreachable>> {
        unreachable!("no seeds are tried")
    }
}

impl Wire {
    /// A member that holds every key, or that joins those there are and holds none.
    fn add(self: &Arc<Self>, holds: bool, config: Config) -> Arc<Handoff> {
        let (disk, clock) = (
            Arc::new(Disk::new(Arc::new(MemoryStore::default()))),
            Arc::new(RingClock::new(Arc::new(Stopped))),
        );
        let identity = [self.members.lock().len() as u8; 32];
        let membership =
            Arc::new(Membership::open(disk.clone(), clock.clone(), &config, identity).unwrap());
        let peers = Arc::new(Peers::new(membership.clone(), self.clone(), clock.clone(), &config));
        let gossip = Arc::new(Gossip::new(peers.clone(), clock.clone(), disk.clone()));
        let table = Arc::new(open_on(disk.clone(), config.capacity_bytes));
        let admission = Admission::new(Budget::new(&config), clock.clone());
        let root = Arc::new(Root::new(
            table.clone(),
            disk.clone(),
            admission,
            membership.clone(),
            clock.clone(),
        ));
        let (leases, progress) = (Arc::new(Leases::new(peers.clone(), |_| {})), Arc::default());
        let kinds = config.row_kinds;
        let replica =
            Arc::new(Replica { table, disk, membership, clock, root, leases, progress, kinds });
        let member = Arc::new(Handoff { transfer: Arc::new(Transfer { replica, peers }), gossip });
        if !holds {
            member.gossip.amend(|me| (me.stage, me.holds) = (Stage::Joining, Spans::new()));
        }
        for other in self.members.lock().iter().filter_map(Weak::upgrade) {
            other.gossip.learn(&[member.me()]);
            member.gossip.learn(&[other.me()]);
        }
        self.members.lock().push(Arc::downgrade(&member));
        member
    }

    fn count(&self, kind: u16) -> usize {
        self.requests.lock().iter().filter(|it| **it == kind).count()
    }
}

impl Handoff {
    fn id(&self) -> NodeId {
        self.transfer.peers.id()
    }

    fn me(&self) -> Arc<Member> {
        self.transfer.peers.view().me.clone()
    }

    fn take(&self, row: &Row) {
        self.transfer.replica.accept(row, &row.encode());
    }

    fn fill(&self) {
        (0..ROWS).for_each(|index| self.take(&put(&index.to_string(), "v", 1, 900)));
    }

    fn records(&self) -> u64 {
        self.transfer.replica.table.records()
    }

    /// Goes on for as long as a round changes what it holds.
    async fn rounds(&self) -> Vec<TransferError> {
        loop {
            let (before, failures) = (self.me(), self.round().await);
            if self.me() == before {
                return failures;
            }
        }
    }

    async fn repair(&self) -> Vec<TransferError> {
        let rng = Arc::new(SharedRng::new(StdRng::seed_from_u64(0)));
        let repair = Repair { transfer: self.transfer.clone(), rng };
        repair
            .round(&self.transfer.peers.view(), Cutoff::settled(at(100)), &mut Default::default())
            .await
    }
}

#[tokio::test(start_paused = true)]
async fn repair_fetches_only_what_differs_and_then_only_compares() {
    let wire = Arc::new(Wire::default());
    let [ahead, behind] = [(); 2].map(|()| wire.add(true, Config::default()));
    ahead.fill();
    behind.fill();
    ahead.take(&remove("7", "v", 2, 0));
    ahead.take(&put("from a fast clock", "v", 86_400, 90_000));
    ahead.take(&put("still in flight", "v", 100, 900));

    assert_eq!(behind.repair().await, []);
    assert_eq!((behind.records(), wire.count(Fetch::KIND)), (ROWS, 2));
    wire.requests.lock().clear();
    assert_eq!(behind.repair().await, []);
    assert_eq!(*wire.requests.lock(), [CompareShared::KIND]);
}

#[tokio::test(start_paused = true)]
async fn a_full_replica_still_learns_of_every_remove() {
    let wire = Arc::new(Wire::default());
    let ahead = wire.add(true, Config::default());
    let full = wire.add(true, Config { capacity_bytes: 200 * ROW_BYTES, ..Config::default() });
    ahead.fill();
    for key in (0..200).map(|index| format!("held {index}")) {
        full.take(&put(&key, "v", 1, 900));
        ahead.take(&remove(&key, "v", 2, 0).merge(put(&key, "v", 1, 900)));
    }
    assert!(full.repair().await.iter().any(TransferError::is_want_of_room));
    // The bytes of the removed values make room for one more row.
    assert!(full.records() <= 1, "{} values are left", full.records());
}

#[tokio::test(start_paused = true)]
async fn a_range_that_ends_before_it_starts_is_empty() {
    let member = Arc::new(Wire::default()).add(true, Config::default());
    member.fill();
    for (start, end) in [([1; 20], [0; 20]), ([0xff; 20], [0; 20]), ([7; 20], [7; 20])] {
        let [start, end] = [start, end].map(|key| Excluded(RowId::first_of(Key::from_bytes(key))));
        let (kinds, range) = (RowKinds::ALL, RowRange { start, end });
        let compared = member.transfer.compare(&Compare { kinds, range, cutoff: None, digest: 0 });
        assert!(matches!(compared, Ok(wire::Comparison::Same)));
    }
}

#[tokio::test(start_paused = true)]
async fn repair_says_who_stood_in_its_way() {
    let wire = Arc::new(Wire::default());
    let [here, lost] = [(); 2].map(|()| wire.add(true, Config::default()));
    let id = lost.id();
    drop(lost);
    assert_eq!(here.repair().await, [TransferError::Call(id, CallError::Unreachable)]);
    assert_eq!(here.repair().await, [TransferError::Down(id)]);
}

#[tokio::test(start_paused = true)]
async fn a_range_is_claimed_then_released_and_only_then_dropped() {
    let (wire, config) = (Arc::new(Wire::default()), Config { replicas: 1, ..Config::default() });
    let old = wire.add(true, config.clone());
    old.fill();
    let new = wire.add(false, config);
    assert_eq!((old.round().await, old.records()), (vec![], ROWS));

    assert_eq!(new.round().await, []);
    assert_eq!(new.me().holds, new.transfer.peers.view().owned);
    assert!(new.records() > 0 && old.records() == ROWS);

    old.gossip.learn(&[new.me()]);
    assert_eq!(old.round().await, []);
    assert_eq!(old.me().holds, old.transfer.peers.view().owned);
    assert_eq!(old.records() + new.records(), ROWS);
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_is_short_of_room_claims_as_much_as_it_has_whole() {
    let wire = Arc::new(Wire::default());
    let old = wire.add(true, Config::default());
    old.fill();
    let new = wire.add(false, Config { capacity_bytes: 400 * ROW_BYTES, ..Config::default() });
    assert!(new.rounds().await.iter().all(TransferError::is_want_of_room));

    let rows_in = |member: &Handoff| {
        let spans = new.me().holds.iter().cloned().collect::<Vec<_>>();
        spans
            .iter()
            .flat_map(|span| member.transfer.replica.table.fingerprints(span.into(), None, 9999))
            .collect::<Vec<_>>()
    };
    assert_eq!((rows_in(&new).len(), rows_in(&new)), (400, rows_in(&old)));
    assert!(new.me().holds.gaps(&WHOLE).next().is_some());
}

#[tokio::test(start_paused = true)]
async fn members_that_know_different_kinds_of_row_copy_nothing() {
    let wire = Arc::new(Wire::default());
    let old = wire.add(true, Config::default());
    old.fill();
    let new = wire.add(false, Config { row_kinds: RowKinds(3), ..Config::default() });
    assert_eq!(new.round().await[0], TransferError::Refused(old.id(), Refusal::RowKinds));
    assert!(new.me().holds.is_empty() && new.records() == 0);
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_fetches_by_key_only_what_changed_after_its_head_start() {
    let wire = Arc::new(Wire::default());
    let holder = wire.add(true, Config::default());
    holder.fill();
    let newcomer = wire.add(false, Config::default());
    newcomer.transfer.prefetch(&newcomer.transfer.peers.view()).await;
    assert_eq!((newcomer.records(), wire.count(Scan::KIND)), (ROWS, 2));
    assert!(newcomer.me().holds.is_empty());

    holder.take(&remove("7", "v", 2, 0));
    assert_eq!(newcomer.rounds().await, []);
    assert_eq!((newcomer.records(), wire.count(Fetch::KIND)), (ROWS - 1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_head_start_that_does_not_fit_leaves_the_room_to_whole_ranges() {
    let wire = Arc::new(Wire::default());
    let holder = wire.add(true, Config::default());
    holder.fill();
    let small = Config { capacity_bytes: 700 * ROW_BYTES, ..Config::default() };
    let newcomer = wire.add(false, small);
    newcomer.take(&put("only here", "v", 1, 900));

    newcomer.transfer.prefetch(&newcomer.transfer.peers.view()).await;
    assert_eq!((newcomer.records(), wire.count(Scan::KIND)), (1, 4));
}
