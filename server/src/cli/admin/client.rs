//! Calls to a node's admin listener.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use bytes::BytesMut;
use clap::ValueEnum as _;
use keyquay_protocol::{ErrorCode, Problem};
use reqwest::header::{AUTHORIZATION, HeaderMap};
use reqwest::redirect::Policy;
use reqwest::{Response, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::{Decoder as _, LinesCodec};

use crate::admin::AdminToken;
use crate::admin::wire::COMMAND_HEADER;
use crate::cli::serve::public_url;
use crate::consistency::Level;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a node may say nothing, which includes the time to send it a batch over a slow link. A
/// command as a whole has no limit.
const READ_TIMEOUT: Duration = Duration::from_secs(600);

/// Several times the longest row.
pub(super) const MAX_LINE_BYTES: usize = 64 << 10;

pub(super) struct AdminClient {
    url: String,
    consistency: Level,
    http: reqwest::Client,
}

impl AdminClient {
    pub(super) fn new(
        address: &str,
        token: Option<AdminToken>,
        consistency: Level,
    ) -> anyhow::Result<Self> {
        let scheme = if address.contains("://") { "" } else { "http://" };
        // The address is not repeated, in case it holds a password.
        let url = public_url(&format!("{scheme}{}", address.trim())).map_err(|_| {
            anyhow!("--admin must be a URL such as http://127.0.0.1:5853, with no user or query")
        })?;
        ensure!(
            scheme.is_empty() || is_loopback(&url.parse()?),
            "--admin must begin with https://, or with http:// to send the token and data unencrypted"
        );
        let authorization = token.map(|token| (AUTHORIZATION, token.authorization()));
        #[allow(deprecated, reason = "it is the provider that the peer links use")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let mut http = reqwest::Client::builder()
            // The listener is private, and a ring's data is not to pass through a proxy unasked.
            .no_proxy()
            .default_headers(HeaderMap::from_iter(authorization))
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT);
        if url.starts_with("http:") {
            // A small container has no certificates to load.
            http = http.tls_certs_only([]);
        }
        Ok(Self { url, consistency, http: http.build()? })
    }

    /// Gives a command whose reply is one document.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        path: &str,
        command: &impl Serialize,
    ) -> anyhow::Result<T> {
        Ok(self.post(path, serde_json::to_vec(command)?).await?.json().await?)
    }

    /// Sends a command, and makes an error of any refusal.
    pub(super) async fn post(&self, path: &str, body: Vec<u8>) -> anyhow::Result<Response> {
        let Self { url, consistency, http } = self;
        let level = consistency.to_possible_value().expect("no level is hidden");
        let request = http.post(format!("{url}{path}")).header(COMMAND_HEADER, "1").body(body);
        let request = request.query(&[("consistency", level.get_name())]);
        let reply = request.send().await.map_err(reqwest::Error::without_url);
        let reply = reply.with_context(|| format!("no answer from {url}"))?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply);
        }
        match reply.json::<Problem>().await {
            Ok(problem) if problem.code != ErrorCode::NotFound => {
                bail!("{url}: {}", problem.detail)
            }
            _ => bail!("{url} answered {status}; is that a node's --admin-listen?"),
        }
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// The whole lines of a reply, as they arrive.
pub(super) struct Lines {
    reply: Response,
    codec: LinesCodec,
    buffer: BytesMut,
}

impl Lines {
    pub(super) fn of(reply: Response) -> Self {
        let codec = LinesCodec::new_with_max_length(MAX_LINE_BYTES);
        Self { reply, codec, buffer: BytesMut::new() }
    }

    pub(super) async fn next(&mut self) -> anyhow::Result<Option<String>> {
        loop {
            if let Some(line) = self.codec.decode(&mut self.buffer)? {
                return Ok(Some(line));
            }
            let Some(chunk) = self.reply.chunk().await? else { return Ok(None) };
            self.buffer.extend_from_slice(&chunk);
        }
    }
}
