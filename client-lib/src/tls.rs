//! HTTPS with a crypto provider of the client's own, so that the program need not install one and
//! is free to install another.

use std::sync::{Arc, OnceLock};

use keyquay_protocol::Invalid;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};
use rustls_platform_verifier::Verifier;

use crate::Error;

/// Without `needs_roots`, the system's certificates are read only if a proxy turns out to speak
/// HTTPS: that takes time, and a small container has none.
pub(crate) fn config(extra_pems: &[Vec<u8>], needs_roots: bool) -> Result<ClientConfig, Error> {
    let mut extra_roots = Vec::new();
    for pem in extra_pems {
        extra_roots.extend(certificates(pem)?);
    }
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but is quick to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let trust = Trust { extra_roots, provider: provider.clone(), system: OnceLock::new() };
    if needs_roots {
        trust.system().map_err(Error::setup)?;
    }
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(Error::setup)?;
    // rustls calls every verifier but its own dangerous. This one is the operating system's.
    Ok(config.dangerous().with_custom_certificate_verifier(Arc::new(trust)).with_no_client_auth())
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Invalid> {
    let (pem, ..) = encoding_rs::UTF_8.decode(pem);
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let malformed = Invalid::Malformed { field: "a root certificate", expected: "in PEM" };
    found.ok().filter(|found| !found.is_empty()).ok_or(malformed)
}

#[derive(Debug)]
struct Trust {
    extra_roots: Vec<CertificateDer<'static>>,
    provider: Arc<CryptoProvider>,
    system: OnceLock<Result<Verifier, rustls::Error>>,
}

impl Trust {
    fn system(&self) -> Result<&Verifier, rustls::Error> {
        let load =
            || Verifier::new_with_extra_roots(self.extra_roots.clone(), self.provider.clone());
        self.system.get_or_init(load).as_ref().map_err(Clone::clone)
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.system()?.verify_server_cert(shown, intermediates, name, ocsp, now) {
            // `openssl req -x509` makes an authority, which may not be a server's own certificate.
            // But one that the caller trusts could as well have signed a certificate for this name.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(cause)))
                if self.extra_roots.contains(shown)
                    && cause.to_string().contains("CaUsedAsEndEntity") =>
            {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls12_signature(message, shown, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls13_signature(message, shown, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
