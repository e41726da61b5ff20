//! Record marking: on TCP, a message is a run of fragments, each after a word that gives its length
//! and whether it is the last. A record is bounded both in size and in how long it takes to arrive.

use std::io;
use std::time::Duration;

use bytes::{Buf as _, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt as _};
use tokio::time::timeout;

const LAST_FRAGMENT: u32 = 1 << 31;
const MARK_BYTES: usize = 4;

/// Several times the largest call that can succeed, and still a small request.
const MAX_RECORD_BYTES: usize = crate::gateway::session::SMALL_BYTES;

/// How long a connection may stay silent between calls.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// How long a record may take, from its first byte to its last.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Room for the largest call that can succeed.
const READ_BYTES: usize = 4096;

/// Joins fragments into records.
#[derive(Default)]
struct Assembler {
    unread: BytesMut,
    fragments: BytesMut,
}

impl Assembler {
    /// Takes the next whole record out of `unread`, if one is there.
    fn next(&mut self) -> io::Result<Option<BytesMut>> {
        while let Some(&mark) = self.unread.first_chunk::<MARK_BYTES>() {
            let mark = u32::from_be_bytes(mark);
            let bytes = (mark & !LAST_FRAGMENT) as usize;
            if self.fragments.len() + bytes > MAX_RECORD_BYTES {
                let cause = format!("a record is over the limit of {MAX_RECORD_BYTES} bytes");
                return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
            }
            if self.unread.len() < MARK_BYTES + bytes {
                break;
            }
            self.unread.advance(MARK_BYTES);
            self.fragments.unsplit(self.unread.split_to(bytes));
            if mark & LAST_FRAGMENT != 0 {
                return Ok(Some(std::mem::take(&mut self.fragments)));
            }
        }
        Ok(None)
    }
}

/// The records that arrive on a connection.
pub(super) struct Records<C> {
    connection: C,
    assembler: Assembler,
}

impl<C: AsyncRead + Unpin> Records<C> {
    pub(super) fn new(connection: C) -> Self {
        Self { connection, assembler: Assembler::default() }
    }

    pub(super) fn connection(&mut self) -> &mut C {
        &mut self.connection
    }

    /// `None` once the client has left, or has been idle for too long.
    pub(super) async fn next(&mut self) -> Option<io::Result<BytesMut>> {
        if self.assembler.unread.is_empty() {
            timeout(IDLE_TIMEOUT, self.read()).await.ok()?.ok()?;
        }
        Some(timeout(READ_TIMEOUT, self.complete()).await.unwrap_or_else(|late| Err(late.into())))
    }

    async fn complete(&mut self) -> io::Result<BytesMut> {
        loop {
            if let Some(record) = self.assembler.next()? {
                return Ok(record);
            }
            self.read().await?;
        }
    }

    async fn read(&mut self) -> io::Result<()> {
        self.assembler.unread.reserve(READ_BYTES);
        match self.connection.read_buf(&mut self.assembler.unread).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use tokio::io::{AsyncWriteExt as _, duplex};
    use tokio::time::{Instant, sleep};

    use super::*;

    fn fragment(bytes: &[u8], last: bool) -> Vec<u8> {
        let mark = bytes.len() as u32 | if last { LAST_FRAGMENT } else { 0 };
        [&mark.to_be_bytes(), bytes].concat()
    }

    #[test]
    fn a_record_is_refused_as_soon_as_its_marks_pass_the_limit() {
        let mut assembler = Assembler::default();
        assembler.unread.extend(fragment(&[0; MAX_RECORD_BYTES], false));
        assert!(assembler.next().unwrap().is_none());
        assembler.unread.extend(1_u32.to_be_bytes());
        assert_eq!(assembler.next().unwrap_err().kind(), io::ErrorKind::InvalidData);
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_connection_is_let_go() {
        let ((_client, server), started) = (duplex(64), Instant::now());
        assert!(Records::new(server).next().await.is_none());
        assert_eq!(started.elapsed(), IDLE_TIMEOUT);
    }

    #[tokio::test(start_paused = true)]
    async fn a_trickle_of_empty_fragments_does_not_hold_a_connection() {
        let ((mut client, server), started) = (duplex(64), Instant::now());
        tokio::spawn(async move {
            while client.write_all(&fragment(b"", false)).await.is_ok() {
                sleep(Duration::from_secs(3)).await;
            }
        });
        let error = Records::new(server).next().await.unwrap().unwrap_err();
        assert_eq!((error.kind(), started.elapsed()), (io::ErrorKind::TimedOut, READ_TIMEOUT));
    }

    proptest! {
        #![proptest_config(crate::gateway::seeded())]

        #[test]
        fn records_survive_any_fragments_and_any_reads(
            records in vec(vec(vec(any::<u8>(), 0..20), 1..4), 0..4),
            read_bytes in 1..30_usize,
        ) {
            let marked = records.iter().flat_map(|fragments| {
                (1..).zip(fragments).flat_map(|(n, bytes)| fragment(bytes, n == fragments.len()))
            });
            let (mut assembler, mut got) = (Assembler::default(), Vec::new());
            for read in marked.collect::<Vec<_>>().chunks(read_bytes) {
                assembler.unread.extend(read);
                got.extend(std::iter::from_fn(|| assembler.next().unwrap()).map(Vec::from));
            }
            prop_assert_eq!(got, records.iter().map(|parts| parts.concat()).collect::<Vec<_>>());
        }
    }
}
