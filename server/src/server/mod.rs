//! A whole running node: storage, the peer network and the gateways, started and stopped in order.

mod embedded;
mod port;
mod settings;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::OptionFuture;
use keyquay_node::{Node, Stopped, Store, SystemClock};
use keyquay_protocol::NodeId;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::access::Access;
use crate::admin::{Admin, AdminToken, enforce_bans};
use crate::gateway::stun::StunSocket;
use crate::gateway::{Gateway, Library};
use crate::listen::{ConnectionLimiter, serve_http, serve_tcp};
use crate::pages;
use crate::peer::{self, Links, Switchboard, Terms};
use crate::scheduler::{Budget, Scheduler};
use crate::storage::{SledStore, StorageConfig};
pub use embedded::Server;
pub(crate) use port::HostPort;
use port::Port;
pub(crate) use settings::{BadSetting, PeerSettings, Settings};

/// How long a stopping node waits for its peers to hear its goodbye.
const FAREWELL_TIME: Duration = Duration::from_secs(2);

/// How long a starting node waits to learn the bans, before it serves with those that it has.
const BANS_TIME: Duration = Duration::from_secs(2);

pub(crate) struct Running {
    /// What is served where, the public HTTP listener first.
    addresses: Vec<(&'static str, SocketAddr)>,
    node: Node,
    access: Arc<Access>,
    store: Arc<SledStore>,
    /// The node's background work.
    upkeep: JoinHandle<Result<(), Stopped>>,
    ring: Option<(Arc<Links<Node>>, JoinHandle<()>)>,
    listeners: JoinSet<()>,
    /// Cancelled once the node has left its ring for good.
    left: CancellationToken,
    /// Fails `/readyz`.
    draining: CancellationToken,
    /// Closes the listeners.
    closing: CancellationToken,
}

impl Running {
    /// Returns once requests are being taken. The node may not be ready yet.
    pub(crate) async fn start(settings: Settings) -> anyhow::Result<Self> {
        let Settings { listen, sunrpc_listen, public_url, peers, data_dir, cache_bytes, .. } =
            &settings;
        let http_port = Port::bind("--listen", listen)?;
        let sunrpc_port = sunrpc_listen.as_ref().map(|at| Port::bind("--sunrpc-listen", at));
        let sunrpc_port = sunrpc_port.transpose()?;
        let admin_port = settings.admin_listen.as_ref().map(|at| Port::bind("--admin-listen", at));
        let admin_port = admin_port.transpose()?;
        let others = Others::bind(&settings)?;

        let mut config = settings.node.clone();
        config.public_url = public_url.clone().unwrap_or_default();
        config.room_backlog_bytes = settings.budget.for_rooms();
        let ring = peers
            .as_ref()
            .map(|peers| prepare_ring(peers, settings.budget, &mut config))
            .transpose()?;
        let transport = match &ring {
            Some((switchboard, _)) => switchboard.links(),
            None => peer::alone(),
        };
        let storage = StorageConfig {
            data_dir: data_dir.clone(),
            capacity_bytes: config.capacity_bytes,
            cache_bytes: *cache_bytes,
            has_ballast: !settings.is_throwaway,
            seeds: ring.is_some().then(|| config.seeds.clone()),
        };
        let (store, node) = tokio::task::spawn_blocking(move || {
            let store = Arc::new(SledStore::open(&storage)?);
            config.seeds.extend_from_slice(store.former_fellows());
            config.may_found = store.former_fellows().is_empty();
            let clock = Arc::new(SystemClock);
            let node = Node::open(config, store.clone(), transport, clock, rand::make_rng())
                .with_context(|| format!("cannot use the data directory {:?}", storage.data_dir))?;
            anyhow::Ok((store, node))
        })
        .await??;
        // A new identity must not be shown to anyone and then lost.
        store.flush().await;

        // All listen before any is served, so that a node that says it is ready has no port shut.
        let mut addresses = Vec::new();
        let mut listen = |service, port: Port| {
            addresses.push((service, port.address()));
            port.listen()
        };
        let http = listen("JSON and XML-RPC", http_port)?;
        let sunrpc = sunrpc_port.map(|port| listen("Sun RPC", port)).transpose()?;
        let operator = admin_port.map(|port| listen("the operator", port)).transpose()?;
        let ring = match ring {
            Some((switchboard, port)) => {
                let (links, listener) = (switchboard.links(), listen("peers", port)?);
                Some((links, tokio::spawn(switchboard.run(node.clone(), listener))))
            }
            None => None,
        };

        addresses.extend(others.stun.as_ref().map(|stun| ("STUN", stun.address)));

        let left = CancellationToken::new();
        let mut running = Self {
            addresses,
            upkeep: tokio::spawn({
                let (node, left) = (node.clone(), left.clone());
                async move {
                    match node.run().await {
                        Stopped::Left => left.cancel(),
                        fault => return Err(fault),
                    }
                    Ok(())
                }
            }),
            node,
            access: Access::new(settings.access),
            store,
            ring,
            listeners: JoinSet::new(),
            left,
            draining: CancellationToken::new(),
            closing: CancellationToken::new(),
        };
        let operator = operator.map(|listener| (listener, settings.admin_token));
        timeout(BANS_TIME, enforce_bans(&running.node, &running.access)).await.ok();
        running.open_gateways(settings.budget, http, sunrpc, operator, others);
        Ok(running)
    }

    fn open_gateways(
        &mut self,
        budget: Budget,
        http: TcpListener,
        sunrpc: Option<TcpListener>,
        operator: Option<(TcpListener, Option<AdminToken>)>,
        others: Others,
    ) {
        let access = self.access();
        let limiter = ConnectionLimiter::new(access.clone(), budget.connections());
        let cores = tokio::runtime::Handle::current().metrics().num_workers();
        let scheduler = Scheduler::new(budget, cores, limiter.clone());
        let gateway = Gateway::new(self.node.clone(), access, scheduler, self.draining.clone());
        let gateway = gateway.offering(others.disabled, others.stun_name);
        if let Some(socket) = others.stun {
            self.listeners.spawn(gateway.clone().serve_stun(socket, self.closing.clone()));
        }
        let (node, left, closing) = (self.node.clone(), self.left.clone(), self.closing.clone());
        let admin = Admin::new(node, gateway.clone(), limiter.clone(), left, closing);
        self.listeners.spawn(admin.clone().keep_history());
        self.listeners.spawn(admin.clone().watch_health());
        self.listeners.spawn(admin.clone().follow_bans());
        self.listeners.spawn(gateway.clone().charge_watchers(self.closing.clone()));

        let extra = match operator {
            Some(_) => pages::home(),
            None => pages::home_with_dashboard_link().merge(admin.public_routes()),
        };
        let service = gateway.service(extra, pages::assets());
        self.listeners.spawn(serve_http(http, limiter.clone(), self.closing.clone(), service));

        if let Some(listener) = sunrpc {
            let closing = self.closing.clone();
            self.listeners.spawn(serve_tcp(
                listener,
                limiter,
                closing.clone(),
                move |connection, from| {
                    let (gateway, closing) = (gateway.clone(), closing.clone());
                    let hangup = connection.hangup();
                    async move { gateway.serve_sunrpc(connection, from, hangup, closing).await }
                },
            ));
        }
        if let Some((listener, token)) = operator {
            let (limiter, closing) = (ConnectionLimiter::for_operator(), self.closing.clone());
            self.listeners.spawn(serve_http(
                listener,
                limiter,
                closing,
                admin.private_routes(token),
            ));
        }
    }

    pub(crate) fn node(&self) -> &Node {
        &self.node
    }

    pub(crate) fn access(&self) -> Arc<Access> {
        Arc::clone(&self.access)
    }

    pub(crate) fn addresses(&self) -> &[(&'static str, SocketAddr)] {
        &self.addresses
    }

    /// Resolves when the node has left its ring for good, or any of its tasks has failed.
    pub(crate) async fn finished(&mut self) -> anyhow::Result<()> {
        let peers = OptionFuture::from(self.ring.as_mut().map(|(_, switchboard)| switchboard));
        tokio::select! {
            ended = &mut self.upkeep => Ok(ended.context("the node's background work has failed")??),
            Some(ended) = peers => ended.context("the peer port has failed"),
            Some(ended) = self.listeners.join_next() => ended.context("a listener has failed"),
        }
    }

    /// Goes on serving for `delay` with `/readyz` failing, so that a load balancer can notice. Then
    /// finishes the requests in hand, and leaves everything on the disk.
    pub(crate) async fn stop(mut self, delay: Duration) {
        self.draining.cancel();
        sleep(delay).await;
        self.node.end_watches();
        self.node.rooms().close();
        self.closing.cancel();
        while self.listeners.join_next().await.is_some() {}

        // Only now, since the requests in hand needed the ring.
        self.upkeep.abort();
        self.node.say_goodbye();
        if let Some((links, switchboard)) = self.ring {
            timeout(FAREWELL_TIME, links.settle()).await.ok();
            switchboard.abort();
        }
        self.store.close().await;
    }
}

/// What a node offers to other projects' clients.
struct Others {
    disabled: Vec<Library>,
    stun: Option<StunSocket>,
    stun_name: Option<HostPort>,
}

impl Others {
    fn bind(settings: &Settings) -> anyhow::Result<Self> {
        let bind = |at: &HostPort| {
            let socket = at.resolve().and_then(StunSocket::bind);
            socket.with_context(|| format!("cannot listen on {at} (--stun-listen)"))
        };
        let stun = settings.stun_listen.as_ref().map(bind).transpose()?;
        let port = stun.as_ref().map_or(0, |stun| stun.address.port());
        let name = settings.stun_advertise.as_ref().or(settings.stun_listen.as_ref());
        let stun_name = name.map(|name| name.or_port(port));
        Ok(Self { disabled: settings.disabled.clone(), stun, stun_name })
    }
}

/// Makes `data_dir` that of the first member of a new ring.
pub(crate) fn found_ring(data_dir: &Path) -> anyhow::Result<NodeId> {
    let storage = StorageConfig {
        data_dir: data_dir.into(),
        capacity_bytes: 0,
        cache_bytes: 1 << 20,
        has_ballast: true,
        seeds: None,
    };
    // Dropping the store flushes it.
    Node::found_ring(Arc::new(SledStore::open(&storage)?), Arc::new(SystemClock), rand::make_rng())
        .with_context(|| format!("cannot found a ring in {data_dir:?}"))
}

/// Binds the peer port, and tells `config` how the node is reached and whom it joins.
fn prepare_ring(
    peers: &PeerSettings,
    budget: Budget,
    config: &mut keyquay_node::Config,
) -> anyhow::Result<(Switchboard<Node>, Port)> {
    let port = Port::bind("--peer-listen", &peers.listen)?;
    config.peer_address = Some(port.advertised(peers.advertise.as_ref()).map_err(BadSetting)?);
    config.seeds = peers.join.iter().map(ToString::to_string).collect();
    let terms = Terms { replicas: config.replicas };
    Ok((
        Switchboard::new((&peers.secret, peers.other_secret.as_ref()), terms, budget.for_peers())?,
        port,
    ))
}
