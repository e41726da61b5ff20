//! Handing a connection over to another protocol, once HTTP has answered 101.
//!
//! That protocol runs in the connection's own task, so the limiter can still close it and a
//! shutdown still waits for it. hyper's own upgrades would do neither.

use std::sync::Arc;

use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Connection;

type Protocol = Box<dyn FnOnce(Connection, CancellationToken) -> BoxFuture<'static, ()> + Send>;

/// Goes in the extensions of a 101 reply.
#[derive(Clone)]
pub(crate) struct Upgrade(Arc<Mutex<Option<Protocol>>>);

impl Upgrade {
    /// `serve` is given the connection, and a token that is cancelled when the node stops.
    pub(crate) fn to<F>(
        serve: impl FnOnce(Connection, CancellationToken) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let protocol: Protocol = Box::new(|connection, stop| serve(connection, stop).boxed());
        Self(Arc::new(Mutex::new(Some(protocol))))
    }

    pub(super) fn begin(
        self,
        mut connection: Connection,
        stop: CancellationToken,
    ) -> Option<BoxFuture<'static, ()>> {
        connection.permit.count_as_socket();
        self.0.lock().take().map(|protocol| protocol(connection, stop))
    }
}
