//! Mutual TLS among those who know the cluster secret.
//!
//! Every node derives the same certificate authority from the secret, and has it sign a key made for
//! this process alone. There are no certificates to hand out, and none expires.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use ed25519_dalek::pkcs8::EncodePrivateKey;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::net::sockopt;
use rustls::client::Resumption;
use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{AlertDescription, ClientConfig, RootCertStore, ServerConfig};
use sha2::{Digest, Sha256};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

const LEAST_SECRET_CHARACTERS: usize = 32;
const MAX_SECRET_FILE_BYTES: u64 = 64 << 10;

/// The name in every member's certificate. Which member it is, the greeting says.
const MEMBER_NAME: &str = "member.keyquay.invalid";

/// rustls reads 4 KiB at a time, which would take several system calls for one batch of frames.
const READ_BUFFER_BYTES: usize = 32 << 10;

/// Keeps an idle connection in a NAT's table, and finds out in the end if its member has vanished.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(120);

pub(super) type Stream = TlsStream<BufReader<TcpStream>>;

/// The seed of a ring's certificate authority. It has no `Debug`, so it cannot reach a log.
pub(crate) struct ClusterSecret([u8; 32]);

impl ClusterSecret {
    /// Line endings, a byte-order mark and the space round each line are no part of the secret.
    pub(crate) fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        ensure!(!is_malformed, "it is not text; make one with `openssl rand -hex 32`");
        let secret: String = text.lines().map(str::trim).collect();
        ensure!(
            secret.chars().count() >= LEAST_SECRET_CHARACTERS,
            "it has fewer than {LEAST_SECRET_CHARACTERS} characters; \
             make one with `openssl rand -hex 32`"
        );
        Ok(Self(
            Sha256::new_with_prefix("keyquay/v1/ring\0").chain_update(secret).finalize().into(),
        ))
    }

    pub(crate) fn load(path: &Path) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        let mut file = io::Read::take(std::fs::File::open(path)?, MAX_SECRET_FILE_BYTES + 1);
        let length = io::copy(&mut file, &mut bytes)?;
        ensure!(length <= MAX_SECRET_FILE_BYTES, "it is over {MAX_SECRET_FILE_BYTES} bytes");
        Self::parse(&bytes)
    }

    fn authority(&self) -> anyhow::Result<CertifiedIssuer<'static, KeyPair>> {
        let key = ed25519_dalek::SigningKey::from_bytes(&self.0).to_pkcs8_der()?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Keyquay ring");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        Ok(CertifiedIssuer::self_signed(params, KeyPair::try_from(key.as_bytes())?)?)
    }
}

pub(super) struct Tls {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl Tls {
    /// Proves that it knows `secret`, and accepts those who know that or the `other`.
    pub(super) fn new(
        secret: &ClusterSecret,
        other: Option<&ClusterSecret>,
    ) -> anyhow::Result<Self> {
        let authority = secret.authority().context("cannot derive the ring's certificate")?;
        let key = KeyPair::generate_for(&rcgen::PKCS_ED25519)?;
        let mut certificate = CertificateParams::new([MEMBER_NAME.to_owned()])?;
        // A machine that boots without its time must get far enough to learn that from its peers.
        certificate.not_before = rcgen::date_time_ymd(1970, 1, 1);
        let chain = vec![certificate.signed_by(&key, &authority)?.der().clone()];
        let key = PrivateKeyDer::from(key);
        let mut roots = RootCertStore::empty();
        roots.add(authority.der().clone())?;
        if let Some(other) = other {
            roots.add(other.authority()?.der().clone())?;
        }

        #[allow(deprecated, reason = "it lacks post-quantum key exchange, but is quick to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let members =
            WebPkiClientVerifier::builder_with_provider(roots.clone().into(), provider.clone());
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(members.build()?)
            .with_single_cert(chain.clone(), key.clone_key())?;
        server.send_tls13_tickets = 0;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        client.resumption = Resumption::disabled();

        Ok(Self {
            acceptor: Arc::new(server).into(),
            connector: Arc::new(client).into(),
            name: MEMBER_NAME.try_into()?,
        })
    }

    pub(super) async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        Ok(self.acceptor.accept(tune(socket)?).await?.into())
    }

    pub(super) async fn connect(&self, socket: TcpStream) -> io::Result<Stream> {
        Ok(self.connector.connect(self.name.clone(), tune(socket)?).await?.into())
    }
}

fn tune(socket: TcpStream) -> io::Result<BufReader<TcpStream>> {
    socket.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, KEEPALIVE_IDLE)?;
    // Covers what the watchdog lets pass: a lone notice that is never acknowledged.
    #[cfg(target_os = "linux")]
    sockopt::set_tcp_user_timeout(&socket, 10_000)?;
    Ok(BufReader::with_capacity(READ_BUFFER_BYTES, socket))
}

/// Whether a handshake failed because one end did not trust the other's certificate.
pub(super) fn is_distrust(error: &io::Error) -> bool {
    use AlertDescription::{BadCertificate, DecryptError, UnknownCA};
    matches!(
        error.get_ref().and_then(|cause| cause.downcast_ref()),
        Some(
            rustls::Error::InvalidCertificate(_)
                | rustls::Error::AlertReceived(BadCertificate | DecryptError | UnknownCA)
        )
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every member derives the ring's authority from this, so no release may change it.
    #[test]
    fn what_a_secret_becomes_is_pinned_however_its_file_was_saved() {
        const SEED: &str = "fa5418ba418cef5e8de41f3007762ae0fbecbaa4828dafe1103fc31b78f2ee44";
        let (first, second) = ("0123456789abcdef", "fedcba98 7654321\u{e9}");
        let saved = format!("\u{feff}\r\n  {first}\t\r\n{second} \r\n\n");
        for bytes in [
            format!("{first}{second}").into_bytes(),
            saved.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            saved.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            saved.into_bytes(),
        ] {
            assert_eq!(hex::encode(ClusterSecret::parse(&bytes).unwrap().0), SEED);
        }
    }
}
