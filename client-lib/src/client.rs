//! The client itself. Its calls are in the modules named for them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::encryption::Encryption;
use crate::gateways::Gateways;
use crate::{Builder, Consistency, Error};

/// A connection to Keyquay through one or more gateways. Clones are cheap and share connections.
///
/// Each call goes to the gateway that last answered. If that fails, it goes to the others in turn,
/// and then round again after a pause: see [`Builder::retries`].
#[derive(Clone)]
pub struct Client {
    pub(crate) gateways: Arc<Gateways>,
    pub(crate) timeout: Duration,
    pub(crate) retries: u32,
    pub(crate) consistency: Consistency,
    pub(crate) shares_socket: bool,
    pub(crate) encryption: Option<Arc<Encryption>>,
}

impl Client {
    /// A client of one gateway, with the default settings. It connects when first used.
    ///
    /// ```
    /// let client = keyquay_client::Client::new("http://127.0.0.1:5851")?;
    /// # Ok::<(), keyquay_client::Error>(())
    /// ```
    pub fn new(gateway: impl Into<String>) -> Result<Self, Error> {
        Self::builder().gateway(gateway).build()
    }

    /// Starts on a client with several gateways, or other settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A client on the same connections that asks for another consistency.
    ///
    /// ```no_run
    /// # async fn f(client: keyquay_client::Client) -> Result<(), keyquay_client::Error> {
    /// use keyquay_client::Consistency;
    ///
    /// let page = client.with_consistency(Consistency::Available).get("colors").await?;
    /// if page.degraded {
    ///     println!("this may be out of date");
    /// }
    /// # Ok(()) }
    /// ```
    pub fn with_consistency(&self, consistency: Consistency) -> Self {
        Self { consistency, ..self.clone() }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gateways: Vec<_> = self.gateways.list.iter().map(|gateway| &gateway.url).collect();
        f.debug_struct("Client").field("gateways", &gateways).finish_non_exhaustive()
    }
}
