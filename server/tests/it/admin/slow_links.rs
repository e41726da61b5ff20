//! Exports and imports that take longer than the public port would allow.

use std::time::Duration;

use reqwest::Method;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::{admin, start};

/// Longer than the public port waits for a body, or for a reader.
const PAUSE: Duration = Duration::from_secs(35);

#[tokio::test]
#[ignore = "takes 35 s"]
async fn an_import_and_an_export_outlast_a_pause() {
    let node = start(&[]).await;
    node.fill("k", &["v"]).await;
    let small = admin(&node, &["export"]).await.unwrap();
    // Far more than the sockets' buffers hold.
    let fill = async |key: usize| {
        for value in 0..30 {
            node.fill(&key.to_string(), &[&format!("{value:6000}")]).await;
        }
    };
    futures_util::future::join_all((0..64).map(fill)).await;

    let export =
        node.admin().request(Method::POST, "/v1/admin/export").header("keyquay-admin", "1");
    let export = export.timeout(4 * PAUSE).send().await.unwrap();
    let mut import = TcpStream::connect(node.admin_url().replace("http://", "")).await.unwrap();
    let head = "POST /v1/admin/import HTTP/1.0\r\nKeyquay-Admin: 1\r\nContent-Length";
    let request = format!("{head}: {}\r\n\r\n{small}", small.len());
    let (first, rest) = request.split_at(request.len() - 9);
    import.write_all(first.as_bytes()).await.unwrap();
    sleep(PAUSE).await;

    import.write_all(rest.as_bytes()).await.unwrap();
    let mut reply = String::new();
    import.read_to_string(&mut reply).await.unwrap();
    assert!(reply.contains(r#""stored":1"#), "{reply}");
    assert!(export.text().await.unwrap().contains(r#"{"export":"end","rows":1921"#));
}
