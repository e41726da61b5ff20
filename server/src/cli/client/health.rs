//! Asking a URL whether a worker is well, for `join --check`.

use std::time::Duration;

use anyhow::ensure;
use reqwest::Url;
use reqwest::redirect::Policy;
use tokio::time::sleep;

const INTERVAL: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Check {
    url: Url,
    http: reqwest::Client,
}

impl Check {
    pub(super) fn new(url: &str) -> anyhow::Result<Self> {
        // The URL is not repeated, in case it holds a password.
        let url =
            Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let Some(url) = url else {
            anyhow::bail!("--check must be a URL such as http://127.0.0.1:8080/health");
        };
        #[allow(deprecated, reason = "it is the provider that the peer links use")]
        rustls::crypto::ring::default_provider().install_default().ok();
        // A new connection each time, since that is what the worker's clients will need.
        let http = reqwest::Client::builder().pool_max_idle_per_host(0).no_proxy();
        let http = if url.scheme() == "http" { http.tls_certs_only([]) } else { http };
        Ok(Self { url, http: http.redirect(Policy::none()).timeout(TIMEOUT).build()? })
    }

    pub(super) async fn ask(&self) -> anyhow::Result<()> {
        let response = self.http.get(self.url.clone()).send().await;
        let status = response.map_err(reqwest::Error::without_url)?.status();
        ensure!(status.is_success(), "it answered {status}");
        Ok(())
    }

    pub(super) async fn passes(&self) {
        while self.ask().await.is_err() {
            sleep(INTERVAL).await;
        }
    }

    /// Waits for two failures in a row, and gives the second.
    pub(super) async fn fails(&self) -> anyhow::Error {
        loop {
            sleep(INTERVAL).await;
            if self.ask().await.is_err()
                && let Err(error) = self.ask().await
            {
                return error;
            }
        }
    }
}
