//! Real nodes that are given zones one at a time, and then lose one zone.

use serde_json::json;

use super::{assert_filled, fill};
use crate::harness::{Process, Ring, eventually};

#[tokio::test]
#[ignore = "takes 15 seconds"]
async fn six_nodes_in_three_zones_lose_one_and_serve_every_key_and_claim() {
    let mut ring = Ring::start(6, &["--replace-after", "10s"]).await;
    fill(&ring[0], 60).await;
    // The claims are made first, so that they move with the zones.
    let claim = async |gateway: &Process, key: usize, secret: &str| {
        gateway.post(&format!("/v1/claims/{key}"), json!({"secret": secret, "ttl": 600})).await
    };
    let mut fences = Vec::new();
    for key in 0..20 {
        fences.push(claim(&ring[1], key, "holder").await.ok()["fence"].clone());
    }
    for (node, zone) in ["eu-a", "eu-b", "eu-c", "EU_A", " Eu-B\r", "eu c"].into_iter().enumerate()
    {
        ring[node].command().env("KEYQUAY_ZONE", zone);
        ring[node].terminate();
        ring[node].restart().await;
    }
    eventually("each zone has one copy of every key", || async {
        let (mut copies, census) = ([0; 3], ring[1].admin().try_get("/v1/cluster").await?);
        for (node, process) in ring.iter().enumerate() {
            copies[node % 3] += process.status().await?["records"].as_u64()?;
        }
        let is_safe = census["vital_zones"] == json!([]) && census["handoff"].is_null();
        (is_safe && copies == [60 + 20; 3]).then_some(())
    })
    .await;

    [0, 3].into_iter().for_each(|node| ring[node].kill());
    assert_filled(&ring[2], 60).await;
    fill(&ring[4], 90).await;
    for (key, fence) in fences.iter().enumerate() {
        for gateway in [1, 2, 4, 5] {
            let answer = claim(&ring[gateway], key, "rival").await;
            assert_eq!(answer.refused(409, "claimed", "")["fence"], *fence);
        }
        assert_eq!(claim(&ring[5], key, "holder").await.ok()["fence"], *fence);
    }
    eventually("the census says why they are not replaced", || async {
        let census = ring[1].admin().try_get("/v1/cluster").await?;
        let lost =
            census["members"].as_array()?.iter().filter(|it| it["not_retired"] == "zone_down");
        (lost.count() == 2).then_some(())
    })
    .await;
}
