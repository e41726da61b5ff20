//! The pkarr relay, called as its protocol says. `interop/` has the real crate call it.

use std::fs::{self, File};

use ed25519_dalek::{Signer as _, SigningKey};
use futures_util::future::join_all;
use keyquay_protocol::PublicKey;
use keyquay_protocol::pkarr::Packet;
use reqwest::Method;

use super::admin;
use crate::harness::{Answer, Api, Process, Ring, eventually, keyquay};

struct Author(SigningKey);

impl Author {
    fn new(seed: u8) -> Self {
        Self(SigningKey::from_bytes(&[seed; 32]))
    }

    fn name(&self) -> String {
        z32::encode(self.0.verifying_key().as_bytes())
    }

    fn path(&self) -> String {
        format!("/pkarr/{}", self.name())
    }

    fn sign(&self, timestamp: u64, message: &[u8]) -> Vec<u8> {
        let signed =
            [format!("3:seqi{timestamp}e1:v{}:", message.len()).as_bytes(), message].concat();
        [&self.0.sign(&signed).to_bytes()[..], &timestamp.to_be_bytes(), message].concat()
    }

    /// A packet whose DNS message has one record, of so many `bytes` in all.
    fn packet(&self, timestamp: u64, bytes: u16) -> Vec<u8> {
        let header = [0, 0, 0x80, 0, 0, 0, 0, 1, 0, 0, 0, 0];
        let null_record = [0, 0, 10, 0, 1, 0, 0, 0, 30];
        let data = vec![7; usize::from(bytes) - 23];
        let message = [&header[..], &null_record, &(bytes - 23).to_be_bytes(), &data].concat();
        self.sign(timestamp, &message)
    }

    async fn put(&self, api: &Api, body: &[u8]) -> Answer {
        Answer::to(api.request(Method::PUT, &self.path()).body(body.to_vec())).await
    }

    async fn get(&self, api: &Api) -> Result<Vec<u8>, u16> {
        let reply = api.request(Method::GET, &self.path()).send().await.unwrap();
        if reply.status() != 200 {
            return Err(reply.status().as_u16());
        }
        assert!(reply.headers().contains_key("content-length"));
        Ok(reply.bytes().await.unwrap().to_vec())
    }
}

pub(super) async fn publishes_and_resolves(gateway: &Api) {
    let author = Author::new(1);
    assert_eq!(author.put(gateway, &author.packet(1, 1000)).await.status, 204);
    assert_eq!(author.get(gateway).await, Ok(author.packet(1, 1000)));
}

#[tokio::test]
async fn the_newest_packet_is_kept_and_an_older_one_is_a_conflict() {
    let (node, author) = (Process::start(&[]).await, Author::new(1));
    assert_eq!(author.get(&node).await, Err(404));
    // The last has the same timestamp, and a greater message.
    for packet in [(5, 100), (5, 100), (6, 50), (6, 1000)].map(|(at, size)| author.packet(at, size))
    {
        assert_eq!(author.put(&node, &packet).await.status, 204);
        assert_eq!(author.get(&node).await, Ok(packet));
    }
    for older in [author.packet(5, 1000), author.packet(6, 50)] {
        author.put(&node, &older).await.refused(409, "stale_sequence", "newer packet");
    }
    assert_eq!(author.get(&node).await, Ok(author.packet(6, 1000)));

    let name = author.name();
    for path in
        [format!("/pkarr//{name}?policy=CacheFirst"), format!("/pkarr/{}/", name.to_uppercase())]
    {
        let found = node.get(&path).await;
        assert_eq!((found.status, found.header("access-control-allow-origin")), (200, "*"));
    }
    let preflight = Answer::to(node.request(Method::OPTIONS, &author.path())).await;
    assert!(preflight.header("access-control-allow-headers").ends_with('*'));
}

#[tokio::test]
async fn a_packet_that_is_forged_malformed_or_too_large_changes_nothing() {
    let (node, author) = (Process::start(&[]).await, Author::new(1));
    let good = author.packet(1, 50);
    assert_eq!(author.put(&node, &good).await.status, 204);

    let mut redated = good.clone();
    redated[71] = 9;
    for (body, cause) in [
        (Author::new(2).packet(9, 50), "signed by its public key"),
        (redated, "signed by its public key"),
        (good[..71].to_vec(), "72 to 1072 bytes"),
        (Vec::new(), "72 to 1072 bytes"),
        (author.sign(9, b"not DNS"), "DNS message"),
    ] {
        author.put(&node, &body).await.refused(400, "invalid_request", cause);
    }
    author.put(&node, &author.packet(9, 1001)).await.refused(413, "too_large", "1072");
    let name = author.name();
    for key in ["", &name[1..], &format!("{name}y"), &format!("0{}", &name[1..]), "%C3%A9"] {
        node.get(&format!("/pkarr/{key}")).await.refused(400, "invalid_request", "z-base-32");
    }
    assert_eq!(Answer::to(node.request(Method::DELETE, &author.path())).await.status, 405);
    assert_eq!(author.get(&node).await, Ok(good));
}

#[tokio::test]
async fn a_packet_lives_for_the_longest_ttl_and_then_an_older_one_may_be_put() {
    let (node, author) = (Process::start(&["--max-ttl", "1"]).await, Author::new(1));
    assert_eq!(author.put(&node, &author.packet(2, 50)).await.status, 204);
    eventually("it expires", || async { author.get(&node).await.err() }).await;
    let older =
        || async { (author.put(&node, &author.packet(1, 50)).await.status == 204).then_some(()) };
    eventually("an older one is taken", older).await;
}

#[tokio::test]
async fn a_full_node_refuses_a_packet_before_its_client_would_give_up() {
    let node = Process::start(&["--capacity", "8KiB", "--max-wait", "10m"]).await;
    for author in (1..10).map(Author::new) {
        let answer = author.put(&node, &author.packet(1, 1000)).await;
        if answer.status != 204 {
            answer.refused(429, "over_capacity", "");
            return assert_eq!(author.get(&node).await, Err(404));
        }
    }
    panic!("nine packets fitted in 8 KiB");
}

#[tokio::test]
async fn rivals_at_every_gateway_leave_the_newest_and_a_minority_answers_nothing() {
    let (mut ring, author) = (Ring::start(3, &[]).await, Author::new(1));
    let put =
        async |at: u64| author.put(&ring[at as usize % 3], &author.packet(at, 50)).await.status;
    let statuses = join_all((1..=12).map(put)).await;
    assert!(statuses.iter().all(|status| [204, 409].contains(status)), "{statuses:?}");

    ring[0].kill();
    for node in &ring[1..] {
        assert_eq!(author.get(node).await, Ok(author.packet(12, 50)));
    }
    ring[1].kill();
    assert_eq!(author.get(&ring[2]).await, Err(503));
    assert_eq!(Author::new(2).get(&ring[2]).await, Err(503));
    assert_eq!(author.put(&ring[2], &author.packet(13, 50)).await.status, 503);
}

#[tokio::test]
async fn a_packet_is_blocked_exported_and_kept_apart_like_any_row() {
    let mut nodes = [(); 2].map(|()| Process::new(&[]).with_admin_port());
    join_all(nodes.iter_mut().map(Process::restart)).await;
    let ([node, copy], author) = (&mut nodes, Author::new(1));
    let packet = author.packet(1, 50);
    assert_eq!(author.put(node, &packet).await.status, 204);
    let expiry = async |node: &Process| {
        let row: serde_json::Value =
            serde_json::from_str(admin(node, &["export"]).await.lines().nth(1).unwrap()).unwrap();
        let [stamp, until] = ["stamp", "keep_until"].map(|name| row[name].as_u64().unwrap());
        assert_eq!((until - stamp + 30_000_000) / 60_000_000, 24 * 60, "it is kept for a day");
        until
    };
    let first = expiry(node).await;
    assert_eq!(author.put(node, &packet).await.status, 204);
    assert!(expiry(node).await > first);

    let file = tempfile::NamedTempFile::new().unwrap();
    let import = |text: &str| {
        fs::write(&file, text).unwrap();
        let mut command = keyquay();
        command.args(["admin", "--admin", &copy.admin_url(), "import"]);
        command.stdin(File::open(&file).unwrap()).output().unwrap().status.success()
    };
    let export = admin(node, &["export"]).await;
    assert!(!import(&export.replacen("BwcH", "CAgI", 1)), "a forged packet was imported");
    assert!(import(&export));
    assert_eq!(author.get(copy).await.as_ref(), Ok(&packet));

    let public_key = PublicKey::from_bytes(author.0.verifying_key().to_bytes());
    let key = Packet::key_of(public_key);
    assert!(node.values(&key.to_string()).await.is_empty());
    assert_eq!(node.get(&format!("/v1/signed/{public_key}/{key}")).await.status, 404);

    admin(node, &["block", "--pkarr", &author.name()]).await;
    assert_eq!(author.get(node).await, Err(451));
    assert_eq!(author.put(node, &author.packet(2, 50)).await.status, 451);
    admin(node, &["unblock", "--pkarr", &author.name()]).await;
    node.restart().await;
    assert_eq!(author.get(node).await, Ok(packet));
}
