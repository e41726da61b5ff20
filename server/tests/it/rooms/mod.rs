//! The socket, and rooms over it and over server-sent events.

mod crowds;
mod faults;
mod manners;
mod socket;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::{Api, Process, Socket};

/// A stream in a room, on a socket of its own. It keeps the list of members as a client would.
pub(crate) struct Guest {
    pub(crate) socket: Socket,
    stream: u64,
    path: String,
    /// These two are null for a watcher.
    id: Value,
    secret: Value,
    members: BTreeMap<String, Value>,
    /// Each `leave` and `gap` that it has had.
    leaves: Vec<Value>,
    gaps: usize,
}

impl Guest {
    /// Enters with `name` as both its secret and its state.
    pub(crate) async fn enter(gateway: &Api, room: &str, name: &str) -> Self {
        let body = json!({"secret": name, "state": name});
        Self::open(gateway, room, "POST", "enter-room", body).await
    }

    async fn watch(gateway: &Api, room: &str) -> Self {
        Self::open(gateway, room, "GET", "watch-room", Value::Null).await
    }

    async fn open(gateway: &Api, room: &str, method: &str, route: &str, body: Value) -> Self {
        let mut socket = Socket::open(gateway).await;
        let stream = socket.start(method, &format!("/v1/{route}/{room}"), body).await;
        let ready = socket.next_of(stream).await;
        assert_eq!(ready["event"], "ready", "{ready}");
        let (id, secret) = (ready["data"]["id"].clone(), ready["data"]["secret"].clone());
        let (path, members) = (format!("/v1/rooms/{room}"), by_id(&ready["data"]));
        Self { socket, stream, path, id, secret, members, leaves: Vec::new(), gaps: 0 }
    }

    /// The stream's next frame.
    async fn next(&mut self) -> Value {
        let frame = self.socket.next_of(self.stream).await;
        let id = frame["data"]["id"].as_str().unwrap_or_default().to_owned();
        let state = frame["data"]["state"].clone();
        match frame["event"].as_str() {
            Some("enter") => _ = self.members.insert(id, state),
            Some("state") => assert!(self.members.insert(id, state).is_some(), "{frame}"),
            Some("leave") => self.leaves.push(self.members.remove(&id).expect("a member")),
            Some("gap") => self.gaps += 1,
            _ => {}
        }
        frame
    }

    /// The data of the next message. The stream must not end before it.
    pub(crate) async fn hear(&mut self) -> Value {
        loop {
            let frame = self.next().await;
            assert!(frame["event"].is_string(), "the stream ended: {frame}");
            if frame["event"] == "message" {
                return frame["data"]["data"].clone();
            }
        }
    }

    /// Reads until the members' states are these, in any order.
    async fn sees(&mut self, states: &[&str]) {
        let mut wanted = Vec::from_iter(states.iter().map(|state| json!(state).to_string()));
        wanted.sort();
        loop {
            let mut seen = Vec::from_iter(self.members.values().map(Value::to_string));
            seen.sort();
            if seen == wanted {
                return;
            }
            let frame = self.next().await;
            assert!(frame["event"].is_string(), "the stream ended: {frame}");
        }
    }

    /// Reads to the end of the stream, and gives its final frame.
    async fn end(&mut self) -> Value {
        loop {
            let frame = self.next().await;
            if frame["event"].is_null() {
                return frame;
            }
        }
    }

    /// Sends a message without waiting, and gives the call's id.
    async fn start_saying(&mut self, data: impl Into<Value>) -> u64 {
        let body = json!({"secret": self.secret, "data": data.into()});
        self.socket.start("POST", &self.path, body).await
    }

    /// Sends a message, and gives the status of the reply.
    pub(crate) async fn say(&mut self, data: impl Into<Value>) -> u64 {
        let call = self.start_saying(data).await;
        self.socket.next_of(call).await["status"].as_u64().unwrap()
    }
}

/// The states in a list of members.
fn by_id(list: &Value) -> BTreeMap<String, Value> {
    let members = list["members"].as_array().unwrap().iter();
    members.map(|it| (it["id"].as_str().unwrap().to_owned(), it["state"].clone())).collect()
}

#[track_caller]
fn assert_refused(frame: &Value, status: u16, code: &str, words: &str) {
    assert_eq!(
        (&frame["status"], &frame["body"]["code"]),
        (&json!(status), &json!(code)),
        "{frame}"
    );
    assert!(frame["body"]["detail"].as_str().unwrap().contains(words), "no {words:?} in {frame}");
    assert_eq!(frame["retry_after"].is_u64(), matches!(status, 429 | 503), "{frame}");
}

/// The value of the metric `keyquay_{name}`, on a node that has an admin port.
pub(crate) async fn metric(node: &Process, name: &str) -> u64 {
    let text = node.admin().get("/metrics").await.text;
    let value = text.lines().find_map(|line| line.strip_prefix(&format!("keyquay_{name} ")));
    value.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
}

/// The index of the node that is the room's root, and those of the others.
pub(crate) async fn root_and_others(nodes: &[Process], room: &str) -> (usize, Vec<usize>) {
    let root = nodes[0].get(&format!("/v1/route/{room}")).await.ok()["root"].clone();
    let mut ids = Vec::new();
    for node in nodes {
        ids.push(node.id().await);
    }
    let root = ids.iter().position(|id| *id == root).unwrap();
    (root, (0..nodes.len()).filter(|index| *index != root).collect())
}
