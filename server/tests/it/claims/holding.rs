//! Claims that the Rust client and `keyquay claim` hold.

use std::time::{Duration, Instant};

use futures_util::future::join;
use keyquay_client::{Client, ErrorCode, blocking};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::timeout;

use crate::client::commands::{Shell, finish, lines_of, next_line};
use crate::harness::{PATIENCE, Process, Ring};

const LONG: Duration = Duration::from_secs(600);
const SHORT: Duration = Duration::from_secs(3);

async fn start() -> (Process, Client) {
    let node = Process::start(&[]).await;
    let client = Client::new(node.url()).unwrap();
    (node, client)
}

#[tokio::test]
async fn a_claim_is_refused_shown_changed_and_handed_to_one_who_waits() {
    let (_node, client) = start().await;
    let first = client.claim("job", "ann", LONG).await.unwrap();
    assert_eq!(
        client.claim("job", "bob", LONG).await.unwrap_err().code(),
        Some(ErrorCode::Claimed)
    );
    first.set_value("moved").await.unwrap();
    let holder = client.holder("job").await.unwrap().unwrap();
    assert_eq!((&*holder.value.unwrap(), holder.fence), (&b"moved"[..], first.fence()));

    let (second, released) =
        join(client.wait_to_claim("job", "bob", LONG, PATIENCE), first.release()).await;
    let (second, ()) = (second.unwrap(), released.unwrap());
    assert!(second.is_held() && second.fence() > holder.fence);
    let over = client.wait_for_holder("job", Some(second.fence()), PATIENCE);
    assert_eq!(join(over, second.release()).await.0.unwrap(), None);
}

#[tokio::test]
#[ignore = "slow"]
async fn a_claim_outlives_its_gateway_and_is_lost_before_a_rival_can_have_it() {
    let ring = Ring::start(3, &[]).await;
    let ttl = 2 * SHORT;
    let holder = Client::builder().gateways([ring[0].url(), ring[1].url()]).build().unwrap();
    let kept = holder.claim("kept", "", ttl).await.unwrap();
    let cut_off = Client::new(ring[0].url()).unwrap().claim("lost", "", SHORT).await.unwrap();
    let began = Instant::now();
    ring[0].signal(Signal::STOP);

    let rival = Client::new(ring[2].url()).unwrap();
    let lost = async { (cut_off.lost().await.code(), cut_off.is_held(), Instant::now()) };
    let taken = async { (rival.wait_to_claim("lost", "", SHORT, PATIENCE).await, Instant::now()) };
    let ((code, is_held, lost_at), (taken, taken_at)) = join(lost, taken).await;
    assert_eq!((code, is_held), (Some(ErrorCode::ClaimLost), false));
    // The rival waited for longer than its own TTL.
    assert!(lost_at < taken_at && taken.unwrap().is_held());
    assert!(began.elapsed() > ttl && kept.is_held());
}

#[tokio::test]
async fn an_encrypted_claim_hides_its_key_and_value() {
    let (_node, open) = start().await;
    let client = open.encrypted("a secret of sixteen bytes").unwrap();
    let _claim = client.claim("job", "ann", LONG).await.unwrap();
    assert_eq!(&*client.holder("job").await.unwrap().unwrap().value.unwrap(), b"ann");
    assert_eq!(open.holder("job").await.unwrap(), None);
}

#[tokio::test]
async fn a_blocking_claim_says_when_it_is_lost() {
    let (mut node, _) = start().await;
    let blocked = tokio::task::spawn_blocking(move || {
        let client = blocking::Client::new(node.url()).unwrap();
        client.claim("job", "ann", LONG).unwrap().release().unwrap();
        let claim = client.claim("job", "bob", SHORT).unwrap();
        assert_eq!(client.holder("job").unwrap().unwrap().fence, claim.fence());
        node.kill();
        assert!(claim.wait_until_lost().to_string().contains("cannot reach") && !claim.is_held());
    });
    blocked.await.unwrap();
}

#[tokio::test]
async fn the_command_holds_a_key_until_it_is_stopped() {
    let (node, _) = start().await;
    let shell = Shell::at(node.url());
    let mut holder = shell.spawn("claim job ann");
    assert!(next_line(&mut lines_of(&mut holder)).await.starts_with("claimed with fence "));
    assert_eq!(shell.ok("holder job").await, "ann\n");
    let refused = shell.run("claim job --json -- touch ran", b"").await;
    assert!(refused.status.code() == Some(75) && !shell.path("ran").exists());
    assert!(String::from_utf8(refused.stdout).unwrap().contains(r#""value":"ann""#));

    kill_process(Pid::from_raw(holder.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
    assert!(finish(holder).await.status.success());
    assert!(shell.fails("holder job").await.contains("nobody holds"));
}

#[tokio::test]
async fn a_command_gets_the_fence_and_its_status_is_passed_on() {
    let (node, client) = start().await;
    let shell = Shell::at(node.url());
    let mut command = shell.command("claim job --");
    let mut child =
        command.args(["sh", "-c", "echo $KEYQUAY_FENCE; read _; exit 7"]).spawn().unwrap();
    let fence = next_line(&mut lines_of(&mut child)).await;
    assert_eq!(client.holder("job").await.unwrap().unwrap().fence.to_string(), fence);
    child.stdin = None;
    assert_eq!(finish(child).await.status.code(), Some(7));

    assert!(shell.fails("claim job -- ./no-such-program").await.contains("cannot run"));
    assert_eq!(client.holder("job").await.unwrap(), None);
}

#[tokio::test]
async fn all_that_a_command_started_is_stopped_when_the_claim_is_lost_or_its_holder_is_killed() {
    for kills_holder in [false, true] {
        let (mut node, _) = start().await;
        let shell = Shell::at(node.url());
        let mut command = shell.command("claim job --ttl 3s --");
        let stubborn = "trap '' TERM; sleep 600 & echo started; wait";
        let mut holder = command.args(["sh", "-c", stubborn]).spawn().unwrap();
        let mut lines = lines_of(&mut holder);
        assert_eq!(next_line(&mut lines).await, "started");
        if kills_holder {
            holder.start_kill().unwrap()
        } else {
            node.kill()
        }

        // The pipe closes only when `sleep` has gone too.
        assert_eq!(timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap(), None);
        let complaint = String::from_utf8(finish(holder).await.stderr).unwrap();
        assert!(kills_holder || complaint.contains("not renewed in time"), "{complaint}");
    }
}
