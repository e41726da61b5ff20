//! `keyquay admin export` and `import`.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;

use futures_util::future::join_all;
use serde_json::json;
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::net::TcpListener;

use super::{admin, admin_at, put_signed, start};
use crate::harness::{Process, Ring, eventually};

async fn export(node: &Process) -> String {
    admin(node, &["export"]).await.unwrap()
}

async fn import(node: &Process, input: impl AsRef<[u8]>) -> Result<String, String> {
    admin_at(&node.admin_url(), &["import"], input.as_ref()).await
}

/// A node, and its export of three values under the key `k`.
async fn small_export() -> (Process, String) {
    let node = start(&[]).await;
    for value in ["a", "b", "c"] {
        node.post("/v1/keys/k", json!({ "value": value, "ttl": "1h" })).await.ok();
    }
    let text = export(&node).await;
    (node, text)
}

#[tokio::test]
async fn an_export_restores_values_order_expiries_removes_and_blocks() {
    let (ring, copy) = tokio::join!(Ring::start(3, &[]), start(&[]));
    let source = &ring[0];
    for (value, ttl) in [("red", 900), ("green", 9000), ("gone", 900), ("blue", 300), ("red", 1200)]
    {
        source
            .post("/v1/keys/colours", json!({"value": value, "ttl": ttl, "secret": "s"}))
            .await
            .ok();
    }
    let before_the_remove = export(source).await;
    source.post("/v1/remove/colours", json!({"value": "gone", "secret": "s"})).await.ok();
    let hash =
        source.post("/v1/immutable", json!({"value_base64": "AP8K"})).await.ok()["hash"].take();
    let signer = put_signed(source, "name").await;
    source.post("/v1/keys/abuse", json!({"value": "hidden"})).await.ok();
    admin(source, &["block", "abuse"]).await.unwrap();

    let backup = export(&ring[1]).await;
    for _ in 0..2 {
        assert_eq!(import(&copy, &backup).await.unwrap(), "imported 8 rows; 0 had expired\n");
    }
    import(&copy, before_the_remove).await.unwrap();

    assert_eq!(export(&copy).await, backup, "every stamp and expiry is kept to the microsecond");
    assert_eq!(copy.values("colours").await, ["green", "blue", "red"]);
    let ttl = copy.get("/v1/keys/colours").await.ok()["values"][0]["ttl"].as_u64().unwrap();
    assert!((8700..9000).contains(&ttl), "{ttl}");
    let immutable = format!("/v1/immutable/{}", hash.as_str().unwrap());
    assert_eq!(copy.get(&immutable).await.ok()["value_base64"], "AP8K");
    assert_eq!(copy.get(&format!("/v1/signed/{signer}/name")).await.ok()["value"], "signed");
    assert_eq!(copy.get("/v1/keys/abuse").await.status, 451);
    admin(&copy, &["unblock", "abuse"]).await.unwrap();
    assert_eq!(copy.values("abuse").await, ["hidden"]);
    copy.post("/v1/remove/colours", json!({"value": "blue", "secret": "s"})).await.ok();
    assert_eq!(copy.values("colours").await, ["green", "red"]);
}

#[tokio::test]
async fn many_pages_and_batches_go_into_a_ring_and_a_late_bad_line_is_named() {
    let (source, ring) = tokio::join!(start(&[]), Ring::start(2, &[]));
    let put = async |index: usize| {
        let body = json!({ "value": format!("{index:6000}") });
        source.post(&format!("/v1/keys/{}", index % 3), body).await.ok()
    };
    join_all((0..200).map(put)).await;
    let backup = export(&source).await;
    assert!(backup.len() > 3 << 19, "it should fill several batches");

    let error = import(&ring[0], format!("{backup}nonsense\n")).await.unwrap_err();
    assert!(error.starts_with("error: line 203: this is not a row"), "{error}");
    assert_eq!(export(&ring[1]).await, backup, "all before the bad line is stored");
}

#[tokio::test]
async fn an_export_is_read_as_an_editor_or_a_shell_leaves_it() {
    let (_source, backup) = small_export().await;
    let rows: String = backup.split_inclusive('\n').filter(|line| line.contains("body")).collect();
    let variants = [
        format!("\u{feff}{}", backup.replace('\n', "\r\n\r\n")).into_bytes(),
        format!("\u{feff}{backup}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        backup.trim_end().into(),
        rows.into(),
    ];
    join_all(variants.map(async |variant| {
        let copy = start(&[]).await;
        assert_eq!(import(&copy, &variant).await.unwrap(), "imported 3 rows; 0 had expired\n");
        assert_eq!(export(&copy).await, backup);
    }))
    .await;
}

#[tokio::test]
async fn import_says_what_is_wrong_and_on_which_line() {
    let (node, backup) = small_export().await;
    let lines: Vec<_> = backup.split_inclusive('\n').collect();
    let with_third = |third: &[u8]| [lines[0].as_bytes(), b"\n", third, b"\n"].concat();
    let cases = [
        (Vec::new(), "the input is empty"),
        (lines[..3].concat().into(), "the export is cut off"),
        (backup[..lines[0].len() + 100].into(), "line 2: this line is cut off"),
        (with_third(b"\xff\xfe{"), "line 3: this is not UTF-8"),
        (with_third(b"\x1f\x8b\x08"), "line 3: this is compressed"),
        (with_third(b"{"), "line 3: a row must be on one line"),
        (with_third(&[b'x'; 100_000]), "line 3: this is too long"),
        (with_third(br#"{"export":"begin","format":2}"#), "line 3: the export is in format 2"),
        (with_third(br#"{"export":"begin","format":"1"}"#), "last line: invalid type: string"),
        (with_third(br#"{"\u001b[2J":1}"#), "line 3: this is not a row: unknown field"),
        (backup.replace(r#""YQ==""#, r#""eg==""#).into(), "value_hash"),
    ];
    for (input, complaint) in cases {
        let error = import(&node, input).await.unwrap_err();
        assert!(error.contains(complaint) && !error.contains('\u{1b}'), "{complaint}: {error}");
    }
    assert_eq!(node.values("k").await, ["a", "b", "c"]);

    let strict = start(&["--max-ttl", "1m"]).await;
    import(&strict, &backup).await.unwrap();
    assert_eq!(export(&strict).await, backup, "a lower --max-ttl shortens no life");
}

#[tokio::test]
async fn an_export_that_lacks_a_row_fails_whatever_it_is_joined_to() {
    let (node, whole) = small_export().await;
    let lines: Vec<_> = whole.split_inclusive('\n').collect();
    let short = whole.replace(lines[2], "");
    let loose = lines[1];
    for input in [&short, &format!("{loose}{short}"), &format!("{short}{loose}{whole}")] {
        let error = import(&node, input).await.unwrap_err();
        assert!(error.contains("the export had 3 rows, and this has only 2"), "{error}");
    }
    assert!(import(&node, lines[2..].concat()).await.unwrap_err().contains("has only 2"));
    assert!(import(&node, lines[..4].concat() + &whole).await.unwrap_err().contains("cut off"));
    import(&node, format!("{whole}{loose}\u{feff}{whole}")).await.unwrap();
}

#[tokio::test]
async fn an_output_file_is_private_and_is_replaced_only_by_a_whole_export() {
    let (mut node, backup) = small_export().await;
    let home = tempfile::tempdir().unwrap();
    let (file, link) = (home.path().join("backup"), home.path().join("latest"));
    fs::write(&file, "last night's").unwrap();
    std::os::unix::fs::symlink(&file, &link).unwrap();
    let arguments = ["export", "--output", link.to_str().unwrap()];

    assert_eq!(admin(&node, &arguments).await.unwrap(), "");
    assert_eq!(fs::read_to_string(&file).unwrap(), backup);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let onto_directory = admin(&node, &["export", "-o", home.path().to_str().unwrap()]).await;
    assert!(onto_directory.unwrap_err().contains("not a regular file"));

    node.kill();
    assert!(admin(&node, &arguments).await.unwrap_err().contains("no answer"));
    assert_eq!(fs::read_to_string(&link).unwrap(), backup);
    assert_eq!(fs::read_dir(&home).unwrap().count(), 2);
}

#[tokio::test]
async fn a_row_that_has_expired_since_the_export_is_left_out() {
    let node = start(&[]).await;
    let backup = eventually("a short-lived value is exported", || async {
        node.post("/v1/keys/k", json!({"value": "brief", "ttl": 2})).await.ok();
        Some(export(&node).await).filter(|backup| backup.contains("body"))
    })
    .await;
    eventually("it expires", || async { node.values("k").await.is_empty().then_some(()) }).await;
    assert_eq!(import(&node, backup).await.unwrap(), "imported 0 rows; 1 had expired\n");
    assert!(node.values("k").await.is_empty());
}

#[tokio::test]
async fn an_export_that_stops_short_fails() {
    let begin = "{\"export\":\"begin\",\"format\":1}\n{}\n";
    let failed = "{\"export\":\"failed\",\"reason\":\"no replicas\"}\n";
    for (ending, reason) in [("", "ended early"), ("{\"bo", "ended early"), (failed, "no replicas")]
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        // A reply that ends where the connection does, so that HTTP itself finds nothing amiss.
        let node = async {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            while !lines.next_line().await.unwrap().unwrap().is_empty() {}
            let reply = format!("HTTP/1.0 200 OK\r\n\r\n{begin}{ending}");
            lines.get_mut().write_all(reply.as_bytes()).await.unwrap();
        };
        let (outcome, ()) = tokio::join!(admin_at(&address, &["export"], b""), node);
        let error = outcome.unwrap_err();
        assert!(error.contains("cut off after 1 row") && error.contains(reason), "{error}");
    }
}
