//! The simulated world: hosts with disks and clocks, on a network.

mod clock;
mod format_1;
mod later;
mod network;
mod process;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use clock::{EPOCH, WallClock};
use keyquay_node::{
    Caller, Client, Clock, Config, Consistency, MemoryStore, Node, Put, Query, Remove, RowKinds,
    Stopped, Timestamp,
};
use keyquay_protocol::{Digest, Ttl, Value};
pub(crate) use network::{Conditions, Network};
use network::{Port, address};
pub(crate) use process::Process;
use rand::rngs::StdRng;
use rand::{RngExt as _, SeedableRng as _};
use tokio::time::{Instant, sleep};

pub(crate) struct Host {
    pub disk: Arc<MemoryStore>,
    pub clock: Arc<WallClock>,
    pub seeds: Vec<usize>,
    pub capacity_bytes: u64,
    pub zone: String,
    /// Its node knows every kind of row, and speaks as a [later] release would.
    pub is_upgraded: bool,
}

pub(crate) struct World {
    pub rng: StdRng,
    pub network: Arc<Network>,
    pub hosts: Vec<Host>,
    config: Config,
    started: Instant,
}

impl World {
    pub(crate) fn new(seed: u64, config: Config) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let network = Arc::new(Network::new(StdRng::from_rng(&mut rng)));
        Self { rng, network, hosts: Vec::new(), config, started: Instant::now() }
    }

    /// Another world, in which the time is that of `clock`.
    pub(crate) fn beside(clock: &WallClock) -> Self {
        let mut world = Self::new(0, Config::default());
        world.started = clock.started;
        world
    }

    /// A settled ring of `size` nodes, all of which joined the first.
    pub(crate) async fn ring(seed: u64, size: usize, config: Config) -> Self {
        println!("seed {seed}");
        let mut world = Self::new(seed, config);
        for host in 0..size {
            world.add(if host == 0 { &[] } else { &[0] });
        }
        world.settle().await;
        world
    }

    /// Starts a node on a new host.
    pub(crate) fn add(&mut self, seeds: &[usize]) -> usize {
        let host = self.add_stopped(seeds);
        self.start(host);
        host
    }

    /// Makes a new host, which founds a ring if it has no seeds.
    pub(crate) fn add_stopped(&mut self, seeds: &[usize]) -> usize {
        let clock = Arc::new(self.true_clock());
        self.hosts.push(Host {
            disk: Arc::default(),
            clock,
            seeds: seeds.to_vec(),
            capacity_bytes: self.config.capacity_bytes,
            zone: String::new(),
            is_upgraded: false,
        });
        let host = self.hosts.len() - 1;
        self.wipe(host);
        if seeds.is_empty() {
            self.found_ring(host);
        }
        host
    }

    /// Makes an empty host the first member of a ring.
    pub(crate) fn found_ring(&mut self, host: usize) {
        let Host { disk, clock, .. } = &self.hosts[host];
        Node::found_ring(disk.clone(), clock.clone(), StdRng::from_rng(&mut self.rng)).unwrap();
        disk.flush_now();
    }

    /// Starts the host's node on whatever its disk holds.
    pub(crate) fn start(&mut self, host: usize) {
        let Host { ref disk, ref clock, ref seeds, capacity_bytes, ref zone, is_upgraded } =
            self.hosts[host];
        let config = Config {
            capacity_bytes,
            zone: zone.clone(),
            peer_address: Some(address(host)),
            public_url: format!("http://host{host}"),
            seeds: seeds.iter().copied().map(address).collect(),
            // A storm restarts whatever it has stopped, even in the last moment of leaving.
            may_rejoin: true,
            row_kinds: if is_upgraded { RowKinds::ALL } else { self.config.row_kinds },
            ..self.config.clone()
        };
        let port = Arc::new(Port { network: self.network.clone(), host, is_upgraded });
        let rng = StdRng::from_rng(&mut self.rng);
        let node = Node::open(config, disk.clone(), port, clock.clone(), rng).unwrap();
        let process = Process::new(node, is_upgraded);
        assert!(self.network.processes.lock().insert(host, process.clone()).is_none());

        for task in process.node.tasks() {
            let (network, process) = (self.network.clone(), process.clone());
            tokio::spawn(async move {
                if let Some(stopped) = process.run(task).await {
                    assert_ne!(stopped, Stopped::LostRow);
                    network.processes.lock().remove(&host);
                    process.kill();
                }
            });
        }
    }

    /// Cuts the host's power, which loses some or all of what it had not flushed.
    pub(crate) fn crash(&mut self, host: usize) {
        if let Some(process) = self.network.processes.lock().remove(&host) {
            process.kill();
        }
        let spared = self.rng.random_range(0..3);
        self.hosts[host].disk = Arc::new(self.hosts[host].disk.after_crash(spared));
    }

    /// Gives a stopped host an empty disk.
    pub(crate) fn wipe(&mut self, host: usize) {
        self.hosts[host].disk = Arc::default();
        self.hosts[host].disk.set_flush_time(Duration::from_millis(3));
    }

    pub(crate) fn process(&self, host: usize) -> Option<Process> {
        self.network.processes.lock().get(&host).cloned()
    }

    pub(crate) fn node(&self, host: usize) -> Node {
        self.process(host).expect("the host is running").node
    }

    /// The hosts that are running.
    pub(crate) fn running(&self) -> Vec<usize> {
        self.network.processes.lock().keys().copied().collect()
    }

    pub(crate) fn nodes(&self) -> Vec<Node> {
        self.running().into_iter().map(|host| self.node(host)).collect()
    }

    pub(crate) fn true_clock(&self) -> WallClock {
        WallClock::new(self.started)
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.true_clock().now()
    }

    /// Live records on all running nodes, every copy counted.
    pub(crate) fn copies(&self) -> u64 {
        self.nodes().iter().map(|node| node.status().records).sum()
    }

    pub(crate) fn is_settled(&self) -> bool {
        let nodes = self.nodes();
        nodes.iter().all(|node| node.readiness().is_ok() && node.status().members == nodes.len())
    }

    pub(crate) async fn settle(&self) {
        self.until("every node is ready and sees every other", 60, Self::is_settled).await;
    }

    /// Lets simulated time pass until `condition` holds; false if it has not within `seconds`.
    pub(crate) async fn within(
        &self,
        seconds: u64,
        mut condition: impl FnMut(&Self) -> bool,
    ) -> bool {
        let deadline = Instant::now() + Duration::from_secs(seconds);
        while !condition(self) {
            if Instant::now() > deadline {
                return false;
            }
            sleep(Duration::from_millis(100)).await;
        }
        true
    }

    pub(crate) async fn until(
        &self,
        what: &str,
        seconds: u64,
        condition: impl FnMut(&Self) -> bool,
    ) {
        assert!(self.within(seconds, condition).await, "not within {seconds} s: {what}");
    }
}

impl Drop for World {
    /// Nodes and the network refer to each other.
    fn drop(&mut self) {
        std::mem::take(&mut *self.network.processes.lock()).values().for_each(Process::kill);
    }
}

pub(crate) fn caller() -> Caller {
    Caller { client: Client::from_ip([192, 0, 2, 1].into()), consistency: Consistency::default() }
}

/// A caller who would rather have a degraded answer than none.
pub(crate) fn lenient() -> Caller {
    Caller { consistency: Consistency::Available, ..caller() }
}

fn secret_hash() -> Digest {
    Digest::of("secret")
}

pub(crate) fn put(key: &str, value: &str, ttl: u64) -> Put {
    let (value, ttl) = (Value::new(value).unwrap(), Ttl::from_secs(ttl).unwrap());
    Put { key: key.into(), value, ttl, secret_hash: Some(secret_hash()) }
}

pub(crate) fn remove(key: &str, value: &str, block_secs: Option<u64>) -> Remove {
    let block_for = block_secs.map(|seconds| Ttl::from_secs(seconds).unwrap());
    Remove { key: key.into(), value_hash: Digest::of(value), secret_hash: secret_hash(), block_for }
}

/// The first page of `key`, as text.
pub(crate) async fn values(node: &Node, key: &str) -> Vec<String> {
    let page = node.get(&caller(), &Query::new(key.into())).await.unwrap();
    page.entries.iter().map(|entry| entry.value.as_text().unwrap().to_owned()).collect()
}
