//! The one WebSocket that a client's rooms, and perhaps its watches, share at a gateway.
//!
//! A task reads it without pause and hands each frame to its call, so a caller that is slow holds up
//! no other. The socket closes when its last user has gone.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use futures_util::future::select;
use futures_util::{SinkExt as _, Stream, StreamExt as _};
use keyquay_protocol::{ErrorCode, Problem};
use reqwest::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::events::RawEvent;
use crate::request::{Gateway, MAX_REPLY_BYTES, Request};
use crate::{Client, Error};

/// A socket that is quiet for this long is pinged, and then has as long again to answer.
const QUIET: Duration = Duration::from_secs(10);

/// A call whose reader is this far behind is ended.
const MAX_UNREAD_BYTES: usize = 16 << 20;

impl Client {
    /// A client on the same connections whose watches share one WebSocket, with each other and with
    /// its rooms. Otherwise each has a connection of its own. A proxy must pass WebSockets on.
    ///
    /// ```no_run
    /// # fn f(client: keyquay_client::Client) {
    /// let client = client.with_shared_socket();
    /// let watches: Vec<_> = (0..500).map(|n| client.watch(format!("sensor/{n}"))).collect();
    /// # }
    /// ```
    pub fn with_shared_socket(&self) -> Self {
        Self { shares_socket: true, ..self.clone() }
    }
}

/// Where a gateway's socket is found, while it has one.
pub(crate) type Slot = Arc<tokio::sync::Mutex<Weak<Socket>>>;

pub(crate) struct Socket {
    gateway: Gateway,
    outgoing: mpsc::UnboundedSender<Message>,
    calls: Arc<Calls>,
    last_id: AtomicU64,
    /// It takes no new users. Behind a proxy, a new socket may lead to a node that is better off.
    is_retired: AtomicBool,
}

/// The calls that are open, by id. `None` once the socket has closed.
struct Calls(Mutex<Option<HashMap<u64, Mailbox>>>);

struct Mailbox {
    frames: mpsc::UnboundedSender<(Frame, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

#[derive(Deserialize)]
struct Frame {
    id: Option<u64>,
    event: Option<String>,
    #[serde(default, alias = "body")]
    data: Box<RawValue>,
    status: Option<u16>,
    retry_after: Option<u32>,
}

impl Calls {
    fn lock(&self) -> MutexGuard<'_, Option<HashMap<u64, Mailbox>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn deliver(&self, frame: Frame, bytes: usize) -> Option<()> {
        let (mut calls, id) = (self.lock(), frame.id?);
        let calls = calls.as_mut()?;
        let Mailbox { frames, room } = calls.get(&id)?;
        match Arc::clone(room).try_acquire_many_owned(bytes.try_into().ok()?) {
            Ok(space) => frames.send((frame, space)).ok(),
            Err(_) => calls.remove(&id).map(drop),
        }
    }
}

impl Gateway {
    /// The socket to this gateway, which is opened if there is none.
    pub(crate) async fn socket(&self) -> Result<Arc<Socket>, Error> {
        let mut slot = self.socket.lock().await;
        let is_usable =
            |it: &Arc<Socket>| !it.is_retired.load(Relaxed) && it.calls.lock().is_some();
        if let Some(socket) = slot.upgrade().filter(is_usable) {
            return Ok(socket);
        }
        let upgrade = self.http.get(format!("{}/v1/socket", self.url));
        let upgrade = upgrade.header(CONNECTION, "Upgrade").header(UPGRADE, "websocket");
        let upgrade = upgrade.header(SEC_WEBSOCKET_VERSION, 13);
        let response = upgrade.header(SEC_WEBSOCKET_KEY, generate_key()).send().await;
        let response = response.map_err(|error| self.broken(error))?;
        if response.status() != reqwest::StatusCode::SWITCHING_PROTOCOLS {
            return self.refusal(&Request::get("socket"), response).await;
        }
        let connection = response.upgrade().await.map_err(|error| self.broken(error))?;
        let config = WebSocketConfig::default().read_buffer_size(16 << 10);
        let config = config.max_message_size(Some(MAX_REPLY_BYTES));
        let stream = WebSocketStream::from_raw_socket(connection, Role::Client, Some(config)).await;

        let (outgoing, to_send) = mpsc::unbounded_channel();
        let calls = Arc::new(Calls(Mutex::new(Some(HashMap::new()))));
        tokio::spawn(carry(stream, to_send, outgoing.downgrade(), Arc::clone(&calls)));
        let (last_id, is_retired) = Default::default();
        let socket =
            Arc::new(Socket { gateway: self.clone(), outgoing, calls, last_id, is_retired });
        *slot = Arc::downgrade(&socket);
        Ok(socket)
    }
}

async fn carry(
    stream: WebSocketStream<reqwest::Upgraded>,
    mut to_send: mpsc::UnboundedReceiver<Message>,
    pings: mpsc::WeakUnboundedSender<Message>,
    calls: Arc<Calls>,
) {
    let (mut sink, frames) = stream.split();
    let writing = async {
        let mut messages = futures_util::stream::poll_fn(|cx| to_send.poll_recv(cx)).map(Ok);
        sink.send_all(&mut messages).await.ok();
        sink.close().await.ok();
    };
    select(pin!(writing), pin!(read(frames, &pings, &calls))).await;
    calls.lock().take();
}

/// Ends when the socket does, falls silent or makes no sense.
async fn read(
    mut frames: impl Stream<Item = tungstenite::Result<Message>> + Unpin,
    pings: &mpsc::WeakUnboundedSender<Message>,
    calls: &Calls,
) -> Option<()> {
    loop {
        let message = match timeout(QUIET, frames.next()).await {
            Ok(message) => message,
            Err(_) => {
                pings.upgrade()?.send(Message::Ping(Default::default())).ok()?;
                timeout(QUIET, frames.next()).await.ok()?
            }
        };
        if let Message::Text(text) = message?.ok()? {
            calls.deliver(serde_json::from_str(&text).ok()?, text.len());
        }
    }
}

impl Socket {
    /// Sends `request`. Requests leave in the order in which this is called.
    pub(crate) fn start(self: &Arc<Self>, request: &Request) -> Result<Call, Error> {
        let id = self.last_id.fetch_add(1, Relaxed);
        let (sender, frames) = mpsc::unbounded_channel();
        let mailbox = Mailbox { frames: sender, room: Arc::new(Semaphore::new(MAX_UNREAD_BYTES)) };
        let closed = || self.gateway.unreachable(ErrorKind::NotConnected);
        self.calls.lock().as_mut().ok_or_else(closed)?.insert(id, mailbox);
        self.outgoing.send(Message::text(request.as_frame(id))).ok();
        Ok(Call { socket: Arc::clone(self), id, frames, is_over: false })
    }
}

/// A call on a socket. Dropping it cancels it.
pub(crate) struct Call {
    socket: Arc<Socket>,
    id: u64,
    frames: mpsc::UnboundedReceiver<(Frame, OwnedSemaphorePermit)>,
    is_over: bool,
}

impl Call {
    pub(crate) fn socket(&self) -> &Arc<Socket> {
        &self.socket
    }

    pub(crate) fn gateway(&self) -> &Gateway {
        &self.socket.gateway
    }

    /// The next event of a stream, which should not end. Cancel-safe.
    pub(crate) async fn next_event(&mut self) -> Result<RawEvent, Error> {
        let Frame { event, data, .. } = self.next_frame().await?;
        let name = event.ok_or_else(|| self.gateway().no_reply(ErrorKind::UnexpectedEof))?;
        let data = String::from(Box::<str>::from(data)).into_bytes();
        Ok(RawEvent { name: name.into_bytes(), data, retry: None })
    }

    /// Waits for its success, passing over any events.
    pub(crate) async fn finish(mut self) -> Result<(), Error> {
        while self.next_frame().await?.status.is_none() {}
        Ok(())
    }

    pub(crate) fn cancel(&self) {
        self.socket.outgoing.send(Message::text(format!(r#"{{"cancel":{}}}"#, self.id))).ok();
    }

    async fn next_frame(&mut self) -> Result<Frame, Error> {
        let Socket { gateway, is_retired, .. } = &*self.socket;
        let received = self.frames.recv().await;
        let (frame, _) = received.ok_or_else(|| gateway.no_reply(ErrorKind::ConnectionAborted))?;
        self.is_over = frame.status.is_some();
        if frame.status.is_none_or(|status| status == 200) {
            return Ok(frame);
        }
        let problem: Problem = gateway.parse(frame.data.get().as_bytes())?;
        is_retired.fetch_or(problem.code == ErrorCode::Unavailable, Relaxed);
        let retry_after = frame.retry_after.map(|seconds| Duration::from_secs(seconds.into()));
        Err(Error::Refused { problem, retry_after })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.socket.calls.lock().as_mut().map(|calls| calls.remove(&self.id));
        if !self.is_over {
            self.cancel();
        }
    }
}
