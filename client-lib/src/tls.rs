//! HTTPS with a crypto provider of the client's own, so that the program need not install one and
//! is free to install another.

use std::sync::Arc;

use keyquay_protocol::Invalid;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject as _;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::Verifier;

use crate::Error;

/// Without `needs_roots` the system's certificates are left unread: that takes time, and a small
/// container has none.
pub(crate) fn config(extra_pems: &[Vec<u8>], needs_roots: bool) -> Result<ClientConfig, Error> {
    let mut extra_roots = Vec::new();
    for pem in extra_pems {
        extra_roots.extend(certificates(pem)?);
    }
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but is quick to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(Error::setup)?;
    if !needs_roots {
        return Ok(config.with_root_certificates(RootCertStore::empty()).with_no_client_auth());
    }
    let verifier = Verifier::new_with_extra_roots(extra_roots, provider).map_err(Error::setup)?;
    // rustls calls every verifier but its own dangerous. This one is the operating system's.
    Ok(config
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Invalid> {
    let (pem, ..) = encoding_rs::UTF_8.decode(pem);
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let malformed = Invalid::Malformed { field: "a root certificate", expected: "in PEM" };
    found.ok().filter(|found| !found.is_empty()).ok_or(malformed)
}
