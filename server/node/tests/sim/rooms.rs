//! The times that rooms promise when one node dies, joins or leaves, and what rooms cost a ring.

use std::sync::Arc;
use std::time::Duration;

use keyquay_node::{
    Config, Entrant, Message, Presence, RoomError, RoomEvent, RoomId, RoomProtocol, RoomStream,
};
use keyquay_protocol::{Key, MemberId};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::world::{World, caller};

pub(crate) fn room(number: u8) -> RoomId {
    RoomId { key: Key::hash([number]), protocol: RoomProtocol::JSON }
}

pub(crate) fn member(who: u8, state: u64) -> Presence {
    Presence { id: MemberId::from_bytes([who; 16]), state: state.to_string().into() }
}

pub(crate) fn entrant(member: Option<Presence>) -> Entrant {
    Entrant { client: caller().client, member, is_sole_member: false }
}

pub(crate) fn message(number: u64) -> Message {
    Message {
        client: caller().client,
        from: None,
        to: None,
        data: number.to_be_bytes().to_vec().into(),
    }
}

async fn enter(world: &World, host: usize, room: RoomId, who: u8) -> RoomStream {
    let mut stream = world.node(host).rooms().enter(room, entrant(Some(member(who, 0))));
    stream.admitted().await.unwrap();
    stream
}

#[derive(Default)]
struct Seen {
    longest_silence: Duration,
    leaves: Vec<(MemberId, Instant)>,
    gaps: usize,
}

/// Has a member at host 0 talk to one at host 1, in rooms all round the ring that also have a member
/// at host 2, while `change` happens to that host or to another. Gives when it did.
async fn talk_through(seed: u64, change: impl FnOnce(&mut World)) -> (Vec<Seen>, Instant) {
    let mut world = World::ring(seed, 3 + (seed % 4) as usize, Config::default()).await;
    let (mut all_seen, mut streams) = (Vec::new(), Vec::new());
    for room in (0..12).map(room) {
        streams.extend([enter(&world, 0, room, 0).await, enter(&world, 2, room, 2).await]);
        let (mut listener, speaker) = (enter(&world, 1, room, 1).await, world.node(0));
        let seen = Arc::new(Mutex::new(Seen::default()));
        all_seen.push(seen.clone());
        tokio::spawn(async move {
            loop {
                let direct = Message { to: Some(member(1, 0).id), ..message(0) };
                assert_ne!(speaker.rooms().send(room, direct).await, Err(RoomError::NoRecipient));
                sleep(Duration::from_millis(100)).await;
            }
        });
        tokio::spawn(async move {
            let mut last = Instant::now();
            while let Ok(delivery) = listener.next().await {
                let mut seen = seen.lock();
                match delivery.event() {
                    RoomEvent::Message(_) => {
                        let silence = std::mem::replace(&mut last, Instant::now()).elapsed();
                        seen.longest_silence = seen.longest_silence.max(silence);
                    }
                    RoomEvent::Leave(id) => seen.leaves.push((*id, Instant::now())),
                    RoomEvent::Gap => seen.gaps += 1,
                    _ => {}
                }
            }
            seen.lock().longest_silence = Duration::MAX;
        });
    }
    sleep(Duration::from_millis(5000 + 137 * (seed % 8))).await;
    change(&mut world);
    let changed = Instant::now();
    sleep(Duration::from_secs(25)).await;
    let node = world.node(0);
    for room in (0..12).map(room) {
        assert!(node.rooms().send(room, message(0)).await.is_ok());
    }
    sleep(Duration::from_millis(100)).await;
    (all_seen.iter().map(|seen| std::mem::take(&mut *seen.lock())).collect(), changed)
}

#[tokio::test(start_paused = true)]
#[ignore = "slow"]
async fn messages_flow_within_five_seconds_and_only_the_lost_leave_within_fifteen() {
    type Change = fn(&mut World);
    let changes: [(&str, Change, bool); 4] = [
        ("crash", |world| world.crash(2), true),
        ("vanish", |world| world.network.partition(&[2], &world.running()), true),
        ("join", |world| _ = world.add(&[0]), false),
        ("leave", |world| world.node(*world.running().last().unwrap()).leave().unwrap(), false),
    ];
    let mut too_slow = Vec::new();
    for seed in crate::trial::seeds(1..3) {
        for (name, change, is_lost) in changes {
            // In a ring of three, the host that leaves is the one with the third member.
            let is_lost = is_lost || (name == "leave" && seed % 4 == 0);
            let (seen, changed) = talk_through(seed, change).await;
            let silence = seen.iter().map(|seen| seen.longest_silence).max().unwrap();
            println!("{name}: the longest silence was {silence:?}");
            too_slow.extend((silence > Duration::from_secs(5)).then_some((seed, name, silence)));
            assert!(seen.iter().any(|seen| seen.gaps == 0), "{name} disturbed every room");
            for Seen { leaves, .. } in seen {
                let gone = Vec::from_iter(leaves.iter().map(|(id, _)| *id));
                assert_eq!(gone, Vec::from_iter(is_lost.then_some(member(2, 0).id)), "{name}");
                assert!(leaves.iter().all(|(_, at)| *at - changed < Duration::from_secs(15)));
            }
        }
    }
    assert_eq!(too_slow, []);
}

#[tokio::test(start_paused = true)]
async fn a_member_leaves_within_a_second_and_a_ring_without_rooms_spends_nothing_on_them() {
    let world = World::ring(1, 5, Config::default()).await;
    let traffic = async || {
        sleep(Duration::from_secs(60)).await;
        let before = world.network.bytes_sent();
        sleep(Duration::from_secs(120)).await;
        world.network.bytes_sent() - before
    };
    let unused = traffic().await;
    for room in (0..12).map(room) {
        let mut staying = enter(&world, 0, room, 0).await;
        let closed = (enter(&world, 1, room, 1).await, Instant::now()).1;
        while staying.next().await.unwrap().event() != &RoomEvent::Leave(member(1, 0).id) {}
        assert!(closed.elapsed() < Duration::from_secs(1));
    }
    assert!(traffic().await < unused * 11 / 10);
    assert!(world.nodes().iter().all(|node| node.rooms().figures().rooms == 0));
}

#[tokio::test(start_paused = true)]
async fn a_room_for_one_stays_with_its_member_when_its_hub_dies() {
    let mut world = World::ring(1, 3, Config::default()).await;
    let alone = |who| Entrant { is_sole_member: true, ..entrant(Some(member(who, 0))) };
    let mut holders =
        Vec::from_iter((0..12).map(|it| world.node(0).rooms().enter(room(it), alone(0))));
    for holder in &mut holders {
        holder.admitted().await.unwrap();
    }
    world.crash(2);
    let rivals = (0..12).map(|it| world.node(1).rooms().enter(room(it), alone(1)));
    for mut rival in Vec::from_iter(rivals) {
        assert_eq!(rival.admitted().await, Err(RoomError::Taken));
    }
}

#[tokio::test(start_paused = true)]
async fn slow_readers_together_keep_no_more_than_the_node_allows() {
    let config = Config { room_backlog_bytes: 4 << 20, ..Config::default() };
    let world = World::ring(1, 1, config).await;
    let (node, mut streams) = (world.node(0), Vec::new());
    for room in (0..40).map(room) {
        streams.push(enter(&world, 0, room, 0).await);
        for _ in 0..10 {
            let large = Message { data: vec![0; 60_000].into(), ..message(0) };
            node.rooms().send(room, large).await.unwrap();
        }
    }
    assert!(node.rooms().figures().backlog_bytes > 20 << 20);
    sleep(Duration::from_millis(200)).await;
    assert!(node.rooms().figures().backlog_bytes < 2 << 20);
    assert_eq!(streams[0].next().await.unwrap().event(), &RoomEvent::Gap);
    drop(streams);
    assert_eq!(node.rooms().figures().backlog_bytes, 0);
}
