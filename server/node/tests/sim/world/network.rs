//! A network that delays, reorders, loses and duplicates, and whose links can be cut one way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use keyquay_node::{Notice, Peer, Reply, Request, RowKinds, Transport, Unreachable};
use keyquay_protocol::NodeId;
use parking_lot::Mutex;
use rand::RngExt as _;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom as _;
use serde::Serialize;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Process, later};

/// A frame's header and its share of a TLS record.
const FRAMING_BYTES: usize = 32;

/// Like TCP, a message on a cut link is retried for a while, and so may arrive very late.
const RETRANSMISSIONS: u32 = 6;

#[derive(Default)]
pub(crate) struct Conditions {
    /// Links that carry nothing, each from one host to another.
    pub cuts: BTreeSet<(usize, usize)>,
    /// Added to every message to or from a host.
    pub lag: BTreeMap<usize, Duration>,
    pub loss: f64,
    pub duplication: f64,
    /// A host to which no client is sent.
    pub unlisted: Option<usize>,
}

pub(crate) struct Network {
    pub conditions: Mutex<Conditions>,
    pub(super) processes: Mutex<BTreeMap<usize, Process>>,
    rng: Mutex<StdRng>,
    bytes_sent: Mutex<u64>,
    unsupported_requests: Mutex<u64>,
}

impl Network {
    pub(super) fn new(rng: StdRng) -> Self {
        Self {
            conditions: Mutex::default(),
            processes: Mutex::default(),
            rng: Mutex::new(rng),
            bytes_sent: Mutex::default(),
            unsupported_requests: Mutex::default(),
        }
    }

    /// Cuts every link between the two groups, both ways.
    pub(crate) fn partition(&self, these: &[usize], those: &[usize]) {
        let pairs = these.iter().flat_map(|a| those.iter().flat_map(|b| [(*a, *b), (*b, *a)]));
        self.conditions.lock().cuts.extend(pairs);
    }

    pub(crate) fn heal(&self) {
        *self.conditions.lock() = Conditions::default();
    }

    pub(crate) fn any_process(&self, rng: &mut StdRng) -> Option<Process> {
        let unlisted = self.conditions.lock().unlisted;
        let processes = self.processes.lock();
        let listed = processes.iter().filter(|(host, _)| Some(**host) != unlisted);
        listed.map(|(_, process)| process).choose(rng).cloned()
    }

    /// Whether every node that runs knows every kind of row.
    pub(crate) fn knows_all_rows(&self) -> bool {
        self.processes.lock().values().all(|it| it.node.config().row_kinds == RowKinds::ALL)
    }

    pub(crate) fn bytes_sent(&self) -> u64 {
        *self.bytes_sent.lock()
    }

    /// How many of a later release's new requests have been answered as unsupported.
    pub(crate) fn unsupported_requests(&self) -> u64 {
        *self.unsupported_requests.lock()
    }

    async fn carry<T: Serialize>(
        &self,
        from: usize,
        to: usize,
        message: T,
    ) -> Result<T, Unreachable> {
        let bytes = postcard::experimental::serialized_size(&message).unwrap();
        *self.bytes_sent.lock() += (bytes + FRAMING_BYTES) as u64;
        let (delay, lost) = {
            let (conditions, mut rng) = (self.conditions.lock(), self.rng.lock());
            let lag: Duration = [from, to].iter().filter_map(|host| conditions.lag.get(host)).sum();
            (lag + Duration::from_millis(rng.random_range(1..6)), rng.random_bool(conditions.loss))
        };
        sleep(delay).await;
        for attempt in 0..RETRANSMISSIONS {
            if !self.conditions.lock().cuts.contains(&(from, to)) {
                return if lost { Err(Unreachable) } else { Ok(message) };
            }
            sleep(Duration::from_millis(200 << attempt)).await;
        }
        Err(Unreachable)
    }

    /// How many copies of a message to send.
    fn copies(&self) -> usize {
        1 + usize::from(self.rng.lock().random_bool(self.conditions.lock().duplication))
    }

    fn process(&self, host: usize) -> Result<Process, Unreachable> {
        self.processes.lock().get(&host).cloned().ok_or(Unreachable)
    }

    fn member(&self, host: usize, id: NodeId) -> Result<Process, Unreachable> {
        self.process(host).ok().filter(|process| process.node.id() == id).ok_or(Unreachable)
    }
}

pub(super) fn address(host: usize) -> String {
    host.to_string()
}

/// One host's way onto the network.
pub(super) struct Port {
    pub network: Arc<Network>,
    pub host: usize,
    pub is_upgraded: bool,
}

impl Port {
    fn send_new_messages(&self, to: Peer<'_>, (request, notice): (Request, Notice)) {
        self.send(to, notice);
        let (network, reply) = (self.network.clone(), self.call(to, request));
        tokio::spawn(async move {
            if let Ok(reply) = reply.await {
                assert_eq!(reply, Reply::Unsupported);
                *network.unsupported_requests.lock() += 1;
            }
        });
    }
}

impl Transport for Port {
    fn call(
        &self,
        to: Peer<'_>,
        mut request: Request,
    ) -> BoxFuture<'static, Result<Reply, Unreachable>> {
        let (here, there, id) = (self.host, to.address.parse().unwrap(), to.id);
        if self.is_upgraded {
            later::sent_with(&request).into_iter().for_each(|new| self.send_new_messages(to, new));
            request = later::request(request);
        }
        let (kind, given_up) = (request.kind, request.may_queue().then(CancellationToken::new));
        let deliver = || {
            let (network, request, given_up) =
                (self.network.clone(), request.clone(), given_up.clone());
            tokio::spawn(async move {
                let request = network.carry(here, there, request).await?;
                let process = network.member(there, id)?;
                let answer = process.run(process.node.answer(request));
                let reply = match given_up {
                    Some(given_up) => given_up.run_until_cancelled(answer).await.flatten(),
                    None => answer.await,
                };
                let reply = reply.ok_or(Unreachable)?;
                let reply = if process.is_upgraded { later::reply(kind, reply) } else { reply };
                network.carry(there, here, reply).await
            })
        };
        (1..self.network.copies()).for_each(|_| drop(deliver()));
        let reply = deliver();
        let guard = given_up.map(CancellationToken::drop_guard);
        reply.map(move |reply| (reply.unwrap(), guard).0).boxed()
    }

    fn send(&self, to: Peer<'_>, notice: Notice) {
        let (here, there, id) = (self.host, to.address.parse().unwrap(), to.id);
        let notice = if self.is_upgraded { later::notice(notice) } else { notice };
        for _ in 0..self.network.copies() {
            let (network, notice) = (self.network.clone(), notice.clone());
            tokio::spawn(async move {
                let notice = network.carry(here, there, notice).await?;
                let process = network.member(there, id)?;
                process.run(async { process.node.hear(notice) }).await.ok_or(Unreachable)
            });
        }
    }

    fn discover(&self, address: &str) -> BoxFuture<'static, Result<Vec<NodeId>, Unreachable>> {
        let (network, here, there) = (self.network.clone(), self.host, address.parse().unwrap());
        Box::pin(async move {
            network.carry(here, there, ()).await?;
            let process = network.process(there)?;
            let id = process.run(async { process.node.id() }).await.ok_or(Unreachable)?;
            network.carry(there, here, vec![id]).await
        })
    }
}
