//! The Rust on the front page. The page's own test checks that it shows the lines of `example`.

use keyquay_client::{Client, Error, RoomEvent};
use serde_json::json;
use tokio::time::timeout;

use super::start;
use crate::harness::PATIENCE;

async fn example(gateway: &str) -> Result<(), Error> {
    let client = Client::new(gateway)?;
    let state = json!({ "name": "Rust" });
    let room = client.enter_room("lobby", state).await?;
    room.send("Ahoy from Rust").await?;

    // Who comes, who goes, and what they say.
    while let Some(event) = room.next().await {
        println!("{event:?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_front_pages_rust_joins_the_room() {
    let (node, client) = start(&[]).await;
    let (room, gateway) = (client.watch_room("lobby").await.unwrap(), node.url());
    let greeting = async {
        loop {
            if let RoomEvent::Message { data, .. } = room.next().await.unwrap().unwrap() {
                return data;
            }
        }
    };
    tokio::select! {
        ended = example(&gateway) => panic!("{ended:?}"),
        data = timeout(PATIENCE, greeting) => assert_eq!(data.unwrap().as_str(), r#""Ahoy from Rust""#),
    }
    assert_eq!(room.members()[0].state.as_str(), r#"{"name":"Rust"}"#);
}
