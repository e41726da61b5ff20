//! A disk that fills up, by the node's own doing or another program's.

use std::fs;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::{Mount, Values};
use crate::harness::eventually;

/// Far more than the disk holds.
const LARGE: &[&str] = &["--capacity", "256MiB", "--burst", "128MiB"];

fn tmpfs(mebibytes: u32) -> Mount {
    Mount::new(&["-t", "tmpfs", "-o", &format!("size={mebibytes}m"), "tmpfs"])
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_node_that_has_filled_its_disk_restarts_and_removes_everything_in_any_order() {
    for value_bytes in [20, 6000] {
        let disk = tmpfs(44);
        let mut node = disk.start_node(LARGE).await;
        node.logs("--capacity may take").await;
        let mut keys = Values::new(&node, value_bytes).fill(usize::MAX).await;
        node.logs("the disk is nearly full").await;

        node.restart().await;
        let values = Values::new(&node, value_bytes);
        keys.shuffle(&mut StdRng::seed_from_u64(1));
        assert_eq!(values.count_held(&keys[..100]).await, 100);
        values.remove_all(&keys).await;
        node.restart().await;
        let values = Values::new(&node, value_bytes);
        assert_eq!(values.count_held(&keys[..100]).await, 0);
        // A tombstone is about as large as a small value, and far smaller than a large one.
        if value_bytes > 20 {
            values.eventually_a_put_gives(200).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_node_that_has_filled_its_disk_takes_puts_again_once_its_values_have_expired() {
    let disk = tmpfs(44);
    let node = disk.start_node(&[LARGE, &["--max-ttl", "5s"]].concat()).await;
    let values = Values::new(&node, 6000);
    for _ in 0..2 {
        values.fill(usize::MAX).await;
        node.logs("the disk is nearly full").await;
        let is_empty = || async { (node.status().await?["stored_bytes"] == 0).then_some(()) };
        eventually("every value has expired", is_empty).await;
        values.eventually_a_put_gives(200).await;
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_disk_that_another_program_fills_stops_neither_reads_nor_a_restart() {
    let disk = tmpfs(56);
    let mut node = disk.start_node(LARGE).await;
    let values = &Values::new(&node, 6000);
    assert_eq!(values.put("early").await, Some(200));

    // Filled while the node is down, so that it has had no chance to make room.
    node.kill();
    let hog = disk.path().join("hog");
    fs::write(&hog, vec![0; 56 << 20]).unwrap_err();
    node.restart().await;
    assert_eq!(values.put("refused").await, Some(429));
    assert!(values.get("early").await.is_some());

    fs::remove_file(&hog).unwrap();
    values.eventually_a_put_gives(200).await;

    fs::write(&hog, vec![0; 56 << 20]).unwrap_err();
    values.eventually_a_put_gives(429).await;
    assert!(values.get("early").await.is_some());
}

#[tokio::test]
#[ignore = "needs root"]
async fn writes_wait_while_another_program_has_even_the_ballasts_space() {
    let disk = tmpfs(56);
    let node = disk.start_node(LARGE).await;
    let values = &Values::new(&node, 20);
    assert_eq!(values.put("early").await, Some(200));

    let hog = |name| fs::write(disk.path().join(name), vec![0; 56 << 20]).unwrap_err();
    hog("first");
    node.logs("the disk is nearly full").await;
    hog("second");
    node.logs("the disk is full").await;
    tokio::join!(values.remove("early"), async {
        let is_queued = || async { (node.status().await?["records"] == 0).then_some(()) };
        eventually("the remove waits for the disk", is_queued).await;
        fs::remove_file(disk.path().join("first")).unwrap();
        fs::remove_file(disk.path().join("second")).unwrap();
    });
    let is_stored = || async { (values.put("late").await? == 200).then_some(()) };
    eventually("a put is stored", is_stored).await;
}

#[tokio::test]
#[ignore = "needs root"]
#[cfg(target_os = "linux")]
async fn a_node_that_is_out_of_descriptors_on_a_full_disk_goes_on() {
    use rustix::process::{Resource, Rlimit, prlimit};

    let disk = tmpfs(44);
    let node = disk.start_node(LARGE).await;
    let values = Values::new(&node, 6000);
    let keys = values.fill(usize::MAX).await;

    // Connections that are open stay so, and this needs only one.
    let none = Rlimit { current: Some(3), maximum: Some(3) };
    prlimit(Some(node.pid()), Resource::Nofile, none).unwrap();
    for key in &keys {
        assert_eq!(values.remove(key).await, Some(200));
    }
    values.eventually_a_put_gives(200).await;
}
