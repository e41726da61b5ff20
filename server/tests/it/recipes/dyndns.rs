//! A machine publishes its address in a record that openssl signs, and another checks it.

use keyquay_protocol::{SigningKey, Value};
use serde_json::json;
use tokio::net::TcpListener;

use super::{Machine, run};
use crate::harness::Process;

#[tokio::test]
#[ignore = "needs curl, jq and openssl"]
async fn a_name_follows_its_machine() {
    let node = Process::start(&[]).await;
    let home = Machine::new("127.0.0.2", node.url());
    let away = Machine::new("127.0.0.9", node.url());
    let keygen = ["genpkey", "-algorithm", "ed25519", "-out", "key.pem"];
    run(&mut home.command("openssl", &keygen)).await.unwrap();

    for address in ["127.0.0.2", "127.0.0.3"] {
        home.move_to(address);
        let owner = run(&mut home.recipe("dyndns", &["publish", "key.pem", "home"])).await.unwrap();
        let resolved = run(&mut away.recipe("dyndns", &["resolve", &owner, "home"])).await;
        assert_eq!(resolved.unwrap(), address);
    }
}

#[tokio::test]
#[ignore = "needs curl, jq and openssl"]
async fn the_recipe_and_the_commands_read_each_others_records() {
    let node = Process::start(&[]).await;
    let home = Machine::new("127.0.0.2", node.url());
    let keyquay = async |words: &[&str]| {
        let mut command = home.command(env!("CARGO_BIN_EXE_keyquay"), words);
        run(command.env("KEYQUAY_GATEWAY", node.url())).await.unwrap()
    };
    let owner = keyquay(&["keygen", "key.pem"]).await;
    for name in ["Home", "caf\u{e9} 1", &"aB".repeat(20)] {
        run(&mut home.recipe("dyndns", &["publish", "key.pem", name])).await.unwrap();
        assert_eq!(keyquay(&["get", name, "--from", &owner]).await, "127.0.0.2");
        for value in ["203.0.113.7\n", " two  words", ""] {
            keyquay(&["put", name, value, "--sign", "key.pem"]).await;
            let resolved = run(&mut home.recipe("dyndns", &["resolve", &owner, name])).await;
            assert_eq!(resolved.unwrap(), value.trim_end());
        }
    }
}

#[tokio::test]
#[ignore = "needs curl, jq and openssl"]
async fn a_gateway_cannot_pass_off_an_altered_or_expired_record() {
    let key = SigningKey::from_seed([7; 32]);
    let (past, future) = (1_000_000_000, 9_000_000_000);
    for (served, expires_at, expected) in [
        ("203.0.113.7", future, Ok("203.0.113.7")),
        ("203.0.113.8", future, Err("dyndns: the record is forged")),
        ("203.0.113.7", past, Err("dyndns: the record has expired")),
    ] {
        let signed = Some(Value::new("203.0.113.7").unwrap());
        let signature = key.sign("home".into(), 1, expires_at, signed).unwrap().signature;
        let record = json!({"value_base64": Value::new(served).unwrap(), "seq": 1, "expires_at": expires_at, "signature": signature});
        let reader = Machine::new("127.0.0.1", gateway_that_always_says(record.to_string()).await);
        let arguments = ["resolve", &key.public_key().to_string(), "home"];
        let printed = run(&mut reader.recipe("dyndns", &arguments)).await;
        assert_eq!(printed.as_deref().map_err(String::as_str), expected);
    }
}

async fn gateway_that_always_says(body: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(async || body)).into_future());
    url
}
