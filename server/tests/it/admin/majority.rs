//! The operator's commands when members are down.

use std::fs;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{admin, admin_at, start};
use crate::harness::{Ring, eventually};

#[tokio::test]
async fn no_command_goes_on_without_a_majority_unless_it_is_asked_to() {
    let mut ring = Ring::start(2, &[]).await;
    ring[0].fill("k", &["v"]).await;
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join("backup");
    let export = ["export", "--output", path.to_str().unwrap()];
    admin(&ring[0], &export).await.unwrap();
    let backup = fs::read(&path).unwrap();
    ring[1].terminate();

    let (node, url) = (&ring[0], ring[0].admin_url());
    let (exported, imported, blocked) = tokio::join!(
        admin(node, &export),
        admin_at(&url, &["import"], &backup),
        admin(node, &["block", "k", "--consistency", "one"]),
    );
    assert!(exported.unwrap_err().contains("--consistency one saves what is left"));
    assert_eq!(fs::read(&path).unwrap(), backup);
    assert_eq!(fs::read_dir(&home).unwrap().count(), 1);
    let error = imported.unwrap_err();
    assert!(error.contains("line 2: too few") && !error.contains("nothing"), "{error}");
    assert!(blocked.unwrap_err().contains("too few"));

    admin_at(&url, &["import", "--consistency", "available"], &backup).await.unwrap();
    admin(node, &["block", "k", "--consistency", "available"]).await.unwrap();
    assert_eq!(node.get("/v1/keys/k?consistency=available").await.status, 451);
}

#[tokio::test]
async fn what_is_left_can_be_saved_and_a_loss_must_be_accepted() {
    let (mut ring, copy) = tokio::join!(Ring::start(2, &["--replicas", "1"]), start(&[]));
    let paths: Vec<_> = (0..40).map(|key| format!("/v1/keys/{key}")).collect();
    join_all(paths.iter().map(|path| ring[0].post(path, json!({"value": "v"})))).await;
    let left = ring[0].status().await.unwrap()["records"].clone();
    let id = ring[1].id().await;
    ring[1].terminate();

    let saved = admin(&ring[0], &["export", "--consistency", "one"]).await.unwrap();
    let last: Value = serde_json::from_str(saved.lines().last().unwrap()).unwrap();
    assert_eq!((&last["rows"], &last["degraded"]), (&left, &json!(true)));
    assert!(last["skipped_share"].as_f64().unwrap() > 0.0, "{last}");
    admin_at(&copy.admin_url(), &["import"], saved.as_bytes()).await.unwrap();
    assert_eq!(copy.status().await.unwrap()["records"], left);

    let error = admin(&ring[0], &["forget", &id]).await.unwrap_err();
    assert!(error.contains("% of all keys") && error.contains("--accept-loss"), "{error}");
    admin(&ring[0], &["forget", &id, "--accept-loss"]).await.unwrap();
    for path in &paths {
        eventually("every key is served", || ring[0].try_get(path)).await;
    }
}
