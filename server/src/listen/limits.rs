//! Every cap and time-out on a connection. docs/limits.md lists them for operators.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Descriptors kept back for the store, the ring and the log: a quarter of them, up to this.
const MAX_RESERVED_DESCRIPTORS: u64 = 1024;

/// An idle WebSocket takes about this many times less memory than an HTTP connection may.
const SOCKETS_PER_CONNECTION: usize = 8;

#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    /// WebSockets do not count here, since the scheduler charges their memory to their clients.
    pub(super) connections: usize,
    pub(super) connections_and_sockets: usize,
    pub(super) connections_per_client: usize,
    /// From a request's first byte, or the start of the connection, to the end of its headers.
    pub(super) head: Duration,
    /// From there to the end of its body.
    pub(super) body: Duration,
    /// Between requests. Longer than nginx keeps an upstream connection, so that it closes first.
    pub(super) idle: Duration,
    /// How long a reader may take no bytes at all.
    pub(super) write_stall: Duration,
    /// A client that shuts its sending side this soon after a request still wants the reply.
    pub(super) half_close: Duration,
    /// How long a client may go on sending after the last reply.
    pub(super) linger: Duration,
    /// How long requests may take to finish at shutdown.
    pub(super) drain: Duration,
}

impl Limits {
    /// Raises this process's limit on open files as far as is of use, and fits the caps to it.
    pub(super) fn for_this_process(most_connections: usize) -> Self {
        let wanted = (SOCKETS_PER_CONNECTION * most_connections) as u64 + MAX_RESERVED_DESCRIPTORS;
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let mut descriptors = current.unwrap_or(wanted);
        let allowed = maximum.unwrap_or(wanted).min(wanted);
        let raised = Rlimit { current: Some(allowed), maximum };
        if descriptors < allowed && setrlimit(Resource::Nofile, raised).is_ok() {
            descriptors = allowed;
        }
        Self::for_descriptors(descriptors, most_connections)
    }

    /// An import may come over a slow link, and an export be read through a pager.
    pub(super) fn for_operator() -> Self {
        let (body, write_stall) = (Duration::from_secs(600), Duration::from_secs(3600));
        Self { body, write_stall, ..Self::for_this_process(256) }
    }

    pub(super) fn for_descriptors(descriptors: u64, most_connections: usize) -> Self {
        let reserved = (descriptors / 4).min(MAX_RESERVED_DESCRIPTORS);
        Self {
            connections: (descriptors - reserved).min(most_connections as u64) as usize,
            connections_and_sockets: (descriptors - reserved) as usize,
            connections_per_client: 1024,
            head: Duration::from_secs(10),
            body: Duration::from_secs(15),
            idle: Duration::from_secs(75),
            write_stall: Duration::from_secs(30),
            half_close: Duration::from_millis(250),
            linger: Duration::from_secs(5),
            drain: Duration::from_secs(15),
        }
    }
}
