//! nginx and Caddy in front of real nodes, run from the files in `deploy/`.
//!
//! Only what an operator would change is changed: addresses, the name, the certificate and paths.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::process::{Child, Command};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use reqwest::Certificate;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::http::client_builder;
use super::{Api, Port, Process, eventually, shielded, shipped};

/// It is also the [`Api`] of its plain port.
///
/// Killed when dropped. If the test is failing, its log is printed.
pub(crate) struct Proxy {
    child: Option<Child>,
    home: TempDir,
    port: Port,
    tls_port: Port,
    api: Api,
}

impl Proxy {
    /// The address from which [`Self::tls`] calls.
    pub(crate) const CALLER: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 7));

    /// nginx with the shipped configuration, in front of three nodes.
    pub(crate) async fn nginx(nodes: &[Process]) -> Self {
        let proxy = Self::new();
        let home = proxy.home.path().display();
        let site = adapt(
            "deploy/nginx.conf",
            nodes,
            &[
                ("listen [::]:", "# listen [::]:"),
                ("listen 443", &format!("listen {}", proxy.tls_port)),
                ("listen 5851", &format!("listen {}", proxy.port)),
                ("/etc/letsencrypt/live/keyquay.example.org", &home.to_string()),
                ("/var/log/nginx/keyquay.log", "log"),
                ("/var/log/nginx/error.log", "log"),
            ],
        );
        proxy.run_nginx(&site).await
    }

    /// nginx with nothing but `proxy_pass` and these `directives`.
    pub(crate) async fn bare_nginx(node: &Process, directives: &str) -> Self {
        let proxy = Self::new();
        let (port, url) = (&proxy.port, node.url());
        let site =
            format!("server {{ listen {port}; location / {{ proxy_pass {url}; {directives} }} }}");
        proxy.run_nginx(&site).await
    }

    /// Caddy with the shipped configuration, in front of three nodes.
    pub(crate) async fn caddy(nodes: &[Process]) -> Self {
        let proxy = Self::new();
        let options = "\n{\nadmin off\nauto_https off\ndefault_bind 127.0.0.1\n";
        let plain_site = format!("http://:{} {{\nbind 127.0.0.1", proxy.port.address().port());
        let edits = [("\n{\n", options), ("http://:5851 {", &plain_site)];
        let config = adapt("deploy/Caddyfile", nodes, &edits);
        // A site of its own loads the certificate, since a plain site may not name one.
        let (home, url) = (proxy.home.path(), proxy.tls_url());
        let certificate = url.replace("localhost", "unused.localhost");
        let certificate = format!("{certificate} {{\ntls fullchain.pem privkey.pem\n}}\n");
        fs::write(home.join("Caddyfile"), config + &certificate).unwrap();

        let mut caddy = shielded("caddy");
        caddy.arg("run").env("DOMAIN", url).env_remove("NODES");
        caddy.env("XDG_CONFIG_HOME", home).env("XDG_DATA_HOME", home);
        proxy.run(caddy).await
    }

    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        fs::write(home.path().join("fullchain.pem"), pem("CERTIFICATE", made.cert.der())).unwrap();
        let key = pem("PRIVATE KEY", made.signing_key.serialized_der());
        fs::write(home.path().join("privkey.pem"), key).unwrap();
        let port = Port::reserve();
        let api = Api::unpooled(format!("http://{port}"));
        Self { child: None, home, port, tls_port: Port::reserve(), api }
    }

    async fn run_nginx(self, site: &str) -> Self {
        let spools = ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"];
        let spools = spools.map(|spool| format!("{spool}_temp_path {spool};")).concat();
        let config = format!(
            "daemon off; master_process off; user root; pid pid; error_log stderr;
             events {{ worker_connections 768; }}
             http {{ access_log off; gzip on; gzip_types text/xml; {spools}\n{site}\n}}"
        );
        let home = self.home.path();
        fs::write(home.join("nginx.conf"), config).unwrap();
        let mut nginx = shielded("nginx");
        nginx.arg("-p").arg(home).args(["-c", "nginx.conf"]);
        self.run(nginx).await
    }

    async fn run(mut self, mut command: Command) -> Self {
        let home = self.home.path();
        let log = File::options().create(true).append(true).open(home.join("log")).unwrap();
        command.current_dir(home).stdout(log.try_clone().unwrap()).stderr(log);
        let child = self.child.insert(command.spawn().unwrap());
        eventually("the proxy passes requests on", || {
            assert_eq!(child.try_wait().unwrap(), None, "the proxy has exited");
            async { self.api.is_ready().await.then_some(()) }
        })
        .await;
        self
    }

    /// Where it serves without TLS.
    pub(crate) fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub(crate) fn tls_url(&self) -> String {
        format!("https://localhost:{}", self.tls_port.address().port())
    }

    /// A caller of its TLS port, which trusts this proxy's certificate alone.
    pub(crate) fn tls(&self) -> Api {
        let pem = fs::read(self.home.path().join("fullchain.pem")).unwrap();
        let builder = client_builder().tls_certs_only([Certificate::from_pem(&pem).unwrap()]);
        Api::with(builder.local_address(Self::CALLER), self.tls_url())
    }

    /// Sends SIGTERM, and waits until it has exited.
    pub(crate) async fn terminate(mut self) {
        let child = self.child.as_mut().unwrap();
        kill_process(Pid::from_child(child), Signal::TERM).unwrap();
        eventually("the proxy exits", || std::future::ready(child.try_wait().unwrap())).await;
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap()
    }
}

impl Deref for Proxy {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let Some(mut child) = self.child.take() else { return };
        child.kill().unwrap();
        child.wait().unwrap();
        if std::thread::panicking() {
            eprintln!("---- the log of the proxy ----\n{}", self.log());
        }
    }
}

/// A shipped file, with the addresses of `nodes` in place of its examples and `edits` made.
fn adapt(file: &str, nodes: &[Process], edits: &[(&str, &str)]) -> String {
    let mut config = fs::read_to_string(shipped(file)).unwrap();
    for (number, node) in (1..).zip(nodes) {
        config = config.replace(&format!("10.0.0.{number}:5851"), &node.address().to_string());
    }
    assert!(!config.contains("10.0.0."), "{file} would call a host that is not the test's");
    for (old, new) in edits {
        assert!(config.contains(old), "{file} no longer has {old:?}");
        config = config.replace(old, new);
    }
    config
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}
