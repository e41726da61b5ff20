//! Accepting connections from strangers: how many may be open, and how long each may dawdle.
//!
//! [`limiter`] keeps the count, [`connection`] cuts off readers that stall, and [`http`] adds the
//! time-outs that depend on how far a request has come.

mod connection;
mod exchange;
mod hangup;
mod http;
mod limiter;
mod limits;
mod request_body;
#[cfg(test)]
mod tests;
mod upgrade;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt;
use tokio::net::TcpListener;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

pub(crate) use self::connection::Connection;
pub(crate) use self::hangup::Hangup;
pub(crate) use self::http::serve_http;
pub(crate) use self::limiter::ConnectionLimiter;
pub(crate) use self::upgrade::Upgrade;

/// Without a pause, a process that is out of file descriptors would spin on the same connection.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

/// Runs `handle` on each connection that the limiter lets in, until `stop`. Then waits for the
/// handlers to finish, and ends any that take too long.
pub(crate) async fn serve_tcp<F, Fut>(
    listener: TcpListener,
    limiter: Arc<ConnectionLimiter>,
    stop: CancellationToken,
    handle: F,
) where
    F: Fn(Connection, SocketAddr) -> Fut,
    Fut: Future<Output = ()> + Send + 'static,
{
    if let Err(error) = tune(&listener, limiter.limits.write_stall) {
        tracing::warn!(%error, "cannot set the listening socket's options");
    }
    let mut handlers = JoinSet::new();
    let mut last_warning: Option<Instant> = None;
    loop {
        let accepted = tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(_) = handlers.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, peer)) => {
                let Some(permit) = limiter.admit(peer.ip()) else { continue };
                let connection = Connection::new(stream, permit);
                connection.hangup().assign(handlers.spawn(handle(connection, peer)));
                if limiter.is_full() {
                    // Lets the connection that made way close before its descriptor is needed.
                    yield_now().await;
                }
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if last_warning.is_none_or(|last| last.elapsed() > BETWEEN_WARNINGS) {
                    tracing::warn!(%error, "cannot accept connections; still trying");
                    last_warning = Some(Instant::now());
                }
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
    drop(listener);
    let all_finish = async { while handlers.join_next().await.is_some() {} };
    if timeout(limiter.limits.drain, all_finish).await.is_err() {
        tracing::warn!(connections = handlers.len(), "closing connections that did not finish");
        handlers.shutdown().await;
    }
}

/// Accepted sockets inherit these options, which saves system calls on each.
fn tune(listener: &TcpListener, write_stall: Duration) -> io::Result<()> {
    sockopt::set_tcp_nodelay(listener, true)?;
    // A watcher whose network has vanished never fills the send buffer, so no write would stall.
    #[cfg(target_os = "linux")]
    sockopt::set_tcp_user_timeout(listener, write_stall.as_millis() as u32)?;
    // Or the kernel would take megabytes for each reader that stalls, where no budget sees them.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(listener).set_tcp_notsent_lowat(64 << 10)?;
    Ok(())
}
