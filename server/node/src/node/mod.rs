//! The whole node: it builds the layers, gives each what it needs, and has no logic of its own.

mod dispatch;
mod monitor;
mod operate;
mod tasks;

use std::ops::Deref;
use std::sync::Arc;

use keyquay_protocol::NodeId;
pub use monitor::{MemberState, Outlook};
use rand::rngs::StdRng;
use rand::{RngExt as _, SeedableRng as _};
pub use tasks::Stopped;

use crate::admission::{Admission, Budget};
use crate::cluster::{Detector, Gossip, Health, Membership, Peers, RingClock};
use crate::coordinator::Coordinator;
use crate::host::{Clock, Config, Disk, SharedRng, Store, Transport};
use crate::maintenance::{Canary, Election, Vitals};
use crate::model::{EntryId, OpenError};
use crate::replica::{Leases, Progress, Replica, Root, Transfer, root_budget};
use crate::rooms::Rooms;
use crate::service::{Operator, Service, Topics};
use crate::survey::Survey;
use crate::table::Table;

/// A handle to a node: gateway, store and ring member at once. Cheap to clone.
///
/// All that it does happens in its [tasks](Self::tasks) or in a caller's future, but for the one
/// task that drives the fair queue while puts wait in it.
#[derive(Clone)]
pub struct Node(Arc<Layers>);

struct Layers {
    config: Config,
    rng: Arc<SharedRng>,
    admission: Arc<Admission>,
    peers: Arc<Peers>,
    detector: Detector,
    gossip: Arc<Gossip>,
    rooms: Arc<Rooms>,
    replica: Arc<Replica>,
    transfer: Arc<Transfer>,
    service: Arc<Service>,
    operator: Operator,
    survey: Survey,
    coverage: monitor::LatestCoverage,
    vitals: Arc<Vitals>,
    election: Arc<Election>,
    canary: Canary,
}

/// To its clients, a node is its service.
impl Deref for Node {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.0.service
    }
}

impl Node {
    /// Indexes what is in `store`, and makes an identity if it has none. This blocks.
    pub fn open(
        config: Config,
        store: Arc<dyn Store>,
        transport: Arc<dyn Transport>,
        clock: Arc<dyn Clock>,
        mut rng: StdRng,
    ) -> Result<Self, OpenError> {
        let (disk, clock) = (Arc::new(Disk::new(store)), Arc::new(RingClock::new(clock)));
        let membership =
            Arc::new(Membership::open(disk.clone(), clock.clone(), &config, rng.random())?);
        let view = membership.view();
        let admission = Admission::new(root_budget(Budget::new(&config), &view), clock.clone());
        let charged = (admission.clone() as _, &view.root_of);
        let table =
            Arc::new(Table::open(disk.clone(), config.capacity_bytes, charged, clock.now())?);
        clock.resume(table.last_believed);

        let peers = Arc::new(Peers::new(membership.clone(), transport, clock.clone(), &config));
        let detector = Detector::new(peers.clone(), clock.now(), StdRng::from_rng(&mut rng));
        let gossip = Arc::new(Gossip::new(peers.clone(), clock.clone(), disk.clone()));
        let rooms = Arc::new(Rooms::new(
            peers.clone(),
            table.clone(),
            clock.clone(),
            config.room_backlog_bytes,
            rng.random::<u64>() >> 2,
        ));
        let rng = Arc::new(SharedRng::new(rng));

        let (topics, progress) = (Arc::new(Topics::default()), Arc::new(Progress::default()));
        let root = Root::new(
            table.clone(),
            disk.clone(),
            admission.clone(),
            membership.clone(),
            clock.clone(),
        );
        let leases = Leases::new(peers.clone(), {
            let (topics, rooms) = (topics.clone(), rooms.clone());
            move |change| {
                topics.hint(change);
                if change.entry == EntryId::Block {
                    rooms.heed_block(change.key);
                }
            }
        });
        let replica = Arc::new(Replica {
            table: table.clone(),
            disk: disk.clone(),
            membership,
            clock: clock.clone(),
            root: Arc::new(root),
            leases: Arc::new(leases),
            progress: progress.clone(),
            kinds: config.row_kinds,
        });
        let transfer = Arc::new(Transfer { replica: replica.clone(), peers: peers.clone() });
        let coordinator =
            Arc::new(Coordinator::new(peers.clone(), gossip.clone(), replica.clone(), rng.clone()));

        let service = Arc::new(Service {
            coordinator,
            clock: clock.clone(),
            topics,
            max_ttl: config.max_ttl,
        });
        let operator = Operator {
            service: service.clone(),
            peers: peers.clone(),
            gossip: gossip.clone(),
            progress: progress.clone(),
            disk: disk.clone(),
        };

        let survey = Survey::new(
            peers.clone(),
            clock.clone(),
            table.clone(),
            admission.clone(),
            config.row_kinds,
        );

        let health =
            Health { peers: peers.clone(), gossip: gossip.clone(), clock: clock.clone(), disk };
        let vitals = Arc::new(Vitals { health, table, progress, row_kinds: config.row_kinds });
        let election = Arc::new(Election::new(peers.clone(), clock, rng.clone(), vitals.clone()));
        let canary = Canary { election: election.clone(), service: service.clone() };
        Ok(Self(Arc::new(Layers {
            config,
            rng,
            admission,
            peers,
            detector,
            gossip,
            rooms,
            replica,
            transfer,
            service,
            operator,
            survey,
            coverage: Default::default(),
            vitals,
            election,
            canary,
        })))
    }

    /// Makes the empty `store` that of the first member of a new ring. The caller then flushes it.
    pub fn found_ring(
        store: Arc<dyn Store>,
        clock: Arc<dyn Clock>,
        mut rng: StdRng,
    ) -> Result<NodeId, OpenError> {
        Membership::found_ring(
            Arc::new(Disk::new(store)),
            Arc::new(RingClock::new(clock)),
            rng.random(),
        )
    }

    /// The node's place on the circle.
    pub fn id(&self) -> NodeId {
        self.0.peers.id()
    }

    /// Its rooms.
    pub fn rooms(&self) -> &Arc<Rooms> {
        &self.0.rooms
    }

    /// The settings it was opened with.
    pub fn config(&self) -> &Config {
        &self.0.config
    }
}
