//! The count of open connections: in all, for each network, and for each client.
//!
//! At a cap, turning newcomers away would hand the node to whoever came first and stayed. So an
//! old connection makes way if one can be spared: one with no request being answered, or failing
//! that, one of a network or a client that holds many more than the newcomer's does.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use keyquay_node::Client;
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::limits::Limits;
use crate::access::Access;
use crate::scheduler;

/// How many of the networks with the most connections, and of their clients, are searched.
const SEARCHED: usize = 16;

/// Shared by all public listeners, since they draw on the same file descriptors and memory.
pub(crate) struct ConnectionLimiter {
    access: Arc<Access>,
    pub(super) limits: Limits,
    networks: Mutex<Ranked<Clients>>,
    /// A copy of their count, which can be read without the lock.
    open: AtomicUsize,
    next_serial: AtomicUsize,
}

impl ConnectionLimiter {
    /// Allows `most` connections, or as many as there are file descriptors for. It raises the
    /// process's limit on those.
    pub(crate) fn new(access: Arc<Access>, most: usize) -> Arc<Self> {
        Self::with_limits(access, Limits::for_this_process(most))
    }

    pub(super) fn with_limits(access: Arc<Access>, limits: Limits) -> Arc<Self> {
        let (networks, open, next_serial) = Default::default();
        Arc::new(Self { access, limits, networks, open, next_serial })
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.open.load(Ordering::Relaxed)
    }

    pub(super) fn is_full(&self) -> bool {
        self.open_connections() >= self.limits.connections
    }

    /// Lets a connection from `peer` in, closing another if need be, or turns it away.
    pub(super) fn admit(self: &Arc<Self>, peer: IpAddr) -> Option<Permit> {
        let new = Arc::new(OpenConnection {
            client: Client::from_ip(peer),
            serial: self.next_serial.fetch_add(1, Ordering::Relaxed),
            is_proxy: self.access.is_trusted_proxy(peer),
            is_busy: AtomicBool::new(false),
            hangup: Hangup::default(),
        });
        let mut networks = self.networks.lock();
        let own = networks.get(&new.client.network()).and_then(|clients| clients.get(&new.client));
        let held = own.map_or(0, Count::count);
        let making_way = if held >= self.limits.connections_per_client && !new.is_proxy {
            Some(Arc::clone(spare(own?, false)?))
        } else if networks.count >= self.limits.connections {
            Some(Arc::clone(least_missed(&networks, &new.client, held)?))
        } else {
            None
        };
        if let Some(old) = &making_way {
            self.update(&mut networks, old, |connections| connections.remove(&old.serial));
        }
        self.update(&mut networks, &new, |all| all.insert(new.serial, Arc::clone(&new)));
        drop(networks);
        if let Some(old) = making_way {
            old.hangup.close();
        }
        Some(Permit { limiter: Arc::clone(self), connection: new })
    }

    fn update<T>(
        &self,
        networks: &mut Ranked<Clients>,
        OpenConnection { client, serial, .. }: &OpenConnection,
        change: impl FnOnce(&mut Connections) -> T,
    ) {
        networks
            .update(&client.network(), *serial, |clients| clients.update(client, *serial, change));
        self.open.store(networks.count, Ordering::Relaxed);
    }
}

impl scheduler::Connections for ConnectionLimiter {
    fn count(&self) -> usize {
        self.open_connections()
    }

    fn close_idle(&self, most: usize) -> bool {
        let mut networks = self.networks.lock();
        let idle = networks.heaviest(most + 1).find_map(|(_, clients)| {
            clients.heaviest(0).find_map(|(_, all)| spare(all, false).filter(|it| !it.is_proxy))
        });
        let Some(idle) = idle.cloned() else { return false };
        self.update(&mut networks, &idle, |connections| connections.remove(&idle.serial));
        idle.hangup.close();
        true
    }
}

/// The connection that should make way for a `newcomer` that already holds `held`.
fn least_missed<'a>(
    networks: &'a Ranked<Clients>,
    newcomer: &Client,
    held: usize,
) -> Option<&'a Arc<OpenConnection>> {
    let own_network = newcomer.network();
    let network_held = networks.get(&own_network).map_or(0, Count::count);
    networks.heaviest(network_held).find_map(|(network, clients)| {
        let is_own = *network == own_network;
        clients.heaviest(if is_own { held } else { 0 }).find_map(|(_, connections)| {
            let (theirs, ours) =
                if is_own { (connections.len(), held) } else { (clients.count, network_held) };
            spare(connections, theirs > ours + 1)
        })
    })
}

/// A client's oldest idle connection, or else its oldest if that may be a busy one.
fn spare(connections: &Connections, may_be_busy: bool) -> Option<&Arc<OpenConnection>> {
    let closable = || connections.values().filter(|open| open.hangup.0.get().is_some());
    let idle = closable().find(|open| !open.is_busy.load(Ordering::Relaxed));
    idle.or_else(|| closable().next().filter(|open| may_be_busy && !open.is_proxy))
}

/// Closes a connection from outside, by ending the task that owns it.
#[derive(Clone, Default)]
pub(crate) struct Hangup(Arc<OnceLock<AbortHandle>>);

impl Hangup {
    /// Names that task. Until then the connection cannot be closed.
    pub(crate) fn assign(&self, task: AbortHandle) {
        self.0.get_or_init(|| task);
    }

    pub(crate) fn close(&self) {
        self.0.get().inspect(|task| task.abort());
    }
}

/// What the limiter knows of one connection.
pub(super) struct OpenConnection {
    client: Client,
    serial: usize,
    is_proxy: bool,
    is_busy: AtomicBool,
    pub(super) hangup: Hangup,
}

impl OpenConnection {
    /// Says whether the client is waiting for the node, and not the node for the client.
    pub(super) fn set_busy(&self, is_busy: bool) {
        self.is_busy.store(is_busy, Ordering::Relaxed);
    }
}

/// Keeps a connection counted until it is dropped.
pub(super) struct Permit {
    limiter: Arc<ConnectionLimiter>,
    pub(super) connection: Arc<OpenConnection>,
}

impl Permit {
    pub(super) fn limits(&self) -> &Limits {
        &self.limiter.limits
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Self { limiter, connection } = self;
        limiter
            .update(&mut limiter.networks.lock(), connection, |all| all.remove(&connection.serial));
    }
}

/// One client's, by serial number and so oldest first.
type Connections = BTreeMap<usize, Arc<OpenConnection>>;

/// One network's.
type Clients = Ranked<Connections>;

trait Count: Default {
    fn count(&self) -> usize;
}

impl Count for Connections {
    fn count(&self) -> usize {
        self.len()
    }
}

impl Count for Clients {
    fn count(&self) -> usize {
        self.count
    }
}

/// Networks, or the clients of one, sorted by how many connections they hold and then by age.
#[derive(Default)]
struct Ranked<T> {
    count: usize,
    /// Each with the serial number of the connection with which it came.
    holders: HashMap<Client, (usize, T)>,
    ranking: BTreeMap<(usize, Reverse<usize>), Client>,
}

impl<T: Count> Ranked<T> {
    fn get(&self, holder: &Client) -> Option<&T> {
        self.holders.get(holder).map(|(_, held)| held)
    }

    fn update<R>(&mut self, holder: &Client, serial: usize, change: impl FnOnce(&mut T) -> R) {
        let (since, held) = self.holders.entry(holder.clone()).or_insert((serial, T::default()));
        self.ranking.remove(&(held.count(), Reverse(*since)));
        self.count -= held.count();
        change(held);
        self.count += held.count();
        match held.count() {
            0 => _ = self.holders.remove(holder),
            count => _ = self.ranking.insert((count, Reverse(*since)), holder.clone()),
        }
    }

    /// The few that hold the most, if that is `at_least` so many.
    fn heaviest(&self, at_least: usize) -> impl Iterator<Item = (&Client, &T)> {
        let heaviest = self.ranking.iter().rev().take(SEARCHED);
        let holders = heaviest.take_while(move |((count, _), _)| *count >= at_least);
        holders.map(|(_, holder)| (holder, &self.holders[holder].1))
    }
}
