//! The network over real sockets and TLS. What an operator sees of it is tested with the binary.

mod rig;

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use tokio::net::TcpStream;

use super::greeting::{Greeted, Hello, VERSION};
use super::refusal::{Failure, Refusal};
use super::tls::Tls;
use super::*;
use rig::{Ask, Member, eventually};

const WAIT: Ask = Ask::Wait { is_withdrawable: false };
const QUEUE: Ask = Ask::Wait { is_withdrawable: true };

async fn pair() -> (Member, Member) {
    (Member::start(1).await, Member::start(2).await)
}

#[tokio::test]
async fn one_connection_carries_the_calls_and_notices_of_both_ends() {
    let (a, b) = pair().await;
    a.links.send(b.peer(), &7);
    a.echo(b.peer()).await.unwrap();
    b.echo(a.peer()).await.unwrap();

    assert_eq!(*b.node.heard.lock(), [7]);
    assert_eq!((a.cable.dialled.load(SeqCst), b.cable.dialled.load(SeqCst)), (0, 1));
}

#[tokio::test]
async fn two_ends_that_dial_at_once_lose_no_call_and_keep_one_connection() {
    let (a, b) = pair().await;
    let calls = [a.links.call(b.peer(), &WAIT), b.links.call(a.peer(), &WAIT)];
    eventually(async || a.node.waiting() == 1 && b.node.waiting() == 1).await;
    a.node.gate.add_permits(1);
    b.node.gate.add_permits(1);

    assert_eq!(try_join_all(calls).await.unwrap(), ["passed", "passed"]);
    eventually(async || (a.cable.open(), b.cable.open()) == (0, 1)).await;
}

#[tokio::test]
async fn the_calls_of_many_tasks_and_their_replies_share_a_few_records() {
    let (a, b) = pair().await;
    a.echo(b.peer()).await.unwrap();
    let before = b.cable.records.load(SeqCst);

    let callers = (0..200_u8).map(|number| {
        let (links, id, address) = (a.links.clone(), b.peer().id, b.address.clone());
        tokio::spawn(async move {
            let call = links.call(Peer { id, address: &address }, &Ask::Echo(vec![number].into()));
            assert_eq!(call.await.unwrap(), vec![number]);
        })
    });
    try_join_all(callers).await.unwrap();
    let records = b.cable.records.load(SeqCst) - before;
    assert!(records <= 10, "{records} records");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn large_messages_cross_in_both_directions_at_once() {
    let (a, b) = pair().await;
    let message = Bytes::from(vec![7; 1 << 20]);
    let calls = (0..24).map(|number| {
        let (from, to) = if number % 2 == 0 { (&a, &b) } else { (&b, &a) };
        from.links.call(to.peer(), &Ask::Echo(message.clone()))
    });
    assert!(try_join_all(calls).await.unwrap().iter().all(|reply| *reply == message));
}

#[tokio::test]
async fn a_message_too_large_or_too_new_fails_alone() {
    let (a, b) = pair().await;
    assert_eq!(a.links.call(b.peer(), &Ask::Echo(vec![0; 8 << 20].into())).await, Err(Unreachable));
    assert_eq!(a.links.call(b.peer(), &Ask::Novel).await, Err(Unreachable));

    a.echo(b.peer()).await.unwrap();
    assert_eq!(b.cable.dialled.load(SeqCst), 1);
}

#[tokio::test]
async fn calls_fail_at_once_when_too_much_is_queued() {
    let (a, b) = pair().await;
    let message = Ask::Echo(vec![0; 4 << 20].into());
    let calls = (0..9).map(|_| a.links.call(b.peer(), &message).now_or_never());
    assert_eq!(calls.collect::<Vec<_>>()[7..], [None, Some(Err(Unreachable))]);
}

#[tokio::test]
async fn queues_share_one_limit_and_long_ones_do_not_shut_out_a_short_one() {
    let a = Member::start(1).await;
    let message = Ask::Echo(vec![0; 1 << 20].into());
    let queued_mib = |id| {
        let to = Peer { id: NodeId::from_bytes([id; 20]), address: &a.address };
        (0..).take_while(|_| a.links.call(to, &message).now_or_never().is_none()).count()
    };
    assert_eq!([2, 3, 4, 5, 6, 7, 8, 9].map(queued_mib), [32, 16, 8, 4, 2, 1, 1, 1]);
}

#[tokio::test]
async fn giving_up_on_a_call_stops_the_work_only_if_it_may_queue() {
    let (a, b) = pair().await;
    drop(a.links.call(b.peer(), &WAIT));
    let queued = a.links.call(b.peer(), &QUEUE);
    eventually(async || b.node.waiting() == 2).await;

    drop(queued);
    eventually(async || b.node.waiting() == 1).await;
    b.node.gate.add_permits(2);
    eventually(async || b.node.passed.load(SeqCst) == 1).await;
}

#[tokio::test]
async fn a_dead_connection_fails_its_calls_and_withdraws_those_that_queue() {
    let (a, b) = pair().await;
    let calls = [a.links.call(b.peer(), &WAIT), a.links.call(b.peer(), &QUEUE)];
    eventually(async || b.node.waiting() == 2).await;

    drop(a);
    assert_eq!(join_all(calls).await, [Err(Unreachable), Err(Unreachable)]);
    eventually(async || b.node.waiting() == 1).await;
    b.node.gate.add_permits(2);
    eventually(async || b.node.passed.load(SeqCst) == 1).await;
}

#[tokio::test]
async fn a_black_hole_is_replaced_while_a_slow_answer_is_waited_for() {
    let ((a, lost), slow) = (pair().await, Member::start(3).await);
    let slow_call = a.links.call(slow.peer(), &WAIT);
    eventually(async || slow.node.waiting() == 1).await;
    a.echo(lost.peer()).await.unwrap();

    lost.cable.cut_open_connections();
    assert_eq!(a.echo(lost.peer()).await, Err(Unreachable));
    a.echo(lost.peer()).await.unwrap();
    lost.echo(a.peer()).await.unwrap();

    slow.node.gate.add_permits(1);
    assert_eq!(slow_call.await.unwrap(), "passed");
}

#[tokio::test]
async fn notices_alone_find_a_black_hole() {
    let (a, b) = pair().await;
    a.echo(b.peer()).await.unwrap();
    b.cable.cut_open_connections();
    eventually(async || {
        a.links.send(b.peer(), &7);
        !b.node.heard.lock().is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_member_that_is_down_is_dialled_sparingly_and_reached_as_soon_as_it_calls() {
    let (a, b) = pair().await;
    let (listener, address) = rig::listen().await;
    let down = Peer { address: &address, ..b.peer() };
    let (began, mut dials) = (Instant::now(), 0);
    let hang_up = async {
        while listener.accept().await.is_ok() {
            dials += 1;
        }
    };
    let keep_calling = async {
        for _ in 0..1000 {
            assert_eq!(a.echo(down).await, Err(Unreachable));
        }
    };
    tokio::select! { () = hang_up => {}, () = keep_calling => {} }
    assert!((1..=1 + began.elapsed().as_millis() / 100).contains(&dials), "{dials} dials");

    b.echo(a.peer()).await.unwrap();
    a.echo(down).await.unwrap();
}

#[tokio::test]
async fn another_node_at_the_address_will_not_do() {
    let (a, b) = pair().await;
    let departed = Peer { id: NodeId::from_bytes([9; 20]), ..b.peer() };
    assert_eq!(a.echo(departed).await, Err(Unreachable));
}

#[tokio::test]
async fn discovery_names_whoever_listens_even_oneself() {
    let (a, b) = pair().await;
    let by_name = b.direct_address.replace("127.0.0.1", "localhost");
    assert_eq!(a.links.discover(&by_name).await, Ok(vec![b.peer().id]));
    assert_eq!(a.links.discover(&a.address).await, Ok(vec![a.peer().id]));

    let (listener, silent) = rig::listen().await;
    let (found, _) =
        tokio::join!(a.links.discover(&silent), async { drop(listener.accept().await) });
    assert_eq!(found, Err(Unreachable));
}

#[tokio::test]
async fn a_copy_is_refused_while_the_original_is_connected_and_a_restart_is_not() {
    let ((original, witness), copy) = (pair().await, Member::start(1).await);
    original.echo(witness.peer()).await.unwrap();
    assert_eq!(copy.echo(witness.peer()).await, Err(Unreachable));
    assert_eq!(copy.links.discover(&original.address).await, Err(Unreachable));
    original.echo(witness.peer()).await.unwrap();

    // As after a power cut, the witness is not told that the connection has gone.
    witness.cable.cut_open_connections();
    drop(original);
    let restarted = Member::start(1).await;
    restarted.echo(witness.peer()).await.unwrap();
    witness.echo(restarted.peer()).await.unwrap();
}

#[tokio::test]
async fn a_copy_is_refused_while_the_original_answers_at_its_address() {
    let ((original, witness), copy) = (pair().await, Member::start(1).await);
    witness.node.addresses.lock().insert(original.peer().id, original.address.clone());

    assert_eq!(copy.echo(witness.peer()).await, Err(Unreachable));
    assert_eq!(witness.echo(copy.peer()).await, Err(Unreachable));
    original.echo(witness.peer()).await.unwrap();
}

#[tokio::test]
async fn releases_get_on_only_if_they_speak_one_protocol_version() {
    let member = Member::start(1).await;
    let tls = Tls::new(&rig::secret(), None).unwrap();
    let greet = async |version| {
        let hello = Hello::new(NodeId::from_bytes([2; 20]), rig::terms());
        let socket = TcpStream::connect(&member.address).await.unwrap();
        Greeted::exchange_hellos(tls.connect(socket), Hello { version, ..hello }).await
    };

    assert_eq!(greet(VERSION).await.unwrap().hello.identity.id, member.peer().id);
    let Err(Failure::Refused(refusal @ Refusal::Version { .. })) = greet(3).await else {
        panic!("an unknown version was not refused as such");
    };
    assert!(
        refusal.to_string().starts_with("it speaks peer protocol version 2, and this node 3; stop")
    );
}

#[tokio::test]
async fn settling_waits_until_notices_are_heard_and_calls_are_answered() {
    let (a, b) = pair().await;
    a.links.send(b.peer(), &7);
    a.links.settle().await;
    assert_eq!(b.node.heard.lock().len(), 1);

    let call = b.links.call(a.peer(), &WAIT);
    let release = async {
        eventually(async || a.node.waiting() == 1).await;
        a.node.gate.add_permits(1);
        future::pending().await
    };
    tokio::select! { () = a.links.settle() => {}, () = release => {} }
    drop(a);
    assert_eq!(call.await.unwrap(), "passed");
}
