//! Looking up the host names that an operator gave, without hanging on a slow or failing DNS server.
//!
//! A lookup goes on by itself, and meanwhile callers make do with the answer before it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::lookup_host;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

/// How long a caller waits for a new answer, if there is an old one.
const PATIENCE: Duration = Duration::from_millis(250);

/// A lookup that takes longer is worth a warning.
const SLOW: Duration = Duration::from_secs(2);

const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

/// It remembers every name, so none may come from a stranger.
#[derive(Clone)]
pub(crate) struct Resolver {
    /// How long an answer is used before the name is looked up again.
    fresh_for: Duration,
    names: Arc<Mutex<HashMap<String, watch::Sender<Name>>>>,
}

#[derive(Default)]
struct Name {
    /// The latest that were found.
    addresses: Vec<SocketAddr>,
    is_looking: bool,
    looked_at: Option<Instant>,
    warned_at: Option<Instant>,
}

impl Resolver {
    pub(crate) fn new(fresh_for: Duration) -> Self {
        Self { fresh_for, names: Arc::default() }
    }

    /// The addresses of `HOST:PORT`; none if it has never been found.
    pub(crate) async fn resolve(&self, host_port: &str) -> Vec<SocketAddr> {
        if let Ok(address) = host_port.parse() {
            return vec![address];
        }
        let name = self.names.lock().entry(host_port.to_owned()).or_default().clone();
        let is_due = name.send_if_modified(|name| {
            let is_stale = name.looked_at.is_none_or(|at| at.elapsed() >= self.fresh_for);
            is_stale && !std::mem::replace(&mut name.is_looking, true)
        });
        if is_due {
            tokio::spawn(look_up(host_port.to_owned(), name.clone()));
        }
        let patience = if name.borrow().addresses.is_empty() { Duration::MAX } else { PATIENCE };
        timeout(patience, name.subscribe().wait_for(|name| !name.is_looking)).await.ok();
        name.borrow().addresses.clone()
    }
}

async fn look_up(host_port: String, name: watch::Sender<Name>) {
    let began = Instant::now();
    let found = lookup_host(&host_port).await;
    name.send_modify(|name| {
        let trouble = match found {
            Ok(addresses) => {
                name.addresses = addresses.collect();
                let took = began.elapsed();
                (took > SLOW)
                    .then(|| format!("it took {} s; is a DNS server down?", took.as_secs()))
            }
            Err(error) => Some(error.to_string()),
        };
        if let Some(trouble) = trouble
            && name.warned_at.is_none_or(|at| at.elapsed() > BETWEEN_WARNINGS)
        {
            tracing::warn!(name = host_port, "trouble looking up a name: {trouble}");
            name.warned_at = Some(Instant::now());
        }
        (name.is_looking, name.looked_at) = (false, Some(Instant::now()));
    });
}
