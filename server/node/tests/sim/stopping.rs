//! A node whose background work fails stops whole, and is not left half alive.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::BoxFuture;
use keyquay_node::{
    Clock, Config, MemoryStore, Node, Notice, Peer, Query, Reply, Request, Slot, Stopped,
    Store as _, Timestamp, Transport, Unreachable,
};
use keyquay_protocol::NodeId;
use rand::SeedableRng as _;
use rand::rngs::StdRng;
use tokio::time::sleep;

use crate::world::{EPOCH, caller, put};

/// Panics at the next reading after it has been broken, and only then.
#[derive(Default)]
struct FragileClock(AtomicBool);

impl Clock for FragileClock {
    fn now(&self) -> Timestamp {
        assert!(!self.0.swap(false, SeqCst), "the clock broke");
        EPOCH
    }
}

struct NoNetwork;

impl Transport for NoNetwork {
    fn call(&self, _: Peer<'_>, _: Request) -> BoxFuture<'static, Result<Reply, Unreachable>> {
        Box::pin(async { Err(Unreachable) })
    }

    fn send(&self, _: Peer<'_>, _: Notice) {}

    fn discover(&self, _: &str) -> BoxFuture<'static, Result<Vec<NodeId>, Unreachable>> {
        Box::pin(async { Err(Unreachable) })
    }
}

/// Runs a lone node that holds one value until `harm` has stopped it.
async fn stopped_by(harm: impl AsyncFnOnce(&Node, &MemoryStore, &FragileClock)) -> Stopped {
    let (store, clock) = (Arc::new(MemoryStore::default()), Arc::new(FragileClock::default()));
    let (network, rng) = (Arc::new(NoNetwork), StdRng::seed_from_u64(0));
    let node = Node::open(Config::default(), store.clone(), network, clock.clone(), rng).unwrap();
    let harm = async {
        node.put(&caller(), put("k", "v", 60)).await.unwrap();
        harm(&node, &store, &clock).await;
        sleep(Duration::from_secs(5)).await;
    };
    tokio::select! {
        stopped = node.run() => stopped,
        () = harm => panic!("it runs on"),
    }
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_panics_stops_the_node() {
    let stopped = stopped_by(async |_, _, clock| clock.0.store(true, SeqCst)).await;
    assert!(matches!(&stopped, Stopped::Panicked(why) if why.contains("the clock broke")));
}

#[tokio::test(start_paused = true)]
async fn a_row_that_goes_missing_stops_the_node() {
    let stopped = stopped_by(async |node, store, _| {
        let (slot, _) = store.scan(Slot { forget_at: EPOCH, serial: 0 }).next().unwrap();
        store.erase(slot);
        assert!(node.get(&caller(), &Query::new("k".into())).await.is_err());
    });
    assert_eq!(stopped.await, Stopped::LostRow);
}
