//! A client of `/v1/socket`. It never reconnects, so a socket that breaks fails the test.

use std::collections::VecDeque;

use futures_util::{SinkExt as _, StreamExt as _};
use reqwest::{Method, RequestBuilder, Upgraded};
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tungstenite::Message;
use tungstenite::protocol::{Role, WebSocketConfig};

use super::{Api, PATIENCE};

pub(crate) struct Socket {
    pub(crate) stream: WebSocketStream<Upgraded>,
    last_id: u64,
    /// Frames that came while those of another call were awaited.
    unread: VecDeque<Value>,
}

impl Socket {
    pub(crate) async fn open(gateway: &Api) -> Self {
        Self::open_by(Self::request(gateway, "/v1/socket")).await
    }

    /// One for the JSON API, one for y-webrtc and one for PeerJS, each in a room.
    pub(crate) async fn of_each_protocol(gateway: &Api, token: &str) -> [Self; 3] {
        let at = |path: String| Self::open_by(Self::request(gateway, &path));
        let mut own = at(format!("/v1/socket?access_token={token}")).await;
        assert_eq!(own.call("POST", "/v1/enter-room/r", json!({})).await["event"], "ready");
        let mut y_webrtc = at(format!("/y-webrtc?access_token={token}")).await;
        y_webrtc.send(json!({"type": "subscribe", "topics": ["r"]})).await;
        let id: u64 = rand::random();
        let mut peerjs = at(format!("/peerjs/peerjs?key={token}&id={id}&token=t")).await;
        assert_eq!(peerjs.read().await["type"], "OPEN");
        [own, y_webrtc, peerjs]
    }

    /// A request that asks for an upgrade.
    pub(crate) fn request(gateway: &Api, path: &str) -> RequestBuilder {
        let request = gateway.request(Method::GET, path);
        let request = request.header("connection", "keep-alive, Upgrade");
        let request = request.header("upgrade", "websocket").header("sec-websocket-version", "13");
        request.header("sec-websocket-key", "dGhlIHNhbXBsZSBub25jZQ==")
    }

    pub(crate) async fn open_by(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), 101, "{:?}", response.text().await);
        assert_eq!(response.headers()["sec-websocket-accept"], "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
        let config = WebSocketConfig::default().read_buffer_size(8 << 10);
        let upgraded = response.upgrade().await.unwrap();
        let stream = WebSocketStream::from_raw_socket(upgraded, Role::Client, Some(config)).await;
        Self { stream, last_id: 0, unread: VecDeque::new() }
    }

    pub(crate) async fn send(&mut self, frame: impl ToString) {
        self.stream.send(Message::text(frame.to_string())).await.unwrap();
    }

    /// Sends a call without waiting, and gives its id.
    pub(crate) async fn start(&mut self, method: &str, path: &str, body: Value) -> u64 {
        self.last_id += 1;
        self.send(json!({"id": self.last_id, "method": method, "path": path, "body": body})).await;
        self.last_id
    }

    /// Makes a call, and gives its first frame.
    pub(crate) async fn call(&mut self, method: &str, path: &str, body: Value) -> Value {
        let id = self.start(method, path, body).await;
        self.next_of(id).await
    }

    /// The next frame with this id, which may be null.
    pub(crate) async fn next_of(&mut self, id: impl Into<Value>) -> Value {
        let id = id.into();
        if let Some(index) = self.unread.iter().position(|frame| frame["id"] == id) {
            return self.unread.remove(index).unwrap();
        }
        loop {
            let frame = timeout(PATIENCE, self.read()).await.expect("no frame came");
            if frame["id"] == id {
                return frame;
            }
            self.unread.push_back(frame);
        }
    }

    async fn read(&mut self) -> Value {
        loop {
            match self.stream.next().await.expect("the socket closed").unwrap() {
                Message::Text(text) => return serde_json::from_str(&text).unwrap(),
                Message::Ping(_) | Message::Pong(_) => {}
                other => panic!("{other:?}"),
            }
        }
    }

    /// Waits for the gateway to close it, and gives the code if it sent one.
    pub(crate) async fn closed(&mut self) -> Option<u16> {
        loop {
            match timeout(PATIENCE, self.stream.next()).await.expect("it stayed open") {
                Some(Ok(Message::Close(frame))) => return frame.map(|frame| frame.code.into()),
                Some(Ok(_)) => {}
                Some(Err(_)) | None => return None,
            }
        }
    }

    /// The frames that have come and not been asked for.
    pub(crate) fn unread(&self) -> Vec<Value> {
        self.unread.iter().cloned().collect()
    }
}
