//! Sending requests and checking replies: through wrk for rates, and from this process otherwise.

pub(crate) mod flood;
pub(crate) mod http;
mod pool;
pub(crate) mod workload;
pub(crate) mod wrk;

pub(crate) use pool::Pool;

/// How many requests are in flight at once.
const CONNECTIONS: usize = 64;
