//! What the XML-RPC methods do.

use std::collections::BTreeMap;

use dxr::Value::{self as Xml, Array, Base64, Integer};
use keyquay_protocol::Digest;
use serde_json::json;

use crate::harness::{Process, eventually};

const DONE: Result<Xml, dxr::Fault> = Ok(Integer(0));

pub(super) fn bytes(bytes: impl AsRef<[u8]>) -> Xml {
    Base64(bytes.as_ref().to_vec())
}

fn text(text: &str) -> Xml {
    Xml::String(text.to_owned())
}

/// The hash of a value or a secret; or the key that JSON knows by this name.
pub(super) fn sha1(text: &str) -> Xml {
    bytes(Digest::of(text).as_bytes())
}

pub(super) fn put_params(key: &str, value: &str, ttl: i32) -> Vec<Xml> {
    vec![sha1(key), bytes(value), Integer(ttl), text("test")]
}

fn removable_params(value: &str, hash_type: &str, secret_hash: Xml) -> Vec<Xml> {
    vec![sha1("k"), bytes(value), text(hash_type), secret_hash, Integer(600), text("test")]
}

pub(super) fn rm_params(value: &str, secret: impl AsRef<[u8]>, ttl: i32) -> Vec<Xml> {
    vec![sha1("k"), sha1(value), text("SHA"), bytes(secret), Integer(ttl), text("test")]
}

pub(super) fn get_params(maxvals: i32, placemark: Xml) -> Vec<Xml> {
    vec![sha1("k"), Integer(maxvals), placemark, text("test")]
}

fn array(value: Xml) -> Vec<Xml> {
    let Array(values) = value else { panic!("{value:?} is not an array") };
    values
}

/// Calls on the key `k`.
impl Process {
    async fn put_plain(&self, value: &str, ttl: i32) {
        assert_eq!(self.call("put", put_params("k", value, ttl)).await, DONE);
    }

    async fn put_removable(&self, value: &str, secret: &str) {
        let params = removable_params(value, "SHA", sha1(secret));
        assert_eq!(self.call("put_removable", params).await, DONE);
    }

    async fn rm(&self, value: &str, secret: impl AsRef<[u8]>, ttl: i32) {
        assert_eq!(self.call("rm", rm_params(value, secret, ttl)).await, DONE);
    }

    async fn pages(&self, method: &str, maxvals: i32) -> Vec<Vec<Xml>> {
        let (mut pages, mut placemark) = (Vec::new(), bytes(""));
        while pages.is_empty() || placemark != bytes("") {
            let mut reply = array(self.call(method, get_params(maxvals, placemark)).await.unwrap());
            placemark = reply.remove(1);
            pages.push(array(reply.remove(0)));
            assert!(matches!(&placemark, Base64(mark) if mark.len() <= 100) && pages.len() < 100);
        }
        pages
    }

    /// Each entry's value, seconds left and secret hash.
    async fn details(&self) -> Vec<(Xml, i32, Xml)> {
        let entries = self.pages("get_details", -1).await.concat().into_iter();
        let read = |entry| match <[Xml; 4]>::try_from(array(entry)).unwrap() {
            [value, Integer(ttl), kind, hash] if kind == text("SHA") => (value, ttl, hash),
            entry => panic!("{entry:?}"),
        };
        entries.map(read).collect()
    }
}

#[tokio::test]
async fn a_value_put_in_one_protocol_is_read_and_removed_in_the_other() {
    let gateway = Process::start(&[]).await;
    gateway.put_plain("red", 600).await;
    gateway.put_removable("blue", "donttell").await;
    gateway.post("/v1/keys/k", json!({"value": "green", "secret": "hush"})).await.ok();
    assert_eq!(gateway.values("k").await, ["red", "blue", "green"]);
    assert_eq!(gateway.pages("get", 10).await, [["red", "blue", "green"].map(bytes)]);

    gateway.post("/v1/remove/k", json!({"value": "blue", "secret": "donttell"})).await.ok();
    assert_eq!(gateway.call("remove", rm_params("green", "hush", 0)).await, DONE);
    assert_eq!(gateway.pages("get", 10).await, [[bytes("red")]]);
}

#[tokio::test]
async fn details_tell_apart_one_value_under_two_secrets() {
    let gateway = Process::start(&[]).await;
    gateway.put_plain("v", 300).await;
    gateway.put_removable("v", "s").await;
    let [plain, removable] = gateway.details().await.try_into().unwrap();
    assert_eq!((plain.0, plain.1 / 100, plain.2), (bytes("v"), 2, bytes([0; 20])));
    assert_eq!((removable.0, removable.1 / 100, removable.2), (bytes("v"), 5, sha1("s")));
}

#[tokio::test]
async fn a_longer_life_moves_a_value_to_the_end_and_a_shorter_one_changes_nothing() {
    let gateway = Process::start(&[]).await;
    for (value, ttl) in [("a", 600), ("b", 600), ("a", 5)] {
        gateway.put_plain(value, ttl).await;
    }
    assert!(gateway.details().await.iter().all(|entry| entry.1 > 500));
    assert_eq!(gateway.values("k").await, ["a", "b"]);
    gateway.put_plain("a", 900).await;
    assert_eq!(gateway.values("k").await, ["b", "a"]);
}

#[tokio::test]
async fn a_value_lives_for_its_ttl_which_is_cut_to_a_week() {
    let gateway = Process::start(&[]).await;
    for (value, ttl) in [("zero", 0), ("negative", -1), ("huge", i32::MAX)] {
        gateway.put_plain(value, ttl).await;
    }
    let [(value, ttl, _)] = gateway.details().await.try_into().unwrap();
    assert_eq!((value, ttl / 100), (bytes("huge"), 6047));

    gateway.put_plain("brief", 1).await;
    eventually("expiry", || async { (gateway.details().await.len() == 1).then_some(()) }).await;
}

#[tokio::test]
async fn a_short_key_is_padded_on_the_left() {
    let gateway = Process::start(&[]).await;
    let params = vec![bytes([0xab, 0xcd]), bytes("v"), Integer(600), text("")];
    assert_eq!(gateway.call("put", params).await, DONE);
    assert_eq!(gateway.values(&format!("{:0>40}", "abcd")).await, ["v"]);
}

#[tokio::test]
async fn any_bytes_up_to_1024_come_back_and_longer_values_are_skipped() {
    let gateway = Process::start(&[]).await;
    let full: Vec<u8> = (0..=255).cycle().take(1024).collect();
    for value in [&[], &full[..]] {
        let params = vec![sha1("k"), bytes(value), Integer(600), text("")];
        assert_eq!(gateway.call("put", params).await, DONE);
        gateway.fill("k", &[&format!("{:1025}", value.len())]).await;
    }
    assert_eq!(gateway.pages("get", 10).await, [[bytes("")], [bytes(full)]]);
}

#[tokio::test]
async fn a_fault_names_its_cause_and_stores_nothing() {
    let gateway = Process::start(&[]).await;
    let put_with = |at: usize, argument| {
        let mut params = put_params("k", "v", 60);
        params[at] = argument;
        params
    };
    for (method, params, code, words) in [
        ("put", put_with(0, bytes([1; 21])), 400, "key must be 1 to 20 bytes"),
        ("put", put_with(0, bytes("")), 400, "key must be 1 to 20 bytes"),
        ("put", put_with(0, text("k")), 400, "key must be base64"),
        ("put", put_with(1, bytes([0; 1025])), 413, "value is 1025 bytes; the limit is 1024"),
        ("put", put_with(2, text("60")), 400, "ttl must be an int"),
        ("put", put_with(3, Integer(1)), 400, "application must be a string"),
        ("put", put_params("k", "v", 60)[..3].to_vec(), 400, "takes 4 parameters, not 3"),
        ("put_removable", removable_params("v", "MD5", sha1("s")), 400, "hash_type must be SHA"),
        ("put_removable", removable_params("v", "", sha1("s")), 400, "hash_type must be SHA"),
        ("put_removable", removable_params("v", "SHA", bytes([0; 19])), 400, "exactly 20 bytes"),
        ("rm", rm_params("v", [0; 41], 60), 413, "secret is 41 bytes; the limit is 40"),
        ("get", get_params(1, bytes("forged")), 400, "placemark must be"),
        ("putt", vec![], 404, "no such method"),
    ] {
        let fault = gateway.call(method, params).await.unwrap_err();
        assert!(fault.code() == code && fault.string().contains(words), "{words}: {fault}");
    }
    assert!(gateway.values("k").await.is_empty());
}

#[tokio::test]
async fn a_hash_type_has_several_spellings_and_none_means_a_plain_put() {
    let gateway = Process::start(&[]).await;
    for (kind, hash) in [("SHA1", sha1("s")), ("sha-1", sha1("s")), ("", bytes(""))] {
        assert_eq!(gateway.call("put_removable", removable_params(kind, kind, hash)).await, DONE);
    }
    let hashes: Vec<_> = gateway.details().await.into_iter().map(|entry| entry.2).collect();
    assert_eq!(hashes, [sha1("s"), sha1("s"), bytes([0; 20])]);
}

#[tokio::test]
async fn nothing_but_the_secret_removes() {
    let gateway = Process::start(&[]).await;
    gateway.put_plain("plain", 600).await;
    gateway.put_removable("guarded", "right").await;
    gateway.rm("plain", "", 60).await;
    gateway.rm("guarded", "wrong", 60).await;
    gateway.rm("guarded", Digest::of("right").as_bytes(), 60).await;
    assert_eq!(gateway.values("k").await, ["plain", "guarded"]);
}

#[tokio::test]
async fn an_rm_keeps_its_value_out_even_if_it_came_first() {
    let gateway = Process::start(&[]).await;
    gateway.put_removable("before", "s").await;
    for value in ["before", "after"] {
        gateway.rm(value, "s", 600).await;
        gateway.put_removable(value, "s").await;
    }
    assert!(gateway.values("k").await.is_empty());
    let put = gateway.post("/v1/keys/k", json!({"value": "after", "secret": "s"})).await;
    put.refused(409, "removed", "rm");
}

#[tokio::test]
async fn once_an_rm_has_run_out_the_value_stays_gone_until_it_is_put_again() {
    let gateway = Process::start(&[]).await;
    for value in ["gone", "back"] {
        gateway.put_removable(value, "s").await;
        gateway.rm(value, "s", 1).await;
    }
    let values = eventually("the end of the rm's ttl", || async {
        gateway.put_removable("back", "s").await;
        Some(gateway.values("k").await).filter(|values| !values.is_empty())
    });
    assert_eq!(values.await, ["back"]);
}

#[tokio::test]
async fn an_update_replaces_the_values_that_share_its_secret() {
    let gateway = Process::start(&[]).await;
    gateway.put_removable("old", "mine").await;
    gateway.put_removable("other", "theirs").await;
    let params = vec![sha1("k"), bytes("new"), bytes("mine"), Integer(600), text("")];
    assert_eq!(gateway.call("update", params).await, DONE);
    assert_eq!(gateway.values("k").await, ["other", "new"]);
}

#[tokio::test]
async fn pages_are_small_and_the_last_has_no_placemark() {
    let gateway = Process::start(&[]).await;
    // Seven of these, at 112 + 39 bytes each, fit in a page of 1063.
    let values: Vec<_> = (0..14).map(|n| format!("{n:112}")).collect();
    for value in &values {
        gateway.put_plain(value, 600).await;
    }
    let values: Vec<_> = values.iter().map(bytes).collect();
    for (maxvals, page_entries) in [(1, 1), (5, 5), (7, 7), (i32::MAX, 7), (-1, 7)] {
        assert_eq!(
            gateway.pages("get", maxvals).await,
            Vec::from_iter(values.chunks(page_entries))
        );
    }
    assert_eq!(gateway.pages("get", 0).await, [[]]);
}

#[tokio::test]
async fn every_method_describes_itself() {
    let gateway = Process::start(&[]).await;
    let names = array(gateway.call("system.listMethods", vec![]).await.unwrap());
    assert!(names.contains(&text("put_removable")) && names.contains(&text("system.multicall")));
    for name in names {
        let help = gateway.call("system.methodHelp", vec![name.clone()]).await.unwrap();
        assert!(
            matches!((help, name), (Xml::String(help), Xml::String(name)) if help.starts_with(&name))
        );
    }
    let types = ["int", "base64", "base64", "int", "string"].map(text).into();
    let signature = gateway.call("system.methodSignature", vec![text("put")]).await;
    assert_eq!(signature, Ok(Array(vec![Array(types)])));
}

fn packed(method: &str, params: Vec<Xml>) -> Xml {
    let members = [("methodName".into(), text(method)), ("params".into(), Array(params))];
    Xml::Struct(BTreeMap::from(members))
}

#[tokio::test]
async fn a_multicall_runs_in_order_past_faults_and_is_bounded() {
    let gateway = Process::start(&[]).await;
    let calls = vec![
        packed("put", put_params("k", "v", 600)),
        packed("system.multicall", vec![Array(vec![])]),
        Integer(7),
        packed("get", get_params(10, bytes(""))),
    ];
    let replies = array(gateway.call("system.multicall", vec![Array(calls)]).await.unwrap());
    let [put, nested, malformed, get] = replies.try_into().unwrap();
    assert_eq!(put, Array(vec![Integer(0)]));
    for fault in [nested, malformed] {
        assert!(matches!(fault, Xml::Struct(fault) if fault["faultCode"] == Integer(400)));
    }
    assert_eq!(get, Array(vec![Array(vec![Array(vec![bytes("v")]), bytes("")])]));

    let too_many = Array(vec![packed("put", put_params("k", "more", 600)); 101]);
    let fault = gateway.call("system.multicall", vec![too_many]).await.unwrap_err();
    assert!(fault.string().contains("the limit is 100"), "{fault}");
    assert_eq!(gateway.values("k").await, ["v"]);
}

#[tokio::test]
async fn each_call_in_a_multicall_counts_against_the_rate_limit() {
    let gateway = Process::start(&["--rate-limit", "3"]).await;
    let calls = Array(vec![packed("put", put_params("k", "v", 0)); 100]);
    let replies = array(gateway.call("system.multicall", vec![calls]).await.unwrap());
    let refused = replies.iter().filter(|reply| **reply == Array(vec![Integer(1)])).count();
    assert!((50..100).contains(&refused), "{refused}");
}
