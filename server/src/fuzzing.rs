//! What the fuzzer in fuzz/ needs of this crate's insides. No other build has this module.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::response::Response;
use keyquay_node::{Node, Transport};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt as _;
use tower::util::BoxCloneService;

use crate::access::{Access, AccessConfig, Tokens};
use crate::gateway::{Decoder, Frame, Gateway, Received};
use crate::listen::Hangup;
use crate::scheduler::{Budget, Scheduler};

/// Where every call comes from. It is a trusted proxy, so that `X-Forwarded-For` is read.
const PEER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 1);

/// A gateway without its sockets.
pub struct Subject {
    gateway: Gateway,
    service: BoxCloneService<Request, Response, Infallible>,
}

impl Subject {
    /// `tokens` is the content of a valid tokens file.
    pub fn new(node: Node, tokens: &[u8]) -> Self {
        let access = Access::new(AccessConfig {
            trusted_proxies: vec![PEER.ip().into()],
            tokens: Tokens::parse(tokens).expect("the tokens are valid"),
            ..AccessConfig::default()
        });
        let scheduler = Scheduler::new(Budget::for_this_process(), 1, Arc::new(()));
        let gateway = Gateway::new(node, access, scheduler, CancellationToken::new());
        Self { service: gateway.service(Router::new(), Router::new()).boxed_clone(), gateway }
    }

    /// Answers JSON or XML-RPC.
    pub async fn http(&self, mut request: Request) -> Response {
        request.extensions_mut().insert(ConnectInfo(PEER));
        let Ok(response) = self.service.clone().oneshot(request).await;
        response
    }

    /// Gives all that a Sun RPC connection would be sent in return for `input`.
    pub async fn sunrpc(&self, input: &[u8]) -> Vec<u8> {
        let mut output = Vec::new();
        let connection = tokio::io::join(input, &mut output);
        self.gateway
            .serve_sunrpc(connection, PEER, Hangup::default(), CancellationToken::new())
            .await;
        output
    }
}

/// The text messages in what a WebSocket has read, with `None` for each that is refused.
pub fn read_messages<'a>(reads: impl IntoIterator<Item = &'a [u8]>) -> Vec<Option<String>> {
    let (mut decoder, mut messages) = (Decoder::default(), Vec::new());
    for bytes in reads {
        decoder.feed(bytes);
        loop {
            match decoder.next_frame() {
                Ok(Some(Received::Text(text))) => messages.push(Some(text)),
                Ok(Some(Received::NotText | Received::TooLarge)) => messages.push(None),
                Ok(Some(Received::Ping(_) | Received::Nothing)) => {}
                Ok(Some(Received::Close)) | Err(_) => return messages,
                Ok(None) => break,
            }
        }
    }
    messages
}

/// The request that a socket's frame makes, if it is a call that can be made.
pub fn read_frame(text: &str) -> Option<Request> {
    let Frame::Call(_, request) = Frame::parse(text.to_owned()).ok()? else { return None };
    request.ok()
}

/// The transport of a node that is in no ring.
pub fn alone() -> Arc<dyn Transport> {
    crate::peer::alone()
}

/// The number of the first line of a tokens file that is refused, if one is.
pub fn first_bad_line(tokens: &[u8]) -> Option<usize> {
    Tokens::parse(tokens).err().map(|(line, _)| line)
}

/// What a PeerJS frame from `sender` is passed on as, if it is.
pub fn peerjs_frame(text: &str, sender: &str) -> Option<Vec<u8>> {
    use crate::gateway::peerjs::frame::Frame;
    if let Ok(Frame::Relay(letter)) = Frame::parse(text, sender) { Some(letter.text) } else { None }
}

/// The topic to which a y-webrtc frame is published, if it is.
pub fn y_webrtc_topic(text: &str) -> Option<String> {
    use crate::gateway::y_webrtc::frame::Frame;
    if let Ok(Frame::Publish(topic)) = Frame::parse(text) { Some(topic) } else { None }
}

/// The reply to a STUN datagram from an IPv6 address, which makes the longest.
pub fn stun(datagram: &[u8]) -> Option<Vec<u8>> {
    crate::gateway::stun::answer(datagram, (std::net::Ipv6Addr::LOCALHOST, 1).into()).reply
}
