//! Clients that take all they can, and a light one that is timed beside them.

use std::cell::Cell;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;

use super::http::Connection;
use crate::report::milliseconds;

/// Before a connection that has failed is opened again.
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

/// Between the light client's requests.
const LIGHT_PAUSE: Duration = Duration::from_millis(10);

/// What a connection does once it has sent its request.
#[derive(Clone, Copy)]
pub(crate) enum Manner {
    /// Reads the reply, and asks again at once.
    Hasty,
    /// Reads nothing for this long, and then hangs up.
    Stalling(Duration),
}

pub(crate) struct Flood<'a> {
    pub(crate) connections: u32,
    pub(crate) manner: Manner,
    /// The source address of the connection with this number.
    pub(crate) address: &'a dyn Fn(u32) -> Ipv4Addr,
    /// The request with this number.
    pub(crate) request: &'a dyn Fn(u32) -> String,
}

impl Flood<'_> {
    /// Goes on until it is dropped, whatever the replies. Counts those of status 200 in `served`.
    pub(crate) async fn run(&self, port: u16, served: &Cell<u64>) -> Infallible {
        let sent = Cell::new(0_u32);
        let converse = async |number| -> Result<()> {
            let mut connection = Connection::open_from((self.address)(number), port).await?;
            loop {
                connection.write(&(self.request)(sent.replace(sent.get().wrapping_add(1)))).await?;
                if let Manner::Stalling(time) = self.manner {
                    sleep(time).await;
                    return Ok(());
                }
                let status = connection.skip_reply().await?;
                served.set(served.get() + u64::from(status == 200));
            }
        };
        let persist = async |number| -> Infallible {
            loop {
                if converse(number).await.is_err() {
                    sleep(RECONNECT_PAUSE).await;
                }
            }
        };
        let mut connections: FuturesUnordered<_> = (0..self.connections).map(persist).collect();
        connections.next().await.expect("a flood has a connection")
    }
}

/// What a light client met with.
#[derive(Default)]
pub(crate) struct Probe {
    pub(crate) times_ms: Vec<f64>,
    pub(crate) failures: Vec<anyhow::Error>,
}

/// Sends `request` now and then, from a thread of its own so that it waits for no flood's turn.
pub(crate) async fn probe(
    (address, port): (Ipv4Addr, u16),
    request: String,
    expected: String,
    duration: Duration,
) -> Result<Probe> {
    let (mut report, reported) = tokio::sync::oneshot::channel();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let probing = async move {
        let (mut probe, mut kept, began) = (Probe::default(), None, Instant::now());
        while began.elapsed() < duration && !report.is_closed() {
            let asked = Instant::now();
            let ask = async {
                let mut connection = match kept.take() {
                    Some(connection) => connection,
                    None => Connection::open_from(address, port).await?,
                };
                connection.send(&request).await?.check(&[&expected])?;
                anyhow::Ok(connection)
            };
            match ask.await {
                Ok(connection) => kept = Some(connection),
                Err(error) => probe.failures.push(error),
            }
            probe.times_ms.push(milliseconds(asked.elapsed()));
            tokio::time::timeout(LIGHT_PAUSE, report.closed()).await.ok();
        }
        report.send(probe).ok();
    };
    std::thread::spawn(move || runtime.block_on(probing));
    Ok(reported.await?)
}
