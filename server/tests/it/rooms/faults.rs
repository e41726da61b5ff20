//! Rooms while nodes die, stand still, join and leave. The simulation holds them to the times that
//! are promised, which a busy machine could not.

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;

use super::{Guest, assert_refused, by_id, metric, root_and_others};
use crate::harness::{Ring, eventually, keyquay};

/// Has `speaker` say something new until `listener` hears it, and gives all that was heard.
async fn get_through(speaker: &mut Guest, listener: &mut Guest, word: &str) -> Vec<String> {
    let mut heard: Vec<String> = Vec::new();
    for words in (0..10).map(|attempt| format!("{word} {attempt}")) {
        let gaps = listener.gaps;
        let is_sent = speaker.say(&*words).await == 200;
        // What has been sent must come, or else a gap.
        while is_sent && listener.gaps == gaps {
            let frame = listener.next().await;
            assert!(frame["event"].is_string(), "the stream ended: {frame}");
            heard.extend(frame["data"]["data"].as_str().map(str::to_owned));
            assert!(heard.is_sorted_by(|a, b| a < b), "{heard:?}");
            if heard.last() == Some(&words) {
                return heard;
            }
        }
    }
    panic!("nothing gets through");
}

#[tokio::test]
#[ignore = "slow"]
async fn two_members_go_on_talking_when_the_rooms_root_is_killed() {
    let mut ring = Ring::start(3, &[]).await;
    let (root, others) = root_and_others(&ring, "r").await;
    let mut ann = Guest::enter(&ring[others[0]], "r", "ann").await;
    let mut bob = Guest::enter(&ring[others[1]], "r", "bob").await;
    let _lost = Guest::enter(&ring[root], "r", "lost").await;
    let _moving = Guest::enter(&ring[root], "r", "moving").await;
    ring[root].put("/v1/rooms/r", json!({"secret": "bob", "state": "robert"})).await.ok();
    for guest in [&mut ann, &mut bob] {
        guest.sees(&["ann", "robert", "lost", "moving"]).await;
    }
    assert_eq!(metric(&ring[root], "rooms").await, 1);

    ring[root].kill();
    let killed = std::time::Instant::now();
    let (to_bob, _moved) = tokio::join!(
        async { ring[others[0]].post("/v1/rooms/r", json!({"data": "?", "to": bob.id})).await },
        Guest::enter(&ring[others[0]], "r", "moving"),
    );
    assert_ne!(to_bob.status, 404);
    get_through(&mut ann, &mut bob, "hello").await;
    println!("messages flowed again after {:?}", killed.elapsed());
    get_through(&mut bob, &mut ann, "hi").await;

    for guest in [&mut ann, &mut bob] {
        guest.sees(&["ann", "robert", "moving"]).await;
        assert_eq!((&guest.leaves, guest.gaps > 0), (&vec![json!("lost")], true));
    }
    println!("the dead gateway's member left after {:?}", killed.elapsed());
    assert_eq!(by_id(&ring[others[1]].get("/v1/rooms/r").await.ok()), ann.members);
}

#[tokio::test]
async fn a_gateway_without_a_majority_never_shows_a_room_as_empty() {
    let mut ring = Ring::start(3, &[]).await;
    let (root, others) = root_and_others(&ring, "r").await;
    let mut stranded = Guest::enter(&ring[root], "r", "stranded").await;
    let _far = Guest::enter(&ring[others[0]], "r", "far").await;
    others.into_iter().for_each(|other| ring[other].kill());

    assert_refused(&stranded.end().await, 503, "unavailable", "another gateway");
    assert_eq!(stranded.leaves, [""; 0]);
    let gateway = &ring[root];
    for room in ["r", "never used"] {
        gateway.get(&format!("/v1/rooms/{room}")).await.refused(503, "unavailable", "");
    }
    gateway.post("/v1/rooms/r", json!({"data": 1})).await.refused(503, "unavailable", "");
    gateway.post("/v1/enter-room/r", json!({})).await.refused(503, "unavailable", "");
}

#[tokio::test]
#[ignore = "takes 15 s"]
async fn a_member_whose_gateway_dies_leaves_and_no_other_is_disturbed() {
    let mut ring = Ring::start(3, &[]).await;
    let (root, others) = root_and_others(&ring, "r").await;
    let mut ann = Guest::enter(&ring[root], "r", "ann").await;
    let mut bob = Guest::enter(&ring[others[0]], "r", "bob").await;
    let _lost = Guest::enter(&ring[others[1]], "r", "lost").await;
    ann.sees(&["ann", "bob", "lost"]).await;

    ring[others[1]].kill();
    assert_eq!(get_through(&mut bob, &mut ann, "hello").await, ["hello 0"]);
    ann.sees(&["ann", "bob"]).await;
    assert_eq!(ann.leaves, ["lost"]);
}

#[tokio::test]
#[ignore = "takes 15 s"]
async fn a_root_that_stood_still_tells_its_own_members_what_they_missed() {
    let ring = Ring::start(3, &[]).await;
    let (root, others) = root_and_others(&ring, "r").await;
    let mut asleep = Guest::enter(&ring[root], "r", "asleep").await;
    let mut ann = Guest::enter(&ring[others[0]], "r", "ann").await;
    let mut bob = Guest::enter(&ring[others[1]], "r", "bob").await;

    ring[root].signal(Signal::STOP);
    while bob.gaps == 0 {
        get_through(&mut ann, &mut bob, "missed").await;
    }
    ring[root].signal(Signal::CONT);
    eventually("the room is back at its root", || async {
        let rooms =
            join_all(others.iter().map(|other| metric(&ring[*other], "room_messages_total")));
        let before = rooms.await;
        ring[others[0]].post("/v1/rooms/r", json!({"data": "~"})).await;
        let rooms =
            join_all(others.iter().map(|other| metric(&ring[*other], "room_messages_total")));
        (rooms.await == before && metric(&ring[root], "room_messages_total").await > 0)
            .then_some(())
    })
    .await;
    while asleep.hear().await != "~" {}
    assert!(asleep.gaps > 0);
}

#[tokio::test]
#[ignore = "takes 15 s"]
async fn nobody_seems_to_leave_while_nodes_join_and_leave() {
    let mut ring = Ring::start(3, &[]).await;
    let mut pairs = Vec::new();
    for room in (0..40).map(|number: u32| number.to_string()) {
        let ann = Guest::enter(&ring[0], &room, "ann").await;
        pairs.push((ann, Guest::enter(&ring[1], &room, "bob").await));
    }
    let mut all_talk = async |word| {
        join_all(pairs.iter_mut().map(|(ann, bob)| get_through(ann, bob, word))).await;
        join_all(pairs.iter_mut().map(|(ann, bob)| get_through(bob, ann, word))).await;
    };

    ring.spawn();
    all_talk("a").await;
    ring.add().await;
    all_talk("b").await;
    let leave = keyquay().args(["admin", "leave", "--admin", &ring[2].admin_url()]).spawn();
    all_talk("c").await;
    assert!(leave.unwrap().wait().unwrap().success() && ring[2].wait().success());
    all_talk("d").await;

    let guests = Vec::from_iter(pairs.iter().flat_map(|(ann, bob)| [ann, bob]));
    assert!(guests.iter().all(|guest| guest.leaves.is_empty() && guest.members.len() == 2));
    assert!(guests.iter().any(|guest| guest.gaps > 0), "no room moved");
}
