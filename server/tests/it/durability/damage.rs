//! A node whose files are damaged says so, and never serves what is left as if it were whole.

use std::fs;
use std::path::Path;

use super::Values;
use crate::harness::{Process, Ring, eventually, keyquay};

/// Damages the row of `key`, wherever it is in the log.
fn flip_bits_in(node: &Process, key: &str) -> Vec<u8> {
    let path = node.data_dir().join("sled/db");
    let (mut log, value) = (fs::read(&path).unwrap(), format!("{key}."));
    let places: Vec<_> =
        (0..log.len()).filter(|at| log[*at..].starts_with(value.as_bytes())).collect();
    assert!(!places.is_empty());
    places.into_iter().for_each(|at| log[at] ^= 1);
    fs::write(path, &log).unwrap();
    log
}

fn salvage(from: &Path, into: &Path) -> Result<String, String> {
    let mut command = keyquay();
    let output = command.args(["salvage", "--data-dir"]).arg(from).arg("--into").arg(into).output();
    let (output, text) = (output.unwrap(), |bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[tokio::test]
async fn a_lone_node_refuses_a_damaged_log_and_salvage_recovers_the_rest() {
    let mut node = Process::start(&[]).await;
    let keys = Values::new(&node, 20).fill(400).await;
    let mut heir = Process::new(&[]);
    let (old, new) = (node.data_dir(), heir.data_dir());
    assert!(salvage(&old, &new).unwrap_err().contains("another process is using it"));
    node.terminate();

    let damaged = flip_bits_in(&node, "key-200");
    node.spawn();
    assert_eq!(node.wait().code(), Some(1));
    assert!(node.log().contains("sled/db is damaged") && node.log().contains("keyquay salvage"));

    let report = salvage(&old, &new).unwrap();
    assert!(fs::read(old.join("sled/db")).unwrap() == damaged, "the original has changed");
    assert!(salvage(&old, &new).unwrap_err().contains("it is not empty"));

    heir.restart().await;
    let held = Values::new(&heir, 20).count_held(&keys).await;
    assert!((360..400).contains(&held), "{held} values are left");
    assert!(report.contains(&format!("at least {} of 400 are missing", 400 - held)), "{report}");
}

#[tokio::test]
async fn a_panic_in_sled_or_a_deleted_log_is_reported_as_damage() {
    let mut node = Process::start(&[]).await;
    Values::new(&node, 6000).fill(200).await;
    // This writes a snapshot, which will point beyond the end of the log.
    node.restart().await;
    node.terminate();

    let sled = node.data_dir().join("sled");
    fs::remove_file(sled.join("acknowledged.generating")).unwrap();
    let cut = || fs::File::options().write(true).open(sled.join("db"))?.set_len(1 << 20);
    let damages: [&dyn Fn() -> std::io::Result<()>; 2] =
        [&cut, &|| fs::remove_file(sled.join("db"))];
    for (earlier, damage) in damages.iter().enumerate() {
        damage().unwrap();
        node.spawn();
        assert_eq!(node.wait().code(), Some(1));
        assert_eq!(node.log().matches("sled/db is damaged").count(), earlier + 1);
    }
    assert!(!node.log().contains("panic"));
}

#[tokio::test]
async fn a_damaged_member_rejoins_as_a_new_one_without_a_seed_and_pulls_its_rows_again() {
    let mut ring = Ring::start(3, &["--replace-after", "2s"]).await;
    let keys = Values::new(&ring[0], 20).fill(50).await;
    let holds_all = async |node: &Process| (node.status().await?["records"] == 50).then_some(());
    eventually("the founder holds every row", || holds_all(&ring[0])).await;
    let old_id = ring[0].id().await;
    ring[0].terminate();

    flip_bits_in(&ring[0], "key-25");
    ring[0].restart().await;
    ring[0].logs("sled/db is damaged").await;
    assert!(ring[0].data_dir().join("damaged-1/sled/db").exists());
    assert_ne!(ring[0].id().await, old_id);
    assert_eq!(Values::new(&ring[0], 20).count_held(&keys).await, 50);
    ring[1].logs(&format!("member is gone member={old_id}")).await;
    eventually("it holds every row again", || holds_all(&ring[0])).await;
}

#[tokio::test]
async fn damaged_members_found_no_ring_with_each_other_however_often_they_restart() {
    let mut ring = Ring::start(2, &[]).await;
    Values::new(&ring[0], 20).fill(1).await;
    for node in ring.iter_mut() {
        node.kill();
        fs::remove_file(node.data_dir().join("sled/db")).unwrap();
    }
    for _ in 0..2 {
        ring.iter_mut().for_each(Process::spawn);
        ring[0].id().await;
        ring[1].id().await;
        // Two nodes that may found a ring do so in less time than three that start later.
        let mut control: Vec<_> = (0..3).map(|_| Process::new(&[]).with_peer_port()).collect();
        let seeds: Vec<_> = control.iter().map(|node| node.peer_address().to_string()).collect();
        for node in &mut control {
            node.command().args(["--join", &seeds.join(",")]);
            node.spawn();
        }
        for node in &mut control {
            node.ready().await;
        }
        for node in ring.iter() {
            assert!(!node.is_ready().await);
            assert_eq!(node.get("/v1/keys/key-0").await.status, 503);
        }
    }

    ring[0].kill();
    let mut alone = Process::new(&["--data-dir", ring[0].data_dir().to_str().unwrap()]);
    alone.spawn();
    assert_eq!(alone.wait().code(), Some(1));
    assert!(alone.log().contains("has yet to rejoin its ring"));
}
