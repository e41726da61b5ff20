//! The canary counts real losses, and only those.

use std::time::Duration;

use keyquay_node::Config;
use keyquay_protocol::Ttl;
use keyquay_protocol::json::CanaryReport;

use crate::leader::agreed_leader;
use crate::world::World;

async fn ring(size: usize, replicas: usize) -> World {
    let config = Config {
        canary_interval: Some(Duration::from_secs(1)),
        max_ttl: Ttl::from_secs(40).unwrap(),
        replace_after: Duration::from_secs(10),
        replicas,
        ..Config::default()
    };
    let world = World::ring(1, size, config).await;
    world.until("twenty puts", 30, |world| report(world).is_some_and(|it| it.puts >= 20)).await;
    world
}

/// As the last host, which these tests leave running, has heard it.
fn report(world: &World) -> Option<CanaryReport> {
    world.nodes().last()?.census()?.canary
}

fn any_alarm(world: &World) -> bool {
    report(world).is_some_and(|report| report.missing + report.lost > 0)
}

#[tokio::test(start_paused = true)]
async fn a_lone_node_reads_its_own_canaries_and_takes_no_expiry_for_a_loss() {
    let world = ring(1, 3).await;
    assert!(!world.within(100, any_alarm).await);
    let report = report(&world).unwrap();
    assert!(report.puts > 110 && report.reads > 110 && world.copies() <= 41, "{report:?}");
}

#[tokio::test(start_paused = true)]
async fn restarts_lose_nothing_and_the_next_leader_goes_on_counting() {
    for replicas in [1, 3] {
        let mut world = ring(3, replicas).await;
        for host in [1, 0] {
            world.crash(host);
            assert!(!world.within(8, any_alarm).await);
            world.start(host);
            assert!(!world.within(5, any_alarm).await);
        }
        assert_ne!(agreed_leader(&world, 5).await, 0);
        assert!(!world.within(30, any_alarm).await);
        let report = report(&world).unwrap();
        assert!(report.puts > 55 && report.reads > 50 && report.median_ms > 0.0, "{report:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn values_destroyed_along_with_their_leader_are_missed_and_then_lost() {
    let mut world = ring(3, 1).await;
    let destroyed = world.node(0).status().records;
    let lost = world.node(0).id();
    world.crash(0);
    world.node(1).forget(lost, true).await.unwrap();
    world.until("one is missed", 30, |world| report(world).unwrap().missing > 0).await;
    world.until("all have expired", 40, |world| report(world).unwrap().missing == 0).await;
    assert!((1..=destroyed).contains(&report(&world).unwrap().lost));
}
