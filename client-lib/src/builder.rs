//! A client's settings, and their checking.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use keyquay_protocol::Invalid;
use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::redirect::Policy;

use crate::gateways::Gateways;
use crate::request::FOR_EVER;
use crate::{Client, Error, tls};

/// A host that is down should not use up the whole time-out before the next is tried, so connecting
/// gets half of it, or this if that is more. By default that outlasts a DNS server that is dead.
const LEAST_CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// What to do when no majority of a key's replicas can be reached.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Consistency {
    /// Carry on with those that can, and mark the result `degraded`. A read may then miss values
    /// or show removed ones, and a write may be lost.
    Available,
    /// Fail with [`ErrorCode::Unavailable`](crate::ErrorCode::Unavailable).
    #[default]
    Quorum,
    /// Read from one replica in any case, which is quickest and may miss a recent write. Writes
    /// still need a majority.
    One,
}

/// The settings of a [`Client`].
///
/// ```no_run
/// use std::time::Duration;
///
/// let client = keyquay_client::Client::builder()
///     .gateway("https://a.keyquay.example")
///     .gateway("https://b.keyquay.example")
///     .token(std::env::var("KEYQUAY_TOKEN").unwrap_or_default())
///     .timeout(Duration::from_secs(5))
///     .build()?;
/// # Ok::<(), keyquay_client::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder {
    gateways: Vec<String>,
    token: Option<String>,
    root_certificates: Vec<Vec<u8>>,
    timeout: Duration,
    retries: u32,
}

impl Default for Builder {
    fn default() -> Self {
        let (gateways, token, root_certificates) = Default::default();
        Self { gateways, token, root_certificates, timeout: Duration::from_secs(15), retries: 3 }
    }
}

impl Builder {
    /// Adds a gateway, by its URL. Only one on this machine may be given without `https://` or
    /// `http://`. All must belong to one ring. They are first tried in the order given.
    pub fn gateway(mut self, url: impl Into<String>) -> Self {
        self.gateways.push(url.into());
        self
    }

    /// Adds several gateways.
    pub fn gateways(self, urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        urls.into_iter().fold(self, Self::gateway)
    }

    /// Sets the token that the service's operator gave out. It is sent to every gateway.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Trusts the certificates in `pem` for HTTPS, as well as the system's.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.root_certificates.push(pem.into());
        self
    }

    /// Sets how long one gateway may take over one request, on top of any wait that the call asks
    /// for. The default, 15 s, outlasts the 10 s for which a busy node may queue a put.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(FOR_EVER), ..self }
    }

    /// Sets how many more times a call goes round the gateways after all have failed; 3 by default.
    ///
    /// Only [transient](Error::is_transient) failures are retried. The pauses are random, double
    /// from about 0.2 s, and are at least as long as `Retry-After` asks. If that is longer than the
    /// time-out, the call fails at once and [`Error::retry_after`] tells the caller.
    pub fn retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    /// Checks the settings and makes the client. Nothing is sent yet.
    ///
    /// The usual proxy variables are obeyed, for HTTP, HTTPS and SOCKS proxies, unless every gateway is on this machine.
    pub fn build(self) -> Result<Client, Error> {
        let urls: Vec<Url> =
            self.gateways.iter().map(|url| parse_url(url)).collect::<Result<_, _>>()?;
        if urls.is_empty() {
            return Err(Invalid::Malformed { field: "a gateway", expected: "given" }.into());
        }
        if self.timeout.is_zero() {
            return Err(Invalid::Malformed { field: "timeout", expected: "above zero" }.into());
        }

        let needs_roots = urls.iter().any(|url| url.scheme() == "https");
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("keyquay-client/", env!("CARGO_PKG_VERSION")))
            .default_headers(authorization(self.token.as_deref())?)
            .connect_timeout(LEAST_CONNECT_TIMEOUT.max(self.timeout / 2))
            // Following one would turn a put into a get, which then seems to succeed.
            .redirect(Policy::none())
            .tls_backend_preconfigured(tls::config(&self.root_certificates, needs_roots)?);
        if urls.iter().all(is_loopback) {
            http = http.no_proxy();
        }
        Ok(Client {
            gateways: Arc::new(Gateways::new(&urls, &http.build().map_err(Error::setup)?)),
            timeout: self.timeout,
            retries: self.retries,
            consistency: Consistency::default(),
            shares_socket: false,
            encryption: None,
        })
    }
}

/// Shows nothing, since the token, or a URL that has not been checked yet, may be secret.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}

fn parse_url(text: &str) -> Result<Url, Invalid> {
    let malformed = |expected| Invalid::Malformed { field: "a gateway", expected };
    let text = text.trim();
    let scheme = if text.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{text}"))
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or(malformed("an http or https URL, such as http://127.0.0.1:5851"))?;
    // Errors name the gateway, so its URL must hold nothing secret.
    let has_user = !url.username().is_empty() || url.password().is_some();
    if has_user || url.query().is_some() || url.fragment().is_some() {
        return Err(malformed("a URL without a user, query or fragment; give a token separately"));
    }
    if !scheme.is_empty() && !is_loopback(&url) {
        return Err(malformed("a URL with https://, or with http:// to send secrets unencrypted"));
    }
    Ok(url)
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

fn authorization(token: Option<&str>) -> Result<HeaderMap, Invalid> {
    let Some(token) = token else { return Ok(HeaderMap::new()) };
    // A token is often read from a file, with whatever an editor has added.
    let (token, ..) = encoding_rs::UTF_8.decode(token.as_bytes());
    let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim()))
        .map_err(|_| Invalid::Malformed { field: "token", expected: "one line of text" })?;
    value.set_sensitive(true);
    Ok(HeaderMap::from_iter([(AUTHORIZATION, value)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateway_may_be_written_as_people_type_it() {
        for text in ["http://host:5851", " HTTP://Host:5851/\r\n"] {
            let client = Client::new(text).unwrap();
            assert_eq!(client.gateways.list[0].url, "http://host:5851", "{text}");
        }
    }

    #[test]
    fn only_a_gateway_on_this_machine_may_lack_a_scheme() {
        for text in ["LocalHost:5851", "127.0.0.9", "[::1]:5851"] {
            assert!(Client::new(text).unwrap().gateways.list[0].url.starts_with("http://"));
        }
        for text in ["host:5851", "10.0.0.1:5851", "localhost.example", "127.0.0.1.example"] {
            assert!(Client::new(text).unwrap_err().to_string().contains("https://"), "{text}");
        }
    }

    #[test]
    fn a_url_that_holds_a_secret_is_refused_without_being_repeated() {
        for text in ["http://me:hunter2@host", "http://host?access_token=hunter2", "ftp://hunter2"]
        {
            let error = Client::new(text).unwrap_err().to_string();
            assert!(
                error.starts_with("a gateway must be") && !error.contains("hunter2"),
                "{error}"
            );
        }
    }

    #[test]
    fn a_token_is_never_printed() {
        let builder = Client::builder().gateway("localhost").token("hunter2");
        assert!(!format!("{builder:?} {:?}", builder.clone().build()).contains("hunter2"));
    }

    #[test]
    fn a_client_needs_a_gateway() {
        assert_eq!(Client::builder().build().unwrap_err().to_string(), "a gateway must be given");
    }
}
