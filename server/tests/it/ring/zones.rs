//! Real nodes that are given zones one at a time, and then lose one zone.

use serde_json::json;

use super::{assert_filled, fill};
use crate::harness::{Ring, eventually};

#[tokio::test]
async fn six_nodes_in_three_zones_lose_one_and_serve_every_key_and_claim() {
    let mut ring = Ring::start(6, &["--replace-after", "10s"]).await;
    fill(&ring[0], 60).await;
    for (node, zone) in ["eu-a", "eu-b", "eu-c", "EU_A", " Eu-B\r", "eu c"].into_iter().enumerate()
    {
        ring[node].command().env("KEYQUAY_ZONE", zone);
        ring[node].terminate();
        ring[node].restart().await;
    }
    eventually("each zone has one copy of every key", || async {
        let (mut copies, census) = ([0; 3], ring[1].try_get("/v1/cluster").await?);
        for (node, process) in ring.iter().enumerate() {
            copies[node % 3] += process.status().await?["records"].as_u64()?;
        }
        let is_safe = census["vital_zones"] == json!([]) && census["handoff"].is_null();
        (is_safe && copies == [60; 3]).then_some(())
    })
    .await;

    let claim = async |ring: &Ring, key: usize, secret: &str| {
        ring[1].post(&format!("/v1/claims/{key}"), json!({"secret": secret, "ttl": 600})).await
    };
    let mut fences = Vec::new();
    for key in 0..10 {
        fences.push(claim(&ring, key, "holder").await.ok()["fence"].clone());
    }
    [0, 3].into_iter().for_each(|node| ring[node].kill());
    assert_filled(&ring[2], 60).await;
    fill(&ring[4], 90).await;
    for (key, fence) in fences.iter().enumerate() {
        assert_eq!(claim(&ring, key, "rival").await.status, 409);
        assert_eq!(claim(&ring, key, "holder").await.ok()["fence"], *fence);
    }
    eventually("the census says why they are not replaced", || async {
        let census = ring[1].try_get("/v1/cluster").await?;
        let lost =
            census["members"].as_array()?.iter().filter(|it| it["not_retired"] == "zone_down");
        (lost.count() == 2).then_some(())
    })
    .await;
}
