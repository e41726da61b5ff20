//! A log that nobody reads.

use std::io::{BufRead, BufReader, PipeReader, pipe};

use futures_util::{StreamExt, stream};

use crate::harness::{Api, Process, eventually};

/// A node that has served more calls than its log's pipe and queue have room for.
async fn with_log_overflowing() -> (Process, PipeReader) {
    let (reader, writer) = pipe().unwrap();
    let mut node = Process::new(&["--access-log"]).with_admin_port();
    node.command().stdout(writer.try_clone().unwrap()).stderr(writer);
    node.restart().await;

    let (api, path) = (Api::at(node.url()), format!("/v1/keys/{}", "k".repeat(200)));
    eventually("dropped lines are counted", || async {
        stream::iter(0..500)
            .for_each_concurrent(8, async |_| drop(api.get(&path).await.ok()))
            .await;
        let metrics = node.admin().get("/metrics").await.text;
        let count =
            metrics.lines().find_map(|line| line.strip_prefix("keyquay_log_dropped_lines_total "));
        (count.unwrap() != "0").then_some(())
    })
    .await;
    (node, reader)
}

#[tokio::test]
async fn a_node_whose_log_is_not_read_goes_on_serving_and_stops_when_told_to() {
    let (mut node, _reader) = with_log_overflowing().await;
    node.fill("key", &["value"]).await;
    assert!(node.terminate().success());
}

#[tokio::test]
async fn a_log_that_is_read_again_says_that_lines_were_dropped() {
    let (node, reader) = with_log_overflowing().await;
    let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
    let (found, is_found) = std::sync::mpsc::channel();
    std::thread::spawn(move || found.send(lines.any(|line| line.contains("dropped lines of"))));
    eventually("the log says so", || async { is_found.try_recv().ok()?.then_some(()) }).await;
    assert!(node.is_ready().await);
}
