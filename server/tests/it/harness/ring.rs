//! Several nodes in one ring.

use std::ops::{Deref, DerefMut};

use super::{Process, eventually};

pub(crate) const CLUSTER_SECRET: &str = "a secret that only the tests' rings share";

/// Its nodes are a slice, in the order in which they were added.
pub(crate) struct Ring {
    nodes: Vec<Process>,
    flags: Vec<String>,
}

impl Ring {
    /// Starts `size` nodes with the same `flags`, and waits until the ring is [whole](Self::whole).
    pub(crate) async fn start(size: usize, flags: &[&str]) -> Self {
        let flags = flags.iter().map(ToString::to_string).collect();
        let mut ring = Self { nodes: Vec::new(), flags };
        for _ in 0..size {
            ring.spawn();
        }
        ring.whole().await;
        ring
    }

    /// Starts one more node, and waits until the ring is whole again.
    pub(crate) async fn add(&mut self) {
        self.spawn();
        self.whole().await;
    }

    /// Starts one more node, which joins those that are running, and does not wait.
    pub(crate) fn spawn(&mut self) {
        let node = Process::new(&[]).with_admin_port();
        let mut node =
            if self.nodes.is_empty() { node.founding_ring() } else { node.with_peer_port() };
        node.command().args(&self.flags);
        for seed in self.nodes.iter().filter(|seed| seed.is_running()) {
            node.command().arg("--join").arg(seed.peer_address().to_string());
        }
        node.spawn();
        self.nodes.push(node);
    }

    /// Waits until each running node is ready, and counts just the running nodes as members.
    pub(crate) async fn whole(&mut self) {
        let members = self.iter().filter(|node| node.is_running()).count();
        for node in self.iter_mut().filter(|node| node.is_running()) {
            node.ready().await;
            eventually(&format!("{} sees {members} members", node.url()), || async {
                (node.status().await?["members"] == members).then_some(())
            })
            .await;
        }
    }
}

impl Deref for Ring {
    type Target = [Process];

    fn deref(&self) -> &[Process] {
        &self.nodes
    }
}

impl DerefMut for Ring {
    fn deref_mut(&mut self) -> &mut [Process] {
        &mut self.nodes
    }
}
