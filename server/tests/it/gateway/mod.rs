//! The three protocols, spoken to one real node.

mod conventions;
mod defaults;
mod keys;
mod old_clients;
mod openapi;
mod programs;
mod records;
mod sharing;
mod sunrpc;
mod watch;
mod xmlrpc;

use std::time::Duration;

use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;

use crate::harness::Process;

/// Longer than anything here takes on a busy machine, and shorter than the server's time-outs.
const PATIENCE: Duration = Duration::from_secs(25);

const TOKEN: &str = "aGVsbG8+d29ybGQ/0123456789abcdef";

/// A service that admits only the holder of [`TOKEN`].
async fn private_service() -> Process {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("alice {TOKEN}\n")).unwrap();
    Process::start(&["--require-token", "--tokens-file", file.path().to_str().unwrap()]).await
}

impl Process {
    /// Sends each piece in a write of its own, and returns what each read gave until the close.
    async fn exchange(&self, pieces: &[&[u8]]) -> Vec<String> {
        let mut connection = TcpStream::connect(self.address()).await.unwrap();
        connection.set_nodelay(true).unwrap();
        for piece in pieces {
            connection.write_all(piece).await.unwrap();
            // A whole request on another connection gives the server time to read this piece alone.
            self.get("/healthz").await;
        }
        let mut reads = Vec::new();
        loop {
            let mut read = Vec::with_capacity(1 << 16);
            if soon(connection.read_buf(&mut read)).await.expect("a close, not a reset") == 0 {
                return reads;
            }
            reads.push(String::from_utf8(read).unwrap());
        }
    }
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("the gateway took too long")
}

/// The first block of `language` after `heading`, on a page of the manual.
pub(crate) fn example(page: &str, heading: &str, language: &str) -> String {
    let path = format!("{}/../docs/{page}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    let section = text.split_once(heading).unwrap().1;
    let block = section.split_once(&format!("```{language}\n")).unwrap().1;
    block.split_once("```").unwrap().0.to_owned()
}
