//! Who may give a command.

use std::fs;

use reqwest::Method;

use super::{admin, start};
use crate::harness::{Answer, Process};

const COMMANDS: [&str; 5] = ["block", "leave", "forget", "export", "import"];
const TOKEN: &str = "5f0c3a9e7b1d48c2a6e4";

async fn command(node: &Process, name: &str, header: (&str, &str)) -> Answer {
    let request = node.admin().request(Method::POST, &format!("/v1/admin/{name}"));
    Answer::to(request.header("keyquay-admin", "1").header(header.0, header.1)).await
}

#[tokio::test]
async fn with_a_token_every_command_needs_it_and_nothing_that_only_watches_does() {
    let home = tempfile::tempdir().unwrap();
    let saved = |name: &str, bytes: &[u8]| {
        fs::write(home.path().join(name), bytes).unwrap();
        home.path().join(name).to_str().unwrap().to_owned()
    };
    let mut node = start(&["--admin-token-file", &saved("token", TOKEN.as_bytes())]).await;
    for name in COMMANDS {
        for shown in ["", "Bearer ", &format!("Bearer {}", &TOKEN[1..]), TOKEN] {
            let answer = command(&node, name, ("authorization", shown)).await;
            answer.refused(401, "unauthorized", "--admin-token-file");
        }
    }
    for path in ["/metrics", "/healthz", "/readyz", "/dashboard"] {
        assert_eq!(node.admin().get(path).await.status, 200, "{path}");
    }
    assert!(admin(&node, &["block", "k"]).await.unwrap_err().contains("--admin-token-file"));
    assert_eq!(node.get("/v1/keys/k").await.status, 200);

    let on_windows = format!("\u{feff}{TOKEN}\r\n");
    let utf16: Vec<u8> = on_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [saved("utf-8", on_windows.as_bytes()), saved("utf-16", &utf16)] {
        admin(&node, &["block", "k", "--admin-token-file", &file]).await.unwrap();
    }
    assert_eq!(node.get("/v1/keys/k").await.status, 451);
    let error = admin(&node, &["export", "--admin-token-file", TOKEN]).await.unwrap_err();
    assert!(!error.contains(TOKEN) && !node.whole_log().contains(TOKEN), "{error}");
}

#[tokio::test]
async fn without_one_a_command_that_came_through_a_proxy_is_refused() {
    let node = start(&[]).await;
    for name in COMMANDS {
        for header in ["x-forwarded-for", "x-forwarded-proto", "forwarded", "x-real-ip", "via"] {
            let answer = command(&node, name, (header, "127.0.0.1")).await;
            answer.refused(401, "unauthorized", "--admin-token-file");
        }
    }
    assert_eq!(command(&node, "export", ("accept", "*/*")).await.status, 200);
}

#[tokio::test]
async fn another_machines_address_needs_a_scheme() {
    let error = super::admin_at("node.invalid:5853", &["export"], b"").await.unwrap_err();
    assert!(error.contains("https://"), "{error}");
}
