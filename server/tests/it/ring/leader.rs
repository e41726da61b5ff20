//! The leader of a ring of real nodes, and its work. How soon each thing must happen is tested on
//! the simulated ring, whose clock a busy machine cannot disturb.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::process::Command;

use keyquay_protocol::json::{CanaryReport, Census};
use rustix::process::Signal;

use super::{assert_filled, fill, load, more_puts, records_add_up_to};
use crate::harness::{Api, Process, Ring, eventually};

/// The place in `nodes` of the one that all those running take for the leader.
async fn agreed_leader(nodes: &[Process]) -> usize {
    eventually("all follow one leader", || async {
        let mut statuses = Vec::new();
        for (index, node) in nodes.iter().enumerate().filter(|(_, node)| node.is_running()) {
            statuses.push((index, node.status().await?));
        }
        let mut followed = (statuses.iter())
            .filter(|(_, leader)| statuses.iter().all(|(_, it)| it["leader"] == leader["id"]));
        followed.next().map(|(index, _)| *index)
    })
    .await
}

pub(super) async fn census_where(
    node: &Process,
    what: &str,
    holds: impl Fn(&Census) -> bool,
) -> Census {
    let admin = node.admin();
    eventually(what, || async {
        serde_json::from_value(admin.try_get("/v1/cluster").await?).ok().filter(&holds)
    })
    .await
}

async fn canary_where(
    node: &Process,
    what: &str,
    holds: impl Fn(&CanaryReport) -> bool,
) -> CanaryReport {
    let census = census_where(node, what, |census| census.canary.as_ref().is_some_and(&holds));
    census.await.canary.unwrap()
}

fn members_up(census: &Census) -> usize {
    census.members.iter().filter(|member| member.up).count()
}

#[tokio::test]
#[ignore = "slow"]
async fn a_killed_leader_is_replaced_while_requests_succeed_and_does_not_depose_its_successor() {
    let mut ring = Ring::start(5, &[]).await;
    let old = agreed_leader(&ring).await;
    fill(&ring[0], 100).await;
    let (count, done) = (Cell::new(100), Cell::new(false));
    let load = load([1, 2].map(|offset| Api::at(ring[(old + offset) % 5].url())), &count, &done);
    let kill = async {
        more_puts(&count, 10).await;
        ring[old].kill();
        let new = agreed_leader(&ring).await;
        more_puts(&count, 10).await;
        done.set(true);
        new
    };
    let ((), new) = tokio::join!(load, kill);

    let before = census_where(&ring[new], "a census of four", |it| members_up(it) == 4).await;
    ring[old].restart().await;
    let back = census_where(&ring[old], "a census of five", |it| members_up(it) == 5).await;
    let later = census_where(&ring[old], "more waves", |it| it.taken_at > back.taken_at + 2).await;
    assert_eq!((later.leader, agreed_leader(&ring).await), (before.leader, new));
}

#[tokio::test]
#[ignore = "slow"]
async fn every_value_is_back_at_three_copies_after_a_node_stays_dead() {
    let mut ring = Ring::start(5, &["--replace-after", "3s"]).await;
    fill(&ring[0], 100).await;
    records_add_up_to(&ring, 300).await;
    ring[0].kill();
    let restored = |census: &Census| {
        (census.members.len(), census.records, census.under_replicated_ranges) == (4, 300, 0)
    };
    census_where(&ring[1], "four members hold every copy", restored).await;
    assert_filled(&ring[4], 100).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn the_minority_side_of_a_partition_retires_nobody() {
    let ring = Ring::start(5, &["--replace-after", "3s"]).await;
    agreed_leader(&ring).await;
    // A stopped process keeps its connections open and says nothing, as if behind a cut cable.
    ring[2..].iter().for_each(|node| node.signal(Signal::STOP));
    let is_alone = |census: &Census| members_up(census) == 2;
    let cut = census_where(&ring[0], "a census of two", is_alone).await;
    eventually("the three are seen down", || async {
        (ring[0].status().await?["members"] == 2).then_some(())
    })
    .await;
    let first = census_where(&ring[0], "the next wave", |it| it.taken_at > cut.taken_at).await;
    let later = census_where(&ring[0], "more waves", |it| it.taken_at > first.taken_at + 4).await;
    assert_eq!((later.members.len(), members_up(&later)), (5, 2));

    ring[2..].iter().for_each(|node| node.signal(Signal::CONT));
    census_where(&ring[4], "a census of five", |it| members_up(it) == 5).await;
    agreed_leader(&ring).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn the_canary_counts_no_loss_for_a_restart_but_does_when_a_disk_is_put_back_to_a_backup() {
    let flags = ["--canary-interval", "1s", "--max-ttl", "10s", "--replicas", "1"];
    let mut ring = Ring::start(2, &flags).await;
    let before = canary_where(&ring[0], "some reads", |it| it.reads >= 2).await;
    let backup = tempfile::tempdir().unwrap();
    ring[1].terminate();
    copy_directory(&ring[1].data_dir(), backup.path());
    ring[1].restart().await;
    let mut report = canary_where(&ring[0], "more reads", |it| it.reads >= before.reads + 4).await;
    assert_eq!((report.missing, report.lost), (0, 0));

    // The node has the only copy of half the values, but the canary may happen to read the others.
    while report.missing + report.lost == 0 {
        assert!(report.reads < 100, "no lost value was missed");
        ring[1].terminate();
        copy_directory(backup.path(), &ring[1].data_dir());
        ring[1].restart().await;
        report = canary_where(&ring[0], "more reads", |it| it.reads >= report.reads + 3).await;
    }
    canary_where(&ring[0], "a loss", |it| it.lost > 0).await;
}

fn copy_directory(from: &Path, to: &Path) {
    fs::remove_dir_all(to).unwrap();
    assert!(
        Command::new("cp")
            .args(["-R", "--sparse=always"])
            .args([from, to])
            .status()
            .unwrap()
            .success()
    );
}
