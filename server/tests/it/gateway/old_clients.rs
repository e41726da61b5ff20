//! XML-RPC byte for byte: what the clients of 2005 send, and all that they can read.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use dxr::Value::{self as Xml, Integer};
use keyquay_protocol::Key;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;

use super::soon;
use crate::harness::{Process, xml_result};

fn call(method: &str, key: &str, rest: [&str; 3]) -> String {
    let key = format!("<base64>{}</base64>", BASE64_STANDARD.encode(Key::from(key).as_bytes()));
    let values = [&*key].into_iter().chain(rest);
    let params: String = values.map(|v| format!("<param><value>{v}</value></param>")).collect();
    format!("<methodCall><methodName>{method}</methodName><params>{params}</params></methodCall>")
}

fn put(key: &str) -> String {
    call("put", key, ["<base64>dg==</base64>", "<int>600</int>", "<string>old</string>"])
}

fn get(key: &str) -> String {
    call("get", key, ["<int>100</int>", "<base64/>", "<string>old</string>"])
}

fn head(path: &str, body: &[u8]) -> String {
    format!("POST {path} HTTP/1.0\r\nContent-length: {}\r\n\r\n", body.len())
}

fn request(body: impl AsRef<[u8]>) -> Vec<u8> {
    [head("/RPC2", body.as_ref()).as_bytes(), body.as_ref()].concat()
}

fn result(reads: &[String]) -> Result<Xml, dxr::Fault> {
    xml_result(reads.concat().rsplit_once("\r\n\r\n").unwrap().1)
}

#[tokio::test]
async fn every_known_way_of_sending_a_put_stores_it() {
    type Writes = fn(String) -> Vec<Vec<u8>>;
    let habits: [(&str, Writes); 10] = [
        ("two-writes", |xml| vec![head("/", xml.as_bytes()).into(), xml.into()]),
        ("bare-lf", |xml| vec![(head("/", xml.as_bytes()).replace('\r', "") + &xml).into()]),
        ("any-path", |xml| vec![(head("/healthz?x", xml.as_bytes()) + &xml).into()]),
        ("uncounted-nul", |xml| vec![request(xml), vec![0]]),
        ("counted-nul", |xml| vec![request(xml + "\0")]),
        ("utf8", |xml| vec![request(format!("<?xml version='1.0' encoding='utf8'?>\n{xml}"))]),
        ("indented", |xml| vec![request(xml.replace("><", ">\n\t<").replace(">put<", "> put\n<"))]),
        ("untyped", |xml| {
            vec![request(xml.replace("int>", "i4>").replace("<string>old</string>", "old"))]
        }),
        ("latin-1", |xml| {
            let (before, after) = xml.split_once(">old<").unwrap();
            vec![request([before.as_bytes(), b">caf\xe9<", after.as_bytes()].concat())]
        }),
        ("perl", |xml| {
            vec![request(xml.replace("<params>", "").replace("</params>", "<params/>"))]
        }),
    ];
    let gateway = Process::start(&[]).await;
    for (habit, writes) in habits {
        let writes = writes(put(habit));
        let reads = gateway.exchange(&Vec::from_iter(writes.iter().map(Vec::as_slice))).await;
        assert_eq!(result(&reads), Ok(Integer(0)), "{habit}");
        assert_eq!(gateway.values(habit).await, ["v"], "{habit}");
    }
}

#[tokio::test]
async fn a_client_may_probe_then_wait_for_continue_then_half_close() {
    let gateway = Process::start(&[]).await;
    drop(TcpStream::connect(gateway.address()).await.unwrap());

    let (body, mut connection) = (put("k"), TcpStream::connect(gateway.address()).await.unwrap());
    let head = head("/", body.as_bytes()).replace("1.0", "1.1\r\nExpect: 100-continue");
    connection.write_all(head.as_bytes()).await.unwrap();
    let mut interim = [0; 25];
    soon(connection.read_exact(&mut interim)).await.unwrap();
    assert_eq!(&interim, b"HTTP/1.1 100 Continue\r\n\r\n");

    connection.write_all(body.as_bytes()).await.unwrap();
    connection.shutdown().await.unwrap();
    let mut reply = String::new();
    soon(connection.read_to_string(&mut reply)).await.unwrap();
    assert_eq!(result(&[reply]), Ok(Integer(0)));
}

#[tokio::test]
async fn a_reply_fits_one_small_read_and_is_spelled_for_text_matching() {
    let gateway = Process::start(&[]).await;
    gateway.fill("large", &[&"a".repeat(1024), &"b".repeat(1024)]).await;
    for n in 0..30 {
        gateway.fill("many", &[&char::from(b'A' + n).to_string()]).await;
    }
    for (body, needle) in [
        (put("k"), "<value><int>0</int></value>"),
        (get("empty"), "<data></data></array></value><value><base64></base64>"),
        (get("large"), "<value><base64>YWFh"),
        (get("many"), "<value><base64>QQ==\n</base64>"),
    ] {
        let reads = gateway.exchange(&[&[request(body), vec![0]].concat()]).await;
        let [reply] = &reads[..] else { panic!("more than one read: {reads:?}") };
        assert!(reply.len() <= 2047, "{} bytes", reply.len());
        let (head, xml) = reply.split_once("\r\n\r\n").unwrap();
        assert!(head.contains("\r\nContent-Type: text/xml\r\n"), "{head}");
        assert!(head.ends_with(&format!("\r\nContent-Length: {}", xml.len())), "{head}");
        assert!(xml.starts_with("<?xml") && xml.contains(needle), "{xml}");
        assert!(["/>", "<i4>", "\r", "> ", ">\n"].iter().all(|bad| !xml.contains(bad)), "{xml}");
        for base64 in xml.split("<base64>").skip(1).map(|rest| rest.split('<').next().unwrap()) {
            assert!(base64.is_empty() || base64.ends_with('\n'), "{base64}");
            assert!(base64.lines().all(|line| line.len() <= 76), "{base64}");
        }
    }
}

#[tokio::test]
async fn a_fault_cannot_be_taken_for_success_and_repeats_nothing() {
    let gateway = Process::start(&[]).await;
    let unknown = put("k").replace(">put<", ">hunter2<");
    for body in [unknown, put("k").replace("600", "hunter2"), "<hunter2".into()] {
        let reads = gateway.exchange(&[&request(body)]).await;
        let reply = reads.concat();
        assert!(reply.starts_with("HTTP/1.0 200") && result(&reads).is_err(), "{reply}");
        assert!(!reply.contains("<int>0") && !reply.contains("hunter2"), "{reply}");
    }
    let reply = gateway.exchange(&[&request("hunter2")]).await.concat();
    assert!(reply.starts_with("HTTP/1.0 404") && !reply.contains("hunter2"), "{reply}");
}

#[tokio::test]
async fn a_ping_names_the_caller_and_its_user_agent() {
    let gateway = Process::start(&[]).await;
    let ping = request("<methodCall><methodName>ping</methodName></methodCall>");
    let ping = String::from_utf8(ping).unwrap();
    for (header, agent) in [("", "unknown"), ("\r\nUser-Agent: <b>&co", "<b>&co")] {
        let ping = ping.replace("HTTP/1.0", &format!("HTTP/1.0{header}"));
        let reply = result(&gateway.exchange(&[ping.as_bytes()]).await);
        let Ok(Xml::String(text)) = reply else { panic!("{reply:?}") };
        let (port, given) = text.strip_prefix("127.0.0.1:").unwrap().split_once(", XML: ").unwrap();
        assert!(port.parse::<u16>().is_ok() && given == agent, "{text}");
    }
}
