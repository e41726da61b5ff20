//! The bytes on a connection: a 32-bit big-endian length, then that many bytes of postcard.
//!
//! After the greeting, each frame is a [`Header`] and a body. They are decoded apart, so that a
//! frame that only a later release knows costs one call, and not the connection.

use serde::{Deserialize, Serialize};
use tokio::io::AsyncRead;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

const MAX_FRAME_BYTES: usize = 8 << 20;
const LENGTH_BYTES: usize = size_of::<u32>();

/// Matches a reply to its call. Each end numbers its own calls.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct CallId(u64);

impl CallId {
    pub(super) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// The order of the variants is part of the protocol: add new ones at the end.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) enum Header {
    /// The body is a request.
    Call(CallId),
    /// The body is the reply.
    Reply(CallId),
    /// Ends a ping, or a call that could not be read, taken on or replied to.
    NoReply(CallId),
    /// The caller has given up.
    Withdraw(CallId),
    /// The body is a notice.
    Notice,
    /// Asks for a sign of life.
    Ping(CallId),
    /// The sender will begin no more calls on this connection.
    Retire,
}

/// The message is too large for a frame.
#[derive(Debug, thiserror::Error)]
#[error("a message is over {MAX_FRAME_BYTES} bytes")]
pub(super) struct Oversized;

/// Adds a frame to `buffer`, or leaves it as it was.
pub(super) fn append(buffer: &mut Vec<u8>, message: &impl Serialize) -> Result<(), Oversized> {
    let start = buffer.len();
    buffer.extend([0; LENGTH_BYTES]);
    let written = postcard::to_io(message, &mut *buffer).is_ok();
    let length = buffer.len() - start - LENGTH_BYTES;
    if !written || length > MAX_FRAME_BYTES {
        buffer.truncate(start);
        return Err(Oversized);
    }
    buffer[start..][..LENGTH_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
    Ok(())
}

/// Reads frames from a stream, which can still be written to through `get_mut`.
pub(super) type Frames<S> = FramedRead<S, LengthDelimitedCodec>;

pub(super) fn frames<S: AsyncRead>(stream: S) -> Frames<S> {
    LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_read(stream)
}
