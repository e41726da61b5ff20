//! The count of open connections: in all, for each network, and for each client.
//!
//! At a cap, turning newcomers away would hand the node to whoever came first and stayed. So an
//! old connection makes way if one can be spared: one with no request being answered, or failing
//! that, one of a network or a client that holds many more than the newcomer's does.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use keyquay_node::Client;
use parking_lot::Mutex;

use super::Hangup;
use super::limits::Limits;
use crate::access::{Access, AccessConfig};
use crate::scheduler;

/// How many of the networks with the most connections, and of their clients, are searched.
const SEARCHED: usize = 16;

/// Shared by all public listeners, since they draw on the same file descriptors and memory.
pub(crate) struct ConnectionLimiter {
    access: Arc<Access>,
    pub(super) limits: Limits,
    connections: Pool,
    /// Those that have become WebSockets. Its lock is taken second.
    sockets: Pool,
    next_serial: AtomicUsize,
}

#[derive(Default)]
struct Pool {
    networks: Mutex<Ranked<Clients>>,
    /// A copy of their count, which can be read without the lock.
    open: AtomicUsize,
}

impl Pool {
    fn count(&self) -> usize {
        self.open.load(Ordering::Relaxed)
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

    fn remove(&self, networks: &mut Ranked<Clients>, old: &OpenConnection) {
        self.update(networks, old, |all| all.remove(&old.serial));
    }

    fn insert(&self, networks: &mut Ranked<Clients>, new: &Arc<OpenConnection>) {
        self.update(networks, new, |all| all.insert(new.serial, Arc::clone(new)));
    }
}

impl ConnectionLimiter {
    /// Allows `most` connections, or as many as there are file descriptors for. It raises the
    /// process's limit on those.
    pub(crate) fn new(access: Arc<Access>, most: usize) -> Arc<Self> {
        Self::with_limits(access, Limits::for_this_process(most))
    }

    /// For the admin listener, so that a crowd at the public door cannot shut the operator out.
    pub(crate) fn for_operator() -> Arc<Self> {
        Self::with_limits(Access::new(AccessConfig::default()), Limits::for_operator())
    }

    pub(super) fn with_limits(access: Arc<Access>, limits: Limits) -> Arc<Self> {
        let (connections, sockets, next_serial) = Default::default();
        Arc::new(Self { access, limits, connections, sockets, next_serial })
    }

    /// WebSockets included.
    pub(crate) fn open_connections(&self) -> usize {
        self.connections.count() + self.open_sockets()
    }

    pub(crate) fn open_sockets(&self) -> usize {
        self.sockets.count()
    }

    pub(super) fn is_full(&self) -> bool {
        self.connections.count() >= self.limits.connections
            || self.open_connections() >= self.limits.connections_and_sockets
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
        let Self { connections, sockets, limits, .. } = &**self;
        let mut networks = connections.networks.lock();
        let own = networks.of(&new.client);
        let held = own.map_or(0, Count::count);
        let is_at_own_cap = held >= limits.connections_per_client && !new.is_proxy;
        let making_way = if is_at_own_cap && !self.access.has_token_for_more(peer, held) {
            Some(Arc::clone(spare(own?, false)?))
        } else if self.is_full() {
            let only_lacks_descriptors = networks.count < limits.connections;
            let socket = || {
                let mut networks = sockets.networks.lock();
                let old = Arc::clone(least_missed(&networks, &new.client)?);
                sockets.remove(&mut networks, &old);
                Some(old)
            };
            // Where most are sockets, an idle connection is likely to be about to become one.
            let first = (only_lacks_descriptors && sockets.count() > networks.count).then(socket);
            Some(first.flatten().or_else(|| least_missed(&networks, &new.client).cloned())?)
        } else {
            None
        };
        if let Some(old) = &making_way {
            connections.remove(&mut networks, old);
        }
        connections.insert(&mut networks, &new);
        drop(networks);
        if let Some(old) = making_way {
            old.hangup.close();
        }
        Some(Permit { limiter: Arc::clone(self), connection: new, is_socket: false })
    }
}

impl scheduler::Connections for ConnectionLimiter {
    fn count(&self) -> usize {
        self.connections.count()
    }

    fn close_idle(&self, most: usize) -> bool {
        let mut networks = self.connections.networks.lock();
        let idle = networks.heaviest(most + 1).find_map(|(_, clients)| {
            clients.heaviest(0).find_map(|(_, all)| spare(all, false).filter(|it| !it.is_proxy))
        });
        let Some(idle) = idle.cloned() else { return false };
        self.connections.remove(&mut networks, &idle);
        idle.hangup.close();
        true
    }
}

/// The connection that should make way for a `newcomer`.
fn least_missed<'a>(
    networks: &'a Ranked<Clients>,
    newcomer: &Client,
) -> Option<&'a Arc<OpenConnection>> {
    let own_network = newcomer.network();
    let held = networks.of(newcomer).map_or(0, Count::count);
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
    let closable = || connections.values().filter(|open| open.hangup.is_assigned());
    let idle = closable().find(|open| !open.is_busy.load(Ordering::Relaxed));
    idle.or_else(|| closable().next().filter(|open| may_be_busy && !open.is_proxy))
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
    is_socket: bool,
}

impl Permit {
    pub(super) fn limits(&self) -> &Limits {
        &self.limiter.limits
    }

    pub(super) fn count_as_socket(&mut self) {
        let ConnectionLimiter { connections, sockets, .. } = &*self.limiter;
        self.connection.set_busy(true);
        connections.remove(&mut connections.networks.lock(), &self.connection);
        sockets.insert(&mut sockets.networks.lock(), &self.connection);
        self.is_socket = true;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let pool = if self.is_socket { &self.limiter.sockets } else { &self.limiter.connections };
        pool.remove(&mut pool.networks.lock(), &self.connection);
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

impl Ranked<Clients> {
    fn of(&self, client: &Client) -> Option<&Connections> {
        self.get(&client.network())?.get(client)
    }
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
