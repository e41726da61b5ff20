//! Real nodes whose clocks are wrong for a while, by libfaketime.

use std::fs;
use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;

use crate::harness::{Process, eventually, keyquay};

/// The offset of one node's clock, which can be changed while it runs.
struct FakeClock(PathBuf, TempDir);

impl FakeClock {
    fn of(node: &mut Process, offset: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let clock = Self(home.path().join("offset"), home);
        clock.set(offset);
        node.command().env("FAKETIME_TIMESTAMP_FILE", &clock.0).envs([
            ("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1"),
            ("FAKETIME_NO_CACHE", "1"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ]);
        clock
    }

    fn set(&self, offset: &str) {
        let draft = self.1.path().join("draft");
        fs::write(&draft, offset).unwrap();
        fs::rename(draft, &self.0).unwrap();
    }
}

async fn holds(node: &Process, records: usize) {
    eventually(&format!("it holds {records} records"), || async {
        (node.status().await?["records"] == records).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn after_a_clock_was_a_day_fast_repair_exports_and_ttls_are_right() {
    let mut first = Process::new(&[]).with_admin_port().founding_ring();
    let clock = FakeClock::of(&mut first, "+1d");
    first.restart().await;
    for (key, ttl) in [("long", 3600), ("brief", 2)] {
        first.post(&format!("/v1/keys/{key}"), json!({ "value": "v", "ttl": ttl })).await.ok();
    }
    first.kill();
    clock.set("+0");
    first.restart().await;
    assert_eq!(
        first.get("/v1/keys/long").await.ok()["values"][0]["ttl"].as_u64().unwrap() / 10,
        359
    );
    holds(&first, 1).await;

    let mut others = [(); 2].map(|()| Process::new(&[]).with_peer_port());
    for node in &mut others {
        node.command().arg("--join").arg(first.peer_address().to_string());
        node.restart().await;
    }
    others[1].kill();
    for index in 0..200 {
        first.fill(&index.to_string(), &["v"]).await;
    }
    others[1].restart().await;
    holds(&others[1], 201).await;

    let mut fresh = Process::new(&[]).with_admin_port();
    fresh.restart().await;
    let backup = clock.1.path().join("backup");
    let (mut export, mut import) = (keyquay(), keyquay());
    export.args(["admin", "--admin", &first.admin_url(), "export", "--output"]).arg(&backup);
    assert!(export.output().unwrap().status.success());
    import
        .args(["admin", "--admin", &fresh.admin_url(), "import"])
        .stdin(fs::File::open(backup).unwrap());
    assert!(import.output().unwrap().status.success());
    holds(&fresh, 201).await;
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_clock_that_is_eight_days_fast_for_a_moment_erases_nothing() {
    let mut node = Process::new(&[]);
    let clock = FakeClock::of(&mut node, "+0");
    node.restart().await;
    node.fill("k", &["v"]).await;
    clock.set("+8d");
    node.logs("the time has jumped").await;
    assert_eq!(node.values("k").await, [""; 0]);
    node.restart().await;
    node.post("/v1/keys/brief", json!({ "value": "v", "ttl": 1 })).await.ok();
    eventually("a second has passed", || async {
        node.values("brief").await.is_empty().then_some(())
    })
    .await;
    clock.set("+0");
    assert_eq!(node.values("k").await, ["v"]);
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_node_that_boots_in_1970_is_told_of_its_clock_and_serves_once_that_is_set() {
    let mut ring = crate::harness::Ring::start(3, &[]).await;
    ring[0].fill("k", &["v"]).await;
    let since_1970 = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let clock = FakeClock::of(&mut ring[2], &format!("-{}", since_1970 - 60));
    ring[2].spawn();
    ring[2].logs("this node's clock is").await;
    assert!(!ring[2].log().contains("another cluster secret"));

    clock.set("+0");
    ring.whole().await;
    assert_eq!(ring[2].values("k").await, ["v"]);
}
