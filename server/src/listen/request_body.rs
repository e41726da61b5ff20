//! A request body that must arrive by a deadline, however steadily it dribbles, and that is read to
//! its end even if the service refuses it unread.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::BoxError;
use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use keyquay_protocol::MAX_BODY_BYTES;
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep_until};

use super::limiter::OpenConnection;

/// The service reads one clone, and the listener keeps another.
#[derive(Clone)]
pub(super) struct RequestBody(Arc<Mutex<Reader>>);

struct Reader {
    body: Incoming,
    connection: Arc<OpenConnection>,
    deadline: Instant,
    /// Made only once the body is late. Most come with their headers.
    timer: Option<Pin<Box<Sleep>>>,
    bytes_read: u64,
    /// Once there is no more to read, whether that is because all has come.
    is_whole: Option<bool>,
}

impl RequestBody {
    pub(super) fn new(body: Incoming, connection: Arc<OpenConnection>, deadline: Instant) -> Self {
        let reader =
            Reader { body, connection, deadline, timer: None, bytes_read: 0, is_whole: None };
        Self(Arc::new(Mutex::new(reader)))
    }

    /// Discards what the service has left, and says whether the connection can take another request.
    ///
    /// hyper would close it without a word, and a proxy would lose the next request that it sent
    /// there, which may be another client's.
    pub(super) async fn finish(self) -> bool {
        // The service is still reading, as it writes its reply.
        if Arc::strong_count(&self.0) > 1 {
            return true;
        }
        poll_fn(|cx| {
            let mut reader = self.0.lock();
            loop {
                match reader.is_whole {
                    Some(is_whole) => return Poll::Ready(is_whole),
                    None if reader.is_too_long() => return Poll::Ready(false),
                    None => _ = ready!(reader.poll_frame(cx)),
                }
            }
        })
        .await
    }
}

impl Reader {
    fn is_too_long(&self) -> bool {
        self.bytes_read.saturating_add(self.body.size_hint().lower()) > MAX_BODY_BYTES as u64
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.is_whole.is_some() {
            return Poll::Ready(None);
        }
        let frame = Pin::new(&mut self.body).poll_frame(cx).map_err(BoxError::from);
        self.connection.set_busy(frame.is_ready());
        let Poll::Ready(frame) = frame else {
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(self.deadline)));
            ready!(timer.as_mut().poll(cx));
            self.is_whole = Some(false);
            let late = io::Error::new(ErrorKind::TimedOut, "the body took too long to arrive");
            return Poll::Ready(Some(Err(late.into())));
        };
        self.is_whole = match &frame {
            Some(Ok(frame)) => {
                self.bytes_read += frame.data_ref().map_or(0, Bytes::len) as u64;
                self.body.is_end_stream().then_some(true)
            }
            Some(Err(_)) => Some(false),
            None => Some(true),
        };
        Poll::Ready(frame)
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.0.lock().poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().body.size_hint()
    }
}
