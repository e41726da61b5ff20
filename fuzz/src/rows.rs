//! Rows and messages as they come from an export or from a peer, and cursors.

use std::time::Duration;

use keyquay_node::{Cursor, ExportRow, Node, Notice, Reply, Request};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::lone_node;

/// Longer than any request may wait.
const PATIENCE: Duration = Duration::from_secs(600);

/// Whatever a node imports, it exports in a form that it reads back and takes again.
pub fn export_lines(input: &[u8]) {
    let lines = input.split(|&byte| byte == b'\n');
    let rows: Vec<ExportRow> = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
    if rows.is_empty() {
        return;
    }
    lone_node::runtime().block_on(async {
        let node = lone_node::open();
        for row in rows {
            node.import(row, Default::default()).await.ok();
        }
        let copy = lone_node::open();
        for row in export(&node).await {
            let line = serde_json::to_string(&row).unwrap();
            assert_eq!(serde_json::from_str::<ExportRow>(&line).unwrap(), row);
            copy.import(row, Default::default()).await.expect(&line);
        }
    });
}

async fn export(node: &Node) -> Vec<ExportRow> {
    let (mut export, mut rows) = (node.export(Default::default()), Vec::new());
    while let Some(more) = export.next().await.unwrap() {
        rows.extend(more);
    }
    rows
}

/// The body of a frame, read as each kind of message.
pub fn peer_message(input: &[u8]) {
    decode::<Reply>(input);
    let (request, notice) = (decode::<Request>(input), decode::<Notice>(input));
    if request.is_none() && notice.is_none() {
        return;
    }
    lone_node::runtime().block_on(async {
        let node = lone_node::open();
        if let Some(request) = request {
            timeout(PATIENCE, node.answer(request)).await.expect("it hangs");
        }
        if let Some(notice) = notice {
            node.hear(notice);
        }
    });
}

/// A message that can be read can also be relayed.
fn decode<T: Serialize + DeserializeOwned>(input: &[u8]) -> Option<T> {
    let message: T = postcard::from_bytes(input).ok()?;
    Some(postcard::from_bytes(&postcard::to_stdvec(&message).unwrap()).unwrap())
}

pub fn cursor(input: &[u8]) {
    if let Some(cursor) = Cursor::from_bytes(input) {
        assert_eq!(cursor.to_bytes(), input);
    }
}
