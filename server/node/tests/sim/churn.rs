//! A large ring whose members keep dying and being replaced.
//!
//! `KEYQUAY_RING_SIZES=10,50` with `--ignored --nocapture` prints the figures in docs/ring.md.

use std::time::Duration;

use keyquay_node::{Config, RouteMode};
use keyquay_protocol::Key;
use rand::RngExt as _;
use rand::seq::IndexedRandom as _;
use tokio::time::{Instant, sleep};

use crate::world::{World, caller, put, values};

const DEATHS: usize = 10;
const BETWEEN_DEATHS: Duration = Duration::from_secs(20);
const PUTS_PER_DEATH: usize = 40;

impl World {
    fn any_host(&mut self) -> usize {
        let mut ready = self.running();
        ready.retain(|host| self.node(*host).readiness().is_ok());
        *ready.choose(&mut self.rng).unwrap()
    }

    /// The bytes a second that each node sends while `script` runs.
    async fn upkeep(&mut self, script: impl AsyncFnOnce(&mut Self)) -> u64 {
        let (started, before) = (Instant::now(), self.network.bytes_sent());
        script(self).await;
        (self.network.bytes_sent() - before)
            / started.elapsed().as_secs()
            / self.running().len() as u64
    }

    /// The largest share of the keys that a member owns, over the mean.
    fn fullest(&self) -> f64 {
        let members = self.nodes()[0].census().unwrap().members;
        members.iter().map(|it| it.share).fold(0.0, f64::max) * members.len() as f64 / 3.0
    }

    /// Kills a node for good, and starts a new one.
    fn replace_a_node(&mut self) {
        let victim = self.any_host();
        self.crash(victim);
        let seed = self.any_host();
        self.add(&[seed]);
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "slow"]
async fn steady_churn_loses_nothing_and_routes_stay_short() {
    let sizes = std::env::var("KEYQUAY_RING_SIZES").unwrap_or_else(|_| "10".to_owned());
    for size in sizes.split(',').map(|size| size.parse().unwrap()) {
        let config = Config { replace_after: Duration::from_secs(10), ..Config::default() };
        let mut world = World::ring(1, size, config).await;
        sleep(Duration::from_secs(60)).await;
        let at_rest = world.upkeep(async |_| sleep(Duration::from_secs(120)).await).await;

        let (fullest, mut acknowledged) = (world.fullest(), Vec::new());
        let under_churn = world.upkeep(async |world| {
            for death in 0..DEATHS {
                world.replace_a_node();
                for key in (0..PUTS_PER_DEATH).map(|index| format!("{death}/{index}")) {
                    let gateway = world.any_host();
                    let stored = world.node(gateway).put(&caller(), put(&key, "v", 3600)).await;
                    acknowledged.extend(stored.is_ok_and(|stored| !stored.degraded).then_some(key));
                    sleep(BETWEEN_DEATHS / PUTS_PER_DEATH as u32).await;
                }
                // Two members that are down together may share keys, and then both are waited for.
                let is_whole =
                    |world: &World| world.nodes().iter().all(|it| it.known_members() == size);
                world
                    .until("it is replaced", 60, |world| world.is_settled() && is_whole(world))
                    .await;
                sleep(Duration::from_secs(3)).await;
            }
        });
        let under_churn = under_churn.await;
        assert!(acknowledged.len() > DEATHS * PUTS_PER_DEATH * 9 / 10);
        let three_copies = |world: &World| world.copies() == (3 * DEATHS * PUTS_PER_DEATH) as u64;
        world
            .until("every value has three copies", 90, |world| {
                world.is_settled() && three_copies(world)
            })
            .await;
        for key in &acknowledged {
            let gateway = world.any_host();
            assert_eq!(values(&world.node(gateway), key).await, ["v"], "{key}");
        }

        let (mean_hops, heaviest) = (survey(&mut world).await, fullest.max(world.fullest()));
        assert!(heaviest <= 1.25 && at_rest < 900, "{heaviest} times the mean, {at_rest} B/s");
        let expected = (size as f64).log(16.0);
        assert!(mean_hops < expected + 0.6, "{mean_hops} hops");
        println!(
            "{size} nodes: {mean_hops:.2} hops (log16 n = {expected:.2}); each node sends {at_rest} B/s at rest and \
             {under_churn} B/s under churn; the fullest holds {heaviest:.2} times the mean"
        );
    }
}

/// Routes to random keys. Returns the mean hops.
async fn survey(world: &mut World) -> f64 {
    let routes = 60 * world.running().len();
    let mut hops = 0;
    // All at once, so that little simulated time passes.
    let walks = (0..routes).map(|index| {
        let (key, gateway) = (Key::from_bytes(world.rng.random()), world.any_host());
        let (node, mode) =
            (world.node(gateway), [RouteMode::Recursive, RouteMode::Iterative][index % 2]);
        tokio::spawn(async move { node.route(key, mode).await.unwrap() })
    });
    for walk in walks.collect::<Vec<_>>() {
        let route = walk.await.unwrap();
        assert_eq!((route.path.last(), route.replicas[0]), (Some(&route.root), route.root));
        hops += route.path.len() - 1;
    }
    hops as f64 / routes as f64
}
