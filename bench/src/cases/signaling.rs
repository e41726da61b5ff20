//! PeerJS and y-webrtc, beside their own servers: frames for each second of CPU, and idle memory.

use std::cell::Cell;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use futures_util::{SinkExt, StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Message, Utf8Bytes};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};

use super::{positive, seconds};
use crate::report::{KIB, Scorecard, Target};
use crate::rig::{Rig, allow_connections};
use crate::servers::{Process, keyquay, signaling, usage};
use crate::statistics::median;

/// The clients that talk, in pairs for PeerJS and in rooms of eight for y-webrtc.
const CLIENTS: u32 = 64;

/// What a browser sends to open a data channel: a description and some candidates.
const DESCRIPTION_LINES: usize = 16;
const CANDIDATES: usize = 4;

/// Time for Node.js to compile its hot code, and for either server to free its garbage.
const SETTLING: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many idle clients
    #[arg(long, value_name = "N", default_value = "5,000", value_parser = positive)]
    size: u32,

    /// How long each run lasts
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = seconds)]
    duration: Duration,

    /// How many runs of each, of which the median counts
    #[arg(long, value_name = "N", default_value = "3", value_parser = positive)]
    repeats: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    PeerJs,
    YWebrtc,
}

pub(super) async fn run(rig: &Rig, options: &Options) -> Result<()> {
    allow_connections(options.size.into())?;
    let mut scorecard = Scorecard::new();
    for (protocol, name) in [(Protocol::PeerJs, "PeerJS"), (Protocol::YWebrtc, "y-webrtc")] {
        // Its own server, one node, or a ring.
        let start = async |nodes| match (nodes, protocol) {
            (0, Protocol::PeerJs) => Ok(vec![signaling::peerjs(rig).await?]),
            (0, Protocol::YWebrtc) => Ok(vec![signaling::y_webrtc(rig).await?]),
            _ => keyquay::start(rig, nodes).await,
        };
        let mut rates = [const { Vec::new() }; 3];
        for repeat in 1..=options.repeats {
            eprintln!("{name}, run {repeat}");
            for (nodes, rates) in [0, 1, 3].into_iter().zip(&mut rates) {
                rates.push(frames_per_cpu_second(protocol, &start(nodes).await?, options).await?);
            }
        }
        let [theirs, ours, in_a_ring] = rates.map(median);
        let what = |figure| format!("{name}: {figure}");
        scorecard.note(&what("frames a CPU second, its own server"), theirs, "");
        scorecard.note(&what("the same, one node"), ours, "");
        scorecard.note(&what("the same, three nodes together"), in_a_ring, "");
        scorecard.judge(&what("one node to its own"), ours / theirs, "×", Target::AtLeast(3.0));

        let theirs = idle_kib(protocol, &start(0).await?[0], options.size).await?;
        let ours = idle_kib(protocol, &start(1).await?[0], options.size).await?;
        scorecard.note(&what("an idle client, its own server"), theirs, " KiB");
        scorecard.note(&what("the same, one node"), ours, " KiB");
        scorecard.judge(&what("one node to its own"), ours / theirs, "×", Target::AtMost(1.0));
    }
    println!("{scorecard}");
    Ok(())
}

/// Counts the frames that clients receive. Each sends again when it has heard from all its fellows.
async fn frames_per_cpu_second(
    protocol: Protocol,
    servers: &[Process],
    options: &Options,
) -> Result<f64> {
    // A y-webrtc client also hears itself.
    let (group, senders) = if protocol == Protocol::PeerJs { (2, 1) } else { (8, 8) };
    let server = |number: u32| &servers[number as usize % servers.len()];
    let clients = (0..CLIENTS).map(|number| Client::open(protocol, server(number), number, group));
    let mut clients = stream::iter(clients).buffered(1).try_collect::<Vec<_>>().await?;

    let received = Cell::new(0_u64);
    let talk = async |client: &mut Client| -> Result<()> {
        loop {
            for frame in &client.frames {
                client.socket.send(Message::Text(frame.clone())).await?;
            }
            for _ in 0..senders * client.frames.len() {
                client.hear("end of signal").await?;
                received.set(received.get() + 1);
            }
        }
    };
    let sample = || -> Result<(f64, f64)> {
        let cpu_secs = servers.iter().map(usage::precise_cpu_secs).sum::<Result<f64>>()?;
        Ok((received.get() as f64, cpu_secs))
    };
    let measure = async {
        sleep(SETTLING).await;
        let before = sample()?;
        sleep(options.duration).await;
        sample().map(|after| (after.0 - before.0) / (after.1 - before.1))
    };
    tokio::select! {
        Err(error) = try_join_all(clients.iter_mut().map(talk)) => Err(error),
        rate = measure => rate,
    }
}

/// Each holds an id, or is alone in a topic.
async fn idle_kib(protocol: Protocol, server: &Process, count: u32) -> Result<f64> {
    sleep(SETTLING).await;
    let before = usage::resident_bytes(server)?;
    let opening = stream::iter(0..count).map(|number| Client::open(protocol, server, number, 1));
    let _clients: Vec<_> = opening.buffered(32).try_collect().await?;
    sleep(SETTLING).await;
    Ok((usage::resident_bytes(server)? - before) / f64::from(count) / KIB)
}

struct Client {
    socket: WebSocketStream<TcpStream>,
    /// What it sends in one round, each in a write of its own.
    frames: Vec<Utf8Bytes>,
}

impl Client {
    /// Connects from a network of its own, as one of a `group` of so many.
    async fn open(protocol: Protocol, server: &Process, number: u32, group: u32) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::from_bits(0x7f01_0001 + (number << 8)), 0).into())?;
        let stream = socket.connect((Ipv4Addr::LOCALHOST, server.port()).into()).await?;
        stream.set_nodelay(true)?;
        let url = match protocol {
            Protocol::PeerJs => format!("ws://bench/peerjs/peerjs?key=peerjs&id=p{number}&token=t"),
            Protocol::YWebrtc => "ws://bench/y-webrtc".to_owned(),
        };
        let config = WebSocketConfig::default().read_buffer_size(16 << 10);
        let (socket, _) = client_async_with_config(url, stream, Some(config)).await?;

        let topic = format!("room-{}", number / group);
        let line = "a=candidate:1467250027 1 udp 2122260223 192.0.2.7 46243 typ host\r\n";
        let frame = |lines: usize| {
            let signal =
                json!({"id": "dc_6bx2f9", "sdp": line.repeat(lines), "z": "end of signal"});
            Utf8Bytes::from(match protocol {
                Protocol::PeerJs => json!({"type": "OFFER", "dst": format!("p{}", number ^ 1), "payload": signal}),
                Protocol::YWebrtc => json!({"type": "publish", "topic": topic, "data": signal}),
            }.to_string())
        };
        let frames = [DESCRIPTION_LINES].into_iter().chain([1; CANDIDATES]).map(frame).collect();
        let mut client = Self { socket, frames };

        if protocol == Protocol::PeerJs {
            client.hear("OPEN").await?;
        } else {
            client.subscribe(&topic, number).await?;
        }
        Ok(client)
    }

    /// Returns once it has heard its own announcement.
    async fn subscribe(&mut self, topic: &str, number: u32) -> Result<()> {
        let subscribe = json!({"type": "subscribe", "topics": [topic]});
        let announce = json!({"type": "publish", "topic": topic, "data": {"announce": number}});
        for frame in [subscribe, announce] {
            self.socket.send(Message::text(frame.to_string())).await?;
        }
        let frame = self.next().await?;
        ensure!(frame.contains("announce"), "expected an announcement, and got {frame}");
        Ok(())
    }

    /// The next frame, but for later clients' announcements, must hold `expected`.
    async fn hear(&mut self, expected: &str) -> Result<()> {
        loop {
            let frame = self.next().await?;
            if frame.contains(expected) {
                return Ok(());
            }
            ensure!(frame.contains("announce"), "expected {expected:?}, and got {frame}");
        }
    }

    async fn next(&mut self) -> Result<Utf8Bytes> {
        loop {
            let message = timeout(Duration::from_secs(30), self.socket.next()).await?;
            match message.context("the server closed a socket")?? {
                Message::Text(text) => return Ok(text),
                Message::Ping(_) => {}
                other => bail!("expected text, and got {other:?}"),
            }
        }
    }
}
